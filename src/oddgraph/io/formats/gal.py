"""Reads GAL, the neighbour lists that GeoDa, PySAL and R's spdep write.

The header is ``COUNT`` or ``0 COUNT LAYER ID_COLUMN``. Each node then has a line ``ID NEIGHBOUR_COUNT`` and a line of
its neighbours' IDs, which is empty or absent if it has none.
"""

from pathlib import Path

import polars as pl

from oddgraph._core import InputError, format_count, quote_value
from oddgraph.io.base import GraphTables, ReadOptions, Table, translate_parser_errors
from oddgraph.io.formats.blocks import read_text_blocks


def read_gal(path: Path, options: ReadOptions) -> GraphTables:
    """Read `path` as an undirected graph with one edge for each pair of neighbours."""
    with translate_parser_errors(path, "GAL"):
        text = b"".join(read_text_blocks(path, options.context.options.encoding, [])).decode()
    lines = ((number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.strip())

    def make_line_error(number: int, message: str) -> InputError:
        return InputError(f"{path.name}, line {number}: {message}. Export the GAL file again.")

    number, header = next(lines, (1, [""]))
    if not (count_text := header[min(len(header), 2) - 1]).isdecimal():
        raise make_line_error(number, "the header must be the number of nodes, or '0 COUNT LAYER ID_COLUMN'")
    neighbours: dict[str, list[str]] = {}
    for number, tokens in lines:
        if len(tokens) != 2 or not tokens[1].isdecimal():
            raise make_line_error(number, "expected an ID and its number of neighbours")
        node, count = tokens[0], int(tokens[1])
        if node in neighbours:
            raise make_line_error(number, f"the ID {quote_value(node)} is repeated")
        number, neighbours[node] = next(lines, (number, [])) if count else (number, [])
        if len(neighbours[node]) != count:
            expected = format_count(count, "neighbour")
            raise make_line_error(number, f"expected {expected} of {quote_value(node)}, not {len(neighbours[node])}")
    if len(neighbours) != int(count_text):
        raise make_line_error(1, f"the header declares {count_text} nodes, and the file has {len(neighbours)}")

    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for node, others in neighbours.items():
        for other in others:
            if other not in neighbours:
                raise InputError(
                    f"{path.name}: {quote_value(other)}, a neighbour of {quote_value(node)}, has no entry of its own. "
                    "Export the GAL file again."
                )
            pairs.setdefault(frozenset((node, other)), (node, other))
    edges = pl.DataFrame(list(pairs.values()), dict.fromkeys(("source", "target"), pl.String), orient="row")
    nodes = Table.from_columns([pl.Series("node", list(neighbours), pl.String)], f"the nodes of {path.name}")
    return GraphTables(Table.from_columns(edges, f"the edges of {path.name}"), nodes, is_undirected=True)
