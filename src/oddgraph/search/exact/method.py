"""`ExactSearch`, which selects the top-k matches from passes over the roots and returns them as `QueryMapping`."""

import heapq
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from oddgraph._core.cancellation import make_stop_flag, run_cancellable, start_deadline_timer
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph._core.resources import get_thread_count, map_blocks
from oddgraph.evidence.scores import NONE
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import ConnectedSet, Constraints, QueryEdge, Shape
from oddgraph.search.base import QueryMapping, SearchResult, ShardRunner
from oddgraph.search.connected_mappings import build_connected_mappings
from oddgraph.search.exact.bounds import round_score
from oddgraph.search.exact.plans import compile_plan
from oddgraph.search.exact.prepared_evidence import PreparedEvidence
from oddgraph.search.exact.problem import SearchProblem
from oddgraph.search.exact.scheduler import PassResult, PoolCallback, RootScheduler
from oddgraph.search.exact.solutions import (
    ANY_MATCH_THRESHOLD,
    BestScorePool,
    Solution,
    SolutionPool,
    make_threshold,
    select_disjoint,
)
from oddgraph.search.exact.state import ALL_MATCHES, BEST_PER_ROOT, BEST_SCORE, UNLIMITED
from oddgraph.search.exact.variants import QueryVariant
from oddgraph.search.exact.worker import RootJob, SearchWorker, make_job
from oddgraph.search.time_reserve import ReserveTimer, estimate_match_seconds

_MIN_ASPIRATION_NODES = 12  # the smallest shape that gets an aspiration search
_ASPIRATION_FRACTIONS = 0.999, 0.9, 0.75, 0.6  # of the global upper bound
_MAX_ASPIRATION_STEPS = 1 << 25  # for each fraction
_OCCURRENCE_CHECK_STEPS = 1 << 22  # with no match after this many, an unscored search tests whether the shape occurs
_SELECTION_SECONDS = 15e-6  # an estimate, for sorting and selecting one solution after the last pass

FirstEdges = dict[tuple[int, int], int]  # the smallest usable edge index of each (source, target)


