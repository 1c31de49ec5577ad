"""Builds the network's inputs on a device: the subgraph preprocessing stage (equations 1-4)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from oddgraph._core import format_option, model_record
from oddgraph._core.resources import require_memory
from oddgraph.detectors.egae.compression import FeatureCompressor
from oddgraph.detectors.egae.settings import Settings
from oddgraph.detectors.neural.operators import SparseMatrix, copy_to_device
from oddgraph.features.encoder import NodeFeatures
from oddgraph.features.subgraphs import Matrix, compute_row_norms, divide_rows, pool_subgraphs

_BYTES_PER_VALUE = 4.0
_ACTIVATION_COPY_COUNT = 24  # an epoch holds about this many arrays of the size of the embeddings, and of the weights
_ATTRIBUTE_COPY_COUNT = 10


@model_record("column_count", "has_negative_values")
@dataclass(frozen=True)
class AttributeSchema:
    """The properties of the attribute matrix X, before enhancement, that determine the network's architecture."""

    column_count: int
    has_negative_values: bool


@dataclass(frozen=True, eq=False)
class SimilarityMatrix:
    """The node-subgraph similarity matrix of equation 4, stored as two (node count, column count) factors."""

    node_factor: Tensor | SparseMatrix
    subgraph_factor: Tensor | SparseMatrix

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.node_factor @ (self.subgraph_factor.T @ dense)


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """One graph of n nodes and d attribute columns. Matrices are float32, and on the network's device."""

    schema: AttributeSchema
    adjacency: SparseMatrix  # (n, n): symmetric, binary, without self-loops
    normalised_adjacency: SparseMatrix  # (n, n): D^-1/2 (A + I) D^-1/2, as in a GCN
    similarity: SimilarityMatrix | None  # (n, n); None without `similarity_view`
    enhanced_attributes: Tensor | SparseMatrix  # (n, d) by equation 1, or (n, 2d) by equation 2
    attributes: Tensor | None  # (n, d): the adapted form's input for edge prediction; None in the other forms
    compressed_error_scales: np.ndarray | None  # (n,) float64 factors for the errors of compressed columns, if any

    @classmethod
    def build_inputs(
        cls,
        adjacency: sp.csr_array,
        features: NodeFeatures,
        compressor: FeatureCompressor | None,
        settings: Settings,
        device: torch.device,
    ) -> Self:
        """Preprocess a graph. Raises `InsufficientMemoryError` if the network would not fit in memory."""
        attributes = _build_attribute_matrix(features, compressor)
        _require_training_memory(attributes, settings.dimension, device)
        enhanced, similarity = attributes, None
        if settings.enhancement != "none" or settings.similarity_view:
            pooled = pool_subgraphs(adjacency, attributes, settings.hops, settings.pooling)
        if settings.enhancement == "centralised":
            enhanced = pooled - attributes
        elif settings.enhancement == "concatenated":
            enhanced = (sp.hstack if sp.issparse(attributes) else np.hstack)([attributes, pooled - attributes])
        if settings.similarity_view:
            similarity = _build_similarity_matrix(attributes, pooled, device)
        return cls(
            schema=AttributeSchema(attributes.shape[1], bool(attributes.min() < 0)),
            adjacency=SparseMatrix(adjacency, device, is_symmetric=True),
            normalised_adjacency=SparseMatrix(_normalise_adjacency(adjacency), device, is_symmetric=True),
            similarity=similarity,
            enhanced_attributes=copy_to_device(enhanced, device),
            attributes=torch.tensor(attributes, device=device) if settings.form == "adapted" else None,
            compressed_error_scales=compressor.compute_error_scales(features.sparse_features) if compressor else None,
        )


def _build_attribute_matrix(features: NodeFeatures, compressor: FeatureCompressor | None) -> Matrix:
    """Return X: the dense features, then the sparse or compressed ones. Without features, X is one column of zeros."""
    if compressor is not None:
        return np.hstack([features.dense_features, compressor.transform(features.sparse_features)], dtype=np.float32)
    matrix = features.to_matrix()
    return matrix if matrix.shape[1] else np.zeros((matrix.shape[0], 1), np.float32)


def _require_training_memory(attributes: Matrix, dimension: int, device: torch.device) -> None:
    embedding_size = attributes.shape[0] * dimension if device.type == "cpu" else 0
    weight_size = (attributes.shape[1] + dimension) * dimension
    value_count = _ACTIVATION_COPY_COUNT * (embedding_size + weight_size) + _ATTRIBUTE_COPY_COUNT * attributes.size
    hint = f"Lower {format_option('dimension')}, or use the default detector."
    require_memory(_BYTES_PER_VALUE * value_count, "The autoencoder", hint)


def _normalise_adjacency(adjacency: sp.csr_array) -> sp.csr_array:
    scale = sp.diags_array((np.diff(adjacency.indptr) + np.float32(1)) ** -0.5, dtype=np.float32)
    return scale @ adjacency @ scale + scale @ scale


def _build_similarity_matrix(attributes: Matrix, pooled: Matrix, device: torch.device) -> SimilarityMatrix:
    """Return the cosine similarities, row-normalised so that activations do not grow with the node count.

    For non-negative `attributes` each row sums to 1. Otherwise its absolute values sum to at most 1.
    """
    node_factor, subgraph_factor = (divide_rows(matrix, compute_row_norms(matrix)) for matrix in (attributes, pooled))
    node_factor = divide_rows(node_factor, abs(node_factor) @ abs(subgraph_factor).sum(axis=0, dtype=np.float64))
    return SimilarityMatrix(copy_to_device(node_factor, device), copy_to_device(subgraph_factor, device))
