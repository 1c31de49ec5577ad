"""Every detector follows the conventions of scikit-learn and PyOD."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import oddgraph as og
from tests.detectors.test_life_cycle import DETECTORS, make_graph


@pytest.mark.parametrize("known", [None, {1: True, 2: False}])
@pytest.mark.parametrize("detector_name", DETECTORS)
def test_threshold_labels_and_predict_survive_saving(detector_name, known, tmp_path):
    graph, later_graph = make_graph(), make_graph(seed=1)
    detector = DETECTORS[detector_name]().set_params(contamination=0.2)
    assert detector.fit_predict(graph, known=known).sum() == 20
    assert detector.set_params(contamination=0.05).labels_.sum() == 5
    np.testing.assert_array_equal(detector.predict(graph), detector.predict())
    expected = detector.decision_function(later_graph) > detector.threshold_
    detector.save(tmp_path / "model")
    for restored in (og.load_detector(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        np.testing.assert_array_equal(restored.predict(later_graph), expected)


@pytest.mark.parametrize("detector_name", DETECTORS)
def test_a_clone_has_the_options_and_is_unfitted(detector_name):
    detector = DETECTORS[detector_name]().set_params(seed=3).fit(make_graph())
    check_is_fitted(detector)
    for copy in (clone(detector), detector.clone()):
        assert copy.get_params() == detector.get_params() and copy.seed == 3 and not hasattr(copy, "labels_")
        with pytest.raises(NotFittedError):
            check_is_fitted(copy)


def test_invalid_options_are_rejected():
    with pytest.raises(og.InputError, match="contamination"):
        og.Contrast().set_params(contaminaton=0.1)
    with pytest.raises(og.InputError, match=r"at most 0\.5"):
        og.Contrast(contamination=0.9).fit(make_graph())
    with pytest.raises(og.InputError, match="not fitted"):
        og.Contrast().predict(make_graph())
