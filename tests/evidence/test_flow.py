"""The flow kernels against reference implementations, and the invariants of the terms and their null models."""

import pickle
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.cases.plans import TimedPlan
from oddgraph.evidence.flow import bursts, edge_terms, pass_through
from oddgraph.evidence.flow.evidence import build_flow_evidence
from oddgraph.evidence.flow.models import BurstModel, HistoryPermutation, PassThroughModel, build_flow_features
from oddgraph.evidence.flow.transfers import build_transfer_index
from oddgraph.graph import ColumnRoles, Graph
from oddgraph.options.search import StatisticOptions
from oddgraph.query.constraints import Constraints, exclude_reversals
from oddgraph.query.parsing import parse_shape


def make_transfer_graph(source, target, time, amount=None, currency=None):
    columns = {"time": time, "amount": amount, "currency": currency}
    columns = {name: values for name, values in columns.items() if values is not None}
    endpoints = np.array([source, target], np.int32)
    edge_table, roles = pl.DataFrame(columns, nan_to_null=True), ColumnRoles(**{name: name for name in columns})
    return Graph(pl.Series(np.arange(endpoints.max() + 1)), *endpoints, edge_table=edge_table, roles=roles)


def make_irregular_graph(seed, node_count=25, edge_count=150):
    """Return a graph with equal timestamps, self-loops, parallel edges, two currencies and missing values."""
    rng = np.random.default_rng(seed)
    times, amounts = rng.integers(0, 60, edge_count).astype(float), rng.lognormal(4, 0.5, edge_count).round()
    times[:5], amounts[3:9] = np.nan, np.nan
    endpoints = rng.integers(0, node_count, (2, edge_count))
    return make_transfer_graph(*endpoints, times, amounts, rng.choice(["EUR", "USD"], edge_count))


def make_flow_evidence(graph, shape, node_scores=None, **options):
    return build_flow_evidence(graph, parse_shape(shape), Constraints(), StatisticOptions(**options), node_scores)


def compute_terms(graph, shape="chain:3"):
    return make_flow_evidence(graph, shape).statistic.terms


def get_pair_gains(terms):
    """Return a dictionary from (incoming edge, outgoing edge) to the gain of the pair."""
    incoming = np.repeat(np.arange(len(terms.edge)), np.diff(terms.pair_offsets))
    return dict(zip(zip(incoming.tolist(), terms.pair_edges.tolist(), strict=True), terms.pair_gains, strict=True))


def compute_reference_density(gap, min_scale, max_scale):
    return (1 / (gap + min_scale) - 1 / (gap + min_scale + max_scale)) / np.log(1 + max_scale / min_scale)


def compute_reference_burst_ratio(graph, transfers, edge, other_edge):
    """Return the likelihood ratio that `edge` is in the burst of `other_edge`, for two edges with the same target."""
    delay = abs(transfers.time_quantile[edge] - transfers.time_quantile[other_edge])
    if np.isnan(delay) or graph.source[edge] == graph.source[other_edge]:
        return 0.0
    ratio = 0.1 + 0.45 * compute_reference_density(delay, transfers.time_resolution[edge] + 0.002, 0.1)
    amount_gap = abs(np.log(graph.amounts[edge] / graph.amounts[other_edge]))
    if graph.currencies[edge] == graph.currencies[other_edge] and not np.isnan(amount_gap):
        ratio *= 0.1 + 0.45 * compute_reference_density(amount_gap, 0.1, 0.4) * transfers.amounts.inverse_density[edge]
    return ratio


def get_incoming_edges(graph, node):
    """Return the edges into `node` in time order, without self-loops."""
    edges = np.flatnonzero((graph.target == node) & (graph.source != node))
    return edges[np.argsort(graph.times[edges], kind="stable")]


def test_time_quantile_is_mid_rank_empirical_cdf():
    graph = make_transfer_graph([0, 0, 1, 2, 0], [1, 2, 1, 0, 1], [1e9, 5.0, 5.0, -3.0, np.nan])
    transfers = build_transfer_index(graph)
    np.testing.assert_allclose(transfers.time_quantile, [7 / 8, 1 / 2, 1 / 2, 1 / 8, np.nan])
    assert transfers.outgoing.get_edges(0).tolist() == [1, 0, 4]
    assert transfers.outgoing.get_edges(1).tolist() == []


