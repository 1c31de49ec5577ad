"""One kernel for every count statistic and tail, each a function of a node set's total count and total baseline."""

import math

from oddgraph._core.jit import jit, jit_internal
from oddgraph.evidence.scores import NONE, POISSON

BERNOULLI = NONE + 1  # continues the statistic codes of `scores`
TAIL_SIGNS = {"high": 1, "low": -1, "both": 0}  # the sign of count - baseline that each tail scores; 0 for either
_MIN_RELATIVE_DIFFERENCE = 1e-7  # a count that is closer to its baseline differs from it only by rounding error


@jit
def compute_count_score(
    count: float, baseline: float, code: int, tail_sign: int, total_count: float, total_population: float
) -> float:
    """Return the log likelihood ratio of `count` against `baseline`, or 0 if it is not in the tail `tail_sign`.

    The last four arguments are `CountStatistic.score_parameters`. The score is convex in (`count`, `baseline`).

    Args:
        count, baseline: The sums over the node set. Except for POISSON, all baselines sum to `total_count`.
        code: POISSON, KULLDORFF or BERNOULLI.
        tail_sign: A value of `TAIL_SIGNS`.
        total_count: The count of the whole graph. POISSON ignores it.
        total_population: The cases and controls of the whole graph. Only BERNOULLI reads it.
    """
    excess = count - baseline
    if baseline <= 0 or excess * tail_sign < 0 or abs(excess) <= baseline * _MIN_RELATIVE_DIFFERENCE:
        return 0.0
    score = _compute_cell_term(excess, baseline)
    if code == POISSON:
        return score - excess
    score += _compute_cell_term(-excess, total_count - baseline)
    if code == BERNOULLI:
        controls_per_case = total_population / total_count - 1
        score += _compute_cell_term(-excess, baseline * controls_per_case)
        score += _compute_cell_term(excess, (total_count - baseline) * controls_per_case)
    return max(score, 0.0)


@jit_internal
def _compute_cell_term(excess: float, expected: float) -> float:
    """Return observed * ln(observed / `expected`) for observed = `expected` + `excess`, or 0 if either is 0."""
    observed = expected + excess
    return observed * math.log1p(excess / expected) if expected > 0 and observed > 1e-12 * expected else 0.0
