"""Parses logs in which directives, the lines that start with ``#``, declare the fields of the lines below them.

A log that was restarted or concatenated declares its fields again, possibly in another order. The rows under each
declaration are parsed separately, and their columns are matched by name.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count
from oddgraph.io.base import Table, make_empty_table_error, make_unique_names, validate_column_count
from oddgraph.io.formats.records import BodyParser, CsvDialect

_DIRECTIVE_LINES = re.compile(rb"(?:(?:\xef\xbb\xbf)?#.*\n|\n)+")
_DIRECTIVE = re.compile(r"#([\w-]+):?[^\w\n]?(.*)")


class LogSchema(NamedTuple):
    """The syntax of the rows below a group of directives."""

    names: list[str]
    dialect: CsvDialect
    null_spellings: list[str]


def parse_log(
    blocks: Iterable[bytes], source_name: str, make_schema: Callable[[dict[str, str], bytes], LogSchema]
) -> tuple[Table, list[dict[str, str]]]:
    """Return the rows of `blocks` as String columns, and the directives that applied to each run of rows.

    Args:
        make_schema: Takes the latest value of each directive by lower-case name, and the first row below them.
    """
    directives: dict[str, str] = {}
    frames, line_numbers, applied_directives, headers = [], [], [], set()
    line_count = skipped_count = 0
    for is_directive, text in _split_directives(blocks):
        if is_directive:
            directives = directives | {name.lower(): value for name, value in _DIRECTIVE.findall(text.decode())}
            line_count += text.count(b"\n")
            continue
        if not directives.get("fields", "").strip():
            raise InputError(f"{source_name}, line {line_count + 1}: no #Fields line above it names the columns.")
        names, dialect, null_spellings = make_schema(directives, text[: text.find(b"\n")])
        validate_column_count(len(names), source_name)
        parser = BodyParser(source_name, dialect, len(names), len(names), line_count)
        frame, block_line_numbers = parser.parse_blocks(iter([text]))
        frame.columns = make_unique_names(names)
        frames.append(
            frame.select(pl.when(~pl.all().is_in(null_spellings)).then(pl.all())) if null_spellings else frame
        )
        line_numbers.append(block_line_numbers)
        applied_directives.append(directives)
        headers.add(tuple(names))
        line_count, skipped_count = parser.line_count, skipped_count + parser.skipped_count
    if not frames:
        raise make_empty_table_error(source_name)
    columns = pl.concat(frames, how="diagonal").to_dict()
    table = Table(columns, source_name, np.concatenate(line_numbers), separator=dialect.separator)
    if len(headers) > 1:
        table.notes.append(f"matched the columns of {len(headers)} different #Fields lines by name")
    if skipped_count:
        table.notes.append(f"skipped {format_count(skipped_count, 'line')} of comment or footer")
    return table, applied_directives


def _split_directives(blocks: Iterable[bytes]) -> Iterator[tuple[bool, bytes]]:
    """Yield each run of directives and each run of rows in `blocks`, with whether it holds directives."""
    for block in blocks:
        if not block.isascii():  # Each file of a concatenation may start with a byte order mark.
            block = block.replace(b"\n\xef\xbb\xbf#", b"\n#")
        start = 0
        while start < len(block):
            match = _DIRECTIVE_LINES.match(block, start)
            stop = match.end() if match else block.find(b"\n#", start) + 1 or len(block)
            yield match is not None, block[start:stop]
            start = stop
