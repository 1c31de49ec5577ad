"""Evidence from counts, relative to baselines or to a population.

For "kulldorff" on integer counts, the default null model is SaTScan's multinomial. It assumes Poisson variance, so
a count statistic also gets a second test that does not: see `nulls.overdispersion`.

Other statistics, and non-integer values such as amounts and rates, default to the multinomial only if the score tests
of Dean (1992) accept Poisson variance. Otherwise the counts are permuted, each with its baseline, among nodes of
similar baseline and degree. The tests exclude the most anomalous cluster, since a true cluster also adds variance.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_count, format_option
from oddgraph._core.formatting import format_value
from oddgraph.evidence.base import (
    TOLERATED_CLUSTER_SIZE,
    Evidence,
    EvidenceContext,
    FunctionNull,
    NullModel,
    make_count_statistic,
    make_pvalue_statistic,
    scale_baselines,
)
from oddgraph.evidence.nulls.composite import transform_evidence
from oddgraph.evidence.nulls.permutation import PERMUTATION_NULLS, PermutationNull
from oddgraph.evidence.sources.columns import read_column, validate_exclusive_options
from oddgraph.evidence.sources.totals import count_periods, sum_periods
from oddgraph.evidence.statistics import COUNT_STATISTIC_CODES, CountStatistic, Statistic, compute_poisson_pvalues
from oddgraph.graph import Graph
from oddgraph.options.search import EvidenceOptions, StatisticOptions

_MAX_TOTAL_RATIO = 5  # of the baselines to the counts; above it, the baselines are probably populations
_OVERDISPERSION_Z_THRESHOLD = 1.645  # low, since an unnecessary permutation test loses little power
_MIN_FRACTIONAL_DISPERSION = 0.7  # non-integer values with less dispersion are rates or scaled amounts, not counts
_MAX_EXCLUDED_CLUSTER_SIZE = 50
_MAX_SAMPLED_TOTAL = 1e18  # NumPy samples counts as int64


def validate_count_inputs(inputs: EvidenceOptions) -> None:
    """Raise InputError unless `counts` is set with exactly one of `baselines` and `population`, or none of them is."""
    option_names = [name for name in ("baselines", "population") if getattr(inputs, name) is not None]
    validate_exclusive_options(option_names)
    if (inputs.counts is not None) != bool(option_names):
        raise InputError(
            f"{format_option('counts')} goes with either {format_option('baselines')} (expected counts) or "
            f"{format_option('population')}. To rank a column as it stands, use {format_option('values')}."
        )


def build_count_evidence(context: EvidenceContext) -> Evidence:
    """Return the evidence in the option `counts`. For a p-value statistic, counts become Poisson tail probabilities."""
    options = context.options
    statistic, description, notes = _read_counts(context)
    is_integral = np.allclose(statistic.counts, np.round(statistic.counts), rtol=0, atol=1e-9)
    null_name, secondary_null = options.null or "multinomial", None
    if options.null is None and not (options.statistic == "kulldorff" and is_integral):
        dispersion = _estimate_overdispersion(context.graph, statistic.counts, statistic.baselines)
        if dispersion is not None:
            null_name = "degree"
            if is_integral and statistic.total_count <= _MAX_SAMPLED_TOTAL:
                secondary_null = _make_null_model("multinomial", statistic, context)
            notes += (
                f"The counts {'' if is_integral else 'are not integers and '}vary {format_value(dispersion)} times as "
                "much as Poisson counts would, so they are permuted among similar nodes. SaTScan's null assumes "
                f"Poisson counts: choose multinomial with {format_option('null')} to use it.",
            )
    evidence = Evidence(
        statistic, description, _make_null_model(null_name, statistic, context), notes, secondary_null=secondary_null
    )
    if options.statistic not in COUNT_STATISTIC_CODES:
        return transform_evidence(evidence, partial(_convert_to_pvalues, options), f"Poisson p-values of {description}")
    if is_integral and statistic.total_count <= _MAX_SAMPLED_TOTAL:
        return replace(evidence, build_overdispersed=partial(_build_count_model_evidence, statistic, null_name))
    if null_name in PERMUTATION_NULLS:
        return evidence
    # No count model applies to values in an arbitrary unit. A permutation test allows for any dispersion.
    permuted = replace(evidence, null_model=_make_null_model("degree", statistic, context))
    return replace(evidence, build_overdispersed=lambda: permuted)


def _read_counts(context: EvidenceContext) -> tuple[CountStatistic, str, tuple[str, ...]]:
    """Return the validated counts and baselines, their description, and notes."""
    is_population = context.inputs.baselines is None
    baseline_column = read_column(context, "population" if is_population else "baselines", by_period=True)
    count_column, noun = read_column(context, "counts", by_period=True), "population" if is_population else "baseline"
    count_column.reject_cells(count_column.values < 0, "A count cannot be negative.")
    baseline_column.reject_cells(baseline_column.values < 0, f"A {noun} cannot be negative.")
    label = baseline_column.label
    description = f"counts from {count_column.label}, against the {noun} in {label}"
    notes: tuple[str, ...] = ()
    if count_column.by_period or baseline_column.by_period:
        count_column, baseline_column, notes = sum_periods(count_column, baseline_column, is_population)
        description += f", totalled over {format_count(count_periods(context.graph), 'period')}"
    baseline_column.reject_cells(
        (baseline_column.values == 0) & (count_column.values > 0),
        f"A {noun} of 0 under a positive count would score without limit. Correct it.",
    )
    is_missing = count_column.is_missing | baseline_column.is_missing
    counts, baselines = (np.where(is_missing, 0.0, column.values) for column in (count_column, baseline_column))
    if not counts.any():
        raise InputError(f"No node has both a positive count in {count_column.label} and a {noun}: nothing can score.")

    notes += count_column.describe_missing()
    if (is_missing != count_column.is_missing).any():
        notes += baseline_column.describe_missing()
    if is_population and counts.sum() > baselines.sum():
        notes += (f"The counts total more than the population in {label}. Check that they are not swapped.",)
    statistic_name = "kulldorff" if context.options.statistic == "kulldorff" else "poisson"
    if is_population or statistic_name == "kulldorff":
        baselines = scale_baselines(baselines, counts)
    else:
        notes += check_baseline_total(counts, baselines, label)
    return CountStatistic(statistic_name, counts=counts, baselines=baselines), description, notes


def _make_null_model(name: str, statistic: CountStatistic, context: EvidenceContext) -> NullModel:
    if name in PERMUTATION_NULLS:
        return PermutationNull(name, statistic, context, statistic.baselines == 0, statistic.baselines)
    if max(statistic.total_count, statistic.baselines.sum()) > _MAX_SAMPLED_TOTAL:
        raise InputError(f"These counts are too large for the null {name}. Choose degree with {format_option('null')}.")
    return FunctionNull(name, partial(_sample_statistic, statistic, name))


def _build_count_model_evidence(observed: CountStatistic, null_name: str) -> Evidence:
    from oddgraph.evidence.nulls.overdispersion import build_overdispersed_evidence  # imports scipy.special

    return build_overdispersed_evidence(observed, partial(_sample_counts, null_name, observed.total_count))


def _sample_statistic(observed: CountStatistic, null_name: str, rng: np.random.Generator) -> Statistic:
    counts = _sample_counts(null_name, observed.total_count, observed.baselines, rng)
    return make_count_statistic(observed.name, counts, observed.baselines)


def _sample_counts(null_name: str, total_count: float, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample independent counts for the null "poisson". Otherwise distribute `total_count` in proportion to `means`."""
    if null_name == "poisson":
        return rng.poisson(np.minimum(means, _MAX_SAMPLED_TOTAL)).astype(np.float64)
    # NumPy assigns the rounding remainder to the last category, even if its probability is 0.
    is_positive, counts = means > 0, np.zeros(len(means))
    counts[is_positive] = rng.multinomial(max(round(total_count), 1), means[is_positive] / means.sum())
    return counts


