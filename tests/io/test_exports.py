"""The export formats of banks, loggers, statistics packages and registries."""

import gzip
from datetime import datetime

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import oddgraph as og
from oddgraph.io import read_ids

EDGES = "source,target\na,b\nb,c\n"
TRANSFERS = "from,to,amount,currency\na,b,100,USD\nb,c,90,EUR\n"


def has_note(graph, text):
    return any(text in note for note in graph.notes)


@pytest.mark.parametrize("name", ["amount_usd", "Amount (USD)", "usdAmount"])
def test_currency_in_the_amount_name_overrides_the_currency_column(read_tables, get_error_message, name):
    content, rates = TRANSFERS.replace("amount", name), {"USD": 1, "EUR": 2}
    assert (read_tables(content).amounts.tolist(), read_tables(content).currencies) == ([100, 90], None)
    assert "is all in USD" in get_error_message(content, rates=rates)
    assert read_tables(content, rates=rates, currency="currency").amounts.tolist() == [100, 180]


@pytest.mark.parametrize(
    ("name", "expected_codes"),
    [("concurrency", None), ("currency_rate", None), ("token_symbol", [0, 1]), ("pay_ccy", [0, 1])],
)
def test_only_currency_aliases_get_the_currency_role(read_tables, name, expected_codes):
    currencies = read_tables(f"from,to,amount,{name}\na,b,1,3\nb,c,2,4\n").currencies
    assert expected_codes == (None if currencies is None else currencies.tolist())


def test_currency_spellings_are_unified(read_tables, get_error_message):
    assert read_tables(TRANSFERS + "c,a,1,eur.\nc,a,1,€\nc,a,1,ＥＵＲ\n").currencies.tolist() == [1, 0, 0, 0, 0]
    assert read_tables(TRANSFERS.replace("EUR", "eur") + "c,a,1,EUR\n" * 2).edge_table["currency"][1] == "EUR"
    assert "line 2, column 'amount': the amount is in EUR" in get_error_message(TRANSFERS.replace("100", "€100"))


@pytest.mark.parametrize(
    "rates",
    [
        "Code,To EUR\nUSD,0.5\nEUR,1\n",
        "Currency,EUR per unit\nUSD,0.5\nEUR,1\nRUB,N/A\n",
        "from,to,rate\nUSD,EUR,0.5\nEUR,EUR,1\n",
        "date,name,code,rate\n2026-01-02,Dollar,USD,0.5\n2026-01-02,Euro,EUR,1\n",
    ],
)
def test_common_rate_table_layouts(read_tables, write_file, rates):
    graph = read_tables(TRANSFERS, rates=write_file(rates, "rates.csv"))
    assert graph.amounts.tolist() == [50, 90]
    assert has_note(graph, "1 USD = 0.5")


@pytest.mark.parametrize(
    ("rates", "expected_message"),
    [
        ("currency,rate per EUR\nUSD,2\nEUR,1\n", "units of each currency"),
        ("base,currency,rate\nEUR,USD,2\nEUR,EUR,1\n", "from EUR into the other"),
        ("from,to,rate\nUSD,EUR,0.5\nEUR,USD,2\n", "several currencies"),
    ],
)
def test_inverted_rates_are_rejected(get_error_message, write_file, rates, expected_message):
    assert expected_message in get_error_message(TRANSFERS, rates=write_file(rates, "rates.csv"))


@pytest.mark.parametrize(
    "cell",
    [
        "Mar 14, 2026 @ 15:04:00.000",
        "2026-03-14 15:04:00,000",
        "Sat Mar 14 15:04:00 2026",
        "Sat Mar 14 16:04:00 CET 2026",
        "2026-03-14 11:04:00 EDT",
        "14th March 2026 at 15:04",
    ],
)
def test_log_timestamp_formats(read_tables, cell):
    graph = read_tables(f'src,dst,time\na,b,"{cell}"\nb,c,0000-00-00 00:00:00\n')
    assert graph.edge_table["time"].to_list() == [datetime(2026, 3, 14, 15, 4), None]


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (("31122025", "1012026"), None),
        (("12312025", "01012026"), None),
        (("251231", "260101"), "ymd"),
        (("25/12/31", "26/01/01"), "ymd"),
    ],
)
def test_compact_date_formats(read_tables, cells, order):
    graph = read_tables("src,dst,date\na,b,{}\nb,c,{}\n".format(*cells), date_order=order)
    assert graph.edge_table["date"].to_list() == [datetime(2025, 12, 31), datetime(2026, 1, 1)]


