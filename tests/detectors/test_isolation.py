"""Nodes without edges do not change the scores of the other nodes, and do not displace them from the top ranks."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import oddgraph as og

NODE_COUNT = 400
ANOMALOUS_NODES = {3, 7, 9}
DETECTORS = {"contrast": og.Contrast, "egae": lambda: og.EGAE(epochs=3, device="cpu")}
parametrize_detectors = pytest.mark.parametrize("detector_name", DETECTORS)


def make_accounts(node_count, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "type": rng.choice(["person", "shop"], node_count, p=[0.8, 0.2]),
        "age": rng.integers(20, 70, node_count),
        "balance": rng.lognormal(6, 1, node_count).round(2),
        "country": rng.choice(["NO", "SE", "DK"], node_count),
        "status": ["active"] * node_count,
        "overdraft": np.zeros(node_count),
    }
    return pl.DataFrame(columns)


@cache
def make_graph(attribute_source):
    """Return random transfers, and one large amount that passes through `ANOMALOUS_NODES`."""
    rng, edge_count = np.random.default_rng(0), 6 * NODE_COUNT
    edges = {
        "source": np.r_[np.arange(edge_count) % NODE_COUNT, 3, 7],
        "target": np.r_[rng.integers(NODE_COUNT, size=edge_count), 7, 9],
        "amount": np.r_[rng.lognormal(4, 0.7, edge_count), 90_000, 89_000],
        "time": np.r_[rng.integers(10**6, size=edge_count), 5000, 5010],
    }
    accounts = make_accounts(NODE_COUNT).with_columns(id=np.arange(NODE_COUNT))
    accounts = accounts if attribute_source == "table" else accounts.select("id", "type")
    graph = og.read_graph(pl.DataFrame(edges), accounts, node_type="type")
    if attribute_source == "sparse":
        return replace(graph, attributes=sp.csr_array(rng.random((NODE_COUNT, 150)) < 0.06, dtype=np.float32))
    return replace(graph, attributes=rng.normal(size=(NODE_COUNT, 4))) if attribute_source == "dense" else graph


def prepend_nodes(graph, table, matrix=None):
    """Put a node without edges for each row of `table` before the nodes of `graph`, which changes every index."""
    count = table.height
    if sp.issparse(graph.attributes):
        matrix = sp.csr_array((count, 150), dtype=np.float32) if matrix is None else matrix
        matrix = sp.vstack([matrix, graph.attributes], format="csr")
    elif graph.attributes is not None:
        matrix = np.vstack([np.full((count, 4), np.nan), graph.attributes])
    return replace(
        graph,
        ids=pl.concat([pl.Series(graph.ids.name, -1 - np.arange(count)).cast(graph.ids.dtype), graph.ids]),
        source=graph.source + np.int32(count),
        target=graph.target + np.int32(count),
        node_table=pl.concat([table, graph.node_table.cast({pl.Categorical: pl.String})], how="diagonal_relaxed"),
        attributes=matrix,
    )


@cache
def fit_detector(detector_name, attribute_source):
    return DETECTORS[detector_name]().fit(make_graph(attribute_source))


@parametrize_detectors
@pytest.mark.parametrize("attribute_source", ["none", "table", "dense", "sparse"])
@pytest.mark.parametrize("count", [1, 5000])
@pytest.mark.slow
def test_nodes_with_only_a_type_change_no_score_or_explanation(detector_name, attribute_source, count):
    detector = fit_detector(detector_name, attribute_source)
    types = pl.DataFrame({"type": np.resize(["shop", "closed", "person"], count)})
    graph, expected = prepend_nodes(make_graph(attribute_source), types), detector.ranking()
    for ranking in og.rank(graph, DETECTORS[detector_name]()), og.rank(graph, detector):
        np.testing.assert_array_equal(ranking.scores[count:], expected.scores)
        assert ranking.scores[:count].max() < np.quantile(expected.scores, 0.1)
        assert ranking.to_frame(50).equals(expected.to_frame(50))
        assert str(ranking.explain(7)) == str(expected.explain(7))
        assert ranking.explain(-1).reason == "not enough for a high score: has no links"


def make_dormant_accounts(count):
    return make_accounts(count, seed=1).with_columns(age=pl.col("age") + 60, balance=0.0, status=pl.lit("closed"))


ISOLATED_ACCOUNTS = {
    "like the connected accounts": lambda count: make_accounts(count, seed=1),
    "dormant": make_dormant_accounts,
    "mostly dormant": lambda count: pl.concat([make_dormant_accounts(count - 30), make_accounts(30, seed=2)]),
}


@pytest.mark.parametrize("population", ISOLATED_ACCOUNTS)
@pytest.mark.parametrize("count", [60, pytest.param(50_000, marks=pytest.mark.slow)])
def test_nodes_with_attributes_do_not_displace_anomalies(population, count):
    detector = fit_detector("contrast", "table")
    graph = prepend_nodes(make_graph("table"), ISOLATED_ACCOUNTS[population](count))
    for ranking in og.rank(graph), og.rank(graph, detector):
        np.testing.assert_array_equal(ranking.scores[count:], detector.decision_scores_)
        assert set(ranking.order[:3] - count) == ANOMALOUS_NODES
        assert (ranking.order[:20] >= count).sum() >= 15


@parametrize_detectors
@pytest.mark.parametrize("population", ["like the connected accounts", "dormant"])
@pytest.mark.parametrize("count", [1, 2000])
def test_an_isolated_node_with_an_extreme_attribute_is_found(detector_name, population, count):
    accounts = ISOLATED_ACCOUNTS[population](count)
    accounts[0, "balance"] = 25e9
    explanation = og.rank(prepend_nodes(make_graph("table"), accounts), DETECTORS[detector_name]()).explain(-1)
    assert explanation.rank <= 5
    assert explanation.reason.startswith("balance is 25,000,000,000; the median for its type is")
    assert "balance" in explanation.columns["column"]


@pytest.mark.slow
def test_a_value_far_beyond_the_fitted_range_ranks_first_among_many_isolated_nodes():
    accounts = make_accounts(100_000, seed=1)
    accounts[0, "balance"] = 25e6
    assert og.rank(prepend_nodes(make_graph("table"), accounts)).explain(-1).rank == 1


def test_an_isolated_node_is_found_by_a_column_that_is_constant_among_the_connected_nodes():
    accounts = make_accounts(50, seed=1)
    accounts[0, "overdraft"] = 1e6
    explanation = og.rank(prepend_nodes(make_graph("table"), accounts)).explain(-1)
    assert explanation.rank <= 20 and "overdraft is 1,000,000" in explanation.reason


def test_an_isolated_node_with_extreme_sparse_attributes_is_found():
    matrix = (np.random.default_rng(1).random((500, 150)) < 0.06).astype(np.float32)
    matrix[0] = 5
    graph = prepend_nodes(make_graph("sparse"), pl.DataFrame({"type": ["person"] * 500}), sp.csr_array(matrix))
    explanation = og.rank(graph).explain(-1)
    assert explanation.rank <= 5 and explanation.reason.startswith("its attributes are extreme")


def test_too_few_connected_nodes_are_compared_with_the_isolated_ones():
    accounts = make_accounts(300).with_columns(id=np.arange(300))
    accounts[0, "balance"] = 25e9
    assert og.rank(og.read_graph(pl.DataFrame({"source": [0], "target": [1]}), accounts)).to_frame(1)["node"][0] == 0


@parametrize_detectors
def test_saving_and_pickling_preserve_the_scores_of_isolated_nodes(detector_name, tmp_path):
    accounts = pl.concat([make_dormant_accounts(600), pl.DataFrame({"type": ["shop"]})], how="diagonal")
    graph = prepend_nodes(make_graph("table"), accounts)
    detector = DETECTORS[detector_name]().fit(graph)
    detector.save(tmp_path / "model")
    for restored in og.load_detector(tmp_path / "model"), pickle.loads(pickle.dumps(detector)):
        np.testing.assert_array_equal(restored.decision_scores_, detector.decision_scores_)
        np.testing.assert_array_equal(restored.decision_function(graph), detector.decision_scores_)


def test_the_autoencoder_has_errors_and_an_embedding_for_each_isolated_node():
    accounts = pl.concat([pl.DataFrame({"type": ["shop"]}), make_accounts(9, seed=1)], how="diagonal")
    graph = prepend_nodes(make_graph("table"), accounts)
    detector = DETECTORS["egae"]().fit(graph)
    np.testing.assert_allclose(detector.decision_scores_, (detector.structure_errors_ + detector.attribute_errors_) / 2)
    np.testing.assert_array_equal(detector.embeddings_[10:], fit_detector("egae", "table").embeddings_)
    np.testing.assert_array_equal(detector.embeddings_, detector.embed(graph))
    assert detector.embeddings_[:10].any(axis=1).tolist() == [False, *[True] * 9]
