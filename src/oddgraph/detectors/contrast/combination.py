"""Calibrates the score components to one scale: the log odds that a node is anomalous in that respect.

With ``L(x) = slope * x + intercept`` from `_LINEAR_TERMS`, and ``Q(z) = max(z - _QUADRATIC_TAIL_START, 0)**2 / 2``::

    links      = L(links log odds, saturating at _MAX_LINK_LOG_ODDS)   [+ _LINK_OFFSET_WITH_BEHAVIOUR]
    collusion  = L(collusion score - _COLLUSION_MEAN_MULTIPLE * its mean)
    behaviour  = L(z) + Q(z)                                           for the behaviour outlier score z
    extreme    = L(z) + Q(z)                                           for the attribute outlier score z
    context    = L(asinh(context log odds)) + _DISSIMILARITY_WEIGHT * homophily * dissimilarity
                 + softplus(extreme + _ASSOCIATION_WEIGHT * tail_context_association) - softplus(extreme)
    shared     = _SHARED_INTERCEPT + _SHARED_SLOPE * min(z, the neighbours' mean of min(z, _MAX_SHARED_Z_SCORE))
    attributes = extreme + logaddexp(context, shared)

So extreme attributes multiply the context odds by ``1 + exp(extreme + association term)``. The product is split by
``extreme`` alone, so that only a node with extreme attributes has them as its reason. Extreme nodes that are linked to
each other fit their neighbourhoods, and ``shared`` keeps that from cancelling their extreme attributes. The fitted
terms adapt the weight of the evidence to the graph:

- Dissimilarity to the neighbours counts in proportion to the homophily.
- Extreme attributes count more if they are associated with high context log odds. A large norm of sparse attributes
  counts less if the association is negative, since it is then only the tail of the normal nodes.
- Collusion counts less where it is frequent, as in a co-authorship graph.

The constants were tuned on labelled graphs (see docs/ranking.md), and are the same for every graph.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import model_record
from oddgraph.features.scaling import NormalScoreTransform

_LINEAR_TERMS = {  # (slope, intercept); the intercept is the prior log odds
    "context": (1.0, -1.5),
    "links": (2.5, -6.5),
    "collusion": (8.0, -5.0),
    "attributes": (2.0, -2.5),
    "behaviour": (1.5, -1.5),
}
_DISSIMILARITY_WEIGHT = 2.2
_LINK_OFFSET_WITH_BEHAVIOUR = -2.0  # behaviour features are computed from the same edges
_MAX_LINK_LOG_ODDS = 8.0  # a few thousand negative samples cannot support higher log odds
_QUADRATIC_TAIL_START = 3.0  # standard deviations
_TAIL_QUANTILE = 0.96  # of the attribute outlier score
_TAIL_PSEUDO_COUNT = 20  # nodes; shrinks the association towards 0
_ASSOCIATION_WEIGHT = 18.0  # nats per unit
_MAX_ASSOCIATION = 0.2  # in magnitude; a negative association counts only with sparse attributes
_HUB_DEGREE_QUANTILE = 0.99
_COLLUSION_MEAN_MULTIPLE = 2.5
_SHARED_INTERCEPT = -4.5
_SHARED_SLOPE = 6.0
_MAX_SHARED_Z_SCORE = 1.0  # of each neighbour, so that the term raises extreme nodes but does not fill the top


@dataclass(frozen=True, eq=False)
class ComponentInputs:
    """The uncalibrated evidence. Every array is (nodes,), and None if the graph has no such evidence."""

    node_types: np.ndarray
    degree: np.ndarray
    context_log_odds: np.ndarray | None
    link_log_odds: np.ndarray
    embedding_similarity: np.ndarray  # the cosine of the node's embedding and its neighbourhood's
    sparse_norms: np.ndarray | None  # the 2-norm of the sparse attributes
    outlier_scores: dict[str, np.ndarray]  # for "attributes" and "behaviour", if present; roughly standard normal
    neighbour_outlier_scores: np.ndarray | None  # from `average_neighbour_scores`, for dense attributes
    collusion_scores: np.ndarray

    def stack_log_odds(self) -> np.ndarray:
        """Return (2, nodes) float64: the context log odds, or else the links log odds, and the links log odds."""
        context_log_odds = self.link_log_odds if self.context_log_odds is None else self.context_log_odds
        return np.array([context_log_odds, self.link_log_odds], np.float64)

    def stack_similarity_and_norm(self) -> np.ndarray:
        """Return (nodes, 2): the similarity, NaN for an isolated node, and the norm, or else the similarity again."""
        similarity = np.where(self.degree > 0, self.embedding_similarity, np.nan)
        return np.column_stack([similarity, similarity if self.sparse_norms is None else self.sparse_norms])


@model_record(
    "transform",
    "median_log_odds",
    "homophily",
    "hub_degree_thresholds",
    "collusion_offset",
    "tail_context_association",
    "shared_extremeness_intercept",
)
@dataclass(frozen=True, eq=False)
class ScoreCalibration:
    """Statistics of the fitted graph. The arrays are by node type, over the nodes that are not isolated."""

    transform: NormalScoreTransform  # of `ComponentInputs.stack_similarity_and_norm`
    median_log_odds: np.ndarray  # (type count, 2): of `ComponentInputs.stack_log_odds`
    homophily: np.ndarray  # (type count,): the mean embedding similarity
    hub_degree_thresholds: np.ndarray  # (type count,)
    collusion_offset: float
    tail_context_association: float  # the fraction of the tail's nodes with above-median context log odds, minus 0.5
    shared_extremeness_intercept: float  # -inf disables the term ``shared``

    @classmethod
    def fit(cls, inputs: ComponentInputs, type_members: list[np.ndarray]) -> Self:
        transform, log_odds = (
            NormalScoreTransform.fit(inputs.stack_similarity_and_norm(), type_members),
            inputs.stack_log_odds(),
        )
        members = [nodes[inputs.degree[nodes] > 0] for nodes in type_members]
        medians = np.array(
            [np.median(log_odds[:, nodes], axis=1) if len(nodes) else [0, 0] for nodes in members], float
        )
        association = 0.0
        if (extremeness := _compute_extremeness(inputs, compute_z_scores(inputs, transform)[1])) is not None:
            is_in_tail = (extremeness >= np.quantile(extremeness, _TAIL_QUANTILE)) & (inputs.degree > 0)
            signs = np.sign(log_odds[0, is_in_tail] - medians[inputs.node_types[is_in_tail], 0])
            association = float(signs.sum() / 2 / (len(signs) + _TAIL_PSEUDO_COUNT))
        return cls(
            transform=transform,
            median_log_odds=medians,
            homophily=np.array(
                [inputs.embedding_similarity[nodes].sum(dtype=float) / max(len(nodes), 1) for nodes in members]
            ),
            hub_degree_thresholds=np.array(
                [np.quantile(inputs.degree[nodes], _HUB_DEGREE_QUANTILE) if len(nodes) else 1.0 for nodes in members]
            ),
            collusion_offset=_COLLUSION_MEAN_MULTIPLE * float(inputs.collusion_scores.mean()),
            tail_context_association=association,
            shared_extremeness_intercept=_SHARED_INTERCEPT,
        )


def compute_z_scores(inputs: ComponentInputs, transform: NormalScoreTransform) -> np.ndarray:
    """Return (2, nodes) float64: the z-scores of the embedding similarity and of the sparse attributes' norm."""
    scores = np.empty((len(inputs.degree), 2), np.float32)
    transform.write_scores(inputs.stack_similarity_and_norm(), inputs.node_types, scores)
    return scores.T.astype(np.float64)


