"""Overlaps between findings, and the order of the list."""

import numpy as np

from oddgraph.cases.scheme import Scheme
from oddgraph.cases.selection import Finding, remove_overlaps, select_cases


def make_finding(typology, score, rows=(), q_value=None, parts=()):
    return Finding(
        Scheme(typology, {}, {}, "", parts=parts), {"all": np.array(rows, int)}, 0, score, score, q_value=q_value
    )


def summarise_findings(findings):
    return [(finding.scheme.typology, finding.score) for finding in findings]


def test_a_part_of_a_better_finding_is_dropped():
    findings = [
        make_finding("part", 8, [0, 1, 9]),
        make_finding("whole", 9, range(6)),
        make_finding("other", 1, [5, 6, 7]),
    ]
    assert summarise_findings(remove_overlaps(findings, 10)) == [("whole", 9), ("other", 1)]


def test_a_fuller_description_replaces_its_part_unless_it_is_much_weaker():
    part = make_finding("part", 20, range(4))
    assert summarise_findings(remove_overlaps([part, make_finding("whole", 12, range(7))], 7)) == [("whole", 20)]
    assert summarise_findings(remove_overlaps([part, make_finding("whole", 3, range(7))], 7)) == [("part", 20)]


def test_a_weak_whole_replaces_its_typical_parts():
    fans = [make_finding("fan-in", 25, range(9)), make_finding("fan-out", 15, range(9, 18))]
    whole = make_finding("pass-through", 0, range(18), parts=("fan-in", "fan-out"))
    assert summarise_findings(remove_overlaps([*fans, whole], 18)) == [("pass-through", 25)]


def test_a_fan_keeps_its_name_if_a_weak_flow_adds_one_row():
    findings = [make_finding("fan-out", 25, range(9)), make_finding("layered", 1, range(10), parts=("fan-out",))]
    assert summarise_findings(remove_overlaps(findings, 10)) == [("fan-out", 25)]


def test_significant_cases_come_first_and_no_typology_fills_the_list():
    findings = [make_finding("lead", 99, q_value=0.5), *(make_finding("a", 50 - i, q_value=0.01) for i in range(4))]
    findings.append(make_finding("b", 6, q_value=0.05))
    assert summarise_findings(select_cases(findings, 3)) == [("a", 50), ("a", 49), ("b", 6)]
    assert summarise_findings(select_cases(findings, 9))[-2:] == [("b", 6), ("lead", 99)]
