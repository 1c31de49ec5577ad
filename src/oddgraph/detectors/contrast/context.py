"""The context and links components: the consistency of a node with its neighbourhood.

Each is a log likelihood ratio, learned from negative samples (see `negative_sampling`):

- **context**: of the node's attributes being those of a random node of its type.
- **links**: of its edges leading to random nodes.

With ``s`` the vector of `STATISTICS` and ``u = 1 / sqrt(degree)``, each is a logistic regression on ``[u, s, u * s]``,
so the weights vary with the degree. The context regression uses only the statistics that depend on the attributes:

- embedding_similarity: the cosine of the node's embedding and the mean embedding over one and two hops.
- prediction_similarity: its cosine with the embedding that a ridge regression predicts from that mean and the degree.
  So adjacent nodes need not be similar, as buyers and shops are not.
- tfidf_similarity: ``asinh(_TFIDF_GAIN * sum of centred TF-IDF cosines with the neighbours / sqrt(their count))``.

The links regression also uses the neighbours' mean log degree, and the mean log count of common neighbours.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import model_record
from oddgraph._core.resources import map_blocks
from oddgraph._core.sparse import compute_sparse_dots, filter_entries, multiply_dense, repeat_per_entry, sum_rows
from oddgraph.detectors.contrast.edge_features import HUB_DEGREE, EdgeFeatures
from oddgraph.detectors.contrast.negative_sampling import fit_logistic_regression
from oddgraph.detectors.embedding import ROWS_PER_BLOCK
from oddgraph.detectors.vectors import compute_row_dots, compute_squared_norms

STATISTICS = (
    "embedding_similarity",
    "prediction_similarity",
    "tfidf_similarity",
    "log_degree",
    "log_common_neighbours",
)
_ATTRIBUTE_STATISTIC_COUNT = 3  # the leading `STATISTICS`, which depend on the node's attributes
_TFIDF_GAIN = 20
_INTERCEPT_SCALE, _LOG_DEGREE_SCALE = 0.2, 0.15  # of two design columns, so that all can share one ridge penalty
_RIDGE_PER_SAMPLE = 1e-3  # the penalty is 1 + _RIDGE_PER_SAMPLE * samples / design columns
_MAX_REAL_SAMPLES = 1 << 14  # nodes of each type
_MAX_NEGATIVE_SAMPLES = 1 << 15  # for each type and regression
_NEGATIVES_PER_REAL_SAMPLE = 4
_MAX_NEGATIVE_SAMPLE_EDGES = 1 << 17  # in total, for negative samples that need a pass over their edges
# An edge is rewired with a probability in [0.3, 1.7), so half of the negative samples have all their edges rewired.
_MIN_REWIRING_PROBABILITY = 0.3
_INVERSE_GOLDEN_RATIO = 0.618  # its multiples modulo 1 are a low-discrepancy sequence


@dataclass(frozen=True, eq=False)
class NeighbourhoodFeatures:
    """Real nodes or negative samples with aggregates of their neighbourhoods. The first axis is the sample."""

    embeddings: np.ndarray  # (samples, dimension) float32
    neighbour_mean: np.ndarray  # the mean embedding at one hop plus that at two hops; same shape and dtype
    degree: np.ndarray
    tfidf_similarity: np.ndarray
    log_degree: np.ndarray  # the mean over the neighbours
    log_common_neighbours: np.ndarray  # the mean over the neighbours of log(1 + common neighbour count)

    def __getitem__(self, samples: np.ndarray | slice) -> Self:
        return type(self)(*(array[samples] for array in vars(self).values()))

    @property
    def inverse_sqrt_degree(self) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(self.degree, 1).astype(np.float32))


class NeighbourhoodAggregator:
    """Computes the `NeighbourhoodFeatures` of every node, in `real_nodes`, and of negative samples."""

    def __init__(self, edge_features: EdgeFeatures) -> None:
        self.edge_features, adjacency = edge_features, edge_features.adjacency
        self._inverse_degree = (1 / np.maximum(edge_features.degree, 1)).astype(np.float32)
        self._messages = multiply_dense(adjacency, edge_features.embeddings, self._inverse_degree)
        self._messages += edge_features.embeddings
        self._similarity_to_mean = edge_features.tfidf @ edge_features.mean_tfidf
        self.real_nodes = self._aggregate_neighbours(
            slice(None),
            adjacency,
            adjacency,
            edge_features.edges,
            edge_features.common_neighbour_counts,
            edge_features.tfidf_similarity,
        )

    def swap_attributes(self, nodes: np.ndarray, donors: np.ndarray) -> NeighbourhoodFeatures:
        """Return negative samples with the edges of `nodes` and the attributes of `donors`."""
        samples = replace(self.real_nodes[nodes], embeddings=self.edge_features.embeddings[donors])
        if not (tfidf := self.edge_features.tfidf).nnz:
            return samples
        edges = self.edge_features.edges[nodes]
        similarity = compute_sparse_dots(edges, tfidf[donors], tfidf)
        return replace(samples, tfidf_similarity=self._aggregate_tfidf_similarity(donors, edges, similarity))

    def rewire_edges(self, nodes: np.ndarray, probabilities: np.ndarray, salts: np.ndarray) -> NeighbourhoodFeatures:
        """Return negative samples of `nodes` with edges rewired, with `probabilities`, within the target's type."""
        features, node_order = self.edge_features, self.edge_features.node_order
        original = features.adjacency[nodes]
        is_rewired = node_order.generate_uniforms(original, nodes, 2 * salts) < repeat_per_entry(
            original, probabilities
        )
        targets = node_order.sample_random_nodes(
            original.indices, node_order.generate_uniforms(original, nodes, 2 * salts + 1)
        )
        rewired = sp.csr_array(
            (original.data, np.where(is_rewired, targets, original.indices), original.indptr), original.shape
        )
        edges = features.remove_hub_edges(rewired, nodes)
        return self._aggregate_neighbours(
            nodes,
            rewired,
            filter_entries(original, ~is_rewired),
            edges,
            compute_sparse_dots(edges, edges, features.edges),
            compute_sparse_dots(edges, features.tfidf[nodes], features.tfidf),
        )

    def _aggregate_neighbours(
        self,
        nodes: np.ndarray | slice,
        neighbours: sp.csr_array,
        real_neighbours: sp.csr_array,
        edges: sp.csr_array,
        common_neighbour_counts: np.ndarray,
        tfidf_similarity: np.ndarray,
    ) -> NeighbourhoodFeatures:
        """Aggregate over `neighbours`. Every matrix has a row for each of `nodes`.

        `real_neighbours` are the entries that were not rewired, and `edges` those without a hub. The last two arguments
        have a value for each stored entry of `edges`.
        """
        degree, inverse_degree = self.edge_features.degree, self._inverse_degree[nodes]
        embeddings = self.edge_features.embeddings[nodes]
        neighbour_mean = multiply_dense(neighbours, self._messages, inverse_degree)

        # Remove each node's own contribution to the messages and the degrees of its real neighbours.
        log1p_degree = np.log1p(degree, dtype=np.float32)
        self_contributions = np.column_stack([self._inverse_degree, log1p_degree - np.log(np.maximum(degree, 1))])
        self_weight, self_log_degree = multiply_dense(real_neighbours, self_contributions, inverse_degree).T

        def subtract_self_contribution(start: int, stop: int) -> None:
            neighbour_mean[start:stop] -= self_weight[start:stop, None] * embeddings[start:stop]

        map_blocks(subtract_self_contribution, len(neighbour_mean), ROWS_PER_BLOCK)
        edge_counts = np.maximum(np.diff(edges.indptr), 1)
        return NeighbourhoodFeatures(
            embeddings=embeddings,
            neighbour_mean=neighbour_mean,
            degree=degree[nodes],
            tfidf_similarity=self._aggregate_tfidf_similarity(nodes, edges, tfidf_similarity),
            log_degree=(neighbours @ log1p_degree) * inverse_degree - self_log_degree,
            log_common_neighbours=sum_rows(edges, np.log1p(common_neighbour_counts)) / edge_counts,
        )

    def _aggregate_tfidf_similarity(
        self, nodes: np.ndarray | slice, edges: sp.csr_array, similarity: np.ndarray
    ) -> np.ndarray:
        """Return the statistic "tfidf_similarity" of each row of `edges`, whose attributes are those of `nodes`."""
        if not self.edge_features.tfidf.nnz:
            return np.zeros(edges.shape[0], np.float32)
        counts, mean = np.diff(edges.indptr).astype(np.float32), self.edge_features.mean_tfidf
        expected = counts * (self._similarity_to_mean[nodes] - mean @ mean) + edges @ self._similarity_to_mean
        return np.arcsinh(_TFIDF_GAIN * (sum_rows(edges, similarity) - expected) / np.sqrt(np.maximum(counts, 1)))


