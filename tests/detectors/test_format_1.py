"""Model files of format 1 load and give the scores that oddgraph 0.1.0 gave."""

import json

import numpy as np
import pytest

import oddgraph as og
from tests.detectors.format_1.fixtures import DETECTORS, DIRECTORY, GRAPHS

RELEASED_SCORES = json.loads((DIRECTORY / "scores.json").read_text())


@pytest.mark.parametrize("graph_name", GRAPHS)
@pytest.mark.parametrize("detector_name", DETECTORS)
def test_a_format_1_file_gives_its_released_scores_also_after_saving_again(detector_name, graph_name, tmp_path):
    name, graph = f"{detector_name}-{graph_name}", GRAPHS[graph_name](1)
    detector = og.load_detector(DIRECTORY / f"{name}.safetensors")
    scores = detector.decision_function(graph)
    np.testing.assert_allclose(scores, RELEASED_SCORES[name], rtol=1e-4, atol=1e-3)

    detector.save(tmp_path / "model")
    np.testing.assert_array_equal(og.load_detector(tmp_path / "model").decision_function(graph), scores)
