"""Orders nodes for review, balancing high scores with clusters of similar nodes that have had few reviews.

For the node at 0-based position ``r`` among the candidates of its cluster, in which ``p`` known nodes are anomalous and
``q`` normal, and with ``P`` known anomalous nodes in all::

    priority = score / std(scores) + _DIVERSITY_WEIGHT / (1 + _DIVERSITY_DECAY * P) * log((p + 1) / (p + q + r + 1))

The logarithm is that of an optimistic estimate of the cluster's precision, if the ``r`` nodes before it prove normal.
"""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from oddgraph._core.resources import map_blocks
from oddgraph.detectors.known.features import ROWS_PER_BLOCK, CodedNodes, sample_evenly

_CLUSTER_COUNT = 64
_CLUSTER_SAMPLE_SIZE = 2000
_CLUSTER_ITERATIONS = 10
_NEIGHBOUR_SCALE = 0.5  # of the neighbours' columns, in the distance
_DIVERSITY_WEIGHT = 1.5
_DIVERSITY_DECAY = 0.3


def cluster_nodes(nodes: CodedNodes, order: np.ndarray, seed: int) -> np.ndarray:
    """Return each node's k-means cluster. `order` has the node indices by label-free score."""
    scales = np.where(np.arange(nodes.codes.shape[1]) < len(nodes.features), 1, _NEIGHBOUR_SCALE).astype(np.float32)
    sample = nodes.codes[sample_evenly(order, _CLUSTER_SAMPLE_SIZE)] * scales
    k_means = KMeans(
        min(_CLUSTER_COUNT, len(sample)), n_init=1, max_iter=_CLUSTER_ITERATIONS, random_state=seed % 2**32
    )
    # With several threads, the centroids depend on the order of a reduction. The warning is for duplicate rows.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        centroids = k_means.fit(sample).cluster_centers_
    weights, offsets = (centroids * scales).T, (centroids**2).sum(axis=1) / 2

    def assign_block(start: int, stop: int) -> np.ndarray:
        return (nodes.codes[start:stop].astype(np.float32) @ weights - offsets).argmax(axis=1).astype(np.int16)

    return np.concatenate(map_blocks(assign_block, len(order), ROWS_PER_BLOCK))


def order_candidates(candidates: np.ndarray, scores: np.ndarray, clusters: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return `candidates`, which are node indices by descending score, by descending priority.

    `scores`, `clusters` and the labels `known` are (node count,).
    """
    candidate_clusters = clusters[candidates]
    by_cluster = np.argsort(candidate_clusters, kind="stable")
    sizes, positive_counts, review_counts = (
        np.bincount(values, minlength=int(clusters.max()) + 1)
        for values in (candidate_clusters, clusters[known == 1], clusters[known >= 0])
    )
    positions = np.empty(len(candidates))
    positions[by_cluster] = np.arange(len(candidates)) - (sizes.cumsum() - sizes).repeat(sizes)
    precision = (positive_counts[candidate_clusters] + 1) / (review_counts[candidate_clusters] + positions + 1)
    weight = _DIVERSITY_WEIGHT / (1 + _DIVERSITY_DECAY * positive_counts.sum())
    priorities = scores[candidates] / (scores[candidates].std() or 1) + weight * np.log(precision)
    return candidates[np.argsort(-priorities, kind="stable")]