@model_record("prediction_weights", "whitening", "mean_statistics", "context_coefficients", "link_coefficients")
@dataclass(frozen=True, eq=False)
class ContextModel:
    """The regressions of one node type. Arrays are float32."""

    prediction_weights: np.ndarray  # (dimension + 2, dimension): maps the design matrix to embeddings
    whitening: np.ndarray  # (dimension + 2, dimension + 2): a sample's leverage is ``|design @ whitening|**2``
    mean_statistics: np.ndarray  # (len(STATISTICS),) over the real samples
    context_coefficients: np.ndarray  # from `fit_logistic_regression`
    link_coefficients: np.ndarray

    @classmethod
    def fit(cls, aggregator: NeighbourhoodAggregator, nodes: np.ndarray) -> Self:
        """Fit the regressions to `nodes`, which are of one type and in random order."""
        real, count = aggregator.real_nodes[nodes], max(len(nodes), 1)
        design = _build_design_matrix(real)
        gram = (design.T @ design).astype(np.float64)
        ridge = (1 + _RIDGE_PER_SAMPLE * count / len(gram)) * np.eye(len(gram))
        whitening = np.linalg.cholesky(np.linalg.inv(gram + ridge)).astype(np.float32)
        weights = whitening @ (whitening.T @ (design.T @ real.embeddings))

        sample_indices = np.arange(min(_MAX_NEGATIVE_SAMPLES, _NEGATIVES_PER_REAL_SAMPLE * len(nodes)))
        rounds, indices = np.divmod(sample_indices, count)
        sources, donors = nodes[indices], nodes[(indices + rounds + 1) % count]
        within_budget = slice(np.searchsorted(real.degree[indices].cumsum(), _MAX_NEGATIVE_SAMPLE_EDGES))
        to_swap = within_budget if aggregator.edge_features.tfidf.nnz else slice(None)
        swapped = aggregator.swap_attributes(sources[to_swap], donors[to_swap])
        uniforms = sample_indices * _INVERSE_GOLDEN_RATIO % 1
        probabilities = _MIN_REWIRING_PROBABILITY + uniforms * 2 * (1 - _MIN_REWIRING_PROBABILITY)
        rewired = aggregator.rewire_edges(sources[within_budget], probabilities[within_budget], rounds[within_budget])

        statistics = _compute_statistics(real, weights, whitening)
        coefficients = [
            fit_logistic_regression(
                _add_degree_interactions(statistics[:statistic_count], real),
                _add_degree_interactions(_compute_statistics(negative, weights)[:statistic_count], negative),
            )
            for negative, statistic_count in ((swapped, _ATTRIBUTE_STATISTIC_COUNT), (rewired, len(STATISTICS)))
        ]
        return cls(weights, whitening, statistics.sum(axis=1) / count, *coefficients)

    def predict_embeddings(self, samples: NeighbourhoodFeatures) -> np.ndarray:
        """Return (dimension, samples): the embeddings predicted from the neighbourhoods."""
        return _predict_embeddings(_build_design_matrix(samples), samples, self.prediction_weights, self.whitening).T

    def compute_log_odds(self, samples: NeighbourhoodFeatures) -> np.ndarray:
        """Return (3, samples): the context log odds, the links log odds, and the embedding similarity."""
        statistics = _compute_statistics(samples, self.prediction_weights, self.whitening)
        log_odds = [
            _add_degree_interactions(inputs, samples) @ coefficients[:-1] + coefficients[-1]
            for inputs, coefficients in (
                (statistics[:_ATTRIBUTE_STATISTIC_COUNT], self.context_coefficients),
                (statistics, self.link_coefficients),
            )
        ]
        return np.array([*log_odds, statistics[STATISTICS.index("embedding_similarity")]])

    def compute_feature_contributions(self, samples: NeighbourhoodFeatures) -> np.ndarray:
        """Return (2, statistics, samples): the statistics, and what each adds to the links log odds beyond its mean."""
        statistics = _compute_statistics(samples, self.prediction_weights, self.whitening)
        main_effects, interactions = self.link_coefficients[1:-1].reshape(2, -1, 1)
        slopes = main_effects + interactions * samples.inverse_sqrt_degree
        return np.array([statistics, (statistics - self.mean_statistics[:, None]) * slopes])


