"""The default detector's speed against PyGOD's DOMINANT, with the accuracy of both, and its speed on a million nodes.

Times are from a loaded graph to scores, with the kernels compiled. Each large graph is ranked in its own subprocess,
whose peak memory includes generating the graph.
"""

import json
import statistics
import sys
from argparse import Namespace
from dataclasses import replace

import numpy as np

import oddgraph as og
from benchmarks import graphs
from benchmarks.dominant_peer import EPOCHS, run_dominant
from benchmarks.harness import make_argument_parser, print_table, run_command, run_selected_parts, time_call
from benchmarks.ranking_accuracy import DATASET_NAMES, format_metrics, load_dataset

DEFAULT_FILES = ("cora", "citeseer", "reddit", "blogcatalog")
GRAPH_FAMILIES = {"power_law": graphs.make_power_law_edges, "giant_hub": graphs.make_giant_hub_edges}


def time_ranking(graph: og.Graph, repeats: int) -> tuple[float, og.Ranking]:
    return time_call(lambda: og.rank(replace(graph)), repeats)  # a copy of the graph has no cached adjacency matrix


def compare_with_dominant(arguments: Namespace) -> None:
    speed_ups = {}

    def measure_file(name: str) -> list:
        graph = load_dataset(arguments.data, name)
        og.rank(graph)  # compiles the kernels
        seconds, ranking = time_ranking(graph, 5)
        dominant = run_dominant(graph, 2 if arguments.quick else EPOCHS)
        speed_ups[name] = dominant.seconds / seconds
        contrast_cells = format_metrics(og.evaluate(graph.labels, ranking.scores))
        dominant_cells = format_metrics(og.evaluate(graph.labels, dominant.scores))
        return [name, seconds, dominant.seconds, speed_ups[name], *contrast_cells, *dominant_cells]

    header = ["File", "Contrast (s)", "DOMINANT (s)", "Times faster"]
    header += [f"{name} {metric}" for name in ("Contrast", "DOMINANT") for metric in ("AUROC", "AUPRC", "macro-F1")]
    print_table(header, map(measure_file, ["cora"] if arguments.quick else arguments.files))
    print(f"In the geometric mean, {statistics.geometric_mean(speed_ups.values()):,.0f} times faster.\n")


def make_attributed_graph(family: str, node_count: int) -> og.Graph:
    """Return a graph with 10 edges per node and 64 standard normal attributes."""
    attributes = np.random.default_rng(0).standard_normal((node_count, 64), np.float32)
    return graphs.build_graph(GRAPH_FAMILIES[family](node_count, 10 * node_count), node_count, attributes)


def print_measurements(family: str, node_count: int) -> None:
    """Print a JSON list: the seconds of `rank` and of SciPy's adjacency-attribute product, and the maximum degree."""
    og.rank(make_attributed_graph(family, 1000))  # compiles the kernels
    graph = make_attributed_graph(family, node_count)
    rank_seconds = time_ranking(graph, 1)[0]
    adjacency = graph.adjacency
    product_seconds = time_call(lambda: adjacency @ graph.attributes, 3)[0]
    print(json.dumps([rank_seconds, product_seconds, int(graph.degree.max())]))


def measure_at_scale(arguments: Namespace) -> None:
    max_node_count = 20_000 if arguments.quick else 1_000_000
    durations = []

    def measure_graph(family: str, node_count: int) -> list:
        result = run_command([sys.executable, "-m", "benchmarks.ranking_speed", "--measure", family, node_count])
        rank_seconds, product_seconds, max_degree = json.loads(result.stdout)
        durations.append(rank_seconds)
        sizes = [f"{size:,}" for size in (node_count, 10 * node_count, max_degree)]
        return [family, *sizes, rank_seconds, product_seconds, rank_seconds / product_seconds, result.peak_memory_gib]

    inputs = [("power_law", max_node_count // 10), ("power_law", max_node_count), ("giant_hub", max_node_count)]
    header = ["Graph", "Nodes", "Edges", "Most neighbours", "Rank (s)", "SciPy product (s)", "Products", "Peak (GiB)"]
    print_table(header, (measure_graph(family, node_count) for family, node_count in inputs))
    print(f"Ten times the size takes {durations[1] / durations[0]:.1f} times as long.\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:  # the subprocess of measure_at_scale
        print_measurements(sys.argv[2], int(sys.argv[3]))
    else:
        parser = make_argument_parser(__doc__)
        parser.add_argument(
            "--files", nargs="+", choices=DATASET_NAMES, default=DEFAULT_FILES, help="for the dominant part"
        )
        run_selected_parts(parser, {"dominant": compare_with_dominant, "scale": measure_at_scale})
