"""The exact search: published results, speed against DuckDB self-joins, and large shapes."""

import statistics
import tempfile
import threading
import time
from functools import partial

import duckdb
import networkx as nx
import numpy as np
import polars as pl

import oddgraph as og
from benchmarks import graphs
from benchmarks.datasets import read_enron
from benchmarks.graphs import sample_uniform_pvalues
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts, time_call
from oddgraph.query.parsing import parse_shape

PLANTED_PVALUE = 1e-6
# The six shapes inferred from the AnomalyMaxQ paper. Each has its query edges in join order, and the symmetry-breaking
# pairs (u, v), meaning node(u) < node(v), with which DuckDB enumerates one mapping of each subgraph.
PAPER_SHAPES = {
    "ring:3": ([(0, 1), (1, 2), (0, 2)], [(0, 1), (1, 2), (0, 2)]),
    "path:4": ([(1, 2), (1, 0), (2, 3)], [(1, 2)]),
    "star:5": ([(0, 1), (0, 2), (0, 3), (0, 4)], [(1, 2), (2, 3), (3, 4)]),
    "bipartite:3x3": (
        [(0, 3), (0, 4), (3, 1), (1, 4), (0, 5), (1, 5), (3, 2), (2, 4), (2, 5)],
        [(0, 1), (1, 2), (3, 4), (4, 5), (0, 3)],
    ),
    "tree:7": ([(0, 1), (0, 2), (1, 3), (1, 4), (2, 5), (2, 6)], [(1, 2), (3, 4), (5, 6)]),
    "double-star:8": (
        [(0, 1), (0, 2), (0, 3), (0, 4), (1, 5), (1, 6), (1, 7)],
        [(0, 1), (2, 3), (3, 4), (5, 6), (6, 7)],
    ),
}


def generate_host_graphs(arguments):
    yield "Enron", read_enron(arguments.data)
    yield "grid", graphs.build_graph(graphs.make_grid_edges(100 if arguments.quick else 1000))


def find_top_matches(graph, shape, pvalues, top=1):
    return og.find(graph, shape, pvalues=pvalues, top=top, replicates=0)


def build_self_join_sql(query_edges, ordered_pairs):
    """Return SQL for the maximum Berk-Jones score over all mappings.

    The table ``edges`` holds the endpoints ``a`` and ``b`` with their p-values ``pa`` and ``pb``. An odd-even
    transposition network sorts the p-values of each mapping.
    """
    node_columns, pvalue_columns, conditions = {}, {}, []
    for edge_index, endpoints in enumerate(query_edges):
        predicates = []
        for query_node, side in zip(endpoints, "ab", strict=True):
            column = f"e{edge_index}.{side}"
            if query_node in node_columns:
                predicates.append(f"{column} = {node_columns[query_node]}")
                continue
            for other_node, other_column in node_columns.items():
                pair = query_node, other_node
                operator = "<" if pair in ordered_pairs else ">" if pair[::-1] in ordered_pairs else "<>"
                predicates.append(f"{column} {operator} {other_column}")
            node_columns[query_node], pvalue_columns[query_node] = column, f"e{edge_index}.p{side}"
        conditions.append(" AND ".join(predicates))
    size = len(node_columns)
    columns = ", ".join(f"{pvalue_columns[index]} AS p{index}" for index in range(size))
    joins = " ".join(f"JOIN edges e{index} ON {condition}" for index, condition in enumerate(conditions[1:], 1))
    query = f"SELECT {columns} FROM edges e0 {joins} WHERE {conditions[0]}"
    for layer in range(size):
        outputs = [f"t.p{index}" for index in range(size)]
        for index in range(layer % 2, size - 1, 2):
            outputs[index : index + 2] = (f"{name}(t.p{index}, t.p{index + 1})" for name in ("least", "greatest"))
        query = f"SELECT {', '.join(f'{output} AS p{index}' for index, output in enumerate(outputs))} FROM ({query}) t"
    scores = []
    for index in range(size):
        fraction, remaining_count = (index + 1) / size, size - index - 1
        score = f"{index + 1} * ln({fraction} / p{index})"
        if remaining_count:
            score += f" + {remaining_count} * ln({1 - fraction} / (1 - p{index}))"
        scores.append(f"CASE WHEN p{index} <= {min(0.15, fraction)} THEN {score} ELSE 0 END")
    return f"SELECT max(greatest({', '.join(scores)})) FROM ({query})"


