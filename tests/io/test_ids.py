import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.io import read_ids
from oddgraph.io.schema.factorisation import factorise_ids

BANK_TRANSFERS = "from_bank,from_account,to_bank,to_account\n1,100,2,100\n2,100,1,200\n"


@pytest.mark.parametrize("seed", range(10))
def test_factorisation_matches_a_dict(seed):
    rng = np.random.default_rng(seed)
    source, target, node = (
        [f"account number {index}" for index in rng.integers(0, 90, size)] for size in (70, 70, 1 + 9 * seed)
    )
    expected_ids = list(
        dict.fromkeys([*node, *(endpoint for pair in zip(source, target, strict=True) for endpoint in pair)])
    )
    ids, indices = factorise_ids(*map(pl.Series, (source, target, node)))
    assert ids.to_list() == expected_ids
    assert [part.tolist() for part in indices] == [
        list(map(expected_ids.index, part)) for part in (source, target, node)
    ]


@pytest.mark.parametrize("spelling", ["5", "007", "+7", "-0", "7 ", "1e2", "٧", "7.", "99999999999"])
def test_integer_spellings_are_factorised_as_text(spelling):
    source, target, node = np.random.default_rng(0).integers(0, 120, (3, 150)).astype(str).tolist()
    target[130], node = spelling, node[:20]
    expected_ids = list(
        dict.fromkeys([*node, *(endpoint for pair in zip(source, target, strict=True) for endpoint in pair)])
    )
    ids, indices = factorise_ids(*map(pl.Series, (source, target, node)))
    assert ids.to_list() == expected_ids
    assert [part.tolist() for part in indices] == [
        list(map(expected_ids.index, part)) for part in (source, target, node)
    ]


@pytest.mark.parametrize("ids", [["b", "a", "c", "d"], [9**12, -5, 7, 3]])
def test_hash_collisions_do_not_merge_ids(monkeypatch, ids):
    monkeypatch.setattr(pl.Series, "hash", lambda column: pl.zeros(len(column), pl.UInt64, eager=True))
    source, target = [0, 2, 1, 3], [1, 0, 2, 2]
    actual_ids, indices = factorise_ids(pl.Series(ids)[source], pl.Series(ids)[target])
    assert actual_ids.to_list() == ids
    assert [part.tolist() for part in indices] == [source, target]


def test_equal_numbers_with_different_spellings_are_distinct_ids(read_tables):
    assert list(read_tables("source,target\n1e2,01\n100,1\n").node_ids) == ["1e2", "01", "100", "1"]
    assert list(read_tables("source,target\n1e3,01\n1000,1\n").node_ids) == ["1e3", "01", "1000", "1"]


def test_ids_are_kept_as_written(read_tables):
    expected_ids = ["007", "7", "12345678901234567890", "12345678901234567891", "NA", "null", "東京", "a", "A", "1.10"]
    graph = read_tables(
        "source,target\n"
        + "".join(f"{source},{target}\n" for source, target in zip(expected_ids[::2], expected_ids[1::2], strict=True))
    )
    assert list(graph.node_ids) == expected_ids


def test_node_table_determines_the_node_order(read_tables):
    graph = read_tables("source,target\nx,b\nb,a\n", "id,age\na,1\nlone,2\nb,3\n")
    assert list(graph.node_ids) == ["a", "lone", "b", "x"]
    assert graph.node_table["age"].to_list() == [1, 2, 3, None]
    assert "1 node is only in edges.csv, and 1 only in nodes.csv." in graph.notes


def test_float_suffix_is_stripped_from_ids(read_tables):
    assert list(read_tables("source,target\n12,13\n", "id,age\n13.0,1\n12.0,2\n14.0,3\n").node_ids) == [
        "13",
        "12",
        "14",
    ]
    assert read_tables("source,target\n12,12.0\n12.0,12\n").n_nodes == 2
    assert list(read_tables("source,target\n1.0,1\n1.1,1\n").node_ids) == ["1.0", "1", "1.1"]
    edges = pl.DataFrame({"source": [12], "target": [13]})
    assert list(og.read_graph(edges, pl.DataFrame({"id": [13.0, 12.0]})).node_ids) == [13, 12]


def test_composite_ids(read_tables):
    graph = read_tables(
        BANK_TRANSFERS, "bank,account,age\n2,100,5\n", source="from_bank,from_account", target=["to_bank", "to_account"]
    )
    assert list(graph.node_ids) == ["2/100", "1/100", "1/200"]
    assert graph.edges_frame([1]).row(0)[:4] == ("2", "100", "1", "200")
    assert read_tables("a,b,c,d\nx/y,z,x,y/z\n", source=["a", "b"], target=["c", "d"]).n_nodes == 2


