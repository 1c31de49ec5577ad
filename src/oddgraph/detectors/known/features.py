"""The features from which known labels are learned. They do not depend on the labels, so they are computed once.

A node's *own* columns are z-scores: its attributes, its behaviour among nodes of similar activity and among its whole
type, the timing and the relation types of its edges, its degree, and its label-free score components. Their means over
one hop and over two hops follow. All are stored as int8 *codes*, so a million nodes with 200 columns take 200 MB.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from oddgraph._core import InputError, model_record
from oddgraph._core.resources import map_blocks, require_memory
from oddgraph._core.sparse import multiply_dense
from oddgraph.detectors.embedding import Embedder, compute_tfidf
from oddgraph.detectors.isolation import NodeSelection, extract_subgraph
from oddgraph.features.behaviour import add_reverse_edges
from oddgraph.features.encoder import FeatureEncoder, NodeFeatures
from oddgraph.features.feature import Feature
from oddgraph.features.relations import RelationTable
from oddgraph.features.scaling import NormalScoreTransform
from oddgraph.features.timing import generate_timing_features
from oddgraph.features.wording import get_display_nouns
from oddgraph.graph import Graph, find_isolated_nodes
from oddgraph.results.ranking import Ranking

HOP_COUNT = 2
CODES_PER_Z_SCORE = 25  # so z-scores are clipped at about 5
ROWS_PER_BLOCK = 2048
_MAX_SAMPLE_SIZE = 1 << 14  # nodes of each type from which the transforms are estimated
_STRATUM_SAMPLE_SIZE = 512
_MAX_INDICATOR_LEVELS = 32  # of each category
_MIN_TYPE_SAMPLE_SIZE = 5  # a type with fewer connected nodes is transformed on the scale of all types


@dataclass(frozen=True, eq=False)
class CodedNodes:
    """The features of one graph's nodes."""

    codes: np.ndarray  # (nodes, (1 + HOP_COUNT) * len(features)) int8: the own columns, then those of each hop
    features: list[Feature]  # one for each own column
    strata: np.ndarray  # (nodes,) int32: twice the type code, plus 1 for an isolated node
    stratum_samples: dict[int, np.ndarray]  # node indices, for each stratum that has nodes
    label_free_z_scores: np.ndarray  # (nodes,) float32


