"""Expands a list, a directory or a glob pattern to files, and concatenates their tables by column name."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names
from oddgraph.io.base import EmptyTableError, ParseContext, Table, make_empty_table_error, validate_row_count
from oddgraph.io.formats import wallets, zeek
from oddgraph.io.formats.registry import TableFormat, get_format, load_table
from oddgraph.io.parsing import aliases, layout
from oddgraph.io.schema.dtypes import cast_to_text, normalise_dtype
from oddgraph.io.uniform_files import format_file_set, read_uniform_files

_METADATA_PREFIXES = (".", "_", "~$")  # hidden files, Spark's _SUCCESS and _temporary, and Excel's lock files
_DOCUMENT_NAME = re.compile(r"(?:readme|licen[cs]e)(?:\..*)?|.*\.(?:md|png|jpe?g|db|crc|ini|py|ipynb)", re.IGNORECASE)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def list_files(source: Any) -> list[Path]:
    """Return the distinct files of `source`: a path, a directory, a glob pattern or a list of them. [] for a frame."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        return []
    paths_by_target: dict[str, Path] = {}
    for entry in entries:
        for path in _expand_path(Path(os.path.expanduser(entry))):
            paths_by_target.setdefault(os.path.realpath(path), path)
    return list(paths_by_target.values())


def _expand_path(path: Path) -> list[Path]:
    """Return the files of `path` in natural order. An existing path is never treated as a pattern."""
    if os.path.isdir(path):
        paths = [match for match in path.rglob("*") if not any(map(_is_metadata, match.relative_to(path).parts))]
        if not (paths := [match for match in paths if match.is_file()]):
            raise InputError(f"The directory {str(path)!r} has no file to read. Check its name.")
    elif os.path.exists(path):
        return [path]
    elif not glob.has_magic(str(path)):
        raise InputError(f"There is no file {str(path)!r}. Check its name and directory.")
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))
        paths = [file for match in matches if not _is_metadata(match.name) for file in _expand_path(match)]
        if not paths:
            raise InputError(f"There is no file that matches {str(path)!r}. Check the pattern and its directory.")
    return sorted(paths, key=lambda match: [re.sub(r"\d+", lambda run: run[0].zfill(20), part) for part in match.parts])


def _is_metadata(name: str) -> bool:
    return name.startswith(_METADATA_PREFIXES) and "=" not in name


def load_source(source: Any, description: str, context: ParseContext, other_files: Collection[Path] = ()) -> Table:
    """Read one table from `source`, which may be several files. `other_files` are inputs that are not part of it."""
    table = _load_rows(source, description, context, other_files)
    if context.edge_table is None:
        wallets.apply_wallet_conventions(table, context)
    return table


def _load_rows(source: Any, description: str, context: ParseContext, other_files: Collection[Path]) -> Table:
    paths = list_files(source)
    if not paths:
        if isinstance(source, list | tuple) and not source:
            raise InputError(f"The list of files for {description} is empty. Name at least one.")
        return load_table(source, description, context)
    named_paths = [
        Path(os.path.expanduser(entry)) for entry in (source if isinstance(source, list | tuple) else [source])
    ]
    if paths == named_paths and len(paths) == 1:
        return load_table(paths[0], description, context)
    root = Path(
        os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in [*paths, *named_paths]])
    )
    names_by_path = {path: os.path.relpath(path, root) for path in paths}
    table_paths = _select_table_files(paths, named_paths, other_files)
    table = read_uniform_files(table_paths, [names_by_path[path] for path in table_paths], context)
    if table is None:
        tables = []
        for path in table_paths:
            with suppress(EmptyTableError):
                tables.append(replace(load_table(path, description, context), source_name=names_by_path[path]))
        if not tables:
            raise make_empty_table_error(format_names(map(str, named_paths), 3))
        table = concatenate_tables(tables)
    _add_partition_keys(table)
    read_names = set(table.file_names or [table.source_name])
    if skipped_names := [name for name in names_by_path.values() if name not in read_names]:
        count = format_count(len(skipped_names), "file")
        table.notes.append(f"left out {count} without rows of this table: {format_names(skipped_names, 4)}")
    return table


def _select_table_files(paths: Sequence[Path], named_paths: Sequence[Path], other_files: Iterable[Path]) -> list[Path]:
    """Return the `paths` that hold a part of the table: the `named_paths`, and those whose names do not exclude it."""
    other_targets, requested_paths = {path.resolve() for path in other_files}, set(named_paths)
    excluded_paths = zeek.find_protocol_logs(paths) | {path for path in paths if not _may_hold_table(path)}
    return [
        path
        for path in paths
        if (path in requested_paths or path not in excluded_paths)
        and not (other_targets and path.resolve() in other_targets)
    ]


def _may_hold_table(path: Path) -> bool:
    return isinstance(get_format(path), TableFormat) and not _DOCUMENT_NAME.fullmatch(path.name)


def _add_partition_keys(table: Table) -> None:
    """Add a column for each key of the directories named ``key=value``, unless the files have that column."""
    records = [_parse_partition_keys(name) for name in table.file_names or [table.source_name]]
    keys = dict.fromkeys(key for record in records for key in record if key not in table.columns)
    for key in keys:
        values = pl.Series(key, [record.get(key) for record in records], pl.String)
        file_indices = np.zeros(table.height, np.int32) if table.file_indices is None else table.file_indices
        table.columns[key] = values.gather(file_indices)
    table.partition_names = tuple(keys)


