"""Parses dates and times to naive UTC datetimes in microseconds.

The first unparsed cell determines a strptime format, which is applied to all unparsed cells, until none remains. A
column may therefore mix formats at the cost of one pass for each. Day-first and month-first orders are each tried on
the whole column. If both are valid and their values differ, the option `date_order` must choose.
"""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import (
    EPOCH_SECONDS_RANGE,
    EPOCH_TICKS_PER_SECOND,
    SECONDS_PER_DAY,
    detect_epoch_unit,
    format_option,
    quote_value,
)
from oddgraph.io.base import Table, evaluate_in_parallel, find_first_row
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.numbers import normalise_nulls
from oddgraph.io.parsing.timezones import convert_to_utc, parse_utc_offsets
from oddgraph.options.reading import ParseOptions

TIME_OF_DAY_PATTERN = r"^\s*(?:1899-12-3[01] )?([0-9]{1,2}:[0-9]{2}.*)$"  # spreadsheets date a time of day to 1899

_MONTH = "(?P<month>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
# Format templates by date pattern. The groups `sep1` and `sep2` capture separators. None depends on the date order.
_DATE_TEMPLATES = {
    r"\d{4}(?P<sep1>[-/.])\d\d?(?P=sep1)\d\d?": "%Y{sep1}%m{sep1}%d",
    r"\d\d?(?P<sep1>[-/.])\d\d?(?P=sep1)(?P<year>\d{4}|\d\d)": None,
    rf"\d\d?(?P<sep1>\.? |[-/]|){_MONTH}(?P<sep2>,? |[-/]|)(?P<year>\d{{4}}|\d\d)": "%d{sep1}{month}{sep2}{year}",
    rf"{_MONTH}(?P<sep1>\.? |[-/])\d\d?(?P<sep2>,? |[-/])(?P<year>\d{{4}})": "{month}{sep1}%d{sep2}{year}",
    r"\d{8}(?=T)": "%Y%m%d",
}
_TIME = (
    r"(?:(?P<time_prefix>T|,? +|:)(?:\d\d?(?P<colon>[:.])\d\d(?P<seconds>(?P=colon)\d\d)?|(?P<compact>\d{6}))"
    r"(?P<fraction>\.\d+)?(?P<am_pm> ?[AP]M)?(?P<zone> ?(?:Z|UTC|GMT)|(?: ?|(?: UTC| GMT))[+-]\d\d(?::?\d\d)?)?)?"
)
_WEEKDAY = r"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun),? )?"
_TEMPLATES_BY_PATTERN = {f"(?ai){_WEEKDAY}{date}{_TIME}": template for date, template in _DATE_TEMPLATES.items()}
_TEMPLATES_BY_ORDER = {"dmy": "%d{sep1}%m{sep1}{year}", "mdy": "%m{sep1}%d{sep1}{year}", "ymd": "%y{sep1}%m{sep1}%d"}
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
# CST, IST and BST are omitted because each abbreviates several zones.
_ZONE_OFFSET_HOURS = {
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "WET": 0, "WEST": 1, "CET": 1},
    **{"CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11},
}
_SUBSTITUTIONS = (
    (r"^(?:[A-Z][a-z]{2} )?([A-Z][a-z]{2} [0-9]{1,2}) ([0-9:.]{8,}(?: [A-Z]{3,4})?) ([0-9]{4})$", "${1} ${3} ${2}"),
    (r"([0-9])(?:st|nd|rd|th)\b", "${1}"),
    (r"(?i)\b(sep)t\b", "${1}"),
    (r" (?:@|at) ", " "),
    (r"(:[0-9]{2}),([0-9])", "${1}.${2}"),
)
_MAX_FORMATS = 24
_SAMPLE_ROWS = 500
SERIAL_DAY_RANGE = (20_000, 80_000)  # spreadsheet serial dates of the years 1954 to 2119
_EPOCH_SERIAL_DAY = 25_569
_MIN_EPOCH_MICROSECONDS = -3 * 10**16  # about the year 1000; %Y also accepts a two-digit year
_DATETIME = pl.Datetime("us")


