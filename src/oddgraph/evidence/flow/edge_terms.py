"""The terms of a single edge: the type of its node pair, and whether its amount is typical of its account.

A case selects its accounts at random, mostly without an existing relationship. Normal traffic goes to recurring
counterparties and to popular accounts, and each edge of a high-volume account is weak evidence. For an edge of pair
type t and one of its endpoints v:

    choices(v)    = ln(expected number of edges of type t at v / _PAIR_TYPE_PRIOR[t])
    mean_single   = ln((1 + edges of type SINGLE) / count of non-isolated nodes)
    endpoint term = mean_single - ln(_PAIR_TYPE_PRIOR[SINGLE]) - choices(source) - choices(target)    if t is SINGLE
                  = -(choices(source) + choices(target)) / 2                                           otherwise
    leaf term     = (mean_single if t is SINGLE else 0) - choices(leaf)

A SINGLE edge results from the source's activity and the target's popularity. Any other pair is one selection, which
both endpoints estimate. For an edge in the amount bin b, whose node has n other weighted edges:

    weight      = _MAX_ACCOUNT_WEIGHT * n / (n + _PRIOR_EDGE_COUNT)
    ratio       = bin_prior[b] / (weight * the node's frequency of b + (1 - weight) * bin_frequency[b])
    amount term = ln((1 + ratio) / 2)

The mixture with 1 assumes that half of all cases use their accounts' typical amounts.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit
from oddgraph.evidence.flow.transfers import AmountFeatures, EdgeIncidence, TransferIndex

# The types of an ordered node pair: one edge; several nearly simultaneous edges; several within a short interval; or a
# long-term or reciprocal relationship.
SINGLE, SPLIT, SHORT_TERM, LONG_TERM = range(4)
_PAIR_TYPE_PRIOR = np.array([0.6, 0.1, 0.1, 0.2])  # the distribution of the types among case edges
_MAX_SPLIT_DURATION, _MAX_SHORT_TERM_DURATION = 0.002, 0.15  # in time quantiles
_PRIOR_EDGE_COUNT = 3.0  # the pseudo-count with which an account's distribution is shrunk to the global one
_MAX_ACCOUNT_WEIGHT = 0.75  # below 1, since the few edges of an account leave most amount bins empty by chance


class PairFeatures(NamedTuple):
    """Properties of each edge's ordered node pair."""

    pair_type: np.ndarray  # (edge count,) int8
    weight: np.ndarray  # (edge count,) float64: 1, but a SPLIT or SHORT_TERM pair sums to 1 and a self-loop is 0


def classify_pairs(transfers: TransferIndex) -> PairFeatures:
    pairs = PairFeatures(np.full(len(transfers.timestamp), LONG_TERM, np.int8), np.zeros(len(transfers.timestamp)))
    _fill_pair_features(transfers.outgoing, transfers.incoming, transfers.time_quantile, pairs)
    return pairs


def compute_endpoint_terms(transfers: TransferIndex, pairs: PairFeatures) -> np.ndarray:
    """Return the endpoint term of each edge."""
    source_choices = _compute_log_choices(transfers.outgoing, pairs)
    target_choices = _compute_log_choices(transfers.incoming, pairs)
    single_offset = _compute_log_mean_single(transfers, pairs) - np.log(_PAIR_TYPE_PRIOR[SINGLE])
    return np.where(
        pairs.pair_type == SINGLE,
        single_offset - source_choices - target_choices,
        -(source_choices + target_choices) / 2,
    )


def compute_leaf_terms(transfers: TransferIndex, leaves: EdgeIncidence, pairs: PairFeatures) -> np.ndarray:
    """Return the leaf term of each edge, which replaces the endpoint term if the centre of a fan is given."""
    offsets = np.where(pairs.pair_type == SINGLE, _compute_log_mean_single(transfers, pairs), 0)
    return offsets - _compute_log_choices(leaves, pairs)


def compute_amount_terms(incidence: EdgeIncidence, amounts: AmountFeatures, pairs: PairFeatures) -> np.ndarray:
    """Return the amount term of each edge, relative to the other edges of its node in `incidence`."""
    ratios = np.ones(len(amounts.bin_index))
    _fill_amount_ratios(incidence.filter_edges(amounts.bin_index >= 0), amounts, pairs.weight, ratios)
    return np.log((1 + ratios) / 2)


