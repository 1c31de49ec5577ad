"""Belief propagation, against a reference implementation."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.builders import make_evidence
from tests.evidence.graphs import make_graph, make_ring, sample_replicates


def select_cluster_reference(neighbours, pvalues, alpha):
    """Return the nodes under the threshold with the best clustering score."""
    log_degrees = {node: np.log(len(adjacent)) for node, adjacent in enumerate(neighbours) if adjacent}
    mean, deviation = np.mean(list(log_degrees.values())), np.std(list(log_degrees.values()))

    def compute_score(nodes):
        pairs = list(combinations(nodes, 2))
        observed = sum(second in neighbours[first] for first, second in pairs)
        expected = sum(len(neighbours[first]) * len(neighbours[second]) for first, second in pairs)
        expected /= sum(map(len, neighbours))
        z_scores = [(log_degrees[node] - mean) / deviation for node in nodes if neighbours[node]]
        edge_score = observed * np.log(observed / expected) - observed + expected if observed > expected else 0
        return edge_score + max(sum(z_scores), 0) ** 2 / 2 / max(len(z_scores), 1)

    candidates = [np.flatnonzero(pvalues <= alpha / 2**level) for level in range(60)]
    best = max(reversed(candidates), key=compute_score)
    return best if compute_score(best) > 1.2 * compute_score(candidates[0]) + 5 else candidates[0]


def compute_ratios_reference(neighbours, pvalues, alpha):
    """Return the likelihood ratio of each node's own p-value."""
    error_rate = np.clip(
        np.mean([pvalues[node] <= alpha for node in range(len(pvalues)) if neighbours[node]]), 0.02, 0.4
    )
    significant = pvalues[pvalues <= alpha]

    def compute_excess(threshold):
        expected = len(significant) * threshold / alpha
        return max((np.sum(significant <= threshold) - 2 * expected**0.5) / expected, 1)

    ratios = np.full(len(pvalues), error_rate / (1 - error_rate))
    for node in np.flatnonzero(pvalues <= alpha):
        ratios[node] = max(map(compute_excess, significant[significant >= pvalues[node]])) / ratios[node]
    cluster = select_cluster_reference(neighbours, pvalues, alpha)
    ratios[cluster] *= (len(significant) / len(cluster)) ** 2
    return ratios


def denoise_reference(graph, pvalues, alpha):
    """Run belief propagation with a dictionary of messages."""
    neighbours = [set() for _ in pvalues]
    for source, target in zip(graph.source, graph.target, strict=True):
        if source != target:
            neighbours[source].add(target)
            neighbours[target].add(source)
    ratios = compute_ratios_reference(neighbours, pvalues, alpha)
    connected = [node for node in range(len(pvalues)) if neighbours[node]]
    couplings = {
        (node, neighbour): (len(neighbours[node]) * len(neighbours[neighbour])) ** -0.55
        for node in connected
        for neighbour in neighbours[node]
    }
    scale = 25 * len(connected) / sum(couplings.values())
    messages, mean_belief = dict.fromkeys(couplings, 1.0), 0.0

    def compute_bayes_factor(node):
        if not neighbours[node]:
            return ratios[node]
        field = np.log1p(mean_belief * scale * np.mean([couplings[node, neighbour] for neighbour in neighbours[node]]))
        support = sum(np.log(messages[neighbour, node]) - field for neighbour in neighbours[node])
        return ratios[node] * np.exp(2 * np.arcsinh(support / 2))

    def compute_belief(node, excluded_message=1.0):
        odds = 0.04 * compute_bayes_factor(node) / excluded_message
        return odds / (1 + odds) if pvalues[node] <= alpha else 0.0

    for _ in range(2):
        messages, mean_belief = (
            {pair: 1 + scale * couplings[pair] * compute_belief(pair[0], messages[pair[::-1]]) for pair in messages},
            np.mean([compute_belief(node) for node in connected]),
        )
    return [min(alpha / compute_bayes_factor(node), 1) for node in range(len(pvalues))]


@pytest.mark.parametrize("clique_size", [0, 6])
@pytest.mark.parametrize("seed", range(3))
def test_denoising_matches_reference_for_observed_and_sampled_pvalues(seed, clique_size):
    rng = np.random.default_rng(seed)
    clique_edges = np.array(list(combinations(range(clique_size), 2)), int).reshape(-1, 2)
    graph = make_graph(*np.concatenate([rng.integers(80, size=(120, 2)), clique_edges]).T)
    pvalues = np.ceil(100 * rng.random(graph.n_nodes) ** 2) / 101  # with ties
    pvalues[:clique_size] = 1e-4
    original, denoised = (make_evidence(graph, pvalues=pvalues, denoise=denoise) for denoise in (False, True))
    assert_allclose(denoised.statistic.pvalues, denoise_reference(graph, pvalues, 0.15), rtol=1e-4)
    assert_allclose(
        sample_replicates(denoised)[0].pvalues,
        denoise_reference(graph, sample_replicates(original)[0].pvalues, 0.15),
        rtol=1e-4,
    )


def test_cluster_ranks_above_isolated_smaller_pvalue():
    pvalues = np.full(100, 0.5)
    pvalues[10:15], pvalues[50] = 0.1, 0.01
    denoised = make_evidence(make_ring(100), pvalues=pvalues, denoise=True).statistic.pvalues
    assert denoised[10:15].max() < denoised[50]
    assert denoised[80] == 1
