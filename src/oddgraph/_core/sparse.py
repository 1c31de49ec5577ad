"""Multithreaded products of CSR matrices, which are nearly all of the default detector's work.

`multiply_dense` is a sparse matrix times a dense one (SpMM). `compute_sparse_dots` and `compute_dense_dots` give one
dot product for each stored entry of a matrix of pairs (SDDMM), and never form the whole product. Over adjacency rows
that counts common neighbours, and over attribute rows it measures similarity. All values are float32.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit_fastmath
from oddgraph._core.resources import map_blocks

_ENTRIES_PER_BLOCK = 1 << 16
_MAX_BLOCKS = 64

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # uint32 offsets, uint32 columns and float32 values


def multiply_dense(matrix: sp.csr_array, dense: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
    """Return ``matrix @ dense`` in float32, with each row of the result times its `scale`."""
    rows, dense = get_csr_arrays(matrix), np.ascontiguousarray(dense, np.float32)
    factors = np.ones(matrix.shape[0], np.float32) if scale is None else scale.astype(np.float32)
    out = np.zeros((matrix.shape[0], dense.shape[1]), np.float32)
    map_blocks(lambda start, stop: _multiply_rows(rows, dense, factors, out, start, stop), *plan_row_blocks(matrix))
    return out


def compute_sparse_dots(pairs: sp.csr_array, left: sp.csr_array, right: sp.csr_array | None = None) -> np.ndarray:
    """Return ``left[i] . right[j]`` for each stored entry (i, j) of `pairs`.

    Without `right`, both sides are `left`, and `pairs` must be symmetric with sorted columns. Each product then costs
    only the shorter of its two rows.
    """
    matrices = get_csr_arrays(pairs), get_csr_arrays(left), get_csr_arrays(left if right is None else right)
    out = np.zeros(pairs.nnz, np.float32)

    def compute_block(start: int, stop: int) -> None:
        _fill_sparse_dots(*matrices, right is None, np.zeros(left.shape[1], np.float32), out, start, stop)

    map_blocks(compute_block, *plan_row_blocks(pairs))
    return out


def compute_dense_dots(pairs: sp.csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left[i] . right[j]`` for each stored entry (i, j) of `pairs`."""
    rows, out = get_csr_arrays(pairs), np.zeros(pairs.nnz, np.float32)
    map_blocks(lambda start, stop: _fill_dense_dots(rows, left, right, out, start, stop), *plan_row_blocks(pairs))
    return out


def sum_rows(matrix: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """Return the row sums of `values`, which holds one value for each stored entry of `matrix`."""
    sums, is_nonempty = np.zeros(matrix.shape[0], values.dtype), np.diff(matrix.indptr) > 0
    sums[is_nonempty] = np.add.reduceat(values, matrix.indptr[:-1][is_nonempty], dtype=values.dtype)
    return sums


def repeat_per_entry(matrix: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """Repeat each of `values`, one for each row of `matrix`, for each stored entry of its row."""
    return np.repeat(values, np.diff(matrix.indptr))


def filter_entries(matrix: sp.csr_array, mask: np.ndarray) -> sp.csr_array:
    """Return `matrix` with only the stored entries where the Boolean `mask` is true, in their order."""
    offsets = np.zeros_like(matrix.indptr)
    np.cumsum(sum_rows(matrix, mask.astype(offsets.dtype)), out=offsets[1:])
    return sp.csr_array((matrix.data[mask], matrix.indices[mask], offsets), matrix.shape)


def plan_row_blocks(matrix: sp.csr_array) -> tuple[int, int]:
    """Return the row count of `matrix` and a block size in rows, as arguments for `map_blocks`."""
    count = min(1 + matrix.nnz // _ENTRIES_PER_BLOCK, _MAX_BLOCKS)
    return matrix.shape[0], max(-(-matrix.shape[0] // count), 1)


def get_csr_arrays(matrix: sp.csr_array) -> CsrArrays:
    """Return the arrays of `matrix` for a kernel. With unsigned indices, numba omits its negative-index check."""
    offsets, columns = (
        indices.astype(np.int32, copy=False).view(np.uint32) for indices in (matrix.indptr, matrix.indices)
    )
    return offsets, columns, matrix.data.astype(np.float32, copy=False)


@jit_fastmath
def _multiply_rows(
    rows: CsrArrays, dense: np.ndarray, scale: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Add rows [start, stop) of ``scale[:, None] * (rows @ dense)`` to `out`. Both are C-contiguous and 2-D."""
    offsets, columns, values = rows
    for row in range(start, stop):
        for entry in range(offsets[row], offsets[row + 1]):
            column, weight = columns[entry], values[entry] * scale[row]
            for axis in range(dense.shape[1]):
                out[row, axis] += weight * dense[column, axis]


@jit_fastmath
def _fill_dense_dots(
    pairs: CsrArrays, left: np.ndarray, right: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Fill `out`, (pairs.nnz,), for rows [start, stop) of `pairs`. `left` and `right` are 2-D, of equal width."""
    offsets, pair_columns, _ = pairs
    for row in range(start, stop):
        for entry in range(offsets[row], offsets[row + 1]):
            right_row, total = pair_columns[entry], np.float32(0)
            for axis in range(left.shape[1]):
                total += left[row, axis] * right[right_row, axis]
            out[entry] = total


@jit_fastmath
def _fill_sparse_dots(
    pairs: CsrArrays,
    left: CsrArrays,
    right: CsrArrays,
    is_symmetric: bool,
    dense_row: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill `out`, (pairs.nnz,) zeros, for rows [start, stop) of `pairs`.

    `dense_row`, (column count of `left`,), holds the current row of `left`, and is all zeros on entry and on exit. If
    `is_symmetric`, each product is computed once, by iterating over the shorter row, and stored in both entries.
    """
    offsets, pair_columns, _ = pairs
    left_offsets, left_columns, left_values = left
    right_offsets, right_columns, right_values = right
    for row in range(start, stop):
        left_start, left_stop = left_offsets[row], left_offsets[row + 1]
        for index in range(left_start, left_stop):
            dense_row[left_columns[index]] = left_values[index]
        for entry in range(offsets[row], offsets[row + 1]):
            right_row = pair_columns[entry]
            right_start, right_stop = right_offsets[right_row], right_offsets[right_row + 1]
            if is_symmetric and (
                right_stop - right_start > left_stop - left_start
                or (right_stop - right_start == left_stop - left_start and right_row > row)
            ):
                continue  # the pass over the other row fills both entries
            total = np.float32(0)
            for index in range(right_start, right_stop):
                total += dense_row[right_columns[index]] * right_values[index]
            out[entry] = total
            if is_symmetric and total != 0:
                # numba would promote a sum of unsigned and signed indices to float64.
                entry_start, entry_stop = int(np.int64(offsets[right_row])), int(np.int64(offsets[right_row + 1]))
                out[find_lower_bound(pair_columns, entry_start, entry_stop, row)] = total
        for index in range(left_start, left_stop):
            dense_row[left_columns[index]] = 0
