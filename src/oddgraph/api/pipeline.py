"""The steps that `find` and `scan` share: run and verify one search, and test scores against null replicates."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oddgraph._core.cancellation import run_cancellable
from oddgraph._core.deadline import TIME_LIMIT_HINT, TimeLimit
from oddgraph._core.executors import TaskExecutor, start_executor
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.options.search import ExecutionOptions
from oddgraph.query import Constraints, Shape
from oddgraph.results.matches import Matches
from oddgraph.results.ranking import Ranking
from oddgraph.search.base import SearchMethod, SearchResult
from oddgraph.search.verification import verify_mappings
from oddgraph.significance.monte_carlo import Significance, run_monte_carlo_test
from oddgraph.significance.replicates import NullSearch, ReplicateTask

_REPLICATE_TIME_FRACTION = 0.2  # of the remaining time; replicates also get whatever the searches do not use
_MIN_VERIFIED_COUNT = 1000  # this many matches are verified and returned even after the deadline


@dataclass(frozen=True)
class SearchTask(ReplicateTask):
    """A search on the observed data, with its replicates, so that one executor sends both to its workers once."""

    method: SearchMethod
    statistic: Statistic


class Pipeline:
    """The graph, execution options and time limit of one call. The limit starts at construction."""

    def __init__(self, graph: Graph, options: ExecutionOptions) -> None:
        self.graph, self.options, self.limit = graph, options, TimeLimit(options.time_limit)

    def get_reserved_seconds(self) -> float:
        """Return the part of the remaining time that searches leave for the replicates."""
        remaining_seconds = max(self.limit.deadline - time.monotonic(), 0)
        return 0.0 if math.isinf(remaining_seconds) else _REPLICATE_TIME_FRACTION * remaining_seconds

    def start_executor(self, task: ReplicateTask) -> AbstractContextManager[TaskExecutor]:
        options = self.options
        return start_executor(task, deadline=self.limit.deadline, threads=options.threads, cluster=options.cluster)

    def run_search(
        self,
        task: SearchTask,
        shapes: Sequence[Shape],
        constraints: Constraints,
        deadline: float,
        *,
        overlap: bool = False,
        executor: TaskExecutor | None = None,
    ) -> SearchResult:
        """Search and verify the matches by `deadline`. With a cluster, `executor` (started on `task`) searches."""
        run_shards = None
        if executor is not None and self.options.cluster is not None:
            run_shards = partial(_run_shards, replace(executor, deadline=deadline))
        method, statistic, limit = task.method, task.statistic, TimeLimit(deadline - time.monotonic())
        result = method.find_matches(statistic, deadline=deadline, threads=self.options.threads, run_shards=run_shards)

        def verify_until_deadline(stop_flag: np.ndarray) -> int:
            return verify_mappings(
                self.graph,
                shapes,
                result.mappings,
                constraints,
                statistic,
                overlap=overlap,
                nearest=not method.is_exact,
                should_stop=lambda count: bool(stop_flag[0]) or (count >= _MIN_VERIFIED_COUNT and limit.is_expired),
            )

        verified_count = run_cancellable(verify_until_deadline, "Verifying matches")
        if verified_count == len(result.mappings):
            return result
        note = f"Only the first {verified_count:,} of {len(result.mappings):,} matches found were verified in time."
        return replace(result, mappings=result.mappings[:verified_count], complete=False, notes=(*result.notes, note))

    def test_scores(self, executor: TaskExecutor, scores: Sequence[float]) -> Significance:
        """Test `scores` against the replicates of the task that `executor` was started on."""
        return run_monte_carlo_test(executor, scores, replicates=self.options.replicates, seed=self.options.seed)

    def test_scores_against(self, searches: Sequence[NullSearch], scores: Sequence[float]) -> Significance:
        """Test `scores` against replicates of `searches`, on a new executor."""
        with self.start_executor(ReplicateTask(searches)) as executor:
            return self.test_scores(executor, scores)

    def make_timeout_result(self, ranking: Ranking | None) -> Matches:
        """Return the result of a call whose time limit expired before any search started."""
        notes = (f"The time ran out before the search could start. {TIME_LIMIT_HINT}",)
        return Matches(
            self.graph, (), False, math.inf, "none", "not computed", occurs=None, notes=notes, ranking=ranking
        )


def _run_shards(executor: TaskExecutor, function: Callable[..., Any]) -> list[Any]:
    """A `ShardRunner`, given an `executor` that was started on a `SearchTask`."""
    shard_count = executor.worker_count
    futures = [executor.submit(_run_shard, function, (index, shard_count)) for index in range(shard_count)]
    return [executor.wait_for_result(future) for future in futures]


def _run_shard(task: SearchTask, function: Callable[..., Any], shard: tuple[int, int], **cancellation: Any) -> Any:
    return function(task.method, task.statistic, shard=shard, **cancellation)
