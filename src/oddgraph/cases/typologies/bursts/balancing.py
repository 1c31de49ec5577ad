"""Finds the *balancing* transfers of a burst: those that forward the sum of incoming rows, or funded outgoing ones.

A candidate is one row on the account's other side, or the nearest rows with one partner or with two. With the cut
c = ln(amount in / amount out) and the delay t on the clock, its likelihood ratio is

    g(c) * h(t) / (the account's ordinary rows for each unit of clock and log amount)

where g and h are `compute_cut_density` and `compute_delay_density`. A scheme has such transfers with probability 1/2.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddgraph._core.gap_density import compute_truncated_gap_density
from oddgraph.cases.scheme import Scope
from oddgraph.cases.typologies.bursts.sides import Side, get_window

_MIN_CUT, _MAX_CUT, _CUT_SCALE = -0.05, 0.55, 0.05  # in log amounts
_MIN_DELAY_SCALE, _MAX_DELAY = 0.005, 0.1  # on the clock; both grow with the burst's width
_MIN_PART_SHARE = 0.01  # of the sum, for a part of a split transfer
_MAX_PARTNER_COUNT = 2  # more make a second fan
_MAX_PART_COUNT = 100  # the nearest rows that can be parts
_SIMILAR_AMOUNT_RADIUS = 0.35  # in log amounts
_MIN_REPORTED_RATIO = 3.0  # a weaker candidate is not part of the case


class Balance(NamedTuple):
    log_ratio: float
    rounds: tuple[np.ndarray, ...]  # the ascending balancing rows of each round that has any

    def build_claim(self, side: Side, leg: str) -> tuple[dict[str, tuple[Scope, ...]], str]:
        """Return the further legs and template of a scheme whose burst on `side` is named `leg`. Both may be empty."""
        opposite = side.opposite
        scopes = tuple(
            opposite.build_scope(rows[opposite.partner[rows] == partner], is_amount_bounded=False, partner=partner)
            for rows in self.rounds
            for partner in dict.fromkeys(opposite.partner[rows].tolist())
        )
        if not scopes:
            return {}, ""
        if side.is_incoming:
            share = f"{{onward.share_of[{leg}]}}"
            return {"onward": scopes}, f" It sent {{onward.total}}{share} on to {{onward.targets}} {{onward.period}}."
        return {"funding": scopes}, " It was funded with {funding.total} from {funding.sources} {funding.period}."


NO_BALANCE = Balance(0.0, ())


def compute_cut_density(cuts: np.ndarray) -> np.ndarray:
    """Return the density of ln(amount in / amount out) in a scheme. Small cuts are the most probable."""
    return compute_truncated_gap_density(cuts, _CUT_SCALE, _MIN_CUT, _MAX_CUT)


def compute_delay_density(delays: np.ndarray, width: float) -> np.ndarray:
    """Return the density of the delay between a burst of `width` and its balancing transfer, both on the clock."""
    # A negative delay is within the burst.
    return compute_truncated_gap_density(delays, _MIN_DELAY_SCALE + width / 2, -width, _MAX_DELAY + width)


def find_balance(side: Side, rounds: Sequence[np.ndarray]) -> Balance:
    """Return the balancing transfers of one account's `rounds`, each of which is an ascending array of rows."""
    ledger = side.ledger
    rows = side.opposite.index.get_rows(side.account[rounds[0][0]])
    rows = rows[(ledger.amount_density[rows] > 0) & (ledger.currency[rows] == ledger.currency[rounds[0][0]])]
    candidates = []
    for burst in rounds:
        ratio, balancing_rows = _find_best_candidate(side, burst, rows)
        candidates.append((ratio, balancing_rows))
        if ratio >= _MIN_REPORTED_RATIO:
            rows = rows[~np.isin(rows, balancing_rows)]
    # A further round adds evidence if it keeps to the partners of the best ones, and never counts against the scheme.
    log_ratio, found, partners = 0.0, [], set[int]()
    for index, (ratio, balancing_rows) in enumerate(sorted(candidates, key=lambda candidate: -candidate[0])):
        all_partners = partners.union(side.opposite.partner[balancing_rows].tolist())
        is_reported = ratio >= _MIN_REPORTED_RATIO and len(all_partners) <= _MAX_PARTNER_COUNT
        if is_reported or index == 0:
            log_ratio += math.log((1 + ratio) / 2)
        if is_reported:
            found.append(balancing_rows)
            partners = all_partners
    return Balance(log_ratio, tuple(found))


def _find_best_candidate(side: Side, burst: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the likelihood ratio and the ascending rows of the best candidate among `rows`, on the other side."""
    ledger, sign = side.ledger, 1 if side.is_incoming else -1
    total = float(np.nansum(ledger.amount[burst[ledger.currency[burst] == ledger.currency[burst[0]]]]))
    if not 0 < total < math.inf or not len(rows):
        return 0.0, rows[:0]
    window, amounts = get_window(ledger, burst), ledger.amount[rows]
    delays = sign * (ledger.clock[rows] - (window.end if side.is_incoming else window.start))
    delay_densities = compute_delay_density(delays, window.width)
    is_part = (delay_densities > 0) & (amounts >= _MIN_PART_SHARE * total) & (amounts <= total * math.exp(_MAX_CUT))
    if not len(parts := np.flatnonzero(is_part)[::sign][:_MAX_PART_COUNT]):
        return 0.0, rows[:0]
    partners = side.opposite.partner[rows]
    selections = _list_selections(partners[parts])
    sums, part_counts = selections @ amounts[parts], selections.sum(axis=1)
    nearest_parts = parts[selections.argmax(axis=1)]
    is_similar = np.abs(np.log(amounts / total)) < _SIMILAR_AMOUNT_RADIUS
    rates = (is_similar.sum() - (selections & is_similar[parts]).sum(axis=1)) / (2 * _SIMILAR_AMOUNT_RADIUS)
    # A sum of several parts is about that many times rarer than one part.
    rates += (len(rows) - part_counts + 1) * ledger.amount_density[rows[nearest_parts]] / part_counts
    ratios = compute_cut_density(sign * np.log(total / sums)) * delay_densities[nearest_parts] / rates
    return float(ratios.max()), np.sort(rows[parts[selections[ratios.argmax()]]])


def _list_selections(partners: np.ndarray) -> np.ndarray:
    """Return a boolean matrix with a row for each candidate, and a column for each part, given their `partners`."""
    is_prefix = np.tri(len(partners), dtype=bool)
    is_first = (partners[:, None] == list(dict.fromkeys(partners.tolist()))[:_MAX_PARTNER_COUNT]).any(axis=1)
    by_partner = is_prefix & (partners[:, None] == partners)
    return np.vstack([np.eye(len(partners), dtype=bool), by_partner, (is_prefix & is_first)[is_first]])
