"""The notes of a trace: the rows that it left out, and the assumptions that affected its result."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from oddgraph._core import format_count, format_option
from oddgraph._core.formatting import format_amount
from oddgraph.graph import Graph
from oddgraph.results.trace_names import format_account_labels
from oddgraph.tracing.index import TransferIndex
from oddgraph.tracing.propagation import Propagation

# An account is a hub if it spreads traced funds over this many rows, in which they are at most this share.
_MIN_HUB_ROW_COUNT = 100
_MAX_HUB_TRACED_SHARE = 0.1
_MAX_LISTED_HUBS = 3
_MIN_UNFUNDED_SHARE = 0.01  # of the traced total
_MAX_UNFUNDED_RATIO = 10  # to an account's traced inflow. Beyond it, the account mostly handles unrelated money.


def generate_notes(graph: Graph, index: TransferIndex, propagation: Propagation, nodes: np.ndarray) -> Iterator[str]:
    """Yield the notes. `nodes` holds the node indices of the sources and of the accounts that the funds reached."""
    is_reached = np.zeros(graph.n_nodes, bool)
    is_reached[nodes] = True
    for cause, edges in index.skipped_edges.items():
        if len(edges):
            touching_count = np.count_nonzero(is_reached[graph.source[edges]] | is_reached[graph.target[edges]])
            yield f"Left out {format_count(len(edges), 'row')} {cause} ({touching_count:,} at accounts of this trace)."
    if len(index.skipped_edges["with a negative amount"]):
        reduced = f" That reduced {format_count(index.reduced_count, 'row')} in part." if index.reduced_count else ""
        yield f"A negative amount is subtracted from earlier transfers from the same sender to the same payee.{reduced}"
    if len(index.currency_names) > 1:
        yield (
            "Each currency is traced separately, so a trace ends where money is exchanged. To follow it further, "
            f"convert the amounts with {format_option('rates')}."
        )
    if cyclic_count := np.count_nonzero(index.transfers.cycle_block[propagation.rows] >= 0):
        yield (
            f"The order of {format_count(int(cyclic_count), 'traced row')} is unknown, because rows of one timestamp "
            "form a cycle. Each cycle was started at an account that held traced money."
        )
    yield from _generate_hub_note(graph, index, propagation.accounts)


def generate_unfunded_notes(index: TransferIndex, accounts: pl.DataFrame) -> Iterator[str]:
    """Yield a note for each currency in which `accounts`, which is `Trace.accounts`, has material unfunded outflows."""
    totals = dict(accounts.group_by("currency_code").agg(pl.sum("injected")).iter_rows())
    unfunded = pl.col("unfunded")
    material = accounts.filter(unfunded > 0, unfunded <= _MAX_UNFUNDED_RATIO * pl.col("traced_in"))
    sums = material.group_by("currency_code").agg(pl.len(), unfunded.sum()).sort("currency_code")
    for code, account_count, amount in sums.iter_rows():
        if amount >= _MIN_UNFUNDED_SHARE * totals[code]:
            money = f"{format_amount(amount)} {index.currency_names[code] or ''}".rstrip()
            verb, noun = ("received", "outflows") if index.is_backward else ("paid", "inflows")
            yield (
                f"{format_count(account_count, 'account')} of this trace {verb} {money} more than the {noun} in the "
                f"data explain. That money is not traced. To follow it, use {format_option('trace_unfunded')}."
            )


def _generate_hub_note(graph: Graph, index: TransferIndex, accounts: np.ndarray) -> Iterator[str]:
    busy = accounts[accounts["outflow_count"] >= _MIN_HUB_ROW_COUNT]
    hubs = busy[busy["traced_out"] <= _MAX_HUB_TRACED_SHARE * busy["outflow_total"]]
    nodes = list(dict.fromkeys(index.account_node[hubs["account"][np.argsort(-hubs["traced_out"])]].tolist()))
    if nodes:
        labels = ", ".join(format_account_labels(graph, nodes[:_MAX_LISTED_HUBS]))
        others = f" and {len(nodes) - _MAX_LISTED_HUBS:,} more" if len(nodes) > _MAX_LISTED_HUBS else ""
        yield (
            f"The trace passes through {format_count(len(nodes), 'hub')} ({labels}{others}), where the traced money is "
            f"at most {_MAX_HUB_TRACED_SHARE:.0%} of {_MIN_HUB_ROW_COUNT} or more transfers. Accounts beyond a hub may "
            f"be unrelated. To end the trace there, use {format_option('stop_at')}."
        )
