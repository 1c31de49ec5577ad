"""Row counts and total amounts of sets of edges. Amounts in different currencies are never added."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import polars as pl

from oddgraph._core import format_count
from oddgraph._core.formatting import format_amount
from oddgraph.graph import Graph


def build_amount_frame(graph: Graph, edges: np.ndarray) -> pl.DataFrame:
    """Return ``amount``, null where it is missing, and ``currency``, "" where there is none, for each of `edges`."""
    amounts = np.full(len(edges), np.nan) if graph.amounts is None else graph.amounts[edges]
    currencies = pl.repeat("", len(edges), eager=True)
    if graph.roles.currency is not None:
        currencies = graph.edge_table[graph.roles.currency].gather(edges).cast(pl.String).fill_null("")
    return pl.DataFrame({"amount": pl.Series(amounts, nan_to_null=True), "currency": currencies})


def format_money(amount: float | None, currency: str | None) -> str:
    return "" if amount is None else f"{format_amount(amount)} {currency or ''}".rstrip()


def round_totals(totals: pl.Expr) -> pl.Expr:
    """Round as `format_amount` does, for a table."""
    return pl.when(totals.abs() >= 1).then(totals.round(2)).otherwise(totals.round_sig_figs(3))


def format_total(graph: Graph, edges: np.ndarray) -> str:
    """Return text such as "70.00 EUR and 5.00 USD in 3 rows", or "3 rows" if none of `edges` has an amount."""
    known = build_amount_frame(graph, edges).drop_nulls()
    if not known.height:
        return format_count(len(edges), "row")
    totals = known.group_by("currency").sum().sort("currency")
    text = " and ".join(format_money(amount, currency) for currency, amount in totals.iter_rows())
    missing_text = f", and {len(edges) - known.height:,} without an amount" if known.height < len(edges) else ""
    return f"{text} in {format_count(known.height, 'row')}{missing_text}"


def format_pair_total(amount: float | None, currency: str | None, row_count: int) -> str:
    """Return the short label of an arrow, such as "70.00 EUR in 3"."""
    if amount is None:
        return format_count(row_count, "row")
    return format_money(amount, currency) + (f" in {row_count:,}" if row_count > 1 else "")


def sort_edges_by_time(graph: Graph, edges: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the distinct `edges` in time order, with missing times last, or in row order if the graph has no times."""
    distinct = np.unique(np.array(edges, np.int64))
    return distinct if graph.times is None else distinct[np.argsort(graph.times[distinct], kind="stable")]


def convert_time(graph: Graph, local_time: float | None) -> datetime | float | None:
    """Return a value of `graph.local_times` as a naive datetime, or as a number if the time column holds numbers."""
    if local_time is None or np.isnan(local_time):
        return None
    if graph.has_datetimes:
        return datetime.fromtimestamp(local_time, UTC).replace(tzinfo=None)
    return int(local_time) if float(local_time).is_integer() else round(float(local_time), 6)
