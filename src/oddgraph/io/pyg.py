"""Builds a `Graph` from the ``Data``, ``HeteroData`` and ``TemporalData`` of PyTorch Geometric.

The objects are recognised by their attributes, so that this module does not import torch.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError, format_count, format_names, make_unknown_name_error
from oddgraph.graph import ColumnRoles, Graph
from oddgraph.io.base import ReadOptions, Table
from oddgraph.io.formats.registry import guard_reading
from oddgraph.io.objects import attach_label_array, build_indexed_graph, validate_graph_size
from oddgraph.io.parsing.datetimes import convert_numeric_times
from oddgraph.io.schema.dtypes import widen_to_float64
from oddgraph.io.schema.labels import aggregate_labels, attach_labels, encode_labels

_STRUCTURE_KEYS = ("x", "y", "edge_index", "src", "dst")
_ATTRIBUTE_KEYS = ("edge_weight", "edge_attr", "msg")
_TIME_KEYS = ("edge_time", "time", "t", "timestamp")


class _NodeSet(NamedTuple):
    """The nodes of one type."""

    store: Any  # a mapping from keys such as "x" to tensors
    node_count: int
    type_name: str | None = None


class _EdgeSet(NamedTuple):
    """The edges of one relation."""

    store: Any
    endpoints: np.ndarray  # (2, edge count) node indices in the whole graph
    type_name: str | None = None


@guard_reading()
def from_pyg(data: Any, label: str | None, positive: Any = None) -> Graph:
    """See `Graph.from_pyg`."""
    is_heterogeneous = hasattr(data, "node_types")
    node_sets, edge_sets = _split_heterogeneous(data) if is_heterogeneous else _split_homogeneous(data)
    node_count = sum(node_set.node_count for node_set in node_sets)
    source, target = np.hstack([edge_set.endpoints for edge_set in edge_sets])
    validate_graph_size(node_count, len(source))
    graph = build_indexed_graph(node_count, source, target, {}, _stack_attributes(node_sets, label))
    edge_table = pl.concat([_build_edge_table(edge_set, label) for edge_set in edge_sets], how="diagonal_relaxed")
    node_table = pl.DataFrame()
    if is_heterogeneous:
        nodes = pl.concat(
            pl.select(index=pl.int_range(node_set.node_count)).with_columns(node_type=pl.lit(node_set.type_name))
            for node_set in node_sets
        )
        graph = replace(graph, ids=nodes.select(node=pl.concat_str("node_type", "index", separator="/")).to_series())
        node_table = nodes.select("node_type")
    elif "node_type" in data and label != "node_type":
        node_table = pl.DataFrame([_convert_types(data, "node_type")])
    edge_table = edge_table.drop("source")
    roles: dict[str, Any] = {
        role: role for role in ("time", "edge_type", "node_type") if role in (*edge_table.columns, *node_table.columns)
    }
    graph = replace(graph, edge_table=edge_table, node_table=node_table, roles=ColumnRoles(**roles))
    if unread_keys := _find_unread_keys(node_sets, edge_sets, [label, *edge_table.columns, *node_table.columns]):
        note = f"Left out {format_count(len(unread_keys), 'field')}: {format_names(unread_keys)}."
        graph = replace(graph, notes=(*graph.notes, f"{note} To use one, add it to x or edge_attr."))
    return graph if label is None else _attach_labels(graph, node_sets, edge_sets, label, positive)


def _find_unread_keys(node_sets: list[_NodeSet], edge_sets: list[_EdgeSet], read_names: list[str | None]) -> list[str]:
    """Return the keys of the tensors that are not in the graph. `read_names` are the label and the tables' columns."""
    read_keys = {*_STRUCTURE_KEYS, *_ATTRIBUTE_KEYS, *read_names, *(_TIME_KEYS if "time" in read_names else ())}
    stores = [node_set.store for node_set in node_sets] + [edge_set.store for edge_set in edge_sets]
    keys = dict.fromkeys(key for store in stores for key in store if hasattr(store[key], "shape"))
    return [key for key in keys if key not in read_keys]


