"""Totals the counts and baselines of a node table with a row for each node and period."""

from dataclasses import replace

import numpy as np

from oddgraph._core import format_count
from oddgraph.evidence.sources.columns import EvidenceColumn
from oddgraph.graph import Graph


def count_periods(graph: Graph) -> int:
    return graph.period_table[str(graph.roles.period)].n_unique()


def sum_periods(
    counts: EvidenceColumn, baselines: EvidenceColumn, is_population: bool
) -> tuple[EvidenceColumn, EvidenceColumn, tuple[str, ...]]:
    """Return each node's total count and total baseline over the same periods, and notes.

    At least one column is `by_period`. The other may have a value for each node: a population applies to each period,
    and a count or a baseline is the total of all periods. A node without a usable row gets NaN.
    """
    graph, nodes, period_count = counts.graph, counts.graph.period_node_indices, count_periods(counts.graph)
    assert nodes is not None
    noun = "populations add up to person-time" if is_population else "baselines add up too"
    notes: tuple[str, ...] = (
        f"Counts are totals over {format_count(period_count, 'period')} of {graph.roles.period!r}, and {noun}.",
    )
    if baselines.by_period:
        row_baselines, is_known = baselines.values, ~baselines.is_missing
        mean_baselines = _sum_rows(graph, row_baselines, is_known) / _sum_rows(graph, is_known, is_known)
    else:
        mean_baselines = baselines.values / (1 if is_population else period_count)
        row_baselines = mean_baselines[nodes]
    if is_population and (is_imputed := np.isnan(row_baselines) & ~np.isnan(mean_baselines[nodes])).any():
        row_baselines = np.where(is_imputed, mean_baselines[nodes], row_baselines)
        notes += (
            f"Used the node's mean for {format_count(int(is_imputed.sum()), 'empty cell')} in {baselines.label}.",
        )

    is_used = ~np.isnan(row_baselines) & ~(counts.is_missing if counts.by_period else np.zeros(len(nodes), bool))
    if unused_count := int((~is_used).sum()):
        notes += (f"Left {format_count(unused_count, 'row')} with an empty cell out of both totals.",)
    count_totals = _sum_rows(graph, counts.values, is_used) if counts.by_period else counts.values
    baseline_totals = _sum_rows(graph, row_baselines, is_used)

    absent_counts = np.where(np.isnan(mean_baselines), 0, period_count - np.bincount(nodes, minlength=graph.n_nodes))
    if absent_counts.any():
        # The result of a group-by count has no 0, but has a 1 wherever a 0 is likely.
        omits_zeros = counts.by_period and np.nanmin(counts.values) == 1
        meaning = "a count of 0, since the table has counts of 1 but none of 0" if omits_zeros else "unobserved"
        subject = format_count(int(absent_counts.sum()), "pair of a node and a period", "pairs of a node and a period")
        notes += (f"There is no row for {subject}. Such a period is taken as {meaning}.",)
        if omits_zeros:
            count_totals, baseline_totals = (
                np.where(absent_counts > 0, np.nan_to_num(totals) + absent_counts * imputed, totals)
                for totals, imputed in ((count_totals, 0), (baseline_totals, mean_baselines))
            )
    return (
        replace(counts, values=count_totals, by_period=False),
        replace(baselines, values=baseline_totals, by_period=False),
        notes,
    )


def _sum_rows(graph: Graph, values: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return each node's sum of `values` over its rows of the period table in `is_used`, or NaN if it has none."""
    assert graph.period_node_indices is not None
    nodes = graph.period_node_indices[is_used]
    has_rows = np.bincount(nodes, minlength=graph.n_nodes) > 0
    return np.where(has_rows, np.bincount(nodes, values[is_used], graph.n_nodes), np.nan)
