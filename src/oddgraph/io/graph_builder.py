"""Builds a `Graph` from an edge table and an optional node table, with notes on what was read.

For a node table, `node_indices` is (table height,) int32: the node index of each row. The nodes of the node table have
the lowest indices, in order of first occurrence.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, quote_value
from oddgraph.graph import ColumnRoles, Graph, find_column, pad_with_nulls
from oddgraph.io import entities
from oddgraph.io.base import GraphTables, ReadOptions, Table, find_first_row, make_unique_names
from oddgraph.io.links import attach_links, find_link_columns
from oddgraph.io.parsing import aliases, timezones
from oddgraph.io.schema import dtypes, labels, roles, times
from oddgraph.io.schema.ids import IdColumn, extract_ids, omit_rows_without_ids
from oddgraph.io.schema.resolver import ColumnResolver, format_exclusion_notes
from oddgraph.io.sources import drop_footer_rows
from oddgraph.io.statements.columns import find_statement_columns
from oddgraph.io.statements.rows import Statement, read_statement
from oddgraph.io.statements.transfers import complete_statement_graph

_NODE_OPTIONS = ("node_id", "node_type", "period")
_STATEMENT_OPTIONS = ("account", "counterparty", "debit", "credit", "direction")
_EDGE_OPTIONS = ("source", "target", "time", "amount", "currency", "edge_type", "edge_id", *_STATEMENT_OPTIONS)
_MIN_OVERLAP_SHARE = 0.2  # of the IDs of the table that has fewer
_MIN_PERIODS_PER_NODE = 1.5  # on average, for a period column to be inferred


def build_graph(edge_table: Table, node_table: Table | None, options: ReadOptions) -> Graph:
    """Build the graph of `edge_table` and `node_table`. Both are modified."""
    graph, id_names = _build_without_label_list(edge_table, node_table, options, infers_sides=True)
    return labels.attach_label_list(graph, options, id_names)


def _build_without_label_list(
    edge_table: Table, node_table: Table | None, options: ReadOptions, infers_sides: bool = False
) -> tuple[Graph, list[str]]:
    """Return the graph before the option `labels` is applied, and the names of its ID columns."""
    options = resolve_timezone(options, [edge_table, *filter(None, [node_table])])
    edge_resolver, node_resolver = _make_resolvers(edge_table, node_table, options)
    endpoint_names, statement = _resolve_edge_columns(edge_resolver)
    source, target = id_columns = (
        [statement.payer, statement.payee]
        if statement
        else [extract_ids(edge_table, names) for names in endpoint_names]
    )
    node_id_names = []
    if node_resolver:
        endpoint_ids = pl.concat([source.ids.cast(pl.String), target.ids.cast(pl.String)])
        node_id_names = _resolve_node_id_columns(node_resolver, endpoint_ids, has_bank=len(endpoint_names[0]) == 2)
        id_columns.append(extract_ids(node_resolver.table, node_id_names))
    notes = edge_resolver.notes
    bipartite = False if statement else _get_bipartite(edge_table, options)
    ids, indices = entities.encode_nodes(id_columns, bipartite, node_resolver, notes)
    edge_frame, excluded_columns = edge_resolver.build_frames()
    edge_roles = ColumnRoles(source.name, target.name, **edge_resolver.roles)
    graph = Graph(
        ids, indices[0], indices[1], edge_table=edge_frame, excluded_edge_columns=excluded_columns, roles=edge_roles
    )

    resolvers, summaries = [edge_resolver], [edge_resolver.format_summary(_describe_endpoints(graph, statement))]
    if node_resolver:
        _assign_period_role(node_resolver, id_columns[2], indices[2])
        notes += _check_id_overlap(graph, id_columns[2], indices[2], edge_table.source_name)
        node_resolver.assign_text_role("node_type")
        if "," not in ",".join(options.columns.get_names("name")):  # Two names are columns of the edge table.
            node_resolver.assign_text_role("name")
        node_resolver.assign_attributes()
        graph = attach_node_table(graph, node_resolver, indices[2])
        resolvers.append(node_resolver)
        summaries.append(node_resolver.format_summary(f"node IDs in {id_columns[2].name}"))
    graph = replace(graph, notes=(*summaries, *notes, *format_exclusion_notes(resolvers)))
    graph = attach_timezone(graph, options, edge_table.utc_offsets.get(graph.roles.time or ""))
    graph = replace(graph, offset_columns=tuple(edge_table.utc_offsets), input_rows=edge_table.input_rows)
    graph = _attach_names_from_edges(graph, edge_resolver)

    if not options.has_label_list:
        if node_resolver and node_resolver.label_names:
            graph = _attach_label_column(graph, node_resolver, indices[2:], options)
        elif edge_resolver.label_names:
            graph = _attach_label_column(graph, edge_resolver, indices[:2], options)
    graph = attach_links(graph, find_link_columns(resolvers, indices, statement))
    if statement:
        graph = complete_statement_graph(graph, statement)
    elif bipartite or (bipartite is None and infers_sides):
        graph = entities.attach_side_types(graph, bool(bipartite))
    if entities.is_undirected(graph, edge_table, options.context.options.undirected):
        note = "The source is undirected. Each edge is kept once, and matches a shape's edge in either direction."
        graph = replace(graph, undirected=True, notes=(*graph.notes, note))
    size_note = f"Read {format_count(graph.n_nodes, 'node')} and {format_count(graph.n_edges, 'edge')}."
    graph = replace(graph, notes=(size_note, *graph.notes))
    return graph, node_id_names or options.columns.get_names("node_id") or endpoint_names[0]


def _get_bipartite(edge_table: Table, options: ReadOptions) -> bool | None:
    option = options.context.options.bipartite
    return edge_table.bipartite if option is None else option


def _describe_endpoints(graph: Graph, statement: Statement | None) -> str:
    if statement is None:
        return f"edges {graph.roles.source} -> {graph.roles.target}"
    columns = statement.columns._asdict().items()
    return "a statement; " + "; ".join(f"{role}: {'/'.join(names)}" for role, names in columns if names)


def build_graph_from_tables(tables: GraphTables, options: ReadOptions) -> Graph:
    """Build the graph of a source that lists its own nodes and edges. The caller applies the option `labels`."""
    id_names = {"source": "source", "target": "target", "node_id": "node"}
    for option, name in id_names.items():
        if options.columns.get_names(option) not in ([], [name]) and not _is_list_option(option, options):
            raise InputError(f"The graph has its own IDs and edges. Leave out {format_option(option)}.")
    tables.edges.undirected = tables.is_undirected
    return _build_without_label_list(tables.edges, tables.nodes, options.replace_columns(**id_names))[0]


def resolve_timezone(options: ReadOptions, tables: list[Table]) -> ReadOptions:
    """Return `options` with the IANA name of the option `timezone`, or else with the zone that `tables` declare."""
    timezone = options.context.options.timezone
    timezone = (
        roles.find_frame_timezone(options.columns, tables)
        if timezone is None
        else timezones.normalise_timezone(timezone)
    )
    context = replace(options.context, options=replace(options.context.options, timezone=timezone))
    return replace(options, context=context)


def attach_timezone(graph: Graph, options: ReadOptions, utc_offsets: np.ndarray | None = None) -> Graph:
    """Return `graph` with the zone of `options` or else the time column's `utc_offsets`, and a note that names it."""
    if (timezone := options.context.options.timezone) is not None:
        notes = [f"Times are in {timezone}."] if has_datetime_column(graph) else []
        return replace(graph, timezone=timezone, notes=(*graph.notes, *notes))
    if utc_offsets is None:
        return graph
    offsets = pl.Series(utc_offsets).filter(graph.edge_table[str(graph.roles.time)].is_not_null()).unique().sort()
    listing = format_names((f"UTC{timezones.format_utc_offset(offset)}" for offset in offsets), 4)
    note = f"Times are local, as written: {listing}. For another zone, pass {format_option('timezone')}."
    return replace(graph, utc_offsets=utc_offsets, notes=(*graph.notes, note))


