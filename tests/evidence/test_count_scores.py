"""`compute_count_score` against the log likelihoods of SciPy's distributions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, poisson

from oddgraph.evidence.base import make_count_statistic
from oddgraph.evidence.statistics import make_bernoulli_statistic

POPULATIONS = np.array([10.0, 25.0, 65.0])


@pytest.mark.parametrize("name", ["poisson", "kulldorff", "bernoulli"])
@pytest.mark.parametrize("tail", ["high", "low", "both"])
@pytest.mark.parametrize("counts", [(0, 9, 20), (1, 9, 20), (7, 3, 9), (10, 3, 9), (6, 0, 0)])
def test_score_is_the_log_likelihood_ratio(name, tail, counts):
    counts = np.array(counts, float)
    cells, sizes = np.array([counts[0], counts[1:].sum()]), np.array([10, 90])
    if name == "bernoulli":
        statistic = make_bernoulli_statistic(counts, POPULATIONS, tail)
        ratios = binom.logpmf(cells, sizes, cells / sizes) - binom.logpmf(cells, sizes, cells.sum() / 100)
    else:
        statistic = replace(make_count_statistic(name, counts, POPULATIONS / 4), tail=tail)
        baselines = sizes * (cells.sum() / 100 if name == "kulldorff" else 0.25)
        ratios = (poisson.logpmf(cells, cells) - poisson.logpmf(cells, baselines))[: 1 if name == "poisson" else 2]
    is_in_tail = tail in ("both", "high" if counts[0] > statistic.baselines[0] else "low")
    assert statistic.compute_score([0]) == pytest.approx(ratios.sum() * is_in_tail)
