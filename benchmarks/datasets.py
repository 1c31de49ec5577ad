"""Readers for the public data sets that several benchmarks use. `data_directory` is the value of ``--data``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og

REAL_LABEL_DATASETS = (
    *(f"labelled/{name}" for name in ("weibo", "medicare", "wikipedia", "yelpchi", "sichuan", "nft")),
    *(f"nodes/{name}" for name in ("amazon", "reddit", "books")),
)


def label_anomalies(graph: og.Graph, anomalous_ids: Sequence[str]) -> og.Graph:
    """Return a copy of `graph` with label 1 for `anomalous_ids` and 0 for all other nodes."""
    return replace(graph, labels=graph.ids.is_in(anomalous_ids).to_numpy().astype(np.int8))


def read_amlsim_tables(data_directory: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return AMLSim's transfers (source, target, amount, time) and its accounts, with the label column isFraud."""
    schema = {"source": pl.String, "target": pl.String, "amount": pl.Float64, "time": pl.Int64}
    transfers = pl.read_csv(data_directory / "amlsim/transactions.csv", new_columns=list(schema), infer_schema=False)
    accounts = pl.read_csv(data_directory / "amlsim/nodes.csv", schema_overrides={"nodeid": pl.String})
    return transfers.cast(schema), accounts.drop("fraudStep")


def build_amlsim_graph(transfers: pl.DataFrame, accounts: pl.DataFrame) -> og.Graph:
    return og.read_graph(transfers, accounts, node_id="nodeid", label="isFraud")


def read_bitcoin_otc(data_directory: Path) -> og.Graph:
    """Return the Bitcoin OTC ratings, with label 1 for the fraudulent users."""
    users, labels = pl.read_csv(data_directory / "bitcoin-otc/labels.csv", has_header=False, infer_schema=False)
    graph = og.read_graph(data_directory / "bitcoin-otc/ratings.csv")
    return label_anomalies(graph, users.filter(labels == "-1").to_list())


def read_enron(data_directory: Path) -> og.Graph:
    return og.read_graph(data_directory / "snap/Email-Enron.txt")


def read_labelled_graph(data_directory: Path, name: str) -> og.Graph:
    """Return one of `REAL_LABEL_DATASETS`. Nodes without a label, such as the products of a review graph, have -1."""
    path = data_directory / name
    if not path.is_dir():
        return og.read_graph(path.with_suffix(".mat"), label="Label")
    labels = pl.read_csv(path / "labels.csv", schema_overrides={"node": pl.String})
    graph = og.read_graph(path / "edges.csv.gz", path / "nodes.csv.gz", node_type="type")
    node_indices, values = graph.locate(labels["node"]), np.full(graph.n_nodes, -1, np.int8)
    values[node_indices[node_indices >= 0]] = labels["label"].to_numpy()[node_indices >= 0]
    return replace(graph, labels=values)
