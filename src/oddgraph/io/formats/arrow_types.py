"""Converts the Arrow and Parquet types that polars has no dtype for: UUIDs, other binary IDs, and fixed UTC offsets."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from oddgraph.io.parsing.timezones import get_timezone, parse_utc_offsets

OFFSET_PATTERN = r"[+-][0-9]{2}:[0-9]{2}"
_ZONE_CHECK_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_UUID_BYTES = 16
_MAX_ID_BYTES = 64


@contextmanager
def allow_offset_zones(schema_text: str) -> Iterator[None]:
    """Let polars load a zone such as +05:30 if `schema_text` has one. Its only switch is an environment variable."""
    is_required = re.search(OFFSET_PATTERN, schema_text) and _ZONE_CHECK_VARIABLE not in os.environ
    if is_required:
        os.environ[_ZONE_CHECK_VARIABLE] = "1"
    try:
        yield
    finally:
        if is_required:
            os.environ.pop(_ZONE_CHECK_VARIABLE, None)


def convert_arrow_type(column: pl.Series) -> pl.Series:
    """Return binary IDs, UUID objects and times at a fixed offset as text, and any other `column` unchanged."""
    if column.dtype == pl.Binary:
        return _decode_binary(column)
    if column.dtype == pl.Object and all(isinstance(value, uuid.UUID | None) for value in column):
        return pl.Series(column.name, [value and str(value) for value in column], pl.String)
    if (zone := get_timezone(column)) and re.fullmatch(OFFSET_PATTERN, zone):
        utc_times = column.to_physical().cast(pl.Datetime(getattr(column.dtype, "time_unit", "us")))
        offset = pl.duration(seconds=int(parse_utc_offsets(pl.Series([zone]))[0]))
        return pl.select((pl.lit(utc_times) + offset).cast(pl.String) + zone).to_series().alias(column.name)
    return column


def _decode_binary(column: pl.Series) -> pl.Series:
    """Return `column` as UTF-8 text if it is printable, or else in hexadecimal if its values have one short length."""
    try:
        if not (text := column.cast(pl.String)).str.contains(r"[\x00-\x08\x0e-\x1f]").any():
            return text
    except pl.exceptions.PolarsError:
        pass
    sizes = column.bin.size().drop_nulls().unique().to_list()
    if sizes == [_UUID_BYTES]:
        return column.bin.encode("hex").str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    if len(sizes) == 1 and sizes[0] <= _MAX_ID_BYTES:
        return ("0x" + column.bin.encode("hex")).alias(column.name)
    return column