def test_notes_report_an_option_overridden_by_the_cells(read_tables):
    assert has_note(read_tables("src,dst,date\na,b,13/04/2026\n", date_order="mdy"), "day first")
    assert has_note(read_tables('src,dst,amount\na,b,"12,5"\n', decimal="."), "decimal mark ','")


def test_day_of_month_or_week_does_not_get_the_time_role(read_tables):
    assert read_tables("src,dst,month,day\na,b,12,31\n").times is None
    assert read_tables("src,dst,day\na,b,Mon\n").times is None
    assert read_tables("src,dst,day\na,b,31\n").times.tolist() == [31]


def test_german_bank_statement(read_tables):
    graph = read_tables("Buchungstag;Uhrzeit;Auftraggeber;Empfänger;Betrag\n02.03.2026;10:30;a;b;1.200,00\n")
    assert graph.edges_frame([0]).row(0) == (datetime(2026, 3, 2, 10, 30), "10:30", "a", "b", 1200)


def test_w3c_log_header_is_read_from_a_comment(read_tables):
    graph = read_tables("#Version: 1.5\n#Fields: date time src-ip dst-ip\n\n2026-03-04 10:00:00 10.0.0.1 10.0.0.2\n")
    assert graph.edges_frame([0]).row(0) == (datetime(2026, 3, 4, 10), "10:00:00", "10.0.0.1", "10.0.0.2")


def test_point_as_thousands_separator(read_tables, get_error_message):
    assert read_tables("src,dst,amount\na,b,1.234.567\nb,c,1.234\n").amounts.tolist() == [1234567, 1234]
    assert "--decimal" in get_error_message(EDGES, "id\tpopulation\na\t55.869\nb\t950\n")


def test_numeric_workbook_cells_ignore_the_decimal_option(tmp_path):
    def read_workbook(*amounts, **options):
        with xlsxwriter.Workbook(path := tmp_path / "edges.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate([("from", "to", "amount"), *(("a", "b", amount) for amount in amounts)]):
                sheet.write_row(index, 0, row)
        return og.read_graph(path, **options)

    assert read_workbook(1.234, 2.345, decimal=",").amounts.tolist() == [1.234, 2.345]
    with pytest.raises(og.InputError, match="decimal mark"):
        read_workbook(1.234, "2,5")


def test_json_nan_is_null(read_tables):
    graph = read_tables(
        '{"source": "a NaN", "target": "b", "amount": NaN}\n{"source": "b", "target": "c", "amount": 2}\n'
    )
    assert (graph.node_ids[0], graph.edge_table["amount"].to_list()) == ("a NaN", [None, 2])


@pytest.mark.parametrize(
    "content",
    [
        'source,target\n="100000",="2"\n="2",3\n',
        '"from","to"\n1e+05,2\n2,3\n',
        '"from" "to"\n"1" 100000 2\n"2" 2 3\n',
        f"{100000:.18e} {2:.18e}\n{2:.18e} {3:.18e}\n",
    ],
)
def test_ids_exported_by_excel_r_and_numpy(read_tables, content):
    graph = read_tables(content)
    assert (list(graph.node_ids), graph.n_edges) == (["100000", "2", "3"], 2)


def test_id_rounded_by_printf_is_rejected(get_error_message):
    assert "lost digits" in get_error_message("source,target\n1.23457e+06,2\n")


@pytest.mark.parametrize(
    ("first_id", "second_id"), [("0xAb", "0xab"), ("ltd", "ltd."), ("O'Neil", "O’Neil"), ("a b", "a\xa0b")]
)
def test_confusable_ids_and_types_stay_distinct_with_a_note(read_tables, first_id, second_id):
    graph = read_tables(f"source,target,type\n{first_id},x,{first_id}\nx,{second_id},{second_id}\n")
    assert graph.n_nodes == 3
    assert has_note(graph, f"'{first_id}' and '{second_id}' look alike, and are two nodes")
    assert has_note(graph, "two types")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("0,1,0\n1,0,1\n0,1,0\n", "adjacency matrix"),
        ("0,2,0,3\n2,0,1,0\n0,1,0,4\n3,0,4,0\n", "adjacency matrix"),
        (",1,2,3\n1,0,1,0\n2,1,0,1\n3,0,1,0\n", "adjacency matrix"),
        ("county,a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", "adjacency matrix"),
        ('region,neighbors\nA,"B,C"\nB,"A,C"\nC,"A,B"\n', "'B,C' is a list of nodes"),
        ("From,To,account,counterparty\n2026-03-04,2026-03-05,a,b\n", "--source"),
    ],
)
def test_table_that_is_not_an_edge_list_is_rejected(get_error_message, content, expected_message):
    assert expected_message in get_error_message(content)


