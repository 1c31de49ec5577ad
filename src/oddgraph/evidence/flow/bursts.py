"""Bursts: edges between one centre and several leaves, with similar times and amounts.

A fan has no pass-through pairs. Each of its edges is scored against the centre's other edges instead. With g the gap
density of `_core` and u = _UNRELATED_PROBABILITY, the likelihood ratio that an edge belongs to the burst of an edge
with another leaf, against having an arbitrary time and amount, is time_ratio * amount_ratio:

    time_ratio   = u + (1 - u) / 2 * g(|delay|; resolution + _MIN_DELAY_SCALE, _MAX_DELAY_SCALE)
    amount_ratio = u + (1 - u) / 2 * g(|log amount difference|; _MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE) / density

amount_ratio is 1 if the amounts are not comparable. An edge's *burst ratio* is the mean over the centre's other edges.
Bursts that are common in the graph, such as payroll among long-term pairs, have a base rate that bounds the term:

    weight     = clip(_BASE_RATE_FACTOR * base_rate, _MIN_BASE_RATE_WEIGHT, 1)
    burst term = ln((_MIN_BURST_RATIO + burst_ratio) / (1 + weight * burst_ratio))
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.gap_density import compute_unnormalised_gap_density
from oddgraph._core.jit import jit, jit_inline
from oddgraph.evidence.flow.transfers import EdgeIncidence, TransferIndex

_MIN_DELAY_SCALE, _MAX_DELAY_SCALE = 0.002, 0.1  # in time quantiles
_MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE = 0.1, 0.4  # in log amounts
_UNRELATED_PROBABILITY = 0.1
_AMOUNT_NORMALISER = (1 - _UNRELATED_PROBABILITY) / 2 / float(np.log1p(_MAX_AMOUNT_SCALE / _MIN_AMOUNT_SCALE))
_MIN_BURST_RATIO = 0.02
_BASE_RATE_FACTOR = 5  # above 1, since one routine event explains all edges of a burst
_MIN_BASE_RATE_WEIGHT = 0.002
# The base rate counts an edge if its centre has at least this many edges of its pair type above this burst ratio.
_MIN_BURST_SIZE, _BURST_RATIO_THRESHOLD = 4, 10
_WINDOW_RADIUS = 8  # edges compared before and after each edge, which keeps the time linear at hubs
_BLOCK_SIZE = 4_096  # edges whose columns fit in the CPU cache


class _EdgeColumns(NamedTuple):
    """Contiguous columns of selected edges, so that the comparisons vectorise. int32 or float32, of equal length."""

    centre: np.ndarray
    leaf: np.ndarray
    currency: np.ndarray
    time_quantile: np.ndarray
    log_amount: np.ndarray
    inverse_density: np.ndarray
    min_delay_scale: np.ndarray
    delay_normaliser: np.ndarray  # the factor of the unnormalised delay density in time_ratio


def _gather_columns(transfers: TransferIndex, centres: EdgeIncidence, edges: np.ndarray) -> _EdgeColumns:
    amounts = transfers.amounts
    min_delay_scales = (transfers.time_resolution[edges] + _MIN_DELAY_SCALE).astype(np.float32)
    return _EdgeColumns(
        centres.node[edges],
        centres.neighbour[edges],
        amounts.currency[edges],
        transfers.time_quantile[edges].astype(np.float32),
        amounts.log_amount[edges].astype(np.float32),
        amounts.inverse_density[edges].astype(np.float32),
        min_delay_scales,
        (1 - _UNRELATED_PROBABILITY) / 2 / np.log1p(_MAX_DELAY_SCALE / min_delay_scales),
    )


def compute_burst_ratios(transfers: TransferIndex, centres: EdgeIncidence) -> np.ndarray:
    """Return the burst ratio of each edge. Edges further than `_WINDOW_RADIUS` apart in time order contribute 0."""
    totals, ratios = np.zeros(len(centres.edges)), np.zeros(len(transfers.timestamp))
    _sum_window_ratios(_gather_columns(transfers, centres, centres.edges), totals)
    edge_counts = np.diff(centres.offsets)
    ratios[centres.edges] = totals / np.maximum(edge_counts - 1, 1).repeat(edge_counts)
    return ratios


def estimate_base_rates(centres: EdgeIncidence, pair_types: np.ndarray, burst_ratios: np.ndarray) -> np.ndarray:
    """Return, for each edge, the fraction of the edges of its pair type that are in bursts at other centres."""
    keys = centres.node.astype(np.int64) * (pair_types.max(initial=0) + 1) + pair_types
    is_in_burst = burst_ratios > _BURST_RATIO_THRESHOLD
    is_in_burst &= np.bincount(keys, is_in_burst)[keys] >= _MIN_BURST_SIZE
    other_counts = np.bincount(pair_types, is_in_burst)[pair_types] - np.bincount(keys, is_in_burst)[keys]
    # The lower bound on the denominator keeps the base rate of a rare pair type low.
    return other_counts / np.maximum(np.bincount(pair_types)[pair_types], len(pair_types) / 4 + 100)


def compute_burst_terms(burst_ratios: np.ndarray, base_rates: np.ndarray) -> np.ndarray:
    weights = np.clip(_BASE_RATE_FACTOR * base_rates, _MIN_BASE_RATE_WEIGHT, 1)
    return np.log((_MIN_BURST_RATIO + burst_ratios) / (1 + weights * burst_ratios))


@jit_inline
def _compute_edge_ratio(columns: _EdgeColumns, index: int | np.uint64, other: int | np.uint64) -> float:
    """Return time_ratio * amount_ratio for two indices into `columns`, or 0 if the edges cannot share a burst."""
    delay = abs(columns.time_quantile[index] - columns.time_quantile[other])
    amount_gap = abs(columns.log_amount[index] - columns.log_amount[other])
    delay_density = compute_unnormalised_gap_density(delay, columns.min_delay_scale[index], _MAX_DELAY_SCALE)
    amount_density = compute_unnormalised_gap_density(amount_gap, _MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE)
    time_ratio = _UNRELATED_PROBABILITY + columns.delay_normaliser[index] * delay_density
    amount_ratio = _UNRELATED_PROBABILITY + _AMOUNT_NORMALISER * amount_density * columns.inverse_density[index]
    # `>= 0` is false for NaN. `&` does not branch, so the calling loop vectorises.
    is_comparable = (amount_gap >= 0) & (columns.currency[index] == columns.currency[other])
    is_sibling = (
        (delay >= 0) & (columns.centre[index] == columns.centre[other]) & (columns.leaf[index] != columns.leaf[other])
    )
    return (time_ratio * amount_ratio if is_comparable else time_ratio) if is_sibling else 0.0


@jit
def _sum_window_ratios(columns: _EdgeColumns, totals: np.ndarray) -> None:
    """Add to `totals`, float64 for each entry of `columns`, its ratios to the entries within `_WINDOW_RADIUS`."""
    for block_start in range(0, len(totals), _BLOCK_SIZE):
        for offset in range(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1):
            for index in range(
                max(block_start, -offset), min(block_start + _BLOCK_SIZE, len(totals), len(totals) - offset)
            ):
                # Unsigned indices need no check for negative wraparound.
                totals[np.uint64(index)] += _compute_edge_ratio(columns, np.uint64(index), np.uint64(index + offset))
