"""The depth-first search in the subtree of each root, on an explicit stack of STACK_FRAME records.

Every `frame` is a record of `Workspace.frames`. A root node takes the first frame. A root edge takes three: its source,
its target, and the edge itself.
"""

from typing import Any

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.query import Clauses, evaluate_clause
from oddgraph.search.exact.bounds import can_beat_incumbent, round_score, sort_descending
from oddgraph.search.exact.branching import find_pending_edge, list_candidate_edges, list_candidate_nodes
from oddgraph.search.exact.feasibility import EdgeSearchData, is_feasible_assignment
from oddgraph.search.exact.path_bounds import compute_edge_upper_bound
from oddgraph.search.exact.state import (
    ALL_MATCHES,
    BEST_PER_ROOT,
    BEST_SCORE,
    UNLIMITED,
    RootBatch,
    SearchState,
    to_int64,
)

_MAX_BOUND_CHECK_INTERVAL = 16  # in candidates; the interval doubles up to this


@jit_no_refcount
def search_subtrees(
    search: SearchState, edge_data: EdgeSearchData | None, clauses: Clauses | None, batch: RootBatch
) -> int:
    """Search the subtree of each root of `batch`, fill its outputs, and return the number of matches recorded."""
    match_count = 0
    for root_index in range(len(batch.roots)):
        start_subtree(search, edge_data, batch, root_index)
        first_match = match_count
        while find_next_match(search, edge_data, clauses):
            match_count = record_match(search, batch, root_index, first_match, match_count)
        batch.is_unfinished[root_index] = search.workspace.registers[0].is_unfinished
    return match_count


@jit_internal
def find_next_match(search: SearchState, edge_data: EdgeSearchData | None, clauses: Clauses | None) -> bool:
    """Resume the search until a match that beats the incumbent is assigned (true), or the stack is empty (false)."""
    plan, registers = search.plan, search.workspace.registers[0]
    variable_count = len(plan.active_nodes) + (0 if edge_data is None else len(plan.active_edges))
    while registers.depth >= 0:
        frame = search.workspace.frames[registers.depth]
        undo_assignment(search, frame)
        if frame.cursor == frame.stop or should_stop(search):
            pop_frame(search, frame)
            continue

        # A list is in priority order, so the bound with nothing assigned from it covers all its remaining candidates.
        is_bound_check = frame.tried_count >= frame.next_bound_check and not registers.is_counting
        if is_bound_check:
            frame.next_bound_check = frame.tried_count + min(max(frame.tried_count, 1), _MAX_BOUND_CHECK_INTERVAL)
        elif not _assign_next_candidate(search, edge_data, clauses, frame):
            continue
        pending_edge = -1 if edge_data is None else find_pending_edge(search)
        is_root_pending = plan.root_query_edge >= 0 and registers.depth < 2
        is_evidence_pending = pending_edge >= 0 and search.priorities.has_edge_evidence
        can_prune = not (registers.is_counting or is_root_pending or is_evidence_pending)
        if can_prune and not can_beat_incumbent(search, edge_data):
            if is_bound_check:
                frame.cursor = frame.stop
        elif not is_bound_check:
            if registers.assigned_count == variable_count:
                return True
            _push_next_branch(search, edge_data, pending_edge)
    return False


@jit_internal
def _push_next_branch(search: SearchState, edge_data: EdgeSearchData | None, pending_edge: int) -> None:
    """Push a frame with the candidates of `pending_edge` or, if that is -1, of the next query node."""
    plan, registers = search.plan, search.workspace.registers[0]
    frame = push_frame(search)
    if frame.buffer_top + registers.max_list_length >= len(search.workspace.candidates):
        registers.is_buffer_full = registers.is_unfinished = True
        return
    if edge_data is not None:
        if plan.root_query_edge >= 0 and registers.depth <= 2:
            _list_root_edge(search, edge_data, frame)
            return
        # Counting needs only one assignment of edges for each node mapping, so it assigns edges last.
        if pending_edge >= 0 and not (registers.is_counting and registers.assigned_count < len(plan.active_nodes)):
            list_candidate_edges(search, edge_data, frame, pending_edge)
            return
    list_candidate_nodes(search, edge_data, frame)


