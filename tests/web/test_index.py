"""The node index and the summaries, against plain scans of the table."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.web import summaries
from oddgraph.web.index import NodeIndex


@pytest.fixture(scope="module")
def edges():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "from": [f"n{node}" for node in rng.zipf(1.6, 400) % 12],
            "to": [f"n{node}" for node in rng.integers(0, 12, 400)],
            "amount": rng.integers(1, 100, 400).astype(float),
            "currency": rng.choice(["EUR", "USD"], 400),
            "time": rng.integers(0, 50, 400),
        }
    )


def test_edges_equal_a_scan_in_time_order(edges):
    index, rows = NodeIndex(og.read_graph(edges)), sorted(enumerate(edges.rows()), key=lambda item: item[1][4])
    for first in edges["to"].unique():
        node = index.find_node(first)
        assert index.get_edges(node).tolist() == [edge for edge, row in rows if first in row[:2]]
        for second in ("n1", "n7"):
            expected = [edge for edge, row in rows if {first, second} == set(row[:2])]
            assert index.find_edges_between(node, index.find_node(second)).tolist() == expected


def test_counterparty_totals_equal_a_scan_for_hubs_and_other_nodes(edges, monkeypatch):
    monkeypatch.setattr(summaries, "_MAX_ON_DEMAND_EDGES", 100)
    index = NodeIndex(graph := og.read_graph(edges))
    node_summaries = summaries.NodeSummaries(index)
    assert index.edge_counts.min() < 100 < index.edge_counts.max()
    for node, node_id in enumerate(graph.ids):
        expected = defaultdict(lambda: [0, 0])
        for source, target, amount, currency, _ in edges.rows():
            if target == node_id:
                expected[source, currency][0] += amount
            if source == node_id:
                expected[target, currency][1] += amount
        rows = node_summaries.get_summary(node).counterparties.select(
            "neighbour", "currency", "amount_in", "amount_out"
        )
        assert {(graph.ids[row[0]], row[1]): list(row[2:]) for row in rows.fill_null(0).rows()} == expected


def test_search_lists_the_exact_id_first_and_matches_words_of_names():
    nodes = pl.DataFrame({"id": ["ab", "AB", "abc", "x"], "name": [None, None, "Q", "Zeta Abbey Ltd"]})
    graph = og.read_graph(pl.DataFrame({"from": ["ab", "abc"], "to": ["AB", "x"]}), nodes)
    index = NodeIndex(graph)
    assert graph.ids_of(index.search_nodes(" AB ", 9)) == ["AB", "ab", "x", "abc"]
    assert graph.ids_of(index.search_nodes("zeta abb", 9)) == ["x"]
    assert len(index.search_nodes("a", 2)) == 2
