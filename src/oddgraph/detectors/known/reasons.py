"""Formats the reasons and the explanation tables of a ranking with known labels, lazily for the requested nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from oddgraph._core.resources import limit_blas_threads, map_blocks
from oddgraph.detectors.known.features import CODES_PER_Z_SCORE, CodedNodes, sample_evenly
from oddgraph.detectors.known.model import TERM_COUNT, KnownModel
from oddgraph.features.columns import encode_values
from oddgraph.features.feature import Feature, format_feature_values
from oddgraph.features.wording import get_display_nouns
from oddgraph.results.ranking import Ranking, format_by_group

_CITED_CASE_COUNT = 2
_MIN_CITED_Z_SCORE = 0.5  # a value nearer to the median is not cited
_HOP_NAMES = ("", "its neighbours", "its neighbours' neighbours")
_HOP_WEIGHTS = (1.0, 0.5, 0.25)  # of a column's contribution, in the choice of a reason's second column
_MIN_SIMILARITY = 0.3  # of a case that a reason cites
_MAX_CASE_COUNT = 512  # known anomalous nodes that are compared with each node
_SIMILARITY_COLUMN_COUNT = 32
_MAX_TABLE_ROWS = 6
_REASONS_PER_BLOCK = 1 << 12


@dataclass(frozen=True, eq=False)
class KnownExplainer:
    """In every method, `nodes` is an array of node indices, and `column` an index into the columns of the codes."""

    label_free: Ranking
    coded: CodedNodes
    model: KnownModel

    def format_learned_reasons(self, nodes: np.ndarray) -> pl.Series:
        """Cite up to two columns that raise the score, and the most similar known anomalous nodes."""

        def format_block(start: int, stop: int) -> pl.Series:
            block = nodes[start:stop]
            clauses = [format_by_group(columns, block, self._format_column) for columns in self._select_columns(block)]
            return _join_clauses([*clauses, self._format_similar_cases(block)], "; ")

        with limit_blas_threads():
            reasons = pl.concat(map_blocks(format_block, len(nodes), _REASONS_PER_BLOCK))
        return reasons.replace("", "no single column stands out")

    def format_label_free_reasons(self, nodes: np.ndarray) -> pl.Series:
        with limit_blas_threads():
            cases = map_blocks(
                lambda start, stop: self._format_similar_cases(nodes[start:stop]), len(nodes), _REASONS_PER_BLOCK
            )
        return _join_clauses([self.label_free.format_reasons(nodes), pl.concat(cases)], "; ")

    def explain_columns(self, node: int) -> pl.DataFrame:
        """Return the columns that raise the score of `node` most, with their contributions."""
        nodes, rows = np.array([node]), []
        contributions = self.model.compute_contributions(self.coded.codes[nodes], self.coded.strata[nodes])[0]
        for column in np.argsort(-contributions, kind="stable")[: min(_MAX_TABLE_ROWS, (contributions > 0).sum())]:
            hop, feature = self._get_feature(column)
            if hop:
                name = f"{feature.name}, mean of {_HOP_NAMES[hop]}"
                cells = name, self._format_percentiles(column, nodes)[0], None
            else:
                name = feature.name + (", at its activity" if feature.adjustment else "")
                cells = name, feature.format_node_values(nodes)[0], feature.format_typical_values(nodes)[0]
            rows.append((*cells, float(contributions[column])))
        schema = {"column": pl.String, "value": pl.String, "usual": pl.String, "contribution": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def list_similar_cases(self, node: int) -> pl.DataFrame:
        """Return the known anomalous nodes that are most similar to `node`."""
        ids, similarities = self._compare_cases(np.array([node]))
        table = pl.DataFrame({"known case": ids, "likeness": similarities[0]}).filter(pl.col("likeness") > 0)
        return table.sort("likeness", descending=True, maintain_order=True).head(_MAX_TABLE_ROWS)

    def _get_feature(self, column: int) -> tuple[int, Feature]:
        hop, index = divmod(column, len(self.coded.features))
        return hop, self.coded.features[index]

    def _select_columns(self, nodes: np.ndarray) -> list[np.ndarray]:
        """Return two columns for each node, or -1 for none. Both raise its score, and they have different names.

        The first is one of the node's own columns, which the user can look up. Only the second can be a hop's mean.
        """
        codes = self.coded.codes[nodes]
        contributions = self.model.compute_contributions(codes, self.coded.strata[nodes])
        contributions *= (np.abs(codes) >= _MIN_CITED_Z_SCORE * CODES_PER_Z_SCORE) & self._is_user_column
        own_count = len(self.coded.features)
        first = _find_positive_maxima(contributions[:, :own_count])
        contributions *= (self._name_codes != self._name_codes[first, None]) | (first < 0)[:, None]
        contributions *= np.repeat(np.array(_HOP_WEIGHTS, np.float32), own_count)
        return [first, _find_positive_maxima(contributions)]

    @cached_property
    def _name_codes(self) -> np.ndarray:
        """For each column, a code that it shares with the columns of the same feature or the same category."""
        names = [
            feature.label.name
            if feature.unit in ("rarity", "indicator") and feature.label is not None
            else feature.name
            for feature in self.coded.features
        ]
        return np.resize(np.unique(names, return_inverse=True)[1], self.coded.codes.shape[1])

    @cached_property
    def _is_user_column(self) -> np.ndarray:
        """False for the columns of the label-free score and its components, which are the last own columns."""
        own_count = len(self.coded.features)
        return np.arange(self.coded.codes.shape[1]) % own_count < own_count - 1 - len(self.model.coder.component_names)

    def _format_column(self, column: int, nodes: np.ndarray) -> pl.Series:
        if column < 0:
            return pl.repeat(None, len(nodes), dtype=pl.String, eager=True)
        hop, feature = self._get_feature(column)
        if hop:
            levels = pl.Series(["low", "high"]).gather((self.coded.codes[nodes, column] > 0).astype(np.uint32))
            return f"{_HOP_NAMES[hop]} rank " + levels + f" on {self._format_name(feature)}"
        if feature.unit == "indicator":
            return feature.message_template[0] + feature.format_node_values(nodes)
        if feature.unit == "rarity":
            return feature.format_comparisons(nodes)
        peers = f"similar {get_display_nouns(self.label_free.graph)[1]}" if feature.adjustment else "usual"
        values, typical_values = feature.format_node_values(nodes), feature.format_typical_values(nodes)
        clauses = f"{self._format_name(feature)}: " + values + f" ({peers}: " + typical_values + ")"
        return clauses.scatter((values == typical_values).arg_true(), None)  # rounding has hidden the difference

    def _format_name(self, feature: Feature) -> str:
        """Add the noun to a count's name such as "most sent in 2 days", which could also be that of an amount."""
        if feature.unit == "count" and feature.name.startswith("most "):
            return f"most {get_display_nouns(self.label_free.graph)[0]} {feature.name.removeprefix('most ')}"
        return feature.name

    def _format_percentiles(self, column: int, nodes: np.ndarray) -> pl.Series:
        """Return text such as "higher than for 97% of nodes", counted among the nodes of the same stratum."""
        codes, strata = self.coded.codes[nodes, column].astype(np.int32) + 128, self.coded.strata[nodes]
        counts = self._count_codes(column)
        totals, cumulative = counts.sum(axis=1)[strata], counts.cumsum(axis=1)[strata, codes]
        lower, higher = cumulative - counts[strata, codes], totals - cumulative
        percentages = format_feature_values(100 * np.maximum(lower, higher) // totals, "count")
        peers = (
            "its type" if self.model.coder.encoder.type_encoder.names else get_display_nouns(self.label_free.graph)[1]
        )
        comparisons = pl.Series(["lower than for ", "higher than for "]).gather((lower > higher).astype(np.uint32))
        return comparisons + percentages + f"% of {peers}"

    def _count_codes(self, column: int) -> np.ndarray:
        """Return the (stratum count, 256) histograms of the codes of `column`, which are cached."""
        if column not in self._histograms:
            bins, size = 256 * self.coded.strata + self.coded.codes[:, column] + 128, len(self.model.stratum_offsets)
            self._histograms[column] = np.bincount(bins, minlength=256 * size).reshape(size, 256)
        return self._histograms[column]

    @cached_property
    def _histograms(self) -> dict[int, np.ndarray]:
        return {}

    def _compare_cases(self, nodes: np.ndarray) -> tuple[pl.Series, np.ndarray]:
        """Return the IDs of known anomalous cases, and their (nodes, cases) similarities, with 0 for the node itself.

        The similarity is the cosine of the z-scores in the columns of highest weight, each scaled by that weight.
        """
        cases, weights = self.model.cases, np.abs(self.model.coefficients).reshape(TERM_COUNT, -1).sum(axis=0)
        rows = sample_evenly(np.flatnonzero(cases.labels == 1), _MAX_CASE_COUNT)
        columns = np.argsort(-weights, kind="stable")[:_SIMILARITY_COLUMN_COUNT]
        node_vectors, case_vectors = (
            vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))
            for vectors in (
                codes[:, columns] * weights[columns] for codes in (self.coded.codes[nodes], cases.codes[rows])
            )
        )
        similarities, ids = node_vectors @ case_vectors.T, pl.Series([cases.ids[row] for row in rows], dtype=pl.String)
        own_rows = encode_values(self.label_free.graph.id_text.gather(nodes), ids.to_list())
        is_case = own_rows < len(rows)
        similarities[is_case, own_rows[is_case]] = 0
        return ids, similarities

    def _format_similar_cases(self, nodes: np.ndarray) -> pl.Series:
        """Return text such as "resembles known anomalous A17 and A20", or null if no case is similar."""
        ids, similarities = self._compare_cases(nodes)
        cited, rows = [pl.repeat(None, len(nodes), dtype=pl.String, eager=True)], np.arange(len(nodes))
        for _ in range(min(_CITED_CASE_COUNT, len(ids))):
            best = similarities.argmax(axis=1)
            cited.append(ids.gather(best).scatter(np.flatnonzero(similarities[rows, best] < _MIN_SIMILARITY), None))
            similarities[rows, best] = 0
        return "resembles known anomalous " + _join_clauses(cited, " and ").replace("", None)


def _find_positive_maxima(values: np.ndarray) -> np.ndarray:
    """Return the column index of each row's maximum, or -1 if that is not positive."""
    return np.where(values.max(axis=1) > 0, values.argmax(axis=1), -1)


def _join_clauses(clauses: list[pl.Series], separator: str) -> pl.Series:
    """Join the non-null `clauses` of each row. The result is "" where all are null."""
    frame = pl.DataFrame({str(index): clause for index, clause in enumerate(clauses)})
    return frame.select(pl.concat_str(pl.all(), separator=separator, ignore_nulls=True)).to_series()
