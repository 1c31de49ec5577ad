"""Pools the attributes of the k-hop subgraph around every node (Zhang and Jung 2025, equations 1-3).

Inside the subgraph of a centre node, each member first takes the mean of its neighbours' attributes. Pooling then takes
the mean, minimum or maximum over the members. An isolated centre keeps its own attributes. Translating the centre to
the origin beforehand, as equations 1 and 2 do, only subtracts its attributes from the result.

Mean pooling is linear, so it is one sparse matrix for the whole graph. At one hop, a member's neighbours are the centre
and their common neighbours, so that matrix follows from sums over triangles. In the other cases the subgraphs are
enumerated, one batch of centres at a time.

Every `adjacency` is a `Graph.adjacency`: symmetric, binary float32, without self-loops, with sorted int32 indices.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from oddgraph._core import format_option
from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit
from oddgraph._core.resources import map_blocks, require_memory

Matrix: TypeAlias = np.ndarray | sp.csr_array

_NODES_PER_TASK = 16_384
_VALUES_PER_BATCH = 2**24
_SIZE_ESTIMATE_SAMPLE_COUNT = 64
_MIN_DIVISOR = 1e-30  # its reciprocal fits in float32
_BYTES_PER_ENTRY = 48
_SCANNED_NEIGHBOURS_PER_SEARCH = 16  # a linear scan of this many neighbours takes as long as one binary search


def pool_subgraphs(adjacency: sp.csr_array, attributes: Matrix, hops: int = 1, pooling: str = "mean") -> Matrix:
    """Return X' of equation 3, with the shape, dtype (float32) and sparse or dense format of `attributes`."""
    if pooling == "mean" and hops == 1:
        _check_pooling_memory(adjacency, attributes, hops)
        return build_mean_pooling_matrix(adjacency) @ attributes
    membership = _build_membership_matrix(adjacency, hops)
    _check_pooling_memory(membership, attributes, hops)
    values_per_entry = 1 if pooling == "mean" else max(attributes.size / attributes.shape[0], 1)
    batches = []
    for offsets, neighbour_mean in _iterate_batches(adjacency, membership, values_per_entry):
        if pooling == "mean":
            member_mean = _build_mean_matrix(offsets, np.arange(offsets[-1]), offsets[-1])
            batches.append((member_mean @ neighbour_mean) @ attributes)
        else:
            reduction = np.minimum if pooling == "min" else np.maximum
            batches.append(_reduce_segments(neighbour_mean @ attributes, offsets, reduction))
    return sp.vstack(batches, format="csr") if sp.issparse(attributes) else np.vstack(batches)


def sum_over_triangles(adjacency: sp.csr_array, source_weights: np.ndarray, target_weights: np.ndarray) -> np.ndarray:
    """For each edge (u, v), sum ``source_weights[u, w] * target_weights[v, w]`` over the common neighbours w.

    The weights and the result are (nnz,) float32, in the order of the entries of `adjacency`. The time for an edge is
    proportional to the smaller degree of its endpoints, so hubs add no quadratic term. `compute_sparse_dots` has that
    bound only for equal weights, and accumulates in float32, whereas these sums are accumulated in float64.
    """
    sums = np.zeros(adjacency.nnz, np.float32)
    map_blocks(
        lambda start, stop: _accumulate_triangles(
            adjacency.indptr, adjacency.indices, source_weights, target_weights, start, stop, sums
        ),
        adjacency.shape[0],
        _NODES_PER_TASK,
    )
    return sums


