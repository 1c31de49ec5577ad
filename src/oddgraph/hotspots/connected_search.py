"""Runs the connected search on each time window, on the observed data and on replicates."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oddgraph._core.cancellation import make_stop_flag
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.hotspots.clusters import Cluster, ClusterSearchResult, select_disjoint_clusters
from oddgraph.hotspots.models import CountModel
from oddgraph.hotspots.zone_search import ZoneSearch
from oddgraph.hotspots.zones import ZoneLimits, get_zone_nodes
from oddgraph.query import Constraints
from oddgraph.search.base import SearchResult
from oddgraph.search.connected import ConnectedSearch
from oddgraph.significance.replicates import find_highest_score

# The observed data may use this share of the remaining time, and at most this long, to prove the optimum.
_SEARCH_TIME_SHARE = 0.5
_MAX_SEARCH_SECONDS = 30.0
# The penalty of a sweep set, in place of that against sprawl. There are few such sets, so they score less by chance.
COMPACT_PENALTY = 3.0


@dataclass(frozen=True, eq=False)
class ReplicatedSearch:
    """The part of a `ConnectedWindowSearch` that each replicate repeats."""

    method: ConnectedSearch
    compact_search: ZoneSearch | None

    def find_best_score(self, statistic: Statistic, **limits: Any) -> float | None:
        """As `SearchMethod.find_best_score`."""
        score = self.method.find_best_score(statistic, **limits)
        if score is None or self.compact_search is None:
            return score
        compact_score = self.compact_search.find_best_score(statistic, **limits)
        return None if compact_score is None else max(score, compact_score - COMPACT_PENALTY)


@dataclass(frozen=True, eq=False)
class ConnectedWindowSearch:
    """The connected sets of `graph` within `limits`. `penalise` is the option of `ConnectedSearch`.

    The sweep sets of `compact_search` compete with the others, with `COMPACT_PENALTY` as their penalty.
    """

    graph: Graph
    limits: ZoneLimits
    penalise: bool
    compact_search: ZoneSearch | None

    @cached_property
    def method(self) -> ConnectedSearch:
        """The search for the best set."""
        return self._create_method(1)

    @property
    def replicated_search(self) -> ReplicatedSearch:
        return ReplicatedSearch(self.method, self.compact_search)

    def find_clusters(
        self,
        get_statistic: Callable[[int], Statistic],
        window_count: int,
        top: int | None,
        get_deadline: Callable[[], float],
    ) -> ClusterSearchResult:
        """As `ZoneSearch.find_clusters`."""
        self.method.compile_kernels(get_statistic(0))
        seconds = min(_SEARCH_TIME_SHARE * (get_deadline() - time.monotonic()), _MAX_SEARCH_SECONDS)
        # With the penalty, the work is bounded, and a share of the time would only cut off the heuristic.
        seconds = math.inf if self.penalise else seconds if window_count == 1 else seconds / (2 * window_count)
        results: list[SearchResult] = []
        best_clusters: list[Cluster] = []  # of each time window, with no node excluded

        def find_window_clusters(method: ConnectedSearch, window: int) -> list[Cluster]:
            deadline = min(time.monotonic() + seconds, get_deadline())
            results.append(result := method.find_matches(get_statistic(window), deadline=deadline))
            pairs = zip(result.mappings, result.test_scores, strict=True)
            return [Cluster(list(mapping.nodes), window, mapping.score, score) for mapping, score in pairs]

        def find_cluster(window: int, is_excluded: np.ndarray) -> Cluster | None:
            method = self._create_method(1, ~is_excluded) if is_excluded.any() else self.method
            clusters = find_window_clusters(method, window)
            if time.monotonic() < get_deadline():
                clusters += self._find_compact_cluster(get_statistic(window), window, is_excluded)
            best_clusters.extend([] if is_excluded.any() else clusters)
            return max(clusters, key=lambda cluster: cluster.score, default=None)

        if window_count == 1 and self.compact_search is None:
            clusters = find_window_clusters(self._create_method(top), 0)
        else:
            clusters = select_disjoint_clusters(find_cluster, window_count, self.graph.n_nodes, top)
            # No replicate repeats a search without the earlier clusters, so it must not raise a test score.
            max_test_score = max((cluster.test_score for cluster in best_clusters), default=0.0)
            clusters = [cluster._replace(test_score=min(cluster.score, max_test_score)) for cluster in clusters]
        bounds = [result.upper_bound for result in results[:window_count]] + [cluster.score for cluster in clusters]
        is_complete = all(result.complete for result in results)
        notes = dict.fromkeys(note for result in results for note in result.notes)
        return ClusterSearchResult(clusters, is_complete, max(bounds), tuple(notes))

    def _find_compact_cluster(self, statistic: Statistic, window: int, is_excluded: np.ndarray) -> list[Cluster]:
        """Return the best sweep set without the excluded nodes, or [] if none scores more than its penalty."""
        if self.compact_search is None:
            return []
        score, entry = self.compact_search.find_best_zone(statistic, is_excluded, make_stop_flag())
        if (score := score - COMPACT_PENALTY) <= 0:
            return []
        return [Cluster(get_zone_nodes(self.compact_search.zones, entry), window, score, score)]

    def rescore_clusters(
        self,
        clusters: Sequence[Cluster],
        get_statistic: Callable[[int], Statistic],
        get_new_statistic: Callable[[int], Statistic],
    ) -> list[float]:
        """As `ZoneSearch.rescore_clusters`. A penalty depends only on the nodes, so it is unchanged.

        A test score is at most what the search of a replicate finds in the new statistic, in the clusters' windows.
        """
        limits = {"prune_below": -math.inf, "stop_at": math.inf, "deadline": math.inf, "stop_flag": make_stop_flag()}
        found_scores = [
            self.replicated_search.find_best_score(get_new_statistic(window), **limits) or 0.0
            for window in {cluster.window for cluster in clusters}
        ]
        scores = (
            get_new_statistic(window).compute_score(nodes) + score - get_statistic(window).compute_score(nodes)
            for nodes, window, score, _ in clusters
        )
        return [min(score, max(found_scores)) for score in scores]

    def _create_method(self, top: int | None, usable_nodes: np.ndarray | None = None) -> ConnectedSearch:
        weights, max_weight, max_size = self.limits
        return ConnectedSearch(
            self.graph,
            (),
            Constraints(usable_nodes=usable_nodes),
            top=top,
            max_size=max_size if max_size < self.graph.n_nodes else None,
            node_weights=weights,
            max_weight=max_weight,
            penalise=self.penalise,
        )


@dataclass(frozen=True, eq=False)
class ConnectedReplicates:
    """A `SingleTask` that repeats `method` on each time window of a replicate of `model`."""

    method: ReplicatedSearch
    model: CountModel

    def find_best_score(
        self, rng: np.random.Generator, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        counts, windows = self.model.sample(rng, 1)[0], range(len(self.model.windows))
        searches = ((self.method, self.model.make_statistic(counts, window)) for window in windows)
        return find_highest_score(searches, 0.0, prune_below, stop_at, deadline, stop_flag)
