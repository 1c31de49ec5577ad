"""Every encoding, dialect and container of one table must give the same graph."""

import gzip
import json
from datetime import datetime
from itertools import product

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

import oddgraph as og
from oddgraph.io.formats import blocks

HEADER = ["source", "target", "amount", "time"]
ROWS = [
    ("Zoë", "007", 1234.5, datetime(2026, 3, 4, 10, 0)),
    ("007", "7", 20.25, datetime(2026, 3, 14, 11, 30)),
    ("NA", "Zoë", -3.0, datetime(2026, 4, 20, 9, 0, 5)),
]
LINES = [",".join(HEADER), *(f"{source},{target},{amount},{time.isoformat()}" for source, target, amount, time in ROWS)]
CANONICAL_CSV = "\n".join(LINES) + "\n"


def assert_expected_graph(graph):
    assert list(graph.node_ids) == ["Zoë", "007", "7", "NA"]
    assert (graph.source.tolist(), graph.target.tolist()) == ([0, 1, 3], [1, 2, 0])
    assert graph.amounts.tolist() == [row[2] for row in ROWS]
    assert graph.edge_table[graph.roles.time].to_list() == [row[3] for row in ROWS]


def map_lines(transform):
    return "".join(transform(line) + "\n" for line in LINES)


def insert_line(line):
    return "\n".join([*LINES[:2], line, *LINES[2:]])


VARIANTS = {
    "canonical": CANONICAL_CSV,
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "decimal commas": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "spaces": CANONICAL_CSV.replace(",", " "),
    "aligned": map_lines(lambda line: "  " + line.replace(",", "  \t ") + " "),
    "markdown": "\n".join(f"| {line.replace(',', ' | ')} |" for line in [LINES[0], "---,---,---,---", *LINES[1:]]),
    "space after commas": CANONICAL_CSV.replace(",", ", "),
    "quoted": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted after spaces": map_lines(lambda line: '"' + line.replace(",", '", "') + '"'),
    "byte order mark": "\ufeff" + CANONICAL_CSV,
    "utf-16": CANONICAL_CSV.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CANONICAL_CSV).encode("utf-16-be"),
    "windows-1252": CANONICAL_CSV.encode("cp1252"),
    "crlf": CANONICAL_CSV.replace("\n", "\r\n"),
    "cr": CANONICAL_CSV.replace("\n", "\r"),
    "doubled cr": CANONICAL_CSV.replace("\n", "\r\r\n"),
    "no last line end": CANONICAL_CSV.rstrip(),
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "title": "Transfers, March to April\n\n" + CANONICAL_CSV,
    "padded title": "Transfers,,,\n,,,\n" + CANONICAL_CSV,
    "metadata rows": "Account,12345\nFrom,2026-03-01,To,2026-04-30\nCurrency,EUR\n\n" + CANONICAL_CSV,
    "two-row header": "Parties,,Details,\n" + CANONICAL_CSV,
    "sep line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "comments": "# made by, hand\n" + insert_line("# a, b, c, d") + "\n#end",
    "commented header": "# " + CANONICAL_CSV,
    "blank line": insert_line(""),
    "line of spaces": insert_line("   "),
    "rows of separators": insert_line(",,,") + "\n,,,\n\n",
    "repeated header": insert_line(LINES[0]),
    "code fence": f"```csv\n{CANONICAL_CSV}```\n",
    "totals": CANONICAL_CSV + "Total,,1251.75,\n",
    "short totals": CANONICAL_CSV + "\nTotal,1251.75\nEnd of report\n",
    "totals in both endpoints": CANONICAL_CSV + "TOTAL,TOTAL,1251.75,\n",
    "unnamed totals": CANONICAL_CSV + ",,1251.75,\n",
    "trailing separator": CANONICAL_CSV.replace("\n", ",\n"),
    "trailing separator in the header": CANONICAL_CSV.replace("time\n", "time,\n"),
    "trailing separator in the rows": CANONICAL_CSV.replace("\n", ",\n").replace("time,", "time"),
    "other aliases": CANONICAL_CSV.replace(LINES[0], " From Account ,TO_ACCOUNT,Amount (EUR),BookingDate"),
    "reversed columns": map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "decomposed accent": CANONICAL_CSV.replace("NA,Zoë", "NA,Zoe\u0308"),
    "padded IDs": CANONICAL_CSV.replace("\n007,", "\n\xa0007 \0,"),
    "json lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in ROWS),
    "json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], default=str, indent=1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_gives_the_expected_graph(read_tables, variant):
    assert_expected_graph(read_tables(VARIANTS[variant]))


