"""Divides a column of periods or of event times into consecutive periods."""

from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, InputError, convert_to_seconds, format_option, normalise_duration

PeriodLabel = int | float | str | date | datetime

_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_SECONDS_PER_UNIT = {"minute": 60, "hour": 3600, "day": SECONDS_PER_DAY, "week": 7 * SECONDS_PER_DAY}
_MAX_PERIOD_COUNT = 100_000
_MIN_FILLED_SHARE = 0.25  # of the grid of a table's numeric periods; sparser ones, such as 20260131, are codes
_EPOCH = datetime(1970, 1, 1)


class Periods(NamedTuple):
    """Consecutive periods. A period of several days, for example, starts on its first day and ends on its last."""

    starts: list[PeriodLabel]
    ends: list[PeriodLabel]
    description: str  # such as "of 7d"


def divide_into_periods(times: pl.Series, length: Any, is_events: bool) -> tuple[np.ndarray, Periods]:
    """Return the period index of each of `times`, which has no null, and the periods.

    With a `length`, periods are calendar months, quarters or years, or are counted back from the latest time, as in
    SaTScan. Without one, each distinct value is a period, except that the times of events are grouped by day.
    """
    if times.dtype == pl.Datetime:
        seconds = times.dt.epoch("s").to_numpy()
        if length is None and is_events and not _has_period_labels(times):
            length = "day"
        if str(length).lower() in _MONTHS_PER_UNIT:
            return _clip_to_data(*_divide_by_calendar(seconds, str(length).lower()), times)
        if length is not None:
            return _clip_to_data(*_divide_datetimes(seconds, length), times)
    elif length is not None:
        step = normalise_duration(length)[1]
        if not times.dtype.is_numeric() or step is None or not step > 0:
            raise InputError(
                f"{format_option('period')} {length!r} is no column, and {times.name!r} holds no dates to divide by "
                "it. For numbers, give the length as a positive number."
            )
        return _clip_to_data(*_divide_numbers(times.to_numpy(), step), times)
    return _index_labels(times, is_events)


def _clip_to_data(indices: np.ndarray, periods: Periods, times: pl.Series) -> tuple[np.ndarray, Periods]:
    """Make the first period start, and the last end, no further out than the days or integers of `times`."""
    has_days = type(periods.starts[0]) is date and not _has_period_labels(times)
    if has_days or isinstance(periods.starts[0], int):
        values = (times.dt.date() if has_days else times).sort()
        periods.starts[0], periods.ends[-1] = values[0], values[-1]
    return indices, periods


def is_whole_days(length: Any) -> bool:
    """Return whether the option `period` is a calendar unit or a whole number of days."""
    return str(length).lower() in _MONTHS_PER_UNIT or _parse_seconds(length) % SECONDS_PER_DAY == 0


def _has_period_labels(times: pl.Series) -> bool:
    """Return whether the Datetime `times` are dates that each stand for a week or a month."""
    positions = times.dt.weekday(), times.dt.day(), times.dt.offset_by("1d").dt.day()
    return (times.dt.truncate("1d") == times).all() and any(position.n_unique() == 1 for position in positions)


def _index_labels(times: pl.Series, is_events: bool) -> tuple[np.ndarray, Periods]:
    """Make each distinct value a period. If the values lie on a regular grid, so are the grid points between them."""
    distinct = times.cast(pl.String).unique().sort() if times.dtype == pl.Categorical else times.unique().sort()
    if len(distinct) > 1 and (times.dtype == pl.Datetime or times.dtype.is_integer()):
        ticks = distinct.to_physical().to_numpy()
        step = np.gcd.reduce(np.diff(ticks))
        grid_size = (ticks[-1] - ticks[0]) // step + 1
        if times.dtype == pl.Datetime:
            is_regular = step == np.diff(ticks).min() and (times.dt.day().n_unique() > 1 or grid_size == len(ticks))
        else:
            is_year_code = 190_000 < ticks[0] < ticks[-1] < 220_000  # such as 202552, which 202601 follows
            is_regular = not is_year_code and (is_events or len(ticks) >= _MIN_FILLED_SHARE * grid_size)
        if is_regular:
            _validate_period_count(grid_size)
            distinct = pl.Series(ticks[0] + step * np.arange(grid_size)).cast(times.dtype)
    _validate_period_count(len(distinct))
    indices = distinct.search_sorted(times.cast(distinct.dtype)).to_numpy().astype(np.int64)
    has_dates = distinct.dtype == pl.Datetime and (distinct.dt.truncate("1d") == distinct).all()
    labels = (distinct.dt.date() if has_dates else distinct).to_list()
    return indices, Periods(labels, labels, f"of {times.name!r}")


def _divide_by_calendar(seconds: np.ndarray, unit: str) -> tuple[np.ndarray, Periods]:
    month_count = _MONTHS_PER_UNIT[unit]
    units = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) // month_count
    boundaries = (np.arange(units.min(), units.max() + 2) * month_count).astype("datetime64[M]").astype("datetime64[D]")
    return units - units.min(), Periods(boundaries[:-1].tolist(), (boundaries[1:] - 1).tolist(), f"of a {unit}")


def _parse_seconds(length: Any) -> int:
    length, number = normalise_duration(length)
    if number is not None:
        raise InputError(f"The times are dates, so {format_option('period')} needs a unit, as in {number:g}d.")
    step = round(_SECONDS_PER_UNIT.get(str(length).lower()) or convert_to_seconds(length))
    if step < 1:
        raise InputError(f"{format_option('period')} must be at least a second, not {length}.")
    return step


def _divide_datetimes(seconds: np.ndarray, length: Any) -> tuple[np.ndarray, Periods]:
    step = _parse_seconds(length)
    unit = next(unit for unit in (SECONDS_PER_DAY, 3600, 60, 1) if step % unit == 0)
    indices, stops = _count_back(seconds, (seconds.max() // unit + 1) * unit, step)
    starts, ends = ([_EPOCH + timedelta(seconds=int(stop - offset)) for stop in stops] for offset in (step, 1))
    description = f"of {'a ' if str(length).isalpha() else ''}{length}"
    if unit == SECONDS_PER_DAY:
        return indices, Periods([start.date() for start in starts], [end.date() for end in ends], description)
    return indices, Periods([*starts], [*ends], description)


def _divide_numbers(values: np.ndarray, step: float) -> tuple[np.ndarray, Periods]:
    if values.dtype.kind == "i" and step == int(step):
        indices, stops = _count_back(values, values.max() + 1, int(step))
        return indices, Periods((stops - int(step)).tolist(), (stops - 1).tolist(), f"of {step:g}")
    indices, stops = _count_back(values, (values.max() // step + 1) * step, step)
    return indices, Periods((stops - step).tolist(), stops.tolist(), f"of {step:g}")


def _count_back(values: np.ndarray, stop: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the period index of each of `values`, and the exclusive end of each period. The last ends at `stop`."""
    indices = (values - stop) // step
    period_count = int(-indices.min())
    _validate_period_count(period_count)
    return (indices + period_count).astype(np.int64), stop - step * np.arange(period_count)[::-1]


def _validate_period_count(period_count: int) -> None:
    if period_count > _MAX_PERIOD_COUNT:
        raise InputError(f"There are {period_count:,} periods. Give a longer one with {format_option('period')}.")
