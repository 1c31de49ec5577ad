"""Flow evidence: recall of planted cycles, false positives, enumeration of known cycles, and speed against DuckDB."""

from collections import Counter
from functools import partial

import duckdb
import networkx as nx
import numpy as np
import polars as pl

import oddgraph as og
from benchmarks.datasets import build_amlsim_graph, read_amlsim_tables
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts, time_call
from benchmarks.plants import ONE_TO_ONE_OPTIONS, make_one_to_one_style, plant_on_accounts
from oddgraph._core import SECONDS_PER_DAY
from oddgraph.evidence.flow.evidence import build_flow_evidence
from oddgraph.options.search import ConstraintOptions, FilterOptions, StatisticOptions
from oddgraph.query.constraints import build_constraints
from oddgraph.query.parsing import parse_shape
from oddgraph.search.registry import get_search_method

CYCLE_QUERY = {"shape": "cycle:3..6", "chronological": True}


def measure_planted_cycles(arguments):
    """Plant 20 cycles among AMLSim's normal accounts. Each hop forwards 90-100% after one to three time steps."""
    transfers, accounts = read_amlsim_tables(arguments.data)
    normal_ids = accounts.filter(isFraud=0)["nodeid"].to_list()
    style = make_one_to_one_style(SECONDS_PER_DAY, (1, 3))
    counts_by_query = {"no `keep`": [], "`keep=0.8`": []}
    for seed in range(1 if arguments.quick else 5):
        edges, cases = plant_on_accounts(transfers, normal_ids, ["cycle"] * 20, style, seed)
        graph = build_amlsim_graph(edges, accounts)
        for counts, keep in zip(counts_by_query.values(), (None, 0.8), strict=True):
            matches = og.find(graph, **CYCLE_QUERY, within=30, keep=keep, top=20, replicates=0, time_limit=None)
            counts.append(len({frozenset(match.nodes) for match in matches} & set(map(frozenset, cases))))
    rows = [(name, ", ".join(map(str, counts)), float(np.mean(counts))) for name, counts in counts_by_query.items()]
    print_table(["Planted cycles in the top 20", "By seed", "Mean"], rows)


def measure_false_positives(arguments):
    """Search graphs of 1,000 accounts and 10,000 transfers with nothing planted.

    The first two queries run on every graph, and the others on every fourth.
    """
    queries = {
        "`cycle:3..6 --chronological --within 7d --keep 0.8`": CYCLE_QUERY | {"within": "7d", "keep": 0.8},
        "`cycle:3..6 --chronological --within 7d`": CYCLE_QUERY | {"within": "7d"},
        "`chain:4 --chronological`": {"shape": "chain:4", "chronological": True},
        "`fan-in:5 --within 7d`": {"shape": "fan-in:5", "within": "7d"},
        "`fan-out:5 --within 7d`": {"shape": "fan-out:5", "within": "7d"},
    }
    trial_counts, match_counts, rejection_counts = Counter(), Counter(), Counter()
    for seed in range(4 if arguments.quick else arguments.trials):
        payments = og.simulate_payments(1_000, cases=0, seed=seed, look_alikes=False)
        graph = og.read_graph(payments.transfers, payments.accounts)
        for name, query in list(queries.items())[: 2 if seed % 4 else None]:
            matches = og.find(graph, **query, top=1, seed=seed, time_limit=None, threads=1)
            trial_counts[name] += 1
            match_counts[name] += len(matches)
            rejection_counts[name] += any(match.p_value <= 0.05 for match in matches)
    rows = [(name, trial_counts[name], match_counts[name], rejection_counts[name]) for name in queries]
    print_table(["Query", "Networks", "With a match", "False alarms at 0.05"], rows)


def check_known_cycles(arguments):
    """Check that `find` lists the cycles of IBM's patterns that, according to NetworkX, overlap no other cycle."""
    graph = og.read_graph(arguments.data / "ibm-patterns/transfers.csv")
    network = nx.DiGraph(zip(graph.node_ids[graph.source], graph.node_ids[graph.target], strict=True))
    cycles = [frozenset(cycle) for cycle in nx.simple_cycles(network, 12) if len(cycle) > 1]
    cycle_counts = Counter(account for cycle in cycles for account in cycle)
    expected = {cycle for cycle in cycles if all(cycle_counts[account] == 1 for account in cycle)}
    actual = {frozenset(match.nodes) for match in og.find(graph, "cycle:2..12", statistic="none", top=None)}
    print_table(["Cycles that share no account", "Listed by `cycle:2..12`"], [(len(expected), len(expected & actual))])


