"""Keeps isolated nodes, which have no edge at all, from changing the scores of the other nodes.

A detector is fitted to the subgraph of the connected nodes, and scores that subgraph on its own, so no fitted scale,
stratum, sample or base rate depends on an isolated node. The only evidence about an isolated node is its attributes::

    attributes = min(the detector's own component, the outlier score among all nodes that have attributes)

The second term keeps a large population that differs from the connected nodes, such as dormant accounts with a balance
of 0, from being anomalous. It has a Bonferroni correction for the number of isolated nodes per fitted node. A column
that the detector does not read, because it is constant among the connected nodes, counts by that term alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import model_record
from oddgraph._core.resources import limit_blas_threads
from oddgraph.detectors.outliers import compute_outlier_components
from oddgraph.features.encoder import FeatureEncoder, NodeFeatures
from oddgraph.features.scaling import MAX_ABS_SCORE, NormalScoreTransform
from oddgraph.features.subgraphs import compute_row_norms
from oddgraph.graph import Graph, find_isolated_nodes
from oddgraph.results.ranking import Ranking, ScoreComponent, format_by_group

_MIN_SAMPLE_SIZE = 10  # fewer nodes determine no scale for an attribute
_MIN_Z_SCORE = -3.0  # the outlier score of a node without attributes
_OUTLIER_TAIL_VARIANCE = 2.0  # a standardised norm of few z-scores has a heavier upper tail than a standard normal


class ScoreScale(NamedTuple):
    """How a detector's score components express evidence."""

    detector_name: str
    convert_z_scores: Callable[[Any], Any]  # attribute outlier scores -> values of the component "attributes"
    neutral_value: float  # of any other component, for a node without edges
    sum_components: Callable[..., np.ndarray]  # ((components, nodes) values, axis=0) -> scores


@model_record("includes_isolated_nodes", "node_count")
@dataclass(frozen=True)
class NodeSelection:
    """Selects the nodes that a detector's model is applied to."""

    includes_isolated_nodes: bool  # those with attributes; true if the fitted graph had too few connected nodes
    node_count: int  # selected in the fitted graph

    @classmethod
    def fit(cls, graph: Graph) -> Self | None:
        """Return None if `graph` has neither edges nor attributes."""
        is_connected = ~find_isolated_nodes(graph.source, graph.target, graph.n_nodes)
        if (connected_count := int(is_connected.sum())) >= _MIN_SAMPLE_SIZE:
            return cls(False, connected_count)
        node_count = int((is_connected | find_attributed_nodes(graph)).sum())
        return cls(node_count > connected_count, node_count) if node_count else None

    def select_nodes(self, graph: Graph) -> np.ndarray:
        """Return a (node count,) Boolean mask, which is true for at least the endpoints of every edge."""
        is_connected = ~find_isolated_nodes(graph.source, graph.target, graph.n_nodes)
        return is_connected | find_attributed_nodes(graph) if self.includes_isolated_nodes else is_connected


