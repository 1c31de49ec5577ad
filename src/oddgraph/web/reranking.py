"""Keeps the ranking of the nodes up to date with the verdicts, on a background thread."""

from collections.abc import Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Lock
from typing import NamedTuple

import numpy as np

from oddgraph.io.known import KnownLabels, read_known_labels
from oddgraph.results.ranking import Ranking

_REVIEW_COUNT = 10

Verdicts = Mapping[Hashable, bool]  # the result of `CaseStore.get_known`


class RankingSnapshot(NamedTuple):
    ranking: Ranking
    label_count: int  # the labelled nodes that `ranking` learned from
    ranks: np.ndarray  # `ranking.ranks`, evaluated before any page needs it
    node_lists: dict[str, np.ndarray]  # node indices in order: "undecided" (without a label), "review" and "all"


class Reranker:
    """Holds the latest `snapshot`. Pages read it without waiting, while a newer one is computed."""

    def __init__(self, ranking: Ranking, fixed_labels: KnownLabels, verdicts: Verdicts) -> None:
        """`ranking` supplies the features. As in `scan`, `fixed_labels` take precedence over `verdicts`."""
        self._ranking, self._fixed_labels, self._lock = ranking, fixed_labels, Lock()
        self.snapshot = self._build_snapshot(verdicts)
        self._executor = ThreadPoolExecutor(1, "oddgraph-rerank")
        self._requested_verdicts = verdicts
        self._future: Future[None] | None = None

    def request_update(self, verdicts: Verdicts) -> None:
        """Start ranking with `verdicts`, unless that was the last request. Cancels a request that has not started."""
        with self._lock:
            if verdicts != self._requested_verdicts:
                if self._future is not None:
                    self._future.cancel()
                self._requested_verdicts = verdicts
                self._future = self._executor.submit(self._update_snapshot, verdicts)

    def wait_until_current(self, timeout_seconds: float | None) -> bool:
        """Return whether `snapshot` reflects the last request in time. Raises the exception of a failed update."""
        future = self._future
        if future is None:
            return True
        if not wait([future], timeout_seconds).done or future.cancelled():
            return False
        future.result()
        return True

    def _update_snapshot(self, verdicts: Verdicts) -> None:
        self.snapshot = self._build_snapshot(verdicts)

    def _build_snapshot(self, verdicts: Verdicts) -> RankingSnapshot:
        graph, fixed_values = self._ranking.graph, self._fixed_labels.values
        labels = np.where(fixed_values >= 0, fixed_values, read_known_labels(graph, verdicts).values)
        ranking = self._ranking.rerank(KnownLabels(labels))
        node_lists = {
            "undecided": ranking.order[labels[ranking.order] < 0],
            "review": graph.locate(ranking.select_for_review(_REVIEW_COUNT)),
            "all": ranking.order,
        }
        return RankingSnapshot(ranking, int((labels >= 0).sum()), ranking.ranks, node_lists)
