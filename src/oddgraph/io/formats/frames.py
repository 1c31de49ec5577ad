"""Reads tables whose columns have dtypes: data frames, dicts of columns, lists of records, Parquet and JSON."""

import base64
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, quote_value
from oddgraph._core.resources import require_memory
from oddgraph.io.base import (
    BYTES_PER_CELL,
    MEMORY_HINT,
    ParseContext,
    Table,
    make_empty_table_error,
    summarise_error,
    translate_parser_errors,
    validate_column_count,
    validate_row_count,
)
from oddgraph.io.formats.arrow_types import allow_offset_zones, convert_arrow_type
from oddgraph.io.formats.declarations import declare_categories, find_numeric_text_columns
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.timezones import format_utc_offset

Record = Mapping[Any, Any]
PARQUET_SUFFIXES = (".parquet", ".pq")
_KEY_PATTERN = re.compile(rb'"([^"\\]{1,200})"\s*:')
_MAX_UNCHECKED_KEYS = 200
_SAMPLE_BYTES = 1 << 18


def convert_frame(frame: Any, source_name: str) -> Table:
    """Convert a polars, pandas or Arrow table, or a dict of columns. Structs are flattened; lists are dropped."""
    pandas, pandas_index = sys.modules.get("pandas"), None
    try:
        if pandas is not None and isinstance(frame, pandas.DataFrame):
            columns: Iterable[pl.Series] = list(_convert_pandas_columns(frame))
            if frame.index.name is None and frame.index.dtype.kind in "iu":
                pandas_index = pl.Series(frame.index.to_numpy())
        elif pandas is not None and isinstance(frame, pandas.Series):
            raise InputError(
                f"{source_name} cannot be a Series. Pass its to_dict() or reset_index(), or a list of IDs."
            )
        elif isinstance(frame, pl.LazyFrame):
            return convert_frame(frame.collect(), source_name)
        elif isinstance(frame, pl.DataFrame | dict) or hasattr(frame, "__arrow_c_stream__"):
            with allow_offset_zones("" if isinstance(frame, pl.DataFrame) else str(getattr(frame, "schema", ""))):
                columns = list(map(convert_arrow_type, _flatten_structs(pl.DataFrame(frame, strict=False))))
        else:
            raise InputError(
                f"{source_name} must be a path or a data frame, not {type(frame).__name__}. "
                "For a matrix or a graph, use Graph.from_scipy, from_networkx or from_pyg."
            )
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise InputError(f"Cannot read {source_name}: {summarise_error(error)}.") from error
    return replace(_build_table(_flatten_structs(columns), source_name), pandas_index=pandas_index)


def convert_records(
    source_name: str, id_columns: Iterable[pl.Series], records: Sequence[Record], excluded_keys: Collection[Any] = ()
) -> Table:
    """Build a table of `id_columns` followed by a column for each key of `records`, except `excluded_keys`."""
    keys = [key for key in dict.fromkeys(key for record in records for key in record) if key not in excluded_keys]
    columns = (_convert_values(str(key), [record.get(key) for record in records]) for key in keys)
    return _build_table([*id_columns, *columns], source_name)


def _build_table(columns: Iterable[pl.Series], source_name: str) -> Table:
    """Build a table of those `columns` whose cells are scalars, with a note on the others."""
    table = Table.from_columns(columns, source_name)
    validate_row_count(table.height, source_name)
    if dropped_names := [
        name
        for name, column in table.columns.items()
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary)
    ]:
        pairs = aliases.find_endpoint_pairs(table.columns)
        table.columns = {name: column for name, column in table.columns.items() if name not in dropped_names}
        if pairs and len(table.columns) == 2 and not aliases.find_endpoint_pairs(table.columns):
            raise InputError(  # The two remaining columns would become the endpoints by position.
                f"{source_name}: {' and '.join(map(quote_value, pairs[0]))} must hold one ID in each cell, not lists, "
                "bytes or objects. Give each edge a row of its own, with its IDs as text."
            )
        table.notes.append(f"left out {format_names(dropped_names)}, whose cells are lists, bytes or objects")
    return table


def _convert_values(name: str, values: list[Any]) -> pl.Series:
    """Return floats and Booleans with their dtype, and other scalars as text, whose dtype is inferred later."""
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(value_type, list | tuple | set | dict | np.ndarray) for value_type in types):
        return pl.Series(name, [None] * len(values), pl.List(pl.Null))
    if types <= {float} or types == {bool}:
        return pl.Series(name, values)
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _flatten_structs(columns: Iterable[pl.Series]) -> Iterator[pl.Series]:
    for column in columns:
        if column.dtype == pl.Struct:
            yield from _flatten_structs(field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest())
        else:
            yield column


