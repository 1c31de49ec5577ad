"""Scores the large circles and ellipses, which are nearly all of them, by ruling out a segment of a chain at a time.

Each node's excess over its baseline is rounded up to a 16-bit integer, so one instruction adds 16 replicates. A segment
is scored exactly only in a replicate where its largest rounded excess could beat the best score.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.hotspots.zone_scores import CHAIN_HEAD_LENGTH, FILTER_SLACK, compute_curvatures
from oddgraph.hotspots.zones import Zones

_SEGMENT_LENGTH = 16  # divides `CHAIN_HEAD_LENGTH`
_MAX_ROUNDED_EXCESS = 2000  # so that the sum of a segment fits in int16


class _Lanes(NamedTuple):
    """The arguments of `scan_long_chains`, and its working arrays. A lane is a replicate."""

    counts: np.ndarray  # (node count, lane count)
    baselines: np.ndarray  # (node count,)
    parameters: tuple[int, int, float, float]  # with the sign of one tail
    min_count: float
    best_scores: np.ndarray  # (lane count,)
    best_entries: np.ndarray  # (lane count,)
    excesses: np.ndarray  # (node count + 1, lane count) int16, towards the tail. The last row is 0, and pads a segment.
    unit: float  # the count that a rounded excess of 1 stands for
    limits: np.ndarray  # (lane count,) float32: the square roots of `best_scores`
    totals: np.ndarray  # (lane count,) int32: the rounded excess of the chain so far
    segment_totals: np.ndarray  # (lane count,) int16: the rounded excess of the segment
    segment_maxima: np.ndarray  # (lane count,) int16: the largest rounded excess of a prefix of the segment
    segment_nodes: np.ndarray  # (`_SEGMENT_LENGTH`,) uint32


def scan_long_chains(
    zones: Zones,
    counts: np.ndarray,
    baselines: np.ndarray,
    parameters: tuple[int, int, float, float],
    min_count: float,
    best_scores: np.ndarray,
    best_entries: np.ndarray,
    stop_flag: np.ndarray,
) -> None:
    """As `scan_counts`, for the entries of each chain after the first `CHAIN_HEAD_LENGTH`."""
    if not zones.is_chain or np.diff(zones.tree_offsets).max() <= CHAIN_HEAD_LENGTH:
        return
    code, tail_sign, *totals = parameters
    excesses, lane_count = counts - np.where(np.isnan(baselines), 0, baselines)[:, None], len(best_scores)
    unit = float(max(excesses.max(), -excesses.min(), 1e-300)) / _MAX_ROUNDED_EXCESS
    for sign in (tail_sign,) if tail_sign else (1, -1):
        rounded = np.zeros((len(counts) + 1, lane_count), np.int16)
        np.ceil(excesses * (sign / unit), out=rounded[:-1], casting="unsafe")
        arguments = counts, baselines, (code, sign, *totals), min_count if sign > 0 else 0.0, best_scores, best_entries
        arrays = [np.zeros(lane_count, dtype) for dtype in (np.float32, np.int32, np.int16, np.int16)]
        lanes = _Lanes._make([*arguments, rounded, unit, *arrays, np.zeros(_SEGMENT_LENGTH, np.uint32)])
        _scan_segments(zones, lanes, stop_flag)


@jit_no_refcount
def _scan_segments(zones: Zones, lanes: _Lanes, stop_flag: np.ndarray) -> None:
    limits, totals, maxima, max_score = lanes.limits, lanes.totals, lanes.segment_maxima, 0.0
    for lane in range(len(limits)):
        limits[lane] = math.sqrt(lanes.best_scores[lane]) * FILTER_SLACK
        max_score = max(max_score, lanes.best_scores[lane])
    for tree in range(len(zones.factors)):
        if stop_flag[0]:
            return
        factor, start, stop = zones.factors[tree], zones.tree_offsets[tree], zones.tree_offsets[tree + 1]
        first, size, baseline = start, _SEGMENT_LENGTH, 0.0
        for lane in range(len(limits)):
            totals[lane] = 0
        while size == _SEGMENT_LENGTH and first < stop:
            size, segment_baseline = _select_segment(zones, lanes, first, stop)
            _sum_segment(lanes)
            curvatures = compute_curvatures(baseline, baseline + segment_baseline, lanes.parameters, max_score / factor)
            gain, has_candidate = np.float32(math.sqrt(factor * max(curvatures)) * lanes.unit), False
            for lane in range(len(limits)):
                has_candidate |= np.float32(np.int32(totals[lane] + maxima[lane])) * gain > limits[lane]
            if has_candidate and first - start >= CHAIN_HEAD_LENGTH:
                for lane in range(len(limits)):
                    if np.float32(totals[lane] + maxima[lane]) * gain > limits[lane]:
                        _score_segment(zones, lanes, tree, first, size, baseline, lane)
                        max_score = max(max_score, lanes.best_scores[lane])
            for lane in range(len(limits)):
                totals[lane] += lanes.segment_totals[lane]
            first, baseline = first + size, baseline + segment_baseline


@jit_internal
def _select_segment(zones: Zones, lanes: _Lanes, first: int, stop: int) -> tuple[int, float]:
    """Write `segment_nodes` from the entry `first`, up to `stop` or an excluded node. Returns its size and baseline."""
    size, baseline = 0, 0.0
    for node in zones.nodes[first : min(first + _SEGMENT_LENGTH, stop)]:
        if math.isnan(lanes.baselines[node]):
            break
        lanes.segment_nodes[size], size, baseline = node, size + 1, baseline + lanes.baselines[node]
    for index in range(size, _SEGMENT_LENGTH):
        lanes.segment_nodes[index] = len(lanes.baselines)
    return size, baseline


@jit_internal
def _sum_segment(lanes: _Lanes) -> None:
    """Write `segment_totals` and `segment_maxima`."""
    excesses, totals, maxima = lanes.excesses, lanes.segment_totals, lanes.segment_maxima
    for lane in range(len(totals)):
        totals[lane] = maxima[lane] = 0
    for start in range(0, _SEGMENT_LENGTH, 8):
        row = lanes.segment_nodes[start:]
        nodes = row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7]  # a tuple stays in registers
        for lane in range(len(totals)):
            total, maximum = totals[lane], maxima[lane]
            for index in range(8):
                total = np.int16(total + excesses[nodes[index], lane])
                maximum = max(maximum, total)
            totals[lane], maxima[lane] = total, maximum


@jit_internal
def _score_segment(zones: Zones, lanes: _Lanes, tree: int, first: int, size: int, baseline: float, lane: int) -> None:
    """Score the `size` zones from the entry `first` exactly in `lane`. `baseline` is that of the nodes before them."""
    count, factor = 0.0, zones.factors[tree]
    for node in zones.nodes[zones.tree_offsets[tree] : first]:
        count += lanes.counts[node, lane]
    for entry in range(first, first + size):
        count, baseline = count + lanes.counts[zones.nodes[entry], lane], baseline + lanes.baselines[zones.nodes[entry]]
        if zones.is_zone[entry] and count >= lanes.min_count:
            score = factor * compute_count_score(count, baseline, *lanes.parameters)
            if score > lanes.best_scores[lane]:
                lanes.best_scores[lane], lanes.best_entries[lane] = score, entry
                lanes.limits[lane] = math.sqrt(score) * FILTER_SLACK
