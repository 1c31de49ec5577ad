"""What the connection typologies share: the windows' kernel, optional columns, invariances and `scan` itself."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.cases.typologies.connections import CONNECTION_SEARCHES
from oddgraph.cases.typologies.connections.attempts import _find_peaks, find_ranked_value
from oddgraph.cases.typologies.connections.columns import Outcome, read_log_columns
from oddgraph.evaluation.connections import simulate_connections
from tests.cases.connection_logs import build_graph, find_cases


def test_peaks_match_reference():
    rng, offsets = np.random.default_rng(0), np.array([0, 100, 100, 300])
    groups = np.repeat(np.arange(3), np.diff(offsets))
    windows = np.concatenate([np.sort(rng.integers(20, size=size)) for size in np.diff(offsets)]).astype(np.int32)
    items = (10 * groups + rng.integers(10, size=300)).astype(np.int32)
    item_weights, peaks, period_peaks = rng.random(30), np.zeros((3, 5)), np.zeros((3, 4))
    _find_peaks(
        offsets, windows, windows // 5, items, item_weights[items], np.full(30, -1, np.int32), peaks, period_peaks
    )
    for group in range(3):
        sums = [item_weights[np.unique(items[(groups == group) & (windows == index)])].sum() for index in range(20)]
        np.testing.assert_allclose(peaks[group], sorted(sums, reverse=True)[:5])
        np.testing.assert_allclose(period_peaks[group], np.reshape(sums, (4, 5)).max(axis=1))


def test_ranked_value_is_zero_without_enough_peers():
    values, keys = np.array([5.0, 1, 9, 7, 2]), np.array([0, 2, 0, 0, 1])
    assert find_ranked_value(values, keys, 2).tolist() == [7, 0, 7, 7, 0]


def test_outcomes_and_sizes_are_read_by_column_name():
    graph = build_graph([(0, "a", "b", 22, "REJ"), (1, "a", "b", None, "SF"), (2, "a", "b", 123, None)])
    extra = {"EventID": [None, 4625, 1], "comment": ["failed"] * 3, "orig_bytes": [1, 9, None], "Size": [5, 2, None]}
    columns = read_log_columns(replace(graph, edge_table=graph.edge_table.hstack(pl.DataFrame(extra))))
    assert columns.outcome.tolist() == [Outcome.REFUSED, Outcome.LOGIN_FAILED, Outcome.UNKNOWN]
    np.testing.assert_equal(columns.size, [5, 9, np.nan])
    assert (columns.is_login.tolist(), columns.is_scheduled.tolist()) == ([True, True, False], [False, False, True])


@pytest.mark.parametrize("search", CONNECTION_SEARCHES, ids=lambda search: search.typologies[0])
@pytest.mark.parametrize("has_datetimes", [True, False])
def test_tiny_logs_have_no_strong_case(search, has_datetimes):
    for rows in (
        [(0, "a", "b", None, None)],
        [(5, "a", "b", 22, "SF")] * 7,
        [(1, "a", "b", 1, "S0"), (2, "b", "a", 2, "")],
    ):
        assert all(case.score < 1 for case in find_cases(search, rows, has_datetimes=has_datetimes))


@pytest.mark.slow
def test_scores_ignore_row_order_and_ids():
    table = simulate_connections(40, 5, days=1).connections
    rows = table.select(pl.col("ts").dt.epoch("ms") / 1e3, "src_ip", "dst_ip", "dst_port", "conn_state").rows()
    renamed = [(time, source[::-1], target[::-1], port, state) for time, source, target, port, state in rows[::-1]]
    for search in CONNECTION_SEARCHES:
        expected, actual = ([case.score for case in find_cases(search, log)] for log in (rows, renamed))
        assert expected
        assert actual == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("case_count", [0, 5])
def test_scan_calls_only_the_planted_cases_significant(case_count):
    log = simulate_connections(80, case_count, days=1)
    graph = og.read_graph(log.connections)
    cases = og.scan(replace(graph, roles=replace(graph.roles, port="dst_port")), replicates=4, time_limit=None)
    significant = {(case.typology, case.edge_rows) for case in cases if case.is_significant}
    assert significant == {(case.typology, case.rows) for case in log.cases}


def test_icmp_codes_are_not_services():
    graph = build_graph([(0, "a", "b", port, "OTH") for port in (135, 135, 0)])
    table = graph.edge_table.with_columns(proto=pl.Series(["tcp", "icmp", "icmp"]))
    columns = read_log_columns(replace(graph, edge_table=table))
    assert columns.is_remote_access.tolist() == [True, False, False]
    assert columns.is_scheduled.tolist() == [False, True, False]
