"""Enumerates the candidate node sets, or *zones*, of the windows circle, ellipse and flexible.

Zones are stored as a forest in depth-first order, with a tree for each centre and ellipse shape. Each *entry* adds one
node to the set of its parent entry, so a scan needs one addition for each zone. The tree of a circle is a chain.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph._core import InputError, format_option
from oddgraph._core.geography import Geography
from oddgraph._core.jit import jit
from oddgraph._core.resources import require_memory

MAX_FLEXIBLE_NEIGHBOURS = 30  # as in FleXScan
# SaTScan's default ellipses: the ratio of the axes, and the number of angles (Kulldorff et al. 2006).
_ELLIPSE_SHAPES = ((1.0, 1), (1.5, 4), (2.0, 6), (3.0, 9), (4.0, 12), (5.0, 15))
_TIE_TOLERANCE = 1e-9  # distances with a smaller relative difference are equal
_EXTRA_NEIGHBOURS = 16  # queried beyond a limit, to order the nodes that are tied at it
_PAGERANK_DAMPING, _MIN_PAGERANK = 0.85, 1e-280
_BLOCK_DISTANCES = 1 << 20
_BYTES_PER_ENTRY = 8
_MAX_FLEXIBLE_ENTRIES = 1 << 29
_SIZE_HINT = (
    f"Lower {format_option('max_population')}, {format_option('max_size')} or {format_option('neighbour_count')}."
)


class Zones(NamedTuple):
    """A forest of zones. A scan keeps the sums of the current path in a stack, whose row 0 is the empty set."""

    tree_offsets: np.ndarray  # (tree count + 1,) int64: CSR offsets into the entries
    factors: np.ndarray  # (tree count,) float64, at most 1: multiplies the scores of the tree
    nodes: np.ndarray  # (entry count,) int32
    rows: np.ndarray  # (entry count,) uint8: the stack row that an entry writes. Chains alternate between 1 and 2.
    parent_rows: np.ndarray  # (entry count,) uint8
    is_zone: np.ndarray  # (entry count,) bool: false if the next node is as near, so that no circle separates them
    is_chain: bool


class ZoneLimits(NamedTuple):
    """The limits on one zone."""

    weights: np.ndarray  # (node count,) float64: each node's population
    max_weight: float
    max_size: int


def get_zone_nodes(zones: Zones, entry: int) -> list[int]:
    """Return the nodes of the zone `entry`, in the order in which they were added, so the centre is first."""
    start = zones.tree_offsets[np.searchsorted(zones.tree_offsets, entry, "right") - 1]
    if zones.is_chain:
        return zones.nodes[start : entry + 1].tolist()
    rows = zones.rows[start : entry + 1]
    return [int(zones.nodes[start + np.flatnonzero(rows == row)[-1]]) for row in range(1, rows[-1] + 1)]


def build_circles(geography: Geography, limits: ZoneLimits) -> Zones:
    """Return every circle around a node, within `limits`."""
    return _build_chains([geography.get_euclidean_points()], [1.0], limits)


def build_ellipses(geography: Geography, limits: ZoneLimits, penalise: bool) -> Zones:
    """Return SaTScan's ellipses. Its medium penalty gives one with the axis ratio s the factor sqrt(4s) / (s + 1)."""
    points, stretched_points, factors = geography.get_planar_points(), [], []
    for ratio, angle_count in _ELLIPSE_SHAPES:
        for angle in np.pi / 2 + np.pi * np.arange(angle_count) / angle_count:
            cosine, sine = math.cos(angle), math.sin(angle)
            stretched = points @ np.array([[cosine / ratio, -sine], [sine / ratio, cosine]])
            stretched_points.append(geography.get_euclidean_points() if ratio == 1 else stretched)
            factors.append(math.sqrt(4 * ratio) / (ratio + 1) if penalise else 1.0)
    return _build_chains(stretched_points, factors, limits)


