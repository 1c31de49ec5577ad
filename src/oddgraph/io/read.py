"""The entry points for files and data frames."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from oddgraph._core import InputError, format_option
from oddgraph.graph import Graph
from oddgraph.io.base import GraphMatrices, ParseContext, ReadOptions, Table
from oddgraph.io.formats.registry import (
    GraphFormat,
    get_format,
    guard_reading,
    validate_sheet_option,
)
from oddgraph.io.graph_builder import build_graph, build_graph_from_tables, note_unused_options
from oddgraph.io.maps.read import attach_map, is_map_input, read_map
from oddgraph.io.objects import build_graph_from_matrices
from oddgraph.io.schema.labels import attach_label_list
from oddgraph.io.schema.lists import extract_list_ids, load_list
from oddgraph.io.sources import list_files, load_source
from oddgraph.options.reading import ParseOptions


@guard_reading()
def read_graph(
    edges: Any = None,
    nodes: Any = None,
    *,
    source: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    account: str | Sequence[str] | None = None,
    counterparty: str | Sequence[str] | None = None,
    debit: str | None = None,
    credit: str | None = None,
    direction: str | None = None,
    inflow: Any = None,
    undirected: bool | None = None,
    bipartite: bool | None = None,
    link_on: str | Sequence[str] | None = None,
    node_id: str | Sequence[str] | None = None,
    time: str | Sequence[str] | None = None,
    amount: str | None = None,
    currency: str | None = None,
    edge_type: str | None = None,
    edge_id: str | None = None,
    port: str | None = None,
    node_type: str | None = None,
    name: str | Sequence[str] | None = None,
    period: str | None = None,
    ignore: str | Sequence[str] | None = None,
    include: str | Sequence[str] | None = None,
    categories: str | Sequence[str] | None = None,
    label: str | None = None,
    labels: Any = None,
    positive: Any = None,
    unlisted: str = "ordinary",
    rates: Any = None,
    invert_rates: bool | None = None,
    sheet: str | int | None = None,
    node_sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
    geometry: Any = None,
    geometry_id: str | None = None,
    coordinates: str | Sequence[str] | None = None,
    lonlat: str | Sequence[str] | None = None,
    events: Any = None,
    strata: str | Sequence[str] | None = None,
) -> Graph:
    """Read a graph from a table of edges and, if there is one, a table of nodes.

    Common column names, separators, number formats and date formats are recognised, so most files need no option. If
    the input is ambiguous, an `InputError` names the option that resolves it. ``graph.notes`` lists what was read.

    Args:
        edges: A path (text, Excel, Parquet or JSON Lines), or a pandas, polars or Arrow table. A .mat, .mtx, .graphml
            or .graph file holds a whole graph. A list of paths, a directory or a glob pattern is read as one table.
        nodes: A table, given in the same ways, with a row for each node, or for each node and period.
        source, target, node_id: The column of each ID, or several, such as a bank and an account.
        account, counterparty: The two parties of a statement, in place of `source` and `target`.
        debit, credit: A statement's columns of money out and money in. Or pass a signed `amount`, or `direction`.
        direction, inflow: A statement's column that says which way a row goes, and its value or values for money in.
        undirected: Whether the order of source and target means nothing. The default is what the file says.
        bipartite: Whether sources and targets are two kinds of entity, whose IDs are separate namespaces.
        link_on: Columns, such as a device or an address, whose shared values relate nodes.
        time: The edges' time column, or a date column and one for the time of day.
        amount, currency, edge_type, edge_id, port: Columns of the edge table.
        node_type, period: Columns of the node table.
        name: The node column to show beside IDs, or two edge columns: the source's name and the target's.
        ignore: Columns of either table to exclude from detectors and searches.
        include: Columns to use although their names suggest labels.
        categories: Columns to read as categories although they hold numbers.
        label: The column of ground-truth labels, in either table. It is used only for metrics.
        labels: A separate, partial list of IDs with or without labels: a path, a table, a dict or a list.
            Or a list with a label for every node, in node order.
        positive: The label that marks an anomalous node.
        unlisted: What nodes that ``labels`` leaves out count as: "ordinary" or "unknown".
        rates: What one unit of each currency is worth in a common one: a path, a table or a dict.
        invert_rates: True if each rate is instead the units of its currency for one of the common currency, and False
            if it is not. With None, rates that appear to be inverted are an error.
        sheet, node_sheet: The name or number (from 1) of each table's sheet in a workbook.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.
        separator: The character between cells, or "tab".
        header: Whether the first row names the columns.
        decimal: "." or ",", for a column that is valid with either.
        date_order: "dmy", "mdy" or "ymd", for a column that is valid in several orders.
        timezone: The zone, such as "Europe/Berlin", in which times are shown, and in which those without a zone are
            read. The default is a data frame's own zone, or else each time as it is written.
        geometry, geometry_id: A GeoJSON file, shapefile or GeoPackage, and its property that holds the node IDs.
            Without `edges`, polygons that share a point get an edge.
        coordinates, lonlat: Two node columns of planar coordinates, or of longitude and latitude.
        events: A path or a table with a row for each case, with its node and its time.
        strata: The columns that distinguish the rows of one node and period in `nodes`.
    """
    arguments = dict(locals())
    if is_map_input(arguments):
        return read_map(read_graph, arguments)
    options = ReadOptions.from_arguments(arguments)
    if nodes is None and node_sheet is not None:
        nodes = edges
    edge_files, node_files = list_files(edges), list_files(nodes)
    list_paths = [
        path for value in (labels, rates) if isinstance(value, str | os.PathLike) for path in list_files(value)
    ]
    files = tuple(path.resolve() for path in (*edge_files, *node_files, *list_paths))
    path = edge_files[0] if len(edge_files) == 1 else None
    if path is not None and isinstance(file_format := get_format(path), GraphFormat):
        for option in ("sheet", "node_sheet"):
            validate_sheet_option(path.name, file_format, replace(options.context, sheet_option=option))
        if nodes is not None:
            raise InputError(f"{path.name} holds its own nodes. Leave out {format_option('nodes')}.")
        return attach_map(
            replace(_read_graph_file(path, file_format, options), files=files, encoding=encoding), arguments
        )
    other_files = list_paths if nodes is edges else [*node_files, *list_paths]
    edge_table = load_source(edges, "the edge table", replace(options.context, sheet_option="sheet"), other_files)
    node_context = replace(options.context, edge_table=edge_table, sheet_option="node_sheet")
    node_table = None if nodes is None else load_source(nodes, "the node table", node_context)
    tables = [edge_table, *filter(None, [node_table])]
    is_text = any(table.separator or table.line_unit == "record" for table in tables)
    graph = note_unused_options(build_graph(edge_table, node_table, options), options, tables, is_text)
    return attach_map(replace(graph, files=files, encoding=encoding), arguments)


def _read_graph_file(path: Path, file_format: GraphFormat, options: ReadOptions) -> Graph:
    content = file_format.read(path, options)
    if isinstance(content, GraphMatrices):
        graph = build_graph_from_matrices(content, options.labels.positive)
        if (undirected := options.context.options.undirected) is not None:
            graph = replace(graph, undirected=undirected)
    elif content.nodes.height:
        graph = build_graph_from_tables(content, options)
    else:
        raise InputError(f"{path.name} is empty: it has no nodes.")
    graph = note_unused_options(graph, options, [], is_text=".graph" in path.suffixes)
    return attach_label_list(graph, options, options.columns.get_names("node_id"))


@guard_reading()
def read_ids(path: str | os.PathLike[str], encoding: str | None = None) -> list[str]:
    """Return the IDs in `path`: one on each line, all on one line, or in the ID column or first column of a table.

    `encoding` applies if the file is not valid UTF-8, because a list is often written by hand rather than exported.
    """

    def load_ids(encoding: str | None) -> Table:
        return load_list(path, "the list", ParseContext(ParseOptions(encoding=encoding)), ("node_id",))

    try:
        table = load_ids(encoding and "utf_8")
    except InputError:
        if encoding is None:
            raise
        table = load_ids(encoding)
    if table.height == 1 and not table.has_header:
        table = Table.from_columns([pl.concat(table.columns.values())], table.source_name)
    return extract_list_ids(table, [])[0].to_list()
