"""The branch and bound for one `Relaxation`.

Each root node is included in turn, and excluded afterwards. Below a root, the search includes a free node and then
excludes it. That node need not be adjacent to an included one: a set is scored when its nodes are connected.
"""

import math

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.search.connected.dual_ascent import compute_dual_gap, fix_by_reduced_costs
from oddgraph.search.connected.problem import (
    Problem,
    apply_penalty,
    compute_penalty,
    compute_statistic,
    get_row,
)
from oddgraph.search.connected.state import (
    EXCLUDED,
    FREE,
    INCLUDED,
    BranchState,
    Relaxation,
    Roots,
    assign_status,
    should_stop,
    undo_assignments,
)
from oddgraph.search.connected.subset_bound import compute_subset_bound

PROVED, IMPROVED, STOPPED = range(3)
_MULTIPLIER_STEP = 0.2  # relative
_MAX_MULTIPLIER_STEPS = 8


@jit_no_refcount
def search_roots(
    problem: Problem,
    relaxation: Relaxation,
    state: BranchState,
    roots: Roots,
    priority_order: np.ndarray,
    incumbent: float,
    multiplier: float,
) -> int:
    """Search for a set of `relaxation` that contains one of `roots` and scores more than `incumbent`.

    Args:
        state: Has no included node and an empty trail.
        priority_order: The result of `sort_by_priority`.
        multiplier: The initial Lagrange multiplier, which is positive.

    Returns:
        PROVED if there is none, IMPROVED if `BranchState.members` is one, or STOPPED if `should_stop`.
    """
    registers, min_step = state.registers[0], multiplier * _MULTIPLIER_STEP / 4
    for index, root in enumerate(roots.nodes):
        _mark_region(problem, relaxation, state, root, roots.gaps[index], roots.marginal_scores[index])
        root_trail_size, depth = registers.trail_size, 0
        assign_status(state, root, INCLUDED)
        current_multiplier = multiplier
        while True:
            if should_stop(state):
                return STOPPED
            is_feasible, is_connected = _find_ball(problem, relaxation, state, root)
            if is_connected and _score_members(problem, relaxation, state) > incumbent:
                return IMPROVED
            gap = 0.0
            if is_feasible and registers.ball_size > max(registers.member_count, problem.limits.min_size - 1):
                if relaxation.threshold == -math.inf:
                    gap = _bound_by_subsets(problem, state, priority_order) - incumbent
                else:
                    gap, current_multiplier = _tune_multiplier(problem, relaxation, state, current_multiplier, min_step)
                    if gap > 0 and fix_by_reduced_costs(problem, state, gap):
                        continue
            node = _select_branch_node(relaxation, state) if gap > 0 else -1
            if node >= 0:
                state.stack_trail_sizes[depth] = registers.trail_size
                state.stack_multipliers[depth], depth = current_multiplier, depth + 1
                assign_status(state, node, INCLUDED)
                continue
            trail_size = state.stack_trail_sizes[depth - 1] if depth else root_trail_size
            undo_assignments(state, trail_size)
            assign_status(state, state.trail[trail_size], EXCLUDED)
            if not depth:
                break
            current_multiplier, depth = state.stack_multipliers[depth - 1], depth - 1
    return PROVED


@jit_internal
def _mark_region(
    problem: Problem, relaxation: Relaxation, state: BranchState, root: int, gap: float, marginal_score: float
) -> None:
    """Mark the nodes that a path from `root` reaches while it lowers the bound of `Roots` by less than `gap`.

    In a graph with hubs, that region is far smaller than the nodes within `Relaxation.max_size` hops.
    """
    registers, losses = state.registers[0], state.distances
    registers.mark += 1
    registers.region_mark = state.region_marks[root] = registers.mark
    state.ball[0], losses[root], size, is_changed = root, 0.0, 1, True
    while is_changed and not should_stop(state):  # Bellman-Ford over a list that grows
        cursor, is_changed = 0, False
        while cursor < size:
            node, cursor = state.ball[cursor], cursor + 1
            neighbours = problem.neighbours[get_row(problem, node)]
            registers.work -= len(neighbours)
            for neighbour in neighbours:
                loss = losses[node] + max(marginal_score - relaxation.scores[neighbour], 0.0)
                if loss >= gap or state.status[neighbour] == EXCLUDED:
                    continue
                if state.region_marks[neighbour] != registers.mark:
                    state.region_marks[neighbour], losses[neighbour] = registers.mark, loss
                    state.ball[size], size = neighbour, size + 1
                elif loss < losses[neighbour]:
                    losses[neighbour], is_changed = loss, True


