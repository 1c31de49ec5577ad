"""Arranges the user's rows as observed and expected counts by period and node.

A *grid* is a (period count, node count) float64 array. Data without periods has one period.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError, format_count, format_names, format_option
from oddgraph._core.resources import require_memory
from oddgraph.evidence.base import scale_baselines
from oddgraph.evidence.sources.counts import check_baseline_total
from oddgraph.graph import find_column
from oddgraph.hotspots.periods import Periods, divide_into_periods, is_whole_days
from oddgraph.hotspots.rows import Rows, format_label

_GRIDS_IN_MEMORY = 12


class Stratum(NamedTuple):
    """The margins that the space-time permutation model preserves in one stratum."""

    node_totals: np.ndarray  # (node count,) int64
    period_totals: np.ndarray  # (period count,) int64


@dataclass(frozen=True, eq=False)
class Observations:
    """The data of one scan."""

    counts: np.ndarray  # a grid
    baselines: np.ndarray  # a grid of expected counts; unless the statistic is "poisson", with the total of `counts`
    populations: np.ndarray | None  # a grid of the population at risk; with controls, cases plus controls
    periods: Periods | None
    description: str
    notes: tuple[str, ...]
    strata: tuple[Stratum, ...] = ()  # only for the space-time permutation model


class _Cells(NamedTuple):
    """The position of each row in a grid, and its stratum."""

    indices: np.ndarray  # (row count,) int64 indices into the flattened grid
    strata: np.ndarray  # (row count,) int64
    shape: tuple[int, int]

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.indices, values, self.shape[0] * self.shape[1]).reshape(self.shape)


def build_observations(
    rows: Rows, counts: Any, exposure: tuple[str, Any] | None, period: Any, statistic: str
) -> Observations:
    """Return the observations of the option `counts`, or of one case in each row if it is None.

    `exposure` is the name and value of the option "population", "baselines" or "controls". None selects the space-time
    permutation model. `period` is the length of a period, or the name of the time column.
    """
    length = None if find_column(str(period), filter(None, [rows.records.time_column])) else period
    is_merged = length is not None and exposure is not None and _has_shorter_periods(rows, length)
    cells, periods = _locate_rows(rows, None if is_merged else length)
    notes = list(rows.notes)
    if counts is None:
        if not rows.records.is_events and (exposure is not None or periods is None):
            raise InputError(f"Name the column of cases with {format_option('counts')}.")
        _reject_unused_counts(rows)
        row_counts, description = np.ones(len(cells.indices)), "one case for each row"
    else:
        row_counts, is_by_row = rows.read_values("counts", counts)
        if not is_by_row and rows.records.frame.width:
            raise InputError(
                f"{format_option('counts')} must name a column of the table with several rows for each node: "
                f"{format_names(rows.records.frame.columns)}."
            )
        description = f"counts from {format_label('counts', counts)}"
    if exposure is None:
        if periods is None:
            raise InputError(
                f"Give {format_option('population')}, {format_option('baselines')} or {format_option('controls')}."
            )
        grids, strata = _fit_margins(rows, cells, row_counts, notes)
        description += ", against the totals of each node and period"
    else:
        grids, strata = _fit_exposures(rows, cells, row_counts, exposure, statistic, notes), ()
        description += f", against the {exposure[0]} in {format_label(*exposure)}"
    if periods is not None and exposure is not None and is_merged:
        grids, periods = _merge_periods(grids, periods, length, is_total=exposure[0] == "controls")
    if periods is not None:
        description += f", in {format_count(len(periods.starts), 'period')} {periods.description}"
    if rows.stratum_names:
        stratum_count = format_count(int(cells.strata.max()) + 1, "stratum", "strata")
        description += f", adjusted for {format_names(rows.stratum_names)} ({stratum_count})"
    return Observations(*grids, periods, description, tuple(notes), strata)


def _reject_unused_counts(rows: Rows) -> None:
    """Raise InputError if the rows have a column of counts, so that one case for each row would be a misreading."""
    names = [name for name in ("count", "counts", "cases", "n") if rows.has_column(name)]
    if names or not rows.records.is_events:
        example = f", such as {names[0]!r}" if names else ""
        raise InputError(
            f"Name the column of cases with {format_option('counts')}{example}. If each row is one case, give the "
            f"table as {format_option('events')}, without a column of counts."
        )


def _has_shorter_periods(rows: Rows, length: Any) -> bool:
    """Return whether the rows have periods of their own, or days, that a period of `length` consists of."""
    if rows.records.time_column is None or not rows.records.is_events:
        return rows.records.time_column is not None
    dtype = rows.records.frame[rows.records.time_column].dtype
    return is_whole_days(length) if dtype == pl.Datetime else dtype.is_integer()


def _locate_rows(rows: Rows, length: Any) -> tuple[_Cells, Periods | None]:
    records, node_count = rows.records, rows.graph.n_nodes
    if not len(records.nodes):
        raise InputError("There is no row with a time, so there is nothing to scan.")
    if records.time_column is None:
        if length is not None:
            raise InputError(f"{format_option('period')} needs a table with a row for each node and period, or events.")
        times, periods = np.zeros(len(records.nodes), np.int64), None
    else:
        column = records.frame[records.time_column]
        column = column if rows.graph.timezone is None else rows.graph.to_local_time(column)
        times, periods = divide_into_periods(column, length, records.is_events)
    shape = (1 if periods is None else len(periods.starts), node_count)
    require_memory(
        8 * _GRIDS_IN_MEMORY * shape[0] * shape[1],
        f"A table of {shape[0]:,} periods by {shape[1]:,} nodes",
        f"Give a longer period with {format_option('period')}.",
    )
    return _Cells(times * node_count + records.nodes, rows.encode_strata(times), shape), periods


Grids = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # the first three fields of `Observations`


def _fit_margins(rows: Rows, cells: _Cells, counts: np.ndarray, notes: list[str]) -> tuple[Grids, tuple[Stratum, ...]]:
    """Return the grids of the space-time permutation model (Kulldorff et al. 2005), and each stratum's margins."""
    if missing_count := int(np.isnan(counts).sum()):
        notes.append(f"Took the empty count of {format_count(missing_count, 'row')} as 0.")
    counts = np.nan_to_num(counts)
    _require_cases(counts)
    rows.reject_rows(counts != np.round(counts), "the count is not a whole number, so its cases cannot be permuted.")
    times, nodes = np.divmod(cells.indices, cells.shape[1])
    strata, baselines = [], np.zeros(cells.shape)
    order = np.argsort(cells.strata, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(cells.strata[order])) + 1):
        node_totals = np.bincount(nodes[members], counts[members], cells.shape[1])
        period_totals = np.bincount(times[members], counts[members], cells.shape[0])
        if node_totals.any():
            strata.append(Stratum(node_totals.astype(np.int64), period_totals.astype(np.int64)))
            used = np.flatnonzero(period_totals)
            baselines[used] += np.outer(period_totals[used], node_totals / node_totals.sum())
    return (cells.sum_rows(counts), baselines, None), tuple(strata)


