"""Evidence from each node's latest period, relative to its earlier periods.

    p = (1 + earlier periods with at least the latest value) / (1 + earlier periods)

A rank cannot fall below 1 / periods, which many nodes reach by chance. The p-value of a maximum that is many times the
node's usual value is therefore reduced further, in the replicates too.

For a count statistic, the baseline is the mean of the earlier periods. The null "periods" selects the latest period at
random, so it is valid for heavy-tailed amounts too. Series from a node table are sampled independently. An edge
contributes to both of its endpoints, so for a history from the edges, the series of each node pair is rotated instead.

That null model is invalid under a global shift of the latest period, such as growth or seasonality. Node series are
then permuted among similar nodes, and pair totals are permuted among the periods, which preserves each period's volume.

Periods of unequal exposure are not exchangeable. Their totals are compared as rates, and a replicate rotates the edges
of each pair through the chronological order of all edges, so each period keeps its expected volume and its variance.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_count
from oddgraph._core.jit import jit
from oddgraph.evidence.base import (
    TOLERATED_CLUSTER_SIZE,
    Evidence,
    EvidenceContext,
    FunctionNull,
    NullModel,
    make_count_statistic,
    make_pvalue_statistic,
)
from oddgraph.evidence.nulls.permutation import PermutationNull
from oddgraph.evidence.sources.periods import NodeSeries, PairPeriodTotals, read_history
from oddgraph.evidence.sources.pvalues import get_max_scored_pvalue, validate_min_pvalue
from oddgraph.evidence.statistics import COUNT_STATISTIC_CODES, Statistic
from oddgraph.graph import Graph
from oddgraph.options.search import SIGNIFICANCE_LEVEL, StatisticOptions

_RELATIVE_TOLERANCE = 1e-12  # totals this close are equal
_SHIFT_Z_THRESHOLD = 2.5
# The ratios to a node's usual value between which the p-value of a maximum decreases. The upper bound keeps one outlier
# in an earlier period from dominating the replicates.
_MIN_BURST_RATIO, _MAX_BURST_RATIO = 5.0, 50.0


@dataclass(frozen=True, eq=False)
class HistoryScorer:
    """Converts a `NodeSeries` to the statistic `options.statistic`."""

    options: StatisticOptions
    min_baseline: float  # replaces a mean of the earlier periods that is not positive
    median_size: float  # of all non-zero values: the usual value of a node whose earlier periods are all 0

    def compute_statistic(self, series: NodeSeries) -> Statistic:
        if self.options.statistic in COUNT_STATISTIC_CODES:
            counts = np.where(series.is_comparable, np.maximum(series.latest, 0), 0.0)
            return make_count_statistic(self.options.statistic, counts, self.compute_baselines(series))
        ranks = _count_periods(series, np.greater_equal, series.latest - _RELATIVE_TOLERANCE * np.abs(series.latest))
        pvalues = np.where(series.is_comparable, ranks / np.maximum(series.period_counts, 1), 1.0)
        maxima = np.flatnonzero(series.is_comparable & (ranks == 1) & (pvalues <= get_max_scored_pvalue(self.options)))
        ratios = series.latest[maxima] / self._compute_usual_values(series)[maxima]
        pvalues[maxima] *= (_MIN_BURST_RATIO / np.clip(ratios, _MIN_BURST_RATIO, _MAX_BURST_RATIO)) ** 2
        return make_pvalue_statistic(self.options, pvalues)

    def _compute_usual_values(self, series: NodeSeries) -> np.ndarray:
        """Return each node's mean absolute value over its non-zero earlier periods, or else `median_size`."""
        totals = _sum_segments(series.stored_counts, np.abs(series.values)) - np.abs(series.latest)
        counts = _sum_segments(series.stored_counts, series.values != 0) - (series.latest != 0)
        return np.where(totals > 0, totals / np.maximum(counts, 1), self.median_size)

    def compute_baselines(self, series: NodeSeries) -> np.ndarray:
        """Return each node's mean over its earlier periods, or 0 if the node is not comparable."""
        if (means := series.earlier_means) is None:
            totals = _sum_segments(series.stored_counts, series.values)
            means = (totals - series.latest) / np.maximum(series.period_counts - 1, 1)
        return np.where(series.is_comparable, np.where(means > 0, means, self.min_baseline), 0.0)


