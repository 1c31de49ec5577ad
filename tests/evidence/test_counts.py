"""The count source and its null models."""

import pickle
from math import exp

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.builders import make_evidence
from tests.evidence.graphs import has_note, make_path, make_ring, sample_replicates


def test_baselines_are_unchanged_and_population_is_scaled_to_total_count():
    graph = make_path(cases=[6, 2, None, 0], expected=[2.0, 3.0, 9.0, 1.0], people=[100, 200, 900, 100])
    absolute = make_evidence(graph, counts="cases", baselines="expected").statistic
    relative = make_evidence(graph, counts="cases", population="people").statistic
    assert (absolute.name, absolute.baselines.tolist()) == ("poisson", [2, 3, 0, 1])
    assert (relative.name, relative.baselines.tolist()) == ("kulldorff", [2, 4, 0, 2])
    assert absolute.counts.tolist() == relative.counts.tolist() == [6, 2, 0, 0]


def test_counts_become_poisson_tails_for_pvalue_statistic():
    evidence = make_evidence(make_path(), counts=[0, 1, 2, 3], baselines=[1, 2, 2, 1], statistic="berk-jones")
    assert_allclose(evidence.statistic.pvalues, [1, 1 - exp(-2), 1 - 3 * exp(-2), 1 - 2.5 * exp(-1)])
    assert sample_replicates(evidence)[0].name == "berk-jones" and not hasattr(sample_replicates(evidence)[0], "counts")


def test_multinomial_null_samples_in_proportion_to_population():
    population = np.tile([100.0, 300.0, 0.0], 100)
    counts = np.random.default_rng(0).poisson(population / 20).astype(float)
    counts[[0, 1]] = 60  # The overdispersion test must exclude this cluster.
    evidence = make_evidence(make_ring(300), counts=counts, population=population)
    assert evidence.null_model.name == "multinomial"
    assert make_evidence(make_ring(300), counts=counts, baselines=population / 20).null_model.name == "multinomial"
    sampled_counts = np.array([sample.counts for sample in sample_replicates(evidence)])
    assert (sampled_counts.sum(axis=1) == counts.sum()).all()
    assert_allclose(sampled_counts.reshape(-1, 3).sum(axis=0) / sampled_counts.sum(), [0.25, 0.75, 0], rtol=0.03)


def test_poisson_null_has_poisson_total():
    evidence = make_evidence(make_path(), counts=[9, 9, 9, 9], baselines=[5, 5, 5, 5], null="poisson")
    totals = [sample.counts.sum() for sample in sample_replicates(evidence, 1000)]
    assert (np.mean(totals), np.var(totals)) == pytest.approx((20, 20), rel=0.12)


def test_overdispersed_counts_are_permuted_with_their_baselines():
    rng = np.random.default_rng(0)
    baselines = rng.uniform(5, 20, 300)
    counts = rng.poisson(baselines * rng.gamma(2, 0.5, 300))
    evidence = make_evidence(make_ring(300), counts=counts, baselines=baselines)
    assert evidence.null_model.name == "degree"
    assert has_note(evidence, "times as much as Poisson counts")
    sample = sample_replicates(evidence)[0]
    assert set(zip(sample.counts, sample.baselines, strict=True)) == set(zip(counts, baselines, strict=True))
    assert (sample.baselines != baselines).mean() > 0.9


def test_overdispersed_null_is_picklable_and_keeps_zero_baselines_empty():
    evidence = make_evidence(make_path(), counts=[9, 0, 2, 1], population=[50, 0, 90, 70]).build_overdispersed()
    sample = pickle.loads(pickle.dumps(evidence.null_model)).sample(np.random.default_rng(0))
    assert (sample.name, sample.counts[1], sample.baselines[1]) == ("kulldorff", 0, 0)


def test_inconsistent_totals_add_note():
    assert has_note(
        make_evidence(make_path(), counts=[9, 9, 9, 9], baselines=[1, 1, 1, 1]), "total 4, and the counts 36"
    )
    assert has_note(make_evidence(make_path(), counts=[900, 500, 100, 300], population=[1, 2, 3, 4]), "swapped")
