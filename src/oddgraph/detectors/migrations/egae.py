"""Migrates the state of `EGAE`."""

from typing import Any

from oddgraph.detectors.migrations.keys import KeyMap, rename_keys

_FORMAT_1_COMPRESSOR_KEYS: KeyMap = {
    "rarity": "idf",
    "axes": "components",
    "centre": "mean",
    "usual_length": "mean_norm",
    "damping": "norm_damping",
}
# The segments of a dotted parameter name, such as "encoders.0.1.slope".
_FORMAT_1_PARAMETER_SEGMENTS = {
    "encoders": "encoder.branches",
    "fusion": "encoder.fusion",
    "attribute_decoder": "attribute_decoder.hidden",
    "output": "attribute_decoder.output",
    "structure_decoder": "structure_decoder.layers",
    "offset": "structure_decoder.bias",
    "slope": "activation.weight",
}


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    old_model, old_standardiser = state["model"], state["balance"]
    parameters = {}
    for old_name, array in old_model["network"].items():
        name = ".".join(_FORMAT_1_PARAMETER_SEGMENTS.get(segment, segment) for segment in old_name.split("."))
        parameters[name] = array.reshape(1) if old_name.endswith(".slope") else array  # nn.PReLU's weight is 1-D
    moments = {
        key: {"mean": old_standardiser[old_key][0], "standard_deviation": old_standardiser[old_key][1]}
        for old_key, key in {"structure": "structure", "attributes": "attributes", "knots": "triangles"}.items()
    }
    model = {
        "parameters": parameters,
        "losses": state["losses"],
        "schema": {"column_count": old_model["columns"], "has_negative_values": old_model["signed"]},
        "compressor": rename_keys(old_model["compression"], _FORMAT_1_COMPRESSOR_KEYS),
        "standardiser": moments | {"degree_bin_means": old_standardiser["by_degree"]},
    }
    return {"options": state["settings"], "model": model, "scores": None}
