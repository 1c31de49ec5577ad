"""The life cycle that all detectors share: validation, feature encoding, fitting, scoring, saving and loading."""

import copy
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from oddgraph._core import InputError, decode_value
from oddgraph._core.resources import limit_blas_threads
from oddgraph.detectors.estimator import EstimatorMixin
from oddgraph.detectors.isolation import NodeSelection, ScoreScale, add_isolated_nodes, extract_subgraph
from oddgraph.detectors.known.model import KnownModel
from oddgraph.detectors.options import DetectorOptions
from oddgraph.detectors.serialisation import write_model_file
from oddgraph.features.encoder import FeatureEncoder, NodeFeatures
from oddgraph.graph import Graph, require_graph
from oddgraph.options.base import validate_options
from oddgraph.results.ranking import Ranking


@runtime_checkable
class Detector(Protocol):
    """What `rank` and `scan` need of a detector instance."""

    def fit(self, graph: Graph) -> Self: ...
    def ranking(self, graph: Graph | None = None) -> Ranking: ...


class BaseDetector(EstimatorMixin, DetectorOptions, ABC):
    """A subclass is a dataclass of its options, with a `registry_name` and the four abstract methods."""

    registry_name: ClassVar[str]  # the key of `DETECTORS` whose factory is the class itself

    encoder_: FeatureEncoder
    _node_selection: NodeSelection | None = None  # None applies the model to every node
    _decision_scores: np.ndarray | None = None
    _fitted_ranking: Ranking | None = None  # None after loading, since a model file does not hold the graph
    _input_paths: tuple[Path, ...] = ()  # of the fitted graph; `save` does not replace them
    known_model_: KnownModel | None = None  # learned from known labels, on top of the label-free scores

    @abstractmethod
    def _fit_model(self, graph: Graph, encoder: FeatureEncoder, features: NodeFeatures) -> Ranking:
        """Learn the model from `graph`, store it on the detector, and return the ranking of `graph`."""

    @abstractmethod
    def _rank_nodes(self, graph: Graph, features: NodeFeatures) -> Ranking:
        """Score `graph` with the fitted model, without changing the model."""

    @abstractmethod
    def _export_model(self) -> Any:
        """Return the fitted model as a tree of dictionaries, lists, scalars, arrays and `model_record` instances."""

    @abstractmethod
    def _import_model(self, state: Any) -> None:
        """Set the fitted model from the tree of `_export_model`, in which records have become dictionaries."""

    @property
    def _uses_raw_attributes(self) -> bool:
        """Whether the feature encoder leaves node attributes unscaled."""
        return False

    @property
    def _separates_isolated_nodes(self) -> bool:
        """Whether `fit` leaves isolated nodes out of the model (see `isolation`). Requires `_get_score_scale`."""
        return False

    def _get_score_scale(self) -> ScoreScale:
        """Return the scale of the fitted model's score components."""
        raise NotImplementedError

    def _get_overflow_hint(self) -> str:
        """Return the correction that the error for a non-finite score suggests."""
        return "Check the graph for extreme values."

    def _export_options(self) -> dict[str, Any]:
        """Return the constructor arguments to store in a model file."""
        return asdict(self)

    @property
    def is_fitted(self) -> bool:
        return hasattr(self, "encoder_")

    @property
    def decision_scores_(self) -> np.ndarray:
        """The fitted graph's scores, in node order."""
        if self._decision_scores is not None:
            return self._decision_scores
        if self.is_fitted:
            raise AttributeError(
                "This detector has no decision_scores_, because model format 1 did not store an autoencoder's scores. "
                "Call decision_function(graph) on the graph that it was fitted on."
            )
        raise AttributeError("The detector is not fitted, so it has no decision_scores_. Call fit(graph) first.")

    def fit(self, graph: Graph, *, known: Any = None) -> Self:
        """Learn from `graph` and from the labels `known` (see `rank`), and store its scores in ``decision_scores_``."""
        validate_options(self)
        require_graph(graph, type(self).__name__)
        fitted = copy.copy(self)  # an error leaves `self` unchanged
        fitted.known_model_, fitted._fitted_ranking = None, None
        ranking = fitted._fit_graph(graph)
        fitted._decision_scores, fitted._input_paths = ranking.scores, graph.files
        ranking = replace(ranking, fitted_detector=fitted)
        ranking = ranking if known is None else ranking.rerank(known)
        vars(self).update(vars(ranking.fitted_detector), _fitted_ranking=ranking)
        return self

    def attach_known_model(self, known_model: KnownModel, graph: Graph, scores: np.ndarray) -> Self:
        """Return a copy that applies `known_model`, which gives `graph` the `scores`."""
        detector = copy.copy(self)
        detector.known_model_, detector._decision_scores, detector._input_paths = known_model, scores, graph.files
        return detector

    def decision_function(self, graph: Graph) -> np.ndarray:
        """Return each node's score on the fitted scale, in node order. Higher is more anomalous."""
        return self.ranking(graph).scores

    def ranking(self, graph: Graph | None = None) -> Ranking:
        """Return the scores and reasons of `graph`, which needs the fitted graph's columns, or of the fitted graph."""
        self._require_fitted()
        if graph is not None:
            is_selected, ranking = self._select_nodes(graph), None
            if is_selected.any():
                subgraph = extract_subgraph(graph, is_selected, keep_edges=True)
                ranking = self._rank_nodes(subgraph, self._encode_features(subgraph))
            snapshot = copy.copy(self)  # a later `fit` does not affect the ranking
            snapshot._fitted_ranking = None
            ranking = replace(self._complete_ranking(graph, ranking), fitted_detector=snapshot)
            return ranking if self.known_model_ is None else ranking.rerank(None)
        if self._fitted_ranking is None:
            raise InputError("A loaded detector does not hold the graph that it was fitted on. Give it a graph.")
        return self._fitted_ranking

    def is_fitted_to(self, graph: Graph) -> bool:
        """Return whether `graph` is the very object that `fit` was called with."""
        return self._fitted_ranking is not None and self._fitted_ranking.graph is graph

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted detector to a model file, which `load_detector` reads."""
        self._require_fitted()
        state = {
            "options": self._export_options(),
            "encoder": self.encoder_,
            "model": self._export_model(),
            "node_selection": self._node_selection,
            "known_model": self.known_model_,
            "scores": self._decision_scores,
        }
        write_model_file(path, self.registry_name, state, self._input_paths)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a fitted detector from the state that `save` wrote."""
        detector = cls(**state["options"])
        detector.encoder_ = decode_value(FeatureEncoder, state["encoder"])
        detector._import_model(state["model"])
        detector._node_selection = decode_value(NodeSelection | None, state["node_selection"])
        detector.known_model_ = decode_value(KnownModel | None, state["known_model"])
        detector._decision_scores = state["scores"]
        return detector

    def _fit_graph(self, graph: Graph) -> Ranking:
        """Fit the encoder and the label-free model, and return the ranking of `graph`."""
        self._node_selection = selection = NodeSelection.fit(graph) if self._separates_isolated_nodes else None
        subgraph = extract_subgraph(graph, selection.select_nodes(graph), keep_edges=True) if selection else graph
        with limit_blas_threads():
            self.encoder_, features = FeatureEncoder.fit_encode(subgraph, raw=self._uses_raw_attributes)
        return self._complete_ranking(graph, self._fit_model(subgraph, self.encoder_, features))

    def _select_nodes(self, graph: Graph) -> np.ndarray:
        """Validate `graph`, and return the (node count,) Boolean mask of the nodes that the model is applied to."""
        self._require_fitted()
        require_graph(graph, type(self).__name__)
        self.encoder_.validate_graph(graph)
        return self._node_selection.select_nodes(graph) if self._node_selection else np.ones(graph.n_nodes, bool)

    def _encode_features(self, subgraph: Graph) -> NodeFeatures:
        with limit_blas_threads():
            return self.encoder_.encode(subgraph)

    def _complete_ranking(self, graph: Graph, ranking: Ranking | None) -> Ranking:
        """Add the other nodes of `graph` and the notes to the `ranking` of the selected nodes, and check the scores."""
        if ranking is None or len(ranking) < graph.n_nodes:
            selection, scale = self._node_selection, self._get_score_scale()
            assert selection is not None
            ranking = add_isolated_nodes(graph, selection, ranking, self._encode_features, self._rank_nodes, scale)
        if non_finite_count := np.count_nonzero(~np.isfinite(ranking.scores)):
            raise InputError(
                f"The {ranking.detector} detector computed a NaN or infinite score for {non_finite_count:,} of "
                f"{graph.n_nodes:,} nodes. {self._get_overflow_hint()}"
            )
        if graph.is_outside is not None and graph.is_outside.any():  # An outside node is not a party, so it ranks last.
            ranking = replace(ranking, scores=np.where(graph.is_outside, ranking.scores.min(), ranking.scores))
        return ranking.add_notes(self.encoder_.notes)

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise InputError("The detector is not fitted. Call fit(graph) first.")