@jit_internal
def _find_ball(problem: Problem, relaxation: Relaxation, state: BranchState, root: int) -> tuple[bool, bool]:
    """Set `BranchState.ball` by a breadth-first search from `root` in which only free nodes add to the distance.

    Returns whether the ball contains all included nodes within the limits, and whether those are also connected.
    """
    registers, spare_weight = state.registers[0], problem.limits.max_weight
    for node in state.members[: registers.member_count]:
        spare_weight -= problem.node_weights[node]
    spare_size = relaxation.max_size - registers.member_count
    if spare_size < 0 or spare_weight < 0:
        return False, False
    registers.mark += 1
    registers.ball_mark = state.ball_marks[root] = registers.mark
    state.ball[0], size, cursor, reached_count, connected_count = root, 1, 0, 1, 0
    for distance in range(spare_size + 1):
        next_count = 0  # of the free nodes at the next distance, in `BranchState.queue`
        while cursor < size:
            neighbours = problem.neighbours[get_row(problem, state.ball[cursor])]
            registers.work -= len(neighbours) + 1
            cursor += 1
            for node in neighbours:
                if state.ball_marks[node] == registers.mark or state.status[node] == EXCLUDED:
                    continue
                if state.region_marks[node] != registers.region_mark:
                    continue
                if state.status[node] == INCLUDED:
                    state.ball[size], size, reached_count = node, size + 1, reached_count + 1
                elif distance < spare_size and problem.node_weights[node] <= spare_weight:
                    state.queue[next_count], next_count = node, next_count + 1
                else:
                    continue
                state.ball_marks[node] = registers.mark
        if distance == 0:
            connected_count = reached_count
        if not next_count:
            break
        for node in state.queue[:next_count]:
            state.ball[size], size = node, size + 1
    registers.ball_size = size
    return reached_count == registers.member_count, connected_count == registers.member_count


@jit_internal
def _score_members(problem: Problem, relaxation: Relaxation, state: BranchState) -> float:
    """Return the score of the included nodes, or -inf if they are too few or do not exceed the threshold."""
    members, total = state.members[: state.registers[0].member_count], 0.0
    for node in members:
        total += relaxation.scores[node]
    if total <= relaxation.threshold or len(members) < problem.limits.min_size:
        return -math.inf
    statistic = compute_statistic(problem, members, state.distances)
    if not problem.limits.is_penalised:
        return statistic
    for node in range(len(state.status)):
        state.is_rooted[node] = state.status[node] == INCLUDED
    return apply_penalty(problem, statistic, compute_penalty(problem, members, state.is_rooted))


@jit_internal
def _bound_by_subsets(problem: Problem, state: BranchState, priority_order: np.ndarray) -> float:
    """Exclude the nodes outside the ball, and bound the penalised score of the sets with a further node."""
    registers = state.registers[0]
    registers.work -= 8 * len(state.status)
    for node in range(len(state.status)):
        if state.status[node] == FREE and state.ball_marks[node] != registers.ball_mark:
            assign_status(state, node, EXCLUDED)
    penalty = compute_penalty(problem, state.members[: registers.member_count], state.status)
    return apply_penalty(problem, compute_subset_bound(problem, priority_order, state.status), penalty)


@jit_internal
def _tune_multiplier(
    problem: Problem, relaxation: Relaxation, state: BranchState, multiplier: float, min_step: float
) -> tuple[float, float]:
    """Move `multiplier` while that lowers the bound. Return the gap and the multiplier, with their reduced costs."""
    gap, direction, has_moved = compute_dual_gap(problem, relaxation, state, multiplier), 1, False
    for _ in range(_MAX_MULTIPLIER_STEPS):
        if gap <= 0:
            return gap, multiplier
        trial = multiplier + direction * (_MULTIPLIER_STEP * abs(multiplier) + min_step)
        trial_gap = compute_dual_gap(problem, relaxation, state, trial)
        if trial_gap < gap:
            gap, multiplier, has_moved = trial_gap, trial, True
        elif has_moved or direction < 0:
            return compute_dual_gap(problem, relaxation, state, multiplier), multiplier
        else:
            direction = -1
    return gap, multiplier


@jit_internal
def _select_branch_node(relaxation: Relaxation, state: BranchState) -> int:
    """Return a free node of the ball, or -1: that with the best score or, under the subset bound, the nearest."""
    best_node = -1
    for node in state.ball[: state.registers[0].ball_size]:
        if state.status[node] == FREE:
            if relaxation.threshold == -math.inf:
                return node
            if best_node < 0 or relaxation.scores[node] > relaxation.scores[best_node]:
                best_node = node
    return best_node