def has_datetime_column(graph: Graph) -> bool:
    return any(pl.Datetime in frame.dtypes for frame in (graph.edge_table, graph.node_table, graph.period_table))


def note_unused_options(graph: Graph, options: ReadOptions, tables: list[Table], is_text: bool) -> Graph:
    """Return `graph` with a note on each parsing option that cannot apply to its input.

    Args:
        tables: The edge and node tables, if the input is not a whole graph.
        is_text: Whether an input is text whose encoding it does not declare.
    """
    is_delimited = any(table.separator for table in tables)
    has_datetimes = has_datetime_column(graph)
    requirements = {
        "separator": (is_delimited, "delimited text"),
        "header": (is_delimited or any(table.line_unit == "row" for table in tables), "delimited text or workbook"),
        "encoding": (is_text, "text table"),
        "decimal": (graph.edge_table.width + graph.node_table.width > 0, "column of values"),
        "date_order": (has_datetimes, "column of dates"),
        "timezone": (has_datetimes, "column of dates"),
    }
    notes = [
        f"{format_option(option)} has no effect on the graph, whose input has no {requirement}."
        for option, (is_met, requirement) in requirements.items()
        if not is_met and getattr(options.context.options, option) is not None
    ]
    return replace(graph, notes=(*graph.notes, *notes))


