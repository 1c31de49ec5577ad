import math
import pickle
import time
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from benchmarks import graphs
from oddgraph._core.cancellation import make_stop_flag
from oddgraph._core.errors import InputError
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.query.constraints import Constraints
from oddgraph.query.parsing import parse_shape
from oddgraph.search.maxq.search import MaxQSearch
from oddgraph.search.verification import verify_mappings
from tests.query.sample_graph import GRAPH
from tests.search import cases, naive

NO_CONSTRAINTS = Constraints()


def run_maxq(graph, shape, statistic, constraints=NO_CONSTRAINTS, *, top=1, deadline=math.inf):
    """Return the verified result of a `MaxQSearch` that has been pickled and unpickled."""
    shapes = parse_shape(shape)
    method = pickle.loads(pickle.dumps(MaxQSearch(graph, shapes, constraints, top=top, overlap=False)))
    result = method.find_matches(statistic, deadline=deadline)
    verify_mappings(graph, shapes, result.mappings, constraints, statistic, nearest=True)
    assert not result.complete
    return result


def make_graph(*endpoints):
    return graphs.build_graph(tuple(np.array(endpoints).T))


def plant_shape(shape, statistic_name, seed, background_edges):
    """Return a graph, a statistic and the planted nodes, by the paper's protocol without noise (section 3.1).

    The planted nodes have p-values below 0.15, and all other nodes above.
    """
    rng = np.random.default_rng(seed)
    planted_nodes = rng.choice(400, shape.size, replace=False)
    planted_edges = planted_nodes[np.array([query_edge[:2] for query_edge in shape.edges]).T]
    graph = graphs.build_graph(tuple(np.hstack([background_edges, planted_edges])), 400)
    pvalues, baselines = rng.uniform(0.15, 1, 400), rng.uniform(20, 40, 400)
    counts = rng.poisson(baselines).astype(float)
    pvalues[planted_nodes], counts[planted_nodes] = rng.uniform(0, 0.15, shape.size), 4 * baselines[planted_nodes]
    if statistic_name in ("poisson", "kulldorff"):
        statistic = CountStatistic(statistic_name, counts=counts, baselines=baselines * counts.sum() / baselines.sum())
        return graph, statistic, planted_nodes
    return graph, PValueStatistic(statistic_name, pvalues), planted_nodes


@pytest.mark.parametrize("statistic_name", cases.NODE_STATISTICS[:5])
@pytest.mark.parametrize("shape", [*cases.PAPER_SHAPES, "cycle:6", "scatter-gather:6", nx.gnm_random_graph(22, 92, 0)])
def test_planted_shape_is_recovered(shape, statistic_name):
    for seed in range(4):
        backgrounds = (
            graphs.make_power_law_edges(400, 3000, seed),
            graphs.make_grid_edges(20, diagonals=True),
            graphs.make_dense_edges(16000, seed),
        )
        for background_edges in backgrounds:
            graph, statistic, planted_nodes = plant_shape(parse_shape(shape)[0], statistic_name, seed, background_edges)
            (mapping,) = run_maxq(graph, shape, statistic).mappings
            assert (set(mapping.nodes), mapping.edit_count) == (set(planted_nodes), 0)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["named", "top", "patterns", "filters", "several through", "edits"])
def test_mappings_are_reference_matches_and_upper_bound_holds(scenario):
    solvable_count = solved_count = 0
    for seed in range(100):
        case = cases.generate_case(scenario, seed)
        graph, shapes, constraints, statistic = case.graph, case.shapes, case.constraints, case.statistic
        if any(len(condition.query_nodes) + len(condition.query_edges) > 1 for condition in case.conditions):
            with pytest.raises(InputError, match="several nodes or edges"):
                MaxQSearch(graph, shapes, constraints, top=case.top, overlap=case.overlap)
            continue
        result = MaxQSearch(graph, shapes, constraints, top=case.top, overlap=case.overlap).find_matches(statistic)
        verify_mappings(graph, shapes, result.mappings, constraints, statistic, overlap=case.overlap, nearest=True)
        edits = max((mapping.edit_count for mapping in result.mappings), default=0)
        candidates = case.reference_matches
        if edits > constraints.edits:
            candidates = naive.enumerate_matches(
                graph, shapes, replace(constraints, edits=edits), statistic, case.conditions
            )
        candidates = naive.select_reportable(candidates, statistic)
        assert result.upper_bound >= max((match.score for match in candidates), default=0.0) - 1e-9, case
        solvable_count += bool(candidates)
        for mapping in result.mappings:
            (match,) = [match for match in candidates if match[:3] == (mapping.shape, mapping.nodes, mapping.edges)]
            assert naive.is_close(mapping.score, match.score), case
            candidates = naive.select_remaining(candidates, match, case.overlap)
        sort_keys = [(mapping.edit_count, -mapping.score) for mapping in result.mappings]
        assert sort_keys == sorted(sort_keys)
        assert case.top is None or len(result.mappings) <= case.top
        solved_count += bool(result.mappings)
    assert solved_count >= 0.9 * solvable_count > 40


