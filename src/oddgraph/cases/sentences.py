"""Fills the template of a `Scheme` with the figures of its legs, in the user's IDs, currency and local time."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, format_count
from oddgraph._core.formatting import escape_control_characters, format_amount, format_duration, format_value
from oddgraph.cases.figures import Figures
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.graph import Graph
from oddgraph.results.subgraph import format_node_labels

_EPOCH = datetime(1970, 1, 1)
_LEADING_TOTAL = re.compile(r"(?:^|(?<=\. )){(\w+)\.total}")  # at the start of a sentence
_MAX_SHARE = 1.25  # a larger ratio of two totals is stated as a multiple


class LegText:
    """The figures of one leg as text. Each property is a field of a template."""

    def __init__(self, ledger: Ledger, rows: np.ndarray, figures: Figures, legs: Mapping[str, Figures]) -> None:
        self._ledger, self._graph, self._rows, self._figures, self._legs = ledger, ledger.graph, rows, figures, legs
        has_amounts = self._graph.amounts is not None
        is_log = self._graph.roles.port is not None
        self._node_noun = "account" if has_amounts else "host" if is_log else "node"
        self._row_noun = "transfer" if has_amounts else "connection" if is_log else "event"

    @property
    def rows(self) -> str:
        """Such as "21 transfers"."""
        return format_count(self._figures.row_count, self._row_noun)

    @property
    def sources(self) -> str:
        """The label of the only source, or a count such as "7 accounts"."""
        return self._format_nodes(self._ledger.source, self._figures.source_count)

    @property
    def targets(self) -> str:
        return self._format_nodes(self._ledger.target, self._figures.target_count)

    @property
    def nodes(self) -> str:
        """The count of all endpoints, such as "12 accounts"."""
        return format_count(self._figures.node_count, self._node_noun)

    @property
    def ports(self) -> str:
        """Such as "port 22" or "60 ports". The graph must have a port column."""
        if self._figures.port_count != 1:
            return format_count(self._figures.port_count, "port")
        ports = self._graph.edge_table[str(self._graph.roles.port)].gather(self._ledger.edge[self._rows])
        return f"port {ports.drop_nulls().cast(pl.String)[0].removesuffix('.0')}"

    @property
    def total(self) -> str:
        """Such as "1,200.00 EUR and 30.00 USD"."""
        if not (texts := [self._format_money(total, code) for code, total in self._figures.totals]):
            return "an unknown sum"
        totals = " and ".join(filter(None, (", ".join(texts[:-1]), texts[-1])))
        return f"at least {totals}" if self._figures.unknown_amount_count else totals

    @property
    def capitalised_total(self) -> str:
        return self.total[0].upper() + self.total[1:]

    @property
    def amounts(self) -> str:
        """The range of the amounts, such as "9,000.00 to 9,900.00", or "various amounts" across currencies."""
        if len(self._figures.totals) != 1:
            return "various amounts"
        low, high = self._figures.amount_range
        text = (f"{format_amount(low)} to " if low < high else "") + self._format_money(
            high, self._figures.totals[0][0]
        )
        return f"{text} or an unknown amount" if self._figures.unknown_amount_count else text

    @property
    def share_of(self) -> dict[str, str]:
        """For each leg, this leg's total as a share of that leg's, such as " (89%)", or "" if they do not compare."""
        return {name: _format_share(self._figures, figures) for name, figures in self._legs.items()}

    @property
    def period(self) -> str:
        """Such as "between 2025-03-03 09:00 and 09:06", "on 2025-03-03" or "at time 7"."""
        start, end = (self._format_time(row) for row in self._rows[[0, -1]])
        if not self._graph.has_datetimes:
            return f"at time {start}" if start == end else f"between times {start} and {end}"
        for suffix in (":00", " 00:00"):
            if start.endswith(suffix) and end.endswith(suffix):
                start, end = start.removesuffix(suffix), end.removesuffix(suffix)
        zone = f" ({self._graph.timezone})" if self._graph.timezone else ""
        if start == end:
            return f"on {start.replace(' ', ' at ')}{zone}"
        (start_date, _, start_time), (end_date, _, end_time) = start.partition(" "), end.partition(" ")
        if start_date == end_date:
            return f"on {start_date} between {start_time} and {end_time}{zone}"
        return f"between {start} and {end}{zone}"

    @property
    def duration(self) -> str:
        """An upper bound of the time from the first row to the last, such as "6 minutes", to follow "within"."""
        return format_elapsed_time(self._ledger, self._figures.end_time - self._figures.start_time)

    @property
    def interval(self) -> str:
        """The median time between consecutive rows, such as "61.5 seconds"."""
        return format_duration(self._figures.median_gap, self._graph.has_datetimes, round_up=False)

    def _format_nodes(self, endpoints: np.ndarray, count: int) -> str:
        if count > 1:
            return format_count(count, self._node_noun)
        return format_node_labels(self._graph, [endpoints[self._rows[0]]])[0]

    def _format_money(self, amount: float, currency: int) -> str:
        edge = self._ledger.edge[self._rows[self._ledger.currency[self._rows] == currency][0]]
        default_name = "" if self._graph.roles.currency is None else "in an unknown currency"
        return f"{format_amount(amount)} {get_currency_name(self._graph, edge) or default_name}".rstrip()

    def _format_time(self, row: int) -> str:
        """Return the local time of `row` to the second, or its number if times have no unit."""
        assert self._graph.local_times is not None
        time = float(self._graph.local_times[self._ledger.edge[row]])
        if self._graph.has_datetimes:
            return (_EPOCH + timedelta(seconds=time)).isoformat(" ", "seconds")
        return format_value(time, exact=True).removesuffix(".00")


def format_elapsed_time(ledger: Ledger, duration: float) -> str:
    """Return an upper bound of `duration`, such as "6 minutes". Between dates it is in whole days."""
    if ledger.is_daily:
        return format_count(max(round(duration / SECONDS_PER_DAY), 1), "day")
    return format_duration(duration, ledger.graph.has_datetimes)


def get_currency_name(graph: Graph, edge: int) -> str | None:
    return None if graph.roles.currency is None else graph.edge_table[graph.roles.currency][int(edge)]


def build_sentence(
    ledger: Ledger, scheme: Scheme, rows: Mapping[str, np.ndarray], figures: Mapping[str, Figures]
) -> str:
    """Return the sentences of `scheme`, given the `rows` and `figures` of each leg."""
    legs = {name: LegText(ledger, rows[name], figures[name], figures) for name in rows}
    labels = {name: escape_control_characters(text) for name, text in scheme.labels.items()}
    template = _LEADING_TOTAL.sub(r"{\1.capitalised_total}", scheme.template)
    return template.format(nodes=format_node_labels(ledger.graph, list(scheme.roles)), labels=labels, **legs)


def _format_share(part: Figures, whole: Figures) -> str:
    if part.unknown_amount_count or whole.unknown_amount_count or len(part.totals) != 1 or len(whole.totals) != 1:
        return ""
    (part_currency, part_total), (whole_currency, whole_total) = part.totals[0], whole.totals[0]
    if part_currency != whole_currency or whole_total <= 0 or part_total < 0:
        return ""
    share = part_total / whole_total
    if share > _MAX_SHARE:
        return f" ({share:,.1f} times as much, so it includes other money)"
    if share < 0.01:
        return " (under 1%)"
    return f" ({share:.1%})" if 0.0005 < abs(share - 1) <= 0.005 else f" ({share:.0%})"
