"""Compares every window and model with the enumeration of all cylinders."""

import networkx as nx
import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph._core.cancellation import make_stop_flag
from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.evidence.statistics import PValueStatistic
from oddgraph.hotspots.models import build_count_model
from oddgraph.hotspots.observations import Observations
from oddgraph.hotspots.windows import prepare_search
from oddgraph.hotspots.zone_search import ANY_SIZE_SHAPES, ZoneReplicates, ZoneSearch
from oddgraph.hotspots.zones import ZoneLimits, build_sweep_sets, get_zone_nodes
from oddgraph.options.hotspots import TimeWindowOptions, WindowOptions
from tests.hotspots import naive

WINDOWS = ["circle", "ellipse", "flexible", pytest.param("connected", marks=pytest.mark.slow)]
MODELS = {
    "kulldorff": {"population": "population"},
    "poisson": {"baselines": "expected"},
    "bernoulli": {"controls": "controls"},
    "strata": {"population": "population", "strata": "urban"},
    "permutation": {},
}


def compute_expected(model, columns):
    cases, population = columns["cases"], columns["population"]
    if model == "poisson":
        return columns["expected"]
    if model == "permutation":
        return np.outer(cases.sum(axis=1), cases.sum(axis=0)) / cases.sum()
    strata = [columns["urban"], ~columns["urban"]] if model == "strata" else [population > 0]
    return sum(mask * population * cases[mask].sum() / population[mask].sum() for mask in strata if mask.any())


def list_limited_zones(graph, window, weights):
    zones = naive.list_zones(graph, window, 5 if window == "flexible" else None)
    return {zone: zones[zone] for zone in zones if len(zone) <= 4 and weights[list(zone)].sum() <= 0.4 * weights.sum()}


def get_limits(window):
    return {
        "window": window,
        "max_size": 4,
        "max_population": 0.4,
        "neighbour_count": 5 if window == "flexible" else None,
    }


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("space_time", [None, "prospective", "retrospective"])
def test_clusters_equal_those_of_enumeration(window, space_time):
    for seed, model in enumerate(list(MODELS)[: 5 if space_time else 4]):
        graph, columns = naive.make_map([seed, len(window), len(str(space_time))], period_count=4)
        expected = compute_expected(model, columns)
        weights = (expected if model in ("poisson", "permutation") else columns["population"]).sum(axis=0)
        zones, intervals = list_limited_zones(graph, window, weights), naive.list_intervals(4, space_time, 3)
        time_options = {"space_time": space_time, "max_duration": 3} if space_time else {}
        for tail in ("high", "low", "both"):
            found = og.find_hotspots(
                graph,
                counts="cases",
                tail=tail,
                top=3,
                replicates=0,
                **MODELS[model],
                **time_options,
                **get_limits(window),
            )
            scored = naive.score_cylinders(
                zones, intervals, columns["cases"], expected, model, tail, columns["population"].sum()
            )
            best = naive.select_disjoint(scored, 3)
            assert found.complete
            assert [spot.score - spot.penalty for spot in found] == pytest.approx([score for score, *_ in best])
            assert [set(spot.nodes) for spot in found] == [zone for _, zone, _ in best]
            periods = [(2000 + start, 1999 + stop) if space_time else (None, None) for *_, (start, stop) in best]
            assert [(spot.start_period, spot.end_period) for spot in found] == periods


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("name", ["berk-jones", "higher-criticism", "fisher"])
def test_pvalue_clusters_equal_those_of_enumeration(window, name):
    graph, columns = naive.make_map(len(name), node_count=10)
    statistic = PValueStatistic(name, columns["p"])
    code = statistic.get_code(ANY_SIZE_SHAPES)
    zones = list_limited_zones(graph, window, np.ones(10))
    scored = [(factor * statistic.compute_score(list(zone), code=code), zone) for zone, factor in zones.items()]
    found = og.find_hotspots(graph, pvalues="p", statistic=name, top=2, replicates=9, **get_limits(window))
    best_scores = [score for score, _ in naive.select_disjoint(scored, 2) if score > 0]
    assert best_scores and [spot.score - spot.penalty for spot in found] == pytest.approx(best_scores)


@pytest.mark.parametrize("window", ["circle", "ellipse", "flexible"])
@pytest.mark.parametrize(
    ("name", "null", "tail"),
    [("kulldorff", "multinomial", "both"), ("poisson", "poisson", "high"), ("bernoulli", "hypergeometric", "low")],
)
def test_a_block_of_replicates_has_the_best_scores_of_enumeration(window, name, null, tail):
    graph, columns = naive.make_map(1, period_count=3)
    cases, population, expected = columns["cases"] * 1.0, columns["population"] * 1.0, compute_expected(name, columns)
    observations = Observations(cases, expected, population, None, "", ())
    model = build_count_model(
        observations, TimeWindowOptions(space_time="retrospective", max_duration=2), name, null, tail
    )
    options = WindowOptions(**get_limits(window), penalty=window == "ellipse")
    task = ZoneReplicates(prepare_search(graph, options, population.sum(axis=0), 2.0, True).zones, model)
    limits = {"prune_below": 1.0, "stop_at": np.inf, "deadline": np.inf, "stop_flag": make_stop_flag()}
    scores = task.find_best_scores(7, range(19), **limits)

    zones, intervals = (
        list_limited_zones(graph, window, population.sum(axis=0)),
        naive.list_intervals(3, "retrospective", 2),
    )
    best_scores = [
        max(naive.score_cylinders(zones, intervals, sample, expected, name, tail, population.sum()))[0]
        for sample in model.sample(np.random.default_rng([7, 0]), 19)
    ]
    assert scores == pytest.approx(np.maximum(best_scores, 1.0))


