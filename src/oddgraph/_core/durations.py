"""Units of time: durations as users write them, and the unit of numeric timestamps."""

import re
from datetime import timedelta
from typing import Any

from oddgraph._core.errors import InputError

SECONDS_PER_UNIT = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400}  # ascending
SECONDS_PER_HOUR, SECONDS_PER_DAY = SECONDS_PER_UNIT["hour"], SECONDS_PER_UNIT["day"]
EPOCH_SECONDS_RANGE = (3e8, 4.2e9)  # the years 1979 to 2103
EPOCH_TICKS_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}

_UNIT_SPELLINGS = {
    0.001: "ms millisecond milliseconds",
    1: "s sec secs second seconds",
    SECONDS_PER_UNIT["minute"]: "m min mins minute minutes",
    SECONDS_PER_HOUR: "h hr hrs hour hours",
    SECONDS_PER_DAY: "d day days",
    7 * SECONDS_PER_DAY: "w wk week weeks",
}
_SECONDS_BY_SPELLING = {unit: seconds for seconds, units in _UNIT_SPELLINGS.items() for unit in units.split()}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_COMPONENT = re.compile(rf"({_NUMBER})\s*([a-z]+)")
_COMPONENT_LIST = re.compile(rf"(?:{_NUMBER}\s*[a-z]+[\s,]*)+")
_ISO_8601 = re.compile(rf"p((?:{_NUMBER}[wd])*)(?:t((?:{_NUMBER}[hms])+))?")


def parse_duration(text: str) -> float:
    """Return the seconds in "7d", "1h30m", "2 weeks" or ISO 8601's "P7D". Months and years are rejected."""
    normalised = text.strip().lower()
    if iso_match := _ISO_8601.fullmatch(normalised):
        normalised = iso_match[1] + (iso_match[2] or "")
    components = _COMPONENT.findall(normalised) if _COMPONENT_LIST.fullmatch(normalised) else []
    might_be_months = not iso_match and re.search(r"[0-9\s]M\b", text)
    if not components or might_be_months or any(unit not in _SECONDS_BY_SPELLING for _, unit in components):
        raise InputError(f"Cannot read {text!r} as a length of time. Write a number and s, m, h, d or w, as in 7d.")
    return sum(float(count) * _SECONDS_BY_SPELLING[unit] for count, unit in components)


def normalise_duration(duration: Any) -> tuple[Any, float | None]:
    """Return `duration`, with a timedelta64 converted to a timedelta, and its value if it is a plain number."""
    import numpy as np

    if isinstance(duration, np.timedelta64):
        duration = timedelta(seconds=float(duration / np.timedelta64(1, "s")))
    try:
        return duration, float(duration)
    except (TypeError, ValueError):
        return duration, None


def convert_to_seconds(duration: object) -> float:
    """Return the seconds in a timedelta, or in text that `parse_duration` accepts."""
    return duration.total_seconds() if isinstance(duration, timedelta) else parse_duration(str(duration))


def detect_epoch_unit(minimum: float, maximum: float) -> str | None:
    """Return the key of `EPOCH_TICKS_PER_SECOND` that puts both timestamps in `EPOCH_SECONDS_RANGE`, or None."""
    earliest, latest = EPOCH_SECONDS_RANGE
    units = EPOCH_TICKS_PER_SECOND.items()
    return next((unit for unit, ticks in units if earliest <= minimum / ticks and maximum / ticks < latest), None)
