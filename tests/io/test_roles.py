"""Roles that follow from a column's words and values, and the columns that are not evidence."""

from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import oddgraph as og
from oddgraph.features.edge_schema import EdgeSchema
from oddgraph.io import require_flow_columns

EXPORTS = Path(__file__).parent / "exports"


def make_edges(**columns):
    return pl.DataFrame({"source": ["a", "b", "c"], "target": ["b", "c", "a"], **columns})


@pytest.mark.parametrize(
    ("file_name", "expected_roles", "output_only"),
    [
        ("constant-time.csv", {"time": "createTime", "amount": "amount"}, ["startTime"]),
        (
            "etherscan-ether.csv",
            {"time": "DateTime (UTC)", "amount": "Value(ETH)"},
            ["UnixTimestamp", "Value_IN(ETH)", "Value_OUT(ETH)"],
        ),
        ("etherscan-token.csv", {"amount": "TokenValue", "currency": "TokenSymbol"}, []),
        ("value-in-usd.csv", {"time": "Timestamp", "amount": "Value_in_USD"}, []),
        ("vpc-flow.log", {"time": "start", "port": "dstport", "amount": None}, ["srcport", "end"]),
        ("iis.log", {"source": "c-ip", "target": "s-ip", "port": "s-port", "amount": None}, ["time"]),
        ("neo4j.csv", {"target": ":END_ID(Account)", "edge_type": ":TYPE", "amount": "amount", "time": "ts"}, []),
        ("start-end-ids.csv", {"source": "node_id_start", "target": "node_id_end", "edge_type": "rel_type"}, []),
        ("port-scan.csv", {"port": "dst_port"}, []),
    ],
)
def test_exports_need_no_option(file_name, expected_roles, output_only):
    graph = og.read_graph(EXPORTS / file_name)
    assert {role: getattr(graph.roles, role) for role in expected_roles} == expected_roles
    assert graph.excluded_edge_columns.output_only.columns == output_only
    require_flow_columns(graph)


def test_in_and_out_columns_are_summed_unless_a_row_has_both():
    assert og.read_graph(EXPORTS / "etherscan-ether.csv").amounts[:6].tolist() == [5, 6, 7, 8, 9, 13]
    graph = og.read_graph(make_edges(amountIn=[1, None, 0], amountOut=[None, 2, 3]))
    assert (graph.roles.amount, graph.amounts.tolist()) == ("amount", [1, 2, 3])
    graph = og.read_graph(make_edges(amount_in=[1, 2, 3], amount_out=[4, 5, 6]))
    assert (graph.amounts, graph.edge_table.columns) == (None, ["amount_in", "amount_out"])


def test_wallet_amounts_are_magnitudes(read_tables):
    graph = read_tables("".join((EXPORTS / "wallet.csv").read_text().splitlines(keepends=True)[:3]))
    assert (graph.roles.source, graph.roles.target, graph.roles.amount) == ("From", "To", "Amount (total)")
    assert graph.amounts.tolist() == [20, 90]
    assert graph.edges_frame([0, 1])["Amount (total)"].to_list() == [-20, 90]


@pytest.mark.parametrize("name", ["Billing Amount", "USD Value", "tokenValue", "Umsatz", "Amount (incl. VAT)"])
def test_amount_from_words(name):
    assert og.read_graph(make_edges(**{name: [5, 6, 7], "fee_amount": [1, 2, 3]})).roles.amount == name
    assert og.read_graph(make_edges(**{name: [5, 5, 5]})).roles.amount == name


@pytest.mark.parametrize("name", ["p_value", "sensor_value", "fee_amount", "amount_zscore", "bytes_amount", "weight"])
def test_other_numbers_are_not_amounts(name):
    graph = og.read_graph(make_edges(**{name: [5, 6, 7]}))
    assert graph.amounts is None
    require_flow_columns(graph)


