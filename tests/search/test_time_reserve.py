import math
import time
from contextlib import closing
from unittest.mock import Mock

import networkx as nx
import pytest
from numba import typeof

import oddgraph as og
from oddgraph._core.cancellation import make_stop_flag
from oddgraph.evidence.statistics import Statistic
from oddgraph.query import Constraints, parse_shape
from oddgraph.search import time_reserve
from oddgraph.search.exact.method import ExactSearch
from oddgraph.search.maxq import search as maxq

GRAPH = og.Graph.from_networkx(nx.complete_graph(10))  # has 2,520 matches of path:4


def test_timer_moves_forward_with_the_reserve(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(time_reserve.threading, "Timer", timer_class := Mock())
    with closing(time_reserve.ReserveTimer(stop_flag := make_stop_flag(), deadline=10.0)) as timer:
        for seconds in (0.01, 2, 2.01, 1, 7):
            timer.reserve_seconds(seconds)
        assert [call.args[0] for call in timer_class.call_args_list] == [8, 3] and not stop_flag[0]
        timer.reserve_seconds(10)
    assert stop_flag[0] and timer_class.return_value.cancel.call_count == 2


@pytest.mark.slow
def test_slow_verification_discards_the_last_matches(monkeypatch):
    """Each verified match advances a fake clock by 0.1 s, which far exceeds the estimate."""
    options = {"statistic": "none", "top": None, "overlap": True}
    expected = og.find(GRAPH, "path:4", time_limit=None, **options)
    monkeypatch.setattr(Statistic, "compute_score", compute_score := Mock(return_value=0.0))
    monkeypatch.setattr(time, "monotonic", lambda: 0.1 * compute_score.call_count)
    matches = og.find(GRAPH, "path:4", time_limit=150, **options)
    assert 150 <= time.monotonic() <= 151
    assert expected.complete and not matches.complete and matches[:] == expected[: compute_score.call_count]


def test_shard_reserves_time_for_the_matches_of_all_shards(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(time_reserve, "_SECONDS_PER_MATCH", 1.0)
    method = ExactSearch(GRAPH, parse_shape("path:4"), Constraints(), top=None, overlap=True)

    def search_shards(deadline):
        options = {"deadline": deadline, "stop_flag": make_stop_flag()}
        return method.find_matches(
            Statistic(), run_shards=lambda task: [task(method, Statistic(), shard=(i, 4), **options) for i in range(4)]
        )

    assert search_shards(math.inf).complete and not search_shards(1200).complete


def test_maxq_compiles_its_kernel_with_the_types_of_the_search(monkeypatch):
    monkeypatch.setattr(maxq, "iterate_bounds", kernel := Mock(wraps=maxq.iterate_bounds))
    method = maxq.MaxQSearch(GRAPH, parse_shape("path:4"), Constraints(), top=1, overlap=False)
    method.compile_kernels(Statistic())
    compilation_types = typeof(kernel.call_args.args)
    assert method.find_matches(Statistic()).mappings and typeof(kernel.call_args.args) == compilation_types
