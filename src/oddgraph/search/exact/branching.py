"""Variable ordering, and the candidate list of each stack frame.

A query edge is branched on as soon as both its endpoints are assigned. Otherwise the next query node is chosen by the
fail-first principle: the fewest candidates and the most assigned neighbours. So a cycle is extended at the end that is
not a hub. Every `frame` is the STACK_FRAME record at the top of the stack.
"""

from typing import Any

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.evidence.scores import FLOW
from oddgraph.search.exact.adjacency import IN, OUT, get_degree, reverse_direction
from oddgraph.search.exact.candidates import (
    find_shortest_list,
    get_list_depth,
    get_predecessor_node,
    is_node_before,
    sort_by_priority,
)
from oddgraph.search.exact.feasibility import (
    EdgeSearchData,
    TimeWindow,
    compute_time_window,
    find_parallel_edges,
    is_feasible_assignment,
    is_feasible_edge,
    is_feasible_node,
)
from oddgraph.search.exact.path_bounds import compute_edge_upper_bound, count_unassigned_successors, get_bound_table
from oddgraph.search.exact.state import UNLIMITED, SearchState, to_int64
from oddgraph.search.exact.temporal_index import BY_SOURCE, BY_TARGET, TemporalEdgeIndex, find_time_range

_NEIGHBOUR_SELECTIVITY = 0.125  # the assumed fraction of candidates that remains per assigned neighbour
_BACKWARD_COST_FACTOR = 8.0  # for extending a path backward, where the bound cannot truncate a candidate list
_LEAF_COST = 1e12  # leaves are assigned last, because they constrain no other query node


@jit_internal
def find_pending_edge(search: SearchState) -> int:
    """Return an unassigned query edge whose endpoints are both assigned, or -1."""
    plan, nodes = search.plan, search.workspace.assigned_nodes
    for query_edge in plan.active_edges:
        spec = plan.query_edges[query_edge]
        if search.workspace.assigned_edges[query_edge] < 0 and nodes[spec.tail] >= 0 and nodes[spec.head] >= 0:
            return query_edge
    return -1


@jit_internal
def _find_incident_edges(
    temporal: TemporalEdgeIndex, node: int, section: int, direction: int, window: TimeWindow
) -> tuple[int, int]:
    """Return the range in `temporal.edges` of the edges of `node` in `section` and `window`.

    `section` is BY_SOURCE or BY_TARGET. The range is empty if `direction`, relative to `node`, excludes that section.
    """
    if not direction & (OUT if section == BY_SOURCE else IN):
        return 0, 0
    return find_time_range(
        temporal, temporal.offsets[section, node], temporal.offsets[section, node + 1], window.min_time, window.max_time
    )


@jit_internal
def select_branch_node(search: SearchState, edge_data: EdgeSearchData | None) -> tuple[int, int, int]:
    """Return the next query node, the index of its half-edge of least cost, and that half-edge's candidate count."""
    plan, nodes = search.plan, search.workspace.assigned_nodes
    selection, min_cost = (-1, -1, 0), np.inf
    for query_node in plan.active_nodes:
        spec, assigned_degree = plan.query_nodes[query_node], search.workspace.node_states[query_node].assigned_degree
        if nodes[query_node] >= 0 or not assigned_degree or (spec.previous_twin >= 0 and nodes[spec.previous_twin] < 0):
            continue
        for index in range(spec.half_edge_start, spec.half_edge_stop):
            half_edge = plan.half_edges[index]
            neighbour = nodes[half_edge.neighbour]
            if neighbour < 0:
                continue
            candidate_count = get_degree(search.adjacency, neighbour)
            cost = _NEIGHBOUR_SELECTIVITY**assigned_degree / spec.degree
            if edge_data is not None:
                window, candidate_count = compute_time_window(search, edge_data.temporal, half_edge.query_edge), 0
                for section in (BY_SOURCE, BY_TARGET):
                    start, stop = _find_incident_edges(
                        edge_data.temporal, neighbour, section, reverse_direction(half_edge.direction), window
                    )
                    candidate_count += stop - start
                if not _is_segment_start(search, half_edge.query_edge):
                    cost *= _BACKWARD_COST_FACTOR
            cost = _LEAF_COST + candidate_count if spec.degree == 1 and candidate_count else cost * candidate_count
            if cost < min_cost:
                selection, min_cost = (query_node, index, candidate_count), cost
    return selection


@jit_internal
def _is_segment_start(search: SearchState, query_edge: int) -> bool:
    """Return whether `query_edge` is the first of its path, or follows an assigned query edge."""
    previous_edge = search.plan.query_edges[query_edge].previous_edge
    return previous_edge < 0 or search.workspace.assigned_edges[previous_edge] >= 0