def _is_list_option(option: str, options: ReadOptions) -> bool:
    """Return whether the column `option` can apply to the label list instead of the graph's tables."""
    return option == "node_id" and options.has_label_list


def _make_resolvers(
    edge_table: Table, node_table: Table | None, options: ReadOptions
) -> tuple[ColumnResolver, ColumnResolver | None]:
    """Return a resolver for each table. An option of one table does not reserve a column of the other."""
    if options.has_label_list:  # The option `label` may name a column that only the list has.
        tables, names = (edge_table, node_table or edge_table), options.columns.get_names("label")
        names = [name for name in names if any(find_column(name, table.columns) for table in tables)]
        options = options.replace_columns(label=names)
    edge_resolver = ColumnResolver(edge_table, options.replace_columns(**dict.fromkeys(_NODE_OPTIONS)), node_table)
    if node_table:
        return edge_resolver, ColumnResolver(
            node_table, options.replace_columns(**dict.fromkeys(_EDGE_OPTIONS)), edge_table
        )
    for option in _NODE_OPTIONS:
        if options.columns.get_names(option) and not _is_list_option(option, options):
            raise InputError(
                f"{format_option(option)} names a column of the node table. Pass one with {format_option('nodes')}."
            )
    return edge_resolver, None


def _resolve_edge_columns(resolver: ColumnResolver) -> tuple[roles.EndpointColumns, Statement | None]:
    """Assign every column of the edge table. Return the endpoints' ID columns, and a statement's rows."""
    statement = None
    if columns := find_statement_columns(resolver):
        statement, endpoint_names = read_statement(resolver, columns), (columns.account, columns.counterparty)
        _assign_time_role(resolver)
    else:
        endpoint_names = _resolve_endpoint_columns(resolver)
        _assign_time_role(resolver)
        resolver.assign_amount_roles()
        resolver.normalise_amount_sign()
    resolver.assign_text_role("edge_type")
    resolver.assign_text_role("edge_id")
    resolver.assign_attributes()
    return endpoint_names, statement


def _assign_time_role(resolver: ColumnResolver) -> None:
    """Assign the time. A partition key such as ``date=`` is the time only if the files have none."""
    table = resolver.table
    keys = [
        name for name in table.partition_names if name in resolver.candidates and name not in resolver.included_names
    ]
    keys = [
        name for name in keys if aliases.find_role_columns("period", [name]) or name.lower() in ("dt", "ds", "hour")
    ]
    other_names = [name for name in resolver.candidates if name not in keys]
    if keys and times.find_time_columns(resolver.column_options, table, other_names):
        resolver.assign_role("partition", keys)
        resolver.output_columns |= {name: table.columns[name] for name in keys}
        table.notes.append(f"kept the partition keys {format_names(keys)} only for output")
    resolver.assign_time_role()
    if time_name := resolver.roles.pop("time", None):  # The summary lists it first.
        resolver.roles = {"time": time_name, **resolver.roles}


