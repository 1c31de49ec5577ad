"""Improves a connected set under a linear score and the exact penalty, by adding and removing branches."""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit, jit_internal, jit_no_refcount
from oddgraph.search.connected.problem import (
    MIN_INFLOW,
    Problem,
    StopFlags,
    compute_node_penalty,
    get_row,
    get_step_probability,
    is_stopped,
)

_MAX_PASSES = 12
_MAX_BRANCH_SIZE = 256  # a traversal that reaches this many nodes is taken to be in the set's main part
_MAX_BRIDGE_LOSS = 6.0  # a node that lowers the score by more than this does not start a branch
_MIN_GAIN = 1e-9


class WorkingSet(NamedTuple):
    """The set under improvement. All arrays but `totals` have one entry for each node."""

    scores: np.ndarray  # the linear score
    is_member: np.ndarray
    inflows: np.ndarray  # the sum of the step probabilities of the adjacent members
    totals: np.ndarray  # (2,) float64: the number of members, and their weight
    branch: np.ndarray  # scratch: the nodes of a move
    visit_marks: np.ndarray  # scratch: the traversal that last visited each node


@jit
def improve_set(problem: Problem, scores: np.ndarray, nodes: np.ndarray, stop_flags: StopFlags) -> np.ndarray:
    """Return a local optimum as a mask, starting from the connected `nodes`.

    If `nodes` exceed a limit, each must follow a neighbour, and the start is a connected subset within the limits.
    """
    node_count = len(scores)
    state = WorkingSet(
        scores,
        np.zeros(node_count, np.int8),
        np.zeros(node_count, np.float64),
        np.zeros(2, np.float64),
        np.zeros(node_count, np.int64),
        np.zeros(node_count, np.int64),
    )
    is_truncated = False
    for node in nodes:
        if _can_add(problem, state, node) and not (is_truncated and state.totals[0] and state.inflows[node] == 0):
            _toggle_node(problem, state, node)
        else:
            is_truncated = True
    mark = 1
    for _ in range(_MAX_PASSES):
        is_improved = False
        for node in range(node_count - 1, -1, -1):
            if state.is_member[node] and state.totals[0] > 1 and _compute_contribution(problem, state, node) < 0:
                is_improved |= _remove_branch(problem, state, node, mark)
                mark += len(problem.neighbours[get_row(problem, node)]) + 1
        for node in range(node_count):
            if state.inflows[node] > MIN_INFLOW and _can_add(problem, state, node):
                is_improved |= _add_branch(problem, state, node)
        if not is_improved or is_stopped(stop_flags):
            break
    return state.is_member


@jit_internal
def _can_add(problem: Problem, state: WorkingSet, node: int) -> bool:
    if state.is_member[node] or not problem.is_usable[node] or state.totals[0] >= problem.limits.max_size:
        return False
    return state.totals[1] + problem.node_weights[node] <= problem.limits.max_weight


@jit_no_refcount
def _compute_contribution(problem: Problem, state: WorkingSet, node: int) -> float:
    """Return the penalised score of the set with `node`, minus that of the set without it."""
    contribution = state.scores[node] - compute_node_penalty(problem, node, state.inflows[node])
    step = get_step_probability(problem, node)
    for neighbour in problem.neighbours[get_row(problem, node)]:
        if state.is_member[neighbour]:
            inflow = state.inflows[neighbour] - step * state.is_member[node]
            contribution += compute_node_penalty(problem, neighbour, inflow)
            contribution -= compute_node_penalty(problem, neighbour, inflow + step)
    return contribution


@jit_no_refcount
def _toggle_node(problem: Problem, state: WorkingSet, node: int) -> None:
    """Add `node` if it is not a member, and otherwise remove it."""
    sign = 1 - 2 * state.is_member[node]
    state.is_member[node] += sign
    state.totals[0] += sign
    state.totals[1] += sign * problem.node_weights[node]
    step = sign * get_step_probability(problem, node)
    for neighbour in problem.neighbours[get_row(problem, node)]:
        state.inflows[neighbour] += step


@jit_no_refcount
def _add_branch(problem: Problem, state: WorkingSet, start: int) -> bool:
    """Add `start` and, if it alone is no gain, the positive nodes behind it. Undo that unless the score rises."""
    gain = _compute_contribution(problem, state, start)
    if gain < -_MAX_BRIDGE_LOSS:
        return False
    _toggle_node(problem, state, start)
    state.branch[0], size, cursor = start, 1, 0
    while cursor < size and gain <= _MIN_GAIN:
        for node in problem.neighbours[get_row(problem, state.branch[cursor])]:
            if state.scores[node] > 0 and _can_add(problem, state, node):
                contribution = _compute_contribution(problem, state, node)
                if contribution > 0:
                    _toggle_node(problem, state, node)
                    state.branch[size], size, gain = node, size + 1, gain + contribution
        cursor += 1
    return _commit_move(problem, state, size, gain)


@jit_no_refcount
def _remove_branch(problem: Problem, state: WorkingSet, cut_node: int, first_mark: int) -> bool:
    """Remove `cut_node` and all but the largest of the parts that it joins. Undo that unless the score rises.

    The marks from `first_mark` up to `first_mark` plus the degree of `cut_node` are unused.
    """
    gain = -_compute_contribution(problem, state, cut_node)
    _toggle_node(problem, state, cut_node)
    state.branch[0], size, mark, kept_mark, kept_size = cut_node, 1, first_mark, 0, 0
    for start in problem.neighbours[get_row(problem, cut_node)]:
        if state.is_member[start] and state.visit_marks[start] < first_mark:
            part_size = _visit_part(problem, state, start, size, first_mark, mark)
            if part_size >= _MAX_BRANCH_SIZE and kept_size >= _MAX_BRANCH_SIZE:
                return _commit_move(problem, state, 1, 0.0)  # it is unknown whether the two large parts are joined
            if part_size > kept_size:
                kept_mark, kept_size = mark, part_size
            size += part_size if part_size < _MAX_BRANCH_SIZE else 0
            mark += 1
    removed_count = 1
    for node in state.branch[1:size]:
        if state.visit_marks[node] != kept_mark:
            gain -= _compute_contribution(problem, state, node)
            _toggle_node(problem, state, node)
            state.branch[removed_count], removed_count = node, removed_count + 1
    return _commit_move(problem, state, removed_count, gain)


@jit_internal
def _visit_part(problem: Problem, state: WorkingSet, start: int, offset: int, first_mark: int, mark: int) -> int:
    """List the members that `start` reaches in ``state.branch[offset:]``, and return their number.

    It stops at about `_MAX_BRANCH_SIZE`. It returns 0 on reaching an earlier part, which can only be a large one.
    """
    state.branch[offset], state.visit_marks[start], cursor, stop = start, mark, offset, offset + 1
    while cursor < stop < offset + _MAX_BRANCH_SIZE:
        for node in problem.neighbours[get_row(problem, state.branch[cursor])]:
            if state.is_member[node] and state.visit_marks[node] != mark:
                if state.visit_marks[node] >= first_mark:
                    return 0
                state.branch[stop], state.visit_marks[node], stop = node, mark, stop + 1
        cursor += 1
    return stop - offset


@jit_internal
def _commit_move(problem: Problem, state: WorkingSet, size: int, gain: float) -> bool:
    """Return whether `gain` is an improvement. If it is not, toggle ``state.branch[:size]`` back."""
    if gain <= _MIN_GAIN:
        for node in state.branch[:size]:
            _toggle_node(problem, state, node)
    return gain > _MIN_GAIN
