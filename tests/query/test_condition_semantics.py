"""String escapes, arithmetic and time zones in conditions, through the public API."""

import math
from dataclasses import replace
from datetime import datetime
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import oddgraph as og


def build_star(**columns):
    """Return a graph with an edge from "hub" to a distinct node for each row of `columns`."""
    row_count = len(next(iter(columns.values())))
    return og.read_graph(pl.DataFrame({"source": "hub", "target": [f"n{row}" for row in range(row_count)], **columns}))


def find_all(graph, pattern):
    return og.find(graph, pattern, statistic="none", top=None, overlap=True, threads=1)


def select_rows(graph, condition):
    return sorted(match.edge_rows[0] for match in find_all(graph, f"(a)-[x]->(b) WHERE {condition}"))


def select_row_pairs(graph, condition):
    return sorted(match.edge_rows for match in find_all(graph, f"(b)<-[x]-(a)-[y]->(c) WHERE {condition}"))


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (r"= 'Z\u00fcrich'", "Zürich"),
        (r"= '\u00E9cafe'", "écafe"),
        (r"= '\U00e9cafe'", "écafe"),
        (r"= 'a\U0001F600'", "a😀"),
        (r"IN ['a\uD83D\uDE00']", "a😀"),
        (r"= 'a\b\f\r\n\tz'", "a\b\f\r\n\tz"),
        (r"= 'a\B\F\R\N\Tz'", "a\b\f\r\n\tz"),
        (r"= 'a\\u0041\'\"'", "a\\u0041'\""),
        (r"= 'a\u005Cn'", "a\\n"),
        (r"=~ '.*\bLtd\b \d'", "A Ltd 1"),
    ],
)
def test_string_escape_matches_its_character(condition, text):
    assert select_rows(build_star(memo=["other", text]), f"x.memo {condition}") == [1]


@pytest.mark.parametrize("literal", [r"'\uH'", r"'\u12'", r"'\uD83D'", r"'C:\Users'"])
def test_invalid_unicode_escape_is_rejected(literal):
    with pytest.raises(og.InputError, match="invalid Unicode escape"):
        select_rows(build_star(memo=["a"]), f"x.memo = {literal}")


@pytest.mark.parametrize(
    ("condition", "expected_rows"),
    [
        ("x.n / 2 = 3", [0, 2]),
        ("x.n / 2 = -3", [1]),
        ("x.n / -2 = 3", [1]),
        ("x.n % 3 = -1", [1]),
        ("x.n % -3 = 1", [0, 3]),
        ("x.n % 7 IN [0]", [0, 1, 3]),
        ("x.n / 2.0 = 3.5", [0]),
        ("toFloat(x.n) / 2 = 3.5", [0]),
        ("x.n % 2.5 = -2", [1]),
        ("x.n % 7.0 IN [0]", [0, 1, 3]),
        ("x.n % 49.0 = 0 AND x.n / 49.0 = 1", [3]),
        ("(abs(-x.n) + 2) / 2 = 4", [0, 1, 2]),
        ("x.n / 0 IS NULL AND x.n % 0 IS NULL", [0, 1, 2, 3]),
        ("x.big % 10 = 7 AND (x.big + 2) / 10 % 10 = 7", [1]),
        ("x.big * 1000 > 1e21", [0, 1, 2, 3]),
    ],
)
def test_arithmetic_on_one_edge_follows_opencypher(condition, expected_rows):
    graph = build_star(n=[7, -7, 6, 49], big=[2**60 + row for row in range(4)])
    assert select_rows(graph, condition) == expected_rows


def test_arithmetic_on_two_edges_follows_opencypher():
    numbers = [7, -7, 2, -3, 0]
    graph = build_star(n=numbers)
    pairs = [(x, y) for x, y in permutations(range(5), 2) if numbers[y]]
    for expression, function in [
        ("x.n / y.n", lambda left, right: math.trunc(left / right)),
        ("x.n % y.n", math.fmod),
        ("(x.n + y.n) / 4", lambda left, right: math.trunc((left + right) / 4)),
        ("toFloat(x.n + y.n) / 5", lambda left, right: (left + right) / 5),
        ("x.n * 1.0 % y.n", math.fmod),
    ]:
        for result in (-1, 0, 3):
            expected_pairs = [(x, y) for x, y in pairs if function(numbers[x], numbers[y]) == result]
            matched_pairs = select_row_pairs(graph, f"y.n <> 0 AND {expression} = {result}")
            assert set(matched_pairs) <= set(expected_pairs), expression
            assert set(map(frozenset, matched_pairs)) == set(map(frozenset, expected_pairs)), expression


@pytest.mark.parametrize("name", ["amount", "value", "oldBalance"])
def test_whole_amounts_are_divided_as_decimals(name):
    graph = build_star(**{name: [100, 90, 50]})
    assert select_row_pairs(graph, f"0.8 <= y.{name} / x.{name} < 1") == [(0, 1)]
    assert select_rows(graph, f"(x.{name} + 1) / 2 = 45.5") == [1]


