"""The collusion component: membership of a dense subgraph whose edges a link predictor does not explain.

Real networks have many dense subgraphs, such as school classes, laboratories and families, so density alone is weak
evidence. Their members have similar attributes, and common neighbours outside the subgraph. `LinkPredictor` learns the
weight of both by separating edges from random node pairs. For a subgraph of `dense_subgraphs` with ``k`` members::

    unexplained = sigmoid(_SIGMOID_SLOPE * (_SIGMOID_MIDPOINT - link_score * sqrt(k)))
    score = log(1 + unexplained * density * penalised_log_likelihood / k)

A node's score is the maximum over its subgraphs, and 0 if it has none.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from oddgraph._core import model_record
from oddgraph._core.sparse import compute_dense_dots, compute_sparse_dots, get_csr_arrays, repeat_per_entry
from oddgraph.detectors.contrast.dense_subgraphs import DenseSubgraphs, LinkScoreInputs, find_dense_subgraphs
from oddgraph.detectors.contrast.edge_features import EdgeFeatures
from oddgraph.detectors.contrast.negative_sampling import fit_logistic_regression

_SIGMOID_MIDPOINT = 1.6
_SIGMOID_SLOPE = 3.0
_MIN_CLIQUE_EDGE_TRIANGLES = 2  # an edge in fewer triangles is no candidate for a near-clique
_TRAINING_PAIR_COUNT = 1 << 14  # edges, and equally many random pairs


@model_record("embedding_weight", "tfidf_weight", "common_neighbour_weight", "random_pair_mean", "random_pair_std")
@dataclass(frozen=True)
class LinkPredictor:
    """The log odds that a node pair is an edge, without intercept. The *link score* standardises it on random pairs."""

    embedding_weight: float = 0
    tfidf_weight: float = 0
    common_neighbour_weight: float = 0  # of log((1 + common neighbour count) / (1 + its expected value))
    random_pair_mean: float = 0
    random_pair_std: float = 1

    @classmethod
    def fit(cls, features: EdgeFeatures, seed: int) -> Self:
        edges, node_order = features.edges, features.node_order
        if not edges.nnz:
            return cls()
        degree, nodes = np.diff(edges.indptr), np.arange(edges.shape[0])
        rate = _compute_common_neighbour_rate(degree)

        uniforms = node_order.generate_uniforms(edges, nodes, np.zeros_like(nodes))
        entries = np.flatnonzero(uniforms <= _TRAINING_PAIR_COUNT / edges.nnz)
        entries = entries[np.argsort(uniforms[entries])]
        sources, targets = np.searchsorted(edges.indptr, entries, "right") - 1, edges.indices[entries]
        expected_counts = rate * (degree[sources] - 1) * (degree[targets] - 1)  # the edge itself is excluded
        edge_samples = np.column_stack(
            [
                features.embedding_similarity[entries],
                features.tfidf_similarity[entries],
                np.log((1 + features.common_neighbour_counts[entries]) / (1 + expected_counts)),
            ]
        )

        rng, count = np.random.default_rng(seed), _TRAINING_PAIR_COUNT
        sources, targets = (
            node_order.sample_random_nodes(np.resize(endpoints, count), rng.random(count))
            for endpoints in (sources, targets)
        )
        pairs = sp.csr_array((np.ones(count), targets, np.arange(count + 1)), (count, len(nodes)))
        expected_counts = rate * degree[sources] * degree[targets]
        negative_samples = np.column_stack(
            [
                compute_dense_dots(pairs, features.embeddings[sources], features.embeddings),
                compute_sparse_dots(pairs, features.tfidf[sources], features.tfidf),
                np.log((1 + compute_sparse_dots(pairs, edges[sources], edges)) / (1 + expected_counts)),
            ]
        )[sources != targets]
        weights = -fit_logistic_regression(edge_samples, negative_samples)[:-1]
        log_odds = negative_samples @ weights
        return cls(*np.append(weights, [log_odds.mean(), log_odds.std() + 0.1]).tolist())


class Collusion:
    """The dense subgraphs of a graph, and each node's highest-scoring one.

    Attributes:
        subgraphs: Near-cliques, then bipartite blocks.
        is_unexplained: (subgraphs,) bool: whether ``unexplained`` exceeds 0.5.
        scores: (nodes,) float64.
        node_subgraphs: (nodes,) int64 indices into `subgraphs`; -1 for a node that is in none.
        node_sides: (nodes,) int8: 1 on the second side of a bipartite block, otherwise 0.
    """

    def __init__(self, features: EdgeFeatures, predictor: LinkPredictor) -> None:
        self.subgraphs = subgraphs = _find_cliques_and_blocks(features, predictor)
        sizes = subgraphs.side_sizes.sum(axis=1, dtype=np.int32)
        unexplained = expit(_SIGMOID_SLOPE * (_SIGMOID_MIDPOINT - subgraphs.link_scores * np.sqrt(sizes)))
        density = subgraphs.edge_counts / subgraphs.pair_counts
        scores = np.log1p(unexplained * density * subgraphs.penalised_log_likelihoods / sizes)
        self.is_unexplained = unexplained > 0.5

        member_subgraphs, sides = np.divmod(np.repeat(np.arange(2 * len(scores)), subgraphs.side_sizes.ravel()), 2)
        self.scores = np.zeros(len(features.degree))
        np.maximum.at(self.scores, subgraphs.members, scores[member_subgraphs])
        is_best = scores[member_subgraphs] == self.scores[subgraphs.members]
        self.node_subgraphs, self.node_sides = np.full(len(self.scores), -1), np.zeros(len(self.scores), np.int8)
        self.node_subgraphs[subgraphs.members[is_best]] = member_subgraphs[is_best]
        self.node_sides[subgraphs.members[is_best]] = sides[is_best]

    def get_members(self, subgraph: int) -> np.ndarray:
        sizes = self.subgraphs.side_sizes[: subgraph + 1].sum(axis=1)
        return self.subgraphs.members[sizes[:-1].sum() : sizes.sum()]


def _compute_common_neighbour_rate(degree: np.ndarray) -> float:
    """Return ``c`` such that the configuration model expects ``c * d(u) * d(v)`` common neighbours of u and v."""
    return float(np.sum(degree * (degree - 1.0)) / max(degree.sum(dtype=float), 1) ** 2)


def _find_cliques_and_blocks(features: EdgeFeatures, predictor: LinkPredictor) -> DenseSubgraphs:
    """Find near-cliques among the edges that are in triangles, and bipartite blocks among all edges."""
    edges, common_counts = features.edges, features.common_neighbour_counts
    degree = np.diff(edges.indptr).astype(np.int32)
    attribute_log_odds = (
        predictor.embedding_weight * features.embedding_similarity + predictor.tfidf_weight * features.tfidf_similarity
    )
    inputs = LinkScoreInputs(
        *get_csr_arrays(edges)[:2],
        attribute_scores=(attribute_log_odds - predictor.random_pair_mean) / predictor.random_pair_std,
        common_neighbour_counts=common_counts,
        degree=degree,
        common_neighbour_weight=predictor.common_neighbour_weight / predictor.random_pair_std,
        common_neighbour_rate=_compute_common_neighbour_rate(degree),
    )

    # The odds of an edge are those of the configuration model, d(u) d(v) / 2m, times the attribute odds.
    degree_factors = (features.degree / np.sqrt(max(features.adjacency.nnz, 1))).astype(np.float32)
    odds = repeat_per_entry(edges, degree_factors) * degree_factors[edges.indices]
    odds *= np.exp(attribute_log_odds.clip(-20, 20))
    clique_surprisal = np.log1p(1 / odds) * (common_counts >= _MIN_CLIQUE_EDGE_TRIANGLES)
    block_surprisal = np.log1p(1 / odds * (1 + common_counts) ** -max(predictor.common_neighbour_weight, 0.0))
    cliques, blocks = (
        find_dense_subgraphs(edges, surprisal, inputs, features.node_order.ranks, is_bipartite=is_bipartite)
        for surprisal, is_bipartite in ((clique_surprisal, False), (block_surprisal, True))
    )
    return DenseSubgraphs(*map(np.concatenate, zip(cliques, blocks, strict=True)))
