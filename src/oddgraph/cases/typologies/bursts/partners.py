"""Finds bursts of new partners: the core of a fan.

Each pair is represented by its *lead row*: the first, unless a later one has a far rarer amount. So later rounds and
the parts of a split payment do not change what is searched, and cannot weaken it. Scheduled rows and popular partners
are left out. An account's lead rows are searched once whatever their amounts, and once in each *band* of
similar amounts, and its Bayes factor is the mean over those searches.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import MIN_RESOLUTION, Ledger
from oddgraph.cases.typologies.bursts.routines import (
    Profiles,
    compute_habit_log_ratios,
    compute_popularity_log_ratios,
    find_popular_nodes,
)
from oddgraph.cases.typologies.bursts.schedules import find_recent_rows, find_scheduled_rows
from oddgraph.cases.typologies.bursts.sides import Side
from oddgraph.cases.typologies.bursts.windows import MIN_BURST_SIZE, Bursts, Items, find_bursts

_MAX_LEAD_DENSITY_RATIO = 20  # of the lead row's amount to the pair's rarest
_EXCLUSIVE_PROBABILITY, _MIN_EXCLUSIVE_SHARE = 0.3, 0.75  # that a scheme uses such partners; their share
_BANDINGS = ((math.inf, 0.0), *((width, shift) for width in (0.4, 1.2, 2.4) for shift in (0.0, 0.5)))  # in log amounts


class Leads(NamedTuple):
    rows: np.ndarray  # ascending
    weight: np.ndarray  # the log likelihood ratio that each row is in a scheme, apart from its time
    frequency_cost: np.ndarray  # what `weight` lost because the pair is frequent, and so was likely to be seen early


@dataclass(frozen=True, eq=False)
class PartnerBursts:
    """The best burst of each account that has one. The arrays have an entry for each such account."""

    side: Side
    accounts: np.ndarray
    log_ratio: np.ndarray
    profiles: Profiles  # the duration and amount of the first round, and the partners in all rounds
    _rows: np.ndarray
    _searches: list[Bursts]
    _origins: np.ndarray  # (account count, 2): an index into `_searches`, and a group of that search

    def get_rounds(self, index: int) -> list[np.ndarray]:
        """Return the lead rows of each round of the burst `index`."""
        search, group = self._origins[index]
        return [self._rows[items] for items in self._searches[search].get_rounds(group)]


def find_leads(ledger: Ledger) -> Leads:
    """Return the lead row of each pair, among its rows that are not scheduled."""
    rows = ledger.by_pair.rows[~find_scheduled_rows(ledger)[ledger.by_pair.rows]]
    starts = np.flatnonzero(np.diff(ledger.pair[rows], prepend=-1))
    row_counts, densities = np.diff(starts, append=len(rows)), np.fmin(ledger.amount_density[rows], np.inf)
    is_rare = densities <= _MAX_LEAD_DENSITY_RATIO * np.minimum.reduceat(densities, starts).repeat(row_counts)
    leads = np.minimum.reduceat(np.where(is_rare, rows, len(ledger)), starts)
    # A frequent pair is first seen soon after the ledger starts, which is no coincidence.
    clock = ledger.clock[leads]
    rates = (row_counts - 1) * (ledger.clock[rows[starts + row_counts - 1]] - clock)
    costs = np.full(len(ledger), np.nan)
    costs[leads] = np.maximum(np.log1p(rates) + rates * np.log1p(-clock), 0)
    leads = np.flatnonzero(~np.isnan(costs))
    return Leads(leads, compute_habit_log_ratios(ledger, leads) - costs[leads], costs[leads])


def find_partner_bursts(side: Side, leads: Leads, *, is_coarse: bool = False) -> PartnerBursts:
    """Return the bursts of `leads` on `side`.

    If `is_coarse`, popular partners count like others and there are no bands, which shows how common batches are.
    """
    ledger, degrees = side.ledger, side.partner_degrees
    is_used = ~find_popular_nodes(ledger, degrees)[side.partner[leads.rows]] | is_coarse
    rows, weight = leads.rows[is_used], leads.weight[is_used]
    if not is_coarse:
        weight = weight + compute_popularity_log_ratios(ledger, degrees[side.partner[rows]])
    # The clock of the lead rows, since new pairs are more frequent at some times than rows are.
    tie_counts = np.diff(np.flatnonzero(np.diff(ledger.time[leads.rows], prepend=-np.inf, append=np.inf)))
    widths = tie_counts / max(len(leads.rows), 1)
    clock, resolution = (values.repeat(tie_counts)[is_used] for values in (widths.cumsum() - widths / 2, widths))
    log_amounts = np.log(np.where(ledger.amount_density[rows] > 0, ledger.amount[rows], 1))
    bandings = _BANDINGS[: 1 if is_coarse or ledger.graph.amounts is None else None]
    node_count, account = ledger.graph.n_nodes, side.account[rows]
    total, best = np.full((2, node_count), -np.inf)
    origins, searches = np.zeros((node_count, 2), np.int64), list[Bursts]()
    for width, shift in bandings:
        strata, log_priors = _assign_bands(np.floor(log_amounts / width + shift), ledger.currency[rows])
        group = encode_keys(account, strata)
        sizes = np.bincount(group)
        group_accounts, group_strata = np.empty((2, len(sizes)), np.int64)
        group_accounts[group], group_strata[group] = account, strata
        items = Items(group, clock, resolution, weight)
        bursts = find_bursts(items, sizes, group_strata, ledger.pairs.active_node_count, MIN_RESOLUTION)
        groups = np.flatnonzero(sizes >= MIN_BURST_SIZE)
        scores, owners = bursts.log_ratio[groups] + log_priors[group_strata[groups]], group_accounts[groups]
        np.logaddexp.at(total, owners, scores - math.log(len(bandings)))
        np.maximum.at(best, owners, scores)
        is_best = scores == best[owners]
        origins[owners[is_best], 0], origins[owners[is_best], 1] = len(searches), groups[is_best]
        searches.append(bursts)
    accounts = np.flatnonzero(total > -np.inf)
    size, first, last, count, mean = _summarise_bursts(searches, origins[accounts], log_amounts)
    durations = _compute_durations(ledger, rows[first], rows[last], count)
    profiles = Profiles(durations, np.exp(mean), size, find_recent_rows(ledger, rows[first]))
    log_ratio = total[accounts] + _compute_exclusivity_log_ratios(side, rows)[accounts]
    return PartnerBursts(side, accounts, log_ratio, profiles, rows, searches, origins[accounts])


def _compute_durations(ledger: Ledger, first: np.ndarray, last: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """Return the duration of each burst that has `row_counts` rows between its quartile rows, `first` and `last`.

    It is the smaller of two shares: of the ledger's period, which a quiet night inflates, and of the ledger's other
    rows, which a simultaneous batch inflates.
    """
    row_shares = ledger.clock[last] - ledger.clock[first] - (row_counts - 1) / max(len(ledger), 1)
    time_shares = (ledger.time[last] - ledger.time[first]) / (np.ptp(ledger.time) or 1)
    return 2 * np.clip(row_shares, 0, time_shares)


def _compute_exclusivity_log_ratios(side: Side, rows: np.ndarray) -> np.ndarray:
    """Return, by node, the evidence in whether nearly all of its partners in the lead `rows` deal with nobody else."""
    pairs, node_count, account = side.ledger.pairs, side.ledger.graph.n_nodes, side.account[rows]
    counts = np.bincount(account, minlength=node_count)
    exclusive_counts = np.bincount(account, (pairs.in_degree + pairs.out_degree)[side.partner[rows]] == 1, node_count)
    is_exclusive = (counts >= MIN_BURST_SIZE) & (exclusive_counts >= _MIN_EXCLUSIVE_SHARE * counts)
    rate = (is_exclusive.sum() + 1) / (np.count_nonzero(counts >= MIN_BURST_SIZE) + 1)
    return np.log(1 - _EXCLUSIVE_PROBABILITY + _EXCLUSIVE_PROBABILITY * is_exclusive / rate)


def _assign_bands(bands: np.ndarray, currency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each row's currency and band, and each code's log prior: half uniform, and half by rows."""
    bands = (bands - bands.min(initial=0)).astype(np.int64)
    keys = currency * (bands.max(initial=0) + 1) + bands
    counts = np.bincount(keys, minlength=1)
    shares = counts[counts > 0] / max(len(keys), 1)
    return (np.cumsum(counts > 0) - 1)[keys], np.log((shares + 1 / max(len(shares), 1)) / 2)


