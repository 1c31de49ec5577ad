"""One pass over the roots, which finds the best match in each subtree that can beat the incumbent.

A large subtree must not delay the others while the incumbent is still weak, so each root has a step budget. A root
that exceeds it is deferred to the next *level*, where it restarts with a larger budget and a better incumbent. New
roots are at level 0. The next job comes from the level that has used the fewest steps.
"""

import heapq
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from oddgraph.search.exact.bounds import round_score
from oddgraph.search.exact.prepared_evidence import PreparedEvidence
from oddgraph.search.exact.solutions import Solution, SolutionPool
from oddgraph.search.exact.worker import JobResult, RootJob, SearchWorker, make_job

_INITIAL_BUDGET_STEPS = 1 << 13
_BUDGET_GROWTH_FACTOR = 8  # per level
_INITIAL_BATCH_SIZE = 16
_TARGET_BATCH_STEPS = 1 << 20  # the incumbent is shared only between batches, so they must be short
_EDIT_DELAY_FACTOR = 8  # a plan with one more edit advances through its roots this many times more slowly
_SOLUTION_CHUNK_SIZE = 1000  # a job's solutions enter the pool in chunks, between which the stop flags are read

PoolCallback = Callable[[SolutionPool], None]


class PassResult(NamedTuple):
    """The result of a pass, or of one shard of it."""

    solutions: list[Solution]  # best first
    incumbent: Solution  # the best match of each finished root is in `solutions`, or is no better than this
    unfinished_bound: float  # an upper bound on the score in the unfinished subtrees; -inf if there are none

    @property
    def is_finished(self) -> bool:
        return self.unfinished_bound == -np.inf


class _PlanCursor(NamedTuple):
    """The roots of one plan that have not been started: those from `rank` on."""

    virtual_time: int  # the cursor with the smallest value is served first
    plan_index: int
    rank: int
    batch_size: int