def _sample_latest_periods(scorer: HistoryScorer, series: NodeSeries, rng: np.random.Generator) -> Statistic:
    """Select each node's latest period uniformly from its series."""
    stored_counts = series.stored_counts
    indices = (rng.random(len(stored_counts)) * series.period_counts).astype(np.int64)
    values = series.values.take(np.cumsum(stored_counts) - stored_counts + indices, mode="clip")
    return scorer.compute_statistic(replace(series, latest=np.where(indices < stored_counts, values, 0.0)))


def _rotate_lags(totals: PairPeriodTotals, rng: np.random.Generator) -> np.ndarray:
    """Rotate each node pair's series by a uniform number of periods, or of edges if the exposures differ."""
    cycle_length = totals.period_count if totals.exposures is None else len(totals.lags)
    shifts = rng.integers(cycle_length, size=totals.pair_indices.max() + 1)[totals.pair_indices]
    if totals.exposures is None:
        return (totals.lags + shifts) % cycle_length
    return totals.lags.take(np.arange(cycle_length) + shifts, mode="wrap")


def _sample_rotated_periods(scorer: HistoryScorer, totals: PairPeriodTotals, rng: np.random.Generator) -> Statistic:
    return scorer.compute_statistic(replace(totals, lags=_rotate_lags(totals, rng)).to_node_series())


def _sample_shifted_periods(scorer: HistoryScorer, totals: PairPeriodTotals, rng: np.random.Generator) -> Statistic:
    """Reassign periods so that each keeps its volume, and rescale amounts to the geometric mean of the new period."""
    lags, amounts = totals.lags, totals.amounts
    log_amounts = np.log(np.abs(amounts), out=np.zeros(len(amounts)), where=amounts != 0)
    log_means = np.bincount(lags, log_amounts) / np.maximum(np.bincount(lags, amounts != 0), 1)
    new_lags = rng.permutation(lags) if totals.exposures is None else _rotate_lags(totals, rng)
    totals = replace(totals, lags=new_lags, amounts=amounts * np.exp(log_means[new_lags] - log_means[lags]))
    return scorer.compute_statistic(totals.to_node_series())


def build_history_evidence(context: EvidenceContext) -> Evidence:
    """Return the evidence in the options `history` and `period`."""
    graph, options = context.graph, context.options
    series, pair_totals, description, notes = read_history(graph, context.inputs.history, context.inputs.period)
    if not series.is_comparable.any():
        raise InputError(f"No node has both a latest and an earlier period in {description}.")
    if not series.values.any():
        raise InputError(f"Every value in {description} is 0: nothing can score.")
    max_length = int(series.period_counts[series.is_comparable].max())
    validate_min_pvalue(1 / max_length, options, f"The history has only {max_length} periods", "Give more periods. ")
    sizes = np.abs(series.values[series.values != 0])
    scorer = HistoryScorer(options, sizes.min() / 2 / (max_length - 1), float(np.median(sizes)))
    statistic = scorer.compute_statistic(series)
    notes += _describe_short_series(graph, series, options)
    if options.statistic in COUNT_STATISTIC_CODES:
        notes += _check_counts(graph, series, scorer)

    if is_shifted := options.null is None and _has_global_shift(series):
        notes += ("The latest period is unlike the earlier ones all over the graph. The null allows for that.",)
    null_name = options.null or ("degree" if is_shifted and pair_totals is None else "periods")
    if null_name != "periods":
        null_model: NullModel = PermutationNull(
            null_name, statistic, context, ~series.is_comparable, scorer.compute_baselines(series)
        )
    elif pair_totals is None:
        null_model = FunctionNull(null_name, partial(_sample_latest_periods, scorer, series))
    else:
        sample = _sample_shifted_periods if is_shifted else _sample_rotated_periods
        null_model = FunctionNull(null_name, partial(sample, scorer, pair_totals))
    if null_name == "periods" and 1 / max_length > SIGNIFICANCE_LEVEL:
        notes += (
            f"With {max_length} periods, a rise of any size in a single {'node' if pair_totals is None else 'pair'} "
            f"has a p-value of about {1 / max_length:.2g} or more.",
        )
    return Evidence(statistic, f"the latest period against earlier ones, in {description}", null_model, notes)


