"""A detector returns finite scores or raises, and a loaded detector equals the fitted one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import oddgraph as og

DETECTORS = {
    "contrast": og.Contrast,
    "egae": lambda: og.EGAE(epochs=3, device="cpu"),
    "paper": lambda: og.EGAE.paper("cora", epochs=3, device="cpu"),
    "dominant": lambda: og.EGAE.dominant(epochs=3, device="cpu"),
}


def make_graph(seed=0):
    rng = np.random.default_rng(seed)
    edges = {
        "source": np.arange(600) % 100,
        "target": rng.integers(100, size=600),
        "amount": rng.lognormal(4, 1, 600),
        "time": rng.random(600) * 1000,
        "fee": rng.random(600),
    }
    nodes = {"id": np.arange(100), "age": rng.normal(40, 9, 100), "income": rng.lognormal(9, 1, 100)}
    return og.read_graph(pl.DataFrame(edges), pl.DataFrame(nodes))


def test_scores_do_not_depend_on_einsum_over_an_empty_axis(monkeypatch):
    graph, einsum = replace(make_graph(), node_table=pl.DataFrame()), np.einsum
    expected = og.rank(graph).scores

    def simulate_uninitialised_memory(subscripts, *operands):
        return einsum(subscripts, *operands) * (1 if operands[0].shape[-1] else np.nan)

    monkeypatch.setattr(np, "einsum", simulate_uninitialised_memory)
    np.testing.assert_array_equal(og.rank(graph).scores, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_non_finite_score_raises_and_leaves_the_detector_unchanged(monkeypatch):
    graph, einsum = make_graph(), np.einsum
    detector = og.Contrast().fit(graph)
    with monkeypatch.context() as patch:
        patch.setattr(np, "einsum", lambda *arguments: einsum(*arguments) * np.nan)
        for method in detector.decision_function, detector.fit:
            with pytest.raises(og.InputError, match="NaN or infinite score for 100 of 100 nodes"):
                method(make_graph(seed=1))
    np.testing.assert_array_equal(detector.decision_function(graph), detector.decision_scores_)


@pytest.mark.parametrize("detector_name", ["egae", "paper", "dominant"])
@pytest.mark.parametrize("learning_rate", [1e30, 1e308])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_in_the_last_epoch_raises(detector_name, learning_rate):
    detector = replace(DETECTORS[detector_name](), epochs=1, learning_rate=learning_rate)
    with pytest.raises(og.InputError, match=r"Lower .*learning_rate"):
        detector.fit(make_graph())
    assert not detector.is_fitted


def insert_extreme_values(graph, location, magnitude):
    def overwrite_values(values):
        return np.r_[magnitude, magnitude, -magnitude, 5e-324, values[4:]]

    if location == "income":
        table = graph.node_table.with_columns(income=overwrite_values(graph.node_table["income"].to_numpy()))
        return replace(graph, node_table=table)
    if location in graph.edge_table.columns:
        column = pl.Series(location, overwrite_values(graph.edge_table[location].to_numpy()))
        return replace(graph, edge_table=graph.edge_table.with_columns(column))
    matrix = sp.random_array((100, 150 if location == "sparse" else 3), density=0.2, rng=0, format="csr")
    matrix.data = overwrite_values(matrix.data)
    return replace(graph, attributes=matrix if location == "sparse" else matrix.toarray())


@pytest.mark.parametrize("detector_name", ["contrast", "egae"])
@pytest.mark.parametrize("location", ["income", "amount", "time", "fee", "dense", "sparse"])
@pytest.mark.parametrize("magnitude", [1e308, np.inf])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_values_get_finite_scores_when_fitting_and_later(detector_name, location, magnitude):
    graph = insert_extreme_values(make_graph(), location, magnitude)
    for fitted_graph in graph, insert_extreme_values(make_graph(), location, 1.0):
        ranking = DETECTORS[detector_name]().fit(fitted_graph).ranking(graph)
        assert np.isfinite(ranking.scores).all() and ranking.to_frame()["reason"].null_count() == 0


@pytest.mark.parametrize("detector_name", DETECTORS)
def test_a_loaded_detector_has_exactly_the_fitted_scores(detector_name, tmp_path):
    detector, later_graph = DETECTORS[detector_name]().fit(make_graph()), make_graph(seed=1)
    detector.save(tmp_path / "model")
    loaded = og.load_detector(tmp_path / "model")
    loaded.device = "cpu"
    np.testing.assert_array_equal(loaded.decision_scores_, detector.decision_scores_)
    np.testing.assert_array_equal(loaded.decision_function(later_graph), detector.decision_function(later_graph))


def test_a_model_path_may_start_with_a_tilde(monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    og.Contrast().fit(make_graph()).save("~/m")
    assert og.load_detector("~/m").is_fitted and og.load_detector(Path("~/m")).is_fitted


def test_missing_decision_scores_are_explained():
    with pytest.raises(AttributeError, match="format 1 did not store"):
        _ = og.load_detector(Path(__file__).parent / "format_1/egae-tables.safetensors").decision_scores_
    with pytest.raises(AttributeError, match="not fitted"):
        _ = og.Contrast().decision_scores_