@pytest.mark.parametrize("scale", [0.05, 300])
@pytest.mark.parametrize("tail", ["high", "low", "both"])
@pytest.mark.parametrize(
    ("name", "null"), [("kulldorff", "multinomial"), ("poisson", "poisson"), ("bernoulli", "hypergeometric")]
)
def test_long_chains_have_the_best_scores_of_enumeration(name, null, tail, scale):
    graph, _ = naive.make_map(2, node_count=75)
    rng = np.random.default_rng(0)
    population = (rng.uniform(1, 9, (1, 75)) * max(scale, 1)).round()
    cases = rng.binomial(population.astype(int), min(scale, 0.3)) * 1.0
    expected = population * cases.sum() / population.sum()
    observations = Observations(cases, expected, population, None, "", ())
    model = build_count_model(observations, TimeWindowOptions(), name, null, tail)
    zones = prepare_search(graph, WindowOptions(window="circle", max_population=1), population[0], 2.0, True).zones
    members = zones.nodes.reshape(75, 75)
    statistic = model.make_statistic(cases, 0)

    def compute_best_score(counts, baselines):
        pairs = zip(counts[members].cumsum(axis=1).flat, baselines[members].cumsum(axis=1).flat, strict=True)
        eligible = ((count, mean) for count, mean in pairs if count < mean or (count >= 2 and mean > 0))
        return max(compute_count_score(count, mean, *statistic.score_parameters) for count, mean in eligible)

    limits = {"prune_below": 0.0, "stop_at": np.inf, "deadline": np.inf, "stop_flag": make_stop_flag()}
    samples = model.sample(np.random.default_rng([7, 0]), 19)[:, 0] * 1.0
    scores = ZoneReplicates(zones, model).find_best_scores(7, range(19), **limits)
    assert scores == pytest.approx([compute_best_score(sample, expected[0]) for sample in samples])
    is_excluded = np.arange(75) == 0
    score, _ = ZoneSearch(zones, 75, 2.0).find_best_zone(statistic, is_excluded, make_stop_flag())
    assert score == pytest.approx(compute_best_score(cases[0], np.where(is_excluded, np.nan, expected[0])))


def test_sweep_sets_are_connected_and_keep_tied_nodes_together():
    network = nx.disjoint_union_all([nx.grid_2d_graph(5, 5), nx.path_graph(3), nx.empty_graph(1)])
    zones = build_sweep_sets(nx.to_scipy_sparse_array(network), ZoneLimits(np.ones(29), 20.0, 29))
    node_sets = [get_zone_nodes(zones, entry) for entry in np.flatnonzero(zones.is_zone)]
    assert all(len(nodes) <= 20 and nx.is_connected(network.subgraph(nodes)) for nodes in node_sets)
    assert [len(nodes) for nodes in node_sets if nodes[0] == 12][:3] == [1, 5, 9]
    assert [28] in node_sets and [25, 26, 27] in node_sets


def test_a_circle_takes_all_nodes_at_one_distance_in_any_row_order():
    nodes = pl.DataFrame(
        [(f"{x}{y}", x, y, 100) for x in range(5) for y in range(5)], ["id", "x", "y", "population"], orient="row"
    )
    nodes = nodes.with_columns(cases=pl.when(pl.col("id").is_in(["22", "12", "21", "32"])).then(30).otherwise(5))
    for seed in range(3):
        graph = og.read_graph(nodes=nodes.sample(fraction=1, shuffle=True, seed=seed))
        best = og.find_hotspots(graph, counts="cases", population="population", replicates=0)[0]
        assert set(best.nodes) == {"22", "12", "21", "32", "23"} and best.radius == 1


def test_a_small_limit_on_a_large_map_uses_the_same_neighbours():
    graph, columns = naive.make_map(3, node_count=60)
    zones = {zone: 1.0 for zone in naive.list_zones(graph, "circle") if len(zone) <= 3}
    scored = naive.score_cylinders(zones, [(0, 1)], columns["cases"], columns["expected"], "poisson", "high")
    found = og.find_hotspots(graph, window="circle", counts="cases", baselines="expected", max_size=3, replicates=0)
    assert [set(spot.nodes) for spot in found] == [zone for _, zone, _ in naive.select_disjoint(scored, 10)]


def test_longitude_and_latitude_have_great_circle_distances_unless_named_as_planar():
    nodes = pl.DataFrame(
        {"id": list("abcde"), "longitude": [179.0, -179, 179, -170, 170], "latitude": [80.0, 80, 79, 80, 70]}
    )
    nodes = nodes.with_columns(cases=pl.Series([30, 30, 5, 5, 5]), population=100)
    options = {"counts": "cases", "population": "population", "replicates": 0}
    best = og.find_hotspots(og.read_graph(nodes=nodes), **options)[0]
    assert set(best.nodes) == {"a", "b"} and best.radius == pytest.approx(38.6, abs=0.05)
    assert (
        len(og.find_hotspots(og.read_graph(nodes=nodes, coordinates=("longitude", "latitude")), **options)[0].nodes)
        == 1
    )
