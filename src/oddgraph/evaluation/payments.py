"""A seeded simulator of bank transfers, with planted money-laundering cases.

`traffic` and `look_alikes` sample the background, and `schemes` plants the cases. Every second case uses customers who
also have background traffic; the others use dedicated accounts with no other transfers.

All sampling uses one generator, so the order of the calls determines the output for a seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR, InputError, require_unforked_process
from oddgraph.evaluation.look_alikes import (
    build_identifier_columns,
    sample_cash_traffic,
    sample_household_payments,
    sample_households,
    sample_standing_orders,
)
from oddgraph.evaluation.planting import PlantedCase, validate_typologies
from oddgraph.evaluation.schemes import (
    MAX_SCHEME_ACCOUNTS,
    MONEY_TYPOLOGIES,
    ONE_TO_ONE_STYLE,
    VARIED_STYLE,
    merge_schemes,
    sample_schemes,
)
from oddgraph.evaluation.traffic import TrafficModel, Transfers, concatenate_transfers

CASH_ACCOUNT = "CASH"
_START_TIME = np.datetime64("2025-01-06T00:00:00")
_HOURLY_WEIGHTS = np.array([2, 1, 1, 1, 1, 2, 4, 8, 12, 15, 16, 17, 19, 17, 15, 15, 16, 18, 18, 15, 12, 9, 6, 4], float)


@dataclass(frozen=True, eq=False)
class Payments:
    """The tables as a bank would export them, and the planted cases."""

    transfers: pl.DataFrame  # transaction_id, from, to, amount, time; sorted by time
    accounts: pl.DataFrame  # account, type, name (null for a customer), and possibly device_id and address
    cases: tuple[PlantedCase, ...]


def simulate_payments(
    accounts: int = 2_000,
    transfers: int | None = None,
    cases: int = 6,
    *,
    seed: int = 0,
    days: int = 90,
    exchange: int | None = None,
    typologies: Sequence[str] = MONEY_TYPOLOGIES,
    one_to_one: bool = False,
    look_alikes: bool = True,
) -> Payments:
    """Simulate a bank's transfers, with planted laundering cases.

    Args:
        accounts: The number of accounts.
        transfers: The number of transfers, planted ones included. Defaults to ten for each account.
        cases: The number of planted cases.
        seed: The same seed gives the same result.
        days: The length of the simulated period, at least 30.
        exchange: If positive, one account is an exchange that trades with this many distinct customers. Defaults
            to 5% of the accounts with `look_alikes`, and else to 0.
        typologies: The typologies of the cases, which are assigned in rotation.
        one_to_one: Whether each case has one round, and each of its hops is one transfer.
        look_alikes: Whether to add standing orders, cash traffic, and households that share a device or an address.
    """
    require_unforked_process()
    validate_typologies(typologies, MONEY_TYPOLOGIES)
    transfers = 10 * accounts if transfers is None else transfers
    if exchange is None:
        exchange = max(accounts // 20, 0) if look_alikes else 0
    _validate_sizes(accounts, transfers, cases, days, exchange)
    rng = np.random.default_rng(seed)
    model = TrafficModel(
        rng, accounts, MAX_SCHEME_ACCOUNTS * (cases // 2) + look_alikes, days * SECONDS_PER_DAY, exchange
    )
    cash_indices, dedicated_accounts = np.split(model.dedicated_accounts, [int(look_alikes)])
    households = sample_households(model) if look_alikes else []
    background = _sample_background(model, transfers, cash_indices, households)
    ids = _format_serial_ids("A", rng.permutation(accounts)).scatter(cash_indices, CASH_ACCOUNT)
    host = _build_transfer_table(background, ids)

    # The planted rows replace the last rows of `host`, so only its first half is certain to remain.
    first_half = background.select_rows(slice(transfers // 2))
    schemes = sample_schemes(
        host,
        [typologies[index % len(typologies)] for index in range(cases)],
        rng,
        host_accounts=ids.gather(
            np.intersect1d(model.customers, np.r_[first_half.source, first_half.target])
        ).to_list(),
        new_accounts=ids.gather(dedicated_accounts).to_list(),
        cash_account=CASH_ACCOUNT if look_alikes else None,
        style=ONE_TO_ONE_STYLE if one_to_one else VARIED_STYLE,
    )
    planted_row_count = sum(scheme.transfers.height for scheme in schemes)
    table, planted_cases = merge_schemes(host.head(transfers - planted_row_count), schemes, rng)
    table = table.rename({"source": "from", "target": "to"})
    table.insert_column(0, _format_serial_ids("T", np.arange(table.height)).alias("transaction_id"))

    account_table = model.build_account_table(ids)
    account_table = account_table.with_columns(account_table["type"].scatter(cash_indices, "cash"))
    linked_cases = [case for case in planted_cases if case.typology == "shared-identifier"]
    if look_alikes or linked_cases:
        groups = [ids.is_in(case.accounts).arg_true().to_numpy() for case in linked_cases]
        account_table = account_table.with_columns(build_identifier_columns(accounts, households, groups, rng))
    return Payments(table, account_table.sort("account"), planted_cases)


def _validate_sizes(accounts: int, transfers: int, cases: int, days: int, exchange: int) -> None:
    min_accounts = max(100, 2 * MAX_SCHEME_ACCOUNTS * cases, 2 * exchange)
    min_transfers = max(accounts, 8 * exchange, 10 * MAX_SCHEME_ACCOUNTS * cases)
    if accounts < min_accounts or transfers < min_transfers or days < 30 or min(cases, exchange) < 0:
        raise InputError(
            f"This simulation needs at least {min_accounts:,} accounts, {min_transfers:,} transfers and 30 days, "
            "and `cases` and `exchange` of 0 or more."
        )


def _sample_background(
    model: TrafficModel, count: int, cash_indices: np.ndarray, households: list[np.ndarray]
) -> Transfers:
    """Return `count` transfers, with purchases last. They include look-alikes if `cash_indices` has an entry."""
    transfers = model.sample_background(count)
    if len(cash_indices):
        transfers = concatenate_transfers(
            sample_standing_orders(model, count * 5 // 100),
            sample_cash_traffic(model, cash_indices[0], count * 3 // 100),
            sample_household_payments(model, households, count * 2 // 100),
            transfers,
        )
    return transfers.select_rows(slice(count))


def _apply_diurnal_profile(seconds: np.ndarray) -> np.ndarray:
    """Map uniform times of day through the inverse CDF of `_HOURLY_WEIGHTS`. The map is monotonic, so order is kept."""
    day, time_of_day = np.divmod(seconds, SECONDS_PER_DAY)
    scaled_cdf = np.r_[0, _HOURLY_WEIGHTS.cumsum()] / _HOURLY_WEIGHTS.sum() * SECONDS_PER_DAY
    return day * SECONDS_PER_DAY + np.interp(time_of_day, scaled_cdf, np.arange(25) * SECONDS_PER_HOUR)


def _format_serial_ids(prefix: str, indices: np.ndarray) -> pl.Series:
    """Return `prefix` followed by each of ``indices + 1``, zero-padded to a common width."""
    return prefix + pl.Series(indices + 1).cast(pl.String).str.zfill(len(str(len(indices))))


def _build_transfer_table(transfers: Transfers, ids: pl.Series) -> pl.DataFrame:
    """Return the source, target, amount rounded to cents and time truncated to seconds of `transfers`."""
    offsets = _apply_diurnal_profile(transfers.time).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "source": ids.gather(transfers.source),
            "target": ids.gather(transfers.target),
            "amount": np.maximum(transfers.amount.round(2), 0.01),
            "time": (_START_TIME + offsets).astype("datetime64[us]"),
        }
    )