class _CandidateParse(NamedTuple):
    """A column parsed under one date order."""

    times: pl.Series  # Datetime; null where the cell is empty or was not parsed
    has_zone: np.ndarray  # (row count,) bool; true where the cell has a time zone, so that its time is already UTC
    utc_offsets: np.ndarray  # (row count,) int32 seconds east of UTC; 0 where the cell has no offset
    invalid_row: int | None  # the row at which parsing stopped
    formats: list[str]  # the strptime formats that were applied


def normalise_datetimes(text: pl.Series) -> pl.Series:
    """Rewrite log and prose spellings in `text` to those that strptime accepts. Empty and zero dates become null."""
    cell = pl.first().str.replace_all(r"\s+", " ")
    for pattern, replacement in _SUBSTITUTIONS:
        cell = cell.str.replace(pattern, replacement)
    cell = cell.str.replace_many({f" {zone}": f" {hours:+03}:00" for zone, hours in _ZONE_OFFSET_HOURS.items()})
    return evaluate_in_parallel(normalise_nulls(text), pl.when(~pl.first().str.starts_with("0000-00-00")).then(cell))


def is_datetime_text(cell: str, is_strict: bool) -> bool:
    """Return whether `cell` matches a date pattern.

    If `is_strict`, a numeric date with a two-digit year and no time does not count: it may be a sort code or a version.
    """
    match = _match_datetime(cell)
    if match is None:
        return False
    groups = match.groupdict()
    return not is_strict or len(groups.get("year", "")) != 2 or bool(groups.get("month") or groups["time_prefix"])


