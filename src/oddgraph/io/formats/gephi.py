"""Applies the convention of Gephi's edge tables: the column ``Type`` is each edge's direction."""

import polars as pl

from oddgraph.graph import find_column
from oddgraph.io.base import Table
from oddgraph.io.formats.declarations import declare_direction


def find_direction_column(table: Table) -> str | None:
    """Return the name of the column ``Type`` if each of its cells is Directed, Undirected or empty."""
    name = find_column("type", table.columns)
    if name is None or table.columns[name].dtype not in (pl.String, pl.Categorical):
        return None
    for cells in (table.columns[name].head(10), table.columns[name]):
        spellings = _normalise_directions(cells.unique()).drop_nulls()
        if not spellings.is_in(["directed", "undirected"]).all():
            return None
    return name if len(spellings) else None


def apply_gephi_conventions(table: Table) -> None:
    """Declare the direction of the edges of `table`, if it is one of Gephi's edge tables."""
    if (type_name := find_direction_column(table)) is None:
        return
    source_name, target_name = (find_column(name, table.columns) for name in ("source", "target"))
    if source_name and target_name:
        directions = _normalise_directions(table.columns[type_name])
        is_undirected = (directions == "undirected").fill_null(not (directions == "directed").any())
        declare_direction(table, is_undirected.to_numpy(), source_name, target_name)


def _normalise_directions(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars(" .").str.to_lowercase().replace("", None)
