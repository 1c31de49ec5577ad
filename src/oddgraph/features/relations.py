"""Features of relation types, which are the frequent values of the edge column with the role `edge_type`.

A refund of 9,000 is ordinary among all transfers, and extreme among refunds. A detector reads each node's most extreme
relation, so its cost does not grow with their number. Known labels are learned from a column for each relation.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from oddgraph.features.columns import Column, encode_values
from oddgraph.features.feature import Feature, format_feature_values
from oddgraph.graph import Graph

_MAX_RELATION_COUNT = 12
_MIN_RELATION_FREQUENCY = 0.005  # a less frequent value counts as a rare value of its column
_MAX_RATIO = 1e30


def select_relations(graph: Graph, columns: list[Column]) -> dict[str, list[str]]:
    """Return the most frequent edge types by the name of their column, if that is among the informative `columns`."""
    if (column := next((column for column in columns if column.name == graph.roles.edge_type), None)) is None:
        return {}
    levels = zip(column.levels[:_MAX_RELATION_COUNT], column.frequencies, strict=False)
    type_names = [level for level, frequency in levels if frequency >= _MIN_RELATION_FREQUENCY]
    return {column.name: type_names} if len(type_names) > 1 else {}


@dataclass(frozen=True, eq=False)
class _ExtremeRelationFeature(Feature):
    """A maximum over the relations. Its reason names each node's own relation."""

    format_reasons: Callable[[np.ndarray], pl.Series] = field(kw_only=True)

    def format_comparisons(self, nodes: np.ndarray) -> pl.Series:
        return self.format_reasons(nodes)


class RelationTable:
    """Aggregates of the outgoing or the incoming edges by node and relation, without self-loops.

    Attributes:
        counts: (relations + 1, nodes) int32. The last row counts the edges of any other type.
        max_ratios: (relations, nodes) float32: the largest amount over the median of its relation and currency, or 0.
            None without amounts.
    """

    def __init__(self, graph: Graph, relations: dict[str, list[str]], edge_noun: str, *, is_outgoing: bool) -> None:
        """`relations` is from `select_relations` and not empty."""
        ((self.column_name, self.type_names),), self.amount_name = relations.items(), graph.roles.amount
        self.edge_noun, self.past_verb = edge_noun, "had" if graph.undirected else "sent" if is_outgoing else "received"
        self.suffix = "" if graph.undirected else f" {self.past_verb}"
        self.family = f"{self.column_name} {'sent' if is_outgoing else 'received'}"  # that of the column's features
        codes = encode_values(graph.edge_table[self.column_name], self.type_names)
        shape, is_included = (len(self.type_names) + 1, graph.n_nodes), graph.source != graph.target
        cells = (codes * np.int64(graph.n_nodes) + (graph.source if is_outgoing else graph.target))[is_included]
        self.counts = np.bincount(cells, minlength=shape[0] * shape[1]).astype(np.int32).reshape(shape)
        self._totals = self.counts.sum(axis=0)
        self._frequencies = (self.counts[:-1].sum(axis=1) / max(len(cells), 1)).astype(np.float32)
        self.max_ratios: np.ndarray | None = None
        if graph.amounts is not None:
            maxima = np.zeros(self.counts.size, np.float32)
            np.maximum.at(maxima, cells, _divide_by_medians(graph.amounts, codes, graph.currencies)[is_included])
            self.max_ratios = maxima.reshape(shape)[:-1]

    def generate_extreme_features(self) -> Iterator[Feature]:
        """Yield each node's largest standardised excess of one relation, and its largest ratio of an amount."""
        yield _ExtremeRelationFeature(
            f"excess of one {self.column_name}{self.suffix}, in standard deviations",
            self._compute_excess(slice(None)).max(axis=0),
            tail=1,
            family=self.family,
            growth="extremum",
            format_reasons=self._format_count_reasons,
        )
        if self.max_ratios is not None:
            maxima = self.max_ratios.max(axis=0)
            yield _ExtremeRelationFeature(
                f"largest {self.amount_name}{self.suffix}, in medians of its {self.column_name}",
                np.where(maxima > 0, maxima, np.nan),
                tail=1,
                family="largest",
                growth="extremum",
                format_reasons=self._format_amount_reasons,
            )

    def generate_relation_features(self) -> Iterator[Feature]:
        """Yield the edge count, the fraction of the edges and the largest amount in each relation."""
        for code, type_name in enumerate(self.type_names):
            qualifier = f"{self.suffix} with {self.column_name} {type_name}"
            yield Feature(f"{self.edge_noun}{qualifier}", self.counts[code], unit="count")
            fractions = self.counts[code] / np.where(self._totals > 0, self._totals, np.nan)
            yield Feature(f"share of {self.edge_noun}{qualifier}", fractions, unit="fraction")
            if self.max_ratios is not None:
                ratios = np.where(self.max_ratios[code] > 0, self.max_ratios[code], np.nan)
                yield Feature(f"largest {self.amount_name}{qualifier}, in medians of that {self.column_name}", ratios)

    def _compute_excess(self, nodes: np.ndarray | slice) -> np.ndarray:
        """Return (relations, nodes): the Pearson residuals of `counts`, with 1 added to each variance."""
        expected = self._frequencies[:, None] * self._totals[nodes].astype(np.float32)
        return (self.counts[:-1, nodes].astype(np.float32) - expected) / np.sqrt(1 + expected)

    def _format_count_reasons(self, nodes: np.ndarray) -> pl.Series:
        codes = self._compute_excess(nodes).argmax(axis=0)
        counts, totals = self.counts[codes, nodes], self._totals[nodes]
        return (
            (f"{self.column_name} is " + pl.Series(self.type_names).gather(codes) + " for ")
            + (format_feature_values(counts, "count") + " of the " + format_feature_values(totals, "count"))
            + (f" {self.edge_noun} it {self.past_verb}, and for ")
            + (format_feature_values(self._frequencies[codes], "fraction") + f" of all {self.edge_noun}")
        )

    def _format_amount_reasons(self, nodes: np.ndarray) -> pl.Series:
        ratios = np.asarray(self.max_ratios)[:, nodes]
        return (
            f"its largest {self.amount_name}{self.suffix} with {self.column_name} "
            + (pl.Series(self.type_names).gather(ratios.argmax(axis=0)) + " is ")
            + (format_feature_values(ratios.max(axis=0)) + f" times the median of that {self.column_name}")
        )


def _divide_by_medians(amounts: np.ndarray, codes: np.ndarray, currencies: np.ndarray | None) -> np.ndarray:
    """Return each amount over the median positive amount of its code and currency, as float32; 0 if not positive."""
    groups = codes if currencies is None else codes + (_MAX_RELATION_COUNT + 1) * currencies
    edges = pl.DataFrame({"group": groups, "amount": amounts}).filter(pl.col("amount").is_between(1e-30, 1e300))
    observed_groups, observed_medians = edges.group_by("group").median()
    medians = np.ones(groups.max(initial=0) + 1)
    medians[observed_groups.to_numpy()] = observed_medians.to_numpy()
    return np.minimum(np.fmax(amounts, 0).clip(max=1e200) / medians[groups], _MAX_RATIO).astype(np.float32)
