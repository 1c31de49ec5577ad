"""`scan`: recall of planted cases and of real thefts, false positives, and precision on public data sets.

`bank-ledger` is held out: while tuning, omit it from ``--backgrounds``, and omit the part `ledger`.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks import backgrounds, graphs
from benchmarks.backgrounds import CONNECTION_BACKGROUNDS, MONEY_BACKGROUNDS, build_planted_graph
from benchmarks.datasets import build_amlsim_graph, read_amlsim_tables, read_bitcoin_otc
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts, time_call
from benchmarks.plants import (
    ONE_TO_ONE_OPTIONS,
    compute_detection_mask,
    compute_planted_shares,
    is_significant,
    make_one_to_one_style,
    match_planted_cases,
    plant_on_accounts,
)
from oddgraph._core import SECONDS_PER_DAY

KNOWN_BEACON = {"73.54.23.243", "64.225.56.201"}
STYLE_TYPOLOGIES = ("cycle", "chain", "fan-in", "fan-out", "scatter-gather")
SPAN_SECONDS = 90 * SECONDS_PER_DAY
LARGE_AMOUNTS = {"amount_quantile_range": (0.7, 1)}
STYLES_BY_NAME = {
    "Amounts of any size": make_one_to_one_style(SPAN_SECONDS, (0.001, 0.02)),
    "Hops of two to five days": make_one_to_one_style(SPAN_SECONDS, (0.02, 0.06), **LARGE_AMOUNTS),
    "The same amount throughout": make_one_to_one_style(
        SPAN_SECONDS, (0.001, 0.03), amount_ratio_range=(1, 1), amount_quantile_range=(0.5, 1), log_amount_sigma=0.02
    ),
    "Cuts of 10-40%, uneven fans": make_one_to_one_style(
        SPAN_SECONDS, (0.001, 0.02), amount_ratio_range=(0.6, 0.9), log_amount_sigma=1, **LARGE_AMOUNTS
    ),
    "Three rounds within days": make_one_to_one_style(SPAN_SECONDS, (0.001, 0.01), round_counts=(3,), **LARGE_AMOUNTS),
    "Four rounds over weeks": make_one_to_one_style(SPAN_SECONDS, (0.005, 0.03), round_counts=(4,), **LARGE_AMOUNTS),
}


def select_backgrounds(arguments, names):
    return [name for name in names if name in arguments.backgrounds]


def select_seeds(arguments):
    return arguments.seeds[: 1 if arguments.quick else None]


def summarise_outcomes(name, outcomes):
    """Return a table row. The typology's name and the share of rows are measured on the cases that were found."""
    found = [outcome for outcome in outcomes if outcome.is_found]
    return (
        *(name, len(outcomes), len(found) / len(outcomes)),
        sum(outcome.is_significant for outcome in found) / len(outcomes),
        np.mean([outcome.has_expected_typology for outcome in found]) if found else "-",
        np.mean([outcome.row_share for outcome in found]) if found else "-",
    )


def measure_background(background_name, arguments):
    """Print the recall of 20 planted cases by typology, and the share of false significant cases."""
    outcomes, significant_shares = [], []
    for seed in select_seeds(arguments):
        graph, planted_cases = build_planted_graph(background_name, seed, arguments.data)
        cases = list(og.scan(graph, top=30))
        outcomes += match_planted_cases(planted_cases, cases)
        significant_shares += compute_planted_shares(planted_cases, filter(is_significant, cases))
    rows = [
        summarise_outcomes(typology, [outcome for outcome in outcomes if outcome.typology == typology])
        for typology in sorted({outcome.typology for outcome in outcomes})
    ]
    header = [background_name, "Planted", "In the top 30", "At q <= 0.05", "Named correctly", "Share of rows held"]
    print_table(header, [*rows, summarise_outcomes("All", outcomes)])
    false_count, significant_count = sum(share < 0.5 for share in significant_shares), len(significant_shares)
    print_table(
        [background_name, "Cases with q <= 0.05", "Not planted", "Share"],
        [("All", significant_count, false_count, false_count / max(significant_count, 1))],
    )


def measure_money_typologies(arguments):
    for name in select_backgrounds(arguments, MONEY_BACKGROUNDS):
        measure_background(name, arguments)


