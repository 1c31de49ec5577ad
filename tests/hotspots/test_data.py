"""The forms in which users hold counts give the same clusters, or an error that names the cause."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import oddgraph as og

POISSON = {"counts": "cases", "population": "population", "replicates": 0}
DISTRICTS = pl.DataFrame({"district": list("abcdef"), "x": [0, 1, 3, 6, 10, 15], "y": 0.5, "population": 1000})


def describe_clusters(graph, **options):
    found = og.find_hotspots(graph, window="circle", **{"replicates": 0} | options)
    assert found
    return [
        (set(spot.nodes), spot.start_period, spot.end_period, spot.observed, round(spot.score, 8)) for spot in found
    ]


@pytest.fixture
def panel():
    """A row for each district and day. No district has a case on the fifth day, and e and f have an outbreak."""
    days = pl.DataFrame({"date": [date(2026, 3, 1) + timedelta(day) for day in range(14)]})
    rows = DISTRICTS.join(days, how="cross")
    is_outbreak = ((rows["x"] >= 10) & (rows["date"] >= date(2026, 3, 12))).to_numpy()
    cases = np.random.default_rng(0).poisson(0.7 + 8 * is_outbreak) * (rows["date"] != date(2026, 3, 5)).to_numpy()
    return rows.with_columns(cases=cases)


@pytest.mark.parametrize("exposure", [{"population": "population"}, {}])
@pytest.mark.parametrize("period", [None, "7d"])
def test_panels_lists_of_cases_and_timed_edges_agree(panel, exposure, period):
    options = {"space_time": "prospective", "period": period, "max_population": 0.8, **exposure}
    expected = describe_clusters(og.read_graph(nodes=panel), counts="cases", **options)
    assert expected[0][:3] == ({"e", "f"}, date(2026, 3, 8 if period else 12), date(2026, 3, 14))

    assert (
        describe_clusters(og.read_graph(nodes=panel.filter(pl.col("cases") > 0)), counts="cases", **options) == expected
    )
    cases = panel[np.repeat(np.arange(panel.height), panel["cases"])].drop("cases", "population")
    events = cases.select("district", onset=pl.col("date").cast(pl.Datetime) + timedelta(hours=13)).with_row_index("id")
    assert describe_clusters(og.read_graph(nodes=DISTRICTS, events=events), **options) == expected
    edges = events.select(source="district", target=pl.lit("a"), time="onset")
    assert describe_clusters(og.read_graph(edges, DISTRICTS), **options) == expected
    if not exposure:
        assert describe_clusters(og.read_graph(nodes=cases), **options) == expected
        points = describe_clusters(og.read_graph(nodes=cases.select("x", "y", "date")), **options)
        assert points[0][1:] == expected[0][1:]


def test_a_period_that_is_covered_in_part_expects_that_part(panel):
    graph = og.read_graph(nodes=DISTRICTS, events=panel.select("district", "date"))
    assert not og.find_hotspots(graph, population="population", period="4d", space_time="retrospective", tail="both")


def test_a_population_that_each_case_repeats_is_not_added_up(panel):
    events = panel[np.repeat(np.arange(panel.height), panel["cases"])].select("district", "date", "population")
    found = describe_clusters(og.read_graph(nodes=DISTRICTS, events=events), population="population")
    assert found == describe_clusters(og.read_graph(nodes=panel), **POISSON)
    with pytest.raises(og.InputError, match="would be added up"):
        describe_clusters(og.read_graph(nodes=DISTRICTS.drop("population"), events=events), population="population")


def test_the_population_of_a_cluster_does_not_depend_on_the_length_of_a_period(panel):
    for period in (None, "7d"):
        best = og.find_hotspots(og.read_graph(nodes=panel), space_time="prospective", period=period, **POISSON)[0]
        assert best.population == 2000 and best.series.observed[best.series.window].sum() == best.observed


@pytest.mark.parametrize(
    ("times", "period", "expected"),
    [
        (
            [datetime(2026, 1, 20), datetime(2026, 3, 2), datetime(2026, 3, 9)],
            "month",
            (date(2026, 3, 1), date(2026, 3, 9)),
        ),
        ([1, 8, 9], 3, (7, 9)),
        ([202551, 202552, 202601], None, (202601, 202601)),
        (["2026-W9", "2026-W10", "2026-W11"], None, ("2026-W11", "2026-W11")),
    ],
)
def test_periods_are_named_as_the_user_wrote_them(times, period, expected):
    rows = DISTRICTS.join(pl.DataFrame({"period": times}), how="cross")
    graph = og.read_graph(nodes=rows.with_columns(cases=pl.Series([2] * 17 + [40])))
    best = describe_clusters(graph, space_time="prospective", period=period, max_duration=1, **POISSON)[0]
    assert best[:3] == ({"f"}, *expected)


def test_strata_remove_a_cluster_that_age_explains(tmp_path):
    rows = DISTRICTS.drop("population").join(pl.DataFrame({"age": ["40", "70+"]}), how="cross")
    rows = rows.with_columns(population=pl.Series([900, 100] * 4 + [100, 900] * 2))
    rows = rows.with_columns(cases=pl.Series([29, 10] + [9, 10] * 3 + [1, 90] * 2))
    rows.write_csv(tmp_path / "strata.csv")
    totals = og.read_graph(
        nodes=rows.group_by("district", "x", "y", maintain_order=True).agg(pl.sum("cases", "population"))
    )
    assert describe_clusters(totals, **POISSON)[0][0] == {"e", "f"}

    adjusted = og.find_hotspots(totals, strata=tmp_path / "strata.csv", **POISSON)
    assert adjusted[0].nodes == ("a",) and adjusted[0].expected == pytest.approx(900 * 58 / 3800 + 10)
    assert "adjusted for age (2 strata)" in adjusted.evidence
    long_graph = og.read_graph(nodes=tmp_path / "strata.csv", strata="age")
    assert describe_clusters(long_graph, strata="age", **POISSON) == describe_clusters(totals, strata=rows, **POISSON)
    with pytest.raises(og.InputError, match=r"'a' is repeated.*strata"):
        og.read_graph(nodes=rows)


def test_the_period_as_a_stratum_removes_a_trend(panel):
    graph = og.read_graph(nodes=panel.with_columns(cases=pl.col("date").dt.day() * 5))
    assert og.find_hotspots(graph, space_time="prospective", **POISSON)
    assert not og.find_hotspots(graph, space_time="prospective", strata="date", **POISSON)


def test_the_order_of_the_columns_does_not_select_the_id(panel, tmp_path):
    panel.with_columns(state=pl.lit("Ohio")).select(pl.exclude("district"), "district").write_csv(
        tmp_path / "panel.csv"
    )
    assert og.read_graph(nodes=tmp_path / "panel.csv").ids.to_list() == list("abcdef")
    panel.select("cases", "x", "y").write_csv(tmp_path / "points.csv")
    assert og.read_graph(nodes=tmp_path / "points.csv").n_nodes == panel.height


def test_an_empty_count_is_left_out_with_a_note():
    graph = og.read_graph(nodes=DISTRICTS.with_columns(cases=pl.Series([20, 5, None, 5, 5, 5])))
    found = og.find_hotspots(graph, **POISSON)
    assert found[0].expected == 8 and "Left out 1 row" in found.notes[0]


def test_amounts_are_permuted_and_not_sampled_as_counts():
    graph = og.read_graph(nodes=DISTRICTS.with_columns(cases=pl.Series([2000.5, 10.2, 800.1, 5.5, 900.3, 50.7])))
    assert og.find_hotspots(graph, **POISSON | {"replicates": 19}).null == "degree"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"window": "connected"}, "needs borders"),
        ({}, {"window": "circel"}, "Did you mean 'circle'"),
        ({}, {"max_population": 50}, "at most 1"),
        ({}, {"max_population": 0.01}, "Every node has more"),
        ({}, {"space_time": "prospective"}, "each node and period"),
        ({}, {"max_duration": 3}, "needs --space-time"),
        ({}, {"population": None}, "with --population"),
        ({}, {"counts": None}, "column of cases"),
        ({}, {"controls": "cases"}, "not both"),
        ({}, {"statistic": "bernoulli"}, "kulldorff, poisson"),
        ({}, {"strata": "agee"}, "no column 'agee'"),
        ({}, {"counts": None, "population": None, "pvalues": "y", "tail": "low"}, "--tail"),
        ({"cases": [1, 1, -1, 1, 1, 1]}, {}, "node 'c'.*negative"),
        ({"cases": [0] * 6}, {}, "nothing can score"),
        ({"population": [0, 1, 1, 1, 1, 1]}, {}, "node 'a'.*without limit"),
        ({"x": [None, 1, 2, 3, 4, 5]}, {}, "no position: a"),
        ({"x": list("uvwxyz")}, {}, "--coordinates"),
    ],
)
def test_bad_input_names_its_cause(columns, options, message):
    nodes = DISTRICTS.with_columns(pl.Series(name, values) for name, values in ({"cases": [9] * 6} | columns).items())
    with pytest.raises(og.InputError, match=message):
        og.find_hotspots(og.read_graph(nodes=nodes), **POISSON | options)
