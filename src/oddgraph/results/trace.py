"""The return type of `trace`: the accounts and transfers that traced money passed, and where it ended."""

from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name

import polars as pl

from oddgraph._core import escape_control_characters
from oddgraph._core.formatting import format_amount, format_table
from oddgraph.results.trace_names import get_account_names
from oddgraph.results.trace_summary import TracedFunds, build_sentences, format_reason, format_share

_MAX_REPR_EXITS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Trace(TracedFunds):
    """The result of `trace`. In a backward trace, "in" and "out" follow the trace, against the direction of payment."""

    notes: tuple[str, ...] = ()

    @cached_property
    def sentences(self) -> tuple[str, ...]:
        """The sentences of `summary`."""
        return tuple(build_sentences(self))

    @property
    def summary(self) -> str:
        """What was traced and where it ended. Each figure can be recomputed from the three tables."""
        return " ".join(self.sentences)

    def to_frame(self) -> pl.DataFrame:
        """Return a row for each account and currency that the money reached, by hop count and descending amount.

        The columns are ``node``, ``hop_count``, ``traced_in``, ``traced_out`` and ``traced_balance``, with ``name``
        and ``currency`` if the graph has them. ``traced_balance`` is the sum of the account's rows in `exits_frame`.
        """
        accounts = self.accounts.sort(
            "currency_code", "hop_count", -pl.max_horizontal("traced_in", "traced_out"), "node_index"
        ).with_columns(traced_balance=pl.sum_horizontal("retained", "below_min_amount", "beyond_max_hops"))
        return self._label_accounts(accounts, "hop_count", "traced_in", "traced_out", "traced_balance")

    def exits_frame(self) -> pl.DataFrame:
        """Return where the money ended, largest first: ``node``, ``reason``, ``hop_count``, ``amount`` and ``share``.

        In each currency, the amounts add up to all that was traced, and the shares to 1.
        """
        return self._label_accounts(self.exits, "reason", "hop_count", "amount", "share")

    def edges_frame(self) -> pl.DataFrame:
        """Return the traced transfers in the order of the trace: ``row``, the user's columns and ``traced_amount``.

        If the user has a column of either name, the added one takes the prefix ``oddgraph_``.
        """
        frame = self.graph.edges_frame(self.edge_rows)
        reserved_names = {name.lower() for name in frame.columns}
        for name, values in (
            ("row", self.graph.get_input_rows(self.edge_rows).cast(pl.Int64)),
            ("traced_amount", self.traced_amounts),
        ):
            column_index = 0 if name == "row" else frame.width
            while name in reserved_names:
                name = f"oddgraph_{name}"
            frame.insert_column(column_index, pl.Series(name, values))
        return frame

    def format_exits(self, max_count: int) -> pl.DataFrame:
        """Return the `max_count` largest exits of each currency as text, and a row for the sum of the others."""
        rows = []
        for (code,), exits in self.exits.group_by("currency_code", maintain_order=True):
            shown, others = exits.head(max_count), exits.slice(max_count)
            cells = [
                (label, str(row["hop_count"]), row["amount"], row["share"], format_reason(self, row["reason"]))
                for label, row in zip(self.format_labels(shown), shown.iter_rows(named=True), strict=True)
            ]
            if others.height:
                cells.append((f"{others.height:,} more", "", others["amount"].sum(), others["share"].sum(), ""))
            currency = self.currency_names[code] or ""
            rows += [
                (label, hops, f"{format_amount(amount)} {currency}".rstrip(), format_share(share), reason)
                for label, hops, amount, share, reason in cells
            ]
        schema = dict.fromkeys(("account", "hops", "amount", "share", "reason"), pl.String)
        table = pl.DataFrame(rows, schema, orient="row")
        numbers = (pl.col(name) for name in ("hops", "amount", "share"))
        return table.with_columns(column.str.pad_start(column.str.len_chars().max()) for column in numbers)

    def _label_accounts(self, table: pl.DataFrame, *column_names: str) -> pl.DataFrame:
        frame = self.graph.ids.gather(table["node_index"]).to_frame("node")
        if (names := get_account_names(self.graph)) is not None:
            frame = frame.with_columns(name=names.gather(table["node_index"]))
        if self.graph.roles.currency is not None:
            frame = frame.with_columns(currency=pl.Series(self.currency_names, dtype=pl.String)[table["currency_code"]])
        return frame.hstack(table.select(column_names))

    def __repr__(self) -> str:
        table = ["", *format_table(self.format_exits(_MAX_REPR_EXITS))] if self.exits.height else []
        return "\n".join(map(escape_control_characters, [*self.sentences, *table, *self.notes]))

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.trace:render_notebook_view")(self)
