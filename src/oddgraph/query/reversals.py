"""Excludes negative amounts, and the payments that they reverse, from flow matches.

A few negative rows are reversals. Many are a sign convention, as in a bank statement, where the sign gives the
direction. An export does not say which sign means "source to target", so even its positive rows may run backwards.
"""

import numpy as np

from oddgraph._core import InputError, format_count, format_option
from oddgraph._core.reversals import net_reversals
from oddgraph.graph import Graph

# The sign is a direction if the negative rows reach both this fraction of all rows and this count.
_MIN_SIGNED_FRACTION, _MIN_SIGNED_COUNT = 0.2, 10
_MIN_REMAINING_FRACTION = 0.5  # a payment of which reversals leave less than this counts as reversed


def find_unreversed_edges(graph: Graph, amounts: np.ndarray, is_searched: np.ndarray) -> tuple[np.ndarray | None, str]:
    """Return the mask of the rows that are neither negative nor reversed, and a note that counts the others.

    If the sign of `amounts` is a direction, the mask is None, or InputError is raised if a negative row `is_searched`.
    """
    is_negative = amounts < 0
    negative_count = int(is_negative.sum())
    finding = f"The amount is negative in {negative_count:,} of {format_count(graph.n_edges, 'row')}"
    source, target = graph.roles.source, graph.roles.target
    if negative_count >= max(_MIN_SIGNED_FRACTION * graph.n_edges, _MIN_SIGNED_COUNT):
        if (is_negative & is_searched).any():
            raise InputError(
                f"{finding}: too many for reversals, so the sign probably gives the direction, as in a bank statement. "
                f"Write each payment once, with the payer in {source!r}, the payee in {target!r} and a positive "
                "amount. To search only the positive rows, as they are written, use "
                f"{format_option('where', _format_positive_filter(graph))}."
            )
        note = f"{finding}, which were not searched. Each other row was read as {source!r} paying {target!r}."
        return None, note

    net_amounts = net_reversals(graph.source, graph.target, graph.times, amounts, graph.currencies)
    is_reversed = (amounts > 0) & (net_amounts.remaining < _MIN_REMAINING_FRACTION * amounts)
    is_usable = ~(is_negative | is_reversed)
    note = (
        f"{finding}. Left out those, and {format_count(int(is_reversed.sum()), 'payment')} that they reverse. If the "
        f"sign gives the direction instead, write each row with the payer in {source!r} and a positive amount."
    )
    return is_usable, note


def _format_positive_filter(graph: Graph) -> str:
    name = str(graph.roles.amount)
    return f"{name if name.isidentifier() else f'`{name}`'} > 0"
