import math
from itertools import count, product

import polars as pl
import pytest

import oddgraph as og
from oddgraph._core import deadline

TRIANGLE = pl.DataFrame({"from": ["a", "b", "c"], "to": ["b", "c", "a"]})


def test_mappings_are_counted_for_a_shape_in_a_file(tmp_path):
    graph, path = og.read_graph(TRIANGLE), tmp_path / "shape.csv"
    path.write_text("source,target\nx,y\ny,z\n")
    assert og.count_mappings(graph, str(path)) == 6
    assert og.count_mappings(graph, path, directed_shape=True) == 3


def test_a_table_is_rejected_as_exclusions():
    with pytest.raises(og.InputError, match="column of IDs"):
        og.find(og.read_graph(TRIANGLE), "ring:3", statistic="none", exclude=TRIANGLE)


@pytest.mark.parametrize("call", [og.find, og.count_mappings, lambda graph, _: og.scan(graph)])
def test_a_table_is_rejected_as_a_graph(call):
    with pytest.raises(og.InputError, match="read_graph"):
        call(TRIANGLE, "ring:3")


def find_rings(graph):
    return og.find(graph, "ring:3", statistic="fisher")


@pytest.mark.parametrize(("call", "steps_in_time"), [*product([find_rings, og.scan], [0, 1]), (find_rings, 2)])
def test_a_timeout_during_preparation_gives_an_incomplete_empty_result(call, steps_in_time, monkeypatch):
    payments, check_counter = og.simulate_payments(200, cases=0), count()
    monkeypatch.setattr(deadline.TimeLimit, "is_expired", property(lambda _: next(check_counter) >= steps_in_time))
    matches = call(og.read_graph(payments.transfers))
    assert (len(matches), matches.complete, matches.upper_bound, matches.occurs) == (0, False, math.inf, None)
    assert "incomplete" in matches.verdict and "--time-limit" in matches.notes[-1]
    assert matches.ranking is not None and matches.to_frame().is_empty()


@pytest.mark.slow
def test_a_timeout_between_the_searches_of_a_scan_keeps_the_cases_so_far(monkeypatch):
    payments, check_counter = og.simulate_payments(200, cases=1), count()
    monkeypatch.setattr(deadline.TimeLimit, "is_expired", property(lambda _: next(check_counter) >= 2))
    cases = og.scan(og.read_graph(payments.transfers))
    assert [search.complete for search in cases.searches] == [True, False, False, False]
    assert cases[0].edge_rows == payments.cases[0].rows and "incomplete" in cases.verdict


def test_compiling_does_not_count_against_the_limit(monkeypatch):
    limit, compile_seconds = deadline.TimeLimit(1), deadline.get_compile_seconds()
    original_deadline = limit.deadline
    monkeypatch.setattr(deadline, "get_compile_seconds", lambda: compile_seconds + 30)
    assert limit.deadline == pytest.approx(original_deadline + 30)


def test_an_empty_result_mentions_the_filters_only_if_there_are_some():
    graph = og.read_graph(TRIANGLE)
    assert "within the constraints" in og.find(graph, "ring:3", statistic="none", exclude="a").verdict
    assert "in the graph" in og.find(graph, "ring:4", statistic="none").verdict
