"""Converts the state in older model files to the current format. ``MIGRATIONS[n]`` converts format n to n + 1."""

from typing import Any

from oddgraph.detectors.migrations import contrast, egae, encoder


def _migrate_format_1(detector_name: str, state: dict[str, Any]) -> dict[str, Any]:
    migrate_detector = {"contrast": contrast.migrate_format_1, "egae": egae.migrate_format_1}[detector_name]
    # Format 1 applied the model to every node, isolated or not.
    common_state = {"encoder": encoder.migrate_format_1(state["schema"]), "node_selection": None, "known_model": None}
    return common_state | migrate_detector(state)


MIGRATIONS = {1: _migrate_format_1}
