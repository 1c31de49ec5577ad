"""The null models, and the Monte Carlo tests on them."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

import oddgraph as og
from oddgraph.evidence.nulls.multinomial import MultinomialSampler
from oddgraph.hotspots.models import build_count_model
from oddgraph.hotspots.observations import Observations, Stratum
from oddgraph.options.hotspots import TimeWindowOptions
from tests.hotspots import naive

POISSON = {"counts": "cases", "population": "population"}


@pytest.mark.parametrize("scale", [1, 40])
@pytest.mark.parametrize("null", ["multinomial", "poisson", "hypergeometric", "permutation"])
def test_samples_of_the_latest_periods_have_the_moments_of_the_null(null, scale):
    counts = np.array([[3, 0, 1, 0], [1, 2, 4, 0], [0, 2, 3, 0]]) * scale
    total, nodes, periods = counts.sum(), counts.sum(axis=0), counts.sum(axis=1)
    expected = np.outer(periods, nodes) / total
    populations = np.outer(periods, nodes) * 1.0
    data = Observations(counts * 1.0, expected, populations, None, "", (), (Stratum(nodes, periods),))
    model = build_count_model(
        data, TimeWindowOptions(space_time="prospective", max_duration=2), "kulldorff", null, "high"
    )
    samples = model.sample(np.random.default_rng(0), 3000)

    variances = {
        "multinomial": expected * (1 - expected / total),
        "poisson": expected,
        "hypergeometric": expected * (1 - expected / total) * (total**2 - total) / (total**2 - 1),
        "permutation": expected * np.outer(total - periods, total - nodes) / total / (total - 1),
    }[null]
    assert (np.abs(samples.mean(axis=0) - expected[1:]) <= 4 * np.sqrt(variances[1:] / 3000)).all()
    np.testing.assert_allclose(samples.var(axis=0), variances[1:], rtol=0.12)
    if null == "permutation":
        assert (samples.sum(axis=2) == periods[1:]).all() and (samples.sum(axis=1) <= nodes).all()


@pytest.mark.parametrize("total_count", [7, 40, 5000, 10**11])
def test_the_multinomial_sampler_has_binomial_margins_and_an_exact_total(total_count):
    shares = np.array([0.5, 0, 0.3, 0.19, 0.01, 0])
    samples = MultinomialSampler(shares * 3, total_count).sample(np.random.default_rng(0), 40_000)
    assert (samples.sum(axis=1) == total_count).all() and not samples[:, shares == 0].any()
    for counts, share in [(samples[:, 0], 0.5), (samples[:, 4], 0.01), (samples[:, 0] + samples[:, 2], 0.8)]:
        quantiles = binom.ppf([0.001, 0.1, 0.5, 0.9, 0.999], total_count, share)
        expected = binom.cdf(quantiles, total_count, share)
        errors = (counts[:, None] <= quantiles).mean(axis=0) - expected
        assert (np.abs(errors) <= 4 * np.sqrt(expected * (1 - expected) / 40_000) + 1e-4).all()


@pytest.mark.parametrize("rate", [0.5, 9])
def test_samples_of_a_large_table_have_multinomial_margins(rate):
    expected = np.tile([1.5 * rate, 0, 0.5 * rate, 2 * rate], (2, 15_000))
    data = Observations(expected, expected, None, None, "", ())
    model = build_count_model(data, TimeWindowOptions(space_time="prospective"), "kulldorff", "multinomial", "high")
    samples = model.sample(np.random.default_rng(0), 4).reshape(-1, 4)
    np.testing.assert_allclose(samples.mean(axis=0), expected[0, :4], rtol=0.03)
    np.testing.assert_allclose(samples.var(axis=0), expected[0, :4], rtol=0.04)


@pytest.mark.slow
def test_the_connected_window_detects_a_weak_compact_cluster():
    network = nx.convert_node_labels_to_integers(nx.triangular_lattice_graph(14, 28))
    inside = list(nx.ego_graph(network, 112, 3))
    counts = np.full(len(network), 10)
    counts[inside] = 13
    graph = og.Graph.from_scipy(nx.to_scipy_sparse_array(network))
    best = og.find_hotspots(graph, counts=counts, population=np.full(len(network), 1000), replicates=99)[0]
    assert set(best.node_numbers) == set(inside) and best.penalty == pytest.approx(3) and best.p_value == 0.01


def test_the_second_test_detects_a_cluster_in_a_list_of_cases():
    rng = np.random.default_rng(0)
    extents, days = np.where(np.arange(200) < 25, 0.1, 1), np.append(rng.integers(26, 29, 25), rng.integers(1, 29, 175))
    cases = {"id": range(200), "x": extents * rng.random(200), "y": extents * rng.random(200)}
    graph = og.read_graph(nodes=pl.DataFrame(cases | {"date": [f"2025-03-{day:02}" for day in days]}))
    best = og.find_hotspots(graph, space_time="prospective", top=1, replicates=99)[0]
    assert best.p_value == 0.01 and best.p_value_overdispersed <= 0.05


def test_the_p_value_is_that_of_a_plain_simulation():
    graph, columns = naive.make_map(0, node_count=6)
    population, cases = columns["population"], np.array([[7, 4, 3, 2, 2, 3]])
    expected = population * cases.sum() / population.sum()
    zones = {zone: 1.0 for zone in naive.list_zones(graph, "circle") if len(zone) <= 2}
    best = og.find_hotspots(
        graph, window="circle", counts=cases[0], population="population", max_size=2, max_population=1, replicates=9999
    )[0]
    samples = np.random.default_rng(1).multinomial(cases.sum(), population[0] / population.sum(), (1000, 1))
    scored = (naive.score_cylinders(zones, [(0, 1)], sample, expected, "kulldorff", "high") for sample in samples)
    p_value = np.mean([max(cylinders, default=[0])[0] >= best.score - 1e-9 for cylinders in scored])
    assert 0.02 < p_value < 0.9 and best.p_value == pytest.approx(p_value, abs=4 * (p_value / 1000) ** 0.5)


@pytest.mark.parametrize("window", ["circle", pytest.param("connected", marks=pytest.mark.slow)])
def test_only_the_seed_changes_the_p_values(window):
    graph, _ = naive.make_map(4, period_count=2)

    def find_p_values(**options):
        found = og.find_hotspots(graph, window=window, space_time="prospective", replicates=299, **POISSON, **options)
        return [(spot.p_value, spot.p_value_overdispersed) for spot in found]

    p_values = find_p_values(threads=1)
    assert p_values == find_p_values(threads=3)
    assert any(find_p_values(seed=seed) != p_values for seed in (1, 2, 3))


@pytest.mark.slow
def test_a_cluster_gives_the_p_values_of_threads():
    from distributed import Client, LocalCluster

    graph, _ = naive.make_map(4)
    options = {"window": "circle", "replicates": 299, **POISSON}
    local_options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local_options) as workers, Client(workers) as client:
        assert list(og.find_hotspots(graph, cluster=client, **options)) == list(og.find_hotspots(graph, **options))


@pytest.mark.parametrize("space_time", [None, "prospective"])
def test_the_second_test_rejects_a_cluster_and_accepts_independent_variation(space_time):
    rng = np.random.default_rng(0)
    nodes = pl.DataFrame({"id": range(100), "x": rng.random(100), "y": rng.random(100), "population": 1000})
    rows = nodes.join(pl.DataFrame({"week": range(2)}), how="cross")
    is_inside = ((rows["x"] < 0.3) & (rows["y"] < 0.3) & (rows["week"] == 1)).to_numpy()
    p_values = []
    for risks in (rng.lognormal(0, 0.4, 200), 1 + 2 * is_inside):
        graph = og.read_graph(nodes=rows.with_columns(cases=rng.poisson(40 * risks)))
        best = og.find_hotspots(graph, space_time=space_time, top=1, replicates=99, **POISSON)[0]
        p_values.append((best.p_value, best.p_value_overdispersed))
    assert p_values[0][0] == 0.01 and p_values[0][1] > 0.05 and p_values[1] == (0.01, 0.01)


def test_an_expired_time_limit_is_stated_in_the_result():
    found = og.find_hotspots(naive.make_map(0)[0], window="circle", time_limit=1e-9, **POISSON)
    assert not found.complete and "incomplete" in found.verdict and "time_limit" in found.notes[-1]


@pytest.mark.slow
def test_a_cluster_without_a_positive_weighted_score_has_the_p_value_1():
    graph, _ = naive.make_map(0, node_count=30)
    counts = np.random.default_rng(0).lognormal(7, 0.3, 30).round()
    found = og.find_hotspots(graph, counts=counts, population=np.full(30, 10**6), replicates=19)
    assert found[0].p_value == 0.05 and found[-1].p_value_overdispersed == 1