def _summarise_bursts(searches: list[Bursts], origins: np.ndarray, log_amounts: np.ndarray) -> list[np.ndarray]:
    """Return the size of each burst of `origins`, and four figures on its first round.

    These are the items at the lower and upper quartile, the item count between them, and the mean log amount.
    """
    size, first, last, count = np.zeros((4, len(origins)), np.int64)
    mean = np.zeros(len(origins))
    for index, bursts in enumerate(searches):
        is_selected = origins[:, 0] == index
        starts, stops = bursts.offsets[origins[is_selected, 1]], bursts.offsets[origins[is_selected, 1] + 1]
        members, first_round = np.flatnonzero(bursts.rounds >= 0), np.flatnonzero(bursts.rounds == 0)
        size[is_selected] = np.searchsorted(members, stops) - np.searchsorted(members, starts)
        starts, stops = np.searchsorted(first_round, starts), np.searchsorted(first_round, stops)
        items = bursts.items[first_round]
        quarters = (stops - starts) // 4
        first[is_selected], last[is_selected] = items[starts + quarters], items[stops - 1 - quarters]
        count[is_selected] = stops - starts - 2 * quarters
        sums = np.r_[0, log_amounts[items].cumsum()]
        mean[is_selected] = (sums[stops] - sums[starts]) / (stops - starts)
    return [size, first, last, count, mean]
