"""Embeds node attributes in few dimensions, so that a dot product measures similarity.

Sparse attributes (a bag of words) are TF-IDF weighted and projected on their leading principal axes. Dense attributes
are already z-scores, and are projected only if there are more than `MAX_DIMENSION`. With ``x`` the two projections
side by side, minus the mean of the node's type::

    embedding = x / sqrt(|x|**2 + _NORM_REGULARISATION * mean(|x|**2))

Edges are not used: axes that maximise the similarity of neighbours would also fit the anomalous nodes, and mask them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import model_record
from oddgraph._core.resources import map_blocks
from oddgraph._core.sparse import multiply_dense, repeat_per_entry, sum_rows
from oddgraph.detectors.vectors import compute_squared_norms

MAX_DIMENSION = 64  # for the sparse attributes, and again for the dense ones
ROWS_PER_BLOCK = 1 << 13
_POWER_ITERATIONS = 5
_NORM_REGULARISATION = 0.25  # keeps a vector that is much shorter than average from being scaled to unit norm


@model_record("idf", "mean_tfidf", "sparse_axes", "dense_axes", "type_means", "norm_regulariser")
@dataclass(frozen=True, eq=False)
class Embedder:
    """The fitted projection. Arrays are float32, and empty if the graph has no such attributes."""

    idf: np.ndarray  # (sparse columns,) inverse document frequencies
    mean_tfidf: np.ndarray  # (sparse columns,)
    sparse_axes: np.ndarray  # (sparse columns, sparse dimension)
    dense_axes: np.ndarray  # (dense columns, dense dimension)
    type_means: np.ndarray  # (type count, sparse dimension + dense dimension)
    norm_regulariser: float

    @classmethod
    def fit(cls, dense: np.ndarray, sparse: sp.csr_array, samples: list[np.ndarray]) -> Self:
        """Estimate the projection from `samples`, which has an array of node indices for each node type."""
        nodes, sizes = np.concatenate(samples), [len(sample) for sample in samples]
        document_counts = np.bincount(sparse.indices, minlength=sparse.shape[1])
        idf = (np.log((1 + sparse.shape[0]) / (1 + document_counts)) + 1).astype(np.float32)
        tfidf, dense = compute_tfidf(sparse[nodes], idf), dense[nodes]
        transposed = sp.csr_array(tfidf.T)
        sparse_axes = _find_principal_axes(
            partial(multiply_dense, tfidf), partial(multiply_dense, transposed), len(idf)
        )
        dense_axes = _find_principal_axes(dense.__matmul__, dense.T.__matmul__, dense.shape[1])

        # Both projections are scaled to unit total variance, so that they have equal weight.
        projections = [multiply_dense(tfidf, sparse_axes), dense @ dense_axes]
        stds = [np.float32(np.sqrt(block.var(axis=0, dtype=np.float64).sum()) or 1) for block in projections]
        vectors = np.hstack([block / std for block, std in zip(projections, stds, strict=True)])
        type_vectors = np.split(vectors, np.cumsum(sizes)[:-1])
        means = np.array(
            [block.sum(axis=0, dtype=np.float64) / max(len(block), 1) for block in type_vectors], np.float32
        )
        mean_squared_norm = float(compute_squared_norms(vectors - means.repeat(sizes, axis=0)).mean())
        return cls(
            idf=idf,
            mean_tfidf=(transposed.sum(axis=1, dtype=np.float64) / len(nodes)).astype(np.float32),
            sparse_axes=sparse_axes / stds[0],
            dense_axes=dense_axes / stds[1],
            type_means=means,
            norm_regulariser=_NORM_REGULARISATION * mean_squared_norm + 1e-6,
        )

    def embed_nodes(self, dense: np.ndarray, tfidf: sp.csr_array, node_types: np.ndarray) -> np.ndarray:
        """Return the (nodes, dimension) float32 embeddings, whose norms are just below 1."""
        embeddings = np.empty((len(dense), self.type_means.shape[1]), np.float32)
        embeddings[:, : self.sparse_axes.shape[1]] = multiply_dense(tfidf, self.sparse_axes)

        def embed_block(start: int, stop: int) -> None:
            block = embeddings[start:stop]
            block[:, self.sparse_axes.shape[1] :] = dense[start:stop] @ self.dense_axes
            block -= self.type_means[node_types[start:stop]]
            block /= np.sqrt(compute_squared_norms(block) + self.norm_regulariser)[:, None]

        map_blocks(embed_block, len(embeddings), ROWS_PER_BLOCK)
        return embeddings


def compute_tfidf(sparse: sp.csr_array, idf: np.ndarray) -> sp.csr_array:
    """Return rows of unit norm. The term frequency is binary, so counts, frequencies and weights give the same rows."""
    values = np.sign(sparse.data) * idf[sparse.indices]
    values /= repeat_per_entry(sparse, np.sqrt(sum_rows(sparse, values * values)) + np.float32(1e-9))
    return sp.csr_array((values, sparse.indices, sparse.indptr), sparse.shape)


def _find_principal_axes(multiply: Callable, multiply_transposed: Callable, column_count: int) -> np.ndarray:
    """Approximate the leading principal axes of a matrix ``A`` by subspace iteration (Halko et al. 2011).

    ``multiply(x)`` is ``A @ x``, and ``multiply_transposed(x)`` is ``A.T @ x``. Returns an orthonormal float32 basis of
    shape (column_count, at most MAX_DIMENSION).
    """
    if column_count <= MAX_DIMENSION:
        return np.eye(column_count, dtype=np.float32)
    axes = np.random.default_rng(0).random((column_count, MAX_DIMENSION), np.float32) - np.float32(0.5)
    for _ in range(_POWER_ITERATIONS):
        projected = multiply(axes)
        axes = multiply_transposed(projected - projected.mean(axis=0))
        eigenvalues, eigenvectors = np.linalg.eigh((axes.T @ axes).astype(np.float64))
        is_non_zero = eigenvalues > 1e-6 * eigenvalues[-1] + 1e-12
        axes = axes @ (eigenvectors[:, is_non_zero] / np.sqrt(eigenvalues[is_non_zero])).astype(np.float32)
        if not is_non_zero.any():
            break
    return axes
