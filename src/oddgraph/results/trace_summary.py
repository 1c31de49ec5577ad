"""The data of a trace without its views, and the sentences that summarise it. `trace.Trace` adds the views."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from oddgraph._core import format_count
from oddgraph._core.formatting import format_amount, format_value
from oddgraph.graph import Graph
from oddgraph.options.trace import TraceOptions
from oddgraph.results.trace_names import format_account_labels

_EPOCH = datetime(1970, 1, 1)
_MAX_NAMED_ACCOUNTS = 3
_POLICY_SENTENCES = {
    "proportional": "Where traced money was pooled with other money, each transfer carries a proportional share.",
    "fifo": "Where traced money was pooled with other money, transfers are matched first in, first out.",
}
# For each reason of an exit: its label and its sentence, as (forward, backward).
_REASON_LABELS = {
    "balance": ("not passed on", "no earlier inflow"),
    "stop_at": ("stop account", "stop account"),
    "external": ("no statement", "no statement"),
    "outside": ("no counterparty", "no counterparty"),
    "source": ("at a source", "from a source"),
    "max_hops": ("past the hop limit", "past the hop limit"),
    "min_amount": ("below the minimum", "below the minimum"),
}
_REASON_SENTENCES = {
    "balance": (
        "{money} ended at {accounts}, with no later transfer in the data to carry it on{largest}.",
        "{money} originated at {accounts}, with no earlier inflow in the data to explain it{largest}.",
    ),
    "stop_at": (
        "{money} reached {accounts}, where the trace was set to stop{largest}.",
        "{money} came from {accounts}, where the trace was set to stop{largest}.",
    ),
    "external": (
        "{money} reached {accounts}, for which there is no statement{largest}.",
        "{money} came from {accounts}, for which there is no statement{largest}.",
    ),
    "outside": (
        "{money} left in rows without a counterparty, such as cash or fees{largest}.",
        "{money} arrived in rows without a counterparty, such as cash or interest{largest}.",
    ),
    "source": (
        "{money} went to a source of the trace. Without it, the total is {remainder}.",
        "{money} came from a source of the trace. Without it, the total is {remainder}.",
    ),
    "max_hops": (
        "{money} left {accounts} at the limit of {hops}, and was not followed.",
        "{money} had reached {accounts} from beyond the limit of {hops}, and was not followed.",
    ),
    "min_amount": (
        "{money} left {accounts} in parts below {minimum}, and was not followed.",
        "{money} had reached {accounts} in parts below {minimum}, and was not followed.",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class TracedFunds:
    graph: Graph
    options: TraceOptions
    source_nodes: np.ndarray  # node indices
    source_edges: np.ndarray  # the edge indices of `from_rows` and `from_transfers`
    stop_nodes: np.ndarray  # node indices
    # A row for each (node_index, currency_code), with its hop_count and amounts. These satisfy
    # traced_in + injected = traced_out + retained + below_min_amount + beyond_max_hops.
    # With `trace_unfunded`, injected includes the column unfunded.
    accounts: pl.DataFrame
    edge_rows: np.ndarray  # the edge indices of the traced transfers, in the order of the trace
    traced_amounts: np.ndarray  # float64, parallel to `edge_rows`
    currency_names: tuple[str | None, ...]  # by currency code

    @property
    def is_backward(self) -> bool:
        return self.options.direction == "backward"

    @property
    def totals(self) -> dict[str | None, float]:
        """The traced amount in each currency. The key is None if the graph names no currency."""
        sums = self.accounts.group_by("currency_code").agg(pl.sum("injected")).sort("currency_code")
        return {self.currency_names[code]: total for code, total in sums.iter_rows() if total}

    @cached_property
    def exits(self) -> pl.DataFrame:
        """The columns node_index, currency_code, hop_count, reason, amount and share, by currency and amount."""
        nodes = self.accounts["node_index"].to_numpy()
        masks = {"source": np.isin(nodes, self.source_nodes), "stop_at": np.isin(nodes, self.stop_nodes)}
        for reason, mask in (("outside", self.graph.is_outside), ("external", self.graph.is_external)):
            if mask is not None:
                masks[reason] = mask[nodes]
        reasons = pl.Series([*masks, "balance"]).gather(np.select(list(masks.values()), range(len(masks)), len(masks)))
        parts = {
            "retained": pl.lit(reasons),
            "beyond_max_hops": pl.lit("max_hops"),
            "below_min_amount": pl.lit("min_amount"),
        }
        exits = pl.concat(
            self.accounts.with_columns(reason=reason, amount=pl.col(name))
            .select("node_index", "currency_code", "hop_count", "reason", "amount")
            .filter(pl.col("amount") > 0)
            for name, reason in parts.items()
        )
        exits = exits.with_columns(share=pl.col("amount") / pl.col("amount").sum().over("currency_code"))
        return exits.sort("currency_code", -pl.col("amount"), "node_index", "reason")

    def select_transfers(self, currency_code: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `edge_rows` and `traced_amounts` of one currency."""
        if self.graph.currencies is None:
            return self.edge_rows, self.traced_amounts
        is_selected = self.graph.currencies[self.edge_rows] == currency_code
        return self.edge_rows[is_selected], self.traced_amounts[is_selected]

    def format_labels(self, table: pl.DataFrame) -> list[str]:
        """Return the ID and name of each row of `table`, which is a part of `accounts` or `exits`."""
        return format_account_labels(self.graph, table["node_index"].to_list())

    def format_money(self, amount: float, currency_code: int) -> str:
        return f"{format_amount(amount)} {self.currency_names[currency_code] or ''}".rstrip()


