"""Candidate lists in priority order. A node's neighbours are sorted on first use, and cached in the workspace."""

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.search.exact.adjacency import get_degree, reverse_direction
from oddgraph.search.exact.state import UNLIMITED, SearchState, to_int64


@jit_internal
def is_before(priority: float, index: int, other_priority: float, other_index: int) -> bool:
    """Compare two nodes or two edges in priority order: descending priority, then ascending index."""
    return priority > other_priority or (priority == other_priority and index < other_index)


@jit_internal
def is_node_before(search: SearchState, node: int, other_node: int) -> bool:
    """Return whether `node` is before `other_node` in priority order."""
    return is_before(search.priorities.values[node], node, search.priorities.values[other_node], other_node)


@jit_internal
def sort_by_priority(priorities: np.ndarray, items: np.ndarray, start: int, stop: int) -> None:
    """Sort [start, stop) of the parallel arrays `priorities` (float64) and `items` (int32) into priority order.

    Shell sort allocates nothing, and is fast on short lists, which are the common case.
    """
    gap = 1
    while 4 * gap < stop - start:
        gap = gap * 9 // 4 + 2
    while gap:
        for index in range(start + gap, stop):
            priority, item = priorities[index], items[index]
            while index - gap >= start and is_before(priority, item, priorities[index - gap], items[index - gap]):
                priorities[index], items[index] = priorities[index - gap], items[index - gap]
                index -= gap
            priorities[index], items[index] = priority, item
        gap = (gap * 4 - 5) // 9 if gap > 4 else int(gap > 1)


@jit_internal
def find_neighbours_after(search: SearchState, node: int, direction: int, predecessor: int) -> tuple[int, int]:
    """Return the start and stop in `Workspace.candidates` of the neighbours of `node` in `direction`.

    Only those after the node `predecessor` in priority order are included, or all if it is -1.
    """
    adjacency, workspace = search.adjacency, search.workspace
    candidates, priorities = workspace.candidates, workspace.candidate_priorities
    start = workspace.neighbour_list_offsets[direction - 1, node]
    if not start:
        start = stop = workspace.registers[0].neighbour_lists_top + 1
        for index in range(adjacency.offsets[node], adjacency.offsets[node + 1]):
            if adjacency.directions[index] & direction:
                candidates[stop] = adjacency.neighbours[index]
                priorities[stop] = search.priorities.values[adjacency.neighbours[index]]
                stop += 1
        sort_by_priority(priorities, candidates, start, stop)
        workspace.neighbour_list_offsets[direction - 1, node], candidates[start - 1] = start, stop - start
        workspace.registers[0].neighbour_lists_top = stop

    upper = stop = start + candidates[start - 1]
    while predecessor >= 0 and start < upper:
        middle = (start + upper) >> 1
        if is_before(
            search.priorities.values[predecessor], predecessor, priorities[middle], to_int64(candidates[middle])
        ):
            upper = middle
        else:
            start = middle + 1
    return start, stop


@jit_internal
def get_predecessor_node(search: SearchState, query_node: int) -> int:
    """Return the node that all candidates of `query_node` must be after: its previous twin's, the root, or -1."""
    twin = search.plan.query_nodes[query_node].previous_twin
    return search.workspace.assigned_nodes[twin] if twin >= 0 else search.workspace.registers[0].first_node


@jit_internal
def get_list_depth(search: SearchState, query_node: int) -> int:
    """Return the depth of the frame of `query_node`, or else of its previous twin, or -1 if neither has a frame.

    The remaining candidates of that frame include all those of `query_node`.
    """
    states, twin = search.workspace.node_states, search.plan.query_nodes[query_node].previous_twin
    depth = states[query_node].frame_depth
    return states[twin].frame_depth if depth < 0 and twin >= 0 else depth


@jit_internal
def find_shortest_list(search: SearchState, query_node: int) -> tuple[int, int, int, int]:
    """Choose the shortest frame list or neighbour list that contains all candidates of `query_node`.

    Returns the STACK_FRAME fields `cursor`, `stop`, `assigned_neighbour` and `checked_depth` for it. `query_node` must
    have an assigned neighbour, or a frame according to `get_list_depth`.
    """
    plan, workspace = search.plan, search.workspace
    start, stop, assigned_neighbour, checked_depth = 0, UNLIMITED, -1, 0
    list_depth = get_list_depth(search, query_node)
    if list_depth >= 0:
        frame = workspace.frames[list_depth]
        start, stop = frame.cursor, frame.stop
        assigned_neighbour, checked_depth = frame.assigned_neighbour, frame.checked_depth
        if frame.query_node == query_node or search.priorities.has_edge_evidence:
            return start, stop, assigned_neighbour, checked_depth

    min_length, direction = stop - start, 0
    for index in range(plan.query_nodes[query_node].half_edge_start, plan.query_nodes[query_node].half_edge_stop):
        half_edge = plan.half_edges[index]
        node = workspace.assigned_nodes[half_edge.neighbour]
        if node >= 0 and get_degree(search.adjacency, node) < min_length:
            min_length = get_degree(search.adjacency, node)
            direction, assigned_neighbour = reverse_direction(half_edge.direction), half_edge.neighbour
    if not direction:
        return start, stop, assigned_neighbour, checked_depth
    start, stop = find_neighbours_after(
        search, workspace.assigned_nodes[assigned_neighbour], direction, get_predecessor_node(search, query_node)
    )
    return start, stop, assigned_neighbour, 0
