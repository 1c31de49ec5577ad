"""`ConnectedSearch` against brute force on small graphs, and its defaults on planted clusters."""

import math
import pickle
from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.stats import norm

import oddgraph as og
from oddgraph.evidence.base import make_count_statistic
from oddgraph.evidence.scores import FISHER_TAIL
from oddgraph.evidence.statistics import PValueStatistic, make_bernoulli_statistic
from oddgraph.query import Constraints, parse_shape
from oddgraph.search.connected import ConnectedSearch, method
from oddgraph.search.verification import verify_mappings

pytestmark = pytest.mark.slow

STATISTICS = [
    *((name, None) for name in ("berk-jones", "higher-criticism", "fisher")),
    *((name, tail) for name in ("poisson", "kulldorff", "bernoulli") for tail in ("high", "low", "both")),
]


def convert_graph(network):
    return og.Graph.from_scipy(nx.to_scipy_sparse_array(network))


def make_grid(side):
    return nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))


def sample_statistic(rng, name, tail, node_count):
    if tail is None:
        pvalues = rng.random(node_count) ** 2.5
        return PValueStatistic(name, np.ceil(pvalues * 20) / 20 if rng.random() < 0.3 else pvalues)
    populations = rng.integers(1, 30, node_count).astype(float)
    counts = rng.binomial(populations.astype(int), rng.beta(1, 1, node_count)).astype(float)
    if name == "bernoulli":
        return make_bernoulli_statistic(counts, populations, tail)
    return replace(make_count_statistic(name, counts, populations / 2), tail=tail)


def list_connected_sets(network, sizes):
    subsets = (subset for size in sizes for subset in combinations(network, size))
    return [subset for subset in subsets if nx.is_connected(network.subgraph(subset))]


def reference_penalised_score(network, statistic, nodes):
    """The formulas of docs/connected.md."""
    inflows = [sum(1 / network.degree[other] for other in network[node] if other in nodes) for node in nodes]
    inflows = inflows if len(nodes) > 1 else [1 / max(network.degree[nodes[0]], 1)]
    penalty = sum(2 * (1 - inflow) - 0.75 * min(math.log(inflow), 0) for inflow in inflows)
    score = statistic.compute_score(nodes, code=FISHER_TAIL if statistic.name == "fisher" else None)
    if statistic.name == "higher-criticism":
        return math.sqrt(max(score**2 - 2 * penalty, 0))
    if statistic.name == "berk-jones":
        pvalues, score = statistic.pvalues[list(nodes)], 0
        for level in pvalues[pvalues <= statistic.alpha_max]:
            count, mean = np.sum(pvalues <= level), max(np.log(level / pvalues[pvalues <= level]).mean(), 1)
            if (share := count / len(nodes)) > level:
                other = (len(nodes) - count) * math.log((1 - share) / (1 - level)) if share < 1 else 0
                score = max(score, count * (math.log(share / level) + mean - 1 - math.log(mean)) + other)
    return score - penalty


def assert_optimal(result, scores, top):
    """Each mapping is the best of `scores`, by node set, that is disjoint from the earlier mappings."""
    assert result.complete
    assert result.upper_bound == pytest.approx(max([0, *scores.values()]), abs=1e-7)
    for mapping in result.mappings:
        assert mapping.score == pytest.approx(scores[mapping.nodes], abs=1e-7)
        assert mapping.score == pytest.approx(max(scores.values()), abs=1e-7)
        scores = {nodes: score for nodes, score in scores.items() if set(nodes).isdisjoint(mapping.nodes)}
    assert len(result.mappings) == top or max(scores.values(), default=0) < 1e-7


@pytest.fixture(params=["heuristics", "proof only"])
def stages(request, monkeypatch):
    """Without the heuristics, which are optimal on most small graphs, the branch and bound has to find every set."""
    if request.param == "proof only":
        monkeypatch.setattr(method, "search_beam", lambda problem, best, *_: best)
        monkeypatch.setattr(method, "search_parametric", lambda *_: [])


