"""Converts dates between instants, which measure elapsed time, and the user's wall clock, which has the calendar."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta, timezone
from functools import partial

import polars as pl

from oddgraph._core import SECONDS_PER_DAY
from oddgraph.graph import Graph, convert_local_to_utc
from oddgraph.query.cypher import values
from oddgraph.query.cypher.values import DATE, NUMBER, Value

_MICROSECONDS_PER_DAY = SECONDS_PER_DAY * 10**6
_MAX_MICROSECONDS = 8000 * 365 * _MICROSECONDS_PER_DAY  # from 1970; keeps a date within the range of a zone lookup


@dataclass(frozen=True)
class WallClock:
    """The wall clock of `graph`. A conversion that uses a time zone adds a note to the ordered set `notes`."""

    graph: Graph
    notes: dict[str, None]

    def convert_to_local(self, date: Value) -> Value:
        graph = self.graph
        if date.is_local or not graph.is_converted_to_utc(date.date_column_name):
            return replace(date, is_local=True)
        local = self._shift_date(date, lambda column: graph.to_local_time(column.alias(date.date_column_name)))
        return replace(local, is_local=True)

    def truncate_to_day(self, date: Value) -> Value:
        """Return the wall-clock midnight that starts the day of `date`."""
        date, day = self.convert_to_local(date), values.make_constant(_MICROSECONDS_PER_DAY, "a day")
        time_of_day = values.apply_operator("floored %", NUMBER, date.label, date, day)
        midnight = values.apply_operator("-", DATE, date.label, date, time_of_day)
        return replace(midnight, is_date_only=True, is_local=True)

    def align_dates(self, left: Value, right: Value) -> tuple[Value, Value]:
        """Return the operands of a comparison as two days, as two wall-clock times, or as two instants."""
        left, right = values.convert_value(left, DATE), values.convert_value(right, DATE)
        if left.is_date_only != right.is_date_only:  # time <= '2024-01-31' includes all of that day.
            return self.truncate_to_day(left), self.truncate_to_day(right)
        if left.is_local != right.is_local:
            return self.convert_to_local(left), self.convert_to_local(right)
        return left, right

    def align_for_difference(self, left: Value, right: Value) -> tuple[Value, Value]:
        """Return two dates whose difference is the elapsed time, unless both are wall-clock times, such as two days."""
        if left.is_local == right.is_local:
            return left, right
        if self.graph.timezone is None:  # The wall-clock time is taken at the UTC offset of the instant.
            return self.convert_to_local(left), self.convert_to_local(right)
        left, right = (
            self._shift_date(date, partial(convert_local_to_utc, timezone=self.graph.timezone))
            if date.is_local
            else date
            for date in (left, right)
        )
        return left, right

    def _format_zone(self) -> str:
        if self.graph.timezone is not None:
            return self.graph.timezone
        offsets = self.graph.utc_offsets
        assert offsets is not None
        first, last = (timezone(timedelta(seconds=int(offset))) for offset in (offsets.min(), offsets.max()))
        return f"{first}" if first == last else f"each row's own zone, from {first} to {last}"

    def _shift_date(self, date: Value, convert: Callable[[pl.Series], pl.Series]) -> Value:
        """Return `date` plus the UTC offset that `convert` adds to a Datetime column."""
        self.notes.setdefault(f"Conditions read dates and times of day in {self._format_zone()}.")
        column = date.require_column()
        clipped = column.clip(-_MAX_MICROSECONDS, _MAX_MICROSECONDS).cast(pl.Int64)
        return replace(date, column=column + (convert(clipped.cast(pl.Datetime("us"))).dt.epoch("us") - clipped))