def test_a_constant_column_is_the_last_choice():
    dates = ["2026-01-01", "2026-01-02", "2026-01-03"]
    graph = og.read_graph(make_edges(date=dates[:1] * 3, executed=dates, amount=[1, 1, 1], value=[4, 5, 6]))
    assert (graph.roles.time, graph.roles.amount) == ("executed", "value")
    assert og.read_graph(make_edges(date=dates[:1] * 3)).roles.time == "date"


def test_copies_of_the_time_are_not_ambiguous_or_evidence():
    seconds = [1767225600, 1767225660, 1767225720]
    text = ["2026-01-01 00:00:00", "2026-01-01 00:01:00", "2026-01-01 00:02:00"]
    created = [1467225600, 1567225660, 1667225720]
    graph = og.read_graph(make_edges(timestamp=seconds, datetime=text, account_created=created))
    assert (graph.times.tolist(), graph.edge_table.columns) == (seconds, ["datetime", "account_created"])


def test_blockchain_metadata_is_kept_only_for_output():
    edges = make_edges(Block=[7, 8, 9], Tx_hash=["0x1", "0x2", "0x3"], nonce=[1, 5, 2], From_label=["x", None, "y"])
    graph = og.read_graph(edges)
    assert graph.edge_table.columns == ["Tx_hash"]
    assert "Block (block number), nonce (sequence number)" in " ".join(graph.notes)
    assert "nonce" in og.read_graph(edges, include="nonce").edge_table.columns
    assert "block" in og.read_graph(make_edges(block=[1, 2, 1])).edge_table.columns


@pytest.mark.parametrize("name", ["dst_port", "id.resp_p", "dstport", "dest_port", "DPT", "destination.port", "port"])
def test_port_is_a_category(name):
    graph = og.read_graph(make_edges(**{name: [22, 80, 443], "SPT": [50001, 50002, 50003], "bytes": [1, 2, 3]}))
    assert (graph.roles.port, graph.amounts, graph.edge_table.columns) == (name, None, [name, "bytes"])
    assert graph.edge_table[name].dtype == pl.Categorical


def test_port_option_and_harbours():
    assert og.read_graph(make_edges(service=[22, 80, 443]), port="service").roles.port == "service"
    graph = og.read_graph(make_edges(source_port=["Kiel", "Oslo", "Riga"], destination_port=["Oslo", "Riga", "Kiel"]))
    assert (graph.roles.port, graph.edge_table.width) == (None, 2)


def test_distinct_ports_are_not_identifiers():
    (column,) = EdgeSchema.fit(og.read_graph(EXPORTS / "port-scan.csv")).columns
    assert (column.name, column.data_type) == ("dst_port", "category")
    edges = pl.DataFrame({"src": "a", "dst": "b", "dst_port": range(1, 61)})
    assert [column.name for column in EdgeSchema.fit(og.read_graph(edges)).columns] == ["dst_port"]


def test_require_flow_columns_names_every_plausible_column():
    days = [datetime(2026, 1, day) for day in (1, 2, 3)]
    edges = make_edges(ordered=days, shipped=days[::-1], price=[3.5, 4.0, 9.0], rating=[1, 2, 3])
    with pytest.raises(og.InputError, match=r"ordered, shipped.*--time.*price.*--amount.*'ordered,shipped,price'"):
        require_flow_columns(og.read_graph(edges))
    require_flow_columns(og.read_graph(edges, ignore="ordered,shipped,price"))
    require_flow_columns(og.read_graph(edges, time="ordered", amount="price"))


def test_require_flow_columns_without_a_header(read_tables):
    with pytest.raises(og.InputError, match=r"column_4.*--time.*column_3.*--amount"):
        require_flow_columns(read_tables("1,2,120.55,1767225600\n2,3,99.10,1767225660\n"))
    require_flow_columns(read_tables("1,2,4\n2,3,-1\n"))


def test_two_digit_years_of_birth_are_in_the_past(read_tables):
    graph = read_tables("source,target\na,b\n", "id,birth_date,expiry_date\na,14/03/55,14/03/55\nb,15/04/05,15/04/05\n")
    assert graph.node_table["birth_date"].dt.year().to_list() == [1955, 2005]
    assert graph.node_table["expiry_date"].dt.year().to_list() == [2055, 2005]