def _fit_exposures(
    rows: Rows, cells: _Cells, counts: np.ndarray, exposure: tuple[str, Any], statistic: str, notes: list[str]
) -> Grids:
    """Return the grids of the Poisson or Bernoulli model. Expected counts are standardised indirectly by stratum."""
    option_name, label = exposure[0], format_label(*exposure)
    exposures, is_by_row = rows.read_values(*exposure)
    is_spread = not is_by_row and rows.records.frame.width > 0  # a node's one value applies to all its periods
    if is_spread and (option_name == "controls" or _has_strata_within_cells(cells)):
        raise InputError(
            f"{format_option(option_name)} needs a value for each row of the counts, and {label} has one for each node."
        )
    if is_by_row and rows.records.is_events and option_name == "population":
        rows.reject_rows(
            pl.DataFrame([cells.indices, cells.strata]).is_duplicated().to_numpy(),
            f"several rows have a population in {label}, which would be added up. Give it in the node table.",
        )
    if is_spread:
        exposures = exposures / (cells.shape[0] if option_name == "baselines" else 1)
    row_exposures = exposures[rows.records.nodes] if is_spread else exposures
    if option_name == "controls":
        row_exposures = row_exposures + counts
        is_fractional = np.nan_to_num(counts % 1 + row_exposures % 1) > 0
        rows.reject_rows(is_fractional, "the cases or controls are not whole numbers, which the Bernoulli model needs.")
    is_known = ~np.isnan(counts) & ~np.isnan(row_exposures)
    if not is_known.all():
        example = format_names(rows.graph.ids_of(np.unique(rows.records.nodes[~is_known])[:4]), 3)
        subject = format_count(int((~is_known).sum()), "row")
        notes.append(f"Left out {subject} with an empty count or an empty cell in {label}, of nodes such as {example}.")
    counts, row_exposures = np.where(is_known, counts, 0), np.where(is_known, row_exposures, 0)
    _require_cases(counts)
    if option_name == "controls" and counts.sum() == row_exposures.sum():
        raise InputError(f"There is no control in {label}, so no node can have a different share of cases.")

    count_grid, row_grid = cells.sum_rows(counts), cells.sum_rows(np.ones(len(counts)))
    if is_spread:
        row_exposures = row_exposures / row_grid.ravel()[cells.indices]
    exposure_grid = cells.sum_rows(row_exposures)
    rows.reject_rows(
        ((exposure_grid == 0) & (count_grid > 0)).ravel()[cells.indices],
        f"{label} is 0 under a positive count, which would score without limit. Correct it.",
    )
    stratum_exposures = np.bincount(cells.strata, row_exposures)
    rows.reject_rows(
        (counts > 0) & (stratum_exposures == 0)[cells.strata], f"there are cases in a stratum whose {label} is all 0."
    )
    absent_grid = _impute_absent_cells(
        rows, counts[is_known], row_grid, exposure_grid, exposures if is_spread else None, notes
    )
    if rows.stratum_names:
        baselines = _standardise_by_stratum(rows, cells, counts, row_exposures, absent_grid)
    else:
        baselines = exposure_grid + absent_grid
    exposure_grid += absent_grid
    if option_name == "baselines" and statistic == "poisson" and not rows.stratum_names:
        notes += check_baseline_total(count_grid, baselines, label)
    else:
        baselines = scale_baselines(baselines, count_grid)
    if option_name == "population" and count_grid.sum() > exposure_grid.sum():
        notes.append(f"The counts total more than the population in {label}. Check that they are not swapped.")
    return count_grid, baselines, None if option_name == "baselines" else exposure_grid


