"""Converts the two reconstruction errors to the scale on which they are added.

The published forms add raw errors. The adapted form uses z-scores relative to the fitted graph, so that `alpha` has the
same meaning on any data. A graph convolution retains more of a node's own attributes at a low degree, so attribute
errors are centred within logarithmic degree bins. The structure error is the larger of two z-scores: that of the node's
own edges, and that of its triangle surprisal, which is offset by one standard deviation and doubled.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from oddgraph._core import model_record
from oddgraph.features.subgraphs import replace_values
from oddgraph.graph import Graph

_DEGREE_BIN_COUNT = 33  # degrees 0, 1, 2-3, 4-7, ...
_PRIOR_NODE_COUNT = 20  # shrinks the mean error of a small bin towards that of the whole graph
_MIN_STANDARD_DEVIATION = 1e-3
_MIN_TRIANGLE_STANDARD_DEVIATION = 0.2  # limits the z-score of a single triangle in a graph that has few
_MIN_NOTABLE_Z_SCORE = 2.0


@dataclass(frozen=True, eq=False)
class ReconstructionErrors:
    """The network's raw output for a graph of n nodes. Arrays of length nnz follow the entries of its adjacency."""

    attributes: np.ndarray  # (n,) float64
    structure: np.ndarray  # (n,) float64
    top_columns: np.ndarray  # (n, at most 5) int32: the columns of largest attribute error, in descending order
    top_column_shares: np.ndarray  # float32, the same shape: their shares of the squared attribute error
    edge_reconstruction: np.ndarray  # (nnz,) float32: the decoder's value for each edge
    triangle_surprisal: np.ndarray | None  # (nnz,) float32; only in the adapted form without neighbourhood selection
    embeddings: np.ndarray  # (n, dimension) float32


class ScoreTerms(NamedTuple):
    """The two (node count,) float64 errors that `alpha` weights."""

    structure: np.ndarray
    attributes: np.ndarray
    is_triangle_error: np.ndarray  # (node count,) bool: whether `structure` comes from the triangle surprisal


class ScoreContribution(NamedTuple):
    """What one weighted term adds to the scores, relative to its mean in the fitted graph."""

    values: np.ndarray  # (node count,) float64
    min_notable_value: float


@model_record("mean", "standard_deviation")
@dataclass(frozen=True)
class Moments:
    """The parameters of a z-score. The defaults leave values unchanged."""

    mean: float = 0.0
    standard_deviation: float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray, min_deviation: float = _MIN_STANDARD_DEVIATION) -> Self:
        return cls(float(values.mean()), max(float(values.std()), min_deviation)) if len(values) else cls()

    def standardise_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.standard_deviation


@model_record("structure", "attributes", "triangles", "degree_bin_means")
@dataclass(frozen=True, eq=False)
class ErrorStandardiser:
    """The distribution of the errors in the fitted graph."""

    structure: Moments
    attributes: Moments
    triangles: Moments
    degree_bin_means: np.ndarray | None  # (_DEGREE_BIN_COUNT,) float64 mean attribute errors; None keeps errors raw

    @classmethod
    def fit(cls, graph: Graph, errors: ReconstructionErrors, *, standardise_errors: bool) -> Self:
        triangles = Moments.fit(_compute_triangle_errors(graph, errors), _MIN_TRIANGLE_STANDARD_DEVIATION)
        if not standardise_errors:
            return cls(Moments.fit(errors.structure), Moments.fit(errors.attributes), triangles, None)
        bins = _compute_degree_bins(graph)
        totals = np.bincount(bins, errors.attributes, _DEGREE_BIN_COUNT) + _PRIOR_NODE_COUNT * errors.attributes.mean()
        bin_means = totals / (np.bincount(bins, minlength=_DEGREE_BIN_COUNT) + _PRIOR_NODE_COUNT)
        structure = Moments.fit(errors.structure[graph.degree > 0])
        return cls(structure, Moments.fit(errors.attributes - bin_means[bins]), triangles, bin_means)

    def compute_terms(self, graph: Graph, errors: ReconstructionErrors) -> ScoreTerms:
        if self.degree_bin_means is None:
            return ScoreTerms(errors.structure, errors.attributes, np.zeros(graph.n_nodes, bool))
        edge_scores = np.where(graph.degree > 0, self.structure.standardise_values(errors.structure), 0)
        triangle_errors = _compute_triangle_errors(graph, errors)
        triangle_scores = 2 * (self.triangles.standardise_values(triangle_errors) - 1)
        residuals = errors.attributes - self.degree_bin_means[_compute_degree_bins(graph)]
        return ScoreTerms(
            structure=np.maximum(edge_scores, triangle_scores),
            attributes=self.attributes.standardise_values(residuals),
            is_triangle_error=(triangle_scores > np.maximum(edge_scores, 0)) & (triangle_errors > 0),
        )

    def compute_contributions(self, terms: ScoreTerms, alpha: float) -> list[ScoreContribution]:
        """Return the contributions of the structure term and of the attribute term, in that order."""
        term_moments = (self.structure, self.attributes) if self.degree_bin_means is None else (Moments(), Moments())
        return [
            ScoreContribution(
                weight * (term - moments.mean), weight * moments.standard_deviation * _MIN_NOTABLE_Z_SCORE
            )
            for weight, term, moments in zip((1 - alpha, alpha), terms[:2], term_moments, strict=True)
        ]


def _compute_degree_bins(graph: Graph) -> np.ndarray:
    return np.frexp(graph.degree)[1]


def _compute_triangle_errors(graph: Graph, errors: ReconstructionErrors) -> np.ndarray:
    """Return the cube root of the total triangle surprisal of each node's edges."""
    if errors.triangle_surprisal is None:
        return np.zeros(graph.n_nodes)
    return np.cbrt(replace_values(graph.adjacency, errors.triangle_surprisal).sum(axis=1, dtype=np.float64))
