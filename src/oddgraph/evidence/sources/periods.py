"""Reads a history from node columns, from a node table with a row for each period, or from the edges.

A *lag* is the number of periods before the latest one, or -1 if the period is unknown.
"""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError, format_count, format_option
from oddgraph._core.formatting import format_value
from oddgraph.evidence.sources.columns import EvidenceColumn, get_column_names, read_node_array
from oddgraph.evidence.sources.time_periods import PERIOD_OPTION, Periods, divide_times
from oddgraph.graph import Graph, find_column


@dataclass(frozen=True, eq=False)
class NodeSeries:
    """A sparse time series for each node, including its latest period. A period that is not stored is 0 or unknown."""

    nodes: np.ndarray  # (stored count,) integers, ascending: the node of each stored value
    values: np.ndarray  # (stored count,) float64 without NaN
    stored_counts: np.ndarray  # (node count,) integers
    zero_counts: np.ndarray  # (node count,) integers: the periods that are implicit zeros
    latest: np.ndarray  # (node count,) float64, NaN if unknown
    # If exposures differ: (node count,) float64. This and `values` are then scaled to the latest period's exposure.
    earlier_means: np.ndarray | None = None

    @property
    def period_counts(self) -> np.ndarray:
        return self.stored_counts + self.zero_counts

    @property
    def is_comparable(self) -> np.ndarray:
        """Whether each node has a latest period and at least one earlier period."""
        return ~np.isnan(self.latest) & (self.period_counts > 1)


@dataclass(frozen=True, eq=False)
class PairPeriodTotals:
    """The total amount of each unordered node pair in each period in which the pair has an edge.

    If `exposures` is set, there is instead an entry for each edge, in chronological order.
    """

    node_count: int
    period_count: int
    pair_indices: np.ndarray  # (entry count,) consecutive integers from 0
    endpoints: np.ndarray  # (2, entry count) int32 node indices
    lags: np.ndarray  # (entry count,) integers
    amounts: np.ndarray  # (entry count,) float64; halved for a self-loop, whose node is both endpoints
    exposures: np.ndarray | None  # as in `Periods`

    def to_node_series(self) -> NodeSeries:
        """Return each node's total of sent and received amounts, by period."""
        entries = np.tile(self.amounts, 2), (self.endpoints.ravel(), np.tile(self.lags, 2))
        totals = sp.csr_array(entries, shape=(self.node_count, self.period_count))
        stored_counts = np.diff(totals.indptr)
        nodes, is_latest = np.repeat(np.arange(self.node_count), stored_counts), totals.indices == 0
        latest = np.bincount(nodes[is_latest], totals.data[is_latest], self.node_count).astype(np.float64)
        latest[stored_counts == 0] = np.nan  # a node without edges has no history
        series = NodeSeries(nodes, totals.data, stored_counts, self.period_count - stored_counts, latest)
        if self.exposures is None:
            return series
        earlier_means = totals @ (np.arange(self.period_count) > 0) / self.exposures[1:].sum()
        return replace(series, values=totals.data / self.exposures[totals.indices], earlier_means=earlier_means)


class History(NamedTuple):
    series: NodeSeries
    pair_totals: PairPeriodTotals | None  # only for a history from the edges
    description: str
    notes: tuple[str, ...]


def read_history(graph: Graph, history: Any, period: Any) -> History:
    """Read the options `history` and `period`.

    Without `period`, `history` is node columns, oldest first, or a (node count, period count) array. With `period`, it
    is one column of the period table or of the edges, or None for the edge amounts.
    """
    if isinstance(history, list | tuple) and len(history) == 1 and isinstance(history[0], str):
        history = history[0]
    if history is None or history is True:
        return _read_edge_history(graph, graph.roles.amount, period)
    if isinstance(history, str):
        if name := find_column(history, graph.period_table.columns):
            return _read_period_table(graph, name, period)
        if name := find_column(history, get_column_names(graph, "edge")):
            return _read_edge_history(graph, name, period)
        history = _expand_column_patterns(history, get_column_names(graph, "node"))
    if isinstance(history, list | tuple) and history and all(isinstance(name, str) for name in history):
        matrix = np.column_stack([graph.get_node_values(name) for name in history])
        description = f"the {len(history)} columns {history[0]!r} to {history[-1]!r}"
    else:
        matrix, description = read_node_array(graph, history, "history"), "the array history="
    if matrix.ndim != 2 or len(matrix) != graph.n_nodes or matrix.shape[1] < 2 or period is not None:
        raise InputError(
            f"{format_option('history')} takes two or more node columns, oldest first, or an array with a row for each "
            f"node. With {PERIOD_OPTION}, it takes one column of the edges, or of a node table with a row for each "
            "period."
        )
    nodes, periods = np.nonzero(~np.isnan(matrix))
    zero_counts = np.zeros(graph.n_nodes, np.int64)
    return _build_node_history(graph, nodes, matrix[nodes, periods], zero_counts, matrix[:, -1], description)