def time_duckdb_search(connection, shape, timeout_seconds):
    """Return the elapsed seconds, and the best score or else a string that says why the query failed."""
    timer, start_time = threading.Timer(timeout_seconds, connection.interrupt), time.perf_counter()
    timer.start()
    try:
        (score,) = connection.execute(build_self_join_sql(*PAPER_SHAPES[shape])).fetchone()
        return time.perf_counter() - start_time, score or 0.0
    except duckdb.InterruptException:
        return float(timeout_seconds), "stopped"
    except duckdb.OutOfMemoryException:
        return time.perf_counter() - start_time, "out of memory"
    finally:
        timer.cancel()


def compare_with_duckdb(arguments):
    """Time the search for the best match on a loaded graph. Building DuckDB's table of adjacent pairs is not timed."""
    timeout_seconds, repeats = (1, 1) if arguments.quick else (60, 5)
    memory_limits = {"memory_limit": "14GB", "max_temp_directory_size": "20GB"}
    rows, planted_rows = [], []
    for name, graph in generate_host_graphs(arguments):
        pvalues = sample_uniform_pvalues(graph.n_nodes, 0)
        source, target = graph.adjacency.nonzero()
        frame = pl.DataFrame({"a": source, "b": target, "pa": pvalues[source], "pb": pvalues[target]})
        with (
            tempfile.TemporaryDirectory() as spill_directory,
            duckdb.connect(config={**memory_limits, "temp_directory": spill_directory}) as connection,
        ):
            connection.register("frame", frame)
            connection.execute("CREATE TABLE edges AS SELECT * FROM frame")
            for shape in PAPER_SHAPES:
                find_top_matches(graph, shape, pvalues)  # compiles the kernels
                top_1_seconds, top_1 = time_call(partial(find_top_matches, graph, shape, pvalues), repeats)
                top_10_seconds, top_10 = time_call(partial(find_top_matches, graph, shape, pvalues, 10), repeats)
                duckdb_seconds, score = time_duckdb_search(connection, shape, timeout_seconds)
                assert top_1.complete and top_10.complete
                assert isinstance(score, str) or np.isclose(score, top_1[0].score if top_1 else 0.0)
                status = score if isinstance(score, str) else "same"
                speed_up = duckdb_seconds / top_1_seconds
                rows.append((name, f"`{shape}`", top_1_seconds, top_10_seconds, duckdb_seconds, status, speed_up))
                if name == "Enron":
                    durations = [time_planted_search(graph, shape, pvalues, top, repeats) for top in (1, 10)]
                    planted_rows.append(
                        (f"`{shape}`", *durations, duckdb_seconds, *np.divide(duckdb_seconds, durations))
                    )
    rows.append(("Geometric mean", *[""] * 5, statistics.geometric_mean(row[-1] for row in rows)))
    print_table(["Graph", "Shape", "Best match (s)", "Top 10 (s)", "DuckDB (s)", "Its optimum", "Ratio"], rows)
    means = [statistics.geometric_mean(row[column] for row in planted_rows) for column in (-2, -1)]
    header = ["Planted on Enron, 99 replicates", "`top=1` (s)", "`top=10` (s)", "DuckDB (s)", "Ratio, 1", "Ratio, 10"]
    print_table(header, [*planted_rows, ("Geometric mean", "", "", "", *means)])


def time_planted_search(graph, shape, pvalues, top, repeats):
    """Return the seconds of `find`, significance test included, with one match of `shape` set to `PLANTED_PVALUE`."""
    planted_match = find_top_matches(graph, shape, sample_uniform_pvalues(graph.n_nodes, 1))[0]
    planted_pvalues = pvalues.copy()
    planted_pvalues[list(planted_match.node_numbers)] = PLANTED_PVALUE
    seconds, matches = time_call(lambda: og.find(graph, shape, pvalues=planted_pvalues, top=top), repeats)
    assert matches.complete and matches[0].p_value <= 0.05, (shape, matches[0].p_value)
    return seconds


def measure_completion_rate(arguments):
    """Count the seeds, out of five, for which each shape's top 10 are proved optimal within the default time limit."""

    def count_complete_searches(graph, shape):
        samples = (sample_uniform_pvalues(graph.n_nodes, seed) for seed in range(5))
        return sum(find_top_matches(graph, shape, pvalues, 10).complete for pvalues in samples)

    rows = (
        (name, *(count_complete_searches(graph, shape) for shape in PAPER_SHAPES))
        for name, graph in generate_host_graphs(arguments)
    )
    print_table(["Complete, of 5", *(f"`{shape}`" for shape in PAPER_SHAPES)], rows)


