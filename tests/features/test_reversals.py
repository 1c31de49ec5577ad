"""A negative amount reduces the transfers that it reverses, and never counts as its absolute value."""

import numpy as np
import polars as pl
import pytest

import oddgraph as og


def compute_feature_values(rows):
    """Return the displayed values of node 7 by feature name. `rows` are (source, target, amount, currency, time)."""
    rng, edge_count = np.random.default_rng(0), 2000
    source, target = rng.integers(10, 300, size=(2, edge_count))
    background = pl.DataFrame(
        {
            "source": source,
            "target": target,
            "amount": rng.lognormal(4, 0.5, edge_count).round(),
            "currency": rng.choice(["EUR", "USD"], edge_count),
            "time": rng.integers(100_000, size=edge_count),
        }
    )
    edges = pl.concat([background, pl.DataFrame(rows, background.schema, orient="row")])
    return dict(og.rank(og.read_graph(edges)).explain(7).columns.select("column", "value").rows())


RECEIPT, PAYMENT = (3, 7, 50_000, "EUR", 10), (7, 9, 49_500, "EUR", 30)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([RECEIPT, PAYMENT], "49,500 EUR"),
        ([RECEIPT, (7, 9, -49_500, "EUR", 30)], None),
        ([RECEIPT, (3, 7, -50_000, "EUR", 20), PAYMENT], None),
        ([RECEIPT, PAYMENT, (7, 9, -49_500, "EUR", 40)], None),
        ([RECEIPT, PAYMENT, (7, 9, -9_500, "EUR", 40)], "40,000 EUR"),
        ([RECEIPT, (7, 9, -49_500, "EUR", 20), PAYMENT], "49,500 EUR"),  # precedes the payment
        ([RECEIPT, PAYMENT, (7, 8, -49_500, "EUR", 40)], "49,500 EUR"),  # has another target
        ([RECEIPT, PAYMENT, (7, 9, -49_500, "USD", 40)], "49,500 EUR"),  # has another currency
    ],
)
def test_only_amounts_that_were_not_reversed_are_passed_on(rows, expected):
    assert compute_feature_values(rows).get("amount passed on") == expected


def test_a_transfer_and_its_reversal_are_neither_the_largest_nor_the_smallest_amount():
    values = compute_feature_values([PAYMENT, (7, 9, 20_000, "EUR", 35), (7, 9, -49_500, "EUR", 40)])
    assert (values["largest amount sent"], values["total amount sent"]) == ("20,000 EUR", "20,000 EUR")
    assert "smallest amount sent" not in values


def test_a_negative_amount_without_an_earlier_transfer_keeps_its_sign():
    values = compute_feature_values([(7, 8, 20_000, "EUR", 35), (7, 9, -5_000, "EUR", 40)])
    actual = [values[f"{statistic} amount sent"] for statistic in ("smallest", "largest", "total")]
    assert actual == ["-5,000 EUR", "20,000 EUR", "15,000 EUR"]
