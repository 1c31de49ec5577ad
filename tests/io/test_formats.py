"""What a file declares about itself is believed."""

import itertools
import json
import os
import uuid
from datetime import UTC, datetime
from pathlib import Path

import networkx as nx
import polars as pl
import pytest

import oddgraph as og
from oddgraph._core.output import escape_formulas, unescape_formulas, write_frame
from oddgraph.io import read_ids
from oddgraph.io.base import ParseContext
from oddgraph.io.formats.registry import load_table

EXPORTS = Path(__file__).parent / "exports"
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{keys}
    <graph edgedefault="{default}">{body}</graph></graphml>"""


def get_edges(graph):
    return list(zip(graph.ids_of(graph.source), graph.ids_of(graph.target), strict=True))


def load_file(path):
    return load_table(path, "", ParseContext())


def test_iis_log():
    graph = og.read_graph(EXPORTS / "iis.log")
    assert (graph.n_nodes, graph.n_edges, get_edges(graph)[0]) == (10, 30, ("192.168.0.0", "10.0.0.1"))
    assert graph.edge_table["sc-status"].dtype == pl.Categorical
    assert og.read_graph(EXPORTS / "iis.log", timezone="Asia/Tokyo").times.tolist() == graph.times.tolist()


@pytest.mark.parametrize(("name_separator", "separator"), [(" ", " "), (" ", "\t"), (",", ",")])
def test_second_fields_line_is_matched_by_name(read_tables, name_separator, separator):
    lines = ["#Fields: src dst bytes", "a b 1", "#Remark: restart", "#Fields: dst src action", "c d DROP", "", "e f -"]
    text = "".join(line.replace(" ", name_separator if line[:1] == "#" else separator) + "\n" for line in lines)
    graph = read_tables(text.replace(":,", ": "))
    assert get_edges(graph) == [("a", "b"), ("d", "c"), ("f", "e")]
    assert graph.edge_table.rows() == [(1, None), (None, "DROP"), (None, None)]


def test_log_errors_name_the_line(get_error_message):
    assert "line 5: 3 cells" in get_error_message("#Fields: src dst\na b\n#Fields: dst src\nc d\ne f g\n")
    assert "is empty" in get_error_message("#Fields: src dst\n")
    assert "line 2: no #Fields" in get_error_message("#separator \\x09\na\tb\n")


def test_zeek_directives(read_tables):
    graph = read_tables(
        "#separator \\x7c\n#unset_field|UNSET\n#fields|ts|id.orig_h|id.resp_h|id.resp_p|version|local|orig_bytes\n"
        "#types|time|addr|addr|port|string|bool|count\n"
        "1700000000.5|a|b|443|1.10|T|UNSET\n1700000001.5|b|c|80|1.1|F|7\n#close|2026-01-01\n"
    )
    assert graph.edge_table.drop("ts").rows() == [("443", "1.10", True, None), ("80", "1.1", False, 7)]


@pytest.mark.parametrize(
    ("header", "undirected", "bipartite"), [("sym", True, False), ("asym", False, False), ("bip", None, True)]
)
def test_konect(write_file, header, undirected, bipartite):
    path = write_file(f"% {header} positive\n% 2 2 2\n1\t2 3 1700000000 \n2 1  1\t1700000060\n", "out.example")
    table, graph = load_file(path), og.read_graph(path)
    assert (table.undirected, table.bipartite) == (undirected, bipartite)
    assert (graph.times.tolist(), graph.edge_table["weight"].to_list()) == ([1700000000, 1700000060], [3, 1])
    assert list(load_file(EXPORTS / "out.konect").columns) == ["source", "target"]


def test_gephi_tables(read_tables):
    graph = og.read_graph(EXPORTS / "gephi-edges.csv", EXPORTS / "gephi-nodes.csv")
    assert load_file(EXPORTS / "gephi-edges.csv").undirected
    assert (graph.get_names([0]), graph.roles.edge_type) == (["Person A"], None)
    nodes = "Id,Label,X,Y,Size,age\na,Ann,1.5,2.5,10,30\nb,Bo,-3.5,4.5,10,40\nc,Cy,0.5,9.5,12,50\n"
    graph = read_tables("Source,Target,Type\na,b,Directed\nb,c,Undirected\n", nodes)
    assert (get_edges(graph), graph.undirected) == ([("a", "b"), ("b", "c"), ("c", "b")], False)
    assert graph.node_table.columns == ["Label", "age"]
    graph = read_tables("Source,Target\na,b\n", "id,label,x,y\na,0,1.5,2.5\nb,1,3.5,4.5\nc,0,5.5,0.5\n")
    assert (graph.roles.name, graph.node_table.columns) == (None, ["x", "y"])


def test_neo4j_import_tables(write_file, read_tables):
    edges = ":START_ID,:END_ID,:TYPE,rank:string,x:IGNORE\np1,m1,PAYS,1,0\np2,m1,OWNS,2,0\n"
    graph = read_tables(edges, "name,key:ID,age:int,:LABEL\nAnn,p1,30,Person\nBo,p2,40,Person\nShop,m1,,Merchant\n")
    assert graph.node_table.rows() == [("Ann", 30, "Person"), ("Bo", 40, "Person"), ("Shop", None, "Merchant")]
    assert (graph.roles.node_type, graph.edge_table.rows()) == ("node_type", [("PAYS", "1"), ("OWNS", "2")])
    assert load_file(write_file(":START_ID(Person),:END_ID(Shop)\n1,1\n")).bipartite


def test_neo4j_apoc_export(read_tables):
    text = "_id,_labels,name,_start,_end,_type\n0,:Person,Ann,,,\n1,:Shop,Deli,,,\n,,,0,1,PAYS\n"
    graph = read_tables(text, text)
    assert (get_edges(graph), graph.node_table["node_type"].to_list()) == ([("0", "1")], ["Person", "Shop"])


def test_json_strings_are_not_numbers(read_tables):
    assert og.read_graph(EXPORTS / "suricata-eve.json").edge_table["tcp.tcp_flags"].dtype == pl.Categorical
    records = [
        {"source": "1", "target": "2", "amount": "5.5", "flags": "16", "size": 3, "sentAt": "1767225600"},
        {"source": "2", "target": "3", "amount": "6.5", "flags": "1e", "size": "n/a", "sentAt": "1767225660"},
    ]
    graph = read_tables("\n".join(map(json.dumps, records)))
    assert graph.edge_table.drop("sentAt").rows() == [(5.5, "16", 3), (6.5, "1e", None)]
    assert graph.times.tolist() == [1767225600, 1767225660]


def test_graphml_strings_directions_and_neo4j_labels(write_file):
    keys = '<key id="v" for="node" attr.name="version" attr.type="string"/><key id="labels" for="node"/>'
    body = """<node id="a"><data key="v">1.10</data><data key="labels">:Host</data></node>
        <node id="b"><data key="v">1.1</data><data key="labels">:Router</data></node><node id="c"/>
        <edge source="a" target="b" directed="false"/><edge source="b" target="c"/>"""
    graph = og.read_graph(write_file(GRAPHML.format(keys=keys, default="directed", body=body), "a.graphml"))
    assert (get_edges(graph), graph.undirected) == ([("a", "b"), ("b", "c"), ("b", "a")], False)
    assert graph.node_table.rows()[:2] == [("1.10", "Host"), ("1.1", "Router")]
    body = '<node id="a"/><node id="b"/><edge source="a" target="b" directed="true"/>'
    assert not og.read_graph(
        write_file(GRAPHML.format(keys="", default="undirected", body=body), "b.graphml")
    ).undirected


def test_matrix_market_ids_start_at_one(write_file):
    text = "%%MatrixMarket matrix coordinate pattern {}\n3 3 2\n2 1\n3 2\n"
    for symmetry in ("general", "symmetric"):
        graph = og.read_graph(write_file(text.format(symmetry), "graph.mtx"))
        assert (get_edges(graph), graph.undirected) == ([(2, 1), (3, 2)], symmetry == "symmetric")


def test_parquet_uuids_and_fixed_offsets(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    ids = [uuid.UUID(int=number << 100) for number in (1, 2)]
    time = datetime(2026, 1, 1, 10, tzinfo=UTC)
    columns = {name: pa.array([value.bytes], pa.uuid()) for name, value in zip(("source", "target"), ids, strict=True)}
    table = pa.table({**columns, "time": pa.array([time], pa.timestamp("ms", "+05:30")), "p": [1], "q": [2]})
    parquet.write_table(table, path := tmp_path / "edges.parquet")
    for graph in map(og.read_graph, (path, table)):
        assert get_edges(graph) == [tuple(map(str, ids))]
        assert (graph.times.tolist(), graph.utc_offsets.tolist()) == ([time.timestamp()], [19_800])
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


def test_endpoints_of_lists_are_not_replaced_by_other_columns():
    with pytest.raises(og.InputError, match="source"):
        og.read_graph(pl.DataFrame({"source": [[1]], "target": [[2]], "first": [3], "second": [4]}))


def test_excel_1904_date_system(tmp_path):
    with pytest.importorskip("xlsxwriter").Workbook(path := tmp_path / "edges.xlsx", {"date_1904": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["source", "target", "date", "time", "due"])
        sheet.write_row(1, 0, ["a", "b", (datetime(2026, 3, 4) - datetime(1904, 1, 1)).days])
        sheet.write(1, 3, 0.5, workbook.add_format({"num_format": "hh:mm"}))
        sheet.write_datetime(1, 4, datetime(2026, 5, 6), workbook.add_format({"num_format": "yyyy-mm-dd"}))
    assert og.read_graph(path).edge_table.row(0) == (datetime(2026, 3, 4, 12), datetime(2026, 5, 6))


@pytest.mark.parametrize(("suffix", "write"), [("gexf", nx.write_gexf), ("gml", nx.write_gml), ("net", nx.write_pajek)])
@pytest.mark.parametrize("graph_class", [nx.Graph, nx.MultiDiGraph])
def test_files_that_networkx_writes(tmp_path, suffix, write, graph_class):
    network = graph_class([("Ann A", "b", {"weight": 2.5}), ("b", "c", {"weight": 1.0})])
    network.add_node("isolated")
    write(network, path := tmp_path / f"graph.{suffix}")
    graph = og.read_graph(path)
    assert (list(graph.node_ids), get_edges(graph)) == (list(network), [("Ann A", "b"), ("b", "c")])
    assert (graph.edge_table["weight"].to_list(), graph.undirected) == ([2.5, 1], not network.is_directed())
    assert not graph.node_table.select(pl.selectors.numeric()).width
    path.write_bytes(path.read_bytes()[5:60])
    with pytest.raises(og.InputError):
        og.read_graph(path)


def test_gml_with_parallel_edges_and_a_drawing(write_file):
    text = """Creator "a graph [tool]"\ngraph\n[ directed 1 node [ id 1 zone "07" graphics [ x 1.0 y 2.0 ] ]
        node [ id 2 zone "8" ] edge [ source 1 target 2 ] edge [ source 1 target 2 ] ]"""
    graph = og.read_graph(write_file(text, "graph.gml"))
    assert (get_edges(graph), graph.node_table.rows()) == ([("1", "2")] * 2, [("07",), ("8",)])


def test_pajek_sections(write_file):
    def read_pajek(text):
        return og.read_graph(write_file(text, "graph.net"))

    graph = read_pajek('*Vertices 3\n1 "Al" 0.1 0.2\n2 "Al"\n*Arcslist\n1 2 3\n% comment\n*Edges\n2 3 4.5 c Blue\n')
    assert get_edges(graph) == [("1", "2"), ("1", "3"), ("2", "3"), ("3", "2")]
    assert (graph.edge_table["weight"].to_list(), graph.get_names([0, 1])) == ([1, 1, 4.5, 4.5], ["Al", "Al"])
    assert read_pajek("*Vertices 2\n*Arcs\n*Edges\n1 2\n").undirected
    graph = read_pajek("*Vertices 3 1\n*Matrix\n0 1\n")
    assert (get_edges(graph), graph.node_types.tolist()) == ([("1", "3")], [0, 1, 1])
    with pytest.raises(og.InputError, match="line 3: '4' is not a vertex"):
        read_pajek("*Vertices 3\n*Arcs\n1 4\n")


def test_own_csv_reads_back_with_the_same_ids(tmp_path):
    ids = ["@alice", "+44 20 7946", "+442079", "'@quoted", "-x", "a;=b", "O'Neil", "=1+1"]
    write_frame(pl.DataFrame({"source": ids, "target": ids[::-1], "=x": 1}), path := tmp_path / "edges.csv")
    graph = og.read_graph(path)
    assert (get_edges(graph), graph.edge_table.columns) == (list(zip(ids, ids[::-1], strict=True)), ["=x"])
    write_frame(pl.DataFrame({"node": ids, "score": 1.5}), path := tmp_path / "ranking.csv")
    assert read_ids(path) == ids


def test_escaping_is_reversible_and_leaves_no_formula():
    values = pl.Series(["".join(parts) for size in range(6) for parts in itertools.product("'=-,\t \"a1", repeat=size)])
    escaped = escape_formulas(values)
    assert unescape_formulas(escaped).equals(values)
    assert not escaped.str.contains(r'(?:^|[,\t]"?)\s*(?:=|-[^0-9\s])').any()


def test_ignore_names_a_networkx_vector_attribute():
    network = nx.path_graph(3)
    for node in network:
        network.nodes[node].update(embedding=[node, 1.0], features=[node, 2.0, 3.0], age=node)
    graph = og.Graph.from_networkx(network, ignore="embedding,age")
    assert (graph.attributes.shape, graph.node_table.width) == ((3, 3), 0)
    with pytest.raises(og.InputError, match="embeding"):
        og.Graph.from_networkx(network, ignore="embeding")
