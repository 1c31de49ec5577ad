"""One null replicate: sample the evidence from a null model, and repeat the searches on it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from oddgraph.evidence.base import NullModel
from oddgraph.evidence.statistics import Statistic


class SingleTask(Protocol):
    """A task that computes one replicate at a time, such as `ReplicateTask`."""

    def find_best_score(
        self, rng: np.random.Generator, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """Sample a replicate with `rng`. See `SearchMethod.find_best_score`."""


@runtime_checkable
class BlockTask(Protocol):
    """A task that computes several replicates together."""

    @property
    def block_size(self) -> int:
        """The number of replicates in a block. Every batch starts at a multiple of it."""

    def find_best_scores(
        self, seed: int, batch: range, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> list[float]:
        """Return the best score of each replicate in `batch`, up to the first that is undecided.

        The block that starts at the index i uses the seed (`seed`, i). See `SearchMethod.find_best_score`.
        """


class ScoreSearch(Protocol):
    """The part of `SearchMethod` that a replicate needs."""

    def find_best_score(
        self, statistic: Statistic, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """See `SearchMethod.find_best_score`."""


class NullSearch(NamedTuple):
    """A search to repeat on each sample of `null_model`."""

    method: ScoreSearch
    null_model: NullModel


@dataclass(frozen=True)
class ReplicateTask:
    """The searches of one replicate. Searches with the same `null_model` object share one sample."""

    searches: Sequence[NullSearch]

    def find_best_score(
        self, rng: np.random.Generator, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """Return the best score of all searches, with the semantics of `SearchMethod.find_best_score`."""
        samples: dict[int, Statistic] = {}

        def sample_once(null_model: NullModel) -> Statistic:
            if id(null_model) not in samples:
                samples[id(null_model)] = null_model.sample(rng)
            return samples[id(null_model)]

        searches = ((method, sample_once(null_model)) for method, null_model in self.searches)
        return find_highest_score(searches, -math.inf, prune_below, stop_at, deadline, stop_flag)


def find_highest_score(
    searches: Iterable[tuple[ScoreSearch, Statistic]],
    min_score: float,
    prune_below: float,
    stop_at: float,
    deadline: float,
    stop_flag: np.ndarray,
) -> float | None:
    """Return the best score of `searches`, and at least `min_score`. It consumes none after reaching `stop_at`."""
    best_score = min_score
    for method, statistic in searches:
        score = method.find_best_score(
            statistic, prune_below=max(prune_below, best_score), stop_at=stop_at, deadline=deadline, stop_flag=stop_flag
        )
        if score is None:
            return None
        if (best_score := max(best_score, score)) >= stop_at:
            break
    return best_score
