"""Search at the graph sizes of the AnomalyMaxQ paper: whole commands on CSV files, and time against node count."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks import graphs
from benchmarks.harness import (
    ODDGRAPH_COMMAND,
    make_argument_parser,
    print_table,
    run_command,
    run_selected_parts,
    time_call,
    time_polars_parse,
)
from benchmarks.shape_search import PAPER_SHAPES

METHODS = ("exact", "maxq")


def write_tables(directory, endpoints, node_count):
    """Write an edge table, and a node table with uniform p-values. Returns their paths."""
    edge_path, node_path = directory / "edges.csv", directory / "nodes.csv"
    pl.DataFrame({"source": endpoints[0], "target": endpoints[1]}).write_csv(edge_path)
    pl.DataFrame({"id": np.arange(node_count), "p": graphs.sample_uniform_pvalues(node_count, 0)}).write_csv(node_path)
    return edge_path, node_path


def measure_commands(arguments):
    """Time whole commands, with the default top 10 and no replicates, against polars parsing their files as text."""
    divisor = 10 if arguments.quick else 1
    power_law_size, side_length = 7_700_000 // divisor**2, 1000 // divisor
    graph_generators = {
        "heavy-tailed": (power_law_size, lambda: graphs.make_power_law_edges(power_law_size, 1_900_000 // divisor**2)),
        "grid with diagonals": (side_length**2, lambda: graphs.make_grid_edges(side_length, diagonals=True)),
    }

    def generate_rows(directory):
        for name, (node_count, make_edges) in graph_generators.items():
            edge_path, node_path = write_tables(directory, make_edges(), node_count)
            parse_seconds = time_polars_parse([edge_path, node_path], repeats=3)
            command = [*ODDGRAPH_COMMAND, "find", edge_path, "--nodes", node_path, "--pvalues", "p", "--replicates", 0]
            for method in arguments.methods:
                run_command([*command, "--shape", "ring:3", "--method", method])  # compiles the kernels
                for shape in PAPER_SHAPES:
                    result = run_command([*command, "--shape", shape, "--method", method])
                    is_complete = "time limit" not in result.stdout + result.stderr if method == "exact" else ""
                    ratio = result.seconds / parse_seconds
                    yield (
                        name,
                        method,
                        f"`{shape}`",
                        result.seconds,
                        result.peak_memory_gib,
                        is_complete,
                        parse_seconds,
                        ratio,
                    )

    with tempfile.TemporaryDirectory() as directory:
        header = ["Graph", "Method", "Shape", "Seconds", "GiB", "Complete", "Parse (s)", "Ratio"]
        print_table(header, generate_rows(Path(directory)))


def measure_scaling_curve(arguments):
    """Time the search for the best match on loaded grids with diagonals, of 100 to 1,000,000 nodes."""
    side_lengths = [10, 32, 100] if arguments.quick else [10, 32, 100, 316, 1000]
    grids = [graphs.build_graph(graphs.make_grid_edges(side_length, diagonals=True)) for side_length in side_lengths]

    def time_search(graph, shape, method):
        pvalues = graphs.sample_uniform_pvalues(graph.n_nodes, 0)
        return time_call(lambda: og.find(graph, shape, pvalues=pvalues, method=method, top=1, replicates=0))[0]

    durations = {}
    for method in arguments.methods:
        for shape in PAPER_SHAPES:
            time_search(grids[0], shape, method)  # compiles the kernels
            durations[method, shape] = [time_search(graph, shape, method) for graph in grids]
    node_counts = [graph.n_nodes for graph in grids]
    header = ["Method", "Shape", *(f"{node_count:,} nodes (s)" for node_count in node_counts)]
    print_table(header, ((method, f"`{shape}`", *seconds) for (method, shape), seconds in durations.items()))
    if arguments.figure:
        plot_scaling_curve(node_counts, durations, arguments.methods, arguments.figure)


def plot_scaling_curve(node_counts, durations, methods, output_path):
    """Save a log-log plot with a panel for each method. `durations` maps (method, shape) to seconds by node count."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, len(methods), sharey=True, squeeze=False)[0]
    for method, panel in zip(methods, panels, strict=True):
        for shape, marker in zip(PAPER_SHAPES, "os^vDx", strict=True):
            panel.loglog(node_counts, durations[method, shape], marker=marker, markersize=4, label=shape)
        panel.set(title=method, xlabel="Nodes")
    panels[0].set_ylabel("Seconds")
    panels[0].legend(frameon=False, fontsize="small")
    figure.savefig(output_path)


if __name__ == "__main__":
    parser = make_argument_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--figure", type=Path, help="plot the curve to this SVG or PNG file")
    run_selected_parts(parser, {"commands": measure_commands, "curve": measure_scaling_curve})
