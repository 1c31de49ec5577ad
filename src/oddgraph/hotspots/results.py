"""Converts clusters, which hold indices, to `Hotspot` objects, which hold the user's IDs and periods."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oddgraph.evidence.statistics import CountStatistic, Statistic
from oddgraph.graph import Graph
from oddgraph.hotspots.clusters import Cluster
from oddgraph.hotspots.observations import Observations
from oddgraph.hotspots.zone_search import ANY_SIZE_SHAPES
from oddgraph.query import QueryEdge
from oddgraph.results.hotspots import Hotspot, PeriodSeries

_SCORE_TOLERANCE = 1e-6


def build_hotspots(
    graph: Graph, clusters: Sequence[Cluster], window_name: str, get_statistic: Callable[[int], Statistic]
) -> list[Hotspot]:
    """Return each of the disjoint `clusters` without p-values. Its score is computed again from its nodes."""
    cluster_indices, positions = np.full(graph.n_nodes, -1), np.zeros(graph.n_nodes, np.int64)
    for index, cluster in enumerate(clusters):
        cluster_indices[cluster.nodes], positions[cluster.nodes] = index, np.arange(len(cluster.nodes))
    source_clusters = cluster_indices[graph.source]
    is_internal = (source_clusters >= 0) & (source_clusters == cluster_indices[graph.target])
    internal_edges = np.flatnonzero(is_internal & (graph.source != graph.target))
    hotspots = []
    for index, cluster in enumerate(clusters):
        statistic, nodes = get_statistic(cluster.window), np.array(cluster.nodes)
        score = statistic.compute_score(cluster.nodes, code=statistic.get_code(ANY_SIZE_SHAPES))
        edges = internal_edges[source_clusters[internal_edges] == index]
        endpoints = zip(positions[graph.source[edges]].tolist(), positions[graph.target[edges]].tolist(), strict=True)
        hotspot = Hotspot(
            shape=f"{window_name}:{len(nodes)}",
            family=window_name,
            nodes=tuple(graph.ids_of(nodes)),
            roles=("member" if window_name == "connected" else "centre", *["member"] * (len(nodes) - 1)),
            edge_rows=tuple(edges.tolist()),
            score=score,
            p_value=None,
            graph=graph,
            node_numbers=tuple(cluster.nodes),
            links=tuple(QueryEdge(tail, head, False) for tail, head in endpoints),
            node_evidence=tuple(statistic.get_node_pvalues(nodes)),
            penalty=score - cluster.score if abs(score - cluster.score) > _SCORE_TOLERANCE * score else 0.0,
            test_score=cluster.test_score,
        )
        if window_name == "circle" and graph.geography is not None:
            hotspot = replace(hotspot, radius=float(graph.geography.compute_distances(nodes[0], nodes).max()))
        hotspots.append(_attach_counts(hotspot, statistic) if isinstance(statistic, CountStatistic) else hotspot)
    return hotspots


def _attach_counts(hotspot: Hotspot, statistic: CountStatistic) -> Hotspot:
    nodes = list(hotspot.node_numbers)
    observed, expected = statistic.sum_counts(nodes)
    return replace(
        hotspot,
        observed=observed,
        expected=expected,
        relative_risk=statistic.compute_relative_risk(observed, expected),
        node_observed=tuple(statistic.counts[nodes].tolist()),
        node_expected=tuple(statistic.baselines[nodes].tolist()),
    )


def attach_observations(hotspot: Hotspot, observations: Observations, window: slice | None, is_total: bool) -> Hotspot:
    """Return `hotspot` with its populations, periods and series. `window` holds its periods in a space-time scan.

    Populations are averaged over the periods, or totalled if `is_total`, as cases and controls are.
    """
    nodes, periods = list(hotspot.node_numbers), observations.periods
    if observations.populations is not None:
        grid = observations.populations[window or slice(None), nodes]
        populations = grid.sum(axis=0) / (1 if is_total else np.maximum((grid > 0).sum(axis=0), 1))
        hotspot = replace(hotspot, population=float(populations.sum()), node_populations=tuple(populations.tolist()))
    if periods is None:
        return hotspot
    observed, expected = (grid[:, nodes].sum(axis=1) for grid in (observations.counts, observations.baselines))
    hotspot = replace(hotspot, series=PeriodSeries(periods.starts, observed, expected, window))
    if window is None:
        return hotspot
    return replace(hotspot, start_period=periods.starts[window.start], end_period=periods.ends[window.stop - 1])
