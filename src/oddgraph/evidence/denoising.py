"""Denoises node p-values by degree-corrected loopy belief propagation.

With noisy evidence, the best match consists mostly of false positives. Unlike those, anomalous nodes are adjacent to
each other. So each node has a hidden binary state, and an edge between two anomalous nodes is ``1 + coupling`` times as
likely as any other edge. A node is *significant* if its p-value is at most alpha_max. With d the degree:

    coupling(u, v)  = scale / (d(u) * d(v)) ** _DEGREE_EXPONENT
    field(u)        = d(u) * ln(1 + mean belief * mean coupling of u)
    support(u)      = sum over significant neighbours w of ln(1 + coupling(w, u) * belief(w, u)) - field(u)
    bayes_factor(u) = L(u) * exp(_SUPPORT_SCALE * asinh(support(u) / _SUPPORT_SCALE))

where belief(w, u) is the posterior probability that w is anomalous, without the message from u. The scale makes a
node's couplings sum to _TOTAL_COUPLING on average, in a graph of any density. The external field subtracts the support
that a node has by chance, and asinh keeps many messages from overriding a very small p-value. The denoised p-value is
min(alpha_max / bayes_factor, 1), so it is significant if the Bayes factor is at least 1.

L is the likelihood ratio of a node's own p-value. With m significant nodes, which are the fraction e of all nodes, it
is e / (1 - e) for a node that is not significant, and otherwise the product of:

- (1 - e) / e, since anomalous nodes are rare, so that e approximates the error rate;
- the excess of p-values as small as its own over a uniform distribution (`_estimate_tail_ratios`);
- (m / k) ** 2 if it is among k smallest p-values that cluster clearly more than all m (`_select_cluster_mask`). Only
  this factor identifies a strong signal in empirical p-values, which are always uniform.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit
from oddgraph.evidence.base import Evidence
from oddgraph.evidence.nulls.composite import transform_evidence
from oddgraph.evidence.statistics import MIN_PVALUE, PValueStatistic, Statistic
from oddgraph.graph import Graph

_PRIOR_ODDS = 0.04  # that a node is anomalous
_TOTAL_COUPLING = 25.0
_DEGREE_EXPONENT = 0.55
_SUPPORT_SCALE = 2.0
_ITERATION_COUNT = 2  # more iterations would let the messages within a dense normal subgraph amplify each other
_ERROR_RATE_RANGE = (0.02, 0.4)  # bounds on the estimated probability that a node's p-value misclassifies it
# A threshold below alpha_max is selected if its clustering score exceeds this factor times that of alpha_max, plus this
# margin.
_CLUSTER_SCORE_FACTOR, _CLUSTER_SCORE_MARGIN = 1.2, 5.0


class _Topology(NamedTuple):
    """The arrays that all replicates share. Means over nodes exclude isolated nodes, so that those have no effect."""

    offsets: np.ndarray  # (node count + 1,) int64 CSR offsets of the symmetric adjacency matrix
    neighbours: np.ndarray  # (entry count,) int32
    degrees: np.ndarray  # (node count,) float64, as are the next three
    degree_z_scores: np.ndarray  # the standardised log degree; 0 for an isolated node
    weights: np.ndarray  # coupling(u, v) is weights[u] * weights[v]
    mean_couplings: np.ndarray
    connected_count: int  # the number of nodes that are not isolated


def denoise_evidence(graph: Graph, evidence: Evidence) -> Evidence:
    """Return `evidence` with denoised node p-values. Its null model denoises each replicate too."""
    if not graph.adjacency.nnz:
        return evidence
    transform = partial(_denoise_statistic, _build_topology(graph))
    return transform_evidence(evidence, transform, f"{evidence.description}, denoised")


def _build_topology(graph: Graph) -> _Topology:
    adjacency, degrees = graph.adjacency, graph.degree.astype(np.float64)
    is_connected, divisors = degrees > 0, np.maximum(degrees, 1)
    log_degrees = np.log(degrees[is_connected])
    z_scores = is_connected * (np.log(divisors) - log_degrees.mean()) / max(log_degrees.std(), 1e-6)
    weights = divisors**-_DEGREE_EXPONENT
    total_couplings = weights * (adjacency @ weights)
    scale = _TOTAL_COUPLING / total_couplings[is_connected].mean()
    offsets, mean_couplings = adjacency.indptr.astype(np.int64), scale * total_couplings / divisors
    return _Topology(
        offsets, adjacency.indices, degrees, z_scores, scale**0.5 * weights, mean_couplings, len(log_degrees)
    )


def _denoise_statistic(topology: _Topology, statistic: Statistic) -> Statistic:
    """Return `statistic` with denoised p-values."""
    assert isinstance(statistic, PValueStatistic) and statistic.pvalues is not None
    is_significant = statistic.pvalues <= statistic.alpha_max
    nodes = np.flatnonzero(is_significant)
    if not len(nodes):
        return replace(statistic, pvalues=np.ones(len(is_significant)))
    edges = _select_edges(topology, is_significant, nodes)
    significant_fraction = np.count_nonzero(topology.degrees[nodes]) / topology.connected_count
    error_rate = min(max(significant_fraction, _ERROR_RATE_RANGE[0]), _ERROR_RATE_RANGE[1])
    log_odds = np.log((1 - error_rate) / error_rate)
    scaled_pvalues = np.maximum(statistic.pvalues[nodes], MIN_PVALUE) / statistic.alpha_max
    in_cluster = _select_cluster_mask(topology, nodes, edges, (-np.log2(scaled_pvalues)).astype(np.int64))
    cluster_terms = in_cluster * 2 * np.log(len(nodes) / np.count_nonzero(in_cluster))
    log_ratios = np.full(len(is_significant), -log_odds)
    log_ratios[nodes] = log_odds + np.log(_estimate_tail_ratios(scaled_pvalues)) + cluster_terms
    log_factors = _propagate_beliefs(topology, is_significant, nodes, edges, log_ratios)
    log_pvalues = np.clip(np.log(statistic.alpha_max) - log_factors, np.log(MIN_PVALUE), 0)
    return replace(statistic, pvalues=np.exp(log_pvalues))


def _estimate_tail_ratios(pvalues: np.ndarray) -> np.ndarray:
    """Return, for each of `pvalues`, the observed count of those at most as large over the count expected if uniform.

    The observed count is reduced by two standard errors. The ratio is at least 1, and at least that of any larger
    p-value, which also makes it equal for ties.
    """
    order = np.argsort(-pvalues)
    expected_counts = len(pvalues) * pvalues[order]
    observed_counts = np.arange(len(pvalues), 0, -1) - 2 * np.sqrt(expected_counts)
    ratios = np.empty(len(pvalues))
    ratios[order] = np.maximum.accumulate(np.maximum(observed_counts / expected_counts, 1))
    return ratios


@jit
def _select_edges(topology: _Topology, is_significant: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the edges among the significant `nodes` (int64), as (edge count, 2) int32 indices into `nodes`."""
    indices, entry_count = np.empty(len(is_significant), np.int32), 0
    for index, node in enumerate(nodes):
        indices[node] = index
        entry_count += topology.offsets[node + 1] - topology.offsets[node]
    edges, edge_count = np.empty((entry_count // 2, 2), np.int32), 0
    for index, node in enumerate(nodes):
        for neighbour in topology.neighbours[topology.offsets[node] : topology.offsets[node + 1]]:
            if neighbour > node and is_significant[neighbour]:
                edges[edge_count, 0], edges[edge_count, 1] = index, indices[neighbour]
                edge_count += 1
    return edges[:edge_count]


@jit
def _select_cluster_mask(topology: _Topology, nodes: np.ndarray, edges: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return a mask of the `nodes` under the threshold alpha_max / 2 ** level that has the best clustering score.

    The score is the sum of two one-sided log likelihood ratios, since a connected subgraph has an excess of edges or
    of hubs: a Poisson one for the edge count against the configuration model, and a normal one for the mean log degree.

    Args:
        nodes, edges: As in `_select_edges`.
        levels: int64 for each of `nodes`: the highest level whose threshold its p-value does not exceed.
    """
    sums = np.zeros((levels.max() + 2, 5))
    for index, node in enumerate(nodes):
        degree = topology.degrees[node]
        for column, term in enumerate((min(degree, 1.0), degree, degree**2, topology.degree_z_scores[node])):
            sums[levels[index], column] += term
    for edge in range(len(edges)):
        sums[min(levels[edges[edge, 0]], levels[edges[edge, 1]]), 4] += 1
    best_level, best_score, score = 0, 0.0, 0.0
    for level in range(len(sums) - 2, -1, -1):
        for column in range(5):
            sums[level, column] += sums[level + 1, column]
        node_count, degree_sum, square_sum, z_sum, edge_count = sums[level]
        expected_count = (degree_sum**2 - square_sum) / (2 * len(topology.neighbours))
        score = max(z_sum, 0.0) ** 2 / (2 * max(node_count, 1.0))
        if edge_count > expected_count:
            score += edge_count * np.log(edge_count / expected_count) - edge_count + expected_count
        if score > best_score:
            best_level, best_score = level, score
    return levels >= (best_level if best_score > _CLUSTER_SCORE_FACTOR * score + _CLUSTER_SCORE_MARGIN else 0)


@jit
def _compute_log_factor(log_ratio: float, log_message_sum: float, degree: float, mean_message: float) -> float:
    """Return a node's log Bayes factor. `mean_message` is the mean belief times the node's mean coupling."""
    support = (log_message_sum - degree * np.log(1 + mean_message)) / _SUPPORT_SCALE
    return log_ratio + _SUPPORT_SCALE * np.log(support + np.sqrt(support**2 + 1))  # faster than np.arcsinh


@jit
def _propagate_beliefs(
    topology: _Topology, is_significant: np.ndarray, nodes: np.ndarray, edges: np.ndarray, log_ratios: np.ndarray
) -> np.ndarray:
    """Return each node's log Bayes factor. Updates are synchronous, so the node order does not affect the result.

    Args:
        is_significant, nodes, edges: As in `_select_edges`.
        log_ratios: (node count,) float64: the log likelihood ratio of each node's own p-value.
    """
    degrees, weights, mean_couplings = topology.degrees, topology.weights, topology.mean_couplings
    messages = np.ones((len(edges), 2))  # to each endpoint, from the other
    odds, log_sums, mean_belief = np.empty(len(nodes)), np.zeros(len(log_ratios)), 0.0
    for _ in range(_ITERATION_COUNT):
        belief_sum = 0.0
        for index, node in enumerate(nodes):
            mean_message = mean_belief * mean_couplings[node]
            log_factor = _compute_log_factor(log_ratios[node], log_sums[node], degrees[node], mean_message)
            odds[index], log_sums[node] = _PRIOR_ODDS * np.exp(min(log_factor, 50.0)), 0.0
            belief_sum += (degrees[node] > 0) * odds[index] / (1 + odds[index])
        mean_belief = belief_sum / topology.connected_count
        for edge in range(len(edges)):
            first, second = edges[edge, 0], edges[edge, 1]
            coupling = weights[nodes[first]] * weights[nodes[second]]
            to_first = 1 + coupling * odds[second] / (odds[second] + messages[edge, 1])
            to_second = 1 + coupling * odds[first] / (odds[first] + messages[edge, 0])
            messages[edge, 0], messages[edge, 1] = to_first, to_second
            log_sums[nodes[first]] += np.log(to_first)
            log_sums[nodes[second]] += np.log(to_second)
    for index, node in enumerate(nodes):  # The other nodes send no messages, so they need only the last ones.
        weighted_belief = weights[node] * odds[index] / (1 + odds[index])
        for neighbour in topology.neighbours[topology.offsets[node] : topology.offsets[node + 1]]:
            if not is_significant[neighbour]:
                log_sums[neighbour] += np.log(1 + weights[neighbour] * weighted_belief)
    for node in range(len(log_ratios)):
        mean_message = mean_belief * mean_couplings[node]
        log_sums[node] = _compute_log_factor(log_ratios[node], log_sums[node], degrees[node], mean_message)
    return log_sums
