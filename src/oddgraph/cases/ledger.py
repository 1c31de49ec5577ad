"""The rows that a scan searches, in time order, with the indexes and background frequencies that typologies share.

A *row* is an index into the arrays of a `Ledger`. A *pair* is an ordered (source, target) with at least one row. The
background frequencies count pairs, not rows, so that repeating a scheme does not make it look more ordinary.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY
from oddgraph._core.arrays import group_edges_by_node
from oddgraph.graph import Graph

MIN_RESOLUTION = 1e-4  # on the clock
_AMOUNT_BIN_WIDTHS = (0.04, 0.32)  # in log amounts; the fine bins detect round amounts
_MIN_AMOUNT_PAIR_COUNT = 30  # fewer pairs in a currency do not show which of its amounts are rare


class RowIndex(NamedTuple):
    """Rows grouped by a key, such as a node or a pair, and in time order within each key."""

    offsets: np.ndarray  # (key count + 1,) int64 CSR offsets into `rows`
    rows: np.ndarray  # int32

    def get_rows(self, key: int) -> np.ndarray:
        return self.rows[self.offsets[key] : self.offsets[key + 1]]


class Pairs(NamedTuple):
    """The distinct pairs, ordered by source and then target."""

    source: np.ndarray  # (pair count,) int32 node indices
    target: np.ndarray
    reverse: np.ndarray  # (pair count,) int32: the pair (target, source), or -1
    # (pair count,) float64: ln(mean degree / (out-degree of the source * in-degree of the target)). It is the log
    # likelihood ratio of a target that is chosen at random, against one that is chosen by popularity.
    log_ratio: np.ndarray
    out_degree: np.ndarray  # (node count,) int64: distinct targets
    in_degree: np.ndarray  # (node count,) int64: distinct sources
    active_node_count: int  # the nodes in any pair


@dataclass(frozen=True, eq=False)
class Ledger:
    """Parallel arrays with an entry for each row, in time order. No row is a self-loop or lacks a time."""

    graph: Graph
    pairs: Pairs
    edge: np.ndarray  # int32 edge indices in `graph`
    pair: np.ndarray  # int32 indices into `pairs`
    time: np.ndarray  # float64, as `Graph.times`
    amount: np.ndarray  # float64; NaN if missing
    currency: np.ndarray  # int32 codes
    amount_density: np.ndarray  # float64: the density of ln(amount) over the pairs of its currency; NaN unless positive
    port: np.ndarray  # int32 codes of the destination ports; -1 if missing

    def __len__(self) -> int:
        return len(self.edge)

    @cached_property
    def source(self) -> np.ndarray:
        return self.pairs.source[self.pair]

    @cached_property
    def target(self) -> np.ndarray:
        return self.pairs.target[self.pair]

    @cached_property
    def outgoing(self) -> RowIndex:
        return self._group_rows(self.source, self.graph.n_nodes)

    @cached_property
    def incoming(self) -> RowIndex:
        return self._group_rows(self.target, self.graph.n_nodes)

    @cached_property
    def by_pair(self) -> RowIndex:
        return self._group_rows(self.pair, len(self.pairs.source))

    @cached_property
    def _tie_counts(self) -> np.ndarray:
        """The number of rows with each distinct time."""
        return np.diff(np.flatnonzero(np.diff(self.time, prepend=-np.inf, append=np.inf)))

    @cached_property
    def clock(self) -> np.ndarray:
        """Each row's time as the fraction of all rows before it, with ties at their midpoint.

        The time of an unrelated row is uniform on this clock, whatever the unit, the nights and the weekends.
        """
        return np.repeat((np.cumsum(self._tie_counts) - self._tie_counts / 2) / max(len(self), 1), self._tie_counts)

    @cached_property
    def resolution(self) -> np.ndarray:
        """The width of each row's timestamp on the `clock`: no shorter delay can be measured."""
        return np.repeat(self._tie_counts / max(len(self), 1) + MIN_RESOLUTION, self._tie_counts)

    @cached_property
    def is_daily(self) -> bool:
        """Whether the times are dates, without a time of day."""
        local_times = self.graph.local_times
        return (
            self.graph.has_datetimes
            and local_times is not None
            and not np.any(local_times[self.edge] % SECONDS_PER_DAY)
        )

    def find_surrounding_rows(self, rows: np.ndarray, margin: float) -> tuple[int, int]:
        """Return the range of rows in the period of the ascending `rows`, extended by `margin` times its length."""
        start_time, end_time = self.time[rows[[0, -1]]]
        extension = margin * (end_time - start_time)
        start, stop = np.searchsorted(self.time, [start_time - extension, np.nextafter(end_time + extension, np.inf)])
        return int(start), int(stop)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the ledger of `rows`, a mask or indices. It keeps `pairs`, of which some may then have no row."""
        names = ("edge", "pair", "time", "amount", "currency", "amount_density", "port")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def shift_pairs(self, rng: np.random.Generator) -> Self:
        """Return a null sample in which each pair's rows move together in time, by a random circular shift.

        It keeps who paid whom, how much and in what rhythm, and breaks every alignment between pairs.
        """
        row_count = max(len(self), 1)
        indices = (np.arange(len(self)) + rng.integers(row_count, size=len(self.pairs.source))[self.pair]) % row_count
        order = self._group_rows(indices, row_count).rows
        return replace(self.select_rows(order), time=self.time[indices[order]])

    def _group_rows(self, keys: np.ndarray, key_count: int) -> RowIndex:
        return RowIndex(*group_edges_by_node(keys, np.arange(len(self), dtype=np.int32), key_count))


def build_ledger(graph: Graph, is_usable: np.ndarray) -> Ledger:
    """Return the ledger of the edges that have a time and pass the (edge count,) mask `is_usable`."""
    assert graph.times is not None
    amounts = np.full(graph.n_edges, np.nan) if graph.amounts is None else graph.amounts
    edges = np.flatnonzero(is_usable & (graph.source != graph.target) & ~np.isnan(graph.times)).astype(np.int32)
    keys = pl.DataFrame({"time": graph.times[edges], "amount": amounts[edges]})
    edges = edges[keys.select(pl.arg_sort_by("time", "amount", maintain_order=True)).to_series().to_numpy()]
    pairs, pair = _build_pairs(graph, edges)
    currency = np.zeros(len(edges), np.int32) if graph.currencies is None else graph.currencies[edges]
    density = _estimate_amount_density(amounts[edges], currency, 1 / np.bincount(pair)[pair])
    return Ledger(
        graph, pairs, edges, pair, graph.times[edges], amounts[edges], currency, density, encode_ports(graph)[edges]
    )


def encode_ports(graph: Graph) -> np.ndarray:
    """Return an int32 code for each edge's destination port, or -1 if it has none."""
    if graph.roles.port is None:
        return np.full(graph.n_edges, -1, np.int32)
    column = graph.edge_table[graph.roles.port]
    ranks = (column if column.dtype.is_numeric() else column.cast(pl.String)).rank("dense")
    return (ranks.cast(pl.Int32) - 1).fill_null(-1).to_numpy()