def replace_values(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and the (nnz,) `values`. No array is copied."""
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def compute_row_norms(matrix: Matrix) -> np.ndarray:
    """Return the Euclidean norm of each row, as float64."""
    return np.sqrt((matrix * matrix).sum(axis=1, dtype=np.float64))


def divide_rows(matrix: Matrix, divisors: np.ndarray) -> Matrix:
    """Return each row of `matrix` divided by its divisor, or zeros if the divisor is at most `_MIN_DIVISOR`."""
    reciprocals = np.divide(1, divisors, out=np.zeros(len(divisors)), where=divisors > _MIN_DIVISOR)
    return sp.diags_array(reciprocals.astype(np.float32)) @ matrix


def build_mean_pooling_matrix(adjacency: sp.csr_array) -> sp.csr_array:
    """Return the (node count, node count) float32 matrix that applies mean pooling to one-hop subgraphs."""
    degree, ones = np.diff(adjacency.indptr), adjacency.data
    inverse_degree = 1 / (1 + sum_over_triangles(adjacency, ones, ones))  # for entry (u, v): of v in the subgraph of u
    centre_weights = replace_values(adjacency, inverse_degree).sum(axis=1) + (degree == 0)
    member_weights = sum_over_triangles(adjacency, inverse_degree, ones) + np.repeat(1 / np.maximum(degree, 1), degree)
    weights = replace_values(adjacency, member_weights) + sp.diags_array(centre_weights)
    return divide_rows(weights.astype(np.float32), degree + 1)


def _build_membership_matrix(adjacency: sp.csr_array, hops: int) -> sp.csr_array:
    """Return a Boolean matrix whose row u holds the nodes within `hops` of u. First estimates and checks its memory."""
    node_count = adjacency.shape[0]
    one_hop = (adjacency + sp.eye_array(node_count, format="csr")).astype(bool)

    def expand_rows(rows: sp.csr_array) -> sp.csr_array:
        for _ in range(hops - 1):
            rows, previous_count = rows @ one_hop, rows.nnz
            if rows.nnz == previous_count:
                break
        return rows

    # Walk counts bound each subgraph's size. Importance sampling by this bound also covers a few very large subgraphs.
    size_bounds = np.ones(node_count)
    for _ in range(min(hops, node_count.bit_length())):
        size_bounds = np.minimum(one_hop @ size_bounds, node_count)
    sample = np.random.default_rng(0).choice(node_count, _SIZE_ESTIMATE_SAMPLE_COUNT, p=size_bounds / size_bounds.sum())
    entry_count = size_bounds.sum() * np.mean([expand_rows(one_hop[[node]]).nnz / size_bounds[node] for node in sample])
    hint = f"Use fewer {format_option('hops')}."
    require_memory(entry_count * _BYTES_PER_ENTRY, f"Listing every node's {hops}-hop subgraph", hint)
    return expand_rows(one_hop).sorted_indices()


def _check_pooling_memory(membership: sp.csr_array, attributes: Matrix, hops: int) -> None:
    """Raise `InsufficientMemoryError` if pooling sparse `attributes` could create too many entries."""
    if isinstance(attributes, sp.csr_array):
        entry_count = np.minimum(membership @ np.diff(attributes.indptr).astype(np.float64), attributes.shape[1]).sum()
        require_memory(
            entry_count * _BYTES_PER_ENTRY,
            f"Pooling the attributes of every {hops}-hop subgraph",
            f"Use fewer {format_option('hops')}, or plain EGAE(), which compresses the attributes first.",
        )


def _build_mean_matrix(indptr: np.ndarray, indices: np.ndarray, column_count: int) -> sp.csr_array:
    """Return the float32 CSR matrix with this pattern in which each row, never empty, is uniform and sums to 1."""
    counts = np.diff(indptr)
    weights = np.repeat((1 / counts).astype(np.float32), counts)
    return sp.csr_array((weights, indices, indptr), shape=(len(counts), column_count))


def _iterate_batches(
    adjacency: sp.csr_array, membership: sp.csr_array, values_per_entry: float
) -> Iterator[tuple[np.ndarray, sp.csr_array]]:
    """For each batch of centres, yield the row offsets of their subgraphs and their vertically stacked D^-1 A."""
    sizes, degree = np.diff(membership.indptr), np.diff(adjacency.indptr)
    degree_bounds = np.clip(degree[membership.indices], 1, np.repeat(sizes, sizes))
    capacities = replace_values(membership, degree_bounds).sum(axis=1)
    batch_indices = np.cumsum(capacities) * values_per_entry // _VALUES_PER_BATCH
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(batch_indices)) + 1, len(sizes)]):
        batch = membership[start:stop]
        offsets, members = batch.indptr.astype(np.int64), batch.indices.astype(np.int32)
        capacity = int(capacities[start:stop].sum())
        indptr, indices = _list_induced_edges(adjacency.indptr, adjacency.indices, offsets, members, capacity)
        yield offsets, _build_mean_matrix(indptr, indices, len(sizes))


def _reduce_segments(matrix: Matrix, offsets: np.ndarray, reduction: np.ufunc) -> Matrix:
    """Reduce each column of each segment ``matrix[offsets[i]:offsets[i + 1]]``, including implicit zeros."""
    if isinstance(matrix, np.ndarray):
        return reduction.reduceat(matrix, offsets[:-1])
    sizes, entries = np.diff(offsets), matrix.tocsc().tocoo()  # column-major, so a segment's entries are contiguous
    segments = np.repeat(np.arange(len(sizes)), sizes)[entries.row]
    starts = np.flatnonzero(np.diff(segments, prepend=-1) | np.diff(entries.col, prepend=-1))
    values = reduction.reduceat(entries.data, starts)
    has_zeros = np.diff(starts, append=entries.nnz) < sizes[segments[starts]]
    values = np.where(has_zeros, reduction(values, 0), values)
    return sp.csr_array((values, (segments[starts], entries.col[starts])), shape=(len(sizes), matrix.shape[1]))


@jit
def _accumulate_triangles(
    indptr: np.ndarray,
    indices: np.ndarray,
    source_weights: np.ndarray,
    target_weights: np.ndarray,
    start: int,
    stop: int,
    sums: np.ndarray,
) -> None:
    """Write `sum_over_triangles` to `sums` for the edges whose endpoint of higher (degree, index) is in [start, stop).

    That endpoint indexes its neighbours, scans those of the other endpoint, and writes both directions of the edge, so
    disjoint node ranges write disjoint entries. `indptr` and `indices` are the adjacency's int32 arrays. The weights
    and `sums` are (nnz,) float32.
    """
    # Entries are never reset: those that earlier nodes wrote are below `first_edge`.
    edge_by_neighbour = np.full(len(indptr) - 1, -1, np.int32)
    for node in range(start, stop):
        first_edge, degree = indptr[node], indptr[node + 1] - indptr[node]
        for edge in range(first_edge, first_edge + degree):
            edge_by_neighbour[indices[edge]] = edge
        for edge in range(first_edge, first_edge + degree):
            neighbour = indices[edge]
            if (indptr[neighbour + 1] - indptr[neighbour], neighbour) > (degree, np.int32(node)):
                continue
            forward_sum, reverse_sum, reverse_edge = 0.0, 0.0, 0
            for second_edge in range(indptr[neighbour], indptr[neighbour + 1]):
                closing_edge = edge_by_neighbour[indices[second_edge]]
                if closing_edge >= first_edge:
                    forward_sum += source_weights[closing_edge] * target_weights[second_edge]
                    reverse_sum += source_weights[second_edge] * target_weights[closing_edge]
                elif indices[second_edge] == node:
                    reverse_edge = second_edge
            sums[edge], sums[reverse_edge] = forward_sum, reverse_sum


@jit
def _list_induced_edges(
    indptr: np.ndarray, indices: np.ndarray, offsets: np.ndarray, members: np.ndarray, capacity: int
) -> tuple[np.ndarray, np.ndarray]:
    """List each member's neighbours within its subgraph. An isolated centre is its own neighbour.

    Args:
        indptr, indices: The adjacency's int32 arrays.
        offsets: (subgraph count + 1,) int64 offsets into `members`.
        members: int32 node indices, ascending within a subgraph.
        capacity: An upper bound on the number of listed neighbours.

    Returns:
        CSR arrays with a row for each element of `members`: int64 offsets, and int32 node indices.
    """
    output_indptr, output_indices = np.zeros(len(members) + 1, np.int64), np.empty(capacity, np.int32)
    is_member, count = np.zeros(len(indptr) - 1, np.bool_), 0
    for subgraph in range(len(offsets) - 1):
        nodes = members[offsets[subgraph] : offsets[subgraph + 1]]
        is_member[nodes] = True
        for index, node in enumerate(nodes):
            neighbours = indices[indptr[node] : indptr[node + 1]]
            is_hub = len(neighbours) > _SCANNED_NEIGHBOURS_PER_SEARCH * len(nodes)
            for candidate in nodes if is_hub or len(nodes) == 1 else neighbours:
                if is_hub:
                    is_edge = neighbours[find_lower_bound(neighbours, 0, len(neighbours) - 1, candidate)] == candidate
                else:
                    is_edge = is_member[candidate]
                if is_edge:
                    output_indices[count] = candidate
                    count += 1
            output_indptr[offsets[subgraph] + index + 1] = count
        is_member[nodes] = False
    return output_indptr, output_indices[:count]
