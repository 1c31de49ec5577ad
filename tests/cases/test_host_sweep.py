"""The host-sweep typology."""

import numpy as np
import pytest

import oddgraph as og
from oddgraph.cases.typologies.connections.host_sweep import HOST_SWEEP_SEARCH
from tests.cases.connection_logs import DAY, SIGNIFICANT_EVIDENCE, build_graph, find_cases, make_background
from tests.cases.scanning import ConstantDetector


def make_sweep(source="w7", *, start=36_001, gap=0.01, port=445, state="S0"):
    return [(start + gap * host, source, f"t{host}", port, state) for host in range(60)]


def find_sweeps(rows, **options):
    return find_cases(HOST_SWEEP_SEARCH, make_background() + rows, **options)


def test_case_holds_both_rounds_and_no_ordinary_row():
    (case,) = find_sweeps(make_sweep() + make_sweep(start=39_601), columns=())
    assert case.summary == (
        "w7 reached 60 nodes with 120 events on 2025-03-03 between 10:00:01 and 11:00:01. "
        "They came in 2 bursts, the largest with 60 nodes within 1 second."
    )
    assert (case.family, case.roles[:2], len(case.nodes)) == ("fan-out", ("distributor", "receiver 1"), 61)


@pytest.mark.parametrize("columns", [(), ("port", "state")])
def test_more_rounds_raise_the_score(columns):
    rounds = [make_sweep(start=1_000 + 7_200 * index) for index in range(10)]
    logs = [[row for rows in rounds[:count] for row in rows] for count in (1, 2, 5, 10)]
    cases = [find_sweeps(rows, columns=columns)[0] for rows in logs]
    assert [len(case.edge_rows) for case in cases] == [60, 120, 300, 600]
    assert np.all(np.diff([SIGNIFICANT_EVIDENCE, *(case.score for case in cases)]) > 0)


def test_case_holds_a_slower_round_and_a_second_port():
    assert len(find_sweeps(make_sweep() + make_sweep(start=50_000, gap=30))[0].edge_rows) == 120
    assert (
        "60 hosts on 2 ports with 120" in find_sweeps(make_sweep() + make_sweep(start=36_001.001, port=22))[0].summary
    )


@pytest.mark.parametrize(("day_count", "period"), [(1, 1_800), (7, DAY)])
def test_scheduled_polling_is_a_habit(day_count, period):
    polls = [row for start in range(100, day_count * DAY, period) for row in make_sweep(start=start, state="SF")]
    assert not find_cases(HOST_SWEEP_SEARCH, make_background(day_count) + polls)


def test_ten_sweeps_do_not_hide_each_other():
    cases = find_sweeps([row for host in range(10) for row in make_sweep(f"w{host}", start=1_000 * host)])
    assert sum(case.score > SIGNIFICANT_EVIDENCE for case in cases) == 10


@pytest.mark.slow
def test_a_sweep_that_becomes_a_routine_keeps_its_score_and_all_its_rounds():
    def scan_rounds(count):
        rows = [row for index in range(count) for row in make_sweep(start=1_000 + index * 84_000 // count, state="SF")]
        return og.scan(build_graph(make_background() + rows), detector=ConstantDetector(), replicates=1)[0]

    cases = [scan_rounds(count) for count in (1, 10, 30)]
    assert [len(case.edge_rows) for case in cases] == [60, 600, 1_800]
    assert cases[0].score < cases[1].score <= cases[2].score
    assert [case.is_significant for case in cases] == [True, True, False]
