"""Selects the most likely cluster and the secondary clusters, which share no node."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Cluster(NamedTuple):
    """A node set in a time window."""

    nodes: list[int]
    window: int  # an index into `CountModel.windows`; 0 without time windows
    score: float  # after the penalty
    test_score: float  # the score to compare with the replicates: at most `score`, and found with their effort


class ClusterSearchResult(NamedTuple):
    clusters: list[Cluster]  # best first
    complete: bool
    upper_bound: float  # on `Cluster.score`
    notes: tuple[str, ...] = ()


def select_disjoint_clusters(
    find_cluster: Callable[[int, np.ndarray], Cluster | None], window_count: int, node_count: int, top: int | None
) -> list[Cluster]:
    """Return up to `top` clusters, each the best that shares no node with an earlier one.

    ``find_cluster(window, is_excluded)`` returns the best cluster of a time window without the excluded nodes.
    Excluding more nodes cannot raise that score, so a window is searched again only once its last result is the best.
    """
    is_excluded = np.zeros(node_count, bool)
    queue: list[tuple[float, int, Cluster]] = []

    def search_window(window: int) -> None:
        if (cluster := find_cluster(window, is_excluded)) is not None:
            heapq.heappush(queue, (-cluster.score, window, cluster))

    for window in range(window_count):
        search_window(window)
    clusters: list[Cluster] = []
    while queue and len(clusters) != top:
        cluster = queue[0][2]
        if is_excluded[cluster.nodes].any():
            search_window(heapq.heappop(queue)[1])
        else:
            clusters.append(cluster)
            is_excluded[cluster.nodes] = True
    return sorted(clusters, key=lambda cluster: -cluster.score)