def format_reason(funds: TracedFunds, reason: str) -> str:
    """Return the label of the `reason` of an exit."""
    return _REASON_LABELS[reason][funds.is_backward]


def format_share(share: float) -> str:
    """Return a percentage that is never rounded to 0% or 100%."""
    if share < 0.0005:
        return "<0.1%"
    return "100%" if share > 1 - 1e-12 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def build_sentences(funds: TracedFunds) -> Iterator[str]:
    """Yield, for each currency, what was traced and a sentence for each reason for which it ended."""
    if not funds.exits.height:
        noun, other_direction = ("inflow", "forward") if funds.is_backward else ("outflow", "backward")
        yield f"No {noun} of {_format_sources(funds)} can be traced. Try the direction {other_direction}."
    for (code,), exits in funds.exits.group_by("currency_code", maintain_order=True):
        yield from _describe_extent(funds, code)
        for (reason,), reason_exits in sorted(
            exits.group_by("reason"), key=lambda item: (-item[1]["amount"].sum(), item[0])
        ):
            yield _describe_exits(funds, code, reason, reason_exits)
    bounds = (("from", funds.options.start_time), ("until", funds.options.end_time))
    if period := " ".join(f"{word} {value}" for word, value in bounds if value is not None):
        yield f"Only transfers {period} were followed."
    if len(funds.edge_rows):
        yield _POLICY_SENTENCES[funds.options.policy]


def _format_sources(funds: TracedFunds) -> str:
    graph, nodes, edges = funds.graph, funds.source_nodes, funds.source_edges
    parts = []
    if len(nodes):
        is_named = len(nodes) <= _MAX_NAMED_ACCOUNTS
        parts += format_account_labels(graph, list(nodes)) if is_named else [f"{len(nodes):,} source accounts"]
    if len(edges) == 1:
        sender, receiver = format_account_labels(graph, [graph.source[edges[0]], graph.target[edges[0]]])
        parts.append(f"the transfer of {sender} to {receiver} (row {graph.get_input_rows(edges)[0]})")
    elif len(edges):
        parts.append(f"{len(edges):,} selected transfers")
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _describe_extent(funds: TracedFunds, code: int) -> Iterator[str]:
    accounts, (edges, _) = funds.accounts.filter(currency_code=code), funds.select_transfers(code)
    total, unfunded = (float(accounts[name].sum()) for name in ("injected", "unfunded"))
    sentence = f"Traced {funds.format_money(total, code)} {funds.options.direction} from {_format_sources(funds)}"
    if funds.options.trace_unfunded and unfunded:
        excess = "received beyond their outflows" if funds.is_backward else "paid beyond their inflows"
        sentence += f", including {funds.format_money(unfunded, code)} that accounts on the way {excess} in the data"
    yield f"{sentence}."
    if len(edges):
        hop_counts = accounts["hop_count"].to_numpy()
        if funds.graph.is_outside is not None:  # These stand for cash and fees, and are not accounts.
            hop_counts = hop_counts[~funds.graph.is_outside[accounts["node_index"].to_numpy()]]
        transfers = f"{format_count(len(edges), 'transfer')} {_format_period(funds.graph, edges)}"
        if not hop_counts.any():
            yield f"It moved in {transfers}."
            return
        yield (
            f"It {'came through' if funds.is_backward else 'reached'} "
            f"{format_count(int(np.count_nonzero(hop_counts)), 'other account')}, "
            f"up to {format_count(int(hop_counts.max()), 'hop')} away, in {transfers}."
        )


def _describe_exits(funds: TracedFunds, code: int, reason: str, exits: pl.DataFrame) -> str:
    top = exits.head(_MAX_NAMED_ACCOUNTS)
    labels = funds.format_labels(top)
    amounts = ", ".join(
        f"{funds.format_money(amount, code)} at {label}" for amount, label in zip(top["amount"], labels, strict=True)
    )
    other_exits = funds.exits.filter(pl.col("currency_code") == code, pl.col("reason") != reason)
    is_named = exits.height == 1
    return _REASON_SENTENCES[reason][funds.is_backward].format(
        money=f"{funds.format_money(float(exits['amount'].sum()), code)} ({format_share(float(exits['share'].sum()))})",
        accounts=labels[0] if is_named else format_count(exits.height, "account"),
        largest="" if is_named else f": {amounts}" if top.height == exits.height else f"; the largest are {amounts}",
        remainder=funds.format_money(float(other_exits["amount"].sum()), code),
        hops=format_count(funds.options.max_hops or 0, "hop"),
        minimum=funds.format_money(funds.options.min_amount or 0, code),
    )


def _format_period(graph: Graph, edges: np.ndarray) -> str:
    """Return text such as "between 2025-03-03 and 2025-03-09", for `edges` in ascending or descending time order."""
    assert graph.local_times is not None
    times = sorted(graph.local_times[edges[[0, -1]]].tolist())
    if graph.has_datetimes:
        start, end = (format_value(_EPOCH + timedelta(seconds=time)) for time in times)
        zone = f" ({graph.timezone})" if graph.timezone else ""
        return f"on {start}{zone}" if start == end else f"between {start} and {end}{zone}"
    start, end = (format_value(time, exact=True).removesuffix(".00") for time in times)
    return f"at time {start}" if start == end else f"between times {start} and {end}"
