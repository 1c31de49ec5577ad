"""`structuring`."""

import numpy as np
import pytest

from oddgraph.cases.typologies.structuring import STRUCTURING_SEARCH
from tests.cases.scanning import read_input, scan_with_background
from tests.cases.transfers import make_transfers, search_with_background

pytestmark = pytest.mark.slow


def make_deposits(count, threshold=10_000, source="CASH"):
    ratios = np.random.default_rng(0).uniform(0.9, 0.99, 100)
    return [(source.format(index), "X", round(ratios[index] * threshold), 20 * index) for index in range(count)]


def test_cash_deposits_and_the_onward_wire_are_the_first_case():
    case = scan_with_background(read_input("structuring.csv"))[0]
    assert case.summary == (
        "A1288 received 112,920.00 from CASH between 2025-02-03 09:01:02 and 2025-02-14 11:17:40, in 12 transfers of "
        "9,040.00 to 9,880.00, each just below 10,000. It sent 110,661.60 (98%) on to EXT1 on 2025-02-16 at 09:00."
    )
    assert (case.typology, case.total_amount, len(case.edge_rows)) == ("structuring", 112_920, 13)
    assert case.q_value <= 0.05


def test_deposits_by_many_accounts_are_structuring_and_not_a_fan():
    rows = [(source, target, amount, hours / 100) for source, target, amount, hours in make_deposits(10, source="S{}")]
    first, second = list(scan_with_background(make_transfers(rows), replicates=0))[:2]
    assert (first.typology, len(first.edge_rows)) == ("structuring", 10)
    assert "X" not in second.nodes


def test_payments_out_are_found():
    rows = [("X", f"R{index}", amount, hours) for index, (_, _, amount, hours) in enumerate(make_deposits(8))]
    assert search_with_background(STRUCTURING_SEARCH, rows, 5)[0][2] == list(range(8))


def test_a_threshold_that_is_not_round_must_be_given():
    rows = make_deposits(10, threshold=12_345)
    assert search_with_background(STRUCTURING_SEARCH, rows) == []
    assert search_with_background(STRUCTURING_SEARCH, rows, 5, threshold=12_345)[0][2] == list(range(10))


def test_takings_on_both_sides_of_the_threshold_are_not_structuring():
    amounts = np.random.default_rng(0).lognormal(np.log(9_500), 0.2, 60)
    rows = [("CASH", "X", amount, 24 * day) for day, amount in enumerate(amounts)]
    assert search_with_background(STRUCTURING_SEARCH, rows, 3) == []


def test_more_deposits_never_lower_the_evidence():
    evidence = [search_with_background(STRUCTURING_SEARCH, make_deposits(count))[0][0] for count in (5, 10, 20, 40, 70)]
    assert evidence == sorted(evidence)
