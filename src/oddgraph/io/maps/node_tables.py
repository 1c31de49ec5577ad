"""Builds a graph from a node table alone, and reads tables that have several rows for each node."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, quote_value
from oddgraph._core.geography import NodeRecords
from oddgraph._core.identifiers import normalise_name
from oddgraph.graph import Graph, find_column
from oddgraph.io.base import ReadOptions, Table, find_first_row, make_unique_names
from oddgraph.io.formats.registry import guard_reading, load_table
from oddgraph.io.graph_builder import attach_node_table, attach_timezone, resolve_timezone
from oddgraph.io.parsing import aliases, layout
from oddgraph.io.schema import dtypes, roles, times
from oddgraph.io.schema.ids import IdColumn, encode_ids, extract_ids
from oddgraph.io.schema.resolver import ColumnResolver, format_exclusion_notes

_AREA_NAME = re.compile(
    r"^(?:(?:county|district|municipality|commune|ward|parish|province|state|country|town|city|zone|location|site"
    r"|sensor|station|zip|zcta|postal|post) ?(?:id|code|name)?|code)$"
)
_EXPOSURE_PREFIXES = ("pop", "expected", "baseline", "control", "einwohner")


class _IndexedRows(NamedTuple):
    resolver: ColumnResolver
    id_column: IdColumn
    ids: pl.Series  # distinct, in order of first occurrence
    nodes: np.ndarray  # (row count,) int32 indices into `ids`


def build_node_graph(table: Table, options: ReadOptions, known_ids: pl.Series, has_strata: bool) -> Graph:
    """Return a graph without edges. `known_ids`, from another file, help to select the ID column of `table`.

    Rows that repeat a node within a period are `Graph.records`: strata if `has_strata`, and otherwise cases.
    """
    options = resolve_timezone(options, [table])
    resolver, id_column, ids, nodes = _index_rows(table, options, known_ids)
    has_repeats = len(ids) < len(nodes)
    time_name = _assign_time_column(resolver, nodes) if has_repeats or _is_time_requested(options) else None
    keys = pl.DataFrame([pl.Series(nodes), *([resolver.typed_columns[time_name].alias("time")] if time_name else [])])
    repeated_row = find_first_row(~keys.to_struct().is_first_distinct())
    has_exposure = any(name.lower().startswith(_EXPOSURE_PREFIXES) for name in resolver.unassigned)
    if repeated_row is not None and not has_strata and (time_name is None or has_exposure):
        scope = f" within one period of {quote_value(time_name)}" if time_name else ""
        raise table.make_cell_error(
            repeated_row,
            id_column.name,
            f"the ID {quote_value(id_column.ids[repeated_row])} is repeated{scope}. Keep one row for each node, or "
            f"name the columns that distinguish its rows with {format_option('strata')} or {format_option('period')}.",
        )
    resolver.assign_text_role("node_type")
    resolver.assign_text_role("name")
    if repeated_row is not None:
        _mark_categories(resolver)
    resolver.assign_attributes()
    no_edges = np.empty(0, np.int32)
    notes = (resolver.format_summary(f"node IDs in {id_column.name}"), *resolver.notes)
    graph = Graph(ids, no_edges, no_edges, undirected=True, notes=(*notes, *format_exclusion_notes([resolver])))
    if repeated_row is None:
        return attach_timezone(attach_node_table(graph, resolver, nodes), options)

    frame = _build_frame(resolver)
    first_rows = np.unique(nodes, return_index=True)[1]
    constant_columns = [
        column.gather(first_rows)
        for column in frame
        if column.name != time_name and column.gather(first_rows[nodes]).equals(column)
    ]
    node_table = pl.DataFrame(constant_columns)
    node_roles = {role: name for role, name in resolver.roles.items() if name in node_table.columns}
    records = NodeRecords(frame, nodes, time_name, is_events=time_name is not None and not has_exposure)
    graph = replace(graph, node_table=node_table, roles=replace(graph.roles, **node_roles), records=records)
    return attach_timezone(graph, options)


@guard_reading()
def read_records(
    source: Any, graph: Graph, option_name: str, options: ReadOptions | None = None
) -> tuple[NodeRecords, tuple[str, ...]]:
    """Read `source`, the value of the option "events" or "strata", and return its rows and notes."""
    options = options or ReadOptions.from_arguments({"encoding": graph.encoding, "timezone": graph.timezone})
    table = load_table(source, f"the table of {option_name}", options.context)
    # A column option applies to this table only if it has the column.
    names = {
        option: [name for name in options.columns.get_names(option) if find_column(name, table.columns)] or None
        for option in ("node_id", "time", "period")
    }
    options = replace(options, columns=type(options.columns)(**names))
    resolver, id_column, ids, indices = _index_rows(table, options, graph.id_text)
    nodes = graph.locate(ids)
    if (nodes < 0).any():
        row = int((nodes[indices] < 0).argmax())
        raise table.make_cell_error(
            row,
            id_column.name,
            f"{quote_value(id_column.ids[row])} is not a node. Nodes have IDs such as {format_names(graph.ids[:3])}. "
            f"Correct or remove the {format_count(int((nodes[indices] < 0).sum()), 'row')} with an unknown ID.",
        )
    time_name = _assign_time_column(resolver, indices)
    _mark_categories(resolver)
    resolver.assign_attributes()
    records = NodeRecords(_build_frame(resolver), nodes[indices], time_name, is_events=option_name == "events")
    return records, (resolver.format_summary(f"node IDs in {id_column.name}"), *resolver.notes)


def _index_rows(table: Table, options: ReadOptions, known_ids: pl.Series) -> _IndexedRows:
    resolver = ColumnResolver(table, options)
    candidates = [name for name in resolver.candidates if not _has_dates(table.columns[name])]
    if len(known_ids) and not options.columns.node_id:
        # A list of cases often has an ID column of its own, so the values decide before the names do.
        known = known_ids.implode()
        shares = {name: dtypes.cast_to_text(table.columns[name]).is_in(known).sum() for name in candidates}
        best_count = max(shares.values(), default=0)
        candidates = [name for name in candidates if shares[name] == best_count] if best_count else candidates
    else:
        best_count = 0
    if not (options.columns.node_id or best_count or aliases.find_role_columns("node_id", candidates)):
        candidates = _infer_id_column(table, candidates)
    if not (options.columns.node_id or candidates):
        candidates = make_unique_names([*table.columns, "row"])[-1:]
        table.columns[candidates[0]] = pl.int_range(1, table.height + 1, eager=True).cast(pl.String)
        table.notes.append("no ID column, so rows are numbered from 1")
        resolver = ColumnResolver(table, options)
    names = roles.find_node_id_columns(options.columns, table, candidates, known_ids)
    resolver.assign_role("node_id", names)
    layout.drop_footer_rows(table, names, known_ids if len(known_ids) else None)
    id_column = extract_ids(table, names)
    no_ids = replace(id_column, ids=id_column.ids.clear())
    ids, indices = encode_ids([no_ids, no_ids, id_column], resolver.notes)
    return _IndexedRows(resolver, id_column, ids, indices[2])


def _has_dates(column: pl.Series) -> bool:
    return column.dtype in (pl.Date, pl.Datetime) or dtypes.is_datetime_column(column)


def _infer_id_column(table: Table, candidates: list[str]) -> list[str]:
    """Return the finest kind of area, or else the table's first column if it could be IDs, or else one of text."""
    candidates = [name for name in candidates if not roles.has_non_id_values(table.columns[name])]
    if area_names := [name for name in candidates if _AREA_NAME.search(normalise_name(name))]:
        return [max(area_names, key=lambda name: table.columns[name].n_unique())]
    other_names = {
        name for role in ("period", "year", "measure") for name in aliases.find_role_columns(role, candidates)
    }
    candidates = [name for name in candidates if name not in other_names and name.lower() not in ("x", "y")]
    text_names = [name for name in candidates if dtypes.cast_to_text(table.columns[name]).str.contains(r"\pL").all()]
    first_names = [name for name in candidates[:1] if name == next(iter(table.columns))]
    return (first_names or text_names)[:1]


