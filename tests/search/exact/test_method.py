"""`ExactSearch` on graphs too large for brute force, which exercise batches, step budgets, shards and deadlines."""

import math
import pickle
import time
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from benchmarks import graphs
from oddgraph._core import cancellation
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.query.constraints import Constraints
from oddgraph.query.parsing import parse_shape
from oddgraph.search.exact import scheduler
from oddgraph.search.exact.method import ExactSearch
from oddgraph.search.verification import verify_mappings

NODE_COUNT = 2000
GRAPH = graphs.build_graph(graphs.make_power_law_edges(NODE_COUNT, 8000), NODE_COUNT)
PVALUES = 1 - np.random.default_rng(0).random(NODE_COUNT)
UNIFORM_STATISTIC = PValueStatistic("berk-jones", PVALUES)
TIED_STATISTIC = PValueStatistic("berk-jones", np.ceil(PVALUES * 10) / 10)


def make_method(shape, graph=GRAPH, top=10, overlap=False, **constraints):
    return ExactSearch(graph, parse_shape(shape), Constraints(**constraints), top=top, overlap=overlap)


def make_shard_runner(method, statistic, shard_count):
    """Return a `ShardRunner` that runs the shards sequentially, on pickled copies of the task and of `method`."""

    def run_shards(task):
        pickled_task, method_copy = pickle.dumps(task), pickle.loads(pickle.dumps(method))
        options = {"deadline": math.inf, "stop_flag": cancellation.make_stop_flag()}
        return [
            pickle.loads(pickled_task)(method_copy, statistic, shard=(index, shard_count), **options)
            for index in range(shard_count)
        ]

    return run_shards


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("statistic", [UNIFORM_STATISTIC, TIED_STATISTIC], ids=["uniform", "tied"])
@pytest.mark.parametrize("shape", ["ring:3..5", pytest.param("double-star:6", marks=pytest.mark.slow), "connected:4"])
def test_result_is_independent_of_threads_shards_and_budgets(shape, statistic, overlap, monkeypatch):
    method = make_method(shape, overlap=overlap)
    expected = method.find_matches(statistic, threads=1)
    assert expected.complete and len(expected.mappings) == 10
    assert method.find_matches(statistic, threads=3) == expected
    assert method.find_matches(statistic, run_shards=make_shard_runner(method, statistic, 3)) == expected
    monkeypatch.setattr(scheduler, "_INITIAL_BUDGET_STEPS", 8)
    assert method.find_matches(statistic, threads=2) == expected


@pytest.mark.parametrize("overlap", [False, True])
def test_required_nodes_are_partitioned_between_shards(overlap):
    method = make_method("path:3", overlap=overlap, through=tuple(range(0, NODE_COUNT, 30)))
    expected = method.find_matches(UNIFORM_STATISTIC, threads=1)
    assert expected.complete and len(expected.mappings) == 10
    assert (
        method.find_matches(UNIFORM_STATISTIC, run_shards=make_shard_runner(method, UNIFORM_STATISTIC, 3)) == expected
    )


def test_each_match_is_optimal_among_the_remaining_nodes():
    usable_nodes = np.ones(NODE_COUNT, bool)
    mappings = make_method("path:4").find_matches(UNIFORM_STATISTIC).mappings
    assert len(mappings) == 10
    for mapping in mappings:
        best_score = make_method("path:4", usable_nodes=usable_nodes).find_best_score(UNIFORM_STATISTIC)
        assert best_score == pytest.approx(mapping.score)
        usable_nodes[list(mapping.nodes)] = False


@pytest.mark.slow
def test_overlapping_matches_are_each_listed_once():
    triangle_count = sum(nx.triangles(nx.from_scipy_sparse_array(GRAPH.adjacency)).values()) // 3
    mappings = make_method("ring:3", top=None, overlap=True).find_matches(Statistic()).mappings
    assert len(mappings) == len({frozenset(mapping.nodes) for mapping in mappings}) == triangle_count > 0


def test_find_best_score_applies_thresholds_and_cancellation():
    method = make_method("star:4", top=1)
    best_score = method.find_matches(UNIFORM_STATISTIC).mappings[0].score
    assert method.find_best_score(UNIFORM_STATISTIC, prune_below=best_score) == best_score
    assert method.find_best_score(UNIFORM_STATISTIC, prune_below=best_score + 1e-6) == -math.inf
    assert 5 <= method.find_best_score(UNIFORM_STATISTIC, stop_at=5) <= best_score
    assert method.find_best_score(UNIFORM_STATISTIC, stop_flag=np.ones(1, np.uint8)) is None
    assert method.find_best_score(UNIFORM_STATISTIC, deadline=time.monotonic()) is None


@pytest.mark.parametrize("edits", [0, 1])
def test_upper_bound_is_valid_after_an_expired_deadline(edits):
    method = make_method("path:4", edits=edits)
    result = method.find_matches(UNIFORM_STATISTIC, deadline=-math.inf)
    assert not result.complete and result.occurs is None
    assert method.find_best_score(UNIFORM_STATISTIC) <= result.upper_bound < math.inf


def test_keyboard_interrupt_sets_the_stop_flag(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    stop_flags = []
    monkeypatch.setattr(cancellation, "wait", raise_interrupt)
    monkeypatch.setattr(cancellation.threading.Thread, "start", lambda thread: thread.run())
    with pytest.raises(KeyboardInterrupt):
        cancellation.run_cancellable(stop_flags.append, "Searching")
    assert stop_flags[0][0] == 1


def test_empty_result_reports_whether_the_shape_occurs():
    grid, statistic = graphs.build_graph(graphs.make_grid_edges(5)), PValueStatistic("berk-jones", np.ones(25))
    results = [make_method(shape, grid).find_matches(statistic) for shape in ("ring:4", "ring:5", "star:6", "path:30")]
    assert [result.occurs for result in results] == [True, False, False, False]
    assert all(result.complete and not result.mappings for result in results)


def test_best_count_match_can_exclude_the_highest_scoring_node():
    statistic = CountStatistic("poisson", counts=np.array([10.0, 100, 99]), baselines=np.array([0.5, 50, 50]))
    triangle = graphs.build_graph(np.array(list(combinations(range(3), 2))).T)
    (mapping,) = make_method("path:2", triangle).find_matches(statistic).mappings
    assert set(mapping.nodes) == {1, 2}


@pytest.mark.parametrize(
    "shape", [nx.gnm_random_graph(22, 92, seed=0), nx.connected_watts_strogatz_graph(100, 4, 0.1, seed=0), "star:300"]
)
def test_large_planted_shape_is_recovered(shape):
    shapes = parse_shape(shape)
    planted_nodes = np.random.default_rng(1).choice(NODE_COUNT, shapes[0].size, replace=False)
    planted_edges = planted_nodes[np.array(shapes[0].edges)[:, :2]].T
    graph = graphs.build_graph(np.concatenate([graphs.make_grid_edges(45), planted_edges], axis=1))
    pvalues = 1 - np.random.default_rng(2).random(graph.n_nodes)
    pvalues[planted_nodes] = 1e-6
    statistic = PValueStatistic("berk-jones", pvalues)
    result = make_method(shape, graph, top=1).find_matches(statistic)
    verify_mappings(graph, shapes, result.mappings, Constraints(), statistic)
    assert set(result.mappings[0].nodes) == set(planted_nodes)
