"""Formats the reasons and the explanation tables of `Contrast`, lazily for the requested nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oddgraph.detectors.contrast.collusion import Collusion
from oddgraph.detectors.contrast.combination import ComponentInputs
from oddgraph.detectors.contrast.context import STATISTICS, ContextModel, NeighbourhoodFeatures, apply_by_type
from oddgraph.detectors.contrast.dense_subgraphs import MIN_TRUNCATED_SIZE
from oddgraph.detectors.contrast.negative_sampling import HashedNodeOrder
from oddgraph.detectors.embedding import Embedder
from oddgraph.features.encoder import NodeFeatures
from oddgraph.features.feature import format_feature_values
from oddgraph.features.wording import get_display_nouns
from oddgraph.graph import Graph
from oddgraph.results.ranking import ScoreComponent

# A reason claims an anomaly only above these thresholds.
_MIN_LOG_ODDS, _MIN_MEAN_SIMILARITY, _MIN_NORM_SCORE = 0.25, 0.1, 1.0
_MAX_COLUMN_ROWS, _MAX_NEIGHBOUR_ROWS = 5, 8
_INVERSE_SAMPLE_SIZE = 1024  # nodes of each type from which a z-score is converted back to the units of the input
_NODES_PER_BATCH = 1 << 16
_SIMILARITY_INDEX, _DEGREE_INDEX, _COMMON_NEIGHBOUR_INDEX = map(
    STATISTICS.index, ("embedding_similarity", "log_degree", "log_common_neighbours")
)


@dataclass(frozen=True, eq=False)
class ComponentExplainer:
    """Holds the intermediate results of scoring one graph. In every method, `nodes` is an array of node indices."""

    graph: Graph
    encoded: NodeFeatures
    embedder: Embedder
    node_order: HashedNodeOrder
    context_models: list[ContextModel]
    neighbourhoods: NeighbourhoodFeatures  # of every node
    collusion: Collusion
    outlier_components: dict[str, ScoreComponent]  # uncalibrated
    inputs: ComponentInputs
    norm_scores: np.ndarray  # (nodes,) z-scores of `inputs.sparse_norms`
    median_norms: np.ndarray  # (type count,) medians of `inputs.sparse_norms`

    def build_component(self, name: str, log_odds: np.ndarray) -> ScoreComponent:
        """Return the component `name` with the calibrated `log_odds` and its formatting callbacks."""
        components = {
            "context": ScoreComponent(
                name, log_odds, self._format_context_reasons, self._explain_columns, self._list_dissimilar_neighbours
            ),
            "links": ScoreComponent(name, log_odds, self._format_link_reasons, None, self._list_weak_neighbours),
            "collusion": ScoreComponent(name, log_odds, self._format_collusion_reasons, None, self._list_other_members),
            "attributes": ScoreComponent(name, log_odds, self._format_sparse_attribute_reasons),
        }
        component = replace((components | self.outlier_components)[name], values=log_odds, min_notable_value=0.0)
        if name == "attributes" and self.encoded.sparse_features is not None:
            return replace(component, format_reasons=self._format_sparse_attribute_reasons)
        return component

    @property
    def _neighbour_noun(self) -> str:
        return "neighbour" if self.graph.roles.amount is None else "partner"

    def _format_neighbour_counts(self, degree: np.ndarray) -> pl.Series:
        return format_feature_values(degree) + f" {self._neighbour_noun}" + _select_text(degree == 1, "", "s")

    def _get_mean_statistics(self, nodes: np.ndarray) -> np.ndarray:
        """Return (statistics, nodes): the means in each node's type."""
        return np.array([model.mean_statistics for model in self.context_models])[self.encoded.node_types[nodes]].T

    def _evaluate_models(self, method: Callable, nodes: np.ndarray) -> np.ndarray:
        """Evaluate a `method` of `ContextModel` for `nodes`."""
        return apply_by_type(method, self.context_models, self.neighbourhoods[nodes], self.encoded.node_types[nodes])

    def _format_context_reasons(self, nodes: np.ndarray) -> pl.Series:
        starts = range(0, len(nodes), _NODES_PER_BATCH)
        return pl.concat(self._format_context_batch(nodes[start : start + _NODES_PER_BATCH]) for start in starts)

    def _format_context_batch(self, nodes: np.ndarray) -> pl.Series:
        similarity, mean = self.inputs.embedding_similarity[nodes], self._get_mean_statistics(nodes)[_SIMILARITY_INDEX]
        details = _select_text(
            similarity >= mean,
            f"such {self._neighbour_noun}s go with other attributes",
            "its likeness to them is " + _format_comparison(similarity.round(2), mean.round(2)),
        )
        if self.encoded.attribute_count:
            predicted, conflicts = self._predict_attributes(nodes)
            cited_columns = np.where(conflicts.max(axis=1) > 0, conflicts.argmax(axis=1), -1)
            for column in np.unique(cited_columns[cited_columns >= 0]):
                indices = np.flatnonzero(cited_columns == column)
                name, actual, expected = self._format_prediction(column, nodes[indices], predicted[indices, column])
                details = details.scatter(indices, f"{name} is " + actual + ", where they suggest " + expected)
        degree, log_odds = self.inputs.degree[nodes], np.asarray(self.inputs.context_log_odds)[nodes]
        has_anomalous_edges = self.inputs.link_log_odds[nodes] > np.maximum(log_odds, _MIN_LOG_ODDS)
        details += _select_text(has_anomalous_edges, "; its links are implausible too", "")
        is_anomalous = (log_odds > _MIN_LOG_ODDS) | ((similarity < mean) & (mean > _MIN_MEAN_SIMILARITY))
        neighbours = self._format_neighbour_counts(degree)
        reasons = _select_text(
            is_anomalous, "its attributes do not fit its " + neighbours + ": " + details, "fits its " + neighbours
        )
        return _select_text(degree == 0, f"has no {self._neighbour_noun}s to be compared with", reasons)

    def _predict_attributes(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the z-scores predicted from the neighbourhoods and the conflicts, both (nodes, dense attributes).

        A conflict is ``(predicted - actual) * (predicted - type mean)``, so it is positive if the actual value deviates
        from the prediction in the direction of the type's mean.
        """
        embedder, count = self.embedder, self.encoded.attribute_count
        inverse_axes, dense_start = np.linalg.pinv(embedder.dense_axes), embedder.sparse_axes.shape[1]
        deviations = self._evaluate_models(ContextModel.predict_embeddings, nodes).T[:, dense_start:] @ inverse_axes
        deviations *= np.sqrt(1 + embedder.norm_regulariser)
        predicted = embedder.type_means[self.encoded.node_types[nodes], dense_start:] @ inverse_axes + deviations
        conflicts = (predicted - self.encoded.dense_features[nodes, :count]) * deviations
        conflicts[:, [feature.unit == "rarity" for feature in self.encoded.features[:count]]] = 0
        return predicted, conflicts

    def _format_prediction(
        self, column: int, nodes: np.ndarray, z_scores: np.ndarray
    ) -> tuple[str, pl.Series, pl.Series]:
        """Return the name of `column`, the values of `nodes` in it, and the values that have the given `z_scores`."""
        feature, node_types = self.encoded.features[column], self.encoded.node_types[nodes]
        expected = np.full(len(nodes), np.nan)
        for node_type, sample in enumerate(self.node_order.sample_by_type(_INVERSE_SAMPLE_SIZE)):
            if len(peers := sample[~np.isnan(feature.values[sample])]):
                peer_scores = np.sort(self.encoded.dense_features[peers, column])
                nearest = np.searchsorted((peer_scores[1:] + peer_scores[:-1]) / 2, z_scores[node_types == node_type])
                expected[node_types == node_type] = np.sort(feature.values[peers])[nearest]
        return feature.name, feature.format_values(nodes, feature.values[nodes]), feature.format_values(nodes, expected)

    def _explain_columns(self, node: int) -> pl.DataFrame:
        """Return the attributes of `node` that conflict most with their prediction."""
        rows, nodes = [], np.array([node])
        if self.encoded.attribute_count and self.inputs.degree[node]:
            (predicted,), (conflicts,) = self._predict_attributes(nodes)
            for column in np.argsort(-conflicts, kind="stable")[: min(_MAX_COLUMN_ROWS, (conflicts > 0).sum())]:
                name, actual, expected = self._format_prediction(column, nodes, predicted[[column]])
                rows.append((name, actual[0], expected[0]))
        return pl.DataFrame(rows, dict.fromkeys(("column", "value", "usual"), pl.String), orient="row")

    def _format_link_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Cite the largest contribution: of the attributes, the neighbours' degrees or the common neighbours."""
        statistics, contributions = self._evaluate_models(ContextModel.compute_feature_contributions, nodes)
        # Each is (2, nodes): the node's statistic, and the mean in its type.
        similarity, log_degree, log_common = np.stack([statistics, self._get_mean_statistics(nodes)], axis=1)[
            [_SIMILARITY_INDEX, _DEGREE_INDEX, _COMMON_NEIGHBOUR_INDEX]
        ]
        degree, noun = self.inputs.degree[nodes], self._neighbour_noun
        neighbours = self._format_neighbour_counts(degree)
        details = [
            ("it has little in common with its " + neighbours + " (likeness ")
            + _format_comparison(*similarity.round(2)),
            ("its " + neighbours + _select_text(degree == 1, " has ", " have "))
            + (_select_text(np.less(*log_degree), "few", "many") + f" {noun}s of ")
            + (_select_text(degree == 1, "its", "their") + " own (typically ")
            + _format_comparison(*np.expm1(log_degree).round(0)),
            ("it has " + _select_text(np.less(*log_common), "few", "many") + f" mutual {noun}s with its ")
            + (neighbours + " (typically " + _format_comparison(*np.expm1(log_common).round(1))),
        ]
        attribute_contribution = np.where(np.less(*similarity), contributions[:_DEGREE_INDEX].sum(axis=0), -np.inf)
        largest = np.argmax([attribute_contribution, *contributions[[_DEGREE_INDEX, _COMMON_NEIGHBOUR_INDEX]]], axis=0)
        reasons = _select_text(
            self.inputs.link_log_odds[nodes] > _MIN_LOG_ODDS,
            "its links are implausible: "
            + pl.concat(details).gather(largest * len(nodes) + np.arange(len(nodes)))
            + ")",
            "has " + neighbours + " of the usual kind",
        )
        return _select_text(degree == 0, "has no links", reasons)

    def _format_sparse_attribute_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Cite the norm of the sparse attributes, unless the outlier score of the dense attributes is as high."""
        median_norms = self.median_norms[self.encoded.node_types[nodes]]
        comparison = _format_comparison(np.asarray(self.inputs.sparse_norms)[nodes], median_norms)
        verdict = _select_text(self.norm_scores[nodes] > _MIN_NORM_SCORE, "extreme", "ordinary")
        reasons = "its attributes are " + verdict + ": their vector's length is " + comparison
        if (dense := self.outlier_components.get("attributes")) is None:
            return reasons
        return _select_text(dense.values[nodes] >= self.norm_scores[nodes], dense.format_reasons(nodes), reasons)

    def _format_collusion_reasons(self, nodes: np.ndarray) -> pl.Series:
        indices = np.flatnonzero(self.collusion.node_subgraphs[nodes] >= 0)
        subgraphs, noun = self.collusion.subgraphs, get_display_nouns(self.graph)[1]
        selected, sides = self.collusion.node_subgraphs[nodes[indices]], self.collusion.node_sides[nodes[indices]]
        side_size, opposite_size = subgraphs.side_sizes[selected, sides], subgraphs.side_sizes[selected, 1 - sides]
        edge_counts, pair_counts = subgraphs.edge_counts[selected], subgraphs.pair_counts[selected]
        density = " (" + format_feature_values(edge_counts) + " of " + format_feature_values(pair_counts)
        return pl.repeat("is in no dense group", len(nodes), eager=True).scatter(
            indices,
            _select_text(side_size + opposite_size >= MIN_TRUNCATED_SIZE, "one of at least ", "one of ")
            + format_feature_values(side_size)
            + _select_text(
                opposite_size > 0,
                f" {noun} linked to the same " + format_feature_values(opposite_size) + " others",
                f" mutually linked {noun}",
            )
            + _select_text(
                self.collusion.is_unexplained[selected], " that share little else", " that have more in common"
            )
            + _select_text(edge_counts == pair_counts, "", density + " possible links)"),
        )

    def _list_dissimilar_neighbours(self, node: int) -> pl.DataFrame:
        neighbours, embeddings = self.graph.adjacency[[node]].indices, self.neighbourhoods.embeddings
        order = np.argsort(embeddings[neighbours] @ embeddings[node])
        return self._describe_nodes(node, neighbours[order[:_MAX_NEIGHBOUR_ROWS]])

    def _list_weak_neighbours(self, node: int) -> pl.DataFrame:
        """Return the neighbours that have the fewest common neighbours with `node`."""
        table = self._describe_nodes(node, self.graph.adjacency[[node]].indices)
        return table.sort("mutual", "links", "node").head(_MAX_NEIGHBOUR_ROWS)

    def _list_other_members(self, node: int) -> pl.DataFrame:
        subgraph = self.collusion.node_subgraphs[node]
        members = self.collusion.get_members(subgraph) if subgraph >= 0 else np.array([node])
        return self._describe_nodes(node, np.sort(members[members != node]))

    def _describe_nodes(self, reference_node: int, nodes: np.ndarray) -> pl.DataFrame:
        """Return `nodes` with their degree, and their common neighbour count and similarity with `reference_node`."""
        adjacency, embeddings = self.graph.adjacency, self.neighbourhoods.embeddings
        common_counts = adjacency[nodes] @ adjacency[[reference_node]].toarray()[0]
        table = pl.DataFrame(
            {"node": nodes, "links": self.inputs.degree[nodes], "mutual": common_counts.astype(np.int64)}
        )
        return table.with_columns(likeness=embeddings[nodes] @ embeddings[reference_node]) if embeddings.size else table


def _select_text(condition: np.ndarray, if_true: str | pl.Series, if_false: str | pl.Series) -> pl.Series:
    """The equivalent of `np.where` for text."""
    return pl.select(pl.when(pl.Series(condition)).then(pl.lit(if_true)).otherwise(pl.lit(if_false))).to_series()


def _format_comparison(values: np.ndarray, typical_values: np.ndarray) -> pl.Series:
    return format_feature_values(values) + ", where " + format_feature_values(typical_values) + " is usual"
