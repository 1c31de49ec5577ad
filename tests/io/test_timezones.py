"""Tables hold UTC, and `Graph.to_local_time` returns every Datetime column as the user wrote it."""

from datetime import date, datetime, timedelta, timezone

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import oddgraph as og

EVENING = datetime(2026, 3, 14, 21, 30)
MIDNIGHT = datetime(2026, 3, 14)


def make_edges(name, *cells):
    return f"source,target,{name}\n" + "".join(f"a,b,{cell}\n" for cell in cells)


def get_local_times(graph, column):
    return graph.to_local_time(column).to_list()


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("time", "2026-03-14 21:30", EVENING),
        ("time", "2026-03-15T01:30Z", EVENING),
        ("time", "2026-03-15T02:30+01:00", EVENING),
        ("time_utc", "2026-03-15 01:30", EVENING),
        ("time", "1773538200", EVENING),
        ("time", "202603142130", EVENING),
        ("date,time", "2026-03-14,21:30", EVENING),
        *(("date", cell, MIDNIGHT) for cell in ("2026-03-14", "20260314", "46095", "14032026")),
    ],
)
def test_time_column_returns_in_the_requested_zone(read_tables, name, cell, expected):
    graph = read_tables(make_edges(name, cell), timezone="America/New_York")
    column = graph.edge_table[graph.roles.time]
    assert column.to_list() == [expected + timedelta(hours=4)]
    assert (get_local_times(graph, column), graph.utc_offsets) == ([expected], None)
    assert "Times are in America/New_York." in graph.notes


def test_epoch_dates_keep_their_date(read_tables):
    graph = read_tables(make_edges("time", 1773446400, 1773532800), timezone="America/New_York")
    assert get_local_times(graph, graph.edge_table["time"]) == [MIDNIGHT, MIDNIGHT + timedelta(days=1)]


@pytest.mark.parametrize(("zone", "day"), [("America/Sao_Paulo", "2018-11-04"), ("America/Havana", "2025-11-02")])
def test_date_whose_midnight_is_skipped_or_repeated_keeps_its_date(read_tables, zone, day):
    graph = read_tables(make_edges("date", day), timezone=zone)
    assert get_local_times(graph, graph.edge_table["date"])[0].date() == date.fromisoformat(day)


@pytest.mark.parametrize("source", ["option", "polars", "pandas", "parquet"])
def test_every_datetime_column_returns_as_written(tmp_path, source):
    columns = {"day_of": MIDNIGHT.date(), "seen": EVENING, "written": "2026-03-14", "hidden": EVENING}
    columns["fraud_date"] = MIDNIGHT.date()
    edges = pl.DataFrame({"source": "a", "target": "b", "time": EVENING, **columns})
    nodes = pl.DataFrame({"node": "a", "period": MIDNIGHT.date(), **columns})
    if source != "option":
        edges = edges.with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo"))
    edges.write_parquet(path := tmp_path / "edges.parquet")
    graph = og.read_graph(
        {"pandas": edges.to_pandas(), "parquet": path}.get(source, edges),
        nodes,
        period="period",
        ignore="hidden",
        timezone="Asia/Tokyo" if source == "option" else None,
    )
    frames = [graph.edge_table, graph.node_table, graph.period_table]
    frames += [graph.excluded_edge_columns.output_only, graph.excluded_node_columns.output_only]
    assert (graph.timezone, sum(frame.width for frame in frames)) == ("Asia/Tokyo", 15)
    for column in (column for frame in frames for column in frame):
        expected = EVENING if column.name in ("time", "seen", "hidden") else MIDNIGHT
        assert (column[0], get_local_times(graph, column)[0]) == (expected - timedelta(hours=9), expected)


def test_zone_of_the_time_column_has_priority_and_utc_is_no_zone():
    edges = pl.DataFrame({"source": "a", "target": "b", "seen": EVENING, "time": EVENING})
    edges = edges.with_columns(pl.col("seen").dt.replace_time_zone("Asia/Tokyo"))
    for zone, expected in (("Europe/Berlin", "Europe/Berlin"), ("UTC", None)):
        assert og.read_graph(edges.with_columns(pl.col("time").dt.replace_time_zone(zone))).timezone == expected


def test_zoned_date_is_joined_with_a_time_of_day():
    edges = pl.DataFrame({"source": "a", "target": "b", "date": MIDNIGHT, "time": "21:30"})
    graph = og.read_graph(edges.with_columns(pl.col("date").dt.replace_time_zone("Asia/Tokyo")))
    assert get_local_times(graph, graph.edge_table["date"]) == [EVENING]


def test_offsets_and_abbreviations_are_kept_for_each_edge(read_tables):
    cells = ["2026-03-14T21:30+05:30", "", "2026-03-14T21:30-0800", "2026-03-14T21:30Z", "Sat Mar 14 21:30:00 CET 2026"]
    graph = read_tables(make_edges("time", *cells))
    assert (graph.timezone, graph.utc_offsets.tolist()) == (None, [19_800, 0, -28_800, 0, 3_600])
    assert get_local_times(graph, graph.edge_table["time"]) == [EVENING, None, EVENING, EVENING, EVENING]
    assert any("UTC-08:00, UTC+00:00, UTC+01:00, UTC+05:30" in note for note in graph.notes)
    assert read_tables(make_edges("time", "2026-03-14T21:30+00:00")).utc_offsets is None


def test_objects_keep_their_zone_or_offset():
    time = EVENING.replace(tzinfo=timezone(timedelta(hours=5, minutes=30)))
    network = nx.DiGraph([("a", "b", {"time": time})])
    frame = pd.DataFrame({"source": ["a"], "target": ["b"], "time": [time]})
    for graph in (og.Graph.from_networkx(network), og.read_graph(frame)):
        assert graph.edge_table["time"].to_list() == [datetime(2026, 3, 14, 16)]
        assert get_local_times(graph, graph.edge_table["time"]) == [EVENING]
    assert og.Graph.from_networkx(network, timezone="Asia/Tokyo").timezone == "Asia/Tokyo"
    attributes = pl.DataFrame({"seen": [EVENING]}).with_columns(pl.all().dt.replace_time_zone("Asia/Tokyo"))
    graph = og.Graph.from_scipy(np.ones((1, 1)), attributes)
    assert get_local_times(graph, graph.node_table["seen"]) == [EVENING]


@pytest.mark.parametrize("zone", ["Mars", ""])
def test_unknown_zone_is_rejected_whatever_the_times(get_error_message, zone):
    assert "no time zone" in get_error_message(make_edges("time", "1773538200"), timezone=zone)