def _expand_column_patterns(text: str, column_names: list[str]) -> list[str]:
    """Return the names in a list such as "w1,w2,w3". A pattern such as "w*" expands in the order of `column_names`."""
    patterns = [text] if text in column_names else [part.strip() for part in text.split(",")]
    return [
        name
        for pattern in patterns
        for name in [column for column in column_names if "*" in pattern and fnmatchcase(column, pattern)] or [pattern]
    ]


def _build_node_history(
    graph: Graph,
    nodes: np.ndarray,
    values: np.ndarray,
    zero_counts: np.ndarray,
    latest: np.ndarray,
    description: str,
    notes: tuple[str, ...] = (),
) -> History:
    """Validate the arrays of a `NodeSeries`, and return its history with a note on missing latest periods."""
    totals = np.bincount(nodes, np.abs(values), graph.n_nodes)
    EvidenceColumn(graph, totals, description).reject_cells(np.isinf(totals), "Evidence must be finite.")
    notes += EvidenceColumn(graph, latest, f"the latest period of {description}").describe_missing()
    series = NodeSeries(nodes, values, np.bincount(nodes, minlength=graph.n_nodes), zero_counts, latest)
    return History(series, None, description, notes)


def _read_period_table(graph: Graph, column_name: str, period: Any) -> History:
    period_column, nodes = graph.roles.period, graph.period_node_indices
    assert period_column is not None and nodes is not None
    if period is not None and not find_column(period, [period_column]):
        raise InputError(f"The node table has a row for each {period_column!r}, not for each {period!r}.")
    lags, period_count, notes, _ = _compute_label_lags(graph.to_local_time(graph.period_table[period_column]))
    values, row_counts = graph.get_period_values(column_name), np.bincount(nodes, minlength=graph.n_nodes)
    absent_counts = np.where(row_counts > 0, period_count - row_counts, 0)
    # A table without any 0 is assumed to omit its zeros, as the result of a group-by count does.
    omits_zeros = not (values == 0).any()
    if absent_counts.any():
        meaning = "0, since no row holds a 0" if omits_zeros else "unknown, since other rows hold a 0"
        notes += (f"A node's {column_name!r} in a period that has no row is taken as {meaning}.",)
    latest = np.where((row_counts > 0) & omits_zeros, 0.0, np.nan)
    latest[nodes[lags == 0]] = values[lags == 0]
    order = np.lexsort((lags, nodes))
    order = order[~np.isnan(values[order])]
    description = f"column {column_name!r} by {period_column!r}"
    return _build_node_history(
        graph, nodes[order], values[order], absent_counts * omits_zeros, latest, description, notes
    )


def _read_edge_history(graph: Graph, column_name: str | None, period: Any) -> History:
    """Sum the edge column `column_name` by node pair and period. If it is None, count the edges."""
    if period is None:
        raise InputError(f"A history from the edges needs {PERIOD_OPTION}, such as 7d, month or a column's name.")
    if column_name is not None and column_name == graph.roles.amount and graph.currencies is not None:
        raise InputError(
            f"A history adds amounts up, and these are in several currencies. Give {format_option('rates')}."
        )
    is_column = isinstance(period, str) and period in graph.edge_table.columns
    lags, period_count, notes, exposures = (
        _compute_label_lags(graph.to_local_time(graph.edge_table[period])) if is_column else divide_times(graph, period)
    )
    values = np.ones(graph.n_edges) if column_name is None else graph.get_edge_values(column_name)
    EvidenceColumn(graph, values, f"column {column_name!r}", "edge").reject_cells(
        np.isinf(values), "Evidence must be finite."
    )
    is_usable = (lags >= 0) & ~np.isnan(values)
    if excluded_count := int((~is_usable).sum()):
        notes += (f"The history leaves out {format_count(excluded_count, 'edge')} without a time or a value.",)

    edges = np.flatnonzero(is_usable)
    source, target = graph.source[edges].astype(np.int64), graph.target[edges]
    lags, values = lags[edges], values[edges]
    if (values < 0).any() and (column_name == graph.roles.amount or not (values > 0).any()):
        values, sign_notes = _resolve_negative_amounts(source * graph.n_nodes + target, lags, values)
        notes += sign_notes
    keys, pairs = np.unique(
        np.minimum(source, target) * graph.n_nodes + np.maximum(source, target), return_inverse=True
    )
    if exposures is None:
        entries = sp.csr_array((values, (pairs, lags)), shape=(len(keys), period_count)).tocoo()
        pairs, lags, values = entries.row, entries.col, entries.data
    else:
        order = np.lexsort((pairs, np.asarray(graph.times)[edges], -lags))
        pairs, lags, values = pairs[order], lags[order].astype(np.int32), values[order]
    endpoints = np.stack(np.divmod(keys[pairs], graph.n_nodes)).astype(np.int32)
    amounts = np.where(endpoints[0] == endpoints[1], values / 2, values)
    totals = PairPeriodTotals(graph.n_nodes, period_count, pairs, endpoints, lags, amounts, exposures)
    quantity = "the number of rows" if column_name is None else f"the total {column_name!r}"
    return History(totals.to_node_series(), totals, f"{quantity} that each node sent and received", notes)


