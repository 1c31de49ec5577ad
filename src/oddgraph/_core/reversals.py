"""Nets negative amounts against the earlier transfers that they reverse.

A negative amount reverses earlier positive ones with the same source, target and currency: the latest of equal size if
there is one, and otherwise the latest ones until it is used up.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit

_MAX_SEARCH_DEPTH = 1000  # earlier transfers that are searched for one of equal size; bounds the time per reversal


class NetAmounts(NamedTuple):
    """Two (edge count,) float64 arrays, which are NaN where an amount is missing."""

    signed: np.ndarray  # as written, and NaN for a transfer and its reversal of equal size
    remaining: np.ndarray  # of a positive amount, what no reversal took back; not positive for any other amount


def net_reversals(
    source: np.ndarray, target: np.ndarray, times: np.ndarray | None, amounts: np.ndarray, currencies: np.ndarray | None
) -> NetAmounts:
    """Return the net amounts. Each argument is (edge count,), and `currencies` holds integer codes."""
    is_negative = amounts < 0
    if not is_negative.any():
        return NetAmounts(amounts, amounts)
    pairs = source.astype(np.int64) << 32 | target
    edges = np.flatnonzero(np.isin(pairs, pairs[is_negative]) & ~np.isnan(amounts))
    # At equal times, and without times, positive amounts come first.
    edge_times = np.zeros(len(edges)) if times is None else times[edges]
    currencies = np.zeros(len(amounts), np.int32) if currencies is None else currencies
    edges = edges[np.lexsort((-amounts[edges], edge_times, currencies[edges], pairs[edges]))]
    is_group_start = (np.diff(pairs[edges], prepend=-1) != 0) | (np.diff(currencies[edges], prepend=-1) != 0)
    net_amounts = NetAmounts(amounts.copy(), amounts.copy())
    _subtract_reversals(edges, is_group_start, *net_amounts)
    return net_amounts


@jit
def _subtract_reversals(
    edges: np.ndarray, is_group_start: np.ndarray, signed: np.ndarray, remaining: np.ndarray
) -> None:
    """Update the arrays of `NetAmounts`, which both hold the amounts on entry.

    `edges` is int64 edge indices by (source, target, currency) and then by time. The Boolean `is_group_start` has the
    same shape, and marks the first edge of each such group.
    """
    stack, size = np.empty(len(edges), np.int64), 0  # the group's positive edges so far
    for index, edge in enumerate(edges):
        size, unmatched = 0 if is_group_start[index] else size, -signed[edge]
        if unmatched <= 0:
            stack[size] = edge
            size += 1
            continue
        for depth in range(min(size, _MAX_SEARCH_DEPTH)):
            original = stack[size - 1 - depth]
            if remaining[original] == signed[original] == unmatched:
                signed[original], signed[edge], remaining[original], unmatched = np.nan, np.nan, 0.0, 0.0
                break
        while size and unmatched > 0:
            original = stack[size - 1]
            taken = min(remaining[original], unmatched)
            remaining[original] -= taken
            unmatched -= taken
            size -= remaining[original] == 0
