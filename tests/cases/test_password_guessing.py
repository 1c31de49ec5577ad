"""The password-guessing typology."""

import numpy as np

from oddgraph.cases.typologies.connections.password_guessing import PASSWORD_GUESSING_SEARCH
from tests.cases.connection_logs import DAY, SIGNIFICANT_EVIDENCE, find_cases, make_background


def make_attempts(source="x", *, count=100, start=36_000, gap=2, port=22, state="SF"):
    return [(start + gap * index, source, "s1", port, state) for index in range(count)]


def find_guessing(rows, **options):
    return find_cases(PASSWORD_GUESSING_SEARCH, make_background() + rows, **options)


def test_sentence_states_every_attempt():
    (case,) = find_guessing(make_attempts())
    assert case.summary == (
        "x reached s1 on port 22 with 100 connections on 2025-03-03 between 10:00:00 and 10:03:18, "
        "typically 2 seconds apart."
    )
    assert find_guessing(make_attempts(), columns=())[0].score > SIGNIFICANT_EVIDENCE


def test_more_attempts_raise_the_score():
    scores = [find_guessing(make_attempts(count=count))[0].score for count in (20, 60, 500, 5_000)]
    assert np.all(np.diff(scores) > 0)


def test_other_services_count_only_if_logins_fail():
    assert not find_guessing(make_attempts(port=443))
    assert find_guessing(make_attempts(port=443, state="Failure"))[0].score > SIGNIFICANT_EVIDENCE


def test_steady_client_is_a_habit_unless_its_logins_fail():
    options = {"count": 1_000, "start": 0, "gap": DAY / 1_000, "port": 5432}
    assert not find_guessing(make_attempts(**options))
    assert len(find_guessing(make_attempts(**options, state="failed"))[0].edge_rows) == 1_000


def test_ten_guessers_do_not_hide_each_other():
    cases = find_guessing([row for host in range(10) for row in make_attempts(f"x{host}")])
    assert sum(case.score > SIGNIFICANT_EVIDENCE for case in cases) == 10
