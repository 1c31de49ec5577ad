"""The connected search: scores and proofs on maps, accuracy on a water network and on planted sets, and growth.

Parts: `maps` and `water` need --data, `planted` too, and `growth` and `calibration` generate their inputs. Search times
are CPU seconds with compiled kernels.
"""

import argparse
import math
import resource
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse.csgraph import connected_components
from scipy.stats import norm

import oddgraph as og
from benchmarks.datasets import read_enron
from benchmarks.graphs import build_graph, make_grid_edges
from benchmarks.harness import make_argument_parser, measure_cpu_seconds, print_table, run_selected_parts
from oddgraph.evidence.base import make_count_statistic
from oddgraph.evidence.statistics import PValueStatistic
from oddgraph.search.connected import ConnectedSearch

PUBLISHED_WATER_SCORES = {2: 0.985, 4: 0.975, 10: 0.896}  # the best F score of four methods, by percent of noise


def compute_f_score(found: Iterable[int], expected: Iterable[int]) -> float:
    found, expected = set(found), set(expected)
    return 2 * len(found & expected) / (len(found) + len(expected))


def sample_walk_nodes(graph: og.Graph, size: int, rng: np.random.Generator) -> list[int]:
    """Return the first `size` distinct nodes of a random walk from a random node of the largest component."""
    adjacency, labels = graph.adjacency, connected_components(graph.adjacency)[1]
    node, nodes = int(rng.choice(np.flatnonzero(labels == np.bincount(labels).argmax()))), set()
    while len(nodes) < size:
        nodes.add(node)
        node = int(rng.choice(adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]))
    return sorted(nodes)


def run_maps(arguments: argparse.Namespace) -> None:
    def generate_rows() -> Iterator[Sequence[Any]]:
        for name in ("northeast", "new-york"):
            graph = og.read_graph(*(arguments.data / "maps" / name / file for file in ("borders.csv", "nodes.csv")))
            find = partial(og.find, graph, counts="cases", population="population", replicates=0)
            find("connected:1..8")
            for size in (18, 30) if arguments.quick else (15, 18, 20, 30, 50):
                shape = f"connected:1..{size}"
                early_score = find(shape, top=1, time_limit=1)[0].score
                (seconds, best), (top_seconds, top) = (
                    measure_cpu_seconds(partial(find, shape, top=count)) for count in (1, 10)
                )
                scores = (f"{score:.2f}" for score in (early_score, best[0].score))
                yield name, size, *scores, best.complete, seconds, top.complete, top_seconds

    header = ["Map", "k", "Score after 1 s", "Score", "Proved", "Seconds", "Top 10 proved", "Seconds"]
    print_table(header, generate_rows())


def run_water(arguments: argparse.Namespace) -> None:
    directory, rows = arguments.data / "water", []
    graph = og.read_graph(directory / "edges.csv", directory / "nodes.csv")
    polluted = graph.locate(pl.read_csv(directory / "polluted.csv", infer_schema=False)["id"].to_list())
    reference_seconds, _ = measure_cpu_seconds(partial(connected_components, graph.adjacency, directed=False), 20)
    for noise, published_score in PUBLISHED_WATER_SCORES.items():
        statistic = PValueStatistic("berk-jones", graph.get_node_values(f"p_noise_{noise}"))
        (seconds, result), (top_seconds, _) = (
            measure_cpu_seconds(partial(ConnectedSearch(graph, top=top, penalise=True).find_matches, statistic), 3)
            for top in (1, 10)
        )
        f_score = compute_f_score(result.mappings[0].nodes, polluted)
        rows.append(
            (noise, f_score, published_score, seconds, seconds / reference_seconds, top_seconds / reference_seconds)
        )
    print_table(["Noise (%)", "F", "Best published F", "Seconds", "x connected_components", "The same, top 10"], rows)


def run_planted(arguments: argparse.Namespace) -> None:
    def generate_rows() -> Iterator[Sequence[Any]]:
        graphs = {"Enron": read_enron(arguments.data), "facebook": og.read_graph(arguments.data / "nodes/facebook.mat")}
        for name, graph in graphs.items():
            search = ConnectedSearch(graph, penalise=True)
            for shift in (5, 3):
                trials = []
                for seed in range(100, 103 if arguments.quick else 120):
                    rng = np.random.default_rng(seed)
                    planted, z_scores = sample_walk_nodes(graph, 100, rng), rng.normal(size=graph.n_nodes)
                    z_scores[planted] += shift
                    statistic = PValueStatistic("berk-jones", norm.sf(z_scores))
                    seconds, result = measure_cpu_seconds(partial(search.find_matches, statistic))
                    nodes = result.mappings[0].nodes
                    trials.append((compute_f_score(nodes, planted), len(nodes), seconds))
                f_scores, sizes, durations = np.transpose(trials)
                yield name, shift, f_scores.mean(), f_scores.min(), sizes.mean(), np.median(durations)

    print_table(["Graph", "z", "Mean F", "Lowest F", "Mean size", "Seconds"], generate_rows())


def run_growth(arguments: argparse.Namespace) -> None:
    """Scan grids of Poisson counts with mean 10, which is 15 in a disc of about 300 nodes."""

    def generate_rows() -> Iterator[Sequence[Any]]:
        for side in (100, 316) if arguments.quick else (100, 316, 1000):
            graph, (rows, columns) = build_graph(make_grid_edges(side)), np.divmod(np.arange(side**2), side)
            is_planted = np.hypot(rows - side // 2, columns - side // 2) < 10
            counts = np.random.default_rng(0).poisson(10 + 5 * is_planted).astype(float)
            statistic = make_count_statistic("kulldorff", counts, np.ones(side**2))
            searches = [ConnectedSearch(graph, top=top, penalise=True) for top in (1, 10)]
            searches[0].compile_kernels(statistic)
            (seconds, result), (top_seconds, _) = (
                measure_cpu_seconds(partial(search.find_matches, statistic)) for search in searches
            )
            peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            f_score = compute_f_score(result.mappings[0].nodes, np.flatnonzero(is_planted))
            yield side**2, f_score, seconds, top_seconds, peak_gib

    print_table(["Nodes", "F", "Seconds", "Seconds, top 10", "Peak memory on Linux (GiB)"], generate_rows())


def run_calibration(arguments: argparse.Namespace) -> None:
    """Count the p-values of at most 0.05, from 19 replicates, on an 8 x 8 grid without a cluster."""
    graph, trial_count, rows = build_graph(make_grid_edges(8)), 40 if arguments.quick else 400, []
    samplers = {
        "kulldorff": lambda rng: make_count_statistic(
            "kulldorff", rng.multinomial(640, [1 / 64] * 64) * 1.0, np.ones(64)
        ),
        "berk-jones": lambda rng: PValueStatistic("berk-jones", rng.random(64)),
    }
    for name, sample in samplers.items():
        for options in ({"penalise": True}, {"max_size": 12}):
            search, rng, alarm_count = ConnectedSearch(graph, **options), np.random.default_rng(0), 0
            for _ in range(trial_count):
                score = max(search.find_matches(sample(rng)).test_scores, default=-math.inf)
                alarm_count += all(search.find_best_score(sample(rng)) < score for _ in range(19))
            rows.append((name, options, alarm_count, trial_count))
    print_table(["Statistic", "Options", "False alarms", "Trials"], rows)


if __name__ == "__main__":
    parts = {"maps": run_maps, "water": run_water, "planted": run_planted, "growth": run_growth}
    run_selected_parts(make_argument_parser(__doc__), parts | {"calibration": run_calibration})
