"""Model files: one safetensors file, without pickle.

A detector's state is a tree of dictionaries, lists, scalars, arrays and `model_record` instances. The arrays are stored
as tensors. The rest is JSON in the file's metadata, with the format version, the detector's name and a checksum.
"""

import json
import os
import zlib
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from oddgraph._core import InputError, encode_record
from oddgraph._core.output import write_atomically
from oddgraph.detectors.migrations import MIGRATIONS

FORMAT_VERSION = 2
_TENSOR_KEY = "\0tensor"  # cannot collide with column names, which are also keys


def write_model_file(
    path: str | PathLike[str], detector_name: str, state: Any, input_paths: Iterable[Path] = ()
) -> None:
    """Write a detector's `state` atomically. Rejects a `path` that is one of `input_paths`."""
    tensors: dict[str, np.ndarray] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = str(len(tensors))
            tensors[name] = np.asarray(value, order="C")  # safetensors would write a strided array's raw memory
            return {_TENSOR_KEY: name}
        return value.item() if isinstance(value, np.generic) else encode_record(value)

    text = json.dumps({"detector": detector_name, "state": state}, default=encode_value)
    metadata = {"oddgraph_format": str(FORMAT_VERSION), "model": text, "checksum": _compute_checksum(text, tensors)}
    with write_atomically(path, tuple(input_paths)) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))


def read_model_file(path: str | PathLike[str]) -> tuple[str, Any]:
    """Return the detector's name and its state in the current format. Records are dictionaries, and tuples lists."""
    expanded_path = Path(os.path.expanduser(path))
    if not expanded_path.is_file():
        raise InputError(f"There is no model file {path}.")
    try:
        with safetensors.safe_open(expanded_path, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata.get("oddgraph_format", ""))
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except OSError as error:
        raise InputError(f"The model file {path} cannot be read: {error}") from error
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise make_corrupt_file_error(path) from error
    text, checksum = metadata.get("model", ""), metadata.get("checksum")
    # A checksum that is valid for the current format shows that only the version number is corrupt.
    if version > FORMAT_VERSION and checksum != _compute_checksum(text, tensors):
        raise InputError(
            f"{path} has model format {version}, which is newer than this oddgraph reads ({FORMAT_VERSION}). "
            "Upgrade oddgraph."
        )
    if version < 1 or checksum != _compute_checksum(text, tensors, version):
        raise make_corrupt_file_error(path)
    model = json.loads(text, object_hook=lambda entry: tensors[entry[_TENSOR_KEY]] if _TENSOR_KEY in entry else entry)
    for source_version in range(version, FORMAT_VERSION):
        model["state"] = MIGRATIONS[source_version](model["detector"], model["state"])
    return model["detector"], model["state"]


def make_corrupt_file_error(path: str | PathLike[str]) -> InputError:
    return InputError(f"{path} is damaged, or is not an oddgraph model file. Fit and save the detector again.")


def _compute_checksum(text: str, tensors: dict[str, np.ndarray], version: int = FORMAT_VERSION) -> str:
    """Return a CRC-32 of the content. Its initial value depends on `version`, so a corrupted version is detected."""
    checksum = zlib.crc32(text.encode(), version - 1)
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.tobytes(), checksum)
    return f"{checksum:08x}"
