"""An upper bound on the linear score of the connected sets that contain the included nodes.

The size limit is moved into the scores by a Lagrange multiplier. What remains is a rooted prize-collecting Steiner
problem, which dual ascent bounds (Wong, "A dual ascent approach for Steiner tree problems on a directed graph", 1984).
A node with a positive score is a *terminal* with that *prize*. Every arc into any other node has the negative of its
score as its *cost*. A tree that is directed away from the root and contains a terminal has an arc of every cut between
the two. So one amount can be subtracted from the terminal's prize, from the cost of each arc of a cut, and from the
bound. Cuts of arcs give a far lower bound than cuts of nodes, under which paths in opposite directions share a cost.
"""

import math

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.search.connected.problem import Problem
from oddgraph.search.connected.state import (
    EXCLUDED,
    FREE,
    INCLUDED,
    BranchState,
    Relaxation,
    assign_status,
    is_in_ball,
    should_stop,
)


@jit_no_refcount
def compute_dual_gap(problem: Problem, relaxation: Relaxation, state: BranchState, multiplier: float) -> float:
    """Return the bound for `multiplier` minus the threshold, and set the reduced costs and prizes of the ball.

    It returns as soon as that difference is not positive.
    """
    registers = state.registers[0]
    ball, size_limit = state.ball[: registers.ball_size], relaxation.max_size
    if multiplier < 0:
        size_limit = max(problem.limits.min_size, registers.member_count)
    gap = multiplier * size_limit - relaxation.threshold
    for node in ball:
        score, is_included = relaxation.scores[node] - multiplier, state.status[node] == INCLUDED
        for arc in range(problem.offsets[node], problem.offsets[node + 1]):
            state.costs[arc] = 0.0 if is_included else max(-score, 0.0)
        state.prizes[node] = math.inf if is_included else max(score, 0.0)
        state.is_rooted[node] = node == ball[0]
        gap += score if is_included else max(score, 0.0)
    registers.work -= len(ball)
    is_active = True
    while is_active:
        is_active = False
        for node in ball[::-1]:
            if gap > 0 and state.prizes[node] > 0 and not state.is_rooted[node] and not should_stop(state):
                gap, is_active = gap - _raise_cuts(problem, state, node), True
    return gap


@jit_internal
def _raise_cuts(problem: Problem, state: BranchState, terminal: int) -> float:
    """Grow the region that reaches `terminal` at no reduced cost, and return the amount by which the bound falls.

    It ends when the region contains the root or a terminal with a higher prize, or when the prize is used up.
    """
    registers = state.registers[0]
    registers.mark += 1
    state.queue[0], mark = terminal, registers.mark
    queue_size, cut_size, total = 1, 0, 0.0
    while True:
        while queue_size:
            queue_size -= 1
            node = state.queue[queue_size]
            if state.is_rooted[node]:
                state.is_rooted[terminal] = 1
                return total
            if state.visit_marks[node] == mark:
                continue
            if (state.prizes[node], node) > (state.prizes[terminal], terminal):
                return total  # that terminal's region is part of this one, so it has smaller cuts
            state.visit_marks[node] = mark
            registers.work -= problem.offsets[node + 1] - problem.offsets[node]
            for arc in range(problem.offsets[node], problem.offsets[node + 1]):
                tail = problem.neighbours[arc]
                if state.visit_marks[tail] != mark and is_in_ball(state, tail):
                    if state.costs[arc] > 0:
                        state.cut[cut_size], cut_size = arc, cut_size + 1
                    else:
                        state.queue[queue_size], queue_size = tail, queue_size + 1
        cut, amount, cut_size = state.cut[:cut_size], state.prizes[terminal], 0
        registers.work -= len(cut)
        for arc in cut:
            if state.visit_marks[problem.neighbours[arc]] != mark:
                state.cut[cut_size], cut_size, amount = arc, cut_size + 1, min(amount, state.costs[arc])
        state.prizes[terminal] -= amount
        total += amount
        for arc in state.cut[:cut_size]:
            state.costs[arc] -= amount
            if state.costs[arc] <= 0:
                state.queue[queue_size], queue_size = problem.neighbours[arc], queue_size + 1
        if state.prizes[terminal] <= 0 or should_stop(state):
            return total


@jit_no_refcount
def fix_by_reduced_costs(problem: Problem, state: BranchState, gap: float) -> bool:
    """Assign the free nodes whose other status would lower the bound by `gap`. Return whether any was included.

    A set loses the reduced prize of each terminal that it lacks, and the reduced costs on a path to each member.
    """
    registers = state.registers[0]
    ball, is_changed, is_any_included = state.ball[: registers.ball_size], True, False
    for node in ball:
        state.distances[node] = 0.0 if node == ball[0] else gap
    while is_changed:  # Bellman-Ford, which needs few passes in breadth-first order
        is_changed = False
        for node in ball:
            if state.distances[node] > 0:
                registers.work -= problem.offsets[node + 1] - problem.offsets[node]
                for arc in range(problem.offsets[node], problem.offsets[node + 1]):
                    distance = state.distances[problem.neighbours[arc]] + state.costs[arc]
                    if distance < state.distances[node] and is_in_ball(state, problem.neighbours[arc]):
                        state.distances[node], is_changed = distance, True
    for node in ball:
        if state.status[node] == FREE and (state.distances[node] >= gap or state.prizes[node] >= gap):
            assign_status(state, node, EXCLUDED if state.distances[node] >= gap else INCLUDED)
            is_any_included |= state.status[node] == INCLUDED
    return is_any_included
