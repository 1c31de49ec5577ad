"""Reads KONECT's ``out.*`` files.

The first line is ``% FORMAT WEIGHTS``, where FORMAT is ``sym`` (undirected), ``asym`` (directed) or ``bip`` (each side
numbers its nodes from 1). A row has two node IDs, then optionally a weight, then optionally a Unix timestamp.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from oddgraph.io.base import ParseContext, Table
from oddgraph.io.formats.records import BodyParser, CsvDialect

SIGNATURE = re.compile(rb"\s*%[ \t]*(sym|asym|bip)(?:[ \t]+\w+)?[ \t]*\n(?:%.*\n|\n)*")
_COLUMN_NAMES = ("source", "target", "weight", "time")


def parse_konect(blocks: Iterable[bytes], source_name: str, context: ParseContext) -> Table:
    """Parse the blocks of `read_text_blocks`. The first must match `SIGNATURE`."""
    later_blocks = iter(blocks)
    first_block = next(later_blocks)
    header = SIGNATURE.match(first_block)
    assert header is not None
    body = first_block[header.end() :]
    width = min(max(len(body[: body.find(b"\n")].split()), 2), len(_COLUMN_NAMES))
    if any(len(line.split()) > width for line in body[: 1 << 16].splitlines() if not line.startswith(b"%")):
        width = len(_COLUMN_NAMES)
    parser = BodyParser(source_name, CsvDialect(" ", has_quoting=False), width, 2, header[0].count(b"\n"))
    frame, line_numbers = parser.parse_blocks(_normalise_blocks(chain([body], later_blocks)))
    columns: dict[str, pl.Series] = {
        name: column.alias(name) for name, column in zip(_COLUMN_NAMES, frame, strict=False) if column.count()
    }
    format_name = header[1].decode()
    return Table(
        columns,
        source_name,
        line_numbers,
        separator=" ",
        notes=[f"KONECT format '{format_name}'"],
        undirected={"sym": True, "asym": False}.get(format_name),
        bipartite=format_name == "bip",
    )


def _normalise_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `blocks` with single spaces as separators, and with each comment replaced by an empty line."""
    for block in blocks:
        block = block.replace(b"\t", b" ").replace(b" \n", b"\n")
        yield re.sub(rb"(?m)^%.*", b"", block) if b"%" in block else block
