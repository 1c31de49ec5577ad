"""Denoising keeps a strong signal, and recovers a noisy one, in dense graphs."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import ndtr

import oddgraph as og

pytestmark = pytest.mark.slow

NODE_COUNT, MEAN_DEGREE = 2000, 28
MODELS = ("uniform", "power-law", "communities")


def make_dense_graph(model, isolated_count=0):
    rng, edge_count = np.random.default_rng(0), NODE_COUNT * MEAN_DEGREE // 2
    weights = np.arange(1, NODE_COUNT + 1) ** (-0.7 if model == "power-law" else 0.0)
    source, target = rng.choice(NODE_COUNT, (2, edge_count), p=weights / weights.sum())
    if model == "communities":  # of 100 nodes, with 90% of the edges inside them
        target = np.where(rng.random(edge_count) < 0.9, source // 100 * 100 + target % 100, target)
    shape = (NODE_COUNT + isolated_count,) * 2
    return og.Graph.from_scipy(sp.csr_array((np.ones(edge_count), (source, target)), shape))


def sample_walk_mask(graph, rng, node_count, metropolis=False):
    """Return a mask of the first `node_count` distinct nodes of a random walk."""
    offsets, neighbours, degree = graph.adjacency.indptr, graph.adjacency.indices, graph.degree
    node, visited = rng.integers(NODE_COUNT), set()
    while len(visited) < node_count:
        visited.add(node)
        proposal = neighbours[offsets[node] + rng.integers(degree[node])]
        if not metropolis or rng.random() < degree[node] / degree[proposal]:
            node = proposal
    return np.isin(np.arange(NODE_COUNT), list(visited))


def find_denoised(graph, shape, **evidence):
    return og.find(graph, shape, **evidence, denoise=True, top=3, replicates=0, time_limit=None)


def measure_precision(graph, is_planted, **evidence):
    matches = [match for shape in ("path:4", "star:5") for match in find_denoised(graph, shape, **evidence)]
    assert len(matches) == 6
    return np.mean([is_planted[list(match.node_numbers)].mean() for match in matches])


@pytest.mark.parametrize("option_name", ["pvalues", "values"])
@pytest.mark.parametrize("model", MODELS)
def test_denoising_keeps_a_strong_signal(model, option_name):
    graph, rng, precisions = make_dense_graph(model), np.random.default_rng(1), []
    for _ in range(5):
        is_planted = sample_walk_mask(graph, rng, 100)
        z_scores = rng.normal(5 * is_planted)
        evidence = {option_name: ndtr(-z_scores) if option_name == "pvalues" else z_scores}
        precisions.append(measure_precision(graph, is_planted, **evidence))
    assert np.mean(precisions) >= 0.9


@pytest.mark.parametrize("model", MODELS)
def test_denoising_recovers_a_signal_under_ten_percent_noise(model):
    graph, rng, precisions = make_dense_graph(model), np.random.default_rng(2), []
    for _ in range(10):
        is_planted = sample_walk_mask(graph, rng, 300, metropolis=True)
        is_significant = is_planted ^ (rng.random(NODE_COUNT) < 0.1)
        pvalues = rng.uniform(np.where(is_significant, 0, 0.15), np.where(is_significant, 0.15, 1))
        precisions.append(measure_precision(graph, is_planted, pvalues=pvalues))
    assert np.mean(precisions) >= 0.8


@pytest.mark.parametrize("model", MODELS)
def test_denoising_keeps_a_strong_signal_no_larger_than_the_shape(model):
    graph, rng = make_dense_graph(model), np.random.default_rng(3)
    is_planted = sample_walk_mask(graph, rng, 3, metropolis=True)
    matches = find_denoised(graph, "path:3", pvalues=np.where(is_planted, 1e-6, rng.random(NODE_COUNT)))
    assert is_planted[list(matches[0].node_numbers)].all()


def test_isolated_nodes_without_evidence_do_not_change_denoised_matches():
    pvalues = np.random.default_rng(4).random(NODE_COUNT)
    expected, actual = (
        find_denoised(make_dense_graph("uniform", count), "path:3", pvalues=np.append(pvalues, np.ones(count)))
        for count in (0, 20_000)
    )
    assert [match.nodes for match in actual] == [match.nodes for match in expected]
    assert [match.score for match in actual] == pytest.approx([match.score for match in expected])
