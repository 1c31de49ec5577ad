"""The part of `read_graph` that reads maps."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option
from oddgraph.graph import Graph, find_isolated_nodes
from oddgraph.io.base import ReadOptions, Table
from oddgraph.io.formats.features import FEATURE_SUFFIXES, Features, read_features
from oddgraph.io.formats.registry import load_table, resolve_path
from oddgraph.io.maps.geography import attach_borders, attach_coordinates, attach_shapes, derive_borders
from oddgraph.io.maps.node_tables import build_node_graph, read_records
from oddgraph.io.schema.dtypes import cast_to_text
from oddgraph.io.schema.labels import attach_label_list
from oddgraph.options.hotspots import MapOptions

_EDGE_OPTION_NAMES = ("source", "target", "sheet", "encoding")
_SNIFFED_BYTES = 4096


def is_map_input(arguments: dict[str, Any]) -> bool:
    """Return whether the node table defines the nodes, so that `read_map` reads these arguments of `read_graph`."""
    edges, nodes, strata = arguments["edges"], arguments["nodes"], arguments["strata"]
    is_gal = isinstance(edges, str | Path) and str(edges).lower().removesuffix(".gz").endswith(".gal")
    return (
        edges is None
        or _is_feature_file(edges)
        or (nodes is not None and (is_gal or strata is not None or _is_feature_file(nodes)))
    )


def read_map(read_graph: Callable[..., Graph], arguments: dict[str, Any]) -> Graph:
    """Return the graph of `arguments`, the arguments of `read_graph`, for which `is_map_input` is true."""
    options, map_options = ReadOptions.from_arguments(arguments), MapOptions.from_arguments(arguments)
    edges, nodes = arguments["edges"], arguments["nodes"]
    geometry = map_options.geometry
    if _is_feature_file(edges):
        edges, geometry = None, edges
    features = _load_features(geometry, nodes, options)
    borders = None if edges is None else read_graph(edges, **{name: arguments[name] for name in _EDGE_OPTION_NAMES})
    known_ids = pl.Series(dtype=pl.String) if borders is None else borders.id_text
    if features is not None and (nodes is None or _is_feature_file(nodes)) and nodes in (None, geometry or nodes):
        table = replace(features.properties, columns=dict(features.properties.columns))
        if map_options.geometry_id and not options.columns.node_id:
            options = options.replace_columns(node_id=map_options.geometry_id)
    elif nodes is not None:
        sheet_option = "sheet" if edges is None and arguments["node_sheet"] is None else "node_sheet"
        table = load_table(nodes, "the node table", replace(options.context, sheet_option=sheet_option))
        known_ids = _get_distinct_values(features.properties) if features and borders is None else known_ids
    else:
        raise InputError(f"Give a table of edges, or {format_option('nodes')}, or {format_option('geometry')}.")
    node_options = options.replace_columns(source=None, target=None)
    if map_options.events is not None:
        node_options = node_options.replace_columns(time=None, period=None)
    graph = build_node_graph(table, node_options, known_ids, map_options.strata is not None)
    if borders is not None:
        graph = attach_borders(graph, borders, borders.files[0].name if borders.files else "the edge table")
    graph = _attach_map_data(graph, features, map_options, options)
    if borders is None and features is not None:
        graph = derive_borders(graph)
    notes = [f"Read {format_count(graph.n_nodes, 'node')} and {format_count(graph.n_edges, 'edge')}.", *graph.notes]
    if graph.n_edges and (is_isolated := find_isolated_nodes(graph.source, graph.target, graph.n_nodes)).any():
        subject = format_count(int(is_isolated.sum()), "node has", "nodes have")
        notes.append(f"{subject} no edge: {format_names(graph.ids.filter(is_isolated), 3)}.")
    files = _resolve_paths(arguments["nodes"], arguments["edges"], arguments["labels"], geometry, map_options.events)
    graph = replace(graph, notes=tuple(notes), files=files, encoding=arguments["encoding"])
    return attach_label_list(graph, options, options.columns.get_names("node_id"))


def attach_map(graph: Graph, arguments: dict[str, Any]) -> Graph:
    """Return `graph`, which was read from an edge table, with the coordinates, shapes and events of `arguments`."""
    options, map_options = ReadOptions.from_arguments(arguments), MapOptions.from_arguments(arguments)
    features = _load_features(map_options.geometry, arguments["nodes"], options)
    if all(value is None for value in (features, map_options.coordinates, map_options.lonlat, map_options.events)):
        return (
            graph  # Only `find_hotspots` looks for the aliases of coordinates, so that no other command fails on them.
        )
    graph = _attach_map_data(graph, features, map_options, options)
    return replace(graph, files=(*graph.files, *_resolve_paths(map_options.geometry, map_options.events)))


def _attach_map_data(graph: Graph, features: Features | None, map_options: MapOptions, options: ReadOptions) -> Graph:
    if features is not None:
        graph = attach_shapes(graph, features, map_options.geometry_id)
    elif map_options.geometry_id is not None:
        raise InputError(f"{format_option('geometry_id')} needs {format_option('geometry')}.")
    graph = attach_coordinates(graph, map_options)
    if map_options.events is None:
        return graph
    records, notes = read_records(map_options.events, graph, "events", options)
    return replace(graph, records=records, notes=(*graph.notes, *notes))


def _load_features(geometry: Any, nodes: Any, options: ReadOptions) -> Features | None:
    """Read `geometry`, or else `nodes` if that is a file of features."""
    if geometry is None and not _is_feature_file(nodes):
        return None
    if (path := resolve_path(nodes if geometry is None else geometry)) is None:
        raise InputError(f"{format_option('geometry')} takes the path of a GeoJSON file, shapefile or GeoPackage.")
    return read_features(path, options.context)


def _is_feature_file(source: Any) -> bool:
    if not isinstance(source, str | Path):
        return False
    name, path = str(source).lower(), Path(source).expanduser()
    if name.endswith(".json") and path.is_file():
        with path.open("rb") as file:
            return b'"FeatureCollection"' in file.read(_SNIFFED_BYTES)
    return name.removesuffix(".gz").endswith(FEATURE_SUFFIXES)


def _get_distinct_values(properties: Table) -> pl.Series:
    """Return the values of the properties that could be IDs. Row numbers also match counts, so they come last."""
    columns = [cast_to_text(column).drop_nulls() for column in properties.columns.values()]
    columns = [column for column in columns if 2 * column.n_unique() > properties.height]
    labels = [column for column in columns if not _is_row_number(column)]
    return pl.concat([pl.Series(dtype=pl.String), *(labels or columns)]).unique(maintain_order=True)


def _is_row_number(column: pl.Series) -> bool:
    return bool((np.diff(column.cast(pl.Float64, strict=False).to_numpy()) == 1).all())


def _resolve_paths(*sources: Any) -> tuple[Path, ...]:
    return tuple(path.resolve() for path in map(resolve_path, sources) if path is not None)