def _resolve_endpoint_columns(resolver: ColumnResolver) -> roles.EndpointColumns:
    """Assign and return the ID columns of the source and the target, and remove the rows that are not edges."""
    table, options = resolver.table, resolver.column_options
    eligible = set(resolver.candidates).union(
        *(roles.find_requested_columns(option, options, table) for option in ("source", "target"))
    )
    endpoint_names = entities.find_entity_columns(resolver) or roles.find_endpoint_columns(
        options, table, [name for name in resolver.unassigned if name in eligible]
    )
    source_names, target_names = endpoint_names
    resolver.assign_role("source", source_names)
    resolver.assign_role("target", target_names)
    drop_footer_rows(table, source_names + target_names)
    omit_rows_without_ids(table, source_names + target_names)
    roles.reject_adjacency_lists(table, source_names[-1], target_names[-1])
    roles.reject_ambiguous_accounts(table, endpoint_names, resolver.unassigned)
    id_parts = [name for names in endpoint_names if len(names) > 1 for name in names]
    resolver.output_columns |= {name: dtypes.cast_to_text(table.columns[name]) for name in id_parts}
    return endpoint_names


def _resolve_node_id_columns(resolver: ColumnResolver, endpoint_ids: pl.Series, has_bank: bool) -> list[str]:
    """Assign and return the ID columns of the node table. If `has_bank`, an inferred ID starts with the bank column."""
    names = roles.find_node_id_columns(resolver.column_options, resolver.table, resolver.candidates, endpoint_ids)
    if has_bank and not resolver.column_options.node_id:
        names = aliases.find_role_columns("bank", resolver.candidates)[:1] + names
    resolver.assign_role("node_id", names)
    drop_footer_rows(resolver.table, names, endpoint_ids)
    return names


def _attach_names_from_edges(graph: Graph, resolver: ColumnResolver) -> Graph:
    """If the node table has no names, add each node's first name in the source and target name columns of the edges."""
    if graph.roles.name is not None:
        return graph
    if resolver.column_options.name:
        column_names = roles.find_requested_columns("name", resolver.column_options, resolver.table)
        resolver.assign_role("name", column_names)
    elif len(pairs := aliases.find_display_name_pairs(resolver.attribute_names)) == 1:
        column_names = list(pairs[0])
    else:
        return graph
    if len(column_names) != 2:
        raise InputError(
            f"{format_option('name')} takes a column of the node table, or the source's and the target's: 'a,b'."
        )
    names = pl.concat(dtypes.cast_to_text(resolver.table.columns[column_name]) for column_name in column_names)
    occurrences = pl.DataFrame({"node": np.concatenate([graph.source, graph.target]), "name": names})
    first_occurrences = occurrences.drop_nulls().unique("node", keep="first")
    column = pl.Series(make_unique_names([*graph.node_table.columns, "name"])[-1], dtype=pl.String).clear(graph.n_nodes)
    column = column.scatter(first_occurrences["node"], first_occurrences["name"])
    return replace(
        graph, node_table=pl.DataFrame([*graph.node_table, column]), roles=replace(graph.roles, name=column.name)
    )


def _attach_label_column(
    graph: Graph, resolver: ColumnResolver, node_indices: list[np.ndarray], options: ReadOptions
) -> Graph:
    """Label the nodes from the label column of `resolver`. `node_indices` has two arrays for the edge table."""
    name, *other_names = resolver.label_names
    if other_names:
        raise InputError(
            f"{format_option('label')} takes one column. Leave out the others with {format_option('ignore')}."
        )
    row_labels = labels.encode_labels(resolver.table.columns[name], options.labels.positive, resolver.table.source_name)
    origin = f"column {name}" + ("; a node is anomalous if one of its edges is" if len(node_indices) == 2 else "")
    node_labels = labels.aggregate_labels(row_labels, node_indices, graph.n_nodes)
    return labels.attach_labels(graph, node_labels, origin, options)


