"""The encoder and the two decoders (equations 6-14).

Neither decoder returns its full reconstruction. Each returns factors with one row per node, from which the losses and
the scores reconstruct one block of rows at a time. Parameter names are keys of model files: renaming a submodule needs
a migration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from oddgraph.detectors.egae.inputs import AttributeSchema, ModelInputs, SimilarityMatrix
from oddgraph.detectors.egae.settings import Settings
from oddgraph.detectors.neural.operators import SparseMatrix


class GraphConvolution(nn.Module):
    """``activation(propagation_matrix @ inputs @ weight + bias)``. Without a propagation matrix, a dense layer."""

    def __init__(
        self, input_size: int, output_size: int, *, activation: type[nn.Module], generator: torch.Generator
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(input_size, output_size), generator=generator))
        self.bias = nn.Parameter(torch.zeros(output_size))
        self.activation = activation()

    def forward(
        self, inputs: Tensor | SparseMatrix, propagation_matrix: SparseMatrix | SimilarityMatrix | None = None
    ) -> Tensor:
        values = inputs @ self.weight
        if propagation_matrix is not None:
            values = propagation_matrix @ values
        return self.activation(values.add_(self.bias))


LayerFactory = Callable[..., GraphConvolution]  # the constructor, with the generator and a default activation bound


@dataclass(frozen=True, eq=False)
class AdjacencyFactors:
    """The reconstructed adjacency: equations 13 and 14 if `apply_sigmoid`, else the symmetric ``left @ right.T``."""

    left: Tensor  # (node count, factor size) float32
    right: Tensor  # the same shape
    apply_sigmoid: bool

    def __getitem__(self, nodes: Tensor | np.ndarray | slice) -> AdjacencyFactors:
        return AdjacencyFactors(self.left[nodes], self.right[nodes], self.apply_sigmoid)

    def reconstruct_block(self, columns: AdjacencyFactors) -> Tensor:
        """Return the dense block whose rows are these nodes, and whose columns are the nodes of `columns`."""
        dots = self.left @ columns.right.T
        return (dots.sigmoid_() + (self.right @ columns.left.T).sigmoid_()) / 2 if self.apply_sigmoid else dots

    def reconstruct_edges(self, adjacency: SparseMatrix) -> Tensor:
        """Return the reconstruction at each stored entry of `adjacency`."""
        dots = adjacency.compute_entry_dots(self.left, self.right)
        if not self.apply_sigmoid:
            return dots
        directed_values = dots.sigmoid()
        return (directed_values + directed_values[adjacency.reverse_edge_indices]) / 2


class Encoder(nn.Module):
    """Two graph convolutions over the adjacency (equation 6), two over the similarities (7), and their fusion (9)."""

    def __init__(self, settings: Settings, input_size: int, make_layer: LayerFactory) -> None:
        super().__init__()
        dimension, branch_count = settings.dimension, 2 if settings.similarity_view else 1
        self.branches = nn.ModuleList(
            nn.ModuleList([make_layer(input_size, dimension), make_layer(dimension, dimension)])
            for _ in range(branch_count)
        )
        has_fusion = settings.similarity_view or settings.form != "dominant"
        self.fusion = make_layer(branch_count * dimension, dimension) if has_fusion else nn.Identity()

    def forward(self, inputs: ModelInputs) -> Tensor:
        """Return the (node count, dimension) embeddings."""
        branches = zip(self.branches, (inputs.normalised_adjacency, inputs.similarity), strict=False)
        outputs = [second(first(inputs.enhanced_attributes, matrix), matrix) for (first, second), matrix in branches]
        return self.fusion(torch.cat(outputs, dim=1))


class AttributeDecoder(nn.Module):
    """Two graph convolutions (equation 10). `forward` omits the dense part of the second, which `output` applies."""

    def __init__(self, hidden: GraphConvolution, output: GraphConvolution) -> None:
        super().__init__()
        self.hidden, self.output = hidden, output

    def forward(self, embeddings: Tensor, inputs: ModelInputs) -> Tensor:
        """Return a (node count, dimension) factor. ``output(factor[rows])`` reconstructs the attributes of `rows`."""
        return inputs.normalised_adjacency @ self.hidden(embeddings, inputs.normalised_adjacency)


class StructureDecoder(nn.Module):
    """Equations 11 and 12 or, without `structure_learning`, a graph convolution and an inner product.

    In the adapted form, the reconstruction plus `bias` is the log odds of an edge. Its layers read the attributes of
    the two endpoints, because embeddings already encode the edges and would make every clique look probable.
    """

    def __init__(self, settings: Settings, column_count: int, make_layer: LayerFactory) -> None:
        super().__init__()
        dimension, is_adapted = settings.dimension, settings.form == "adapted"
        if not settings.structure_learning:
            layers = [make_layer(dimension, dimension)]
        else:
            input_size, activation = (column_count, nn.Identity) if is_adapted else (dimension, nn.ReLU)
            layers = [make_layer(input_size, dimension, activation=activation) for _ in range(2)]
        self.layers = nn.ModuleList(layers)
        self.bias = nn.Parameter(torch.zeros(())) if is_adapted else 0

    def forward(self, embeddings: Tensor, inputs: ModelInputs, nodes: Tensor | None = None) -> AdjacencyFactors:
        """Return the factors of the node indices `nodes`, or of all nodes."""
        if len(self.layers) == 1:
            factor = _select_rows(self.layers[0](embeddings, inputs.normalised_adjacency), nodes)
            return AdjacencyFactors(factor, factor, apply_sigmoid=False)
        layer_input = _select_rows(embeddings if inputs.attributes is None else inputs.attributes, nodes)
        left, right = (layer(layer_input) for layer in self.layers)
        if inputs.attributes is None:
            return AdjacencyFactors(left, right, apply_sigmoid=True)
        # The product of these factors is the mean of left @ right.T and its transpose, over sqrt(dimension).
        scaled = torch.cat([left, right], dim=1) / (2 * left.shape[1] ** 0.5)
        return AdjacencyFactors(scaled, torch.cat([right, left], dim=1), apply_sigmoid=False)


class Autoencoder(nn.Module):
    """The network that `settings` describes. Its initial weights depend on the seed and the order of construction."""

    def __init__(self, settings: Settings, schema: AttributeSchema) -> None:
        super().__init__()
        dimension, is_dominant = settings.dimension, settings.form == "dominant"
        enhanced_size = schema.column_count * (2 if settings.enhancement == "concatenated" else 1)
        activation = nn.ReLU if is_dominant else nn.PReLU  # equation 8
        # A ReLU cannot reconstruct a negative value.
        has_linear_output = settings.form == "adapted" or (is_dominant and schema.has_negative_values)
        generator = torch.Generator().manual_seed(int(settings.seed))
        make_layer = partial(GraphConvolution, activation=activation, generator=generator)

        self.encoder = Encoder(settings, enhanced_size, make_layer)
        self.attribute_decoder = AttributeDecoder(
            make_layer(dimension, dimension),
            make_layer(dimension, enhanced_size, activation=nn.Identity if has_linear_output else activation),
        )
        self.structure_decoder = StructureDecoder(settings, schema.column_count, make_layer)


def _select_rows(matrix: Tensor, row_indices: Tensor | None) -> Tensor:
    return matrix if row_indices is None else matrix.index_select(0, row_indices)
