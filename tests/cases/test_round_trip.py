"""`round-trip`."""

import pytest

from oddgraph.cases.typologies.round_trip import ROUND_TRIP_SEARCH
from tests.cases.scanning import read_input, scan_with_background
from tests.cases.transfers import search_with_background

pytestmark = pytest.mark.slow


def make_legs(count, names="XY"):
    return [(names[leg % 2], names[1 - leg % 2], 5_000 * 0.99**leg, 10 * leg) for leg in range(count)]


def test_thirty_legs_are_the_first_case():
    case = scan_with_background(read_input("round-trip.csv"))[0]
    assert case.summary == (
        "A1288 and A1090 passed money back and forth between 2025-02-03 09:06:57 and 2025-02-09 10:19:00, in 30 "
        "transfers of 24,769.80 to 25,197.36. A1288 sent 375,482.57, and A1090 sent back 375,594.33 (100%)."
    )
    assert (case.typology, case.total_amount) == ("round-trip", pytest.approx(375_482.57))
    assert case.q_value <= 0.05


def test_a_refund_is_not_a_case():
    assert search_with_background(ROUND_TRIP_SEARCH, [("X", "Y", 80, 0), ("Y", "X", 80, 1)], 2) == []


def test_split_legs_are_whole_and_an_ordinary_payment_is_left_out():
    rows = [(*names, amount * share, hours + share) for *names, amount, hours in make_legs(6) for share in (0.3, 0.7)]
    assert search_with_background(ROUND_TRIP_SEARCH, [*rows, ("X", "Y", 35, 900)], 5)[0][2] == list(range(12))


def test_more_legs_never_lower_the_evidence():
    evidence = [search_with_background(ROUND_TRIP_SEARCH, make_legs(count))[0][0] for count in (4, 5, 8, 30, 100)]
    assert evidence == sorted(evidence)


def test_ten_round_trips_do_not_hide_each_other():
    rows = [row for index in range(10) for row in make_legs(6, (f"X{index}", f"Y{index}"))]
    assert len(search_with_background(ROUND_TRIP_SEARCH, rows, 5)) == 10
