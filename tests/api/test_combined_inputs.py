"""Time zones, reversals and isolated nodes, in combination with each way of querying a graph."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cli.main import main


def read_ring(amounts, times=None, **options):
    """Read A->B with each of `amounts` but the last two, which are those of B->C and C->A."""
    count = len(amounts) - 2
    edges = {"from": [*"A" * count, "B", "C"], "to": [*"B" * count, "C", "A"], "amount": amounts}
    return og.read_graph(pl.DataFrame(edges | {"time": times or range(len(amounts))}), **options)


@pytest.mark.parametrize(
    ("refunds", "match_count"), [([-50_000], 0), ([-30_000, -20_000], 0), ([-49_999], 0), ([-100], 1)]
)
@pytest.mark.parametrize("options", [{"statistic": "none", "keep": 0.9}, {}], ids=["keep", "flow"])
def test_a_refunded_payment_is_not_passed_on(refunds, match_count, options):
    graph = read_ring([50_000, *refunds, 49_500, 49_000])
    assert len(og.find(graph, "cycle:3", chronological=True, replicates=0, **options)) == match_count


def test_one_positive_row_in_a_negative_export_is_a_reversal():
    graph = read_ring([-5] * 200 + [5, -50_000, -49_500, -49_000])
    (match,) = og.find(graph, "cycle:3", statistic="none", keep=0.9)
    assert match.summary.startswith("50,000.00 left A")


def test_a_second_column_with_offsets_is_local_too():
    edges = pl.DataFrame({"from": ["a"], "to": ["b"], "time": ["2025-03-03 22:00:00-05:00"]})
    graph = og.read_graph(edges.with_columns(settled=pl.lit("2025-03-03 22:05:00-05:00")))
    assert og.find(graph, "chain:2", statistic="none", where="settled.hour = 22 AND date(settled) = date(time)")


def test_dates_keep_their_day_and_their_distance_across_a_clock_change():
    graph = read_ring([9, 8, 7], ["2025-10-25", "2025-10-26", "2025-10-27"], timezone="Europe/Berlin")
    (match,) = og.find(graph, "cycle:3", statistic="none", within="2d")
    assert match.to_networkx().edges["A", "B", 0]["time"].replace(tzinfo=None) == datetime(2025, 10, 25)


def test_a_history_names_its_latest_period_in_local_time():
    nodes = pl.DataFrame({"id": list("aaabbb"), "date": [f"2026-01-0{day}" for day in (1, 2, 3)] * 2})
    edges = pl.DataFrame({"from": ["a"], "to": ["b"]})
    graph = og.read_graph(edges, nodes.with_columns(cases=pl.Series([1, 1, 9] * 2)), timezone="Asia/Tokyo")
    notes = og.find(graph, "path:2", history="cases", statistic="poisson", replicates=0).notes
    assert any(note.endswith("the latest is 2026-01-03.") for note in notes)


def test_isolated_nodes_do_not_change_the_score_of_a_history():
    rng = np.random.default_rng(0)
    edges = pl.DataFrame(rng.integers(30, size=(600, 3)), ["source", "target", "step"], orient="row")
    options = {"period": 5, "statistic": "kulldorff", "replicates": 0}
    expected, actual = (
        [
            match.score
            for match in og.find(og.read_graph(edges, pl.DataFrame({"id": range(count)})), "path:2", **options)
        ]
        for count in (30, 3000)
    )
    assert expected and actual == pytest.approx(expected)


def test_boolean_flags_take_no_value(tmp_path, capsys):
    (path := tmp_path / "edges.csv").write_text("a,b\nb,c\nc,a\n")
    with pytest.raises(SystemExit) as exit_info:
        main(["find", str(path), "--no-header", "--shape", "path:2", "--statistic", "none", "--overlap"])
    assert exit_info.value.code == 0 and capsys.readouterr().out.startswith("3 matches")
