"""Turns a label-free ranking and known labels into a new ranking, and keeps the features for the next labels."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import require_unforked_process
from oddgraph._core.resources import limit_blas_threads
from oddgraph.detectors.known.features import NodeCoder
from oddgraph.detectors.known.fitting import fit_known_model
from oddgraph.detectors.known.model import KnownCases, KnownModel
from oddgraph.detectors.known.reasons import KnownExplainer
from oddgraph.detectors.known.review import cluster_nodes, order_candidates
from oddgraph.io.known import read_known_labels
from oddgraph.results.ranking import Ranking, ScoreComponent


class Learner:
    """The features of one graph. No method depends on an earlier call, so the rankings of a graph can share one.

    Attributes:
        label_free: The detector's ranking without known labels.
        earlier_model: What the detector had learned from known labels before it ranked this graph, if anything.
    """

    def __init__(self, label_free: Ranking) -> None:
        self.label_free = label_free
        self.earlier_model: KnownModel | None = label_free.fitted_detector and label_free.fitted_detector.known_model_
        with limit_blas_threads():
            if self.earlier_model is None:
                self.coder, self.nodes = NodeCoder.fit_encode(label_free)
            else:
                self.coder, self.nodes = self.earlier_model.coder, self.earlier_model.coder.encode_ranking(label_free)

    def rank_nodes(self, known: Any) -> Ranking:
        """Return the ranking with the labels `known`, in any form of `read_known_labels`."""
        labels, notes = read_known_labels(self.label_free.graph, known)
        ranking = replace(self.label_free, known=labels, shared_learner=self, notes=(*self.label_free.notes, *notes))
        has_labels, detector = (labels >= 0).any(), ranking.fitted_detector
        with limit_blas_threads():
            if (model := self._fit_model(labels) if has_labels else self.earlier_model) is None:
                return ranking
            components = self._build_components(model)
        scores = components[0].values + components[1].values
        if (is_outside := ranking.graph.is_outside) is not None:
            scores[is_outside] = scores.min()  # an outside node is not a party
        if has_labels and detector is not None:
            detector = detector.attach_known_model(model, ranking.graph, scores)
        # The shift puts the known anomalous nodes first and the known normal nodes last.
        shifts = (np.ptp(scores) + 1) * np.array([0, -1, 1])[labels + 1]
        notes = (*ranking.notes, _describe_cases(model.cases, int((labels >= 0).sum())))
        ranking = replace(ranking, scores=scores + shifts, components=components, notes=notes, fitted_detector=detector)
        return replace(ranking, known=np.where(labels >= 0, labels, self._earlier_labels))

    def order_for_review(self, ranking: Ranking, is_candidate: np.ndarray) -> np.ndarray:
        """Return the indices of the nodes in the mask `is_candidate`, by descending review priority in `ranking`."""
        require_unforked_process()
        if (is_outside := ranking.graph.is_outside) is not None:
            is_candidate = is_candidate & ~is_outside
        if not len(candidates := ranking.order[is_candidate[ranking.order]]):
            return candidates
        scores = self.nodes.label_free_z_scores if ranking.scores is self.label_free.scores else ranking.scores
        known = np.full(len(ranking), -1) if ranking.known is None else ranking.known
        return order_candidates(candidates, scores, self._clusters, known)

    @cached_property
    def _earlier_labels(self) -> np.ndarray:
        """The labels of the nodes that `earlier_model` was fitted to: those with a case's ID and its very features."""
        labels = np.full(len(self.label_free), -1, np.int8)
        if self.earlier_model is not None:
            cases = self.earlier_model.cases
            indices = self.label_free.graph.locate(cases.ids)
            is_identical = (indices >= 0) & (self.nodes.codes[indices] == cases.codes).all(axis=1)
            labels[indices[is_identical]] = cases.labels[is_identical]
        return labels

    @cached_property
    def _clusters(self) -> np.ndarray:
        with limit_blas_threads():
            return cluster_nodes(self.nodes, self.label_free.order, getattr(self.label_free.fitted_detector, "seed", 0))

    def _fit_model(self, labels: np.ndarray) -> KnownModel:
        order = self.label_free.order
        is_known = labels[order] >= 0
        indices = order[is_known]
        ids = self.label_free.graph.id_text.gather(indices).to_list()
        cases = KnownCases(ids, labels[indices], self.nodes.codes[indices], self.nodes.strata[indices])
        if self.earlier_model is not None:
            cases = cases.add_earlier_cases(self.earlier_model.cases)
        return fit_known_model(self.coder, self.nodes, cases, order if is_known.all() else order[~is_known])

    def _build_components(self, model: KnownModel) -> tuple[ScoreComponent, ScoreComponent]:
        """Return the two terms of the score."""
        explainer = KnownExplainer(self.label_free, self.nodes, model)
        learned = ScoreComponent(
            "learned",
            model.compute_learned_scores(self.nodes),
            explainer.format_learned_reasons,
            explainer.explain_columns,
            list_similar_cases=explainer.list_similar_cases,
            min_notable_value=0.0,
        )
        label_free = ScoreComponent(
            "label-free",
            model.label_free_weight * self.nodes.label_free_z_scores.astype(np.float64),
            explainer.format_label_free_reasons,
            partial(self._explain_largest_component, "explain_columns"),
            partial(self._explain_largest_component, "explain_neighbours"),
        )
        return learned, label_free

    def _explain_largest_component(self, callback_name: str, node: int) -> pl.DataFrame:
        """Return a table of the label-free component that gives `node` its label-free reason."""
        largest = max(self.label_free.components, key=lambda component: component.values[node], default=None)
        callback = getattr(largest, callback_name, None)
        return callback(node) if callback else pl.DataFrame()


def _describe_cases(cases: KnownCases, current_count: int) -> str:
    """Return the note on `cases`, of which `current_count` are labels of this graph."""
    positive_count, earlier_count = int(cases.labels.sum()), len(cases.labels) - current_count
    note = f"Learned from known labels: {positive_count:,} anomalous, {len(cases.labels) - positive_count:,} normal"
    return note + (f" ({earlier_count:,} of them stored in the model)." if earlier_count else ".")
