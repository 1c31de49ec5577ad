from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

from oddgraph import Graph, InputError
from oddgraph.evaluation import injection


def make_graph(is_sparse=False, node_count=200, edge_count=600):
    rng = np.random.default_rng(0)
    attributes = rng.random((node_count, 10)) + 1
    source, target = rng.integers(node_count, size=(2, edge_count), dtype=np.int32)
    ids = pl.Series(np.arange(node_count))
    return Graph(ids, source, target, attributes=sp.csr_array(attributes) if is_sparse else attributes)


def get_dense_attributes(graph):
    return sp.csr_array(graph.attributes).toarray()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_inject_paper_adds_cliques_and_copies_farthest_attributes(is_sparse):
    graph = make_graph(is_sparse)
    original = get_dense_attributes(graph)
    injected = injection.inject_paper(graph, 1, 6, candidates=graph.n_nodes)
    clique_nodes, distant_nodes = (np.flatnonzero(injected.kinds == name) for name in ("clique", "distant"))
    assert injected.graph.adjacency[clique_nodes][:, clique_nodes].sum() == 6 * 5
    farthest_nodes = np.linalg.norm(original[distant_nodes, None] - original, axis=2).argmax(axis=1)
    assert np.array_equal(get_dense_attributes(injected.graph)[distant_nodes], original[farthest_nodes])
    assert injected.graph.labels.sum() == 12
    assert np.array_equal(injected.graph.labels, injected.kinds != "")
    assert graph.labels is None and np.array_equal(get_dense_attributes(graph), original)


def test_inject_subtle_preserves_degrees_and_attribute_values():
    graph = make_graph()
    injected = injection.inject_subtle(graph, 60)
    is_rewired, is_swapped = injected.kinds == "rewired", injected.kinds == "swapped"
    assert is_rewired.sum() == is_swapped.sum() == 30
    assert np.array_equal(injected.graph.degree[is_rewired], graph.degree[is_rewired])
    assert (injected.graph.adjacency * graph.adjacency)[is_rewired].sum() < 0.1 * graph.degree[is_rewired].sum()
    assert np.array_equal((injected.graph.attributes != graph.attributes).all(axis=1), is_swapped)
    assert np.array_equal(np.sort(injected.graph.attributes, axis=0), np.sort(graph.attributes, axis=0))


def test_dense_subgraphs_have_requested_edge_counts():
    empty_graph = make_graph(edge_count=0)
    assert injection.add_cliques(empty_graph, 3, 5, density=0.7).graph.adjacency.nnz == 2 * 3 * 7
    injected = injection.add_bipartite_blocks(empty_graph, 2, 3, 4)
    assert sorted(injected.graph.degree[injected.kinds == "bipartite"]) == [3] * 8 + [4] * 6
    assert injected.graph.edge_table.width == 0


@pytest.mark.parametrize("is_sparse", [False, True])
def test_swap_attributes_changes_requested_fraction_of_columns(is_sparse):
    graph = make_graph(is_sparse)
    injected = injection.swap_attributes(graph, 8, share=0.3)
    changed_counts = (get_dense_attributes(injected.graph) != get_dense_attributes(graph)).sum(axis=1)
    assert injected.graph.labels.sum() == 8
    assert np.array_equal(changed_counts, 3 * injected.graph.labels)


def test_injection_updates_node_and_edge_tables():
    tables = {"node_table": pl.DataFrame({"age": range(200)}), "edge_table": pl.DataFrame({"amount": range(600)})}
    graph = replace(make_graph(), attributes=None, **tables)
    injected = injection.inject_subtle(injection.inject_paper(graph, 2, 5), 20)
    assert injected.graph.edge_table["amount"].count() == injected.graph.n_edges
    is_changed = injected.graph.node_table["age"].to_numpy() != np.arange(200)
    assert np.array_equal(is_changed, np.isin(injected.kinds, ["distant", "swapped"]))


def test_seed_determines_result():
    first, same_seed, other_seed = (injection.inject_subtle(make_graph(), 20, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.graph.target, same_seed.graph.target)
    assert not np.array_equal(first.kinds, other_seed.kinds)


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match="ask for 0 to 200"):
        injection.add_cliques(make_graph(), 20, 15)
    with pytest.raises(InputError, match="density"):
        injection.add_cliques(make_graph(), 2, 5, density=0)
    with pytest.raises(InputError, match="no attributes"):
        injection.swap_attributes(replace(make_graph(), attributes=None), 4)