def _split_homogeneous(data: Any) -> tuple[list[_NodeSet], list[_EdgeSet]]:
    if hasattr(data, "src") and hasattr(data, "dst"):
        edge_index = np.stack([_convert_tensor(data.src), _convert_tensor(data.dst)])
    elif getattr(data, "edge_index", None) is not None:
        edge_index = _convert_tensor(data.edge_index)
    else:
        raise InputError("from_pyg needs a Data or HeteroData with an edge_index, or a TemporalData.")
    store, node_count = data.to_dict(), int(data.num_nodes)
    if "src" in store and "x" in store:
        node_count = len(store["x"])
    return [_NodeSet(store, node_count)], [_EdgeSet(store, _validate_endpoints(edge_index, node_count, node_count))]


def _split_heterogeneous(data: Any) -> tuple[list[_NodeSet], list[_EdgeSet]]:
    node_sets = [_NodeSet(data[name], int(data[name].num_nodes or 0), name) for name in data.node_types]
    counts = {node_set.type_name: node_set.node_count for node_set in node_sets}
    offsets = dict(zip(counts, np.cumsum([0, *counts.values()]), strict=False))
    edge_sets = []
    for (source_type, relation, target_type), store in data.edge_items():
        if "edge_index" not in store or source_type not in counts or target_type not in counts:
            raise InputError(f"The relation {relation!r} needs an edge_index, and num_nodes or x for its node types.")
        endpoints = _validate_endpoints(_convert_tensor(store.edge_index), counts[source_type], counts[target_type])
        edge_sets.append(_EdgeSet(store, endpoints + np.c_[[offsets[source_type], offsets[target_type]]], relation))
    if not edge_sets:
        raise InputError("from_pyg needs a HeteroData with an edge_index for at least one relation.")
    return node_sets, edge_sets


def _validate_endpoints(edge_index: np.ndarray, source_count: int, target_count: int) -> np.ndarray:
    counts = np.array([[source_count], [target_count]])
    if edge_index.ndim != 2 or len(edge_index) != 2 or ((edge_index < 0) | (edge_index >= counts)).any():
        limits = " and ".join(f"{count:,}" for count in dict.fromkeys((source_count, target_count)))
        raise InputError(f"edge_index must have two rows of node indices below {limits}.")
    return edge_index.astype(np.int64)


def _convert_tensor(tensor: Any) -> Any:
    """Return `tensor` as a NumPy array, or as a CSR matrix if it is sparse. bfloat16 becomes float32."""
    if not hasattr(tensor, "layout"):
        return tensor if sp.issparse(tensor) else np.asarray(tensor)
    tensor = tensor.float() if "bfloat16" in str(tensor.dtype) else tensor
    if "sparse" not in str(tensor.layout):
        return tensor.numpy(force=True)
    entries = tensor.to_sparse_coo().coalesce()
    values = entries.values().float() if "float16" in str(tensor.dtype) else entries.values()
    return sp.csr_array((values.numpy(force=True), tuple(entries.indices().numpy(force=True))), tuple(tensor.shape))


def _convert_types(store: Any, key: str) -> pl.Series:
    return pl.Series(key, _convert_tensor(store[key]).ravel()).cast(pl.String)


def _stack_attributes(node_sets: list[_NodeSet], label: str | None) -> Any:
    """Return the ``x`` of all types, padded with zeros to one width. Detectors scale columns within each type."""
    if label == "x" or not any("x" in node_set.store for node_set in node_sets):
        return None
    if len(node_sets) == 1:
        return _convert_tensor(node_sets[0].store["x"])
    blocks = [
        _convert_tensor(store["x"]).reshape(node_count, -1)
        if "x" in store and node_count
        else np.zeros((node_count, 0), np.float32)
        for store, node_count, _ in node_sets
    ]
    width = max(block.shape[1] for block in blocks)
    if not any(map(sp.issparse, blocks)):
        return np.vstack([np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks])
    matrices = [sp.csr_array(block, dtype=np.float32) for block in blocks]
    for matrix in matrices:
        matrix.resize((matrix.shape[0], width))
    return sp.vstack(matrices, format="csr")