def measure_connection_typologies(arguments):
    """`zeek-day` has unlabelled real scans and beacons, so its cases that were not planted need not be false."""
    for name in select_backgrounds(arguments, CONNECTION_BACKGROUNDS):
        measure_background(name, arguments)


def measure_heists(arguments):
    """Measure the significant cases' coverage of each theft by value, and their precision by rows."""

    def measure_heist(name):
        graph, heist_rows = backgrounds.build_heist_graph(name, arguments.seeds[0], arguments.data)
        cases = list(filter(is_significant, og.scan(graph, top=30)))
        reported_rows = np.array(sorted({row for case in cases for row in case.edge_rows}), int)
        covered_rows = np.intersect1d(reported_rows, heist_rows)
        coverage = graph.amounts[covered_rows].sum() / graph.amounts[heist_rows].sum()
        return name, len(heist_rows), len(cases), coverage, len(covered_rows) / len(reported_rows) if cases else "-"

    header = ["Theft", "Rows", "Cases with q <= 0.05", "Share of its value covered", "Share of their rows in the theft"]
    print_table(header, map(measure_heist, backgrounds.HEISTS[: 1 if arguments.quick else None]))


def measure_known_beacon(arguments):
    cases = og.scan(og.read_graph(arguments.data / "zeek-day"), top=30)
    rows = [
        (rank, case.typology, case.q_value) for rank, case in enumerate(cases, 1) if set(case.nodes) == KNOWN_BEACON
    ]
    print_table(["Rank of the known beacon", "Typology", "q"], rows or [("Not in the top 30", "-", "-")])


def list_ledger_cases(arguments):
    """List the significant cases of `bank-ledger` with nothing planted."""
    cases = og.scan(backgrounds.read_ledger_graph(backgrounds.read_ledger(arguments.data)), top=30)
    rows = [(case.typology, case.q_value, len(case.edge_rows), case.summary) for case in filter(is_significant, cases)]
    print_table(["Significant in bank-ledger", "q", "Rows", "Summary"], rows)


def compute_recall(payments, matches):
    """Return the recall over all planted cases, and over those whose accounts have background traffic."""
    is_detected = compute_detection_mask([case.accounts for case in payments.cases], matches)
    return is_detected.mean(), is_detected[[case.has_background_traffic for case in payments.cases]].mean()


def measure_planted_cases(arguments):
    """Measure the recall of 20 one-to-one cases among 20,000 accounts and 200,000 transfers."""
    recalls = []
    for seed in range(1 if arguments.quick else 10):
        payments = og.simulate_payments(20_000, cases=20, seed=seed, **ONE_TO_ONE_OPTIONS)
        matches = og.scan(og.read_graph(payments.transfers, payments.accounts), time_limit=None)
        recalls.append(compute_recall(payments, matches))
    rows = zip(("All", "On ordinary accounts"), np.mean(recalls, axis=0), np.min(recalls, axis=0), strict=True)
    print_table(["Planted cases", f"Found in the top 20, mean of {len(recalls)} seeds", "Worst seed"], rows)


def measure_case_styles(arguments):
    """For each of `STYLES_BY_NAME`, plant four cases of each typology among the customers of 10,000 accounts."""
    payments = og.simulate_payments(10_000, cases=0, seed=10, look_alikes=False)
    transfers = payments.transfers.select(source="from", target="to", amount="amount", time="time")
    customer_ids = payments.accounts.filter(type="customer")["account"].to_list()

    def measure_style(seed, name):
        edges, cases = plant_on_accounts(transfers, customer_ids, STYLE_TYPOLOGIES * 4, STYLES_BY_NAME[name], seed)
        is_detected = compute_detection_mask(cases, og.scan(og.read_graph(edges, payments.accounts), time_limit=None))
        return name, *is_detected.reshape(4, -1).sum(axis=0), is_detected.sum()

    names = list(STYLES_BY_NAME)[: 1 if arguments.quick else None]
    header = ["Style", *STYLE_TYPOLOGIES, "Found of 20"]
    print_table(header, (measure_style(seed, name) for seed, name in enumerate(names, 10)))