def compute_components(inputs: ComponentInputs, calibration: ScoreCalibration) -> dict[str, np.ndarray]:
    """Return the (nodes,) float64 log odds of each component that the graph has, by name."""
    node_types, degree = inputs.node_types, inputs.degree
    similarity_scores, norm_scores = compute_z_scores(inputs, calibration.transform)

    # An isolated node has no neighbourhood, and a hub's is necessarily heterogeneous: both are shrunk to the median.
    hub_discount = np.minimum(calibration.hub_degree_thresholds[node_types] / np.maximum(degree, 1), 1) ** 2
    medians = calibration.median_log_odds[node_types].T
    excess = np.vstack([inputs.stack_log_odds() - medians, -similarity_scores]) * (degree > 0)
    excess = np.where(excess > 0, hub_discount * excess, excess)
    (context, links), dissimilarity = medians + excess[:2], excess[2]

    links = np.where(links > 0, _MAX_LINK_LOG_ODDS * np.tanh(links / _MAX_LINK_LOG_ODDS), links)
    components = {
        "links": _apply_linear_term("links", links),
        "collusion": _apply_linear_term("collusion", inputs.collusion_scores - calibration.collusion_offset),
    }
    if inputs.context_log_odds is not None:
        dissimilarity *= _DISSIMILARITY_WEIGHT * calibration.homophily[node_types].clip(0)
        components["context"] = _apply_linear_term("context", np.arcsinh(context)) + dissimilarity
        if (extremeness := _compute_extremeness(inputs, norm_scores)) is not None:
            extreme = _compute_outlier_log_odds("attributes", extremeness)
            association = np.clip(
                calibration.tail_context_association,
                0 if inputs.sparse_norms is None else -_MAX_ASSOCIATION,
                _MAX_ASSOCIATION,
            )
            components["context"] += np.logaddexp(0, extreme + _ASSOCIATION_WEIGHT * association) - np.logaddexp(
                0, extreme
            )
            components["attributes"] = components["context"] + extreme
        if extremeness is not None and inputs.neighbour_outlier_scores is not None:
            z_scores = inputs.outlier_scores["attributes"]
            shared = _SHARED_SLOPE * np.minimum(z_scores, inputs.neighbour_outlier_scores)
            shared += calibration.shared_extremeness_intercept + _compute_outlier_log_odds("attributes", z_scores)
            components["attributes"] = np.logaddexp(components["attributes"], shared)
    if "behaviour" in inputs.outlier_scores:
        components["links"] += _LINK_OFFSET_WITH_BEHAVIOUR
        components["behaviour"] = _compute_outlier_log_odds("behaviour", inputs.outlier_scores["behaviour"])
    return components


