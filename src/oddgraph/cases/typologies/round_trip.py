"""`round-trip`: two accounts that pass about the same sum back and forth.

A *leg* is a run of transfers in one direction between two accounts, so that a split payment is one leg. A *return* is
a leg that follows one in the other direction. With its delay t on the clock and its change c in log amount,

    ratio = h(t) / (1 + the couple's legs that are no return of a similar sum) * g(c) / (density of the amount)
    term  = ln(u + (1 - u) * ratio / (1 + r * ratio))

where u is the probability of an unrelated leg within a scheme, and r is the rate of such returns among other couples,
as of refunds. The evidence is the largest sum of consecutive terms, minus ln(opportunities). If few pairs of the
ledger have several rows, it adds `compute_repeat_log_ratio` for both directions.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.gap_density import compute_gap_density
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme, Scope
from oddgraph.cases.typologies.base import Candidates, TypologySearch, find_missing_amounts
from oddgraph.cases.typologies.bursts.routines import (
    Profiles,
    compute_repeat_log_ratio,
    discount_routines,
    find_popular_nodes,
)
from oddgraph.cases.typologies.bursts.schedules import find_scheduled_rows
from oddgraph.options.scan import ScanOptions

_MAX_PART_GAP = 0.03  # on the clock, between the parts of one leg
_MIN_DELAY_SCALE, _MAX_DELAY_SCALE = 0.002, 0.05  # on the clock
_MIN_CHANGE_SCALE, _MAX_CHANGE_SCALE = 0.01, 0.15  # in log amounts
_MIN_CHANGE_DENSITY = 0.15  # near 0, of the change between two ordinary amounts of one couple
_UNRELATED_PROBABILITY = 0.1
_EXTENSION_FACTOR = 2  # on the longest gap and the extreme amounts of a run
_MAX_CANDIDATE_COUNT = 3_000
_MIN_MATCH_RATIO = 5.0  # a return with a larger ratio is a *match*
_ALLOWED_SCHEME_COUNT = 15  # the couples with consecutive matches that r leaves out, since they may be schemes
_PRIOR_COUPLE_COUNT = 30  # added to the denominator of r, and to the opportunities


class _Legs(NamedTuple):
    """Parallel arrays with an entry for each leg, by couple and then time."""

    couple: np.ndarray  # codes from 0
    first_row: np.ndarray
    last_row: np.ndarray
    total: np.ndarray


def find_round_trip_candidates(ledger: Ledger, options: ScanOptions) -> Candidates:
    """Return the best run of returns of each couple."""
    legs = _find_legs(ledger)
    terms = _compute_terms(ledger, legs)
    offsets = np.flatnonzero(np.diff(legs.couple, prepend=-1, append=-1)) if len(terms) else np.zeros(1, np.int64)
    leg_counts = np.diff(offsets)
    upper_bounds = np.bincount(legs.couple, np.maximum(terms, 0))
    has_return = np.bincount(legs.couple, terms > math.log(_UNRELATED_PROBABILITY) + 1e-9) > 0
    couples = np.argsort(-upper_bounds, kind="stable")
    couples = couples[has_return[couples]][:_MAX_CANDIDATE_COUNT]
    runs = np.array([_find_best_run(terms, offsets[couple], offsets[couple + 1]) for couple in couples]).reshape(-1, 3)
    first_legs, last_legs = runs[:, 1].astype(np.int64), runs[:, 2].astype(np.int64)
    # A couple competes with those that have at least as many legs as its run. Longer couples have more starts.
    run_lengths = last_legs - first_legs + 1
    rival_counts = len(leg_counts) - np.searchsorted(np.sort(leg_counts), run_lengths)
    start_counts = leg_counts[couples] - run_lengths + 1
    evidence = runs[:, 0] - np.log(
        (rival_counts + _PRIOR_COUPLE_COUNT) * start_counts * run_lengths * (run_lengths - 1)
    )
    first_rows, last_rows = legs.first_row[first_legs], legs.last_row[last_legs]
    pair_row_counts, pairs = np.diff(ledger.by_pair.offsets), ledger.pair[first_rows]
    has_repeats = (pair_row_counts[pairs] > 1) & (pair_row_counts[ledger.pairs.reverse[pairs]] > 1)
    evidence += 2 * has_repeats * compute_repeat_log_ratio(ledger)
    intervals = (ledger.clock[last_rows] - ledger.clock[first_rows]) / (run_lengths - 1)
    evidence = discount_routines(
        ledger, evidence, Profiles(intervals, legs.total[first_legs], np.full(len(runs), 2), np.zeros(len(runs), bool))
    )
    return Candidates(
        evidence, lambda index: _build_scheme(ledger, _extend_run(ledger, first_rows[index], last_rows[index]))
    )


def _find_legs(ledger: Ledger) -> _Legs:
    """Return the legs of the couples that pay each other, without scheduled rows and cash."""
    pairs = ledger.pairs
    is_eligible = pairs.reverse >= 0
    if (is_outside := ledger.graph.is_outside) is not None:
        is_eligible &= ~is_outside[pairs.source] & ~is_outside[pairs.target]
    couple = np.minimum(ledger.pair, pairs.reverse[ledger.pair])
    rows = np.flatnonzero(is_eligible[ledger.pair] & (ledger.amount_density > 0) & ~find_scheduled_rows(ledger))
    rows = group_edges_by_node(couple, rows, len(pairs.source))[1]
    rows = _order_tied_rows(ledger, rows, couple[rows])
    is_start = np.ones(len(rows), bool)
    is_start[1:] = (np.diff(ledger.pair[rows]) != 0) | (np.diff(ledger.currency[rows]) != 0)
    is_start[1:] |= np.diff(ledger.clock[rows]) > _MAX_PART_GAP
    starts, ends = np.flatnonzero(is_start), np.flatnonzero(np.roll(is_start, -1))
    codes = np.unique(couple[rows[starts]], return_inverse=True)[1]
    return _Legs(codes, rows[starts], rows[ends], np.bincount(is_start.cumsum() - 1, ledger.amount[rows]))


def _order_tied_rows(ledger: Ledger, rows: np.ndarray, couple: np.ndarray) -> np.ndarray:
    """Return `rows`, which are by `couple` and time, with those of one timestamp grouped by direction.

    The direction that answers the previous leg comes first or, at a couple's start, that of the largest amount.
    """
    pair, is_new_couple = ledger.pair[rows], np.diff(couple, prepend=-1) != 0
    is_new_time = is_new_couple | (np.diff(ledger.time[rows], prepend=-np.inf) != 0)
    tie, last_pair = is_new_time.cumsum() - 1, pair[np.roll(is_new_time, -1)]
    is_mixed = np.bincount(tie, pair != last_pair[tie]) > 0
    # A tie with both directions leaves the direction that is due unchanged, so it looks back to the last other one.
    anchor = np.maximum.accumulate(np.arange(len(is_mixed)) * (~is_mixed | is_new_couple[is_new_time]))
    due_pair = np.where(is_mixed[anchor], last_pair[anchor], ledger.pairs.reverse[last_pair[anchor]])
    return rows[np.argsort(2 * tie + (pair != due_pair[tie]), kind="stable")]


def _compute_terms(ledger: Ledger, legs: _Legs) -> np.ndarray:
    """Return the term of each leg as a return of the leg before it."""
    rows, previous_rows = legs.first_row, np.roll(legs.last_row, 1)
    is_return = ledger.pairs.reverse[ledger.pair[rows]] == ledger.pair[previous_rows]
    is_return &= ledger.currency[rows] == ledger.currency[previous_rows]
    is_return[:1] = False
    delays = np.abs(ledger.clock[rows] - ledger.clock[previous_rows])
    changes = np.abs(np.log(legs.total / np.roll(legs.total, 1)))
    ratios = is_return * compute_gap_density(changes, _MIN_CHANGE_SCALE, _MAX_CHANGE_SCALE) / 2
    ratios /= np.maximum(ledger.amount_density[rows], _MIN_CHANGE_DENSITY)
    is_similar = ratios > 1
    ratios *= compute_gap_density(delays, _MIN_DELAY_SCALE + ledger.resolution[rows], _MAX_DELAY_SCALE)
    ratios /= np.bincount(legs.couple, ~is_similar)[legs.couple]
    # The rate r is estimated apart for popular partners, and for the returns that follow a match.
    is_match, pairs = ratios > _MIN_MATCH_RATIO, ledger.pairs
    is_popular = find_popular_nodes(ledger, np.maximum(pairs.in_degree, pairs.out_degree))
    strata = 2 * (is_popular[ledger.source[rows]] | is_popular[ledger.target[rows]]) + np.roll(is_match, 1)
    keys = 4 * legs.couple + strata
    weights = is_return / np.maximum(np.bincount(keys, is_return)[keys], 1)  # each couple counts once in a stratum
    match_counts = np.bincount(strata, weights * is_match, 4).astype(float)
    match_counts[1] = max(match_counts[1] - _ALLOWED_SCHEME_COUNT, 0)  # after a match, without a popular partner
    rates = (match_counts / (np.bincount(strata, weights, 4) + _PRIOR_COUPLE_COUNT))[strata]
    return np.log(_UNRELATED_PROBABILITY + (1 - _UNRELATED_PROBABILITY) * ratios / (1 + rates * ratios))


def _find_best_run(terms: np.ndarray, start: int, stop: int) -> tuple[float, int, int]:
    """Return the largest sum of consecutive terms among the legs [start, stop), and the run's first and last leg."""
    sums = list(accumulate(terms[start + 1 : stop].tolist(), initial=0.0))
    best, first = (-math.inf, start, start), 0
    for last in range(1, len(sums)):
        first = last - 1 if sums[last - 1] < sums[first] else first
        best = max(best, (sums[last] - sums[first], start + first, start + last))
    return best


