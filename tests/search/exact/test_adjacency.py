"""The adjacency structure, k-cores and bipartiteness, compared with NetworkX."""

import networkx as nx
import numpy as np
import pytest

from oddgraph.search.exact.adjacency import IN, OUT, build_adjacency, compute_k_core, has_odd_cycle

NODE_COUNT = 14


@pytest.mark.parametrize("seed", range(60))
def test_neighbours_k_cores_and_odd_cycles_match_networkx(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.integers(NODE_COUNT, size=(2, rng.integers(40)), dtype=np.int32)
    is_usable = (source != target) & (rng.random(len(source)) < 0.9)
    if seed % 3 == 0:  # a bipartite graph
        is_usable &= (source + target) % 2 == 1
    directed = nx.empty_graph(NODE_COUNT, nx.DiGraph)
    directed.add_edges_from(zip(source[is_usable].tolist(), target[is_usable].tolist(), strict=True))
    undirected = directed.to_undirected()

    adjacency = build_adjacency(source, target, is_usable, NODE_COUNT)
    assert [array.dtype for array in adjacency] == [np.int64, np.int32, np.uint8]
    for node in range(NODE_COUNT):
        entries, expected_neighbours = slice(*adjacency.offsets[node : node + 2]), sorted(undirected[node])
        expected_directions = [
            OUT * directed.has_edge(node, neighbour) + IN * directed.has_edge(neighbour, node)
            for neighbour in expected_neighbours
        ]
        assert adjacency.neighbours[entries].tolist() == expected_neighbours
        assert adjacency.directions[entries].tolist() == expected_directions
    for min_degree in range(4):
        assert set(np.flatnonzero(compute_k_core(adjacency, min_degree))) == set(nx.k_core(undirected, min_degree))
    assert has_odd_cycle(source, target, is_usable, NODE_COUNT) != nx.is_bipartite(undirected)


def test_parallel_edges_do_not_overflow_the_direction_bits():
    source, target = np.zeros(256, np.int32), np.ones(256, np.int32)
    assert build_adjacency(source, target, np.ones(256, bool), 2).directions.tolist() == [OUT, IN]
