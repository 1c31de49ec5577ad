"""Divides the edges' times into the periods of a history, and measures the exposure of each.

An *age* is the time before the last row. The *exposure* of a period is the length of the part that the data covers. A
time with a resolution covers one *step*, so a date covers its whole day.
"""

from typing import Any, NamedTuple

import numpy as np

from oddgraph._core import (
    SECONDS_PER_DAY,
    SECONDS_PER_UNIT,
    InputError,
    convert_to_seconds,
    format_count,
    format_option,
    normalise_duration,
)
from oddgraph.graph import Graph

PERIOD_OPTION = format_option("period")
_MONTHS_PER_PERIOD = {"month": 1, "quarter": 3, "year": 12}
_SECONDS_PER_PERIOD = {unit: SECONDS_PER_UNIT[unit] for unit in ("minute", "hour", "day")} | {
    "week": 7 * SECONDS_PER_DAY
}
_MAX_PERIOD_COUNT = 1_000_000
_RELATIVE_TOLERANCE = 1e-9
_EXPOSURE_TOLERANCE = 1e-3  # exposures with a smaller relative difference are equal
_GAP_MARGIN = 1.2
# A latest calendar period with less coverage is merged into the previous one. For a month, this exceeds any UTC offset.
_MIN_LATEST_COVERAGE = 0.02
# With less coverage, the latest period's rate has too high a variance to be ranked among the rates of whole periods.
_MIN_RANKED_COVERAGE = 0.75


class Periods(NamedTuple):
    lags: np.ndarray  # (row count,) int64: the number of periods before the latest one, or -1 if unknown
    period_count: int
    notes: tuple[str, ...]
    # (period_count,) float64 by lag, relative to the latest period. None if all periods are exchangeable.
    exposures: np.ndarray | None = None


class _Timeline(NamedTuple):
    ages: np.ndarray  # (edge count,) float64, NaN if unknown
    step: float  # the resolution of `ages`; negligible but positive if they are continuous
    max_gap: float  # an interval of this length without rows also occurs within the data, as a weekend may


