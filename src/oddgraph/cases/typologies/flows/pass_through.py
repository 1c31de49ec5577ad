"""Pass-through: one account forwards payment after payment, quickly and nearly in full.

With S the sum of the gains of the account's strong relays, the evidence is

    -ln(exp(-S) + share * exp(-D)) - ln(node count)

A relay that repeats a payer and an amount counts little. `share` is the fraction of accounts that also forward
repeatedly, beyond those that may be cases themselves. Where forwarding is a common business, the account must differ
from such a business. D is the log likelihood ratio of that. It counts the account's pairs that no relay uses, the
novelty of its payees and, for its mean delay and amount, ln(1 - w + w * k * p ** (k - 1)), where p is the one-sided
p-value among the forwarding accounts.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme, Scope
from oddgraph.cases.sentences import format_elapsed_time
from oddgraph.cases.typologies.flows.relays import Relays
from oddgraph.cases.typologies.flows.trails import Trails, find_distinct, find_extremes

_MIN_RELAY_COUNT = 3
_MIN_GAIN = 1.0
_MAX_PAYEES = 3  # of one relay; more are a fan-out, such as a payroll
_MAX_CASE_SHARE = 0.002  # of the accounts; so few forwarding accounts are not evidence of a common business
_ROUTINE_WEIGHT, _ROUTINE_BIN_WIDTH = 0.15, 0.25  # the weight of a repeated relay; the width in log amounts
_UNUSED_PAIR_TERM, _MAX_UNUSED_PAIRS = 1.0, 5
_FEATURE_WEIGHT, _BETA_SHAPE = 0.7, 0.2  # w and k
_MIN_PEER_DEVIATION = 0.3
_TEMPLATE = (
    "{nodes[0]} forwarded {received.rows} that it received from {received.sources} {received.period}, each %s. "
    "{received.total} came in, and {sent.total}{sent.share_of[received]} went out to {sent.targets} in {sent.rows}."
)


class PassThroughAccounts(NamedTuple):
    evidence: np.ndarray  # (account count,) float64
    node: np.ndarray  # (account count,) node indices
    is_counted: np.ndarray  # (relay count + 1,) bool: the relays in `evidence`; the last entry is False


def find_pass_through_accounts(ledger: Ledger, relays: Relays, trails: Trails) -> PassThroughAccounts:
    """Score the accounts that have `_MIN_RELAY_COUNT` strong relays outside the strong trails."""
    node, pairs = ledger.target[relays.incoming_row], ledger.pairs
    is_in_strong_trail = np.r_[(trails.relay_node_count > 1) & (trails.evidence > 0), False][trails.trail_by_relay]
    # A busy account has many payments that could match, and many receipts of which a few match by chance.
    out_counts, in_counts = (np.diff(index.offsets)[node] for index in (ledger.outgoing, ledger.incoming))
    gains = relays.log_ratio - np.log(out_counts)
    gains -= np.log(in_counts / np.maximum(np.bincount(node, gains > _MIN_GAIN)[node], 1))
    is_counted = (gains > _MIN_GAIN) & ~is_in_strong_trail
    rows = np.flatnonzero(relays.relay_at_source >= 0)
    is_counted &= np.bincount(find_distinct(relays.relay_at_source[rows], ledger.pair[rows])[0]) <= _MAX_PAYEES
    amount_bins = np.unique(np.log(ledger.amount[relays.incoming_row]) // _ROUTINE_BIN_WIDTH, return_inverse=True)[1]
    routines = np.where(is_counted, encode_keys(ledger.pair[relays.incoming_row], amount_bins), -1)
    weights = np.full(len(node), _ROUTINE_WEIGHT)
    weights[np.unique(routines, return_index=True)[1]] = 1  # relays are in descending order of priority
    is_counted &= np.bincount(node, is_counted * weights)[node] >= _MIN_RELAY_COUNT
    accounts, account = np.unique(node[is_counted], return_inverse=True)
    evidence = np.bincount(account, (gains * weights)[is_counted]).astype(float)
    node_count = pairs.active_node_count
    peer_counts = np.count_nonzero(evidence > np.log(node_count)) - (evidence > np.log(node_count))
    shares = np.maximum(peer_counts / node_count - _MAX_CASE_SHARE, 1e-300)
    if peer_counts.any():
        distinction = _compute_distinction(ledger, relays, is_counted, accounts, account)
        evidence = -np.logaddexp(-evidence, np.log(shares) - distinction)
    return PassThroughAccounts(evidence - np.log(node_count), accounts, np.r_[is_counted, False])


def _compute_distinction(
    ledger: Ledger, relays: Relays, is_counted: np.ndarray, accounts: np.ndarray, account: np.ndarray
) -> np.ndarray:
    """Return D for each of `accounts`. `account` has the index into `accounts` of each relay that `is_counted`."""
    pairs, incoming = ledger.pairs, relays.incoming_row[is_counted]
    is_unused = np.bincount(ledger.pair, relays.relay_at_source >= 0, len(pairs.source)) == 0
    unused_counts = np.bincount(pairs.source, is_unused & (np.diff(ledger.by_pair.offsets) > 0))[accounts]
    pair_account, pair = find_distinct(account, ledger.pair[relays.outgoing_row[is_counted]])
    novelty = np.bincount(pair_account, pairs.log_ratio[pair] + np.log(pairs.out_degree[pairs.source[pair]]))
    features = -np.log(relays.delay[is_counted] + ledger.resolution[incoming]), np.log(ledger.amount[incoming])
    distinction = sum(_compare_with_peers(values, account, np.bincount(account)) for values in features)
    return (
        distinction + np.clip(novelty, -2, 2) + _UNUSED_PAIR_TERM * (np.minimum(unused_counts, _MAX_UNUSED_PAIRS) - 1)
    )


def _compare_with_peers(values: np.ndarray, account: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the log likelihood ratio that each account's mean of `values` is too high for its peers."""
    means = np.bincount(account, values) / counts
    within_variance = np.sum((values - means[account]) ** 2) / (len(values) - len(means))
    deviations = means - np.median(means)
    robust_variance = (1.4826 * np.median(np.abs(deviations))) ** 2
    between_variance = max(robust_variance - within_variance / np.median(counts), _MIN_PEER_DEVIATION**2)
    p_values = stdtr(len(means) / 2, -deviations / np.sqrt(between_variance + within_variance / counts))
    ratios = _BETA_SHAPE * np.maximum(p_values, 1e-100) ** (_BETA_SHAPE - 1)
    return np.log(1 - _FEATURE_WEIGHT + _FEATURE_WEIGHT * ratios)


