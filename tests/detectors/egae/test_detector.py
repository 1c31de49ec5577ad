import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import torch

import oddgraph as og
from oddgraph import EGAE, Graph, InputError
from oddgraph.detectors.neural.options import MAX_EPOCHS
from oddgraph.evaluation import injection
from oddgraph.evaluation.metrics import evaluate

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
FORMS = {"adapted": EGAE, "paper": lambda **options: EGAE.paper("cora", **options), "dominant": EGAE.dominant}


def make_small_detector(form, **options):
    return FORMS[form](**{"epochs": 3, "dimension": 8, "device": "cpu"} | options)


def make_community_graph(attribute_type, node_count=480, seed=0):
    """Return a graph of 12 communities, with edges only inside a community and similar attributes within it."""
    rng = np.random.default_rng(seed)
    community = np.arange(node_count) % 12
    source = rng.integers(node_count, size=3 * node_count, dtype=np.int32)
    target = (source % 12 + 12 * rng.integers(node_count // 12, size=len(source))).astype(np.int32)
    graph = Graph(pl.Series("node", np.arange(node_count)), source, target)
    if attribute_type == "sparse":
        probability = np.where(np.arange(240) % 12 == community[:, None], 0.4, 0.01)
        return replace(graph, attributes=sp.csr_array(rng.random(probability.shape) < probability, dtype=np.float32))
    values = np.random.default_rng(0).normal(size=(12, 8))[community] + 0.2 * rng.normal(size=(node_count, 8))
    table = pl.DataFrame(values, schema=["age", "income", *"abcdef"])
    return replace(graph, node_table=table.with_columns(income=(10 + pl.col("income")).exp().round()))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attribute_type", ["sparse", "table"])
def test_detects_each_anomaly_type_with_early_stopping(attribute_type, device):
    injected = injection.inject_subtle(injection.add_cliques(make_community_graph(attribute_type), 2, 7), 16)
    detector = EGAE(device=device).fit(injected.graph)
    assert len(detector.losses_) < MAX_EPOCHS and detector.losses_[-1] < 0.6 * detector.losses_[0]
    for anomaly_type in ("clique", "rewired", "swapped"):
        labels = np.where(injected.kinds == anomaly_type, 1, -injected.graph.labels)
        assert evaluate(labels, detector.decision_scores_).auroc > 0.93, anomaly_type
    reasons = detector.ranking().format_reasons(np.flatnonzero(injected.kinds == "clique"))
    assert reasons.str.contains("in triangles with [56] others").mean() > 0.7


@pytest.mark.slow
def test_reason_names_the_column_in_the_users_units():
    graph = make_community_graph("table")
    lowest_income_node = graph.node_table["income"].arg_min()
    graph = replace(
        graph, node_table=graph.node_table.with_columns(graph.node_table["income"].scatter(lowest_income_node, 9e6))
    )
    explanation = EGAE(device="cpu").fit(graph).ranking().explain(lowest_income_node)
    assert explanation.reason == "unlike its surroundings in income (9,000,000)"
    assert explanation.rank <= 3 and explanation.columns["column"][0] == "income"
    assert explanation.neighbours.height == graph.degree[lowest_income_node]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("attribute_type", ["sparse", "table"])
@pytest.mark.parametrize("form", FORMS)
def test_saving_and_pickling_preserve_scores(form, attribute_type, device, tmp_path):
    graph, new_graph = make_community_graph(attribute_type, 120), make_community_graph(attribute_type, 96, seed=1)
    detector = make_small_detector(form, device=device, alpha=0.7).fit(graph)
    expected_scores = 0.3 * detector.structure_errors_ + 0.7 * detector.attribute_errors_
    np.testing.assert_allclose(detector.decision_scores_, expected_scores, atol=1e-9)
    assert detector.embeddings_.shape == (120, 8) and detector.embed(new_graph).shape == (96, 8)
    detector.save(tmp_path / "model.safetensors")
    for restored in og.load_detector(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(detector)):
        restored.device = device
        np.testing.assert_allclose(restored.decision_function(graph), detector.decision_scores_, atol=1e-4)
        assert (
            restored.ranking(new_graph).to_frame(5)["reason"].equals(detector.ranking(new_graph).to_frame(5)["reason"])
        )


@pytest.mark.parametrize("form", FORMS)
def test_scores_depend_on_the_seed_but_not_on_labels_or_edge_order(form):
    graph, rng_state = make_community_graph("sparse", 240), torch.get_rng_state()
    original_attributes = graph.attributes.copy()
    labelled_graph = replace(graph, labels=np.arange(240) % 2, source=graph.source[::-1], target=graph.target[::-1])
    detector, second_detector = make_small_detector(form).fit(graph), make_small_detector(form).fit(labelled_graph)
    assert np.array_equal(detector.decision_scores_, second_detector.decision_scores_)
    assert not np.array_equal(detector.decision_scores_, make_small_detector(form, seed=1).fit(graph).decision_scores_)
    assert torch.equal(rng_state, torch.get_rng_state()) and (graph.attributes != original_attributes).nnz == 0


@pytest.mark.parametrize("form", FORMS)
def test_a_fitted_detector_ignores_node_order(form):
    graph = make_community_graph("sparse", 120)
    permutation = np.random.default_rng(0).permutation(120)
    permuted_graph = Graph.from_scipy(graph.adjacency[permutation][:, permutation], graph.attributes[permutation])
    detector = make_small_detector(form).fit(Graph.from_scipy(graph.adjacency, graph.attributes))
    np.testing.assert_allclose(
        detector.decision_function(permuted_graph), detector.decision_scores_[permutation], atol=1e-3
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("adjacency", "attributes"),
    [
        (np.zeros((1, 1)), np.ones((1, 2))),
        (np.zeros((5, 5)), np.arange(10.0).reshape(5, 2)),
        (np.zeros((5, 5)), None),
        (np.ones((5, 5)), np.ones((5, 3))),
        (np.eye(6, k=1), None),
        (np.eye(3, k=1), sp.csr_array((3, 200))),
        (np.eye(3, k=1), sp.eye_array(3, 200, format="csr") * -2),
        (np.eye(4, k=1), np.array([[1e12, 1], [1e-30, 2], [0, 3], [1, 4]])),
    ],
    ids=["one node", "no edges", "empty", "constant", "no attributes", "sparse zeros", "sparse negative", "extreme"],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_graphs_have_finite_scores_and_reasons(form, adjacency, attributes):
    graph = Graph.from_scipy(adjacency, attributes)
    ranking = og.rank(graph, make_small_detector(form))
    assert np.isfinite(ranking.scores).all()
    assert ranking.to_frame()["reason"].str.len_chars().fill_null(0).min() > 10
    assert ranking.explain(0).parts.height == 2


@pytest.mark.parametrize(
    "options",
    [
        {"enhancement": "none", "similarity_view": False},
        {"enhancement": "centralised"},
        {"structure_learning": False},
        {"neighbourhood_selection": True},
        {"hops": 2},
        {"pooling": "max"},
    ],
    ids=str,
)
def test_each_option_changes_the_scores_of_the_adapted_form(options):
    graph = make_community_graph("sparse", 120)
    scores = make_small_detector("adapted", **options).fit(graph).decision_scores_
    assert np.isfinite(scores).all() and not np.allclose(
        scores, make_small_detector("adapted").fit(graph).decision_scores_
    )


def test_presets_set_the_name_and_options():
    assert og.rank(make_community_graph("table", 24), "dominant").detector == "dominant"
    detector = EGAE.paper("Flickr", seed=3)
    assert (detector.alpha, detector.learning_rate, detector.seed) == (0.95, 0.002, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1.5}, "between 0 and 1"),
        ({"epochs": 0}, "epochs= must be a whole number"),
        ({"hops": 1.5}, "hops= must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"pooling": "maximum"}, "Did you mean 'max'"),
        ({"device": "cuda:99"}, "Choose from: auto, cpu"),
        ({"dimension": 10**6}, "GiB"),
        ({"learning_rate": 1e12, "epochs": 20, "device": "cpu"}, "diverged"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        EGAE(**options).fit(make_community_graph("table", 24))


def test_invalid_calls_are_rejected(tmp_path):
    graph = make_community_graph("table", 24)
    with pytest.raises(InputError, match="not fitted"):
        EGAE().decision_function(graph)
    with pytest.raises(InputError, match="Did you mean 'citeseer'"):
        EGAE.paper("citseer")
    detector = make_small_detector("adapted").fit(graph)
    with pytest.raises(InputError, match="'income'"):
        detector.decision_function(replace(graph, node_table=graph.node_table.drop("income")))
    with pytest.raises(InputError, match="needs a Graph"):
        detector.decision_function(graph.adjacency)
    detector.save(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the graph"):
        og.load_detector(tmp_path / "model.safetensors").ranking()


def test_changing_options_after_fitting_does_not_change_scores():
    graph = make_community_graph("table", 24)
    detector = make_small_detector("adapted").fit(graph)
    detector.alpha, detector.hops = 0.9, 2
    np.testing.assert_array_equal(detector.decision_function(graph), detector.decision_scores_)


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.slow
def test_missing_torch_is_reported_with_the_install_command():
    result = run_python(
        "import sys; sys.modules['torch'] = None; import oddgraph as og; og.rank(og.Graph.from_scipy([[1]]), 'egae')"
    )
    assert result.stderr.splitlines()[-1].endswith('pip install ".[neural]"')


@pytest.mark.slow
def test_options_import_no_numpy_and_the_detector_imports_no_torch():
    result = run_python(
        "import sys, oddgraph.detectors.registry; print('numpy' in sys.modules); "
        "oddgraph.EGAE(); print('torch' in sys.modules)"
    )
    assert result.stdout.split() == ["False", "False"]