def _parse_partition_keys(file_name: str) -> dict[str, str | None]:
    parts = (part.partition("=") for part in Path(file_name).parent.parts)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, separator, value in parts
        if key and separator
    }


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Return the rows of `tables` in order. Names match without case or punctuation, and an absent column is null."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table in tables:
        if table.has_header != first.has_header:
            named, unnamed = (first, table) if first.has_header else (table, first)
            raise InputError(
                f"{named.source_name} has a header and {unnamed.source_name} has none, so their columns cannot be "
                "matched by name. Add the header, or leave that file out."
            )
    heights, file_names = [table.height for table in tables], tuple(table.source_name for table in tables)
    source_name = format_file_set(file_names)
    validate_row_count(sum(heights), source_name)
    parts_by_name = _match_columns(tables)
    names_by_note: dict[str, list[str]] = {}
    for table in tables:
        for note in table.notes:
            names_by_note.setdefault(note, []).append(table.source_name)
    notes = [
        f"{note} in {'each file' if len(names) == len(tables) else format_names(names, 2)}"
        for note, names in names_by_note.items()
    ]
    if partial_names := [name for name, parts in parts_by_name.items() if len(parts) < len(tables)]:
        notes.append(f"only some files have {format_names(partial_names)}")
    line_numbers = [
        np.arange(1, table.height + 1) if table.line_numbers is None else table.line_numbers for table in tables
    ]
    separators = [table.separator for table in tables if table.separator]
    return replace(
        first,
        columns={name: _concatenate_column(name, parts, heights) for name, parts in parts_by_name.items()},
        source_name=source_name,
        line_numbers=np.concatenate(line_numbers),
        line_unit="record" if first.line_numbers is None else first.line_unit,
        separator=max(separators, key=";".__eq__, default=None),
        notes=notes,
        partial_names=tuple(partial_names),
        file_names=file_names,
        file_indices=np.repeat(np.arange(len(tables), dtype=np.int32), heights),
        undirected=_merge_declarations(tables, "undirected"),
        bipartite=_merge_declarations(tables, "bipartite"),
    )


def _match_columns(tables: Sequence[Table]) -> dict[str, dict[int, pl.Series]]:
    """Return the columns of `tables` by their first spelling, and then by the index of their table."""
    parts_by_name: dict[str, dict[int, pl.Series]] = {}
    names_by_key: dict[str, str] = {}
    for index, table in enumerate(tables):
        for name, column in table.columns.items():
            spelling = names_by_key.setdefault(aliases.make_key(name) or name, name)
            is_distinct = name in parts_by_name or spelling in table.columns or index in parts_by_name.get(spelling, ())
            parts_by_name.setdefault(name if is_distinct else spelling, {})[index] = column
    return parts_by_name


def _concatenate_column(name: str, parts: dict[int, pl.Series], heights: Sequence[int]) -> pl.Series:
    """Concatenate `parts` in their common dtype, which is text unless all are numeric or have one dtype."""
    parts = {index: part for index, part in parts.items() if part.count()} or dict([next(iter(parts.items()))])
    if len({part.dtype for part in parts.values()}) > 1:
        if all(normalise_dtype(part.head(0)).dtype.is_numeric() for part in parts.values()):
            parts = {index: normalise_dtype(part) for index, part in parts.items()}
        if {part.dtype for part in parts.values()} == {pl.Int64, pl.Float64}:
            parts = {index: part.cast(pl.Float64) for index, part in parts.items()}
    if len({part.dtype for part in parts.values()}) > 1:  # The text of a zoned time keeps its UTC offset.
        parts = {
            index: cast_to_text(part) if part.dtype.is_numeric() else part.cast(pl.String)
            for index, part in parts.items()
        }
    template = next(iter(parts.values()))
    filled_parts = [parts[index] if index in parts else template.clear(height) for index, height in enumerate(heights)]
    return pl.concat(filled_parts).alias(name)


def _merge_declarations(tables: Iterable[Table], field_name: str) -> bool | None:
    """Return the value of `field_name` that the tables declare. They must not contradict each other."""
    names_by_value = {getattr(table, field_name): table.source_name for table in tables}
    if True in names_by_value and False in names_by_value:
        raise InputError(
            f"{names_by_value[True]} is {field_name} and {names_by_value[False]} is not. Read them separately."
        )
    return next((value for value in names_by_value if value is not None), None)


def drop_footer_rows(table: Table, id_names: Sequence[str], endpoint_ids: pl.Series | None = None) -> None:
    """Apply `layout.drop_footer_rows` to each file of `table`, and reject a file that has none of its IDs."""
    if table.file_indices is None or table.line_numbers is None:
        layout.drop_footer_rows(table, id_names, endpoint_ids)
        return
    offsets = table.file_indices.searchsorted(np.arange(len(table.file_names) + 1, dtype=np.int32)).tolist()
    footer_rows: list[int] = []
    for file_name, start, stop in zip(table.file_names, offsets, offsets[1:], strict=False):
        if start == stop:
            continue
        if missing_names := [name for name in id_names if not table.columns[name][start:stop].count()]:
            raise InputError(
                f"{file_name} has no IDs in {format_names(missing_names)}, unlike the other files. "
                "Give its columns the same names, or leave it out."
            )
        if layout.may_have_footer(table):
            columns = {name: column[start:stop] for name, column in table.columns.items()}
            part = Table(columns, file_name, table.line_numbers[start:stop], table.line_unit)
            layout.drop_footer_rows(part, id_names, endpoint_ids)
            footer_rows += range(start + part.height, stop)
    if footer_rows:
        table.notes.append(f"skipped {format_count(len(footer_rows), 'line')} of totals or footer")
        table.drop_rows(np.array(footer_rows))