def fit_context_models(aggregator: NeighbourhoodAggregator) -> list[ContextModel]:
    """Fit a model for each node type, to nodes that are neither isolated nor hubs."""
    degree = aggregator.edge_features.degree
    samples = aggregator.edge_features.node_order.sample_by_type(
        _MAX_REAL_SAMPLES, (degree > 0) & (degree <= HUB_DEGREE)
    )
    return [ContextModel.fit(aggregator, nodes) for nodes in samples]


def apply_by_type(
    method: Callable[[ContextModel, NeighbourhoodFeatures], np.ndarray],
    models: list[ContextModel],
    samples: NeighbourhoodFeatures,
    node_types: np.ndarray,
) -> np.ndarray:
    """Evaluate `method` for each of `samples` with the model of its type. The last axis of the result is the sample."""

    def evaluate_block(start: int, stop: int) -> np.ndarray:
        block, types = samples[start:stop], node_types[start:stop]
        if len(models) == 1:
            return method(models[0], block)
        results = [method(models[node_type], block[types == node_type]) for node_type in np.unique(types)]
        return np.concatenate(results, axis=-1)[..., np.argsort(np.argsort(types, kind="stable"))]

    return np.concatenate(map_blocks(evaluate_block, len(node_types), ROWS_PER_BLOCK), axis=-1)


