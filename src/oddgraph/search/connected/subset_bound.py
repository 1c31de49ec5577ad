"""An upper bound that ignores connectivity: the best subset is a prefix of one order of the nodes.

This is linear-time subset scanning (Neill, "Fast subset scan for spatial pattern detection", 2012). The order is by
p-value, or by the ratio of count to baseline.
"""

import math

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.evidence.scores import FISHER, FISHER_TAIL, HIGHER_CRITICISM
from oddgraph.search.connected.problem import Problem, compute_grade_score, has_pvalues, is_graded
from oddgraph.search.connected.state import FREE, INCLUDED


def sort_by_priority(problem: Problem) -> np.ndarray:
    """Return the order of the nodes for `compute_subset_bound`."""
    if has_pvalues(problem):
        return np.arange(len(problem.values))
    return np.argsort(-problem.values / np.maximum(problem.baselines, 1e-200))


@jit_no_refcount
def compute_subset_bound(problem: Problem, order: np.ndarray, status: np.ndarray) -> float:
    """Bound the statistic, without the penalty, of the sets of all included nodes and any free nodes."""
    if not has_pvalues(problem):
        return _compute_count_bound(problem, order, status)
    code = problem.score_parameters[0]
    if code in (FISHER, FISHER_TAIL):
        return _compute_fisher_bound(problem, status)
    other_count = 0  # of the included nodes that are significant at no level
    for node in order:
        other_count += status[node] == INCLUDED and problem.values[node] > problem.alpha_max
    bound, count, log_sum = 0.0, 0, 0.0
    for node in order:
        level = problem.values[node]
        if level > problem.alpha_max or count + other_count == problem.limits.max_size:
            break
        if status[node]:
            count, log_sum = count + 1, log_sum + math.log(level)
            size = count + other_count
            if code == HIGHER_CRITICISM:
                score = (count - size * level) / math.sqrt(size * level * (1 - level)) if level < 1 else 0.0
            else:
                score = count * math.log(count / (size * level))
                if other_count:
                    score += min(
                        other_count * math.log(other_count / (size * (1 - problem.alpha_max))),
                        count * math.log(size / count),
                    )
                score += compute_grade_score(count, log_sum, level) if is_graded(problem) else 0.0
            bound = max(bound, score)
    return bound


@jit_internal
def _compute_count_bound(problem: Problem, order: np.ndarray, status: np.ndarray) -> float:
    """Return the best score of the included nodes with a prefix, or for the low tail a suffix, of the free ones."""
    included_count = included_baseline = 0.0
    for node in order:
        if status[node] == INCLUDED:
            included_count += problem.values[node]
            included_baseline += problem.baselines[node]
    bound = compute_count_score(included_count, included_baseline, *problem.score_parameters)
    for sign in (1, -1):
        count, baseline = included_count, included_baseline
        for index in range(len(order) if sign != -problem.score_parameters[1] else 0):
            node = order[index if sign > 0 else -1 - index]
            if status[node] == FREE:
                count, baseline = count + problem.values[node], baseline + problem.baselines[node]
                bound = max(bound, compute_count_score(count, baseline, *problem.score_parameters))
    return bound


@jit_internal
def _compute_fisher_bound(problem: Problem, status: np.ndarray) -> float:
    """Bound Fisher's sum, or -ln of its tail, which is at most -ln of the tail's largest Poisson term."""
    size, total = 0, 0.0
    for node in range(len(status)):
        if status[node] == INCLUDED:
            size, total = size + 1, total - math.log(problem.values[node])
    bound = _bound_gamma_tail(size, total)
    for node in range(len(status)):
        if status[node] == FREE and size < problem.limits.max_size:
            size, total = size + 1, total - math.log(problem.values[node])
            bound = max(bound, _bound_gamma_tail(size, total))
    return total if problem.score_parameters[0] == FISHER else bound


@jit_internal
def _bound_gamma_tail(size: int, total: float) -> float:
    power = min(size - 1, int(total))
    return total - power * math.log(total) + math.lgamma(power + 1) if power > 0 else total
