import gc
import weakref
from datetime import date, datetime

import polars as pl
import pytest

import oddgraph as og
from oddgraph.tracing.index import get_transfer_index

pytestmark = pytest.mark.slow  # The first test compiles the kernels.

HEADER = "from,to,amount,time"
POOL = ("Other,Mule,300,2025-03-01", "Thief,Mule,100,2025-03-02", "Mule,Shop,200,2025-03-03")


@pytest.fixture
def read_rows(tmp_path):
    def read_graph(*rows, header=HEADER, **options):
        (tmp_path / "edges.csv").write_text("\n".join([header, *rows]) + "\n")
        return og.read_graph(tmp_path / "edges.csv", **options)

    return read_graph


def get_exits(trace):
    return {row["node"]: (row["reason"], row["amount"]) for row in trace.exits_frame().rows(named=True)}


def test_the_tables_and_the_summary(read_rows):
    trace = og.trace(read_rows(*POOL), ["Thief"])
    assert trace.to_frame().columns == ["node", "hop_count", "traced_in", "traced_out", "traced_balance"]
    assert trace.to_frame().rows() == [("Thief", 0, 0, 100, 0), ("Mule", 1, 100, 50, 50), ("Shop", 2, 50, 0, 50)]
    assert trace.edges_frame().columns == ["row", "from", "to", "amount", "time", "traced_amount"]
    assert trace.edges_frame().select("row", "traced_amount").rows() == [(1, 100), (2, 50)]
    assert trace.summary.startswith(
        "Traced 100.00 forward from Thief. It reached 2 other accounts, up to 2 hops away, in 2 transfers between "
        "2025-03-02 and 2025-03-03. 100.00 (100%) ended at 2 accounts"
    )
    assert "Shop 2 50.00 50.0% not passed on" in " ".join(repr(trace).split()) and trace.notes == ()


def test_fifo_and_backward(read_rows):
    graph = read_rows(*POOL)
    assert get_exits(og.trace(graph, "Thief", policy="fifo")) == {"Mule": ("balance", 100)}
    backward = og.trace(graph, "Shop", direction="backward")
    assert get_exits(backward) == {"Thief": ("balance", 100), "Other": ("balance", 100)}


def test_reversals_and_unusable_rows_are_counted(read_rows):
    graph = read_rows(
        *("S,A,100,2025-03-01", "S,A,-100,2025-03-02", "S,B,80,2025-03-01", "S,B,-30,2025-03-02"),
        *("S,C,,2025-03-01", "S,D,5,", "B,B,50,2025-03-03", "X,Y,-7,2025-03-03"),
    )
    trace = og.trace(graph, "S")
    assert get_exits(trace) == {"B": ("balance", 50)}
    for text in ("1 row without an amount", "3 rows with a negative amount (2 at", "1 row without a time"):
        assert text in " ".join(trace.notes)
    for text in ("1 row from an account to itself", "1 row reversed in full", "reduced 1 row in part"):
        assert text in " ".join(trace.notes)
    with pytest.raises(og.InputError, match=r"row 0 .* reversed in full"):
        og.trace(graph, from_rows=0)


def test_currencies_have_separate_balances_and_totals(read_rows):
    rows = ("S,A,100,2025-03-01,EUR", "S,B,7,2025-03-01,USD", "A,C,100,2025-03-02,USD")
    trace = og.trace(read_rows(*rows, header=f"{HEADER},currency"), "S")
    assert trace.totals == {"EUR": 100, "USD": 7}
    assert trace.exits_frame().select("node", "currency", "share").rows() == [("A", "EUR", 1), ("B", "USD", 1)]
    assert "Traced 100.00 EUR" in trace.summary and "Traced 7.00 USD" in trace.summary


def test_accounts_without_a_statement_are_exits(read_rows):
    rows = ("A,B,-100,2025-03-01", "B,A,100,2025-03-01", "B,X,-60,2025-03-02", "B,,-30,2025-03-03", "C,X,60,2025-03-04")
    graph = read_rows(*rows, header="account,counterparty,amount,date", account="account", counterparty="counterparty")
    expected = {"X": ("external", 60), "(outside B)": ("outside", 30), "B": ("balance", 10)}
    trace = og.trace(graph, "A")
    assert get_exits(trace) == expected
    assert trace.edges_frame()["row"].to_list()[1:] == [2, 3]
    assert get_exits(og.trace(graph, from_rows=2)) == {"X": ("external", 60)}


def test_a_cash_deposit_precedes_a_withdrawal_of_the_same_day(read_rows):
    rows = ("B,X,100,2025-03-01", "B,,-500,2025-03-02", "B,,900,2025-03-02")
    graph = read_rows(*rows, header="account,counterparty,amount,date", account="account", counterparty="counterparty")
    trace = og.trace(graph, "X")
    assert get_exits(trace) == {"B": ("balance", 50), "(outside B)": ("outside", 50)}
    assert "It reached 1 other account," in trace.summary and not any("cycle" in note for note in trace.notes)