@jit_internal
def _assign_next_candidate(
    search: SearchState, edge_data: EdgeSearchData | None, clauses: Clauses | None, frame: Any
) -> bool:
    """Advance `frame.cursor`, and return whether the candidate is feasible. The caller must undo it in either case."""
    workspace = search.workspace
    candidate = to_int64(workspace.candidates[frame.cursor])
    frame.cursor += 1
    frame.tried_count += 1
    if frame.query_node < 0:
        workspace.assigned_edges[frame.query_edge], frame.is_assigned = candidate, True
        workspace.registers[0].assigned_count += 1
    else:
        neighbour = frame.assigned_neighbour if edge_data is None or frame.is_edge_checked else -1
        if not is_feasible_assignment(search, edge_data, frame.query_node, candidate, neighbour, frame.checked_depth):
            return False
        assign_node(search, frame, candidate)
    if clauses is not None:
        for clause in range(len(clauses.offsets) - 1):  # a clause that reads an unassigned variable is true
            if not evaluate_clause(
                clauses, clause, workspace.assigned_nodes, workspace.assigned_edges, workspace.clause_stack
            ):
                return False
    return True


@jit_internal
def assign_node(search: SearchState, frame: Any, node: int) -> None:
    """Assign `node` to `frame.query_node`, and block it."""
    workspace, spec = search.workspace, search.plan.query_nodes[frame.query_node]
    workspace.assigned_nodes[frame.query_node], workspace.is_blocked[node], frame.is_assigned = node, True, True
    workspace.registers[0].assigned_count += 1
    for index in range(spec.half_edge_start, spec.half_edge_stop):
        workspace.node_states[search.plan.half_edges[index].neighbour].assigned_degree += 1


@jit_internal
def undo_assignment(search: SearchState, frame: Any) -> None:
    """Unassign the query node or query edge of `frame`. Does nothing if `frame.is_assigned` is false."""
    plan, workspace, query_node = search.plan, search.workspace, frame.query_node
    if not frame.is_assigned:
        return
    frame.is_assigned = False
    workspace.registers[0].assigned_count -= 1
    if query_node < 0:
        workspace.assigned_edges[frame.query_edge] = -1
        return
    workspace.is_blocked[workspace.assigned_nodes[query_node]] = False
    workspace.assigned_nodes[query_node] = -1
    for index in range(plan.query_nodes[query_node].half_edge_start, plan.query_nodes[query_node].half_edge_stop):
        workspace.node_states[plan.half_edges[index].neighbour].assigned_degree -= 1


@jit_internal
def push_frame(search: SearchState) -> Any:
    """Push and return a frame with no candidates."""
    frames, registers = search.workspace.frames, search.workspace.registers[0]
    registers.depth += 1
    frame = frames[registers.depth]
    frame.buffer_top = frames[registers.depth - 1].buffer_top if registers.depth else registers.frame_lists_start
    frame.query_node = frame.query_edge = frame.assigned_neighbour = -1
    frame.cursor = frame.stop = frame.tried_count = frame.checked_depth = 0
    frame.next_bound_check = UNLIMITED
    frame.is_assigned = frame.is_edge_checked = frame.is_bounding = False
    return frame


@jit_internal
def pop_frame(search: SearchState, frame: Any) -> None:
    """Pop the top `frame`, whose assignment must have been undone."""
    if frame.query_node >= 0:
        search.workspace.node_states[frame.query_node].frame_depth = -1
    search.workspace.registers[0].depth -= 1


@jit_internal
def should_stop(search: SearchState) -> bool:
    """Count one step, and return whether the step limit or a stop flag has ended the current subtree."""
    registers, flags = search.workspace.registers[0], search.workspace.stop_flags
    registers.step_count += 1
    registers.is_unfinished |= registers.step_count > registers.step_limit or flags[0][0] != 0 or flags[1][0] != 0
    return registers.is_unfinished


