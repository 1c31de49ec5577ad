"""Converts node sets to mappings of a `ConnectedSet`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oddgraph._core.arrays import group_edges_by_node
from oddgraph.query import QueryEdge
from oddgraph.query.families import make_connected_set
from oddgraph.search.base import QueryMapping


def build_connected_mappings(
    source: np.ndarray,
    target: np.ndarray,
    is_usable: np.ndarray,
    node_sets: Sequence[Sequence[int]],
    scores: Sequence[float],
) -> tuple[QueryMapping, ...]:
    """Return a mapping for each of `node_sets`, with its nodes in ascending order and every usable edge among them.

    `source`, `target` and the Boolean `is_usable` have one entry for each edge of the graph.
    """
    if not node_sets:
        return ()
    matched_nodes = np.unique(np.concatenate(node_sets))
    candidates = np.flatnonzero(is_usable & np.isin(source, matched_nodes))
    candidates = candidates[np.isin(target[candidates], matched_nodes)]
    offsets, grouped = group_edges_by_node(source, candidates, int(matched_nodes[-1]) + 1)
    mappings = []
    for node_set, score in zip(node_sets, scores, strict=True):
        query_nodes = {int(node): query_node for query_node, node in enumerate(sorted(node_set))}
        outgoing = np.sort(np.concatenate([grouped[offsets[node] : offsets[node + 1]] for node in query_nodes]))
        rows = zip(outgoing.tolist(), source[outgoing].tolist(), target[outgoing].tolist(), strict=True)
        query_edges = {
            edge: QueryEdge(query_nodes[tail], query_nodes[head], False)
            for edge, tail, head in rows
            if head in query_nodes
        }
        shape = replace(make_connected_set(len(query_nodes)), edges=tuple(query_edges.values()))
        mappings.append(QueryMapping(shape, tuple(query_nodes), tuple(query_edges), score))
    return tuple(mappings)
