"""Dispatches a path to the reader of its format, by suffix. Any unknown suffix is read as text."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from oddgraph._core import InputError, InsufficientMemoryError, format_option, quote_value, require_unforked_process
from oddgraph.io.base import (
    MEMORY_HINT,
    GraphMatrices,
    GraphTables,
    ParseContext,
    ReadOptions,
    Table,
    make_empty_table_error,
)
from oddgraph.io.formats import (
    delimited,
    excel,
    features,
    frames,
    gephi,
    konect,
    neo4j,
    vpc,
    w3c,
    zeek,
)
from oddgraph.io.formats.blocks import read_text_blocks


class TableFormat(NamedTuple):
    """A format whose files hold an edge table, a node table or a list."""

    read: Callable[[Path, ParseContext], Table]
    has_sheets: bool = False


class GraphFormat(NamedTuple):
    """A format whose files hold a whole graph."""

    read: Callable[[Path, ReadOptions], GraphTables | GraphMatrices]


def _import_on_call(module_name: str, function_name: str) -> Callable[..., Any]:
    """Return a reader of `oddgraph.io.formats` whose module is imported only for a file of its format."""
    return lambda *arguments: getattr(import_module(f"oddgraph.io.formats.{module_name}"), function_name)(*arguments)


FORMATS: dict[str, TableFormat | GraphFormat] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), TableFormat(excel.read_sheet, has_sheets=True)),
    **dict.fromkeys(frames.PARQUET_SUFFIXES, TableFormat(frames.read_parquet)),
    **dict.fromkeys(features.FEATURE_SUFFIXES, TableFormat(features.read_feature_table)),
    ".gal": GraphFormat(_import_on_call("gal", "read_gal")),
    ".graphml": GraphFormat(_import_on_call("graphs", "read_graphml")),
    ".gexf": GraphFormat(_import_on_call("networkx_files", "read_gexf")),
    ".gml": GraphFormat(_import_on_call("networkx_files", "read_gml")),
    ".net": GraphFormat(_import_on_call("pajek", "read_pajek")),
    ".graph": GraphFormat(_import_on_call("graphs", "read_labelled_graph")),
    ".mat": GraphFormat(_import_on_call("matrices", "read_mat")),
    ".mtx": GraphFormat(_import_on_call("matrices", "read_matrix_market")),
}
# The text formats that their first lines identify, whatever the suffix.
_PARSERS_BY_SIGNATURE = {
    zeek.SIGNATURE: zeek.parse_zeek_log,
    w3c.SIGNATURE: w3c.parse_w3c_log,
    konect.SIGNATURE: konect.parse_konect,
    vpc.SIGNATURE: vpc.parse_flow_log,
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(zip|bz2|xz|zst|7z|tar|pdf|pcap|np[yz]|pt|pkl|dot|html|xml|sqlite"
    r"|feather|arrow|gwt|dbf|dta|sav|rds|rdata)"
)


def resolve_path(source: Any) -> Path | None:
    """Return `source` as the path of an existing file, or None if it is neither a string nor a path."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        raise InputError(f"{quote_value(path)} is a directory. Name a file in it.")
    if not os.path.exists(path):
        raise InputError(f"There is no file {str(path)!r}. Check its name and directory.")
    return path


def get_format(path: Path) -> TableFormat | GraphFormat | None:
    """Return the format of `path`, ignoring ``.gz``, or None if its suffix belongs to a format that has no reader."""
    suffix = _get_suffix(path)
    return FORMATS.get(suffix, None if _UNSUPPORTED_SUFFIX.fullmatch(suffix) else TableFormat(_read_text))


def _get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def guard_reading() -> Iterator[None]:
    """Reject a forked process, and raise `InsufficientMemoryError` in place of a `MemoryError`."""
    require_unforked_process()
    try:
        yield
    except MemoryError as error:
        raise InsufficientMemoryError(f"Reading the input needs more memory than is free. {MEMORY_HINT}") from error


def validate_sheet_option(
    source_name: str, file_format: TableFormat | GraphFormat | None, context: ParseContext
) -> None:
    """Raise an error if `context` selects a sheet and `file_format` has none."""
    if context.sheet is not None and not (isinstance(file_format, TableFormat) and file_format.has_sheets):
        raise InputError(
            f"{format_option(str(context.sheet_option))} chooses a sheet of a workbook, and {source_name} is not one."
        )


def load_table(source: Any, description: str, context: ParseContext) -> Table:
    """Read a non-empty table from `source`, a path or a data frame. Messages call a data frame `description`."""
    path = resolve_path(source)
    file_format = None if path is None else get_format(path)
    validate_sheet_option(path.name if path else description, file_format, context)
    if path is None:
        table = frames.convert_frame(source, description)
    elif isinstance(file_format, TableFormat):
        table = file_format.read(path, context)
    else:
        raise InputError(f"Cannot read {path.name} as a table. Save it as CSV, Excel, Parquet or JSON Lines.")
    neo4j.apply_neo4j_conventions(table, context)
    gephi.apply_gephi_conventions(table)
    if not table.height:
        raise make_empty_table_error(table.source_name)
    return table


def _read_text(path: Path, context: ParseContext) -> Table:
    """Read `path` in the format that its suffix or its first lines identify, and otherwise as delimited text."""
    notes: list[str] = []
    try:
        with closing(read_text_blocks(path, context.options.encoding, notes)) as blocks:
            first_block = next(blocks, b"")
            if _get_suffix(path) in _JSON_SUFFIXES or re.match(rb'\s*(?:\[\s*)?\{\s*"', first_block):
                table = frames.parse_json_records(b"".join(chain([first_block], blocks)), path)
            elif signature := next((pattern for pattern in _PARSERS_BY_SIGNATURE if pattern.match(first_block)), None):
                table = _PARSERS_BY_SIGNATURE[signature](chain([first_block], blocks), path.name, context)
            else:
                table = delimited.parse_delimited(first_block, blocks, path.name, context)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from error
    table.notes[:0] = notes
    return table