def _build_chains(point_sets: list[np.ndarray], factors: list[float], limits: ZoneLimits) -> Zones:
    """Return the circles in each of `point_sets`, which have a row for each node and NaN for a node to omit."""
    order = _sort_by_position(point_sets[0])
    weights, node_count = limits.weights[order], len(order)
    centres = np.flatnonzero(np.append(True, np.diff(point_sets[0][order], axis=0).any(axis=1)))  # distinct points
    max_size = min(limits.max_size, int((np.sort(weights).cumsum() <= limits.max_weight).sum()))
    mean_size = min(max_size, node_count * limits.max_weight / weights.sum())
    require_memory(_BYTES_PER_ENTRY * 1.5 * len(point_sets) * len(centres) * mean_size, "Listing the zones", _SIZE_HINT)
    blocks = (block for points in point_sets for block in _iterate_neighbours(points[order], centres, max_size + 1))
    blocks = ((order[neighbours], distances) for neighbours, distances in blocks)
    return _collect_chains(blocks, np.repeat(factors, len(centres)), limits._replace(max_size=max_size))


def build_sweep_sets(adjacency: sp.csr_array, limits: ZoneLimits) -> Zones:
    """Return the sweep sets of each node's personalised PageRank (Andersen, Chung and Lang 2006), within `limits`.

    They are the circles of a map that has only borders: the nodes whose PageRank, divided by their degree, exceeds a
    value. By the maximum principle each is connected.
    """
    from scipy.sparse.linalg import splu

    links, node_count = (adjacency != 0).astype(np.float64), adjacency.shape[0]
    degrees = np.maximum(links.sum(axis=1), 1)
    factorisation = splu(sp.csc_array(sp.diags_array(degrees) - _PAGERANK_DAMPING * links))

    def iterate_blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        block_size = max(_BLOCK_DISTANCES // node_count, 1)
        for start in range(0, node_count, block_size):
            ranks = factorisation.solve(np.eye(node_count, min(block_size, node_count - start), -start)).T
            neighbours = (-ranks).argsort(axis=1)
            ranks = np.take_along_axis(ranks, neighbours, axis=1)
            yield neighbours, np.log(ranks[:, :1] / np.where(ranks > _MIN_PAGERANK, ranks, np.nan))

    return _collect_chains(iterate_blocks(), np.ones(node_count), limits)


def _collect_chains(blocks: Iterator[tuple[np.ndarray, np.ndarray]], factors: np.ndarray, limits: ZoneLimits) -> Zones:
    """Return a chain for each row of `blocks`, which hold nodes and ascending distances, NaN if unreachable."""
    node_blocks, zone_blocks, size_blocks = [], [], []
    for neighbours, distances in blocks:
        is_tied = np.diff(distances, axis=1, append=np.inf) <= _TIE_TOLERANCE * distances
        is_zone = ~is_tied & ~np.isnan(distances) & (limits.weights[neighbours].cumsum(axis=1) <= limits.max_weight)
        is_zone[:, limits.max_size :] = False
        is_entry = np.logical_or.accumulate(is_zone[:, ::-1], axis=1)[:, ::-1]
        node_blocks.append(neighbours[is_entry].astype(np.int32))
        zone_blocks.append(is_zone[is_entry])
        size_blocks.append(is_entry.sum(axis=1))
    offsets = np.append(0, np.concatenate(size_blocks).cumsum())
    rows = np.ones(offsets[-1], np.uint8)
    rows[1::2] = 2
    parent_rows = 3 - rows
    parent_rows[offsets[:-1][np.diff(offsets) > 0]] = 0
    return Zones(offsets, factors, np.concatenate(node_blocks), rows, parent_rows, np.concatenate(zone_blocks), True)


def _sort_by_position(points: np.ndarray) -> np.ndarray:
    """Return the nodes that have points, sorted by them, so that the order of the input breaks no tie."""
    order = np.lexsort(points.T)
    return order[~np.isnan(points[order]).any(axis=1)]


def _iterate_neighbours(points: np.ndarray, centres: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For blocks of `centres`, yield the indices and distances of the `count` nearest points, nearest first."""
    from scipy.spatial import KDTree, distance

    count = min(count, len(points))
    tree = KDTree(points) if 8 * count < len(points) else None
    block_size = max(_BLOCK_DISTANCES // (len(points) if tree is None else count), 1)
    for start in range(0, len(centres), block_size):
        block = points[centres[start : start + block_size]]
        if tree is None:
            distances = distance.cdist(block, points)
            neighbours = distances.argsort(axis=1)[:, :count]
            yield neighbours, np.take_along_axis(distances, neighbours, axis=1)
        else:
            distances, neighbours = tree.query(block, range(1, count + 1))
            yield neighbours, distances


def build_flexible_zones(
    geography: Geography, adjacency: sp.csr_array, limits: ZoneLimits, neighbour_count: int
) -> Zones:
    """Return each connected set that contains a node and lies among its nearest (Tango and Takahashi 2005)."""
    points = geography.get_euclidean_points()
    order = _sort_by_position(points)
    centres, blocks = np.arange(len(order)), []
    for neighbours, distances in _iterate_neighbours(points[order], centres, neighbour_count + _EXTRA_NEIGHBOURS):
        ranks = (np.diff(distances, axis=1, prepend=0) > _TIE_TOLERANCE * distances).cumsum(axis=1)
        blocks.append(np.take_along_axis(neighbours, np.lexsort((neighbours, ranks)), axis=1))
    nearest = np.concatenate(blocks)
    others = np.take_along_axis(nearest, np.argsort(nearest == centres[:, None], axis=1, kind="stable"), axis=1)
    members = order[np.column_stack([centres, others[:, :-1]])[:, :neighbour_count]].astype(np.int32)
    masks = np.zeros(members.shape, np.int64)
    for index in range(members.shape[1]):
        is_adjacent = adjacency[members.ravel(), members[:, index].repeat(members.shape[1])] > 0
        masks |= is_adjacent.reshape(members.shape).astype(np.int64) << index

    arguments = members, masks, limits.weights[members], float(limits.max_weight), limits.max_size
    offsets = _enumerate_connected_sets(*arguments, np.empty(0, np.int32), np.empty(0, np.uint8))
    if offsets[-1] > _MAX_FLEXIBLE_ENTRIES:
        raise InputError(f"There are more than {_MAX_FLEXIBLE_ENTRIES:,} flexible zones. {_SIZE_HINT}")
    require_memory(_BYTES_PER_ENTRY * offsets[-1], "Listing the zones", _SIZE_HINT)
    nodes, rows = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.uint8)
    _enumerate_connected_sets(*arguments, nodes, rows)
    return Zones(offsets, np.ones(len(members)), nodes, rows, rows - 1, np.ones(len(nodes), bool), False)


@jit
def _enumerate_connected_sets(
    members: np.ndarray,
    masks: np.ndarray,
    weights: np.ndarray,
    max_weight: float,
    max_size: int,
    nodes: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Write `Zones.nodes` and `Zones.rows` to `nodes` and `sizes`, unless they are empty. Returns the tree offsets.

    `members`, `masks` and `weights` are (centre count, neighbour count): the nearest nodes of each centre, starting
    with itself, the bit set of each one's neighbours among them, and their weights. Each set is reached once, since a
    node that one branch has tried is excluded from the later branches.
    """
    offsets, entry = np.zeros(len(members) + 1, np.int64), 0
    candidates, seen = np.zeros(members.shape[1] + 1, np.int64), np.zeros(members.shape[1] + 1, np.int64)
    totals = np.zeros(members.shape[1] + 1, np.float64)
    for centre in range(len(members)):
        size = 0
        candidates[0] = seen[0] = 1
        while size >= 0 and entry <= _MAX_FLEXIBLE_ENTRIES:
            if candidates[size] == 0 or size == max_size:
                size -= 1
                continue
            index = 0
            while not candidates[size] >> index & 1:
                index += 1
            candidates[size] ^= 1 << index
            if totals[size] + weights[centre, index] <= max_weight:
                totals[size + 1] = totals[size] + weights[centre, index]
                candidates[size + 1] = candidates[size] | masks[centre, index] & ~seen[size]
                seen[size + 1] = seen[size] | masks[centre, index]
                size += 1
                if len(nodes):
                    nodes[entry], sizes[entry] = members[centre, index], size
                entry += 1
        offsets[centre + 1] = entry
    return offsets
