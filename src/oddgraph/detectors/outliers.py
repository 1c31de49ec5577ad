"""Outlier scores of a node's dense attributes and of its behaviour, in standard deviations of the fitted graph.

Each column is already a z-score among the node's peers. Below, ``std()`` standardises with the fitted graph's mean and
standard deviation. The *z-score norm* is ``std(p-norm - its median in the node's type)``. It takes only the anomalous
tail of each feature, and only the maximum within a family of features.

Attributes (p = 2). Each column is also predicted from the others by ridge regression. The residuals detect values such
as an income that is normal in itself but not for the node's age::

    residual_norm = std(4-norm of the residuals) - 1
    score = log(exp(2 * z_score_norm) + exp(2 * residual_norm)) / 2

Behaviour (p = 4, so one large z-score outweighs many moderate ones). A fraud scheme involves several accounts, so the
neighbours' mean z-score norm is added. Instances of one scheme are similar, so the nodes above `_PROFILE_QUANTILE` of
the base score are averaged into a profile. Similarity to it is clipped: it raises the weaker instances of a frequent
pattern without masking the only instance of another::

    base_score = std(z_score_norm + neighbour_mean_score)
    score = std(base_score + clip(profile similarity, -_MAX_PROFILE_SIMILARITY, _MAX_PROFILE_SIMILARITY))
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
from scipy.special import expit

from oddgraph._core.resources import map_blocks
from oddgraph.detectors.vectors import compute_squared_norms
from oddgraph.features.encoder import NodeFeatures
from oddgraph.features.feature import Feature, format_feature_values
from oddgraph.features.wording import get_display_nouns
from oddgraph.graph import Graph
from oddgraph.results.ranking import ScoreComponent, format_by_group

# A tail of an attribute has the weight clip(_MAX_TAIL_RATIO * its length / the longer tail's, _MIN_TAIL_WEIGHT, 1).
_MAX_TAIL_RATIO = 4
_MIN_TAIL_WEIGHT = 0.3
_RIDGE_PENALTY = 0.1
_MAX_REGRESSION_COLUMNS = 256  # with more, the residuals are the z-scores themselves
_MIN_ATTRIBUTE_STD = 0.6  # the standard deviation of the magnitude of one z-score
_MIN_BEHAVIOUR_STD = 0.25  # both minimums keep small differences small in a graph of near-identical nodes
_MAX_NEIGHBOUR_SCORE = 3.0  # bounds one neighbour's term in the mean
_TRIANGLE_NEIGHBOUR_WEIGHT = 5  # in the mean, of a neighbour that has a common neighbour with the node; others have 1
_PROFILE_QUANTILE = 0.95
_PROFILE_SIGMOID_SLOPE = 4  # membership of the profile is soft, so that it is stable under rounding
_MAX_PROFILE_SIMILARITY = 1.5
_MAX_SAMPLE_SIZE = 50_000  # nodes from which the profile and the regressions are estimated
_MIN_CITED_SCORE = 1.0  # reasons and explanations cite only higher scores
_MIN_EXTREME_SCORE = 2.5  # a feature with a lower z-score is cited for its residual only
_MAX_TABLE_ROWS = 6
_ROWS_PER_BLOCK = 4096
_REASONS_PER_BLOCK = 2**17


def compute_outlier_components(
    graph: Graph, encoded: NodeFeatures, type_members: list[np.ndarray], parameters: dict[str, dict[str, Any]]
) -> dict[str, ScoreComponent]:
    """Return the uncalibrated components "attributes" and "behaviour", each only if the graph has such features.

    `parameters` holds the fitted values by component name. Pass an empty dictionary to fit: it is filled in place.
    """
    return {
        name: scorer_class(graph, encoded, columns, type_members, parameters.setdefault(name, {})).build_component()
        for name, scorer_class, columns in (
            ("attributes", _AttributeScorer, slice(encoded.attribute_count)),
            ("behaviour", _BehaviourScorer, slice(encoded.attribute_count, None)),
        )
        if any(feature.family for feature in encoded.features[columns])
    }


class _OutlierScorer:
    """Scores one graph on a slice of its dense features.

    Attributes:
        parameters: The fitted values, which are estimated from the graph if the dictionary is empty. Its keys are part
            of the model file's schema: "tail_weights", (2, features) float32 for the lower and the upper tail;
            "type_medians", (type count,) of the p-norm; "z_score_norm_moments"; and those of the subclass. A key that
            ends in "_moments" holds a mean and a standard deviation.
        z_scores: (nodes, columns of the slice) float32.
        columns: The indices in `z_scores` of the features that are evidence, grouped by family.
        features: The `Feature` of each of `columns`.
        z_score_norms: (nodes,) float64.
    """

    norm_order: int  # 2 or 4
    min_std: float
    default_reason: str

    def __init__(
        self,
        graph: Graph,
        encoded: NodeFeatures,
        column_slice: slice,
        type_members: list[np.ndarray],
        parameters: dict[str, Any],
    ) -> None:
        self.graph, self.encoded, self.parameters, self.is_fitting = graph, encoded, parameters, not parameters
        self.z_scores, features = encoded.dense_features[:, column_slice], encoded.features[column_slice]
        families: dict[str, list[int]] = {}
        for column, feature in enumerate(features):
            if feature.family:
                families.setdefault(feature.family, []).append(column)
        self.columns = [column for family in families.values() for column in family]
        self.features = [features[column] for column in self.columns]
        self.family_offsets = np.cumsum([0, *map(len, families.values())])[:-1]

        if self.is_fitting:
            parameters["tail_weights"] = np.array(list(map(self.compute_tail_weights, self.features)), np.float32).T
        norms = self.compute_norms(self.compute_family_maxima, self.norm_order)
        if self.is_fitting:
            parameters["type_medians"] = np.array([np.median(norms[nodes]) for nodes in type_members])
        centred_norms = norms - parameters["type_medians"][encoded.node_types]
        self.z_score_norms = self.standardise_values("z_score_norm_moments", centred_norms)

    def compute_tail_weights(self, feature: Feature) -> tuple[float, float]:
        """Return the weights of the lower and of the upper tail of `feature`."""
        return float(feature.tail <= 0), float(feature.tail >= 0)

    def compute_tail_scores(self, nodes: np.ndarray | slice) -> np.ndarray:
        """Return (nodes, features) float32: the magnitude of each z-score, times the weight of its tail."""
        z_scores = self.z_scores[nodes].take(self.columns, axis=1)
        lower_weights, upper_weights = self.parameters["tail_weights"]
        scores = np.maximum(z_scores * -lower_weights, z_scores * upper_weights)
        for index, feature in enumerate(self.features):
            if feature.adjustment and (trial_ratio := feature.adjustment.trial_ratio) is not None:
                # A Bonferroni correction: multiplies the tail probability, about exp(-z**2 / 2), by `trial_ratio`.
                scores[:, index] = np.sqrt(np.maximum(scores[:, index] ** 2 - 2 * np.log(trial_ratio[nodes]), 0))
        return scores

    def compute_family_maxima(self, nodes: slice) -> np.ndarray:
        """Return (nodes, families): the maximum tail score of each family."""
        scores = self.compute_tail_scores(nodes)
        has_shared_family = len(self.family_offsets) < len(self.features)
        return np.maximum.reduceat(scores, self.family_offsets, axis=1) if has_shared_family else scores

    def compute_norms(self, compute_vectors: Callable[[slice], np.ndarray], order: int) -> np.ndarray:
        """Return the (nodes,) float64 norms of ``compute_vectors(nodes)``, which is evaluated in blocks."""
        blocks = map_blocks(
            lambda start, stop: _compute_row_norms(compute_vectors(slice(start, stop)), order),
            self.graph.n_nodes,
            _ROWS_PER_BLOCK,
        )
        return np.concatenate(blocks, dtype=np.float64)

    def fit_moments(self, key: str, values: np.ndarray) -> tuple[float, float]:
        """Return ``parameters[key]``. If it is absent, first set it to the moments of `values`."""
        if key not in self.parameters:
            std = max(float(values.std(dtype=np.float64)), self.min_std)
            self.parameters[key] = float(values.mean(dtype=np.float64)), std
        return self.parameters[key]

    def standardise_values(self, key: str, values: np.ndarray) -> np.ndarray:
        mean, std = self.fit_moments(key, values)
        return (values - mean) / std

    def sample_nodes(self) -> np.ndarray:
        """Return a systematic sample by z-score norm, so that its outlier fraction does not depend on node order."""
        return np.argsort(self.z_score_norms)[:: -(self.graph.n_nodes // _MAX_SAMPLE_SIZE + 1)]

    def select_cited_features(self, nodes: np.ndarray, tail_scores: np.ndarray) -> np.ndarray:
        """Return the index in `features` that each node's reason cites, or -1 for none."""
        return np.where(tail_scores.max(axis=1) > _MIN_CITED_SCORE, tail_scores.argmax(axis=1), -1)

    def format_feature_reasons(self, index: int, nodes: np.ndarray) -> pl.Series:
        """Return the reasons of `nodes`, for all of which `select_cited_features` gave `index`."""
        if index < 0:
            return pl.repeat(self.default_reason, len(nodes), eager=True)
        return self.features[index].format_comparisons(nodes)

    def format_reasons(self, nodes: np.ndarray) -> pl.Series:
        def format_block(start: int, stop: int) -> pl.Series:
            block = nodes[start:stop]
            indices = self.select_cited_features(block, self.compute_tail_scores(block))
            return format_by_group(indices, block, self.format_feature_reasons)

        return pl.concat(map_blocks(format_block, len(nodes), _REASONS_PER_BLOCK))

    def explain_columns(self, node: int, min_scores: np.ndarray | float = 0) -> pl.DataFrame:
        """Return the node's highest-scoring features, with its value and the typical value of its peers.

        A feature's score is its tail score, and at least `min_scores`, which is a scalar or (features,).
        """
        nodes, rows = np.array([node]), []
        scores = np.maximum(self.compute_tail_scores(nodes)[0], min_scores)
        for index in _select_top_indices(scores):
            feature = self.features[index]
            typical = feature.format_typical_values(nodes)[0] + (" have this" if feature.unit == "rarity" else "")
            rows.append((feature.name, feature.format_node_values(nodes)[0], typical, float(scores[index])))
        schema = {"column": pl.String, "value": pl.String, "usual": pl.String, "oddness": pl.Float64}
        return pl.DataFrame(rows, schema=schema, orient="row")