class ExactSearch:
    """The branch and bound as a `SearchMethod`, which documents the methods and their parameters."""

    is_exact: ClassVar[bool] = True
    supports_edge_evidence: ClassVar[bool] = True
    incomplete_note: ClassVar[str] = f"The search stopped at its time limit. {TIME_LIMIT_HINT}"

    def __init__(
        self, graph: Graph, shapes: Sequence[Shape], constraints: Constraints, *, top: int | None, overlap: bool
    ) -> None:
        self.problem = run_cancellable(lambda _: SearchProblem(graph, shapes, constraints), "Indexing the graph")
        self.top, self.overlap, self.batch_mode = top, overlap, ALL_MATCHES if overlap else BEST_PER_ROOT
        if constraints.through is not None and not overlap:  # each disjoint match contains another of these nodes
            self.top = min(top or graph.n_nodes, len(constraints.through))
        disjoint_count = graph.n_nodes // max(min(shape.size for shape in shapes) - constraints.edits, 1)
        self._max_match_count = min(self.top or math.inf, math.inf if overlap else disjoint_count)
        self._match_seconds = estimate_match_seconds(shapes)

    def compile_kernels(self, statistic: Statistic) -> None:
        run_cancellable(lambda _: self._run_empty_job(statistic), "Loading the search")

    def _run_empty_job(self, statistic: Statistic) -> None:
        """Call the kernel on a job without roots, with the argument types that `statistic` gives."""
        evidence = PreparedEvidence(self.problem, Statistic(), force_edge_data=statistic.has_edge_evidence)
        if self.problem.queries:
            plan, no_nodes = compile_plan(QueryVariant(self.problem.queries[0]), 0), np.zeros(0, np.int32)
            job = RootJob(0, plan, np.zeros(0, np.int64), no_nodes, no_nodes, 0)
            SearchWorker(evidence, (make_stop_flag(), make_stop_flag()), BEST_PER_ROOT).run_job(
                job, ANY_MATCH_THRESHOLD
            )

    def find_matches(
        self,
        statistic: Statistic,
        *,
        deadline: float = math.inf,
        threads: int | None = None,
        run_shards: ShardRunner | None = None,
    ) -> SearchResult:
        """Return the `top` best matches. Without `overlap`, each is the best that is disjoint from the better ones."""
        evidence = run_cancellable(lambda _: PreparedEvidence(self.problem, statistic), "Indexing the evidence")
        report_threshold = _get_report_threshold(statistic)
        search = _TopMatchSearch(self, evidence, report_threshold, get_thread_count(threads), run_shards)

        def find_solutions(stop_flag: np.ndarray) -> tuple[list[Solution], float]:
            with closing(ReserveTimer(stop_flag, deadline)) as timer:
                return search.find_solutions(stop_flag, partial(self._reserve_time, timer, 1))

        solutions, unfinished_bound = run_cancellable(find_solutions, "Searching", deadline, search.get_progress)
        return SearchResult(
            _build_mappings(evidence, solutions),
            complete=make_threshold(unfinished_bound, is_inclusive=False) >= report_threshold,
            upper_bound=max(unfinished_bound, solutions[0].score if solutions else 0.0),
            occurs=True if search.has_match else False if unfinished_bound == -math.inf else None,
        )

    def find_best_score(
        self,
        statistic: Statistic,
        *,
        prune_below: float = -math.inf,
        stop_at: float = math.inf,
        deadline: float = math.inf,
        stop_flag: np.ndarray | None = None,
    ) -> float | None:
        """Return the best score, or -inf if no reportable match reaches `prune_below`, or None if it is undecided."""
        evidence = PreparedEvidence(self.problem, statistic)
        threshold = min(_get_report_threshold(statistic), make_threshold(round_score(prune_below), is_inclusive=True))
        pool = BestScorePool(threshold)
        scheduler = RootScheduler(evidence, pool)
        with start_deadline_timer(deadline) as deadline_flag:
            stop_flags = deadline_flag, deadline_flag if stop_flag is None else stop_flag
            worker = SearchWorker(evidence, stop_flags, BEST_SCORE, stop_at, self.problem.acquire_workspace())
            scheduler.run_worker(worker)
        self.problem.release_workspace(worker.workspace)
        best_score = max((solution.score for solution in pool.solutions.values()), default=-math.inf)
        return best_score if (pool.solutions and best_score >= stop_at) or scheduler.get_result().is_finished else None

    def search_shard(
        self,
        statistic: Statistic,
        *,
        pool: SolutionPool,
        blocked_nodes: list[int],
        shard: tuple[int, int],
        deadline: float,
        stop_flag: np.ndarray,
    ) -> PassResult:
        """Run one `shard` of a pass on the calling thread, from a copy of `pool`, as the task of a `ShardRunner`."""
        evidence = PreparedEvidence(self.problem, statistic)
        pool = replace(pool, solutions=dict(pool.solutions))
        with start_deadline_timer(deadline) as deadline_flag, closing(ReserveTimer(deadline_flag, deadline)) as timer:
            reserve_time = partial(self._reserve_time, timer, shard[1])
            scheduler = RootScheduler(evidence, pool, shard, on_pool_update=reserve_time)
            worker = SearchWorker(evidence, (deadline_flag, stop_flag), self.batch_mode)
            worker.workspace.is_blocked[blocked_nodes] = True
            scheduler.run_worker(worker)
        return scheduler.get_result()

    def _reserve_time(self, timer: ReserveTimer, shard_count: int, pool: SolutionPool) -> None:
        """Reserve the time to select, verify and build the matches of `shard_count` pools as large as `pool`."""
        solution_count = shard_count * len(pool.solutions)
        match_count = min(solution_count, self._max_match_count)
        timer.reserve_seconds(solution_count * _SELECTION_SECONDS + match_count * self._match_seconds)


