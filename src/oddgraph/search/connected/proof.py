"""Proves that a set is the best, or finds a better one, within a work budget."""

import numpy as np

from oddgraph.evidence.count_bounds import compute_top_sums
from oddgraph.search.connected.branching import IMPROVED, PROVED, STOPPED, search_roots
from oddgraph.search.connected.problem import Candidate, Problem, StopFlags, compute_score, has_pvalues, is_stopped
from oddgraph.search.connected.relaxations import generate_chords, generate_subproblems
from oddgraph.search.connected.state import Relaxation, Roots, allocate_state
from oddgraph.search.connected.subset_bound import compute_subset_bound, sort_by_priority

_SCORE_TOLERANCE = 1e-9  # relative; a set must beat the incumbent by more
_BOUND_RATIO = 1.02  # between the bounds that are tried in turn
_SUBPROBLEM_WORK = 20_000  # for building a subproblem in Python, in the unit of the budget


class Prover:
    """The branch and bound for one problem. All calls share `work_budget`, which counts adjacency entries read."""

    def __init__(self, problem: Problem, work_budget: int, stop_flags: StopFlags) -> None:
        self.problem = problem
        self.state = allocate_state(len(problem.values), len(problem.neighbours), work_budget, stop_flags)
        self.priority_order = sort_by_priority(problem)

    def compute_upper_bound(self, incumbent: float) -> float:
        """Return a bound on the score of any set of usable nodes that ignores connectivity, and needs no search."""
        problem, max_size = self.problem, self.problem.limits.max_size
        subset_bound, bound = max(compute_unconnected_bound(problem, self.priority_order), incumbent), max(incumbent, 1)
        if has_pvalues(problem) or problem.limits.is_penalised or max_size == len(problem.values):
            return subset_bound
        # For counts the subset bound also ignores the size limit, which the subproblems can apply.
        for build_relaxation in generate_chords(problem, max_size):
            while bound < subset_bound:
                scores, threshold, _ = build_relaxation(bound)
                if compute_top_sums(np.maximum(scores[problem.is_usable], 0), max_size)[-1] <= threshold:
                    break
                bound *= _BOUND_RATIO
        return min(bound, subset_bound)

    def prove_best(self, best: Candidate) -> tuple[Candidate, bool]:
        """Return `best` or a better set of usable nodes, and whether no set is better than that."""
        has_root = (self.problem.is_usable & self.problem.is_root).any()
        if not has_root or compute_unconnected_bound(self.problem, self.priority_order) <= add_tolerance(best.score):
            return best, True
        for build_relaxation in generate_subproblems(self.problem):
            outcome = IMPROVED
            while outcome == IMPROVED:
                self.state.registers["work"] -= _SUBPROBLEM_WORK
                if self.state.registers["work"][0] < 0 or is_stopped(self.state.stop_flags):
                    return best, False
                relaxation = build_relaxation(add_tolerance(best.score))
                outcome = PROVED if relaxation is None else self.search_relaxation(relaxation, best.score)
                if outcome == IMPROVED:
                    nodes = self.state.members[: self.state.registers["member_count"][0]].copy()
                    best = Candidate(compute_score(self.problem, nodes), nodes)
            if outcome == STOPPED:
                return best, False
        return best, True

    def search_relaxation(self, relaxation: Relaxation, incumbent: float) -> int:
        """Reset the state, and return the outcome of `search_roots`."""
        problem, state = self.problem, self.state
        state.status[:] = problem.is_usable
        state.registers["trail_size"] = state.registers["member_count"] = 0
        state.registers["work"] -= 4 * len(problem.values)
        usable = np.flatnonzero(problem.is_usable)
        order = usable[np.argsort(-relaxation.scores[usable], kind="stable")]
        roots = _select_roots(problem, relaxation, order)
        multiplier = float(np.abs(relaxation.scores[order[: relaxation.max_size]]).mean()) / 4 or 1.0
        return search_roots(
            problem, relaxation, state, roots, self.priority_order, add_tolerance(incumbent), multiplier
        )


def _select_roots(problem: Problem, relaxation: Relaxation, order: np.ndarray) -> Roots:
    """Return the roots whose bound exceeds the threshold. `order` has the usable nodes by descending score."""
    gains = np.append(np.maximum(relaxation.scores[order], 0), np.zeros(relaxation.max_size))
    totals, ranks = np.append(0.0, np.cumsum(gains)), np.flatnonzero(problem.is_root[order])
    # Earlier roots are excluded. So if every node is a root, the other nodes of its set come after it.
    starts = ranks + 1 if len(ranks) == len(order) else np.zeros_like(ranks)
    stops = starts + relaxation.max_size - 1
    gaps = relaxation.scores[order[ranks]] + totals[stops] - totals[starts] - relaxation.threshold
    return Roots(order[ranks[gaps > 0]], gaps[gaps > 0], gains[stops[gaps > 0] - 1])


def compute_unconnected_bound(problem: Problem, priority_order: np.ndarray | None = None) -> float:
    """Return the subset bound of all usable nodes. `priority_order` is the result of `sort_by_priority`, if known."""
    order = sort_by_priority(problem) if priority_order is None else priority_order
    return compute_subset_bound(problem, order, problem.is_usable.astype(np.int8))


def add_tolerance(score: float) -> float:
    return score + _SCORE_TOLERANCE * max(abs(score), 1.0)
