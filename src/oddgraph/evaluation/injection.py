"""Injects known anomalies into a graph, so that a detector can be evaluated on data without labels.

`inject_paper` is the standard protocol (Zhang and Jung 2025, section 4.1). It leaks the labels: cliques raise the
degree, and the farthest of 50 attribute vectors has a large norm, so degree and attribute norm alone detect most of its
anomalies. `inject_subtle` has no such leak. Each other function injects one anomaly type, and calls can be chained::

    injected = swap_attributes(add_cliques(graph, 10, 6, density=0.7), 60, share=0.5)
    evaluate(injected.graph.labels, detector.fit(injected.graph).decision_scores_)

Every function selects only nodes that are not yet labelled anomalous, and does not modify `host`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError
from oddgraph.graph import Graph

Seed = int | np.random.Generator


@dataclass(frozen=True, eq=False)
class Injection:
    """A new graph whose `labels` are 1 for the injected anomalies, and the anomaly type of each node."""

    graph: Graph
    kinds: np.ndarray  # (node count,) str: "clique", "bipartite", "rewired", "distant", "swapped", or "" for none


def inject_paper(
    host: Graph | Injection, cliques: int = 5, size: int = 15, *, candidates: int = 50, seed: Seed = 0
) -> Injection:
    """Add `cliques` cliques of `size` nodes, and apply `copy_distant_attributes` to as many other nodes."""
    rng = np.random.default_rng(seed)
    with_cliques = add_cliques(host, cliques, size, seed=rng)
    return copy_distant_attributes(with_cliques, cliques * size, candidates=candidates, seed=rng)


def inject_subtle(host: Graph | Injection, count: int = 150, *, seed: Seed = 0) -> Injection:
    """Apply `rewire` to half of `count` nodes, and `swap_attributes` to the other half."""
    rng = np.random.default_rng(seed)
    return swap_attributes(rewire(host, count // 2, seed=rng), count - count // 2, seed=rng)


def add_cliques(host: Graph | Injection, cliques: int, size: int, *, density: float = 1, seed: Seed = 0) -> Injection:
    """In each of `cliques` random groups of `size` nodes, add an edge for the fraction `density` of the node pairs."""
    return _add_dense_subgraphs(host, cliques, size, np.transpose(np.triu_indices(size, 1)), density, "clique", seed)


def add_bipartite_blocks(
    host: Graph | Injection, blocks: int, left: int, right: int, *, density: float = 1, seed: Seed = 0
) -> Injection:
    """In each of `blocks` groups, add the fraction `density` of the edges from `left` nodes to `right` others."""
    pairs = np.argwhere(np.ones((left, right))) + np.array([0, left])
    return _add_dense_subgraphs(host, blocks, left + right, pairs, density, "bipartite", seed)


def rewire(host: Graph | Injection, count: int, *, seed: Seed = 0) -> Injection:
    """Replace every neighbour of `count` nodes with a random normal node. They keep their degrees and self-loops."""
    rng, graph = np.random.default_rng(seed), _get_graph(host)
    nodes = _sample_normal_nodes(graph, count, rng, graph.degree > 0)
    candidates = np.setdiff1d(np.flatnonzero(_copy_labels(graph) != 1), nodes, assume_unique=True)
    if graph.degree[nodes].max(initial=0) > len(candidates):
        raise InputError(f"Too few nodes remain to be the neighbours of {count} rewired nodes. Reduce count.")

    # Axis 0 is (source, target). An edge between two rewired nodes is duplicated, with one copy for each of them.
    endpoints = np.array([graph.source, graph.target])
    is_rewired_endpoint = np.isin(endpoints, nodes) & (graph.source != graph.target)
    sides, rewired_edges = np.nonzero(is_rewired_endpoint)
    rewired_nodes, neighbours = endpoints[sides, rewired_edges], endpoints[1 - sides, rewired_edges]
    for node in nodes:
        is_incident = rewired_nodes == node
        old_neighbours, inverse = np.unique(neighbours[is_incident], return_inverse=True)
        neighbours[is_incident] = rng.choice(candidates, len(old_neighbours), replace=False)[inverse]
    unchanged_edges = np.flatnonzero(~is_rewired_endpoint.any(axis=0))
    source = np.r_[graph.source[unchanged_edges], np.where(sides == 0, rewired_nodes, neighbours)]
    target = np.r_[graph.target[unchanged_edges], np.where(sides == 0, neighbours, rewired_nodes)]
    edge_table = _gather_edge_rows(graph, np.r_[unchanged_edges, rewired_edges])
    return _build_injection(host, nodes, "rewired", source=source, target=target, edge_table=edge_table)


def copy_distant_attributes(host: Graph | Injection, count: int, *, candidates: int = 50, seed: Seed = 0) -> Injection:
    """Give each of `count` nodes the attributes of the farthest of `candidates` random nodes, by Euclidean distance."""
    rng, graph = np.random.default_rng(seed), _get_graph(host)
    nodes = _sample_normal_nodes(graph, count, rng)
    features = _get_numeric_features(graph)
    donors = np.empty_like(nodes)
    for index, node in enumerate(nodes):
        sample = rng.choice(graph.n_nodes, min(candidates, graph.n_nodes), replace=False)
        differences = features[sample] - features[np.full(len(sample), node)]
        donors[index] = sample[np.argmax((differences * differences).sum(axis=1))]
    return _build_injection(host, nodes, "distant", **_copy_attributes(graph, nodes, donors, 1, rng))


def swap_attributes(host: Graph | Injection, count: int, *, share: float = 1, seed: Seed = 0) -> Injection:
    """Permute the attributes of `count` nodes cyclically, in a random fraction `share` of the columns."""
    if count == 1:
        raise InputError("Swapping attributes requires at least two nodes.")
    rng, graph = np.random.default_rng(seed), _get_graph(host)
    nodes = _sample_normal_nodes(graph, count, rng)
    return _build_injection(host, nodes, "swapped", **_copy_attributes(graph, nodes, np.roll(nodes, 1), share, rng))


def _add_dense_subgraphs(
    host: Graph | Injection,
    group_count: int,
    group_size: int,
    pairs: np.ndarray,
    density: float,
    anomaly_type: str,
    seed: Seed,
) -> Injection:
    """Add a random fraction `density` of `pairs`, (pair count, 2) indices within a group, as edges of each group."""
    rng, graph = np.random.default_rng(seed), _get_graph(host)
    nodes = _sample_normal_nodes(graph, group_count * group_size, rng)
    edges_per_group = _convert_fraction_to_count(density, len(pairs), "density")
    new_edges = [group[rng.permutation(pairs)[:edges_per_group]] for group in nodes.reshape(group_count, group_size)]
    source, target = np.array(new_edges, np.int32).reshape(-1, 2).T
    # New edges copy the timestamps and amounts of random existing edges, since null cells would leak the labels.
    template_edges = rng.integers(max(graph.n_edges, 1), size=len(source))
    return _build_injection(
        host,
        nodes,
        anomaly_type,
        source=np.r_[graph.source, source],
        target=np.r_[graph.target, target],
        edge_table=_gather_edge_rows(graph, np.r_[np.arange(graph.n_edges), template_edges]),
    )


def _copy_attributes(
    graph: Graph, nodes: np.ndarray, donors: np.ndarray, column_fraction: float, rng: np.random.Generator
) -> dict[str, Any]:
    """Return new `attributes` and `node_table` in which ``nodes[i]`` has the values of ``donors[i]``.

    Only a random `column_fraction` of the columns, counted over both, is copied.
    """
    names, matrix = _get_attribute_names(graph), graph.attributes
    matrix_width = 0 if matrix is None else matrix.shape[1]
    column_count = matrix_width + len(names)
    if column_count == 0:
        raise InputError("The graph has no attributes to change. Inject cliques, blocks or rewired nodes instead.")
    is_copied = rng.permutation(column_count) < _convert_fraction_to_count(column_fraction, column_count, "share")
    matrix_mask, table_mask = np.split(is_copied, [matrix_width])
    row_indices = np.arange(graph.n_nodes)
    row_indices[nodes] = donors

    if isinstance(matrix, sp.csr_array):
        matrix = sp.csr_array(matrix.multiply(~matrix_mask) + matrix[row_indices].multiply(matrix_mask))
    elif matrix is not None:
        matrix = np.where(matrix_mask, matrix[row_indices], matrix)
    columns = [graph.node_table[names[index]].gather(row_indices) for index in np.flatnonzero(table_mask)]
    return {"attributes": matrix, "node_table": graph.node_table.with_columns(columns)}


def _get_attribute_names(graph: Graph) -> list[str]:
    return [name for name in graph.node_table.columns if name not in (graph.roles.name, graph.roles.node_type)]


def _get_numeric_features(graph: Graph) -> np.ndarray | sp.csr_array:
    """Return `graph.attributes` unscaled or, if it is None, the z-scores of the node table's numeric columns."""
    if graph.attributes is not None:
        return graph.attributes.astype(np.float64)
    names = [name for name in _get_attribute_names(graph) if graph.node_table[name].dtype.is_numeric()]
    if not names:
        raise InputError(
            "Distant attributes need numeric columns, and the graph has none. Use swap_attributes instead."
        )
    z_scores = graph.node_table.select((pl.col(names) - pl.col(names).mean()) / pl.col(names).std())
    return np.nan_to_num(z_scores.to_numpy())


