"""Keeps one score component from filling the top of the ranking.

Where hundreds of nodes have very high log odds in one respect, that is a trait of the graph. So the excess ``e`` of a
component over `_THRESHOLD` is compressed by the number of other nodes that have a comparable excess::

    crowd(e) = sum(min(e_j / e, 1)**4 over the fitted nodes j with e_j > 0) - 1
    compressed excess = 1 / (1 / e + crowd(e) / _CROWD_SCALE)

The map is strictly increasing and continuous, and leaves the only extreme node of a component unchanged. The
component "attributes" contains "context", so the two are compressed as their maximum, which preserves their difference.
"""

import numpy as np

_THRESHOLD = 5.0  # log odds
_CROWD_SCALE = 50.0  # nodes; with this crowd, the compressed excess is below 1
_EXCESS_KNOTS = np.geomspace(0.05, 100, 32)  # part of the model file's schema
_GROUPS = {"attributes": "context"}  # any other component is a group of its own


def count_crowds(components: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return ``crowd(e)`` at each of `_EXCESS_KNOTS`, for each group of `components`, which are (nodes,) log odds."""
    crowds = {}
    for group, log_odds in _compute_group_maxima(components).items():
        excess = log_odds[log_odds > _THRESHOLD] - _THRESHOLD
        crowds[group] = np.maximum([np.sum(np.minimum(excess / knot, 1) ** 4) - 1 for knot in _EXCESS_KNOTS], 0)
    return crowds


def compress_components(components: dict[str, np.ndarray], crowds: dict[str, np.ndarray]) -> None:
    """Compress the arrays of `components` in place. A group that is not in `crowds` is unchanged."""
    for group, log_odds in _compute_group_maxima(components).items():
        if group in crowds:
            nodes = np.flatnonzero(log_odds > _THRESHOLD)
            excess = log_odds[nodes] - _THRESHOLD
            reductions = excess - 1 / (1 / excess + np.interp(excess, _EXCESS_KNOTS, crowds[group]) / _CROWD_SCALE)
            for name in (name for name in components if _GROUPS.get(name, name) == group):
                components[name][nodes] -= reductions


def _compute_group_maxima(components: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    maxima: dict[str, np.ndarray] = {}
    for name, log_odds in components.items():
        group = _GROUPS.get(name, name)
        maxima[group] = np.maximum(maxima.get(group, -np.inf), log_odds)
    return maxima
