"""Plants money-laundering schemes in any table of transfers.

Amounts are sampled from the host's own and kept within its range, and times have its resolution and daily profile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR, InputError
from oddgraph.evaluation.planting import HostClock, PlantedCase, merge_rows, sample_log_uniform, validate_typologies

MAX_SCHEME_ACCOUNTS = 12
_MAX_REPEATED_ROWS = 60  # no further round starts if the scheme would exceed this row count


class SchemeStyle(NamedTuple):
    """The distribution of planted schemes. Each range is sampled uniformly, unless its comment says otherwise."""

    time_scale_range: tuple[float, float] | None = None  # seconds, log-uniform; None depends on the host's resolution
    delay_range: tuple[float, float] = (0.1, 2.0)  # of each hop, as a multiple of the scheme's time scale
    amount_ratio_range: tuple[float, float] = (0.9, 1.0)  # outgoing amount / incoming amount, at each hop
    amount_quantile_range: tuple[float, float] = (0.7, 0.995)  # of the typical payment, among the host's amounts
    log_amount_sigma: float = 0.3  # between the payments of a fan
    split_probability: float = 0.4  # that a scheme pays its hops in up to four parts; 0 also disables the amount limit
    round_counts: tuple[int, ...] = (1, 1, 1, 2, 3, 6)  # repetitions on the same accounts; one entry is sampled
    pooled_hop_probability: float = 0.5  # that a fan-in forwards its total, or that a fan-out first receives it


VARIED_STYLE = SchemeStyle()
ONE_TO_ONE_STYLE = SchemeStyle(
    time_scale_range=(3 * SECONDS_PER_HOUR, 2 * SECONDS_PER_DAY),
    amount_quantile_range=(0.8, 0.99),
    log_amount_sigma=0.25,
    split_probability=0,
    round_counts=(1,),
    pooled_hop_probability=1,
)


@dataclass(frozen=True, eq=False)
class Scheme:
    """The transfers of one scheme, before they are merged into the host."""

    typology: str
    accounts: tuple[str, ...]  # the hub or the origin comes first; the cash account is not listed
    transfers: pl.DataFrame  # source, target, amount, time
    has_background_traffic: bool


class _SchemeBuilder:
    """Samples the parameters of one scheme, and accumulates its rows. Each `add_<typology>` method adds one round.

    Attributes:
        rows: The (source, target, amount, offset in seconds) of each transfer.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        style: SchemeStyle,
        sorted_amounts: np.ndarray,
        clock: HostClock,
        cash_account: str | None,
    ) -> None:
        self.rng, self.style, self.cash_account = rng, style, cash_account
        self.rows: list[tuple[str, str, float, float]] = []
        is_daily = clock.resolution_seconds >= SECONDS_PER_DAY
        default_range = (SECONDS_PER_DAY / 2, 3 * SECONDS_PER_DAY) if is_daily else (1_800, 2 * SECONDS_PER_DAY)
        self.time_scale = sample_log_uniform(rng, *(style.time_scale_range or default_range))
        self.min_amount, self.max_amount = sorted_amounts[0], sorted_amounts[-1]
        self.amount = sorted_amounts[int(rng.uniform(*style.amount_quantile_range) * (len(sorted_amounts) - 1))]
        self.threshold = choose_threshold(sorted_amounts)
        self.max_part_count = 4 if rng.random() < style.split_probability else 1
        self.has_pooled_hop = rng.random() < style.pooled_hop_probability

    def sample_delay(self) -> float:
        return self.rng.uniform(*self.style.delay_range) * self.time_scale

    def sample_amount(self) -> float:
        """Return an amount near the scheme's typical payment, reflected at the host's maximum amount."""
        amount = self.amount * self.rng.lognormal(0, self.style.log_amount_sigma)
        return float(max(min(amount, self.max_amount**2 / amount), self.min_amount))

    def deduct_fee(self, amount: float) -> float:
        return amount * self.rng.uniform(*self.style.amount_ratio_range)

    def add_payment(self, source: str, target: str, amount: float, time: float) -> float:
        """Add a payment at `time`, in one or more parts within the host's range, and return the time of the last."""
        part_count = int(self.rng.integers(1, self.max_part_count + 1))
        weights = self.rng.uniform(0.3, 1, part_count)
        parts = amount * weights / weights.sum()
        if parts.min() < self.min_amount:
            parts = np.array([amount])
        if self.style.split_probability and parts.max() > self.max_amount:
            weights = self.rng.uniform(0.8, 1, int(np.ceil(amount / (0.8 * self.max_amount))))
            parts = amount * weights / weights.sum()
        times = time + np.r_[0, np.sort(self.rng.uniform(0, self.time_scale / 2, len(parts) - 1))]
        self.rows += [(source, target, part, part_time) for part, part_time in zip(parts, times, strict=True)]
        return float(times[-1])

    def add_collection(self, payers: Sequence[str], hub: str, time: float) -> tuple[float, float]:
        """Add a payment from each of `payers` to `hub`, and return their total and the last time."""
        amounts = [self.sample_amount() for _ in payers]
        return sum(amounts), max(
            self.add_payment(payer, hub, amount, time + self.sample_delay())
            for payer, amount in zip(payers, amounts, strict=True)
        )

    def add_distribution(self, hub: str, payees: Sequence[str], total: float, time: float) -> np.ndarray:
        """Divide `total` among `payees`, and return a (payee count, 2) array of each one's amount and last time."""
        weights = np.array([self.sample_amount() for _ in payees])
        shares = zip(payees, total * weights / weights.sum(), strict=True)
        return np.array(
            [(amount, self.add_payment(hub, payee, amount, time + self.sample_delay())) for payee, amount in shares]
        )

    def add_chain(self, members: list[str], time: float) -> None:
        amount = self.amount * self.rng.uniform(0.9, 1)
        for source, target in pairwise(members):
            time = self.add_payment(source, target, amount, time) + self.sample_delay()
            amount = self.deduct_fee(amount)

    def add_cycle(self, members: list[str], time: float) -> None:
        self.add_chain([*members, members[0]], time)

    def add_fan_in(self, members: list[str], time: float) -> None:
        total, time = self.add_collection(members[1 : -1 if self.has_pooled_hop else None], members[0], time)
        if self.has_pooled_hop:
            self.add_payment(members[0], members[-1], self.deduct_fee(total), time + self.sample_delay())

    def add_fan_out(self, members: list[str], time: float) -> None:
        payees = members[1 : -1 if self.has_pooled_hop else None]
        total = sum(self.sample_amount() for _ in payees)
        if self.has_pooled_hop:
            time = self.add_payment(members[-1], members[0], total, time)
        self.add_distribution(members[0], payees, self.deduct_fee(total), time)

    def add_scatter_gather(self, members: list[str], time: float) -> None:
        for intermediary in members[1:-1]:
            amount = self.sample_amount()
            arrival_time = self.add_payment(members[0], intermediary, amount, time + self.sample_delay())
            self.add_payment(intermediary, members[-1], self.deduct_fee(amount), arrival_time + self.sample_delay())

    def add_gather_scatter(self, members: list[str], time: float) -> None:
        middle = (len(members) + 1) // 2
        total, time = self.add_collection(members[1:middle], members[0], time)
        self.add_distribution(members[0], members[middle:], self.deduct_fee(total), time)

    def add_layered(self, members: list[str], time: float) -> None:
        """Pass money through three or four layers. Each account pools its input and pays two or more of the next."""
        layer_count = 3 if len(members) < 10 else 4
        layers = [members[index::layer_count] for index in range(layer_count)]
        balances = {account: sum(self.sample_amount() for _ in layers[1]) for account in layers[0]}
        ready_times = dict.fromkeys(members, time)
        for payers, next_layer in pairwise(layers):
            for index, payer in enumerate(payers):
                payee_count = int(self.rng.integers(2, len(next_layer) + 1))
                payees = np.roll(next_layer, -index)[:payee_count].tolist()
                receipts = self.add_distribution(payer, payees, self.deduct_fee(balances[payer]), ready_times[payer])
                for payee, (amount, arrival_time) in zip(payees, receipts, strict=True):
                    balances[payee] = balances.get(payee, 0) + amount
                    ready_times[payee] = max(ready_times[payee], arrival_time)

    def add_pass_through(self, members: list[str], time: float) -> None:
        """Forward five to twelve payments through `members[0]`, each much sooner than the next one arrives."""
        payees, payers = members[1 : 1 + len(members) // 3], members[1 + len(members) // 3 :]
        for index in range(max(len(payers), int(self.rng.integers(5, 13)))):
            amount = self.sample_amount()
            self.rows.append((payers[index % len(payers)], members[0], amount, time))
            time += self.sample_delay() / 8
            time = self.add_payment(members[0], payees[index % len(payees)], self.deduct_fee(amount), time)
            time += self.rng.uniform(0.5, 3) * max(self.time_scale, SECONDS_PER_DAY)

    def add_round_trip(self, members: list[str], time: float) -> None:
        for _ in range(self.rng.integers(3, 13)):
            amount = self.amount * self.rng.uniform(0.95, 1)
            time = self.add_payment(members[0], members[1], amount, time) + self.sample_delay()
            returned_amount = (amount + self.deduct_fee(amount)) / 2
            time = self.add_payment(members[1], members[0], returned_amount, time) + self.sample_delay()

    def add_structuring(self, members: list[str], time: float) -> None:
        """Deposit amounts just below the threshold, as cash if the host has a cash account, and wire the total."""
        depositors = [self.cash_account] if self.cash_account else members[2:]
        amounts = self.threshold * self.rng.uniform(self.rng.uniform(0.8, 0.95), 0.995, self.rng.integers(6, 17))
        if self.rng.random() < 0.5:
            amounts -= amounts % (self.threshold / 200)
        for index, amount in enumerate(amounts):
            time += self.rng.uniform(0.1, 2) * max(self.time_scale, SECONDS_PER_DAY / 4)
            self.rows.append((depositors[index % len(depositors)], members[0], amount, time))
        if self.has_pooled_hop:
            self.add_payment(members[0], members[1], self.deduct_fee(amounts.sum()), time + self.sample_delay())

    def add_shared_identifier(self, members: list[str], time: float) -> None:
        """Add unordered payments within a group. The caller gives the group's accounts a common identifier."""
        for index, payer in enumerate(members):
            for offset in self.rng.integers(1, len(members), self.rng.integers(1, 4)):
                payee = members[(index + offset) % len(members)]
                self.add_payment(payer, payee, self.sample_amount(), time + 5 * self.sample_delay())


class _Typology(NamedTuple):
    add_round: Callable[[_SchemeBuilder, list[str], float], None]
    min_accounts: int
    max_accounts: int
    has_rounds: bool = True  # False if one call of `add_round` already repeats the behaviour


_TYPOLOGIES = {
    "cycle": _Typology(_SchemeBuilder.add_cycle, 3, 6),
    "fan-in": _Typology(_SchemeBuilder.add_fan_in, 6, MAX_SCHEME_ACCOUNTS),
    "scatter-gather": _Typology(_SchemeBuilder.add_scatter_gather, 6, MAX_SCHEME_ACCOUNTS),
    "structuring": _Typology(_SchemeBuilder.add_structuring, 3, 6, has_rounds=False),
    "chain": _Typology(_SchemeBuilder.add_chain, 5, 7),
    "pass-through": _Typology(_SchemeBuilder.add_pass_through, 4, 10, has_rounds=False),
    "fan-out": _Typology(_SchemeBuilder.add_fan_out, 6, MAX_SCHEME_ACCOUNTS),
    "gather-scatter": _Typology(_SchemeBuilder.add_gather_scatter, 7, MAX_SCHEME_ACCOUNTS),
    "layered": _Typology(_SchemeBuilder.add_layered, 7, MAX_SCHEME_ACCOUNTS),
    "round-trip": _Typology(_SchemeBuilder.add_round_trip, 2, 2, has_rounds=False),
    "shared-identifier": _Typology(_SchemeBuilder.add_shared_identifier, 4, 9, has_rounds=False),
}
MONEY_TYPOLOGIES = tuple(_TYPOLOGIES)


def choose_threshold(amounts: np.ndarray) -> float:
    """Return the largest number of the form 10^k or 5 * 10^k that does not exceed the 99.8th percentile."""
    limit = np.quantile(amounts, 0.998)
    power = 10 ** np.floor(np.log10(limit))
    return float(5 * power if 5 * power <= limit else power)


def sample_schemes(
    host: pl.DataFrame,
    typologies: Sequence[str],
    rng: np.random.Generator,
    *,
    host_accounts: Sequence[str],
    new_accounts: Sequence[str] = (),
    counterparties: Sequence[str] = (),
    cash_account: str | None = None,
    style: SchemeStyle = VARIED_STYLE,
) -> list[Scheme]:
    """Return one scheme for each of `typologies`, on disjoint sets of accounts.

    Args:
        host: The columns source, target, amount and time. `HostClock` lists the data types of time.
        typologies: Names from `MONEY_TYPOLOGIES`.
        rng: The source of all randomness.
        host_accounts: IDs of accounts with ordinary traffic.
        new_accounts: IDs that have no rows in `host`. If given, every second scheme uses them.
        counterparties: If given, only the first account of each scheme is from the two lists above, and the others
            are from this one, as in the statements of one bank.
        cash_account: The source of structured deposits. By default, several accounts make them.
        style: The distribution of delays, fees, amounts, splits and rounds.
    """
    if not typologies:
        return []
    validate_typologies(typologies, MONEY_TYPOLOGIES)
    clock, amounts = HostClock(host["time"]), host["amount"].filter(host["amount"] > 0).sort().to_numpy()
    decimals = 0 if np.mean(amounts % 1 == 0) > 0.5 else 2
    host_pool, new_pool, counterparty_pool = (
        [ids[index] for index in rng.permutation(len(ids)).tolist()]
        for ids in (host_accounts, new_accounts, counterparties)
    )
    schemes = []
    for index, name in enumerate(typologies):
        typology, has_background_traffic = _TYPOLOGIES[name], index % 2 == 0 or not new_accounts
        pool = host_pool if has_background_traffic else new_pool
        size = int(rng.integers(typology.min_accounts, typology.max_accounts + 1))
        members = _pop_accounts(pool, 1) + _pop_accounts(counterparty_pool if counterparties else pool, size - 1)
        builder = _SchemeBuilder(rng, style, amounts, clock, cash_account)
        _add_rounds(builder, typology, members)
        source, target, amount, offsets = zip(*builder.rows, strict=True)
        columns = {
            "source": source,
            "target": target,
            "amount": np.maximum(np.round(amount, decimals), 10.0**-decimals),
            "time": clock.sample_times(np.array(offsets, float), rng, follows_profile=True),
        }
        accounts = tuple(member for member in members if member in source + target)
        schemes.append(Scheme(name, accounts, pl.DataFrame(columns), has_background_traffic))
    return schemes


def merge_schemes(
    host: pl.DataFrame, schemes: Sequence[Scheme], rng: np.random.Generator
) -> tuple[pl.DataFrame, tuple[PlantedCase, ...]]:
    """Return the rows of `host` and of `schemes`, which have the same columns, sorted by time, and the ground truth."""
    table, case_rows = merge_rows(host, [scheme.transfers for scheme in schemes], "time", rng)
    return table, tuple(
        PlantedCase(scheme.typology, scheme.accounts, rows, scheme.has_background_traffic)
        for scheme, rows in zip(schemes, case_rows, strict=True)
    )


def _pop_accounts(pool: list[str], count: int) -> list[str]:
    if len(pool) < count:
        raise InputError("There are too few accounts with suitable traffic for the number of planted cases.")
    return [pool.pop() for _ in range(count)]


def _add_rounds(builder: _SchemeBuilder, typology: _Typology, members: list[str]) -> None:
    round_count = builder.rng.choice(builder.style.round_counts) if typology.has_rounds else 1
    time = 0.0
    for round_number in range(1, round_count + 1):
        typology.add_round(builder, members, time)
        time = max(row[3] for row in builder.rows) + builder.sample_delay()
        is_count_fixed = len(builder.style.round_counts) == 1
        if not is_count_fixed and len(builder.rows) * (round_number + 1) > _MAX_REPEATED_ROWS * round_number:
            break
