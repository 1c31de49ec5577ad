"""The geometry of the report's maps, and of the chart of a cluster's counts over time.

Map coordinates are integers from 0 to `_MAP_EXTENT`, and y increases downward. A *view* shows a square part of the map
in `VIEW_PIXELS` pixels, and its labels and points are in pixels, so that their size does not depend on the zoom.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from oddgraph._core.formatting import format_value
from oddgraph._core.geography import project_stereographic
from oddgraph.graph import Graph
from oddgraph.options.search import SIGNIFICANCE_LEVEL
from oddgraph.report.diagram import Rectangle, compute_shade
from oddgraph.report.tables import escape_and_truncate
from oddgraph.results.hotspots import Hotspot, PeriodSeries, format_expected
from oddgraph.results.subgraph import format_nodes

VIEW_PIXELS = 440
RATIO_THRESHOLDS = (0.8, 1.0, 1.25, 2.0)  # of observed to expected; the legend in hotspots.html states the same values
_MAP_EXTENT = 100_000
_MAX_VERTICES = 150_000  # of all shapes together, so that the file is small enough to send
_MAX_BACKGROUND_POINTS = 20_000
_MAX_VIEW_NODES = 3000
_MAX_VIEW_BORDERS = 3000
_MIN_VIEW_FRACTION = 0.02  # of the map
_CELL_WIDTH_PIXELS, _LABEL_HEIGHT_PIXELS, _MAX_LABEL_LENGTH = 6.4, 13, 18
_MAX_LABELLED_NODES = 40  # a larger cluster has only tooltips
_PIVOT_COUNT = 50
_MAX_BARS = 400


class BaseMap(NamedTuple):
    """All nodes in map coordinates. Every view draws `background`."""

    points: np.ndarray  # (node count, 2) float64, NaN if unknown
    bounds: np.ndarray  # (node count, 4) float64: each node's min x, min y, max x and max y
    paths: list[str]  # the SVG path of each node's polygons, or ""
    background: str  # the path of all polygons
    background_points: str  # a path with a segment of length 0 for each node without polygons


class MapNode(NamedTuple):
    path: str  # in map coordinates; "" for a point
    point: np.ndarray  # (2,) pixels
    style: str  # a CSS class
    tooltip: str


class MapView(NamedTuple):
    height: float  # in pixels
    transform: str  # from map coordinates to pixels
    nodes: list[MapNode]
    borders: str  # a path in pixels
    labels: dict[Rectangle, str]
    point_radius: float


class SeriesChart(NamedTuple):
    """Coordinates are fractions of the chart's width and height."""

    bars: list[tuple[float, bool, str]]  # the height, whether the bar is in the cluster's periods, and the tooltip
    expected: list[float]
    max_count: float
    first_label: str
    last_label: str
    periods_per_bar: int


def build_base_map(graph: Graph) -> BaseMap | None:
    """Return the map of `graph`, or None if no node has a position."""
    geography = graph.geography
    if geography is None or np.isnan(geography.points).all():
        return None
    if geography.shapes is not None:
        return _build_shape_map(geography.shapes, geography.has_spherical_shapes)
    planar = geography.get_planar_points()
    points = _scale_to_map(planar, planar)
    return BaseMap(points, np.tile(points, 2), [""] * len(points), "", _format_points(points))


def build_graph_layout(hotspot: Hotspot) -> BaseMap:
    """Position the nodes of a connected `hotspot` by their hop distances, with Pivot MDS (Brandes and Pich 2006)."""
    from scipy.sparse.csgraph import shortest_path

    nodes = list(hotspot.node_numbers)
    adjacency = hotspot.graph.adjacency[nodes][:, nodes]
    pivots = np.linspace(0, len(nodes) - 1, min(len(nodes), _PIVOT_COUNT)).astype(np.int64)
    squares = shortest_path(adjacency, unweighted=True, indices=pivots).T ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    vectors, singular_values, _ = np.linalg.svd(np.pad(centred, (0, 1)), full_matrices=False)
    planar = vectors[:-1, :2] * np.sqrt(singular_values[:2])
    # Nodes with the same distances to all pivots would coincide.
    planar += np.random.default_rng(0).normal(0, 0.2 * np.ptp(planar) / max(squares.max() ** 0.5, 1), planar.shape)
    points = np.full((hotspot.graph.n_nodes, 2), np.nan)
    points[nodes] = _scale_to_map(planar, planar)
    return BaseMap(points, np.tile(points, 2), [""] * len(points), "", "")


