"""The conventions of wallets, flow logs, log directories and partitioned data sets."""

from datetime import datetime

import networkx as nx
import polars as pl
import pytest

import oddgraph as og
from oddgraph.io import require_flow_columns

FLOW_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action "
    "log-status\n"
)
FLOW_ROWS = (
    "2 111122223333 eni-0a 10.0.0.1 10.0.1.1 40000 443 6 9 900 1767225600 1767225630 ACCEPT OK\n"
    "2 111122223333 eni-0a - - - - - - - 1767225640 1767225650 - NODATA\n"
    "2 111122223333 eni-0a 10.0.0.2 10.0.1.2 40001 22 6 10 901 1767225660 1767225690 ACCEPT OK\n"
)


def list_edges(graph):
    return list(zip(graph.ids_of(graph.source), graph.ids_of(graph.target), strict=True))


@pytest.mark.parametrize(
    "header", [FLOW_HEADER, FLOW_HEADER.replace(" ", "\xa0"), FLOW_HEADER.replace(" dstaddr", "\xa0dstaddr"), ""]
)
def test_flow_log_with_any_header(read_tables, header):
    graph = read_tables(header + FLOW_ROWS)
    assert list_edges(graph) == [("10.0.0.1", "10.0.1.1"), ("10.0.0.2", "10.0.1.2")]
    assert (graph.roles.time, graph.roles.port) == ("start", "dstport")
    assert "left out 1 row without a source or a target" in graph.notes[1]


def test_flow_log_keeps_positional_names_that_options_use(read_tables):
    assert read_tables(FLOW_ROWS, source="column_5", target="column_4").roles.source == "column_5"


def test_etherscan_contract_creation_and_failure(read_tables):
    text = "Txhash,From,To,ContractAddress,Value,Status\n0x1,a,b,,5,\n0x2,b,c,,4,Error(0)\n0x3,b,,d,1,\n"
    graph = read_tables(text)
    assert (list_edges(graph), graph.input_rows.tolist()) == ([("a", "b"), ("b", "d")], [0, 2])
    assert "left out 1 row whose Status is a failure" in graph.notes[1]
    assert read_tables(text, include="Status").n_edges == 3


def test_checksum_case_of_an_address_is_one_node(read_tables):
    address = "0x" + "aB" * 20
    graph = read_tables(f"from,to\n{address},0xaB\n0xab,{address.lower()}\n")
    assert list(graph.node_ids) == [address, "0xaB", "0xab"]


def test_charge_is_paid_by_its_recipient(read_tables):
    graph = read_tables(
        "Type,From,To,Amount (total)\nPayment,Me,Bo,- $20.00\nCharge,Me,Cy,+ $9.00\nCharge,Di,Me,- $5\n"
    )
    assert (list_edges(graph), graph.amounts.tolist()) == ([("Me", "Bo"), ("Cy", "Me"), ("Me", "Di")], [20, 9, 5])


def test_zeek_directory_counts_each_connection_once(write_file, tmp_path):
    for name in ("conn.00.log", "conn.01.log", "dns.00.log", "x509.00.log"):
        write_file("#fields\tts\tid.orig_h\tid.resp_h\n1767225600\ta\tb\n", name)
    graph = og.read_graph(tmp_path)
    assert graph.n_edges == 2
    assert "left out 2 files without rows of this table: dns.00.log, x509.00.log" in graph.notes[1]
    assert og.read_graph(tmp_path / "dns.*").n_edges == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("is_uniform", [True, False])
