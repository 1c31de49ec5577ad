"""The ordinary traffic of the payments simulator.

The background traffic contains the patterns that hide real cases. Customers make purchases, mostly from their regular
merchants, and pay friends. A few merchants receive most purchases, settle with their suppliers and issue refunds.
Employers are funded and then pay all their employees at once, and many of those pay rent soon after. Pass-through
accounts forward nearly all of each payment within hours. A few transfers are large one-off payments between random
customers.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR

_PAY_PERIOD_SECONDS = 30 * SECONDS_PER_DAY
_NAME_WORDS = (  # prefixes, suffixes for merchants, and suffixes for businesses
    ("Harbour", "Mill", "Station", "Orchard", "Bridge", "Market", "Hilltop", "Canal", "Meadow", "Quarry", "Abbey"),
    ("Grocer", "Cafe", "Garage", "Pharmacy", "Bookshop", "Hardware", "Florist", "Bakery", "Cinema", "Tailor"),
    ("Logistics", "Builders", "Foods", "Textiles", "Properties", "Engineering", "Printing", "Wholesale"),
)


class Transfers(NamedTuple):
    """Transfers as parallel arrays, each of shape (transfer count,)."""

    source: np.ndarray  # int64 account indices
    target: np.ndarray
    amount: np.ndarray  # float64
    time: np.ndarray  # float64 seconds after the start, before the diurnal profile is applied

    def select_rows(self, rows: np.ndarray | slice) -> "Transfers":
        """Return the transfers that `rows` selects: a mask, an index array or a slice."""
        return Transfers(*(column[rows] for column in self))


class TrafficModel:
    """The accounts and their parameters, from which the background traffic is sampled.

    Attributes:
        exchange, merchants, businesses, intermediaries, dedicated_accounts, customers: Consecutive ranges of account
            indices. `exchange` has at most one entry, and `dedicated_accounts` have no background traffic.
        activity: (account count,) the sampling weight of each account.
        amount_scale: (account count,) a factor on the amounts of each account.
        regular_merchants, suppliers, friends: (account count, 6), (account count, 3) and (account count, 4) account
            indices, the regular payees of each account.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        account_count: int,
        dedicated_count: int,
        duration_seconds: float,
        exchange_customer_count: int,
    ) -> None:
        self.rng, self.duration_seconds, self.exchange_customer_count = rng, duration_seconds, exchange_customer_count
        sizes = [exchange_customer_count > 0, *(account_count // divisor for divisor in (16, 40, 50)), dedicated_count]
        self.exchange, self.merchants, self.businesses, self.intermediaries, self.dedicated_accounts, self.customers = (
            np.split(np.arange(account_count), np.cumsum(sizes))
        )
        self.activity = rng.lognormal(0, 1, account_count)
        self.activity[self.merchants] = rng.pareto(1.2, len(self.merchants)) + 0.2
        self.amount_scale = rng.lognormal(0, 0.6, account_count)
        self.regular_merchants = self.sample_accounts(self.merchants, (account_count, 6))
        self.suppliers = self.sample_accounts(self.businesses, (account_count, 3))
        friend_offsets = rng.choice([-5, -3, -2, -1, 1, 2, 3, 5], (account_count, 4)) - self.customers[0]
        self.friends = self.customers.take(np.arange(account_count)[:, None] + friend_offsets, mode="wrap")

    def sample_accounts(self, candidates: np.ndarray, size: int | tuple[int, int]) -> np.ndarray:
        """Sample from `candidates` with replacement, in proportion to `activity`."""
        return self.rng.choice(candidates, size, p=self.activity[candidates] / self.activity[candidates].sum())

    def sample_payees(
        self, payers: np.ndarray, regular_payees: np.ndarray, other_payees: np.ndarray, other_probability: float
    ) -> np.ndarray:
        """Sample each payee from `other_payees` with `other_probability`, and else from ``regular_payees[payer]``."""
        columns = (self.rng.random(len(payers)) ** 2 * regular_payees.shape[1]).astype(int)  # skewed towards column 0
        is_other = self.rng.random(len(payers)) < other_probability
        return np.where(is_other, self.sample_accounts(other_payees, len(payers)), regular_payees[payers, columns])

    def sample_transfers(
        self, source: np.ndarray, target: np.ndarray, median_amount: np.ndarray | float, sigma: float
    ) -> Transfers:
        """Return transfers with uniform times and log-normal amounts, with the log-scale deviation `sigma`."""
        amount = median_amount * self.rng.lognormal(0, sigma, len(source))
        return Transfers(source, target, amount, self.rng.uniform(0, self.duration_seconds, len(source)))

    def sample_background(self, count: int) -> Transfers:
        """Return at least `count` transfers. Purchases come last, so that truncation removes only purchases."""
        non_purchases = concatenate_transfers(
            self.sample_payroll(count * 16 // 100),
            self.sample_friend_payments(count * 18 // 100),
            self.sample_settlements(count * 6 // 100),
            self.sample_large_payments(count * 2 // 100),
            self.sample_pass_through(count * 3 // 100),
            self.sample_exchange_trades(),
        )
        purchases = self.sample_purchases(count - len(non_purchases.source) + count // 10)
        buyers, merchants, amount, time = purchases.select_rows(slice(len(purchases.source) // 50))
        refunds = Transfers(merchants, buyers, amount, time + self.rng.exponential(3 * SECONDS_PER_DAY, len(time)))
        transfers = concatenate_transfers(non_purchases, refunds, purchases)
        return transfers.select_rows((transfers.source != transfers.target) & (transfers.time < self.duration_seconds))

    def sample_purchases(self, count: int) -> Transfers:
        payers = self.sample_accounts(self.customers, count)
        payees = self.sample_payees(payers, self.regular_merchants, self.merchants, 0.25)
        return self.sample_transfers(payers, payees, 35 * self.amount_scale[payers] * self.amount_scale[payees], 0.8)

    def sample_friend_payments(self, count: int) -> Transfers:
        """Return payments between customers. 40% of the amounts are rounded up to a multiple of 10."""
        payers = self.sample_accounts(self.customers, count)
        payees = self.sample_payees(payers, self.friends, self.customers, 0.2)
        transfers = self.sample_transfers(payers, payees, 70 * self.amount_scale[payers], 1.2)
        is_rounded = self.rng.random(count) < 0.4
        return transfers._replace(amount=np.where(is_rounded, np.ceil(transfers.amount / 10) * 10, transfers.amount))

    def sample_settlements(self, count: int) -> Transfers:
        payers = self.sample_accounts(np.r_[self.merchants, self.businesses], count)
        payees = self.sample_payees(payers, self.suppliers, self.businesses, 0.1)
        return self.sample_transfers(payers, payees, 900 * self.amount_scale[payers], 1.0)

    def sample_large_payments(self, count: int) -> Transfers:
        payers, payees = self.rng.choice(self.customers, (2, count))
        return self.sample_transfers(payers, payees, 1_200 * self.amount_scale[payers], 1.0)

    def sample_payroll(self, count: int) -> Transfers:
        """Return each pay period's funding of employers, its wages, and the rents of a third of the employees."""
        rng, period_count = self.rng, int(self.duration_seconds // _PAY_PERIOD_SECONDS)
        employee_count = min(count * 2 // (3 * period_count), len(self.customers))
        employees = rng.choice(self.customers, employee_count, replace=False)
        employers, wages = self.sample_accounts(self.businesses, employee_count), 1_800 * self.amount_scale[employees]
        first_pay_times = rng.uniform(SECONDS_PER_DAY, _PAY_PERIOD_SECONDS, len(self.activity))  # by account
        wage_totals = np.bincount(employers, wages)
        firms, tenants = np.flatnonzero(wage_totals), slice(employee_count // 3)
        landlords = self.sample_accounts(np.r_[self.businesses, self.customers[::40]], employee_count)[tenants]
        rents = np.round(wages * rng.uniform(0.2, 0.5, employee_count), -1)[tenants]
        batches = []
        for period in range(period_count):
            pay_times = first_pay_times + period * _PAY_PERIOD_SECONDS
            funding_times = pay_times[firms] - rng.uniform(SECONDS_PER_HOUR, SECONDS_PER_DAY, len(firms))
            wage_times = pay_times[employers] + rng.uniform(0, 600, employee_count)
            funding = wage_totals[firms] * rng.uniform(1, 1.2, len(firms))
            batches += [
                Transfers(self.suppliers[firms, 0], firms, funding, funding_times),
                Transfers(employers, employees, wages * rng.normal(1, 0.02, employee_count), wage_times),
                Transfers(
                    employees[tenants],
                    landlords,
                    rents,
                    wage_times[tenants] + rng.exponential(2 * SECONDS_PER_DAY, len(rents)),
                ),
            ]
        return concatenate_transfers(*batches)

    def sample_pass_through(self, count: int) -> Transfers:
        """Return `count` payments to intermediaries and their onward transfers. 20% pass a second intermediary."""
        rng, payees = self.rng, self.sample_accounts(self.intermediaries, count)
        payers = np.where(rng.random(count) < 0.5, self.friends[payees, 0], self.sample_accounts(self.customers, count))
        hops = [self.sample_transfers(payers, payees, 300 * self.amount_scale[payees], 1.0)]
        next_intermediary = rng.choice(self.intermediaries, len(self.activity))  # by account
        for extra_hop_probability in (0.2, 0.0):
            _, payers, amount, time = hops[-1].select_rows(np.isin(hops[-1].target, self.intermediaries))
            payees = self.sample_payees(payers, self.suppliers, self.customers, 0.2)
            payees = np.where(rng.random(len(payers)) < extra_hop_probability, next_intermediary[payers], payees)
            amount_ratios = rng.uniform(0.93, 1, len(payers))
            delays = rng.exponential(10 * SECONDS_PER_HOUR, len(payers))
            hops.append(Transfers(payers, payees, amount * amount_ratios, time + delays))
        return concatenate_transfers(*hops)

    def sample_exchange_trades(self) -> Transfers:
        """Return a deposit from each customer of the exchange, and a withdrawal to half of them."""
        depositors = self.rng.choice(self.customers, self.exchange_customer_count, replace=False)
        hub, withdrawing = self.exchange.repeat(len(depositors)), slice(len(depositors) // 2)
        source, target = np.r_[depositors, hub[withdrawing]], np.r_[hub, depositors[withdrawing]]
        return self.sample_transfers(source, target, 400.0, 1.3)

    def build_account_table(self, ids: pl.Series) -> pl.DataFrame:
        """Return the account, type and random name by account index. `ids` has the ID of each account index."""
        type_codes = np.zeros(len(ids), int)
        type_codes[self.merchants], type_codes[self.businesses], type_codes[self.exchange] = 1, 2, 3
        types = pl.Series("type", ["customer", "merchant", "business", "exchange"]).gather(type_codes)
        prefixes, merchant_suffixes, business_suffixes = (
            pl.Series(words).gather(self.rng.integers(len(words), size=len(ids))) for words in _NAME_WORDS
        )
        suffixes = {"merchant": merchant_suffixes, "business": business_suffixes, "exchange": pl.lit("Exchange")}
        names = pl.coalesce(pl.when(types == key).then(prefixes + " " + suffix) for key, suffix in suffixes.items())
        return pl.DataFrame([ids.alias("account"), types]).with_columns(name=names)


def concatenate_transfers(*batches: Transfers) -> Transfers:
    return Transfers(*map(np.concatenate, zip(*batches, strict=True)))