def _build_pairs(graph: Graph, edges: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """Return the pairs of `edges`, and the pair index of each edge."""
    node_count = max(graph.n_nodes, 1)
    keys, pair = np.unique(graph.source[edges].astype(np.int64) * node_count + graph.target[edges], return_inverse=True)
    source, target = np.divmod(keys, node_count)
    reverse = np.minimum(np.searchsorted(keys, target * node_count + source), len(keys) - 1)
    reverse[keys[reverse] != target * node_count + source] = -1
    out_degree, in_degree = (np.bincount(endpoint, minlength=graph.n_nodes) for endpoint in (source, target))
    active_node_count = max(int(np.count_nonzero(out_degree + in_degree)), 1)
    if graph.is_outside is not None:  # Each stands for the same cash desk, with which many accounts deal.
        for degree in (out_degree, in_degree):
            degree[graph.is_outside] = degree[graph.is_outside].sum()
    log_ratio = np.log(len(keys) / active_node_count / (out_degree[source] * in_degree[target]))
    source, target, reverse = (array.astype(np.int32) for array in (source, target, reverse))
    return Pairs(source, target, reverse, log_ratio, out_degree, in_degree, active_node_count), pair.astype(np.int32)


def _estimate_amount_density(amounts: np.ndarray, currency: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of a fine and a coarse weighted histogram of ln(amount), at each positive amount."""
    density = np.full(len(amounts), np.nan)
    is_known = (amounts > 0) & np.isfinite(amounts)
    index = RowIndex(*group_edges_by_node(currency, np.flatnonzero(is_known), currency.max(initial=0) + 1))
    for rows in filter(len, map(index.get_rows, range(len(index.offsets) - 1))):
        values, total_weight = np.log(amounts[rows]), max(weights[rows].sum(), _MIN_AMOUNT_PAIR_COUNT)
        density[rows] = 0
        for width in _AMOUNT_BIN_WIDTHS:
            bins = np.floor(values / width).astype(np.int64)
            bins -= bins.min()
            frequencies = np.maximum(np.bincount(bins, weights[rows]), 1) / total_weight
            density[rows] += frequencies[bins] / width / len(_AMOUNT_BIN_WIDTHS)
    return density