@pytest.mark.parametrize("options", [{}, {"source": "from_account", "target": "to_account"}])
def test_account_number_at_two_banks_is_ambiguous(get_error_message, options):
    message = get_error_message(BANK_TRANSFERS, **options)
    assert "'100' appears under the banks '1' and '2'" in message
    assert "--source 'from_bank,from_account'" in message


def test_duplicate_account_headers_after_bank_columns(read_tables, get_error_message):
    content = "From Bank,Account,To Bank,Account\n1,100,2,200\n"
    assert list(read_tables(content).node_ids) == ["100", "200"]
    assert "--target 'To Bank,Account.1'" in get_error_message(content + "3,100,2,200\n")


@pytest.mark.parametrize(
    ("edges", "nodes", "expected_message"),
    [
        ("source,target\na,b\n\nb,\n", None, "line 4, column 'target': the ID is missing"),
        ("source,target\na,b\n\xa0,c\n", None, "line 3, column 'source': the ID is missing"),
        ("source,target,amount\na,b,1\nb,c,2\n,d,7\n", None, "line 4, column 'source': the ID is missing"),
        ("source,target\na,1.23457E+19\n", None, "lost digits"),
        ("source,target\na,b\n", "id,age\na,1\nb,2\na,3\n", "line 4, column 'id': the ID 'a' is repeated from line 2"),
        ("source,target\na,b\n", "id,date\na,2026-01-01\nb,2026-01-01\nc,2026-01-01\na,2026-01-02\n", "is repeated"),
        ("source,target\n007,008\n", "id,age\n7,1\n8,2\n", "hardly overlap"),
        ("source,target\n007,008\n", "id,age\n7,1\n8,2\n", "'7' and '007' differ only in leading zeros"),
        ("source,target\n1,2\n", "id,account\n1,2\n2,1\n", "--node-id"),
    ],
)
def test_invalid_ids_are_reported(get_error_message, edges, nodes, expected_message):
    assert expected_message in get_error_message(edges, nodes)


def test_id_column_is_selected_by_overlap_with_the_edges(read_tables):
    graph = read_tables("source,target\na,b\n", ",customer_id,account_id,name\n0,c1,b,Bo\n1,c2,a,Al\n")
    assert (list(graph.node_ids), graph.get_names([1])) == (["b", "a"], ["Al"])
    assert graph.node_table.columns == ["customer_id", "name"]


def test_node_table_total_is_skipped_unless_it_is_an_endpoint(read_tables):
    nodes = "id,age\na,1\nb,2\nTotal,9\n"
    assert read_tables("source,target\na,b\n", nodes).n_nodes == 2
    assert read_tables("source,target\na,Total\n", nodes).node_table["age"].to_list() == [1, 2, 9]


@pytest.mark.parametrize("periods", [("9", "10"), ("2026-W9", "2026-W10"), ("2025-12-31", "2026-01-07")])
def test_node_table_with_periods_keeps_the_latest_row(read_tables, periods):
    earlier_period, later_period = periods
    graph = read_tables(
        "source,target\na,b\nb,c\n",
        f"id,week,cases\na,{later_period},5\nb,{earlier_period},2\na,{earlier_period},1\nb,{later_period},3\n",
    )
    assert (graph.roles.period, graph.period_node_indices.tolist()) == ("week", [0, 1, 0, 1])
    assert graph.get_period_values("cases").tolist() == [5, 2, 1, 3]
    assert graph.node_table.rows() == [(5,), (3,), (None,)]


def test_unordered_or_duplicate_periods_are_rejected(get_error_message):
    assert "in order of time" in get_error_message("source,target\na,b\n", "id,month\na,Jan\na,Feb\n")
    assert "within one period" in get_error_message("source,target\na,b\n", "id,week\na,1\na,2\na,1\n")


@pytest.mark.parametrize("content", ["007\nNew York\n", "account\n007\n\nNew York", "note,id\nx,007\ny,New York\n"])
def test_read_ids(write_file, content):
    assert read_ids(write_file(content)) == ["007", "New York"]


def test_locate_normalises_ids_like_the_reader(read_tables):
    graph = read_tables("source,target\n12,Zoë\n")
    assert graph.locate([12, " 12.0", "Zoe\u0308", "012"]).tolist() == [0, 0, 1, -1]
    assert graph.locate([]).tolist() == []


def test_ids_that_span_several_blocks():
    source, target = (pl.Series([f"n{index * step % 50_021}" for index in range(70_000)]) for step in (7, 11))
    ids, indices = factorise_ids(source, target)
    assert ids.to_list() == list(dict.fromkeys(node for edge in zip(source, target, strict=True) for node in edge))
    assert all(ids.gather(part).equals(column) for part, column in zip(indices, (source, target), strict=True))