def _build_design_matrix(samples: NeighbourhoodFeatures) -> np.ndarray:
    """Return (samples, 2 + dimension) float32: an intercept, the log degree and the normalised `neighbour_mean`."""
    design = np.empty((len(samples.degree), samples.neighbour_mean.shape[1] + 2), np.float32)
    design[:, 0], design[:, 1] = _INTERCEPT_SCALE, _LOG_DEGREE_SCALE * np.log1p(samples.degree)
    np.divide(samples.neighbour_mean, _compute_norms(samples.neighbour_mean)[:, None], out=design[:, 2:])
    return design


def _predict_embeddings(
    design: np.ndarray, samples: NeighbourhoodFeatures, weights: np.ndarray, whitening: np.ndarray | None
) -> np.ndarray:
    """Pass `whitening` for real nodes: it removes each one's own contribution to the fit (leave-one-out)."""
    predicted = design @ weights
    if whitening is not None:
        predicted -= np.minimum(compute_squared_norms(design @ whitening), 1)[:, None] * samples.embeddings
    return predicted


def _compute_statistics(
    samples: NeighbourhoodFeatures, weights: np.ndarray, whitening: np.ndarray | None = None
) -> np.ndarray:
    """Return the `STATISTICS` as (statistics, samples) float32."""
    design, norms = _build_design_matrix(samples), _compute_norms(samples.embeddings)
    predicted = _predict_embeddings(design, samples, weights, whitening)
    return np.array(
        [
            compute_row_dots(samples.embeddings, design[:, 2:]) / norms,
            compute_row_dots(samples.embeddings, predicted) / (norms * _compute_norms(predicted)),
            samples.tfidf_similarity,
            samples.log_degree,
            samples.log_common_neighbours,
        ],
        np.float32,
    )


def _add_degree_interactions(statistics: np.ndarray, samples: NeighbourhoodFeatures) -> np.ndarray:
    """Return the regressors ``[u, s, u * s]`` as (samples, 1 + 2 * statistics)."""
    return np.vstack([samples.inverse_sqrt_degree, statistics, statistics * samples.inverse_sqrt_degree]).T


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the row norms, regularised so that they can be divisors."""
    return np.sqrt(compute_squared_norms(vectors) + 1e-4)