def check_known_results(arguments):
    """Compare with the known scores of New York's leukemia clusters, and with published counts of mappings."""
    tracts = og.read_graph(arguments.data / "ny-leukemia/edges.csv", arguments.data / "ny-leukemia/nodes.csv")
    expected_scores = {
        "ring:3": 5.2244,
        "ring:5": 6.9355,
        "path:4": 8.7668,
        "star:5": 9.4460,
        "connected:1..7": 12.5657,
        "(a)--(b)--(c)--(d)--(e), (b)--(f)--(g)": 11.6713,  # a lower bound: the score of FleXScan's cluster
    }

    def find_cluster(shape):
        matches = og.find(tracts, shape, counts="cases", population="population", top=1, replicates=0)
        tract_ids = ", ".join(sorted(matches[0].nodes, key=int))
        return f"`{shape}`", tract_ids, f"{matches[0].score:.4f}", f"{expected_scores[shape]:.4f}", matches.complete

    print_table(["New York", "Tracts", "Score", "Known", "Complete"], map(find_cluster, expected_scores))

    directory = arguments.data / "hprd"
    proteins = og.Graph.from_networkx(read_protein_graph(directory / "HPRD.graph"))
    queries = [
        (format_pattern(read_protein_graph(directory / f"queries/{name}.graph")), expected_count)
        for name, expected_count in pl.read_csv(directory / "expected.csv").rows()
    ]
    og.count_mappings(proteins, queries[0][0])  # compiles the kernels
    seconds, correct_count = time_call(
        lambda: sum(og.count_mappings(proteins, text) == count for text, count in queries)
    )
    triangle_seconds, triangle_count = time_call(partial(og.count_mappings, read_enron(arguments.data), "ring:3"))
    rows = [
        ("HPRD queries counted right", correct_count, len(queries), seconds),
        ("Enron's `ring:3`", f"{triangle_count:,}", f"{6 * 727_044:,}", triangle_seconds),
    ]
    print_table(["`count_mappings`", "Result", "Known", "Seconds"], rows)


def read_protein_graph(path):
    """Read the records ``v NODE LABEL`` and ``e SOURCE TARGET``. The label becomes the node attribute ``protein``."""
    graph = nx.Graph()
    for record_type, *fields in map(str.split, path.read_text().splitlines()):
        if record_type == "v":
            graph.add_node(int(fields[0]), protein=int(fields[1]))
        elif record_type == "e":
            graph.add_edge(int(fields[0]), int(fields[1]))
    return graph


def format_pattern(query_graph):
    """Return the Cypher pattern that matches the edges and the ``protein`` labels of `query_graph`."""
    predicates = " AND ".join(f"n{node}.protein = {label}" for node, label in query_graph.nodes(data="protein"))
    return ", ".join(f"(n{source})--(n{target})" for source, target in query_graph.edges) + f" WHERE {predicates}"


def measure_large_shapes(arguments):
    """Plant shapes with `PLANTED_PVALUE` among uniform p-values, on a grid with diagonals and on a power-law graph."""
    side_length = 100 if arguments.quick else 1000
    node_count = side_length**2
    shapes = nx.gnm_random_graph(22, 92, seed=0), nx.connected_watts_strogatz_graph(200, 4, 0.1, seed=0)
    backgrounds = {
        "grid": graphs.make_grid_edges(side_length, diagonals=True),
        "power law": graphs.make_power_law_edges(node_count, 4 * node_count),
    }

    def measure_recovery(name, shape):
        planted_nodes = np.random.default_rng(1).choice(node_count, len(shape), replace=False)
        planted_edges = planted_nodes[np.array(parse_shape(shape)[0].edges)[:, :2]].T
        graph = graphs.build_graph(tuple(np.concatenate([backgrounds[name], planted_edges], axis=1)), node_count)
        pvalues = sample_uniform_pvalues(node_count, 0)
        pvalues[planted_nodes] = PLANTED_PVALUE
        seconds, matches = time_call(lambda: og.find(graph, shape, pvalues=pvalues, top=1, replicates=0, time_limit=10))
        recovered_count = len(set(matches[0].node_numbers) & set(planted_nodes)) if matches else 0
        return name, len(shape), shape.number_of_edges(), recovered_count, matches.complete, seconds

    rows = (measure_recovery(name, shape) for name in backgrounds for shape in shapes)
    print_table(["Graph", "Shape's nodes", "Edges", "Nodes recovered", "Complete", "Seconds"], rows)


PARTS = {
    "known": check_known_results,
    "seeds": measure_completion_rate,
    "large": measure_large_shapes,
    "peer": compare_with_duckdb,
}

if __name__ == "__main__":
    run_selected_parts(make_argument_parser(__doc__), PARTS)
