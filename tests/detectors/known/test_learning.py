"""A ranking learns from known labels, explains itself, and is saved and applied to a later graph."""

import pickle
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

import oddgraph as og
from oddgraph.cli.main import run_command_line
from oddgraph.detectors.known.features import CODES_PER_Z_SCORE, NodeCoder
from oddgraph.detectors.known.review import order_candidates
from tests.detectors.contrast.graphs import make_community_graph

NODE_COUNT, ANOMALY_COUNT = 600, 40


def make_tables(seed=0, prefix="A"):
    """The first `ANOMALY_COUNT` accounts are young, earn well and use the app. None of that is extreme."""
    rng = np.random.default_rng(seed)
    ids, is_anomalous = (
        np.array([f"{prefix}{index}" for index in range(NODE_COUNT)]),
        np.arange(NODE_COUNT) < ANOMALY_COUNT,
    )
    edges = {
        "source": np.tile(ids, 5),
        "target": rng.choice(ids, 5 * NODE_COUNT),
        "amount": rng.lognormal(4, 1, 5 * NODE_COUNT),
        "time": rng.random(5 * NODE_COUNT) * 1000,
        "kind": rng.choice(["wire", "card"], 5 * NODE_COUNT),
    }
    nodes = {
        "id": ids,
        "age": np.where(is_anomalous, rng.normal(28, 2, NODE_COUNT), rng.normal(40, 9, NODE_COUNT)).round(),
        "income": rng.lognormal(np.where(is_anomalous, 10, 9), np.where(is_anomalous, 0.3, 1)),
        "channel": np.where(is_anomalous, "app", rng.choice(["app", "branch", "web"], NODE_COUNT)),
        "label": is_anomalous,
    }
    return pl.DataFrame(edges), pl.DataFrame(nodes)


def make_graph(seed=0, prefix="A"):
    return og.read_graph(*make_tables(seed, prefix), label="label", edge_type="kind")


def make_known(positive_count=10, negative_count=40):
    return {f"A{index}": True for index in range(positive_count)} | {
        f"A{NODE_COUNT - 1 - index}": False for index in range(negative_count)
    }


def compute_auroc(ranking):
    return og.evaluate(ranking.held_out_labels, ranking.scores).auroc


@pytest.fixture(scope="module")
def graph():
    return make_graph()


@pytest.mark.parametrize("negative_count", [0, 40, 500])
def test_known_labels_find_what_the_label_free_ranking_misses(graph, negative_count):
    ranking = og.rank(graph, known=make_known(15, negative_count))
    assert compute_auroc(og.rank(graph)) < 0.7 and compute_auroc(ranking) > 0.9
    assert og.evaluate(ranking.held_out_labels, ranking.scores).labelled == NODE_COUNT - 15 - negative_count


def test_the_ranking_moves_gradually_from_the_label_free_one(graph):
    label_free = og.rank(graph).scores
    np.testing.assert_array_equal(og.rank(graph, known={}).scores, label_free)
    correlations = [
        spearmanr(og.rank(graph, known=make_known(*counts)).scores[50:500], label_free[50:500]).statistic
        for counts in ((0, 1), (1, 0), (3, 0), (20, 0))
    ]
    assert correlations == sorted(correlations, reverse=True) and correlations[0] > 0.95 and correlations[1] > 0.6


def test_known_nodes_are_first_or_last_and_marked(graph):
    frame = og.rank(graph, known=make_known(3, 2)).to_frame()
    assert set(frame["node"][:3]) == {"A0", "A1", "A2"} and set(frame["node"][-2:]) == {"A598", "A599"}
    assert frame["reason"].str.starts_with("known to be").arg_true().to_list() == [0, 1, 2, 598, 599]


def test_the_metric_labels_and_node_order_have_no_effect(graph):
    expected = og.rank(graph, known=make_known()).scores
    np.testing.assert_array_equal(og.rank(replace(graph, labels=None), known=make_known()).scores, expected)
    edges, nodes = (table.sample(fraction=1, shuffle=True, seed=1) for table in make_tables())
    shuffled = og.read_graph(edges, nodes, label="label", edge_type="kind")
    np.testing.assert_allclose(
        og.rank(shuffled, known=make_known()).scores[shuffled.locate(graph.ids)], expected, atol=0.05
    )


def test_scores_equal_the_formula(graph):
    ranking = og.rank(graph, known=make_known())
    model, nodes = ranking.fitted_detector.known_model_, ranking.shared_learner.nodes
    z_scores = nodes.codes / CODES_PER_Z_SCORE
    basis = np.c_[z_scores, abs(z_scores), abs(z_scores - model.centres / CODES_PER_Z_SCORE)]
    expected = (basis - model.basis_means[nodes.strata]) @ model.coefficients
    expected += model.stratum_offsets[nodes.strata] + model.label_free_weight * nodes.label_free_z_scores
    np.testing.assert_allclose(ranking.scores[ranking.known < 0], expected[ranking.known < 0], atol=1e-4)


