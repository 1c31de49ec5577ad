"""Ranking from an edge table alone: accuracy, and time on millions of transfers.

Accuracy compares `og.rank`, with its defaults, with two baselines: an isolation forest on twelve aggregates of each
node's edges, and each node's edge count. Rows for simulated data are means over seeds. Time is compared with the same
isolation forest.
"""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import IsolationForest

import oddgraph as og
from benchmarks.connections import simulate_connection_log
from benchmarks.datasets import label_anomalies, read_bitcoin_otc
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts, time_call


def read_amlsim_graph(data_directory: Path, min_amount: float) -> og.Graph:
    """Return AMLSim's transfers of at least `min_amount`, with no node attributes."""
    transfers = pl.read_csv(data_directory / "amlsim/transactions.csv").filter(pl.col("value") >= min_amount)
    accounts = pl.read_csv(data_directory / "amlsim/nodes.csv").select("nodeid", "isFraud")
    return og.read_graph(transfers, accounts, label="isFraud")


def make_payment_graph(seed: int, *, has_node_types: bool) -> og.Graph:
    payments = og.simulate_payments(
        5000, cases=18, seed=seed, typologies=("cycle", "fan-in", "scatter-gather"), one_to_one=True, look_alikes=False
    )
    node_options = {"nodes": payments.accounts, "node_type": "type"} if has_node_types else {}
    graph = og.read_graph(payments.transfers, **node_options)
    return label_anomalies(graph, [account for case in payments.cases for account in case.accounts])


def make_connection_graph(seed: int) -> og.Graph:
    log, type_by_host = simulate_connection_log(seed=seed)
    return label_anomalies(og.read_graph(log), list(type_by_host))


def compute_forest_scores(graph: og.Graph, column: str) -> np.ndarray:
    """Score nodes by edge count, neighbour count, and the sum, mean, minimum and maximum of `column`, per direction."""
    edges = pl.DataFrame({"source": graph.source, "target": graph.target, "value": graph.get_edge_values(column)})
    features, value = np.zeros((graph.n_nodes, 2, 6)), pl.col("value")
    for direction, (node, neighbour) in enumerate([("source", "target"), ("target", "source")]):
        aggregates = edges.group_by(node).agg(
            pl.len(), pl.col(neighbour).n_unique(), sum=value.sum(), mean=value.mean(), min=value.min(), max=value.max()
        )
        features[aggregates[node].to_numpy(), direction] = aggregates.drop(node).to_numpy()
    features = features.reshape(graph.n_nodes, -1)
    return -IsolationForest(random_state=0).fit(features).score_samples(features)


def evaluate_methods(graph: og.Graph, column: str) -> list[float]:
    """Return the AUROC and AUPRC of `og.rank`, of the isolation forest on `column`, and of the edge count."""
    edge_counts = np.bincount(np.r_[graph.source, graph.target], minlength=graph.n_nodes)
    all_scores = og.rank(graph).scores, compute_forest_scores(graph, column), edge_counts
    all_metrics = [og.evaluate(graph.labels, scores) for scores in all_scores]
    return [value for metrics in all_metrics for value in (metrics.auroc, metrics.auprc)]


def measure_accuracy(arguments: Namespace) -> None:
    seeds = range(10, 11 if arguments.quick else 15)
    datasets = [  # name, the edge column that the forest aggregates, labelled graphs
        ("amlsim", "value", [read_amlsim_graph(arguments.data, 0)]),
        ("amlsim, no transfers below 50", "value", [read_amlsim_graph(arguments.data, 50)]),
        ("bitcoin-otc", "weight", [read_bitcoin_otc(arguments.data)]),
        (
            "simulated payments, with account types",
            "amount",
            [make_payment_graph(seed, has_node_types=True) for seed in seeds],
        ),
        ("simulated payments", "amount", [make_payment_graph(seed, has_node_types=False) for seed in seeds]),
        ("simulated connection log", "bytes", [make_connection_graph(seed) for seed in seeds]),
    ]

    def measure_dataset(name: str, column: str, graphs: list[og.Graph]) -> list[str]:
        means = np.mean([evaluate_methods(graph, column) for graph in graphs], axis=0)
        return [name, *(f"{mean:.3f}" for mean in means)]

    header = [f"{method} {metric}" for method in ("oddgraph", "Forest", "Edge count") for metric in ("AUROC", "AUPRC")]
    print_table(["Data", *header], (measure_dataset(*dataset) for dataset in datasets))


def measure_speed(arguments: Namespace) -> None:
    og.rank(make_payment_graph(0, has_node_types=False))  # loads the kernels

    def measure_size(transfer_count: int) -> list:
        graph = og.read_graph(
            og.simulate_payments(transfer_count // 10, transfer_count, exchange=transfer_count // 50).transfers
        )
        rank_seconds, ranking = time_call(partial(og.rank, graph))
        reason_seconds = time_call(ranking.to_frame)[0]
        forest_seconds = time_call(partial(compute_forest_scores, graph, "amount"))[0]
        sizes = [f"{size:,}" for size in (transfer_count, graph.n_nodes, graph.degree.max())]
        return [*sizes, rank_seconds, reason_seconds, forest_seconds]

    header = ["Transfers", "Accounts", "Most partners", "rank (s)", "Every reason (s)", "Aggregates and forest (s)"]
    print_table(header, map(measure_size, [200_000] if arguments.quick else [2_000_000, 20_000_000]))


if __name__ == "__main__":
    run_selected_parts(make_argument_parser(__doc__), {"accuracy": measure_accuracy, "speed": measure_speed})
