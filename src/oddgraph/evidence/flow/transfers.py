"""Indexes the edges by node and time, on scales that are independent of the user's units.

A timestamp becomes its *time quantile*: the mid-rank empirical CDF of all timestamps. That removes daily and weekly
cycles and growth, so the time of an unrelated edge is uniform on [0, 1]. Amounts become logarithms, and are compared
only within a currency. The density of the log amounts of case edges is modelled as

    density = (1 - _UNIFORM_AMOUNT_FRACTION) * empirical + _UNIFORM_AMOUNT_FRACTION * uniform

where empirical is the mean of a fine and a coarse histogram of all edges, and uniform spans the coarse bins.
"""

from typing import NamedTuple, Self

import numpy as np

from oddgraph._core.arrays import as_contiguous_array, group_edges_by_node
from oddgraph.evidence.nulls.permutation import split_by_label
from oddgraph.graph import Graph, find_isolated_nodes

_MIN_TIME_RESOLUTION = 1e-4  # in time quantiles
_FINE_BIN_WIDTH, _COARSE_BIN_WIDTH = 0.04, 0.32  # in log amounts
_MAX_FINE_BIN_INDEX = 2_000
_MIN_UNIFORM_BIN_COUNT = 12
_UNIFORM_AMOUNT_FRACTION = 0.3


class EdgeIncidence(NamedTuple):
    """Each node's outgoing, or incoming, edges in time order, with missing times last. Excludes self-loops."""

    offsets: np.ndarray  # (node count + 1,) int64 CSR offsets into `edges`
    edges: np.ndarray  # int32 edge indices
    node: np.ndarray  # (edge count,) int32: the endpoint by which each edge is grouped
    neighbour: np.ndarray  # (edge count,) int32: the other endpoint

    def get_edges(self, node: int) -> np.ndarray:
        return self.edges[self.offsets[node] : self.offsets[node + 1]]

    def find_non_isolated_nodes(self) -> np.ndarray:
        """Return the int32 indices of the nodes with any edge in the graph, whether or not it is in this incidence."""
        return np.flatnonzero(~find_isolated_nodes(self.node, self.neighbour, len(self.offsets) - 1)).astype(np.int32)

    def regroup_edges(self, edges: np.ndarray) -> Self:
        """Return the incidence of `edges` alone, in their given order."""
        return type(self)(*group_edges_by_node(self.node, edges, len(self.offsets) - 1), self.node, self.neighbour)

    def filter_edges(self, is_included: np.ndarray) -> Self:
        """Return the incidence of the edges for which the (edge count,) mask `is_included` is true."""
        return self if is_included.all() else self.regroup_edges(self.edges[is_included[self.edges]])


class AmountFeatures(NamedTuple):
    """The amounts of the edges. A *bin* is a coarse bin of the log amounts of one currency."""

    log_amount: np.ndarray  # (edge count,) float64; NaN if the amount is missing or not positive
    currency: np.ndarray  # (edge count,) int32
    inverse_density: np.ndarray  # (edge count,) float64: 1 / the case density at the edge's log amount
    bin_index: np.ndarray  # (edge count,) int32; -1 if `log_amount` is NaN
    bin_frequency: np.ndarray  # (bin count,) float64: the fraction of its currency's edges
    bin_prior: np.ndarray  # (bin count,) float64: its probability for a case edge


class TransferIndex(NamedTuple):
    outgoing: EdgeIncidence
    incoming: EdgeIncidence
    time_order: np.ndarray  # int32: the edges that are not self-loops, in time order
    timestamp: np.ndarray  # (edge count,) float64: `Graph.times`
    time_quantile: np.ndarray  # (edge count,) float64; NaN if the time is missing
    time_resolution: np.ndarray  # (edge count,) float64: the quantile range of the edges with the same timestamp
    amounts: AmountFeatures
    node_count: int  # without isolated nodes, so that they affect no base rate


def build_transfer_index(graph: Graph) -> TransferIndex:
    """Index the edges of `graph`, which must have times."""
    assert graph.times is not None
    times = as_contiguous_array(graph.times, np.float64)
    order = np.argsort(times, kind="stable").astype(np.int32)
    timed_edges = order[: np.count_nonzero(~np.isnan(times))]
    tie_offsets = np.flatnonzero(np.diff(times[timed_edges], prepend=-np.inf, append=np.inf))
    tie_counts = np.diff(tie_offsets)
    quantiles, resolutions = np.full(graph.n_edges, np.nan), np.ones(graph.n_edges)
    quantiles[timed_edges] = np.repeat((tie_offsets[:-1] + tie_counts / 2) / len(timed_edges), tie_counts)
    resolutions[timed_edges] = np.repeat(tie_counts / len(timed_edges) + _MIN_TIME_RESOLUTION, tie_counts)
    source, target = np.array([graph.source, graph.target], np.int32)
    order = order[(source != target)[order]]
    outgoing = EdgeIncidence(*group_edges_by_node(source, order, graph.n_nodes), source, target)
    incoming = EdgeIncidence(*group_edges_by_node(target, order, graph.n_nodes), target, source)
    amounts, node_count = _build_amount_features(graph), len(outgoing.find_non_isolated_nodes())
    return TransferIndex(outgoing, incoming, order, times, quantiles, resolutions, amounts, node_count)


def _build_amount_features(graph: Graph) -> AmountFeatures:
    amounts = np.zeros(graph.n_edges) if graph.amounts is None else graph.amounts
    currencies = np.zeros(graph.n_edges, np.int32) if graph.currencies is None else np.array(graph.currencies, np.int32)
    is_known = (amounts > 0) & np.isfinite(amounts)
    log_amounts = np.log(amounts, out=np.full(graph.n_edges, np.nan), where=is_known)
    inverse_densities, bin_indices = np.ones(graph.n_edges), np.full(graph.n_edges, -1, np.int32)
    bin_frequencies: list[float] = []
    bin_priors: list[float] = []
    for edges in filter(len, split_by_label(np.flatnonzero(is_known), currencies[is_known])):
        values = log_amounts[edges]
        fine_bins = np.minimum((values - values.min()) / _FINE_BIN_WIDTH, _MAX_FINE_BIN_INDEX).astype(np.int32)
        coarse_bins = fine_bins // round(_COARSE_BIN_WIDTH / _FINE_BIN_WIDTH)
        frequencies = np.bincount(coarse_bins) / len(edges)
        uniform_mass = _UNIFORM_AMOUNT_FRACTION * (1 / max(len(frequencies), _MIN_UNIFORM_BIN_COUNT))
        # The fine bins detect repeated round amounts. Without leave-one-out, a small sample would inflate each density.
        fine_density = (np.bincount(fine_bins)[fine_bins] - 1) / len(edges) / _FINE_BIN_WIDTH
        density = (fine_density + frequencies[coarse_bins] / _COARSE_BIN_WIDTH) / 2
        inverse_densities[edges] = 1 / ((1 - _UNIFORM_AMOUNT_FRACTION) * density + uniform_mass / _COARSE_BIN_WIDTH)
        bin_indices[edges] = len(bin_frequencies) + coarse_bins
        bin_frequencies.extend(frequencies)
        bin_priors.extend((1 - _UNIFORM_AMOUNT_FRACTION) * frequencies + uniform_mass)
    return AmountFeatures(
        log_amounts, currencies, inverse_densities, bin_indices, np.array(bin_frequencies), np.array(bin_priors)
    )
