"""The scan statistics, against manually computed values and SciPy."""

import math

import numpy as np
import pytest
from scipy.stats import gamma

from oddgraph.evidence.scores import FISHER, FISHER_TAIL, compute_pvalue_score
from oddgraph.evidence.statistics import AdditiveScoreTerms, CountStatistic, FlowStatistic, PValueStatistic
from oddgraph.query.parsing import parse_shape

PVALUES = np.array([0.01, 0.1, 0.9])


def test_pvalue_statistics_match_manual_computation():
    # Berk-Jones is maximal at alpha = 0.1 (2 of 3 p-values), and Higher Criticism at alpha = 0.01 (1 of 3).
    assert PValueStatistic("berk-jones", PVALUES).compute_score([2, 0, 1]) == pytest.approx(
        2 * math.log(2 / 0.3) + math.log(1 / 2.7)
    )
    assert PValueStatistic("higher-criticism", PVALUES).compute_score([0, 1, 2]) == pytest.approx(
        0.97 / math.sqrt(0.03 * 0.99)
    )
    assert PValueStatistic("fisher", PVALUES).compute_score([0, -1, 1]) == pytest.approx(math.log(1000))
    assert PValueStatistic("berk-jones", PVALUES).compute_score([2]) == 0


def test_count_statistics_match_manual_computation():
    counts, baselines = np.array([8.0, 2.0]), np.array([4.0, 6.0])
    poisson, kulldorff = (CountStatistic(name, counts=counts, baselines=baselines) for name in ("poisson", "kulldorff"))
    assert poisson.compute_score([0]) == pytest.approx(8 * math.log(2) - 4)
    assert kulldorff.compute_score([0]) == pytest.approx(8 * math.log(2) - 2 * math.log(3))
    assert poisson.compute_score([1]) == kulldorff.compute_score([1]) == kulldorff.compute_score([0, 1]) == 0


def test_flow_has_no_pair_term_at_cycle_origin():
    pair_arrays = np.array([0, 1, 2]), np.array([1, 0], np.int32), np.array([100.0, 1000.0])
    statistic = FlowStatistic(
        terms=AdditiveScoreTerms(np.array([1.0, 2.0]), np.array([10.0, 20.0]), -4.0, *pair_arrays, score_offset=0.5)
    )
    assert statistic.compute_score([0, 1], [0, 1], parse_shape("cycle:2")[0].edges, cycle_origin=0) == 129.5


@pytest.mark.parametrize(("size", "pvalue"), [(1, 0.2), (5, 0.01), (400, 0.1)])
def test_fisher_tail_equals_gamma_log_survival_function(size, pvalue):
    expected = -gamma.logsf(-size * math.log(pvalue), size)
    assert compute_pvalue_score(FISHER_TAIL, np.full(size, pvalue), size, 0.15) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shape", "edits", "code"),
    [("path:4", 0, FISHER), ("ring:4", 1, FISHER), ("path:3..4", 0, FISHER_TAIL), ("path:4", 1, FISHER_TAIL)],
)
def test_fisher_uses_tail_only_if_match_sizes_vary(shape, edits, code):
    assert PValueStatistic("fisher", PVALUES).get_code(parse_shape(shape), edits) == code
