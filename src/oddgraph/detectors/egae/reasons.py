"""Formats the reasons and explanation tables of the autoencoder's two score components."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from oddgraph._core.sparse import repeat_per_entry
from oddgraph.detectors.egae.standardisation import ReconstructionErrors
from oddgraph.features.encoder import NodeFeatures
from oddgraph.features.feature import format_feature_values
from oddgraph.features.subgraphs import replace_values
from oddgraph.graph import Graph

_MIN_SECOND_COLUMN_RATIO = 0.5  # a reason names a second column if its error is at least this fraction of the first's
_MIN_TRIANGLE_EDGE_RATIO = 0.1  # a reason counts the edges whose triangle surprisal exceeds this fraction of the mean
_MAX_LISTED_NEIGHBOURS = 15


@dataclass(frozen=True, eq=False)
class Explainer:
    """The callbacks of both `ScoreComponent` objects of one ranking."""

    graph: Graph
    features: NodeFeatures
    errors: ReconstructionErrors
    relative_norms: np.ndarray | None  # (node count,) float64: the displayed value of compressed features, if any
    is_triangle_error: np.ndarray  # (node count,) bool: see `ScoreTerms`
    uses_neighbourhood_selection: bool

    def format_attribute_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Name the columns of largest attribute error of each of `nodes`, and its values in them."""
        shares = self.errors.top_column_shares[nodes, :2]
        tables = [self._format_cells(nodes, columns) for columns in self.errors.top_columns[nodes, :2].T]
        phrases = [table["column"] + " (" + table["value"] + ")" for table in tables]
        has_second_column = pl.Series(shares[:, -1] >= _MIN_SECOND_COLUMN_RATIO * shares[:, 0]) & (len(phrases) > 1)
        subjects = (phrases[0] + " and " + phrases[-1]).zip_with(has_second_column, phrases[0])
        reasons = "unlike its surroundings in " + subjects
        return reasons.scatter(np.flatnonzero(shares[:, 0] == 0), "its attributes are as its surroundings suggest")

    def explain_columns(self, node: int) -> pl.DataFrame:
        columns, shares = self.errors.top_columns[node], self.errors.top_column_shares[node]
        table = self._format_cells(np.full(len(columns), node), columns)
        return table.with_columns(share_of_error=shares).filter(shares > 0)

    def _format_cells(self, nodes: np.ndarray, columns: np.ndarray) -> pl.DataFrame:
        """Return the column's name and the value in the user's units, for each pair of `nodes` and `columns`."""
        names, values = (pl.repeat("", len(nodes), eager=True) for _ in range(2))
        sparse_columns = columns - len(self.features.features)  # negative for a dense column
        for column in np.unique(columns[sparse_columns < 0]):
            feature, indices = self.features.features[column], np.flatnonzero(columns == column)
            if feature.unit == "rarity" and feature.label is not None:
                text = feature.label.gather(nodes[indices]).cast(pl.String).fill_null("empty")
            else:
                text = feature.format_values(nodes[indices], feature.values[nodes[indices]])
            names, values = names.scatter(indices, feature.name), values.scatter(indices, text)
        indices = np.flatnonzero(sparse_columns >= 0)
        if self.relative_norms is not None:
            text = format_feature_values(self.relative_norms[nodes[indices]], "number") + " times the usual length"
            names, values = names.scatter(indices, "its attribute vector"), values.scatter(indices, text)
        elif self.features.sparse_features is not None and len(indices):
            text = format_feature_values(
                self.features.sparse_features[nodes[indices], sparse_columns[indices]], "number"
            )
            names = names.scatter(indices, "attribute " + pl.Series(sparse_columns[indices]).cast(pl.String))
            values = values.scatter(indices, text)
        return pl.DataFrame({"column": names, "value": values})

    def format_structure_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Count the improbable edges or triangles of each of `nodes`."""
        adjacency, degree, surprisal = self.graph.adjacency, self.graph.degree, self.errors.triangle_surprisal
        if self.uses_neighbourhood_selection:
            missed_counts = format_feature_values(self.errors.structure[nodes] / 2, "number")
        else:
            missed_counts = self._format_edge_counts(self.errors.edge_reconstruction < 0.5, nodes)
        edge_counts = format_feature_values(degree[nodes], "number")
        reasons = "the model does not expect " + missed_counts + " of its " + edge_counts + " links"
        reasons = reasons.str.replace(" 1 of its 1 links$", " its only link")
        reasons = reasons.str.replace("^the model does not expect 0 of .*", "the model expects each of its links")
        if surprisal is not None:
            mean_surprisal = replace_values(adjacency, surprisal).sum(axis=1) / np.maximum(degree, 1)
            is_triangle_edge = surprisal > _MIN_TRIANGLE_EDGE_RATIO * repeat_per_entry(adjacency, mean_surprisal)
            member_counts = self._format_edge_counts(is_triangle_edge, nodes)
            triangle_reasons = (
                "in triangles with " + member_counts + " others, though their attributes give little cause"
            )
            reasons = triangle_reasons.zip_with(pl.Series(self.is_triangle_error[nodes]), reasons)
        return reasons.scatter(np.flatnonzero(degree[nodes] == 0), "it has no links")

    def explain_neighbours(self, node: int) -> pl.DataFrame:
        adjacency, surprisal = self.graph.adjacency, self.errors.triangle_surprisal
        entries, reconstruction = np.arange(*adjacency.indptr[node : node + 2]), self.errors.edge_reconstruction
        keys = (
            -surprisal[entries] if surprisal is not None and self.is_triangle_error[node] else reconstruction[entries]
        )
        top_entries = entries[np.argsort(keys)[:_MAX_LISTED_NEIGHBOURS]]
        return pl.DataFrame({"node": adjacency.indices[top_entries], "rebuilt_link": reconstruction[top_entries]})

    def _format_edge_counts(self, edge_mask: np.ndarray, nodes: np.ndarray) -> pl.Series:
        """Return, as text, the number of true entries of the (nnz,) `edge_mask` for each of `nodes`."""
        return format_feature_values(replace_values(self.graph.adjacency, edge_mask)[nodes].sum(axis=1), "number")