def _build_edge_table(edge_set: _EdgeSet, label: str | None) -> pl.DataFrame:
    """Return the type, time and attributes of `edge_set`. The column "source" fixes the height if it has none."""
    store, edge_count = edge_set.store, edge_set.endpoints.shape[1]
    keys = [key for key in store if key != label and getattr(store[key], "shape", ())[:1] == (edge_count,) != (0,)]
    columns = [pl.Series("source", edge_set.endpoints[0])]
    if edge_set.type_name is not None:
        columns.append(pl.repeat(edge_set.type_name, edge_count, eager=True).alias("edge_type"))
    elif "edge_type" in keys:
        columns.append(_convert_types(store, "edge_type"))
    if time_key := next((key for key in _TIME_KEYS if key in keys), None):
        values = pl.Series("time", _convert_tensor(store[time_key]).ravel())
        values = values.cast(pl.Int64 if values.dtype.is_integer() else pl.Float64)
        columns.append(convert_numeric_times(Table({"time": values}, "the edges"), "time", values, None))
    for key in (key for key in _ATTRIBUTE_KEYS if key in keys):
        matrix = _convert_tensor(store[key])
        rows = (matrix.toarray() if sp.issparse(matrix) else matrix).reshape(edge_count, -1).T
        names = [key] if len(rows) == 1 else [f"{key}_{index}" for index in range(len(rows))]
        columns += [widen_to_float64(pl.Series(name, row)) for name, row in zip(names, rows, strict=True)]
    return pl.DataFrame(columns)


def _attach_labels(
    graph: Graph, node_sets: list[_NodeSet], edge_sets: list[_EdgeSet], label: str, positive: Any
) -> Graph:
    """Label the nodes from the field `label`. If it has a value for each edge, a node has the label of its edges."""
    stores = [node_set.store for node_set in node_sets] + [edge_set.store for edge_set in edge_sets]
    if not any(label in store for store in stores):
        raise make_unknown_name_error("field", label, dict.fromkeys(key for store in stores for key in store))
    is_temporal = "src" in stores[0]
    is_on_edges = is_temporal or not any(label in node_set.store for node_set in node_sets)
    sizes = (
        [(edge_set.store, edge_set.endpoints.shape[1]) for edge_set in edge_sets]
        if is_on_edges
        else [(node_set.store, node_set.node_count) for node_set in node_sets]
    )
    values = np.concatenate(
        [_convert_tensor(store[label]).ravel() if label in store else np.full(size, np.nan) for store, size in sizes]
    ).astype(np.float64)
    if (values == 0).any():
        values[values == -1] = np.nan
    classes = np.unique(values[~np.isnan(values)])
    if positive is None and len(classes) > 2:
        raise InputError(
            f"The field {label!r} has the values {format_names(f'{value:g}' for value in classes)}. Name the anomalous "
            "ones with positive=, as in positive=1 or positive=[1, 2, 3], and set unknown labels to -1."
        )
    if positive is None and 0 in classes:
        values = np.sign(values)
    if not is_on_edges or len(values) != graph.n_edges:
        return attach_label_array(graph, values, positive)
    edge_labels = encode_labels(pl.Series(label, values), positive, "the labels")
    # An event's label is the state of its source, as in the JODIE data sets.
    endpoints = [graph.source] if is_temporal else [graph.source, graph.target]
    origin = f"a node is anomalous if one of its {'outgoing ' if is_temporal else ''}edges is"
    return attach_labels(graph, aggregate_labels(edge_labels, endpoints, graph.n_nodes), origin, ReadOptions())
