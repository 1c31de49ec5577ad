"""Attaches coordinates, shapes and borders to the nodes of a graph."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, make_unknown_name_error, quote_value
from oddgraph._core.geography import Geography
from oddgraph._core.identifiers import normalise_name
from oddgraph.graph import Graph, find_column
from oddgraph.io.formats.features import Features, import_geo_library
from oddgraph.io.parsing import aliases
from oddgraph.io.schema.dtypes import cast_to_text
from oddgraph.options.hotspots import MapOptions

_AFFIX = "(?:centroid|centre|center|point|intpt|coord|coordinate|deg|dd)?"
# The aliases of two coordinate columns, and whether they are spherical. The first pair that matches is used.
_COORDINATE_ALIASES = (("longitude|long|lon|lng", "latitude|lat", True), ("x|easting", "y|northing", False))
_BORDER_TOLERANCE = 1e-7  # as a fraction of the map's extent: a narrower gap between polygons is rounding error


def attach_coordinates(graph: Graph, options: MapOptions) -> Graph:
    """Return `graph` with the points in the columns that `options` names, or that have the aliases of coordinates."""
    if options.coordinates is not None and options.lonlat is not None:
        raise InputError(f"Give {format_option('coordinates')} or {format_option('lonlat')}, not both.")
    if options.coordinates is None and options.lonlat is None:
        if (found := _find_coordinate_columns(graph)) is None:
            return graph
        names, is_spherical = found
    else:
        is_spherical = options.lonlat is not None
        option_name = "lonlat" if is_spherical else "coordinates"
        names = split_names(getattr(options, option_name))
        if len(names) != 2:
            raise InputError(f"{format_option(option_name)} takes two node columns, not {format_names(names)}.")
    points = np.column_stack([graph.get_node_values(name) for name in names])
    if is_spherical and (is_invalid := (np.abs(points) > (360, 90)).any(axis=1)).any():
        node = int(is_invalid.argmax())
        raise InputError(
            f"Node {quote_value(graph.ids[node])} has the longitude {points[node, 0]:g} and the latitude "
            f"{points[node, 1]:g}, which are not degrees. Check that {format_names(names)} are not swapped or, if they "
            f"are planar, name them with {format_option('coordinates')}."
        )
    points[~np.isfinite(points).all(axis=1)] = np.nan
    geography = replace(graph.geography or Geography(points, is_spherical), points=points, is_spherical=is_spherical)
    return replace(graph, geography=geography, notes=(*graph.notes, _describe_distances(names, is_spherical)))


def split_names(value: str | Sequence[str]) -> list[str]:
    """Return the column names in a list, or in text such as "x,y"."""
    return [name.strip() for item in ([value] if isinstance(value, str) else value) for name in str(item).split(",")]


def _describe_distances(names: Sequence[str], is_spherical: bool) -> str:
    note = f"Distances are {'great-circle' if is_spherical else 'planar'}, from the columns {format_names(names)}."
    if not is_spherical and all(map(_match_alias, _COORDINATE_ALIASES[0][:2], names)):
        note += f" For great-circle distances, name them with {format_option('lonlat')}."
    return note


def _match_alias(alias: str, name: str) -> bool:
    return bool(re.fullmatch(f"{_AFFIX}(?:{alias}){_AFFIX}[0-9]*", normalise_name(name).replace(" ", "")))


def _find_coordinate_columns(graph: Graph) -> tuple[list[str], bool] | None:
    withheld = graph.excluded_node_columns
    columns = [*graph.node_table, *(withheld.output_only[name] for name in withheld.suspected_labels)]
    numeric_names = [column.name for column in columns if column.dtype.is_numeric()]
    for x_alias, y_alias, is_spherical in _COORDINATE_ALIASES:
        matches = [[name for name in numeric_names if _match_alias(alias, name)] for alias in (x_alias, y_alias)]
        if len(matches[0]) == len(matches[1]) == 1:
            return [matches[0][0], matches[1][0]], is_spherical
    return None


def attach_shapes(graph: Graph, features: Features, id_property: str | None) -> Graph:
    """Return `graph` with the shapes of `features`, and their centroids as points. One node's features are united."""
    shapely, source_name = import_geo_library("shapely"), features.properties.source_name
    name, nodes = _match_features(graph, features, id_property)
    shapes = np.full(graph.n_nodes, None, object)
    for node, shape in zip(nodes.tolist(), shapely.make_valid(features.shapes), strict=True):
        if node >= 0 and shape is not None:
            shapes[node] = shape if shapes[node] is None else shapely.union(shapes[node], shape)
    centroids = shapely.centroid(shapes)
    points = np.column_stack([shapely.get_x(centroids), shapely.get_y(centroids)])
    if features.is_spherical:
        bounds = shapely.bounds(shapes)
        for node in np.flatnonzero(bounds[:, 2] - bounds[:, 0] > 180):  # The shape is split at the antimeridian.
            shifted = shapely.transform(shapes[node], lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]))
            points[node] = shifted.centroid.coords[0]

    unit = "longitude and latitude" if features.is_spherical else "planar"
    notes = [f"{source_name}: node IDs in {name}; coordinates are {unit}."]
    if (is_unused := nodes < 0).any():
        examples = format_names(features.properties.columns[name].filter(is_unused), 3)
        notes.append(f"Left out {format_count(int(is_unused.sum()), 'feature')} without a node: {examples}.")
    if (is_missing := shapely.is_missing(shapes)).any():
        subject = format_count(int(is_missing.sum()), "node has", "nodes have")
        notes.append(f"{subject} no shape in {source_name}: {format_names(graph.ids.filter(is_missing), 3)}.")
    geography = Geography(points, features.is_spherical, shapes, features.is_spherical, features.crs)
    graph = replace(graph, geography=geography, notes=(*graph.notes, *notes))
    return _attach_feature_names(graph, features, name, nodes)


