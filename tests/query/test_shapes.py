import pickle

import networkx as nx
import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.graph import ColumnRoles, Graph
from oddgraph.query.conditions import compile_conditions
from oddgraph.query.families import FAMILIES
from oddgraph.query.parsing import is_shape_expression, parse_shape
from oddgraph.query.shape import QueryEdge


def convert_to_networkx(shape):
    return (nx.DiGraph if shape.directed else nx.Graph)([query_edge[:2] for query_edge in shape.edges])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ring:5", nx.cycle_graph(5)),
        ("path:4", nx.path_graph(4)),
        ("star:5", nx.star_graph(4)),
        ("clique:4", nx.complete_graph(4)),
        ("bipartite:2x3", nx.complete_bipartite_graph(2, 3)),
        ("tree:7", nx.balanced_tree(2, 2)),
        ("tree:6", nx.full_rary_tree(2, 6)),
        ("double-star:8", nx.Graph([(0, 1), (0, 2), (0, 3), (0, 4), (1, 5), (1, 6), (1, 7)])),
        ("double-star:5", nx.Graph([(0, 1), (0, 2), (0, 3), (1, 4)])),
        ("cycle:2", nx.DiGraph([(0, 1), (1, 0)])),
        ("cycle:4", nx.cycle_graph(4, nx.DiGraph)),
        ("chain:3", nx.path_graph(3, nx.DiGraph)),
        ("fan-in:3", nx.DiGraph([(1, 0), (2, 0)])),
        (" Fan_Out : 3 ", nx.DiGraph([(0, 1), (0, 2)])),
        ("scatter-gather:4", nx.DiGraph([(0, 1), (0, 2), (1, 3), (2, 3)])),
    ],
)
def test_named_shape_is_isomorphic_to_reference_graph(text, expected):
    (shape,) = parse_shape(text)
    assert shape.size == len(expected) and len(shape.edges) == expected.number_of_edges()
    assert nx.is_isomorphic(convert_to_networkx(shape), expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_shape_has_distinct_roles_and_round_trips_through_its_name(name):
    shapes = parse_shape("bipartite:1..3x1..4" if name == "bipartite" else f"{name}:{FAMILIES[name].min_size}..9")
    assert len(shapes) >= 6
    for shape in shapes:
        assert len(set(shape.roles)) == shape.size
        assert parse_shape(shape.name) == (shape,)


def test_range_has_no_duplicate_shapes():
    assert [shape.name for shape in parse_shape("cycle:3..5")] == ["cycle:3", "cycle:4", "cycle:5"]
    assert [shape.name[10:] for shape in parse_shape("bipartite:2..3x2..3")] == ["2x2", "2x3", "3x3"]


def test_roles_are_named_and_numbered():
    assert parse_shape("scatter-gather:4")[0].roles == ("source", "intermediary 1", "intermediary 2", "sink")
    assert parse_shape("tree:4")[0].roles == ("root", "branch 1", "leaf 1", "leaf 2")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("rnig:3", "Did you mean 'ring'"),
        ("ring 3", "as in ring:4"),
        ("ring(3)", "as in ring:4"),
        ("triangle", "Choose from: ring"),
        ("line:4", "Use path, or chain"),
        ("cycle=3", "as in cycle:3..6"),
        ("", "There is no shape"),
        ("ring", "as in ring:4"),
        ("ring:3x3", "as in ring:4"),
        ("bipartite:6", "as in bipartite:3x3"),
        ("ring:2", "cycle:2"),
        ("path:0", "starts at 2"),
        ("cycle:6..3", r"Write 3\.\.6"),
        ("path:513", "at most 512"),
        ("path:2..999999999", "at most 512"),
        pytest.param("bipartite:1..200x1..200", "narrow it", marks=pytest.mark.slow),
        ("clique:2..512", "narrow it"),
        (4, "not int"),
        (nx.Graph(), "from 1 to 512"),
        (nx.path_graph(513), "from 1 to 512"),
        (nx.Graph([(0, 1), (2, 3)]), "nothing joins '0' to '2'"),
        (nx.Graph([(0, 1), (1, 1)]), "links '1' to itself"),
    ],
)
def test_invalid_shape_is_rejected_with_hint(shape, message):
    with pytest.raises(InputError, match=message):
        parse_shape(shape)


def test_shape_of_maximum_size_is_accepted():
    assert parse_shape("ring:512")[0].size == parse_shape("-->".join(["()"] * 512))[0].size == 512


def test_networkx_shape_preserves_node_order_direction_and_parallel_edges():
    (shape,) = parse_shape(nx.MultiDiGraph([("payer", "payee"), ("payer", "payee"), ("payee", "payer")]))
    assert shape.roles == ("payer", "payee")
    assert shape.edges == (QueryEdge(0, 1, True), QueryEdge(0, 1, True), QueryEdge(1, 0, True))
    assert not parse_shape(nx.path_graph(3))[0].directed


def test_networkx_shape_attributes_compile_to_masks():
    source = np.array([0, 1], np.int32)
    table = pl.DataFrame({"category": [7, 8, 7], "size": [1, 2, 3]})
    graph = Graph(pl.Series(["a", "b", "c"]), source, source + 1, table, roles=ColumnRoles(node_type="category"))
    shape = nx.path_graph(3)
    nx.set_node_attributes(shape, {0: {"category": 7}, 1: {"type": "8"}, 2: {"size": 1}})
    conditions = compile_conditions(graph, parse_shape(shape)[0])
    assert [mask.tolist() for mask in conditions.node_masks[:2]] == [[True, False, True], [False, True, False]]
    assert conditions.node_masks[2].tolist() == [True, False, False] and not conditions.notes


def test_edge_list_is_directed_only_on_request():
    edges = Graph(pl.Series(["a", "b", "c"]), np.array([0, 1, 1, 1], np.int32), np.array([1, 0, 2, 2], np.int32))
    assert parse_shape(edges)[0].edges == (QueryEdge(0, 1, False), QueryEdge(1, 2, False))
    assert parse_shape(edges, directed=True)[0].edges == (
        QueryEdge(0, 1, True),
        QueryEdge(1, 0, True),
        QueryEdge(1, 2, True),
    )


@pytest.mark.parametrize("shape", ["ring:3", "(a)--(b)", nx.path_graph(3)])
def test_directed_option_is_rejected_for_undirected_shape(shape):
    with pytest.raises(InputError, match="only to a shape's file"):
        parse_shape(shape, directed=True)


def test_file_paths_are_distinguished_from_shape_expressions():
    assert all(
        map(is_shape_expression, ["ring:3", "rnig:3..5", "ring", "(a)-->(b)", "MATCH (a)", "p = (a)--(b)", "a-->b"])
    )
    assert is_shape_expression("a -> b -> c") and is_shape_expression("cycle=3")
    assert not any(map(is_shape_expression, ["shape.csv", "shapes/ring", r"C:\shapes\q.txt", "match.csv", "q (1).csv"]))


def test_shape_is_hashable_and_picklable():
    (shape,) = parse_shape("(a:Company)-[x]->(b) WHERE x.amount > 1 AND (a.age < b.age OR b:Person)")
    assert {pickle.loads(pickle.dumps(shape))} == {shape}
