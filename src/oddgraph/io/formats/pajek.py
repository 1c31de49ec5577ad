"""Reads Pajek's ``.net`` files.

`networkx.read_pajek` is not used: it gives the rows of a second section, such as ``*Edges`` after ``*Arcs``, the
direction of the first, reads ``*Arcslist`` as weighted arcs, and merges vertices that have the same label.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, quote_value
from oddgraph._core.resources import require_memory
from oddgraph.io.base import MEMORY_HINT, GraphTables, ReadOptions, Table, translate_parser_errors
from oddgraph.io.formats.blocks import read_text_blocks
from oddgraph.io.formats.declarations import declare_direction

_TOKEN = re.compile(r'"([^"]*)"|(\S+)')
_EDGE_SECTIONS = ("*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix")
_BYTES_PER_VERTEX = 200


class _Section(NamedTuple):
    keyword: str  # in lower case, such as "*arcs"
    arguments: list[str]
    rows: list[tuple[int, list[str]]]  # the line number and the tokens of each row


def read_pajek(path: Path, options: ReadOptions) -> GraphTables:
    """Read `path`. A node's ID is its label if the labels are distinct, and otherwise its vertex number."""
    with translate_parser_errors(path, "a Pajek network"):
        sections = _split_sections(b"".join(read_text_blocks(path, options.context.options.encoding, [])).decode())
        if [section.keyword for section in sections if section.keyword not in _EDGE_SECTIONS] != ["*vertices"]:
            raise ValueError("it must have one *Vertices section, and otherwise only arcs, edges or a matrix")
        vertices = next(section for section in sections if section.keyword == "*vertices")
        nodes = _build_node_table(vertices, path.name)
        first_mode_count = int(vertices.arguments[1]) if len(vertices.arguments) > 1 else 0
        rows = [
            (*edge, section.keyword.startswith("*edges"), section.arguments[1] if section.arguments[1:] else None)
            for section in sections
            if section is not vertices
            for edge in _iterate_edges(section, nodes.height, first_mode_count, path.name)
        ]
    schema = {"source": pl.Int64, "target": pl.Int64, "weight": pl.String, "undirected": pl.Boolean, "type": pl.String}
    frame = pl.DataFrame(rows, schema, orient="row")
    columns = [nodes.columns["node"].gather(frame[name] - 1).alias(name) for name in ("source", "target")]
    columns += [column for column in (frame["weight"].fill_null("1"), frame["type"]) if frame[column.name].count()]
    edges = Table.from_columns(columns, f"the edges of {path.name}")
    declare_direction(edges, frame["undirected"].to_numpy())
    return GraphTables(edges, nodes, bool(edges.undirected))


def _split_sections(text: str) -> list[_Section]:
    sections: list[_Section] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        tokens = [quoted or unquoted for quoted, unquoted in _TOKEN.findall(line)]
        if not tokens or tokens[0].startswith("%") or tokens[0].lower() == "*network":
            continue
        if tokens[0].startswith("*"):
            sections.append(_Section(tokens[0].lower(), tokens[1:], []))
        elif sections:
            sections[-1].rows.append((line_number, tokens))
        else:
            raise ValueError(f"line {line_number} precedes *Vertices")
    return sections


def _build_node_table(vertices: _Section, source_name: str) -> Table:
    """Return the table of ``*Vertices COUNT [FIRST_MODE_COUNT]``, whose rows are optional."""
    vertex_count = int(vertices.arguments[0])
    require_memory(vertex_count * _BYTES_PER_VERTEX, f"Reading {source_name}", MEMORY_HINT)
    numbers = [str(number) for number in range(1, vertex_count + 1)]
    labels = numbers.copy()
    for line_number, tokens in vertices.rows:
        index = _parse_vertex(tokens[0], vertex_count, line_number, source_name) - 1
        labels[index] = "".join(tokens[1:2]).strip() or labels[index]
    columns = {"node": labels} if len(set(labels)) == vertex_count else {"node": numbers, "name": labels}
    if len(vertices.arguments) > 1:
        columns["type"] = np.where(np.arange(vertex_count) < int(vertices.arguments[1]), "mode 1", "mode 2").tolist()
    table = Table.from_columns(pl.DataFrame(columns), f"the nodes of {source_name}")
    if any(len(tokens) > 2 for _, tokens in vertices.rows):
        table.notes.append("left out the positions, sizes and colours of the drawing")
    return table


def _iterate_edges(
    section: _Section, vertex_count: int, first_mode_count: int, source_name: str
) -> Iterator[tuple[int, int, str | None]]:
    """Yield the two vertex numbers and the weight of each edge of `section`."""
    for row_number, (line_number, tokens) in enumerate(section.rows, 1):
        if section.keyword == "*matrix":
            if len(tokens) != vertex_count - first_mode_count or row_number > (first_mode_count or vertex_count):
                raise ValueError(f"line {line_number} does not fit the matrix of {vertex_count} vertices")
            cells = enumerate(tokens, first_mode_count + 1)
            yield from ((row_number, column_number, cell) for column_number, cell in cells if float(cell))
            continue
        is_list = section.keyword.endswith("list")
        source, *targets = (
            _parse_vertex(token, vertex_count, line_number, source_name)
            for token in (tokens if is_list else [*tokens, ""][:2])
        )
        has_weight = not is_list and len(tokens) > 2 and re.match(r"[-+.\d]", tokens[2])
        yield from ((source, target, tokens[2] if has_weight else None) for target in targets)


def _parse_vertex(token: str, vertex_count: int, line_number: int, source_name: str) -> int:
    if not token.isdecimal() or not 1 <= int(token) <= vertex_count:
        raise InputError(
            f"{source_name}, line {line_number}: {quote_value(token)} is not a vertex number from 1 to "
            f"{vertex_count:,}. Correct it, or the count after *Vertices."
        )
    return int(token)
