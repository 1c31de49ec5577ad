"""Finds the bursts in groups of timed items, such as one account's payments within a range of amounts.

The null model draws a group's size d from P, the distribution of that size over all accounts, and its times uniformly
on a clock from 0 to 1. The alternative adds k >= 3 items within a window whose width is log-uniform. If k consecutive
items span the width w, their Bayes factor is

    P(d - k) / P(d) / C(d, k) * 3 / (k * (k + 1)) * time ratio * exp(weights)
    time ratio = max(s, (1 - s) * w ** (1 - k) / (k * (k - 1) * ln(1 / min_width)))

in which the factors are the group's size, the choice of the items, the prior of k, the times, and the items' own
evidence. With the probability s a scheme is slow, and its times say nothing. The best window is the first *round*,
unless it scores higher in parts. Further rounds are taken greedily from the rest, and the factors multiply.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import as_contiguous_array, group_edges_by_node
from oddgraph._core.jit import jit, jit_internal

MIN_BURST_SIZE = 3
MAX_ROUND_COUNT = 64
_MIN_ROUND_LOG_RATIO = 2.0  # of each round after the first
_SLOW_PROBABILITY = 0.1
_MIN_SPLIT_GAP_RATIO = 0.5  # to a window's longest gap, of a gap that can separate two rounds
# In a large group, a window stops growing once it is no denser than the group's mean times `_MIN_EXCESS`.
_MIN_PRUNED_SIZE, _MIN_PRUNED_LENGTH, _MIN_EXCESS = 32, 4, 1.5
_LENGTH_STEP_DIVISOR = 6  # long windows grow by this fraction, which keeps the time near-linear at hubs


class Items(NamedTuple):
    """Parallel arrays with an entry for each item, in time order."""

    group: np.ndarray  # integers in [0, group count)
    clock: np.ndarray  # float64: the midpoint of the item's timestamp
    resolution: np.ndarray  # float64: the width of that timestamp
    weight: np.ndarray  # float64: the log likelihood ratio that the item is in a scheme, apart from its time


class Bursts(NamedTuple):
    log_ratio: np.ndarray  # (group count,) float64: ln of the Bayes factor of all rounds; -inf without a burst
    offsets: np.ndarray  # (group count + 1,) CSR offsets into the next two arrays
    items: np.ndarray  # the item indices of the groups that are large enough for a burst, by group and then time
    rounds: np.ndarray  # int8: the round of each of `items`, from 0 in the order of selection; -1 outside all rounds

    def get_rounds(self, group: int) -> list[np.ndarray]:
        """Return the item indices of each round of `group`."""
        span = slice(self.offsets[group], self.offsets[group + 1])
        items, rounds = self.items[span], self.rounds[span]
        return [items[rounds == index] for index in range(rounds.max(initial=-1) + 1)]


def find_bursts(items: Items, sizes: np.ndarray, strata: np.ndarray, account_count: int, min_width: float) -> Bursts:
    """Return the bursts of each group.

    Args:
        items: The items that can be in a burst.
        sizes: (group count,) d for each group, at least its number of `items`.
        strata: (group count,) integer codes. P is estimated by stratum, in which an account has at most one group.
        account_count: The number of accounts, including those without a group.
        min_width: A window on the clock counts as at least this wide.
    """
    eligible = np.flatnonzero((sizes >= MIN_BURST_SIZE)[items.group])
    offsets, order = group_edges_by_node(items.group, eligible, len(sizes))
    size_bins, log_probabilities = _estimate_size_distributions(sizes, strata, account_count)
    log_ratio, rounds = np.full(len(sizes), -np.inf), np.full(len(order), -1, np.int8)
    clock, half_resolution = items.clock[order], items.resolution[order] / 2
    counts = np.maximum(np.arange(len(size_bins), dtype=float), 1)
    normalisers = np.maximum(counts * (counts - 1), 1) * math.log(1 / min_width)
    model = _Model(
        clock - half_resolution,
        clock + half_resolution,
        np.r_[0, items.weight[order].cumsum()],
        size_bins,
        log_probabilities,
        np.log(counts).cumsum(),
        np.log(3 * _SLOW_PROBABILITY / (counts * (counts + 1))),
        np.log((1 - _SLOW_PROBABILITY) / _SLOW_PROBABILITY / normalisers),
        float(min_width),
    )
    sizes, strata = as_contiguous_array(sizes, np.int64), as_contiguous_array(strata, np.int64)
    _select_rounds(model, offsets, sizes, strata, np.empty(len(order)), rounds, log_ratio)
    return Bursts(log_ratio, offsets, order, rounds)


def _estimate_size_distributions(
    sizes: np.ndarray, strata: np.ndarray, account_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the histogram bin of each size, and ln(P) by stratum and bin, up to a constant. P never increases."""
    values = np.arange(sizes.max(initial=0) + 1)
    size_bins = np.minimum(values, (3 * np.log1p(values)).astype(np.int64))
    shape = int(strata.max(initial=0)) + 1, int(size_bins[-1]) + 1
    counts = np.bincount(strata * shape[1] + size_bins[sizes], minlength=shape[0] * shape[1]).reshape(shape)
    counts[:, 0] += np.maximum(account_count - counts.sum(axis=1), 0)
    bin_widths = np.maximum(np.exp(np.arange(shape[1]) / 3) * math.expm1(1 / 3), 1)
    frequencies = np.maximum.accumulate((np.maximum(counts, 1) / bin_widths)[:, ::-1], axis=1)[:, ::-1]
    return size_bins, np.ascontiguousarray(np.log(frequencies))