def _is_time_requested(options: ReadOptions) -> bool:
    return options.columns.period is not None or options.columns.time is not None


def _assign_time_column(resolver: ColumnResolver, nodes: np.ndarray) -> str | None:
    """Give the role "period" to the column of periods or of event times, and return its name."""
    table, options = resolver.table, resolver.column_options
    name = None if options.time else roles.find_role_column("period", options, table, resolver.candidates)
    if name is None and (options.time or not aliases.find_role_columns("period", resolver.candidates)):
        names = times.find_time_columns(options, table, resolver.candidates)
        names = names or [name for name in resolver.candidates if _has_dates(table.columns[name])]
        if len(names) > 1 and not options.time:
            raise InputError(
                f"{table.source_name}: more than one column could be the time: {format_names(names)}. "
                f"Choose with {format_option('time')}."
            )
        name = next(iter(names), None)
    if name is None:
        return None
    resolver.assign_role("period", [name])
    resolver.roles["period"] = name
    periods = resolver.typed_columns[name] = dtypes.parse_period_column(table, name, resolver.context.options, nodes)
    if (row := find_first_row(periods.is_null())) is not None:
        raise table.make_cell_error(row, name, "the period is missing. Fill it in, or remove the row.")
    return name


def _mark_categories(resolver: ColumnResolver) -> None:
    """Read a column that mixes numbers and text as categories, since age groups such as 40, 60 and 70+ do."""
    for name in resolver.unassigned:
        try:
            dtypes.infer_column_type(replace(resolver.table, notes=[]), name, resolver.context.options)
        except InputError:
            resolver.category_names.append(name)


def _build_frame(resolver: ColumnResolver) -> pl.DataFrame:
    """Return the typed columns, with those that were withheld only for their names."""
    frame, excluded = resolver.build_frames()
    return pl.DataFrame([*frame, *(excluded.output_only[name] for name in excluded.suspected_labels)])