class _AttributeScorer(_OutlierScorer):
    """Adds the parameters "residual_weights", (columns, features) float32 or None, and "residual_norm_moments"."""

    norm_order, min_std, default_reason = 2, _MIN_ATTRIBUTE_STD, "its attributes are ordinary"

    def build_component(self) -> ScoreComponent:
        if self.is_fitting:
            nodes = self.sample_nodes()
            self.parameters["residual_weights"] = self.fit_residual_weights(nodes)
            self.fit_moments("residual_norm_moments", _compute_row_norms(self.compute_residuals(nodes), 4))
        # Normal nodes have large residuals more often than large z-scores, so one standard deviation is subtracted.
        norms = self.compute_norms(self.compute_residuals, 4)
        self.residual_norms = self.standardise_values("residual_norm_moments", norms) - 1
        scores = np.logaddexp(2 * self.z_score_norms, 2 * self.residual_norms) / 2
        return ScoreComponent("attributes", scores, self.format_reasons, self.explain_with_residuals)

    def compute_tail_weights(self, feature: Feature) -> tuple[float, float]:
        """Reduce the weight of the short tail of a strongly skewed column, whose values are close together."""
        low, median, high = feature.peer_quantiles[0].astype(np.float64)
        if feature.tail or not low < high:
            return super().compute_tail_weights(feature)
        tail_lengths = np.array([median - low, high - median])
        return tuple(np.clip(_MAX_TAIL_RATIO * tail_lengths / tail_lengths.max(), _MIN_TAIL_WEIGHT, 1))

    def fit_residual_weights(self, nodes: np.ndarray) -> np.ndarray | None:
        """Return the map from z-scores to standardised residuals, from the regularised precision matrix of `nodes`."""
        if (width := self.z_scores.shape[1]) > _MAX_REGRESSION_COLUMNS:
            return None
        z_scores = self.z_scores[nodes].astype(np.float64)
        precision = np.linalg.inv(z_scores.T @ z_scores / len(nodes) + _RIDGE_PENALTY * np.eye(width))
        return (precision / np.sqrt(precision.diagonal()))[:, self.columns].astype(np.float32)

    def compute_residuals(self, nodes: np.ndarray | slice) -> np.ndarray:
        """Return the (nodes, features) absolute residuals. For a node with a missing value they are its z-scores."""
        z_scores, has_missing = self.z_scores[nodes], self.encoded.has_missing_attribute[nodes]
        if self.parameters["residual_weights"] is None:
            return np.abs(z_scores[:, self.columns])
        residuals = z_scores @ self.parameters["residual_weights"]
        residuals[has_missing] = z_scores[has_missing][:, self.columns]
        return np.abs(residuals, out=residuals)

    def select_cited_features(self, nodes: np.ndarray, tail_scores: np.ndarray) -> np.ndarray:
        """Add ``len(features)`` to the index of a feature that is cited for its residual only."""
        cited = super().select_cited_features(nodes, tail_scores)
        indices = np.flatnonzero(self.residual_norms[nodes] > np.maximum(self.z_score_norms[nodes], _MIN_CITED_SCORE))
        largest = self.compute_residuals(nodes[indices]).argmax(axis=1)
        cited[indices] = largest + len(self.features) * (tail_scores[indices, largest] < _MIN_EXTREME_SCORE)
        return cited

    def format_feature_reasons(self, index: int, nodes: np.ndarray) -> pl.Series:
        if index < len(self.features):
            return super().format_feature_reasons(index, nodes)
        feature = self.features[index - len(self.features)]
        return (
            feature.message_template[0]
            + feature.format_node_values(nodes)
            + ", which does not fit its other attributes"
        )

    def explain_with_residuals(self, node: int) -> pl.DataFrame:
        is_residual_larger = self.residual_norms[node] > self.z_score_norms[node]
        return self.explain_columns(node, self.compute_residuals(np.array([node]))[0] * is_residual_larger)


