"""Reads the auxiliary lists of a graph, whose header is optional: IDs, labels and exchange rates."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names
from oddgraph.graph import Graph, find_column
from oddgraph.io.base import ParseContext, Table, make_empty_table_error
from oddgraph.io.formats.registry import load_table
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.layout import Row, drop_footer_rows, intersect_masks
from oddgraph.io.schema.ids import extract_ids, normalise_ids

_MAX_HEADER_ROWS = 2  # a row of group names may precede the header


def load_list(
    source: Any,
    description: str,
    context: ParseContext,
    roles: tuple[str, ...],
    is_known_key: Callable[[str], bool] | None = None,
) -> Table:
    """Read a list, and detect its header.

    Args:
        source, description, context: As for `load_table`.
        roles: The roles of the expected columns, whose aliases identify a header.
        is_known_key: Returns whether a cell is an ID or a currency of the graph, which makes its row data.
    """
    options = replace(context.options, header=False, separator=None)
    table = load_table(source, description, replace(context, options=options, allows_space_separator=len(roles) > 1))
    if table.has_header:
        return table
    columns = list(table.columns.values())
    candidate_rows: list[Row] = []
    for row in range(min(table.height, _MAX_HEADER_ROWS if len(columns) > 1 else 1)):
        cells = [(column[row] or "").strip() for column in columns]
        if any(re.fullmatch(r"[-+.,\d]+", cell) or (is_known_key and is_known_key(cell)) for cell in cells):
            break
        is_other_row = ~_match_rows(columns, cells)
        if any(
            (column.filter(is_other_row) == cell).any() for column, cell in zip(columns, cells, strict=True) if cell
        ):
            break
        candidate_rows.append(cells)
    alias_rows = [cells for cells in candidate_rows if _has_alias(cells, context, roles)]
    # A row without a known key would be ignored as data, so it may be the header even without an alias.
    if header := next(iter(alias_rows or (candidate_rows if is_known_key and len(columns) > 1 else ())), None):
        table.drop_rows(np.union1d(np.arange(candidate_rows.index(header)), _match_rows(columns, header).arg_true()))
        table.columns = Table.from_columns(
            map(pl.Series.alias, table.columns.values(), header), table.source_name
        ).columns
        table.has_header = True
    if not table.height:
        raise make_empty_table_error(table.source_name)
    return table


def _match_rows(columns: list[pl.Series], cells: Row) -> pl.Series:
    """Return a mask of the rows of `columns` that equal `cells`."""
    return intersect_masks(
        column.fill_null("").str.strip_chars() == cell for column, cell in zip(columns, cells, strict=True)
    )


def _has_alias(cells: Row, context: ParseContext, roles: tuple[str, ...]) -> bool:
    return bool(find_column(cells[0], context.requested_names)) or (
        not re.search(r"\d", cells[0]) and any(aliases.find_role_columns(role, cells) for role in roles)
    )


def extract_list_ids(table: Table, id_names: list[str]) -> tuple[pl.Series, list[str]]:
    """Return a list's IDs as text, and the names of its other columns. `id_names` are the graph's ID columns."""
    names = list(filter(None, (find_column(name, table.columns) for name in id_names)))
    if not names or len(names) < len(id_names):
        alias_names = aliases.find_role_columns("node_id", table.columns)[:1]
        names = alias_names if alias_names and len(id_names) < 2 else list(table.columns)[: max(len(id_names), 1)]
    drop_footer_rows(table, names)
    ids = normalise_ids(extract_ids(table, names).ids.cast(pl.String), table.notes)
    return ids, [name for name in table.columns if name not in names]


def locate_listed_ids(graph: Graph, ids: list[Any] | pl.Series, source_name: str) -> np.ndarray:
    """Return the node index of each of `ids`, or -1. Raises InputError if none is in `graph`."""
    node_indices = graph.locate(ids)
    if (node_indices < 0).all():
        raise InputError(
            f"None of the IDs in {source_name} ({format_names(ids[:3])}) is in the graph "
            f"({format_names(graph.ids[:3])}). Use the same spelling in both."
        )
    return node_indices
