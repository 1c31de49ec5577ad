"""Migrates the state of `FeatureEncoder`, which every model file holds."""

from typing import Any

from oddgraph.detectors.migrations.keys import KeyMap, rename_keys

FORMAT_1_TRANSFORM_KEYS: KeyMap = {"unseen": "out_of_range_scores"}
_FORMAT_1_COLUMN_KEYS: KeyMap = {
    "kind": "data_type",
    "shares": "frequencies",
    "rest": "other_frequency",
    "filled": "non_null_fraction",
}
_FORMAT_1_KEYS: KeyMap = {
    "raw": "uses_raw_attributes",
    "columns": ("columns", _FORMAT_1_COLUMN_KEYS),
    "left_out": "exclusion_reasons",
    "gaps": "null_fractions",
    "width": "matrix_width",
    "sparse": "is_matrix_sparse",
    "types": ("type_encoder", {"column": "column_name"}),
    "behaviour": (
        "edge_schema",
        {
            "roles": "role_descriptions",
            "span": "time_span",
            "night": "night_start_hour",
            "units": "median_amounts",
            "columns": ("columns", _FORMAT_1_COLUMN_KEYS),
            "left_out": "exclusion_reasons",
        },
    ),
    "bands": ("strata", {"floors": "lower_bounds", "ceilings": "top_medians"}),
    "blocks": ("scalers", {"kept": "selected_columns", "scale": ("transform", FORMAT_1_TRANSFORM_KEYS)}),
}


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    encoder = rename_keys(state, _FORMAT_1_KEYS)
    if encoder["edge_schema"] is not None:
        encoder["edge_schema"] |= {"clock": {"timezone": "UTC", "utc_offset": None}, "nets_reversals": False}
        encoder["edge_schema"] |= {"relations": {}, "recent_window": None}
    return encoder
