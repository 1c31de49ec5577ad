from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oddgraph as og
from oddgraph._core.records import decode_value, model_record
from oddgraph.detectors.serialisation import read_model_file, write_model_file
from tests.features.tables import make_bank_graph

FORMAT_1_PATH = Path(__file__).parent / "format_1/contrast-bank.safetensors"


@model_record("weights", limits="renamed_limits")
@dataclass
class Pair:
    weights: np.ndarray
    renamed_limits: tuple[float, ...]


@pytest.fixture
def path(tmp_path):
    write_model_file(tmp_path / "model", "contrast", {"weights": np.arange(6.0), "name": "æ"})
    return tmp_path / "model"


def test_a_state_tree_round_trips(path):
    strided = np.arange(12).reshape(3, 4).T[::2]
    user_keys = {"$tensor": "0", "": 1}
    write_model_file(path, "egae", [Pair(strided, (np.float32(0.5), np.inf)), np.empty((0, 2)), None, user_keys])
    name, (pair, empty, null_value, keys) = read_model_file(path)
    assert (name, pair["limits"], empty.shape, null_value, keys) == ("egae", [0.5, np.inf], (0, 2), None, user_keys)
    np.testing.assert_array_equal(pair["weights"], strided)


def test_a_record_is_decoded_by_its_keys_whatever_its_attributes_are_called():
    (pair,) = decode_value(list[Pair] | None, [{"weights": np.ones(2), "limits": [1.0, 2.0]}])
    assert (pair.weights.tolist(), pair.renamed_limits) == ([1, 1], (1, 2))
    assert decode_value(Pair | None, None) is None
    with pytest.raises(KeyError):
        decode_value(Pair, {"weights": np.ones(2), "renamed_limits": []})


@pytest.mark.slow
def test_every_bit_flip_and_truncation_is_detected(path):
    content = path.read_bytes()
    for offset in range(len(content)):
        for corrupt_content in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :],
        ):
            path.write_bytes(corrupt_content)
            with pytest.raises(og.InputError, match="damaged"):
                read_model_file(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    safetensors.numpy.save_file({}, path, {"oddgraph_format": "3"})
    with pytest.raises(og.InputError, match=r"format 3, which is newer.*Upgrade"):
        og.load_detector(path)


def test_other_files_are_rejected(path):
    with pytest.raises(og.InputError, match="no model file"):
        og.load_detector(path.parent)
    write_model_file(path, "forest", {})
    with pytest.raises(og.InputError, match="'forest'"):
        og.load_detector(path)
    write_model_file(path, "contrast", {})
    with pytest.raises(og.InputError, match="damaged"):
        og.load_detector(path)
    safetensors.numpy.save_file({"weights": np.ones(3)}, path)
    with pytest.raises(og.InputError, match="not an oddgraph model"):
        og.load_detector(path)


def test_an_input_is_never_replaced(path):
    before = path.read_bytes()
    with pytest.raises(og.InputError):
        write_model_file(path, "contrast", {}, [path])
    assert path.read_bytes() == before


def test_a_format_1_file_reproduces_its_stored_scores():
    """If this fails, saved models have changed their meaning, which requires a new format number."""
    detector = og.load_detector(FORMAT_1_PATH)
    np.testing.assert_allclose(detector.decision_function(make_bank_graph(60)), detector.decision_scores_, atol=0.01)
