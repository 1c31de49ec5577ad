"""Compresses sparse bag-of-words features to `COMPONENT_COUNT` dense columns, for the adapted form.

Rows are TF-IDF weighted, and projected on the leading right singular vectors of the subgraph-pooled features. A network
with thousands of sparse input columns can memorise every node, anomalies included; one with these columns cannot.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import model_record
from oddgraph.features.subgraphs import build_mean_pooling_matrix, compute_row_norms, divide_rows

COMPONENT_COUNT = 32
_POWER_ITERATION_COUNT = 8
_MAX_ERROR_SCALE_DEVIATION = 0.2  # the standard deviation of `compute_error_scales` on the fitted graph
_NORM_EPSILON = 1e-4  # a centred row with a smaller norm is rounding error


@model_record("idf", "components", "mean", "mean_norm", "norm_damping")
@dataclass(frozen=True, eq=False)
class FeatureCompressor:
    """A fitted projection. Its methods take `sparse_features`, a (node count, word count) float32 matrix."""

    idf: np.ndarray  # (word count,) float32: inverse document frequencies
    components: np.ndarray  # (word count, COMPONENT_COUNT) float32, with orthonormal columns
    mean: np.ndarray  # (COMPONENT_COUNT,) float64: the mean projected row
    mean_norm: float  # of the unweighted rows
    norm_damping: float  # in (0, 1]

    @classmethod
    def fit(cls, sparse_features: sp.csr_array, adjacency: sp.csr_array, seed: int) -> Self:
        node_count, word_count = sparse_features.shape
        document_frequency = np.bincount(sparse_features.indices[sparse_features.data != 0], minlength=word_count)
        idf = (np.log((1 + node_count) / (1 + document_frequency)) + 1).astype(np.float32)
        tfidf, pooling_matrix = _compute_tfidf(sparse_features, idf), build_mean_pooling_matrix(adjacency)
        components = np.random.default_rng(seed).standard_normal((word_count, COMPONENT_COUNT), np.float32)
        for _ in range(_POWER_ITERATION_COUNT):  # subspace iteration, which never forms ``pooling_matrix @ tfidf``
            components = np.linalg.qr(tfidf.T @ (pooling_matrix.T @ (pooling_matrix @ (tfidf @ components))))[0]
        norms = compute_row_norms(sparse_features)
        mean_norm = float(norms.mean()) or 1.0
        norm_damping = _MAX_ERROR_SCALE_DEVIATION / max(float(norms.std()) / mean_norm, _MAX_ERROR_SCALE_DEVIATION)
        return cls(idf, components, (tfidf @ components).mean(axis=0, dtype=np.float64), mean_norm, norm_damping)

    def transform(self, sparse_features: sp.csr_array) -> np.ndarray:
        """Return (node count, COMPONENT_COUNT) float32 rows, each with a mean square of 1, like scaled columns."""
        projected = _compute_tfidf(sparse_features, self.idf) @ self.components - self.mean.astype(np.float32)
        return divide_rows(projected, (compute_row_norms(projected) + _NORM_EPSILON) / COMPONENT_COUNT**0.5)

    def compute_relative_norms(self, sparse_features: sp.csr_array) -> np.ndarray:
        """Return each row's norm before compression, as a multiple of `mean_norm`."""
        return compute_row_norms(sparse_features) / self.mean_norm

    def compute_error_scales(self, sparse_features: sp.csr_array) -> np.ndarray:
        """Return factors that restore each row's norm in its error, damped so that the norm cannot dominate scores."""
        return 1 + (self.compute_relative_norms(sparse_features) - 1) * self.norm_damping


def _compute_tfidf(sparse_features: sp.csr_array, idf: np.ndarray) -> sp.csr_array:
    """Return the signed square roots of `sparse_features` times `idf`, with rows of unit norm."""
    weighted = sparse_features.sign() * abs(sparse_features).sqrt() @ sp.diags_array(idf)
    return divide_rows(weighted, compute_row_norms(weighted))
