"""The default detector, which contrasts each node with its neighbourhood, its peers and negative samples.

Each score component is the log odds that the node is anomalous in one respect (see `combination`). The score is their
log-sum-exp, so one component is sufficient. None can fill the top of the ranking (see `crowding`).

- **context** and **links**: its attributes, or its edges, are as likely to be random as real (`context`).
- **attributes**: its values are extreme (`outliers`), weighted up if its context log odds are high too.
- **behaviour**: the statistics of its edges are extreme among nodes of similar activity (`outliers`).
- **collusion**: it is in a dense subgraph that a link predictor does not explain (`collusion`).
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from oddgraph._core import decode_value, model_record, show_progress
from oddgraph._core.resources import limit_blas_threads, require_memory
from oddgraph._core.sparse import sum_rows
from oddgraph.detectors.base import BaseDetector
from oddgraph.detectors.contrast.collusion import Collusion, LinkPredictor
from oddgraph.detectors.contrast.combination import (
    ComponentInputs,
    ScoreCalibration,
    average_neighbour_scores,
    compute_components,
    compute_z_scores,
    convert_attribute_z_scores,
)
from oddgraph.detectors.contrast.context import ContextModel, NeighbourhoodAggregator, apply_by_type, fit_context_models
from oddgraph.detectors.contrast.crowding import compress_components, count_crowds
from oddgraph.detectors.contrast.edge_features import EdgeFeatures
from oddgraph.detectors.contrast.negative_sampling import HashedNodeOrder
from oddgraph.detectors.contrast.reasons import ComponentExplainer
from oddgraph.detectors.embedding import MAX_DIMENSION, Embedder
from oddgraph.detectors.isolation import ScoreScale
from oddgraph.detectors.outliers import compute_outlier_components
from oddgraph.features.encoder import FeatureEncoder, NodeFeatures
from oddgraph.graph import Graph
from oddgraph.results.ranking import Ranking

_EMBEDDER_SAMPLE_SIZE = 1 << 15  # nodes of each type
_NO_EVIDENCE_LOG_ODDS = -10.0


@model_record("outlier_parameters", "embedder", "context_models", "link_predictor", "calibration", "crowds")
@dataclass(frozen=True, eq=False)
class ContrastModel:
    """The fitted parameters, apart from the `FeatureEncoder`."""

    outlier_parameters: dict[str, dict[str, Any]]  # see `compute_outlier_components`
    embedder: Embedder
    context_models: list[ContextModel]  # by node type
    link_predictor: LinkPredictor
    calibration: ScoreCalibration
    crowds: dict[str, np.ndarray]  # from `count_crowds`


@dataclass(kw_only=True, eq=False)
class Contrast(BaseDetector):
    """Ranks nodes without labels or tuning. `seed` determines the negative samples; node order has no effect.

    `fit` estimates every parameter from a graph and stores its scores in ``decision_scores_``. `decision_function`
    scores another graph, which has the same columns, with those parameters.
    """

    registry_name: ClassVar[str] = "contrast"

    @property
    def _separates_isolated_nodes(self) -> bool:
        return True

    def _get_score_scale(self) -> ScoreScale:
        return ScoreScale(self.registry_name, convert_attribute_z_scores, _NO_EVIDENCE_LOG_ODDS, logsumexp)

    def _fit_model(self, graph: Graph, encoder: FeatureEncoder, features: NodeFeatures) -> Ranking:
        self.model_, ranking = _score_graph(graph, encoder, features, None, self.seed)
        return ranking

    def _rank_nodes(self, graph: Graph, features: NodeFeatures) -> Ranking:
        return _score_graph(graph, self.encoder_, features, self.model_, self.seed)[1]

    def _export_model(self) -> ContrastModel:
        return self.model_

    def _import_model(self, state: Any) -> None:
        self.model_ = decode_value(ContrastModel, state)


def _score_graph(
    graph: Graph, encoder: FeatureEncoder, encoded: NodeFeatures, model: ContrastModel | None, seed: int
) -> tuple[ContrastModel, Ranking]:
    """Rank `graph` with `model`. If that is None, each stage is fitted to the output of the previous ones."""
    dense, sparse = encoded.dense_features[:, : encoded.attribute_count], encoded.sparse_features
    sparse = sp.csr_array((graph.n_nodes, 0), dtype=np.float32) if sparse is None else sparse
    node_types, type_members = encoded.node_types, encoder.type_encoder.list_members(encoded.node_types)
    dimension = min(dense.shape[1], MAX_DIMENSION) + min(sparse.shape[1], MAX_DIMENSION)
    required_bytes = graph.n_nodes * (12 * dimension + 200) + 80 * graph.n_edges
    require_memory(required_bytes, "The ranking", "Rank a part of the graph.")

    with limit_blas_threads(), show_progress("Ranking", 5) as report_progress:
        outlier_parameters = model.outlier_parameters if model else {}
        outliers = compute_outlier_components(graph, encoded, type_members, outlier_parameters)
        node_order = HashedNodeOrder(graph.adjacency, dense, sparse, node_types, len(type_members), seed)
        report_progress(1)
        embedder = (
            model.embedder if model else Embedder.fit(dense, sparse, node_order.sample_by_type(_EMBEDDER_SAMPLE_SIZE))
        )
        edge_features = EdgeFeatures(graph.adjacency, dense, sparse, node_order, embedder)
        report_progress(2)
        link_predictor = model.link_predictor if model else LinkPredictor.fit(edge_features, seed)
        collusion = Collusion(edge_features, link_predictor)
        report_progress(3)
        aggregator = NeighbourhoodAggregator(edge_features)
        context_models = model.context_models if model else fit_context_models(aggregator)
        report_progress(4)
        context_log_odds, link_log_odds, similarity = apply_by_type(
            ContextModel.compute_log_odds, context_models, aggregator.real_nodes, node_types
        )

    inputs = ComponentInputs(
        node_types=node_types,
        degree=edge_features.degree,
        context_log_odds=context_log_odds if dimension else None,
        link_log_odds=link_log_odds,
        embedding_similarity=similarity,
        sparse_norms=np.sqrt(sum_rows(sparse, sparse.data.astype(np.float64) ** 2)) if sparse.shape[1] else None,
        outlier_scores={name: component.values for name, component in outliers.items()},
        neighbour_outlier_scores=(
            average_neighbour_scores(graph.adjacency, outliers["attributes"].values)
            if "attributes" in outliers
            else None
        ),
        collusion_scores=collusion.scores,
    )
    calibration = model.calibration if model else ScoreCalibration.fit(inputs, type_members)
    explainer = ComponentExplainer(
        graph,
        encoded,
        embedder,
        node_order,
        context_models,
        aggregator.real_nodes,
        collusion,
        outliers,
        inputs,
        norm_scores=compute_z_scores(inputs, calibration.transform)[1],
        median_norms=calibration.transform.quantiles[:, 1, 1],
    )
    log_odds = compute_components(inputs, calibration)
    crowds = model.crowds if model else count_crowds(log_odds)
    compress_components(log_odds, crowds)
    components = tuple(explainer.build_component(name, values) for name, values in log_odds.items())
    ranking = Ranking(graph, Contrast.registry_name, logsumexp(list(log_odds.values()), axis=0), components)
    return ContrastModel(outlier_parameters, embedder, context_models, link_predictor, calibration, crowds), ranking