def test_reasons_cite_the_users_values_and_known_anomalous_cases(graph):
    ranking = og.rank(graph, known=make_known(15))
    rows = ranking.to_frame(25)[15:]
    assert rows["reason"].str.contains("channel is app").sum() >= 5
    assert rows["reason"].str.contains(r"age: \d+ \(usual: \d+\)").sum() >= 5
    for node_id, reason in rows.select("node", "reason").rows():
        assert set(re.findall(r"A\d+", reason)) <= set(make_known(15, 0)) and "resembles known anomalous A" in reason
        assert all(int(age) == graph.node_table["age"][int(node_id[1:])] for age in re.findall(r"age: (\d+)", reason))
    explanation = ranking.explain("A0")
    assert set(explanation.similar_cases["known case"]) <= set(make_known(15, 0)) - {"A0"}
    assert "age" in explanation.columns["column"] and "Known anomalous cases" in str(explanation)


@pytest.mark.slow
def test_reasons_start_with_a_value_of_the_node_itself():
    payments = og.simulate_payments(600, cases=9, seed=1)
    known = {account: True for case in payments.cases[:4] for account in case.accounts}
    ranking = og.rank(og.read_graph(payments.transfers), known=known)
    reasons = ranking.to_frame()["reason"]
    top_reasons = reasons[len(known) : len(known) + 20]
    assert not top_reasons.str.starts_with("its neighbours").any() and top_reasons.n_unique() >= 18
    assert reasons.str.contains("its neighbours rank (high|low) on ").any()
    assert reasons.str.count_matches("its neighbours").max() == 1
    assert reasons.str.contains("most transfers ").any() and not reasons.str.contains("most (sent|received)").any()
    assert not any(re.search(r"score: -?\d|: ([^:(]+) \((usual|similar accounts): \1\)", reason) for reason in reasons)


def test_a_known_node_is_not_described_as_scoring_low(graph):
    assert "high score" not in "".join(og.rank(graph, known=make_known(1, 200)).to_frame()["reason"][-200:])


def test_review_candidates_that_are_not_in_the_graph_are_an_error(graph):
    ranking = og.rank(graph, known=make_known())
    assert ranking.select_for_review(3, among=["absent", "A20"]) == ["A20"] and not ranking.select_for_review(3, [])
    with pytest.raises(og.InputError, match="None of the IDs in among"):
        ranking.select_for_review(3, among=["absent"])


@pytest.mark.parametrize(
    "make_detector", [lambda _: "contrast", lambda _: og.Contrast(), lambda old: og.Contrast().fit(old)]
)
def test_a_second_call_reuses_the_features(graph, make_detector, monkeypatch):
    graph, detector = replace(graph), make_detector(graph)
    expected = og.rank(replace(graph), known=make_known(5)).scores
    first = og.rank(graph, detector, known=make_known())
    monkeypatch.setattr(NodeCoder, "_encode_nodes", None)
    monkeypatch.setattr(og.Contrast, "_complete_ranking", None)
    np.testing.assert_array_equal(og.rank(graph, detector, known=make_known(5)).scores, expected)
    np.testing.assert_array_equal(first.rerank(make_known(5)).scores, expected)


def test_cached_features_are_specific_to_the_seed_and_are_not_pickled(graph):
    graph = replace(graph)
    for seed in (0, 1):
        np.testing.assert_array_equal(og.rank(graph, known={}, seed=seed).scores, og.rank(graph, seed=seed).scores)
    assert b"Learner" not in pickle.dumps(graph)


def test_a_saved_model_scores_a_later_graph_and_keeps_its_cases(graph, tmp_path):
    detector, later_graph = og.Contrast().fit(graph, known=make_known(15)), make_graph(1, "B")
    detector.save(tmp_path / "detector")
    og.rank(graph, known=make_known(15)).save(tmp_path / "ranking")
    for name in ("detector", "ranking"):
        loaded = og.load_detector(tmp_path / name)
        np.testing.assert_array_equal(loaded.decision_function(later_graph), detector.decision_function(later_graph))
        np.testing.assert_array_equal(loaded.decision_function(graph), detector.decision_scores_)
    ranking = og.rank(later_graph, loaded)
    assert compute_auroc(ranking) > 0.9 and "resembles known anomalous A" in ranking.to_frame(1)["reason"][0]
    updated = og.rank(later_graph, loaded, known={"B599": False})
    assert compute_auroc(updated) > 0.9 and "15 anomalous, 41 normal (55 of them stored" in updated.notes[-1]
    assert (og.rank(graph, loaded).held_out_labels < 0).sum() == 55
    assert (og.rank(make_graph(1), loaded).known < 0).all()
    with pytest.raises(og.InputError, match="learned from directed edges"):
        og.rank(replace(later_graph, undirected=True), loaded)
    assert detector.fit(graph).known_model_ is None


