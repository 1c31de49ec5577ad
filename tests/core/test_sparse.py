import numpy as np
import pytest
import scipy.sparse as sp

from oddgraph._core import sparse


@pytest.fixture(autouse=True, params=[1 << 16, 16], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(sparse, "_ENTRIES_PER_BLOCK", request.param)


def make_sparse_matrix(row_count, column_count, seed):
    """Return a random matrix with one full row and some empty rows, including the last."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(row_count, column_count)) * (rng.random((row_count, column_count)) < 0.15)
    matrix[[0, 7, -1]], matrix[3] = 0, 1
    return sp.csr_array(matrix, dtype=np.float32)


def gather_entries(pairs, matrix):
    return matrix[sparse.repeat_per_entry(pairs, np.arange(pairs.shape[0])), pairs.indices]


@pytest.mark.parametrize("width", [0, 1, 64])
def test_multiply(width):
    rng = np.random.default_rng(0)
    matrix, dense, scale = make_sparse_matrix(40, 30, 0), rng.normal(size=(30, width)), rng.random(40)
    np.testing.assert_allclose(
        sparse.multiply_dense(matrix, dense, scale), scale[:, None] * (matrix @ dense), atol=1e-4
    )


def test_dots_of_two_matrices():
    pairs, left, right = make_sparse_matrix(40, 30, 0), make_sparse_matrix(40, 25, 1), make_sparse_matrix(30, 25, 2)
    expected = gather_entries(pairs, left.toarray() @ right.toarray().T)
    np.testing.assert_allclose(sparse.compute_sparse_dots(pairs, left, right), expected, atol=1e-4)
    np.testing.assert_allclose(sparse.compute_dense_dots(pairs, left.toarray(), right.toarray()), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_symmetric_dots_fill_both_entries(seed):
    directed, rows = make_sparse_matrix(40, 40, seed), make_sparse_matrix(40, 25, seed + 1)
    pairs = sp.csr_array((directed + directed.T).toarray() != 0, dtype=np.float32)
    for left in (rows, pairs):
        expected = gather_entries(pairs, (left @ left.T).toarray())
        np.testing.assert_allclose(sparse.compute_sparse_dots(pairs, left), expected, atol=1e-4)


def test_row_sums_and_kept_entries():
    matrix = make_sparse_matrix(40, 30, 0)
    np.testing.assert_allclose(sparse.sum_rows(matrix, matrix.data), matrix.sum(axis=1), atol=1e-5)
    np.testing.assert_array_equal(sparse.filter_entries(matrix, matrix.data > 0).toarray(), matrix.toarray().clip(0))
