"""`ConnectedSearch`, which selects the top-k disjoint sets and returns them as `QueryMapping`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from oddgraph._core.cancellation import run_cancellable, start_deadline_timer
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph.evidence.scores import FISHER, FISHER_TAIL
from oddgraph.evidence.statistics import PValueStatistic, Statistic
from oddgraph.graph import Graph
from oddgraph.query import MAX_SHAPE_NODES, Constraints, Shape
from oddgraph.search.base import QueryMapping, SearchResult, ShardRunner
from oddgraph.search.connected.beam import search_beam
from oddgraph.search.connected.parametric import search_parametric
from oddgraph.search.connected.problem import (
    Candidate,
    Limits,
    Problem,
    StopFlags,
    Topology,
    build_problem,
    is_stopped,
    sort_candidates,
)
from oddgraph.search.connected.proof import Prover, add_tolerance, compute_unconnected_bound
from oddgraph.search.connected_mappings import build_connected_mappings

# The width of each beam, and its slots for each node. Few slots favour distant sets, and many favour close variants.
_REPLICATED_BEAM = 64, 1
_FURTHER_BEAMS = (512, 2), (384, 64)
_FIRST_STAGE_SIZE = 32  # the first size limit of `ConnectedSearch._improve_by_size`
_MAX_THOROUGH_NODES = 2000  # up to this size, the observed data gets a thorough parametric search
_NODES_PER_BATCHED_SET = 1000  # after the first set, a parametric search returns one more for each this many nodes

# Work budgets of the proof, in adjacency entries read, of which a core reads some 300 million a second.
_UNLIMITED_WORK = 1 << 62
_PLAIN_WORK = 1_000_000_000
_EARLY_PROOF_WORK = 50_000_000
_PENALISED_WORK = 50_000_000
_MAX_PENALISED_PROOF_NODES = 64  # on a larger graph the subset bound is too weak for a branch and bound to finish

_TIMEOUT_NOTE = f"The search stopped at its time limit. {TIME_LIMIT_HINT}"
_NO_NODES = np.zeros(0, np.int64)


class ConnectedSearch:
    """A `SearchMethod` for disjoint connected sets, under node p-values or counts.

    `find_best_score` runs only the replicated stage, so its results are compared with `SearchResult.test_scores`.
    """

    is_exact: ClassVar[bool] = True
    supports_edge_evidence: ClassVar[bool] = False
    incomplete_note: ClassVar[str] = "The search did not prove that no connected set scores more."

    def __init__(
        self,
        graph: Graph,
        shapes: Sequence[Shape] = (),
        constraints: Constraints | None = None,
        *,
        top: int | None = 1,
        overlap: bool = False,
        max_size: int | None = None,
        node_weights: np.ndarray | None = None,
        max_weight: float = math.inf,
        penalise: bool = False,
    ) -> None:
        """Prepare the search.

        Args:
            shapes: `ConnectedSet` shapes of consecutive sizes, for which the proof runs until the deadline. If empty,
                a set has up to `max_size` nodes (None for any number), and the proof has a work budget.
            constraints: `through` needs `shapes`.
            overlap: Must be false.
            node_weights: (node count,) non-negative values, whose sum over a set is at most `max_weight`.
            penalise: Whether to maximise the score with the penalty against sprawl. It needs empty `shapes`.
        """
        constraints, node_count = constraints or Constraints(), graph.n_nodes
        if overlap or (shapes and penalise) or (constraints.through is not None and not shapes):
            raise ValueError("ConnectedSearch does not support overlap, penalise with shapes, or through without them.")
        sizes = [shape.size for shape in shapes] or [1, max_size or node_count]
        limits = Limits(min(sizes), max(min(max(sizes), node_count), 1), float(max_weight), bool(penalise))
        weights = np.zeros(node_count) if node_weights is None else np.asarray(node_weights, np.float64)
        is_usable = weights <= max_weight
        if constraints.usable_nodes is not None:
            is_usable &= constraints.usable_nodes
        is_root = np.isin(np.arange(node_count), constraints.through or (), invert=constraints.through is None)
        self.source, self.target, self.is_usable_edge = graph.source, graph.target, constraints.get_edge_mask(graph)
        self.topology = Topology(_build_adjacency(graph, constraints), is_usable, is_root, weights, limits)
        self.top, self.has_fixed_size = top, len(shapes) == 1
        self.uses_beam = not penalise and limits.max_size <= MAX_SHAPE_NODES and bool(shapes or max_size)
        self.work_budget = _UNLIMITED_WORK if shapes else _PENALISED_WORK if penalise else _PLAIN_WORK
        if penalise and node_count > _MAX_PENALISED_PROOF_NODES:
            self.work_budget = 0

    def compile_kernels(self, statistic: Statistic) -> None:
        """Search a path of three nodes. The kernels' argument types are the same for every statistic."""
        adjacency = sp.csr_array(np.eye(3, k=1) + np.eye(3, k=-1))
        limits = Limits(1, 2, math.inf, self.topology.limits.is_penalised)
        topology = Topology(adjacency, np.ones(3, bool), np.ones(3, bool), np.zeros(3), limits)

        def run_kernels(stop_flag: np.ndarray) -> None:
            problem = build_problem(topology, PValueStatistic("fisher", np.array([0.01, 0.5, 0.01])), FISHER_TAIL)
            self._run_replicated_stage(problem, (stop_flag, stop_flag))
            Prover(problem, self.work_budget, (stop_flag, stop_flag)).prove_best(Candidate(0.0, _NO_NODES))

        run_cancellable(run_kernels, "Loading the search")

    def find_matches(
        self,
        statistic: Statistic,
        *,
        deadline: float = math.inf,
        threads: int | None = None,
        run_shards: ShardRunner | None = None,
    ) -> SearchResult:
        """Return the `top` best sets, each the best that is disjoint from the better ones. It uses one thread."""
        return run_cancellable(lambda flag: self._search_sets(statistic, (flag, flag)), "Searching", deadline)

    def find_best_score(
        self,
        statistic: Statistic,
        *,
        prune_below: float = -math.inf,
        stop_at: float = math.inf,
        deadline: float = math.inf,
        stop_flag: np.ndarray | None = None,
    ) -> float | None:
        """Return the best score of the replicated stage, or -inf if it finds no set, or None if it is stopped."""
        with start_deadline_timer(deadline) as deadline_flag:
            stop_flags = deadline_flag, deadline_flag if stop_flag is None else stop_flag
            problem = self._build_problem(statistic)
            if prune_below > 0 and add_tolerance(compute_unconnected_bound(problem)) < prune_below:
                return -math.inf
            best = self._run_replicated_stage(problem, stop_flags)
            return None if is_stopped(stop_flags) else best.score if len(best.nodes) else -math.inf

    def _build_problem(self, statistic: Statistic) -> Problem:
        code = statistic.get_code()
        return build_problem(
            self.topology, statistic, FISHER_TAIL if code == FISHER and not self.has_fixed_size else code
        )

    def _run_replicated_stage(self, problem: Problem, stop_flags: StopFlags) -> Candidate:
        if self.uses_beam:
            return search_beam(problem, _make_empty_candidate(problem), stop_flags, *_REPLICATED_BEAM)
        return next(iter(search_parametric(problem, stop_flags)), _make_empty_candidate(problem))

    def _find_next_sets(
        self, problem: Problem, count: float, stop_flags: StopFlags, first: Candidate | None
    ) -> list[Candidate]:
        """Return the best set of usable nodes or, to save time on a large graph, up to `count` disjoint sets."""
        if self.uses_beam and first is not None:
            return [self._improve_by_size(problem, first, stop_flags)]
        if self.uses_beam:
            return [_search_further_beams(problem, self._run_replicated_stage(problem, stop_flags), stop_flags)]
        is_thorough = len(problem.values) <= _MAX_THOROUGH_NODES
        if first is not None:
            further = search_parametric(problem, stop_flags, 1, True) if is_thorough else []
            return sort_candidates([first, *further])[:1]
        count, sets = min(count, 1 + len(problem.values) // _NODES_PER_BATCHED_SET), list[Candidate]()
        is_free = problem.is_usable.copy()
        for candidate in search_parametric(problem, stop_flags, int(count), is_thorough):
            if len(sets) < count and is_free[candidate.nodes].all():
                is_free[candidate.nodes] = False
                sets.append(candidate)
        return sets

    def _improve_by_size(self, problem: Problem, best: Candidate, stop_flags: StopFlags) -> Candidate:
        """Run the further beams and a short proof at doubling size limits, before any work on later sets.

        So a search that is stopped has already spent on small sets the effort of a search with a small limit.
        """
        limits, max_size = problem.limits, 0
        prover = Prover(problem, min(self.work_budget, _EARLY_PROOF_WORK), stop_flags)
        while max_size < limits.max_size:
            max_size = min(max(2 * max_size, _FIRST_STAGE_SIZE, limits.min_size), limits.max_size)
            prover.problem = problem._replace(limits=limits._replace(max_size=max_size))
            best = _search_further_beams(prover.problem, best, stop_flags)
            if max_size < limits.max_size:
                best, _ = prover.prove_best(best)
        return best

    def _find_heuristic_sets(
        self, problem: Problem, count: float, stop_flags: StopFlags, first: Candidate | None = None
    ) -> list[Candidate]:
        """Return up to `count` disjoint sets of usable nodes, best first. `first` is the replicated stage's result."""
        problem, sets = problem._replace(is_usable=problem.is_usable.copy()), list[Candidate]()
        while len(sets) < count and (first is not None or not is_stopped(stop_flags)):
            batch, first = self._find_next_sets(problem, count - len(sets), stop_flags, first), None
            if not batch or not len(batch[0].nodes):
                break
            sets += batch
            problem.is_usable[np.concatenate([candidate.nodes for candidate in batch])] = False
        return sort_candidates(sets)

    def _search_sets(self, statistic: Statistic, stop_flags: StopFlags) -> SearchResult:
        problem, top = self._build_problem(statistic), math.inf if self.top is None else self.top
        first = self._run_replicated_stage(problem, stop_flags)
        pending = self._find_heuristic_sets(problem, top, stop_flags, first)
        prover, accepted = Prover(problem, self.work_budget, stop_flags), list[Candidate]()
        upper_bound, is_proved = -math.inf, True
        while len(accepted) < top and (is_proved or pending):
            best = incumbent = pending.pop(0) if pending else _make_empty_candidate(problem)
            if is_proved:
                best, is_proved = prover.prove_best(incumbent)
            if upper_bound == -math.inf:
                upper_bound = max(best.score, 0.0) if is_proved else prover.compute_upper_bound(best.score)
            if not len(best.nodes):
                break
            accepted.append(best)
            problem.is_usable[best.nodes] = False
            if best is not incumbent:  # The pending sets may overlap the new set, and those after them may improve.
                fallback = [candidate for candidate in pending if problem.is_usable[candidate.nodes].all()]
                pending = self._find_heuristic_sets(problem, top - len(accepted), stop_flags)
                pending = fallback if is_stopped(stop_flags) else pending
        return SearchResult(
            self._build_mappings(problem, statistic, sort_candidates(accepted)),
            complete=is_proved,
            upper_bound=upper_bound,
            occurs=bool(accepted) or self._has_any_set(),
            notes=(_TIMEOUT_NOTE,) if not is_proved and is_stopped(stop_flags) else (),
            replicated_score=first.score,
        )

    def _build_mappings(
        self, problem: Problem, statistic: Statistic, sets: list[Candidate]
    ) -> tuple[QueryMapping, ...]:
        node_sets = [problem.graph_nodes[candidate.nodes].tolist() for candidate in sets]
        scores = [candidate.score for candidate in sets]
        mappings = build_connected_mappings(self.source, self.target, self.is_usable_edge, node_sets, scores)
        if not problem.limits.is_penalised:
            return mappings
        code = problem.score_parameters[0]
        return tuple(
            replace(mapping, penalty=statistic.compute_score(mapping.nodes, code=code) - mapping.score)
            for mapping in mappings
        )

    def _has_any_set(self) -> bool:
        """Return whether a component of usable nodes has a root and at least the minimum size."""
        from scipy.sparse.csgraph import connected_components

        adjacency, is_usable, is_root, _, limits = self.topology
        _, labels = connected_components(adjacency[is_usable][:, is_usable], directed=False)
        return bool((np.bincount(labels)[labels[is_root[is_usable]]] >= limits.min_size).any())


def _search_further_beams(problem: Problem, best: Candidate, stop_flags: StopFlags) -> Candidate:
    for width, slots_per_node in _FURTHER_BEAMS:
        best = search_beam(problem, best, stop_flags, width, slots_per_node)
    return best


def _build_adjacency(graph: Graph, constraints: Constraints) -> sp.csr_array:
    """Return the simple graph of the usable edges. Unusable nodes keep their edges, which the penalty counts."""
    if constraints.usable_edges is None:
        return graph.adjacency
    edges = constraints.usable_edges & (graph.source != graph.target)
    directed = sp.csr_array((edges[edges], (graph.source[edges], graph.target[edges])), shape=(graph.n_nodes,) * 2)
    return directed + directed.T


def _make_empty_candidate(problem: Problem) -> Candidate:
    """Return the score that a set must exceed. A score of 0 is reported only under Fisher's plain statistic."""
    is_fisher = problem.score_parameters[0] in (FISHER, FISHER_TAIL)
    return Candidate(-1.0 if is_fisher and not problem.limits.is_penalised else 0.0, _NO_NODES)
