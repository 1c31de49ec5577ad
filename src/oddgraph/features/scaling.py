"""A rank-based normal transform, which maps columns of any unit and skew to z-scores within peer groups.

A value's *normal score* is ``r = ndtri(mid-rank / count)`` in its group. It is invariant to units and skew, but
ignores magnitude: the maximum of 10,000 values scores 3.9 however far it is from the rest, and if a tenth of the values
are outliers, most of those score below 2. So the distance from the median is also measured in robust standard
deviations, on a linear axis (``a``) and on an asinh axis (``b``). Above the median, and symmetrically below it::

    score = max(min(r, max(max(a, b) + 0.5, _MIN_RANK_SCORE_CAP)), 2 * asinh(min(a, b) / 2))

The cap on ``r`` keeps the top of a uniform range from being an outlier. It is not applied if half or more of the values
equal the median. Each column of each group is stored as a piecewise linear table, so that a later graph is transformed
identically.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from oddgraph._core import model_record
from oddgraph._core.jit import jit
from oddgraph._core.resources import map_blocks

MAX_ABS_SCORE = 8.0
_MIN_RANK_SCORE_CAP = 3.0
_PSEUDO_COUNT = 5  # observations of median + 1 that are added to the sample of a count column
_SPREAD_SAMPLE_SIZE = 2000
_KNOT_COUNT = 64  # the steps of the binary search in `_interpolate_scores` depend on it
_MEDIAN_KNOT = _KNOT_COUNT // 2
_MAX_ABS_VALUE = 1e37  # replaces infinity, so that differences fit in float32
_ROWS_PER_BLOCK = 4096
_COLUMNS_PER_SORT = 16


@model_record("knots", "scores", "out_of_range_scores")
@dataclass(frozen=True, eq=False)
class NormalScoreTransform:
    """A piecewise linear map from values to z-scores, for each peer group and column."""

    knots: np.ndarray  # (groups, columns, _KNOT_COUNT) float32, non-decreasing; NaN if the group had no value
    scores: np.ndarray  # the score at each knot; same shape and dtype
    out_of_range_scores: np.ndarray  # (groups, columns) float32: the score of a value just beyond the fitted range

    @classmethod
    def fit(
        cls, values: np.ndarray, members: Sequence[np.ndarray], min_log_std: float = 0.0, is_count: Sequence[bool] = ()
    ) -> Self:
        """Estimate the transform.

        Args:
            values: (nodes, columns), NaN where missing.
            members: The node indices of each group.
            min_log_std: The minimum standard deviation on the asinh axis.
            is_count: For each column, whether it is a count. Counts have bounded skew, and use only the linear axis.
        """
        out_of_range_scores = np.zeros((len(members), values.shape[1]), np.float32)
        knots, scores = np.full((2, *out_of_range_scores.shape, _KNOT_COUNT), np.nan, np.float32)
        for group, nodes in enumerate(members):
            sorted_columns = (
                sorted_values
                for start in range(0, values.shape[1], _COLUMNS_PER_SORT)
                for sorted_values in _sort_columns(values[:, start : start + _COLUMNS_PER_SORT], nodes)
            )
            for column, sorted_values in enumerate(sorted_columns):
                if value_count := int(np.searchsorted(sorted_values, np.float32(np.nan))):
                    knots[group, column], scores[group, column] = _fit_knots(
                        sorted_values[:value_count], min_log_std, bool(is_count) and is_count[column]
                    )
                    out_of_range_scores[group, column] = -ndtri(0.5 / (value_count + 1))
        return cls(knots, scores, out_of_range_scores)

    def write_scores(
        self,
        values: np.ndarray,
        groups: np.ndarray,
        output: np.ndarray,
        column_offset: int = 0,
        columns: np.ndarray | slice = slice(None),
    ) -> None:
        """Write the scores of ``values[:, columns]`` to the float32 `output`, from its column `column_offset` on.

        `groups` is each node's int32 peer group. A missing value scores 0.
        """

        def transform_block(start: int, stop: int) -> None:
            block = _clip_to_float32(values[start:stop, columns])
            tables = self.knots, self.scores, self.out_of_range_scores
            _interpolate_scores(block, groups[start:stop], *tables, output[start:stop], column_offset)

        if self.knots.size:
            map_blocks(transform_block, len(values), _ROWS_PER_BLOCK)

    def select_columns(self, columns: np.ndarray) -> Self:
        return type(self)(*(table.take(columns, axis=1) for table in vars(self).values()))

    @property
    def quantiles(self) -> np.ndarray:
        """(groups, columns, 3): the knots nearest to percentiles 1, 50 and 99."""
        steps = np.minimum(ndtri(0.99) / np.maximum(self.out_of_range_scores, 1) * _MEDIAN_KNOT, _MEDIAN_KNOT - 1)
        indices = _MEDIAN_KNOT + steps.round().astype(np.int64)[:, :, None] * np.array([-1, 0, 1])
        return np.take_along_axis(self.knots, indices, axis=2)


def _clip_to_float32(values: np.ndarray) -> np.ndarray:
    floats = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    return np.ascontiguousarray(floats.clip(-_MAX_ABS_VALUE, _MAX_ABS_VALUE), np.float32)


def _sort_columns(values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return (columns, len(nodes)) float32: the columns of ``values[nodes]``, each ascending with NaN last."""
    output = np.empty((values.shape[1], len(nodes)), np.float32)

    def transpose_block(start: int, stop: int) -> None:
        block = values[nodes[start:stop]] if len(nodes) < len(values) else values[start:stop]
        output[:, start:stop] = _clip_to_float32(block).T

    map_blocks(transpose_block, len(nodes), _ROWS_PER_BLOCK)
    map_blocks(lambda start, stop: output[start:stop].sort(), len(output), max(1, 2**20 // max(len(nodes), 1)))
    return output


def _fit_knots(sorted_values: np.ndarray, min_log_std: float, is_count: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return knots evenly spaced in normal score, from the minimum via the median to the maximum, and their scores."""
    count = len(sorted_values)
    steps = np.arange(_KNOT_COUNT) - _MEDIAN_KNOT
    probabilities = ndtr(-ndtri(0.5 / count) * steps / np.where(steps < 0, _MEDIAN_KNOT, _MEDIAN_KNOT - 1))
    knots = sorted_values[(probabilities * count).astype(np.int64)]
    rank_scores = ndtri((sorted_values.searchsorted(knots) + sorted_values.searchsorted(knots, "right")) / (2 * count))

    sample = sorted_values[:: count // _SPREAD_SAMPLE_SIZE + 1].astype(np.float64)
    knots = knots.astype(np.float64)
    median = knots[_MEDIAN_KNOT]
    if is_count:
        # Without the pseudo-counts, a few counts that differ from the median would determine their own spread.
        distances = _compute_robust_distances(knots, np.r_[sample, [median + 1] * _PSEUDO_COUNT], min_std=1.0)
    else:
        magnitudes = np.sort(np.abs(sample[sample != 0]))
        asinh_scale = magnitudes[len(magnitudes) // 10] if len(magnitudes) else 1.0
        linear = _compute_robust_distances(knots, sample, min_std=0.0)
        logarithmic = _compute_robust_distances(
            np.arcsinh(knots / asinh_scale), np.arcsinh(sample / asinh_scale), min_log_std
        )
        distances = np.minimum(linear, logarithmic)
        if np.mean(sample == median) < 0.5:
            cap = np.maximum(np.maximum(linear, logarithmic) + 0.5, _MIN_RANK_SCORE_CAP)
            rank_scores = rank_scores.clip(-cap, cap)
    distance_scores = 2 * np.arcsinh(distances / 2)
    tail_scores = [np.maximum(rank_scores, distance_scores), np.minimum(rank_scores, -distance_scores)]
    return knots, np.select([knots > median, knots < median], tail_scores, rank_scores)


def _compute_robust_distances(knots: np.ndarray, sample: np.ndarray, min_std: float) -> np.ndarray:
    """Return each knot's distance from the median knot in standard deviations.

    The standard deviation is estimated from the 0.6 quantile of the non-zero absolute deviations in `sample`.
    """
    median = knots[_MEDIAN_KNOT]
    deviations = np.sort(np.abs(sample[sample != median] - median))
    std = deviations[(len(deviations) - 1) * 6 // 10] / ndtri(0.8) if len(deviations) else np.inf
    return np.abs(knots - median) / max(std, min_std)


@jit
def _interpolate_scores(
    values: np.ndarray,
    groups: np.ndarray,
    knots: np.ndarray,
    scores: np.ndarray,
    out_of_range_scores: np.ndarray,
    output: np.ndarray,
    column_offset: int,
) -> None:
    """Interpolate linearly between the knots, and extrapolate logarithmically beyond them. NaN scores 0.

    Args:
        values: (nodes, columns) float32, finite or NaN.
        groups: (nodes,) int32 indices into the first axis of the tables.
        knots, scores, out_of_range_scores: The tables of `NormalScoreTransform`.
        output: (nodes, at least column_offset + columns) float32. Receives scores clipped to `MAX_ABS_SCORE`.
        column_offset: The column of `output` that corresponds to column 0 of `values`.
    """
    for node, group in enumerate(groups):
        for column in range(values.shape[1]):
            value, score = values[node, column], 0.0
            minimum, maximum = knots[group, column, 0], knots[group, column, _KNOT_COUNT - 1]
            if minimum <= value < maximum:
                # A branch-free binary search for the last knot <= value. Unsigned indices need no wraparound check.
                left = np.uint64(0)
                for step in (32, 16, 8, 4, 2, 1):
                    left += np.uint64(step) * np.uint64(knots[group, column, left + np.uint64(step)] <= value)
                right = left + np.uint64(1)
                left_knot, left_score = knots[group, column, left], scores[group, column, left]
                weight = (value - left_knot) / (knots[group, column, right] - left_knot)
                score = left_score + weight * (scores[group, column, right] - left_score)
            elif value == maximum:
                score = scores[group, column, _KNOT_COUNT - 1]
            elif value > maximum or value < minimum:
                half_range = (maximum - minimum) / 2 if maximum > minimum else max(abs(minimum), 1.0)
                excess = np.log1p(max(value - maximum, minimum - value) / half_range)
                if value > maximum:
                    score = max(scores[group, column, _KNOT_COUNT - 1], out_of_range_scores[group, column]) + excess
                else:
                    score = min(scores[group, column, 0], -out_of_range_scores[group, column]) - excess
            output[node, column_offset + column] = min(max(score, -MAX_ABS_SCORE), MAX_ABS_SCORE)
