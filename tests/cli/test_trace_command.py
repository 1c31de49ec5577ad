from pathlib import Path

import polars as pl
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def write_transfers(run_cli):
    Path("transfers.csv").write_text("from,to,amount,time\nS,A,100,2025-03-01\nT,A,100,2025-03-01\nA,B,50,2025-03-02\n")
    Path("stops.txt").write_text("B\n")


def test_trace_prints_the_exits_and_writes_each_output(run_cli):
    outputs = ("--out", "accounts.csv", "--out-edges", "rows.csv", "--out-exits", "exits.csv", "--report", "trace.html")
    result = run_cli("trace", "transfers.csv", "--from", "S", "--from", "t", "--stop-at", "stops.txt", *outputs)
    assert result.exit_code == 0 and "50.00 (25.0%) reached B, where the trace was set to stop." in result.stdout
    assert pl.read_csv("accounts.csv")["traced_balance"].to_list() == [0, 0, 150, 50]
    assert pl.read_csv("rows.csv")["traced_amount"].to_list() == [100, 100, 50]
    assert pl.read_csv("exits.csv")["reason"].to_list() == ["balance", "stop_at"]
    assert "oddgraph trace transfers.csv --from S" in Path("trace.html").read_text(encoding="utf-8")


def test_trace_starts_from_a_row(run_cli):
    result = run_cli("trace", "transfers.csv", "--from-rows", "2", "--direction", "backward", "--top", "all")
    assert "50.00 (100%) originated at T" in result.stdout


def test_an_output_cannot_replace_the_list_of_stop_accounts(run_cli):
    Path("stops.csv").write_text("B\n")
    result = run_cli("trace", "transfers.csv", "--from", "S", "--stop-at", "stops.csv", "--out", "stops.csv")
    assert result.exit_code == 2 and Path("stops.csv").read_text() == "B\n"


def test_direction_names_both_the_trace_and_a_statement_column(run_cli):
    Path("statement.csv").write_text("account,partner,kind,amount,date\nA,X,IN,70,2025-03-01\nA,Y,OUT,5,2025-03-02\n")
    columns = ("--account", "account", "--counterparty", "partner", "--direction", "kind", "--inflow", "IN")
    result = run_cli("trace", "statement.csv", "--from", "A", "--direction", "backward", *columns)
    assert "70.00 (100%) came from X, for which there is no statement." in result.stdout
    assert (
        "Did you mean 'backward'" in run_cli("trace", "transfers.csv", "--from", "A", "--direction", "backwards").stderr
    )
