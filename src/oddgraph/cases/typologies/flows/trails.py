"""Trails: relays at several accounts that hand the same money on, and their evidence.

An *episode* is a run of one pair's rows with gaps up to `_MAX_EPISODE_GAP`. Relays that share an episode, or both a
payer and a payee, are in one trail. Trails merge if they have the same first and last account, or share a *hop*: a
relay between the same three accounts. The relays of one hop are its *rounds*. The evidence of a trail is

    sum of account terms + sum of pair terms + closure_term * independent cycles - ln(pair count of the ledger)

    hop term     = the best log_ratio + the sum over further rounds of max(log_ratio - ln(out-degree), 0) * variety
    account term = -ln(exp(-sum of its hop terms) + P(forwarder) / (out-degree * relay count))
    pair term    = Pairs.log_ratio + split term - ln(1 + other rows) - _LASTING_PAIR_COST * the share of other rows
    closure_term = _CLOSURE_FACTOR * ln(node count)

`variety` is 1 if the rounds differ in amount, and small for a standing order. P(forwarder) is the probability that the
account forwards as its business, from the share of such accounts and from what it does with its other receipts. No
account term exceeds the second highest by more than `_MAX_LEAD`, since one account alone is a pass-through. A pair's
*other rows* are those in either direction that no relay uses. The split term is the log of how much rarer several rows
in quick succession are in the ledger than in schemes.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import log_expit, logit

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.typologies.flows.relays import Relays

STRONG_GAIN = 3.0  # a relay with this log ratio, net of its payee's term, is seldom chance
_MAX_EPISODE_GAP = 0.01  # on the clock
_MIN_LEAF_GAIN = 2.0  # of a relay at the end of a trail
_CLOSURE_FACTOR = 0.7  # below 1, since real networks close more cycles than random ones
_LASTING_PAIR_COST = 2.0
_MAX_LEAD = 4.0
_MAX_PARALLEL_PARTNERS = 6
_FORWARDER_RATE, _ORDINARY_RATE = 0.7, 0.02  # the share of its incoming episodes that an account relays
_SPLIT_PROBABILITY, _MAX_SPLIT_SPAN = 0.2, 0.1
_FULL_VARIETY, _MIN_VARIETY = 0.05, 0.15  # the standard deviation of log amounts with variety 1; the lowest variety


class Trails(NamedTuple):
    evidence: np.ndarray  # (trail count,) float64
    relay_node_count: np.ndarray  # (trail count,) int64: the accounts that relay; 1 is not a trail to report
    trail_by_relay: np.ndarray  # (relay count,) int32; -1 for a relay that was pruned
    trail_by_row: np.ndarray  # (row count,) int32; -1 for a row in no trail
    pair_terms: np.ndarray  # (pair count,) float64


class _Incidence(NamedTuple):
    """The distinct (relay, episode) combinations, as parallel arrays."""

    relay: np.ndarray
    episode: np.ndarray

    def filter_relays(self, is_included: np.ndarray) -> "_Incidence":
        return _Incidence(*(array[is_included[self.relay]] for array in self))


def link_relays(ledger: Ledger, relays: Relays) -> Trails:
    """Link `relays`, of which there is at least one, into trails."""
    episode_by_row, episode_pair = _find_episodes(ledger)
    rows = [np.flatnonzero(relay >= 0) for relay in (relays.relay_at_target, relays.relay_at_source)]
    relay_by_row = np.r_[relays.relay_at_target[rows[0]], relays.relay_at_source[rows[1]]]
    incidence = _Incidence(*find_distinct(relay_by_row, episode_by_row[np.concatenate(rows)]))
    node = ledger.target[relays.incoming_row]
    payer, payee = ledger.source[relays.incoming_row], ledger.target[relays.outgoing_row]
    hop = encode_keys(ledger.pair[relays.incoming_row], ledger.pair[relays.outgoing_row])
    closure_term = _CLOSURE_FACTOR * np.log(ledger.pairs.active_node_count)

    def compute_pair_terms(incidence: _Incidence) -> np.ndarray:
        is_used = np.bincount(incidence.episode, minlength=len(episode_pair)) > 0
        return _compute_pair_terms(ledger, is_used[episode_by_row])

    is_kept = _prune_relays(incidence, relays.log_ratio, node, compute_pair_terms(incidence)[episode_pair])
    incidence, kept = incidence.filter_relays(is_kept), np.flatnonzero(is_kept)
    trail = label_components(len(node), incidence, _find_parallel_relays(ledger, relays, is_kept))
    linked = np.flatnonzero(np.bincount(find_distinct(trail, node)[0])[trail] > 1)
    trail = label_components(int(trail.max()) + 1, (trail[linked], hop[linked]))[trail]
    first, last = find_extremes(trail, relays.incoming_row)[0], find_extremes(trail, relays.outgoing_row)[1]
    terminals = encode_keys(payer[first], payee[last])
    trail = label_components(len(terminals), (trail[kept], terminals[trail[kept]]))[trail]
    trail_count = int(trail.max()) + 1
    relay_node_count = np.bincount(find_distinct(trail, node)[0], minlength=trail_count)

    pair_terms = compute_pair_terms(incidence)
    is_habit = (relay_node_count[trail] == 1) & (relays.log_ratio + _get_payee_terms(ledger, relays) > STRONG_GAIN)
    is_forwarded = np.bincount(episode_by_row, np.r_[is_kept, False][relays.relay_at_target]) > 0
    forwarder_log_odds = _compute_forwarder_log_odds(ledger, node, is_habit, is_kept, episode_pair, is_forwarded)
    hop_terms = _combine_rounds(ledger, relays, is_kept, encode_keys(trail, hop))
    account_terms = _sum_account_terms(
        ledger, trail[kept], node[kept], hop_terms[kept], forwarder_log_odds, trail_count
    )
    pair_trail, pair = find_distinct(trail[incidence.relay], episode_pair[incidence.episode])
    evidence = account_terms + np.bincount(pair_trail, pair_terms[pair], trail_count)
    evidence += closure_term * _count_cycles(ledger, pair_trail, pair, trail_count) - np.log(len(pair_terms))
    trail_by_episode = np.full(len(episode_pair), -1, np.int32)
    trail_by_episode[incidence.episode] = trail[incidence.relay]
    return Trails(
        evidence, relay_node_count, np.where(is_kept, trail, -1), trail_by_episode[episode_by_row], pair_terms
    )


def find_distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct combinations of two arrays of non-negative 32-bit integers, sorted, as two arrays."""
    keys = np.sort(first.astype(np.int64) << 32 | second)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys >> 32, keys & 0xFFFFFFFF


