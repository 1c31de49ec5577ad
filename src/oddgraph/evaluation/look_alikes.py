"""Innocent traffic that resembles laundering: standing orders, cash businesses and households."""

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY
from oddgraph.evaluation.traffic import TrafficModel, Transfers, concatenate_transfers

IDENTIFIER_COLUMNS = ("device_id", "address")


def sample_standing_orders(model: TrafficModel, count: int) -> Transfers:
    """Return about `count` weekly or monthly payments of fixed amounts. A payer's orders all run on the same day."""
    rng, day_count = model.rng, model.duration_seconds / SECONDS_PER_DAY
    order_count = int(count / (day_count * (0.2 / 7 + 0.8 / 30)))
    payers = rng.choice(rng.choice(model.customers, order_count // 3 + 1), order_count)
    payees = np.where(
        rng.random(order_count) < 0.7, model.sample_accounts(model.businesses, order_count), model.friends[payers, 0]
    )
    amounts = np.ceil(rng.lognormal(np.log(120), 0.9, order_count) / 5) * 5
    period_days = np.where(rng.random(order_count) < 0.2, 7, 30)
    first_days = rng.integers(30, size=len(model.activity))[payers] % period_days
    days = first_days[:, None] + period_days[:, None] * np.arange(day_count // 7 + 1)
    orders, _ = np.nonzero(days < day_count)
    times = (days[days < day_count] + rng.uniform(0.03, 0.08, len(orders))) * SECONDS_PER_DAY
    return Transfers(payers[orders], payees[orders], amounts[orders], times)


def sample_cash_traffic(model: TrafficModel, cash_account: int, count: int) -> Transfers:
    """Return `count` cash transfers: merchants' takings on both sides of round thresholds, and customers' cash."""
    rng, third = model.rng, count // 3
    deposits_per_merchant = max(1, int(model.duration_seconds // (5 * SECONDS_PER_DAY)))
    merchants = rng.choice(rng.choice(model.merchants, third // deposits_per_merchant + 1), third)
    cash = np.repeat(cash_account, third)
    takings = model.sample_transfers(cash, merchants, 5_000 * model.amount_scale[merchants], 0.3)
    deposits = model.sample_transfers(cash, model.sample_accounts(model.customers, third), 200.0, 1.1)
    withdrawals = model.sample_transfers(model.sample_accounts(model.customers, third), cash, 80.0, 0.8)
    transfers = concatenate_transfers(takings, deposits, withdrawals)
    return transfers._replace(amount=np.ceil(transfers.amount / 10) * 10)


def sample_households(model: TrafficModel) -> list[np.ndarray]:
    """Return disjoint groups of two to five customers, which hold about a fifth of all customers."""
    sizes = model.rng.choice([2, 3, 4, 5], len(model.customers) // 14, p=[0.55, 0.25, 0.15, 0.05])
    return np.split(model.rng.permutation(model.customers), np.cumsum(sizes))[:-1]


def sample_household_payments(model: TrafficModel, households: list[np.ndarray], count: int) -> Transfers:
    pairs = [model.rng.permutation(households[index])[:2] for index in model.rng.integers(len(households), size=count)]
    payers, payees = np.array(pairs, int).reshape(-1, 2).T
    return model.sample_transfers(payers, payees, 90 * model.amount_scale[payers], 1.0)


def build_identifier_columns(
    account_count: int, households: list[np.ndarray], planted_groups: list[np.ndarray], rng: np.random.Generator
) -> list[pl.Series]:
    """Return `IDENTIFIER_COLUMNS` by account index.

    A household shares its address, and half of them share a device. A planted group shares a device, and half of them
    share an address.
    """
    devices, addresses = rng.permutation(account_count), rng.permutation(account_count)
    for groups, always_shared, sometimes_shared in (
        (households, addresses, devices),
        (planted_groups, devices, addresses),
    ):
        for members in groups:
            always_shared[members] = always_shared[members[0]]
            if rng.random() < 0.5:
                sometimes_shared[members] = sometimes_shared[members[0]]
    return [
        (prefix + pl.Series(values).cast(pl.String)).alias(name)
        for name, prefix, values in zip(IDENTIFIER_COLUMNS, ("DEV", "ADR"), (devices, addresses), strict=True)
    ]
