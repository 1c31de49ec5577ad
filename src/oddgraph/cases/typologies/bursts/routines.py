"""Innocent look-alikes, estimated from the ledger: popular partners, habitual amounts and common bursts."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph.cases.ledger import Ledger

_MIN_POPULAR_DEGREE, _POPULAR_DEGREE_FACTOR = 20, 5  # the factor multiplies the mean degree
_TYPICAL_DEGREE_FACTOR = 1.5  # likewise
_REPEAT_PROBABILITY = 0.5  # that a scheme pays a partner several times
_PRIOR_PAIR_COUNT = 30  # pairs with several rows that are added to the estimate of their share
_MIN_HABIT_SPAN = 0.2  # on the clock, between two uses of an amount
_MAX_DEVIATION_SPAN = 0.4  # on the clock; a sender with other amounts for longer has no habit
_HABIT_BREAK_PROBABILITY = 0.8  # that a scheme's amount is unrelated to its sender's habit
_MAX_NULL_HABIT_LOG_RATIO = 1.0
_PRIOR_SENDER_COUNT = 30  # added to the denominator of an estimated rate
_PEER_CELL_WIDTH = 0.7  # in log durations and log amounts; peers are in the same or an adjacent cell
_MAX_ROUTINE_EVIDENCE = -2.0
_CELL_STRIDE = 100  # exceeds twice the number of duration cells
_DURATION_RESOLUTION = 1e-3  # on the clock
_MIN_PAIR_COUNT = 1_000  # a smaller ledger does not show what is common
_COMMONNESS_RANGE = (0.09, 0.18)  # of peer count * share of all pairs: from no discount to the full one
_MIN_SCHEME_LIMIT, _MAX_SCHEME_RATE = 50, 0.02  # the most schemes that one search plausibly finds, and by account


def find_popular_nodes(ledger: Ledger, degrees: np.ndarray) -> np.ndarray:
    """Return the mask of the nodes with so many partners, by `degrees`, that dealing with them is no coincidence."""
    mean_degree = len(ledger.pairs.source) / ledger.pairs.active_node_count
    is_popular = degrees > max(_MIN_POPULAR_DEGREE, _POPULAR_DEGREE_FACTOR * mean_degree)
    return is_popular if ledger.graph.is_outside is None else is_popular | ledger.graph.is_outside


def compute_popularity_log_ratios(ledger: Ledger, degrees: np.ndarray) -> np.ndarray:
    """Return the evidence against a scheme in each partner's `degrees`: ordinary traffic prefers popular partners."""
    typical_degree = _TYPICAL_DEGREE_FACTOR * len(ledger.pairs.source) / ledger.pairs.active_node_count
    return -np.log(np.maximum((degrees - 1) / typical_degree, 1))


def compute_repeat_log_ratio(ledger: Ledger) -> float:
    """Return the evidence in a pair with several rows, which is positive if few of the ledger's pairs have several."""
    row_counts = np.diff(ledger.by_pair.offsets)
    rate = (np.sum(row_counts > 1) + _PRIOR_PAIR_COUNT) / (np.sum(row_counts > 0) + _PRIOR_PAIR_COUNT)
    return max(math.log(_REPEAT_PROBABILITY / rate), 0.0)


def compute_habit_log_ratios(ledger: Ledger, rows: np.ndarray) -> np.ndarray:
    """Return, for each of `rows`, the evidence in whether its amount is one that its sender habitually pays.

    If the share r of the senders with a habitual amount never pay another, the likelihood ratio is 1 - b * r for a
    habitual amount and (1 - b * r) / (1 - r) for any other, where b is `_HABIT_BREAK_PROBABILITY`.
    It is 1 if the sender has no habit, or often breaks it.
    """
    source, clock, node_count = ledger.source[rows], ledger.clock[rows], ledger.graph.n_nodes
    table = pl.DataFrame({"source": source, "amount": ledger.amount[rows], "clock": clock})
    spans = table.select((pl.max("clock") - pl.min("clock")).over("source", "amount")).to_series().to_numpy()
    is_habitual = (spans > _MIN_HABIT_SPAN) & (ledger.amount[rows] > 0)
    first_deviations, last_deviations = np.full(node_count, np.inf), np.full(node_count, -np.inf)
    np.minimum.at(first_deviations, source[~is_habitual], clock[~is_habitual])
    np.maximum.at(last_deviations, source[~is_habitual], clock[~is_habitual])
    has_habit = np.bincount(source[is_habitual], minlength=node_count) > 0
    # Two rows of a sender are habitual by definition, so only a sender with more shows whether it keeps the habit.
    is_informative = has_habit & (np.bincount(source, minlength=node_count) > 2)
    rate = np.isinf(first_deviations[is_informative]).sum() / (is_informative.sum() + _PRIOR_SENDER_COUNT)
    has_habit &= last_deviations - first_deviations <= _MAX_DEVIATION_SPAN
    return has_habit[source] * (math.log1p(-_HABIT_BREAK_PROBABILITY * rate) - ~is_habitual * math.log1p(-rate))


