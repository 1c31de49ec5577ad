import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

from oddgraph import Graph
from oddgraph._core.errors import InsufficientMemoryError
from oddgraph.features import subgraphs
from tests.detectors.egae import dense_reference


def build_adjacency(graph):
    return Graph.from_scipy(nx.to_scipy_sparse_array(graph)).adjacency


def make_irregular_adjacency():
    """Return a 92-node adjacency in which node 5 is a hub, and nodes 90 and 91 are isolated."""
    graph = nx.gnm_random_graph(90, 120, seed=0)
    graph.add_edges_from((5, neighbour) for neighbour in range(10, 90))
    graph.add_nodes_from([90, 91])
    return build_adjacency(graph)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.parametrize("pooling", ["mean", "min", "max"])
def test_pooling_matches_a_loop_over_subgraphs(pooling, hops, is_sparse, monkeypatch):
    monkeypatch.setattr(subgraphs, "_VALUES_PER_BATCH", 4000)
    adjacency, rng = make_irregular_adjacency(), np.random.default_rng(0)
    attributes = (rng.normal(size=(92, 5)) * (rng.random((92, 5)) < 0.4)).astype(np.float32)
    pooled = subgraphs.pool_subgraphs(adjacency, sp.csr_array(attributes) if is_sparse else attributes, hops, pooling)
    assert sp.issparse(pooled) == is_sparse and pooled.dtype == np.float32
    expected = dense_reference.pool_subgraphs(adjacency.toarray(), attributes, hops, pooling, centralise=False)
    np.testing.assert_allclose(pooled.toarray() if is_sparse else pooled, expected, atol=1e-5)


def test_mean_pooling_of_a_path_matches_a_manual_calculation():
    # In the subgraph of node 1, nodes 0 and 2 take its value, 3, and it takes their mean, 6.
    pooled = subgraphs.pool_subgraphs(build_adjacency(nx.path_graph(3)), np.array([[0], [3], [12]], np.float32))
    np.testing.assert_allclose(pooled.ravel(), [1.5, 4, 7.5])


def test_triangle_sums_match_a_dense_product(monkeypatch):
    monkeypatch.setattr(subgraphs, "_NODES_PER_TASK", 16)
    adjacency = make_irregular_adjacency()
    weights = np.random.default_rng(0).random((2, adjacency.nnz), np.float32)
    source_matrix, target_matrix = (subgraphs.replace_values(adjacency, values).toarray() for values in weights)
    expected = (source_matrix @ target_matrix.T)[adjacency.nonzero()]
    np.testing.assert_allclose(subgraphs.sum_over_triangles(adjacency, *weights), expected, rtol=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.slow
def test_a_large_hub_is_pooled_at_one_hop_and_rejected_at_two(pooling):
    leaf_count = 400_000
    endpoints = np.zeros(leaf_count, int), np.arange(leaf_count) + 1
    star = sp.coo_array((np.ones(leaf_count), endpoints), shape=(leaf_count + 1,) * 2)
    adjacency, attributes = Graph.from_scipy(star).adjacency, np.eye(leaf_count + 1, 1, dtype=np.float32)
    assert subgraphs.pool_subgraphs(adjacency, attributes, 1, pooling)[1, 0] == {"mean": 0.5, "max": 1}[pooling]
    with pytest.raises(InsufficientMemoryError, match=r"2-hop subgraph needs about .* GiB.*--hops"):
        subgraphs.pool_subgraphs(adjacency, attributes, 2, pooling)
