"""Shared by the planters of transfers and of connections: the ground truth, the host's clock and the merge of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, InputError


@dataclass(frozen=True)
class PlantedCase:
    """The ground truth of one planted case."""

    typology: str
    accounts: tuple[str, ...]  # account IDs or IP addresses
    rows: tuple[int, ...]  # ascending 0-based row indices into the table that contains the case
    has_background_traffic: bool  # whether the case was planted on nodes that also have rows outside it


class HostClock:
    """Converts offsets in seconds to times with the data type, resolution and daily profile of a host's time column.

    An integer column counts steps of one day, and a float column counts seconds.

    Attributes:
        seconds: The host's times in ascending order, in seconds.
        resolution_seconds: The greatest common divisor of the intervals between them, or 0 if they have fractions.
    """

    def __init__(self, times: pl.Series) -> None:
        self.dtype = times.dtype
        self.unit_seconds = 1.0 if self.dtype.is_float() else SECONDS_PER_DAY
        if self.dtype == pl.Datetime:
            self.seconds = np.sort(times.dt.epoch("us").to_numpy() / 1e6)
        else:
            self.seconds = np.sort(times.to_physical().to_numpy() * float(self.unit_seconds))
        self.span_seconds = float(self.seconds[-1] - self.seconds[0])
        has_fractions = (self.seconds % 1).any()
        self.resolution_seconds = 0 if has_fractions else int(np.gcd.reduce(np.diff(self.seconds).astype(np.int64)))
        self.time_of_day_quantiles = np.quantile(self.seconds % SECONDS_PER_DAY, np.linspace(0, 1, 241))

    def sample_times(self, offsets: np.ndarray, rng: np.random.Generator, *, follows_profile: bool) -> pl.Series:
        """Return `offsets` as times, in the same order, after a start that is sampled from the host's times.

        Offsets that exceed 90% of the host's span are scaled down. With `follows_profile`, the intervals lengthen in
        the host's quiet hours and shorten in its busy hours.
        """
        offsets = offsets - offsets.min()
        offsets = offsets * min(1, 0.9 * self.span_seconds / max(offsets.max(), 1))
        start_count = np.searchsorted(self.seconds, self.seconds[-1] - offsets.max(), side="right")
        start = self.seconds[rng.integers(start_count)] + rng.uniform(0, self.resolution_seconds or 1)
        if follows_profile and self.resolution_seconds < SECONDS_PER_DAY:
            uniform_quantiles = np.linspace(0, SECONDS_PER_DAY, len(self.time_of_day_quantiles))
            uniform_start = _map_time_of_day(np.array([start]), self.time_of_day_quantiles, uniform_quantiles)
            seconds = _map_time_of_day(uniform_start + offsets, uniform_quantiles, self.time_of_day_quantiles)
        else:
            seconds = start + offsets
        seconds = seconds.clip(self.seconds[0], self.seconds[-1])
        if self.resolution_seconds:
            seconds -= (seconds - self.seconds[0]) % self.resolution_seconds
        if isinstance(self.dtype, pl.Datetime):
            microseconds = pl.Series((seconds * 1e6).round().astype(np.int64))
            return microseconds.cast(pl.Datetime("us", self.dtype.time_zone)).cast(self.dtype)
        values = (seconds / self.unit_seconds).round(6)
        return pl.Series(values if self.dtype.is_float() else values.round().astype(np.int64)).cast(self.dtype)


def _map_time_of_day(seconds: np.ndarray, old_quantiles: np.ndarray, new_quantiles: np.ndarray) -> np.ndarray:
    day, time_of_day = np.divmod(seconds, SECONDS_PER_DAY)
    return day * SECONDS_PER_DAY + np.interp(time_of_day, old_quantiles, new_quantiles)


def merge_rows(
    host: pl.DataFrame, case_tables: Sequence[pl.DataFrame], time_column: str, rng: np.random.Generator
) -> tuple[pl.DataFrame, list[tuple[int, ...]]]:
    """Return all rows sorted by `time_column`, with ties in random order, and the row indices of each case table."""
    table = pl.concat([*(case.select(host.columns).cast(host.schema) for case in case_tables), host])
    order = np.lexsort((rng.random(table.height), table[time_column].to_physical().to_numpy()))
    case_rows = np.split(np.argsort(order), np.cumsum([case.height for case in case_tables], dtype=int))[:-1]
    return table[order], [tuple(sorted(rows.tolist())) for rows in case_rows]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def validate_typologies(typologies: Sequence[str], valid_names: Sequence[str]) -> None:
    """Raise InputError unless `typologies` is a non-empty sequence of `valid_names`."""
    if not typologies or not set(typologies) <= set(valid_names):
        raise InputError(f"`typologies` must be a list of names from {', '.join(valid_names)}; got {typologies!r}.")