def sample_null_without_deviations(ledger: Ledger, rng: np.random.Generator) -> Ledger:
    """Return `Ledger.shift_pairs` without the rows that break a strict habit, whose evidence a shift would keep."""
    is_deviation = compute_habit_log_ratios(ledger, np.arange(len(ledger))) > _MAX_NULL_HABIT_LOG_RATIO
    return ledger.select_rows(~is_deviation).shift_pairs(rng)


class Profiles(NamedTuple):
    """What the bursts that resemble each other have in common. Each array has an entry for each burst."""

    duration: np.ndarray  # on the clock
    amount: np.ndarray  # a typical one, which is positive
    size: np.ndarray  # the pairs or rows of the burst
    is_recent: np.ndarray  # whether it is too late in the ledger to have recurred after a month

    def select_bursts(self, mask: np.ndarray) -> "Profiles":
        return Profiles(*(column[mask] for column in self))

    def compute_cells(self) -> np.ndarray:
        """Return each burst's cell in a grid of log amounts, recency and log durations."""
        features = np.log1p(self.duration / _DURATION_RESOLUTION), np.log(self.amount)
        duration_cells, amount_cells = (np.floor(feature / _PEER_CELL_WIDTH).astype(np.int64) for feature in features)
        return amount_cells * _CELL_STRIDE + self.is_recent * (_CELL_STRIDE // 2) + duration_cells


class Discount(NamedTuple):
    """Lowers the evidence of the candidates that resemble many bursts, as one payroll run resembles the rest."""

    weight: np.ndarray  # for each candidate, from 0 for no discount to 1
    limit: np.ndarray  # the evidence that remains at the weight 1

    def select_candidates(self, indices: np.ndarray | int) -> "Discount":
        return Discount(self.weight[indices], self.limit[indices])

    def discount_evidence(self, evidence: np.ndarray) -> np.ndarray:
        """Return `evidence`, of which the part `weight` of the excess over `limit` is removed."""
        return evidence - self.weight * np.maximum(evidence - self.limit, 0)


def estimate_discount(ledger: Ledger, evidence: np.ndarray, profiles: Profiles, *peer_sets: Profiles) -> Discount:
    """Return the discount of the candidates with `evidence` and `profiles`.

    A candidate's *peers* are the other bursts with a similar duration and amount, among the positive candidates or in
    one of `peer_sets`. With n peers that hold the share s of all pairs, the weight rises from 0 to 1 as n * s crosses
    `_COMMONNESS_RANGE`. The limit falls with the rank of evidence / size, so that the most abrupt bursts remain leads.
    """
    products = [_multiply_peer_totals(profiles, peers) for peers in (profiles.select_bursts(evidence > 0), *peer_sets)]
    commonness = np.max(products, axis=0) / max(len(ledger.pairs.source), _MIN_PAIR_COUNT)
    intensities = evidence / profiles.size
    ranks = len(evidence) - np.searchsorted(np.sort(intensities), intensities)
    return Discount(np.interp(commonness, _COMMONNESS_RANGE, (0, 1)), _MAX_ROUTINE_EVIDENCE - np.log(ranks))


def _multiply_peer_totals(profiles: Profiles, peers: Profiles) -> np.ndarray:
    """Return the count times the total size of the `peers` in the cells around each of `profiles`, less its own."""
    peer_cells, cells = peers.compute_cells(), profiles.compute_cells()
    order = np.argsort(peer_cells)
    cumulative_sizes = np.r_[0, peers.size[order].cumsum()]
    counts, sizes = np.full(len(cells), -1), -profiles.size
    for step in (-_CELL_STRIDE, 0, _CELL_STRIDE):
        starts, stops = (np.searchsorted(peer_cells[order], cells + step + offset) for offset in (-1, 2))
        counts, sizes = counts + stops - starts, sizes + cumulative_sizes[stops] - cumulative_sizes[starts]
    return np.maximum(counts, 0) * sizes


def discount_routines(ledger: Ledger, evidence: np.ndarray, profiles: Profiles) -> np.ndarray:
    """Return `evidence`, discounted with the positive candidates as peers, and then rescaled if overdispersed."""
    return rescale_overdispersed(ledger, estimate_discount(ledger, evidence, profiles).discount_evidence(evidence))


def rescale_overdispersed(ledger: Ledger, evidence: np.ndarray) -> np.ndarray:
    """Return `evidence`, rescaled to an empirical null (Efron 2004) if implausibly many candidates are positive.

    Real accounts can be far burstier than the model. If the candidate of rank m, the limit on the number of schemes,
    is positive, it is mapped to -ln(m), and the exponential tail between the ranks m and 2m is given the scale 1.
    """
    limit = max(_MIN_SCHEME_LIMIT, int(_MAX_SCHEME_RATE * ledger.pairs.active_node_count))
    if np.count_nonzero(evidence > 0) <= limit:
        return evidence
    ranked = np.maximum(-np.sort(-evidence), 0)
    scale = max((ranked[limit] - ranked[min(2 * limit, len(ranked) - 1)]) / math.log(2), 1.0)
    return np.minimum(evidence, (evidence - ranked[limit]) / scale - math.log(limit))
