"""The fitted model of the known labels, which is additive in the columns of `features`.

With ``z`` a node's columns, ``m`` their means over the anomalous cases, and each term centred within the node's
stratum::

    score = label_free_weight * label-free z-score + sum(a * z + b * |z| + c * |z - m|) + stratum offset

So each column can be evidence when it is high, low, extreme or close to that of the anomalous cases, and its
contribution to a score is exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from oddgraph._core import model_record
from oddgraph._core.resources import map_blocks
from oddgraph.detectors.known.features import CODES_PER_Z_SCORE, ROWS_PER_BLOCK, CodedNodes, NodeCoder

TERM_COUNT = 3  # for each column


@model_record("ids", "labels", "codes", "strata")
@dataclass(frozen=True, eq=False)
class KnownCases:
    """Labelled nodes with their features, from this graph or from an earlier one."""

    ids: list[str]  # only for reasons, and to let a new label replace an earlier one
    labels: np.ndarray  # (cases,) int8: 1 anomalous, 0 normal
    codes: np.ndarray  # rows of `CodedNodes.codes`
    strata: np.ndarray

    def add_earlier_cases(self, earlier: Self) -> Self:
        """Return these cases, and those of `earlier` that have other IDs."""
        ids = set(self.ids)
        rows = [row for row, node_id in enumerate(earlier.ids) if node_id not in ids]
        return type(self)(
            self.ids + [earlier.ids[row] for row in rows],
            np.concatenate([self.labels, earlier.labels[rows]]),
            np.concatenate([self.codes, earlier.codes[rows]]),
            np.concatenate([self.strata, earlier.strata[rows]]),
        )


@model_record("coder", "cases", "centres", "basis_means", "coefficients", "stratum_offsets", "label_free_weight")
@dataclass(frozen=True, eq=False)
class KnownModel:
    """The arrays are float32, except for `stratum_offsets`."""

    coder: NodeCoder
    cases: KnownCases
    centres: np.ndarray  # (column count,): ``m``, in codes
    basis_means: np.ndarray  # (stratum count, TERM_COUNT * column count): the means of `expand_basis`
    coefficients: np.ndarray  # (TERM_COUNT * column count,): ``a``, ``b``, then ``c``
    stratum_offsets: np.ndarray  # (stratum count,)
    label_free_weight: float

    def compute_learned_scores(self, nodes: CodedNodes) -> np.ndarray:
        """Return the (nodes,) float64 scores without their label-free term."""
        weights = self.coefficients.reshape(TERM_COUNT, -1) / np.float32(CODES_PER_Z_SCORE)

        def score_block(start: int, stop: int) -> np.ndarray:
            block = nodes.codes[start:stop].astype(np.float32)
            scores = block @ weights[0] + np.abs(block) @ weights[1]
            block -= self.centres
            return scores + np.abs(block, out=block) @ weights[2]

        offsets = self.stratum_offsets - self.basis_means @ self.coefficients
        return np.concatenate(map_blocks(score_block, len(nodes.codes), ROWS_PER_BLOCK)) + offsets[nodes.strata]

    def compute_contributions(self, codes: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Return (rows, column count) float32: each column's terms in the score of the rows `codes`."""
        terms = expand_basis(codes, self.centres)
        terms -= self.basis_means[strata]
        terms *= self.coefficients
        return terms.reshape(len(codes), TERM_COUNT, len(self.centres)).sum(axis=1)


def expand_basis(codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return (rows, TERM_COUNT * columns) float32: ``z``, ``|z|`` and ``|z - m|`` for the rows `codes`."""
    values = codes.astype(np.float32)
    basis = np.hstack([values, np.abs(values), np.abs(values - centres)])
    basis /= CODES_PER_Z_SCORE
    return basis
