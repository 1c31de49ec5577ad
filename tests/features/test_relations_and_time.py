"""Features of relation types, of recent behaviour and of intervals equal plain references, and give reasons."""

import numpy as np
import polars as pl
import pytest

import oddgraph as og
from oddgraph.features.encoder import FeatureEncoder
from oddgraph.features.relations import RelationTable
from oddgraph.features.timing import generate_timing_features


def make_edges(node_count=200, edge_count=8000):
    """Times are 0 to 999, so the recent window is 20. A refund is about 100 times smaller than the other kinds."""
    rng = np.random.default_rng(0)
    source, kinds = (
        rng.integers(node_count, size=edge_count),
        rng.choice(["wire", "card", "refund"], edge_count, p=[0.45, 0.45, 0.1]),
    )
    return pl.DataFrame(
        {
            "source": source,
            "target": (source + rng.integers(1, node_count, size=edge_count)) % node_count,
            "amount": rng.lognormal(5, 0.5, edge_count) / np.where(kinds == "refund", 100, 1),
            "time": rng.integers(1000, size=edge_count),
            "kind": kinds,
        }
    )


def append_edges(edges, **columns):
    return pl.concat([edges, pl.DataFrame(columns)], how="vertical_relaxed")


def test_relation_aggregates_equal_a_reference():
    edges = make_edges(20, 300)
    graph = og.read_graph(edges, edge_type="kind")
    table = RelationTable(graph, {"kind": ["refund", "wire"]}, "transfers", is_outgoing=False)
    for code, kind in enumerate(["refund", "wire"]):
        amounts = edges.filter(kind=kind)["amount"]
        for node, node_id in enumerate(graph.ids):
            received = edges.filter(kind=kind, target=int(node_id))["amount"]
            assert table.counts[code, node] == len(received)
            assert table.max_ratios[code, node] == pytest.approx((received.max() or 0) / amounts.median())


def test_an_amount_that_is_extreme_only_for_its_relation_is_found():
    edges = append_edges(make_edges(), source=[7], target=[8], amount=[150.0], time=[500], kind=["refund"])
    ratio = 150 / edges.filter(kind="refund")["amount"].median()
    reasons = dict(og.rank(og.read_graph(edges, edge_type="kind")).to_frame(3).select("node", "reason").rows())
    assert reasons[7] == f"its largest amount sent with kind refund is {ratio:.3g} times the median of that kind"


def test_an_excess_of_one_relation_is_found():
    edges = make_edges().with_columns(kind=pl.when(source=7).then(pl.lit("refund")).otherwise("kind")).drop("amount")
    count = edges.filter(source=7).height
    reasons = dict(og.rank(og.read_graph(edges, edge_type="kind")).to_frame(3).select("node", "reason").rows())
    assert reasons[7].startswith(f"kind is refund for {count} of the {count} edges it sent, and for 1")


def test_recent_behaviour_equals_a_reference():
    edges = append_edges(make_edges(), source=[7] * 15, target=range(20, 35), amount=50.0, time=990, kind="wire")
    graph = og.read_graph(append_edges(edges, source=[1], target=[2], amount=[1e6], time=[10**9], kind=["wire"]))
    features = {feature.name: feature.values for feature in FeatureEncoder.fit_encode(graph)[1].features}
    ratios = features["largest amount sent in the last 20 time units over its earlier largest"]
    excess = features["transfers sent in the last 20 time units above its earlier rate"]
    for node, node_id in enumerate(graph.ids):
        sent = edges.filter(source=int(node_id))
        earlier, recent = sent.filter(pl.col("time") <= 979), sent.filter(pl.col("time") > 979)
        assert ratios[node] == pytest.approx((recent["amount"].max() or np.nan) / earlier["amount"].max(), nan_ok=True)
        expected_excess = round(recent.height - earlier.height * 20 / (979 - earlier["time"].min()))
        assert excess[node] == (expected_excess if int(node_id) == 7 else 0)


def test_an_amount_that_is_extreme_only_for_its_own_past_is_found():
    edges = make_edges().filter(pl.col("kind") != "refund").drop("kind")
    edges = edges.with_columns(pl.col("amount") * (1.03 ** pl.col("source")))  # the accounts' scales span 1 to 360
    edges = append_edges(edges, source=[7], target=[150], amount=[15_000.0], time=[995])
    reasons = dict(og.rank(og.read_graph(edges)).to_frame(3).select("node", "reason").rows())
    assert "times its own earlier largest" in reasons[7]


def test_intervals_equal_a_reference_with_tied_times():
    edges = make_edges(10, 200).with_columns(pl.col("time") // 30)
    graph = og.read_graph(edges)
    features = {feature.name: feature.values for feature in generate_timing_features(graph)}
    for node, node_id in enumerate(graph.ids):
        later_times = [
            (edges.filter(pl.col("time") > time, target=target)["time"].min(), time)
            for target, time in edges.filter(source=int(node_id)).select("target", "time").rows()
        ]
        expected = np.exp(np.mean([np.log(later - time) for later, time in later_times if later is not None]))
        assert features["typical time until the receiver's next transfer"][node] == pytest.approx(expected, rel=1e-5)
