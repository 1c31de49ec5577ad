"""A directed 4-cycle with node and edge columns of each type, and helpers that evaluate patterns on it."""

from datetime import datetime

import numpy as np
import polars as pl

from oddgraph.graph import ColumnRoles, Graph
from oddgraph.query.clauses import evaluate_clause
from oddgraph.query.conditions import compile_conditions
from oddgraph.query.parsing import parse_shape

GRAPH = Graph(
    pl.Series("account", ["007", "7", "B", "C"]),
    np.array([0, 1, 2, 3], np.int32),
    np.array([1, 2, 3, 0], np.int32),
    pl.DataFrame(
        {
            "category": ["Company", "Person", "Shell co", None],
            "country": pl.Series(["UK", "UKR", "FR", None], dtype=pl.Categorical),
            "card": [2**60, 2**60 + 1, 2**60, None],
            "closed": [True, False, False, None],
            "all_null": pl.Series([None] * 4, dtype=pl.String),
        }
    ),
    pl.DataFrame(
        {
            "Amount Paid": [100.0, 90.0, 95.0, None],
            "ccy": ["EUR", "EUR", "USD", "EUR"],
            "timestamp": [datetime(2024, 1, 1, 3), datetime(2024, 1, 2, 12), datetime(2024, 2, 10), None],
            "port": pl.Series(["443", "80", "8080", None], dtype=pl.Categorical),
            "channel": ["wire", "cash", "wire", "it's"],
        }
    ),
    roles=ColumnRoles(
        "from", "to", time="timestamp", amount="Amount Paid", currency="ccy", edge_type="channel", node_type="category"
    ),
)


def compile_pattern(text):
    return compile_conditions(GRAPH, parse_shape(text)[0])


def is_satisfied(conditions, nodes, edges):
    """Return whether the mapping to `nodes` and `edges` passes every mask and clause of the compiled `conditions`."""
    masks = zip((*conditions.node_masks, *conditions.edge_masks), (*nodes, *edges), strict=True)
    arguments = np.array(nodes, np.int64), np.array(edges, np.int64), np.empty(conditions.stack_size)
    return all(mask is None or mask[index] for mask, index in masks) and all(
        evaluate_clause(conditions.clauses, clause, *arguments) for clause in range(len(conditions.clause_nodes))
    )