@model_record("encoder", "embedder", "component_names", "is_undirected", "transforms")
@dataclass(frozen=True, eq=False)
class NodeCoder:
    """The fitted transforms, with which a later graph gets the same columns."""

    encoder: FeatureEncoder
    embedder: Embedder | None  # of the sparse attributes
    component_names: list[str]  # of the label-free ranking
    is_undirected: bool  # an undirected graph has fewer columns
    transforms: list[NormalScoreTransform]  # for the label-free score, the unscaled own columns, and each hop

    @classmethod
    def fit_encode(cls, ranking: Ranking) -> tuple[Self, CodedNodes]:
        """Fit a coder to the graph of the label-free `ranking`, and return it with the features of that graph."""
        graph, selection = ranking.graph, NodeSelection.fit(ranking.graph)
        is_selected = selection.select_nodes(graph) if selection else np.ones(graph.n_nodes, bool)
        encoder, encoded = FeatureEncoder.fit_encode(extract_subgraph(graph, is_selected, keep_edges=True))
        encoded = encoded if is_selected.all() else encoder.encode(graph)
        selected_nodes = ranking.order[is_selected[ranking.order]]
        types = encoded.node_types[selected_nodes]
        members = [selected_nodes[indices] for indices in encoder.type_encoder.list_members(types)]
        samples = [
            sample_evenly(nodes if len(nodes) >= _MIN_TYPE_SAMPLE_SIZE else selected_nodes, _MAX_SAMPLE_SIZE)
            for nodes in members
        ]
        embedder = None
        if encoded.sparse_features is not None:
            embedder = Embedder.fit(encoded.dense_features[:, :0], encoded.sparse_features, samples[:1])
        coder = cls(encoder, embedder, [component.name for component in ranking.components], graph.undirected, [])
        return coder, coder._encode_nodes(ranking, encoded, samples)

    def encode_ranking(self, ranking: Ranking) -> CodedNodes:
        """Return the features of the graph of the label-free `ranking`, without refitting."""
        self.encoder.validate_graph(ranking.graph)
        if self.encoder.edge_schema is not None and ranking.graph.undirected != self.is_undirected:
            raise InputError(
                f"The model learned from {'undirected' if self.is_undirected else 'directed'} edges, and this graph's "
                "are not. Read both graphs in the same way, or fit a new detector."
            )
        return self._encode_nodes(ranking, self.encoder.encode(ranking.graph), None)

    @property
    def stratum_count(self) -> int:
        return 2 * (len(self.encoder.type_encoder.names) + 1)

    def _encode_nodes(self, ranking: Ranking, encoded: NodeFeatures, samples: list[np.ndarray] | None) -> CodedNodes:
        """Encode the nodes. With `samples`, which has node indices for each type, also fill `transforms` in place."""
        graph, types, scaled_count = ranking.graph, encoded.node_types, len(encoded.features)

        def write_z_scores(
            index: int, values: np.ndarray, groups: np.ndarray, output: np.ndarray, start: int = 0
        ) -> None:
            if samples is not None:
                self.transforms.append(NormalScoreTransform.fit(values, samples))
            self.transforms[index].write_scores(values, groups, output, start)

        label_free_z_scores = np.empty((graph.n_nodes, 1), np.float32)
        write_z_scores(0, ranking.scores[:, None], np.zeros_like(types), label_free_z_scores)
        unscaled = list(self._generate_unscaled_features(ranking, encoded))
        width = scaled_count + len(unscaled)
        require_memory(15.0 * graph.n_nodes * width, "Learning from known labels", "Rank a part of the graph.")
        values = np.empty((graph.n_nodes, width), np.float32)
        values[:, :scaled_count] = encoded.dense_features
        write_z_scores(1, np.array([feature.values for feature in unscaled], float).T, types, values, scaled_count)

        codes = np.empty((graph.n_nodes, (1 + HOP_COUNT) * width), np.int8)
        _quantise_z_scores(values, codes[:, :width])
        for hop in range(1, 1 + HOP_COUNT):
            z_scores, values = values, multiply_dense(graph.adjacency, values, 1 / np.maximum(graph.degree, 1))
            # Rounding keeps the order of summation from separating equal means. The previous buffer is reused.
            write_z_scores(1 + hop, values.round(4, out=values), types, z_scores)
            _quantise_z_scores(z_scores, codes[:, hop * width : (hop + 1) * width])
        features = encoded.features + [
            replace(feature, peer_groups=types, peer_quantiles=quantiles)
            for feature, quantiles in zip(unscaled, self.transforms[1].quantiles.swapaxes(0, 1), strict=True)
        ]
        strata = 2 * types + find_isolated_nodes(graph.source, graph.target, graph.n_nodes)
        ordered_strata = strata[ranking.order]
        stratum_samples = {
            stratum: sample_evenly(ranking.order[ordered_strata == stratum], _STRATUM_SAMPLE_SIZE)
            for stratum in np.unique(strata).tolist()
        }
        return CodedNodes(codes, features, strata.astype(np.int32), stratum_samples, label_free_z_scores[:, 0])

    def _generate_unscaled_features(self, ranking: Ranking, encoded: NodeFeatures) -> Iterator[Feature]:
        graph = ranking.graph
        # Without its exposure adjustment, a behaviour feature also measures volume.
        yield from (replace(feature, adjustment=None) for feature in encoded.features if feature.adjustment)
        yield from self._generate_indicator_features(graph, {feature.name for feature in encoded.features})
        if (schema := self.encoder.edge_schema) is not None:
            symmetric_graph = add_reverse_edges(graph) if graph.undirected else graph
            yield from generate_timing_features(symmetric_graph)
            directions = (True,) if graph.undirected else (True, False)
            for is_outgoing in directions if schema.relations else ():
                table = RelationTable(
                    symmetric_graph, schema.relations, get_display_nouns(graph)[0], is_outgoing=is_outgoing
                )
                yield from table.generate_relation_features()
        if self.embedder is not None:
            tfidf = compute_tfidf(sp.csr_array(encoded.sparse_features), self.embedder.idf)
            for axis, values in enumerate(multiply_dense(tfidf, self.embedder.sparse_axes).T):
                yield Feature(f"axis {axis + 1} of the sparse attributes", values)
        yield Feature("number of neighbours", graph.degree, unit="count")
        yield Feature("label-free score", ranking.scores.round(4))
        values_by_name = {component.name: component.values for component in ranking.components}
        for name in self.component_names:
            yield Feature(f"{name} score", values_by_name.get(name, np.full(graph.n_nodes, np.nan)).round(4))

    def _generate_indicator_features(self, graph: Graph, encoded_names: set[str]) -> Iterator[Feature]:
        """Yield an indicator for each frequent level of a category, unless its name is in `encoded_names`."""
        for column in (column for column in self.encoder.columns if column.levels):
            codes = column.encode_levels(graph.node_table)
            for code, level in enumerate(column.levels[:_MAX_INDICATOR_LEVELS]):
                if (name := f"{column.name} = {level}") not in encoded_names:
                    template = f"{column.name} is ", ""
                    yield Feature(name, codes == code, template, "indicator", label=graph.node_table[column.name])


def sample_evenly(nodes: np.ndarray, max_count: int) -> np.ndarray:
    """Return a systematic sample of `nodes`. If they are ordered by score, it does not depend on node order."""
    return (
        nodes if len(nodes) <= max_count else nodes[((np.arange(max_count) + 0.5) * len(nodes) / max_count).astype(int)]
    )


def _quantise_z_scores(z_scores: np.ndarray, output: np.ndarray) -> None:
    def quantise_block(start: int, stop: int) -> None:
        output[start:stop] = (z_scores[start:stop] * CODES_PER_Z_SCORE).round().clip(-127, 127)

    map_blocks(quantise_block, len(z_scores), ROWS_PER_BLOCK)
