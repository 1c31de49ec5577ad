"""The summary sentence of each family of shapes."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from oddgraph.graph import ColumnRoles, Graph
from oddgraph.query.parsing import parse_shape
from oddgraph.results.matches import Match


def make_match(shape_text, **edge_columns):
    """Return a match of a whole graph that equals the shape, with nodes a, b, c, ... A column's name is its role."""
    (shape,) = parse_shape(shape_text)
    ids = list("abcdefgh"[: shape.size])
    sources, targets = np.array([edge[:2] for edge in shape.edges], np.int32).reshape(-1, 2).T
    roles = ColumnRoles(**{name: name for name in edge_columns})
    graph = Graph(pl.Series(ids), sources, targets, edge_table=pl.DataFrame(edge_columns), roles=roles)
    edge_indices, node_indices = tuple(range(len(shape.edges))), tuple(range(shape.size))
    return Match(
        shape.name, shape.family, tuple(ids), shape.roles, edge_indices, 1.0, None, graph, node_indices, shape.edges
    )


def make_datetimes(*hour_offsets):
    return [datetime(2025, 1, 1) + timedelta(hours=offset) for offset in hour_offsets]


@pytest.mark.parametrize(
    ("match", "expected_summary"),
    [
        (
            make_match("cycle:3", amount=[1000.0, 950, 900], time=make_datetimes(0, 30, 71)),
            "1,000.00 left a, passed through 2 other accounts and came back within 3 days as 900.00 (90%).",
        ),
        (
            make_match("cycle:3", amount=[1000.0, 950, 900], time=make_datetimes(5, 0, 9)),
            "Transfers lead from a through 2 other accounts and back within 9 hours.",
        ),
        (
            make_match("chain:3", amount=[10.0, 9], time=[4, 5], currency=["EUR", "USD"]),
            "10.00 EUR left a, passed through 1 account and reached c within 1 time unit as 9.00 USD.",
        ),
        (
            make_match("fan-in:4", amount=[1.0, 2, 4], currency=["EUR", "USD", "EUR"]),
            "3 accounts sent 5.00 EUR and 2.00 USD to a.",
        ),
        (make_match("fan-out:3", amount=[1.0, None]), "a sent an unknown sum to 2 accounts."),
        (make_match("fan-out:3", time=make_datetimes(0, 0.5)), "a linked to 2 nodes within 30 minutes."),
        (
            make_match("scatter-gather:4", amount=[60.0, 40, 57, 38]),
            "a sent 100.00 to 2 accounts, which sent 95.00 (95%) to d.",
        ),
        (
            replace(make_match("clique:3"), node_evidence=(0.01, 0.02, 0.5)),
            "3 nodes are all linked to each other. 2 of them have evidence in the 5% tail.",
        ),
        (
            replace(make_match("path:3"), observed=12.0, expected=3.5),
            "3 nodes form a path. The count is 12 where 3.5 would be expected.",
        ),
        (make_match("star:4"), "a is linked to 3 nodes."),
        (make_match("bipartite:2x3"), "A group of 2 and a group of 3 nodes are linked across."),
        (make_match("(x)-->(y)<--(z)"), "3 nodes are joined by 2 edges."),
    ],
)
def test_summary_describes_the_matched_edges(match, expected_summary):
    assert match.summary == expected_summary


def test_a_summary_counts_the_rows_that_it_leaves_out():
    match = make_match("fan-out:5", amount=[1.0, 2, 4, 8], time=[1, 2, 3, 9])
    partial = replace(match, nodes=("a", "b", "d"), node_numbers=(0, 1, 3), edge_rows=(0, 2), links=match.links[:2])
    assert partial.summary == (
        "a sent 5.00 to 2 accounts within 2 time units. This covers only the matched rows, and leaves out 1 other "
        "transfer of these accounts."
    )
