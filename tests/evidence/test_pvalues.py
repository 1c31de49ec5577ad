"""The p-value and value sources, against manually computed values."""

import numpy as np
import pytest

from tests.builders import make_evidence
from tests.evidence.graphs import has_note, make_path, make_ring, sample_replicates


def test_missing_pvalue_becomes_one_and_zero_is_clamped():
    evidence = make_evidence(make_path(p=[0.5, None, 0.0, 1.0]), pvalues="p")
    assert evidence.statistic.pvalues.tolist() == [0.5, 1, 1e-300, 1]
    assert (evidence.statistic.name, evidence.null_model.name) == ("berk-jones", "degree")
    assert has_note(evidence, "1 node, such as node 'b'")
    assert has_note(evidence, "Raised 1 p-value of 0")


def test_values_become_empirical_pvalues():
    evidence = make_evidence(make_path(size=[5, -2, 9, 5]), values="size", alpha_max=0.3)
    assert evidence.statistic.pvalues.tolist() == [3 / 4, 1, 1 / 4, 3 / 4]
    evidence = make_evidence(make_path(size=[5, None, 9, 1]), values="size", statistic="fisher")
    assert evidence.statistic.pvalues.tolist() == [2 / 3, 1, 1 / 3, 1]


@pytest.mark.parametrize("name", ["amount", "Amount"])
def test_amounts_are_ranked_within_their_currency(name):
    graph = make_path({"amount": [2.0, 1.0, 900.0], "currency": ["USD", "USD", "JPY"]})
    assert make_evidence(graph, edge_values=name, statistic="fisher").statistic.edge_pvalues.tolist() == [0.5, 1, 1]


def test_node_and_edge_evidence_are_permuted_jointly():
    graph = make_path({"q": [0.3, 0.2, 0.1]}, p=[0.1, 0.2, 0.3, 0.4])
    evidence = make_evidence(graph, pvalues="p", edge_pvalues="q", null="permutation")
    assert evidence.statistic.pvalues.tolist() == [0.1, 0.2, 0.3, 0.4]
    assert evidence.statistic.edge_pvalues.tolist() == [0.3, 0.2, 0.1]
    assert len({tuple(sample.edge_pvalues) for sample in sample_replicates(evidence, 60)}) == 6
    assert len({tuple(sample.pvalues) for sample in sample_replicates(evidence, 300)}) == 24


def test_higher_criticism_uses_uniform_null_only_for_uniform_pvalues():
    graph, uniform_pvalues = make_ring(1000), np.linspace(0.0005, 1, 1000)
    evidence = make_evidence(graph, pvalues=uniform_pvalues, statistic="higher-criticism")
    assert evidence.null_model.name == "uniform"
    assert np.mean([sample.pvalues <= 0.1 for sample in sample_replicates(evidence)]) == pytest.approx(0.1, abs=0.01)
    assert make_evidence(graph, pvalues=uniform_pvalues**2, statistic="higher-criticism").null_model.name == "degree"


def test_isolated_extreme_pvalue_adds_uniform_secondary_null():
    pvalues = np.linspace(0.01, 1, 100)
    assert make_evidence(make_ring(100), pvalues=pvalues).secondary_null is None
    pvalues[0] = 1e-9
    evidence = make_evidence(make_ring(100), pvalues=pvalues)
    assert (evidence.null_model.name, evidence.secondary_null.name) == ("degree", "uniform")