def average_neighbour_scores(adjacency: sp.csr_array, z_scores: np.ndarray) -> np.ndarray:
    """Return each node's mean of its neighbours' `z_scores`, each at most `_MAX_SHARED_Z_SCORE`, or 0 without any."""
    capped_scores = np.minimum(z_scores, _MAX_SHARED_Z_SCORE).astype(np.float32)
    return adjacency @ capped_scores / np.maximum(np.diff(adjacency.indptr), 1)


def convert_attribute_z_scores(z_scores: np.ndarray) -> np.ndarray:
    """Return the component "attributes" for outlier scores `z_scores` and context log odds of 0."""
    return _LINEAR_TERMS["context"][1] + _compute_outlier_log_odds("attributes", z_scores)


def _apply_linear_term(component_name: str, values: np.ndarray) -> np.ndarray:
    slope, intercept = _LINEAR_TERMS[component_name]
    return slope * values + intercept


def _compute_outlier_log_odds(component_name: str, z_scores: np.ndarray) -> np.ndarray:
    """Return ``L(z) + Q(z)``. The quadratic term lets a very extreme value dominate all other evidence."""
    return _apply_linear_term(component_name, z_scores) + np.maximum(z_scores - _QUADRATIC_TAIL_START, 0) ** 2 / 2


def _compute_extremeness(inputs: ComponentInputs, norm_scores: np.ndarray) -> np.ndarray | None:
    """Return the maximum of the dense attributes' outlier score and the sparse attributes' `norm_scores`, if any."""
    if inputs.sparse_norms is None:
        return inputs.outlier_scores.get("attributes")
    return np.maximum(norm_scores, inputs.outlier_scores.get("attributes", -np.inf))
