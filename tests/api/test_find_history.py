"""`find` on a history with unequal exposures, time zones, negative amounts and bursts."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import oddgraph as og

START = datetime(2025, 1, 1)
BURST_NODES = [0, 1, 2, 3]


def read_ring(pairs, days, amounts=1.0, start=START):
    """Return a graph whose row i joins the nodes `pairs[i]` and `pairs[i] + 1`, `days[i]` days after `start`."""
    pairs = np.asarray(pairs)
    times = np.datetime64(start, "us") + np.round(np.asarray(days) * 86_400e6).astype("timedelta64[us]")
    amounts = np.broadcast_to(amounts, len(pairs)).astype(float)
    return og.read_graph(pl.DataFrame({"source": pairs, "target": (pairs + 1) % 30, "time": times, "amount": amounts}))


def read_steady_ring(days, burst_day, start=START):
    """Return a ring on which each pair transfers 1 on each of `days`. Pair 0 transfers 3 from `burst_day` on."""
    pairs, days = np.tile(np.arange(30), len(days)), np.repeat(days, 30)
    return read_ring(pairs, days, np.where((pairs == 0) & (days >= burst_day), 3, 1), start=start)


def sample_ring(rng, first_day, last_day, tripled_days=0, daily_rate=1):
    """Return a ring with a Poisson process of `daily_rate` on each pair, tripled at the end among `BURST_NODES`."""
    row_count, extra_count = rng.poisson(daily_rate * np.array([30 * (last_day - first_day), 6 * tripled_days]))
    pairs = np.r_[rng.integers(30, size=row_count), rng.integers(3, size=extra_count)]
    days = np.r_[rng.uniform(first_day, last_day, row_count), last_day - rng.uniform(0, tripled_days, extra_count)]
    return read_ring(pairs, days)


def find_pair(graph, period, statistic="poisson"):
    return og.find(graph, "path:2", period=period, statistic=statistic, top=1, replicates=0, time_limit=None)


def find_path(graph, **options):
    return og.find(graph, "path:4", top=1, time_limit=None, threads=1, **options)


@pytest.mark.parametrize(
    ("period", "days", "burst_day", "latest_row_count", "note"),
    [
        ("7d", range(50), 43, 7, "The earliest is 14% covered. Baselines, ranks and the null allow"),
        ("7d", range(56), 49, 7, "8 periods of 7d, counted back from the last row."),
        ("36h", range(30), 28, 2, "allow for the time"),
        ("month", range(59), 31, 28, "2 calendar months. Baselines"),
        ("month", range(20, 120), 90, 30, "The earliest is 35% covered"),
        ("month", range(100), 90, 10, "10 periods of 10d, since the latest month is only 33% covered"),
        ("month", range(91), 90, 1, "91 periods of 1d"),
        ("month", range(117), 90, 27, "The latest is 90% covered"),
        ("month", range(0, 120, 7), 90, 5, "4 calendar months"),
        ("month", np.arange(0, 90.2, 0.125), 59, 250, "only 0.8% of a further month"),
        ("quarter", range(200), 181, 19, "periods of 19d"),
        ("quarter", [30, 58, 89, 119, 150, 180, 211], 211, 1, "7 periods of 1 month,"),
        ("year", range(400), 365, 35, "periods of 35d"),
    ],
)
def test_baseline_is_the_earlier_rate_times_the_latest_exposure(period, days, burst_day, latest_row_count, note):
    matches = find_pair(read_steady_ring(days, burst_day), period)
    assert sorted(matches[0].nodes) == [0, 1]
    assert (matches[0].observed, matches[0].expected) == pytest.approx((8 * latest_row_count, 4 * latest_row_count))
    assert any(note in text for text in matches.notes)


@pytest.mark.parametrize("statistic", ["poisson", "berk-jones"])
@pytest.mark.parametrize(("period", "day_count"), [("7d", 50), ("month", 212), ("month", 222), ("month", 240)])
def test_constant_rate_has_no_match(period, day_count, statistic):
    assert not find_pair(read_steady_ring(range(day_count), np.inf), period, statistic)


def test_ranks_compare_rates():
    graph = read_steady_ring(range(424), 396)  # ends with February
    graph = replace(graph, edge_table=graph.edge_table.with_columns(pl.col("amount").clip(1, 1.1)))
    assert find_pair(graph, "month", "berk-jones")[0].score == pytest.approx(2 * np.log(14))


def test_last_step_of_numeric_times_is_fully_covered():
    steps = np.arange(25)
    rows = pl.DataFrame({"source": "a", "target": "b", "time": steps, "amount": np.where(steps >= 15, 3, 1)})
    match = find_pair(og.read_graph(rows), 10)[0]
    assert (match.observed, match.expected) == pytest.approx((60, 20))


def test_weekends_do_not_reduce_the_exposure():
    days = [day + hour / 24 for day in range(56) for hour in (9, 17) if day % 7 < 5]
    match = find_pair(read_steady_ring(days, 49, start=datetime(2025, 1, 6)), "7d")[0]
    assert (match.observed, match.expected) == pytest.approx((80, 40))


@pytest.mark.slow
def test_partly_covered_first_period_controls_false_alarms():
    graphs = (sample_ring(np.random.default_rng(seed), 0, 50, daily_rate=30) for seed in range(40))
    results = [find_path(graph, period="7d", statistic="poisson", replicates=19) for graph in graphs]
    assert sum(matches[0].p_value <= 0.05 for matches in results if matches) <= 5


@pytest.mark.parametrize("statistic", ["poisson", "kulldorff"])
def test_tripling_in_an_unfinished_month_is_significant(statistic):
    graph = sample_ring(np.random.default_rng(0), 0, 344, tripled_days=10)
    match = find_path(graph, period="month", statistic=statistic, replicates=39)[0]
    assert sorted(match.nodes) == BURST_NODES
    assert match.p_value <= 0.05


def test_tripling_in_an_unfinished_month_has_the_first_rank():
    match = find_pair(read_steady_ring(range(340), 334), "month", "berk-jones")[0]
    assert (sorted(match.nodes), match.score) == ([0, 1], pytest.approx(2 * np.log(57)))  # 57 periods of 6 days


@pytest.mark.parametrize("zone_field", ["timezone", "utc_offsets"])
def test_calendar_periods_use_the_wall_clock(zone_field):
    graph = read_steady_ring(range(90), 59, start=START - timedelta(hours=9))  # midnight in Tokyo
    zones = {"timezone": "Asia/Tokyo", "utc_offsets": np.full(graph.n_edges, 9 * 3600, np.int32)}
    match = find_pair(replace(graph, **{zone_field: zones[zone_field]}), "month")[0]
    assert (match.observed, match.expected) == pytest.approx((8 * 31, 4 * 31))


def test_days_follow_daylight_saving_time():
    days = np.arange(35, 91)
    graph = read_steady_ring(days - np.where(days > 88, 2, 1) / 24, 83.5)  # midnight in Berlin
    match = find_pair(replace(graph, timezone="Europe/Berlin"), "7d")[0]
    assert (match.observed, match.expected) == pytest.approx((56, 28))


def read_ring_with_rows(days, amounts):
    """Return a ring on which each pair transfers 10 on each of 8 days, with further rows of pair 0."""
    pairs = np.r_[np.tile(np.arange(30), 8), [0] * len(days)]
    return read_ring(pairs, np.r_[np.repeat(np.arange(8), 30), days], np.r_[[10] * 240, amounts])


@pytest.mark.parametrize(
    ("days", "amounts", "increase", "reversal_count"),
    [
        ([7, 7, 7], [5, 900, -900], 5, 1),
        ([7, 5, 7], [5, 900, -900], 5, 1),
        ([7, 2, 3, 6, 7], [5, 900, 900, -900, -900], 5, 2),
        ([7, 7], [900, -800], 100, 1),
        ([7], [-900], 880, 0),
    ],
)
def test_negative_amount_is_a_reversal_or_a_direction(days, amounts, increase, reversal_count):
    matches = find_pair(read_ring_with_rows(days, amounts), "1d")
    assert (matches[0].observed, matches[0].expected) == pytest.approx((40 + 2 * increase, 40))
    assert any(f"subtracts {reversal_count} as reversals" in note for note in matches.notes)


@pytest.mark.parametrize("statistic", ["poisson", "kulldorff", "berk-jones"])
def test_negated_export_has_the_same_result(statistic):
    graph = read_ring_with_rows([7], [900])
    negated = replace(graph, edge_table=graph.edge_table.with_columns(-pl.col("amount")))
    expected, actual = (find_pair(each, "1d", statistic)[0] for each in (graph, negated))
    assert (actual.nodes, actual.score) == (expected.nodes, expected.score)


@pytest.mark.parametrize(("latest", "p_value"), [(4, 0.1), (10, 0.1), (20, 0.025), (100, 0.001), (1e9, 0.001)])
def test_p_value_of_a_maximum_decreases_with_its_ratio_to_the_usual_value(latest, p_value):
    history = np.tile([0, 1, 3, 2, 2, 0, 2, 2, 2, 0.0], (30, 1))
    history[:2, -1] = latest
    match = og.find(read_ring(range(30), [0] * 30), "path:2", history=history, replicates=0)[0]
    assert match.score == pytest.approx(-2 * np.log(p_value))


def test_default_statistic_finds_a_burst_in_a_short_history():
    rng = np.random.default_rng(0)
    graph = og.read_graph(
        pl.DataFrame({"source": np.r_[0:3, rng.integers(500, size=3000)], "target": np.r_[1:4, np.arange(3000) % 500]})
    )
    history = rng.lognormal(5, 0.5, (500, 12))
    history[graph.locate(BURST_NODES), -1] *= 50
    matches = find_path(graph, history=history)
    assert sorted(matches[0].nodes) == BURST_NODES
    assert matches[0].p_value <= 0.05
    assert any("a single node has a p-value of about 0.083" in note for note in matches.notes)
