from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from oddgraph._core.sparse import get_csr_arrays, repeat_per_entry
from oddgraph.detectors.contrast.collusion import Collusion, LinkPredictor
from oddgraph.detectors.contrast.dense_subgraphs import LinkScoreInputs, find_dense_subgraphs
from oddgraph.evaluation.injection import add_bipartite_blocks, add_cliques
from tests.detectors.contrast.graphs import build_edge_features, make_community_graph


def score_collusion(graph):
    features = build_edge_features(graph)
    return Collusion(features, LinkPredictor.fit(features, 0))


@pytest.mark.parametrize("is_bipartite", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_subgraph_statistics_match_the_brute_force_reference(is_bipartite, seed):
    with_cliques = add_cliques(make_community_graph(200), 2, 10, density=0.8, seed=seed)
    features = build_edge_features(add_bipartite_blocks(with_cliques, 2, 5, 7, seed=seed).graph)
    edges, adjacency, rate = features.edges, features.edges.toarray() > 0, 0.01
    node_weights = np.random.default_rng(seed).uniform(2, 3, 200).astype(np.float32)
    surprisal = repeat_per_entry(edges, node_weights) + node_weights[edges.indices]
    inputs = LinkScoreInputs(
        *get_csr_arrays(edges)[:2],
        attribute_scores=features.embedding_similarity - 1,
        common_neighbour_counts=features.common_neighbour_counts,
        degree=features.degree,
        common_neighbour_weight=0.5,
        common_neighbour_rate=rate,
    )
    subgraphs = find_dense_subgraphs(edges, surprisal, inputs, features.node_order.ranks, is_bipartite=is_bipartite)
    assert len(subgraphs.side_sizes) >= 10

    sides = np.split(subgraphs.members, subgraphs.side_sizes.cumsum())
    for index, (first_side, second_side) in enumerate(zip(sides[:-1:2], sides[1::2], strict=True)):
        pairs = list(product(first_side, second_side) if is_bipartite else combinations(first_side, 2))
        sources, targets = np.transpose([pair for pair in pairs if adjacency[pair]])
        internal = np.zeros_like(adjacency)
        internal[sources, targets] = internal[targets, sources] = True
        size, edge_count = len(first_side) + len(second_side), len(sources)
        density = edge_count / len(pairs)
        log_likelihood = np.sum(node_weights[sources] + node_weights[targets] + np.log(density))
        log_likelihood += (len(pairs) - edge_count) * np.log(1 - density + 1e-12) - size * np.log(np.e * 200 / size)

        common_counts = np.sum(adjacency[sources] & adjacency[targets], axis=1)
        common_counts -= np.sum(internal[sources] & internal[targets], axis=1)
        missed_count = min(common_counts.min(), size // 5)
        external_degree = (adjacency & ~internal).sum(axis=1) - missed_count
        expected_counts = rate * external_degree[sources] * external_degree[targets]
        similarity = np.sum(features.embeddings[sources] * features.embeddings[targets], axis=1)
        link_score = np.mean(similarity - 1 + 0.5 * np.log((1 + common_counts - missed_count) / (1 + expected_counts)))

        assert subgraphs.edge_counts[index] == edge_count
        assert subgraphs.penalised_log_likelihoods[index] == pytest.approx(log_likelihood, abs=1e-2)
        assert subgraphs.link_scores[index] == pytest.approx(link_score, abs=1e-4)


@pytest.mark.parametrize("size", [6, 20, 64, 80, 150])
def test_every_member_of_a_clique_is_detected(size):
    injection = add_cliques(make_community_graph(4000), 1, size)
    scores, is_member = score_collusion(injection.graph).scores, injection.kinds == "clique"
    assert scores[is_member].min() > max(0.5, scores[~is_member].max())


@pytest.mark.parametrize("side_sizes", [(5, 6), (4, 60), (50, 50)])
def test_members_of_a_bipartite_block_are_detected(side_sizes):
    injection = add_bipartite_blocks(make_community_graph(4000), 1, *side_sizes)
    scores, is_member = score_collusion(injection.graph).scores, injection.kinds == "bipartite"
    assert np.mean(scores[is_member] > max(0.5, scores[~is_member].max())) > 0.95


def test_a_clique_of_similar_nodes_is_not_collusion():
    graph, similar_nodes, dissimilar_nodes = make_community_graph(), np.arange(8) * 8, 100 + np.arange(8)
    source, target = np.array([*combinations(similar_nodes, 2), *combinations(dissimilar_nodes, 2)], np.int32).T
    collusion = score_collusion(replace(graph, source=np.r_[graph.source, source], target=np.r_[graph.target, target]))
    assert collusion.scores[similar_nodes].max() < 0.1 < 1 < collusion.scores[dissimilar_nodes].min()
    np.testing.assert_array_equal(np.sort(collusion.get_members(collusion.node_subgraphs[100])), dissimilar_nodes)