def _scale_to_map(points: np.ndarray, reference: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(reference, axis=0), np.nanmax(reference, axis=0)
    return (points - (low[0], high[1])) * (1, -1) * (_MAP_EXTENT / ((high - low).max() or 1))


def _build_shape_map(shapes: np.ndarray, is_spherical: bool) -> BaseMap:
    import shapely

    def project_vertices(vertices: np.ndarray) -> np.ndarray:
        planar = project_stereographic(vertices, vertices) if is_spherical else vertices
        return _scale_to_map(planar, planar)

    shapes = simplified = shapely.transform(shapes, project_vertices)
    for tolerance in (2, 8, 32, 128):
        if shapely.get_num_coordinates(simplified).sum() > _MAX_VERTICES:
            simplified = shapely.simplify(shapes, tolerance)
    anchors = shapely.point_on_surface(simplified)
    points = np.column_stack([shapely.get_x(anchors), shapely.get_y(anchors)])
    paths = [_format_rings(shapely.get_rings(shapely.get_parts(shapely.get_parts(shape)))) for shape in simplified]
    has_no_path = np.array([not path for path in paths])
    return BaseMap(points, shapely.bounds(shapes), paths, "".join(paths), _format_points(points[has_no_path]))


def _format_rings(rings: Sequence[Any]) -> str:
    """Return a closed subpath for each ring, in relative coordinates, which are shorter."""
    steps = (np.diff(np.array(ring.coords)[:-1, :2].round().astype(np.int64), axis=0, prepend=0) for ring in rings)
    return "".join("M{} {}l{}z".format(*step[0], " ".join(map(str, step[1:].ravel().tolist()))) for step in steps)


def _format_points(points: np.ndarray) -> str:
    points = points[~np.isnan(points).any(axis=1)]
    cell_size = 1 if len(points) <= _MAX_BACKGROUND_POINTS else _MAP_EXTENT // int(_MAX_BACKGROUND_POINTS**0.5)
    cells = np.unique((points / cell_size).round().astype(np.int64), axis=0) * cell_size
    return "".join(f"M{x} {y}h0" for x, y in cells.tolist())


def build_overview(base: BaseMap, hotspots: Sequence[Hotspot]) -> MapView:
    """Show the whole map, with each cluster numbered and styled by its significance and direction."""
    scale, offset, height = _fit_view(base.bounds, margin=0.03)
    pixels, nodes, labels = base.points * scale + offset, [], dict[Rectangle, str]()
    for number, hotspot in enumerate(hotspots, 1):
        is_significant = hotspot.p_value is None or hotspot.p_value <= SIGNIFICANCE_LEVEL
        is_low = (hotspot.observed or 0) < (hotspot.expected or 0)
        style = "chance" if not is_significant else "low" if is_low else "first" if number == 1 else "high"
        members = _get_drawn_members(base, hotspot)
        texts = format_nodes(hotspot)
        nodes += [
            MapNode(base.paths[node], pixels[node], style, escape_and_truncate(f"Cluster {number}: {texts[index]}"))
            for index, node in members
        ]
        if members:
            positions = pixels[[node for _, node in members]]
            order = np.linalg.norm(positions - positions.mean(axis=0), axis=1).argsort()
            shifts = [(0, 0)] if base.background else [(0, -11), (0, 11), (11, 0), (-11, 0)]
            _add_label(labels, str(number), (positions[order[:20], None] + shifts).reshape(-1, 2), height)
    return MapView(height, _format_transform(scale, offset), nodes[:_MAX_VIEW_NODES][::-1], "", labels, 3.5)


def build_cluster_view(base: BaseMap, hotspot: Hotspot) -> MapView | None:
    """Show one cluster with its names and all its borders. Returns None if none of its nodes has a position."""
    if not (members := _get_drawn_members(base, hotspot)):
        return None
    scale, offset, height = _fit_view(base.bounds[[node for _, node in members]], margin=0.12)
    pixels, texts = base.points * scale + offset, format_nodes(hotspot)
    names = hotspot.graph.get_names(hotspot.node_numbers) or [None] * len(texts)
    nodes, labels = [], dict[Rectangle, str]()
    for index, node in members:
        style, tooltip = _describe_member(hotspot, index)
        nodes.append(MapNode(base.paths[node], pixels[node], style, escape_and_truncate(f"{texts[index]}: {tooltip}")))
        shifts = [(0, 0), (0, 9), (0, -9), (0, 18), (0, -18)] if base.paths[node] else [(0, -13), (0, 13)]
        label = escape_and_truncate(names[index] or hotspot.nodes[index], _MAX_LABEL_LENGTH)
        if len(members) <= _MAX_LABELLED_NODES:
            _add_label(labels, label, pixels[node] + shifts, height)
    pairs = sorted({tuple(sorted(hotspot.node_numbers[end] for end in link[:2])) for link in hotspot.links})
    segments = (pixels[list(pair)].ravel() for pair in pairs[:_MAX_VIEW_BORDERS] if not base.background)
    borders = "".join("M{:.1f} {:.1f}L{:.1f} {:.1f}".format(*ends) for ends in segments if not np.isnan(ends).any())
    return MapView(height, _format_transform(scale, offset), nodes, borders, labels, 6 if labels else 3.5)


def _get_drawn_members(base: BaseMap, hotspot: Hotspot) -> list[tuple[int, int]]:
    """Return (index in the cluster, node index) for the nodes that have a position."""
    members = enumerate(hotspot.node_numbers[:_MAX_VIEW_NODES])
    return [(index, node) for index, node in members if not np.isnan(base.points[node, 0])]


def _describe_member(hotspot: Hotspot, index: int) -> tuple[str, str]:
    """Return the CSS class and the tooltip of the node `index` of `hotspot`."""
    if not hotspot.node_observed:
        return f"shade{compute_shade(hotspot.node_evidence[index])}", f"p = {hotspot.node_evidence[index]:.3g}"
    observed, expected = hotspot.node_observed[index], hotspot.node_expected[index]
    level = sum(observed >= threshold * expected for threshold in RATIO_THRESHOLDS)
    return f"ratio{level}" if expected else "shade0", f"{observed:,.10g} observed, {format_expected(expected)} expected"


def _fit_view(bounds: np.ndarray, margin: float) -> tuple[float, np.ndarray, float]:
    """Return the scale and offset from map coordinates to pixels that show `bounds`, and the view's height."""
    low, high = np.nanmin(bounds[:, :2], axis=0), np.nanmax(bounds[:, 2:], axis=0)
    extent = float((high - low).max()) or _MAP_EXTENT * 10 * _MIN_VIEW_FRACTION
    scale = VIEW_PIXELS / (max(extent, _MAP_EXTENT * _MIN_VIEW_FRACTION) * (1 + 2 * margin))
    height = float(np.clip((high[1] - low[1] + 2 * margin * extent) * scale, VIEW_PIXELS / 2, VIEW_PIXELS))
    return scale, np.array([VIEW_PIXELS, height]) / 2 - (low + high) / 2 * scale, height


def _format_transform(scale: float, offset: np.ndarray) -> str:
    return f"translate({offset[0]:.2f} {offset[1]:.2f}) scale({scale:.7g})"


def _add_label(labels: dict[Rectangle, str], text: str, positions: np.ndarray, height: float) -> None:
    """Add `text` at the first of `positions` where it covers no other label. Without one, only the tooltip has it."""
    width = _CELL_WIDTH_PIXELS * cell_len(text) + 2
    for x, y in positions.tolist():
        x, y = min(max(x, width / 2), VIEW_PIXELS - width / 2), min(max(y, 8), height - 8)
        if not any(map((rectangle := Rectangle(x, y, width, _LABEL_HEIGHT_PIXELS - 2)).overlaps, labels)):
            labels[rectangle] = text
            return


def build_series_chart(series: PeriodSeries) -> SeriesChart:
    """Return a bar for each period or, if there are more than `_MAX_BARS`, for each group of periods."""
    step = -(-len(series.periods) // _MAX_BARS)
    starts = np.arange(0, len(series.periods), step)
    sizes = np.diff(starts, append=len(series.periods))
    observed, expected = (np.add.reduceat(values, starts) / sizes for values in (series.observed, series.expected))
    labels = [str(label) if isinstance(label, int) else format_value(label) for label in series.periods]
    max_count, window = float(np.ceil(max(observed.max(), expected.max()))), series.window or slice(0, len(labels))
    bars = [
        (
            count / max_count,
            window.start < start + step and start < window.stop,
            escape_and_truncate(f"{labels[start]}: {count:,.6g} observed, {format_expected(mean)} expected"),
        )
        for start, count, mean in zip(starts.tolist(), observed.tolist(), expected.tolist(), strict=True)
    ]
    first_label, last_label = escape_and_truncate(labels[0], 20), escape_and_truncate(labels[-1], 20)
    return SeriesChart(bars, (expected / max_count).tolist(), max_count, first_label, last_label, step)
