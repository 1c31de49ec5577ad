"""Measures how well scores separate anomalous nodes from normal nodes.

Labels are 1 (anomalous), 0 (normal) or -1 (unknown, and excluded). Nodes with equal scores pass a threshold together,
and a tie at rank k is split fractionally, so no metric depends on node order.
"""

from dataclasses import asdict, dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from oddgraph._core import InputError, format_option


@dataclass(frozen=True)
class Metrics:
    """Ranking metrics. `precision_at_k` and `macro_f1` classify the nodes with the `k` highest scores as anomalous."""

    auroc: float
    auprc: float  # average precision
    precision_at_k: float
    macro_f1: float
    k: int
    anomalies: int  # the number of nodes with label 1
    labelled: int  # the number of nodes with label 0 or 1

    def to_frame(self) -> pl.DataFrame:
        """Return a data frame with one row, and a column for each field."""
        return pl.DataFrame([asdict(self)])

    def __str__(self) -> str:
        return (
            f"AUROC {self.auroc:.3f}, AUPRC {self.auprc:.3f}, precision at {self.k:,} {self.precision_at_k:.3f}, "
            f"macro-F1 {self.macro_f1:.3f} ({self.anomalies:,} anomalies among {self.labelled:,} labelled nodes)"
        )


def evaluate(labels: ArrayLike, scores: ArrayLike, k: int | None = None) -> Metrics:
    """Return AUROC, AUPRC, precision at `k` and macro-F1. `k` defaults to the number of anomalous nodes."""
    true_positives, false_positives = _count_positives_by_threshold(labels, scores)
    predicted_positives = true_positives + false_positives
    anomaly_count, normal_count = int(true_positives[-1]), int(false_positives[-1])
    k = anomaly_count if k is None else k
    if not 1 <= k <= anomaly_count + normal_count:
        raise InputError(f"k must be between 1 and the {anomaly_count + normal_count:,} labelled nodes, not {k}.")
    true_positives_at_k = float(np.interp(k, predicted_positives, true_positives))
    true_negatives_at_k = normal_count - (k - true_positives_at_k)
    return Metrics(
        auroc=float(np.trapezoid(true_positives / anomaly_count, false_positives / normal_count)),
        auprc=float(np.sum(np.diff(true_positives) * true_positives[1:] / predicted_positives[1:]) / anomaly_count),
        precision_at_k=true_positives_at_k / k,
        macro_f1=(
            true_positives_at_k / (k + anomaly_count) + true_negatives_at_k / (2 * normal_count + anomaly_count - k)
        ),
        k=k,
        anomalies=anomaly_count,
        labelled=anomaly_count + normal_count,
    )


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates from (0, 0) to (1, 1), with a point for each distinct score."""
    true_positives, false_positives = _count_positives_by_threshold(labels, scores)
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def precision_recall_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the precision and the recall at each distinct score, in descending order of score."""
    true_positives, false_positives = _count_positives_by_threshold(labels, scores)[:, 1:]
    return true_positives / (true_positives + false_positives), true_positives / true_positives[-1]


def _count_positives_by_threshold(labels: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Validate `labels` and `scores`, and return the cumulative counts of true positives and of false positives.

    The result is (2, distinct score count + 1) float64. Column i counts the nodes with the i highest distinct scores.
    """
    if labels is None:
        raise InputError(f"The graph has no labels. Name their column with {format_option('label')}.")
    labels, scores = np.ravel(labels), np.ravel(scores).astype(np.float64)
    if len(labels) != len(scores):
        raise InputError(f"There are {len(labels):,} labels for {len(scores):,} scores. Give one of each per node.")
    if not np.isin(labels, (-1, 0, 1)).all():
        raise InputError("Labels must be 1 (anomalous), 0 (ordinary) or -1 (unknown).")
    is_anomalous, scores = labels[labels >= 0] == 1, scores[labels >= 0]
    if np.isnan(scores).any():
        raise InputError("Some labelled nodes have no score (NaN). Label them -1 to exclude them.")
    if is_anomalous.all() or not is_anomalous.any():
        raise InputError(
            "Metrics need both anomalous and ordinary nodes, "
            f"and {is_anomalous.sum():,} of {len(is_anomalous):,} are anomalous."
        )
    _, score_ranks = np.unique(-scores, return_inverse=True)
    return np.array([np.r_[0, np.bincount(score_ranks, mask).cumsum()] for mask in (is_anomalous, ~is_anomalous)])