@pytest.mark.parametrize(
    ("separator", "encoding", "line_ending"), list(product(";\t|", ["utf-8-sig", "utf-16", "cp1252"], ["\r\n", "\r"]))
)
def test_combined_variants_give_the_expected_graph(write_file, separator, encoding, line_ending):
    rows = [
        ["Überweisungen März"],
        [],
        ["Sender", "Receiver", "Amount", "Date", "Time"],
        ["Zoë", "007", "1.234,50 €", "04.03.2026", "10:00"],
        [],
        ["007", "7", "20,25 €", "14.03.2026", "11:30"],
        ["NA", "Zoë", "(3,00 €)", "20.04.2026", "09:00:05"],
        ["Summe", "", "1.251,75 €", "", ""],
    ]
    content = line_ending.join(map(separator.join, rows)).encode(encoding)
    assert_expected_graph(og.read_graph(write_file(gzip.compress(content), "export.csv.gz")))


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("memo", ["plain", '"two\nlines, ""quoted"""', '5" pipe', ""])
def test_result_is_independent_of_block_size(read_tables, get_error_message, monkeypatch, encoding, memo):
    rows = [f"a{index},a{index + 1},{index},{memo}\r\n" for index in range(300)]
    content = "source,target,amount,memo\r\n" + "".join(rows) + "é,a0,1,\r\n"
    single_block_graph = read_tables(content.encode(encoding))
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    multi_block_graph = read_tables(content.encode(encoding))
    assert multi_block_graph.edges_frame(range(301)).equals(single_block_graph.edges_frame(range(301)))
    assert multi_block_graph.node_ids[-1] == "é"
    assert f"line {content.count(chr(10)) + 1}," in get_error_message((content + "a,b,oops,\r\n").encode(encoding))


def test_encoding_option(read_tables, get_error_message):
    content = "source,target\n東京,大阪\n".encode("shift_jis")
    assert list(read_tables(content, encoding="shift_jis").node_ids) == ["東京", "大阪"]
    assert "no encoding 'klingon'" in get_error_message(content, encoding="klingon")
    assert "--encoding" in get_error_message("source,target\na,b\n".encode("utf-16-le"))


@pytest.mark.parametrize(("name", "encoding"), [("€", "utf-8"), ("€", "cp1252"), ("£5", "cp1252"), ("−3", "utf-8")])
def test_encoding_is_detected_from_one_symbol(read_tables, name, encoding):
    assert read_tables(f"source,target,amount\n{name},B,10\nB,C,4\n".encode(encoding)).node_ids[0] == name


def test_first_two_columns_are_the_endpoints_without_a_header(read_tables):
    assert_expected_graph(read_tables("\n".join(LINES[1:]), amount="column_3"))


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("1 2\n2 3\n", 2),
        ("1,2\n", 1),
        ("a,b\nb,c\n", 2),
        ("ACC1,ACC2\nACC3,ACC4\n", 2),
        ("node1,node2\nnode2,node3\n", 2),
        ("node1,node2\nx,y\n", 1),
        ("left,right\n1,2\n", 1),
        ("% sym\n% 2 3 3\n1 2\n2 3\n", 2),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n", 2),
        ("source,target\n#python,#rust\nsource,#rust\n", 2),
        ("source,target\nNew York,San Jose\n", 1),
        ("memo,source,target\n# 12,a,b\n% off,b,c\n---,c,d\n", 3),
        ("source,target,amount\nA,B,1\nB,C,2\nTotal,A,7\n", 3),
    ],
)
def test_data_rows_are_not_skipped(read_tables, content, edges):
    assert read_tables(content).n_edges == edges


