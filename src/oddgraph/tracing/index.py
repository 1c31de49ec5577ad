"""The time-ordered index of a graph's transfers, which is built once for each direction and kept with the graph.

A *row* is a position in the index. An *account* is a (node, currency) pair, so that currencies never share a balance.
The backward index is the mirror of the forward one: its endpoints are swapped, and its times and edges descend.
"""

import threading
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from oddgraph._core.caching import cache_weakly
from oddgraph._core.jit import jit, jit_internal
from oddgraph._core.reversals import net_reversals
from oddgraph.graph import Graph
from oddgraph.tracing.ordering import order_tied_rows

# A remainder below this fraction of a balance is rounding error, as in 0.1 + 0.2 - 0.3.
RELATIVE_TOLERANCE = 1e-12


class Transfers(NamedTuple):
    """The arrays that the kernel reads. The first four are (row count,), in the order in which rows are applied."""

    sender: np.ndarray  # int32 account indices
    receiver: np.ndarray
    amount: np.ndarray  # float64, positive, net of reversals
    cycle_block: np.ndarray  # int32 labels, or -1; see `ordering`
    offsets: np.ndarray  # (account count + 1,) int64 CSR offsets into the next two arrays
    incident_rows: np.ndarray  # (2 * row count,) int32: each account's inflows and outflows, ascending
    prior_balance: np.ndarray  # (2 * row count,) float64: the account's balance before that row


@dataclass(frozen=True, eq=False)
class TransferIndex:
    """It holds no reference to its graph, which would keep the weak cache entry alive."""

    transfers: Transfers
    edge: np.ndarray  # (row count,) int32 edge indices
    times: np.ndarray  # (edge count,) float64, as `Graph.times`
    is_backward: bool
    account_node: np.ndarray  # (account count,) int32 node indices, ascending
    account_currency: np.ndarray  # (account count,) int32 codes, as `Graph.currencies`
    currency_names: tuple[str | None, ...]  # by code
    skipped_edges: dict[str, np.ndarray]  # the edge indices that are not in the index, by a phrase for the cause
    reduced_count: int  # the rows whose amount a partial reversal reduced

    def find_row_range(self, start_time: float, end_time: float) -> tuple[int, int]:
        """Return the half-open range of the rows whose times are in the closed interval."""
        sign = -1 if self.is_backward else 1
        first_key, last_key = sorted((sign * start_time, sign * end_time))

        def get_key(edge: int) -> float:
            return sign * self.times[edge]

        return bisect_left(self.edge, first_key, key=get_key), bisect_right(self.edge, last_key, key=get_key)

    def find_row(self, edge: int) -> int:
        """Return the row of the edge index `edge`, which must not be one of `skipped_edges`."""
        start, stop = self.find_row_range(self.times[edge], self.times[edge])
        return start + int(np.flatnonzero(self.edge[start:stop] == edge)[0])


_lock = threading.Lock()


def get_transfer_index(graph: Graph, is_backward: bool) -> TransferIndex:
    """Return the cached index of `graph`, which must have times and amounts. The first call builds it."""
    with _lock:
        return _INDEX_GETTERS[is_backward](graph)


def _build_index(graph: Graph, is_backward: bool) -> TransferIndex:
    times, amounts = graph.times, graph.amounts
    assert times is not None and amounts is not None
    net_amounts = net_reversals(graph.source, graph.target, times, amounts, graph.currencies).remaining
    is_usable, skipped_edges = np.ones(graph.n_edges, bool), {}
    for cause, is_skipped in (
        ("without an amount", ~np.isfinite(amounts)),
        ("with a negative amount", amounts < 0),
        ("without a time", ~np.isfinite(times)),
        ("from an account to itself", graph.source == graph.target),
        ("with an amount of 0", amounts == 0),
        ("reversed in full", ~(net_amounts > 0)),
    ):
        skipped_edges[cause] = np.flatnonzero(is_usable & is_skipped)
        is_usable &= ~is_skipped
    edges = np.flatnonzero(is_usable).astype(np.int32)
    edges = edges[np.argsort(times[edges], kind="stable")][:: -1 if is_backward else 1]

    currency_names = _get_currency_names(graph)
    endpoints = np.stack([graph.source[edges], graph.target[edges]][:: -1 if is_backward else 1])
    account_keys = np.arange(graph.n_nodes)
    if graph.currencies is not None:
        keys = endpoints.astype(np.int64) * len(currency_names) + graph.currencies[edges]
        account_keys, endpoints = np.unique(keys, return_inverse=True)
    sender, receiver = endpoints.reshape(2, -1).astype(np.int32)
    nodes, currencies = (array.astype(np.int32) for array in np.divmod(account_keys, len(currency_names)))
    # An external account forwards nothing, so a deposit and a withdrawal of one day are no cycle. For the ordering, its
    # outflows come from one further account, which has no inflow.
    tail = sender if graph.is_external is None else np.where(graph.is_external[nodes][sender], len(nodes), sender)
    order, blocks = order_tied_rows(times[edges], tail, receiver, len(nodes) + 1)
    edges = edges[order]
    transfers = _group_transfers(sender[order], receiver[order], net_amounts[edges], blocks, len(nodes))
    reduced_count = int(np.count_nonzero(is_usable & (net_amounts < amounts)))
    return TransferIndex(
        transfers, edges, times, is_backward, nodes, currencies, currency_names, skipped_edges, reduced_count
    )


def _get_currency_names(graph: Graph) -> tuple[str | None, ...]:
    if graph.roles.currency is None or not graph.n_edges:
        return (None,)
    first_edges = [0] if graph.currencies is None else np.unique(graph.currencies, return_index=True)[1]
    return tuple(str(name) if name else None for name in graph.edge_table[graph.roles.currency].gather(first_edges))


def _group_transfers(
    sender: np.ndarray, receiver: np.ndarray, amount: np.ndarray, cycle_block: np.ndarray, account_count: int
) -> Transfers:
    row_counts = np.bincount(sender, minlength=account_count) + np.bincount(receiver, minlength=account_count)
    offsets, size = np.concatenate([[0], np.cumsum(row_counts)]), 2 * len(amount)
    transfers = Transfers(sender, receiver, amount, cycle_block, offsets, np.empty(size, np.int32), np.empty(size))
    _fill_incidence(transfers, offsets.copy(), np.zeros(account_count))
    return transfers


@jit_internal
def subtract_outflow(balance: float, amount: float) -> float:
    """Return ``max(balance - amount, 0)``, with a remainder within `RELATIVE_TOLERANCE` as 0."""
    return balance - amount if balance - amount > RELATIVE_TOLERANCE * balance else 0.0


@jit
def _fill_incidence(transfers: Transfers, cursors: np.ndarray, balances: np.ndarray) -> None:
    """Fill `incident_rows` and `prior_balance`. `cursors` is a copy of `offsets`, and `balances` is zeros."""
    for row in range(len(transfers.amount)):
        sender, receiver = transfers.sender[row], transfers.receiver[row]
        for account in (sender, receiver):
            transfers.incident_rows[cursors[account]] = row
            transfers.prior_balance[cursors[account]] = balances[account]
            cursors[account] += 1
        balances[sender] = subtract_outflow(balances[sender], transfers.amount[row])
        balances[receiver] += transfers.amount[row]


_INDEX_GETTERS = {
    is_backward: cache_weakly(partial(_build_index, is_backward=is_backward)) for is_backward in (False, True)
}