def divide_times(graph: Graph, period: Any) -> Periods:
    """Return the periods of the edges for the option `period`, which is a length or a calendar unit."""
    times, local_times = graph.times, graph.local_times
    if times is None or local_times is None or np.isnan(times).all():
        raise InputError(
            f"{PERIOD_OPTION} {period!r} is no column, and the edges have no times. Give {format_option('time')}."
        )
    if graph.has_datetimes and (unit := str(period).lower()) in _MONTHS_PER_PERIOD:
        return _divide_by_calendar(local_times, unit)
    length = _parse_period_length(graph, period)
    times = local_times if length % SECONDS_PER_DAY == 0 else times
    if (period_count := (np.nanmax(times) - np.nanmin(times)) // length + 1) > _MAX_PERIOD_COUNT:
        raise InputError(f"{PERIOD_OPTION} {period} gives {period_count:,.0f} periods. Choose a longer one.")
    return _divide_by_length(_measure_timeline(times, length), length, f"of {period}, counted back from the last row")


def _measure_timeline(times: np.ndarray, period_length: float) -> _Timeline:
    ages = np.nanmax(times) - times
    gaps = np.sort(np.diff(np.unique(ages[~np.isnan(ages)])))
    if not len(gaps):
        return _Timeline(ages, period_length, 0.0)
    is_discrete = np.abs(gaps / gaps[0] - np.round(gaps / gaps[0])).max() < 1e-4
    step = min(max(gaps[0] * is_discrete, gaps.sum() * _RELATIVE_TOLERANCE), period_length)
    # The largest gap that recurs in every second period, so that an outage does not determine it.
    recurring_gap = gaps[-min(int(gaps.sum() / period_length / 2) + 1, len(gaps))]
    return _Timeline(ages, step, _GAP_MARGIN * (recurring_gap - step))


def _divide_by_length(timeline: _Timeline, length: float, description: str) -> Periods:
    lags = np.floor(timeline.ages / length + _RELATIVE_TOLERANCE)
    step_counts = np.ceil(np.arange(np.nanmax(lags) + 2) * (length / timeline.step) - _EXPOSURE_TOLERANCE)
    return _build_periods(timeline, lags, step_counts * timeline.step, f"periods {description}")


def _divide_by_calendar(times: np.ndarray, unit: str) -> Periods:
    """Divide wall-clock `times`, in seconds since 1970, into periods of the calendar `unit`."""
    is_known, month_count = ~np.isnan(times), _MONTHS_PER_PERIOD[unit]
    months = np.full(len(times), np.nan)
    months[is_known] = np.floor(times[is_known]).astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    indices = months // month_count
    lags = np.nanmax(indices) - indices
    starts = np.arange(np.nanmax(indices) + 1, np.nanmin(indices) - 1, -1).astype(np.int64) * month_count
    if is_monthly := len(np.unique(times)) == len(np.unique(months)):  # each time stands for its whole month
        times = months
    else:
        starts = starts.astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)
    timeline = _measure_timeline(times, np.abs(np.diff(starts)).min())
    boundaries = (np.floor((np.nanmax(times) - starts) / timeline.step) + 1) * timeline.step
    description = f"calendar {unit}s"
    if -boundaries[0] <= timeline.max_gap or len(boundaries) == 2:
        return _build_periods(timeline, lags, boundaries, description)

    coverage, boundaries[0] = boundaries[1] / (boundaries[1] - boundaries[0]), 0
    if coverage < _MIN_LATEST_COVERAGE:
        description += f". The latest includes the last rows, which cover only {coverage:.1%} of a further {unit}"
        return _build_periods(timeline, np.maximum(lags - 1, 0), np.delete(boundaries, 1), description)
    if coverage >= _MIN_RANKED_COVERAGE:
        return _build_periods(timeline, lags, boundaries, f"{description}. The latest is {coverage:.0%} covered")
    length = format_count(round(boundaries[1]), "month") if is_monthly else f"{boundaries[1] / SECONDS_PER_DAY:.3g}d"
    description = f"of {length}, since the latest {unit} is only {coverage:.0%} covered"
    ages = np.where(lags == 0, 0, timeline.ages)  # a row at the first instant of the latest period stays in it
    periods = _divide_by_length(timeline._replace(ages=ages), boundaries[1], description)
    # These periods hold different days of the week, so they are not exchangeable even if their exposures are equal.
    return periods._replace(exposures=np.ones(periods.period_count)) if periods.exposures is None else periods


def _build_periods(timeline: _Timeline, lags: np.ndarray, boundaries: np.ndarray, description: str) -> Periods:
    """Return the periods between the ascending ages `boundaries`. `lags` is float64, NaN if unknown."""
    exposures = np.maximum(np.diff(boundaries), timeline.step)
    note = f"The history has {len(exposures):,} {description}."
    uncovered = boundaries[-1] - np.nanmax(timeline.ages) - timeline.step
    if uncovered > max(timeline.max_gap, _EXPOSURE_TOLERANCE * exposures[-1]):
        covered = max(exposures[-1] - uncovered, timeline.step)
        note += f" The earliest is {covered / exposures[-1]:.0%} covered."
        exposures[-1] = covered
    lags = np.nan_to_num(lags, nan=-1).astype(np.int64)
    if np.ptp(exposures) <= _EXPOSURE_TOLERANCE * exposures[0]:
        return Periods(lags, len(exposures), (note,))
    note += " Baselines, ranks and the null allow for the time that each period covers."
    return Periods(lags, len(exposures), (note,), exposures / exposures[0])


def _parse_period_length(graph: Graph, period: Any) -> float:
    """Return the length of `period` in the units of `Graph.times`."""
    period, length = normalise_duration(period)
    if length is None:
        if not graph.has_datetimes:
            raise InputError(f"The times are plain numbers, so give {PERIOD_OPTION} as a number of them.")
        length = _SECONDS_PER_PERIOD.get(str(period).lower()) or convert_to_seconds(period)
    elif graph.has_datetimes:
        raise InputError(f"The times are dates, so {PERIOD_OPTION} needs a unit, as in {length:g}d or {length:g}h.")
    if not 0 < length < np.inf:
        raise InputError(f"{PERIOD_OPTION} must be longer than 0, not {period}.")
    return length