def _convert_pandas_columns(frame: Any) -> Iterator[pl.Series]:
    """Convert each column. `polars.from_pandas` needs pyarrow, drops an index of IDs, and rejects mixed types."""
    if any(frame.index.names) or frame.index.dtype.kind in "OM":
        frame = frame.reset_index(allow_duplicates=True)
    for name, column in frame.items():
        if getattr(column.dtype, "tz", None) is not None:
            yield _convert_zoned_pandas_column(column).alias(str(name))
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufmM":
            values = column.to_numpy()
            is_in_seconds = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "s"
            yield pl.Series(str(name), values.astype(f"{values.dtype.kind}8[us]") if is_in_seconds else values)
        elif column.dtype.kind == "f":  # Python floats would lose the precision that the dtype declares.
            yield pl.Series(str(name), column.to_numpy(na_value=np.nan), nan_to_null=True)
        else:
            cells = column if column.dtype.kind in "biu" else column.astype("string")
            series = pl.Series(str(name), cells.to_numpy(object, na_value=None).tolist())
            yield series.cast(pl.String).cast(pl.Categorical) if column.dtype.name == "category" else series


def _convert_zoned_pandas_column(column: Any) -> pl.Series:
    """Return `column` with its IANA zone or, if its zone has no such name, as text with UTC offsets."""
    utc_times, local_times = (
        pl.Series(times.to_numpy().astype("datetime64[us]"))
        for times in (column.dt.tz_convert(None), column.dt.tz_localize(None))
    )
    offsets = (local_times - utc_times).dt.total_seconds()
    timezone = getattr(column.dt.tz, "key", None) or getattr(column.dt.tz, "zone", None)  # zoneinfo or pytz
    if timezone or not (offsets != 0).any():
        return utc_times.dt.replace_time_zone("UTC").dt.convert_time_zone(timezone or "UTC")
    suffixes = {offset: format_utc_offset(offset) for offset in offsets.drop_nulls().unique()}
    return local_times.cast(pl.String) + offsets.replace_strict(suffixes, default=None)


def read_parquet(path: Path, context: ParseContext) -> Table:
    """Read `path`, after checking from its metadata that it fits in memory."""
    return read_parquet_files([path], path.name)


def read_parquet_files(paths: list[Path], source_name: str, path_column_name: str | None = None) -> Table:
    """Read `paths`, which must have one schema. A column `path_column_name` holds the path of each row."""
    with translate_parser_errors(paths[0], "Parquet"), allow_offset_zones(_read_arrow_schema(paths[0])):
        scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=path_column_name)
        cell_count = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        require_memory(cell_count * BYTES_PER_CELL, f"Reading {source_name}", MEMORY_HINT)
        return convert_frame(scan.collect(), source_name)


def _read_arrow_schema(path: Path) -> str:
    """Return the serialised Arrow schema in the metadata of `path`, in which time zones are plain text."""
    with path.open("rb") as file:
        return base64.b64decode(pl.read_parquet_metadata(file).get("ARROW:schema", "")).decode("latin-1")


def parse_json_records(text: bytes, path: Path) -> Table:
    """Parse `text`, the UTF-8 content of `path`, to a table with a row for each record."""
    if not text.strip():
        raise make_empty_table_error(path.name)
    if b"NaN" in text:  # Python writes NaN for a missing number, which is not valid JSON.
        text = re.sub(rb'("(?:[^"\\]|\\.)*")|\bNaN\b', lambda match: match[1] or b"null", text)
    _validate_key_count(text, path.name)
    is_array = text[:100].lstrip().startswith(b"[")
    with translate_parser_errors(path, "JSON with a record for each row"):
        try:
            frame = (pl.read_json if is_array else pl.read_ndjson)(io.BytesIO(text), infer_schema_length=None)
        except pl.exceptions.PolarsError:  # polars does not report the line.
            for line_number, line in enumerate([] if is_array else text.splitlines(), 1):
                if line.strip() and not _is_json_object(line):
                    raise InputError(
                        f"{path.name}, line {line_number}: {quote_value(line.decode())} is not a whole JSON record. "
                        "Write one record on each line."
                    ) from None
            raise
    table = convert_frame(frame, path.name)
    # polars also returns text for a key that holds both numbers and strings, such as 12 and "n/a".
    names = find_numeric_text_columns(table, table.columns)
    declare_categories(table, [name for name in names if not _has_json_number(text, name)])
    return replace(table, line_unit="record", line_numbers=np.arange(1, table.height + 1))


def _has_json_number(text: bytes, column_name: str) -> bool:
    """Return whether the key of `column_name`, which may be a path such as ``tcp.flags``, has an unquoted number."""
    key = re.escape(column_name.rpartition(".")[2].encode())
    return any(text[match.start() - 1] in b'".' for match in re.finditer(key + rb'"\s*:\s*-?[0-9]', text))


def _validate_key_count(text: bytes, source_name: str) -> None:
    """Check the size of the table. Each key becomes a column, so keys such as IP addresses can exhaust memory."""
    if len(set(_KEY_PATTERN.findall(text, 0, _SAMPLE_BYTES))) > _MAX_UNCHECKED_KEYS:
        key_counts = Counter(_KEY_PATTERN.findall(text))
        validate_column_count(len(key_counts), source_name)
        required_bytes = len(key_counts) * max(key_counts.values()) * BYTES_PER_CELL
        require_memory(
            required_bytes, f"Reading the {len(key_counts):,} keys of {source_name}", "Keep only those needed."
        )


def _is_json_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
