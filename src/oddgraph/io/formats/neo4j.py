"""Applies the conventions of Neo4j's tables.

``neo4j-admin import`` has the headings ``:START_ID(space)``, ``:END_ID(space)``, ``:TYPE``, ``name:ID(space)``,
``:LABEL`` and ``property:type``. APOC exports have ``_id``, ``_labels``, ``_start``, ``_end`` and ``_type``, and write
a node's labels as ``:Person:Customer``. A Neo4j label is a node's type, not a ground-truth label.
"""

import re

import polars as pl

from oddgraph._core import format_count, format_names
from oddgraph.io.base import ParseContext, Table, make_unique_names
from oddgraph.io.formats.declarations import declare_text
from oddgraph.io.parsing import aliases

_ID_HEADING = re.compile(r"[^:]*:(START_ID|END_ID|ID)(?:\((.*)\))?(?:\{.*\})?", re.IGNORECASE)
_PROPERTY_HEADING = re.compile(
    r"(.+):(int|long|float|double|boolean|byte|short|char|string|point|date|(?:local)?(?:date)?time|duration)"
    r"(\[\])?(?:\{.*\})?",
    re.IGNORECASE,
)
_LABEL_HEADING = re.compile(r"[^:]*:LABEL|_labels", re.IGNORECASE)


def is_node_id_heading(name: str) -> bool:
    """Return whether the heading `name` declares the ID column of a node table."""
    match = _ID_HEADING.fullmatch(name)
    return match is not None and match[1].upper() == "ID"


def get_id_space(name: str) -> str | None:
    """Return ``Person`` for the heading ``:START_ID(Person)``, or None if `name` declares no ID space."""
    match = _ID_HEADING.fullmatch(name)
    return match[2] if match else None


def apply_neo4j_conventions(table: Table, context: ParseContext) -> None:
    """Rename and type the columns of `table`, if it has Neo4j's headings. A heading that an option names is kept."""
    id_spaces = {match[1].upper(): match[2] for name in table.columns if (match := _ID_HEADING.fullmatch(name))}
    if {"_id", "_start", "_end"} <= table.columns.keys():
        _select_apoc_rows(table, is_node_table=context.edge_table is not None)
    if id_spaces:
        _apply_property_types(table, context)
    if id_spaces.get("START_ID") and id_spaces.get("END_ID"):
        table.bipartite = id_spaces["START_ID"] != id_spaces["END_ID"]
    convert_labels(table, context)


def convert_labels(table: Table, context: ParseContext) -> bool:
    """Make a column of Neo4j labels the type column, without leading colons. Return whether there is one."""
    for name, column in table.columns.items():
        is_declared = _LABEL_HEADING.fullmatch(name)
        if column.dtype != pl.String or not (is_declared or name.lower() in ("label", "labels")):
            continue
        if is_declared or (column.count() and column.str.contains(r"^:\pL").all()):
            table.columns[name] = column.str.strip_prefix(":")
            new_name = "edge_type" if aliases.find_endpoint_pairs(table.columns) else "node_type"
            rename_columns(table, {name: new_name}, context)
            return True
    return False


def rename_columns(table: Table, new_names: dict[str, str], context: ParseContext) -> None:
    """Rename the columns of `table` by `new_names`, except those that an option names."""
    names = make_unique_names(
        name if name.lower() in context.requested_names else new_names.get(name, name) for name in table.columns
    )
    table.columns = {name: column.alias(name) for name, column in zip(names, table.columns.values(), strict=True)}


def _apply_property_types(table: Table, context: ParseContext) -> None:
    """Drop the ``:IGNORE`` columns, keep strings and arrays as text, and remove the types from the headings."""
    if ignored_names := [name for name in table.columns if name.upper().endswith(":IGNORE")]:
        table.columns = {name: column for name, column in table.columns.items() if name not in ignored_names}
        table.notes.append(f"left out {format_names(ignored_names)}")
    properties = [match for name in table.columns if (match := _PROPERTY_HEADING.fullmatch(name))]
    declare_text(table, [match[0] for match in properties if match[2].lower() in ("string", "char") or match[3]])
    for match in properties:
        if match[2].lower() == "datetime" and table.columns[match[0]].dtype == pl.String:
            # The offset determines the instant, so the zone's name in 10:00+01:00[Europe/Berlin] is redundant.
            table.columns[match[0]] = table.columns[match[0]].str.replace(r"(Z|[+-][0-9:]{2,5})\[.*\]$", "${1}")
    rename_columns(table, {match[0]: match[1] for match in properties}, context)


def _select_apoc_rows(table: Table, is_node_table: bool) -> None:
    """Keep the nodes or the relationships of a table that lists both, and the columns that they use."""
    is_node = table.columns["_start"].cast(pl.String).fill_null("") == ""
    other_rows = (~is_node if is_node_table else is_node).arg_true().to_numpy()
    table.drop_rows(other_rows)
    table.columns = {name: column for name, column in table.columns.items() if (column.cast(pl.String) != "").any()}
    if len(other_rows):
        table.notes.append(f"skipped {format_count(len(other_rows), 'row')} of {'edges' if is_node_table else 'nodes'}")
