"""Splits the question "does a set score more than the incumbent?" into subproblems with a linear score.

Every set that scores more exceeds the threshold of at least one subproblem. Each subproblem is a function of the
incumbent's score, so that it can be rebuilt when that rises. It returns None if it has no set.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from oddgraph.evidence.count_scores import BERNOULLI, compute_count_score
from oddgraph.evidence.scores import FISHER, FISHER_TAIL, compute_pvalue_score
from oddgraph.search.connected.problem import Problem, has_pvalues
from oddgraph.search.connected.state import Relaxation

Subproblem = Callable[[float], Relaxation | None]

_BASELINE_RATIO = 1.25  # of the ends of a chord; it then admits sets that score up to 0.3% below the incumbent
_FIRST_SIZE_LIMIT = 12
_BISECTION_STEPS = 48
_ROUNDING_TOLERANCE = 1e-12


def generate_subproblems(problem: Problem) -> Iterator[Subproblem]:
    """Yield the subproblems of `problem`, which has a usable node."""
    min_size, max_size = problem.limits.min_size, problem.limits.max_size
    if problem.limits.is_penalised:
        yield lambda _: Relaxation(-np.arange(len(problem.values), dtype=float), -math.inf, max_size)
    elif not has_pvalues(problem):
        # Smaller sizes come first, so that a search that is stopped has found what one with a smaller limit proves.
        first_size = max_size if max_size == len(problem.values) else min(max(min_size, _FIRST_SIZE_LIMIT), max_size)
        for size in range(first_size, max_size + 1):
            yield from generate_chords(problem, size)
    elif problem.score_parameters[0] in (FISHER, FISHER_TAIL):
        yield from (partial(_build_fisher_sum, problem, size) for size in range(min_size, max_size + 1))
    else:
        for size in range(min_size, max_size + 1):
            yield from (partial(_build_level_count, problem, size, count) for count in range(1, size + 1))


def generate_chords(problem: Problem, max_size: int) -> Iterator[Callable[[float], Relaxation]]:
    """Yield the subproblems of a count statistic for up to `max_size` nodes, one for each range of the baseline."""
    baselines = np.sort(problem.baselines[problem.is_usable & (problem.baselines > 0)])
    if len(baselines):
        low, high = baselines[0], max(baselines[-max_size:].sum(), baselines[0] * 1.001)
        grid = np.geomspace(low, high, math.ceil(math.log(high / low, _BASELINE_RATIO)) + 1).tolist()
        for sign in (1, -1) if problem.score_parameters[1] == 0 else problem.score_parameters[1:2]:
            yield from (partial(_build_chord, problem, max_size, sign, *ends) for ends in pairwise(grid))


def _bisect_score(compute_score: Callable[[float], float], start: float, stop: float, incumbent: float) -> float:
    """Return the value nearest to `stop` whose score is at most `incumbent`. The score rises from `start` to `stop`."""
    if compute_score(stop) <= incumbent:
        return stop
    for _ in range(_BISECTION_STEPS):
        middle = (start + stop) / 2
        start, stop = (middle, stop) if compute_score(middle) <= incumbent else (start, middle)
    return start


def _build_chord(problem: Problem, max_size: int, sign: int, low: float, high: float, incumbent: float) -> Relaxation:
    """Return the subproblem of the sets with a baseline from `low` to `high`, in the high (`sign` 1) or low tail.

    The score is convex, so the (baseline, count) points that score at most `incumbent` form a convex region. A better
    set is outside it, and so beyond the chord between the region's boundary points at `low` and `high`.
    """
    low_count, high_count = (_find_boundary_count(problem, sign, baseline, incumbent) for baseline in (low, high))
    slope = (high_count - low_count) / (high - low)
    threshold = sign * (low_count - slope * low) + _ROUNDING_TOLERANCE * high_count
    return Relaxation(sign * (problem.values - slope * problem.baselines), threshold, max_size)


def _find_boundary_count(problem: Problem, sign: int, baseline: float, incumbent: float) -> float:
    """Return the highest (`sign` 1) or lowest possible count that scores at most `incumbent` with `baseline`."""
    code, _, total_count, total_population = parameters = problem.score_parameters
    min_count, max_count = 0.0, total_count
    if code == BERNOULLI:
        population = baseline * total_population / total_count
        min_count, max_count = max(population - (total_population - total_count), 0.0), min(population, total_count)
    start, stop = min(baseline, max_count) if sign > 0 else baseline, max_count if sign > 0 else min_count
    return _bisect_score(lambda count: compute_count_score(count, baseline, *parameters), start, stop, incumbent)


def _build_fisher_sum(problem: Problem, size: int, incumbent: float) -> Relaxation:
    """Return the subproblem of the sets of `size` nodes, whose score rises with the sum of -ln p."""
    code, scores = problem.score_parameters[0], -np.log(problem.values)

    def compute_score(mean: float) -> float:
        return compute_pvalue_score(code, np.full(size, math.exp(-mean)), size, 1.0)

    threshold = size * _bisect_score(compute_score, 0.0, float(scores[0]) + 1, incumbent) if incumbent >= 0 else -1.0
    return Relaxation(scores, threshold, size)


def _build_level_count(problem: Problem, size: int, count: int, incumbent: float) -> Relaxation | None:
    """Return the subproblem of the sets of `size` nodes with `count` p-values low enough to beat `incumbent`."""
    node_count = _count_significant_nodes(problem, size, count, incumbent)
    if node_count < count or (
        count > 1 and _count_significant_nodes(problem, size, count - 1, incumbent) == node_count
    ):
        return None  # in the second case, the previous subproblem contained this one
    return Relaxation((np.arange(len(problem.values)) < node_count).astype(float), count - 0.5, size)


def _count_significant_nodes(problem: Problem, size: int, count: int, incumbent: float) -> int:
    """Return how many nodes have a p-value that, as the level of `count` of `size` nodes, beats `incumbent`."""
    pvalues = np.full(size, math.inf)

    def is_too_large(level: float) -> bool:
        pvalues[:count] = level
        return compute_pvalue_score(problem.score_parameters[0], pvalues, size, problem.alpha_max) <= incumbent

    return bisect_left(problem.values, True, key=is_too_large)