class _BehaviourScorer(_OutlierScorer):
    """Adds the parameters "profile_weights", (columns + 1,) float32, and the moments of three scores.

    Their keys are "base_score_moments", "profile_similarity_moments" and "score_moments".
    """

    norm_order, min_std, default_reason = 4, _MIN_BEHAVIOUR_STD, "its own behaviour is ordinary"

    def build_component(self) -> ScoreComponent:
        norms = np.minimum(self.z_score_norms, _MAX_NEIGHBOUR_SCORE)
        triangle_edges = sp.csr_array(self.encoded.common_neighbour_counts).sign()
        totals = self.graph.adjacency @ norms + (_TRIANGLE_NEIGHBOUR_WEIGHT - 1) * (triangle_edges @ norms)
        weights = self.graph.degree + (_TRIANGLE_NEIGHBOUR_WEIGHT - 1) * np.diff(triangle_edges.indptr)
        self.neighbour_mean_scores = totals / np.maximum(weights, 1)
        self.base_scores = self.standardise_values(
            "base_score_moments", self.z_score_norms + self.neighbour_mean_scores
        )
        if self.is_fitting:
            self.fit_profile(self.sample_nodes())
        scores = self.standardise_values("score_moments", self.add_profile_similarity(slice(None)))
        callbacks = self.format_reasons, self.explain_columns, self.explain_neighbours
        # In a small graph some neighbour always exceeds `_MIN_CITED_SCORE`, so a low score cites only the node itself.
        return ScoreComponent("behaviour", scores, *callbacks, format_low_reasons=super().format_reasons)

    def fit_profile(self, nodes: np.ndarray) -> None:
        """Fit a diagonal linear discriminant of the highest-scoring of `nodes`, and the moments of the final score."""
        scores, inputs = self.base_scores[nodes], self.stack_profile_inputs(nodes).astype(np.float64)
        membership = expit(_PROFILE_SIGMOID_SLOPE * (scores - np.quantile(scores, _PROFILE_QUANTILE)))
        mean = inputs.mean(axis=0)
        weights = (membership @ inputs / membership.sum() - mean) / (inputs.var(axis=0) + 0.01)
        weights /= max((inputs @ weights).std(), 1e-3)
        self.parameters |= {
            "profile_weights": weights.astype(np.float32),
            "profile_similarity_moments": (weights @ mean, 1.0),
        }
        self.fit_moments("score_moments", self.add_profile_similarity(nodes))

    def stack_profile_inputs(self, nodes: np.ndarray | slice) -> np.ndarray:
        return np.hstack([self.z_scores[nodes], self.neighbour_mean_scores[nodes][:, None]], dtype=np.float32)

    def add_profile_similarity(self, nodes: np.ndarray | slice) -> np.ndarray:
        """Return the base scores of `nodes` plus their clipped similarity to the profile."""
        projections = self.stack_profile_inputs(nodes) @ self.parameters["profile_weights"]
        # In float64, the result is the same for a mean of type np.float64, as fitted, and of type float, as loaded.
        similarity = self.standardise_values("profile_similarity_moments", projections.astype(np.float64))
        return self.base_scores[nodes] + similarity.clip(-_MAX_PROFILE_SIMILARITY, _MAX_PROFILE_SIMILARITY)

    def format_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Cite the neighbours first if their mean score exceeds the node's z-score norm."""
        reasons, norms = super().format_reasons(nodes), self.z_score_norms
        indices = np.flatnonzero(self.neighbour_mean_scores[nodes] > np.maximum(norms[nodes], _MIN_CITED_SCORE))
        neighbours = self.graph.adjacency[nodes[indices]]
        anomalous_counts = format_feature_values(neighbours @ (norms > _MIN_CITED_SCORE).astype(np.float32), "count")
        counts = anomalous_counts + " of " + format_feature_values(np.diff(neighbours.indptr), "count")
        prefix = f"deals with {get_display_nouns(self.graph)[1]} that behave anomalously (" + counts + "); "
        return reasons.scatter(indices, prefix + reasons.gather(indices))

    def explain_neighbours(self, node: int) -> pl.DataFrame:
        """Return the node's neighbours of highest z-score norm, with their reasons."""
        neighbours = self.graph.adjacency[[node]].indices
        nodes = neighbours[_select_top_indices(self.z_score_norms[neighbours])]
        return pl.DataFrame({"node": nodes, "oddness": self.z_score_norms[nodes], "note": self.format_reasons(nodes)})


def _compute_row_norms(vectors: np.ndarray, order: int) -> np.ndarray:
    """Return the norm of each row. `order` must be even."""
    return compute_squared_norms(vectors ** (order // 2)) ** (1 / order)


def _select_top_indices(scores: np.ndarray) -> np.ndarray:
    """Return the indices of up to `_MAX_TABLE_ROWS` scores above `_MIN_CITED_SCORE`, by descending score."""
    return np.argsort(-scores, kind="stable")[: min(_MAX_TABLE_ROWS, np.count_nonzero(scores > _MIN_CITED_SCORE))]
