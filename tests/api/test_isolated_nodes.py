"""Adding nodes without edges changes no match, score or p-value of `scan` or `find`."""

import numpy as np
import polars as pl
import pytest

import oddgraph as og

pytestmark = pytest.mark.slow
ISOLATED_COUNT = 5_000
OPTIONS = {"replicates": 19, "time_limit": None}


class ScoreByIdDetector:
    """A detector whose scores depend only on the node IDs. IDs outside `scores` get `default_score`."""

    def __init__(self, scores, default_score):
        self.scores, self.default_score = scores, default_score

    def fit(self, graph):
        self.graph = graph
        return self

    def ranking(self, graph=None):
        scores = [self.scores.get(node_id, self.default_score) for node_id in self.graph.node_ids]
        return og.Ranking(self.graph, "fixed", np.array(scores))


@pytest.fixture(scope="module")
def transfers():
    return og.simulate_payments(
        400, cases=3, seed=0, typologies=("cycle", "fan-in", "scatter-gather"), one_to_one=True, look_alikes=False
    ).transfers


@pytest.fixture(scope="module")
def node_values(transfers):
    """A value in (0, 1) for each account that has a transfer."""
    ids = sorted({*transfers["from"], *transfers["to"]})
    return dict(zip(ids, np.random.default_rng(0).random(len(ids)).tolist(), strict=True))


def make_graph_pair(edges):
    """Return the graph of `edges`, and the same graph with isolated nodes between its own in node order."""
    ids = sorted({*edges["from"], *edges["to"]})
    isolated_ids = [f"{ids[index % len(ids)]}-{index}" for index in range(ISOLATED_COUNT)]
    graphs = [og.read_graph(edges, pl.DataFrame({"id": sorted(ids + added)})) for added in ([], isolated_ids)]
    assert graphs[1].n_nodes == graphs[0].n_nodes + ISOLATED_COUNT
    return graphs


def assert_same_matches(expected, actual):
    assert len(expected) > 0
    for name in ("shape", "nodes", "edge_rows", "p_value"):
        assert [getattr(match, name) for match in actual] == [getattr(match, name) for match in expected]
    for match, expected_match in zip(actual, expected, strict=True):
        assert match.score == pytest.approx(expected_match.score)
        if expected_match.null_sample is not None:
            assert match.null_sample.scores == pytest.approx(expected_match.null_sample.scores)


COLUMN_SETS = [["amount", "time"], ["time"], []]


@pytest.mark.parametrize("columns", COLUMN_SETS, ids=str)
@pytest.mark.parametrize("isolated_score", [-1.0, 2.0])
def test_scan_with_fixed_scores_is_invariant(transfers, node_values, columns, isolated_score):
    detector = ScoreByIdDetector(node_values, isolated_score)
    graphs = make_graph_pair(transfers.select("from", "to", *columns))
    assert_same_matches(*(og.scan(graph, top=6, detector=detector, **OPTIONS) for graph in graphs))


def test_a_ranking_that_differs_only_on_isolated_nodes_is_no_evidence(transfers, node_values):
    detector = ScoreByIdDetector(dict.fromkeys(node_values, 1.0), 0.0)
    expected, actual = (og.scan(graph, top=3, detector=detector, replicates=0) for graph in make_graph_pair(transfers))
    assert_same_matches(expected, actual)
    assert actual.evidence == expected.evidence


@pytest.mark.parametrize("columns", COLUMN_SETS, ids=str)
def test_scan_with_the_default_ranking_is_invariant(transfers, columns):
    graphs = make_graph_pair(transfers.select("from", "to", *columns))
    assert_same_matches(*(og.scan(graph, top=6, **OPTIONS) for graph in graphs))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("cycle:3..5", {"chronological": True}),
        ("fan-in:4", {}),
        ("chain:3", {"statistic": "fisher"}),
        ("star:4", {}),
        ("star:4", {"null": "degree"}),
        ("connected:1..3", {}),
    ],
    ids=str,
)
def test_find_with_the_default_ranking_is_invariant(transfers, shape, options):
    assert_same_matches(*(og.find(graph, shape, top=3, **options, **OPTIONS) for graph in make_graph_pair(transfers)))


@pytest.mark.parametrize(
    ("option_name", "null"),
    [("values", "degree"), ("values", "permutation"), ("pvalues", "degree"), ("pvalues", "uniform")],
)
@pytest.mark.parametrize(
    ("shape", "isolated_value"), [("path:3", np.nan), ("path:3", 0.0), ("path:3", 1.0), ("connected:1..3", np.nan)]
)
def test_find_with_a_column_is_invariant(transfers, node_values, option_name, null, shape, isolated_value):
    def find_matches(graph):
        values = [node_values.get(node_id, isolated_value) for node_id in graph.node_ids]
        return og.find(graph, shape, top=3, null=null, **{option_name: values}, **OPTIONS)

    assert_same_matches(*map(find_matches, make_graph_pair(transfers)))


def test_the_value_of_an_isolated_node_is_ranked_only_if_a_single_node_can_match():
    nodes = pl.DataFrame({"id": [*"abcd", "island"], "size": [1, 2, 3, 4, 9]})
    graph = og.read_graph(pl.DataFrame({"source": list("abc"), "target": list("bcd")}), nodes)
    options = {"values": "size", "statistic": "fisher", "top": 1, "replicates": 0}
    (single_node,) = og.find(graph, "connected:1", **options)
    assert (single_node.nodes, single_node.node_evidence) == (("island",), (1 / 5,))
    pairs = og.find(graph, "path:2", **options)
    assert sorted(pairs[0].node_evidence) == [1 / 4, 2 / 4]
    assert "Ranked column 'size' without 1 node that no edge touches." in pairs.notes