def _check_id_overlap(graph: Graph, id_column: IdColumn, node_indices: np.ndarray, edge_source_name: str) -> list[str]:
    """Return notes on the nodes that only one table has, or raise an error if the tables share too few IDs."""
    listed_count = int(node_indices.max()) + 1
    has_edge = np.zeros(graph.n_nodes, bool)
    has_edge[graph.source] = has_edge[graph.target] = True
    shared_count, unlisted_count = int(has_edge[:listed_count].sum()), graph.n_nodes - listed_count
    isolated_count = listed_count - shared_count
    if not unlisted_count:
        return [f"{format_count(isolated_count, 'node has', 'nodes have')} no edge."] if isolated_count else []
    note = f"{format_count(unlisted_count, 'node is', 'nodes are')} only in {edge_source_name}"
    if not isolated_count:
        return [f"{note}."]
    isolated_ids, unlisted_ids = (
        graph.id_text[:listed_count].filter(~has_edge[:listed_count]),
        graph.id_text[listed_count:],
    )
    isolated_keys, unlisted_keys = (
        ids.str.to_lowercase().str.strip_chars_start("0") for ids in (isolated_ids, unlisted_ids)
    )
    hint = ""
    if (index := find_first_row(isolated_keys.is_in(unlisted_keys.implode()))) is not None:
        similar_id = unlisted_ids.filter(unlisted_keys == isolated_keys[index])[0]
        hint = (
            f" {quote_value(isolated_ids[index])} and {quote_value(similar_id)} differ only in leading zeros or case, "
            "and are two nodes."
        )
    if shared_count <= _MIN_OVERLAP_SHARE * min(listed_count, shared_count + unlisted_count):
        raise InputError(
            f"The two tables' IDs hardly overlap: only {shared_count:,} of the {listed_count:,} in "
            f"{id_column.table.source_name}, column {quote_value(id_column.name)} ({format_names(isolated_ids[:3])}) "
            f"are among the {shared_count + unlisted_count:,} in {edge_source_name} ({format_names(unlisted_ids[:3])})."
            f"{hint} Use the same spelling in both, or name the right columns with {format_option('node_id')}."
        )
    return [f"{note}, and {isolated_count:,} only in {id_column.table.source_name}.{hint}"]


def _assign_period_role(resolver: ColumnResolver, id_column: IdColumn, node_indices: np.ndarray) -> None:
    """Assign the column that distinguishes the rows of one node, or raise an error for a duplicate ID."""
    is_requested, listed_count = resolver.column_options.period is not None, node_indices.max() + 1
    if not is_requested and listed_count == len(node_indices):
        return
    table, name = resolver.table, resolver.resolve_role("period")
    keys = pl.DataFrame({"node": node_indices})
    if name is not None:
        periods = resolver.typed_columns[name] = dtypes.parse_period_column(
            table, name, resolver.context.options, node_indices
        )
        keys = keys.with_columns(period=periods)
    row = find_first_row(~keys.to_struct().is_first_distinct())
    # A few duplicates in a table with a date column are errors, and do not make it panel data.
    if row is None and (is_requested or len(node_indices) >= _MIN_PERIODS_PER_NODE * listed_count):
        if name is not None and (row := find_first_row(periods.is_null())) is not None:
            raise table.make_cell_error(row, name, "the period is missing. Fill it in.")
        return
    if name is not None and row is not None:
        message = f"is repeated within one period of {quote_value(name)}. Keep one row for each node and period"
    else:
        row = int(np.argmax(node_indices != np.arange(len(node_indices))))
        first_row = int(np.argmax(node_indices == node_indices[row]))
        message = f"is repeated from {table.format_row(first_row)}. Keep one row for each node"
    message += f", or name the column of periods with {format_option('period')}."
    if bank_names := aliases.find_role_columns("bank", resolver.unassigned):
        option = format_option("node_id", f"{bank_names[0]},{id_column.name}")
        message += f" If they are accounts at two banks, pass {option}."
    raise table.make_cell_error(row, id_column.name, f"the ID {quote_value(id_column.ids[row])} {message}")


def attach_node_table(graph: Graph, resolver: ColumnResolver, node_indices: np.ndarray) -> Graph:
    """Return `graph` with the node roles and a row for each node: that of its latest period, or else nulls."""
    node_table, excluded_columns = resolver.build_frames()
    output_table = excluded_columns.output_only
    if (period_name := resolver.roles.get("period")) is not None:
        graph = replace(graph, period_table=node_table, period_node_indices=node_indices)
        keys = pl.DataFrame({"node": node_indices, "period": node_table[period_name]}).with_row_index()
        latest_rows = keys.sort("node", "period").filter(pl.col("node").is_last_distinct())["index"]
        node_table = pl.DataFrame([column[latest_rows] for column in node_table if column.name != period_name])
        output_table = pl.DataFrame([column[latest_rows] for column in output_table])
    return replace(
        graph,
        node_table=pad_with_nulls(node_table, graph.n_nodes),
        excluded_node_columns=replace(excluded_columns, output_only=pad_with_nulls(output_table, graph.n_nodes)),
        roles=replace(graph.roles, **resolver.roles),
    )
