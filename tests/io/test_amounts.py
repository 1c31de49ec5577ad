"""The direction of exchange rates, the sign of amounts, and the precision of narrow dtypes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cli.main import main

TRANSFERS = "from,to,amount,currency\na,b,100,EUR\nb,c,16000,JPY\n"
ECB_RATES = "currency,rate\nEUR,1\nUSD,1.08\nJPY,160\n"


def test_inverted_rates_stop_until_the_direction_is_stated(read_tables, get_error_message, write_file):
    for rates in (write_file(ECB_RATES, "rates.csv"), {"EUR": 1, "JPY": 160}):
        message = get_error_message(TRANSFERS, rates=rates)
        assert "16,000 JPY would become 2,560,000, where the inverse gives 100." in message
        assert "--invert-rates / invert_rates=True" in message
        assert read_tables(TRANSFERS, rates=rates, invert_rates=True).amounts.tolist() == [100, 100]
        assert read_tables(TRANSFERS, rates=rates, invert_rates=False).amounts.tolist() == [100, 2_560_000]


def test_inversion_is_detected_from_the_amounts_alone(get_error_message):
    assert "other way up" in get_error_message(TRANSFERS.replace("JPY", "KES"), rates={"EUR": 1, "KES": 160})


def test_inversion_is_detected_from_the_rate_of_an_unused_currency(get_error_message, write_file):
    rates = write_file(ECB_RATES, "rates.csv")
    assert "other way up" in get_error_message(TRANSFERS.replace("JPY", "USD"), rates=rates)


@pytest.mark.parametrize(
    "rates", ["currency,rate per EUR\nEUR,1\nJPY,160\n", "base,currency,rate\nEUR,EUR,1\nEUR,JPY,160\n"]
)
def test_option_accepts_headings_that_show_inverted_rates(read_tables, write_file, rates):
    graph = read_tables(TRANSFERS, rates=write_file(rates, "rates.csv"), invert_rates=True)
    assert graph.amounts.tolist() == [100, 100]


@pytest.mark.parametrize("rates", ["currency,EUR per unit\nEUR,1\nXAU,160\n", "from,to,rate\nEUR,EUR,1\nXAU,EUR,160\n"])
def test_headings_that_state_the_direction_are_believed(read_tables, write_file, rates):
    graph = read_tables(TRANSFERS.replace("JPY", "XAU"), rates=write_file(rates, "rates.csv"))
    assert graph.amounts.tolist() == [100, 2_560_000]


@pytest.mark.slow
def test_correct_rates_are_accepted_on_few_skewed_rows():
    rng = np.random.default_rng(0)
    for _ in range(200):
        rate, row_count = rng.choice([0.9, 0.25, 0.09, 1 / 160, 60_000]), rng.integers(2, 12)
        is_foreign = np.r_[True, False, rng.random(row_count - 2) < 0.3]
        amounts = rng.lognormal(5, 2, row_count) / np.where(is_foreign, rate, 1)
        edges = {"from": "a", "to": "b", "amount": amounts, "currency": np.where(is_foreign, "XYZ", "EUR")}
        assert og.read_graph(edges, rates={"EUR": 1, "XYZ": rate}).n_edges == row_count


@pytest.mark.slow
def test_inversion_flag(write_file, capsys):
    arguments = ["find", str(write_file(TRANSFERS)), "--shape", "chain:3", "--statistic", "none"]
    arguments += ["--rates", str(write_file(ECB_RATES, "rates.csv"))]
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--invert-rates"])
    assert "160 JPY = 1" in capsys.readouterr().err


def test_all_negative_amounts_are_a_sign_convention(read_tables):
    edges = "from,to,amount,currency\na,b,-100,EUR\nb,c,(95.00),EUR\nc,d,0,EUR\nd,a,,EUR\n"
    for graph, scale in ((read_tables(edges), 1), (read_tables(edges, rates={"EUR": 2}), 2)):
        assert graph.edge_table["amount"].to_list() == [100 * scale, 95 * scale, 0, None]
        assert graph.edges_frame(range(4))["amount"].to_list() == [-100, -95, 0, None]
        assert any("sign convention" in note for note in graph.notes)
    assert read_tables(edges.replace("-100", "100")).amounts[:2].tolist() == [100, -95]


@pytest.mark.slow
def test_keep_follows_all_negative_amounts(read_tables):
    graph = read_tables("from,to,amount,time\na,b,-100,1\nb,c,-95,2\nb,d,-10,3\n")
    matches = og.find(graph, "chain:3", keep=0.9, statistic="none", top=None, overlap=True)
    assert [list(match.nodes) for match in matches] == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series([9999.99, 0.1, None], dtype=pl.Float32), [9999.99, 0.1, None]),
        (pl.Series([99.9, 0.1, None], dtype=pl.Float16), [99.9, 0.1, None]),
        (
            pl.Series([Decimal("9999.99"), Decimal("75003.07"), None], dtype=pl.Decimal(38, 24)),
            [9999.99, 75003.07, None],
        ),
        *(
            (pd.Series([9999.99, 0.1, None], dtype=dtype), [9999.99, 0.1, None])
            for dtype in ("float32", "Float32", "float32[pyarrow]")
        ),
    ],
)
def test_narrow_numbers_keep_their_written_value(column, expected):
    frame_class = pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    table = og.read_graph(frame_class({"from": "a", "to": "b", "amount": column, "risk": column})).edge_table
    assert table["amount"].to_list() == table["risk"].to_list() == expected


def test_float32_matrix_entries_keep_their_written_value():
    assert og.Graph.from_scipy(np.array([[9999.99]], np.float32)).edge_table["weight"].to_list() == [9999.99]
