"""The two flow models. Each computes the observed terms, and is the `NullModel` that resamples them.

A score is `SCORE_OFFSET` plus the log odds that a match is a case, on one scale for all shapes and sizes:

    score       = SCORE_OFFSET + sum of node terms + sum of edge terms + sum of pair terms
    cycle_bonus = _CYCLE_BONUS_FACTOR * ln(count of non-isolated nodes)
    node term   = ln(1 - fraction + fraction * shape * p ** (shape - 1)) - cycle_bonus
    edge term   = cycle_bonus + amount term + endpoint term                             in PassThroughModel
                = cycle_bonus + amount term + leaf term + burst term
                  - _FAN_EDGE_PENALTY - ln(max(centre's edges / _HUB_EDGE_COUNT, 1))    in BurstModel

p is the node's p-value from the ranking, which is Beta(shape, 1) for a fraction of case nodes and otherwise uniform.
Each edge adds cycle_bonus and each node subtracts it, so a match gains it once for each independent cycle: a graph has
far fewer cycles than chains, and fewer of them are coincidences. Only PassThroughModel has pair terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph.evidence.flow import bursts, edge_terms
from oddgraph.evidence.flow.pass_through import DEFAULT_PAIR_LOG_RATIO, PassThroughPairs, find_pass_through_pairs
from oddgraph.evidence.flow.transfers import EdgeIncidence, TransferIndex, build_transfer_index
from oddgraph.evidence.nulls.permutation import permute_groups
from oddgraph.evidence.statistics import AdditiveScoreTerms, FlowStatistic
from oddgraph.graph import Graph
from oddgraph.query import Constraints

FLOW_NULL_NAME = "histories"
SCORE_OFFSET = 15.0  # only clearly normal matches score below 0
# Replaces SCORE_OFFSET in replicates. The margin allows for dependence among normal accounts that a permutation
# removes: large amounts are correlated, tenants pay on the same day, and the ranking is computed from the same edges.
_NULL_SCORE_OFFSET = SCORE_OFFSET + 2.5
_CYCLE_BONUS_FACTOR = 0.75
# The (fraction, shape) of the node term. It is weaker with amounts, since most launderers have normal node features.
_NODE_MIXTURE_WITH_AMOUNTS, _NODE_MIXTURE_WITHOUT_AMOUNTS = (0.25, 0.5), (0.5, 0.25)
_FAN_EDGE_PENALTY = 1.0  # the similarity of two edges of a fan is counted in both of their burst terms
_HUB_EDGE_COUNT = 16  # a centre with more edges has proportionally more chances of a few anomalous ones
_ROUTINE_BURST_RATE = 0.015  # replicates preserve bursts whose base rate is higher
_MAX_RARE_ACCOUNT_EDGES = 2  # in each direction


@dataclass(frozen=True, eq=False)
class FlowFeatures:
    """The inputs of both models."""

    transfers: TransferIndex
    pairs: edge_terms.PairFeatures
    source_amount_terms: np.ndarray  # (edge count,) float64: the amount term, relative to the edge's source
    cycle_bonus: float
    node_terms: np.ndarray  # (node count,) float64
    node_types: np.ndarray  # (node count,) integers
    is_usable: np.ndarray  # (edge count,) bool. Unusable edges still contribute to base rates.


def build_flow_features(graph: Graph, constraints: Constraints, node_pvalues: np.ndarray | None) -> FlowFeatures:
    transfers = build_transfer_index(graph)
    pairs = edge_terms.classify_pairs(transfers)
    cycle_bonus = _CYCLE_BONUS_FACTOR * float(np.log(max(transfers.node_count, 2)))
    node_terms = np.full(graph.n_nodes, -cycle_bonus)
    if node_pvalues is not None:
        fraction, shape = _NODE_MIXTURE_WITHOUT_AMOUNTS if graph.amounts is None else _NODE_MIXTURE_WITH_AMOUNTS
        node_terms += np.log(1 - fraction + fraction * shape * node_pvalues ** (shape - 1))
    return FlowFeatures(
        transfers,
        pairs,
        edge_terms.compute_amount_terms(transfers.outgoing, transfers.amounts, pairs),
        cycle_bonus,
        node_terms,
        node_types=np.zeros(graph.n_nodes, np.int64) if graph.node_types is None else graph.node_types,
        is_usable=~np.isnan(transfers.time_quantile) & constraints.get_edge_mask(graph),
    )


class HistoryPermutation:
    """The permutation of both null models: it preserves each account's history, but not its counterparties.

    Accounts with equal `node_labels` (integers), and equal edge counts in all `incidences`, exchange histories. Each
    assigns the history that it receives to its own edges at random. That preserves the behaviour of single accounts,
    such as payroll, routine forwarding and high-volume merchants. It removes the coordination of several accounts,
    which characterises a case.

    Accounts with very few edges may all belong to cases, and would then only exchange the histories of cases. Their
    edges are therefore also swapped with the edges of low-activity normal accounts.
    """

    def __init__(self, incidences: tuple[EdgeIncidence, ...], node_labels: np.ndarray) -> None:
        self.incidences = incidences
        keys = np.stack([node_labels, *(np.diff(incidence.offsets) for incidence in incidences)])
        members = incidences[0].find_non_isolated_nodes()  # an isolated node would consume a random number
        self.node_count, self.sorted_nodes = len(node_labels), members[np.lexsort(keys[:, members])]
        boundaries = np.flatnonzero(np.diff(keys[:, self.sorted_nodes]).any(axis=0)) + 1
        self.group_offsets = np.concatenate([[0], boundaries, [len(members)]]).astype(np.int64)

        is_active, max_counts = keys[1:].min(axis=0) > 0, keys[1:].max(axis=0)
        is_normal = is_active & (max_counts > _MAX_RARE_ACCOUNT_EDGES)
        is_low_activity = is_normal & (max_counts <= (np.median(max_counts[is_normal]) if is_normal.any() else 0))
        edges, nodes = incidences[-1].edges, incidences[-1].node
        self.rare_edges = edges[(is_active & ~is_normal)[nodes[edges]]]
        self.low_activity_edges = edges[is_low_activity[nodes[edges]]]

    def sample_permutations(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return, for each incidence, an (edge count,) int32 map from each edge to the edge that receives its values.

        An edge outside the incidence maps to itself. The swap applies only to the last incidence, so it separates an
        edge from the rest of its history.
        """
        target_nodes = permute_groups(self.group_offsets, self.sorted_nodes, self.node_count, rng)
        permutations = [
            permute_groups(incidence.offsets, incidence.edges, len(incidence.node), rng, target_nodes)
            for incidence in self.incidences
        ]
        swap_count = min(len(self.rare_edges), len(self.low_activity_edges))
        swaps = np.array(
            [rng.choice(edges, swap_count, replace=False) for edges in (self.rare_edges, self.low_activity_edges)]
        )
        permutations[-1][swaps] = permutations[-1][swaps[::-1]]
        return permutations


