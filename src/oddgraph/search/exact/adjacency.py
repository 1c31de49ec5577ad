"""The adjacency structure that the search traverses, and two tests that exclude nodes and shapes in advance."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph._core.arrays import as_contiguous_array, find_lower_bound
from oddgraph._core.jit import jit, jit_internal

OUT, IN, EITHER = 1, 2, 3  # edge directions relative to a node, as bit masks


class CsrAdjacency(NamedTuple):
    """The simple undirected graph of the usable edges, with the directions of the edges of each adjacent pair."""

    offsets: np.ndarray  # (node count + 1,) int64: the entries of node v are offsets[v]:offsets[v + 1]
    neighbours: np.ndarray  # (entry count,) int32, strictly ascending within a node
    directions: np.ndarray  # (entry count,) uint8: bit OUT for an edge to the neighbour, bit IN for one from it


def build_adjacency(source: np.ndarray, target: np.ndarray, is_usable: np.ndarray, node_count: int) -> CsrAdjacency:
    """Return the adjacency of the edges that `is_usable` selects, which must not include a self-loop."""
    endpoints = source[is_usable], target[is_usable]
    outgoing = sp.csr_array((np.ones(len(endpoints[0]), bool), endpoints), shape=(node_count, node_count))
    matrix = outgoing * np.uint8(OUT) + outgoing.T * np.uint8(IN)
    return CsrAdjacency(matrix.indptr.astype(np.int64), as_contiguous_array(matrix.indices, np.int32), matrix.data)


def compute_k_core(adjacency: CsrAdjacency, min_degree: int) -> np.ndarray:
    """Return a (node count,) bool mask of the largest subgraph in which every degree is at least `min_degree`."""
    degrees = np.diff(adjacency.offsets)
    if min_degree > 1:
        removed = np.flatnonzero(degrees < min_degree).astype(np.int32)
        _peel_nodes(adjacency, degrees, min_degree, np.pad(removed, (0, len(degrees) - len(removed))), len(removed))
    return degrees >= min_degree


@jit
def _peel_nodes(
    adjacency: CsrAdjacency, degrees: np.ndarray, min_degree: int, stack: np.ndarray, stack_size: int
) -> None:
    """Remove nodes below `min_degree` until none remains, and decrement the `degrees` of their neighbours.

    `degrees` (int64) and `stack` (int32) have shape (node count,). ``stack[:stack_size]`` holds the nodes that are
    below `min_degree` initially. A node is pushed at most once.
    """
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        for neighbour in adjacency.neighbours[adjacency.offsets[node] : adjacency.offsets[node + 1]]:
            degrees[neighbour] -= 1
            if degrees[neighbour] == min_degree - 1:
                stack[stack_size] = neighbour
                stack_size += 1


@jit
def has_odd_cycle(source: np.ndarray, target: np.ndarray, is_usable: np.ndarray, node_count: int) -> bool:
    """Return whether the usable edges, taken as undirected, form a graph that is not bipartite.

    `source` and `target` (int32) and `is_usable` (bool) have shape (edge count,). The algorithm is a union-find in
    which element 2v is the partition of node v and 2v + 1 is its complement: ``parents[x ^ 1] == parents[x] ^ 1``.
    """
    parents = np.arange(2 * node_count, dtype=np.uint32)
    for edge in range(len(source)):
        if is_usable[edge]:
            left, right = 2 * source[edge], 2 * target[edge] + 1
            while parents[left] != left or parents[right] != right:
                parents[left], parents[left ^ 1] = parents[parents[left]], parents[parents[left]] ^ 1
                parents[right], parents[right ^ 1] = parents[parents[right]], parents[parents[right]] ^ 1
                left, right = parents[left], parents[right]
            if left == right ^ 1:
                return True
            left, right = min(left, right), max(left, right)
            parents[right], parents[right ^ 1] = left, left ^ 1
    return False


@jit_internal
def get_degree(adjacency: CsrAdjacency, node: int) -> int:
    """Return the number of distinct neighbours of `node`."""
    return adjacency.offsets[node + 1] - adjacency.offsets[node]


@jit_internal
def reverse_direction(direction: int) -> int:
    """Return `direction` relative to the other endpoint."""
    return direction if direction == EITHER else EITHER - direction


@jit_internal
def is_adjacent(adjacency: CsrAdjacency, node: int, other_node: int, direction: int) -> bool:
    """Return whether `node` has an edge in `direction` with `other_node`, by binary search in the shorter list."""
    if get_degree(adjacency, other_node) < get_degree(adjacency, node):
        node, other_node, direction = other_node, node, reverse_direction(direction)
    stop = adjacency.offsets[node + 1]
    index = find_lower_bound(adjacency.neighbours, adjacency.offsets[node], stop, other_node)
    return index < stop and adjacency.neighbours[index] == other_node and adjacency.directions[index] & direction != 0
