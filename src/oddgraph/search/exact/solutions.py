"""The best matches found so far, and the incumbent that a new match must beat."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_OVERLAP_RATIO = 4  # solutions that overlap a better one, per disjoint solution, that are kept above the incumbent
_SMALL_POOL_SIZE = 1000  # a pool up to this size is pruned after every addition


class Solution(NamedTuple):
    """A match, or only a key. The leading fields are the key, so the better of two solutions compares less."""

    negative_score: float  # rounded
    edit_count: float
    negative_fisher_score: float = 0.0  # rounded
    sorted_nodes: tuple[int, ...] = ()  # in descending index order
    plan_index: int = -1
    nodes: tuple[int, ...] = ()  # by query node; -1 if removed
    edges: tuple[int, ...] = ()  # by query edge; -1 if removed, or if the search assigns only nodes
    score: float = 0.0
    root_rank: int = 0
    subgraph_key: Hashable = None  # if matches may overlap: equal for solutions that are the same subgraph


def make_threshold(score: float, *, is_inclusive: bool) -> Solution:
    """Return a key that every higher score beats, and `score` itself if `is_inclusive`."""
    return Solution(-score, math.inf if is_inclusive else -1)


# Every match beats this key. It is finite because an upper bound of -inf means that there is no match.
ANY_MATCH_THRESHOLD = make_threshold(-1e300, is_inclusive=True)


@dataclass
class SolutionPool:
    """The solutions of one pass.

    Any incumbent is correct, because only solutions at least as good as the final incumbent are accepted from a pass.
    A better incumbent prunes more, and a worse one lets a single pass supply all requested matches.
    """

    requested_count: int | None  # None for all
    allows_overlap: bool
    incumbent: Solution
    report_threshold: Solution  # the incumbent is at least this good once any solution is known
    # The best solution of each root, or of each subgraph if `allows_overlap`.
    solutions: dict[Hashable, Solution] = field(default_factory=dict)
    added_count: int = 0  # since the last pruning

    def add_solutions(self, solutions: Iterable[Solution]) -> None:
        """Add `solutions`, discard those that are no longer needed, and update `incumbent`."""
        self._insert_solutions(solutions)
        if self.solutions:
            self.incumbent = min(self.incumbent, self.report_threshold)
        # Pruning reads the whole pool, so in a large pool its cost is amortised over many additions.
        if self.requested_count is not None and len(self.solutions) <= _SMALL_POOL_SIZE + 4 * self.added_count:
            self._prune_solutions(self.requested_count)

    def get_sorted_solutions(self) -> list[Solution]:
        """Return the solutions, best first."""
        return sorted(self.solutions.values())

    def _insert_solutions(self, solutions: Iterable[Solution]) -> None:
        for solution in solutions:
            key = solution.subgraph_key if self.allows_overlap else (solution.plan_index, solution.root_rank)
            if solution < self.solutions.setdefault(key, solution):
                self.solutions[key] = solution
            self.added_count += 1

    def _prune_solutions(self, requested_count: int) -> None:
        retained = self.get_sorted_solutions()[: (_MAX_OVERLAP_RATIO + 1) * (requested_count + 1)]
        self.solutions = {}
        self._insert_solutions(retained)
        self.added_count = 0
        # If most solutions overlap, as around a hub, a later pass with the accepted nodes blocked is faster.
        selected = set(retained if self.allows_overlap else select_disjoint(retained))
        selected_count = 0
        for seen_count, solution in enumerate(retained, 1):
            selected_count += solution in selected
            overlap_count = seen_count - selected_count
            if selected_count == requested_count or overlap_count > _MAX_OVERLAP_RATIO * selected_count:
                self.incumbent = min(self.incumbent, solution)
                break


class BestScorePool(SolutionPool):
    """A pool for the best score only. Its incumbent prunes ties."""

    def __init__(self, threshold: Solution) -> None:
        super().__init__(1, False, threshold, threshold)

    def add_solutions(self, solutions: Iterable[Solution]) -> None:
        self._insert_solutions(solutions)
        best_score = -min(self.solutions.values()).negative_score
        self.incumbent = min(self.incumbent, make_threshold(best_score, is_inclusive=False))


def select_disjoint(solutions: list[Solution]) -> list[Solution]:
    """Greedily select each of `solutions` that shares no node with a previously selected one."""
    used_nodes: set[int] = set()
    selected = []
    for solution in solutions:
        if used_nodes.isdisjoint(solution.sorted_nodes):
            selected.append(solution)
            used_nodes.update(solution.sorted_nodes)
    return selected
