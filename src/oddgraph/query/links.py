"""Lets a shape match the links of `Graph.link_groups`, by adding them as edges to a copy of the graph.

A link has no direction, time or amount, and its edge type is the name of its column. A query edge matches links if it
is undirected, or if it names their type. Any other query edge matches only rows, so a link is never a transfer.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from oddgraph.graph import Graph, pad_with_nulls
from oddgraph.query.cypher.expression import Expression, QueryElement
from oddgraph.query.shape import Shape

_ROW_TYPE = "row"  # the type of a row that has none


def include_links(graph: Graph, shapes: Sequence[Shape]) -> tuple[Graph, tuple[Shape, ...]]:
    """Return the graph and the shapes to search. They are unchanged unless one of `shapes` can match a link."""
    link_types = tuple(dict.fromkeys(group.column for group in graph.link_groups))
    if not link_types:
        return graph, tuple(shapes)
    restricted_shapes = tuple(_restrict_shape(shape, link_types) for shape in shapes)
    if all(shape.edges and all(edge.directed for edge in shape.edges) for shape in restricted_shapes):
        return graph, tuple(shapes)
    return _append_link_edges(graph), restricted_shapes


def _restrict_shape(shape: Shape, link_types: tuple[str, ...]) -> Shape:
    """Remove the direction of the query edges that name only `link_types`, and keep the directed ones off links."""
    link_elements = {
        condition.element
        for condition in shape.conditions
        if condition.operation == "has_type" and set(condition.value) <= set(link_types)
    }
    edges, conditions = [], list(shape.conditions)
    for index, edge in enumerate(shape.edges):
        element = QueryElement("edge", index)
        edges.append(edge._replace(directed=False) if element in link_elements else edge)
        if edges[-1].directed:
            conditions.append(Expression("not", (Expression("has_type", value=link_types, element=element),)))
    return replace(shape, edges=tuple(edges), conditions=tuple(conditions))


def _append_link_edges(graph: Graph) -> Graph:
    """Return `graph` with an edge for each pair of nodes in a link group. Its own edges keep their indices."""
    links = pl.DataFrame(
        [
            (*pair, group.column, group.value)
            for group in graph.link_groups
            for pair in combinations(group.nodes.tolist(), 2)
        ],
        schema={"source": pl.Int32, "target": pl.Int32, "type": pl.String, "value": pl.String},
        orient="row",
    )
    edge_count, excluded = graph.n_edges + links.height, graph.excluded_edge_columns
    type_name = graph.roles.edge_type or _make_unused_name("link_type", excluded.column_order)
    no_text = pl.Series(dtype=pl.String).clear(graph.n_edges)
    types = graph.edge_table[type_name].cast(pl.String) if graph.roles.edge_type else no_text
    types = pl.concat([types.fill_null(_ROW_TYPE), links["type"]]).alias(type_name)
    values = pl.concat([no_text, links["value"]]).alias(_make_unused_name("link_value", excluded.column_order))
    columns = {column.name: column for column in (*pad_with_nulls(graph.edge_table, edge_count), types)}
    output_table = pl.DataFrame([*pad_with_nulls(excluded.output_only, edge_count), values])
    input_rows = np.arange(graph.n_edges) if graph.input_rows is None else graph.input_rows
    return replace(
        graph,
        source=np.r_[graph.source, links["source"].to_numpy()],
        target=np.r_[graph.target, links["target"].to_numpy()],
        edge_table=pl.DataFrame(list(columns.values())),
        excluded_edge_columns=replace(excluded, output_only=output_table, derived=()),
        roles=replace(graph.roles, edge_type=type_name),
        utc_offsets=None if graph.utc_offsets is None else np.pad(graph.utc_offsets, (0, links.height)),
        input_rows=np.pad(input_rows, (0, links.height), constant_values=-1),
        link_groups=(),
    )


def _make_unused_name(name: str, names: Sequence[str]) -> str:
    return _make_unused_name(f"oddgraph_{name}", names) if name in names else name
