"""Seeded synthetic graphs and p-values. Each graph generator returns `Endpoints`."""

import numpy as np
import polars as pl

from oddgraph.graph import Graph

Endpoints = tuple[np.ndarray, np.ndarray]  # source and target node indices, each (edge count,) int64
DEGREE_EXPONENT = 2.3


def make_power_law_edges(node_count: int, edge_count: int, seed: int = 0) -> Endpoints:
    """Sample both endpoints by node weight, so that degrees follow a power law (Chung and Lu's model)."""
    rng = np.random.default_rng(seed)
    return _sample_power_law_nodes(rng, node_count, edge_count), _sample_power_law_nodes(rng, node_count, edge_count)


def make_bipartite_edges(node_count: int, edge_count: int, seed: int = 0) -> Endpoints:
    """Sample edges from nine tenths of the nodes to the other tenth, whose degrees follow a power law."""
    rng = np.random.default_rng(seed)
    target_count = max(node_count // 10, 1)
    return rng.integers(target_count, node_count, edge_count), _sample_power_law_nodes(rng, target_count, edge_count)


def make_dense_edges(edge_count: int, seed: int = 0, density: float = 0.2) -> Endpoints:
    """Sample uniform edges among the number of nodes that gives `density` edges per node pair."""
    node_count = int((2 * edge_count / density) ** 0.5)
    return tuple(np.random.default_rng(seed).integers(node_count, size=(2, edge_count)))


def make_parallel_edges(node_count: int, edge_count: int, seed: int = 0, multiplicity: int = 30) -> Endpoints:
    """Sample a power-law multigraph in which each node pair is repeated about `multiplicity` times."""
    source, target = make_power_law_edges(node_count, max(edge_count // multiplicity, 1), seed)
    pair_indices = np.random.default_rng(seed).integers(len(source), size=edge_count)
    return source[pair_indices], target[pair_indices]


def make_giant_hub_edges(node_count: int, edge_count: int, seed: int = 0) -> Endpoints:
    """Sample uniform edges, except that node 0 is adjacent to half of all nodes, by edges of random direction."""
    rng = np.random.default_rng(seed)
    endpoints = rng.integers(node_count, size=(2, edge_count))
    hub_degree = min(node_count // 2, edge_count)
    hub_sides = rng.integers(2, size=hub_degree)
    endpoints[hub_sides, np.arange(hub_degree)] = 0
    endpoints[1 - hub_sides, np.arange(hub_degree)] = 1 + rng.permutation(node_count - 1)[:hub_degree]
    return tuple(endpoints)


def make_grid_edges(side_length: int, diagonals: bool = False) -> Endpoints:
    """Return a square lattice in which an interior node has 4 neighbours, or 8 with `diagonals`."""
    nodes = np.arange(side_length * side_length).reshape(side_length, side_length)
    shifted_pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
    if diagonals:
        shifted_pairs += [(nodes[:-1, :-1], nodes[1:, 1:]), (nodes[:-1, 1:], nodes[1:, :-1])]
    return tuple(np.concatenate(blocks, axis=None) for blocks in zip(*shifted_pairs, strict=True))


def build_graph(endpoints: Endpoints, node_count: int | None = None, attributes: np.ndarray | None = None) -> Graph:
    """Return a `Graph` whose IDs are its node indices. `node_count` defaults to the largest endpoint plus 1."""
    source, target = (nodes.astype(np.int32) for nodes in endpoints)
    node_count = node_count or int(max(source.max(), target.max())) + 1
    return Graph(pl.Series("node", np.arange(node_count)), source, target, attributes=attributes)


def sample_uniform_pvalues(node_count: int, seed: int) -> np.ndarray:
    """Return (node_count,) p-values, uniform on (0, 1]."""
    return 1 - np.random.default_rng(seed).random(node_count)


def sample_self_avoiding_walk(
    graph: Graph, rng: np.random.Generator, node_count: int, start_node: int | None = None
) -> list[int]:
    """Return a random simple path of `node_count` nodes. The walk restarts when it has no unvisited neighbour."""
    offsets, neighbours = graph.adjacency.indptr, graph.adjacency.indices
    path: list[int] = []
    while len(path) < node_count:
        path = path or [int(rng.integers(graph.n_nodes)) if start_node is None else start_node]
        unvisited = np.setdiff1d(neighbours[offsets[path[-1]] : offsets[path[-1] + 1]], path)
        path = [*path, int(rng.choice(unvisited))] if len(unvisited) else []
    return path


def _sample_power_law_nodes(rng: np.random.Generator, node_count: int, sample_size: int) -> np.ndarray:
    """Sample nodes by inverse transform. The node of rank k has weight ``k ** (-1 / (DEGREE_EXPONENT - 1))``."""
    power = 1 - 1 / (DEGREE_EXPONENT - 1)
    ranks = (1 + rng.random(sample_size) * ((node_count + 1) ** power - 1)) ** (1 / power) - 1
    node_by_rank = np.random.default_rng(node_count).permutation(node_count)
    return node_by_rank[np.minimum(ranks.astype(np.int64), node_count - 1)]
