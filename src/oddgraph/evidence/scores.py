"""The formulas of the scan statistics, as kernels that the search methods call.

Berk-Jones and Higher Criticism read p-values, and the two count statistics read a total count and baseline, as in
section 2 of Zhang et al., "AnomalyMaxQ" (arXiv 2108.07405). All four are 0 at or below expectation.
"""

import math

import numpy as np

from oddgraph._core.jit import jit

# The statistic codes, by which kernels select a formula.
BERK_JONES, HIGHER_CRITICISM, FISHER, FISHER_TAIL, POISSON, KULLDORFF, FLOW, NONE = range(8)
_MIN_EXCESS_RATIO = 1 + 1e-7  # a count with a lower ratio to its baseline exceeds it only by rounding error
_MIN_TAIL_SCORE = 1e-6  # a lower score is dominated by rounding error


@jit
def compute_pvalue_score(code: int, sorted_pvalues: np.ndarray, size: int, alpha_max: float) -> float:
    """Score ``sorted_pvalues[:size]`` (float64, ascending, above 0) with the statistic `code`.

    Lowering a p-value never lowers the score, which the searches' upper bounds rely on. `FISHER_TAIL` is -ln of the
    p-value of Fisher's sum. Berk-Jones and Higher Criticism maximise over significance levels up to `alpha_max`.
    """
    if code in (FISHER, FISHER_TAIL):
        total = 0.0
        for rank in range(size):
            total -= math.log(sorted_pvalues[rank])
        if code == FISHER:
            return total
        # The tail of a Gamma(size) variable is exp(-total) times the first `size` terms of the series of exp(total).
        term, series, log_scale = 1.0, 1.0, 0.0
        for power in range(1, size):
            term *= total / power
            series += term
            if series > 1e100:
                term, series, log_scale = term / series, 1.0, log_scale + math.log(series)
        tail_score = total - log_scale - math.log(series)
        return tail_score if tail_score > _MIN_TAIL_SCORE else 0.0

    # Between two p-values the number at or below a level is constant, so the best level is one of the p-values.
    best_score = 0.0
    for rank in range(size):
        level, significant_count = sorted_pvalues[rank], rank + 1
        if level > alpha_max:
            break
        if significant_count <= size * level:
            continue
        if code == HIGHER_CRITICISM:
            value = (significant_count - size * level) / math.sqrt(size * level * (1 - level))
        else:
            value = significant_count * math.log(significant_count / (size * level))
            if significant_count < size:
                value += (size - significant_count) * math.log((size - significant_count) / (size * (1 - level)))
        best_score = max(best_score, value)
    return best_score


@jit
def compute_poisson_score(count: float, baseline: float) -> float:
    """Return the expectation-based Poisson log likelihood ratio of `count` against a positive `baseline`."""
    excess = count - baseline
    return count * math.log1p(excess / baseline) - excess if count > baseline * _MIN_EXCESS_RATIO else 0.0


@jit
def compute_kulldorff_score(count: float, baseline: float, total_count: float) -> float:
    """Return Kulldorff's log likelihood ratio of `count` against `baseline`. All baselines sum to `total_count`."""
    if count <= baseline * _MIN_EXCESS_RATIO:
        return 0.0
    outside_count = total_count - count
    inside_term = count * math.log1p((count - baseline) / baseline)
    return (
        inside_term + outside_count * math.log1p((baseline - count) / (total_count - baseline))
        if outside_count > 1e-12 * total_count
        else inside_term
    )
