import numpy as np
import scipy.sparse as sp

import oddgraph as og
from oddgraph.detectors.contrast.negative_sampling import fit_logistic_regression
from tests.detectors.contrast.graphs import build_edge_features, make_community_graph


def test_log_odds_equal_the_log_likelihood_ratio_despite_class_imbalance():
    # For unit normals with means 0 and 2, the log likelihood ratio is 2 x - 2. The second feature is uninformative.
    rng = np.random.default_rng(0)
    real_samples, negative_samples = rng.normal(size=(20_000, 2)), rng.normal([2, 0], size=(5_000, 2))
    np.testing.assert_allclose(fit_logistic_regression(real_samples, negative_samples), [2, 0, -2], atol=0.1)


def test_identical_or_empty_classes_give_zero_coefficients():
    samples = np.ones((50, 2))
    np.testing.assert_allclose(fit_logistic_regression(samples, samples), 0, atol=1e-6)
    np.testing.assert_array_equal(fit_logistic_regression(samples[:0], samples), 0)


def test_hashed_order_depends_on_the_seed_and_not_on_the_input_order():
    graph, permutation = make_community_graph(200), np.random.default_rng(0).permutation(200)
    adjacency = sp.csr_array(graph.adjacency)[permutation][:, permutation]
    permuted_graph = og.Graph.from_scipy(adjacency, graph.attributes[permutation])
    order = build_edge_features(graph).node_order.order
    np.testing.assert_array_equal(permutation[build_edge_features(permuted_graph).node_order.order], order)
    assert np.mean(build_edge_features(graph, seed=1).node_order.order == order) < 0.1


def test_random_nodes_are_uniform_within_the_node_type():
    graph, node_types = make_community_graph(200), (np.arange(200) % 5 == 0).astype(np.int32)
    node_order, adjacency = build_edge_features(graph, node_types).node_order, graph.adjacency
    uniforms = node_order.generate_uniforms(adjacency, np.arange(200), np.zeros(200))
    random_nodes = node_order.sample_random_nodes(adjacency.indices, uniforms)
    np.testing.assert_array_equal(node_types[random_nodes], node_types[adjacency.indices])
    assert len(np.unique(random_nodes)) > 195 and np.bincount(random_nodes).max() < 25