def build_cycle_sql(length, within, keep):
    """Return SQL for the edge indices of all chronological cycles. Each predicate is in the earliest possible join."""
    joins = []
    for hop in range(1, length):
        edge, previous = f"e{hop}", f"e{hop - 1}"
        predicates = [
            f"{edge}.source = {previous}.target",
            f"{edge}.time >= {previous}.time",
            f"{edge}.time <= e0.time + {within}",
        ]
        if keep:
            predicates += [f"{edge}.amount <= {previous}.amount", f"{edge}.amount >= {keep} * {previous}.amount"]
        if hop == length - 1:
            predicates.append(f"{edge}.target = e0.source")
        else:
            predicates += [f"{edge}.target <> e{earlier_hop}.source" for earlier_hop in range(hop + 1)]
        joins.append(f"JOIN edges {edge} ON {' AND '.join(predicates)}")
    edge_indices = ", ".join(f"e{hop}.edge_index" for hop in range(length))
    return f"SELECT [{edge_indices}] FROM edges e0 {' '.join(joins)} WHERE e0.source <> e0.target"


def compare_with_duckdb(arguments):
    """Time the search on AMLSim, already loaded. DuckDB only enumerates the cycles, from a table with integer IDs."""
    graph = build_amlsim_graph(*read_amlsim_tables(arguments.data))
    columns = {"source": graph.source, "target": graph.target, "time": graph.times.astype(np.int32)}
    connection = duckdb.connect()
    connection.register("frame", pl.DataFrame(columns | {"amount": graph.amounts}).with_row_index("edge_index"))
    connection.execute("CREATE TABLE edges AS SELECT * FROM frame")
    shapes, node_scores = parse_shape(CYCLE_QUERY["shape"]), og.rank(graph).scores
    repeats = 1 if arguments.quick else 5

    def measure_query(keep):
        constraint_options = ConstraintOptions(chronological=True, within=30, keep=keep)
        constraints = build_constraints(graph, shapes, FilterOptions(), constraint_options)
        find_cycles = partial(og.find, graph, **CYCLE_QUERY, within=30, keep=keep, replicates=0)

        def build_statistic():
            return build_flow_evidence(graph, shapes, constraints, StatisticOptions(), node_scores).statistic

        def run_search(statistic):
            method = get_search_method("exact")(graph, shapes, constraints, top=10, overlap=False)
            return method.find_matches(statistic, deadline=np.inf, threads=None, run_shards=None)

        def enumerate_with_duckdb():
            queries = (build_cycle_sql(length, 30, keep) for length in range(3, 7))
            return [row for query in queries for row in connection.execute(query).fetchall()]

        find_cycles()  # compiles the kernels
        evidence_seconds, statistic = time_call(build_statistic, repeats)
        search_seconds, result = time_call(partial(run_search, statistic), repeats)
        duckdb_seconds, cycles = time_call(enumerate_with_duckdb, 3)
        assert {mapping.edges for mapping in result.mappings} <= {tuple(edges) for (edges,) in cycles}
        return (
            *(keep or "none", len(cycles), duckdb_seconds),
            *(search_seconds, duckdb_seconds / search_seconds),
            *(evidence_seconds, duckdb_seconds / (search_seconds + evidence_seconds)),
            time_call(find_cycles, repeats)[0],
        )

    header = ["`keep`", "Cycles", "DuckDB (s)", "Search (s)", "Ratio", "Evidence (s)", "Ratio with it", "`find` (s)"]
    print_table(header, map(measure_query, (0.8, None)))


def measure_at_scale(arguments):
    """Search 5,000,000 transfers, including an exchange with 100,000 neighbours, within the default time limit."""
    size_divisor = 50 if arguments.quick else 1
    payments = og.simulate_payments(
        500_000 // size_divisor, cases=30, exchange=100_000 // size_divisor, **ONE_TO_ONE_OPTIONS
    )
    graph = og.read_graph(payments.transfers, payments.accounts)
    planted_cycles = {frozenset(case.accounts) for case in payments.cases if case.typology == "cycle"}

    def measure_query(keep):
        seconds, matches = time_call(lambda: og.find(graph, **CYCLE_QUERY, within="7d", keep=keep, replicates=0))
        true_positives = sum(frozenset(match.nodes) in planted_cycles for match in matches)
        return f"{graph.n_edges:,}", keep or "none", seconds, matches.complete, f"{true_positives} of {len(matches)}"

    header = ["Transfers", "`keep`", "`find` (s)", "Complete", "Matches that were planted"]
    print_table(header, map(measure_query, (0.8, None)))


PARTS = {
    "planted": measure_planted_cycles,
    "alarms": measure_false_positives,
    "patterns": check_known_cycles,
    "speed": compare_with_duckdb,
    "scale": measure_at_scale,
}

if __name__ == "__main__":
    parser = make_argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=400, help="the number of graphs in the alarms part")
    run_selected_parts(parser, PARTS)