@jit_internal
def _list_single_candidate(search: SearchState, frame: Any, query_node: int, candidate: int) -> None:
    """Make `candidate` the only candidate of `frame`: a node for `query_node`, or an edge if that is -1."""
    search.workspace.candidates[frame.buffer_top] = candidate
    frame.query_node, frame.cursor = query_node, frame.buffer_top
    frame.stop = frame.buffer_top = frame.cursor + 1
    if query_node >= 0:
        search.workspace.node_states[query_node].frame_depth = search.workspace.registers[0].depth


@jit_internal
def start_subtree(search: SearchState, edge_data: EdgeSearchData | None, batch: RootBatch, root_index: int) -> None:
    """Set the registers for ``batch.roots[root_index]``, and push its first frame on the empty stack."""
    registers = search.workspace.registers[0]
    registers.root, registers.min_rank = batch.roots[root_index], batch.min_ranks[root_index]
    registers.first_node = registers.root if batch.is_root_first else -1
    registers.step_limit, registers.is_unfinished = registers.step_count + batch.step_budget, False
    if root_index == 0 or batch.mode != BEST_SCORE:
        registers.incumbent_index = 0
    node = registers.root
    if edge_data is not None and search.plan.root_query_edge >= 0:
        node = edge_data.temporal.columns.source[registers.root]
    _list_single_candidate(search, push_frame(search), search.plan.root_query_node, node)


@jit_internal
def _list_root_edge(search: SearchState, edge_data: EdgeSearchData, frame: Any) -> None:
    """Fill `frame` with the target of the root edge at depth 1, and with the root edge itself at depth 2."""
    plan, registers, columns = search.plan, search.workspace.registers[0], edge_data.temporal.columns
    spec = plan.query_edges[plan.root_query_edge]
    source, target = to_int64(columns.source[registers.root]), to_int64(columns.target[registers.root])
    tail, head = (source, target) if spec.tail == plan.root_query_node else (target, source)
    if registers.depth == 1:
        _list_single_candidate(search, frame, spec.tail + spec.head - plan.root_query_node, target)
        frame.checked_depth = 1
    else:
        _list_single_candidate(search, frame, -1, registers.root)
        frame.query_edge = plan.root_query_edge
        registers.root_priority = compute_edge_upper_bound(
            search, edge_data.tables, plan.root_query_edge, spec.successor_count, registers.root, tail, head
        )


@jit_internal
def record_match(search: SearchState, batch: RootBatch, root_index: int, first_match: int, match_count: int) -> int:
    """Write the assigned match to `batch`, and return the new `match_count`.

    In mode BEST_PER_ROOT it overwrites entry `first_match`, that of the current root, and in mode BEST_SCORE entry 0.
    In both it becomes the incumbent.
    """
    plan, workspace = search.plan, search.workspace
    registers, nodes, edges = workspace.registers[0], workspace.assigned_nodes, workspace.assigned_edges
    index = match_count if batch.mode == ALL_MATCHES else first_match if batch.mode == BEST_PER_ROOT else 0
    if index == len(batch.matches):
        registers.is_unfinished = True
        return match_count
    batch.matches[index, 0] = root_index
    batch.scores[index, 0], batch.scores[index, 1] = registers.score, registers.fisher_score
    for query_node in range(len(nodes)):
        batch.matches[index, 1 + query_node] = nodes[query_node]
    for query_edge in range(len(edges)):
        batch.matches[index, 1 + len(nodes) + query_edge] = edges[query_edge]
    if batch.mode != ALL_MATCHES:
        registers.incumbent_index, incumbent = 1, workspace.incumbents[1]
        incumbent.score, incumbent.fisher_score = round_score(registers.score), registers.fisher_score
        incumbent.edit_count = -1 if batch.mode == BEST_SCORE else registers.edit_count
        incumbent.node_count = len(plan.active_nodes)
        for position in range(incumbent.node_count):
            workspace.incumbent_nodes[1, position] = nodes[plan.active_nodes[position]]
        sort_descending(workspace.incumbent_nodes[1], incumbent.node_count)
    if batch.mode == BEST_SCORE and registers.score >= batch.stop_at:
        workspace.stop_flags[0][0] = 1
    return index + 1
