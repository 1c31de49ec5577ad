"""The history source and its null models."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import oddgraph as og
from tests.builders import make_evidence
from tests.evidence.graphs import PATH_EDGES, WEEKLY_COUNTS, has_note, make_path, make_ring, sample_replicates


def make_weekly_table(format_week):
    rows = [
        (node, format_week(week), count)
        for week, counts in enumerate(WEEKLY_COUNTS.values())
        for node, count in zip("abcd", counts, strict=True)
    ]
    return pl.DataFrame(rows, schema=["id", "week", "cases"], orient="row").reverse().sort("id", maintain_order=True)


def read_weekly_table(rows):
    return og.read_graph(pl.DataFrame(PATH_EDGES), rows), {"history": "cases", "period": "week"}


NODE_HISTORIES = {
    "a list": lambda: (make_path(**WEEKLY_COUNTS), {"history": list(WEEKLY_COUNTS)}),
    "commas": lambda: (make_path(**WEEKLY_COUNTS), {"history": "w1, w2,w3,w4"}),
    "a wildcard": lambda: (make_path(**WEEKLY_COUNTS), {"history": "w*"}),
    "an array": lambda: (make_path(), {"history": np.array(list(WEEKLY_COUNTS.values())).T}),
    "rows": lambda: read_weekly_table(make_weekly_table(int)),
    "rows by label": lambda: read_weekly_table(make_weekly_table(lambda week: f"W{8 + week}")),
    "rows without zeros": lambda: read_weekly_table(make_weekly_table(int).filter(pl.col("cases") > 0)),
}


@pytest.mark.parametrize("input_format", NODE_HISTORIES)
def test_latest_period_is_compared_with_earlier_periods(input_format):
    graph, options = NODE_HISTORIES[input_format]()
    assert make_evidence(graph, **options, alpha_max=0.25).statistic.pvalues.tolist() == [1 / 4, 1, 1 / 4, 1]
    count_evidence = make_evidence(graph, **options, statistic="poisson")
    assert count_evidence.statistic.counts.tolist() == [9, 5, 2, 0]
    assert_allclose(count_evidence.statistic.baselines, [2, 6, 1 / 6, 4])  # c: half the minimum, divided by 3
    assert has_note(count_evidence, "raised to 0.167")


def test_absent_row_is_unknown_if_table_contains_zeros():
    graph, options = read_weekly_table(make_weekly_table(int).filter((pl.col("id") != "a") | (pl.col("week") != 0)))
    statistic = make_evidence(graph, **options, statistic="poisson").statistic
    assert statistic.baselines[0] == 2.5


def test_short_series_add_note():
    table = np.arange(32.0).reshape(4, 8)
    table[1, :5] = table[2, :7] = np.nan
    evidence = make_evidence(make_path(), history=table)
    assert evidence.statistic.pvalues.tolist() == [1 / 8, 1 / 3, 1, 1 / 8]
    assert has_note(evidence, "too short for 2 nodes, such as 'b'")


def make_transfer_graph(period_values, column_name="time", **columns):
    """Return a graph with the period totals a: 10, 0, 30; b: 10, 5, 31; c: 0, 5, 8 (7 from a self-loop)."""
    periods = [2, 0, 1, 2, 2, 2]
    table = {"source": list("aabbcc"), "target": list("bbcabc"), "amount": [20, 10, 5, 10, 1, 7]}
    return og.read_graph(pl.DataFrame(table | {column_name: [period_values[period] for period in periods]} | columns))


DATES = [datetime(2026, 1, 1), datetime(2026, 1, 9), datetime(2026, 1, 16)]


@pytest.mark.parametrize(
    ("period_values", "column_name", "period"),
    [
        ([0, 11, 25], "time", 10),
        (DATES, "time", "7d"),
        (DATES, "time", "week"),
        (DATES, "time", timedelta(days=7)),
        (DATES, "time", np.timedelta64(7 * 86_400 * 10**9, "ns")),
        ([datetime(2025, 12, 31), datetime(2026, 1, 1), datetime(2026, 2, 28)], "time", "Month"),
        (["R8", "R9", "R10"], "round", "round"),
        (["Q3 2025", "Q4 2025", "Q1 2026"], "round", "round"),
    ],
)
def test_edge_history_sums_sent_and_received_amounts(period_values, column_name, period):
    graph = make_transfer_graph(period_values, column_name)
    statistic = make_evidence(graph, period=period, statistic="poisson").statistic
    assert (statistic.counts.tolist(), statistic.baselines.tolist()) == ([30, 31, 8], [5, 7.5, 2.5])
    assert_allclose(make_evidence(graph, history="Amount", period=period, statistic="fisher").statistic.pvalues, 1 / 3)


def test_edge_history_without_amounts_counts_edges():
    statistic = make_evidence(make_path({"time": [1, 2, 2]}), period=1, statistic="poisson").statistic
    assert statistic.counts.tolist() == [0, 1, 2, 1]


def test_periods_null_selects_latest_period_uniformly():
    graph, options = NODE_HISTORIES["rows without zeros"]()
    evidence = make_evidence(graph, **options, statistic="poisson")
    assert evidence.null_model.name == "periods"
    samples = sample_replicates(evidence, 400)
    assert {(sample.counts[3], round(3 * sample.baselines[3])) for sample in samples} == {
        (2, 10),
        (4, 8),
        (6, 6),
        (0, 12),
    }
    assert np.mean([sample.counts[2] == 2 for sample in samples]) == pytest.approx(1 / 4, abs=0.06)


def test_periods_null_rotates_both_endpoints_together():
    evidence = make_evidence(make_transfer_graph([0, 1, 2]), period=1, statistic="poisson")
    expected = {
        (ab_total, ab_total + bc_total, bc_total + loop_total)
        for ab_total in (10, 0, 30)
        for bc_total in (0, 5, 1)
        for loop_total in (0, 7)
    }
    assert {tuple(sample.counts) for sample in sample_replicates(evidence, 200)} == expected


def test_global_shift_selects_degree_null():
    table = np.random.default_rng(0).lognormal(size=(300, 10))
    assert make_evidence(make_ring(300), history=table).null_model.name == "periods"
    table[:, -1] *= 3
    evidence = make_evidence(make_ring(300), history=table)
    assert evidence.null_model.name == "degree"
    assert has_note(evidence, "unlike the earlier ones")


def test_replicates_preserve_global_shift_of_edge_history():
    rng = np.random.default_rng(0)
    source, week = rng.integers(200, size=4000), np.minimum(rng.integers(8, size=4000), 4)
    graph = og.read_graph(pl.DataFrame({"source": source, "target": rng.integers(200, size=4000), "time": week}))
    evidence = make_evidence(graph, period=1, statistic="poisson")
    assert has_note(evidence, "unlike the earlier ones")
    assert_allclose(
        [sample.counts.sum() for sample in sample_replicates(evidence)], evidence.statistic.counts.sum(), rtol=0.02
    )


@pytest.mark.parametrize(
    ("period_values", "column_name", "period", "message"),
    [
        (DATES, "time", 7, "needs a unit"),
        (DATES, "time", "0d", "longer than 0"),
        (DATES, "time", "1s", "1,296,001 periods"),
        (DATES, "time", "year", "No node has both"),
        ([0, 1, 2], "time", "7d", "plain numbers"),
        (["Jan", "Feb", "Mar"], "round", "round", "cannot put 'Jan' in order"),
        (["Q3 25", "Q4 25", "Q1 26"], "round", "round", "cannot put 'Q1 26' in order"),
    ],
)
def test_ambiguous_or_invalid_periods_are_rejected(period_values, column_name, period, message):
    with pytest.raises(og.InputError, match=message):
        make_evidence(make_transfer_graph(period_values, column_name), period=period, statistic="poisson")


def test_history_rejects_mixed_currencies():
    graph = make_transfer_graph([0, 1, 2], currency=["USD", "JPY"] * 3)
    with pytest.raises(og.InputError, match="several currencies"):
        make_evidence(graph, period=1, statistic="poisson")