def _resolve_negative_amounts(
    pair_keys: np.ndarray, lags: np.ndarray, amounts: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return non-negative `amounts`, and a note. `pair_keys` identifies the ordered node pair of each row.

    A negative row cancels the most recent positive row of its pair and size, or else offsets its pair's total in its
    period. A total that remains negative is a transfer in the opposite direction.
    """
    is_negative, sizes = amounts < 0, np.abs(amounts)
    if not (amounts > 0).any():
        return sizes, ("No amount is positive, so the history takes the sign as the direction of a transfer.",)
    # As with parentheses, a row and its reversal are adjacent among the rows of one nesting depth.
    order = np.lexsort((is_negative, -lags, sizes, pair_keys))
    depths = np.cumsum(np.where(is_negative[order], -1, 1)) + is_negative[order]
    order = order[np.argsort(depths, kind="stable")]
    originals, reversals = order[:-1], order[1:]
    is_match = (pair_keys[originals] == pair_keys[reversals]) & (amounts[originals] == -amounts[reversals])
    is_match &= is_negative[reversals] & (np.diff(np.sort(depths)) == 0)
    sizes[originals[is_match]] = sizes[reversals[is_match]] = 0

    groups = np.unique(np.unique(pair_keys, return_inverse=True)[1] * (lags.max() + 1) + lags, return_inverse=True)[1]
    net_totals, gross_totals = np.bincount(groups, np.copysign(sizes, amounts)), np.bincount(groups, sizes)
    net_totals[np.abs(net_totals) < 1e-12 * gross_totals] = 0  # rounding error
    opposite_count = int(((net_totals[groups] < 0) & is_negative & (sizes > 0)).sum())
    note = (
        f"Of {format_count(int(is_negative.sum()), 'negative amount')}, the history subtracts "
        f"{is_negative.sum() - opposite_count:,} as reversals, and takes {opposite_count:,} as transfers in the "
        "opposite direction."
    )
    return sizes * (np.abs(net_totals) / np.where(gross_totals > 0, gross_totals, 1))[groups], (note,)


def _compute_label_lags(labels: pl.Series) -> Periods:
    """Return the periods that a column of `labels` names. Their exposures are unknown, and assumed equal."""
    if labels.dtype in (pl.String, pl.Categorical):
        labels = labels.cast(pl.String)
        distinct = labels.drop_nulls().unique(maintain_order=True).to_list()
        periods = sorted(distinct, key=lambda label: _parse_period_label(label, distinct[0], labels.name))
    else:
        periods = labels.drop_nulls().unique().sort().to_list()
    if not periods:
        raise InputError(f"The column {labels.name!r} names no period: every cell is empty.")
    lags = labels.replace_strict(periods[::-1], list(range(len(periods))), default=-1, return_dtype=pl.Int64)
    latest = periods[-1] if labels.dtype.is_numeric() else format_value(periods[-1])
    note = f"The history has {format_count(len(periods), 'period')}, and the latest is {latest}."
    return Periods(lags.to_numpy(), len(periods), (note,))


def _parse_period_label(label: str, reference_label: str, column_name: str) -> list[int]:
    """Return the chronological sort key of `label`, which may differ from `reference_label` only in its numbers.

    It must hold one number ("W9"), or a four-digit year and further numbers ("Q1 2026"). Other formats are ambiguous.
    """
    numbers = re.findall(r"\d+", label)
    if len(numbers) == 2:
        numbers.sort(key=lambda digits: len(digits) != 4)
    has_same_format = re.sub(r"\d+", "0", label) == re.sub(r"\d+", "0", reference_label)
    if not has_same_format or (len(numbers) > 1 and len(numbers[0]) != 4):
        raise InputError(
            f"In column {column_name!r}, cannot put {label!r} in order of time. Write periods as numbers, as dates, or "
            "year first, as in 2026-03, 2026-Q1 or 2026-W09."
        )
    return [int(digits) for digits in numbers]
