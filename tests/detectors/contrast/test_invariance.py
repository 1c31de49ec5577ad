"""Invariants of every detector."""

import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import oddgraph as og
from tests.features.tables import make_bank_graph, make_customer_columns, make_graph, make_transfer_graph

DETECTORS = {
    "contrast": og.Contrast,
    "egae": lambda: og.EGAE(epochs=3),
    "dominant": lambda: og.EGAE.dominant(epochs=3),
}


def make_sparse_graph(node_count=120):
    rng = np.random.default_rng(0)
    attributes = sp.random_array((node_count, 150), density=0.06, rng=rng, format="csr")
    return make_graph(node_count, *rng.integers(node_count, size=(2, 3 * node_count)), attributes=attributes)


GRAPHS = {
    "tables": make_bank_graph,
    "sparse attributes": make_sparse_graph,
    "no attributes": lambda: replace(make_sparse_graph(), attributes=None),
}
parametrize_detectors = pytest.mark.parametrize("detector_name", DETECTORS)
parametrize_graphs = pytest.mark.parametrize("graph_name", GRAPHS)


@cache
def fit_detector(detector_name, graph_name):
    graph = GRAPHS[graph_name]()
    return graph, DETECTORS[detector_name]().fit(graph)


def compute_scores(detector_name, graph):
    return og.rank(graph, DETECTORS[detector_name]()).scores


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-3 * expected.std())


def permute_rows(table, order):
    return table[order] if table.width else table


def permute_nodes(graph, order):
    new_indices = np.argsort(order).astype(np.int32)
    return replace(
        graph,
        ids=graph.ids.gather(order),
        source=new_indices[graph.source],
        target=new_indices[graph.target],
        node_table=permute_rows(graph.node_table, order),
        attributes=None if graph.attributes is None else graph.attributes[order],
    )


@parametrize_detectors
@parametrize_graphs
def test_scores_are_deterministic_and_independent_of_ids_and_labels(detector_name, graph_name):
    graph, detector = fit_detector(detector_name, graph_name)
    renamed = replace(graph, ids=pl.Series("node", np.arange(graph.n_nodes)[::-1]), labels=np.arange(graph.n_nodes) % 2)
    np.testing.assert_array_equal(compute_scores(detector_name, renamed), detector.decision_scores_)


@parametrize_detectors
@parametrize_graphs
def test_scores_are_invariant_to_edge_order(detector_name, graph_name):
    graph, detector = fit_detector(detector_name, graph_name)
    order = np.random.default_rng(0).permutation(graph.n_edges)
    endpoints = {"source": graph.source[order], "target": graph.target[order]}
    assert_close(
        compute_scores(detector_name, replace(graph, **endpoints, edge_table=permute_rows(graph.edge_table, order))),
        detector.decision_scores_,
    )


@parametrize_detectors
@parametrize_graphs
def test_scores_are_invariant_to_node_order(detector_name, graph_name):
    graph, detector = fit_detector(detector_name, graph_name)
    order = np.random.default_rng(0).permutation(graph.n_nodes)
    assert_close(detector.decision_function(permute_nodes(graph, order)), detector.decision_scores_[order])
    if detector_name == "contrast":  # a neural network samples by node index, so a permutation acts as a new seed
        assert_close(compute_scores(detector_name, permute_nodes(graph, order)), detector.decision_scores_[order])


@pytest.mark.parametrize("detector_name", ["contrast", "egae"])  # DOMINANT, as published, trains on every node
@parametrize_graphs
def test_scores_are_invariant_to_isolated_nodes(detector_name, graph_name):
    graph, detector = fit_detector(detector_name, graph_name)
    count, table, matrix = 1000, graph.node_table, graph.attributes
    padded = replace(
        graph,
        ids=pl.Series("node", np.arange(graph.n_nodes + count)),
        node_table=pl.concat([table, table.clear(count)]) if table.width else table,
        attributes=None if matrix is None else sp.vstack([matrix, sp.csr_array((count, 150))], format="csr"),
    )
    np.testing.assert_array_equal(compute_scores(detector_name, padded)[: graph.n_nodes], detector.decision_scores_)


@parametrize_detectors
@parametrize_graphs
def test_a_loaded_detector_gives_the_same_scores_and_reasons(detector_name, graph_name, tmp_path):
    graph, detector = fit_detector(detector_name, graph_name)
    detector.save(tmp_path / "model.safetensors")
    ranking = og.rank(graph, og.load_detector(tmp_path / "model.safetensors"))
    assert_close(ranking.scores, detector.decision_scores_)
    assert ranking.format_reasons(range(graph.n_nodes)).equals(detector.ranking().format_reasons(range(graph.n_nodes)))