def find_extremes(labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the smallest and of the largest of `values` for each label. No label from 0 is unused."""
    order, stops = np.lexsort((values, labels)), np.cumsum(np.bincount(labels))
    return order[np.r_[0, stops[:-1]]], order[stops - 1]


def label_components(item_count: int, *incidences: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return a label from 0 for each item, equal for items that are connected through the keys of `incidences`."""
    items, keys, key_count = [], [], item_count
    for item, key in incidences:
        items.append(item)
        keys.append(key + key_count)
        key_count += int(key.max(initial=0)) + 1
    endpoints = np.concatenate(items), np.concatenate(keys)
    adjacency = sp.csr_array((np.ones(len(endpoints[0]), bool), endpoints), shape=(key_count, key_count))
    # Components are numbered in the order of their first node, so the items have the lowest labels.
    return connected_components(adjacency, directed=False)[1][:item_count]


def _find_parallel_relays(ledger: Ledger, relays: Relays, is_kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each kept relay once for each combination of its payers and payees, with a key for that combination."""
    sides = []
    for relay, partner in ((relays.relay_at_target, ledger.source), (relays.relay_at_source, ledger.target)):
        rows = np.flatnonzero(np.r_[is_kept, False][relay])
        relay, partner = find_distinct(relay[rows], partner[rows])
        is_small = np.bincount(relay)[relay] <= _MAX_PARALLEL_PARTNERS
        sides.append(pl.DataFrame({"relay": relay[is_small], "partner": partner[is_small]}))
    relay, payer, payee = sides[0].join(sides[1], on="relay", maintain_order="left_right").to_numpy().T
    return relay, encode_keys(payer, payee)


def _find_episodes(ledger: Ledger) -> tuple[np.ndarray, np.ndarray]:
    """Return the episode of each row, and the pair of each episode."""
    rows = ledger.by_pair.rows
    max_gaps = np.maximum(_MAX_EPISODE_GAP, ledger.resolution[rows])
    is_first = (np.diff(ledger.pair[rows], prepend=-1) > 0) | (np.diff(ledger.clock[rows], prepend=0) > max_gaps)
    episode_by_row = np.empty(len(ledger), np.int64)
    episode_by_row[rows] = np.cumsum(is_first) - 1
    return episode_by_row, ledger.pair[rows[is_first]]


def _compute_pair_terms(ledger: Ledger, is_used: np.ndarray) -> np.ndarray:
    """Return the term of each pair. `is_used` is the (row count,) mask of the rows that relays use."""
    pairs, (offsets, rows) = ledger.pairs, ledger.by_pair
    used_counts = np.bincount(ledger.pair[is_used], minlength=len(pairs.source))
    unused_counts = np.diff(offsets) - used_counts
    spans = ledger.clock[rows[offsets[1:] - 1]] - ledger.clock[rows[np.minimum(offsets[:-1], len(rows) - 1)]]
    is_close = (np.diff(ledger.pair[rows]) == 0) & (np.diff(ledger.clock[rows]) <= _MAX_EPISODE_GAP)
    split_terms = np.zeros(len(spans))
    for is_split in (np.diff(offsets) > 1, np.bincount(ledger.pair[rows[1:][is_close]], minlength=len(spans)) > 0):
        log_ratio = np.log(_SPLIT_PROBABILITY * len(spans) / (np.count_nonzero(is_split) + 1))
        split_terms = np.maximum(split_terms, is_split * log_ratio)
    other_counts = np.where(spans <= _MAX_SPLIT_SPAN, 0, unused_counts)
    other_counts += np.where(pairs.reverse < 0, 0, unused_counts[pairs.reverse])
    other_shares = other_counts / np.maximum(other_counts + used_counts, 1)
    return pairs.log_ratio + split_terms - np.log1p(other_counts) - _LASTING_PAIR_COST * other_shares


def _get_payee_terms(ledger: Ledger, relays: Relays) -> np.ndarray:
    return ledger.pairs.log_ratio[ledger.pair[relays.outgoing_row]]


def _prune_relays(
    incidence: _Incidence, log_ratio: np.ndarray, node: np.ndarray, episode_terms: np.ndarray
) -> np.ndarray:
    """Return the mask of the relays that remain after those that add too little at the end of a trail are removed."""
    is_kept = np.ones(len(node), bool)
    for _ in range(3):
        relay, episode = incidence.filter_relays(is_kept)
        is_shared = (np.bincount(find_distinct(episode, node[relay])[0], minlength=len(episode_terms)) > 1)[episode]
        shared_counts = np.bincount(relay, is_shared, len(node))
        gains = log_ratio + np.bincount(relay, np.where(is_shared, 0, episode_terms[episode]), len(node))
        is_kept &= gains > np.select([shared_counts == 0, shared_counts == 1], [-1, _MIN_LEAF_GAIN], -3)
    return is_kept


def _compute_forwarder_log_odds(
    ledger: Ledger,
    node: np.ndarray,
    is_habit: np.ndarray,
    is_kept: np.ndarray,
    episode_pair: np.ndarray,
    is_forwarded: np.ndarray,
) -> np.ndarray:
    """Return the log odds that each account is a forwarder.

    `is_habit` marks the strong relays that are in no trail, and `is_forwarded` the episodes that a kept relay forwards.
    """
    pairs, node_count = ledger.pairs, ledger.graph.n_nodes
    habit_counts = np.bincount(node[is_habit], minlength=node_count)
    episode_counts = np.bincount(pairs.target[episode_pair], minlength=node_count)
    # A relay counts once however many episodes it pools, and an episode once however many rounds it holds.
    forwarded_counts = np.bincount(pairs.target[episode_pair[is_forwarded]], minlength=node_count)
    retained_counts = episode_counts - np.minimum(np.bincount(node[is_kept], minlength=node_count), forwarded_counts)
    share = (np.count_nonzero(habit_counts) + 0.1) / (np.count_nonzero(pairs.in_degree * pairs.out_degree) + 1)
    return (
        logit(share)
        + habit_counts * np.log(_FORWARDER_RATE / _ORDINARY_RATE)
        + retained_counts * np.log((1 - _FORWARDER_RATE) / (1 - _ORDINARY_RATE))
    )


def _sum_account_terms(
    ledger: Ledger, trail: np.ndarray, node: np.ndarray, hop_terms: np.ndarray, log_odds: np.ndarray, trail_count: int
) -> np.ndarray:
    """Return each trail's sum of account terms. `trail`, `node` and `hop_terms` have an entry for each relay."""
    account, (trail, node) = encode_keys(trail, node), find_distinct(trail, node)
    max_terms = np.log(ledger.pairs.out_degree[node] * np.bincount(account)) - log_expit(log_odds[node])
    terms = -np.logaddexp(-np.bincount(account, hop_terms), -max_terms)
    order = np.lexsort((-terms, trail))
    terms, trail = terms[order], trail[order]
    best = np.flatnonzero((np.diff(trail, prepend=-1) > 0) & (np.diff(trail, append=-1) == 0))
    terms[best] = np.minimum(terms[best], terms[best + 1] + _MAX_LEAD)
    return np.bincount(trail, terms, trail_count).astype(float)


def _combine_rounds(ledger: Ledger, relays: Relays, is_kept: np.ndarray, hop: np.ndarray) -> np.ndarray:
    """Return each relay's part of its hop term."""
    relay_terms = np.where(is_kept, relays.log_ratio, -np.inf)
    log_amounts, round_counts = np.log(ledger.amount[relays.outgoing_row]), np.bincount(hop)
    deviations = log_amounts - (np.bincount(hop, log_amounts) / round_counts)[hop]
    variety = np.clip(np.sqrt(np.bincount(hop, deviations**2) / round_counts) / _FULL_VARIETY, _MIN_VARIETY, 1)
    out_degrees = ledger.pairs.out_degree[ledger.source[relays.outgoing_row]]
    terms = np.maximum(relay_terms - np.log(out_degrees), 0) * variety[hop]
    best_rounds = find_extremes(hop, relay_terms)[1]
    terms[best_rounds] = relay_terms[best_rounds]
    return terms


def _count_cycles(ledger: Ledger, trail: np.ndarray, pair: np.ndarray, trail_count: int) -> np.ndarray:
    """Return the number of independent undirected cycles of each trail, given its distinct pairs."""
    reverse = ledger.pairs.reverse[pair]
    edge_trail = find_distinct(trail, np.where(reverse < 0, pair, np.minimum(pair, reverse)))[0]
    node_trail = find_distinct(np.r_[trail, trail], np.r_[ledger.pairs.source[pair], ledger.pairs.target[pair]])[0]
    edge_counts, node_counts = (np.bincount(labels, minlength=trail_count) for labels in (edge_trail, node_trail))
    return np.maximum(edge_counts - node_counts + 1, 0)
