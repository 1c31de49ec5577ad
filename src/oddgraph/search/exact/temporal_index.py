"""The edges by node and time, for searches whose score or constraints distinguish parallel edges."""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import find_lower_bound, group_edges_by_node
from oddgraph._core.jit import jit_internal
from oddgraph.query import Constraints

BY_SOURCE, BY_TARGET, BY_PAIR = range(3)  # the sections of `TemporalEdgeIndex.edges`
_AMOUNT_RELATIVE_TOLERANCE = 1e-9


class EdgeColumns(NamedTuple):
    """The edge columns that the search reads, each of shape (edge count,), or empty if no constraint reads it."""

    source: np.ndarray  # int32
    target: np.ndarray  # int32
    is_usable: np.ndarray  # bool: not a self-loop, and not removed by a filter
    times: np.ndarray  # float64, NaN if missing
    amounts: np.ndarray  # float64, NaN if missing
    currencies: np.ndarray  # int32 codes; also empty without a currency column


class TemporalEdgeIndex(NamedTuple):
    """The m usable edges in three sections: grouped by source, by target, and by (source, target).

    Each group is in ascending time. A node's BY_PAIR edges start 2m entries after its BY_SOURCE edges.
    """

    offsets: np.ndarray  # (2, node count + 1) int64: CSR offsets into `edges`, for BY_SOURCE and BY_TARGET
    edges: np.ndarray  # (3m,) int32: the three sections, concatenated
    sorted_times: np.ndarray  # (3m,) float64: ``times[edges]``
    pair_targets: np.ndarray  # (m,) int32: the targets of the BY_PAIR section, ascending within a source
    columns: EdgeColumns  # `is_usable` selects the m edges; `times` is all zeros if no constraint reads it
    is_chronological: bool
    max_duration: float  # the option `within`, in the unit of `times`; inf for no limit
    min_amount_ratio: float  # the option `keep`; negative for no limit

    @property
    def max_group_size(self) -> int:
        """The maximum in-degree or out-degree, parallel edges included. Not available in kernels."""
        return int(np.diff(self.offsets).max(initial=0))


def build_temporal_index(columns: EdgeColumns, constraints: Constraints, node_count: int) -> TemporalEdgeIndex:
    """Index the usable edges, except those with NaN in `columns.times` or `columns.amounts`."""
    source, target, is_usable, times, amounts, _ = columns
    for column in (times, amounts):
        if len(column):
            is_usable = is_usable & ~np.isnan(column)
    by_time = np.flatnonzero(is_usable).astype(np.int32)
    if len(times):
        by_time = by_time[np.argsort(times[by_time], kind="stable")]

    source_offsets, by_source = group_edges_by_node(source, by_time, node_count)
    target_offsets, by_target = group_edges_by_node(target, by_time, node_count)
    _, by_pair = group_edges_by_node(source, by_target, node_count)
    edges = np.concatenate([by_source, by_target, by_pair])
    return TemporalEdgeIndex(
        offsets=np.stack([source_offsets, target_offsets + len(by_time)]),
        edges=edges,
        sorted_times=times[edges] if len(times) else np.zeros(len(edges)),
        pair_targets=target[by_pair],
        columns=columns._replace(is_usable=is_usable, times=times if len(times) else np.zeros(len(source))),
        is_chronological=bool(constraints.chronological),
        max_duration=np.inf if constraints.within is None else float(constraints.within),
        min_amount_ratio=-1.0 if constraints.keep is None else float(constraints.keep),
    )


@jit_internal
def is_feasible_amount(temporal: TemporalEdgeIndex, inflow: float, outflow: float) -> bool:
    """Return whether ``min_amount_ratio * inflow <= outflow <= inflow``, up to rounding error."""
    min_outflow = temporal.min_amount_ratio * inflow * (1 - _AMOUNT_RELATIVE_TOLERANCE)
    return min_outflow <= outflow <= inflow * (1 + _AMOUNT_RELATIVE_TOLERANCE)


@jit_internal
def find_time_range(
    temporal: TemporalEdgeIndex, start: int, stop: int, min_time: float, max_time: float
) -> tuple[int, int]:
    """Narrow the group ``temporal.edges[start:stop]`` to the times in the closed interval [min_time, max_time]."""
    if min_time > -np.inf:
        start = find_lower_bound(temporal.sorted_times, start, stop, min_time)
    if max_time < np.inf:
        stop = find_lower_bound(temporal.sorted_times, start, stop, np.nextafter(max_time, np.inf))
    return start, stop


@jit_internal
def find_pair_range(temporal: TemporalEdgeIndex, source: int, target: int) -> tuple[int, int]:
    """Return the start and stop in `temporal.edges` of the edges from `source` to `target`."""
    stop = temporal.offsets[BY_SOURCE, source + 1]
    start = find_lower_bound(temporal.pair_targets, temporal.offsets[BY_SOURCE, source], stop, target)
    has_edge = start < stop and temporal.pair_targets[start] == target
    stop = find_lower_bound(temporal.pair_targets, start, stop, target + 1) if has_edge else start
    section_offset = BY_PAIR * len(temporal.pair_targets)
    return section_offset + start, section_offset + stop
