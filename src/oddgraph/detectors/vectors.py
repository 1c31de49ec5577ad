"""Row-wise products of dense matrices that may have no columns."""

import numpy as np


def compute_row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left[i] @ right[i]`` for each row."""
    if not left.shape[1]:  # `np.einsum` reads uninitialised memory for an empty axis in NumPy 2.4, and can return NaN
        return np.zeros(len(left), np.result_type(left, right))
    return np.einsum("ij,ij->i", left, right)


def compute_squared_norms(vectors: np.ndarray) -> np.ndarray:
    return compute_row_dots(vectors, vectors)