class RootScheduler:
    """Distributes the roots of all plans to any number of threads, each of which calls `run_worker`.

    `shard` (i, k) selects every k-th root. No job starts after `max_steps` in total. The pass can then be resumed by
    raising that attribute. `on_pool_update` is called with `pool` after each addition, by one thread at a time.
    """

    def __init__(
        self,
        evidence: PreparedEvidence,
        pool: SolutionPool,
        shard: tuple[int, int] = (0, 1),
        max_steps: float = np.inf,
        on_pool_update: PoolCallback = lambda pool: None,
    ) -> None:
        self.evidence, self.pool, self.max_steps = evidence, pool, max_steps
        self._shard_index, self._shard_count = shard
        self._on_pool_update = on_pool_update
        self._condition = threading.Condition()  # guards `pool`, the orders of `evidence`, and the attributes below
        self._cursors: list[_PlanCursor] = []  # a heap
        self._next_plan_index: int | None = 0  # the first plan without a cursor; None if every plan has had one
        # By level, a heap of (first rank, plan index, ranks as int64 bytes). Unlike arrays, bytes can be compared.
        self._deferred: dict[int, list[tuple[int, int, bytes]]] = defaultdict(list)
        self._step_counts: dict[int, int] = defaultdict(int)  # by level
        self._max_batch_sizes: dict[int, int] = {}  # by plan index: the roots that take about _TARGET_BATCH_STEPS
        self._running_count = 0
        self._enqueue_plan(0)

    def run_worker(self, worker: SearchWorker) -> None:
        """Run jobs on the calling thread until none remains, or `worker` is stopped."""
        while True:
            with self._condition:
                while not (next_job := None if worker.is_stopped else self._take_job()):
                    if not self._running_count:
                        return
                    self._condition.wait()
                self._running_count += 1
                (level, job), incumbent = next_job, self.pool.incumbent
            result = JobResult(iter(()), job.ranks, 0)
            try:
                result = worker.run_job(job, incumbent)
                if not self._collect_solutions(result.solutions, worker):
                    result = result._replace(unfinished_ranks=job.ranks)
            finally:
                with self._condition:
                    self._running_count -= 1
                    self._record_result(level, job, result)
                    self._condition.notify_all()

    def get_result(self) -> PassResult:
        """Return the result so far. No worker may be running."""
        pending = [(cursor.plan_index, cursor.rank) for cursor in self._cursors]
        pending += [(plan_index, rank) for heap in self._deferred.values() for rank, plan_index, _ in heap]
        min_ranks = dict(sorted(pending, reverse=True))
        bounds = [
            self.evidence.compute_root_bound(self.evidence.get_plan(plan_index), rank).score
            for plan_index, rank in min_ranks.items()
            if self._can_beat_incumbent(plan_index, rank)
        ]
        if self._next_plan_index is not None:
            bounds.append(self.evidence.compute_global_bound())
        return PassResult(self.pool.get_sorted_solutions(), self.pool.incumbent, max(bounds, default=-np.inf))

    def get_progress(self) -> float:
        """Estimate the completed fraction, by how far the next root's bound has fallen towards the incumbent."""
        with self._condition:
            if not self._cursors or not self._can_beat_incumbent(self._cursors[0].plan_index, self._cursors[0].rank):
                return 1.0
            plan, next_rank = self.evidence.get_plan(self._cursors[0].plan_index), self._cursors[0].rank
            first_bound, next_bound = (self.evidence.compute_root_bound(plan, rank).score for rank in (0, next_rank))
            gap = first_bound - max(-self.pool.incumbent.negative_score, 0.0)
            root_fraction = next_rank / len(self.evidence.get_root_order(plan).priorities)
            return max((first_bound - next_bound) / gap if gap > 0 else 0.0, root_fraction)

    def _collect_solutions(self, solutions: Iterator[Solution], worker: SearchWorker) -> bool:
        """Add `solutions` to the pool. Return false if `worker` was stopped before all were added."""
        while chunk := list(islice(solutions, _SOLUTION_CHUNK_SIZE)):
            with self._condition:
                self.pool.add_solutions(chunk)
                self._on_pool_update(self.pool)
            if worker.is_stopped:
                return next(solutions, None) is None
        return True

    def _enqueue_plan(self, plan_index: int) -> None:
        """Push the first cursor of the plan at `plan_index`, if that plan exists."""
        has_plan = plan_index < len(self.evidence.problem.get_plans(self.evidence.level, plan_index + 1))
        self._next_plan_index = plan_index + 1 if has_plan else None
        if has_plan:
            self._push_cursor(plan_index, (self._shard_index + plan_index) % self._shard_count, _INITIAL_BATCH_SIZE)

    def _push_cursor(self, plan_index: int, rank: int, batch_size: int) -> None:
        delay = _EDIT_DELAY_FACTOR ** self.evidence.get_plan(plan_index).edit_count
        heapq.heappush(self._cursors, _PlanCursor((rank + _INITIAL_BATCH_SIZE) * delay, plan_index, rank, batch_size))

    def _count_roots(self, plan_index: int, max_count: int) -> int:
        """Return the number of roots of a plan, or `max_count` if that is smaller."""
        if (through := self.evidence.problem.constraints.through) is not None:
            return min(len(through), max_count)
        return min(
            len(self.evidence.get_root_order(self.evidence.get_plan(plan_index)).get_prefix(max_count)), max_count
        )

    def _can_beat_incumbent(self, plan_index: int, rank: int) -> bool:
        """Return whether the root at `rank`, or any later root of the plan, can beat the incumbent."""
        if rank >= self._count_roots(plan_index, rank + 1):
            return False
        evidence, plan = self.evidence, self.evidence.get_plan(plan_index)
        score, fisher_score = evidence.compute_root_bound(plan, rank)
        nodes = (int(evidence.node_order.get_prefix(rank + 1)[rank]),) if evidence.is_root_first else ()
        return (
            score > -np.inf
            and Solution(-round_score(score), plan.edit_count, -fisher_score, nodes) <= self.pool.incumbent
        )

    def _take_job(self) -> tuple[int, RootJob] | None:
        """Remove the next roots from the queues, and return their level and job, or None if there are none now."""
        if sum(self._step_counts.values()) > self.max_steps:
            return None
        while levels := [level for level, heap in self._deferred.items() if heap] + [0] * bool(self._cursors):
            level = min(levels, key=self._step_counts.__getitem__)
            plan_index, ranks = self._take_deferred_roots(level) if level else self._take_new_roots()
            if len(ranks):
                initial_budget = _INITIAL_BUDGET_STEPS + 4 * self.evidence.problem.max_shape_size**2
                return level, make_job(self.evidence, plan_index, ranks, initial_budget * _BUDGET_GROWTH_FACTOR**level)
        return None

    def _take_new_roots(self) -> tuple[int, np.ndarray]:
        """Advance the first cursor, and return its plan index and the ranks passed, which are empty if it is pruned."""
        _, plan_index, rank, batch_size = heapq.heappop(self._cursors)
        if self._next_plan_index == plan_index + 1:
            self._enqueue_plan(plan_index + 1)
        if not self._can_beat_incumbent(plan_index, rank):
            return plan_index, np.zeros(0, np.int64)
        batch_size = min(batch_size, self._max_batch_sizes.get(plan_index, batch_size))
        stop = rank + batch_size * self._shard_count
        self._push_cursor(plan_index, stop, 4 * batch_size)
        return plan_index, np.arange(rank, self._count_roots(plan_index, stop), self._shard_count)

    def _take_deferred_roots(self, level: int) -> tuple[int, np.ndarray]:
        """Pop a batch from `level`, and return its plan index and its ranks, which are empty if it is pruned."""
        first_rank, plan_index, rank_bytes = heapq.heappop(self._deferred[level])
        ranks = np.frombuffer(rank_bytes, np.int64)
        if not self._can_beat_incumbent(plan_index, first_rank):
            return plan_index, ranks[:0]
        batch_size = max(_TARGET_BATCH_STEPS // (_INITIAL_BUDGET_STEPS * _BUDGET_GROWTH_FACTOR**level), 1)
        self._defer_roots(level, plan_index, ranks[batch_size:])
        return plan_index, ranks[:batch_size].copy()

    def _defer_roots(self, level: int, plan_index: int, ranks: np.ndarray) -> None:
        if len(ranks):
            heapq.heappush(self._deferred[level], (int(ranks[0]), plan_index, ranks.tobytes()))

    def _record_result(self, level: int, job: RootJob, result: JobResult) -> None:
        self._step_counts[level] += result.step_count
        if level == 0:
            batch_size = _TARGET_BATCH_STEPS * len(job.ranks) // (result.step_count + 1)
            self._max_batch_sizes[job.plan_index] = max(batch_size, _INITIAL_BATCH_SIZE)
        self._defer_roots(level + 1, job.plan_index, result.unfinished_ranks)