def _compute_log_choices(incidence: EdgeIncidence, pairs: PairFeatures) -> np.ndarray:
    """Return choices(v) for each edge's node, from a leave-one-out estimate that is shrunk to the global frequency."""
    shape = len(incidence.offsets) - 1, len(_PAIR_TYPE_PRIOR)
    keys = incidence.node.astype(np.int64) * shape[1] + pairs.pair_type
    counts = np.bincount(keys, pairs.weight, shape[0] * shape[1]).reshape(shape)
    type_counts = counts.sum(axis=0)
    global_frequencies = (type_counts + _PAIR_TYPE_PRIOR) / (type_counts.sum() + 1)
    totals = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    frequencies = (np.maximum(counts - 1, 0) + _PRIOR_EDGE_COUNT * global_frequencies) / (
        totals - 1 + _PRIOR_EDGE_COUNT
    )
    return np.log(totals * frequencies / _PAIR_TYPE_PRIOR).ravel()[keys]


def _compute_log_mean_single(transfers: TransferIndex, pairs: PairFeatures) -> float:
    return float(np.log((np.count_nonzero(pairs.pair_type == SINGLE) + 1) / transfers.node_count))


@jit
def _fill_pair_features(
    outgoing: EdgeIncidence, incoming: EdgeIncidence, time_quantile: np.ndarray, pairs: PairFeatures
) -> None:
    """Update `pairs`, which is initialised to LONG_TERM and 0. `time_quantile` is (edge count,) float64."""
    node_count = len(outgoing.offsets) - 1
    # Indexed by neighbour, and valid for the current `node`. `edge_counts` is reset to 0 after each node.
    edge_counts, last_target = np.zeros(node_count, np.int32), np.full(node_count, -1, np.int32)
    start_times, durations = np.zeros(node_count), np.zeros(node_count)
    for node in range(node_count):
        for edge in incoming.edges[incoming.offsets[node] : incoming.offsets[node + 1]]:
            last_target[incoming.neighbour[edge]] = node
        edges = outgoing.edges[outgoing.offsets[node] : outgoing.offsets[node + 1]]
        for edge in edges:
            neighbour = outgoing.neighbour[edge]
            if edge_counts[neighbour] == 0:
                start_times[neighbour] = time_quantile[edge]
            edge_counts[neighbour] += 1
            durations[neighbour] = time_quantile[edge] - start_times[neighbour]
        for edge in edges:
            neighbour = outgoing.neighbour[edge]
            pairs.weight[edge] = 1.0
            is_reciprocal = last_target[neighbour] == node
            if not is_reciprocal and edge_counts[neighbour] == 1:
                pairs.pair_type[edge] = SINGLE
            elif not is_reciprocal and durations[neighbour] <= _MAX_SHORT_TERM_DURATION:
                pairs.pair_type[edge] = SPLIT if durations[neighbour] <= _MAX_SPLIT_DURATION else SHORT_TERM
                pairs.weight[edge] = 1 / edge_counts[neighbour]
        for edge in edges:
            edge_counts[outgoing.neighbour[edge]] = 0


@jit
def _fill_amount_ratios(
    incidence: EdgeIncidence, amounts: AmountFeatures, weights: np.ndarray, ratios: np.ndarray
) -> None:
    """Set `ratios` for the edges of `incidence`, which all have a bin. Both arrays are (edge count,) float64."""
    histogram = np.zeros(len(amounts.bin_frequency))  # of the current node; reset to 0 after each node
    for node in range(len(incidence.offsets) - 1):
        edges, total_weight = incidence.edges[incidence.offsets[node] : incidence.offsets[node + 1]], 0.0
        for edge in edges:
            histogram[amounts.bin_index[edge]] += weights[edge]
            total_weight += weights[edge]
        other_count = max(total_weight - 1, 0.0)
        account_weight = other_count / (other_count + _PRIOR_EDGE_COUNT) * _MAX_ACCOUNT_WEIGHT
        for edge in edges:
            bin_index = amounts.bin_index[edge]
            frequency = max(histogram[bin_index] - 1, 0.0) / max(other_count, 1.0)
            expected = account_weight * frequency + (1 - account_weight) * amounts.bin_frequency[bin_index]
            ratios[edge] = amounts.bin_prior[bin_index] / expected
        for edge in edges:
            histogram[amounts.bin_index[edge]] = 0.0
