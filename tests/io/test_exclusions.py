"""Labels never become attributes, ignored columns are recorded, and no option is dropped silently."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
import scipy.io

import oddgraph as og

EDGES = "source,target\na,b\nb,c\nc,d\n"
NODES = pl.DataFrame({"id": list("abcd"), "bad": [0, 1, 0, 1]})


def test_label_file_that_is_the_node_file_is_withheld(tmp_path, write_file):
    NODES.write_csv(path := tmp_path / "nodes.csv")
    (link := tmp_path / "link.csv").symlink_to(path)
    for nodes, labels in ((path, path), (path, f"{tmp_path}/./nodes.csv"), (path, link), (NODES, NODES), (path, NODES)):
        graph = og.read_graph(write_file(EDGES), nodes, labels=labels)
        assert (graph.node_table.columns, graph.labels.tolist()) == ([], [0, 1, 0, 1])
        assert "Withheld from detectors, as the labels: bad." in graph.notes


@pytest.mark.parametrize(
    "labels",
    [
        NODES["bad"],
        NODES.rename({"bad": "verdict"}),
        NODES.head(2),
        dict(NODES.rows()),
        ["b", "d"],
    ],
)
def test_node_column_that_the_labels_were_taken_from_is_withheld(write_file, labels):
    nodes = NODES.with_columns(active=pl.Series([1, 1, 0, 0]))
    assert og.read_graph(write_file(EDGES), nodes, labels=labels).node_table.columns == ["active"]


def test_copy_of_the_label_column_is_withheld_unless_included(write_file):
    nodes = NODES.with_columns(closed=pl.col("bad") == 1)
    assert og.read_graph(write_file(EDGES), nodes, label="bad").node_table.columns == []
    assert og.read_graph(write_file(EDGES), nodes, label="bad", include="closed").node_table.columns == ["closed"]
    assert og.Graph.from_scipy(np.eye(4), nodes.drop("id"), labels=nodes["bad"]).node_table.columns == []


def test_label_column_loses_its_role_and_its_periods(write_file):
    nodes = NODES.select("id", type=pl.Series(["shop", "mule", "firm", "mule"]))
    periods = nodes.join(pl.DataFrame({"week": [1, 2]}), how="cross")
    graph = og.read_graph(write_file(EDGES), periods, labels=nodes, positive="mule")
    assert (graph.node_types, graph.node_table.columns, graph.period_table.columns) == (None, [], ["week"])


def test_unrelated_column_with_the_heading_of_the_labels_is_kept(write_file):
    nodes = NODES.select("id", type=pl.Series(["shop", "shop", "firm", "firm"]))
    assert og.read_graph(write_file(EDGES), nodes, labels=NODES.rename({"bad": "type"})).roles.node_type == "type"


def test_label_file_that_is_the_edge_file_is_withheld(write_file):
    path = write_file("from_account,to_account,bad\na,b,0\nb,c,1\n")
    graph = og.read_graph(path, labels=path)
    assert (graph.edge_table.columns, graph.edges_frame([1]).rows()) == ([], [("b", "c", 1)])


@pytest.mark.parametrize("values", [[0, 1, 0, 1], [0, 2, 3, 1], [False, True, False, True], np.arange(4) / 3])
def test_scalar_y_is_not_an_attribute(tmp_path, values):
    network = nx.path_graph(4)
    nx.set_node_attributes(network, {node: {"age": node, "y": value} for node, value in enumerate(values)})
    nx.write_graphml(network, path := tmp_path / "graph.graphml")
    assert og.Graph.from_networkx(network).node_table.columns == og.read_graph(path).node_table.columns == ["age"]
    assert og.Graph.from_networkx(network, include="y").node_table.columns == ["age", "y"]


@pytest.mark.parametrize(
    ("columns", "expected_names"),
    [
        ({"x": [1, 2, 3, 4], "y": [4, 5, 6, 7]}, ["x", "y"]),
        ({"x": [0.5, 2, 3, 4], "y": [4.5, 5, 6, 7]}, ["x", "y"]),
        ({"x": [0.5, 2, 3, 4], "y": [0, 1, 2, 0]}, ["x"]),
        ({"x": [1, 2, 3, 4], "y": [0, 1, 1, 0]}, ["x"]),
        ({"target": [0, 1, 1, 0]}, []),
        ({"target": [10, 20, 30, 40]}, ["target"]),
    ],
)
def test_coordinate_is_distinguished_from_a_target_variable(write_file, columns, expected_names):
    assert og.read_graph(write_file(EDGES), {"id": list("abcd"), **columns}).node_table.columns == expected_names


def test_only_ignored_columns_are_recorded_as_ignored(read_tables):
    network = nx.DiGraph([("a", "b", {"memo": "m", "is_sar": 0})])
    nx.set_node_attributes(network, {"a": {"ssn": 1, "bad": 1}, "b": {"ssn": 2, "bad": 0}})
    options = {"ignore": "MEMO,ssn", "label": "bad", "labels": ["a"]}
    for graph in (
        read_tables("source,target,memo,is_sar\na,b,m,0\n", "id,ssn,bad\na,1,1\nb,2,0\n", **options),
        og.Graph.from_networkx(network, **options),
    ):
        assert (graph.excluded_edge_columns.ignored, graph.excluded_node_columns.ignored) == (("memo",), ("ssn",))


def test_ignored_column_cannot_be_a_display_name(get_error_message):
    assert "cannot be both" in get_error_message("source,target,p,q\na,b,Al,Bo\n", name="p,q", ignore="p")


@pytest.mark.parametrize("option", ["sheet", "node_sheet", "source", "target", "node_id"])
def test_inapplicable_option_for_a_whole_graph_is_rejected(tmp_path, option):
    nx.write_graphml(nx.path_graph(2), graphml_path := tmp_path / "graph.graphml")
    scipy.io.savemat(mat_path := tmp_path / "graph.mat", {"A": np.eye(2)})
    for path in (graphml_path, mat_path):
        with pytest.raises(og.InputError, match=f"{option}="):
            og.read_graph(path, **{option: "other"})


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"unlisted": "unknown"}, "needs --labels"),
        ({"invert_rates": True}, "needs --rates"),
        ({"labels": NODES, "label": "badd"}, "Did you mean 'bad'"),
        ({"labels": NODES, "node_type": "type"}, "column of the node table"),
    ],
)
def test_option_without_its_input_is_rejected(get_error_message, options, expected_message):
    assert expected_message in get_error_message(EDGES, **options)


@pytest.mark.parametrize(
    "options",
    [{"separator": ";"}, {"header": False}, {"encoding": "cp1251"}, {"date_order": "dmy"}, {"timezone": "UTC"}],
)
def test_parsing_option_without_effect_is_noted(read_tables, options):
    for graph in (
        og.read_graph({"source": ["a"], "target": ["b"]}, **options),
        og.Graph.from_networkx(nx.path_graph(2), **options),
    ):
        assert any(f"{next(iter(options))}= has no effect" in note for note in graph.notes)
    assert not any("no effect" in note for note in read_tables("a;b;2026-03-14\n", **options).notes)


@pytest.mark.slow
def test_encoding_applies_to_an_exclusion_list(write_file):
    graph = og.read_graph(write_file("source,target\nИван,b\nb,c\n".encode("cp1251")), encoding="cp1251")
    path = write_file("Иван\n".encode("cp1251"), "excluded.txt")
    assert not og.find(graph, "chain:3", statistic="none", exclude=path)