@pytest.mark.parametrize(("name", "tail"), STATISTICS)
def test_shapes_with_constraints_equal_brute_force(name, tail, stages):
    for seed in range(6):
        rng = np.random.default_rng([seed, STATISTICS.index((name, tail))])
        network = nx.gnm_random_graph(9, int(rng.integers(8, 18)), seed=seed)
        graph, statistic = convert_graph(network), sample_statistic(rng, name, tail, 9)
        min_size = int(rng.choice([1, 1, 3, 4]))
        shapes = parse_shape(f"connected:{min_size}..{min_size + rng.integers(5)}")
        usable_nodes, usable_edges = rng.random(9) < 0.9, rng.random(graph.n_edges) < 0.9
        through = tuple(np.flatnonzero(usable_nodes)[:2].tolist()) if seed % 3 == 0 else None
        constraints = Constraints(usable_nodes=usable_nodes, usable_edges=usable_edges, through=through)
        mask = constraints.get_edge_mask(graph)
        usable = nx.Graph(list(zip(graph.source[mask].tolist(), graph.target[mask].tolist(), strict=True)))
        usable.add_nodes_from(np.flatnonzero(usable_nodes).tolist())
        scores = {
            tuple(sorted(nodes)): statistic.compute_score(nodes, code=statistic.get_code(shapes))
            for nodes in list_connected_sets(usable, [shape.size for shape in shapes])
            if through is None or set(through) & set(nodes)
        }
        result = ConnectedSearch(graph, shapes, constraints, top=3).find_matches(statistic)
        verify_mappings(graph, shapes, result.mappings, constraints, statistic)
        assert_optimal(result, scores, 3)
        assert result.occurs == bool(scores)


@pytest.mark.parametrize("penalise", [False, True])
@pytest.mark.parametrize(("name", "tail"), STATISTICS)
def test_any_size_with_weight_limit_equals_brute_force(name, tail, penalise, stages):
    for seed in range(3):
        rng = np.random.default_rng([seed, STATISTICS.index((name, tail)), penalise])
        network = nx.gnm_random_graph(8, int(rng.integers(7, 14)), seed=seed)
        graph, statistic, weights = convert_graph(network), sample_statistic(rng, name, tail, 8), rng.random(8)
        max_weight, code = (math.inf, 0.8, 2.0)[seed], FISHER_TAIL if name == "fisher" else None
        scores = {
            nodes: reference_penalised_score(network, statistic, nodes)
            if penalise
            else statistic.compute_score(nodes, code=code)
            for nodes in list_connected_sets(network, range(1, 9))
            if weights[list(nodes)].sum() <= max_weight
        }
        search = ConnectedSearch(graph, top=2, node_weights=weights, max_weight=max_weight, penalise=penalise)
        result = search.find_matches(statistic)
        verify_mappings(graph, (), result.mappings, Constraints(), statistic)
        assert_optimal(result, scores, 2)


@pytest.mark.parametrize(("name", "tail"), STATISTICS)
def test_bound_without_proof_is_at_least_the_optimum(name, tail, stages):
    graph = convert_graph(make_grid(6))
    statistic = sample_statistic(np.random.default_rng(1), name, tail, 36)
    search = ConnectedSearch(graph, max_size=6)
    optimum = search.find_matches(statistic)
    search.work_budget = 0
    unproved = search.find_matches(statistic)
    assert optimum.complete
    assert optimum.upper_bound - 1e-9 <= unproved.upper_bound < math.inf
    assert not unproved.complete or unproved.upper_bound == pytest.approx(optimum.upper_bound)


@pytest.mark.parametrize(("name", "tail"), [("kulldorff", "high"), ("berk-jones", None), ("fisher", None)])
def test_proof_equals_enumeration_on_a_larger_graph(name, tail, stages):
    from oddgraph.search.exact.method import ExactSearch

    graph, shapes = convert_graph(nx.connected_watts_strogatz_graph(60, 4, 0.1, seed=0)), parse_shape("connected:1..9")
    for seed in range(3):
        statistic = sample_statistic(np.random.default_rng(seed), name, tail, 60)
        expected = ExactSearch(graph, shapes, Constraints(), top=1, overlap=False).find_matches(statistic, threads=1)
        result = ConnectedSearch(graph, shapes).find_matches(statistic)
        assert result.complete and result.upper_bound == pytest.approx(expected.upper_bound)


@pytest.mark.parametrize("options", [{"max_size": 12}, {"penalise": True}])
def test_replicate_runs_the_stage_that_is_tested(options):
    search = pickle.loads(pickle.dumps(ConnectedSearch(convert_graph(make_grid(12)), top=3, **options)))
    statistic = sample_statistic(np.random.default_rng(0), "kulldorff", "high", 144)
    result, score = search.find_matches(statistic), search.find_best_score(statistic)
    assert score == result.test_scores[0] == max(result.test_scores) <= result.mappings[0].score
    assert search.find_best_score(statistic, prune_below=score) == score
    assert search.find_best_score(statistic, prune_below=1e9) == -math.inf
    assert search.find_best_score(statistic, stop_flag=np.ones(1, np.uint8)) is None