def _attach_feature_names(graph: Graph, features: Features, id_property: str, nodes: np.ndarray) -> Graph:
    """If the nodes have no names, add those in the features' properties."""
    columns = features.properties.columns
    names = aliases.find_role_columns("name", (name for name in columns if name != id_property))
    if graph.roles.name is not None or not names or names[0] in graph.node_table.columns:
        return graph
    matched_nodes, rows = np.unique(nodes, return_index=True)
    values = cast_to_text(columns[names[0]]).gather(rows[matched_nodes >= 0])
    column = values.clear(graph.n_nodes).scatter(matched_nodes[matched_nodes >= 0], values)
    node_table = pl.DataFrame([*graph.node_table, column])
    return replace(graph, node_table=node_table, roles=replace(graph.roles, name=column.name))


def _match_features(graph: Graph, features: Features, id_property: str | None) -> tuple[str, np.ndarray]:
    """Return the property that holds the node IDs, and the node index of each feature, or -1."""
    columns, source_name = features.properties.columns, features.properties.source_name
    names = list(columns)
    if id_property is not None:
        if (name := find_column(id_property, columns)) is None:
            raise make_unknown_name_error(f"property of {source_name} named", id_property, columns)
        names = [name]
    matches = {name: locate_loosely(graph, cast_to_text(columns[name])) for name in names}
    counts = {name: len(np.unique(nodes[nodes >= 0])) for name, nodes in matches.items()}
    best_count = max(counts.values())
    if 2 * best_count <= min(graph.n_nodes, len(features.shapes)):
        raise InputError(
            f"No property of {source_name} holds the node IDs, such as {format_names(graph.ids[:3])}: the best matches "
            f"{best_count:,} of {graph.n_nodes:,}. Its properties: {format_names(columns)}. Use the same IDs in both "
            f"files, or name the node table's column with {format_option('node_id')}."
        )
    # A row number can match numeric IDs by coincidence, so the name of the node table's ID column takes precedence.
    table_names = graph.excluded_node_columns.column_order
    same_names = [name for name in names if find_column(name, table_names) and 5 * counts[name] >= 4 * best_count]
    best_count = max(counts[name] for name in same_names or names)
    best_names = [name for name in same_names or names if counts[name] == best_count]
    if any(not np.array_equal(matches[name], matches[best_names[0]]) for name in best_names):
        id_names = [name for name in best_names if not find_column(name, graph.node_table.columns)]
        if not same_names or len(id_names) != 1:
            raise InputError(
                f"{source_name}: more than one property could hold the node IDs: {format_names(best_names)}. "
                f"Choose with {format_option('geometry_id')}."
            )
        best_names = id_names
    return best_names[0], matches[best_names[0]]


