"""The feasibility rules: whether a node or an edge can extend the current partial match.

`tail` and `head` are the graph nodes for the endpoints of `query_edge`. They need not be assigned yet.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.search.exact.adjacency import EITHER, IN, get_degree, is_adjacent
from oddgraph.search.exact.candidates import is_before, is_node_before
from oddgraph.search.exact.path_bounds import PathBoundTables, compute_edge_upper_bound
from oddgraph.search.exact.state import SearchState, to_int64
from oddgraph.search.exact.temporal_index import TemporalEdgeIndex, find_pair_range, find_time_range, is_feasible_amount


class EdgeSearchData(NamedTuple):
    """The inputs of a search that assigns edges. A kernel that is passed None is compiled to assign only nodes."""

    temporal: TemporalEdgeIndex
    tables: PathBoundTables


class TimeWindow(NamedTuple):
    """The times that the assigned edges allow for the edge of one query edge."""

    min_time: float  # inclusive limits, with a margin for rounding error
    max_time: float
    first_assigned_time: float  # inf if no edge is assigned, or there is no time constraint
    last_assigned_time: float  # -inf in the same cases


@jit_internal
def compute_time_window(search: SearchState, temporal: TemporalEdgeIndex, query_edge: int) -> TimeWindow:
    """Return the times that the constraints `chronological` and `within` allow for `query_edge`."""
    plan, assigned_edges = search.plan, search.workspace.assigned_edges
    min_time, max_time, first_time, last_time = -np.inf, np.inf, np.inf, -np.inf
    if not temporal.is_chronological and temporal.max_duration == np.inf:
        return TimeWindow(min_time, max_time, first_time, last_time)
    spec = plan.query_edges[query_edge]
    for other_edge in plan.active_edges:
        if assigned_edges[other_edge] >= 0:
            time = temporal.columns.times[assigned_edges[other_edge]]
            first_time, last_time = min(first_time, time), max(last_time, time)
            if temporal.is_chronological and spec.is_directed and plan.query_edges[other_edge].is_directed:
                if plan.time_order[plan.query_edges[other_edge].head, spec.tail]:
                    min_time = max(min_time, time)
                if plan.time_order[spec.head, plan.query_edges[other_edge].tail]:
                    max_time = min(max_time, time)
    if first_time <= last_time:
        duration = temporal.max_duration + 1e-15 * (temporal.max_duration + abs(first_time) + abs(last_time))
        min_time, max_time = max(min_time, last_time - duration), min(max_time, first_time + duration)
    return TimeWindow(min_time, max_time, first_time, last_time)


@jit_internal
def is_feasible_edge(
    search: SearchState, edge_data: EdgeSearchData, query_edge: int, edge: int, tail: int, head: int, window: TimeWindow
) -> bool:
    """Return whether `edge`, which must lie in `window`, can be assigned to `query_edge`."""
    plan, workspace, temporal = search.plan, search.workspace, edge_data.temporal
    spec = plan.query_edges[query_edge]
    if spec.mask_index >= 0 and not plan.edge_masks[spec.mask_index, edge]:
        return False
    if temporal.max_duration < np.inf:
        time = temporal.columns.times[edge]
        if max(window.last_assigned_time, time) - min(window.first_assigned_time, time) > temporal.max_duration:
            return False
    if spec.is_coupled:
        for other_edge in plan.active_edges:
            if workspace.assigned_edges[other_edge] == edge:
                return False
    if spec.is_after_root:
        bound = compute_edge_upper_bound(search, edge_data.tables, query_edge, spec.successor_count, edge, tail, head)
        if not is_before(workspace.registers[0].root_priority, workspace.registers[0].root, bound, edge):
            return False
    if temporal.min_amount_ratio >= 0 and spec.is_directed:
        for endpoint in (spec.tail, spec.head):
            if plan.query_nodes[endpoint].is_pass_through and not _is_feasible_flow(
                search, temporal, endpoint, query_edge, edge
            ):
                return False
    return True


@jit_internal
def _is_feasible_flow(
    search: SearchState, temporal: TemporalEdgeIndex, query_node: int, query_edge: int, edge: int
) -> bool:
    """Return whether `query_node` can satisfy `keep`, in one currency, if `edge` is assigned to `query_edge`."""
    inflow, outflow, is_complete = 0.0, 0.0, True
    spec = search.plan.query_nodes[query_node]
    for half_edge in search.plan.half_edges[spec.half_edge_start : spec.half_edge_stop]:
        if half_edge.direction == EITHER:
            continue
        incident = edge if half_edge.query_edge == query_edge else search.workspace.assigned_edges[half_edge.query_edge]
        if incident < 0:
            is_complete = False
        elif (
            len(temporal.columns.currencies)
            and temporal.columns.currencies[incident] != temporal.columns.currencies[edge]
        ):
            return False
        elif half_edge.direction == IN:
            inflow += temporal.columns.amounts[incident]
        else:
            outflow += temporal.columns.amounts[incident]
    return not is_complete or is_feasible_amount(temporal, inflow, outflow)


@jit_internal
def find_parallel_edges(temporal: TemporalEdgeIndex, tail: int, head: int, side: int, window: TimeWindow) -> range:
    """Return the range in `temporal.edges` of the edges in `window` from `tail` to `head` (`side` 0) or back (1)."""
    start, stop = find_pair_range(temporal, head if side else tail, tail if side else head)
    start, stop = find_time_range(temporal, start, stop, window.min_time, window.max_time)
    return range(start, stop)


@jit_internal
def _has_feasible_edge(search: SearchState, edge_data: EdgeSearchData, query_edge: int, tail: int, head: int) -> bool:
    """Return whether any edge between `tail` and `head` can be assigned to `query_edge`."""
    window = compute_time_window(search, edge_data.temporal, query_edge)
    for side in range(1 if search.plan.query_edges[query_edge].is_directed else 2):
        for index in find_parallel_edges(edge_data.temporal, tail, head, side, window):
            if is_feasible_edge(
                search, edge_data, query_edge, to_int64(edge_data.temporal.edges[index]), tail, head, window
            ):
                return True
    return False


@jit_internal
def is_feasible_node(search: SearchState, query_node: int, node: int) -> bool:
    """Return whether `node` is unblocked, and satisfies the degree, mask and symmetry constraints of `query_node`."""
    plan, nodes = search.plan, search.workspace.assigned_nodes
    spec = plan.query_nodes[query_node]
    if search.workspace.is_blocked[node] or (spec.degree > 1 and get_degree(search.adjacency, node) < spec.degree):
        return False
    if spec.mask_index >= 0 and not plan.node_masks[spec.mask_index, node]:
        return False
    predecessor = spec.predecessor
    if predecessor >= 0 and nodes[predecessor] >= 0 and not is_node_before(search, nodes[predecessor], node):
        return False
    if spec.is_predecessor:
        for successor in plan.active_nodes:
            if (
                plan.query_nodes[successor].predecessor == query_node
                and nodes[successor] >= 0
                and not is_node_before(search, node, nodes[successor])
            ):
                return False
    return True


@jit_internal
def is_feasible_assignment(
    search: SearchState,
    edge_data: EdgeSearchData | None,
    query_node: int,
    node: int,
    checked_neighbour: int,
    checked_depth: int,
) -> bool:
    """Return whether `node` is feasible for `query_node`, and has the required edges to all assigned neighbours.

    It skips the edges that the candidate list guarantees: those to the query node `checked_neighbour`, and those to
    query nodes assigned at a depth below `checked_depth`. A call counts as one step.
    """
    plan, workspace = search.plan, search.workspace
    workspace.registers[0].step_count += 1
    if not is_feasible_node(search, query_node, node):
        return False
    for index in range(plan.query_nodes[query_node].half_edge_start, plan.query_nodes[query_node].half_edge_stop):
        half_edge = plan.half_edges[index]
        neighbour, spec = workspace.assigned_nodes[half_edge.neighbour], plan.query_edges[half_edge.query_edge]
        if (
            neighbour < 0
            or workspace.node_states[half_edge.neighbour].frame_depth < checked_depth
            or (half_edge.neighbour == checked_neighbour and not spec.shares_endpoints)
        ):
            continue
        if edge_data is None:
            if not is_adjacent(search.adjacency, node, neighbour, half_edge.direction):
                return False
        else:
            tail, head = (node, neighbour) if spec.tail == query_node else (neighbour, node)
            if not _has_feasible_edge(search, edge_data, half_edge.query_edge, tail, head):
                return False
    return True
