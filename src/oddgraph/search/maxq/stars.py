"""The star decomposition of a shape: S*_1, ..., S*_m in the input of Algorithm 2.

Each query node is the centre of one star, whose leaves are its neighbours. An assembly starts from one star and joins
the others to it, so each class of equivalent stars gets one order in which to assign the query nodes.
"""

from typing import NamedTuple

import numpy as np

from oddgraph.query import CompiledConditions, Shape

_MAX_ASSIGNMENT_ORDERS = 32


class Stars(NamedTuple):
    """The shape's adjacency in CSR form. A *spoke* is a query edge as seen from one endpoint. Integers are int64."""

    offsets: np.ndarray  # (shape size + 1,): the spokes of query node q are offsets[q]:offsets[q + 1]
    leaves: np.ndarray  # for each spoke, the query node at its other end
    query_edges: np.ndarray  # for each spoke, its query edge
    directions: np.ndarray  # for each spoke: 1 if it leaves the centre, -1 if it enters it, 0 if undirected
    orders: np.ndarray  # (order count, shape size): permutations of the query nodes, each starting at a star's centre
    node_mask_indices: np.ndarray  # for each query node, an index into `node_masks`, or -1 if it has no condition
    node_masks: np.ndarray  # (mask count, node count) bool
    edge_mask_indices: np.ndarray  # for each query edge, an index into `edge_masks`, or -1 if it has no condition
    edge_masks: np.ndarray  # (mask count, edge count) bool


def decompose_into_stars(shape: Shape, conditions: CompiledConditions) -> Stars:
    """Return the stars of `shape`, with assignment orders that start at the centres of highest degree."""
    node_mask_indices, node_masks = _stack_masks(conditions.node_masks)
    edge_mask_indices, edge_masks = _stack_masks(conditions.edge_masks)
    stars: list[list[tuple[int, int, int]]] = [[] for _ in shape.roles]
    for query_edge, (tail, head, directed) in enumerate(shape.edges):
        stars[tail].append((head, query_edge, int(directed)))
        stars[head].append((tail, query_edge, -int(directed)))
    spokes = np.array([spoke for star in stars for spoke in star], np.int64).reshape(-1, 3)
    leaves, query_edges, directions = spokes.T.copy()
    offsets = np.cumsum([0, *map(len, stars)])

    # Colour refinement groups the equivalent stars. After a round, a colour is the last query node of its class.
    colours, colour_count = node_mask_indices.tolist(), 0
    while colour_count < (colour_count := len(set(colours))):
        signatures = [
            (colour, *sorted((colours[leaf], edge_mask_indices[edge], direction) for leaf, edge, direction in star))
            for colour, star in zip(colours, stars, strict=True)
        ]
        representatives = {signature: query_node for query_node, signature in enumerate(signatures)}
        colours = [representatives[signature] for signature in signatures]
    centres = sorted(set(colours), key=lambda centre: (-len(stars[centre]), centre))[:_MAX_ASSIGNMENT_ORDERS]
    orders = np.array([_plan_assignment_order(offsets, leaves, centre) for centre in centres], np.int64)
    return Stars(
        offsets, leaves, query_edges, directions, orders, node_mask_indices, node_masks, edge_mask_indices, edge_masks
    )


def _plan_assignment_order(offsets: np.ndarray, leaves: np.ndarray, centre: int) -> list[int]:
    """Order the query nodes greedily, from `centre`, by the arg min of Algorithm 2, line 8.

    The next query node has the most edges to those before it, so it lowers the edit distance most. Ties go to a leaf of
    the earliest star, and then to the highest degree.
    """
    size = len(offsets) - 1
    back_edge_counts, discovery_steps = np.zeros(size), np.full(size, size)
    order = [centre]
    for step in range(size - 1):
        neighbours = leaves[offsets[order[-1]] : offsets[order[-1] + 1]]
        np.add.at(back_edge_counts, neighbours, 1)
        np.minimum.at(discovery_steps, neighbours, step)
        back_edge_counts[order[-1]] = -np.inf
        order.append(int(np.lexsort((-np.diff(offsets), discovery_steps, -back_edge_counts))[0]))
    return order


def _stack_masks(masks: tuple[np.ndarray | None, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix row of each of `masks` (-1 for None), and the matrix of the distinct mask objects."""
    distinct = {id(mask): mask for mask in masks if mask is not None}
    indices = {key: index for index, key in enumerate(distinct)}
    matrix = np.array(list(distinct.values()), bool, ndmin=2)
    return np.array([indices.get(id(mask), -1) for mask in masks], np.int64), matrix
