"""Measures the default detector's accuracy: on the labelled files, on new injections, under ablation, and in reasons.

PyGOD's DOMINANT takes minutes, so its accuracy is measured by the run that times it: benchmarks.ranking_speed.
"""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.io
import scipy.sparse as sp

import oddgraph as og
from benchmarks.harness import make_argument_parser, print_table
from oddgraph.detectors.contrast import collusion, combination, context, crowding, detector
from oddgraph.evaluation import injection
from oddgraph.evaluation.metrics import Metrics, evaluate

DATASET_NAMES = (
    *("cora", "citeseer", "pubmed-part", "blogcatalog", "flickr"),
    *("cora-subtle", "citeseer-subtle", "blogcatalog-subtle", "flickr-subtle"),
    *("amazon", "reddit", "books", "facebook"),
)
INJECTION_DATASETS = ("cora", "citeseer", "pubmed-part", "blogcatalog", "flickr", "facebook", "amazon", "reddit")

# Each function injects anomalies into a graph of about `size` thousand nodes.
INJECTORS: dict[str, Callable[[og.Graph, int, int], injection.Injection]] = {
    "cliques of 30": lambda graph, size, seed: injection.add_cliques(graph, size // 2, 30, seed=seed),
    "cliques of 8": lambda graph, size, seed: injection.add_cliques(graph, 3 * size, 8, seed=seed),
    "cliques of 5": lambda graph, size, seed: injection.add_cliques(graph, 4 * size, 5, seed=seed),
    "12 nodes, 60% linked": lambda graph, size, seed: injection.add_cliques(
        graph, 2 * size, 12, density=0.6, seed=seed
    ),
    "6 x 8 blocks": lambda graph, size, seed: injection.add_bipartite_blocks(graph, 2 * size, 6, 8, seed=seed),
    "rewired": lambda graph, size, seed: injection.rewire(graph, 25 * size, seed=seed),
    "distant": lambda graph, size, seed: injection.copy_distant_attributes(graph, 25 * size, seed=seed),
    "swapped": lambda graph, size, seed: injection.swap_attributes(graph, 25 * size, seed=seed),
    "half swapped": lambda graph, size, seed: injection.swap_attributes(graph, 25 * size, share=0.5, seed=seed),
}

# The score components whose reason is correct for each anomaly type, the exact one first. A rewired node also differs
# from its new neighbours, and distant attributes are both extreme and inconsistent with the neighbourhood.
EXPECTED_COMPONENTS = {
    "clique": ("collusion",),
    "bipartite": ("collusion",),
    "rewired": ("links", "context"),
    "distant": ("attributes", "context"),
    "swapped": ("context", "attributes"),
}


def load_dataset(data_directory: Path, name: str) -> og.Graph:
    return og.read_graph(data_directory / "nodes" / f"{name}.mat", label="Label")


def format_metrics(metrics: Metrics) -> list[str]:
    return [f"{value:.3f}" for value in (metrics.auroc, metrics.auprc, metrics.macro_f1)]


def _evaluate_baseline(graph: og.Graph) -> Metrics:
    """Evaluate the maximum of the z-scores of a node's degree and of its attribute norm."""
    features = graph.degree, sp.linalg.norm(sp.csr_array(graph.attributes, dtype=float), axis=1)
    scores = np.max([(values - values.mean()) / (values.std() + 1e-9) for values in features], axis=0)
    return evaluate(graph.labels, scores)


def _evaluate_detector(graph: og.Graph, seed: int = 0) -> Metrics:
    return evaluate(graph.labels, og.rank(graph, seed=seed).scores)


def _induce_subgraph(graph: og.Graph, nodes: np.ndarray) -> og.Graph:
    subgraph = og.Graph.from_scipy(graph.adjacency[nodes][:, nodes], graph.attributes[nodes])
    return replace(subgraph, labels=graph.labels[nodes])


def generate_injections(graph: og.Graph, seed: int, names: Iterable[str] = INJECTORS) -> Iterator[injection.Injection]:
    """Apply each of the `INJECTORS` in `names` to the subgraph of the nodes that are labelled normal."""
    normal_graph = _induce_subgraph(graph, np.flatnonzero(graph.labels == 0))
    return (INJECTORS[name](normal_graph, max(normal_graph.n_nodes // 1000, 2), seed) for name in names)


def _read_injection(data_directory: Path, name: str, graph: og.Graph) -> injection.Injection | None:
    """Return the anomaly types that the file `name` records, or None if its anomalies were not injected."""
    variables = scipy.io.loadmat(data_directory / "nodes" / f"{name}.mat")
    if "str_anomaly_label" not in variables:
        return None
    masks = [variables[key].ravel() > 0 for key in ("str_anomaly_label", "attr_anomaly_label")]
    anomaly_types = ["rewired", "swapped"] if name.endswith("subtle") else ["clique", "distant"]
    return injection.Injection(graph, np.select(masks, anomaly_types, ""))


def print_file_accuracy(graphs: dict[str, og.Graph], arguments: Namespace) -> None:
    header = ["File", "AUROC", "AUPRC", "Macro-F1", "Degree or norm: AUROC", "AUPRC", "Macro-F1"]
    rows = (
        [name, *format_metrics(_evaluate_detector(graph)), *format_metrics(_evaluate_baseline(graph))]
        for name, graph in graphs.items()
    )
    print_table(header, rows)


def print_injection_accuracy(graphs: dict[str, og.Graph], arguments: Namespace) -> None:
    """Print the AUROC, with the baseline's in parentheses."""

    def format_auroc(case: injection.Injection) -> str:
        return f"{_evaluate_detector(case.graph).auroc:.3f} ({_evaluate_baseline(case.graph).auroc:.2f})"

    names = [name for name in INJECTION_DATASETS if name in graphs]
    rows = ([name, *map(format_auroc, generate_injections(graphs[name], arguments.seed))] for name in names)
    print_table(["Host", *INJECTORS], rows)


def print_stability(graphs: dict[str, og.Graph], arguments: Namespace) -> None:
    def measure_stability(name: str, graph: og.Graph) -> list[str]:
        permutation = np.random.default_rng(arguments.seed).permutation(graph.n_nodes)
        aurocs = [_evaluate_detector(graph, seed).auroc for seed in range(5)]
        change = abs(_evaluate_detector(_induce_subgraph(graph, permutation)).auroc - aurocs[0])
        return [name, str(graph.labels.sum()), f"{min(aurocs):.4f}", f"{np.ptp(aurocs):.4f}", f"{change:.4f}"]

    header = ["File", "Anomalies", "Minimum AUROC of 5 seeds", "Range over seeds", "Change when shuffled"]
    print_table(header, (measure_stability(name, graph) for name, graph in graphs.items()))


def print_reason_accuracy(graphs: dict[str, og.Graph], arguments: Namespace) -> None:
    """An anomaly counts as detected if it is in the top k nodes, where k is the number of anomalies."""
    names = [name for name in INJECTION_DATASETS if name in graphs]
    cases_by_source = {
        "The files' own": [_read_injection(arguments.data, name, graph) for name, graph in graphs.items()],
        "Fresh": (case for name in names for case in generate_injections(graphs[name], arguments.seed)),
    }
    rows = []
    for source, cases in cases_by_source.items():
        cited_components: dict[str, Counter] = {anomaly_type: Counter() for anomaly_type in EXPECTED_COMPONENTS}
        for case in filter(None, cases):
            ranking = og.rank(case.graph)
            top_nodes = ranking.order[: np.count_nonzero(case.kinds)]
            for node in top_nodes[case.kinds[top_nodes] != ""]:
                largest = max(ranking.components, key=lambda component: component.values[node])
                cited_components[case.kinds[node]][largest.name] += 1
        counts = {}
        for anomaly_type, expected in EXPECTED_COMPONENTS.items():
            if cited := cited_components[anomaly_type]:
                counts[anomaly_type] = np.array(
                    [cited.total(), sum(cited[name] for name in expected), cited[expected[0]]]
                )
        for anomaly_type, (detected, correct, exact) in (counts | {"all": sum(counts.values())}).items():
            rows.append([source, anomaly_type, f"{detected:,}", f"{correct / detected:.1%}", f"{exact / detected:.1%}"])
    print_table(["Injection", "Kind", "Detected", "The reason names the kind", "By its exact part"], rows)


def _patch_result(module: Any, name: str, transform: Callable[[Any], Any]) -> Any:
    """Return a patch that applies `transform` to the result of the callable `name` in `module`."""
    original = getattr(module, name)
    return patch.object(module, name, lambda *arguments, **keywords: transform(original(*arguments, **keywords)))


def _ablate_component(name: str) -> Any:
    return _patch_result(
        detector, "compute_components", lambda components: {key: components[key] for key in components if key != name}
    )


def _ablate_statistic(name: str) -> Any:
    is_kept = np.array(context.STATISTICS) != name
    return _patch_result(context, "_compute_statistics", lambda statistics: statistics * is_kept[:, None])


def print_ablations(graphs: dict[str, og.Graph], arguments: Namespace) -> None:
    """Print the change in AUROC under each ablation."""
    patches = {
        **{f"{name} part": _ablate_component(name) for name in ("links", "collusion")},
        "context odds": patch.dict(combination._LINEAR_TERMS, context=(0, combination._LINEAR_TERMS["context"][1])),
        "extreme attributes": _patch_result(combination, "_compute_extremeness", lambda scores: None),
        "predicted vector": _ablate_statistic("prediction_similarity"),
        "word overlap": _ablate_statistic("tfidf_similarity"),
        "neighbours' degrees": _ablate_statistic("log_degree"),
        "mutual neighbours": _ablate_statistic("log_common_neighbours"),
        "unlikeness": patch.object(combination, "_DISSIMILARITY_WEIGHT", 0),
        "weighing the tail": patch.object(combination, "_ASSOCIATION_WEIGHT", 0),
        "discount for common groups": patch.object(combination, "_COLLUSION_MEAN_MULTIPLE", 0),
        "extreme neighbours": patch.object(combination, "_SHARED_INTERCEPT", -np.inf),
        "compression of a crowded part": patch.object(crowding, "_THRESHOLD", np.inf),
        "bonds": _patch_result(
            collusion,
            "LinkScoreInputs",
            lambda inputs: inputs._replace(attribute_scores=0 * inputs.attribute_scores, common_neighbour_weight=0.0),
        ),
    }
    full_aurocs = {name: _evaluate_detector(graph).auroc for name, graph in graphs.items()}

    def measure_ablation(label: str) -> list[str]:
        with patches[label]:
            changes = {name: _evaluate_detector(graph).auroc - full_aurocs[name] for name, graph in graphs.items()}
        extremes = min(changes, key=changes.__getitem__), max(changes, key=changes.__getitem__)
        return [
            label,
            f"{np.mean(list(changes.values())):+.3f}",
            *(f"{changes[name]:+.3f} {name}" for name in extremes),
        ]

    print_table(["Left out", "Mean change", "Worst", "Best"], map(measure_ablation, patches))


def main() -> None:
    experiments = {
        "files": print_file_accuracy,
        "injections": print_injection_accuracy,
        "stability": print_stability,
        "reasons": print_reason_accuracy,
        "ablations": print_ablations,
    }
    parser = make_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=experiments, default=list(experiments))
    parser.add_argument("--seed", type=int, default=7, help="for the new injections and the node permutation")
    arguments = parser.parse_args()
    graphs = {
        name: load_dataset(arguments.data, name)
        for name in (("cora", "cora-subtle") if arguments.quick else DATASET_NAMES)
    }
    for name in arguments.parts:
        experiments[name](graphs, arguments)


if __name__ == "__main__":
    main()
