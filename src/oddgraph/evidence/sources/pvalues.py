"""Evidence on nodes or edges from p-values, or from values that are converted to empirical p-values.

The default null model is a permutation stratified by degree, which assumes nothing about the distribution. Higher
Criticism is the exception: the smallest p-value dominates it, and every permutation preserves that value. It therefore
uses the uniform null model, if the observed p-values are consistent with it. For the same reason, no permutation test
finds an isolated extreme p-value significant, so such evidence gets the uniform null model as its secondary null.
"""

from functools import partial

import numpy as np

from oddgraph._core import InputError, format_count, format_option
from oddgraph.evidence.base import (
    TOLERATED_CLUSTER_SIZE,
    Evidence,
    EvidenceContext,
    FunctionNull,
    Level,
    NullModel,
    make_pvalue_statistic,
)
from oddgraph.evidence.nulls.permutation import PermutationNull, find_ignored_members
from oddgraph.evidence.sources.columns import EvidenceColumn, read_column
from oddgraph.evidence.statistics import MIN_PVALUE, Statistic
from oddgraph.options.search import SIGNIFICANCE_LEVEL, StatisticOptions


def build_pvalue_evidence(context: EvidenceContext, option_name: str) -> Evidence:
    """Return the evidence in the p-values of the option `option_name`."""
    column, options = read_column(context, option_name), context.options
    column.reject_cells(
        (column.values < 0) | (column.values > 1),
        "A p-value lies between 0 and 1. To rank any other numbers, use "
        f"{format_option('values' if column.level == 'node' else 'edge_values')}.",
    )
    notes, is_missing = column.describe_missing(), column.is_missing
    if zero_count := int((column.values < MIN_PVALUE).sum()):
        notes += (f"Raised {format_count(zero_count, 'p-value')} of 0 to {MIN_PVALUE:g}.",)
    pvalues = np.where(is_missing, 1.0, np.maximum(column.values, MIN_PVALUE))
    statistic = make_pvalue_statistic(options, pvalues, column.level)

    is_ignored = find_ignored_members(context, column.level, is_missing)
    uniform_null = FunctionNull("uniform", partial(_sample_uniform, options, column.level, is_missing, is_ignored))
    known_pvalues = pvalues[~(is_missing | is_ignored)]
    null_model: NullModel = PermutationNull(options.null or "degree", statistic, context, is_missing)
    can_select_uniform, secondary_null = options.null is None and _is_uniform(known_pvalues), None
    if options.null == "uniform" or (can_select_uniform and options.statistic == "higher-criticism"):
        null_model = uniform_null
    elif can_select_uniform and (known_pvalues * len(known_pvalues) <= SIGNIFICANCE_LEVEL).any():  # Bonferroni
        secondary_null = uniform_null
    return Evidence(statistic, f"p-values from {column.label}", null_model, notes, secondary_null=secondary_null)


def build_value_evidence(context: EvidenceContext, option_name: str) -> Evidence:
    """Return the evidence in the values of the option `option_name`. A larger value is more anomalous."""
    return rank_column(context, read_column(context, option_name))


def rank_column(context: EvidenceContext, column: EvidenceColumn) -> Evidence:
    """Return evidence with p = the fraction of values that are at least as large. Amounts are ranked by currency.

    The values of isolated nodes that cannot be in a match are not counted, and get p = 1.
    """
    graph, options = context.graph, context.options
    is_amount = column.level == "edge" and column.label == f"column {graph.roles.amount!r}"
    currencies = graph.currencies if is_amount else None
    is_ignored = find_ignored_members(context, column.level, column.is_missing)
    groups = np.where(column.is_missing | is_ignored, -1, 0 if currencies is None else currencies)
    pvalues = np.ones(len(groups))
    for group in range(groups.max() + 1):
        is_member = groups == group
        _, ranks, tie_counts = np.unique(-column.values[is_member], return_inverse=True, return_counts=True)
        pvalues[is_member] = (np.cumsum(tie_counts) / len(ranks))[ranks]
    notes, scope = column.describe_missing(), ""
    if ignored_count := int((is_ignored & ~column.is_missing).sum()):
        scope = " on nodes with edges"
        notes += (f"Ranked {column.label} without {format_count(ignored_count, 'node')} that no edge touches.",)
    if pvalues.min() == 1:
        raise InputError(
            f"All the values in {column.label} are the same{scope}, so none is anomalous. Choose another column."
        )
    validate_min_pvalue(pvalues.min(), options, f"Too few values in {column.label} differ from its largest")
    statistic = make_pvalue_statistic(options, pvalues, column.level)
    return Evidence(
        statistic,
        f"ranks of {column.label}" + ("" if currencies is None else ", within each currency"),
        PermutationNull(options.null or "degree", statistic, context, column.is_missing),
        notes,
    )


def get_max_scored_pvalue(options: StatisticOptions) -> float:
    """Return the largest p-value that can contribute to the statistic `options.statistic`."""
    return options.alpha_max if options.statistic in ("berk-jones", "higher-criticism") else 1.0


def validate_min_pvalue(min_pvalue: float, options: StatisticOptions, cause: str, hint: str = "") -> None:
    """Raise InputError if `min_pvalue`, the smallest attainable p-value, is too large to contribute to a score."""
    if min_pvalue > get_max_scored_pvalue(options):
        raise InputError(
            f"{cause}: no p-value can fall below {min_pvalue:.3g}, and {options.statistic} counts only those up to "
            f"{options.alpha_max:g}. {hint}Raise {format_option('alpha_max')}, or use the statistic fisher."
        )


def _sample_uniform(
    options: StatisticOptions, level: Level, is_missing: np.ndarray, is_ignored: np.ndarray, rng: np.random.Generator
) -> Statistic:
    """Sample independent p-values, uniform on (0, 1]. A missing or ignored p-value is 1."""
    pvalues = np.ones(len(is_missing))
    pvalues[~is_ignored] -= rng.random(np.count_nonzero(~is_ignored))
    return make_pvalue_statistic(options, np.where(is_missing, 1.0, pvalues), level)


def _is_uniform(pvalues: np.ndarray) -> bool:
    """Return whether, at each of four levels, the count of p-values is at most 2.5 standard errors above uniform."""
    expected_counts = {alpha: alpha * len(pvalues) for alpha in (0.001, 0.01, 0.1, 0.5)}
    return all(
        (pvalues <= alpha).sum()
        <= expected + 2.5 * (expected * (1 - alpha)) ** 0.5 + (TOLERATED_CLUSTER_SIZE if expected < 100 else 0)
        for alpha, expected in expected_counts.items()
    )
