"""Differentiable matrix operations whose memory is linear in the number of stored entries."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from oddgraph.features.subgraphs import Matrix, replace_values

_VALUES_PER_BLOCK = {"cpu": 2**19, "cuda": 2**26}  # fits in a CPU core's cache; saturates a GPU
_MIN_ROWS_PER_BLOCK = 128


class SparseMatrix:
    """A constant float32 CSR matrix on a device. Like a dense tensor it supports ``@``, ``.T`` and row slices.

    `matrix` is the SciPy array, and `indptr`, `indices` and `values` are its arrays as tensors on `device`.
    """

    def __init__(self, matrix: sp.sparray, device: torch.device, *, is_symmetric: bool = False) -> None:
        self.matrix, self.device, self.is_symmetric = sp.csr_array(matrix), device, is_symmetric
        self.shape = self.matrix.shape
        self.indptr, self.indices, self.values = (
            torch.tensor(array, device=device) for array in (self.matrix.indptr, self.matrix.indices, self.matrix.data)
        )

    @property
    def T(self) -> SparseMatrix:
        # Caching `self` would create a reference cycle, which delays freeing the tensors.
        return self if self.is_symmetric else self._transpose

    @cached_property
    def _transpose(self) -> SparseMatrix:
        return SparseMatrix(self.matrix.T, self.device)

    @cached_property
    def row_indices(self) -> Tensor:
        """(nnz,) the row index of each stored entry."""
        return torch.repeat_interleave(self.indptr.diff())

    @cached_property
    def reverse_edge_indices(self) -> Tensor:
        """(nnz,) for each entry (u, v) of a symmetric matrix, the index of the entry (v, u)."""
        entry_indices = replace_values(self.matrix, np.arange(self.matrix.nnz))
        return torch.tensor(entry_indices.tocsc().data, device=self.device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _SparseDenseProduct.apply(self, dense)

    def __getitem__(self, rows: slice) -> Tensor:
        """Return `rows`, a slice with an explicit start and stop, as a dense tensor."""
        entries = slice(*self.matrix.indptr[[rows.start, rows.stop]].tolist())
        block = self.values.new_zeros(rows.stop - rows.start, self.shape[1])
        block[self.row_indices[entries] - rows.start, self.indices[entries]] = self.values[entries]
        return block

    def compute_entry_dots(self, left: Tensor, right: Tensor) -> Tensor:
        """Return ``left[u] @ right[v]`` for each stored entry (u, v), without an (nnz, dimension) intermediate."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            pattern = torch.sparse_csr_tensor(self.indptr, self.indices, self.values, self.shape)
            return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()


class _SparseDenseProduct(torch.autograd.Function):
    """``matrix @ dense``, computed as a weighted `embedding_bag`, with a backward pass that uses the cached transpose.

    torch's own gradients of `embedding_bag` and of CSR products sort the entries on every call, which makes an epoch on
    a CPU up to six times slower.
    """

    @staticmethod
    def forward(context: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        context.matrix = matrix
        return embedding_bag(
            matrix.indices,
            dense.detach().contiguous(),
            matrix.indptr[:-1],
            mode="sum",
            per_sample_weights=matrix.values,
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix.T @ gradient


def copy_to_device(matrix: Matrix, device: torch.device) -> Tensor | SparseMatrix:
    return SparseMatrix(matrix, device) if sp.issparse(matrix) else torch.tensor(matrix, device=device)


def split_rows(row_count: int, column_count: int, device: torch.device) -> list[slice]:
    """Return consecutive row slices that split a matrix of this shape into blocks of about `_VALUES_PER_BLOCK`."""
    block_size = max(_VALUES_PER_BLOCK[device.type] // max(column_count, 1), _MIN_ROWS_PER_BLOCK)
    return [slice(start, min(start + block_size, row_count)) for start in range(0, row_count, block_size)]


def sum_row_blocks(
    compute_term: Callable[..., Tensor], column_count: int, row_tensors: Sequence[Tensor], shared: Sequence[Tensor]
) -> Tensor:
    """Return the differentiable sum of a scalar term over blocks of rows, with only one block in memory at a time.

    Each block's gradient is taken immediately. `torch.utils.checkpoint` is no substitute: the graph nodes that it keeps
    between blocks fragment the heap, so that resident memory grows with ``row count * column_count``.

    Args:
        compute_term: Takes a row slice, and those rows of each of `row_tensors`.
        column_count: The number of values that `compute_term` allocates per row.
        row_tensors: Tensors with equal row counts that require gradients.
        shared: All other tensors that `compute_term` reads and that require gradients.
    """
    row_gradients, shared_gradients = (
        [torch.zeros_like(tensor) for tensor in group] for group in (row_tensors, shared)
    )
    total = row_tensors[0].new_zeros((), dtype=torch.float64)
    for rows in split_rows(len(row_tensors[0]), column_count, total.device):
        blocks = [tensor[rows] for tensor in row_tensors]
        term = compute_term(rows, *blocks)
        total += term.detach()
        accumulators = [gradient[rows] for gradient in row_gradients] + shared_gradients
        for accumulator, gradient in zip(accumulators, torch.autograd.grad(term, [*blocks, *shared]), strict=True):
            accumulator.add_(gradient)
    # A linear surrogate passes the accumulated gradients to autograd, and adds zero to the value.
    pairs = zip([*row_tensors, *shared], row_gradients + shared_gradients, strict=True)
    surrogate: Tensor = sum(tensor.flatten() @ gradient.flatten() for tensor, gradient in pairs)
    return total.float() + (surrogate - surrogate.detach())
