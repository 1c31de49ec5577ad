"""Builds small ledgers, and scans them without the cost of a ranking."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from oddgraph.cases.ledger import build_ledger

INPUTS = Path(__file__).parent / "inputs"


class ConstantDetector:
    def fit(self, graph):
        self.graph = graph
        return self

    def ranking(self, graph=None):
        return og.Ranking(self.graph, "constant", np.zeros(self.graph.n_nodes))


@cache
def read_input(name):
    return pl.read_csv(INPUTS / name, try_parse_dates=True)


def scan_with_background(rows, **options):
    """Scan `rows` appended to 20,000 ordinary transfers. Their edge indices start at 20,000."""
    graph = og.read_graph(pl.concat([read_input("background.csv.gz"), rows], how="vertical_relaxed"))
    return og.scan(graph, **{"detector": ConstantDetector(), "replicates": 2, "top": 3, "time_limit": None} | options)


def make_random_graph(seed, node_count=8, row_count=120):
    """Return a graph with tied times, two currencies, missing values, self-loops and few distinct amounts."""
    rng = np.random.default_rng(seed)
    columns = {
        "source": rng.integers(node_count, size=row_count),
        "target": rng.integers(node_count, size=row_count),
        "time": np.where(rng.random(row_count) < 0.03, np.nan, rng.integers(60, size=row_count)),
        "amount": rng.choice([np.nan, 0, 50, 97, 100, 150, 200], row_count, p=[0.03, 0.03, 0.2, 0.2, 0.2, 0.17, 0.17]),
        "currency": rng.choice(["EUR", "USD"], row_count, p=[0.9, 0.1]),
    }
    return og.read_graph(pl.DataFrame(columns, nan_to_null=True))


def make_ledger(graph):
    return build_ledger(graph, np.ones(graph.n_edges, bool))