def locate_loosely(graph: Graph, ids: pl.Series) -> np.ndarray:
    """As `Graph.locate`, and also ignore case and leading zeros where that identifies exactly one node."""

    def normalise_keys(text: pl.Series) -> pl.Series:
        return text.str.strip_chars().str.to_lowercase().str.replace(r"^0+([0-9]+)$", "${1}")

    nodes = graph.locate(ids.fill_null(""))
    if (nodes >= 0).all():
        return nodes
    keys = normalise_keys(graph.id_text)
    indices = (keys.is_unique() & ~pl.Series(np.isin(np.arange(graph.n_nodes), nodes))).arg_true()
    loose_nodes = normalise_keys(ids).replace_strict(keys.gather(indices), indices, default=-1, return_dtype=pl.Int64)
    return np.where(nodes >= 0, nodes, loose_nodes.fill_null(-1).to_numpy())


def derive_borders(graph: Graph) -> Graph:
    """Return `graph` with an edge for each pair of polygons that share a point: queen contiguity."""
    shapely = import_geo_library("shapely")
    assert graph.geography is not None and graph.geography.shapes is not None
    shapes = np.where(shapely.get_dimensions(graph.geography.shapes) == 2, graph.geography.shapes, np.array(None))
    if shapely.is_missing(shapes).all():
        return graph
    left, bottom, right, top = shapely.total_bounds(shapes)
    tolerance = _BORDER_TOLERANCE * max(right - left, top - bottom)
    pairs = shapely.STRtree(shapes).query(shapes, predicate="dwithin", distance=tolerance)
    source, target = np.unique(pairs[:, pairs[0] < pairs[1]], axis=1).astype(np.int32)
    note = "Two nodes have a border if their polygons share a point."
    return replace(graph, source=source, target=target, undirected=True, notes=(*graph.notes, note))


def attach_borders(graph: Graph, borders: Graph, source_name: str) -> Graph:
    """Return `graph` with the edges of `borders`, whose nodes are matched by ID."""
    nodes = locate_loosely(graph, borders.id_text)
    is_unknown = nodes < 0
    # Without an ID column, a GAL file numbers its nodes. A partial match would then join unrelated nodes.
    if is_unknown.any() and (len(np.unique(nodes[~is_unknown])) < graph.n_nodes or is_unknown.all()):
        raise InputError(
            f"{source_name} has {format_count(int(is_unknown.sum()), 'ID')} that the node table lacks: "
            f"{format_names(borders.ids.filter(is_unknown), 3)}. The node table has IDs such as "
            f"{format_names(graph.ids[:3])}. Use the same IDs in both, or name the column with "
            f"{format_option('node_id')}."
        )
    source, target = nodes[borders.source].astype(np.int32), nodes[borders.target].astype(np.int32)
    is_kept = (source >= 0) & (target >= 0)
    notes = graph.notes
    if not is_kept.all():
        notes += (f"Left out {format_count(int((~is_kept).sum()), 'edge')} of {source_name} to unlisted nodes.",)
    return replace(graph, source=source[is_kept], target=target[is_kept], undirected=True, notes=notes)
