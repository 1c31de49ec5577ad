"""Finds the rows that recur on a calendar with the same partner, such as wages, rent and standing orders."""

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY
from oddgraph._core.caching import cache_weakly
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.typologies.bursts.routines import Profiles
from oddgraph.cases.typologies.bursts.sides import Side
from oddgraph.cases.typologies.bursts.windows import MIN_BURST_SIZE

_MONTH_DAYS, _MONTH_TOLERANCE_DAYS = 30.5, 4.5  # weekends and holidays move a monthly payment
_WEEK_DAYS, _WEEK_TOLERANCE_DAYS = 7, 1.1
_MAX_AMOUNT_CHANGE = 0.1  # relative, between two monthly payments
_MIN_SERIES_LENGTH = 3
_MAX_GAP_RATIO = 1.3  # of the longest gap in a regular series to the mean gap
_MIN_WEEKLY_NODE_COUNT = 15  # weekly series are a routine if more senders and more receivers than this have them
_MIN_PAIR_COUNT = 1_000  # a smaller ledger may be just the rows of one scheme, which then spans all of it
_MIN_PAYROLL_SIZE, _MAX_PAYROLL_SECONDS = 15, 7_200


@cache_weakly
def find_scheduled_rows(ledger: Ledger) -> np.ndarray:
    """Return the mask of the rows that are monthly, or in a regular series of one amount that is a routine."""
    is_scheduled = np.zeros(len(ledger), bool)
    rows = np.flatnonzero(np.diff(ledger.by_pair.offsets)[ledger.pair] > 1)
    keys = pl.DataFrame({"pair": ledger.pair[rows], "amount": ledger.amount[rows]})
    rows = rows[keys.select(pl.arg_sort_by("pair", "amount", maintain_order=True)).to_series().to_numpy()]
    if len(rows):
        is_scheduled[rows] = _find_routine_series(ledger, rows)
    if len(rows) and ledger.graph.has_datetimes:
        is_scheduled[rows] |= _find_monthly_amounts(ledger, rows)
        is_scheduled |= _find_monthly_pairs(ledger)[ledger.pair]
    return is_scheduled


def find_recent_rows(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return the mask of the `rows` that could be the first of a monthly series, of which the ledger shows no more."""
    days = (ledger.time.max(initial=-np.inf) - ledger.time[rows]) / SECONDS_PER_DAY
    return (days <= _MONTH_DAYS + _MONTH_TOLERANCE_DAYS) & ledger.graph.has_datetimes


def is_possible_payroll(side: Side, rows: np.ndarray) -> bool:
    """Return whether `rows` are one batch to many established accounts, in a ledger too short to show it recur."""
    ledger, payees = side.ledger, np.unique(side.partner[rows])
    if side.is_incoming or not ledger.graph.has_datetimes or len(payees) < _MIN_PAYROLL_SIZE:
        return False
    is_short = ledger.time[-1] - ledger.time[0] < (2 * _MONTH_DAYS + _MONTH_TOLERANCE_DAYS) * SECONDS_PER_DAY
    is_established = (ledger.pairs.in_degree + ledger.pairs.out_degree)[payees] > 2
    return bool(is_short and np.ptp(ledger.time[rows]) <= _MAX_PAYROLL_SECONDS and is_established.mean() > 0.5)


def list_scheduled_batches(side: Side) -> Profiles:
    """Return each account's largest batch of scheduled rows with one timestamp, as the peer of a recent burst."""
    ledger = side.ledger
    rows = np.flatnonzero(find_scheduled_rows(ledger) & (ledger.amount_density > 0))
    table = pl.DataFrame({"account": side.account[rows], "time": ledger.time[rows], "amount": ledger.amount[rows]})
    batches = table.group_by("account", "time").agg(pl.col("amount").log().mean().exp(), size=pl.len().cast(pl.Int64))
    batches = batches.filter(pl.col("size") >= MIN_BURST_SIZE).sort("size", "time").unique("account", keep="last")
    count = len(batches)
    return Profiles(np.zeros(count), batches["amount"].to_numpy(), batches["size"].to_numpy(), np.ones(count, bool))


def _is_month(seconds: np.ndarray, month_count: int = 1) -> np.ndarray:
    return np.abs(seconds / SECONDS_PER_DAY - month_count * _MONTH_DAYS) <= _MONTH_TOLERANCE_DAYS


def _find_monthly_pairs(ledger: Ledger) -> np.ndarray:
    """Return the mask of the pairs of which at least two gaps, and half of all, are a month long, as for a bill."""
    rows = ledger.by_pair.rows
    pair = ledger.pair[rows]
    is_monthly = (pair[1:] == pair[:-1]) & _is_month(np.diff(ledger.time[rows]))
    gap_counts = np.bincount(pair[1:][is_monthly], minlength=len(ledger.pairs.source))
    return (gap_counts > 1) & (2 * gap_counts >= np.diff(ledger.by_pair.offsets) - 1)


def _find_monthly_amounts(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return the mask of the `rows`, by pair and amount, in runs of similar amounts that are all months apart."""
    amounts, gaps = ledger.amount[rows], np.abs(np.diff(ledger.time[rows]))
    is_linked = (np.diff(ledger.pair[rows]) == 0) & ~(amounts[1:] > (1 + _MAX_AMOUNT_CHANGE) * amounts[:-1])
    runs = np.r_[0, np.cumsum(~is_linked)]
    monthly_counts = np.bincount(runs[1:], is_linked & (_is_month(gaps) | _is_month(gaps, 2)))
    return ((monthly_counts > 0) & (monthly_counts == np.bincount(runs) - 1))[runs]


def _find_routine_series(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return the mask of the `rows`, by pair, amount and time, that repeat one amount at regular intervals.

    Such a series is a routine if it runs through the whole ledger, or if its gap is one or two weeks and many
    accounts have such a series.
    """
    amounts, times = ledger.amount[rows], ledger.time[rows]
    is_start = np.r_[True, (np.diff(ledger.pair[rows]) != 0) | (amounts[1:] > amounts[:-1])]
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(rows))
    first_times, last_times = times[starts], times[starts + lengths - 1]
    mean_gaps = (last_times - first_times) / np.maximum(lengths - 1, 1)
    max_gaps = np.maximum.reduceat(np.diff(times, prepend=times[0]) * ~is_start, starts)
    is_regular = (lengths >= _MIN_SERIES_LENGTH) & (max_gaps <= _MAX_GAP_RATIO * mean_gaps) & (mean_gaps > 0)
    weeks = mean_gaps / SECONDS_PER_DAY / _WEEK_DAYS * ledger.graph.has_datetimes
    is_weekly = (
        is_regular
        & np.isin(weeks.round(), (1, 2))
        & (np.abs(weeks - weeks.round()) * _WEEK_DAYS <= _WEEK_TOLERANCE_DAYS)
    )
    margins = np.maximum(first_times - ledger.time[0], ledger.time[-1] - last_times)
    is_lasting = is_regular & (margins <= _MAX_GAP_RATIO * mean_gaps)
    node_count = min(len(np.unique(nodes[rows[starts[is_weekly]]])) for nodes in (ledger.source, ledger.target))
    is_routine = is_weekly & (is_lasting | (node_count > _MIN_WEEKLY_NODE_COUNT))
    return (is_routine | (is_lasting & (len(ledger.pairs.source) >= _MIN_PAIR_COUNT))).repeat(lengths)
