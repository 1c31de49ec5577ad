"""Pass-through pairs: an edge into an account, and an edge out of it soon afterwards with nearly the same amount.

With g the density of `gap_density`, the likelihood ratio of a pair against two unrelated edges is
ratio = delay_ratio * amount_ratio:

    delay_ratio  = _UNRELATED_DELAY_PROBABILITY
                   + (1 - _UNRELATED_DELAY_PROBABILITY) * g(delay; resolution, _DELAY_SCALE)
    amount_ratio = _UNRELATED_AMOUNT_PROBABILITY + w * g(|ln(in / out)|; _MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE) / density

The delay is in time quantiles, and density is that of the outgoing amount. w is _INCREASED_AMOUNT_PROBABILITY if
out > in, and otherwise the remaining probability. amount_ratio is 1 if the amounts are not comparable.

Some accounts forward funds routinely, so normal traffic is a mixture too. Expectation-maximisation estimates the *base
rate* of pass-through among the outgoing edges of the graph, and then among the other edges of each account. With
mean_ratio the mean ratio of the outgoing edge over the account's incoming edges:

    pair term = max(ln(ratio / (1 - base_rate + base_rate * mean_ratio)), DEFAULT_PAIR_LOG_RATIO)
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.gap_density import compute_unnormalised_gap_density
from oddgraph._core.jit import jit, jit_inline
from oddgraph.evidence.flow.transfers import AmountFeatures, TransferIndex

DEFAULT_PAIR_LOG_RATIO = float(np.log(0.02))  # the term of a pair with neither a short delay nor a similar amount
_DELAY_SCALE = 0.2  # in time quantiles
_MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE = 0.03, 0.1  # in log amounts
_UNRELATED_DELAY_PROBABILITY = 0.1
_UNRELATED_AMOUNT_PROBABILITY = 0.03
_INCREASED_AMOUNT_PROBABILITY = 0.07
_MIN_BASE_RATE, _MAX_BASE_RATE = 0.002, 0.2  # the maximum is below 1, since a case may use an account repeatedly
_INITIAL_BASE_RATE = 0.02
_EXPECTED_CASE_PAIRS = 10  # subtracted from the global estimate: so few pairs are the cases, not normal traffic
_MIN_PAIR_RATIO = 0.5
_EDGES_PER_MIN_RATIO = 10  # the minimum ratio rises to out-degree / this, since coincidences grow with the out-degree
_MAX_CANDIDATE_EDGES = 64  # outgoing edges evaluated for each incoming edge, which keeps the time linear at hubs


class PassThroughPairs(NamedTuple):
    """The pairs whose term exceeds `DEFAULT_PAIR_LOG_RATIO`. All arrays have one entry for each pair."""

    incoming: np.ndarray  # int32 edge indices
    outgoing: np.ndarray  # int32 edge indices
    gain: np.ndarray  # float64, positive: the term minus `DEFAULT_PAIR_LOG_RATIO`

    def filter_pairs(self, is_included: np.ndarray) -> "PassThroughPairs":
        return PassThroughPairs(*(array[is_included] for array in self))


def find_pass_through_pairs(transfers: TransferIndex, *, allow_returns: bool) -> PassThroughPairs:
    """Return the pairs with a positive gain. `allow_returns` includes those that end at the incoming edge's source."""
    normalisers = (1 - _UNRELATED_DELAY_PROBABILITY) / np.log1p(_DELAY_SCALE / transfers.time_resolution)
    pair_count, capacity = 2 * len(normalisers), -1
    while pair_count > capacity:
        capacity = pair_count
        edges, ratios = np.empty((2, capacity), np.int32), np.empty(capacity)
        pair_count = _enumerate_pairs(transfers, normalisers, allow_returns, edges, ratios)
    (incoming, outgoing), ratios = edges[:, :pair_count], ratios[:pair_count]
    if pair_count:
        ratios = ratios / _compute_background_ratios(transfers, outgoing, ratios)
    gains = np.log(ratios) - DEFAULT_PAIR_LOG_RATIO
    return PassThroughPairs(incoming, outgoing, gains).filter_pairs(gains > 0)