def test_partition_date_does_not_replace_a_time_found_by_its_values(tmp_path, suffix, is_uniform):
    for day in (1, 2):
        (directory := tmp_path / f"date=2026-01-0{day}" / f"region=r{day}").mkdir(parents=True)
        frame = pl.DataFrame({"src": ["a"] * day, "dst": "b", "start": 1767225600 + 86400 * (day - 1) + 60})
        frame = frame.with_columns(size=1) if day == 2 and not is_uniform else frame
        getattr(frame, f"write_{suffix}")(directory / f"part.{suffix}")
    graph = og.read_graph(tmp_path)
    assert graph.edge_table[graph.roles.time].to_list() == [datetime(2026, 1, day, 0, 1) for day in (1, 2, 2)]
    assert graph.edge_table["region"].to_list() == ["r1", "r2", "r2"]
    assert ("size" in graph.edge_table.columns) != is_uniform


def test_error_in_a_set_of_parquet_files_names_the_file_and_record(tmp_path):
    for name, targets in (("1", ["b", "c"]), ("2", []), ("3", ["d", None])):
        frame = pl.DataFrame({"source": ["a"] * len(targets), "target": targets}, {"source": str, "target": str})
        frame.write_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(og.InputError, match=r"3\.parquet, record 2, column 'target'"):
        og.read_graph(tmp_path)


def test_neo4j_id_spaces_name_the_sides(read_tables):
    graph = read_tables(":START_ID(Person),:END_ID(Company)\n1,1\n", "id:ID(Person),age:int\n1,40\n")
    assert list_edges(graph) == [("person:1", "company:1")]


def test_relation_and_entity_headings(read_tables, get_error_message):
    assert read_tables("employee_id,boss_id\n1,2\n2,3\n").n_nodes == 3
    assert "--bipartite" in get_error_message("patient,doctor\n1,2\n2,3\n")


@pytest.mark.parametrize(
    ("text", "link_on", "expected"),
    [
        ("from,to,receiver_city\nA,B,x\nC,D,x\n", "receiver_city", ("receiver_city", ["B", "D"])),
        ("from,to,from_phone,to_phone\nA,B,1,2\nC,D,2,3\n", "from_phone,to_phone", ("phone", ["B", "C"])),
        ("account,counterparty,amount,device\nA,X,5,d\nB,Y,-5,d\n", "device", ("device", ["A", "B"])),
        ("account,counterparty,amount,partner_ip\nA,X,5,d\nB,Y,-5,d\n", "partner_ip", ("partner_ip", ["X", "Y"])),
    ],
)
def test_link_column_describes_the_side_that_it_names(read_tables, text, link_on, expected):
    graph = read_tables(text, link_on=link_on)
    assert [(group.column, sorted(graph.ids_of(group.nodes))) for group in graph.link_groups] == [expected]


@pytest.mark.parametrize(
    ("labels", "sections", "expected"),
    [
        ("abc", "*Arcs\n1 2\n*Edges\n2 3\n", [("a", "b"), ("b", "c"), ("c", "b")]),
        ("abc", "*Arcslist\n1 2 3\n", [("a", "b"), ("a", "c")]),
        ("aac", "*Arcs\n1 3\n2 3\n", [("1", "3"), ("2", "3")]),
    ],
)
def test_pajek_files_that_networkx_misreads(write_file, labels, sections, expected):
    """If NetworkX reads all of these correctly, `formats.pajek` can use it."""
    text = "*Vertices 3\n" + "".join(f'{number} "{label}"\n' for number, label in enumerate(labels, 1)) + sections
    assert list_edges(og.read_graph(write_file(text, "graph.net"))) == expected
    assert nx.DiGraph(nx.parse_pajek(text)).number_of_edges() < len(expected)


def test_gexf_attribute_defaults_apply(tmp_path):
    network = nx.DiGraph([("a", "b")], node_default={"age": 7})
    network.nodes["a"]["age"] = 1
    nx.write_gexf(network, path := tmp_path / "graph.gexf")
    assert og.read_graph(path).node_table["age"].to_list() == [1, 7]


def test_gross_could_be_the_amount(read_tables):
    with pytest.raises(og.InputError, match="Gross could hold it"):
        require_flow_columns(read_tables("From,To,Gross,Date\na,b,20.00,2025-01-01\nb,c,5.00,2025-01-02\n"))
