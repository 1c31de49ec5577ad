"""The kernel for a `ConnectedSet`, which extends a node set instead of matching query edges.

It is the ESU algorithm (Wernicke, "Efficient detection of network motifs", 2006). Depth d assigns query node d. A
candidate belongs to the neighbour list of the first assigned node that it is adjacent to. Each depth takes the
remaining candidates in priority order, and deeper levels never revisit one, so each set is enumerated once.

`cursors` is (size + 1, size) int64 scratch: ``cursors[depth, query_node]`` is the offset in `Workspace.candidates` up
to which `depth` has read the neighbour list of `query_node`, and ``cursors[-1, query_node]`` is the end of that list.
"""

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.search.exact.adjacency import EITHER, is_adjacent
from oddgraph.search.exact.backtracking import (
    assign_node,
    pop_frame,
    push_frame,
    record_match,
    should_stop,
    start_subtree,
    undo_assignment,
)
from oddgraph.search.exact.bounds import can_beat_incumbent
from oddgraph.search.exact.candidates import find_neighbours_after, is_node_before
from oddgraph.search.exact.state import RootBatch, SearchState, to_int64


def search_connected_sets(search: SearchState, edge_data: object, clauses: object, batch: RootBatch) -> int:
    """As `search_subtrees`. A connected set has no query edges or conditions, so it ignores two arguments."""
    size = len(search.plan.query_nodes)
    return _search_set_subtrees(search, np.empty((size + 1, size), np.int64), batch)


@jit_no_refcount
def _search_set_subtrees(search: SearchState, cursors: np.ndarray, batch: RootBatch) -> int:
    """Search the subtree of each root of `batch`, fill its outputs, and return the number of matches recorded."""
    match_count = 0
    for root_index in range(len(batch.roots)):
        start_subtree(search, None, batch, root_index)
        first_match = match_count
        while _find_next_set(search, cursors):
            match_count = record_match(search, batch, root_index, first_match, match_count)
        batch.is_unfinished[root_index] = search.workspace.registers[0].is_unfinished
    return match_count


@jit_internal
def _find_next_set(search: SearchState, cursors: np.ndarray) -> bool:
    """Resume the search until a set that beats the incumbent is assigned (true), or the stack is empty (false)."""
    workspace, registers = search.workspace, search.workspace.registers[0]
    while registers.depth >= 0:
        depth = registers.depth
        frame = workspace.frames[depth]
        undo_assignment(search, frame)
        best_list = _select_neighbour_list(search, cursors, depth)
        if best_list >= 0:
            frame.cursor, frame.stop = cursors[depth, best_list], cursors[depth, best_list] + 1
            cursors[depth, best_list] += 1
        is_exhausted = frame.cursor == frame.stop or should_stop(search)
        if is_exhausted or (not can_beat_incumbent(search, None) if depth else workspace.is_blocked[registers.root]):
            pop_frame(search, frame)
            continue

        node = to_int64(workspace.candidates[frame.cursor])
        frame.cursor += 1
        assign_node(search, frame, node)
        if depth + 1 < len(search.plan.active_nodes):
            for query_node in range(depth):
                cursors[depth + 1, query_node] = cursors[depth, query_node]
            cursors[depth + 1, depth], cursors[-1, depth] = find_neighbours_after(
                search, node, EITHER, registers.first_node
            )
            push_frame(search).query_node = workspace.node_states[depth + 1].frame_depth = depth + 1
        elif can_beat_incumbent(search, None):
            return True
    return False


@jit_internal
def _select_neighbour_list(search: SearchState, cursors: np.ndarray, depth: int) -> int:
    """Return the assigned query node whose next candidate is first in priority order, or -1 if none has a candidate."""
    candidates, best_list = search.workspace.candidates, -1
    for query_node in range(depth):
        cursor, stop = cursors[depth, query_node], cursors[-1, query_node]
        while cursor < stop and not _is_exclusive_neighbour(search, query_node, to_int64(candidates[cursor])):
            cursor += 1
        cursors[depth, query_node] = cursor
        if cursor < stop and (
            best_list < 0
            or is_node_before(search, to_int64(candidates[cursor]), to_int64(candidates[cursors[depth, best_list]]))
        ):
            best_list = query_node
    return best_list


@jit_internal
def _is_exclusive_neighbour(search: SearchState, query_node: int, node: int) -> bool:
    """Return whether `node` is unblocked, and adjacent to no node that was assigned before `query_node`."""
    search.workspace.registers[0].step_count += 1
    for earlier_query_node in range(query_node):
        if is_adjacent(search.adjacency, node, search.workspace.assigned_nodes[earlier_query_node], EITHER):
            return False
    return not search.workspace.is_blocked[node]
