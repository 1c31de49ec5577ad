"""Computes the node positions of a small graph, so that its shape is visible and no two node boxes overlap.

Acyclic flows, trees and bipartite blocks get a layered layout, and all other graphs an elliptical one. Lengths are in
pixels, and y increases downward.
"""

import math
from typing import NamedTuple

import networkx as nx

Point = tuple[float, float]

_ROW_PITCH_PIXELS = 54  # between the centres of vertically adjacent boxes in one layer
_LEVEL_PITCH_PIXELS = 96  # the same, with an arrow and its label between the boxes
_MIN_COLUMN_GAP_PIXELS = 104  # between horizontally adjacent boxes, for an arrow and its label
_MAX_VERTICAL_LAYER_SIZE = 4  # or the number of layers, if that is larger


class Layout(NamedTuple):
    centres: list[Point]  # of each node's box
    is_vertical: bool  # whether the boxes are in layers from top to bottom


def compute_layout(
    node_count: int, edges: list[tuple[int, int]], is_directed: bool, box_width: float, label_width: float
) -> Layout:
    """Position the box of each node. `edges` are (tail, head) pairs of distinct nodes below `node_count`.

    `label_width` is that of the widest label of an edge.
    """
    column_gap = max(_MIN_COLUMN_GAP_PIXELS, label_width + 36)
    digraph = nx.empty_graph(node_count, nx.DiGraph)
    digraph.add_edges_from(edges)
    if layers := _find_layers(digraph, is_directed):
        return _compute_layered_layout(digraph, layers, box_width, column_gap)
    # In depth-first order, adjacent nodes tend to be consecutive, and a cycle keeps its own order.
    order = nx.dfs_preorder_nodes(digraph if is_directed else digraph.to_undirected(), sort_neighbors=sorted)
    return _compute_elliptical_layout(list(order), box_width + column_gap)


def _find_layers(digraph: nx.DiGraph, is_directed: bool) -> list[list[int]] | None:
    """Return layers of nodes such that every edge joins consecutive layers, or None if no candidate qualifies."""
    undirected = digraph.to_undirected()
    candidates = []
    if is_directed and nx.is_directed_acyclic_graph(digraph):
        candidates += [list(nx.topological_generations(digraph)), _find_graded_layers(digraph)]
    if nx.is_tree(undirected):
        is_path = max(degree for _, degree in undirected.degree) <= 2
        root = min(nx.periphery(undirected) if is_path else nx.center(undirected))
        candidates.append(list(nx.bfs_layers(undirected, root)))
    elif nx.is_connected(undirected) and nx.is_bipartite(undirected) and undirected.size() > len(undirected):
        candidates.append([sorted(side) for side in nx.bipartite.sets(undirected)])
    for layers in candidates:
        depths = {node: depth for depth, layer in enumerate(layers) for node in layer}
        if all(abs(depths[tail] - depths[head]) == 1 for tail, head in digraph.edges):
            return layers
    return None


def _find_graded_layers(digraph: nx.DiGraph) -> list[list[int]]:
    """Return layers in which every edge points to the next layer, if any exist. Each component starts at 0."""
    depths: dict[int, int] = {}
    for component in nx.weakly_connected_components(digraph):
        offsets = {min(component): 0}
        for parent, child in nx.bfs_edges(digraph.to_undirected(as_view=True), min(component)):
            offsets[child] = offsets[parent] + (1 if digraph.has_edge(parent, child) else -1)
        depths |= {node: offset - min(offsets.values()) for node, offset in offsets.items()}
    return [[node for node in digraph if depths[node] == depth] for depth in sorted(set(depths.values()))]


def _compute_layered_layout(
    digraph: nx.DiGraph, layers: list[list[int]], box_width: float, column_gap: float
) -> Layout:
    """Arrange `layers` from left to right or, if there are many small ones, from top to bottom.

    The barycentre heuristic orders each layer: a node's key is the mean offset of its neighbours in earlier layers.
    """
    max_layer_size = max(map(len, layers))
    is_vertical = len(layers) > 3 and max_layer_size <= max(_MAX_VERTICAL_LAYER_SIZE, len(layers))
    column_pitch = box_width + column_gap + 20 + 6 * min(max_layer_size, 16)
    offsets: dict[int, float] = {}  # from the middle of a node's layer, in nodes
    positions: dict[int, Point] = {}

    def compute_sort_key(node: int) -> tuple[float, int]:
        neighbour_offsets = [
            offsets[neighbour] for neighbour in nx.all_neighbors(digraph, node) if neighbour in offsets
        ]
        return sum(neighbour_offsets) / max(len(neighbour_offsets), 1), node

    for depth, layer in enumerate(layers):
        for index, node in enumerate(sorted(layer, key=compute_sort_key)):
            offsets[node] = index - (len(layer) - 1) / 2
            if is_vertical:
                positions[node] = offsets[node] * (box_width + 24), depth * _LEVEL_PITCH_PIXELS
            else:
                positions[node] = depth * column_pitch, offsets[node] * _ROW_PITCH_PIXELS
    return Layout([positions[node] for node in digraph], is_vertical)


def _compute_elliptical_layout(order: list[int], column_pitch: float) -> Layout:
    """Arrange the nodes in `order` clockwise from the top, two on each level, so that only the height grows."""
    node_count = len(order)
    level_pitch = _LEVEL_PITCH_PIXELS * (1 if node_count <= 12 else 0.8)
    min_radius = column_pitch / 2
    max_radius = min_radius + min(9 * node_count, 130)
    positions = {}
    for index, node in enumerate(order):
        level, x_sign = (index, 1) if index <= node_count / 2 else (node_count - index, -1)
        sine = math.sin(math.pi * level / (node_count / 2))
        x = 0 if sine < 1e-9 else x_sign * max(min_radius, max_radius * sine**0.7)
        positions[node] = x, level * level_pitch
    return Layout([positions[node] for node in range(node_count)], is_vertical=False)
