import numpy as np
import pytest
from scipy.special import ndtri

from oddgraph.features.scaling import MAX_ABS_SCORE, NormalScoreTransform


def compute_scores(training_values, query_values=None, groups=None):
    """Fit a transform to `training_values`, and apply it to `query_values` or to the same. `groups` are 0 or 1."""
    training = np.reshape(training_values, (len(training_values), -1)).astype(float)
    query = training if query_values is None else np.reshape(query_values, (len(query_values), -1)).astype(float)
    members = [np.arange(len(training))] if groups is None else [np.flatnonzero(groups == group) for group in (0, 1)]
    scores = np.empty(query.shape, np.float32)
    query_groups = np.zeros(len(query), np.int32) if groups is None else groups
    NormalScoreTransform.fit(training, members).write_scores(query, query_groups, scores)
    return scores.squeeze()


def test_three_values_get_their_exact_normal_scores():
    np.testing.assert_allclose(compute_scores([10, 30, 20]), ndtri([1 / 6, 5 / 6, 3 / 6]), atol=1e-6)


def test_ties_get_their_mid_rank():
    np.testing.assert_allclose(compute_scores([0] * 99 + [1])[[0, -1]], ndtri([0.495, 0.995]), atol=1e-6)


@pytest.mark.parametrize("distribution", ["standard_normal", "lognormal"])
def test_scores_approximate_exact_normal_scores_in_every_column(distribution):
    values = getattr(np.random.default_rng(0), distribution)(size=(9000, 20))
    expected = ndtri((values.argsort(axis=0).argsort(axis=0) + 0.5) / len(values))
    assert np.quantile(np.abs(compute_scores(values) - expected), 0.99) < 0.06


def test_scores_are_monotonic_and_scale_invariant():
    values = np.sort(np.random.default_rng(1).standard_cauchy(500))
    assert (np.diff(compute_scores(values)) >= 0).all()
    np.testing.assert_allclose(compute_scores(values * 1e6), compute_scores(values), atol=1e-4)


def test_scores_depend_on_magnitude_as_well_as_rank():
    inliers = np.random.default_rng(2).normal(100, 10, 900)
    assert compute_scores([*inliers, 1e5])[-1] > compute_scores([*inliers, 140])[-1] + 2
    assert compute_scores([*inliers, *[1000] * 100])[-1] > 4  # the normal score is 1.64


def test_extremes_of_a_uniform_range_are_not_outliers():
    assert np.abs(compute_scores(np.linspace(100, 600, 20_000))).max() == 3  # the normal score is 4.06


def test_out_of_range_values_are_extrapolated_monotonically():
    scores = compute_scores(np.arange(100), [99, 100, 1000, np.inf, -np.inf, np.nan])
    assert (np.diff(scores[:4]) > 0).all()
    assert scores[3:].tolist() == [MAX_ABS_SCORE, -MAX_ABS_SCORE, 0]
    assert compute_scores([5] * 100, [5, 6]).tolist() == [0, pytest.approx(2.76, abs=0.01)]


def test_the_only_non_zero_count_is_scored_by_magnitude():
    counts = np.r_[np.zeros(300), 60][:, None]
    assert NormalScoreTransform.fit(counts, [np.arange(301)], is_count=[True]).scores[0, 0, -1] > 7


def test_quantiles_approximate_percentiles_1_50_and_99():
    quantiles = NormalScoreTransform.fit(np.arange(10_000.0)[:, None], [np.arange(10_000)]).quantiles[0, 0]
    np.testing.assert_allclose(quantiles, [100, 5000, 9900], atol=35)


def test_each_group_has_a_separate_transform():
    scores = compute_scores([1, 2, 3, 100, 200, 300], groups=np.int32([0, 0, 0, 1, 1, 1]))
    np.testing.assert_allclose(scores[:3], scores[3:], atol=1e-6)
