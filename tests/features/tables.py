"""Builds small graphs with realistic node and edge tables."""

from datetime import datetime

import numpy as np
import polars as pl

from oddgraph._core.durations import SECONDS_PER_DAY
from oddgraph.graph import ColumnRoles, Graph

START_TIME = np.datetime64(datetime(2025, 1, 1), "us")


def make_datetimes(seconds):
    """Return the timestamps at the given offsets from `START_TIME`."""
    return pl.Series(START_TIME + np.asarray(seconds).astype("timedelta64[s]"))


def make_graph(node_count, source=(), target=(), nodes=None, edges=None, attributes=None, **roles):
    """Return a graph with the node IDs n0, n1, and so on. `nodes` and `edges` are the columns of its tables."""
    return Graph(
        pl.Series("node", [f"n{node}" for node in range(node_count)]),
        np.asarray(source, np.int32),
        np.asarray(target, np.int32),
        pl.DataFrame(nodes),
        pl.DataFrame(edges),
        attributes,
        ColumnRoles(**roles),
    )


def make_transfer_graph(node_count=400, extra_edges=(), seed=0, nodes=None, **roles):
    """Return random transfers over 100 days, plus `extra_edges` of (source, target, amount, offset in seconds)."""
    rng = np.random.default_rng(seed)
    edge_count = 6 * node_count
    columns = [
        *rng.integers(node_count, size=(2, edge_count)),
        rng.lognormal(4, 0.7, edge_count).round(2),
        rng.integers(100 * SECONDS_PER_DAY, size=edge_count),
    ]
    source, target, amounts, seconds = np.hstack([columns, np.reshape(extra_edges, (-1, 4)).T])
    edges = {"paid": amounts, "when": make_datetimes(seconds.astype(np.int64))}
    return make_graph(node_count, source, target, nodes, edges, amount="paid", time="when", **roles)


def make_customer_columns(node_count=400, seed=0):
    """Return node columns of every data type, one of them with missing values."""
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 70, node_count)
    return {
        "age": age,
        "income": pl.Series(age * rng.lognormal(7, 0.1, node_count)).round(),
        "balance": pl.Series(
            np.where(rng.random(node_count) < 0.1, np.nan, rng.lognormal(6, 1.5, node_count)), nan_to_null=True
        ),
        "country": rng.choice(["NO", "SE", "DK"], node_count, p=[0.6, 0.3, 0.1]),
        "verified": rng.random(node_count) < 0.7,
        "opened": make_datetimes(-rng.integers(2000, size=node_count) * SECONDS_PER_DAY),
    }


def make_bank_graph(node_count=150, seed=0):
    """Return a graph of accounts with types, names, attributes and transfers."""
    nodes = make_customer_columns(node_count, seed) | {
        "kind": np.where(np.arange(node_count) % 5, "person", "shop"),
        "holder": [f"Holder {node}" for node in range(node_count)],
    }
    return make_transfer_graph(node_count, seed=seed, nodes=nodes, node_type="kind", name="holder")
