"""The display names of accounts, from the node table or from a pair of edge columns such as From_name and To_name."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from oddgraph._core.caching import cache_weakly
from oddgraph._core.identifiers import normalise_name
from oddgraph.graph import Graph

_NAME_SUFFIXES = ("name", "label")


@cache_weakly
def get_account_names(graph: Graph) -> pl.Series | None:
    """Return a String or null for each node, or None if the graph has no names. The result is cached."""
    name = graph.roles.name
    return _collect_endpoint_names(graph) if name is None else graph.node_table[name].cast(pl.String)


def format_account_labels(graph: Graph, nodes: Iterable[int]) -> list[str]:
    """Return "ID (name)" for each of the node indices `nodes`, or only the ID if the node has no name."""
    nodes, names = list(map(int, nodes)), get_account_names(graph)
    return [
        f"{node_id} ({names[node]})" if names is not None and names[node] else str(node_id)
        for node, node_id in zip(nodes, graph.ids_of(nodes), strict=True)
    ]


def _collect_endpoint_names(graph: Graph) -> pl.Series | None:
    excluded = graph.excluded_edge_columns
    columns = {
        normalise_name(column.name): column
        for column in (*graph.edge_table, *excluded.output_only)
        if column.dtype in (pl.String, pl.Categorical) and column.name not in excluded.ignored
    }
    for suffix in _NAME_SUFFIXES:
        keys = [f"{normalise_name(name)} {suffix}" for name in (graph.roles.source, graph.roles.target)]
        if all(key in columns for key in keys):
            cells = pl.concat([columns[key].cast(pl.String) for key in keys]).replace("", None)
            pairs = pl.DataFrame({"node": np.concatenate([graph.source, graph.target]), "name": cells}).drop_nulls()
            pairs = pairs.unique("node", keep="first").sort("node")
            return pl.repeat(None, graph.n_nodes, dtype=pl.String, eager=True).scatter(pairs["node"], pairs["name"])
    return None
