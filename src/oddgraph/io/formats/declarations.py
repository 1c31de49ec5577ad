"""Applies what a file declares about itself: that a column is text, or that an edge is undirected."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from oddgraph._core import format_count
from oddgraph.io.base import Table
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.numbers import parse_numbers

_SAMPLE_ROWS = 200


def find_numeric_text_columns(table: Table, names: Iterable[str]) -> list[str]:
    """Return those of the String columns `names` that dtype inference could read as numbers.

    Endpoints, times and amounts are omitted, because their role determines their dtype.
    """
    return [
        name
        for name in names
        if table.columns[name].dtype == pl.String
        and not any(aliases.find_endpoint_columns(side, [name]) for side in aliases.SIDES)
        and not any(aliases.find_role_columns(role, [name]) for role in ("node_id", "edge_id", "time", "amount"))
        and _has_numbers(table.columns[name].drop_nulls())
    ]


def _has_numbers(cells: pl.Series) -> bool:
    sample = cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
    return sample.str.contains("[0-9]").any() and any(parse_numbers(sample, decimal).count() for decimal in ".,")


def declare_categories(table: Table, names: Iterable[str]) -> None:
    """Cast the columns `names` to Categorical, which is never inferred to be numeric."""
    for name in names:
        table.columns[name] = table.columns[name].cast(pl.Categorical)


def declare_text(table: Table, names: Iterable[str]) -> None:
    """Keep the columns `names`, which the file declares as strings, from being read as numbers."""
    declare_categories(table, find_numeric_text_columns(table, names))


def declare_direction(
    table: Table, is_undirected: np.ndarray, source_name: str = "source", target_name: str = "target"
) -> None:
    """Set `table.undirected` from `is_undirected`, (height,) bool.

    A graph with both kinds of edge is directed, and the reverse of each undirected edge is appended to `table`.
    """
    table.undirected = bool(is_undirected.all() and len(is_undirected))
    if table.undirected or not is_undirected.any():
        return
    sources, targets = (table.columns[name].cast(pl.String) for name in (source_name, target_name))
    rows = np.flatnonzero(is_undirected & sources.ne_missing(targets).to_numpy())
    if table.columns[source_name].dtype != table.columns[target_name].dtype:
        table.columns |= {source_name: sources, target_name: targets}
    reversed_columns = table.columns | {
        source_name: table.columns[target_name],
        target_name: table.columns[source_name],
    }
    table.columns = {name: pl.concat([column, reversed_columns[name][rows]]) for name, column in table.columns.items()}
    if table.line_numbers is not None:
        table.line_numbers = np.append(table.line_numbers, table.line_numbers[rows])
    table.notes.append(f"added the reverse of {format_count(len(rows), 'undirected edge')} after the last row")