@parametrize_graphs
def test_a_fitted_contrast_detector_is_picklable(graph_name):
    graph, detector = fit_detector("contrast", graph_name)
    unpickled = pickle.loads(pickle.dumps(detector))
    np.testing.assert_array_equal(unpickled.decision_function(graph), detector.decision_scores_)
    assert unpickled.ranking().to_frame().equals(detector.ranking().to_frame())


@parametrize_detectors
def test_scores_are_invariant_to_constant_null_and_duplicate_columns(detector_name):
    graph, detector = fit_detector(detector_name, "tables")
    nodes = graph.node_table.with_columns(constant=1, nulls=pl.lit(None, pl.Float64), duplicate=pl.col("income"))
    padded = replace(graph, node_table=nodes, edge_table=graph.edge_table.with_columns(constant=pl.lit("x")))
    np.testing.assert_array_equal(compute_scores(detector_name, padded), detector.decision_scores_)


@parametrize_detectors
@pytest.mark.parametrize("convert_matrix", [np.array, sp.csr_array])
@pytest.mark.parametrize("width", [4, 150])
def test_inputs_are_not_mutated(detector_name, convert_matrix, width):
    matrix = make_sparse_graph().attributes.toarray()[:, :width].astype(np.float32)
    matrix[:3, 0] = np.nan, np.inf, -np.inf
    graph = replace(make_bank_graph(120), attributes=convert_matrix(matrix))
    original = copy.deepcopy(graph)
    assert np.isfinite(compute_scores(detector_name, graph)).all()
    np.testing.assert_array_equal(sp.csr_array(graph.attributes).toarray(), matrix)
    np.testing.assert_array_equal([graph.source, graph.target], [original.source, original.target])
    np.testing.assert_array_equal([graph.times, graph.amounts], [original.times, original.amounts])
    assert graph.node_table.equals(original.node_table) and graph.edge_table.equals(original.edge_table)
    assert (graph.adjacency != original.adjacency).nnz == 0


def remove_edges(graph):
    return replace(graph, source=graph.source[:0], target=graph.target[:0], edge_table=graph.edge_table.clear())


def make_graph_with_edge_columns(**columns):
    graph = make_transfer_graph(30)
    return replace(graph, edge_table=graph.edge_table.with_columns(**columns))


DEGENERATE_GRAPHS = {
    "one node": lambda: make_graph(1),
    "one node with a loop and attributes": lambda: make_graph(1, [0], [0], attributes=np.ones((1, 3))),
    "one edge": lambda: make_graph(2, [0], [1], edges={"t": [1], "a": [5.0]}, time="t", amount="a"),
    "no edges": lambda: make_graph(30),
    "no edges but attributes": lambda: make_graph(30, nodes=make_customer_columns(30)),
    "an empty edge table": lambda: remove_edges(make_bank_graph(30)),
    "a cycle of identical nodes": lambda: make_graph(30, range(30), np.roll(range(30), 1), attributes=np.ones((30, 2))),
    "all-zero sparse attributes": lambda: replace(make_sparse_graph(), attributes=sp.csr_array((120, 150))),
    "a type for each node": lambda: make_transfer_graph(30, nodes={"type": np.arange(30)}, node_type="type"),
    "no amounts or times": lambda: make_graph_with_edge_columns(
        paid=pl.lit(None, pl.Float64), when=pl.lit(None, pl.Datetime)
    ),
    "zero amounts at one time": lambda: make_graph_with_edge_columns(paid=0.0, when=pl.col("when").first()),
    "infinite values": lambda: make_graph_with_edge_columns(
        paid=np.resize([np.inf, -np.inf, 5, 1e300, -3], 180), fee=np.resize([np.inf, -np.inf, np.nan, 1], 180)
    ),
    "flags and dates on edges": lambda: make_graph_with_edge_columns(
        rejected=pl.col("paid") > 60, booked=pl.col("when").reverse()
    ),
}


@parametrize_detectors
@pytest.mark.parametrize("case", DEGENERATE_GRAPHS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_graphs_get_finite_scores_and_reasons(detector_name, case):
    graph = DEGENERATE_GRAPHS[case]()
    ranking = og.rank(graph, DETECTORS[detector_name]())
    assert np.isfinite(ranking.scores).all()
    assert (ranking.to_frame()["reason"].str.len_chars() > 0).sum() == graph.n_nodes
    assert str(ranking.explain("n0")).startswith("Node n0")


@parametrize_detectors
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_fitted_detector_accepts_a_graph_with_no_edges_and_new_types(detector_name):
    graph = remove_edges(make_bank_graph(10, seed=1))
    graph = replace(graph, node_table=graph.node_table.with_columns(kind=pl.lit("bank")))
    ranking = og.rank(graph, fit_detector(detector_name, "tables")[1])
    assert np.isfinite(ranking.scores).all() and ranking.to_frame()["reason"].null_count() == 0
