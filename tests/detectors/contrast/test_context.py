import numpy as np
import pytest
import scipy.sparse as sp

from oddgraph.detectors.contrast import edge_features
from oddgraph.detectors.contrast.context import NeighbourhoodAggregator, fit_context_models
from oddgraph.detectors.embedding import Embedder
from tests.detectors.contrast.graphs import build_edge_features, make_community_graph


def compute_reference_aggregates(features, node, hub_degree):
    """Compute the fields of `NeighbourhoodFeatures` for `node` by brute force."""
    neighbours = [set(row.nonzero()[0]) for row in features.adjacency.toarray()]
    non_hubs = {index for index, adjacent in enumerate(neighbours) if len(adjacent) <= hub_degree}
    embeddings, tfidf = features.embeddings, features.tfidf.toarray() - features.mean_tfidf
    messages = [
        embeddings[neighbour]
        + embeddings[list(neighbours[neighbour] - {node})].sum(axis=0) / len(neighbours[neighbour])
        for neighbour in neighbours[node]
    ]
    non_hub_neighbours = neighbours[node] & non_hubs if node in non_hubs else set()
    common_counts = [len(non_hub_neighbours & neighbours[neighbour]) for neighbour in non_hub_neighbours]
    similarity = sum(tfidf[node] @ tfidf[neighbour] for neighbour in non_hub_neighbours)
    return {
        "neighbour_mean": np.mean(messages, axis=0),
        "log_degree": np.mean([np.log(len(neighbours[neighbour])) for neighbour in neighbours[node]]),
        "log_common_neighbours": np.mean(np.log1p(common_counts or 0)),
        "tfidf_similarity": np.arcsinh(20 * similarity / np.sqrt(len(non_hub_neighbours) or 1)),
    }


@pytest.mark.parametrize("hub_degree", [1000, 7])
def test_neighbourhood_features_match_the_brute_force_reference(hub_degree, monkeypatch):
    monkeypatch.setattr(edge_features, "HUB_DEGREE", hub_degree)
    features = build_edge_features(make_community_graph(96, is_sparse=True))
    actual = NeighbourhoodAggregator(features).real_nodes
    for node in range(0, 96, 5):
        for name, expected in compute_reference_aggregates(features, node, hub_degree).items():
            np.testing.assert_allclose(getattr(actual, name)[node], expected, atol=1e-4, err_msg=name)


def test_an_unperturbed_negative_sample_equals_the_real_node():
    aggregator = NeighbourhoodAggregator(build_edge_features(make_community_graph(96, is_sparse=True)))
    nodes = np.array([5, 80, 5, 17])
    for samples in (
        aggregator.rewire_edges(nodes, np.zeros(4), np.arange(4)),
        aggregator.swap_attributes(nodes, nodes),
    ):
        for name, expected in vars(aggregator.real_nodes[nodes]).items():
            np.testing.assert_allclose(getattr(samples, name), expected, atol=1e-4, err_msg=name)


def test_attributes_independent_of_the_edges_give_near_constant_context_log_odds():
    graph = make_community_graph()
    graph.attributes[:] = np.random.default_rng(1).normal(size=graph.attributes.shape)
    aggregator = NeighbourhoodAggregator(build_edge_features(graph))
    (model,) = fit_context_models(aggregator)
    assert model.compute_log_odds(aggregator.real_nodes)[0].std() < 0.2


def test_principal_axes_reconstruct_a_low_rank_matrix():
    rng = np.random.default_rng(0)
    dense = (rng.normal(size=(300, 5)) @ rng.normal(size=(5, 200)) + rng.normal(0, 0.1, (300, 200))).astype(np.float32)
    axes = Embedder.fit(dense, sp.csr_array((300, 0), dtype=np.float32), [np.arange(300)]).dense_axes
    assert axes.shape[1] <= 64
    assert np.abs(dense @ axes @ np.linalg.pinv(axes) - dense).mean() < 0.1
