"""Omits the rows of a statement that are not transactions, and those that overlapping exports repeat."""

import polars as pl

from oddgraph.io.base import Table
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.layout import intersect_masks
from oddgraph.io.parsing.numbers import normalise_nulls
from oddgraph.io.schema.dtypes import cast_to_text
from oddgraph.io.statements.columns import StatementColumns, find_heading_columns

_BALANCE_PATTERN = (
    r"(?i)^\W*(?:(?:opening|closing|beginning|starting|ending|previous) balance(?: as of .*)?"
    r"|(?:balance )?(?:brought|carried) forward|balance [bc]/[fd]|(?:anfangs|end|schluss|begin|eind)saldo"
    r"|saldo (?:anterior|inicial|final|iniziale|finale)|(?:ancien|nouveau) solde)\W*$"
)
_TOTAL_PATTERN = r"(?i)^\W*(?:(?:grand |sub ?-?)?totals?|summe)\W*$"


def omit_non_transactions(table: Table, columns: StatementColumns, amount_names: list[str]) -> None:
    """Omit from `table` the rows without an amount, the balances and totals, and the repeats of an earlier file."""
    cells = (normalise_nulls(cast_to_text(table.columns[name])) for name in amount_names + columns.direction)
    table.omit_rows(intersect_masks(column.is_null() for column in cells), "without an amount")
    _omit_summary_rows(table, columns.counterparty[-1], excluded_names=amount_names + columns.account)
    _omit_overlapping_rows(table)


def _omit_summary_rows(table: Table, counterparty_name: str, excluded_names: list[str]) -> None:
    """Omit the rows that a cell calls a balance or a total. A payment to a counterparty may have that description."""
    counterparties = cast_to_text(table.columns[counterparty_name])
    is_summary = counterparties.str.contains(_BALANCE_PATTERN).fill_null(False)
    rows = counterparties.is_null().arg_true()
    for name, column in table.columns.items():
        if column.dtype == pl.String and name not in excluded_names:
            is_match = column.gather(rows).str.contains(f"{_BALANCE_PATTERN}|{_TOTAL_PATTERN}")
            is_summary = is_summary.scatter(rows.filter(is_match), True)
    table.omit_rows(is_summary, "with a balance or a total")


def _omit_overlapping_rows(table: Table) -> None:
    """Omit the rows that an earlier file has. Without an ID or a balance, two equal rows may be two transactions."""
    names = [name for name in table.columns if name not in table.partition_names]
    if table.file_indices is not None and (
        aliases.find_role_columns("edge_id", names) or find_heading_columns("balance", names)
    ):
        cells = pl.DataFrame([table.columns[name].alias(name) for name in names]).to_struct()
        rows = pl.DataFrame({"cells": cells, "file": table.file_indices})
        is_repeat = rows.select(pl.col("file") > pl.min("file").over("cells")).to_series()
        table.omit_rows(is_repeat, "that an earlier file has")