@pytest.mark.parametrize("content", ["A;B;1,5\nB;C;2,5\n", "A B 1,5\nB C 2,5\n", "A,B,x|y\nB,C,x|z\n"])
def test_character_inside_cells_is_not_the_separator(read_tables, content):
    assert list(read_tables(content).node_ids) == ["A", "B", "C"]


@pytest.mark.parametrize(
    "nodes", ["county,2020,2021\n1,5,6\n", "1,0.5\n", "New York,shop\n", "New York\n1\n", "id\nNew York\nNew Haven\n"]
)
def test_node_table_header_is_detected_from_the_edge_ids(read_tables, nodes):
    assert read_tables("source,target\n1,New York\n1,New Haven\n", nodes).n_nodes == 3


def test_ambiguous_first_row_requires_the_header_option(read_tables, get_error_message):
    content = "alice,bob\ncarol,dave\n"
    assert "--no-header" in get_error_message(content)
    assert (read_tables(content, header=True).n_edges, read_tables(content, header=False).n_edges) == (1, 2)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "is empty"),
        ("source,target\n", "is empty"),
        ("source,target,amount\n,,\nTotal,,0\n", "is empty"),
        ("source,target,amount\na,b,1\nb,2\nc,d,3\n", "line 3: 2 cells"),
        ("source,target,amount\na,b,1\nb,c,1,234\n", "line 3: 4 cells"),
        ("source,target,amount,memo\na,b,1,234.50,\nb,c,2,x\nc,d,3,y\n", "line 2: 5 cells"),
        ("source,target,amount\na,b,1,\n" + "b,c,2,\n" * 300 + "c,d,1,234\n", "line 303: 4 cells"),
        ("1 2 {'weight': 3}\n", "from_networkx"),
        ("source,target,amount\na,b,1\nb,c,2\nc", "line 4: 1 cell"),
        ("1 2 5\n2 3 5\n3 4 5\n4\n", "line 4: 1 cell"),
        ('source,target\na,b\n"b,c\nc,d\n', "line 3: a quote"),
        ("source,amount\na,1\n", "--target"),
        ("2026-03-04,a,b\n2026-03-05,b,c\n", "--source"),
        ("0,1,0,0\n1,0,1,0\n0,1,0,1\n0,0,1,0\n", "from_scipy"),
        ("source,target,from,to\na,b,c,d\n", "more than one column"),
        ('{"source": "a", "target": "b"}\n{"source": "a",\n', "line 2"),
        (gzip.compress(CANONICAL_CSV.encode())[:-12], "damaged gzip"),
    ],
)
def test_invalid_file_is_rejected_with_its_line(get_error_message, content, expected_message):
    assert expected_message in get_error_message(content)


def test_missing_file_or_column_is_reported(tmp_path, get_error_message):
    with pytest.raises(og.InputError, match=r"no file.*absent\.csv"):
        og.read_graph(tmp_path / "absent.csv")
    assert "Did you mean 'amount'" in get_error_message(CANONICAL_CSV, amount="amont")


def test_connection_log_ports_are_categorical(read_tables):
    csv_graph = read_tables(
        "ts,source,src_ip,src_port,dst_ip,dst_port,bytes\n1700000000.5,fw,10.0.0.1,50123,::1,443,-\n"
    )
    zeek_graph = read_tables(
        "#separator \\x09\n#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\torig_bytes\n"
        "#types\ttime\tstring\taddr\tport\taddr\tport\tcount\n"
        '1700000000.5\t"C1\t10.0.0.1\t50123\t::1\t443\t-\n#close\t2026-03-04-10-00-00\n'
    )
    for graph, port in ((csv_graph, "dst_port"), (zeek_graph, "id.resp_p")):
        assert list(graph.node_ids) == ["10.0.0.1", "::1"]
        assert graph.edge_table[port].dtype == pl.Categorical
        assert (graph.times.tolist(), graph.amounts) == ([1700000000.5], None)


