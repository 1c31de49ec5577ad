"""Monte Carlo p-values for the scores of matches.

Pure noise gives high scores, since a search maximises over very many matches. So the whole search is repeated on
evidence sampled from a null model, and a match's p-value is

    (1 + replicates whose best score is at least the match's score) / (1 + replicates).

The test is sequential (Besag and Clifford, 1991): a match that reaches h exceedances in l replicates stops with the
p-value h / l. A replicate only has to locate its best score among the thresholds of the active matches, so it may prune
below the lowest threshold and stop at the highest.

Replicate i uses the seed (seed, i), and results are read in index order, so the number of threads or workers does not
affect the result. If the deadline leaves a replicate undecided, only those before it are used. Later ones that happen
to be decided are discarded, since the running time of a search depends on its score, and keeping the quick ones would
bias the sample. With fewer than `MIN_DECIDED_REPLICATES`, the p-value of a match that has not stopped is None.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddgraph._core import show_progress
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph._core.executors import TaskExecutor
from oddgraph.results.matches import Match, NullSample
from oddgraph.significance.replicates import BlockTask, SingleTask

MIN_DECIDED_REPLICATES = 19  # the fewest with which a p-value can reach 0.05
_RELATIVE_TOLERANCE = 1e-9  # scores this close are equal
_MIN_EXCEEDANCE_LIMIT = 10
_QUEUED_TASKS_PER_WORKER = 4  # so that no worker is idle while an earlier, slower task is awaited


@dataclass(frozen=True)
class Significance:
    """The result of a test, with one p-value and one null sample for each tested score."""

    p_values: tuple[float | None, ...]  # None if too few replicates were decided
    samples: tuple[NullSample, ...]
    notes: tuple[str, ...]  # not empty if the deadline left replicates undecided

    def annotate_matches(self, matches: Sequence[Match]) -> tuple[Match, ...]:
        """Return copies of the tested `matches` with their `p_value` and `null_sample`."""
        results = zip(matches, self.p_values, self.samples, strict=True)
        return tuple(replace(match, p_value=p_value, null_sample=sample) for match, p_value, sample in results)


def run_monte_carlo_test(
    executor: TaskExecutor, scores: Sequence[float], *, replicates: int, seed: int, block_size: int = 1
) -> Significance:
    """Test `scores` against the replicates' best scores.

    The shared state of `executor` is a `SingleTask`, or a `BlockTask` with this `block_size`.
    """
    test = SequentialTest(np.asarray(scores, float), replicates)
    with show_progress("Testing significance", replicates) as update_progress:
        for best_score in _iterate_replicates(executor, test, seed, block_size):
            test.add_replicate(best_score)
            update_progress(test.seen_count)
            if not np.count_nonzero(test.active):
                break
    return test.get_result()


class SequentialTest:
    """Counts the replicates that reach each score. All arrays have one entry for each of `scores`."""

    def __init__(self, scores: np.ndarray, replicate_count: int) -> None:
        self.replicate_count, self.max_score = replicate_count, float(scores.max())
        self.thresholds = scores - _RELATIVE_TOLERANCE * np.abs(scores)
        # With this limit, only a p-value above 0.1 stops early.
        self.exceedance_limit = max(_MIN_EXCEEDANCE_LIMIT, math.ceil(replicate_count / 10))
        self.exceedances = np.zeros(len(scores), np.int64)
        self.used_counts = np.zeros(len(scores), np.int64)  # the replicates that each score was compared with
        self.active = np.ones(len(scores), bool)
        self.seen_count = 0
        self.prune_below, self.stop_at = float(self.thresholds.min()), float(self.thresholds.max())
        self.null_scores: list[float] = []
        self.samples: dict[int, NullSample] = {}  # by `seen_count`, for each count at which a score stopped

    def add_replicate(self, best_score: float) -> None:
        self.seen_count += 1
        # A task submitted earlier had a lower `prune_below`. Censor at the current one, so that timing has no effect.
        best_score = -math.inf if best_score < self.prune_below else best_score
        self.null_scores.append(self.max_score if best_score >= self.stop_at else best_score)
        self.used_counts[self.active] = self.seen_count
        if best_score == -math.inf and self.seen_count < self.replicate_count:
            return
        self.exceedances += self.active & (self.thresholds <= best_score)
        is_stopping = self.exceedance_limit in self.exceedances[self.active].tolist()
        if is_stopping or self.seen_count == self.replicate_count:
            self.samples[self.seen_count] = self.get_null_sample()
        if is_stopping:
            self.active &= self.exceedances < self.exceedance_limit
            if self.active.any():
                self.prune_below = float(self.thresholds[self.active].min())

    def get_null_sample(self) -> NullSample:
        censored = tuple(score if score >= self.prune_below else -math.inf for score in self.null_scores)
        return NullSample(censored, self.prune_below, self.max_score)

    def get_result(self) -> Significance:
        is_truncated = self.seen_count < self.replicate_count and self.active.any()
        is_undecided = is_truncated and self.seen_count < MIN_DECIDED_REPLICATES
        notes = []
        if is_truncated:
            self.samples.setdefault(self.seen_count, self.get_null_sample())
            consequence = (
                f"A p-value needs {MIN_DECIDED_REPLICATES}, so it is undecided whether the result could be chance."
                if is_undecided
                else f"The p-values are computed from those, so none can be below {1 / (1 + self.seen_count):.2g}."
            )
            notes.append(
                f"Only {self.seen_count:,} of {self.replicate_count:,} replicates were decided in time. {consequence} "
                f"{TIME_LIMIT_HINT}"
            )
        p_values: list[float | None] = []
        for is_active, exceedances, used_count in zip(
            self.active, self.exceedances.tolist(), self.used_counts.tolist(), strict=True
        ):
            if is_active:
                p_values.append(None if is_undecided else (1 + exceedances) / (1 + used_count))
            else:
                p_values.append(exceedances / used_count)
        samples = tuple(self.samples[count] for count in self.used_counts.tolist())
        return Significance(tuple(p_values), samples, tuple(notes))


def _iterate_replicates(executor: TaskExecutor, test: SequentialTest, seed: int, block_size: int) -> Iterator[float]:
    """Yield the best scores in index order, up to the first undecided replicate. Later ones already run in batches."""
    pending: deque[tuple[range, Any]] = deque()
    submitted_count, total_seconds = 0, 0.0
    while test.seen_count < test.replicate_count:
        # The first replicate runs alone: it fills the caches that all share, and measures a replicate's duration.
        capacity = _QUEUED_TASKS_PER_WORKER * executor.worker_count if submitted_count else 1
        while len(pending) < capacity and submitted_count < test.replicate_count:
            if time.monotonic() >= executor.deadline:
                break
            target_size = int(executor.target_task_seconds * test.seen_count / total_seconds) if total_seconds else 1
            balanced_size = (test.replicate_count - submitted_count) // (2 * executor.worker_count)
            block_count = max(1, min(target_size, test.seen_count, balanced_size) // block_size)
            batch = range(submitted_count, min(submitted_count + block_count * block_size, test.replicate_count))
            pending.append((batch, executor.submit(_run_batch, seed, batch, test.prune_below, test.stop_at)))
            submitted_count = batch.stop
        if not pending:
            return
        batch, future = pending.popleft()
        scores, seconds = executor.wait_for_result(future) or ([], 0.0)
        total_seconds += seconds
        yield from scores
        if len(scores) < len(batch):
            return


def _run_batch(
    task: BlockTask | SingleTask,
    seed: int,
    batch: range,
    prune_below: float,
    stop_at: float,
    *,
    deadline: float,
    stop_flag: np.ndarray,
) -> tuple[list[float], float]:
    """Return the best scores of the replicates in `batch` up to the first undecided one, and the elapsed seconds."""
    start_time = time.monotonic()
    limits: Any = {"prune_below": prune_below, "stop_at": stop_at, "deadline": deadline, "stop_flag": stop_flag}
    if isinstance(task, BlockTask):
        return task.find_best_scores(seed, batch, **limits), time.monotonic() - start_time
    scores = []
    for index in batch:
        if stop_flag[0] or time.monotonic() >= deadline:
            break
        if (score := task.find_best_score(np.random.default_rng([seed, index]), **limits)) is None:
            break
        scores.append(score)
    return scores, time.monotonic() - start_time