def test_review_excludes_known_nodes_and_is_a_prefix(graph):
    ranking = og.rank(graph, known=make_known())
    everything = ranking.select_for_review(10_000)
    assert sorted(everything) == sorted(set(graph.ids) - set(make_known()))
    assert ranking.select_for_review(10) == everything[:10] and ranking.select_for_review(0) == []
    assert graph.labels[graph.locate(everything[:10])].sum() >= 3  # a random choice has 0.55
    assert set(ranking.select_for_review(5, among=["A0", "A100", "A101", "absent"])) == {"A100", "A101"}
    assert og.rank(graph).select_for_review(10) == og.rank(graph, known={}).select_for_review(10)
    with pytest.raises(og.InputError, match="count must be"):
        ranking.select_for_review(-1)


def test_review_leaves_a_cluster_that_was_dismissed():
    scores, clusters = np.array([5.0, 4.9, 4.8, 4.7, 4.0, 0, 0]), np.array([0, 0, 0, 0, 1, 2, 2])
    for label, expected in ((1, 3), (0, 4)):
        known = np.array([label] * 3 + [-1] * 4)
        assert order_candidates(np.arange(3, 7), scores, clusters, known)[0] == expected


def test_isolated_nodes_and_another_type_stay_below_the_suspects():
    edges, nodes = make_tables()
    nodes = nodes.with_columns(type=pl.Series(["customer"] * 400 + ["shop"] * 200))
    idle = pl.DataFrame({"id": [f"I{index}" for index in range(5000)], "type": "customer", "label": False})
    graph = og.read_graph(edges, pl.concat([nodes, idle], how="diagonal"), label="label", node_type="type")
    ranking = og.rank(graph, known=make_known(15, 0))
    assert graph.labels[ranking.order[15:30]].sum() >= 8 and ranking.order[:50].max() < NODE_COUNT


def test_sparse_attributes_are_learned():
    graph = replace(make_community_graph(is_sparse=True), labels=(np.arange(800) % 8 == 0).astype(np.int8))
    ranking = og.rank(graph, known=graph.ids_of(range(0, 80, 8)))
    assert compute_auroc(ranking) > 0.95 and ranking.to_frame()["reason"].null_count() == 0


@pytest.mark.parametrize("known", [{"a": True}, {"a": False}, {"a": True, "b": False, "c": False}])
@pytest.mark.parametrize("columns", [{}, {"time": [1, 1], "amount": [5.0, None]}])
@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.filterwarnings("error")
def test_a_tiny_graph_is_ranked(known, columns, undirected):
    graph = og.read_graph(pl.DataFrame({"source": ["a", "b"], "target": ["b", "c"]} | columns))
    ranking = og.rank(replace(graph, undirected=undirected), known=known)
    assert np.isfinite(ranking.scores).all() and ranking.to_frame()["reason"].null_count() == 0
    assert len(ranking.select_for_review(5)) == 3 - len(known) and ranking.explain("b").parts.height == 2


def test_a_custom_detector_learns_but_is_not_saved(graph, tmp_path):
    class DegreeDetector:
        def fit(self, graph):
            self.graph = graph
            return self

        def ranking(self, graph=None):
            return og.Ranking(self.graph, "degree", self.graph.degree.astype(float))

    ranking = og.rank(graph, DegreeDetector(), known=make_known(15))
    assert compute_auroc(ranking) > 0.9 and ranking.explain("A20").reason
    with pytest.raises(og.InputError, match="cannot be saved"):
        ranking.save(tmp_path / "model")


def test_the_command_line_learns_reviews_and_protects_the_known_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(("edges.csv", "nodes.csv"), make_tables(), strict=True):
        table.write_csv(name)
    (tmp_path / "known.csv").write_text("\n".join(make_known(15, 0)))

    def run_rank(*flags):
        with suppress(SystemExit):
            run_command_line(["rank", "edges.csv", "--nodes", "nodes.csv", "--label", "label", *flags])
        return capsys.readouterr().out

    output = run_rank("--known", "known.csv", "--review", "3", "--save", "model")
    assert "25 anomalies among 585" in output and output.count("resembles known") == 3
    assert "25 anomalies among 585" in run_rank("--model", "model")
    with pytest.raises(og.InputError, match="one of the input files"):
        run_rank("--known", "known.csv", "--out", "known.csv")


@pytest.mark.slow
def test_the_label_free_ranking_imports_no_scikit_learn_and_learning_no_torch():
    script = (
        "import sys, oddgraph as og; graph = og.read_graph(og.simulate_payments(300).transfers); og.rank(graph); "
        "assert 'sklearn' not in sys.modules; og.rank(graph, known=graph.ids[:3]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
