"""Nights and dates are on the user's wall clock."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import oddgraph as og

NODE_COUNT, NIGHT_COUNT = 200, 12


def make_graph(zone, **fields):
    """Return edges from 04:00 to 22:00 in `zone`. Node 7 also sends at 23:30 and 01:30 on `NIGHT_COUNT` nights.

    The days include a change to daylight saving time.
    """
    rng, edge_count = np.random.default_rng(0), 30 * NODE_COUNT
    night_hours = (5 * 24 * np.arange(NIGHT_COUNT)[:, None] + [23.5, 25.5]).ravel()
    hours = np.r_[24 * rng.integers(60, size=edge_count) + rng.uniform(4, 22, edge_count), night_hours]
    local_times = pl.Series(np.datetime64("2025-03-01", "us") + (hours * 3600).astype("timedelta64[s]"))
    edges = {
        "source": np.r_[rng.integers(NODE_COUNT, size=edge_count), [7] * len(night_hours)],
        "target": rng.integers(NODE_COUNT, size=len(hours)),
        "time": local_times.dt.replace_time_zone(zone).dt.convert_time_zone("UTC").dt.replace_time_zone(None),
    }
    graph = og.read_graph(pl.DataFrame(edges))
    offsets = (local_times - edges["time"]).dt.total_seconds().to_numpy().astype(np.int32)
    return replace(graph, **{"timezone": None, "utc_offsets": offsets} | fields)


def make_zoned_graph(zone):
    return make_graph(zone, timezone=zone, utc_offsets=None)


def make_utc_graph(zone):
    graph = make_graph(zone)
    return replace(graph, utc_offsets=0 * graph.utc_offsets)


def get_night_row(ranking):
    return ranking.explain(7).columns.filter(pl.col("column").str.contains("nights(.*sent|.*\\)$)")).row(0)[1:3]


@pytest.mark.parametrize(
    ("get_graph", "hours"),
    [
        (lambda: make_zoned_graph("Europe/Berlin"), "22:00-04:00 Europe/Berlin"),
        (lambda: make_graph("Europe/Berlin"), "22:00-04:00 local time"),
        (lambda: make_graph("Asia/Kolkata"), "22:00-04:00 UTC+05:30"),
        (lambda: make_graph("America/Bogota"), "22:00-04:00 UTC-05:00"),
        (lambda: make_utc_graph("Asia/Tokyo"), "13:00-19:00 UTC"),
        (lambda: make_graph("UTC", utc_offsets=None), "22:00-04:00"),
    ],
)
def test_a_night_that_spans_local_midnight_counts_once_and_shows_its_zone(get_graph, hours):
    explanation = og.rank(get_graph()).explain(7)
    assert explanation.rank == 1
    assert explanation.reason == f"sent edges on {NIGHT_COUNT} nights ({hours}); similar nodes send on 0"


def test_an_undirected_graph_keeps_its_offsets():
    ranking = og.rank(make_graph("Asia/Kolkata", undirected=True))
    assert get_night_row(ranking) == ("nights (22:00-04:00 UTC+05:30)", str(NIGHT_COUNT))


@pytest.mark.parametrize(
    ("make_fitted_graph", "make_later_graph", "later_zone", "hours"),
    [
        (make_zoned_graph, make_zoned_graph, "Asia/Tokyo", "22:00-04:00 Asia/Tokyo"),
        (make_zoned_graph, make_zoned_graph, "America/New_York", "22:00-04:00 America/New_York"),
        (make_zoned_graph, make_utc_graph, "Asia/Tokyo", "22:00-04:00 Asia/Tokyo"),
        (make_graph, make_utc_graph, "Asia/Tokyo", "22:00-04:00 UTC+09:00"),
        (make_utc_graph, make_zoned_graph, "Asia/Tokyo", "13:00-19:00 UTC"),
        (make_zoned_graph, lambda zone: make_graph(zone, utc_offsets=None), "UTC", "22:00-04:00"),
    ],
)
def test_a_saved_model_applies_the_fitted_hours(make_fitted_graph, make_later_graph, later_zone, hours, tmp_path):
    og.Contrast().fit(make_fitted_graph("Asia/Tokyo")).save(tmp_path / "model")
    ranking = og.rank(make_later_graph(later_zone), og.load_detector(tmp_path / "model"))
    assert get_night_row(ranking) == (f"nights ({hours}) it sent on", str(NIGHT_COUNT))


def test_dates_in_reasons_are_local():
    def make_dates(count, outlier_index):
        days = np.random.default_rng(0).integers(300, size=count).astype("timedelta64[D]")
        return pl.Series(np.datetime64("2024-01-01", "us") + days).scatter(outlier_index, datetime(1989, 12, 31, 15))

    graph = make_zoned_graph("Asia/Tokyo")
    graph = replace(
        graph,
        node_table=pl.DataFrame({"opened": make_dates(NODE_COUNT, graph.locate([7])[0])}),
        edge_table=graph.edge_table.with_columns(booked=make_dates(graph.n_edges, graph.n_edges - 1)),
    )
    rows = og.rank(graph).explain(7).columns.select("column", "value").rows()
    assert {("opened", "1990-01-01"), ("lowest booked sent", "1990-01-01")} <= set(rows)
