"""The score that port scans, host sweeps and password guessing share: many attempts within a short time.

The log is tiled with windows of several widths. With x the weight of a group's distinct items in a window,

    r = (sum over its strongest windows of (x - habit) ** 4) ** (1 / 4) / max(habit, peer level, minimum level)
    evidence = 4 ln r - ln k, at the best width, and at most about 5 + ln r

The habit is the x that the group itself reaches again and again, throughout the log. The peer level is the k-th largest
peak among comparable groups, beyond which ordinary peaks are taken to have a Pareto tail with exponent 4. The habit
lowers only the significance: the score is the evidence with a habit of 0.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.jit import jit
from oddgraph.cases.ledger import Ledger, RowIndex
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates
from oddgraph.cases.typologies.connections.channels import (
    DAY_SECONDS,
    HABIT_PERIOD_COUNT,
    PERIOD_COUNT,
    limit_evidence,
    measure_resolution,
    measure_span,
)

_TAIL_EXPONENT = 4
_MIN_PEER_RANK, _MAX_PEER_RANK = 3, 11  # ten attackers do not raise the peer level
_HABIT_WINDOW_COUNT = 12  # ten rounds are not a habit
_MIN_HABIT_DAYS, _HABIT_DAY_SHARE = 3, 0.7  # in a log of several days, a round on each working day is a habit
_WIDTH_RATIO, _MAX_WIDTH_COUNT = 4.0, 9
_BURST_GAP_RATIO = 10  # a burst ends at a gap of this many times the upper quartile of the gaps in the peak window
_MIN_BURST_SHARE = 0.2  # of the largest burst's weight, for another to be a round of the same case
_MIN_SLOW_BURST_SHARE = 0.5
_MAX_BURST_COUNT = 50  # more are reported as one period

SchemeBuilder = Callable[[Ledger, list[np.ndarray]], Scheme]  # takes the rows of each round


class Attempts(NamedTuple):
    """The input of `BurstScores`. The first four arrays have an entry for each row."""

    group: np.ndarray  # dense codes of the possible cases
    item: np.ndarray  # codes below the row count. An item belongs to one group, and counts once in a window.
    weight: np.ndarray  # float64; 0 for a row that is no attempt
    is_cumulative: np.ndarray  # whether the row also counts in the window of the whole log, which has no habit
    peer_key: np.ndarray  # (group count,) codes: groups with the same code are comparable
    min_level: float  # the weight in one window that is ordinary in any log


class BurstScores:
    """The `groups` of `attempts` that have enough weight to be a case, and the `evidence` of each."""

    def __init__(self, ledger: Ledger, attempts: Attempts) -> None:
        self._ledger, self._attempts, self._span = ledger, attempts, measure_span(ledger)
        self._resolution = measure_resolution(ledger)
        is_candidate = np.bincount(attempts.group, attempts.weight) > attempts.min_level
        self.groups = np.flatnonzero(is_candidate)
        rows = np.flatnonzero(is_candidate[attempts.group] & (attempts.weight > 0))
        self._index = RowIndex(
            *group_edges_by_node((np.cumsum(is_candidate) - 1)[attempts.group], rows, len(self.groups))
        )
        self._widths = self._select_widths()
        peer_rank = int(np.clip(np.count_nonzero(ledger.pairs.out_degree) // 2, _MIN_PEER_RANK, _MAX_PEER_RANK))

        ratios, habits = [], []  # by width; the second of each pair of ratios ignores the habit
        for peaks, habit in self._measure_windows():
            peer_level = find_ranked_value(peaks[:, 0], attempts.peer_key[self.groups], peer_rank)
            levels = np.stack([habit, np.zeros(len(habit))])
            excess = np.linalg.norm(np.maximum(peaks - levels[..., None], 0), _TAIL_EXPONENT, axis=2)
            ratios.append(excess / np.maximum(np.maximum(levels, peer_level), attempts.min_level))
            habits.append(habit)
        log_ratios = np.log(np.maximum(np.max(ratios, axis=0), 1e-3))
        self.evidence, undiscounted = limit_evidence(_TAIL_EXPONENT * log_ratios - math.log(peer_rank), log_ratios)
        self.routine_discount = undiscounted - self.evidence
        # A group that is notable only without its habit is reported with all of its rounds.
        is_routine = (self.evidence < 0) & (self.routine_discount > 0)
        self._best_widths = np.where(is_routine, *np.argmax(ratios, axis=0)[::-1])
        self._habits = np.array(habits) * ~is_routine

    def get_candidates(self, indices: np.ndarray, build_scheme: SchemeBuilder) -> Candidates:
        """Return the candidates for the `groups` at `indices`."""
        return Candidates(
            self.evidence[indices],
            lambda index: build_scheme(self._ledger, self.find_bursts(indices[index])),
            self.routine_discount[indices],
        )

    def find_bursts(self, index: int) -> list[np.ndarray]:
        """Return the rows of each round of the candidate `index`, the largest first. The rounds do not overlap."""
        rows, width_index, habits = self._index.get_rows(index), self._best_widths[index], self._habits[:, index]
        bursts = self._split_bursts(rows, self._widths[width_index])
        weights = np.array([self._sum_weights(burst) for burst in bursts])
        level = max(_MIN_BURST_SHARE * weights.max(), 2 * habits[width_index], self._attempts.min_level)
        rounds = [bursts[burst_index] for burst_index in np.flatnonzero(weights > level)] or [bursts[weights.argmax()]]
        # A slower round fell apart at the pace of the peak. It must be comparable in size, and exceed the habit.
        remaining, width = np.setdiff1d(rows, np.concatenate(rounds)), self._widths[-2]
        level = max(_MIN_SLOW_BURST_SHARE * weights.max(), self._attempts.min_level)
        for burst in self._split_bursts(remaining, width) if len(remaining) > level else ():
            window_count = 1 + np.ptp(self._ledger.time[burst]) / width
            if self._sum_weights(burst) > max(level, 2 * habits[-2] * window_count):
                rounds.append(burst)
        rounds = _merge_overlaps(rounds)
        if len(rounds) > _MAX_BURST_COUNT:
            return [np.concatenate(rounds)]
        return sorted(rounds, key=self._sum_weights, reverse=True)

    def _split_bursts(self, rows: np.ndarray, width: float) -> list[np.ndarray]:
        """Split `rows` at the gaps that are long compared with those in their heaviest window of `width`."""
        times = self._ledger.time[rows]
        windows = _split_rows(rows, np.diff((times - self._ledger.time[0]) // width) > 0)
        peak = self._select_distinct(max(windows, key=self._sum_weights))
        typical_gap = np.quantile(np.diff(self._ledger.time[peak]), 0.75) if len(peak) > 1 else 0.0
        return _split_rows(rows, np.diff(times) > max(_BURST_GAP_RATIO * typical_gap, 1.5 * self._resolution))

    def _select_distinct(self, rows: np.ndarray) -> np.ndarray:
        """Return the first of `rows` for each item."""
        return rows if len(rows) == 1 else np.sort(rows[np.unique(self._attempts.item[rows], return_index=True)[1]])

    def _sum_weights(self, rows: np.ndarray) -> float:
        return float(self._attempts.weight[self._select_distinct(rows)].sum())

    def _select_widths(self) -> np.ndarray:
        """Return the ascending widths of the windows. The last holds the whole log."""
        min_width, max_width = (1.0, DAY_SECONDS) if self._ledger.graph.has_datetimes else (0.0, math.inf)
        max_width = min(max_width, self._span / PERIOD_COUNT)
        widths = max_width / _WIDTH_RATIO ** np.arange(_MAX_WIDTH_COUNT - 1, -1, -1)
        return np.append(widths[widths >= min(max(min_width, self._resolution), max_width)], 2 * self._span)

    def _measure_windows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each width, the groups' largest weights in a window, in descending order, and their habits."""
        attempts, (offsets, rows) = self._attempts, self._index
        times, items = self._ledger.time[rows] - self._ledger.time[0], attempts.item[rows].astype(np.int32)
        periods = np.minimum(times / self._span * PERIOD_COUNT, PERIOD_COUNT - 1).astype(np.int32)
        habit_count, day_count = _HABIT_WINDOW_COUNT, round(self._span / DAY_SECONDS)
        if self._ledger.graph.has_datetimes and day_count >= _MIN_HABIT_DAYS:
            habit_count = min(habit_count, math.ceil(_HABIT_DAY_SHARE * day_count))
        results, weights = [], attempts.weight[rows]
        for width in self._widths:
            if width > self._span:
                weights = weights * attempts.is_cumulative[rows]
            peaks, period_peaks = (np.zeros((len(self.groups), size)) for size in (_HABIT_WINDOW_COUNT, PERIOD_COUNT))
            last_windows = np.full(len(self._ledger), -1, np.int32)
            windows = (times / width).astype(np.int32)
            _find_peaks(offsets, windows, periods, items, weights, last_windows, peaks, period_peaks)
            window_rank = min(habit_count, math.ceil(self._span / width * HABIT_PERIOD_COUNT / PERIOD_COUNT - 1e-9))
            period_level = np.sort(period_peaks, axis=1)[:, -min(habit_count, HABIT_PERIOD_COUNT)]
            results.append((peaks, np.minimum(peaks[:, window_rank - 1], period_level)))
        return results


