"""Chains, cycles, scatter-gathers, layered flows and pass-through, appended to ordinary transfers."""

from datetime import datetime, timedelta
from itertools import pairwise, product

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from tests.cases.scanning import ConstantDetector, read_input, scan_with_background

pytestmark = pytest.mark.slow

START = datetime(2025, 2, 3, 9)


def make_rows(rows):
    """Return the table of (source, target, amount, hours after `START`) tuples."""
    rows = [(source, target, float(amount), START + timedelta(hours=hours)) for source, target, amount, hours in rows]
    return pl.DataFrame(rows, ["from", "to", "amount", "time"], orient="row")


def assert_holds_exactly(case, rows):
    assert sorted(case.edge_rows) == list(range(20_000, 20_000 + rows.height))
    assert case.q_value <= 0.05
    assert (case.start_time, case.end_time) == (rows["time"].min(), rows["time"].max())


@pytest.mark.parametrize(
    ("name", "typology", "total", "expected_summary"),
    [
        (
            "split-chain.csv",
            "chain",
            40_000,
            "40,000.00 left A1288 along a chain through 4 accounts, and 35,411.71 (89%) reached A1731. That took 21 "
            "transfers between 2025-02-03 09:38:28 and 2025-02-07 15:15:44.",
        ),
        (
            "repeated-cycle.csv",
            "cycle",
            381_599.43,
            "381,599.43 left A1288 along a cycle through 3 accounts, and 359,158.33 (94%) came back. That took 40 "
            "transfers between 2025-01-13 09:06:57 and 2025-03-18 09:53:07.",
        ),
        (
            "pass-through.csv",
            "pass-through",
            69_753.64,
            "A1288 forwarded 8 transfers that it received from 8 accounts between 2025-02-03 09:55:36 and 2025-03-03 "
            "10:31:58, each within 57 minutes. 69,753.64 came in, and 66,265.97 (95%) went out to 2 accounts in 8 "
            "transfers.",
        ),
    ],
)
def test_the_first_case_is_the_whole_scheme(name, typology, total, expected_summary):
    case = scan_with_background(read_input(name))[0]
    assert (case.typology, case.nodes[0], case.total_amount) == (typology, "A1288", pytest.approx(total))
    assert case.summary == expected_summary
    assert_holds_exactly(case, read_input(name))


@pytest.mark.parametrize(("name", "rows_per_round"), [("repeated-cycle.csv", 4), ("pass-through.csv", 2)])
def test_more_rounds_raise_the_score(name, rows_per_round):
    counts = (1, 2, 5, 10) if rows_per_round == 4 else (3, 5, 8)
    cases = [scan_with_background(read_input(name)[: count * rows_per_round], replicates=0)[0] for count in counts]
    assert all(case.nodes[0] == "A1288" for case in cases)
    assert all(earlier.score < later.score for earlier, later in pairwise(cases))


def test_identical_weekly_rounds_raise_the_score():
    def score_rounds(count):
        hops = list(enumerate(pairwise("PQRST")))
        rows = [(*pair, 5_000 - 50 * hop, 168 * week + 5 * hop) for week in range(count) for hop, pair in hops]
        return scan_with_background(make_rows(rows), replicates=0)[0].score

    assert score_rounds(1) < score_rounds(2) < score_rounds(8)


def test_of_two_like_chains_the_one_with_more_money_ranks_first():
    rows = [
        (f"{name}{hop}", f"{name}{hop + 1}", amount * 0.98**hop, 5 * hop)
        for name, amount in (("small", 300_000), ("large", 3_000_000))
        for hop in range(5)
    ]
    assert [case.nodes[0] for case in scan_with_background(make_rows(rows), replicates=0)[:2]] == ["large0", "small0"]


def test_a_scatter_gather_with_split_payments_is_whole():
    rows = [("S", f"M{index}", 900 + 130 * index, index) for index in range(5)]
    rows += [(f"M{index}", "T", (900 + 130 * index) * 0.48, 20 + index + part) for index in range(5) for part in (0, 2)]
    case = scan_with_background(make_rows(rows))[0]
    assert (case.typology, case.shape, case.total_amount) == ("scatter-gather", "scatter-gather:7", 5_800)
    assert case.summary.startswith("S sent 5,800.00 to 5 accounts, which sent 5,568.00 (96%) to T.")
    assert_holds_exactly(case, make_rows(rows))


def test_a_layered_flow_with_pooled_payments_is_whole():
    layers = [["S1", "S2"], ["B1", "B2", "B3"], ["C1", "C2", "C3"], ["T1", "T2"]]
    rows = [
        (source, target, 60_000 * 0.97**depth / len(payers) / len(payees), 24 * depth + index / 2)
        for depth, (payers, payees) in enumerate(pairwise(layers))
        for index, (source, target) in enumerate(product(payers, payees))
    ]
    case = scan_with_background(make_rows(rows))[0]
    assert case.summary.startswith("2 accounts sent 60,000.00 into a network of 10 accounts, in which 56,454.00 (94%)")
    assert (case.typology, case.roles[0], case.roles[-1]) == ("layered", "source", "sink")
    assert_holds_exactly(case, make_rows(rows))


def test_a_theft_with_peel_chains_holds_the_branches_that_end_at_once():
    rng, rows = np.random.default_rng(0), [("thief", f"hoard{index}", 30_000 + index, 1 + index) for index in range(3)]
    for branch in range(3):
        payer, amount = "thief", 50_000 + 7_000 * branch
        for hop in range(7):
            payee, hours = f"mule{branch}-{hop}", branch + 30 * hop
            rows += [(payer, payee, amount, hours), (payee, "mixer", peeled := rng.uniform(2_000, 6_000), hours + 25)]
            payer, amount = payee, amount - peeled
    case = scan_with_background(make_rows(rows))[0]
    assert (case.typology, case.nodes[0], case.total_amount) == ("layered", "thief", 261_003)
    assert_holds_exactly(case, make_rows(rows))


def test_ordinary_transfers_have_no_significant_case():
    assert not any(case.is_significant for case in scan_with_background(read_input("pass-through.csv")[:0]))


def test_the_only_payroll_of_a_short_file_is_not_significant():
    payments = og.simulate_payments(140, cases=0, seed=2, days=45)
    cases = og.scan(og.read_graph(payments.transfers), typologies="fan-out", detector=ConstantDetector(), replicates=2)
    assert max(len(case.nodes) for case in cases) > 15
    assert not any(case.is_significant for case in cases if len(case.nodes) > 15)
