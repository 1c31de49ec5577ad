"""The enhanced graph autoencoder of Zhang and Jung (Applied Sciences 15(15), 8691, 2025), in linear memory.

Each node's attributes are extended by those of its subgraph. Two encoders propagate them, one over the edges and one
over node-subgraph similarities, and two decoders reconstruct the attributes and the adjacency. A node's anomaly score
is its reconstruction error. docs/autoencoder.md describes the three forms.

Modules that import torch are imported inside methods, after `NeuralDetector` has checked that it is installed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from oddgraph._core import decode_value, make_unknown_name_error
from oddgraph.detectors.egae.compression import FeatureCompressor
from oddgraph.detectors.egae.reasons import Explainer
from oddgraph.detectors.egae.settings import PAPER_DIMENSION, PAPER_EPOCHS, PAPER_OPTIONS, Settings
from oddgraph.detectors.egae.standardisation import ErrorStandardiser, ReconstructionErrors, ScoreTerms
from oddgraph.detectors.isolation import ScoreScale, extract_subgraph, find_attributed_nodes
from oddgraph.detectors.neural.detector import NeuralDetector, select_device
from oddgraph.features.encoder import FeatureEncoder, NodeFeatures
from oddgraph.graph import Graph
from oddgraph.results.ranking import Ranking, ScoreComponent

if TYPE_CHECKING:
    from oddgraph.detectors.egae.inputs import ModelInputs
    from oddgraph.detectors.egae.network import Autoencoder


@dataclass(kw_only=True, eq=False)
class EGAE(Settings, NeuralDetector):
    """An unsupervised detector of anomalous nodes. ``EGAE()`` needs no tuning; `paper` gives the published model.

    The options are those of `Settings`. After `fit`, ``decision_scores_`` is ``(1 - alpha) * structure_errors_ +
    alpha * attribute_errors_``, ``embeddings_`` has a row for each node, and ``losses_`` a value for each epoch.
    """

    registry_name: ClassVar[str] = "egae"

    @classmethod
    def paper(cls, dataset: str, **options: Any) -> Self:
        """Return the published model, with its options for cora, citeseer, pubmed, blogcatalog, flickr or acm."""
        if str(dataset).lower() not in PAPER_OPTIONS:
            raise make_unknown_name_error("data set", dataset, PAPER_OPTIONS)
        preset = cls(form="paper", dimension=PAPER_DIMENSION, epochs=PAPER_EPOCHS, neighbourhood_selection=True)
        return replace(preset, **PAPER_OPTIONS[dataset.lower()] | options)

    @classmethod
    def dominant(cls, **options: Any) -> Self:
        """Return DOMINANT (Ding et al. 2019), the paper's main baseline: the model without its four components."""
        preset = cls(
            form="dominant",
            enhancement="none",
            similarity_view=False,
            structure_learning=False,
            dimension=PAPER_DIMENSION,
            epochs=100,
            alpha=0.8,
            learning_rate=0.005,
        )
        return replace(preset, **options)

    def embed(self, graph: Graph) -> np.ndarray:
        """Return the final embedding (equation 9) of each node of `graph`, as (node count, dimension) float32.

        In the adapted form, it is zero for a node that has neither edges nor attributes.
        """
        is_selected = self._select_nodes(graph)
        embeddings = self._embed_isolated_nodes(graph, is_selected)
        if is_selected.any():
            embeddings[is_selected] = self._embed_subgraph(extract_subgraph(graph, is_selected, keep_edges=True))
        return embeddings

    def _embed_isolated_nodes(self, graph: Graph, is_selected: np.ndarray) -> np.ndarray:
        """Return a row for each node of `graph`, which is zero for the nodes in the mask `is_selected`."""
        embeddings = np.zeros((graph.n_nodes, self._fitted_options.dimension), np.float32)
        if (mask := ~is_selected & find_attributed_nodes(graph)).any():
            embeddings[mask] = self._embed_subgraph(extract_subgraph(graph, mask, keep_edges=False))
        return embeddings

    def _embed_subgraph(self, subgraph: Graph) -> np.ndarray:
        return self._compute_errors(subgraph, self._encode_features(subgraph)).embeddings

    @property
    def _separates_isolated_nodes(self) -> bool:
        return self.form == "adapted"  # the published models train on every node

    def _get_score_scale(self) -> ScoreScale:
        return ScoreScale(self.registry_name, partial(np.multiply, self._fitted_options.alpha), 0.0, np.sum)

    @property
    def _uses_raw_attributes(self) -> bool:
        return self.form == "paper"

    def _prepare_training(
        self, graph: Graph, features: NodeFeatures
    ) -> tuple[Autoencoder, ModelInputs, FeatureCompressor | None]:
        """Return an untrained network and its inputs, both on the device, and the fitted compressor if one is used."""
        from oddgraph.detectors.egae.inputs import ModelInputs
        from oddgraph.detectors.egae.network import Autoencoder

        device, compressor = select_device(self.device), None
        if self.form == "adapted" and features.sparse_features is not None:
            compressor = FeatureCompressor.fit(features.sparse_features, graph.adjacency, self.seed)
        inputs = ModelInputs.build_inputs(graph.adjacency, features, compressor, self, device)
        return Autoencoder(self, inputs.schema).to(device), inputs, compressor

    def _fit_model(self, graph: Graph, encoder: FeatureEncoder, features: NodeFeatures) -> Ranking:
        from oddgraph.detectors.egae.losses import compute_loss
        from oddgraph.detectors.egae.scoring import compute_errors

        network, inputs, compressor = self._prepare_training(graph, features)
        rng = np.random.default_rng(self.seed)
        losses = self._train_network(network, partial(compute_loss, network, inputs, self, rng))
        errors = compute_errors(network, inputs, self)
        self._store_network(network, losses)
        self._schema, self._compressor = inputs.schema, compressor
        self._standardiser = ErrorStandardiser.fit(graph, errors, standardise_errors=self.form == "adapted")
        terms = self._standardiser.compute_terms(graph, errors)
        self.structure_errors_, self.attribute_errors_ = terms.structure, terms.attributes
        self.embeddings_ = errors.embeddings
        return self._build_ranking(graph, features, errors, terms)

    def _fit_graph(self, graph: Graph) -> Ranking:
        """Extend the per-node results of `_fit_model` to the isolated nodes, whose structure error is 0."""
        ranking = super()._fit_graph(graph)
        if self._node_selection and not (is_selected := self._node_selection.select_nodes(graph)).all():
            embeddings = self._embed_isolated_nodes(graph, is_selected)
            errors = np.array([np.zeros(graph.n_nodes), ranking.scores / (self.alpha or 1)])
            embeddings[is_selected] = self.embeddings_
            errors[:, is_selected] = self.structure_errors_, self.attribute_errors_
            self.embeddings_, (self.structure_errors_, self.attribute_errors_) = embeddings, errors
        return ranking

    def _rank_nodes(self, graph: Graph, features: NodeFeatures) -> Ranking:
        errors = self._compute_errors(graph, features)
        return self._build_ranking(graph, features, errors, self._standardiser.compute_terms(graph, errors))

    def _compute_errors(self, graph: Graph, features: NodeFeatures) -> ReconstructionErrors:
        from oddgraph.detectors.egae.inputs import ModelInputs
        from oddgraph.detectors.egae.scoring import compute_errors

        settings = self._fitted_options
        inputs = ModelInputs.build_inputs(
            graph.adjacency, features, self._compressor, settings, select_device(self.device)
        )
        return compute_errors(self._copy_network_to_device(), inputs, settings)

    def _build_ranking(
        self, graph: Graph, features: NodeFeatures, errors: ReconstructionErrors, terms: ScoreTerms
    ) -> Ranking:
        settings = self._fitted_options
        relative_norms = self._compressor.compute_relative_norms(features.sparse_features) if self._compressor else None
        explainer = Explainer(
            graph, features, errors, relative_norms, terms.is_triangle_error, settings.neighbourhood_selection
        )
        structure, attributes = self._standardiser.compute_contributions(terms, settings.alpha)
        components = (
            ScoreComponent(
                "attributes",
                attributes.values,
                explainer.format_attribute_reasons,
                explain_columns=explainer.explain_columns,
                min_notable_value=attributes.min_notable_value,
            ),
            ScoreComponent(
                "structure",
                structure.values,
                explainer.format_structure_reasons,
                explain_neighbours=explainer.explain_neighbours,
                min_notable_value=structure.min_notable_value,
            ),
        )
        scores = (1 - settings.alpha) * terms.structure + settings.alpha * terms.attributes
        name = "dominant" if settings.form == "dominant" else "egae"
        return Ranking(graph, name, scores, components, self._get_training_notes())

    def _export_model(self) -> Any:
        records = {"schema": self._schema, "compressor": self._compressor, "standardiser": self._standardiser}
        return self._export_network() | records

    def _import_model(self, state: Any) -> None:
        from oddgraph.detectors.egae.inputs import AttributeSchema
        from oddgraph.detectors.egae.network import Autoencoder

        self._schema = decode_value(AttributeSchema, state["schema"])
        self._compressor = decode_value(FeatureCompressor | None, state["compressor"])
        self._standardiser = decode_value(ErrorStandardiser, state["standardiser"])
        self._import_network(Autoencoder(self, self._schema), state)
