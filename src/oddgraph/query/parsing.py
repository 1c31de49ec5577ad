"""Converts each accepted form of the argument `shape` to `Shape` objects."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, format_option
from oddgraph.graph import ExcludedColumns, Graph
from oddgraph.query.cypher.expression import Expression, QueryElement
from oddgraph.query.families import FAMILIES, parse_named_shapes
from oddgraph.query.shape import MAX_SHAPE_NODES, QueryEdge, Shape, find_reachable_nodes

_CYPHER_SYNTAX = re.compile(r"\s*(\(|//|(optional\s+)?match[\s(])|.*(\)\s*<?-+[>\[(]|->|<-)", re.IGNORECASE | re.DOTALL)


def is_shape_expression(text: str) -> bool:
    """Return whether `text` is a shape name or a pattern, valid or not, rather than the path of an edge list."""
    return bool(_CYPHER_SYNTAX.match(text) or re.fullmatch(r"[\w\s=-]*|[\w\s-]{2,}:[^/\\]*", text))


def parse_shape(shape: Any, *, directed: bool = False) -> tuple[Shape, ...]:
    """Return the shapes of a family name with a size or range, a pattern, a NetworkX graph or an edge list.

    An edge list is passed as a `Graph`. Its edges are directed only if `directed` is true.
    """
    if isinstance(shape, str) and (shape.partition(":")[0] in FAMILIES or not _CYPHER_SYNTAX.match(shape)):
        shapes = parse_named_shapes(shape)
    else:
        shapes = (_convert_custom_shape(shape, directed),)
        _validate_shape(shapes[0])
    if directed and not shapes[0].directed:
        raise InputError(
            f"{format_option('directed_shape')} applies only to a shape's file. To follow direction, "
            "use cycle, chain, fan-in, fan-out, a pattern with arrows or a NetworkX DiGraph."
        )
    return shapes


def _convert_custom_shape(shape: Any, directed: bool) -> Shape:
    if isinstance(shape, str):
        from oddgraph.query.cypher.parser import parse_pattern

        return parse_pattern(shape)
    if isinstance(shape, Graph):
        return _convert_edge_list(shape, directed)
    import networkx as nx

    if isinstance(shape, nx.Graph):
        return _convert_networkx_graph(shape)
    raise InputError(
        f"A shape is a name such as 'ring:4', a pattern, a NetworkX graph or an edge list, not {type(shape).__name__}."
    )


def _convert_edge_list(graph: Graph, directed: bool) -> Shape:
    """Return the shape of `graph`, with one query edge for each set of parallel edges that have equal attributes."""
    _validate_size(graph.n_nodes)
    roles = graph.roles
    unmatched_names = [name for name in (roles.time, roles.amount, roles.currency, roles.edge_id) if name]
    edge_table = graph.edge_table.drop(unmatched_names, strict=False)
    node_records = _read_attributes(graph.node_table, graph.excluded_node_columns, roles.node_type, graph.n_nodes)
    edge_records = _read_attributes(edge_table, graph.excluded_edge_columns, roles.edge_type, graph.n_edges)
    distinct_edges: dict[Any, tuple[QueryEdge, dict[str, Any]]] = {}
    for tail, head, record in zip(graph.source.tolist(), graph.target.tolist(), edge_records, strict=True):
        key = (tail, head) if directed else frozenset((tail, head)), *record.values()
        distinct_edges.setdefault(key, (QueryEdge(tail, head, directed), record))
    note = f"The shape's columns {format_names(unmatched_names)} were not matched. Write such conditions in a pattern."
    return Shape(
        graph.files[0].name if graph.files else f"{graph.n_nodes}-node shape",
        "pattern",
        tuple(map(str, graph.node_ids)),
        tuple(query_edge for query_edge, _ in distinct_edges.values()),
        _build_attribute_conditions(node_records, (record for _, record in distinct_edges.values())),
        (note,) if unmatched_names else (),
    )


def _read_attributes(
    table: pl.DataFrame, excluded: ExcludedColumns, type_name: str | None, row_count: int
) -> list[dict[str, Any]]:
    """Return the rows of `table` with any withheld column "label", and with the column `type_name` named "type"."""
    labels = [excluded.output_only[name] for name in excluded.suspected_labels if name.lower() == "label"]
    columns = {"type" if column.name == type_name else column.name: column for column in (*table, *labels)}
    return pl.DataFrame(columns).to_dicts() or [{}] * row_count


def _convert_networkx_graph(graph: Any) -> Shape:
    _validate_size(len(graph))
    indices = {node: index for index, node in enumerate(graph)}
    query_edges = tuple(QueryEdge(indices[tail], indices[head], graph.is_directed()) for tail, head in graph.edges())
    conditions = _build_attribute_conditions(graph.nodes.values(), (record for *_, record in graph.edges(data=True)))
    name = str(graph.name or f"{len(graph)}-node shape")
    return Shape(name, "pattern", tuple(map(str, graph)), query_edges, conditions)


def _build_attribute_conditions(
    node_records: Iterable[Mapping[Any, Any]], edge_records: Iterable[Mapping[Any, Any]]
) -> tuple[Expression, ...]:
    """Return an "attribute" condition for each value that is not missing, in the record of each query node and edge."""
    return tuple(
        Expression("attribute", value=(str(name), literal), element=QueryElement(element_type, index))
        for element_type, records in (("node", node_records), ("edge", edge_records))
        for index, record in enumerate(records)
        for name, value in record.items()
        if (literal := _convert_to_literal(value)) is not None
    )


def _convert_to_literal(value: Any) -> str | bool | None:
    """Return a missing `value` as None, a Boolean as bool, and any other as text, which takes its column's type."""
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return None if value is None else str(value)


def _validate_size(size: int) -> None:
    if not 1 <= size <= MAX_SHAPE_NODES:
        raise InputError(f"A shape can have from 1 to {MAX_SHAPE_NODES} nodes, and this one has {size:,}.")


def _validate_shape(shape: Shape) -> None:
    """Reject `shape` if it is empty, too large or disconnected, or has a self-loop."""
    _validate_size(shape.size)
    if self_loop_nodes := [tail for tail, head, _ in shape.edges if tail == head]:
        raise InputError(f"The shape links {shape.roles[self_loop_nodes[0]]!r} to itself. Remove that edge.")
    if unreachable := set(range(shape.size)) - find_reachable_nodes(0, shape.edges):
        raise InputError(
            f"A shape must be connected, and nothing joins {shape.roles[0]!r} to {shape.roles[min(unreachable)]!r}. "
            "Add an edge, or search for each component separately."
        )