class _Model(NamedTuple):
    start: np.ndarray  # by item: the bounds of its timestamp on the clock
    end: np.ndarray
    cumulative_weight: np.ndarray  # (item count + 1,)
    size_bins: np.ndarray  # by size
    log_probabilities: np.ndarray  # by stratum and size bin
    log_factorials: np.ndarray  # by size
    log_priors: np.ndarray  # by k: ln(s * the prior of k)
    log_odds: np.ndarray  # by k: ln(the second term of the time ratio / s) at w = 1
    min_width: float


@jit_internal
def _score_window(model: _Model, first: int, last: int, size: int, stratum: int) -> float:
    """Return ln of the Bayes factor of the items from `first` to `last`, in a group of `size`."""
    count = last - first + 1
    width = min(max(model.end[last] - model.start[first], model.min_width), 1.0)
    log_odds = model.log_odds[count] - (count - 1) * math.log(width)
    return (
        model.log_probabilities[stratum, model.size_bins[size - count]]
        - model.log_probabilities[stratum, model.size_bins[size]]
        - (model.log_factorials[size] - model.log_factorials[count] - model.log_factorials[size - count])
        + model.log_priors[count]
        + max(log_odds, 0.0)
        + (model.cumulative_weight[last + 1] - model.cumulative_weight[first])
    )


@jit_internal
def _split_window(model: _Model, first: int, last: int, size: int, stratum: int) -> int:
    """Return the last item of the window's first part, after splitting at a long gap while that scores higher."""
    for _ in range(MAX_ROUND_COUNT):
        max_gap = 0.0
        for item in range(first + MIN_BURST_SIZE - 1, last - MIN_BURST_SIZE + 1):
            max_gap = max(max_gap, model.start[item + 1] - model.end[item])
        split, best_total = -1, _score_window(model, first, last, size, stratum)
        for item in range(first + MIN_BURST_SIZE - 1, last - MIN_BURST_SIZE + 1):
            if model.start[item + 1] - model.end[item] > _MIN_SPLIT_GAP_RATIO * max_gap:
                rest = _score_window(model, item + 1, last, size - (item - first + 1), stratum)
                total = _score_window(model, first, item, size, stratum) + rest
                if total > best_total and rest >= _MIN_ROUND_LOG_RATIO:
                    split, best_total = item, total
        if split < 0:
            break
        last = split
    return last


@jit
def _select_rounds(
    model: _Model,
    offsets: np.ndarray,
    sizes: np.ndarray,
    strata: np.ndarray,
    best_scores: np.ndarray,
    rounds: np.ndarray,
    log_ratio: np.ndarray,
) -> None:
    """Fill `rounds` and `log_ratio`. `best_scores` is a buffer for the score of the best window from each item."""
    for group in range(len(sizes)):
        start, stop, size, stratum = offsets[group], offsets[group + 1], sizes[group], strata[group]
        start_stop = stop - MIN_BURST_SIZE + 1  # no window starts here or later
        for first in range(start, start_stop):
            best_scores[first], last = -np.inf, first + MIN_BURST_SIZE - 1
            while last < stop:
                score = _score_window(model, first, last, size, stratum)
                if score > best_scores[first]:
                    best_scores[first] = score
                expected_count = size * (model.start[last] - model.start[first])
                if size >= _MIN_PRUNED_SIZE and _MIN_PRUNED_LENGTH <= last - first < _MIN_EXCESS * expected_count:
                    break
                last += max(min(1 + (last - first) // _LENGTH_STEP_DIVISOR, stop - 1 - last), 1)
        for index in range(MAX_ROUND_COUNT):
            first, best_score = -1, -np.inf
            for item in range(start, start_stop):
                if best_scores[item] > best_score and rounds[item] < 0 and rounds[item + MIN_BURST_SIZE - 1] < 0:
                    first, best_score = item, best_scores[item]
            if first < 0:
                break
            # The coarse lengths may have missed the best end, and earlier rounds have reduced `size`.
            best_last, best_score, last = -1, -np.inf, first + MIN_BURST_SIZE - 1
            while last < stop and rounds[last] < 0:
                score = _score_window(model, first, last, size, stratum)
                if score > best_score:
                    best_last, best_score = last, score
                last += 1
            while first > start and rounds[first - 1] < 0:  # They may also have missed the best start.
                score = _score_window(model, first - 1, best_last, size, stratum)
                if score <= best_score:
                    break
                first, best_score = first - 1, score
            best_last = _split_window(model, first, best_last, size, stratum)
            best_score = _score_window(model, first, best_last, size, stratum)
            if index and best_score < _MIN_ROUND_LOG_RATIO:
                break
            for item in range(first, best_last + 1):
                rounds[item] = index
            log_ratio[group] = best_score + (log_ratio[group] if index else 0.0)
            size -= best_last - first + 1
