"""The options of `read_graph`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from oddgraph.options.base import OptionGroup, declare_option, make_validator

ColumnNames = str | Sequence[str] | None
TAB_SPELLINGS = ("tab", r"\t")


def _declare_column(help: str, flag_type: Any = str) -> Any:
    return declare_option(None, "COLUMN", help, flag_type)


def _is_separator(value: str) -> bool:
    return value in TAB_SPELLINGS or (len(value.encode()) == 1 and value not in '"\r\n')


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnOptions(OptionGroup):
    """The columns that the user assigned to roles. None leaves a role to be inferred."""

    source: ColumnNames = _declare_column(
        "Where an edge starts. Repeat it for an ID in parts, such as bank and account.", list[str]
    )
    target: ColumnNames = _declare_column("Where an edge ends. Repeat it likewise.", list[str])
    account: ColumnNames = _declare_column("In a statement: whose row it is. Repeat it likewise.", list[str])
    counterparty: ColumnNames = _declare_column("In a statement: the other party. Repeat it likewise.", list[str])
    debit: ColumnNames = _declare_column("In a statement: the money that leaves the account.")
    credit: ColumnNames = _declare_column("In a statement: the money that enters the account.")
    direction: ColumnNames = _declare_column("In a statement: whether the amount enters or leaves. See --inflow.")
    node_id: ColumnNames = _declare_column("The node table's ID. Repeat it likewise.", list[str])
    time: ColumnNames = _declare_column("When each edge happened. Repeat it for a date and a time of day.", list[str])
    amount: ColumnNames = _declare_column("How much each edge moved.")
    currency: ColumnNames = _declare_column("Each amount's currency.")
    edge_type: ColumnNames = _declare_column("Each edge's type, for patterns.")
    edge_id: ColumnNames = _declare_column("Each edge's own ID, such as a transaction number.")
    port: ColumnNames = _declare_column("Each connection's destination port.")
    node_type: ColumnNames = _declare_column("Each node's type: a merchant is compared with merchants.")
    name: ColumnNames = _declare_column("A name to show beside each ID. Repeat it for the edge table's two.", list[str])
    link_on: ColumnNames = _declare_column("Relate nodes that share a value, such as a device. Repeatable.", list[str])
    ignore: ColumnNames = _declare_column("Keep a column from the detectors. Repeat it for several.", list[str])
    include: ColumnNames = _declare_column("Use a column although it looks like an outcome.", list[str])
    categories: ColumnNames = _declare_column("Read a column of numbers as categories.", list[str])
    period: ColumnNames = _declare_column("The period, where the node table has a row for each node and period.")
    label: ColumnNames = _declare_column("Known outcomes, used only to print AUROC and other metrics.")

    def get_names(self, option: str) -> list[str]:
        """Return the value of `option` as a list of column names, which is empty if the option is None."""
        value = getattr(self, option)
        return [] if value is None else [str(name) for name in ([value] if isinstance(value, str | int) else value)]

    def get_lowercase_names(self) -> frozenset[str]:
        """Return the names in all options in lower case, both whole and split at commas."""
        names = [name for option in fields(self) for name in self.get_names(option.name)]
        return frozenset(part.strip().lower() for name in names for part in (name, *name.split(",")))


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelOptions(OptionGroup):
    """Ground-truth labels, which are used only for metrics."""

    labels: Any = declare_option(None, "FILE", "The same as --label from a separate list, which may be partial.")
    positive: Any = declare_option(None, "VALUE", "The label of an anomalous node.")
    unlisted: str = declare_option(
        "ordinary",
        "ordinary|unknown",
        "What nodes that --labels leaves out count as. Default {default}.",
        validate=make_validator(lambda value: value in ("ordinary", "unknown"), "ordinary or unknown"),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class ParseOptions(OptionGroup):
    """How files and their values are parsed. None makes the reader infer the setting, or reject an ambiguous file."""

    inflow: Any = declare_option(None, "VALUE", "The value of --direction for money in. Repeatable.", list[str])
    undirected: bool | None = declare_option(
        None, None, "Whether the order of source and target means nothing.", bool, negatable=True
    )
    bipartite: bool | None = declare_option(
        None, None, "Whether sources and targets are two kinds of entity, with separate IDs.", bool, negatable=True
    )
    rates: Any = declare_option(None, "FILE", "Exchange rates that convert all amounts to one currency.")
    invert_rates: bool | None = declare_option(
        None, None, "Whether a rate is the units of its currency for one of the common currency.", bool, negatable=True
    )
    sheet: str | int | None = declare_option(None, "NAME", "The sheet of an Excel file.")
    node_sheet: str | int | None = declare_option(None, "NAME", "The sheet that holds the node table.")
    separator: str | None = declare_option(
        None,
        "CHARACTER",
        "The character between cells, or 'tab'.",
        validate=make_validator(_is_separator, "one character, or 'tab'"),
    )
    header: bool | None = declare_option(None, None, "Whether the first row names the columns.", bool, negatable=True)
    decimal: str | None = declare_option(
        None,
        ".|,",
        "The decimal separator, where a column could be read both ways.",
        validate=make_validator(lambda value: value in (".", ","), "'.' or ','"),
    )
    date_order: str | None = declare_option(
        None,
        "dmy|mdy|ymd",
        "The order in dates, where a column could be read in several.",
        validate=make_validator(lambda value: value in ("dmy", "mdy", "ymd"), "dmy, mdy or ymd"),
    )
    timezone: str | None = declare_option(
        None, "ZONE", "Your zone, such as Europe/Berlin. Times are shown in it, and read in it if they name none."
    )
    encoding: str | None = declare_option(None, "NAME", "The text encoding, if not UTF-8, UTF-16 or Windows-1252.")
