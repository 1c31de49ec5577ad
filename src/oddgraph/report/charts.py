"""The data of the report's charts. Coordinates are fractions of a chart's width and height."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph.evaluation.metrics import Metrics, evaluate, precision_recall_curve, roc_curve
from oddgraph.report.diagram import compute_shade
from oddgraph.report.tables import escape_and_truncate
from oddgraph.results.matches import Match, Matches
from oddgraph.results.ranking import Ranking

_BIN_COUNT = 20
_CURVE_SAMPLE_COUNT = 400
_MAX_NEIGHBOURS = 12
_MAX_ID_LENGTH = 44


class NullHistogram(NamedTuple):
    """The best scores of the null replicates, and the position of a match's score among them.

    A replicate is searched only as far as the test needs, so its score may be censored: known only to be below the
    histogram's range, or at its maximum or above. Each side has a separate bar for its censored scores.
    """

    min_score: float
    max_score: float
    score_position: float  # of the match: 0 at `min_score`, 1 at `max_score`
    bar_counts: list[int]  # `_BIN_COUNT` + 2 values: left-censored scores, the bins, right-censored scores
    exceedance_count: int  # the replicates whose score is at least the match's
    replicate_count: int


class EvaluationCurves(NamedTuple):
    """The accuracy of node scores against the graph's labels."""

    metrics: Metrics
    roc: np.ndarray  # (point count, 2) float64: false positive rate, true positive rate
    precision_recall: np.ndarray  # (point count, 2) float64: recall, precision


def build_null_histogram(match: Match) -> NullHistogram | None:
    """Return the histogram of `match.null_sample`, or None if no replicate was decided.

    A case with a q-value has none, since its p-value comes from a fitted tail and not from a count of replicates.
    """
    sample = match.null_sample
    if sample is None or not sample.scores or match.q_value is not None:
        return None
    scores = np.array(sample.scores)
    is_left_censored, is_right_censored = np.isneginf(scores), scores >= sample.ceiling
    left_count, right_count = int(is_left_censored.sum()), int(is_right_censored.sum())
    exact_scores = scores[~is_left_censored & ~is_right_censored]
    axis_values = np.r_[exact_scores, match.score, [sample.floor] * left_count, [sample.ceiling] * right_count]
    low, high = float(axis_values.min()), float(axis_values.max())
    bin_counts, _ = np.histogram(exact_scores, _BIN_COUNT, (low, high) if len(exact_scores) else None)
    return NullHistogram(
        min_score=low,
        max_score=high,
        score_position=(match.score - low) / (high - low) if high - low > 1e-6 * high else 0.5,
        bar_counts=[left_count, *bin_counts.tolist(), right_count],
        exceedance_count=int((scores >= match.score * (1 - 1e-9)).sum()),
        replicate_count=len(scores),
    )


def build_evaluation_curves(labels: np.ndarray | None, scores: np.ndarray) -> EvaluationCurves | None:
    """Return the curves of the node `scores`, or None unless `labels` contains both 0 (normal) and 1 (anomalous)."""
    if labels is None or not ((labels == 0).any() and (labels == 1).any()):
        return None
    precision, recall = precision_recall_curve(labels, scores)
    # A step function, as in the average precision. Linear interpolation would overstate the area under the curve.
    step_points = np.repeat(np.r_[0, recall], 2)[1:-1], np.repeat(precision, 2)
    return EvaluationCurves(
        metrics=evaluate(labels, scores),
        roc=_downsample_curve(*roc_curve(labels, scores)),
        precision_recall=_downsample_curve(*step_points),
    )


def build_neighbourhood_data(ranking: Ranking, top: int) -> dict[str, Any]:
    """Return the neighbourhoods of the `top` nodes of `ranking`, for ``report.js``. A node's key is its 1-based rank.

    ``centres[rank - 1]`` is [degree, neighbours], where each of the `_MAX_NEIGHBOURS` most anomalous neighbours is
    [rank, count of edges to it, count of edges from it]. ``nodes[rank]`` is [ID, shade] for every node that occurs.
    """
    graph, centre_ranks = ranking.graph, range(1, min(top, len(ranking)) + 1)
    ranks = np.empty(graph.n_nodes, np.int64)
    ranks[ranking.order] = np.arange(1, graph.n_nodes + 1)
    is_centre = ranks <= top
    is_incident = (is_centre[graph.source] | is_centre[graph.target]) & (graph.source != graph.target)
    source_ranks, target_ranks = ranks[graph.source[is_incident]], ranks[graph.target[is_incident]]
    outgoing = pl.DataFrame({"centre": source_ranks, "neighbour": target_ranks}).with_columns(outgoing=1, incoming=0)
    incoming = pl.DataFrame({"centre": target_ranks, "neighbour": source_ranks}).with_columns(outgoing=0, incoming=1)
    pairs = pl.concat([outgoing, incoming]).filter(pl.col("centre") <= top).group_by("centre", "neighbour").sum()
    degrees = dict(pairs.group_by("centre").len().iter_rows())
    visible_pairs = pairs.sort("centre", "neighbour").group_by("centre", maintain_order=True).head(_MAX_NEIGHBOURS)
    neighbours = visible_pairs.rows_by_key("centre")

    visible_ranks = np.union1d(centre_ranks, visible_pairs["neighbour"].to_numpy())
    return {
        "centres": [[degrees.get(rank, 0), neighbours.get(rank, [])] for rank in centre_ranks],
        "nodes": {
            rank: [escape_and_truncate(node_id, _MAX_ID_LENGTH), compute_shade(rank / graph.n_nodes)]
            for rank, node_id in zip(
                visible_ranks.tolist(), graph.ids_of(ranking.order[visible_ranks - 1]), strict=True
            )
        },
    }


def compute_node_scores(matches: Matches) -> np.ndarray:
    """Return (node count,) scores: those of `matches.ranking`, or else the reverse rank of each node's best match.

    The reverse rank is 1 for the last match, and 0 for a node in no match.
    """
    if matches.ranking is not None:
        return matches.ranking.scores
    scores = np.zeros(matches.graph.n_nodes)
    for reverse_rank, match in enumerate(reversed(matches), 1):
        scores[list(match.node_numbers)] = reverse_rank
    return scores


def _downsample_curve(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (point count, 2): both ends of each segment that contains one of the evenly spaced arc lengths."""
    arc_lengths = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    end_indices = np.searchsorted(arc_lengths, np.linspace(0, arc_lengths[-1], _CURVE_SAMPLE_COUNT))
    point_indices = np.unique(np.clip(np.r_[end_indices - 1, end_indices], 0, len(x) - 1))
    return np.c_[x[point_indices], y[point_indices]]
