"""The invariants of the stratified permutation null model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oddgraph.query.parsing import parse_shape
from tests.builders import make_constraints, make_evidence
from tests.evidence.graphs import (
    make_graph,
    make_ring,
    sample_replicates,
)


def test_degree_null_preserves_correlation_with_degree():
    hub_count, leaf_count = 40, 400
    graph = make_graph(np.arange(leaf_count) % hub_count, hub_count + np.arange(leaf_count))
    pvalues = np.linspace(0.001, 1, hub_count + leaf_count)
    stratified = sample_replicates(make_evidence(graph, pvalues=pvalues))
    for sample in stratified:
        assert_array_equal(np.sort(sample.pvalues[:hub_count]), pvalues[:hub_count])
        assert_array_equal(np.sort(sample.pvalues[hub_count:]), pvalues[hub_count:])
        assert (sample.pvalues != pvalues).mean() > 0.9
    unstratified = sample_replicates(make_evidence(graph, pvalues=pvalues, null="permutation"))
    assert np.mean([sample.pvalues[:hub_count] for sample in unstratified]) == pytest.approx(0.5, abs=0.05)


def test_permutation_is_stratified_by_type_filter_and_missingness():
    node_types, pvalues = np.arange(60) % 2, np.linspace(0.01, 0.9, 60)
    pvalues[5] = np.nan
    graph, shapes = make_ring(60, node_type=np.where(node_types, "shop", "person")), parse_shape("path:2")
    constraints = make_constraints(graph, shapes, exclude=[0, 2])
    for sample in sample_replicates(make_evidence(graph, shapes, constraints, pvalues=pvalues)):
        assert sample.pvalues[5] == 1
        assert set(sample.pvalues[[0, 2]]) == set(pvalues[[0, 2]])
        assert set(sample.pvalues[node_types == 0]) == set(pvalues[node_types == 0])


def test_pickled_permutation_null_samples_identically_and_excludes_tables():
    graph = make_ring(50, remark=["confidential"] * 50)
    evidence = make_evidence(graph, pvalues=np.linspace(0.01, 1, 50))
    pickled = pickle.dumps(evidence)
    assert b"confidential" not in pickled
    assert_array_equal(sample_replicates(pickle.loads(pickled))[3].pvalues, sample_replicates(evidence)[3].pvalues)
