"""Aggregates edge values by source or by target node, in time linear in the edge count."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.jit import jit


class IncidenceIndex:
    """Edges grouped by one endpoint. The `values` of every method are in the order of `edges`.

    Attributes:
        offsets: (node count + 1,) int64. The edges of node ``v`` are ``edges[offsets[v]:offsets[v + 1]]``.
        edges: int32 edge indices. Within a node they keep the order in which they were passed.
        edge_counts: (node count,) int64.
    """

    def __init__(self, endpoints: np.ndarray, edges: np.ndarray, node_count: int) -> None:
        self.offsets, self.edges = group_edges_by_node(endpoints, edges, node_count)
        self.edge_counts = np.diff(self.offsets)

    def reduce_values(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce each node's `values` with `operation`. Returns (node count,) float64, NaN for a node without edges."""
        reduced, has_edges = np.full(len(self.edge_counts), np.nan), self.edge_counts > 0
        reduced[has_edges] = operation.reduceat(values, self.offsets[:-1][has_edges], dtype=np.float64)
        return reduced

    def sum_values(self, values: np.ndarray) -> np.ndarray:
        """Return each node's sum, ignoring NaN. It is 0 for a node without edges."""
        return np.nan_to_num(self.reduce_values(np.add, np.where(np.isnan(values), 0, values)))

    def average_values(self, values: np.ndarray) -> np.ndarray:
        """Return each node's mean, ignoring NaN. It is NaN for a node without values."""
        value_counts = self.reduce_values(np.add, ~np.isnan(values))
        return self.sum_values(values) / np.where(value_counts > 0, value_counts, np.nan)

    def count_runs(self, values: np.ndarray) -> np.ndarray:
        """Return each node's number of runs of equal consecutive `values` as float64. NaN does not end a run."""
        indices = np.flatnonzero(~np.isnan(values))
        nodes = self.offsets.searchsorted(indices, "right") - 1
        is_run_start = (np.diff(values[indices], prepend=np.nan) != 0) | (np.diff(nodes, prepend=-1) != 0)
        return np.bincount(nodes[is_run_start], minlength=len(self.edge_counts)).astype(np.float64)

    def count_codes(self, codes: np.ndarray, code_count: int) -> sp.csr_array:
        """Return the (node count, code_count) int32 contingency table of `codes`, which is in edge table order."""
        arrays = np.ones(len(self.edges), np.int32), codes[self.edges], self.offsets.copy()
        counts = sp.csr_array(arrays, shape=(len(self.edge_counts), code_count))
        counts.sum_duplicates()
        return counts


class GroupedTransfers(NamedTuple):
    """The incoming or the outgoing transfers of every node."""

    offsets: np.ndarray  # (node count + 1,) int64, as in `IncidenceIndex`
    times: np.ndarray  # (transfer count,) float64, ascending within a node with NaN last
    amounts: np.ndarray  # (transfer count,) float64, non-negative


@jit
def count_max_in_window(offsets: np.ndarray, times: np.ndarray, window: float) -> np.ndarray:
    """Return each node's maximum edge count in a half-open sliding `window`, as (node count,) float64.

    `offsets` and `times` are as in `GroupedTransfers`, and `window` is in the unit of `times`.
    """
    max_counts = np.zeros(len(offsets) - 1)
    for node in range(len(max_counts)):
        window_start = offsets[node]
        for edge in range(offsets[node], offsets[node + 1]):
            if np.isnan(times[edge]):
                break
            while window_start < edge and times[edge] - times[window_start] >= window:
                window_start += 1
            max_counts[node] = max(max_counts[node], edge - window_start + 1)
    return max_counts


@jit
def sum_pass_through_amount(incoming: GroupedTransfers, outgoing: GroupedTransfers, window: float) -> np.ndarray:
    """Return the amount that each node sends at most `window` after receiving it, as (node count,) float64.

    Outgoing amounts are matched with incoming ones first in, first out.
    """
    totals = np.zeros(len(incoming.offsets) - 1)
    for node in range(len(totals)):
        receipt, consumed = incoming.offsets[node], 0.0  # the oldest open incoming transfer, and its matched amount
        for payment in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
            unmatched, time = outgoing.amounts[payment], outgoing.times[payment]
            while unmatched > 0 and receipt < incoming.offsets[node + 1] and incoming.times[receipt] <= time:
                available = incoming.amounts[receipt] - consumed if time - incoming.times[receipt] <= window else 0.0
                totals[node] += min(available, unmatched)
                if available > unmatched:
                    consumed += unmatched
                    break
                unmatched -= available
                receipt, consumed = receipt + 1, 0.0
    return totals