def test_integer_division_is_noted():
    matches = find_all(build_star(n=[7]), "(a)-[x]->(b) WHERE x.n / 2 > 0")
    assert any("x.n / 2 divides integers" in note for note in matches.notes)


@pytest.mark.parametrize(
    ("condition", "message"),
    [("x.big - y.big = 1", "cannot be exact"), ("(x.n + y.n)" + " / 2" * 40 + " = 0", "nested too deeply")],
)
def test_inexact_or_exponential_integer_arithmetic_is_rejected(condition, message):
    with pytest.raises(og.InputError, match=message):
        select_row_pairs(build_star(n=[1, 2], big=[2**60, 2**60 + 1]), condition)


# In New York, where summer time starts on 10 March: Saturday 9 March 21:30, Sunday 21:30, and Sunday 31 March 23:30.
UTC_TIMES = [datetime(2024, 3, 10, 2, 30), datetime(2024, 3, 11, 1, 30), datetime(2024, 4, 1, 3, 30)]
ZONE_FIELDS = {
    "timezone": {"timezone": "America/New_York"},
    "offsets": {"utc_offsets": np.array([-5, -4, -4], np.int32) * 3600},
}


@pytest.mark.parametrize("zone", ZONE_FIELDS)
@pytest.mark.parametrize(
    ("condition", "expected_rows"),
    [
        ("x.time.hour = 21", [0, 1]),
        ("x.time.dayOfWeek = 7", [1, 2]),
        ("x.time.month = 3 AND x.time.day = 31", [2]),
        ("x.time = '2024-03-10'", [1]),
        ("x.time <= '2024-03-31'", [0, 1, 2]),
        ("x.time IN ['2024-03-09', '2024-03-31']", [0, 2]),
        ("date(x.time) = date('2024-03-09')", [0]),
        ("x.time = '2024-03-10 21:30'", [1]),
        ("x.time < datetime('2024-03-10')", [0]),
        ("x.time = '2024-03-11T01:30Z'", [1]),
        ("x.time = datetime('2024-03-10T03:30+01:00')", [0]),
        ("x.time + '1h' = '2024-04-01'", [2]),
        ("x.time - datetime('2024-03-31 23:00') = '30m'", [2]),
    ],
)
def test_calendar_condition_uses_wall_clock(zone, condition, expected_rows):
    assert select_rows(replace(build_star(time=UTC_TIMES), **ZONE_FIELDS[zone]), condition) == expected_rows


@pytest.mark.parametrize("zone", ZONE_FIELDS)
@pytest.mark.parametrize(
    "condition",
    [
        "y.time - x.time = '23h'",
        "y.time = x.time + '23h'",
        "date(y.time) - date(x.time) = '1d'",
        "x.time.hour = y.time.hour AND x.time < y.time",
    ],
)
def test_difference_across_clock_change_is_elapsed_time(zone, condition):
    assert select_row_pairs(replace(build_star(time=UTC_TIMES), **ZONE_FIELDS[zone]), condition) == [(0, 1)]


@pytest.mark.parametrize(("literal", "elapsed"), [("2024-03-10", "20h30m"), ("2024-03-10 02:30", "18h")])
def test_difference_from_literal_across_clock_change_is_elapsed_time(literal, elapsed):
    graph = replace(build_star(time=UTC_TIMES), timezone="America/New_York")
    assert select_rows(graph, f"x.time - datetime('{literal}') = '{elapsed}'") == [1]


def test_times_in_repeated_hour_are_compared_as_instants():
    times = [datetime(2024, 11, 3, 5, 45), datetime(2024, 11, 3, 6, 15)]  # 01:45 and then 01:15 in New York
    graph = replace(build_star(time=times), timezone="America/New_York")
    assert select_row_pairs(graph, "x.time < y.time") == [(0, 1)]


@pytest.mark.parametrize(
    ("zone", "expected_text"), [("timezone", "America/New_York"), ("offsets", "UTC-05:00 to UTC-04:00")]
)
def test_note_names_zone_only_if_condition_uses_it(zone, expected_text):
    graph = replace(build_star(time=UTC_TIMES), **ZONE_FIELDS[zone])
    assert expected_text in " ".join(og.find(graph, "chain:2", where="time.hour >= 20", statistic="none").notes)
    assert expected_text not in " ".join(find_all(graph, "(b)<-[x]-(a)-[y]->(c) WHERE x.time < y.time").notes)


def test_timezone_of_reader_applies_to_conditions(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("source,target,time\na,b,2024-03-09 21:30\nc,d,2024-03-09 16:00\n")
    assert select_rows(og.read_graph(path, timezone="America/New_York"), "x.time.hour >= 20") == [0]
