"""Precision of the best match, with and without denoising: the fraction of its nodes that are attacked.

sparse: the noise protocol of the AnomalyMaxQ paper, on Enron. The first 300 distinct nodes of a Metropolis random walk
are attacked. They get p-values from U(0, 0.15), and all others from U(0.15, 1). Then 5, 10 or 20% of all nodes are
resampled from the other interval.

dense: the same protocol at 10% on denser graphs, and a strong signal: 100 attacked nodes whose z-scores have mean 5,
given as p-values or as values. Only each graph's largest connected component is used.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

import oddgraph as og
from benchmarks import graphs
from benchmarks.datasets import read_enron
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts

SHAPES = ("ring:3", "path:4", "star:5", "tree:7", "bipartite:3x3", "double-star:8")
NOISE_RATES = (0.05, 0.1, 0.2)
DENSE_SHAPES = SHAPES[:4]
DENSE_GRAPHS = (
    *("facebook", "blogcatalog", "uniform:3000:28", "power-law:5000:32"),
    *("flickr", "amazon", "reddit", "uniform:2000:50", "uniform:5000:28", "power-law:3000:60"),
)
OPTIONS_BY_METHOD = {
    "Berk-Jones": {},
    "Berk-Jones, denoised": {"denoise": True},
    "Higher Criticism": {"statistic": "higher-criticism"},
    "Higher Criticism, denoised": {"statistic": "higher-criticism", "denoise": True},
    "maxq": {"method": "maxq"},
    "maxq, denoised": {"method": "maxq", "denoise": True},
}


Trial = tuple[np.ndarray, dict[str, np.ndarray]]  # the mask of attacked nodes, and the evidence option of `find`
TrialSampler = Callable[[og.Graph, np.random.Generator], Trial]


def select_largest_component(graph: og.Graph) -> og.Graph:
    adjacency = graph.adjacency
    _, component_labels = connected_components(adjacency)
    nodes = np.flatnonzero(component_labels == np.bincount(component_labels).argmax())
    return og.Graph.from_scipy(adjacency[nodes][:, nodes])


def sample_attack_mask(
    graph: og.Graph, rng: np.random.Generator, node_count: int, metropolis: bool = True
) -> np.ndarray:
    """Return a mask of the first `node_count` distinct nodes of a Metropolis or a simple random walk."""
    offsets, neighbours, degree = graph.adjacency.indptr, graph.adjacency.indices, graph.degree
    node = rng.integers(graph.n_nodes)
    visited = {node}
    while len(visited) < node_count:
        proposal = neighbours[offsets[node] + rng.integers(degree[node])]
        if not metropolis or rng.random() < degree[node] / degree[proposal]:
            node = proposal
            visited.add(node)
    return np.isin(np.arange(graph.n_nodes), list(visited))


def sample_noisy_trial(graph: og.Graph, rng: np.random.Generator, noise_rate: float, metropolis: bool = True) -> Trial:
    is_attacked, node_count = sample_attack_mask(graph, rng, 300, metropolis), graph.n_nodes
    is_flipped = rng.permutation(node_count) < round(noise_rate * node_count)
    pvalues = np.where(is_attacked ^ is_flipped, rng.uniform(0, 0.15, node_count), rng.uniform(0.15, 1, node_count))
    return is_attacked, {"pvalues": pvalues}


def sample_strong_trial(graph: og.Graph, rng: np.random.Generator, option_name: str) -> Trial:
    is_attacked = sample_attack_mask(graph, rng, 100, metropolis=False)
    z_scores = rng.normal(5 * is_attacked)
    return is_attacked, {option_name: ndtr(-z_scores) if option_name == "pvalues" else z_scores}


def measure_precision(
    graph: og.Graph, sample_trial: TrialSampler, shapes: tuple[str, ...], trial_count: int, find_options: dict[str, Any]
) -> np.ndarray:
    """Return the mean precision for each of `shapes`. A search with no match counts as 0."""
    find_options = {"top": 1, "replicates": 0, "threads": 1, "time_limit": None, **find_options}
    precision_sums = np.zeros(len(shapes))
    for trial in range(trial_count):
        is_attacked, evidence = sample_trial(graph, np.random.default_rng([0, trial]))
        for index, shape in enumerate(shapes):
            matches = og.find(graph, shape, **evidence, **find_options)
            precision_sums[index] += is_attacked[list(matches[0].node_numbers)].mean() if matches else 0
    return precision_sums / trial_count


def run_sparse(arguments: argparse.Namespace) -> None:
    graph = select_largest_component(read_enron(arguments.data))
    trial_count = 2 if arguments.quick else arguments.trials
    samplers = [partial(sample_noisy_trial, noise_rate=rate) for rate in NOISE_RATES]

    def measure_method(name: str) -> list[str]:
        options = OPTIONS_BY_METHOD[name]
        table = np.array([measure_precision(graph, sampler, SHAPES, trial_count, options) for sampler in samplers])
        return [name, *(f"{mean:.3f}" for mean in (*table[:, :4].mean(axis=1), *table.mean(axis=1)))]

    header = [f"{shape_count} shapes, {rate:.0%}" for shape_count in ("Four", "Six") for rate in NOISE_RATES]
    print_table([f"Mean precision, {trial_count} trials", *header], map(measure_method, arguments.methods))


def load_dense_graph(name: str, data_directory: Path) -> og.Graph:
    """Return the graph `name` of `DENSE_GRAPHS`. A synthetic one is named by its model, node count and mean degree."""
    model, *sizes = name.split(":")
    if not sizes:
        return og.read_graph(data_directory / "nodes" / f"{name}.mat")
    node_count, mean_degree = map(int, sizes)
    edge_count = node_count * mean_degree // 2
    if model == "power-law":
        return graphs.build_graph(graphs.make_power_law_edges(node_count, edge_count))
    return graphs.build_graph(tuple(np.random.default_rng(0).integers(node_count, size=(2, edge_count))))


def run_dense(arguments: argparse.Namespace) -> None:
    trial_count = 2 if arguments.quick else arguments.dense_trials
    samplers = {
        "z = 5, `pvalues`": partial(sample_strong_trial, option_name="pvalues"),
        "z = 5, `values`": partial(sample_strong_trial, option_name="values"),
        "10% noise": partial(sample_noisy_trial, noise_rate=0.1),
        "10% noise, simple walk": partial(sample_noisy_trial, noise_rate=0.1, metropolis=False),
    }

    def measure_graph(name: str) -> list[str]:
        graph = select_largest_component(load_dense_graph(name, arguments.data))
        row = [name, f"{graph.n_nodes:,}", f"{graph.degree.mean():.0f}"]
        for sampler in samplers.values():
            precisions = (
                measure_precision(graph, sampler, DENSE_SHAPES, trial_count, {"denoise": denoise}).mean()
                for denoise in (False, True)
            )
            row.append(" / ".join(f"{precision:.2f}" for precision in precisions))
        return row

    header = [f"Not denoised / denoised, {trial_count} trials", "Nodes", "Mean degree", *samplers]
    print_table(header, map(measure_graph, arguments.graphs))


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=OPTIONS_BY_METHOD, default=list(OPTIONS_BY_METHOD))
    parser.add_argument("--dense-trials", type=int, default=30)
    parser.add_argument("--graphs", nargs="+", default=DENSE_GRAPHS)
    run_selected_parts(parser, {"sparse": run_sparse, "dense": run_dense})


if __name__ == "__main__":
    main()