def find_ranked_value(values: np.ndarray, keys: np.ndarray, rank: int) -> np.ndarray:
    """Return, for each of `values`, the `rank`-th largest of those with its key, or 0 if there are fewer."""
    offsets, order = group_edges_by_node(keys, np.argsort(-values), int(keys.max(initial=0)) + 1)
    indices = offsets[keys] + rank - 1
    return np.where(indices < offsets[keys + 1], values[order[np.minimum(indices, len(values) - 1)]], 0.0)


def format_burst_clause(burst_count: int, figure: str) -> str:
    """Return the sentence of a template that gives `figure`, a field of `LegText`, for the leg "largest"."""
    if burst_count == 1:
        return ""
    return f" They came in {burst_count} bursts, the largest with {{largest.{figure}}} within {{largest.duration}}."


def _split_rows(rows: np.ndarray, is_boundary: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(is_boundary) + 1)


def _merge_overlaps(bursts: list[np.ndarray]) -> list[np.ndarray]:
    """Return `bursts` in time order, with those whose ranges of rows overlap united."""
    merged: list[np.ndarray] = []
    for burst in sorted(bursts, key=lambda rows: rows[0]):
        merged.append(np.union1d(merged.pop(), burst) if merged and burst[0] < merged[-1][-1] else burst)
    return merged


