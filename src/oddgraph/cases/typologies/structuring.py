"""`structuring`: one account's deposits or payments that stay just below a reporting threshold.

For each threshold T, an account's *group* is its rows on one side with amounts near T. Those in a *band* just below T
can form bursts, as in `bursts.windows`, and the others count against them. Each distinct amount in the band adds
ln(1 / p), where p is the probability that an ordinary amount near T is in the band. A repeated amount adds nothing,
since a price or a rent repeats too.

    evidence = ln(prior of T and the band * burst Bayes factor) + repeated pair + balancing transfer - ln(2 * accounts)
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates, TypologySearch, find_missing_amounts
from oddgraph.cases.typologies.bursts.balancing import Balance, find_balance
from oddgraph.cases.typologies.bursts.routines import (
    Profiles,
    compute_habit_log_ratios,
    compute_repeat_log_ratio,
    estimate_discount,
    rescale_overdispersed,
    sample_null_without_deviations,
)
from oddgraph.cases.typologies.bursts.schedules import find_scheduled_rows
from oddgraph.cases.typologies.bursts.sides import Side
from oddgraph.cases.typologies.bursts.windows import MIN_BURST_SIZE, Items, find_bursts
from oddgraph.options.scan import ScanOptions

# The prior of a round number within its decade, by its leading digits.
_ROUND_NUMBER_PRIORS = {1: 0.4, 1.5: 0.08, 2: 0.1, 2.5: 0.05, 3: 0.1, 4: 0.04, 5: 0.15, 6: 0.04, 8: 0.04}
_DECADE_COUNT = 2  # above the median amount, in which a threshold is expected
_BAND_STARTS = (0.9, 0.8)  # as fractions of the threshold
_MIN_LOOSE_LOG_PRIOR = math.log(0.1)  # a given threshold and a power of ten exceed it
_NEAR_RANGE = (0.55, 1.5)  # likewise; its logarithms are 1 apart
_ORDINARY_CONCENTRATION = 1.6  # one account's amounts, with a log deviation of 0.25, against uniform in `_NEAR_RANGE`
_MAX_BATCH_GAP, _MIN_BATCH_RATIO = 0.002, 0.1  # on the clock; as a fraction of the threshold
_MIN_WIDTH = 0.03  # on the clock: structuring is spread over days, so a shorter burst is no further evidence
_MAX_PROFILE_SIZE = 8  # further rows of one scheme do not make its kind more common
_MIN_EXPANDED_EVIDENCE, _MAX_EXPANDED_COUNT = -8.0, 200  # the count is for each threshold, band and side


class _Burst(NamedTuple):
    evidence: float
    side: Side
    threshold: float
    rows: np.ndarray  # ascending: the account's rows in the band, from the first round to the last
    rounds: list[np.ndarray]


def find_structuring_candidates(ledger: Ledger, options: ScanOptions) -> Candidates:
    """Return the best candidate of each account and side, below `options.threshold` or else any round number."""
    rows = np.flatnonzero((ledger.amount_density > 0) & ~find_scheduled_rows(ledger))
    habit_log_ratios = np.zeros(len(ledger))
    habit_log_ratios[rows] = compute_habit_log_ratios(ledger, rows)
    sides = [(side, _find_batch_amounts(side)) for side in (Side(ledger, True), Side(ledger, False))]
    best: dict[tuple[int, bool], _Burst] = {}
    for threshold, log_prior, near_rows in _iterate_thresholds(ledger, rows, options.threshold):
        for side, batch_amounts in sides:
            for burst in _iterate_bursts(side, near_rows, threshold, log_prior, habit_log_ratios, batch_amounts):
                # Amounts that stay far below a number that is less probable than this are not about that number.
                if log_prior < _MIN_LOOSE_LOG_PRIOR and ledger.amount[burst.rows].max() < max(_BAND_STARTS) * threshold:
                    continue
                key = int(side.account[burst.rows[0]]), side.is_incoming
                best[key] = max(best.get(key, burst), burst, key=lambda item: item.evidence)
    bursts = list(best.values())
    balances = [_find_best_balance(burst) for burst in bursts]
    evidence = np.array([burst.evidence + balance.log_ratio for burst, balance in zip(bursts, balances, strict=True)])
    has_repeats = np.array([len(np.unique(ledger.pair[burst.rows])) < len(burst.rows) for burst in bursts])
    evidence += has_repeats * compute_repeat_log_ratio(ledger)
    profiles = Profiles(
        np.array([np.ptp(ledger.clock[burst.rows]) for burst in bursts]),
        np.array([burst.threshold for burst in bursts]),
        np.array([min(len(burst.rows), _MAX_PROFILE_SIZE) for burst in bursts]),
        np.zeros(len(bursts), bool),
    )
    # Payments between two accounts are a burst of both, so a burst has its peers on its own side only.
    is_incoming = np.array([burst.side.is_incoming for burst in bursts], bool)
    for mask in (is_incoming, ~is_incoming):
        evidence[mask] = estimate_discount(ledger, evidence[mask], profiles.select_bursts(mask)).discount_evidence(
            evidence[mask]
        )
    return Candidates(
        rescale_overdispersed(ledger, evidence), lambda index: _build_scheme(bursts[index], balances[index])
    )


def _find_batch_amounts(side: Side) -> np.ndarray:
    """Return, for each row, the amounts of its account's previous and next row if they are simultaneous, or NaN.

    A row next to a substantial amount outside the band is part of a mixed batch, such as a payroll run.
    """
    ledger, rows = side.ledger, side.index.rows
    is_batch = (np.diff(side.account[rows]) == 0) & (np.diff(ledger.clock[rows]) <= _MAX_BATCH_GAP)
    earlier, later, amounts = rows[:-1][is_batch], rows[1:][is_batch], np.full((len(ledger), 2), np.nan)
    amounts[later, 0], amounts[earlier, 1] = ledger.amount[earlier], ledger.amount[later]
    return amounts


def _iterate_thresholds(
    ledger: Ledger, rows: np.ndarray, given_threshold: float | None
) -> Iterator[tuple[float, float, np.ndarray]]:
    """Yield each threshold of each currency, its log prior, and the ascending `rows` with amounts near it."""
    table = pl.DataFrame({"row": rows, "currency": ledger.currency[rows], "amount": ledger.amount[rows]})
    for part in table.sort("currency", "amount").partition_by("currency"):
        sorted_rows, amounts = part["row"].to_numpy(), part["amount"].to_numpy()
        priors = _list_round_numbers(amounts) if given_threshold is None else {float(given_threshold): 1.0}
        for threshold, prior in priors.items():
            start, stop = np.searchsorted(amounts, np.multiply(_NEAR_RANGE, threshold))
            if np.ptp(np.searchsorted(amounts, (min(_BAND_STARTS) * threshold, threshold))) >= MIN_BURST_SIZE:
                yield threshold, math.log(prior), np.sort(sorted_rows[start:stop])


def _list_round_numbers(sorted_amounts: np.ndarray) -> dict[float, float]:
    """Return the prior of each round number above the median of `sorted_amounts` that they come near."""
    median = sorted_amounts[len(sorted_amounts) // 2]
    exponents = range(math.floor(math.log10(median)), math.floor(math.log10(sorted_amounts[-1])) + 2)
    priors = {
        float(f"{digits}e{power}"): prior for power in exponents for digits, prior in _ROUND_NUMBER_PRIORS.items()
    }
    return {threshold: prior / _DECADE_COUNT for threshold, prior in priors.items() if threshold > median}


def _iterate_bursts(
    side: Side,
    near_rows: np.ndarray,
    threshold: float,
    log_prior: float,
    habit_log_ratios: np.ndarray,
    batch_amounts: np.ndarray,
) -> Iterator[_Burst]:
    """Yield the strong bursts in each band below `threshold`, unless most nearby amounts of their period miss it."""
    ledger, amounts = side.ledger, side.ledger.amount[near_rows]
    group = encode_keys(side.account[near_rows])
    sizes, account_count = np.bincount(group), ledger.pairs.active_node_count
    for band_start in _BAND_STARTS:
        is_in_band = (amounts >= band_start * threshold) & (amounts < threshold)
        band_counts = np.bincount(group[is_in_band], minlength=len(sizes))
        shares = band_counts / sizes  # each account counts once in p, so that a scheme does not raise it
        probability = max(-_ORDINARY_CONCENTRATION * math.log(band_start), shares.sum() / (len(sizes) + 30))
        is_item = is_in_band & (band_counts >= MIN_BURST_SIZE)[group]
        ratios = batch_amounts[near_rows[is_item]] / threshold
        is_item[is_item] = ~((ratios >= 1) | ((ratios < min(_BAND_STARTS)) & (ratios >= _MIN_BATCH_RATIO))).any(axis=1)
        if not len(rows := near_rows[is_item]):
            continue
        is_distinct = pl.DataFrame([group[is_item], amounts[is_item]]).to_struct().is_first_distinct().to_numpy()
        weights = is_distinct * -math.log(probability) + np.minimum(
            habit_log_ratios[rows], np.where(is_distinct, np.inf, 0)
        )
        items = Items(group[is_item], ledger.clock[rows], ledger.resolution[rows], weights)
        bursts = find_bursts(items, sizes, np.zeros(len(sizes), np.int64), account_count, _MIN_WIDTH)
        evidence = bursts.log_ratio + log_prior - math.log(2 * len(_BAND_STARTS) * account_count)
        strong = np.flatnonzero(evidence > _MIN_EXPANDED_EVIDENCE)
        for index in strong[np.argsort(-evidence[strong], kind="stable")[:_MAX_EXPANDED_COUNT]].tolist():
            rounds = sorted((rows[members] for members in bursts.get_rounds(index)), key=lambda members: members[0])
            if len(scheme_rows := _select_scheme_rows(side, rounds, threshold)):
                yield _Burst(float(evidence[index]), side, threshold, scheme_rows, rounds)


def _select_scheme_rows(side: Side, rounds: list[np.ndarray], threshold: float) -> np.ndarray:
    """Return the account's rows in the widest band that are near `rounds` in time.

    Returns no row if, during the rounds, fewer than half of its amounts near `threshold` are in that band, or if
    the rounds are a single batch of payments to several accounts, which is a fan or a payroll run.
    """
    ledger, first, last = side.ledger, rounds[0][0], rounds[-1][-1]
    rows = side.index.get_rows(side.account[first])
    rows = rows[ledger.currency[rows] == ledger.currency[first]]
    ratios, times = ledger.amount[rows] / threshold, ledger.time[rows]
    is_in_band = (ratios >= min(_BAND_STARTS)) & (ratios < 1)
    bounds = ledger.time[[members[0] for members in rounds]], ledger.time[[members[-1] for members in rounds]]
    is_during = np.searchsorted(bounds[0], times, "right") > np.searchsorted(bounds[1], times, "left")
    is_near = (ratios >= _NEAR_RANGE[0]) & (ratios < _NEAR_RANGE[1])
    if 2 * np.count_nonzero(is_during & is_in_band) < np.count_nonzero(is_during & is_near):
        return rows[:0]
    is_batch = ledger.clock[last] - ledger.clock[first] <= _MAX_BATCH_GAP and not side.is_incoming
    if is_batch and len(np.unique(side.partner[rounds[0]])) >= MIN_BURST_SIZE:
        return rows[:0]
    margin = ledger.time[last] - ledger.time[first]
    return rows[is_in_band & (times >= ledger.time[first] - margin) & (times <= ledger.time[last] + margin)]


def _find_best_balance(burst: _Burst) -> Balance:
    """Return the transfers that balance the whole scheme, or each of its rounds if those are the stronger evidence."""
    balances = find_balance(burst.side, [burst.rows]), find_balance(burst.side, burst.rounds)
    return max(balances, key=lambda balance: balance.log_ratio)


def _build_scheme(burst: _Burst, balance: Balance) -> Scheme:
    side = burst.side
    action = (
        "received {parts.total} from {parts.sources}" if side.is_incoming else "sent {parts.total} to {parts.targets}"
    )
    limit = f"{burst.threshold:,.10f}".rstrip("0").removesuffix(".")
    template = (
        f"{{nodes[0]}} {action} {{parts.period}}, in {{parts.rows}} of {{parts.amounts}}, each just below {limit}."
    )
    legs, balance_template = balance.build_claim(side, "parts")
    return Scheme(
        "structuring",
        {int(side.account[burst.rows[0]]): "collector" if side.is_incoming else "distributor"},
        {"parts": (side.build_scope(burst.rows, is_amount_bounded=True),)} | legs,
        template + balance_template,
        refines=("fan-in", "fan-out"),
    )


STRUCTURING_SEARCH = TypologySearch(
    ("structuring",), find_structuring_candidates, find_missing_amounts, sample_null_without_deviations
)
