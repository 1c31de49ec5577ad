"""Densities of a *gap*, such as a delay or a fee, whose order of magnitude is unknown.

    g(gap; min_scale, max_scale) = (1 / (gap + min_scale) - 1 / (gap + min_scale + max_scale)) / Z
    Z = ln(1 + max_scale / min_scale)

g is flat below `min_scale`, log-uniform up to `max_scale`, and then falls as 1 / gap ** 2. Kernels call the functions
with scalars, and Python calls them with arrays.
"""

from typing import Any

import numpy as np

from oddgraph._core.jit import jit_internal


@jit_internal
def compute_unnormalised_gap_density(gap: Any, min_scale: Any, max_scale: float) -> Any:
    """Return Z * g for `gap` >= 0, so that a caller can compute Z outside its loop."""
    return max_scale / ((gap + min_scale) * (gap + min_scale + max_scale))


@jit_internal
def compute_gap_density(gap: Any, min_scale: Any, max_scale: float) -> Any:
    """Return g for `gap` >= 0."""
    return compute_unnormalised_gap_density(gap, min_scale, max_scale) / np.log1p(max_scale / min_scale)


def compute_truncated_gap_density(gaps: np.ndarray, scale: float, min_gap: float, max_gap: float) -> np.ndarray:
    """Return the density that is proportional to 1 / (|gap| + `scale`) from `min_gap` <= 0 to `max_gap`, and else 0."""
    normaliser = np.log1p(max_gap / scale) + np.log1p(-min_gap / scale)
    return ((gaps >= min_gap) & (gaps <= max_gap)) / (np.abs(gaps) + scale) / normaliser
