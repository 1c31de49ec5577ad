"""`fan-in`, `fan-out` and `gather-scatter`."""

import pytest

import oddgraph as og
from oddgraph.cases.typologies.fans import FAN_SEARCH
from tests.cases.scanning import INPUTS, ConstantDetector, scan_with_background
from tests.cases.transfers import append_to_background, make_transfers, search_with_background

pytestmark = pytest.mark.slow


def make_fan_in(hub="HUB", hours=0, prefix="S"):
    return [(f"{hub}{prefix}{index}", hub, 2_000 + 100 * index, hours + 2 * index) for index in range(6)]


def reverse_rows(rows):
    return [(target, source, amount, -hours) for source, target, amount, hours in rows]


def test_a_fan_holds_all_of_its_window():
    case = og.scan(og.read_graph(INPUTS / "fan-totals.csv"), detector=ConstantDetector(), replicates=0)[0]
    assert case.summary.startswith("A sent 3,803,000.00 to 7 accounts within 6 minutes, on 2025-03-03")
    assert (case.typology, case.family, case.total_amount) == ("fan-out", "fan-out", 3_803_000)
    assert case.roles == ("distributor", *(f"receiver {number}" for number in range(1, 8)))


def test_a_fan_in_holds_the_split_transfer_that_forwards_its_sum():
    rows = make_transfers([*make_fan_in(), ("HUB", "OUT", 7_000, 14), ("HUB", "OUT", 6_230, 15)])
    case = scan_with_background(rows, typologies="fan-in")[0]
    assert case.summary == (
        "HUB received 13,500.00 from 6 accounts within 10 hours, on 2025-02-03 between 09:00 and 19:00, in 6 transfers "
        "of 2,000.00 to 2,500.00. It sent 13,230.00 (98%) on to OUT between 2025-02-03 23:00 and 2025-02-04 00:00."
    )
    assert (case.roles[:2], case.roles[-1], case.total_amount) == (("collector", "sender 1"), "payee", 13_500)
    assert case.q_value <= 0.05


def test_a_fan_out_holds_the_transfer_that_funded_it():
    rows = reverse_rows([*make_fan_in(), ("HUB", "IN", 14_000, 14)])
    assert search_with_background(FAN_SEARCH, rows)[0][1:] == ("fan-out", list(range(7)))


def test_a_busy_account_s_ordinary_rows_are_left_out_and_the_sentence_says_so():
    purchases = [(f"C{index % 40}", "HUB", 20 + index % 7, 5 * index - 600) for index in range(400)]
    case = scan_with_background(make_transfers([*make_fan_in(), *purchases]), typologies="fan-in", replicates=0)[0]
    assert (len(case.edge_rows), case.total_amount) == (6, 13_500)
    assert case.summary.endswith("Anything received outside that range of amounts is not counted.")


def test_gather_scatter_outscores_its_two_fans():
    scatter = [("HUB", f"R{index}", 2_600, 15 + index) for index in range(5)]
    case = scan_with_background(make_transfers([*make_fan_in(), *scatter]), replicates=0)[0]
    assert (case.typology, len(case.edge_rows), case.total_amount) == ("gather-scatter", 11, 13_500)
    assert "It sent 13,000.00 (96%) to 5 accounts within 4 hours" in case.summary


def test_payments_that_are_forwarded_one_by_one_are_not_a_gather_scatter():
    rows = make_fan_in()
    rows += [("HUB", f"R{index}", 0.98 * amount, hours + 1) for index, (_, _, amount, hours) in enumerate(rows)]
    assert "gather-scatter" not in [typology for _, typology, _ in search_with_background(FAN_SEARCH, rows)]


@pytest.mark.parametrize("has_new_partners", [False, True])
@pytest.mark.parametrize("gap_hours", [12, 7 * 24])
def test_more_rounds_never_lower_the_evidence(gap_hours, has_new_partners):
    evidence = []
    for count in (1, 2, 3, 6):
        rounds = (
            make_fan_in(hours=gap_hours * index, prefix=f"S{index * has_new_partners}-") for index in range(count)
        )
        rows = [row for round_rows in rounds for row in round_rows]
        value, _, indices = search_with_background(FAN_SEARCH, rows, typologies="fan-in")[0]
        assert indices == list(range(len(rows)))
        evidence.append(value)
    assert evidence == sorted(evidence)


def test_ten_similar_fans_do_not_hide_each_other_but_a_hundred_are_a_routine():
    def count_strong_fans(count):
        rows = [row for index in range(count) for row in make_fan_in(f"H{index}-", hours=12 * index)]
        return len(search_with_background(FAN_SEARCH, rows, 5, typologies="fan-in"))

    assert (count_strong_fans(10), count_strong_fans(100)) == (10, 0)


def test_monthly_payments_are_not_a_fan():
    rows = reverse_rows([row for month in range(-1, 2) for row in make_fan_in(hours=month * 30 * 24 - 100)])
    assert search_with_background(FAN_SEARCH, rows) == []


def test_times_alone_give_a_fan_in():
    rows = [(source, target, amount, hours / 10) for source, target, amount, hours in make_fan_in()]
    graph = og.read_graph(append_to_background(rows).drop("amount"))
    case = og.scan(graph, typologies="fan-in", detector=ConstantDetector(), replicates=2)[0]
    assert case.summary.startswith("HUB received 6 events from 6 nodes within 60 minutes")
    assert case.q_value <= 0.05


def test_new_standing_orders_in_the_last_month_are_not_a_fan_where_such_batches_are_common():
    def make_orders(account, days):
        return [(account, f"{account}-{index}", 300 + 50 * index, 24 * day) for index in range(6) for day in days]

    new_orders = make_orders("NEW", [55])
    assert search_with_background(FAN_SEARCH, new_orders, 5)
    old_orders = [row for index in range(40) for row in make_orders(f"OLD{index}", range(index % 20 - 20, 60, 30))]
    assert search_with_background(FAN_SEARCH, [*new_orders, *old_orders]) == []
