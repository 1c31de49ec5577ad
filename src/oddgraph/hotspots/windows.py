"""Prepares the search of the option `window`."""

import math
from dataclasses import replace

import numpy as np

from oddgraph._core import InputError, format_count, format_names, format_option
from oddgraph._core.geography import Geography
from oddgraph.graph import Graph
from oddgraph.hotspots import zones
from oddgraph.hotspots.connected_search import ConnectedWindowSearch
from oddgraph.hotspots.zone_search import ZoneSearch
from oddgraph.options.hotspots import DEFAULT_NEIGHBOUR_COUNT, WindowOptions

WindowSearch = ZoneSearch | ConnectedWindowSearch

_MAX_MAP_NODES, _MAX_MAP_DEGREE = 5000, 12  # sweep sets take quadratic time; the degree is the mean
_WEIGHT_TOLERANCE = 1e-12  # a zone with exactly the largest population is allowed, despite rounding


def resolve_window_options(graph: Graph, options: WindowOptions) -> WindowOptions:
    """Return `options` with the defaults that depend on `graph` and on the window."""
    window = options.window or ("connected" if graph.n_edges else "circle")
    if window in ("flexible", "connected") and not graph.n_edges:
        raise InputError(
            f"The window {window} needs borders. Give a table or GAL file of edges, or polygons with "
            f"{format_option('geometry')}."
        )
    if window != "connected" and graph.geography is None:
        raise InputError(
            f"The window {window} needs the nodes' positions. Name two columns with {format_option('coordinates')} or "
            f"{format_option('lonlat')}, or give {format_option('geometry')}."
        )
    if window == "connected" and options.neighbour_count is not None:
        raise InputError(
            f"{format_option('neighbour_count')} does not apply to the window connected. Choose flexible with "
            f"{format_option('window')}, or limit the size with {format_option('max_size')}."
        )
    if options.penalty and window in ("circle", "flexible"):
        raise InputError(f"{format_option('penalty')} applies only to the windows ellipse and connected.")
    neighbour_count = options.neighbour_count or (DEFAULT_NEIGHBOUR_COUNT if window == "flexible" else None)
    if window == "flexible" and (neighbour_count or 0) > zones.MAX_FLEXIBLE_NEIGHBOURS:
        raise InputError(
            f"The window flexible takes a {format_option('neighbour_count')} of at most "
            f"{zones.MAX_FLEXIBLE_NEIGHBOURS}. For larger clusters, choose connected with {format_option('window')}."
        )
    is_penalised = window == "ellipse" or (window == "connected" and options.max_size is None)
    penalty = is_penalised if options.penalty is None else options.penalty
    return replace(options, window=window, neighbour_count=neighbour_count, penalty=penalty)


def describe_limits(options: WindowOptions, weight_noun: str) -> str:
    """Return `Hotspots.limits`, such as ", up to 50% of the population"."""
    limits = [f"{options.max_population * 100:.6g}% of the {weight_noun}"] if options.max_population else []
    limits += [format_count(options.max_size, "node")] if options.max_size else []
    text = f", up to {' and '.join(limits)}" if limits else ""
    return text + (f", among the {options.neighbour_count:,} nearest nodes" if options.neighbour_count else "")


def prepare_search(
    graph: Graph, options: WindowOptions, weights: np.ndarray, min_count: float, has_counts: bool
) -> WindowSearch:
    """Return the search of the resolved `options`. `weights` is each node's population, and 0 if it has no data."""
    max_weight = (options.max_population or math.inf) * float(weights.sum()) * (1 + _WEIGHT_TOLERANCE)
    if weights[weights > 0].min() > max_weight:
        raise InputError(
            f"Every node has more than {options.max_population:g} of the population. "
            f"Raise {format_option('max_population')}."
        )
    max_size = min(options.max_size or graph.n_nodes, options.neighbour_count or graph.n_nodes)
    limits = zones.ZoneLimits(np.asarray(weights, np.float64), max_weight, int(max_size))
    if options.window == "connected":
        is_map = graph.n_nodes <= _MAX_MAP_NODES and graph.adjacency.nnz <= _MAX_MAP_DEGREE * graph.n_nodes
        compact_search = None
        if options.penalty and has_counts and is_map:
            compact_search = ZoneSearch(zones.build_sweep_sets(graph.adjacency, limits), graph.n_nodes, min_count)
        return ConnectedWindowSearch(graph, limits, bool(options.penalty), compact_search)
    geography = _require_points(graph, weights)
    if options.window == "circle":
        candidates = zones.build_circles(geography, limits)
    elif options.window == "ellipse":
        candidates = zones.build_ellipses(geography, limits, bool(options.penalty))
    else:
        candidates = zones.build_flexible_zones(geography, graph.adjacency, limits, int(options.neighbour_count or 0))
    if not len(candidates.nodes):
        raise InputError(
            "The nodes that share a position exceed the limits on a cluster, so there is none. Check the coordinates, "
            f"or raise {format_option('max_size')} or {format_option('max_population')}."
        )
    return ZoneSearch(candidates, graph.n_nodes, min_count)


def _require_points(graph: Graph, weights: np.ndarray) -> Geography:
    assert graph.geography is not None
    if (is_missing := np.isnan(graph.geography.points).any(axis=1) & (weights > 0)).any():
        raise InputError(
            f"{format_count(int(is_missing.sum()), 'node has', 'nodes have')} data but no position: "
            f"{format_names(graph.ids.filter(is_missing), 3)}. Add the coordinates or shapes, or remove the rows."
        )
    return graph.geography
