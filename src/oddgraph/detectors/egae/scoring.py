"""Computes each node's attribute error and structure error with a trained network (equation 16).

The adapted form measures the structure error over a node's subgraph as well as over its own row. One improbable edge is
common, but improbable edges that form triangles with one another are not: see `_compute_triangle_surprisal`.
"""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import expit, log_expit
from torch import Tensor

from oddgraph._core.sparse import repeat_per_entry
from oddgraph.detectors.egae.compression import COMPONENT_COUNT
from oddgraph.detectors.egae.inputs import ModelInputs
from oddgraph.detectors.egae.network import AttributeDecoder, Autoencoder
from oddgraph.detectors.egae.selection import compute_row_errors, count_missed_edges
from oddgraph.detectors.egae.settings import Settings
from oddgraph.detectors.egae.standardisation import ReconstructionErrors
from oddgraph.detectors.neural.operators import split_rows
from oddgraph.features.subgraphs import replace_values, sum_over_triangles

_TOP_COLUMN_COUNT = 5


@torch.no_grad()
def compute_errors(network: Autoencoder, inputs: ModelInputs, settings: Settings) -> ReconstructionErrors:
    """Return the errors of the graph in `inputs`, as NumPy arrays."""
    embeddings, adjacency, is_adapted = network.encoder(inputs), inputs.adjacency, settings.form == "adapted"
    squared_errors, top_columns, top_column_shares = _compute_attribute_errors(
        network.attribute_decoder, embeddings, inputs, settings
    )
    factors = network.structure_decoder(embeddings, inputs)
    edge_values = (factors.reconstruct_edges(adjacency) + network.structure_decoder.bias).cpu().numpy()
    triangle_surprisal = None
    if settings.neighbourhood_selection:
        structure_errors = 2 * count_missed_edges(factors, adjacency, settings.seed)
    elif is_adapted:
        degree = np.diff(adjacency.matrix.indptr)
        log_odds_against = replace_values(adjacency.matrix, -edge_values)
        structure_errors = log_odds_against.sum(axis=1, dtype=np.float64) / np.maximum(degree, 1)
        triangle_surprisal = _compute_triangle_surprisal(adjacency.matrix, edge_values)
    else:
        exponent = 0.5 if settings.form == "dominant" else 1
        structure_errors = compute_row_errors(factors, adjacency, settings.seed) ** exponent
    return ReconstructionErrors(
        attributes=squared_errors if settings.form == "paper" else np.sqrt(squared_errors),
        structure=structure_errors,
        top_columns=top_columns,
        top_column_shares=top_column_shares,
        edge_reconstruction=expit(edge_values) if is_adapted else edge_values,
        triangle_surprisal=triangle_surprisal,
        embeddings=embeddings.cpu().numpy(),
    )


def _compute_triangle_surprisal(adjacency: sp.csr_array, log_odds: np.ndarray) -> np.ndarray:
    """Return a weight for each entry of `adjacency`, which is large inside a dense group of improbable edges.

    `log_odds` is the decoder's float32 output for each entry, relative to a random graph with the same degrees. An
    edge's initial weight is the decoder's probability that it is a negative sample, times its surprisal given the
    endpoints' degrees as well. The weight then becomes the sum, over the edge's triangles, of the product of their
    three weights. A second iteration favours edges whose adjacent edges are in many triangles themselves. Weights are
    discounted by degree before each iteration, because hubs form triangles by chance.
    """
    degree = np.diff(adjacency.indptr).astype(np.float32)
    degree_products = repeat_per_entry(adjacency, degree) * degree[adjacency.indices]
    surprisal = -log_expit(log_odds + np.log(degree_products / adjacency.nnz))
    weights = expit(-log_odds) * surprisal / degree_products**0.25
    weights = np.sqrt(weights * sum_over_triangles(adjacency, weights, weights) / degree_products**0.25)
    return weights * sum_over_triangles(adjacency, weights, weights)


def _compute_attribute_errors(
    decoder: AttributeDecoder, embeddings: Tensor, inputs: ModelInputs, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's squared error, its columns of largest error, and their shares of that error.

    The compressed columns count as one column.
    """
    factor = decoder(embeddings, inputs)
    column_count = inputs.schema.column_count - (0 if inputs.compressed_error_scales is None else COMPONENT_COUNT - 1)
    # The outputs are preallocated, because small results that outlive each block's temporaries fragment the heap.
    totals = factor.new_empty(len(factor), dtype=torch.float64)
    top_squares = factor.new_empty(len(factor), min(_TOP_COLUMN_COUNT, column_count))
    top_columns = torch.empty_like(top_squares, dtype=torch.int32)
    for rows in split_rows(len(factor), inputs.enhanced_attributes.shape[1], factor.device):
        squares = (decoder.output(factor[rows]) - inputs.enhanced_attributes[rows]).square_()
        if settings.enhancement == "concatenated":
            # The centralised half grows with a node's triangle count, so the adapted form does not score it.
            original_half, centralised_half = squares.chunk(2, dim=1)
            squares = original_half if settings.form == "adapted" else original_half + centralised_half
        if inputs.compressed_error_scales is not None:
            scales = squares.new_tensor(inputs.compressed_error_scales[rows])
            compressed_squares = squares[:, -COMPONENT_COUNT:].sum(dim=1) * scales**2
            squares = torch.column_stack([squares[:, :-COMPONENT_COUNT], compressed_squares])
        totals[rows] = squares.sum(dim=1, dtype=torch.float64)
        top_squares[rows], top_columns[rows] = squares.topk(top_squares.shape[1])
    top_shares = (top_squares / totals[:, None]).nan_to_num_().float()
    return totals.cpu().numpy(), top_columns.cpu().numpy(), top_shares.cpu().numpy()
