import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import oddgraph as og
from oddgraph.evaluation import injection
from oddgraph.evaluation.metrics import evaluate
from tests.detectors.contrast.graphs import COMMUNITY_COUNT, make_community_graph
from tests.features.tables import make_graph

INJECTIONS = {
    "clique": (
        lambda graph: injection.add_cliques(graph, 2, 8),
        "one of 8 mutually linked nodes that share little else",
    ),
    "part of a clique": (
        lambda graph: injection.add_cliques(graph, 2, 12, density=0.75),
        r"one of 1\d mutually linked nodes that share little else \(\d\d of \d\d possible links\)",
    ),
    "block": (
        lambda graph: injection.add_bipartite_blocks(graph, 2, 6, 6),
        "one of 6 nodes linked to the same 6 others that share little else",
    ),
    "rewired": (lambda graph: injection.rewire(graph, 20), r"its (links are implausible|attributes do not fit).*"),
    "swapped": (
        lambda graph: injection.swap_attributes(graph, 20),
        r"its (attributes do not fit|links are implausible).*",
    ),
}


def add_edges(graph, source, target):
    source, target = np.r_[graph.source, source].astype(np.int32), np.r_[graph.target, target].astype(np.int32)
    return replace(graph, source=source, target=target)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("anomaly_type", INJECTIONS)
def test_injected_anomalies_rank_first_with_a_matching_reason(anomaly_type, is_sparse):
    inject_anomalies, reason_pattern = INJECTIONS[anomaly_type]
    graph = inject_anomalies(make_community_graph(is_sparse=is_sparse)).graph
    ranking = og.rank(graph)
    assert evaluate(graph.labels, ranking.scores).auroc > 0.9
    assert graph.labels[ranking.order[:12]].all()
    assert sum(bool(re.fullmatch(reason_pattern, text)) for text in ranking.format_reasons(ranking.order[:12])) >= 10


@pytest.mark.parametrize("anomaly_type", ["clique", "block"])
def test_dense_subgraphs_are_detected_without_attributes(anomaly_type):
    graph = replace(INJECTIONS[anomaly_type][0](make_community_graph()).graph, attributes=None)
    assert evaluate(graph.labels, og.rank(graph).scores).auroc > 0.99


def test_sparse_attributes_with_a_large_norm_are_reported_as_extreme():
    graph = make_community_graph(is_sparse=True)
    attributes = graph.attributes.toarray()
    attributes[5] = np.arange(240) % 3 == 0
    top_row = og.rank(replace(graph, attributes=sp.csr_array(attributes))).to_frame(1).row(0, named=True)
    assert top_row["node"] == "n5"
    assert top_row["reason"].startswith("its attributes are extreme: their vector's length is 8.94")


def test_a_context_reason_cites_the_column_in_input_units():
    graph, rng = make_community_graph(), np.random.default_rng(0)
    rent = 1000 + 500 * (np.arange(800) % COMMUNITY_COUNT) + rng.integers(100, size=800)
    rent[1] = 4020  # as in community 6
    table = pl.DataFrame({"noise": rng.normal(size=800), "rent": rent})
    explanation = og.rank(replace(graph, attributes=None, node_table=table)).explain("n1")
    reason = explanation.parts.filter(part="context")["reason"].item()
    match = re.fullmatch(
        r"its attributes do not fit its \d+ neighbours: rent is 4020, where they suggest (\d+)", reason
    )
    assert match and 1000 <= int(match[1]) < 2200
    assert explanation.rank <= 8
    assert explanation.columns.filter(part="context").row(0)[1:3] == ("rent", "4020")


def test_an_explanation_lists_the_other_clique_members():
    graph = injection.add_cliques(make_community_graph(), 1, 8).graph
    members = graph.ids.filter(graph.labels == 1).to_list()
    ranking = og.rank(graph)
    explanation = ranking.explain(members[0])
    assert explanation.neighbours.filter(part="collusion")["node"].to_list() == members[1:]
    assert np.log(explanation.parts["score"].exp().sum()) == pytest.approx(explanation.score)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("hub_degree", [100, 1500])
def test_hubs_and_isolated_nodes_do_not_rank_high(is_sparse, hub_degree):
    graph = make_community_graph(2000, is_sparse=is_sparse)
    is_kept = (graph.source != 1) & (graph.target != 1)
    graph = replace(graph, source=graph.source[is_kept], target=graph.target[is_kept])
    ranking = og.rank(add_edges(graph, np.zeros(hub_degree), 2 + np.arange(hub_degree)))
    assert min(ranking.explain("n0").rank, ranking.explain("n1").rank) > 100


@pytest.mark.parametrize("has_node_types", [False, True])
def test_swapped_attributes_are_detected_in_a_heterophilous_bipartite_graph(has_node_types):
    # Buyers and shops of one community have unrelated attributes.
    rng, buyer_count, node_count = np.random.default_rng(0), 800, 960
    is_shop, source = np.arange(node_count) >= buyer_count, np.repeat(np.arange(buyer_count), 4)
    target = buyer_count + source % COMMUNITY_COUNT + COMMUNITY_COUNT * rng.integers(20, size=len(source))
    attributes = rng.normal(size=(2, COMMUNITY_COUNT, 12))[is_shop * 1, np.arange(node_count) % COMMUNITY_COUNT]
    attributes += rng.normal(0, 0.4, (node_count, 12))
    anomalous_nodes = [0, 1, 2, 3, 4, 5, 900, 901]
    attributes[anomalous_nodes] = attributes[[1, 2, 3, 4, 5, 0, 901, 900]]
    type_options = (
        {"nodes": {"type": np.where(is_shop, "shop", "buyer")}, "node_type": "type"} if has_node_types else {}
    )
    scores = og.rank(make_graph(node_count, source, target, attributes=attributes, **type_options)).scores
    assert evaluate(np.isin(np.arange(node_count), anomalous_nodes) * 1, scores).auroc > 0.95


def test_collusion_log_odds_are_negative_if_most_nodes_are_in_cliques():
    graph = replace(injection.add_cliques(make_community_graph(out_degree=1), 130, 6).graph, attributes=None)
    log_odds = {component.name: component.values for component in og.rank(graph).components}
    assert log_odds["collusion"].max() < 0


def test_a_later_graph_is_scored_on_the_fitted_scale():
    detector = og.Contrast().fit(make_community_graph())
    normal_scores = detector.decision_function(make_community_graph(seed=1))
    assert abs(np.median(normal_scores) - np.median(detector.decision_scores_)) < 0.3
    # Refitting would treat a graph with all attributes swapped as normal. The fitted calibration does not.
    swapped_graph = injection.swap_attributes(make_community_graph(seed=1), 800).graph
    assert np.median(detector.decision_function(swapped_graph)) > np.quantile(normal_scores, 0.97)


def test_invalid_calls_raise_input_errors(tmp_path):
    with pytest.raises(og.InputError, match="fit"):
        og.Contrast().decision_function(make_community_graph(16))
    with pytest.raises(og.InputError, match="seed"):
        og.Contrast(seed=-1).fit(make_community_graph(16))
    with pytest.raises(og.InputError, match="Graph"):
        og.Contrast().fit(np.eye(3))
    og.Contrast().fit(make_community_graph(16)).save(tmp_path / "model.safetensors")
    with pytest.raises(og.InputError, match="Give it a graph"):
        og.load_detector(tmp_path / "model.safetensors").ranking()