def _require_cases(counts: np.ndarray) -> None:
    if not counts.any():
        raise InputError("No node has a positive count and an expected count, so nothing can score.")


def _has_strata_within_cells(cells: _Cells) -> bool:
    return (
        bool(cells.strata.any())
        and len(np.unique(cells.indices)) < pl.DataFrame([cells.indices, cells.strata]).n_unique()
    )


def _impute_absent_cells(
    rows: Rows,
    counts: np.ndarray,
    row_grid: np.ndarray,
    exposure_grid: np.ndarray,
    node_exposures: np.ndarray | None,
    notes: list[str],
) -> np.ndarray:
    """Return a grid with the exposure of each cell that has no row and is taken as a count of 0, and 0 elsewhere."""
    is_absent = row_grid == 0
    if node_exposures is None:
        node_exposures = exposure_grid.sum(axis=0) / np.maximum((exposure_grid > 0).sum(axis=0), 1)
    imputed = is_absent * np.nan_to_num(node_exposures)
    if rows.records.is_events:
        return imputed
    if unlisted_count := int(is_absent.all(axis=0).sum() - (imputed > 0).all(axis=0).sum()):
        notes.append(f"There is no row of counts for {format_count(unlisted_count, 'node')}.")
    # The result of a group-by count has no 0, but has a 1 wherever a 0 is likely.
    omits_zeros = counts.min() == 1
    if absent_count := int((imputed > 0).sum()):
        meaning = "a count of 0, since the table has counts of 1 but none of 0" if omits_zeros else "unobserved"
        subject = format_count(absent_count, "pair of a node and a period", "pairs of a node and a period")
        notes.append(f"There is no row for {subject}. Such a period is taken as {meaning}.")
    return imputed * omits_zeros


def _standardise_by_stratum(
    rows: Rows, cells: _Cells, counts: np.ndarray, exposures: np.ndarray, absent_grid: np.ndarray
) -> np.ndarray:
    """Return the grid of each row's exposure times its stratum's rate, including the cells of `absent_grid`."""
    indices, strata = cells.indices, cells.strata
    if absent_grid.any():
        absent_indices = np.flatnonzero(absent_grid)
        absent_strata = _infer_absent_strata(rows, cells, absent_indices)
        indices, strata = np.append(indices, absent_indices), np.append(strata, absent_strata)
        counts = np.append(counts, np.zeros(len(absent_indices)))
        exposures = np.append(exposures, absent_grid.ravel()[absent_indices])
    stratum_exposures = np.bincount(strata, exposures)
    rates = np.bincount(strata, counts) / np.where(stratum_exposures > 0, stratum_exposures, 1)
    return _Cells(indices, strata, cells.shape).sum_rows(exposures * rates[strata])


def _infer_absent_strata(rows: Rows, cells: _Cells, absent_indices: np.ndarray) -> np.ndarray:
    """Return the stratum of each absent cell, if the period alone or the node alone determines the stratum.

    A period or node without any row gets a stratum of its own, whose rate is 0.
    """
    positions = zip(np.divmod(cells.indices, cells.shape[1]), np.divmod(absent_indices, cells.shape[1]), strict=True)
    for (keys, absent_keys), size in zip(positions, cells.shape, strict=True):
        strata_by_key = np.full(size, cells.strata.max() + 1)
        strata_by_key[keys] = cells.strata
        if (strata_by_key[keys] == cells.strata).all():
            return strata_by_key[absent_keys]
    raise InputError(
        f"Adjusting for {format_names(rows.stratum_names)} needs the population of every node, period and stratum. "
        "Add the rows with a count of 0."
    )


def _merge_periods(grids: Grids, periods: Periods, length: Any, is_total: bool) -> tuple[Grids, Periods]:
    """Merge `periods` into periods of `length`. One that the data covers in part gets that part's expected count.

    Populations are averaged, or totalled if `is_total`.
    """
    starts = pl.Series("the periods", periods.starts)
    indices, merged = divide_into_periods(
        starts.cast(pl.Datetime) if starts.dtype == pl.Date else starts, length, False
    )
    members = sp.csr_array((np.ones(len(indices)), (indices, np.arange(len(indices)))))
    counts, baselines, populations = grids
    if populations is not None:
        populations = members @ populations / (1 if is_total else np.maximum(members @ (populations > 0), 1))
    return (members @ counts, members @ baselines, populations), merged
