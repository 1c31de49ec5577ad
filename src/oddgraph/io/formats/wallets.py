"""Applies the conventions of wallets' exports, in which ``From`` and ``To`` are not always the payer and the payee."""

import polars as pl

from oddgraph._core import format_count
from oddgraph.io.base import ParseContext, Table

_ETHERSCAN_HASH_NAMES = {"Txhash", "Transaction Hash"}
_VENMO_NAMES = {"Type", "Amount (total)"}


def apply_wallet_conventions(table: Table, context: ParseContext) -> None:
    """Make each row of `table` a payment from ``From`` to ``To``, if it has Etherscan's or Venmo's headings."""
    text_names = {name for name, column in table.columns.items() if column.dtype == pl.String}
    if not {"From", "To"} <= text_names:
        return
    if _ETHERSCAN_HASH_NAMES & text_names:
        if "ContractAddress" in text_names:
            _fill_created_contracts(table)
        if "Status" in text_names and "status" not in context.requested_names:
            has_failed = table.columns["Status"].str.contains(r"^\s*(?:Error|Fail)").fill_null(False)
            table.omit_rows(has_failed, "whose Status is a failure")
    elif text_names >= _VENMO_NAMES:
        _reverse_charges(table)


def _fill_created_contracts(table: Table) -> None:
    """Set the empty ``To`` of each transaction that creates a contract to the address of that contract."""
    targets, contracts = table.columns["To"], table.columns["ContractAddress"]
    is_creation = (targets.fill_null("") == "") & (contracts.fill_null("") != "")
    if is_creation.any():
        table.columns["To"] = contracts.zip_with(is_creation, targets).alias("To")
        table.notes.append(f"took the empty To from ContractAddress in {format_count(int(is_creation.sum()), 'row')}")


def _reverse_charges(table: Table) -> None:
    """Exchange the parties of each charge, whose ``From`` asked for the money and received it."""
    sources, targets = table.columns["From"], table.columns["To"]
    is_charge = table.columns["Type"].eq_missing("Charge")
    if is_charge.any():
        table.columns["From"] = targets.zip_with(is_charge, sources).alias("From")
        table.columns["To"] = sources.zip_with(is_charge, targets).alias("To")
        table.notes.append(f"exchanged From and To in {format_count(int(is_charge.sum()), 'charge')}, which To paid")