@pytest.mark.parametrize(
    "footer", ["\nNote: provisional", "Source: registry,", "* Small counts are withheld,", "All counties,7"]
)
def test_node_table_footer_is_skipped(read_tables, footer):
    assert read_tables(EDGES, f"id,cases\na,1\nb,2\nc,4\n{footer}\n").n_nodes == 3


def test_node_id_that_resembles_a_footer_is_kept(read_tables):
    assert read_tables(EDGES, "id,cases\na,1\nb,2\nc,4\nAll Saints,5\n").n_nodes == 4


@pytest.mark.parametrize(("later", "earlier"), [("1", "52"), ("Q1", "Q4")])
def test_periods_restart_each_year(read_tables, later, earlier):
    nodes = f"id,year,week,cases\na,2026,{later},5\na,2025,{earlier},1\nb,2025,{earlier},2\nb,2026,{later},6\n"
    assert read_tables(EDGES, nodes).node_table["cases"].to_list() == [5, 6, None]


def test_year_attribute_is_not_part_of_the_period(read_tables):
    graph = read_tables(EDGES, "id,year,week\na,1980,1\na,1980,2\nb,1990,1\nb,1990,2\n")
    assert graph.period_table["week"].to_list() == [1, 2, 1, 2]


def test_attack_rate_is_not_a_suspected_label(read_tables):
    assert read_tables(EDGES, "id,attack_rate,attack\na,0.1,1\n").node_table.columns == ["attack_rate"]


@pytest.mark.parametrize(
    "content",
    [
        "a,fraud\nb,normal\n",
        "Mule,Confirmed\na,yes\nb,no\n",
        "account,label\na,1\naccount,label\nb,0\n",
        "account,name,date_reported\na,Al,2026-01-02\n",
        '="a"\n',
    ],
)
def test_label_list_layouts(read_tables, write_file, content):
    assert read_tables(EDGES, labels=write_file(content, "labels.csv")).labels.tolist() == [1, 0, 0]


def test_label_array_is_not_read_as_ids(read_tables, get_error_message):
    edges = "source,target\n0,1\n1,2\n"
    for labels in ([0, 0, 1], np.array([False, False, True]), [2]):
        assert read_tables(edges, labels=labels).labels.tolist() == [0, 0, 1]
    assert "to_dict" in get_error_message(edges, labels=pd.Series([0, 0, 1]))


def test_networkx_label_attribute_is_excluded_with_a_label_list():
    network = nx.path_graph(2)
    nx.set_node_attributes(network, {0: 1, 1: 0}, "bad")
    graph = og.Graph.from_networkx(network, label="bad", labels=[1])
    assert (graph.node_table.width, graph.labels.tolist()) == (0, [0, 1])


@pytest.mark.parametrize("content", ["A1,customer\nA2,staff\n", "A1,A2\n"])
def test_first_id_of_a_list_is_not_a_header(write_file, content):
    assert read_ids(write_file(content)) == ["A1", "A2"]


def test_unnamed_index_that_overlaps_the_ids_is_ambiguous():
    edges = pd.DataFrame({"source": [0, 1], "target": [1, 2]})
    nodes = pd.DataFrame({"children": [2, 0, 1]})
    with pytest.raises(og.InputError, match="its index or 'children'"):
        og.read_graph(edges, nodes)
    assert og.read_graph(edges, nodes.rename_axis("node")).node_table["children"].to_list() == [2, 0, 1]
    assert list(og.read_graph(edges + 1, nodes + 1).node_ids) == [3, 1, 2]


def test_labelled_graph_supports_gzip_bom_and_crlf(write_file):
    content = gzip.compress("v 0 1\r\nv 1 1\r\ne 0 1\r\n".encode("utf-8-sig"))
    assert og.read_graph(write_file(content, "small.graph.gz")).n_edges == 1


@pytest.mark.parametrize("file_encoding", ["cp1251", "utf_8"])
def test_id_list_is_read_in_the_given_encoding_unless_it_is_utf_8(write_file, file_encoding):
    assert read_ids(write_file("Иван\nПётр\n".encode(file_encoding), "ids.txt"), "cp1251") == ["Иван", "Пётр"]