def test_absent_shape_returns_nearest_match():
    path = make_graph((0, 1), (1, 2), (2, 3), (3, 4))
    statistic = PValueStatistic("berk-jones", np.array([0.9, 0.1, 0.01, 0.1, 0.9]))
    (mapping,) = run_maxq(path, "ring:3", statistic).mappings
    assert (set(mapping.nodes), mapping.edit_count) == ({1, 2, 3}, 1)
    assert mapping.score == pytest.approx(3 * np.log(10))
    assert run_maxq(path, "clique:4", statistic).mappings[0].edit_count == 3
    assert run_maxq(path, "clique:4", statistic, Constraints(edits=2)).mappings == ()


def test_edit_count_takes_precedence_over_score():
    graph = make_graph((0, 1), (1, 2), (3, 4), (4, 5), (5, 3))
    statistic = PValueStatistic("berk-jones", np.array([1e-6] * 3 + [0.1] * 3))
    assert [set(mapping.nodes) for mapping in run_maxq(graph, "ring:3", statistic, top=5).mappings] == [{3, 4, 5}]
    result = run_maxq(graph, "ring:3", statistic, Constraints(edits=1), top=5)
    assert [mapping.edit_count for mapping in result.mappings] == [0, 1]


def test_no_anomalous_node_or_only_self_loops_returns_no_match():
    assert run_maxq(make_graph((0, 1), (1, 2)), "path:3", PValueStatistic("berk-jones", np.full(3, 0.5))).mappings == ()
    assert run_maxq(make_graph((0, 0), (1, 1)), "path:2", PValueStatistic("fisher", np.full(2, 0.01))).mappings == ()


def test_expired_deadline_returns_valid_upper_bound():
    statistic = PValueStatistic("fisher", np.full(2, 0.1))
    result = run_maxq(make_graph((0, 1)), "path:2", statistic, deadline=time.monotonic())
    assert result.mappings == () and result.upper_bound == pytest.approx(2 * np.log(10))
    assert "time limit" in result.notes[0]


def test_stop_flag_leaves_the_best_score_undecided():
    method = MaxQSearch(make_graph((0, 1)), parse_shape("path:2"), NO_CONSTRAINTS, top=1, overlap=False)
    statistic = PValueStatistic("fisher", np.full(2, 0.1))
    options = {"prune_below": -math.inf, "stop_at": math.inf, "deadline": math.inf, "stop_flag": make_stop_flag()}
    assert method.find_best_score(statistic, **options) == pytest.approx(2 * np.log(10))
    options["stop_flag"].fill(1)
    assert method.find_best_score(statistic, **options) is None


def test_every_required_node_is_tried_as_a_root():
    """The first two roots have a score of 0 together, which does not bound the match of the third."""
    statistic = PValueStatistic("berk-jones", np.array([0.5, 0.6, 0.7, 0.9, 0.9, 0.001]))
    result = run_maxq(make_graph((0, 3), (1, 4), (2, 5)), "path:2", statistic, Constraints(through=(0, 1, 2)))
    assert [set(mapping.nodes) for mapping in result.mappings] == [{2, 5}]


@pytest.mark.parametrize("statistic_name", ["poisson", "kulldorff"])
@pytest.mark.parametrize("counts", [[0, 0, 0, 0], [3, 3, 3, 3], [9, 0, 0, 0], [40, 30, 1, 0], [5, 1, 7, 6]])
def test_count_upper_bound_holds_for_every_node_pair(statistic_name, counts):
    baselines = np.full(4, np.mean(counts))
    statistic = CountStatistic(statistic_name, counts=np.array(counts, float), baselines=baselines)
    pairs = list(combinations(range(4), 2))
    upper_bound = run_maxq(make_graph(*pairs), "path:2", statistic).upper_bound
    assert max(map(statistic.compute_score, pairs)) - 1e-9 <= upper_bound < math.inf


@pytest.mark.parametrize(
    ("shape", "constraints", "statistic"),
    [
        ("cycle:3", Constraints(chronological=True), Statistic()),
        ("cycle:3", Constraints(within=0.0), Statistic()),
        ("cycle:3", Constraints(keep=0.8), Statistic()),
        ("connected:3", NO_CONSTRAINTS, Statistic()),
        ("(a)--(b) WHERE a.card < b.card", NO_CONSTRAINTS, Statistic()),
        ("path:2", NO_CONSTRAINTS, PValueStatistic("fisher", edge_pvalues=np.ones(4))),
    ],
)
def test_unsupported_feature_is_rejected(shape, constraints, statistic):
    with pytest.raises(InputError, match="exact search"):
        run_maxq(GRAPH, shape, statistic, constraints)