@pytest.mark.parametrize("options", [{"max_size": 20}, {"penalise": True}])
def test_result_does_not_depend_on_node_order(options):
    rng, adjacency = np.random.default_rng(0), nx.to_scipy_sparse_array(make_grid(20))
    pvalues, node_sets = np.where(rng.random(400) < 0.3, 0.1, 1.0), []
    for order in (np.arange(400), rng.permutation(400)):
        search = ConnectedSearch(og.Graph.from_scipy(adjacency[order][:, order]), top=3, **options)
        search.work_budget = 0
        result = search.find_matches(PValueStatistic("berk-jones", pvalues[order]))
        node_sets.append([set(order[list(mapping.nodes)]) for mapping in result.mappings])
    assert node_sets[0] == node_sets[1] and len(node_sets[0]) == 3


def test_larger_size_limit_never_scores_less_without_proof():
    graph, statistic = convert_graph(make_grid(12)), sample_statistic(np.random.default_rng(2), "poisson", "high", 144)
    scores = []
    for max_size in range(5, 70, 4):
        search = ConnectedSearch(graph, max_size=max_size)
        search.work_budget = 0
        scores.append(search.find_matches(statistic).mappings[0].score)
    assert scores == sorted(scores)


def test_stopped_search_with_a_large_limit_reaches_the_optimum_of_a_small_limit(monkeypatch):
    graph, statistic = convert_graph(make_grid(9)), sample_statistic(np.random.default_rng(2), "poisson", "high", 81)
    proved = ConnectedSearch(graph, parse_shape("connected:1..32")).find_matches(statistic)

    def stop_at_large_sizes(problem, best, stop_flags, *_):
        stop_flags[0][0] = problem.limits.max_size > 32 and best.score > 0
        return best

    monkeypatch.setattr("oddgraph.search.connected.method.search_beam", stop_at_large_sizes)
    monkeypatch.setattr("oddgraph.search.connected.method._EARLY_PROOF_WORK", 1 << 62)
    stopped = ConnectedSearch(graph, parse_shape("connected:1..60"), top=10).find_matches(statistic)
    assert proved.complete and not stopped.complete
    assert stopped.mappings[0].score == pytest.approx(proved.mappings[0].score)


@pytest.mark.parametrize("network", [make_grid(40), nx.barabasi_albert_graph(1600, 12, seed=0)], ids=["grid", "dense"])
def test_penalty_recovers_a_planted_set_without_sprawl(network):
    rng, planted, node = np.random.default_rng(0), set(), 820
    while len(planted) < 40:
        planted.add(node := int(rng.choice(list(network[node]))))
    pvalues = norm.sf(rng.normal(size=1600) + 4 * np.isin(np.arange(1600), list(planted)))
    result = ConnectedSearch(convert_graph(network), penalise=True).find_matches(PValueStatistic("berk-jones", pvalues))
    found = set(result.mappings[0].nodes)
    assert 2 * len(found & planted) / (len(found) + len(planted)) > 0.85
    assert result.mappings[0].score <= result.upper_bound


@pytest.mark.parametrize("shape", ["connected:1..4", "connected:1..12"])
def test_match_of_find_has_every_edge_among_its_nodes(shape):
    graph, counts = convert_graph(make_grid(6)), np.full(36, 10.0)
    counts[[7, 8, 13, 14]] = 40
    matches = og.find(graph, shape, counts=counts, population=np.ones(36), replicates=19, top=1)
    is_inside = (counts[graph.source] == 40) & (counts[graph.target] == 40)
    assert matches.complete and matches[0].p_value == 0.05
    assert list(matches[0].edge_rows) == np.flatnonzero(is_inside).tolist()


def test_expired_deadline_gives_an_incomplete_result_with_a_true_bound():
    search = ConnectedSearch(convert_graph(make_grid(8)), parse_shape("connected:1..10"))
    statistic = sample_statistic(np.random.default_rng(0), "kulldorff", "high", 64)
    stopped = search.find_matches(statistic, deadline=0)
    assert not stopped.complete and "time limit" in stopped.notes[0]
    assert stopped.upper_bound >= search.find_matches(statistic).upper_bound
