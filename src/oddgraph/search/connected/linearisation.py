"""Node scores whose sum over a set approximates the statistic.

With its parameters fixed (a relative risk, or a significance level and the share of p-values below it), each statistic
is a sum over nodes, on the scale of a log likelihood ratio. The statistic is the maximum over those parameters.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.evidence.scores import FISHER, FISHER_TAIL, HIGHER_CRITICISM
from oddgraph.search.connected.problem import Problem, has_pvalues, is_graded

_START_COUNT = 5
_MAX_START_FRACTION = 0.4  # of the nodes, in the largest set that initial parameters are fitted to
_INITIAL_SIGNIFICANT_SHARE = 0.8
_SHRINKAGE = 0.01  # moves a count towards its baseline, since the gradient is infinite at the limits of its range


class LinearScore(NamedTuple):
    """A node scores ``slope * evidence + intercept * baseline``.

    The evidence is its count, or 1 if its p-value is at most `level`. In the latter case it also scores
    ``log_slope * ln(level / p)``.
    """

    slope: float
    intercept: float
    level: float = 1.0
    log_slope: float = 0.0

    def score_nodes(self, problem: Problem) -> np.ndarray:
        if not has_pvalues(problem):
            return self.slope * problem.values + self.intercept * problem.baselines
        scores = np.full(len(problem.values), self.intercept)
        significant = problem.values[: problem.values.searchsorted(self.level, "right")]
        scores[: len(significant)] += self.slope + self.log_slope * np.log(self.level / significant)
        return scores


def fit_linear_score(problem: Problem, nodes: np.ndarray, max_share: float = 1.0) -> LinearScore | None:
    """Return the linear score with the parameters that are best for the ascending `nodes`, or None if they score 0.

    `max_share` caps the fitted share of significant p-values.
    """
    code, values = problem.score_parameters[0], problem.values[nodes]
    if not has_pvalues(problem):
        return _compute_gradient(problem, float(values.sum()), float(problem.baselines[nodes].sum()))
    if code in (FISHER, FISHER_TAIL):
        mean = float(-np.log(values).mean())
        return LinearScore(0.0, -math.log(mean), 1.0, 1 - 1 / mean) if mean > 1 else None
    levels = values[: np.searchsorted(values, problem.alpha_max, "right")]
    shares = np.minimum((np.arange(len(levels)) + 1.5) / (len(nodes) + 1), max_share)  # smoothed, so below 1
    means = np.ones(len(levels))  # of ln(level / p) over the p-values up to each level, and at least 1
    if is_graded(problem):
        means = np.maximum(np.log(levels) - np.cumsum(np.log(levels)) / np.arange(1, len(levels) + 1), 1)
    levels, shares, means = (array[shares > levels] for array in (levels, shares, means))
    if not len(levels):
        return None
    if code == HIGHER_CRITICISM:
        slopes = (shares - levels) / (levels * (1 - levels))
        intercepts = -slopes * (shares + levels) / 2
    else:
        intercepts = np.log((1 - shares) / (1 - levels))
        slopes = np.log(shares / levels) - intercepts - np.log(means)
    best = np.argmax((slopes + means - 1) * shares + intercepts) if max_share == 1 else -1
    return LinearScore(float(slopes[best]), float(intercepts[best]), float(levels[best]), float(1 - 1 / means[best]))


def _compute_gradient(problem: Problem, count: float, baseline: float) -> LinearScore | None:
    """Return the gradient of the count statistic, by central differences."""
    count += _SHRINKAGE * (baseline - count)
    step, parameters = 1e-3 * _SHRINKAGE * min(abs(count - baseline), baseline), problem.score_parameters
    if compute_count_score(count, baseline, *parameters) <= 0:
        return None
    slope, intercept = (
        compute_count_score(count + count_step, baseline + baseline_step, *parameters)
        - compute_count_score(count - count_step, baseline - baseline_step, *parameters)
        for count_step, baseline_step in ((step, 0.0), (0.0, step))
    )
    return LinearScore(slope / (2 * step), intercept / (2 * step))


def list_initial_scores(problem: Problem) -> list[LinearScore]:
    """Return linear scores from weak to strong effects, fitted to ever fewer of the most anomalous usable nodes."""
    usable = np.flatnonzero(problem.is_usable)
    groups = [usable]
    if problem.score_parameters[1] == 0:
        is_high = problem.values[usable] > problem.baselines[usable]
        groups = [usable[is_high], usable[~is_high]]
    max_size = max(_MAX_START_FRACTION * len(usable), 1)
    sizes = [round(max_size ** (1 - index / _START_COUNT)) for index in range(_START_COUNT)]
    fits = (
        fit_linear_score(problem, group[:size], _INITIAL_SIGNIFICANT_SHARE)
        for group in groups
        if len(group)
        for size in sizes
    )
    return [fit for fit in dict.fromkeys(fits) if fit is not None]