@jit_internal
def list_candidate_nodes(search: SearchState, edge_data: EdgeSearchData | None, frame: Any) -> None:
    """Fill `frame` with the candidates of the query node that `select_branch_node` selects."""
    workspace, has_edge_evidence = search.workspace, search.priorities.has_edge_evidence
    query_node, half_edge_index, candidate_count = select_branch_node(search, edge_data)
    has_next_twin, list_depth = search.plan.query_nodes[query_node].next_twin >= 0, get_list_depth(search, query_node)
    frame.query_node, frame.is_bounding, frame.next_bound_check = query_node, True, 1
    if list_depth >= 0 or not has_edge_evidence:
        frame.cursor, frame.stop, frame.assigned_neighbour, frame.checked_depth = find_shortest_list(search, query_node)
    state = workspace.node_states[query_node]
    state.frame_depth = workspace.registers[0].depth

    if edge_data is None:
        if has_next_twin and state.assigned_degree > 1 and _has_unchecked_neighbour(search, frame):
            _filter_candidates(search, frame)
    elif list_depth >= 0 and has_edge_evidence:
        frame.label, frame.is_bounding = workspace.frames[list_depth].label, workspace.frames[list_depth].is_bounding
    elif has_edge_evidence or 2 * candidate_count < frame.stop - frame.cursor:
        _list_edge_endpoints(search, edge_data, frame, search.plan.half_edges[half_edge_index])
        frame.next_bound_check = 0 if has_next_twin else 1
    if not frame.is_bounding:
        frame.next_bound_check = UNLIMITED


@jit_internal
def _has_unchecked_neighbour(search: SearchState, frame: Any) -> bool:
    """Return whether a neighbour of `frame.query_node` was assigned at `frame.checked_depth` or deeper."""
    workspace, spec = search.workspace, search.plan.query_nodes[frame.query_node]
    for index in range(spec.half_edge_start, spec.half_edge_stop):
        neighbour = search.plan.half_edges[index].neighbour
        if workspace.assigned_nodes[neighbour] >= 0 and (
            workspace.node_states[neighbour].frame_depth >= frame.checked_depth
        ):
            return True
    return False


@jit_internal
def _filter_candidates(search: SearchState, frame: Any) -> None:
    """Replace the list of `frame` with a copy of its feasible candidates, so that later twins do not retest them."""
    candidates, priorities = search.workspace.candidates, search.workspace.candidate_priorities
    start = frame.buffer_top
    for index in range(frame.cursor, frame.stop):
        node = to_int64(candidates[index])
        if is_feasible_assignment(search, None, frame.query_node, node, frame.assigned_neighbour, frame.checked_depth):
            candidates[frame.buffer_top], priorities[frame.buffer_top] = node, priorities[index]
            frame.buffer_top += 1
    frame.cursor, frame.stop = start, frame.buffer_top
    frame.checked_depth, frame.next_bound_check = search.workspace.registers[0].depth, 0


@jit_internal
def _list_edge_endpoints(search: SearchState, edge_data: EdgeSearchData, frame: Any, half_edge: Any) -> None:
    """Fill `frame` with the distinct nodes that have a feasible edge for `half_edge`, whose neighbour is assigned.

    Under edge evidence, a candidate's priority is the maximum upper bound of its edges.
    """
    workspace, (temporal, tables) = search.workspace, edge_data
    candidates, priorities = workspace.candidates, workspace.candidate_priorities
    registers, has_edge_evidence = workspace.registers[0], search.priorities.has_edge_evidence
    query_edge, neighbour = half_edge.query_edge, workspace.assigned_nodes[half_edge.neighbour]
    spec, window = search.plan.query_edges[query_edge], compute_time_window(search, temporal, query_edge)
    successor_count = count_unassigned_successors(search, query_edge)
    predecessor = -1 if has_edge_evidence else get_predecessor_node(search, frame.query_node)
    frame.assigned_neighbour, frame.label, frame.checked_depth = half_edge.neighbour, half_edge.label, 0
    frame.cursor, frame.is_edge_checked = frame.buffer_top, True
    frame.is_bounding = _is_segment_start(search, query_edge)

    # An edge below `min_priority` cannot beat the incumbent. If no edge reaches it without a gain, only the listed
    # pass-through pairs of the previous edge are read.
    min_priority, requires_gain = -np.inf, False
    if search.priorities.statistic_code == FLOW and frame.is_bounding:
        incumbent_score = workspace.incumbents[registers.incumbent_index].score
        margin = 1e-8 * (1 + abs(incumbent_score) + abs(registers.score))
        min_priority = incumbent_score - registers.score + workspace.edge_bounds[query_edge] - margin
        table, remainder = get_bound_table(tables, successor_count)
        bound_without_gain = (
            tables.terms.node[neighbour]
            + tables.terms.default_pair_score
            + tables.by_node[table, neighbour]
            + remainder
        )
        requires_gain = spec.previous_edge >= 0 and bound_without_gain < min_priority

    for section in (BY_SOURCE, BY_TARGET):
        edges = temporal.edges
        start, stop = _find_incident_edges(temporal, neighbour, section, reverse_direction(half_edge.direction), window)
        if requires_gain and start < stop:
            incoming = workspace.assigned_edges[spec.previous_edge]
            edges, start, stop = (
                tables.terms.pair_edges,
                tables.terms.pair_offsets[incoming],
                tables.terms.pair_offsets[incoming + 1],
            )
        registers.step_count += stop - start
        for index in range(start, stop):
            edge = to_int64(edges[index])
            if requires_gain and not window.min_time <= temporal.columns.times[edge] <= window.max_time:
                continue
            node = to_int64(temporal.columns.target[edge] if section == BY_SOURCE else temporal.columns.source[edge])
            tail, head = (node, neighbour) if spec.tail == frame.query_node else (neighbour, node)
            if has_edge_evidence:
                priority = compute_edge_upper_bound(search, tables, query_edge, successor_count, edge, tail, head)
            else:
                priority = search.priorities.values[node]
            if (
                priority < min_priority
                or (predecessor >= 0 and not is_node_before(search, predecessor, node))
                or not is_feasible_edge(search, edge_data, query_edge, edge, tail, head, window)
                or not is_feasible_node(search, frame.query_node, node)
            ):
                continue
            offset = workspace.candidate_offsets[node]
            if frame.cursor <= offset < frame.buffer_top and candidates[offset] == node:
                priorities[offset] = max(priority, priorities[offset])
            else:
                workspace.candidate_offsets[node] = frame.buffer_top
                candidates[frame.buffer_top], priorities[frame.buffer_top] = node, priority
                frame.buffer_top += 1
    frame.stop = frame.buffer_top
    sort_by_priority(priorities, candidates, frame.cursor, frame.stop)