def _describe_short_series(graph: Graph, series: NodeSeries, options: StatisticOptions) -> tuple[str, ...]:
    """Return a note on the nodes, such as new accounts, that have too few periods to contribute to a score."""
    can_score = series.is_comparable & (1 / np.maximum(series.period_counts, 1) <= get_max_scored_pvalue(options))
    nodes = np.flatnonzero(~np.isnan(series.latest) & ~can_score)
    if not len(nodes):
        return ()
    return (
        f"The history is too short for {format_count(len(nodes), 'node')}, such as "
        f"{graph.ids_of(nodes[:1].tolist())[0]!r}: a match may hold these, but never as anomalous.",
    )


def _check_counts(graph: Graph, series: NodeSeries, scorer: HistoryScorer) -> tuple[str, ...]:
    """Return a note if `scorer.min_baseline` applies to a positive count. Raises InputError for a negative count."""
    if series.values.min() < 0:
        node_id = graph.ids_of([series.nodes[series.values.argmin()]])[0]
        raise InputError(
            f"In the history, node {node_id!r} has {series.values.min():.12g}, and a count cannot be negative. "
            "Use the statistic berk-jones, which compares any numbers."
        )
    is_raised = (scorer.compute_baselines(series) == scorer.min_baseline) & (series.latest > 0)
    note = f"Where the earlier periods are all 0, the baseline is raised to {scorer.min_baseline:.3g}."
    return (note,) if is_raised.any() else ()


def _count_periods(series: NodeSeries, compare: np.ufunc, thresholds: np.ndarray) -> np.ndarray:
    """Return, for each node, the number of periods with ``compare(value, threshold)``, including implicit zeros."""
    stored_matches = _sum_segments(series.stored_counts, compare(series.values, thresholds.take(series.nodes)))
    return stored_matches + series.zero_counts * compare(0, thresholds)


@jit
def _sum_segments(lengths: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the float64 sums of consecutive segments of `values` (float64 or bool), whose sizes are `lengths`.

    `np.bincount` would hold the GIL for much of each replicate.
    """
    sums, index = np.zeros(len(lengths)), 0
    for segment in range(len(lengths)):
        for _ in range(lengths[segment]):
            sums[segment] += values[index]
            index += 1
    return sums


def _has_global_shift(series: NodeSeries) -> bool:
    """Return whether, over all nodes, the latest period's mid-rank is biased, or it is the unique maximum too often."""
    is_comparable, period_counts = series.is_comparable, series.period_counts[series.is_comparable]
    greater_counts = _count_periods(series, np.greater, series.latest)[is_comparable]
    ranks = _count_periods(series, np.greater_equal, series.latest)[is_comparable]
    deviations = (greater_counts + ranks) / (2 * period_counts) - 0.5
    if abs(deviations.sum()) > _SHIFT_Z_THRESHOLD * np.sqrt(deviations @ deviations) + TOLERATED_CLUSTER_SIZE / 2:
        return True
    maxima = np.where(series.zero_counts > 0, 0.0, -np.inf)
    np.maximum.at(maxima, series.nodes, series.values)
    expected = (1 / period_counts)[_count_periods(series, np.greater_equal, maxima)[is_comparable] == 1].sum()
    return bool((ranks == 1).sum() > expected + _SHIFT_Z_THRESHOLD * np.sqrt(expected) + TOLERATED_CLUSTER_SIZE)