def _extend_run(ledger: Ledger, first_row: int, last_row: int) -> np.ndarray:
    """Return the couple's rows from `first_row` to `last_row`, and the adjacent ones with similar gaps and amounts.

    The legs at the ends of a run can be unmatched, since simultaneous parts of two legs have no order.
    """
    pair = ledger.pair[first_row]
    rows = np.union1d(ledger.by_pair.get_rows(pair), ledger.by_pair.get_rows(ledger.pairs.reverse[pair]))
    first, last = np.sort(np.searchsorted(rows, (first_row, last_row)))
    amounts, gaps = ledger.amount[rows], np.diff(ledger.clock[rows])
    is_similar = amounts >= np.nanmin(amounts[first : last + 1]) / _EXTENSION_FACTOR
    is_similar &= amounts <= np.nanmax(amounts[first : last + 1]) * _EXTENSION_FACTOR
    is_break = (gaps > _EXTENSION_FACTOR * gaps[first:last].max()) | ~is_similar[1:] | ~is_similar[:-1]
    is_break &= gaps > 0
    is_break[first:last] = False
    runs = np.r_[0, is_break.cumsum()]
    return rows[runs == runs[first]]


def _build_scheme(ledger: Ledger, rows: np.ndarray) -> Scheme:
    start, other = int(ledger.source[rows[0]]), int(ledger.target[rows[0]])
    period = float(ledger.time[rows[0]]), float(ledger.time[rows[-1]])
    return Scheme(
        "round-trip",
        {start: "start", other: "hop 1"},
        {"sent": (Scope(start, other, *period),), "returned": (Scope(other, start, *period),)},
        "{nodes[0]} and {nodes[1]} passed money back and forth {all.period}, in {all.rows} of {all.amounts}. "
        "{nodes[0]} sent {sent.total}, and {nodes[1]} sent back {returned.total}{returned.share_of[sent]}.",
        refines=("structuring",),
    )


ROUND_TRIP_SEARCH = TypologySearch(("round-trip",), find_round_trip_candidates, find_missing_amounts)