@jit_internal
def list_candidate_edges(search: SearchState, edge_data: EdgeSearchData, frame: Any, query_edge: int) -> None:
    """Fill `frame` with the feasible edges of the pending `query_edge`, less those dominated in priority and time."""
    workspace, (temporal, tables) = search.workspace, edge_data
    priorities, has_edge_evidence = workspace.candidate_priorities, search.priorities.has_edge_evidence
    spec, window = search.plan.query_edges[query_edge], compute_time_window(search, temporal, query_edge)
    tail, head = workspace.assigned_nodes[spec.tail], workspace.assigned_nodes[spec.head]
    successor_count = count_unassigned_successors(search, query_edge)
    earlier_dominates, later_dominates = _get_time_dominance(search, temporal, query_edge)
    is_duration_unlimited = temporal.max_duration == np.inf
    frame.query_edge, frame.cursor = query_edge, frame.buffer_top
    for side in range(1 if spec.is_directed else 2):
        start, dominated_priority = frame.buffer_top, -np.inf
        for index in find_parallel_edges(temporal, tail, head, side, window):
            edge, time = to_int64(temporal.edges[index]), temporal.sorted_times[index]
            workspace.registers[0].step_count += 1
            priority = (
                compute_edge_upper_bound(search, tables, query_edge, successor_count, edge, tail, head)
                if has_edge_evidence
                else 0.0
            )
            if priority <= dominated_priority or not is_feasible_edge(
                search, edge_data, query_edge, edge, tail, head, window
            ):
                continue
            if earlier_dominates and (is_duration_unlimited or time >= window.first_assigned_time):
                dominated_priority = priority
            if later_dominates and (is_duration_unlimited or time <= window.last_assigned_time):
                while frame.buffer_top > start and priorities[frame.buffer_top - 1] <= priority:
                    frame.buffer_top -= 1
            workspace.candidates[frame.buffer_top], priorities[frame.buffer_top] = edge, priority
            frame.buffer_top += 1
            if dominated_priority == priority and not has_edge_evidence:
                break
    frame.stop = frame.buffer_top
    sort_by_priority(priorities, workspace.candidates, frame.cursor, frame.stop)
    if earlier_dominates and later_dominates and is_duration_unlimited:
        frame.stop = min(frame.stop, frame.cursor + 1)


@jit_internal
def _get_time_dominance(search: SearchState, temporal: TemporalEdgeIndex, query_edge: int) -> tuple[bool, bool]:
    """Return whether an earlier edge of `query_edge` dominates a later one, and whether a later dominates an earlier.

    An edge dominates another if it allows every assignment of the remaining query edges that the other allows.
    """
    plan, spec = search.plan, search.plan.query_edges[query_edge]
    is_in_pair = spec.is_directed and (
        plan.query_nodes[spec.tail].is_pass_through or plan.query_nodes[spec.head].is_pass_through
    )
    if spec.is_coupled or (is_in_pair and (temporal.min_amount_ratio >= 0 or search.priorities.statistic_code == FLOW)):
        return False, False
    earlier_dominates = later_dominates = True
    if temporal.is_chronological and is_in_pair:
        for other_edge in plan.active_edges:
            other_spec = plan.query_edges[other_edge]
            if other_edge != query_edge and search.workspace.assigned_edges[other_edge] < 0 and other_spec.is_directed:
                earlier_dominates &= not plan.time_order[other_spec.head, spec.tail]
                later_dominates &= not plan.time_order[spec.head, other_spec.tail]
    return earlier_dominates, later_dominates
