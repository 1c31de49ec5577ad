import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp

import oddgraph as og

MATRIX = np.array([[0, 2, 0], [1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    "matrix_class", [np.array, sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array]
)
def test_every_matrix_format_gives_the_same_graph(matrix_class):
    graph = og.Graph.from_scipy(matrix_class(MATRIX), matrix_class(MATRIX))
    assert graph.edges_frame(range(3)).rows() == [(0, 1, 2), (1, 0, 1), (2, 2, 1)]
    assert (list(graph.node_ids), graph.attributes.dtype) == ([0, 1, 2], np.float64)


def test_explicit_zeros_are_not_edges_and_the_input_is_not_modified():
    matrix = sp.csr_array(([0.0, 1.0], [1, 0], [0, 1, 2]))
    graph = og.Graph.from_scipy(matrix, pl.DataFrame({"age": [1, 2], "is_fraud": [0, 1]}), labels=[1, 0])
    assert (graph.n_edges, graph.edge_table.width, matrix.nnz) == (1, 0, 2)
    assert (graph.node_table.columns, graph.labels.tolist()) == (["age"], [1, 0])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((np.ones((2, 3)),), "square"),
        ((np.ones((0, 0)),), "no nodes"),
        (("edges.csv",), "real numbers"),
        ((MATRIX * np.nan,), "nan in row 0, column 0"),
        ((MATRIX, np.ones((2, 2))), "2 rows for 3 nodes"),
        ((MATRIX, [1, np.inf, 2]), "inf in row 1"),
        ((sp.coo_array((2**31, 2**31)),), "more than 2,147,483,647"),
    ],
)
def test_invalid_matrix_is_rejected(arguments, expected_message):
    with pytest.raises(og.InputError, match=expected_message):
        og.Graph.from_scipy(*arguments)


def test_mat_label_is_read_only_on_request(tmp_path):
    variables = {"Network": sp.csc_array(MATRIX), "Attributes": np.eye(3), "Label": np.array([[0, 1, 0]])}
    scipy.io.savemat(path := tmp_path / "graph.mat", variables)
    assert og.read_graph(path).labels is None
    graph = og.read_graph(path, label="Label")
    assert (graph.labels.tolist(), graph.attributes.tolist()) == ([0, 1, 0], np.eye(3).tolist())
    with pytest.raises(og.InputError, match="Did you mean 'Label'"):
        og.read_graph(path, label="Lable")


def test_matrix_market_and_labelled_graph_files(tmp_path, write_file):
    scipy.io.mmwrite(path := tmp_path / "graph.mtx", sp.coo_array(MATRIX))
    assert og.read_graph(path).n_edges == 3
    graph = og.read_graph(write_file("t 3 1\nv 0 5 1\nv 1 4 0\nv 2 5 1\ne 2 0\n", "small.graph"))
    assert (graph.node_types.tolist(), graph.source.tolist()) == ([1, 0, 1], [2])


@pytest.mark.parametrize("nodes", [[(0, 1), (1, 0), frozenset()], [1, "1", 2.5], [" a", "a", ""], [5, 3, 4]])
def test_networkx_nodes_round_trip(nodes):
    network = nx.MultiDiGraph()
    network.add_nodes_from(
        (node, {"age": index, "x": [index, 1], "bad": index == 1}) for index, node in enumerate(nodes)
    )
    network.add_edges_from([(nodes[0], nodes[1], {"amount": 5.0}), (nodes[0], nodes[1], {"source": "web"})])
    graph = og.Graph.from_networkx(network, label="bad")
    assert list(graph.node_ids) == graph.ids_of(range(3)) == nodes
    assert graph.locate(nodes).tolist() == [0, 1, 2]
    assert (graph.labels.tolist(), graph.attributes[:, 0].tolist(), graph.amounts[0]) == ([0, 1, 0], [0, 1, 2], 5)
    exported = graph.to_networkx()
    assert list(exported.nodes(data=True)) == [(node, {"age": index}) for index, node in enumerate(nodes)]
    assert list(exported.edges) == list(network.edges)


def test_networkx_graph_without_edges():
    assert repr(og.Graph.from_networkx(nx.empty_graph(2))) == "Graph(2 nodes, 0 edges)"


def test_graphml_gives_the_same_graph_as_its_tables(tmp_path, read_tables):
    expected = read_tables(
        "source,target,amount\n007,é,1.5\n007,é,2\n", "node,age,type\né,3,shop\n007,,firm\nlone,5,shop\n"
    )
    nx.write_graphml(expected.to_networkx(), path := tmp_path / "graph.graphml")
    graph = og.read_graph(path)
    assert (list(graph.node_ids), graph.roles) == (list(expected.node_ids), expected.roles)
    assert graph.node_table.equals(expected.node_table)
    assert graph.edges_frame([0, 1]).equals(expected.edges_frame([0, 1]))


@pytest.mark.slow
def test_pyg_y_is_not_an_attribute():
    torch, data = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    pyg_data = data.Data(
        torch.eye(3), torch.tensor([[0, 1], [1, 0]]), torch.tensor([[2.0], [3.0]]), torch.tensor([0, 2, 0])
    )
    graph = og.Graph.from_pyg(pyg_data)
    assert (graph.attributes.tolist(), graph.labels, graph.node_table.width) == (np.eye(3).tolist(), None, 0)
    assert graph.edges_frame([1]).rows() == [(1, 0, 3.0)]
    assert og.Graph.from_pyg(pyg_data, label="y").labels.tolist() == [0, 1, 0]


def test_graphml_defaults_and_edge_order_which_networkx_does_not_preserve(write_file):
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="k" for="edge" attr.name="amount" attr.type="double"><default>1</default></key>
        <graph edgedefault="directed"><node id="a"/><node id="b"/>
        <edge source="b" target="a"/><edge source="a" target="b"><data key="k">5</data></edge></graph></graphml>"""
    path = write_file(content, "graph.graphml")
    assert og.read_graph(path).edges_frame([0, 1]).rows() == [("b", "a", 1), ("a", "b", 5)]
    assert list(nx.read_graphml(path).edges(data="amount")) == [("a", "b", 5), ("b", "a", None)]


def test_from_networkx_rejects_an_unknown_keyword():
    with pytest.raises(TypeError, match="lable"):
        og.Graph.from_networkx(nx.path_graph(2), lable="y")