def find_attributed_nodes(graph: Graph) -> np.ndarray:
    """Return a (node count,) mask of the nodes that have a value other than their type and name."""
    has_value, matrix = np.zeros(graph.n_nodes, bool), graph.attributes
    for column in graph.node_table:
        if column.name not in (graph.roles.node_type, graph.roles.name):
            has_value |= (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null().to_numpy()
    if matrix is None:
        return has_value
    if isinstance(matrix, np.ndarray):
        return has_value | ~np.isnan(matrix).all(axis=1)
    return has_value | (np.diff(sp.csr_array(matrix).indptr) > 0)


def extract_subgraph(graph: Graph, mask: np.ndarray, *, keep_edges: bool) -> Graph:
    """Return the nodes in `mask`, with every edge or with none, and with only the fields that a detector reads."""
    if keep_edges and mask.all():
        return graph
    nodes, edges = np.flatnonzero(mask), slice(None if keep_edges else 0)
    new_indices = np.cumsum(mask, dtype=np.int32) - 1
    return Graph(
        graph.ids.gather(nodes),
        new_indices[graph.source[edges]],
        new_indices[graph.target[edges]],
        graph.node_table[nodes] if graph.node_table.width else graph.node_table,
        graph.edge_table if keep_edges else graph.edge_table.clear(),
        None if graph.attributes is None else graph.attributes[nodes],
        graph.roles,
        undirected=graph.undirected,
        is_external=None if graph.is_external is None else graph.is_external[nodes],
        is_outside=None if graph.is_outside is None else graph.is_outside[nodes],
        timezone=graph.timezone,
        utc_offsets=None if graph.utc_offsets is None else graph.utc_offsets[edges],
    )


class _SubgraphComponent(NamedTuple):
    """A score component of a subgraph."""

    nodes: np.ndarray  # the subgraph's nodes, as ascending indices in the whole graph
    component: ScoreComponent


class _MergedComponent:
    """A score component of the whole graph, in which each node is explained by the component of one subgraph."""

    def __init__(self, name: str, node_count: int, scale: ScoreScale) -> None:
        is_attributes = name == "attributes"
        self.name, self.default_reason = name, "has no informative attributes" if is_attributes else "has no links"
        self.values = np.full(
            node_count, scale.convert_z_scores(_MIN_Z_SCORE) if is_attributes else scale.neutral_value
        )
        self.sources: list[_SubgraphComponent] = []
        self.source_indices = np.full(node_count, -1, np.int8)  # -1 selects `default_reason`

    def assign_nodes(self, nodes: np.ndarray, values: np.ndarray, source: _SubgraphComponent) -> None:
        self.values[nodes], self.source_indices[nodes] = values, len(self.sources)
        self.sources.append(source)

    def build_component(self) -> ScoreComponent:
        threshold = max([0.0, *(source.component.min_notable_value for source in self.sources)])
        callbacks = self._format_reasons, self._explain_columns, self._explain_neighbours
        return ScoreComponent(self.name, self.values, *callbacks, threshold)

    def _format_reasons(self, nodes: np.ndarray) -> pl.Series:
        def format_group(index: int, group: np.ndarray) -> pl.Series:
            if index < 0:
                return pl.repeat(self.default_reason, len(group), eager=True)
            return self.sources[index].component.format_evidence(self.sources[index].nodes.searchsorted(group))

        return format_by_group(self.source_indices[nodes], nodes, format_group)

    def _explain_columns(self, node: int) -> pl.DataFrame:
        return self._explain_node(node, lambda component: component.explain_columns)

    def _explain_neighbours(self, node: int) -> pl.DataFrame:
        return self._explain_node(node, lambda component: component.explain_neighbours)

    def _explain_node(self, node: int, get_callback: Callable[[ScoreComponent], Any]) -> pl.DataFrame:
        if self.source_indices[node] < 0:
            return pl.DataFrame()
        nodes, component = self.sources[self.source_indices[node]]
        explain = get_callback(component)
        table = explain(int(nodes.searchsorted(node))) if explain else pl.DataFrame()
        return table.with_columns(node=nodes[table["node"].to_numpy()]) if "node" in table.columns else table


def add_isolated_nodes(
    graph: Graph,
    selection: NodeSelection,
    ranking: Ranking | None,
    encode_features: Callable[[Graph], NodeFeatures],
    rank_nodes: Callable[[Graph, NodeFeatures], Ranking],
    scale: ScoreScale,
) -> Ranking:
    """Extend the `ranking` of the selected nodes, which is None if there are none, to all nodes of `graph`.

    `encode_features` and `rank_nodes` apply the fitted detector to a subgraph.
    """
    is_selected, has_attributes = selection.select_nodes(graph), find_attributed_nodes(graph)
    selected_nodes, is_candidate = np.flatnonzero(is_selected), has_attributes & ~is_selected
    merged: dict[str, _MergedComponent] = {}
    for component in ranking.components if ranking else ():
        merged[component.name] = _MergedComponent(component.name, graph.n_nodes, scale)
        merged[component.name].assign_nodes(
            selected_nodes, component.values, _SubgraphComponent(selected_nodes, component)
        )
    if is_candidate.any() or not merged:
        attributes = merged.setdefault("attributes", _MergedComponent("attributes", graph.n_nodes, scale))
    if is_candidate.any():
        nodes, subgraph = np.flatnonzero(is_candidate), extract_subgraph(graph, is_candidate, keep_edges=False)
        features = encode_features(subgraph)
        for component in rank_nodes(subgraph, features).components:
            if component.name == "attributes":
                values = np.maximum(component.values, attributes.values[nodes])
                attributes.assign_nodes(nodes, values, _SubgraphComponent(nodes, component))
        if ranking and has_attributes.sum() >= _MIN_SAMPLE_SIZE:
            trial_ratios = np.maximum(_count_trials(features) / selection.node_count, 1)
            _apply_outlier_scores(attributes, graph, has_attributes, nodes, features, trial_ratios, scale)

    components = tuple(component.build_component() for component in merged.values())
    scores = np.empty(graph.n_nodes)
    scores[~is_selected] = scale.sum_components([component.values[~is_selected] for component in components], axis=0)
    if ranking:
        scores[is_selected] = ranking.scores
    return Ranking(graph, scale.detector_name, scores, components, ranking.notes if ranking else ())


def _count_trials(features: NodeFeatures) -> np.ndarray:
    """Return the size of each node's family of tests: all nodes, or those with an attribute at `MAX_ABS_SCORE`.

    A rank among a million nodes does not distinguish a value far beyond the fitted range from an ordinary maximum.
    """
    is_saturated = (np.abs(features.dense_features[:, : features.attribute_count]) >= MAX_ABS_SCORE).any(axis=1)
    return np.where(is_saturated, is_saturated.sum(), len(is_saturated))


def _apply_outlier_scores(
    attributes: _MergedComponent,
    graph: Graph,
    has_attributes: np.ndarray,
    nodes: np.ndarray,
    detector_features: NodeFeatures,
    trial_ratios: np.ndarray,
    scale: ScoreScale,
) -> None:
    """Bound the `attributes` of the isolated `nodes` by their outlier scores among the nodes in `has_attributes`."""
    peers, peer_graph = np.flatnonzero(has_attributes), extract_subgraph(graph, has_attributes, keep_edges=False)
    with limit_blas_threads():
        encoder, encoded = FeatureEncoder.fit_encode(peer_graph, attributes_only=True)
        type_members = encoder.type_encoder.list_members(encoded.node_types)
        outliers = compute_outlier_components(peer_graph, encoded, type_members, {}).get("attributes")
    rows, known_names = peers.searchsorted(nodes), {feature.name for feature in detector_features.features}
    dense_scores = outliers.values[rows] if outliers else np.full(len(rows), _MIN_Z_SCORE)
    sparse_scores = _compute_norm_scores(encoded, type_members)[rows]
    new_columns = [
        column for column, feature in enumerate(encoded.features) if feature.family and feature.name not in known_names
    ]
    new_column_scores = np.abs(encoded.dense_features[rows[:, None], new_columns]).max(axis=1, initial=_MIN_Z_SCORE)
    lower_bounds = scale.convert_z_scores(_correct_z_scores(new_column_scores, trial_ratios))
    upper_bounds = scale.convert_z_scores(
        np.maximum(
            _correct_z_scores(dense_scores, trial_ratios, _OUTLIER_TAIL_VARIANCE),
            _correct_z_scores(sparse_scores, trial_ratios),
        )
    )
    attributes.values[nodes] = np.minimum(np.maximum(attributes.values[nodes], lower_bounds), upper_bounds)
    if outliers:  # Its reasons give frequencies among all nodes, and the detector's only among the isolated ones.
        cited_nodes = nodes[dense_scores >= sparse_scores]
        attributes.assign_nodes(cited_nodes, attributes.values[cited_nodes], _SubgraphComponent(peers, outliers))


def _compute_norm_scores(encoded: NodeFeatures, type_members: list[np.ndarray]) -> np.ndarray:
    """Return the (node count,) z-scores of the norms of the sparse attributes, or `_MIN_Z_SCORE` without any."""
    scores = np.full((len(encoded.node_types), 1), _MIN_Z_SCORE, np.float32)
    if encoded.sparse_features is not None:
        norms = compute_row_norms(encoded.sparse_features)[:, None]
        NormalScoreTransform.fit(norms, type_members).write_scores(norms, encoded.node_types, scores)
    return scores[:, 0].clip(_MIN_Z_SCORE)


def _correct_z_scores(z_scores: np.ndarray, trial_ratios: np.ndarray, variance: float = 1) -> np.ndarray:
    """Multiply each positive z-score's tail probability, about ``exp(-z**2 / 2 / variance)``, by its trial ratio."""
    squares = z_scores.astype(np.float64) ** 2 - 2 * variance * np.log(trial_ratios)
    return np.minimum(z_scores, np.sqrt(np.maximum(squares, 0)))