def _get_graph(host: Graph | Injection) -> Graph:
    return host.graph if isinstance(host, Injection) else host


def _copy_labels(graph: Graph) -> np.ndarray:
    """Return a copy of `graph.labels`, or zeros if it is None."""
    return np.zeros(graph.n_nodes, np.int8) if graph.labels is None else graph.labels.copy()


def _sample_normal_nodes(
    graph: Graph, count: int, rng: np.random.Generator, is_eligible: np.ndarray | bool = True
) -> np.ndarray:
    """Sample `count` distinct indices of nodes whose label is not 1 and for which `is_eligible` is true."""
    candidates = np.flatnonzero((_copy_labels(graph) != 1) & is_eligible)
    if not 0 <= count <= len(candidates):
        raise InputError(f"Cannot inject {count:,} anomalies: ask for 0 to {len(candidates):,}, the eligible nodes.")
    return rng.choice(candidates, count, replace=False)


def _convert_fraction_to_count(fraction: float, total: int, parameter_name: str) -> int:
    """Return `fraction` of `total`, rounded, and at least 1. `parameter_name` names `fraction` in the error."""
    if not 0 < fraction <= 1:
        raise InputError(f"{parameter_name} must be above 0 and at most 1, not {fraction}.")
    return max(1, round(fraction * total))


def _gather_edge_rows(graph: Graph, edge_indices: np.ndarray) -> pl.DataFrame:
    """Return the rows `edge_indices` of `graph.edge_table`, or rows of nulls if the table is empty."""
    return graph.edge_table[edge_indices] if graph.edge_table.height else graph.edge_table.clear(len(edge_indices))


def _build_injection(host: Graph | Injection, nodes: np.ndarray, anomaly_type: str, **graph_fields: Any) -> Injection:
    """Return a copy of `host` with `graph_fields` replaced, and with `nodes` labelled as `anomaly_type`."""
    graph = _get_graph(host)
    labels = _copy_labels(graph)
    anomaly_types = host.kinds.copy() if isinstance(host, Injection) else np.full(graph.n_nodes, "", "U9")
    labels[nodes], anomaly_types[nodes] = 1, anomaly_type
    return Injection(replace(graph, labels=labels, **graph_fields), anomaly_types)