class _TopMatchSearch:
    """The state of one call of `ExactSearch.find_matches`."""

    def __init__(
        self,
        method: ExactSearch,
        evidence: PreparedEvidence,
        report_threshold: Solution,
        thread_count: int,
        run_shards: ShardRunner | None,
    ) -> None:
        self.method, self.evidence, self.report_threshold = method, evidence, report_threshold
        self.thread_count, self.run_shards = thread_count, run_shards
        self.accepted: list[Solution] = []  # disjoint, best first; every worker blocks their nodes
        self.has_match = False  # whether any match has been found, reportable or not
        self.workers: list[SearchWorker] = []
        self.scheduler: RootScheduler | None = None  # of the latest local pass

    def find_solutions(self, stop_flag: np.ndarray, reserve_time: PoolCallback) -> tuple[list[Solution], float]:
        """Return the best solutions, and an upper bound on the score of any that were missed: -inf if none was."""
        top, overlap, mode = self.method.top, self.method.overlap, self.method.batch_mode
        self.workers = [SearchWorker(self.evidence, (stop_flag, stop_flag), mode) for _ in range(self.thread_count)]
        pending = self._run_aspiration_search() if self.method.problem.max_shape_size >= _MIN_ASPIRATION_NODES else []
        while True:
            # Until one match is known, unreportable matches are searched too, to decide whether the shape occurs.
            incumbent = self.report_threshold if self.has_match else ANY_MATCH_THRESHOLD
            requested_count = None if top is None else top - len(self.accepted)
            pool = SolutionPool(requested_count, overlap, incumbent, self.report_threshold)
            pool.add_solutions(pending)
            pending, incumbent, unfinished_bound = (
                self._run_sharded_pass(pool, self.run_shards)
                if self.run_shards
                else self._run_local_pass(pool, reserve_time)
            )
            self.has_match |= bool(pending)
            pending = [solution for solution in pending if solution < self.report_threshold]
            if overlap:
                return pending[:top], unfinished_bound
            if unfinished_bound == -math.inf:
                unfinished_bound = self._accept_solutions(pending, incumbent)
            pending = sorted(solution for solution in pending if not self._is_any_blocked(solution.sorted_nodes))
            if unfinished_bound > -math.inf:
                solutions = self.accepted + select_disjoint(pending)
                return solutions[:top], self.accepted[0].score if self.accepted else unfinished_bound
            if len(self.accepted) == top or incumbent >= self.report_threshold:
                return self.accepted, unfinished_bound

    def get_progress(self) -> float:
        """Estimate the completed fraction. It is called from another thread."""
        accepted_fraction = len(self.accepted) / self.method.top if self.method.top else 0.0
        return accepted_fraction + (1 - accepted_fraction) * (self.scheduler.get_progress() if self.scheduler else 0.0)

    def _run_aspiration_search(self) -> list[Solution]:
        """Search briefly with optimistic incumbents, because without one a large shape prunes almost nothing."""
        global_bound = self.evidence.compute_global_bound()
        for fraction in _ASPIRATION_FRACTIONS if global_bound > 0 else ():
            incumbent = make_threshold(fraction * global_bound, is_inclusive=True)
            pool = SolutionPool(1, self.method.overlap, incumbent, self.report_threshold)
            self.scheduler = RootScheduler(self.evidence, pool, max_steps=_MAX_ASPIRATION_STEPS)
            if solutions := _run_workers(self.scheduler, self.workers).solutions:
                return solutions
        return []

    def _run_sharded_pass(self, pool: SolutionPool, run_shards: ShardRunner) -> PassResult:
        """Run a pass on remote workers, and merge their results. A shard that misses the deadline is unfinished."""
        blocked_nodes = [node for solution in self.accepted for node in solution.sorted_nodes]
        results = run_shards(partial(ExactSearch.search_shard, pool=pool, blocked_nodes=blocked_nodes))
        pool.add_solutions(solution for result in results if result for solution in result.solutions)
        return PassResult(
            pool.get_sorted_solutions(),
            min([pool.incumbent, *(result.incumbent for result in results if result)]),
            max(result.unfinished_bound if result else self.evidence.compute_global_bound() for result in results),
        )

    def _run_local_pass(self, pool: SolutionPool, reserve_time: PoolCallback) -> PassResult:
        """Run a pass on `workers`. If it finds no match early, test whether the shape occurs before continuing."""
        self.scheduler = scheduler = RootScheduler(self.evidence, pool, on_pool_update=reserve_time)
        if not self.has_match and self.evidence.edge_data is None and self.evidence.priorities.statistic_code != NONE:
            scheduler.max_steps = _OCCURRENCE_CHECK_STEPS
            result = _run_workers(scheduler, self.workers)
            if result.is_finished or (not result.solutions and self._is_shape_absent()):
                return result._replace(unfinished_bound=-math.inf)
            scheduler.max_steps = math.inf
        return _run_workers(scheduler, self.workers)

    def _is_shape_absent(self) -> bool:
        """Search without evidence, which computes no scores and takes the roots in index order, for cache locality."""
        evidence = PreparedEvidence(self.method.problem, Statistic())
        workers = [SearchWorker(evidence, worker.workspace.stop_flags, BEST_PER_ROOT) for worker in self.workers]
        result = _run_workers(RootScheduler(evidence, BestScorePool(_get_report_threshold(Statistic()))), workers)
        return result.is_finished and not result.solutions

    def _accept_solutions(self, heap: list[Solution], incumbent: Solution) -> float:
        """Pop and accept the disjoint solutions of `heap` that are at least as good as `incumbent`, best first.

        The root of a solution that overlaps an accepted one is searched again, and its new solution is pushed. Returns
        -inf, or an upper bound for that root if its search is stopped.
        """
        while heap and heap[0] <= incumbent and len(self.accepted) != self.method.top:
            solution = heapq.heappop(heap)
            root_node = solution.nodes[self.evidence.get_plan(solution.plan_index).arrays.root_query_node]
            if not self._is_any_blocked(solution.sorted_nodes):
                self.accepted.append(solution)
                for worker in self.workers:
                    worker.workspace.is_blocked[list(solution.sorted_nodes)] = True
            elif not self._is_any_blocked([root_node]):
                job = make_job(self.evidence, solution.plan_index, np.array([solution.root_rank]), UNLIMITED)
                worker = self.workers[0]
                while len((result := worker.run_job(job, incumbent)).unfinished_ranks) and not worker.is_stopped:
                    pass  # a buffer was full, and has been grown
                for replacement in result.solutions:
                    heapq.heappush(heap, replacement)
                if len(result.unfinished_ranks):
                    return solution.score
        return -math.inf

    def _is_any_blocked(self, nodes: Sequence[int]) -> bool:
        return any(self.workers[0].workspace.is_blocked[node] for node in nodes)