def _convert_to_pvalues(options: StatisticOptions, statistic: Statistic) -> Statistic:
    assert isinstance(statistic, CountStatistic)
    return make_pvalue_statistic(options, compute_poisson_pvalues(statistic.counts, statistic.baselines))


def check_baseline_total(counts: np.ndarray, baselines: np.ndarray, label: str) -> tuple[str, ...]:
    """Return a note if the totals differ by more than a factor of 2. Raises InputError if few counts can score."""
    totals = f"The baselines in {label} total {baselines.sum():,.10g}, and the counts {counts.sum():,.10g}."
    hint = f"If they are populations or weights, give them as {format_option('population')}."
    if baselines.sum() > _MAX_TOTAL_RATIO * counts.sum() and counts[counts > baselines].sum() < counts.sum() / 2:
        raise InputError(f"{totals} Baselines are expected counts, and almost no count can exceed these. {hint}")
    return () if 0.5 <= baselines.sum() / counts.sum() <= 2 else (f"{totals} {hint}",)


def _estimate_overdispersion(graph: Graph, counts: np.ndarray, baselines: np.ndarray) -> float | None:
    """Return the ratio of the variance of `counts` to the Poisson variance, or None if Dean's tests accept Poisson.

    The two tests have the alternatives that the excess variance is linear, and quadratic, in the mean.
    """
    is_included = baselines > 0
    is_included[_find_candidate_cluster(graph, counts, baselines)] = False
    counts = counts[is_included]
    if not counts.any():
        return None
    means = scale_baselines(baselines[is_included], counts)
    excess_variance = (counts - means) ** 2 - counts  # its expectation is 0 for Poisson counts
    linear_z_score = (excess_variance / means).sum() / np.sqrt(2 * len(counts))
    quadratic_z_score = excess_variance.sum() / np.sqrt(2 * means @ means)
    dispersion = float(((counts - means) ** 2 / means).mean())
    is_rescaled = dispersion < _MIN_FRACTIONAL_DISPERSION and (counts != np.round(counts)).any()
    return dispersion if is_rescaled or max(linear_z_score, quadratic_z_score) > _OVERDISPERSION_Z_THRESHOLD else None


def _find_candidate_cluster(graph: Graph, counts: np.ndarray, baselines: np.ndarray) -> list[int]:
    """Return a connected set, expanded best-first from the largest residual through residuals over 1.5."""
    residuals = 2 * (np.sqrt(counts) - np.sqrt(scale_baselines(baselines, counts)))  # approximately standard normal
    max_size = min(max(TOLERATED_CLUSTER_SIZE, graph.n_nodes // 20), _MAX_EXCLUDED_CLUSTER_SIZE)
    cluster: list[int] = []
    frontier = np.array([residuals.argmax()])
    while len(frontier) and len(cluster) < max_size:
        cluster.append(int(frontier[residuals[frontier].argmax()]))
        neighbours = graph.adjacency[cluster[-1:]].indices
        frontier = np.setdiff1d(np.concatenate([frontier, neighbours[residuals[neighbours] > 1.5]]), cluster)
    return cluster