@pytest.mark.parametrize("seed", range(5))
def test_pair_types_match_reference(seed):
    graph = make_irregular_graph(seed, node_count=14)
    transfers = build_transfer_index(graph)
    pairs, expected = list(zip(graph.source, graph.target, strict=True)), []
    for pair in pairs:
        times = transfers.time_quantile[[other_pair == pair for other_pair in pairs]]
        if pair[::-1] in pairs:
            expected.append(edge_terms.LONG_TERM)
        elif len(times) == 1:
            expected.append(edge_terms.SINGLE)
        elif np.ptp(times) == 0:
            expected.append(edge_terms.SPLIT)
        else:
            expected.append(edge_terms.SHORT_TERM if np.ptp(times) <= 0.15 else edge_terms.LONG_TERM)
    assert edge_terms.classify_pairs(transfers).pair_type.tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_pass_through_pairs_match_exhaustive_enumeration(seed, monkeypatch):
    monkeypatch.setattr(pass_through, "_compute_background_ratios", lambda *_: 1.0)
    graph = make_irregular_graph(seed)
    transfers, expected = build_transfer_index(graph), {}
    for edge in np.flatnonzero(graph.source != graph.target):
        outgoing = np.flatnonzero((graph.source == graph.target[edge]) & (graph.source != graph.target))
        for next_edge in outgoing[graph.times[outgoing] >= graph.times[edge]]:
            delay = transfers.time_quantile[next_edge] - transfers.time_quantile[edge]
            ratio = 0.1 + 0.9 * compute_reference_density(delay, transfers.time_resolution[edge], 0.2)
            log_ratio = np.log(graph.amounts[edge] / graph.amounts[next_edge])
            if graph.currencies[edge] == graph.currencies[next_edge] and not np.isnan(log_ratio):
                density = (0.9 if log_ratio >= 0 else 0.07) * compute_reference_density(abs(log_ratio), 0.03, 0.1)
                ratio *= 0.03 + density * transfers.amounts.inverse_density[next_edge]
            if ratio >= max(0.5, len(outgoing) / 10):
                expected[edge, next_edge] = np.log(ratio / 0.02)
    pairs = pass_through.find_pass_through_pairs(transfers, allow_returns=True)
    assert expected
    assert dict(zip(zip(*pairs[:2], strict=True), pairs.gain, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_burst_ratios_match_reference(seed):
    graph = make_irregular_graph(seed, node_count=10)  # in-degrees exceed the window of 8 edges
    transfers, expected = build_transfer_index(graph), np.zeros(graph.n_edges)
    for node in range(graph.n_nodes):
        edges = get_incoming_edges(graph, node)
        for index, edge in enumerate(edges):
            window = edges[max(index - 8, 0) : index + 9]
            total = sum(compute_reference_burst_ratio(graph, transfers, edge, other_edge) for other_edge in window)
            expected[edge] = total / (len(edges) - 1)
    assert expected.max() > 1
    # The kernel's columns are float32.
    np.testing.assert_allclose(bursts.compute_burst_ratios(transfers, transfers.incoming), expected, rtol=1e-4)


def test_membership_ratios_match_reference():
    graph = make_irregular_graph(0, node_count=10)
    transfers = build_transfer_index(graph)
    members, candidates = np.split(get_incoming_edges(graph, 0), [4])
    expected = [
        np.mean([compute_reference_burst_ratio(graph, transfers, edge, member) for member in members])
        for edge in candidates
    ]
    assert max(expected) > 0
    actual = bursts.compute_membership_ratios(transfers, transfers.incoming, candidates, members)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_terms_are_invariant_to_units_and_edge_order():
    graph, order = make_irregular_graph(0, node_count=40), np.random.default_rng(0).permutation(150)
    columns = (graph.source, graph.target, 3600 * graph.times + 7, 4 * graph.amounts, graph.currencies)
    transformed = make_transfer_graph(*(column[order] for column in columns))
    for shape in ("chain:3", "fan-in:4", "fan-out:4"):
        expected = compute_terms(graph, shape).edge[order]
        np.testing.assert_allclose(compute_terms(transformed, shape).edge, expected, atol=1e-4)
    gains = {tuple(order[list(pair)]): gain for pair, gain in get_pair_gains(compute_terms(transformed)).items()}
    assert gains == pytest.approx(get_pair_gains(compute_terms(graph)))


def test_amounts_in_different_currencies_are_not_compared():
    def compute_gains(amount, currency):
        graph = make_transfer_graph([0, 1, 3], [1, 2, 4], [1, 2, 9], [100.0, amount, 7.0], ["A", currency, "A"])
        return get_pair_gains(compute_terms(graph))

    assert compute_gains(99.0, "B") == compute_gains(5.0, "B")
    assert compute_gains(99.0, "A")[0, 1] > compute_gains(99.0, "B").get((0, 1), 0)
    assert "one currency" in make_flow_evidence(make_irregular_graph(0), "cycle:3").notes[0]


@pytest.mark.parametrize("seed", range(10))
def test_reversed_payments_match_reference(seed):
    rng = np.random.default_rng(seed)
    source, target, times = rng.integers(0, 2, 200), rng.integers(1, 4, 200), rng.integers(0, 20, 200).astype(float)
    amounts = rng.choice([5.0, 7.0, -5.0, -7.0, 0.0, np.nan], 200, p=[0.4, 0.35, 0.08, 0.05, 0.06, 0.06])
    currencies = rng.choice(["EUR", "USD"], 200)
    remaining, payments_by_key = amounts.copy(), defaultdict(list)
    for edge in sorted(np.flatnonzero(~np.isnan(amounts)), key=lambda edge: (times[edge], -amounts[edge])):
        payments, refund = payments_by_key[source[edge], target[edge], currencies[edge]], -amounts[edge]
        if refund < 0:
            payments.insert(0, edge)
        equal_payments = [payment for payment in payments if remaining[payment] == amounts[payment] == refund]
        for payment in equal_payments[:1] or payments:
            taken = min(remaining[payment], max(refund, 0))
            remaining[payment], refund = remaining[payment] - taken, refund - taken
    expected = ~(amounts < 0) & ~(remaining < amounts / 2)
    assert (amounts[~expected] > 0).any()
    graph = make_transfer_graph(source, target, times, amounts, currencies)
    np.testing.assert_array_equal(exclude_reversals(graph, Constraints()).usable_edges, expected)


def test_replicates_of_a_scan_exclude_negative_and_reversed_rows():
    graph = make_transfer_graph([0, 1, 1, 2, 3], [1, 2, 2, 3, 0], np.arange(5.0), [9.0, 8.0, -8.0, 7.0, 6.0])
    for _, constraints, model in TimedPlan(graph, Constraints(), None).build_null_queries([4]):
        assert constraints.usable_edges.tolist() == model.features.is_usable.tolist() == [1, 0, 0, 1, 0]


def test_high_account_base_rate_reduces_pair_gain():
    rng = np.random.default_rng(0)
    times, amounts = rng.uniform(0, 100, 2000), rng.lognormal(4, 1, 2000)
    source, target = rng.integers(2, 500, (2, 2000))
    target[:10], source[10:20] = 0, 0  # Account 0 forwards 10 of 10 transfers, and account 1 forwards 1 of 10.
    target[20:30], source[30:40] = 1, 1
    times[10:20], amounts[10:20] = times[:10] + 0.1, amounts[:10]
    times[[20, 30]], amounts[[20, 30]] = times[[0, 10]], amounts[0]
    gains = get_pair_gains(compute_terms(make_transfer_graph(source, target, times, amounts)))
    assert gains[20, 30] > gains[0, 10]


def test_pair_count_at_hub_is_below_its_degree():
    rng, degree = np.random.default_rng(0), 20_000
    leaves, hub = np.arange(1, degree + 1), np.zeros(degree, int)
    times, amounts = rng.integers(0, 5, 2 * degree), np.full(2 * degree, 50.0)
    graph = make_transfer_graph([*leaves, *hub], [*hub, *leaves[::-1]], times, amounts)
    assert len(compute_terms(graph).pair_edges) < degree


def test_history_permutation_is_uniform_among_exchangeable_nodes():
    transfers = build_transfer_index(make_transfer_graph([0, 0, 1, 1, 2, 3, 4], [2, 3, 3, 4, 0, 1, 5], np.arange(7.0)))
    permutation = HistoryPermutation((transfers.incoming, transfers.outgoing), np.zeros(6, int))
    rng, target_counts = np.random.default_rng(0), Counter()
    for _ in range(2000):
        incoming_map, outgoing_map = permutation.sample_permutations(rng)
        assert sorted(incoming_map) == sorted(outgoing_map) == list(range(7))
        target_node = transfers.incoming.node[incoming_map[4]]  # Edge 4 enters node 0, and edges 0 and 1 leave it.
        assert transfers.outgoing.node[outgoing_map[0]] == transfers.outgoing.node[outgoing_map[1]] == target_node
        target_counts[outgoing_map[0]] += 1
    assert sorted(target_counts) == [0, 1, 2, 3]
    assert min(target_counts.values()) > 430


def test_pass_through_sample_permutes_pairs_among_usable_edges():
    graph, is_usable = make_irregular_graph(1), np.arange(150) % 4 > 0
    features = build_flow_features(graph, Constraints(usable_edges=is_usable), None)
    model = PassThroughModel.fit(features, allow_returns=True)
    observed, sampled = (
        get_pair_gains(model.observed.terms),
        get_pair_gains(model.sample(np.random.default_rng(0)).terms),
    )
    assert set(sampled.values()) <= set(observed.values())
    assert len(sampled) > 0.7 * len(observed)
    assert sampled.keys() != observed.keys()
    for edge, next_edge in sampled:
        assert graph.target[edge] == graph.source[next_edge] and is_usable[edge] and is_usable[next_edge]
    refunds = {(edge, next_edge) for edge, next_edge in observed if graph.source[edge] == graph.target[next_edge]}
    assert refunds
    assert refunds <= sampled.keys()


def test_burst_sample_permutes_times():
    graph = make_irregular_graph(2)
    model = BurstModel.fit(build_flow_features(graph, Constraints(), None), is_fan_in=True)
    sample = model.sample(np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(sample.edge_times), np.sort(graph.times))
    assert (sample.edge_times != graph.times).mean() > 0.5


@pytest.mark.parametrize("shape", ["cycle:2..4", "fan-in:4", "fan-out:4"])
@pytest.mark.parametrize("statistic_name", [None, "fisher"])
def test_samples_are_finite_and_unchanged_by_pickling(shape, statistic_name):
    evidence = make_flow_evidence(make_irregular_graph(3), shape, np.arange(25.0), statistic=statistic_name)
    null_models = evidence.null_model, pickle.loads(pickle.dumps(evidence.null_model))
    statistics = [*(null_model.sample(np.random.default_rng(0)) for null_model in null_models), evidence.statistic]
    values = [statistic.edge_pvalues if statistic_name else statistic.terms.edge for statistic in statistics]
    np.testing.assert_array_equal(values[0], values[1])
    assert np.isfinite(values).all()
    assert not statistic_name or 0 < np.min(values) <= np.max(values) <= 1


@pytest.mark.parametrize("amounts", [None, [np.nan], [0.0], [-5.0]])
@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("shape", ["chain:3", "fan-in:3"])
def test_single_edge_has_finite_term(amounts, target, shape):
    assert np.isfinite(compute_terms(make_transfer_graph([0], [target], [1.0], amounts), shape).edge).tolist() == [True]


@pytest.mark.parametrize(("options", "message"), [({"statistic": "poisson"}, "flow"), ({"null": "degree"}, "--null")])
def test_unsupported_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make_flow_evidence(make_irregular_graph(0), "cycle:3", **options)