@dataclass(frozen=True, eq=False)
class PassThroughModel:
    """The model for shapes that forward funds. A sample moves each account's pairs and amount terms to other edges."""

    name = FLOW_NULL_NAME
    features: FlowFeatures
    fixed_terms: np.ndarray  # (edge count,) float64: the edge term without the amount term
    pairs: PassThroughPairs  # of usable edges

    @classmethod
    def fit(cls, features: FlowFeatures, *, allow_returns: bool = False) -> Self:
        fixed_terms = edge_terms.compute_endpoint_terms(features.transfers, features.pairs) + features.cycle_bonus
        pairs = find_pass_through_pairs(features.transfers, allow_returns=allow_returns)
        is_usable = features.is_usable[pairs.incoming] & features.is_usable[pairs.outgoing]
        return cls(features, fixed_terms, pairs.filter_pairs(is_usable))

    @cached_property
    def observed(self) -> FlowStatistic:
        return _make_statistic(
            SCORE_OFFSET, self.features, self.fixed_terms + self.features.source_amount_terms, self.pairs
        )

    @cached_property
    def _permutation(self) -> HistoryPermutation:
        incoming, outgoing = self.features.transfers.incoming, self.features.transfers.outgoing
        # Refunds and repayments are normal, but a permutation would remove them. Their edges and accounts are fixed.
        returns = self.pairs.filter_pairs(
            incoming.neighbour[self.pairs.incoming] == outgoing.neighbour[self.pairs.outgoing]
        )
        fixed_edges = np.concatenate([returns.incoming, returns.outgoing])
        is_movable, node_labels = self.features.is_usable.copy(), self.features.node_types.astype(np.int64)
        is_movable[fixed_edges] = False
        node_labels[outgoing.node[fixed_edges]] = -1 - outgoing.node[fixed_edges]
        return HistoryPermutation((incoming.filter_edges(is_movable), outgoing.filter_edges(is_movable)), node_labels)

    @cached_property
    def _is_best_pair(self) -> np.ndarray:
        """Whether each pair has the largest gain among the pairs with its outgoing edge."""
        order = np.argsort(-self.pairs.gain, kind="stable")
        best_pairs = order[np.unique(self.pairs.outgoing[order], return_index=True)[1]]
        return np.bincount(best_pairs, minlength=len(order)) > 0

    def sample(self, rng: np.random.Generator) -> FlowStatistic:
        incoming_map, outgoing_map = self._permutation.sample_permutations(rng)
        amount_terms = np.empty_like(self.fixed_terms)
        amount_terms[outgoing_map] = self.features.source_amount_terms
        pairs = PassThroughPairs(incoming_map[self.pairs.incoming], outgoing_map[self.pairs.outgoing], self.pairs.gain)
        # A swapped edge keeps only its best pair, whose incoming edge is resampled from those of its new node.
        incoming, outgoing = self._permutation.incidences
        is_swapped = incoming.node[pairs.incoming] != outgoing.node[pairs.outgoing]
        old_nodes, new_nodes = outgoing.node[self.pairs.outgoing[is_swapped]], outgoing.node[pairs.outgoing[is_swapped]]
        # Coincidences are proportional to the in-degree, so that pair is kept with probability new / old in-degree.
        is_kept, in_degrees = ~is_swapped | self._is_best_pair, np.diff(incoming.offsets)
        is_kept[is_swapped] &= rng.random(len(new_nodes)) * in_degrees[old_nodes] < in_degrees[new_nodes]
        pairs.incoming[is_swapped] = incoming.edges[
            rng.integers(incoming.offsets[new_nodes], incoming.offsets[new_nodes + 1])
        ]
        return _make_statistic(
            _NULL_SCORE_OFFSET, self.features, self.fixed_terms + amount_terms, pairs.filter_pairs(is_kept)
        )


