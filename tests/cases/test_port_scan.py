"""The port-scan typology."""

import numpy as np

from oddgraph.cases.typologies.connections.port_scan import PORT_SCAN_SEARCH
from tests.cases.connection_logs import SIGNIFICANT_EVIDENCE, build_graph, find_cases, make_background


def make_scan(source="w1", *, count=60, start=36_000, gap=0.01, state="REJ"):
    return [(start + gap * port, source, "s1", port + 1, state) for port in range(count)]


def find_scans(rows):
    return find_cases(PORT_SCAN_SEARCH, make_background() + rows)


def test_scan_that_is_nearly_the_whole_log():
    others = [(36_003 + index, f"w{index + 2}", "s1", 443, "SF") for index in range(10)]
    (case,) = find_cases(PORT_SCAN_SEARCH, make_scan(count=50) + others, columns=("port",))
    assert case.summary == "w1 tried 50 ports of s1 with 50 connections on 2025-03-03 at 10:00."
    assert case.score > SIGNIFICANT_EVIDENCE


def test_more_ports_and_slow_scans():
    scores = [find_scans(make_scan(count=count))[0].score for count in (10, 30, 300, 3_000)]
    assert np.all(np.diff(scores) > 0)
    assert scores[-1] < 13
    assert find_scans(make_scan(start=0, gap=1_400))[0].score > SIGNIFICANT_EVIDENCE


def test_open_ports_are_weaker_evidence():
    assert find_scans(make_scan(state="SF"))[0].score < SIGNIFICANT_EVIDENCE < find_scans(make_scan())[0].score


def test_ten_scanners_stand_out_and_thirty_are_background():
    for scanner_count, expected_count in ((10, 10), (30, 0)):
        assert (
            len(find_scans([row for host in range(scanner_count) for row in make_scan(f"x{host}")])) == expected_count
        )


def test_ports_are_required():
    assert PORT_SCAN_SEARCH.find_missing_input(build_graph(make_scan(), columns=())) == "destination ports"