def describe_pass_through(ledger: Ledger, relays: Relays, accounts: PassThroughAccounts, index: int) -> Scheme:
    """Return the scheme of an account, with a scope for each pair of each relay."""
    node, legs = int(accounts.node[index]), {}
    periods: dict[int, list[float]] = defaultdict(list)  # the times of each relay's rows
    sides = ("received", ledger.incoming, relays.relay_at_target), ("sent", ledger.outgoing, relays.relay_at_source)
    for name, row_index, relay_by_row in sides:
        rows = row_index.get_rows(node)
        rows = rows[accounts.is_counted[relay_by_row[rows]]]
        for relay, time in zip(relay_by_row[rows].tolist(), ledger.time[rows].tolist(), strict=True):
            periods[relay].append(time)
        keys = encode_keys(relay_by_row[rows], ledger.pair[rows])
        legs[name] = tuple(
            Scope(ledger.source[first], ledger.target[first], ledger.time[first], ledger.time[last])
            for first, last in zip(*(rows[indices] for indices in find_extremes(keys, rows)), strict=True)
        )
    max_delay = max(max(times) - min(times) for times in periods.values())
    if max_delay:
        timing = f"within {format_elapsed_time(ledger, max_delay)}"
    else:
        timing = "on the day of its receipt" if ledger.is_daily else "with the timestamp of its receipt"
    parts = ("fan-in", "fan-out", "structuring")
    return Scheme("pass-through", {node: "conduit"}, legs, _TEMPLATE % timing, refines=("structuring",), parts=parts)
