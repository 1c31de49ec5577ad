"""The kernels that find the best zone: for counts, in many replicates at once, and for p-values."""

import math

import numpy as np

from oddgraph._core.jit import jit, jit_internal, jit_no_refcount
from oddgraph.evidence.count_scores import BERNOULLI, compute_count_score
from oddgraph.evidence.scores import POISSON, compute_pvalue_score
from oddgraph.hotspots.zones import Zones

STACK_ROWS = 32  # more than the largest of `Zones.rows`
CHAIN_HEAD_LENGTH = 32  # the entries of a chain that `scan_counts` scores; `scan_long_chains` scores the others
FILTER_SLACK = 0.999  # allows for the rounding error of float32


@jit_no_refcount
def scan_counts(
    zones: Zones,
    counts: np.ndarray,
    baselines: np.ndarray,
    parameters: tuple[int, int, float, float],
    min_count: float,
    best_scores: np.ndarray,
    best_entries: np.ndarray,
    stack: np.ndarray,
    baseline_stack: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """Raise each replicate's element of `best_scores` to its best zone's score, and store the zone in `best_entries`.

    A zone has the same baseline in every replicate. So the inner loop, which is vectorised over replicates, only adds a
    count and compares a quadratic upper bound with the best score. Logarithms are computed where the bound is higher.
    Of a chain, it scores only the first `CHAIN_HEAD_LENGTH` entries.

    Args:
        counts: (node count, replicate count) float32 or float64.
        baselines: (node count,) float64. NaN excludes every zone that contains the node.
        parameters: `CountStatistic.score_parameters`.
        min_count: The least count of a zone with a high rate.
        best_scores, best_entries: (replicate count,) float64, at least 0, and int64.
        stack: (`STACK_ROWS` + 1, replicate count) zeros with the dtype of `counts`.
        baseline_stack: (`STACK_ROWS`,) float64 zeros.
    """
    cast, lane_count = counts.dtype.type, counts.shape[1]
    limits, max_score = stack[STACK_ROWS], 0.0  # the square roots of `best_scores`, and the largest of `best_scores`
    for lane in range(lane_count):
        limits[lane], max_score = math.sqrt(best_scores[lane]) * FILTER_SLACK, max(max_score, best_scores[lane])
    for tree in range(len(zones.factors)):
        if stop_flag[0]:
            return
        factor, start, stop = zones.factors[tree], zones.tree_offsets[tree], zones.tree_offsets[tree + 1]
        for entry in range(start, min(stop, start + CHAIN_HEAD_LENGTH) if zones.is_chain else stop):
            node, row, parent_row = zones.nodes[entry], zones.rows[entry], zones.parent_rows[entry]
            baseline = baseline_stack[row] = baseline_stack[parent_row] + baselines[node]
            if math.isnan(baseline):
                if zones.is_chain:
                    break
                continue
            high_curvature, low_curvature = compute_curvatures(baseline, baseline, parameters, max_score / factor)
            high_gain, low_gain = cast(math.sqrt(factor * high_curvature)), cast(-math.sqrt(factor * low_curvature))
            mean, sums, parent_sums, node_counts = cast(baseline), stack[row], stack[parent_row], counts[node]
            has_candidate = False
            for lane in range(lane_count):
                total = sums[lane] = parent_sums[lane] + node_counts[lane]
                has_candidate |= ((total - mean) * high_gain > limits[lane]) | (
                    (total - mean) * low_gain > limits[lane]
                )
            if not (has_candidate and zones.is_zone[entry]):
                continue
            for lane in range(lane_count):
                excess = sums[lane] - mean
                if (excess * high_gain > limits[lane] and sums[lane] >= min_count) or excess * low_gain > limits[lane]:
                    score = factor * compute_count_score(np.float64(sums[lane]), baseline, *parameters)
                    if score > best_scores[lane]:
                        best_scores[lane], best_entries[lane] = score, entry
                        limits[lane], max_score = math.sqrt(score) * FILTER_SLACK, max(max_score, score)


@jit_internal
def compute_curvatures(
    min_baseline: float, max_baseline: float, parameters: tuple[int, int, float, float], max_score: float
) -> tuple[float, float]:
    """Return (h, l) such that a zone scores at most h * d^2 for an excess d, and l * d^2 for a deficit d.

    Each bound holds from `min_baseline` to `max_baseline`, where it is at most `max_score`. The score is a sum over the
    cells of a contingency table. With x = d / e, a cell with the expected count e adds at most e * x^2 / 2 if it has
    the excess, and 1 + x times that if it has the deficit. Then x is at most 1 and sqrt(2 * `max_score` / e).
    """
    code, tail_sign, total_count, total_population = parameters
    # The sums of 1 / e over the cells that move with the zone's count, and against it.
    same, opposite = 1 / min_baseline, 0.0
    if code != POISSON:
        opposite = 1 / abs(total_count - max_baseline)
    if code == BERNOULLI:
        odds = total_count / (total_population - total_count)
        same, opposite = same + odds * opposite, opposite + odds * same
    high = same + opposite * (1 + min(1.0, math.sqrt(2 * max_score * opposite))) if tail_sign >= 0 else 0.0
    low = opposite + same * (1 + min(1.0, math.sqrt(2 * max_score * same))) if tail_sign <= 0 else 0.0
    return high / 2, low / 2


@jit
def scan_pvalues(
    zones: Zones, pvalues: np.ndarray, code: int, alpha_max: float, stop_flag: np.ndarray
) -> tuple[float, int]:
    """Return the best score and its entry, or (0, -1). NaN in the (node count,) `pvalues` excludes a node."""
    stack, sizes = np.empty((STACK_ROWS, len(pvalues)), np.float64), np.zeros(STACK_ROWS, np.int64)  # sorted p-values
    best_score, best_entry = 0.0, -1
    for tree in range(len(zones.factors)):
        if stop_flag[0]:
            break
        for entry in range(zones.tree_offsets[tree], zones.tree_offsets[tree + 1]):
            pvalue, row, parent_row = pvalues[zones.nodes[entry]], zones.rows[entry], zones.parent_rows[entry]
            size = sizes[parent_row]
            if size < 0 or math.isnan(pvalue):
                sizes[row] = -1
                continue
            sizes[row], position = size + 1, 0
            for index in range(size):
                is_lower = stack[parent_row, index] < pvalue
                stack[row, index + 1 - is_lower] = stack[parent_row, index]
                position += is_lower
            stack[row, position] = pvalue
            if zones.is_zone[entry]:
                score = zones.factors[tree] * compute_pvalue_score(code, stack[row], size + 1, alpha_max)
                if score > best_score:
                    best_score, best_entry = score, entry
    return best_score, best_entry
