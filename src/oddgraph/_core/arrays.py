"""Array routines that the feature, evidence and search kernels share."""

import numpy as np

from oddgraph._core.jit import jit, jit_internal


def as_contiguous_array(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return `array` as C-contiguous and writable. numba compiles a kernel again for every other layout."""
    return np.require(array, dtype, ["C", "W"])


def argsort_stable(values: np.ndarray) -> np.ndarray:
    """Return the stable argsort of `values`. The unstable sort is several times faster, and equal without ties."""
    order = np.argsort(values)
    return order if np.diff(values[order]).all() else np.argsort(values, kind="stable")


def group_edges_by_node(endpoints: np.ndarray, edges: np.ndarray, node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Group edge indices by one of their endpoints with a counting sort, which keeps their order within a node.

    Args:
        endpoints: (edge count of the graph,) integers in [0, `node_count`), such as `Graph.source`.
        edges: The indices into `endpoints` to group.
        node_count: The number of groups.

    Returns:
        `offsets`, (node_count + 1,) int64, and `grouped`, (len(edges),) int32. The edges of node ``v`` are
        ``grouped[offsets[v]:offsets[v + 1]]``.
    """
    offsets, grouped = np.zeros(node_count + 2, np.int64), np.empty(len(edges), np.int32)
    _sort_by_counting(as_contiguous_array(endpoints, np.int32), as_contiguous_array(edges, np.int32), offsets, grouped)
    return offsets[:-1], grouped


@jit
def _sort_by_counting(endpoints: np.ndarray, edges: np.ndarray, offsets: np.ndarray, grouped: np.ndarray) -> None:
    """Fill `offsets` (zeros, node count + 2) and `grouped`. ``offsets[v + 1]`` is the write cursor of node ``v``."""
    for edge in edges:
        offsets[endpoints[edge] + 2] += 1
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    for edge in edges:
        cursor_index = endpoints[edge] + 1
        grouped[offsets[cursor_index]] = edge
        offsets[cursor_index] += 1


@jit_internal
def find_lower_bound(sorted_values: np.ndarray, start: int, stop: int, value: float) -> int:
    """Return the first index in [start, stop) with ``sorted_values[index] >= value``, or `stop`, by binary search."""
    while start < stop:
        middle = (start + stop) >> 1
        if sorted_values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start
