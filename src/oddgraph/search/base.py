"""The interface of search methods, and what they return."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import Constraints, Shape

# Runs a task on k remote workers, as ``task(method, statistic, shard=(i, k), deadline=..., stop_flag=...)`` for each i
# in range(k). Returns their results in order, with None for each that missed the deadline.
ShardRunner = Callable[[Callable[..., Any]], Sequence[Any]]


@dataclass(frozen=True)
class QueryMapping:
    """A map from the nodes and edges of a shape to those of the graph, with its score."""

    shape: Shape  # a `ConnectedSet` has a query edge for each graph edge among `nodes`
    nodes: tuple[int, ...]  # a node index for each query node; -1 where an edit removed it
    edges: tuple[int, ...]  # an edge index for each query edge; -1 where an edit removed it
    score: float
    penalty: float = 0.0  # the plain statistic minus `score`

    @property
    def edit_count(self) -> int:
        return self.edges.count(-1)


@dataclass(frozen=True)
class SearchResult:
    mappings: tuple[QueryMapping, ...]  # best first
    complete: bool  # whether `mappings` are proved to be the best
    upper_bound: float  # no match scores more than this
    occurs: bool | None  # whether the shape occurs in the graph, with any score; None if that is undecided
    notes: tuple[str, ...] = ()  # in addition to `SearchMethod.incomplete_note`
    # The best score of the part of the search that `find_best_score` repeats on each replicate, if there is a further
    # part that only the observed data gets.
    replicated_score: float = math.inf

    @property
    def test_scores(self) -> list[float]:
        """For each mapping, the score to compare with the replicates, so that both result from the same effort."""
        return [min(mapping.score, self.replicated_score) for mapping in self.mappings]


class SearchMethod(Protocol):
    """A query prepared on a graph, to be searched with any number of statistics. Picklable and thread-safe.

    Every `deadline` is a `time.monotonic` value. All methods but `find_best_score` call kernels through
    `run_cancellable`, because llvmlite can discard a KeyboardInterrupt while it loads a kernel on the main thread.
    """

    # False for a heuristic, whose results are never `complete`. With no edits allowed and no exact match found, a
    # heuristic may return the nearest matches instead.
    is_exact: ClassVar[bool]
    supports_edge_evidence: ClassVar[bool]
    incomplete_note: ClassVar[str]  # the note on a result that is not `complete`

    def __init__(
        self, graph: Graph, shapes: Sequence[Shape], constraints: Constraints, *, top: int | None, overlap: bool
    ) -> None:
        """Prepare to find the `top` best matches (None for all), which share no node unless `overlap` is true."""

    def compile_kernels(self, statistic: Statistic) -> None:
        """Compile or load the kernels that `find_matches` needs, so that the caller can set its deadline afterwards."""

    def find_matches(
        self, statistic: Statistic, *, deadline: float, threads: int | None, run_shards: ShardRunner | None
    ) -> SearchResult:
        """Return the best matches found, early enough for the caller to verify and build them by `deadline`.

        A method may ignore `threads` and `run_shards`.
        """

    def find_best_score(
        self, statistic: Statistic, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """Return the best score of a null replicate, or None if `deadline` or `stop_flag` ends the search first.

        It runs on the calling thread. It may return -inf for a best score below `prune_below`, and may return any
        score of at least `stop_at` as soon as it finds one.
        """
