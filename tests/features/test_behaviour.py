from collections import Counter, namedtuple
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest

from oddgraph._core.durations import SECONDS_PER_DAY
from oddgraph.features.behaviour import compute_behaviour_features, count_common_neighbours
from oddgraph.features.edge_schema import EdgeSchema
from oddgraph.features.encoder import FeatureEncoder
from tests.features.tables import make_datetimes, make_graph, make_transfer_graph

Edge = namedtuple("Edge", "source target time amount port rating")


def compute_feature_values(graph, **schema_overrides):
    """Return the values of each behaviour feature by name, in the units of the input."""
    schema = replace(EdgeSchema.fit(graph), **schema_overrides)
    return {
        feature.name: feature.values * (1 if feature.unit_factor is None else feature.unit_factor)
        for behaviour in compute_behaviour_features(graph, schema, count_common_neighbours(graph))
        for feature in behaviour.features
    }


def compute_reference_features(all_edges, node, window):
    """Compute the features of `node` from a list of `Edge` by brute force."""
    edges = [edge for edge in all_edges if edge.source != edge.target]
    outgoing = [edge for edge in edges if edge.source == node]
    incoming = [edge for edge in edges if edge.target == node]
    successors, predecessors = Counter(edge.target for edge in outgoing), Counter(edge.source for edge in incoming)
    adjacent_pairs = {frozenset(edge[:2]) for edge in edges}
    times = [edge.time for edge in outgoing + incoming if not np.isnan(edge.time)]
    expected = {
        "transfers sent to itself": sum(edge.source == edge.target == node for edge in all_edges),
        "two-way partners": len(successors.keys() & predecessors.keys()),
        "links among partners": sum(
            frozenset(pair) in adjacent_pairs for pair in combinations(successors | predecessors, 2)
        ),
        "time active": max(times) - min(times) if times else np.nan,
    }
    for verb, preposition, incident, neighbours in (
        ("sent", "to", outgoing, successors),
        ("received", "from", incoming, predecessors),
    ):
        amounts = [edge.amount for edge in incident if not np.isnan(edge.amount)]
        ratings = [edge.rating for edge in incident if not np.isnan(edge.rating)]
        expected |= {
            f"transfers {verb}": len(incident),
            f"accounts {verb} {preposition}": len(neighbours),
            f"most {verb} {preposition} one partner": max(neighbours.values(), default=0),
            f"most {verb} in {window} t units": max(
                (sum(0 <= edge.time - first.time < window for edge in incident) for first in incident), default=0
            ),
            f"smallest usd {verb}": min(amounts, default=np.nan),
            f"largest usd {verb}": max(amounts, default=np.nan),
            f"total usd {verb}": sum(amounts),
            f"values of port {verb}": len({edge.port for edge in incident}),
            f"mean rating {verb}": np.mean(ratings) if ratings else np.nan,
            f"lowest rating {verb}": min(ratings, default=np.nan),
        }

    # Split the amounts into units of 1, and match each outgoing unit with the oldest incoming unit within the window.
    arrival_times, departure_times = (
        sorted(edge.time for edge in incident if not np.isnan(edge.time + edge.amount) for _ in range(int(edge.amount)))
        for incident in (incoming, outgoing)
    )
    expected["usd passed on"] = 0
    for departure_time in departure_times:
        if candidates := [time for time in arrival_times if 0 <= departure_time - time <= window]:
            arrival_times.remove(candidates[0])
            expected["usd passed on"] += 1
    return expected


@pytest.mark.parametrize("seed", range(15))
def test_features_match_the_brute_force_reference(seed):
    rng = np.random.default_rng(seed)
    node_count, edge_count = 9, int(rng.integers(20, 70))

    def sample_with_nans(low, high):
        return np.where(rng.random(edge_count) < 0.1, np.nan, rng.integers(low, high, edge_count))

    source, target = (rng.random((2, edge_count)) ** 2 * (node_count - 1)).astype(int)
    columns = {
        "t": sample_with_nans(0, 30),
        "usd": sample_with_nans(1, 9),
        "port": rng.integers(4, size=edge_count),
        "rating": sample_with_nans(-5, 5),
    }
    graph = make_graph(node_count, source, target, edges=columns, time="t", amount="usd")
    actual = compute_feature_values(graph, windows=[5.0])
    edges = list(map(Edge, source, target, *columns.values()))
    for node in range(node_count):
        for name, expected in compute_reference_features(edges, node, 5).items():
            assert actual[name][node] == pytest.approx(expected, nan_ok=True), (node, name)


def test_amounts_in_different_currencies_are_not_summed():
    edges = {"sum": [10, 30, 1000, 1000, 1000], "in": ["EUR", "EUR", "JPY", "JPY", "JPY"], "t": [1, 1, 1, 2, 2]}
    graph = make_graph(3, [0, 0, 0, 1, 2], [1, 1, 1, 2, 0], edges=edges, amount="sum", currency="in", time="t")
    actual = compute_feature_values(graph, windows=[5.0])
    assert actual["total sum received"].tolist() == [1000, 40, 1000]
    assert actual["sum passed on"][1] == 0  # the largest incoming amount of node 1 is in EUR, and it sends JPY


def test_features_are_invariant_to_rescaling_a_currency():
    graph = make_transfer_graph(100)
    is_yen = pl.Series(np.arange(graph.n_edges) % 3 == 0)
    table = graph.edge_table.with_columns(unit=pl.when(is_yen).then(pl.lit("JPY")).otherwise(pl.lit("EUR")))
    graph = replace(graph, edge_table=table, roles=replace(graph.roles, currency="unit"))
    rescaled = replace(graph, edge_table=table.with_columns(pl.col("paid") * (1 + 127 * is_yen.cast(pl.Int32))))
    np.testing.assert_array_equal(
        FeatureEncoder.fit_encode(graph)[1].dense_features, FeatureEncoder.fit_encode(rescaled)[1].dense_features
    )


def test_windows_are_round_durations_and_ignore_an_outlying_timestamp():
    graph = make_transfer_graph(extra_edges=[(0, 1, 5, -20_000 * SECONDS_PER_DAY)])
    assert EdgeSchema.fit(graph).windows == [3600, 2 * SECONDS_PER_DAY]


def test_daily_resolution_gives_no_shorter_window_and_no_night():
    graph = make_transfer_graph()
    schema = EdgeSchema.fit(replace(graph, edge_table=graph.edge_table.with_columns(pl.col("when").dt.truncate("1d"))))
    assert (schema.windows, schema.night_start_hour) == ([SECONDS_PER_DAY, 2 * SECONDS_PER_DAY], None)


def test_night_is_the_six_hours_with_the_fewest_edges():
    seconds = 3600 * np.r_[np.tile(np.r_[0:2, 8:24], 10), 3, 3, 4, 27, 27]
    source = np.r_[np.zeros(len(seconds) - 5), 1, 1, 1, 1, 2]
    graph = make_graph(4, source, np.full(len(seconds), 3), edges={"t": make_datetimes(seconds)}, time="t")
    assert compute_feature_values(graph)["nights (02:00-08:00) it sent on"].tolist() == [0, 2, 1, 0]
    assert EdgeSchema.fit(make_transfer_graph()).night_start_hour is None
