"""Finds the time column from its words and values, and the columns that repeat it."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from oddgraph._core import (
    EPOCH_TICKS_PER_SECOND,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    InputError,
    detect_epoch_unit,
    format_names,
    format_option,
)
from oddgraph._core.identifiers import normalise_name
from oddgraph.io.base import Table
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import dtypes
from oddgraph.io.schema.roles import find_requested_columns, make_ambiguity_error
from oddgraph.options.reading import ColumnOptions, ParseOptions

_SAMPLE_ROWS = 1000
_MAX_INSPECTED_COLUMNS = 200
_MAX_ZONE_OFFSET_SECONDS = 14 * SECONDS_PER_HOUR
_ZONE_STEP_SECONDS = 900
_MAX_COPY_DIFFERENCE_SECONDS = 1  # one copy may be rounded to seconds


def find_time_columns(options: ColumnOptions, table: Table, candidates: Sequence[str]) -> list[str]:
    """Return no column, the time column, or a date column followed by a time-of-day column."""

    def is_time_of_day(name: str) -> bool:
        return dtypes.is_time_of_day_column(table.columns[name].head(_SAMPLE_ROWS))

    names = find_requested_columns("time", options, table)
    if len(names) > 2:
        raise InputError(
            f"{format_option('time')} takes one column, or a date and a time of day, not {format_names(names)}."
        )
    if names:
        return sorted(names, key=is_time_of_day)
    if not table.has_header:
        names = [name for name in candidates if dtypes.is_datetime_column(table.columns[name])]
        return names if len(names) == 1 else []
    time_of_day_names = [
        name for name in candidates if aliases.has_keyword(name, "time_of_day") and is_time_of_day(name)
    ]
    candidates = [name for name in candidates if name not in time_of_day_names and not _is_cyclic_day(table, name)]
    names = _infer_time_columns(table, candidates, has_time_of_day=bool(time_of_day_names))
    if len(names) > 1:
        raise make_ambiguity_error(table, "the time", names, format_option("time"))
    if len(time_of_day_names) != 1 or any(_includes_time_of_day(table.columns[name]) for name in names):
        return names
    return names + time_of_day_names


def _infer_time_columns(table: Table, candidates: Sequence[str], has_time_of_day: bool) -> list[str]:
    """Return the best candidates for the time: by alias, else by words and values. A constant is the last choice."""
    alias_names = aliases.find_role_columns("time", candidates)
    if len(alias_names) == 1 and has_time_of_day:  # The date is constant in the log of one day.
        return alias_names
    names = dtypes.find_varying_role_columns("time", table, candidates)
    if not names:
        names = [name for name in candidates[:_MAX_INSPECTED_COLUMNS] if _is_event_time(table.columns[name])]
        names = _drop_copies(table, [name for name in names if aliases.has_keyword(name, "time")] or names)
        return names if len(names) == 1 else alias_names  # `require_flow_columns` reports several.
    return _drop_copies(table, names)


def _is_event_time(column: pl.Series) -> bool:
    """Return whether `column` holds varying dates or Unix timestamps, and is not named after another event."""
    if aliases.has_keyword(column.name, "other_time") or aliases.has_keyword(column.name, "past"):
        return False
    if column.dtype in (pl.Date, pl.Datetime) or is_timestamp_column(column):
        return not dtypes.is_constant(column)
    has_date_syntax = (
        column.dtype == pl.String and column.head(_SAMPLE_ROWS).str.contains("[0-9][-/.: ].*[-/.: ]").any()
    )
    return has_date_syntax and dtypes.is_datetime_column(column.head(_SAMPLE_ROWS)) and not dtypes.is_constant(column)


def is_timestamp_column(column: pl.Series) -> bool:
    """Return whether `column` holds Unix timestamps. Its name must have a word of time, or be a position."""
    has_time_name = aliases.has_keyword(column.name, "time") or re.fullmatch(r"column_\d+", column.name)
    return bool(has_time_name) and _parse_timestamps(column.head(_SAMPLE_ROWS)) is not None


def _parse_timestamps(column: pl.Series) -> pl.Series | None:
    """Return `column` in seconds if most of its cells are Unix timestamps in one unit, and otherwise None."""
    column = column.cast(pl.String) if column.dtype == pl.Categorical else column
    if column.dtype != pl.String and not column.dtype.is_numeric():
        return None
    column = dtypes.cast_to_text(column) if column.dtype == pl.String else column
    numbers = column.cast(pl.Float64, strict=False)
    values = numbers.drop_nulls().drop_nans().to_numpy()
    if not len(values) or (column.dtype == pl.String and 2 * len(values) <= column.count()):
        return None
    unit = detect_epoch_unit(values.min(), values.max())
    return None if unit is None else numbers / EPOCH_TICKS_PER_SECOND[unit]


def _drop_copies(table: Table, names: list[str]) -> list[str]:
    """Return one of `names` if all hold the same instants, and otherwise all. Text precedes timestamps."""
    if len(names) < 2:
        return names
    ordered = sorted(names, key=lambda name: is_timestamp_column(table.columns[name]))
    times = [_sample_seconds(table.columns[name]) for name in ordered]
    return ordered[:1] if all(_are_equal_times(times[0], other) for other in times[1:]) else names


def is_time_copy(column: pl.Series, times: pl.Series) -> bool:
    """Return whether `column` repeats the time column `times`: the same instants, or Unix timestamps near them.

    As numbers, the timestamps of a flow's end or of its logging would be read as magnitudes.
    """
    is_temporal = column.dtype in (pl.Date, pl.Datetime) or aliases.has_keyword(column.name, "time")
    if not is_temporal or times.dtype != pl.Datetime:
        return False
    seconds, time_seconds = _sample_seconds(column), _sample_seconds(times)
    if seconds is not None and time_seconds is not None and is_timestamp_column(column):
        differences = (seconds - time_seconds).drop_nulls().abs().to_numpy()
        return dtypes.is_constant(column) or not len(differences) or bool(np.median(differences) <= SECONDS_PER_DAY)
    return _are_equal_times(seconds, time_seconds) and _are_equal_times(*map(_convert_to_seconds, (column, times)))


def _sample_seconds(column: pl.Series) -> pl.Series | None:
    return _convert_to_seconds(column.gather_every(len(column) // _SAMPLE_ROWS + 1))


def _convert_to_seconds(column: pl.Series) -> pl.Series | None:
    """Return `column` as Float64 seconds since 1970, or None unless it holds unambiguous times."""
    try:
        times = dtypes.parse_time_column(Table({column.name: column}, ""), column.name, ParseOptions())
    except InputError:
        return None
    return times.dt.epoch("us") / 1e6 if times.dtype == pl.Datetime else None


def _are_equal_times(first: pl.Series | None, second: pl.Series | None) -> bool:
    """Return whether two columns of seconds are equal but for rounding and a time zone."""
    if first is None or second is None or (first.is_null() != second.is_null()).any() or not first.count():
        return False
    differences = (first - second).drop_nulls().to_numpy()
    offset = round(differences[0] / _ZONE_STEP_SECONDS) * _ZONE_STEP_SECONDS
    return abs(offset) <= _MAX_ZONE_OFFSET_SECONDS and bool(
        (abs(differences - offset) <= _MAX_COPY_DIFFERENCE_SECONDS).all()
    )


def _includes_time_of_day(column: pl.Series) -> bool:
    head = column.head(_SAMPLE_ROWS)
    return is_timestamp_column(head) or dtypes.cast_to_text(head).str.contains(r"[1-9]0?:|:0?[1-9]").any()


def _is_cyclic_day(table: Table, name: str) -> bool:
    """Return whether the column `name` holds a day of the month or of the week, which does not order the rows."""
    if normalise_name(name) != "day" or dtypes.is_datetime_column(head := table.columns[name].head(_SAMPLE_ROWS)):
        return False
    return "month" in map(normalise_name, table.columns) or dtypes.cast_to_text(head).str.contains(r"^\pL+$").any()
