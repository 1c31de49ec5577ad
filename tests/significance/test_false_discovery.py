"""Expected null counts, p-values and q-values."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from oddgraph.significance.false_discovery import convert_to_p_and_q, estimate_null_counts


def test_q_values_equal_benjamini_hochberg():
    p_values = np.random.default_rng(0).random(200) ** 4 + 1e-4
    p_values = p_values[p_values < 1]
    _, q_values = convert_to_p_and_q(len(p_values) * p_values)
    np.testing.assert_allclose(q_values, false_discovery_control(p_values))


def test_the_expected_count_is_never_below_its_theoretical_bound():
    evidence = np.array([-2.0, 0, 3, 10])
    np.testing.assert_allclose(estimate_null_counts(evidence, [np.empty(0)]), np.exp(-evidence))


@pytest.mark.parametrize("scale", [0.7, 1, 3])
@pytest.mark.parametrize("replicate_count", [2, 19])
def test_false_alarms_stay_near_the_level_whatever_the_scale_of_the_null(scale, replicate_count):
    rng, alarm_count = np.random.default_rng(0), 0
    for _ in range(400):
        observed, *samples = rng.exponential(scale, (1 + replicate_count, 200)) - 3
        alarm_count += convert_to_p_and_q(estimate_null_counts(observed, samples))[1].min() <= 0.05
    assert alarm_count <= 34


def test_many_cases_do_not_hide_each_other():
    rng = np.random.default_rng(0)
    observed, *samples = rng.exponential(1, (3, 200)) - np.log(200)
    p_values, q_values = convert_to_p_and_q(estimate_null_counts(np.r_[[2.0] * 20, observed], samples))
    assert q_values[:20].max() <= 0.05 < p_values[:20].min()


def test_one_strong_null_candidate_does_not_hide_a_stronger_case():
    assert estimate_null_counts(np.array([32.0]), [np.array([-3.0, -2.5, 25]), np.array([-2.0, -1])]) < 1e-6
