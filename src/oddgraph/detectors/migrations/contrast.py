"""Migrates the state of `Contrast`."""

import math
from typing import Any

from oddgraph.detectors.migrations.encoder import FORMAT_1_TRANSFORM_KEYS
from oddgraph.detectors.migrations.keys import KeyMap, rename_keys

_FORMAT_1_OUTLIER_KEYS: KeyMap = {
    "sides": "tail_weights",
    "centres": "type_medians",
    "strength": "z_score_norm_moments",
    "regressions": "residual_weights",
    "misfit": "residual_norm_moments",
    "level": "base_score_moments",
    "profile": "profile_weights",
    "likeness": "profile_similarity_moments",
    "total": "score_moments",
}
_FORMAT_1_KEYS: KeyMap = {
    "extremes": ("outlier_parameters", {name: (name, _FORMAT_1_OUTLIER_KEYS) for name in ("attributes", "behaviour")}),
    "embedding": (
        "embedder",
        {
            "rarity": "idf",
            "word_mean": "mean_tfidf",
            "word_axes": "sparse_axes",
            "centres": "type_means",
            "softness": "norm_regulariser",
        },
    ),
    "contexts": (
        "context_models",
        {
            "prediction": "prediction_weights",
            "usual": "mean_statistics",
            "attribute_odds": "context_coefficients",
            "link_odds": "link_coefficients",
        },
    ),
    "bonding": (
        "link_predictor",
        {
            "per_likeness": "embedding_weight",
            "per_overlap": "tfidf_weight",
            "per_shared": "common_neighbour_weight",
            "mean": "random_pair_mean",
            "spread": "random_pair_std",
        },
    ),
    "baseline": (
        "calibration",
        {
            "scale": ("transform", FORMAT_1_TRANSFORM_KEYS),
            "medians": "median_log_odds",
            "busy": "hub_degree_thresholds",
            "collusion": "collusion_offset",
            "suspicion": "tail_context_association",
        },
    ),
}


def migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    # Format 1 nests the outlier parameters one level deeper.
    model = state["model"] | {"extremes": state["model"]["extremes"]["learned"]}
    model = rename_keys(model, _FORMAT_1_KEYS)
    # Format 1 has no term for extreme neighbours, and compresses no component.
    model["calibration"]["shared_extremeness_intercept"], model["crowds"] = -math.inf, {}
    return {"options": {"seed": state["seed"]}, "model": model, "scores": state["scores"]}
