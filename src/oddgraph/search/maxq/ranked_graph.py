"""Algorithm 1, line 2: the graph with its nodes sorted by the priority function g.

The kernels identify a node by its *rank* in that order, 0 being the most anomalous. Each adjacency list is sorted by
rank too, so the best star centred on a node is a prefix of its list.

*Half-edge* 2e is edge e at its source, and half-edge 2e + 1 is edge e at its target.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import argsort_stable, group_edges_by_node
from oddgraph._core.jit import jit
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.graph import Graph


class Adjacency(NamedTuple):
    """The usable edges at both their endpoints, in CSR form by node index. Independent of the evidence."""

    offsets: np.ndarray  # (node count + 1,) int64
    neighbours: np.ndarray  # int32 node indices
    half_edges: np.ndarray  # int32, ascending within a node


class RankedGraph(NamedTuple):
    """The graph and its evidence in priority order. The first five arrays are indexed by rank."""

    nodes: np.ndarray  # int64 node indices
    values: np.ndarray  # float64 p-values or counts
    baselines: np.ndarray  # float64; zeros unless `values` are counts
    starts: np.ndarray  # int64: the adjacency list of rank r is neighbours[starts[r]:stops[r]]
    stops: np.ndarray
    neighbours: np.ndarray  # int32 ranks, ascending within a list, and repeated for parallel edges
    half_edges: np.ndarray  # int32: for each of `neighbours`, the half-edge at the list's own node
    code: int  # the statistic code
    alpha_max: float  # for p-values only
    total_count: float  # for counts only


def build_adjacency(graph: Graph, edge_mask: np.ndarray) -> Adjacency:
    """Return the adjacency of the edges that the (edge count,) bool `edge_mask` selects."""
    endpoints = np.column_stack([graph.source, graph.target]).ravel()
    offsets, half_edges = group_edges_by_node(endpoints, np.flatnonzero(np.repeat(edge_mask, 2)), graph.n_nodes)
    return Adjacency(offsets, endpoints.take(half_edges ^ 1), half_edges)


def build_ranked_graph(adjacency: Adjacency, nodes: np.ndarray, statistic: Statistic, code: int) -> RankedGraph:
    """Sort `nodes`, which include every node with an edge in `adjacency`, by priority.

    The priorities are those of the linear-time subset scanning property (equation 2): ascending p-value, or descending
    ratio of count to baseline.
    """
    values = baselines = sort_keys = np.zeros(len(nodes))
    alpha_max = total_count = 0.0
    if isinstance(statistic, CountStatistic):
        values, baselines, total_count = statistic.counts[nodes], statistic.baselines[nodes], statistic.total_count
        sort_keys = -np.divide(values, baselines, out=np.zeros_like(values), where=baselines > 0)
    elif isinstance(statistic, PValueStatistic) and statistic.pvalues is not None:
        values = sort_keys = statistic.pvalues[nodes]
        alpha_max = float(statistic.alpha_max)
    order = argsort_stable(sort_keys)
    nodes = nodes[order]
    lists = adjacency.offsets[nodes], adjacency.offsets[nodes + 1], *_sort_adjacency_lists(nodes, *adjacency)
    return RankedGraph(nodes, values[order], baselines[order], *lists, code, alpha_max, total_count)


@jit
def _sort_adjacency_lists(
    nodes: np.ndarray, offsets: np.ndarray, neighbours: np.ndarray, half_edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `RankedGraph.neighbours` and `.half_edges`, given `RankedGraph.nodes` and the arrays of `Adjacency`.

    Appending each node to its neighbours' lists in rank order sorts all lists in linear time.
    """
    neighbour_ranks, sorted_half_edges, cursors = np.empty_like(neighbours), np.empty_like(half_edges), offsets.copy()
    for rank, node in enumerate(nodes):
        for entry in range(offsets[node], offsets[node + 1]):
            cursor = cursors[neighbours[entry]]
            neighbour_ranks[cursor], sorted_half_edges[cursor] = rank, half_edges[entry] ^ 1
            cursors[neighbours[entry]] = cursor + 1
    return neighbour_ranks, sorted_half_edges
