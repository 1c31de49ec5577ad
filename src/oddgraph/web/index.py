"""The indexes that let a page read one node without scanning the graph."""

from bisect import bisect_left

import numpy as np
import polars as pl

from oddgraph._core.arrays import group_edges_by_node
from oddgraph.graph import Graph
from oddgraph.report.totals import sort_edges_by_time
from oddgraph.results.trace_names import get_account_names

_MAX_CHARACTER = chr(0x10FFFF)


class NodeIndex:
    """Each node's edges in time order, and the nodes by ID and by prefix."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        edges = sort_edges_by_time(graph, np.arange(graph.n_edges))
        # Edge e has the half-edges 2e at its source and 2e + 1 at its target. A self-loop keeps only the first.
        endpoints = np.column_stack([graph.source, graph.target]).ravel()
        half_edges = np.column_stack([2 * edges, 2 * edges + 1]).ravel()
        is_kept = (half_edges % 2 == 0) | (graph.source != graph.target)[half_edges // 2]
        self._offsets, grouped = group_edges_by_node(endpoints, half_edges[is_kept], graph.n_nodes)
        self._edges = grouped // 2
        self.edge_counts = np.diff(self._offsets)
        self._nodes_by_id = {node_id: node for node, node_id in enumerate(graph.id_text.to_list())}
        self._search_keys, self._search_nodes = _build_search_table(graph)

    def find_node(self, node_id: str) -> int | None:
        return self._nodes_by_id.get(node_id)

    def get_edges(self, node: int) -> np.ndarray:
        """Return a view of the edge indices of `node`, in time order."""
        return self._edges[self._offsets[node] : self._offsets[node + 1]]

    def find_edges_between(self, first: int, second: int) -> np.ndarray:
        """Return the edges between two nodes in either direction, in time order. Reads the smaller node's edges."""
        node, neighbour = sorted((first, second), key=self.edge_counts.__getitem__)
        edges = self.get_edges(node)
        return edges[get_neighbours(self.graph, node, edges) == neighbour]

    def search_nodes(self, query: str, max_count: int) -> list[int]:
        """Return nodes whose ID, name, or a word of whose name starts with `query`, ignoring case. Exact IDs first."""
        prefix = _normalise_keys(pl.Series([query]))[0]
        start = bisect_left(self._search_keys, prefix)
        stop = bisect_left(self._search_keys, prefix + _MAX_CHARACTER)
        exact_nodes = [node for node in map(self.find_node, (query, query.strip())) if node is not None]
        # The margin allows for nodes that match by several keys.
        prefix_nodes = self._search_nodes[start : min(stop, start + 4 * max_count)].to_list()
        return list(dict.fromkeys(exact_nodes + prefix_nodes))[:max_count]


def get_neighbours(graph: Graph, node: int, edges: np.ndarray) -> np.ndarray:
    """Return the other endpoint of each of the `edges` of `node`."""
    sources = graph.source[edges]
    return np.where(sources == node, graph.target[edges], sources)


def _build_search_table(graph: Graph) -> tuple[pl.Series, pl.Series]:
    """Return the sorted search keys, and the node index of each."""
    nodes = np.arange(graph.n_nodes)
    tables = [pl.DataFrame({"key": _normalise_keys(graph.id_text), "node": nodes})]
    if (names := get_account_names(graph)) is not None:
        names = _normalise_keys(names)
        tables.append(pl.DataFrame({"key": names, "node": nodes}))
        tables.append(pl.DataFrame({"key": names.str.split(" ").list.slice(1), "node": nodes}).explode("key"))
    table = pl.concat(tables).drop_nulls().sort("key", "node").rechunk()
    return table["key"], table["node"]


def _normalise_keys(texts: pl.Series) -> pl.Series:
    return texts.str.strip_chars().str.normalize("NFC").str.to_lowercase()
