"""Recognises the columns of a statement: by option, or else by heading and, for the direction, by value."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from oddgraph._core import InputError, format_names, format_option
from oddgraph._core.identifiers import normalise_name
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import roles
from oddgraph.io.schema.dtypes import cast_to_text, has_only_numbers
from oddgraph.io.schema.resolver import ColumnResolver

INFLOW_VALUES = [
    *("c", "cr", "cr.", "crdt", "credit", "in", "inflow", "incoming", "inbound", "received", "deposit", "+", "h"),
    *("haben", "eingang", "gutschrift", "bij", "crédit", "crédito", "credito", "abono", "entrada", "avere", "entrata"),
]
OUTFLOW_VALUES = [
    *("d", "dr", "dr.", "db", "dbit", "debit", "out", "outflow", "outgoing", "outbound", "sent", "withdrawal", "s"),
    *("soll", "ausgang", "belastung", "af", "débit", "débito", "debito", "cargo", "salida", "saída", "dare", "uscita"),
]

_COLUMN_OPTIONS = ("account", "counterparty", "debit", "credit", "direction")
# Headings are matched in lower case, without spaces or accents.
_NUMBER = "(?:id|number|num|no|nr|nummer|iban|bban){1,2}"
_ACCOUNT = f"(?:account|acct|acc|konto|rekening|(?:n|no|numero)?(?:de)?(?:compte|cuenta|conta|conto))(?:{_NUMBER})?"
_COUNTERPARTY_NOUN = "counterparty?|cpty|otherparty|contrepartie|contr[ao]parte|tegenpartij"
_COUNTERPARTY = f"(?:{_COUNTERPARTY_NOUN}|counter|contra|other|partner|offset|gegen|tegen)"
_AMOUNT = "(?:amount|amt)?"
_TIERS_BY_ROLE = {
    "account": (f"(?:own|our|my|auftrags)?(?:{_ACCOUNT}|iban(?:bban)?)", "accountname"),
    "counterparty": (
        f"{_COUNTERPARTY}(?:{_ACCOUNT}|{_NUMBER})",
        _COUNTERPARTY_NOUN,
        f"{_COUNTERPARTY}name",
    ),
    "debit": (f"{_AMOUNT}(?:debit[so]?|dr|withdrawals?|(?:paid|money)?out|outflow|soll|belastung|debe|dare){_AMOUNT}",),
    "credit": (f"{_AMOUNT}(?:credit[so]?|cr|deposits?|(?:paid|money)?in|inflow|habe[nr]|gutschrift|avere){_AMOUNT}",),
    "payee": ("payee|merchant",),
    "balance": (".*(?:balance|saldo|kontostand).*|(?:running)?bal|solde",),
}
_SAMPLE_ROWS = 1000


class StatementColumns(NamedTuple):
    """The columns of each role. `account` is empty if the statement is of one account that it does not name."""

    account: list[str]
    counterparty: list[str]
    debit: list[str]
    credit: list[str]
    direction: list[str]


def find_heading_columns(role: str, names: Sequence[str]) -> list[str]:
    """Return the `names` in the first matching tier of `role`. A bracketed unit, as in ``Debit (EUR)``, is ignored."""
    keys = {name: aliases.make_key(unicodedata.normalize("NFD", re.sub(r"[(\[].*", "", name))) for name in names}
    return aliases.match_first_tier(_TIERS_BY_ROLE[role], keys)


def describes_counterparty(name: str) -> bool:
    """Return whether the heading `name` starts with a word for the counterparty, as ``counterparty_address`` does."""
    return bool(re.match(f"{_COUNTERPARTY}(?: |{_ACCOUNT}|$)", normalise_name(name)))


def find_statement_columns(resolver: ColumnResolver) -> StatementColumns | None:
    """Return the columns of the edge table of `resolver` if it is a statement, and otherwise None."""
    table, options, candidates = resolver.table, resolver.column_options, resolver.candidates
    requested = {role: roles.find_requested_columns(role, options, table) for role in _COLUMN_OPTIONS}
    set_options = [role for role in requested if requested[role]]
    set_options += ["inflow"] * (resolver.context.options.inflow is not None)
    if options.source or options.target:
        if set_options:
            raise InputError(
                f"{format_option(set_options[0])} reads a statement, whose rows go both ways. "
                f"Leave out {format_option('source')} and {format_option('target')}."
            )
        return None
    if not set_options and aliases.find_endpoint_pairs(candidates):
        return None
    found = {role: requested[role] or find_heading_columns(role, candidates) for role in _COLUMN_OPTIONS[:4]}
    is_paired = requested["debit"] or requested["credit"] or not (options.amount or requested["direction"])
    if not (is_paired and found["debit"] and found["credit"]):
        found["debit"], found["credit"] = requested["debit"], requested["credit"]
    if set_options or found["debit"]:
        found["counterparty"] = found["counterparty"] or find_heading_columns("payee", candidates)
    if not set_options and not _has_statement_headings(resolver, found):
        return None
    found["direction"] = requested["direction"]
    if not (found["direction"] or found["debit"] or found["credit"]):
        inflow_values = get_inflow_values(resolver)
        found["direction"] = [name for name in candidates if _is_direction_column(table.columns[name], inflow_values)]
    for role, names in found.items():
        if len(names) > 1 and not (requested[role] and role in ("account", "counterparty")):
            raise InputError(
                f"{table.source_name}: more than one column could be the {role}: {format_names(names)}. "
                f"Choose one with {format_option(role)}."
            )
    columns = StatementColumns(**found)
    _validate_columns(resolver, columns)
    return columns


def _has_statement_headings(resolver: ColumnResolver, names_by_role: dict[str, list[str]]) -> bool:
    """Return whether the table has a counterparty and amounts, or else numbers in debit and credit columns."""
    has_amount = resolver.column_options.amount or aliases.find_role_columns("amount", resolver.candidates)
    pair = names_by_role["debit"] + names_by_role["credit"]
    if names_by_role["counterparty"]:
        return bool(pair or has_amount)
    # Beside an amount, or alone, the debit and the credit are the two accounts of a journal.
    has_pair = pair and not has_amount and len(resolver.candidates) > len(pair)
    return bool(has_pair and any(has_only_numbers(resolver.table.columns[name]) for name in pair))


def get_inflow_values(resolver: ColumnResolver) -> list[str]:
    """Return the values of the option `inflow` in lower case."""
    inflow = resolver.context.options.inflow
    values = [] if inflow is None else inflow if isinstance(inflow, list | tuple | set) else [inflow]
    return [str(value).strip().lower() for value in values]


def _is_direction_column(column: pl.Series, inflow_values: list[str]) -> bool:
    """Return whether `column` has one of `inflow_values` or, without any, only common words for a direction."""
    if inflow_values:
        return bool(cast_to_text(column).str.to_lowercase().is_in(inflow_values).any())
    sample = cast_to_text(column.gather_every(len(column) // _SAMPLE_ROWS + 1)).drop_nulls().str.to_lowercase()
    is_inflow, is_outflow = sample.is_in(INFLOW_VALUES), sample.is_in(OUTFLOW_VALUES)
    is_varied = is_inflow.any() and is_outflow.any()  # A constant "D" or "IN" may be a grade or a country.
    is_named = re.search(r"direction|debit|credit|\b[dc]r?\b", normalise_name(column.name))
    return bool(len(sample) and (is_inflow | is_outflow).all() and (is_varied or is_named))


def _validate_columns(resolver: ColumnResolver, columns: StatementColumns) -> None:
    table, has_inflow = resolver.table, resolver.context.options.inflow is not None
    if (columns.debit or columns.credit) and (columns.direction or resolver.column_options.amount or has_inflow):
        raise InputError(
            f"{format_option('debit')} and {format_option('credit')} give both the amount and the direction. "
            f"Leave out {format_option('amount')}, {format_option('direction')} and {format_option('inflow')}."
        )
    # Files without an account column could be periods of one account, or one account each.
    has_unknown_account = len(table.file_names) > 1 or any(
        re.search(r"\b(?:account|acct|iban|customer|client|holder|owner|user)\b", normalise_name(name))
        for name in resolver.candidates
        if name not in columns.counterparty and not describes_counterparty(name)
    )
    is_missing = {
        "account": not columns.account and has_unknown_account,
        "counterparty": not columns.counterparty,
        "debit": columns.credit and not columns.debit,
        "credit": columns.debit and not columns.credit,
        "direction": has_inflow and not columns.direction,
    }
    if missing_roles := [role for role in is_missing if is_missing[role]]:
        raise InputError(
            f"Cannot tell which column of the statement {table.source_name} holds the "
            f"{' or the '.join(missing_roles)}. Pass {' and '.join(map(format_option, missing_roles))}. "
            f"If it is a list of edges, pass {format_option('source')} and {format_option('target')}. "
            f"Its columns: {format_names(table.columns, 20)}."
        )