def _run_workers(scheduler: RootScheduler, workers: list[SearchWorker]) -> PassResult:
    """Run each of `workers` on its own thread until `scheduler` has no further job."""
    map_blocks(lambda index, _stop: scheduler.run_worker(workers[index]), len(workers), 1, len(workers))
    return scheduler.get_result()


def _get_report_threshold(statistic: Statistic) -> Solution:
    """Return the key that a reported match must beat. A score of 0 is reported only under "none" and "fisher"."""
    return make_threshold(0.0, is_inclusive=statistic.name in ("none", "fisher"))


def _build_mappings(evidence: PreparedEvidence, solutions: list[Solution]) -> tuple[QueryMapping, ...]:
    """Return a mapping for each of `solutions`. If the search assigned only nodes, the first parallel edge is used."""
    if solutions and isinstance(evidence.problem.queries[0].shape, ConnectedSet):
        columns, node_sets = evidence.problem.columns, [solution.sorted_nodes for solution in solutions]
        scores = [solution.score for solution in solutions]
        return build_connected_mappings(columns.source, columns.target, columns.is_usable, node_sets, scores)
    first_edges = _find_first_edges(evidence.problem, solutions) if solutions and evidence.edge_data is None else {}
    return tuple(_build_mapping(evidence, solution, first_edges) for solution in solutions)


def _build_mapping(evidence: PreparedEvidence, solution: Solution, first_edges: FirstEdges) -> QueryMapping:
    variant = evidence.get_plan(solution.plan_index).variant
    shape, nodes, edges = variant.query.shape, solution.nodes, solution.edges
    if evidence.edge_data is None:
        edges = tuple(
            -1 if index in variant.removed_edges else _get_first_edge(query_edge, nodes, first_edges)
            for index, query_edge in enumerate(shape.edges)
        )
    return QueryMapping(shape, nodes, edges, solution.score)


def _find_first_edges(problem: SearchProblem, solutions: list[Solution]) -> FirstEdges:
    """Return the first edges among the nodes of `solutions`."""
    columns, is_matched = problem.columns, np.zeros(problem.node_count, bool)
    is_matched[[node for solution in solutions for node in solution.sorted_nodes]] = True
    edges = np.flatnonzero(is_matched[columns.source])
    edges = edges[is_matched[columns.target[edges]] & columns.is_usable[edges]][::-1]
    pairs = zip(columns.source[edges].tolist(), columns.target[edges].tolist(), strict=True)
    return dict(zip(pairs, edges.tolist(), strict=True))


def _get_first_edge(query_edge: QueryEdge, nodes: tuple[int, ...], first_edges: FirstEdges) -> int:
    pair = nodes[query_edge.tail], nodes[query_edge.head]
    return min(
        first_edges[arc] for arc in ([pair] if query_edge.directed else [pair, pair[::-1]]) if arc in first_edges
    )
