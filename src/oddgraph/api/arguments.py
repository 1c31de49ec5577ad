"""Resolves the arguments of `find` and `scan` that may name files: `shape` and `exclude`."""

import os
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from oddgraph._core import InputError
from oddgraph.graph import Graph
from oddgraph.options.search import FilterOptions
from oddgraph.query import Shape, is_shape_expression, is_single_id, parse_shape, remove_direction

_ID_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


def resolve_shapes(shape: Any, directed: bool, is_graph_undirected: bool) -> tuple[Shape, ...]:
    """Return the shapes of the argument `shape`, with no direction if the graph has none. A path is an edge list."""
    if isinstance(shape, os.PathLike) or (isinstance(shape, str) and not is_shape_expression(shape)):
        from oddgraph.io import read_graph

        shape = read_graph(shape, bipartite=False, undirected=False)
    shapes = parse_shape(shape, directed=directed)
    return tuple(map(remove_direction, shapes)) if is_graph_undirected else shapes


def resolve_exclusions(graph: Graph, filters: FilterOptions) -> FilterOptions:
    """Return `filters` with `exclude` as a list of IDs. Text that is no ID of `graph` may be a path."""
    exclude = filters.exclude
    if exclude is None:
        return filters
    if hasattr(exclude, "columns"):
        raise InputError("exclude= takes IDs or a file of them, not a table. Give the table's column of IDs.")
    entries = [exclude] if is_single_id(graph, exclude) else list(exclude)
    ids: list[Hashable] = []
    for entry, node_index in zip(entries, graph.locate(entries), strict=True):
        if isinstance(entry, os.PathLike) or (node_index < 0 and isinstance(entry, str) and _is_file_name(entry)):
            from oddgraph.io import read_ids

            ids += read_ids(entry, graph.encoding)
        else:
            ids.append(entry)
    return replace(filters, exclude=ids)


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(_ID_LIST_SUFFIXES) or os.path.isfile(os.path.expanduser(text))