def parse_datetime_column(table: Table, name: str, options: ParseOptions, hint: str) -> pl.Series:
    """Parse the text column `name`. A cell that is neither a datetime nor empty raises an error that ends in `hint`."""
    text = table.columns[name]
    sample = normalise_nulls(text.gather_every(len(text) // _SAMPLE_ROWS + 1))
    # A two-digit year rarely comes first with slashes or points, so that order is tried only on request.
    may_be_year_first = sample.str.contains("^[0-9]+-").any() or options.date_order == "ymd"
    orders = [order for order in _ORDER_NAMES if order != "ymd" or may_be_year_first]
    valid_parses: dict[str, _CandidateParse] = {}
    invalid_rows = []
    for order in [order for order in orders if _parse_with_order(sample, order).invalid_row is None] or orders:
        parse = _parse_with_order(text, order)
        if parse.invalid_row is not None:
            invalid_rows.append(parse.invalid_row)
        elif not any(parse.times.equals(other.times) for other in valid_parses.values()):
            valid_parses[order] = parse
        depends_on_order = any(time_format.startswith(("%d", "%m", "%y")) for time_format in parse.formats)
        if not depends_on_order and (parse.invalid_row is None or order == "mdy"):
            break
    if not valid_parses:
        row = max(invalid_rows)
        raise table.make_cell_error(
            row, name, f"{quote_value(text[row])} is not a date or time like those above it. {hint}"
        )
    order = _select_date_order(table, name, options.date_order, valid_parses)
    # Report the order if the cells overrode `date_order`, or have a two-digit year.
    pattern = r"^\d\d?[-/]\d\d?[-/]\d\d\b" if options.date_order is None else r"^\d\d?[-/.]\d\d?[-/.]"
    if options.date_order != order and sample.str.contains(pattern).any():
        table.notes.append(f"read the dates of {quote_value(name)} {_ORDER_NAMES[order]}")
    parse = valid_parses[order]
    if aliases.has_keyword(name, "past") and any("%y" in time_format for time_format in parse.formats):
        parse = parse._replace(times=_move_to_past_century(parse.times, text))
    return _apply_timezone(table, name, options.timezone, parse)


def _move_to_past_century(times: pl.Series, text: pl.Series) -> pl.Series:
    """Subtract 100 years from each future value of `times`, unless its cell of `text` has a four-digit year."""
    is_future = (times > datetime.now()) & ~text.str.contains(r"(?:^|[-/., ])(?:19|2[01])[0-9]{2}\b")
    return times.zip_with(~is_future.fill_null(False), times.dt.offset_by("-100y"))


def _select_date_order(table: Table, name: str, date_order: str | None, parses: dict[str, _CandidateParse]) -> str:
    """Return the key of `parses` to use, or raise an error that asks for `date_order`."""
    if len(parses) == 1:
        return next(iter(parses))
    if date_order is not None and date_order in parses:
        return date_order
    first_times, second_times, *_ = (parse.times for parse in parses.values())
    row = (first_times != second_times).arg_true()[0]
    cell = table.columns[name][row]
    if date_order is None and re.match(r"\s*\d+\.\d+\.", cell):  # No locale puts the month first with points.
        table.notes.append(f"read the dates of {quote_value(name)} day first")
        return "dmy"
    choices = " or ".join(f"{format_option('date_order', order)} for {_ORDER_NAMES[order]}" for order in parses)
    raise table.make_cell_error(
        row,
        name,
        f"{quote_value(cell)} could be {first_times[row].date()} or {second_times[row].date()}, and no other row "
        f"settles it. Pass {choices}.",
    )


def _parse_with_order(text: pl.Series, order: str) -> _CandidateParse:
    """Parse `text` one format at a time. Only the cells that the first format does not parse are normalised."""
    formats: list[str] = []
    microseconds = np.zeros(len(text), np.int64)
    has_zone, is_parsed = np.zeros((2, len(text)), bool)
    utc_offsets = np.zeros(len(text), np.int32)
    pending, invalid_row = text, None
    pending_rows: np.ndarray | None = None  # the row index of each cell of `pending`; None during the first pass
    while len(pending):
        time_format = _infer_format(pending[0] or "", order)
        is_match = np.zeros(len(pending), bool)
        if time_format is not None and len(formats) < _MAX_FORMATS:
            formats.append(time_format)
            expression = pl.first().str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
            parsed = evaluate_in_parallel(pending, expression).dt.epoch("us")
            is_match = (parsed > _MIN_EPOCH_MICROSECONDS).fill_null(False).to_numpy()
            format_has_zone = time_format.endswith(("z", "Z", "UTC", "GMT"))
            matched_rows = is_match if pending_rows is None else pending_rows[is_match]
            if time_format.endswith("z"):
                utc_offsets[matched_rows] = parse_utc_offsets(pending)[is_match]
            if pending_rows is None and is_match.all():
                has_zone[:] = format_has_zone
                return _CandidateParse(parsed.cast(_DATETIME), has_zone, utc_offsets, None, formats)
            microseconds[matched_rows] = parsed.fill_null(0).to_numpy()[is_match]
            is_parsed[matched_rows] = True
            has_zone[matched_rows] = format_has_zone
        if pending_rows is None:
            pending = normalise_datetimes(pending.filter(~is_match))
            pending_rows = np.flatnonzero(~is_match)[pending.is_not_null().to_numpy()]
            pending = pending.drop_nulls()
        elif is_match[0]:
            pending_rows, pending = pending_rows[~is_match], pending.filter(~is_match)
        else:
            invalid_row = int(pending_rows[0])
            break
    times = pl.Series(text.name, microseconds).cast(_DATETIME).set(pl.Series(~is_parsed), None)
    return _CandidateParse(times, has_zone, utc_offsets, invalid_row, formats)


def _match_datetime(cell: str) -> re.Match[str] | None:
    return next(filter(None, (re.fullmatch(pattern, cell) for pattern in _TEMPLATES_BY_PATTERN)), None)


def _infer_format(cell: str, order: str) -> str | None:
    """Return the strptime format of `cell` under the date order `order`, or None if it has none."""
    match = _match_datetime(cell)
    if match is None:
        return None
    groups, template = match.groupdict(), _TEMPLATES_BY_PATTERN[match.re.pattern]
    has_short_year = len(groups.get("year", "")) == 2
    if template is None and order == "ymd" and not has_short_year:
        return None
    directives = {
        "year": "%y" if has_short_year else "%Y",
        "month": "%b" if len(groups.get("month", "")) == 3 else "%B",
    }
    weekday = "%a" + groups["weekday"][3:] if groups["weekday"] else ""
    date = weekday + (template or _TEMPLATES_BY_ORDER[order]).format(**groups | directives)
    if not groups["time_prefix"]:
        return date
    components = ["%I" if groups["am_pm"] else "%H", "%M", "%S"][: 3 if groups["seconds"] or groups["compact"] else 2]
    time = (groups["colon"] or "").join(components) + ("%.f" if groups["fraction"] else "")
    am_pm = groups["am_pm"][:-2] + "%p" if groups["am_pm"] else ""
    return date + groups["time_prefix"] + time + am_pm + re.sub(r"[+-].*", "%#z", groups["zone"] or "")


def _apply_timezone(table: Table, name: str, timezone: str | None, parse: _CandidateParse) -> pl.Series:
    """Convert the times without a zone from `timezone` to UTC.

    If it is None, store non-zero UTC offsets in `table`, and reject a mix of them and times without a zone.
    """
    is_local = parse.times.is_not_null() & pl.Series(~parse.has_zone)
    if timezone is not None and is_local.any():
        return parse.times.zip_with(~is_local, convert_to_utc(parse.times.alias(name), timezone))
    if timezone is None and parse.utc_offsets.any():
        if (row := find_first_row(is_local)) is not None:
            raise table.make_cell_error(
                row,
                name,
                f"{quote_value(table.columns[name][row])} names no time zone, and other rows do. "
                f"Name the zone of such times with {format_option('timezone')}.",
            )
        table.utc_offsets[name] = parse.utc_offsets
    return parse.times


def convert_numeric_times(table: Table, name: str, values: pl.Series, timezone: str | None) -> pl.Series:
    """Convert `values` to datetimes if they are like 20260304, spreadsheet serial dates or Unix timestamps.

    The first two are wall-clock times in `timezone`. Other numbers, such as simulation steps, are returned unchanged.
    """
    numbers = values.drop_nulls().cast(pl.Float64).to_numpy()
    if not len(numbers):
        return values
    minimum, maximum = numbers.min(), numbers.max()
    for time_format, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M", 10**4), ("%Y%m%d%H%M%S", 10**6)):
        if values.dtype == pl.Int64 and minimum >= 19_500_101 * scale and maximum < 21_000_101 * scale:
            times = values.cast(pl.String).str.to_datetime(time_format, time_unit="us", strict=False)
            if times.null_count() == values.null_count():
                return convert_to_utc(times, timezone)
    if SERIAL_DAY_RANGE[0] < minimum and maximum < SERIAL_DAY_RANGE[1]:
        if not aliases.has_keyword(name, "date"):  # The values could also be seconds or steps.
            table.notes.append(f"if {quote_value(name)} holds a spreadsheet's day numbers, rename it 'date'")
            return values
        table.notes.append(f"read {quote_value(name)} as a spreadsheet's day numbers")
        seconds = ((values - _EPOCH_SERIAL_DAY) * float(SECONDS_PER_DAY)).round().cast(pl.Int64)
        return convert_to_utc((seconds * 10**6).cast(_DATETIME), timezone)
    median = float(np.median(numbers[:: len(numbers) // _SAMPLE_ROWS + 1]))
    unit = detect_epoch_unit(median, median)
    if unit is None:
        return values
    ticks_per_second = EPOCH_TICKS_PER_SECOND[unit]
    seconds = values.cast(pl.Float64) / ticks_per_second
    if (
        row := find_first_row(~seconds.is_between(EPOCH_SECONDS_RANGE[0] / 30, EPOCH_SECONDS_RANGE[1] * 2))
    ) is not None:
        raise table.make_cell_error(
            row,
            name,
            f"{values[row]} is not a time since 1970 in the unit of the other rows. "
            "Correct it, or leave the cell empty.",
        )
    if values.dtype == pl.Int64:
        microseconds = values // 1000 if unit == "nanoseconds" else values * (10**6 // ticks_per_second)
    else:
        microseconds = (values * (1e6 / ticks_per_second)).round().cast(pl.Int64)
    return convert_to_utc(microseconds.cast(_DATETIME), timezone, is_utc=True)
