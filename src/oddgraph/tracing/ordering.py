"""Orders the rows of one timestamp, so that an account's inflows precede its outflows wherever no cycle prevents it.

The rows of a timestamp form a directed graph. Kahn's algorithm sorts its strongly connected components topologically,
and keeps the input order where that is already valid. The rows inside a component, a *cycle block*, are contiguous:
after every inflow of the component, and before every outflow.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.jit import jit


def order_tied_rows(
    times: np.ndarray, sender: np.ndarray, receiver: np.ndarray, account_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a permutation of the rows and, in its order, each row's int32 cycle block label, or -1 if it has none.

    `times` is (row count,) and monotonic. `sender` and `receiver` are int32 account indices, and differ in each row.
    """
    order, blocks = np.arange(len(times), dtype=np.int32), np.full(len(times), -1, np.int32)
    equals_previous = np.diff(times, prepend=np.nan) == 0
    tied = np.flatnonzero(equals_previous | np.roll(equals_previous, -1))
    if not len(tied):
        return order, blocks
    endpoints = np.stack([sender[tied], receiver[tied]])
    vertex_count = _number_vertices(endpoints, equals_previous[tied], np.full(account_count, -1, np.int32))
    adjacency = sp.csr_array((np.ones(len(tied), bool), tuple(endpoints)), shape=(vertex_count, vertex_count))
    component_count, labels = connected_components(adjacency, connection="strong")
    tail, head = labels[endpoints].astype(np.int32)
    is_internal = tail == head
    offsets, outflows = group_edges_by_node(tail, np.argsort(~is_internal, kind="stable"), component_count)
    in_degree = np.bincount(head[~is_internal], minlength=component_count)
    tied_order = np.empty(len(tied), np.int32)
    _sort_topologically(tail, head, offsets, offsets.copy(), outflows, in_degree, tied_order)
    order[tied], blocks[tied] = tied[tied_order], np.where(is_internal, tail, -1)[tied_order]
    return order, blocks


@jit
def _number_vertices(endpoints: np.ndarray, equals_previous: np.ndarray, latest_vertex: np.ndarray) -> int:
    """Replace each account in `endpoints`, (2, row count) int32, by an index of its (timestamp, account) pair.

    Returns the number of such pairs. `latest_vertex` is (account count,) int32, and -1 on entry.
    """
    vertex_count = first_vertex = 0
    for row in range(len(equals_previous)):
        if not equals_previous[row]:
            first_vertex = vertex_count
        for side in range(2):
            account = endpoints[side, row]
            if latest_vertex[account] < first_vertex:
                latest_vertex[account] = vertex_count
                vertex_count += 1
            endpoints[side, row] = latest_vertex[account]
    return vertex_count


@jit
def _sort_topologically(
    tail: np.ndarray,
    head: np.ndarray,
    offsets: np.ndarray,
    cursors: np.ndarray,
    outflows: np.ndarray,
    in_degree: np.ndarray,
    order: np.ndarray,
) -> None:
    """Fill `order` with the rows, deferring each until the `in_degree` of its `tail` component is 0.

    `tail` and `head` are (row count,) component labels. `offsets` and `outflows` group the rows by `tail`, internal
    rows first and otherwise ascending. `cursors` is a copy of `offsets`. `order` is also the queue of Kahn's algorithm.
    """
    read_index = write_index = 0
    for scanned_row in range(len(tail)):
        component = tail[scanned_row]
        while True:
            while in_degree[component] == 0 and cursors[component] < offsets[component + 1]:
                row = outflows[cursors[component]]
                if row > scanned_row and head[row] != component:
                    break
                order[write_index] = row
                write_index += 1
                cursors[component] += 1
            if read_index == write_index:
                break
            row = order[read_index]
            read_index += 1
            component = head[row]
            if component != tail[row]:
                in_degree[component] -= 1