@dataclass(frozen=True, eq=False)
class BurstModel:
    """The model for fans. A sample assigns each edge another time from the history of its leaf.

    Amounts are not permuted, since a merchant's customers pay similar amounts. Routine bursts are preserved too.
    All arrays are (edge count,) float64.
    """

    name = FLOW_NULL_NAME
    features: FlowFeatures
    centres: EdgeIncidence
    leaves: EdgeIncidence
    fixed_terms: np.ndarray  # the edge term without the burst term
    burst_ratios: np.ndarray
    base_rates: np.ndarray

    @classmethod
    def fit(cls, features: FlowFeatures, *, is_fan_in: bool) -> Self:
        transfers, pairs = features.transfers, features.pairs
        centres, leaves = (
            (transfers.incoming, transfers.outgoing) if is_fan_in else (transfers.outgoing, transfers.incoming)
        )
        amount_terms = (
            features.source_amount_terms
            if is_fan_in
            else edge_terms.compute_amount_terms(leaves, transfers.amounts, pairs)
        )
        leaf_terms = amount_terms + edge_terms.compute_leaf_terms(transfers, leaves, pairs)
        hub_penalties = np.log(np.maximum(np.diff(centres.offsets) / _HUB_EDGE_COUNT, 1))[centres.node]
        fixed_terms = leaf_terms + features.cycle_bonus - _FAN_EDGE_PENALTY - hub_penalties
        burst_ratios = bursts.compute_burst_ratios(transfers, centres)
        base_rates = bursts.estimate_base_rates(centres, pairs.pair_type, burst_ratios)
        return cls(features, centres, leaves, fixed_terms, burst_ratios, base_rates)

    @cached_property
    def observed(self) -> FlowStatistic:
        terms = self.fixed_terms + bursts.compute_burst_terms(self.burst_ratios, self.base_rates)
        return _make_statistic(SCORE_OFFSET, self.features, terms)

    @cached_property
    def _permutation(self) -> HistoryPermutation:
        return HistoryPermutation((self.leaves.filter_edges(self.features.is_usable),), self.features.node_types)

    def sample(self, rng: np.random.Generator) -> FlowStatistic:
        (edge_map,), transfers = self._permutation.sample_permutations(rng), self.features.transfers
        quantiles, resolutions, timestamps = np.empty((3, len(edge_map)))
        quantiles[edge_map], resolutions[edge_map] = transfers.time_quantile, transfers.time_resolution
        timestamps[edge_map] = transfers.timestamp
        ratios = bursts.compute_burst_ratios(
            transfers._replace(time_quantile=quantiles, time_resolution=resolutions),
            self.centres.regroup_edges(edge_map[transfers.time_order]),
        )
        ratios = np.where(self.base_rates > _ROUTINE_BURST_RATE, np.maximum(ratios, self.burst_ratios), ratios)
        terms = self.fixed_terms + bursts.compute_burst_terms(ratios, self.base_rates)
        return replace(_make_statistic(_NULL_SCORE_OFFSET, self.features, terms), edge_times=timestamps)


FlowModel = PassThroughModel | BurstModel


def _make_statistic(
    score_offset: float, features: FlowFeatures, terms: np.ndarray, pairs: PassThroughPairs | None = None
) -> FlowStatistic:
    """Combine the node terms of `features`, the edge `terms`, and `pairs` in CSR form."""
    shape = len(terms), len(terms)
    gains = sp.csr_array(shape if pairs is None else (pairs.gain, (pairs.incoming, pairs.outgoing)), shape=shape)
    offsets, edges = gains.indptr.astype(np.int64), gains.indices.astype(np.int32)
    return FlowStatistic(
        terms=AdditiveScoreTerms(
            features.node_terms, terms, DEFAULT_PAIR_LOG_RATIO, offsets, edges, gains.data, score_offset
        )
    )
