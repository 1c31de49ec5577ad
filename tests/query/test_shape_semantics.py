"""The attributes of shapes, and directed shapes on undirected graphs, through the public API."""

import networkx as nx
import numpy as np
import pytest
from networkx.algorithms.isomorphism import GraphMatcher, categorical_edge_match, categorical_node_match

import oddgraph as og

NETWORK = nx.gnm_random_graph(9, 20, seed=0)


def find_all(graph, shape, **options):
    return og.find(graph, shape, statistic="none", top=None, overlap=True, threads=1, **options)


def count_monomorphisms(network, shape, **matchers):
    return sum(1 for _ in GraphMatcher(network, shape, **matchers).subgraph_monomorphisms_iter())


def build_labelled_path(name, node_values, edge_values=()):
    path = nx.path_graph(len(node_values))
    nx.set_node_attributes(path, dict(enumerate(node_values)), name)
    nx.set_edge_attributes(path, dict(zip(path.edges, edge_values, strict=False)), name)
    return path


@pytest.mark.parametrize("name", ["label", "colour"])
@pytest.mark.parametrize("choices", [("A", "B"), (1, 2), (0.1, 2.0), (True, False), tuple(np.arange(2))])
def test_node_and_edge_attributes_agree_with_networkx(name, choices):
    network = NETWORK.copy()
    nx.set_node_attributes(network, {node: choices[node % 2] for node in network}, name)
    nx.set_edge_attributes(network, {edge: choices[index % 2] for index, edge in enumerate(network.edges)}, name)
    shape = build_labelled_path(name, [*choices, choices[0]], choices)
    matchers = {"node_match": categorical_node_match(name, None), "edge_match": categorical_edge_match(name, None)}
    expected_count, graph = count_monomorphisms(network, shape, **matchers), og.Graph.from_networkx(network)
    assert og.count_mappings(graph, shape) == len(find_all(graph, shape)) == expected_count > 0


def test_label_matches_type_column_and_absent_label_matches_nothing():
    graph = og.Graph.from_networkx(build_labelled_path("type", "ABBA"))
    assert og.count_mappings(graph, build_labelled_path("label", "AB")) == 2
    assert og.count_mappings(graph, build_labelled_path("label", ["A", None, "A"])) == 0
    assert og.count_mappings(graph, build_labelled_path("label", "AC")) == 0


@pytest.mark.parametrize("search", [og.count_mappings, find_all])
@pytest.mark.parametrize(
    ("name", "options"), [("color", {}), ("label", {"label": "label"}), ("label", {"ignore": "label"})]
)
def test_attribute_without_testable_column_is_rejected(search, name, options):
    graph = og.Graph.from_networkx(build_labelled_path("label", [0, 1, 0]), **options)
    with pytest.raises(og.InputError, match=f"node attribute '{name}'"):
        search(graph, build_labelled_path(name, [0, 1]))


def test_attribute_of_networkx_generator_is_noted():
    matches = find_all(og.Graph.from_networkx(nx.cycle_graph(4)), nx.complete_bipartite_graph(2, 2))
    assert len(matches) == 1 and "'bipartite', which was not matched" in matches.notes[0]


def test_types_and_labels_of_shape_file_are_matched(tmp_path):
    (tmp_path / "shape.graph").write_text("t 2 1\nv 0 A\nv 1 B\ne 0 1\n")
    assert og.count_mappings(og.Graph.from_networkx(build_labelled_path("type", "ABBA")), tmp_path / "shape.graph") == 2
    graph = og.Graph.from_networkx(build_labelled_path("label", "ABBA", "XYY"))
    nx.write_graphml(build_labelled_path("label", "AB", "X"), tmp_path / "shape.graphml")
    assert og.count_mappings(graph, tmp_path / "shape.graphml") == 1
    (tmp_path / "shape.csv").write_text("source,target,label,amount\na,b,Y,5\nb,a,Y,6\n")
    assert og.count_mappings(graph, tmp_path / "shape.csv") == 4
    assert "amount were not matched" in find_all(graph, tmp_path / "shape.csv").notes[0]


@pytest.mark.parametrize(
    ("shape", "reference"),
    [
        ("cycle:3", nx.cycle_graph(3)),
        ("chain:4", nx.path_graph(4)),
        ("fan-in:4", nx.star_graph(3)),
        ("fan-out:3", nx.star_graph(2)),
        ("scatter-gather:5", nx.complete_bipartite_graph(2, 3)),
        ("(a)-->(b)-->(c)-->(a)", nx.cycle_graph(3)),
        (nx.cycle_graph(4, nx.DiGraph), nx.cycle_graph(4)),
    ],
)
def test_directed_shape_matches_undirected_edges_in_either_direction(shape, reference):
    graph, expected_count = og.Graph.from_networkx(NETWORK), count_monomorphisms(NETWORK, reference)
    assert og.count_mappings(graph, shape) == expected_count > 0
    assert len(find_all(graph, shape)) == expected_count // count_monomorphisms(reference, reference)


def test_directed_shape_file_matches_undirected_triangle(tmp_path):
    (tmp_path / "cycle.csv").write_text("source,target\na,b\nb,c\nc,a\n")
    graph = og.Graph.from_networkx(nx.cycle_graph(3))
    assert og.count_mappings(graph, tmp_path / "cycle.csv", directed_shape=True) == 6


@pytest.mark.parametrize("shape", ["cycle:2", "(a)-->(b)-->(a)"])
def test_undirected_edge_is_not_used_twice(shape):
    graph = og.Graph.from_networkx(nx.MultiGraph([(0, 1), (1, 2), (1, 2)]))
    assert [sorted(match.edge_rows) for match in find_all(graph, shape)] == [[1, 2]]
    assert og.count_mappings(graph, shape) == 2


def build_timed_triangle():
    edges = [(node, (node + 1) % 3, {"time": node, "amount": 100.0}) for node in range(3)]
    return og.Graph.from_networkx(nx.Graph(edges))


def test_match_on_undirected_graph_claims_no_direction():
    matches = find_all(build_timed_triangle(), "cycle:2..3")
    (match,) = matches
    assert (match.shape, match.roles) == ("cycle:3", ("node 1", "node 2", "node 3"))
    assert match.summary == "3 accounts form a ring." and "The graph is undirected" in matches.notes[0]


@pytest.mark.parametrize("options", [{"chronological": True}, {"keep": 0.8}])
def test_flow_constraint_is_rejected_on_undirected_graph(options):
    with pytest.raises(og.InputError, match="the graph is undirected"):
        find_all(build_timed_triangle(), "cycle:3", **options)
