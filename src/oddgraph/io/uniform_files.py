"""Reads files that have the same header or schema as one, so that the fixed cost of a file is paid only once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from oddgraph._core import InputError
from oddgraph.io.base import ParseContext, Table
from oddgraph.io.formats import zeek
from oddgraph.io.formats.blocks import BLOCK_BYTES, read_text_blocks
from oddgraph.io.formats.delimited import parse_delimited
from oddgraph.io.formats.frames import PARQUET_SUFFIXES, read_parquet_files
from oddgraph.io.formats.gephi import find_direction_column
from oddgraph.io.formats.neo4j import apply_neo4j_conventions

_TEXT_NAME = re.compile(r".*\.(?:csv|tsv|txt|log)(?:[.-][0-9-]+)?(?:\.gz)?", re.IGNORECASE)  # also a rotated log
_HEADER = re.compile(rb"(?:#.*\n)+|.*\n")  # the directives of a log, or one line
_OPEN_TIME = re.compile(rb"\n#open\t.*")  # the only directive that differs between the logs of one sensor
_FORMAT_SIGNATURE = re.compile(rb"\W*[#%{]")  # comments, directives and JSON
_PATH_COLUMN = "oddgraph file path"


def read_uniform_files(paths: Sequence[Path], names: Sequence[str], context: ParseContext) -> Table | None:
    """Return the rows of `paths`, or None if they must be read one at a time, which also locates any error."""
    if len(paths) < 2 or context.sheet is not None:
        return None
    table, source_name = None, format_file_set(names)
    with suppress(InputError, OSError):
        if all(path.suffix.lower() in PARQUET_SUFFIXES for path in paths):
            table = _read_parquet_files(paths, source_name)
        elif all(_TEXT_NAME.fullmatch(path.name) for path in paths):
            table = _read_text_files(paths, source_name, context)
    if table is None or not table.height or find_direction_column(table):  # Each Gephi file has its own direction.
        return None
    table.file_names = tuple(names)
    apply_neo4j_conventions(table, context)
    return table if table.height else None


def format_file_set(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more"


def _read_parquet_files(paths: Sequence[Path], source_name: str) -> Table | None:
    absolute_paths = [path.absolute() for path in paths]
    table = read_parquet_files(absolute_paths, source_name, _PATH_COLUMN)
    if table.notes:  # Columns were left out, and `_PATH_COLUMN` may hide that the others cannot be an edge.
        return None
    runs = table.columns.pop(_PATH_COLUMN).rle().struct.unnest()
    heights_by_path = {Path(path): height for height, path in runs.iter_rows()}
    heights = [heights_by_path.get(path, 0) for path in absolute_paths]
    return replace(
        table,
        line_numbers=np.concatenate([np.arange(1, height + 1, dtype=np.uint32) for height in heights]),
        line_unit="record",
        file_indices=np.repeat(np.arange(len(paths), dtype=np.int32), heights),
    )


def _read_text_files(paths: Sequence[Path], source_name: str, context: ParseContext) -> Table | None:
    stream = _LineStream()
    blocks = stream.generate_blocks(paths, context.options.encoding)
    first_block = next(blocks, b"")
    if zeek.SIGNATURE.match(first_block):
        table = zeek.parse_zeek_log(chain([first_block], blocks), source_name, context)
    elif _FORMAT_SIGNATURE.match(stream.header):
        return None
    else:
        table = parse_delimited(first_block, blocks, source_name, context)
        if stream.header.decode().replace('"', "").strip().split(table.separator) != list(table.columns):
            return None
    assert table.line_numbers is not None
    offsets = np.array(stream.line_offsets, np.uint32)
    first_rows = table.line_numbers.searchsorted(offsets + (stream.header.count(b"\n") + 1))
    heights = np.diff(first_rows, append=table.height)
    return replace(
        table,
        line_numbers=table.line_numbers - np.repeat(offsets, heights),
        notes=[*dict.fromkeys(stream.notes), *table.notes],
        file_indices=np.repeat(np.arange(len(paths), dtype=np.int32), heights),
    )


class _LineStream:
    """The lines of several files, with only the first file's header.

    Attributes:
        line_offsets: For each file, the number of lines below the header that precede it.
    """

    def __init__(self) -> None:
        self.header = b""
        self.line_offsets: list[int] = []
        self.notes: list[str] = []

    def generate_blocks(self, paths: Sequence[Path], encoding: str | None) -> Iterator[bytes]:
        """Yield blocks of whole lines. Small files are joined, since parsing a block has a fixed cost."""
        pending: list[bytes] = []
        line_count = 0
        for path in paths:
            self.line_offsets.append(line_count)
            for index, block in enumerate(read_text_blocks(path, encoding, self.notes)):
                header = match[0] if not index and (match := _HEADER.match(block)) else b""
                if not self.header:
                    self.header = header
                    pending.append(header)
                if not index and _OPEN_TIME.sub(b"\n", header) != _OPEN_TIME.sub(b"\n", self.header):
                    raise InputError(f"{path.name} has another header.")
                body = block[len(header) :]
                last_line = body.rfind(b"\n", 0, -1) + 1
                pending.append(body[:last_line] if body.startswith(b"#close\t", last_line) else body)
                line_count += int(np.count_nonzero(np.frombuffer(pending[-1], np.uint8) == ord("\n")))
                if sum(map(len, pending)) >= BLOCK_BYTES // 2:
                    yield b"".join(pending)
                    pending = []
        if block := b"".join(pending):
            yield block