def test_ids_match_in_another_case_unless_ambiguous(read_rows):
    graph = read_rows(*POOL, "ab,AB,1,2025-03-01")
    trace = og.trace(graph, " THIEF", stop_at=["mule", "Absent"])
    assert get_exits(trace) == {"Mule": ("stop_at", 100)}
    assert "ignoring case, to Thief" in trace.notes[0] and "lacks: Absent" in trace.notes[2]
    with pytest.raises(og.InputError, match="could be any of ab, AB"):
        og.trace(graph, "Ab")


def test_transfer_ids_and_endpoint_names(read_rows):
    header = "from,to,amount,time,transaction_id,from_name,to_name"
    graph = read_rows("S,A,10,2025-03-01,T1,,", "S,B,20,2025-03-01,T2,,Kraken", "B,C,20,2025-03-02,T3,,", header=header)
    trace = og.trace(graph, from_transfers="T2", stop_at="kraken")
    assert trace.exits_frame().select("node", "name", "reason", "amount").rows() == [("B", "Kraken", "stop_at", 20)]
    assert "from the transfer of S to B (Kraken) (row 1)" in trace.summary


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"start_time": "2025-03-02"}, 6),
        ({"start_time": "2025-03-02 00:31"}, 4),
        ({"end_time": date(2025, 3, 2)}, 7),
        ({"start_time": datetime(2025, 3, 2, 0, 30), "end_time": "2025-03-02T12:00"}, 2),
    ],
)
def test_the_period_is_inclusive_and_in_local_time(read_rows, timezone, options, expected):
    rows = ("S,A,1,2025-03-01 23:30", "S,A,2,2025-03-02 00:30", "S,A,4,2025-03-02 23:30")
    graph = read_rows(*rows, timezone=timezone)
    assert og.trace(graph, "S", **options).totals == {None: expected}
    assert og.trace(graph, "A", direction="backward", **options).totals == {None: expected}


def test_unfunded_outflows_have_a_note_and_an_option(read_rows):
    graph = read_rows("S,A,100,2025-03-01", "A,B,100,2025-03-02", "A,C,40,2025-03-03")
    assert "1 account of this trace paid 40.00 more than the inflows" in og.trace(graph, "S").notes[0]
    trace = og.trace(graph, "S", trace_unfunded=True)
    assert get_exits(trace) == {"B": ("balance", 100), "C": ("balance", 40)}
    assert "Traced 140.00 forward from S, including 40.00" in trace.summary


def test_a_hub_has_a_note(read_rows):
    payouts = (f"Hub,P{index},10,2025-03-03" for index in range(120))
    trace = og.trace(read_rows("Bank,Hub,9000,2025-03-01", "S,Hub,50,2025-03-02", *payouts), "S")
    assert "1 hub (Hub)" in trace.notes[0]


def test_an_account_without_outflows_gives_empty_tables(read_rows):
    trace = og.trace(read_rows(*POOL), "Shop")
    assert trace.summary == "No outflow of Shop can be traced. Try the direction backward."
    assert trace.to_frame().rows() == [("Shop", 0, 0, 0, 0)] and trace.totals == {}
    assert trace.exits_frame().height == trace.edges_frame().height == 0
    assert "No outflow" in repr(trace) and "No outflow" in trace._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name what to trace"),
        ({"sources": "Nobody"}, "graph lacks: Nobody"),
        ({"sources": pl.DataFrame({"id": ["Thief"]})}, "not a table"),
        ({"from_rows": [3]}, "--from-rows"),
        ({"from_rows": 1, "start_time": "2025-03-03"}, "outside the period"),
        ({"from_transfers": "T1"}, "needs a column of transfer IDs"),
        ({"sources": "Thief", "start_time": "03/02/2025"}, "such as 2025-03-01"),
        ({"sources": "Thief", "start_time": "2025-03-03", "end_time": "2025-03-01"}, "is after"),
        ({"sources": "Thief", "policy": "lifo"}, "Did you mean 'fifo'"),
        ({"sources": "Thief", "max_hops": 0}, "--max-hops"),
    ],
)
def test_invalid_options_are_rejected(read_rows, options, message):
    with pytest.raises(og.InputError, match=message):
        og.trace(read_rows(*POOL), **options)


def test_a_graph_without_times_or_amounts_is_rejected(read_rows):
    with pytest.raises(og.InputError, match="--time / time= and --amount / amount="):
        og.trace(read_rows("a,b", header="from,to"), "a")


def test_the_index_is_reused_and_freed_with_the_graph(read_rows):
    graph = read_rows(*POOL)
    og.trace(graph, "Thief")
    reference = weakref.ref(get_transfer_index(graph, False))
    assert reference() is get_transfer_index(graph, False)
    del graph
    gc.collect()
    assert reference() is None
