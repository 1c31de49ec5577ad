"""No component fills the top of the ranking, and linked extreme nodes do not mask each other."""

from dataclasses import replace

import numpy as np

import oddgraph as og
from oddgraph.detectors.contrast import combination
from oddgraph.detectors.contrast.crowding import compress_components, count_crowds
from tests.detectors.contrast.graphs import make_community_graph


def test_a_crowded_component_shares_the_top_and_keeps_its_order():
    components = {"collusion": np.full(2000, -5.0), "behaviour": np.zeros(2000), "links": np.zeros(2000)}
    components["collusion"][:1000] = np.linspace(30, 15, 1000)
    components["behaviour"][1000:1030] = np.linspace(10, 6, 30)
    components["links"][-1] = 20
    compress_components(components, count_crowds(components))
    top_nodes = np.argsort(-np.max(list(components.values()), axis=0))[:100]
    assert set(range(1000, 1030)) <= set(top_nodes) and components["links"][-1] > 19
    assert (np.diff(components["collusion"][:1000]) < 0).all() and components["collusion"][999] > 5


def test_linked_nodes_with_the_same_extreme_attributes_rank_at_the_top(monkeypatch):
    graph, group = make_community_graph(), np.arange(0, 320, 8)
    is_kept = ~np.isin(graph.source, group) & ~np.isin(graph.target, group)
    graph.attributes[group] = 4 + np.random.default_rng(0).normal(0, 0.2, (len(group), 12))
    source, target = (
        np.r_[graph.source[is_kept], group, group],
        np.r_[graph.target[is_kept], np.roll(group, 1), np.roll(group, 7)],
    )
    graph = replace(graph, source=source.astype(np.int32), target=target.astype(np.int32))
    assert np.isin(og.rank(graph).order[:40], group).sum() >= 35
    monkeypatch.setattr(combination, "_SHARED_INTERCEPT", -np.inf)
    assert np.isin(og.rank(graph).order[:40], group).sum() < 20
