"""The heuristic for sets of any size: it alternately fits a set to a linear score, and a linear score to the set."""

import numpy as np

from oddgraph._core.jit import jit
from oddgraph.search.connected.linearisation import LinearScore, fit_linear_score, list_initial_scores
from oddgraph.search.connected.local_search import improve_set
from oddgraph.search.connected.problem import (
    Candidate,
    Problem,
    StopFlags,
    compute_score,
    is_stopped,
    sort_candidates,
)
from oddgraph.search.connected.spanning_forest import compute_path_penalties, find_best_subtrees

# The scale of the path penalties, and the rounds of smoothing, for each spanning forest. A tree overstates the penalty
# of a compact set, whose inner nodes have none. Smoothed scores reveal such a set even if each node's evidence is weak.
_PENALISED_FORESTS = (0.6, 0), (0.0, 6)
_FURTHER_FORESTS = (1.0, 0), (0.3, 0), (0.1, 2), (0.05, 6)
_FURTHER_SUBTREE_COUNT = 4  # of each forest, in a thorough search
_MAX_REFITS = 3


def search_parametric(
    problem: Problem, stop_flags: StopFlags, set_count: int = 1, is_thorough: bool = False
) -> list[Candidate]:
    """Return the sets found with a positive score, best first, with an effort for `set_count` disjoint ones.

    They may overlap. It returns early if one of `stop_flags` is set.
    """
    path_penalties = compute_path_penalties(problem)
    forest_options = [*_PENALISED_FORESTS] if problem.limits.is_penalised else [(0.0, 0)]
    subtree_count, found = set_count + 1, dict[bytes, Candidate]()
    if is_thorough:
        forest_options, subtree_count = [*forest_options, *_FURTHER_FORESTS], subtree_count + _FURTHER_SUBTREE_COUNT

    def improve_subtrees(linear_score: LinearScore | None) -> None:
        if linear_score is None or is_stopped(stop_flags):
            return
        scores = linear_score.score_nodes(problem)
        for penalty_scale, smoothing_rounds in forest_options:
            forest_scores = _smooth_scores(problem, scores, smoothing_rounds) if smoothing_rounds else scores
            nodes, roots, root_scores = find_best_subtrees(problem, forest_scores, penalty_scale * path_penalties)
            for _ in range(min(subtree_count, len(nodes))):
                index = root_scores.argmax()
                if root_scores[index] > 0:
                    _improve_with_refits(problem, scores, nodes[roots == roots[index]], found, stop_flags)
                    root_scores[index] = 0

    for linear_score in list_initial_scores(problem):
        improve_subtrees(linear_score)
    if found:
        improve_subtrees(fit_linear_score(problem, max(found.values(), key=lambda candidate: candidate.score).nodes))
    return sort_candidates(candidate for candidate in found.values() if candidate.score > 0)


def _improve_with_refits(
    problem: Problem, scores: np.ndarray, nodes: np.ndarray, found: dict[bytes, Candidate], stop_flags: StopFlags
) -> None:
    """Run the local search from `nodes` and refit `scores` to its result, while that adds a new set to `found`."""
    for _ in range(_MAX_REFITS):
        nodes = np.flatnonzero(improve_set(problem, scores, nodes, stop_flags).view(bool))
        if not len(nodes) or nodes.tobytes() in found:
            break
        found[nodes.tobytes()] = candidate = Candidate(compute_score(problem, nodes), nodes)
        if candidate.score <= 0 or (linear_score := fit_linear_score(problem, nodes)) is None:
            break
        scores = linear_score.score_nodes(problem)


@jit
def _smooth_scores(problem: Problem, scores: np.ndarray, round_count: int) -> np.ndarray:
    """Return `scores` after `round_count` rounds of averaging each node's score with those of its usable neighbours."""
    smoothed, previous = scores.copy(), scores.copy()
    for _ in range(round_count):
        smoothed, previous = previous, smoothed
        for node in range(len(scores)):
            total, count = previous[node], 1
            for offset in range(problem.offsets[node], problem.offsets[node + 1]):
                if problem.is_usable[problem.neighbours[offset]]:
                    total, count = total + previous[problem.neighbours[offset]], count + 1
            smoothed[node] = total / count
    return smoothed