def measure_false_positives(arguments):
    """Scan small graphs with nothing planted. The samples of one real data set overlap, so they are not independent."""
    seeds = range(3 if arguments.quick else arguments.trials)

    def count_rejections(name):
        null_graphs = (backgrounds.build_null_graph(name, seed, arguments.data) for seed in seeds)
        return name, sum(any(map(is_significant, og.scan(graph, top=30))) for graph in null_graphs)

    names = select_backgrounds(arguments, (*MONEY_BACKGROUNDS, "simulated-log"))
    print_table(["Background", f"Runs of {len(seeds)} with any case at q <= 0.05"], map(count_rejections, names))


def measure_public_datasets(arguments):
    """Measure the fraction of the nodes in the top 20 cases that are labelled anomalous."""
    transfers, accounts = read_amlsim_tables(arguments.data)
    graphs_by_name = {
        "AMLSim": build_amlsim_graph(transfers, accounts),
        "AMLSim without transfers below 50": build_amlsim_graph(transfers.filter(pl.col("amount") >= 50), accounts),
        "Bitcoin OTC (times alone)": read_bitcoin_otc(arguments.data),
        "Cora (no times)": og.read_graph(arguments.data / "nodes/cora.mat", label="Label"),
    }

    def measure_precision(name, graph):
        is_anomalous = graph.labels == 1
        cases = og.scan(graph, top=20, time_limit=None)
        nodes = list({node for case in cases for node in case.node_numbers})
        return name, len(nodes), is_anomalous[nodes].mean(), is_anomalous.mean(), sum(map(is_significant, cases))

    header = ["Data", "Nodes in the top 20 cases", "Share labelled anomalous", "Base rate", "Cases with q <= 0.05"]
    print_table(header, (measure_precision(name, graph) for name, graph in graphs_by_name.items()))


def measure_at_scale(arguments):
    """Scan 1,000,000 transfers with the default options."""
    payments = og.simulate_payments(5_000 if arguments.quick else 100_000, cases=20, **ONE_TO_ONE_OPTIONS)
    graph = og.read_graph(payments.transfers, payments.accounts)
    og.scan(og.read_graph(og.simulate_payments().transfers))  # compiles the kernels
    seconds, cases = time_call(lambda: og.scan(graph))
    significant_count = sum(map(is_significant, cases))
    print_table(
        ["Transfers", "Seconds", "Complete", "Found", "On ordinary accounts", "Significant at 0.05"],
        [(f"{graph.n_edges:,}", seconds, cases.complete, *compute_recall(payments, cases), significant_count)],
    )


def measure_report_size(arguments):
    """Measure the report's file size for a power-law graph of 1,000,000 nodes, with 20 cases and with 1,000 matches."""
    node_count = 10_000 if arguments.quick else 1_000_000
    graph = graphs.build_graph(graphs.make_power_law_edges(node_count, 2 * node_count), node_count)

    def measure_report(name, result):
        with tempfile.TemporaryDirectory() as directory:
            og.write_report(result, path := Path(directory, "report.html"))
            return name, len(result), path.stat().st_size / 1e6

    results = {"`scan`": og.scan(graph, time_limit=20), "`find`, `star:5`": og.find(graph, "star:5", top=1000)}
    header = [f"Report on {node_count:,} nodes", "Cases", "MB"]
    print_table(header, (measure_report(name, result) for name, result in results.items()))


PARTS = {
    "money": measure_money_typologies,
    "connections": measure_connection_typologies,
    "heists": measure_heists,
    "beacon": measure_known_beacon,
    "ledger": list_ledger_cases,
    "planted": measure_planted_cases,
    "styles": measure_case_styles,
    "alarms": measure_false_positives,
    "public": measure_public_datasets,
    "scale": measure_at_scale,
    "report": measure_report_size,
}

if __name__ == "__main__":
    parser = make_argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=100, help="the number of graphs in the alarms part")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)), help="one planted graph for each")
    background_names = [*MONEY_BACKGROUNDS, *CONNECTION_BACKGROUNDS]
    parser.add_argument("--backgrounds", nargs="+", choices=background_names, default=background_names)
    run_selected_parts(parser, PARTS)
