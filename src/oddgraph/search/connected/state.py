"""The arrays of the branch and bound. Each node is excluded, free or included, and a trail records how to undo that."""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.search.connected.problem import StopFlags, is_stopped

EXCLUDED, FREE, INCLUDED = range(3)

_REGISTERS = np.dtype(
    (
        np.record,
        [
            ("work", "i8"),  # the remaining budget, in adjacency entries read
            ("mark", "i8"),  # the last value written to one of the arrays of marks
            ("ball_mark", "i8"),
            ("region_mark", "i8"),
            ("ball_size", "i8"),
            ("trail_size", "i8"),
            ("member_count", "i8"),
        ],
    ),
    align=True,
)


class Relaxation(NamedTuple):
    """A subproblem: find the sets of up to `max_size` nodes whose `scores` sum to more than `threshold`.

    If `threshold` is -inf, the search uses the subset bound, and `scores` only order the nodes.
    """

    scores: np.ndarray  # (node count,) float64
    threshold: float
    max_size: int


class Roots(NamedTuple):
    """The root nodes, each with a bound that ignores connectivity: its score plus the best scores of other nodes."""

    nodes: np.ndarray  # int64
    gaps: np.ndarray  # float64: the bound minus the threshold, which is positive
    marginal_scores: np.ndarray  # float64: a node that scores less than this lowers the bound by the difference


class BranchState(NamedTuple):
    """Unless stated otherwise, each array is int64 and has one entry for each node."""

    registers: np.ndarray  # (1,) `_REGISTERS`
    stop_flags: StopFlags
    status: np.ndarray  # int8: EXCLUDED, FREE or INCLUDED
    members: np.ndarray  # the included nodes, ascending
    trail: np.ndarray  # the assigned nodes, in the order of their assignment
    stack_trail_sizes: np.ndarray  # for each open branch, the index in `trail` of the node that it included
    stack_multipliers: np.ndarray  # float64: for each open branch, the Lagrange multiplier
    region_marks: np.ndarray  # `region_mark` for the nodes that can be in a set with the current root
    ball: np.ndarray  # the nodes that a set within the limits can reach from the root, by distance
    ball_marks: np.ndarray  # `ball_mark` for the nodes of `ball`
    visit_marks: np.ndarray
    is_rooted: np.ndarray  # int8: whether a path without reduced cost joins the node to the root
    prizes: np.ndarray  # float64: reduced prizes
    distances: np.ndarray  # float64 scratch
    costs: np.ndarray  # float64, by arc: the reduced cost of entering a node from each entry of its neighbour list
    cut: np.ndarray  # by arc: scratch
    queue: np.ndarray  # by arc: scratch


def allocate_state(node_count: int, arc_count: int, work_budget: int, stop_flags: StopFlags) -> BranchState:
    dtypes = dict.fromkeys(("stack_multipliers", "costs", "prizes", "distances"), "f8")
    dtypes |= dict.fromkeys(("status", "is_rooted"), "i1")
    registers = np.zeros(1, _REGISTERS)
    registers["work"] = work_budget
    lengths = dict.fromkeys(("costs", "cut", "queue"), arc_count + 1)
    arrays = (np.zeros(lengths.get(name, node_count), dtypes.get(name, "i8")) for name in BranchState._fields[2:])
    return BranchState(registers, stop_flags, *arrays)


@jit_internal
def assign_status(state: BranchState, node: int, status: int) -> None:
    """Make the free `node` EXCLUDED or INCLUDED."""
    registers = state.registers[0]
    state.status[node], state.trail[registers.trail_size] = status, node
    registers.trail_size += 1
    if status == INCLUDED:
        index = registers.member_count
        while index and state.members[index - 1] > node:
            state.members[index], index = state.members[index - 1], index - 1
        state.members[index] = node
        registers.member_count += 1


@jit_internal
def undo_assignments(state: BranchState, trail_size: int) -> None:
    """Free the nodes of the trail from the index `trail_size`."""
    registers, member_count = state.registers[0], 0
    for node in state.trail[trail_size : registers.trail_size]:
        state.status[node] = FREE
    for node in state.members[: registers.member_count]:
        if state.status[node] == INCLUDED:
            state.members[member_count], member_count = node, member_count + 1
    registers.trail_size, registers.member_count = trail_size, member_count


@jit_internal
def should_stop(state: BranchState) -> bool:
    return state.registers[0].work < 0 or is_stopped(state.stop_flags)


@jit_internal
def is_in_ball(state: BranchState, node: int) -> bool:
    return state.ball_marks[node] == state.registers[0].ball_mark