@jit
def _find_peaks(
    offsets: np.ndarray,
    windows: np.ndarray,
    periods: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    last_windows: np.ndarray,
    peaks: np.ndarray,
    period_peaks: np.ndarray,
) -> None:
    """Sum the weights of the distinct items in each window of each group.

    Args:
        offsets: (group count + 1,) CSR offsets into the next four arrays, which are in time order within a group.
        windows: The window of each row.
        periods: The period of each row.
        items: The item of each row.
        weights: The weight of each row.
        last_windows: For each item, -1. It is overwritten with the last window that counted the item.
        peaks: (group count, any) zeros. Receives each group's largest sums, in descending order.
        period_peaks: (group count, period count) zeros. Receives the largest sum that ends in each period.
    """
    for group in range(len(offsets) - 1):
        total = 0.0
        for index in range(offsets[group], offsets[group + 1]):
            if weights[index] > 0 and last_windows[items[index]] != windows[index]:
                last_windows[items[index]] = windows[index]
                total += weights[index]
            if index + 1 < offsets[group + 1] and windows[index + 1] == windows[index]:
                continue
            period_peaks[group, periods[index]] = max(period_peaks[group, periods[index]], total)
            if total > peaks[group, -1]:
                for rank in range(peaks.shape[1]):
                    if total > peaks[group, rank]:
                        total, peaks[group, rank] = peaks[group, rank], total
            total = 0.0
