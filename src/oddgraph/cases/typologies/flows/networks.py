"""Merges strong trails that share accounts, and completes large ones with the other rows of their dedicated accounts.

A theft is laundered through many trails, which branch from the same few accounts, and some branches end at once. An
account is *dedicated* to a case if, within the case's period, the case holds half of its pairs, or several of its
outgoing pairs and a large share of what it paid.
"""

from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.typologies.flows.trails import Trails, find_distinct, label_components

_MIN_NETWORK_RELAY_NODES = 12
_MIN_NETWORK_EVIDENCE = 20.0
_MAX_PAIRS_PER_CASE_PAIR = 15  # an account with more pairs, for each of its pairs in strong trails, is a hub
_MIN_PAID_SHARE = 0.2
_PERIOD_MARGIN = 0.25
_MIN_BRANCH_EVIDENCE, _MAX_BRANCHING_DEGREE = 3.0, 100
_MAX_EXPANSION_STEPS = 100


class Networks(NamedTuple):
    evidence: np.ndarray  # (network count,) float64
    network_by_row: np.ndarray  # (row count,) int32; -1 for a row in no network
    merged_trails: np.ndarray  # the indices of the strong trails that share a network with another


def build_networks(ledger: Ledger, trails: Trails) -> Networks:
    """Return the trails with relays at several accounts, merged and completed."""
    pairs, trail_count = ledger.pairs, len(trails.evidence)
    is_trail = trails.relay_node_count > 1
    rows = np.flatnonzero(np.r_[is_trail & (trails.evidence > 0), False][trails.trail_by_row])
    trail, pair = find_distinct(trails.trail_by_row[rows], ledger.pair[rows])
    trail, node = np.r_[trail, trail], np.r_[pairs.source[pair], pairs.target[pair]]
    is_shared = (pairs.in_degree + pairs.out_degree)[node] <= _MAX_PAIRS_PER_CASE_PAIR * np.bincount(node)[node]
    network = label_components(trail_count, (trail[is_shared], node[is_shared]))
    evidence, relay_node_counts = np.bincount(network, trails.evidence), np.bincount(network, trails.relay_node_count)
    is_network = relay_node_counts > 1
    network_by_row = np.r_[np.where(is_trail, network, -1), -1][trails.trail_by_row].astype(np.int32)

    large = np.flatnonzero((relay_node_counts >= _MIN_NETWORK_RELAY_NODES) & (evidence >= _MIN_NETWORK_EVIDENCE))
    is_branch = trails.evidence + np.log(len(pairs.source)) > _MIN_BRANCH_EVIDENCE
    branch_by_row = np.where(np.r_[is_branch, False][trails.trail_by_row], trails.trail_by_row, -1)
    sizes = np.bincount(network_by_row[network_by_row >= 0], minlength=len(evidence))
    for index in large[np.argsort(-evidence[large], kind="stable")]:
        if not is_network[index]:
            continue
        rows = _add_dedicated_rows(ledger, np.flatnonzero(network_by_row == index), branch_by_row)
        others, counts = np.unique(network_by_row[rows][network_by_row[rows] >= 0], return_counts=True)
        absorbed = others[(others != index) & (2 * counts >= sizes[others]) & is_network[others]]
        evidence[index] += np.maximum(evidence[absorbed], 0).sum()
        is_network[absorbed] = False
        network_by_row[np.isin(network_by_row, absorbed)] = index
        network_by_row[rows[network_by_row[rows] < 0]] = index
    indices = np.r_[np.where(is_network, np.cumsum(is_network) - 1, -1), -1]
    merged_trails = np.flatnonzero(np.bincount(network)[network] > 1)
    return Networks(evidence[is_network], indices[network_by_row].astype(np.int32), merged_trails)


def _add_dedicated_rows(ledger: Ledger, rows: np.ndarray, branch_by_row: np.ndarray) -> np.ndarray:
    """Return `rows`, which are ascending, with the rows in their period of the accounts that are dedicated to them.

    A *branch* is a trail that would be strong if its start were given. `branch_by_row` has each row's, or -1.
    """
    start, stop = ledger.find_surrounding_rows(rows, _PERIOD_MARGIN)
    pair, amounts = ledger.pair[start:stop], np.nan_to_num(ledger.amount[start:stop])
    amounts = np.where(ledger.currency[start:stop] == ledger.currency[rows[0]], amounts, 0)
    active_pairs, pair = np.unique(pair, return_inverse=True)
    source, target = ledger.pairs.source[active_pairs], ledger.pairs.target[active_pairs]
    pair_totals, node_count = np.bincount(pair, amounts), ledger.graph.n_nodes
    out_degrees, paid = np.bincount(source, minlength=node_count), np.bincount(source, pair_totals, node_count)
    degrees = out_degrees + np.bincount(target, minlength=node_count)
    is_included = np.bincount(pair[rows - start], minlength=len(active_pairs)) > 0
    branch_by_pair = np.full(len(active_pairs), -1)
    np.maximum.at(branch_by_pair, pair, branch_by_row[start:stop])
    for _ in range(_MAX_EXPANSION_STEPS):
        case_out_degrees = np.bincount(source[is_included], minlength=node_count)
        is_dedicated = 2 * (case_out_degrees + np.bincount(target[is_included], minlength=node_count)) >= degrees
        is_main_payer = np.bincount(source[is_included], pair_totals[is_included], node_count) >= _MIN_PAID_SHARE * paid
        is_main_payer &= (case_out_degrees > 1) & (out_degrees <= _MAX_PAIRS_PER_CASE_PAIR * case_out_degrees)
        is_branching = (case_out_degrees > 0) & (out_degrees <= _MAX_BRANCHING_DEGREE)
        branches = branch_by_pair[is_branching[source] & (branch_by_pair >= 0)]
        is_added = (is_dedicated | is_main_payer)[source] | is_dedicated[target] | np.isin(branch_by_pair, branches)
        is_added &= ~is_included
        if not is_added.any():
            break
        is_included |= is_added
    return start + np.flatnonzero(is_included[pair])
