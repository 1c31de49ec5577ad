"""The objective (equation 15), without an n x n or n x d matrix in memory.

The paper's structure loss equals ``sum(reconstruction ** 2) + sum over edges of (1 - 2 * reconstruction)``. The second
sum is exact, and a sample of columns gives an unbiased estimate of the first. For an inner product both are exact.

The adapted form instead classifies sampled edges against negative samples with the same degree distribution.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss, softplus

from oddgraph.detectors.egae.inputs import ModelInputs
from oddgraph.detectors.egae.network import AdjacencyFactors, AttributeDecoder, Autoencoder, StructureDecoder
from oddgraph.detectors.egae.settings import Settings
from oddgraph.detectors.neural.operators import SparseMatrix, sum_row_blocks

_SAMPLED_COLUMN_COUNT = 128
_SAMPLED_EDGE_COUNT = 4096
_NEGATIVE_SAMPLE_COUNT = 64
_WEIGHT_DECAY = 2.0  # prevents the structure decoder from memorising the edges of a small graph
_MIN_SQUARED_ERROR = 1e-12  # a square root has no gradient at zero


def compute_loss(network: Autoencoder, inputs: ModelInputs, settings: Settings, rng: np.random.Generator) -> Tensor:
    """Return the loss of one epoch. `rng` samples its edges or columns."""
    embeddings, is_dominant = network.encoder(inputs), settings.form == "dominant"
    node_count, column_count = inputs.enhanced_attributes.shape
    attribute_loss = _compute_attribute_loss(network.attribute_decoder, embeddings, inputs, is_squared=not is_dominant)
    if settings.form == "adapted":
        attribute_loss = attribute_loss / (node_count * column_count)
        structure_loss = _compute_edge_loss(network.structure_decoder, embeddings, inputs, rng)
    elif settings.structure_learning:
        factors = network.structure_decoder(embeddings, inputs)
        columns = rng.choice(node_count, min(_SAMPLED_COLUMN_COUNT, node_count), replace=False)
        structure_loss = estimate_structure_loss(factors, inputs.adjacency, torch.tensor(columns).to(embeddings.device))
    else:
        errors = compute_inner_product_errors(network.structure_decoder(embeddings, inputs).left, inputs.adjacency)
        structure_loss = (errors.clamp(min=_MIN_SQUARED_ERROR).sqrt() if is_dominant else errors).sum()
    return (1 - settings.alpha) * structure_loss + settings.alpha * attribute_loss


def estimate_structure_loss(factors: AdjacencyFactors, adjacency: SparseMatrix, columns: Tensor) -> Tensor:
    """Estimate the squared distance between `adjacency` and equation 14 from the distinct node indices `columns`."""
    sample = factors[columns]

    def sum_squares(rows: slice, left: Tensor, right: Tensor) -> Tensor:
        return AdjacencyFactors(left, right, apply_sigmoid=True).reconstruct_block(sample).square().sum()

    square_sum = sum_row_blocks(sum_squares, len(columns), [factors.left, factors.right], [sample.left, sample.right])
    return square_sum * (len(factors.left) / len(columns)) + (1 - 2 * factors.reconstruct_edges(adjacency)).sum()


def compute_inner_product_errors(factor: Tensor, adjacency: SparseMatrix) -> Tensor:
    """Return each row's squared distance between `adjacency` and ``factor @ factor.T``."""
    return ((factor @ (factor.T @ factor) - 2 * (adjacency @ factor)) * factor).sum(dim=1) + adjacency.indptr.diff()


def _compute_attribute_loss(
    decoder: AttributeDecoder, embeddings: Tensor, inputs: ModelInputs, *, is_squared: bool
) -> Tensor:
    """Return the sum over nodes of the Euclidean reconstruction error, or of its square if `is_squared`."""

    def sum_errors(rows: slice, factor: Tensor) -> Tensor:
        reconstruction, target = decoder.output(factor), inputs.enhanced_attributes[rows]
        if is_squared:
            return mse_loss(reconstruction, target, reduction="sum")
        return (reconstruction - target).norm(dim=1).sum()

    column_count = inputs.enhanced_attributes.shape[1]
    return sum_row_blocks(sum_errors, column_count, [decoder(embeddings, inputs)], list(decoder.output.parameters()))


def _compute_edge_loss(
    decoder: StructureDecoder, embeddings: Tensor, inputs: ModelInputs, rng: np.random.Generator
) -> Tensor:
    """Return the cross-entropy of sampled edges. Negative samples pair their sources with other edges' targets."""
    adjacency, entry_count = inputs.adjacency, len(inputs.adjacency.indices)
    if not entry_count:
        return embeddings.new_zeros(())
    sample_size = _SAMPLED_EDGE_COUNT + _NEGATIVE_SAMPLE_COUNT
    entries = torch.tensor(rng.integers(entry_count, size=sample_size), device=adjacency.device)
    nodes = torch.cat([adjacency.row_indices[entries[:_SAMPLED_EDGE_COUNT]], adjacency.indices[entries]])
    factors = decoder(embeddings, inputs, nodes)
    sources = factors.left[:_SAMPLED_EDGE_COUNT]
    targets, negative_targets = factors.right[_SAMPLED_EDGE_COUNT:].split(_SAMPLED_EDGE_COUNT)
    positive_logits = (sources * targets).sum(dim=1) + decoder.bias
    negative_logits = sources @ negative_targets.T + decoder.bias
    penalty = _WEIGHT_DECAY * sum(layer.weight.square().sum() for layer in decoder.layers) / entry_count
    return softplus(-positive_logits).mean() + softplus(negative_logits).mean() + penalty
