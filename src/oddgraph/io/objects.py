"""Builds a `Graph` from matrices, or from a NetworkX graph, for `Graph.from_*`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError, format_count
from oddgraph._core.resources import require_memory
from oddgraph.graph import Graph, find_column
from oddgraph.io.base import MAX_ROWS, MEMORY_HINT, GraphMatrices, GraphTables, ReadOptions, Table
from oddgraph.io.formats.frames import Record, convert_frame, convert_records
from oddgraph.io.formats.registry import guard_reading
from oddgraph.io.graph_builder import (
    attach_node_table,
    attach_timezone,
    build_graph_from_tables,
    note_unused_options,
    resolve_timezone,
)
from oddgraph.io.parsing.aliases import is_label_name
from oddgraph.io.schema.dtypes import widen_to_float64
from oddgraph.io.schema.labels import attach_label_list, attach_labels, encode_labels
from oddgraph.io.schema.resolver import ColumnResolver, format_exclusion_notes
from oddgraph.options.reading import ColumnOptions, LabelOptions, ParseOptions

_NETWORKX_OPTIONS = {
    option.name for group in (ColumnOptions, LabelOptions, ParseOptions) for option in fields(group)
} - {"sheet", "node_sheet"}
_BYTES_PER_NODE_OR_EDGE = 16


@guard_reading()
def from_scipy(adjacency: Any, attributes: Any = None, labels: Any = None, positive: Any = None) -> Graph:
    """See `Graph.from_scipy`. `positive` is the value of `labels` that marks an anomalous node."""
    return build_graph_from_matrices(GraphMatrices(adjacency, attributes, labels), positive)


@guard_reading()
def from_networkx(network: Any, **arguments: Any) -> Graph:
    """See `Graph.from_networkx`. Node attributes that are numeric vectors form `Graph.attributes`."""
    import networkx as nx

    if not isinstance(network, nx.Graph) or not len(network):
        raise InputError(f"from_networkx needs a NetworkX graph with at least one node, not {network}.")
    if unknown_names := arguments.keys() - _NETWORKX_OPTIONS:
        raise TypeError(f"from_networkx() got an unexpected keyword argument {min(unknown_names)!r}")
    options = ReadOptions.from_arguments(arguments)
    indices_by_node = {node: index for index, node in enumerate(network)}
    # Separate lists avoid a tuple for each edge, which the garbage collector would have to track.
    sources, targets, edge_records = [], [], []
    for source, target, record in network.edges(data=True):
        sources.append(indices_by_node[source])
        targets.append(indices_by_node[target])
        edge_records.append(record)
    node_records = [record for _, record in network.nodes(data=True)]
    excluded_names = ColumnOptions(label=options.columns.label, ignore=options.columns.ignore).get_lowercase_names()
    vector_keys = [
        key
        for key in node_records[0]
        if str(key).lower() not in {*excluded_names, "y"}
        and not is_label_name(str(key))
        and _is_vector_attribute(key, node_records)
    ]
    node_table = convert_records("the nodes", [pl.Series("node", np.arange(len(network)))], node_records, vector_keys)
    endpoints = [pl.Series("source", sources, pl.Int64), pl.Series("target", targets, pl.Int64)]
    edge_table = convert_records("the edges", endpoints, edge_records)
    options = _drop_non_scalar_ignores(options, [node_table, edge_table], [node_records, edge_records])
    graph = build_graph_from_tables(GraphTables(edge_table, node_table, not network.is_directed()), options)
    if vector_keys:
        vectors = ([record[key] for record in node_records] for key in vector_keys)
        blocks = [_convert_attribute_matrix(rows, len(network)) for rows in vectors]
        graph = replace(graph, attributes=np.hstack(blocks))
    graph = note_unused_options(_restore_ids(graph, list(network)), options, [], is_text=False)
    return attach_label_list(graph, options, options.columns.get_names("node_id"))


def _drop_non_scalar_ignores(options: ReadOptions, tables: list[Table], records: list[list[Record]]) -> ReadOptions:
    """Remove the attributes that hold vectors or objects from the option `ignore`, since `tables` already omit them."""
    if not (names := options.columns.get_names("ignore")):
        return options
    keys = {str(key) for table_records in records for record in table_records for key in record}
    omitted_keys = keys.difference(*(table.columns for table in tables))
    names = [part for name in names for part in ([name] if find_column(name, keys) else name.split(","))]
    return options.replace_columns(ignore=[name for name in names if find_column(name, omitted_keys) is None])


def _restore_ids(graph: Graph, nodes: list[Any]) -> Graph:
    """Return `graph` with the NetworkX `nodes` as IDs. Nodes other than integers or strings go to `node_objects`."""
    if all(isinstance(node, Integral) and not isinstance(node, bool) and abs(int(node)) < 2**63 for node in nodes):
        return replace(graph, ids=pl.Series("node", list(map(int, nodes)), pl.Int64))
    ids = [str(node) for node in nodes]
    if len(set(ids)) < len(ids):  # such as 1 and "1"
        ids = [repr(node) for node in nodes]
    node_objects = None if all(isinstance(node, str) for node in nodes) else tuple(nodes)
    return replace(graph, ids=pl.Series("node", ids, pl.String), node_objects=node_objects)


def _is_vector_attribute(key: Any, records: Sequence[Record]) -> bool:
    """Return whether all `records` hold numeric vectors of one non-zero length under `key`."""
    vector = records[0][key]
    return (
        isinstance(vector, list | tuple | np.ndarray)
        and len(vector) > 0
        and all(isinstance(value, int | float | np.number) for value in vector)
        and all(np.shape(record.get(key, ())) == (len(vector),) for record in records)
    )


def build_graph_from_matrices(matrices: GraphMatrices, positive: Any = None) -> Graph:
    """Build a graph with an edge for each non-zero entry, in row-major order. Entries other than 1 become weights."""
    matrix = _convert_real_matrix(matrices.adjacency, "The adjacency matrix")
    node_count, column_count = matrix.shape
    if node_count != column_count:
        raise InputError(
            f"The adjacency matrix must be square, not {node_count:,} x {column_count:,}. "
            "Pass a table of edges to read_graph."
        )
    validate_graph_size(node_count, matrix.nnz if sp.issparse(matrix) else 0)
    entries = _copy_as_canonical_csr(matrix).tocoo()
    entries.eliminate_zeros()
    _validate_finite(entries, "The adjacency matrix")
    edge_columns = {} if (entries.data == 1).all() else {"weight": entries.data}
    graph = build_indexed_graph(node_count, entries.row, entries.col, edge_columns, matrices.attributes)
    notes = (*graph.notes, *matrices.notes)
    if matrices.is_undirected:
        notes += ("The matrix is symmetric. Each edge is kept once, and matches a shape's edge in either direction.",)
    graph = replace(graph, ids=graph.ids + matrices.first_id, undirected=matrices.is_undirected, notes=notes)
    return attach_label_array(graph, matrices.labels, positive)


def build_indexed_graph(
    node_count: int, source: np.ndarray, target: np.ndarray, edge_columns: dict[str, np.ndarray], attributes: Any
) -> Graph:
    """Build a graph from `source` and `target`, (edge count,) integers in [0, `node_count`).

    Args:
        edge_columns: (edge count,) arrays by name.
        attributes: A matrix or a data frame with a row for each node, or None.
    """
    node_indices = np.arange(node_count)
    ids = pl.Series("node", node_indices)
    edge_table = pl.DataFrame([widen_to_float64(pl.Series(name, values)) for name, values in edge_columns.items()])
    graph = Graph(ids, source.astype(np.int32), target.astype(np.int32), edge_table=edge_table)
    size_note = f"Read {format_count(node_count, 'node')} and {format_count(len(source), 'edge')}"
    if attributes is None:
        return replace(graph, notes=(f"{size_note}.",))
    if not hasattr(attributes, "columns"):
        matrix = _convert_attribute_matrix(attributes, node_count)
        return replace(
            graph, attributes=matrix, notes=(f"{size_note}, with {format_count(matrix.shape[1], 'attribute')}.",)
        )
    table = convert_frame(attributes, "the attributes")
    options = resolve_timezone(ReadOptions(), [table])
    resolver = ColumnResolver(table, options)
    _validate_row_count(resolver.table.height, node_count, "attributes")
    resolver.assign_attributes()
    graph = attach_node_table(graph, resolver, node_indices)
    return attach_timezone(replace(graph, notes=(f"{size_note}.", *format_exclusion_notes([resolver]))), options)


def attach_label_array(graph: Graph, labels: Any, positive: Any = None) -> Graph:
    """Return `graph` with `labels`, a dense or sparse array with a value for each node, unless that is None."""
    if labels is None:
        return graph
    values = np.asarray(labels.toarray() if sp.issparse(labels) else labels).ravel()
    _validate_row_count(len(values), graph.n_nodes, "labels")
    if positive is None and values.dtype.kind in "if" and (values == 0).any():
        values = np.where(values == -1, np.nan, values)  # -1 is an unknown label, as in `Graph.labels`.
    column = pl.Series("label", values.tolist(), strict=False)
    return attach_labels(graph, encode_labels(column, positive, "the labels"), "as given", ReadOptions())


def _convert_attribute_matrix(attributes: Any, node_count: int) -> np.ndarray | sp.csr_array:
    """Return `attributes` as a finite float32 or float64 matrix of `node_count` rows. A vector becomes one column."""
    matrix = _convert_real_matrix(attributes, "The attribute matrix", allows_vector=True)
    _validate_row_count(matrix.shape[0], node_count, "attributes")
    matrix = _copy_as_canonical_csr(matrix) if sp.issparse(matrix) else matrix
    matrix = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    _validate_finite(matrix, "The attribute matrix")
    return matrix


def validate_graph_size(node_count: int, edge_count: int) -> None:
    if not node_count:
        raise InputError("The graph is empty: it has no nodes.")
    if max(node_count, edge_count) > MAX_ROWS:
        raise InputError(f"The graph has more than {MAX_ROWS:,} nodes or edges. Split it.")
    require_memory((node_count + edge_count) * _BYTES_PER_NODE_OR_EDGE, "The graph", MEMORY_HINT)


def _copy_as_canonical_csr(matrix: Any) -> sp.csr_array:
    """Return a CSR copy of `matrix` with sorted indices and no duplicates, whatever its storage format."""
    copy = sp.csr_array(matrix, copy=True)
    copy.sum_duplicates()
    return copy


def _convert_real_matrix(array: Any, description: str, allows_vector: bool = False) -> Any:
    try:
        matrix = array if sp.issparse(array) else np.asarray(array)
    except ValueError as error:
        raise InputError(f"{description} has rows of different lengths.") from error
    if allows_vector and matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{description} must be a SciPy or NumPy matrix of real numbers, not {matrix.ndim}-D of {matrix.dtype}."
        )
    return matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix


def _validate_finite(matrix: Any, description: str) -> None:
    if not np.isfinite(matrix.data if sp.issparse(matrix) else matrix).all():
        entries = sp.coo_array(matrix)
        index = np.argmin(np.isfinite(entries.data))
        raise InputError(
            f"{description} has {entries.data[index]} in row {entries.row[index]}, column {entries.col[index]}. "
            "Correct it."
        )


def _validate_row_count(row_count: int, node_count: int, description: str) -> None:
    if row_count != node_count:
        raise InputError(
            f"The {description} have {format_count(row_count, 'row')} for {format_count(node_count, 'node')}. "
            "Give one for each node."
        )
