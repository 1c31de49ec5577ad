"""Each node's structure error in the paper's form, with and without neighbourhood selection (equation 16).

Selection keeps the D largest values in the reconstructed row of a node of degree D. Each neighbour that is not selected
adds 2 to the error: one false negative and one false positive. The diagonal is excluded, and tied values share the
remaining selections equally, so the result does not depend on node order.

Up to `MAX_EXACT_NODES` nodes, every column is a candidate. Above that, the candidate columns are the nodes with the
largest factor norms, which have the largest values in most rows, and a weighted sample of the other nodes.
"""

import numpy as np
import torch

from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit
from oddgraph.detectors.egae.losses import compute_inner_product_errors
from oddgraph.detectors.egae.network import AdjacencyFactors
from oddgraph.detectors.neural.operators import SparseMatrix, split_rows

MAX_EXACT_NODES = 30_000
_TOP_NORM_COLUMN_COUNT = 512
_SAMPLED_COLUMN_COUNT = 512


def count_missed_edges(
    factors: AdjacencyFactors, adjacency: SparseMatrix, seed: int, max_exact_nodes: int = MAX_EXACT_NODES
) -> np.ndarray:
    """Return the number of each node's neighbours that selection omits, as float64: ties give fractions."""
    candidate_columns, weights = _select_candidate_columns(factors, seed, max_exact_nodes)
    node_count, candidate_factors = adjacency.shape[0], factors[candidate_columns]
    candidate_index = np.full(node_count, -1)
    candidate_index[candidate_columns] = np.arange(len(candidate_columns))
    edge_values, missed_counts = factors.reconstruct_edges(adjacency).cpu().numpy(), np.zeros(node_count)
    for rows in split_rows(node_count, len(candidate_columns), adjacency.device):
        block = factors[rows].reconstruct_block(candidate_factors).cpu().numpy()
        offsets = adjacency.matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
        entries = slice(offsets[0], offsets[-1])
        entry_rows = np.repeat(np.arange(len(block)), np.diff(offsets))
        entry_columns, values = candidate_index[adjacency.matrix.indices[entries]], edge_values[entries]
        # A neighbour that is a candidate takes its value from `block`, so that rounding cannot break a tie.
        neighbour_cells = entry_rows[entry_columns >= 0], entry_columns[entry_columns >= 0]
        values[entry_columns >= 0] = block[neighbour_cells]
        block[neighbour_cells] = -np.inf
        diagonal_rows = np.flatnonzero(candidate_index[rows] >= 0)
        block[diagonal_rows, candidate_index[rows][diagonal_rows]] = -np.inf
        sorted_values = values[np.lexsort((values, entry_rows))]
        _count_missed_in_block(block, weights, offsets - offsets[0], sorted_values, missed_counts[rows])
    return missed_counts


def compute_row_errors(
    factors: AdjacencyFactors, adjacency: SparseMatrix, seed: int, max_exact_nodes: int = MAX_EXACT_NODES
) -> np.ndarray:
    """Return each row's squared distance between `adjacency` and its reconstruction, without selection, as float64."""
    if not factors.apply_sigmoid:
        return compute_inner_product_errors(factors.left, adjacency).double().clamp_(min=0).cpu().numpy()
    candidate_columns, weights = _select_candidate_columns(factors, seed, max_exact_nodes)
    candidate_factors, column_weights = factors[candidate_columns], torch.tensor(weights, device=adjacency.device)
    errors = column_weights.new_empty(adjacency.shape[0])
    for rows in split_rows(len(errors), len(candidate_columns), adjacency.device):
        errors[rows] = factors[rows].reconstruct_block(candidate_factors).double().square_() @ column_weights
    errors.index_add_(0, adjacency.row_indices, 1 - 2 * factors.reconstruct_edges(adjacency).double())
    return errors.clamp_(min=0).cpu().numpy()


def _select_candidate_columns(
    factors: AdjacencyFactors, seed: int, max_exact_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the columns to reconstruct, and the number of columns that each represents."""
    node_count = len(factors.left)
    if node_count <= max(max_exact_nodes, _TOP_NORM_COLUMN_COUNT + _SAMPLED_COLUMN_COUNT):
        return np.arange(node_count), np.ones(node_count)
    norms = sum(factor.norm(dim=1).cpu().numpy() for factor in (factors.left, factors.right))
    top_norm_columns, other_columns = np.split(np.argsort(-norms, kind="stable"), [_TOP_NORM_COLUMN_COUNT])
    sampled_columns = np.random.default_rng(seed).choice(other_columns, _SAMPLED_COLUMN_COUNT, replace=False)
    sample_weight = len(other_columns) / _SAMPLED_COLUMN_COUNT
    weights = np.repeat([1, sample_weight], [_TOP_NORM_COLUMN_COUNT, _SAMPLED_COLUMN_COUNT])
    return np.r_[top_norm_columns, sampled_columns], weights


@jit
def _count_missed_in_block(
    block: np.ndarray, weights: np.ndarray, offsets: np.ndarray, neighbour_values: np.ndarray, missed_counts: np.ndarray
) -> None:
    """Add the number of each row's unselected neighbours to `missed_counts`.

    Args:
        block: (row count, candidate count) float32 reconstruction, with -inf at neighbours and on the diagonal.
        weights: (candidate count,) float64: the number of columns that each candidate represents.
        offsets: (row count + 1,) int64 offsets of each row in `neighbour_values`, starting at 0.
        neighbour_values: float32 reconstruction at each row's neighbours, ascending within a row.
        missed_counts: (row count,) float64.
    """
    # The total weight of the candidates between a neighbour's value and the next larger one, and of those equal to it.
    # For a run of equal neighbours, the first is stored at the run's last index and the second at its first index.
    weight_above, tied_weight = np.zeros(len(neighbour_values)), np.zeros(len(neighbour_values))
    for row in range(len(block)):
        start, stop = offsets[row], offsets[row + 1]
        if start == stop:
            continue
        for candidate, value in enumerate(block[row]):
            if value >= neighbour_values[start]:
                index = find_lower_bound(neighbour_values, start, stop, value)
                if index < stop and neighbour_values[index] == value:
                    tied_weight[index] += weights[candidate]
                else:
                    weight_above[index - 1] += weights[candidate]

        remaining_selections = float(stop - start)
        while stop > start:  # runs of equal neighbours, in descending order of value
            run_start = find_lower_bound(neighbour_values, start, stop - 1, neighbour_values[stop - 1])
            run_weight = stop - run_start + tied_weight[run_start]
            remaining_selections -= weight_above[stop - 1]
            missed_counts[row] += (stop - run_start) * (1 - min(max(remaining_selections / run_weight, 0.0), 1.0))
            remaining_selections -= run_weight
            stop = run_start
