"""A scheme is one case with its own name, whatever its rounds, its neighbours and the resolution of its times."""

import gc
import weakref
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph._core.caching import cache_weakly
from oddgraph.cases.keys import encode_keys
from tests.cases.scanning import ConstantDetector, make_ledger, make_random_graph, read_input

ACCOUNTS = ["A0152", "A0528", "A1826", "A1268", "A1694", "A0607", "A1010", "A1018"]
START_TIME = datetime(2025, 1, 9, 10)


def list_path_rows(nodes, round_count, gap_hours, start_hour=0):
    """Return (source, target, amount, hour) for each hop and round of a path with a fee of 3%."""
    return [
        (source, target, (5_000 + 731 * (index % 6)) * 0.97**hop, start_hour + index * gap_hours + hop)
        for index in range(round_count)
        for hop, (source, target) in enumerate(pairwise(nodes))
    ]


def list_fan_in_rows(round_count, gap_hours):
    return [
        (source, ACCOUNTS[0], 1_500 + 613 * ((3 * index + number) % 7) + index, index * gap_hours + 0.4 * number)
        for index in range(round_count)
        for number, source in enumerate(ACCOUNTS[1:])
    ]


def list_structuring_rows(source, target, round_count, start_hour=0):
    return [
        (source, target, 9_100 + 23 * index, start_hour + 65 * (index // 5) + 0.7 * (index % 5))
        for index in range(5 * round_count)
    ]


def scan_rows(rows, *, is_daily=False, **options):
    """Scan `rows`, as `list_path_rows` returns them, with ordinary transfers."""
    background = read_input("background.csv.gz")
    rows = [(*row[:3], START_TIME + timedelta(hours=row[3])) for row in rows]
    table = pl.concat([background, pl.DataFrame(rows, background.schema, orient="row")])
    graph = og.read_graph(table.with_columns(pl.col("time").dt.date()) if is_daily else table)
    return og.scan(graph, **{"detector": ConstantDetector(), "replicates": 0, "top": 1, "time_limit": None} | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typology", "list_rows", "round_counts"),
    [
        ("chain", lambda count: list_path_rows(ACCOUNTS[:5], count, 6), (2, 5, 8)),
        ("fan-in", lambda count: list_fan_in_rows(count, 65), (5, 12, 20)),
        ("structuring", lambda count: list_structuring_rows(*ACCOUNTS[:2], count), (2, 3, 4)),
    ],
)
def test_more_rounds_raise_the_score(typology, list_rows, round_counts):
    scores = [scan_rows(list_rows(count), typologies=typology)[0].score for count in round_counts]
    assert scores == sorted(scores)


@pytest.mark.slow
def test_ten_structuring_cases_do_not_hide_each_other():
    rows = [row for index in range(10) for row in list_structuring_rows(f"s{index}", f"t{index}", 1, 190 * index)]
    cases = scan_rows(rows, typologies="structuring", top=10, replicates=2)
    assert [(len(case.edge_rows), case.is_significant) for case in cases] == [(5, True)] * 10


@pytest.mark.slow
def test_cycles_that_share_an_account_are_found_when_only_cycles_are_requested():
    rows = list_path_rows(["a", "b", "c", "d", "a"], 2, 50) + list_path_rows(["e", "f", "c", "g", "e"], 2, 50, 900)
    assert [(case.typology, len(case.edge_rows)) for case in scan_rows(rows)] == [("layered", 16)]
    assert [sorted(case.nodes) for case in scan_rows(rows, typologies="cycle", top=2)] in (
        [list("abcd"), list("cefg")],
        [list("cefg"), list("abcd")],
    )


@pytest.mark.slow
def test_cycles_from_one_account_are_one_cycle_case():
    rows = list_path_rows(["a", "b", "c", "d", "a"], 2, 50) + list_path_rows(["a", "e", "f", "g", "a"], 2, 50, 900)
    (case,) = scan_rows(rows, typologies="cycle")
    assert case.summary.startswith("21,462.00 left a along several cycles through 6 accounts, and 19,587.")


@pytest.mark.slow
def test_on_dates_a_cycle_starts_at_its_largest_amount():
    (case,) = scan_rows(list_path_rows([*ACCOUNTS[:4], ACCOUNTS[0]], 2, 96), is_daily=True, typologies="cycle")
    assert case.summary.startswith("10,731.00 left A0152 along a cycle through 3 accounts, and 9,793.89 (91%) came")


@pytest.mark.slow
def test_on_dates_a_round_trip_is_not_structuring():
    amounts = [24_510, 24_990, 24_620, 24_730, 24_950, 24_840, 24_560, 24_680]
    rows = [
        (ACCOUNTS[index % 2], ACCOUNTS[1 - index % 2], amount, 300 + 96 * (index // 4) + index % 4)
        for index, amount in enumerate(amounts)
    ]
    assert [(case.typology, len(case.edge_rows)) for case in scan_rows(rows, is_daily=True)] == [("round-trip", 8)]


@pytest.mark.slow
def test_on_dates_a_pass_through_claims_no_delay_in_seconds():
    rows = [
        row for index in range(8) for row in list_path_rows([f"payer {index}", "mule", "payee"], index + 1, 72)[-2:]
    ]
    (case,) = scan_rows(rows, is_daily=True, typologies="pass-through")
    assert "each on the day of its receipt." in case.summary


@pytest.mark.slow
def test_a_cycle_keeps_its_row_without_an_amount():
    rows = list_path_rows([*ACCOUNTS[:4], ACCOUNTS[0]], 2, 96)
    rows[0] = (*rows[0][:2], None, rows[0][3])
    (case,) = scan_rows(rows, typologies="cycle")
    assert len(case.edge_rows) == 8 and case.summary.startswith("At least 5,731.00 left A0152")


@pytest.mark.parametrize("value_count", [3, 10**6])
def test_keys_are_the_ranks_of_the_distinct_combinations(value_count):
    columns = np.random.default_rng(0).integers(-1, value_count, (2, 50))
    combinations = list(zip(*columns.tolist(), strict=True))
    assert encode_keys(*columns).tolist() == list(map(sorted(set(combinations)).index, combinations))


def test_a_cached_result_is_freed_with_its_argument():
    ledger, get_amounts = make_ledger(make_random_graph(0)), cache_weakly(lambda ledger: ledger.amount.copy())
    result = weakref.ref(get_amounts(ledger))
    assert get_amounts(ledger) is result()
    del ledger
    gc.collect()
    assert result() is None