def test_frames_and_parquet_give_the_expected_graph(tmp_path):
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    frame.write_parquet(path := tmp_path / "edges[1].parquet")
    zoned = frame.with_columns(pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"))
    pandas = pd.DataFrame(ROWS, columns=HEADER)
    arrow = pa.Table.from_pandas(pandas)
    for source in (frame, frame.lazy(), zoned, zoned.to_pandas(), path, pandas, pandas.astype("category"), arrow):
        assert_expected_graph(og.read_graph(source))
    assert frame.rows() == ROWS


def test_pandas_index_of_ids_becomes_a_column():
    nodes = pd.DataFrame({"age": [30, None]}, index=["b", "a"])
    graph = og.read_graph(pd.DataFrame({"source": ["a", 1], "target": ["b", "a"]}), nodes)
    assert list(graph.node_ids) == ["b", "a", "1"]
    assert graph.node_table["age"].to_list() == [30, None, None]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def test_workbook_gives_the_expected_graph(tmp_path):
    edges = [["Transfers"], [], HEADER, *ROWS, ["Total", None, 1251.75]]
    assert_expected_graph(og.read_graph(write_workbook(tmp_path / "one.xlsx", Transfers=edges, Unused=[])))
    path = write_workbook(
        tmp_path / "two.xlsx", Accounts=[["node", "p"], ["Zoë", 1e-12], ["007", 0.5], [7, 1]], Transfers=edges
    )
    with pytest.raises(og.InputError, match=r"Accounts, Transfers\. Choose one with --sheet"):
        og.read_graph(path)
    graph = og.read_graph(path, sheet="transfers", node_sheet=1)
    assert_expected_graph(graph)
    assert graph.node_table["p"].to_list() == [1e-12, 0.5, 1, None]


def test_long_workbook_id_must_be_stored_as_text(tmp_path):
    long_id = "12345678901234567890"
    assert og.read_graph(write_workbook(tmp_path / "a.xlsx", A=[HEADER[:2], [long_id, "b"]])).node_ids[0] == long_id
    with pytest.raises(og.InputError, match=r"row 2, column 'source'.*lost digits"):
        og.read_graph(write_workbook(tmp_path / "b.xlsx", A=[HEADER[:2], [int(long_id), "b"]]))


@pytest.mark.parametrize(
    ("record", "expected_memo"),
    [
        ('b,c,5" pipe', '5" pipe'),
        ('b,c,a ""b"" c', 'a ""b"" c'),
        ('b, "c", "x, ""y"""', 'x, "y"'),
        ('b,c,"x\n\n y"', "x\n\n y"),
        ('b,c,""', None),
    ],
)
def test_quotes_in_an_irregular_block(read_tables, record, expected_memo):
    graph = read_tables(f"source,target,memo\na,b,x\n\n{record}\nc,a,y\n")
    assert list(graph.node_ids) == ["a", "b", "c"]
    assert graph.edge_table["memo"].to_list() == ["x", expected_memo, "y"]


def test_text_after_a_closing_quote_is_reported_with_its_line(get_error_message):
    content = 'source,target,memo\na,b,"x\ny"\nb,c,"x"y\n'
    assert "line 4: a cell that starts with a quote" in get_error_message(content)


def test_quote_in_the_last_row_of_a_zeek_log_is_data(read_tables):
    graph = read_tables('#fields\tid.orig_h\tid.resp_h\tuser_agent\na\tb\tx\n\nb\tc\t"y\n')
    assert graph.edge_table["user_agent"].to_list() == ["x", '"y']
