"""Gives each row of a statement a payer, a payee and a non-negative amount."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, quote_value
from oddgraph.io.base import Table, find_first_row, make_unique_names
from oddgraph.io.schema import dtypes, roles
from oddgraph.io.schema.currencies import parse_amounts
from oddgraph.io.schema.ids import IdColumn, extract_ids, strip_float_suffix, swap_ids
from oddgraph.io.schema.resolver import ColumnResolver
from oddgraph.io.sources import drop_footer_rows
from oddgraph.io.statements.columns import (
    INFLOW_VALUES,
    OUTFLOW_VALUES,
    StatementColumns,
    find_heading_columns,
    get_inflow_values,
)
from oddgraph.io.statements.omissions import omit_non_transactions

_UNNAMED_ACCOUNT = "(this account)"
_SUFFIX_PATTERN = r"(?i)^\s*([^-]*[0-9])\s*\(?(cr|dr)\.?\)?\s*$"
_PLACEHOLDER_PATTERN = r"(?i)^(?:0+|\?|none|unknown|cash|atm|fees?|interest)$"


@dataclass(frozen=True)
class Statement:
    """The rows of a statement. A row without a counterparty has its account as both `payer` and `payee`."""

    columns: StatementColumns
    payer: IdColumn
    payee: IdColumn
    is_inflow: np.ndarray  # (row count,) bool; whether the account is the payee
    has_counterparty: np.ndarray  # likewise
    derived_names: tuple[str, ...]  # the columns that the input does not have


def read_statement(resolver: ColumnResolver, columns: StatementColumns) -> Statement:
    """Assign the `columns` of a statement, and its amounts, currencies and balances."""
    table, input_names = resolver.table, set(resolver.table.columns)
    for role, names in columns._asdict().items():
        resolver.assign_role(role, names)
    drop_footer_rows(table, columns.account or columns.counterparty)
    amount_names = columns.debit + columns.credit or _find_amount_columns(resolver, columns)
    if names := [name for name in columns.counterparty + amount_names if name in table.partial_names]:
        raise InputError(
            f"Only some files of the statement {table.source_name} have {format_names(names)}. "
            "Give their columns the same names."
        )
    omit_non_transactions(table, columns, amount_names)
    for name in columns.account + columns.counterparty + columns.direction:
        resolver.output_columns[name] = dtypes.cast_to_text(table.columns[name])
    if columns.debit:
        _combine_debits_and_credits(resolver, *amount_names)
    elif amount_names:
        _convert_direction_suffixes(table, amount_names[0])
    resolver.assign_amount_roles()
    is_inflow = _split_amount_signs(resolver, columns)
    _withhold_balances(resolver)

    if columns.account:
        account = extract_ids(table, columns.account)
    else:
        account = IdColumn(table, "account", pl.repeat(_UNNAMED_ACCOUNT, table.height, eager=True))
        resolver.notes.append(
            f"All rows are read as one account's. If a column names it, pass {format_option('account')}."
        )
    counterparty, has_counterparty = _extract_counterparties(table, columns.counterparty, account)
    *_, payer_name, payee_name = make_unique_names([*table.columns, "payer", "payee"])
    payer, payee = swap_ids(account, counterparty, is_inflow)
    derived_names = (payer_name, payee_name, *(name for name in table.columns if name not in input_names))
    payer, payee = replace(payer, name=payer_name), replace(payee, name=payee_name)
    return Statement(columns, payer, payee, is_inflow, has_counterparty, derived_names)


def _find_amount_columns(resolver: ColumnResolver, columns: StatementColumns) -> list[str]:
    name = roles.find_role_column("amount", resolver.column_options, resolver.table, resolver.candidates)
    if name is None and not columns.direction:
        raise InputError(
            f"Cannot tell which way the rows of {resolver.table.source_name} go. Pass {format_option('debit')} and "
            f"{format_option('credit')}, a signed {format_option('amount')}, or {format_option('direction')}."
        )
    return [name] if name else []


def _convert_direction_suffixes(table: Table, name: str) -> None:
    """Rewrite ``20.00 Dr`` as ``-20.00`` and ``20.00 Cr`` as ``20.00``, if every cell of the column has a suffix."""
    column = table.columns[name]
    if column.dtype == pl.String and all(cells.str.contains(_SUFFIX_PATTERN).all() for cells in (column[:10], column)):
        amounts = column.str.replace(_SUFFIX_PATTERN, "${1}")
        is_debit = column.str.extract(_SUFFIX_PATTERN, 2).str.to_lowercase().eq_missing("dr")
        table.columns[name] = ("-" + amounts).zip_with(is_debit, amounts).alias(name)


def _remove_sign_convention(amounts: pl.Series) -> pl.Series:
    """Negate the `amounts` of one direction if most are negative. Those that are then negative are reversals."""
    return -amounts if (amounts < 0).sum() > (amounts > 0).sum() else amounts


def _combine_debits_and_credits(resolver: ColumnResolver, debit_name: str, credit_name: str) -> None:
    """Add a column of signed amounts, and one of currencies if the cells name several, and request their roles."""
    table = resolver.table
    (debits, debit_currencies), (credits, credit_currencies) = (
        parse_amounts(table, name, None, resolver.context.options) for name in (debit_name, credit_name)
    )
    if both_count := int(((debits != 0) & (credits != 0)).sum()):
        table.notes.append(f"took the difference in {format_count(both_count, 'row')} with a debit and a credit")
    derived: dict[str, pl.Series | None] = {
        "amount": _remove_sign_convention(credits).fill_null(0) - _remove_sign_convention(debits).fill_null(0)
    }
    if debit_currencies is not None or credit_currencies is not None:
        cells = pl.select(pl.coalesce(table.columns[debit_name].set(debits == 0, None), table.columns[credit_name]))
        derived["currency"] = parse_amounts(
            replace(table, columns={debit_name: cells.to_series()}), debit_name, None, resolver.context.options
        )[1]
    resolver.output_columns |= {debit_name: debits, credit_name: credits}
    for role, values in derived.items():
        if values is not None and not resolver.column_options.get_names(role):
            name = make_unique_names([*table.columns, role])[-1]
            table.columns[name] = values.alias(name)
            resolver.column_order.append(name)
            resolver.unassigned.append(name)
            resolver.column_options = replace(resolver.column_options, **{role: name})


def _split_amount_signs(resolver: ColumnResolver, columns: StatementColumns) -> np.ndarray:
    """Make the amounts non-negative, and return whether each row is an inflow. A reversal goes the other way."""
    name = resolver.roles.get("amount")
    is_inflow = _parse_directions(resolver, columns.direction[0]) if columns.direction else None
    if name is None:
        assert is_inflow is not None
        return is_inflow.to_numpy()
    amounts = resolver.typed_columns[name]
    resolver.output_columns.setdefault(name, amounts)
    resolver.typed_columns[name] = amounts.abs()
    if is_inflow is not None:
        inflows, outflows = (_remove_sign_convention(amounts.set(mask, None)) for mask in (~is_inflow, is_inflow))
        return (is_inflow ^ (inflows.zip_with(is_inflow, outflows) < 0).fill_null(False)).to_numpy()
    if not columns.debit and not (amounts < 0).any():
        raise InputError(
            f"{resolver.table.source_name}: no amount in {quote_value(name)} is negative, so its sign is not the "
            f"direction. Pass {format_option('direction')} and {format_option('inflow')} or, if all rows go one way, "
            f"{format_option('source')} and {format_option('target')}."
        )
    if not columns.debit:
        resolver.notes.append(f"A positive {quote_value(name)} enters the account, and a negative one leaves it.")
    return (amounts > 0).to_numpy()


def _parse_directions(resolver: ColumnResolver, name: str) -> pl.Series:
    """Return whether each cell of the column `name` means an inflow."""
    table, requested_values = resolver.table, get_inflow_values(resolver)
    text = dtypes.cast_to_text(table.columns[name])
    text = text.set(table.columns[name].cast(pl.String).str.strip_chars() == "-", "-")  # a sign, not an empty cell
    if (row := find_first_row(text.is_null())) is not None:
        raise table.make_cell_error(row, name, "the direction is missing. Fill it in, or remove the row.")
    values = text.str.to_lowercase()
    is_inflow = values.is_in(requested_values or INFLOW_VALUES)
    is_valid = is_inflow.any() if requested_values else (is_inflow | values.is_in([*OUTFLOW_VALUES, "-"])).all()
    if not is_valid:
        raise InputError(
            f"{table.source_name}: the values of {quote_value(name)} are {format_names(text.unique().sort())}. "
            f"Name those for money that enters the account with {format_option('inflow')}."
        )
    inflows, outflows = (format_names(text.filter(mask).unique().sort()) or "none" for mask in (is_inflow, ~is_inflow))
    resolver.notes.append(
        f"Values of {quote_value(name)} that enter the account: {inflows}. That leave it: {outflows}."
    )
    return is_inflow


def _withhold_balances(resolver: ColumnResolver) -> None:
    names = [
        name for name in find_heading_columns("balance", resolver.unassigned) if name not in resolver.included_names
    ]
    resolver.assign_role("balance", names)
    for name in names:
        try:
            resolver.output_columns[name] = dtypes.infer_column_type(resolver.table, name, resolver.context.options)
        except InputError:  # An invalid cell in an unused column is not an error.
            resolver.output_columns[name] = resolver.table.columns[name]
    if names:
        resolver.notes.append(
            f"A running balance is not evidence: {format_names(names)}. To use it, pass {format_option('include')}."
        )


def _extract_counterparties(table: Table, names: list[str], account: IdColumn) -> tuple[IdColumn, np.ndarray]:
    """Return each row's counterparty, or else its account, and whether it has one.

    Of an ID in parts, only the last is required: a statement leaves out the bank of an account at its own bank.
    """
    # pandas writes a column of numbers with empty cells as 12.0. Among the accounts' IDs that could not be undone.
    parts = [strip_float_suffix(dtypes.cast_to_text(table.columns[name])) for name in names]
    ids, has_counterparty = strip_float_suffix(account.ids.cast(pl.String)).clone(), parts[-1].is_not_null()
    is_placeholder = parts[-1].str.contains(_PLACEHOLDER_PATTERN).fill_null(False)
    if is_placeholder.any() and (is_placeholder := is_placeholder & ~parts[-1].is_in(ids.unique().implode())).any():
        table.notes.append(f"read {format_names(parts[-1].filter(is_placeholder).unique().sort())} as no counterparty")
        has_counterparty &= ~is_placeholder
    is_complete = has_counterparty & pl.select(pl.all_horizontal(part.is_not_null() for part in parts)).to_series()
    if is_complete.all():
        return extract_ids(table, names), has_counterparty.to_numpy()
    for mask, part_names in ((is_complete, names), (has_counterparty & ~is_complete, names[-1:])):
        subtable = replace(table, columns={name: table.columns[name] for name in part_names})
        subtable.drop_rows(np.flatnonzero(~mask.to_numpy()))
        if subtable.height:
            ids.scatter(mask.arg_true(), strip_float_suffix(extract_ids(subtable, part_names).ids.cast(pl.String)))
    return IdColumn(table, "/".join(names), ids), has_counterparty.to_numpy()
