"""Converts wall-clock times to UTC, and reads and describes time zones and UTC offsets."""

import re

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_HOUR, InputError, quote_value
from oddgraph.graph import convert_local_to_utc
from oddgraph.io.parsing import aliases

_OFFSET_PATTERN = re.compile(r"([-+−])(\d\d):?(\d\d)?$")
_MAX_OFFSET_LENGTH = len("+01:00")


def normalise_timezone(timezone: str) -> str:
    """Return the IANA name of the option `timezone`, or raise an error if there is no such zone."""
    try:
        name = get_timezone(pl.Series(dtype=pl.Datetime).dt.replace_time_zone(str(timezone)))
    except pl.exceptions.PolarsError:
        name = None
    if name is None:
        raise InputError(f"There is no time zone {quote_value(timezone)}. Use a name such as Europe/Berlin or UTC.")
    return name


def get_timezone(column: pl.Series) -> str | None:
    """Return the zone in the dtype of `column`, if it has one."""
    return column.dtype.time_zone if isinstance(column.dtype, pl.Datetime) else None


def strip_timezone(column: pl.Series) -> pl.Series:
    """Return a `column` that has a zone as its wall-clock times, and any other column unchanged."""
    return column.dt.replace_time_zone(None) if get_timezone(column) else column


def convert_to_utc(times: pl.Series, timezone: str | None, is_utc: bool = False) -> pl.Series:
    """Convert the naive `times` from `timezone`, if any.

    If `is_utc`, or the column's name ends in UTC, only a column of dates is converted, so that each keeps its date.
    """
    is_utc = is_utc or aliases.has_keyword(times.name, "utc")
    if timezone is None or (is_utc and not _has_only_dates(times)):
        return times
    return convert_local_to_utc(times, timezone)


def _has_only_dates(times: pl.Series) -> bool:
    """Return whether `times` are all midnights. One distinct value is too few to show that they are dates."""
    return (times == times.dt.truncate("1d")).all() and times.min() != times.max()


def parse_utc_offsets(text: pl.Series) -> np.ndarray:
    """Return the offset at the end of each cell of `text` as int32 seconds east of UTC, or 0 if it has none."""
    suffixes = text.str.tail(_MAX_OFFSET_LENGTH).fill_null("")
    offsets = {suffix: _parse_utc_offset(suffix) for suffix in suffixes.unique()}
    if len(distinct_offsets := set(offsets.values())) == 1:
        return np.full(len(text), distinct_offsets.pop(), np.int32)
    return suffixes.replace_strict(offsets, return_dtype=pl.Int32).to_numpy()


def _parse_utc_offset(text: str) -> int:
    if (match := _OFFSET_PATTERN.search(text)) is None:
        return 0
    return (1 if match[1] == "+" else -1) * (int(match[2]) * SECONDS_PER_HOUR + int(match[3] or 0) * 60)


def format_utc_offset(seconds: int) -> str:
    """Return `seconds` east of UTC as text such as +05:30."""
    hours, minutes = divmod(abs(seconds) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"