def _compute_background_ratios(transfers: TransferIndex, outgoing: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return ``1 - base_rate + base_rate * mean_ratio`` for each of at least one pair."""
    out_degrees, in_degrees = np.diff(transfers.outgoing.offsets), np.diff(transfers.incoming.offsets)
    edge_ratios = np.bincount(outgoing, ratios, len(transfers.timestamp))
    edges = np.flatnonzero(edge_ratios)
    nodes = transfers.outgoing.node[edges]
    mean_ratios = edge_ratios[edges] / in_degrees[nodes]

    def compute_posteriors(base_rate: np.ndarray | float) -> np.ndarray:
        return base_rate * mean_ratios / (1 - base_rate + base_rate * mean_ratios)

    global_rate, eligible_count = _INITIAL_BASE_RATE, out_degrees[in_degrees > 0].sum()
    for _ in range(5):
        global_rate = max(
            (compute_posteriors(global_rate).sum() - _EXPECTED_CASE_PAIRS) / eligible_count, _MIN_BASE_RATE
        )
    account_rates = np.full(len(edges), global_rate)
    for _ in range(3):
        posteriors = compute_posteriors(account_rates)
        other_counts = np.bincount(nodes, posteriors)[nodes] - posteriors
        account_rates = np.minimum((other_counts + global_rate) / out_degrees[nodes], _MAX_BASE_RATE)
    edge_ratios[edges] = 1 - account_rates + account_rates * mean_ratios
    return edge_ratios[outgoing]


@jit_inline
def _compute_amount_ratio(amounts: AmountFeatures, incoming_edge: int, outgoing_edge: int) -> float:
    """Return amount_ratio for two edge indices."""
    log_ratio = amounts.log_amount[incoming_edge] - amounts.log_amount[outgoing_edge]
    if np.isnan(log_ratio) or amounts.currency[incoming_edge] != amounts.currency[outgoing_edge]:
        return 1.0
    weight = (
        1 - _UNRELATED_AMOUNT_PROBABILITY - _INCREASED_AMOUNT_PROBABILITY
        if log_ratio > -1e-9
        else _INCREASED_AMOUNT_PROBABILITY
    )
    density = compute_unnormalised_gap_density(abs(log_ratio), _MIN_AMOUNT_SCALE, _MAX_AMOUNT_SCALE)
    density /= np.log1p(_MAX_AMOUNT_SCALE / _MIN_AMOUNT_SCALE)
    return _UNRELATED_AMOUNT_PROBABILITY + weight * density * amounts.inverse_density[outgoing_edge]


@jit
def _enumerate_pairs(
    transfers: TransferIndex, normalisers: np.ndarray, allow_returns: bool, edges: np.ndarray, ratios: np.ndarray
) -> int:
    """Return the number of pairs that reach the minimum ratio, and store the first ``len(ratios)`` of them.

    Args:
        normalisers: (edge count,) float64: the factor of the unnormalised delay density, by incoming edge.
        edges: Output, (2, capacity) int32: the incoming and the outgoing edge of each pair.
        ratios: Output, (capacity,) float64.
    """
    incoming, outgoing = transfers.incoming, transfers.outgoing
    times, resolutions = transfers.time_quantile, transfers.time_resolution
    amounts, pair_count = transfers.amounts, 0
    for node in range(len(outgoing.offsets) - 1):
        start, stop = outgoing.offsets[node], outgoing.offsets[node + 1]
        min_ratio = max(_MIN_PAIR_RATIO, (stop - start) / _EDGES_PER_MIN_RATIO)
        for edge in incoming.edges[incoming.offsets[node] : incoming.offsets[node + 1]]:
            while start < stop and times[outgoing.edges[start]] < times[edge]:
                start += 1
            for index in range(start, min(start + _MAX_CANDIDATE_EDGES, stop)):
                next_edge = outgoing.edges[index]
                delay = times[next_edge] - times[edge]
                if np.isnan(delay) or (not allow_returns and outgoing.neighbour[next_edge] == incoming.neighbour[edge]):
                    continue
                density = normalisers[edge] * compute_unnormalised_gap_density(delay, resolutions[edge], _DELAY_SCALE)
                ratio = (_UNRELATED_DELAY_PROBABILITY + density) * _compute_amount_ratio(amounts, edge, next_edge)
                if ratio >= min_ratio:
                    if pair_count < len(ratios):
                        edges[0, pair_count], edges[1, pair_count], ratios[pair_count] = edge, next_edge, ratio
                    pair_count += 1
    return pair_count
