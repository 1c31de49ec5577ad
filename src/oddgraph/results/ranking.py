"""The return type of a detector: a score for every node, and its explanation.

A score consists of components, each of which formats its own reasons. Reasons are formatted lazily, only for the
requested nodes, and vectorised over those nodes.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from os import PathLike
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, escape_control_characters, require_unforked_process
from oddgraph._core.formatting import format_table
from oddgraph.graph import Graph
from oddgraph.io.known import locate_ids

# It describes the score and not the node, since the evidence that follows may be striking.
_LOW_SCORE_PREFIX = "not enough for a high score: "
_KNOWN_PREFIXES = pl.Series(["", "known to be normal; ", "known to be anomalous; "])  # by label + 1


@dataclass(frozen=True, eq=False)
class ScoreComponent:
    """One term of a score. The components of a ranking share a scale, and a node's largest one gives its reason."""

    name: str
    values: np.ndarray  # (node count,) float; higher is more anomalous
    format_reasons: Callable[[np.ndarray], pl.Series]  # node indices -> a sentence for each
    explain_columns: Callable[[int], pl.DataFrame] | None = None  # node index -> the columns that contribute most
    # Node index -> the neighbours that contribute most, with their node indices in the column "node".
    explain_neighbours: Callable[[int], pl.DataFrame] | None = None
    min_notable_value: float = -np.inf  # the reason for a lower value has `_LOW_SCORE_PREFIX`
    list_similar_cases: Callable[[int], pl.DataFrame] | None = None  # node index -> the known cases that it resembles
    format_low_reasons: Callable[[np.ndarray], pl.Series] | None = None  # replaces `format_reasons` for a lower value

    def format_evidence(self, node_indices: np.ndarray) -> pl.Series:
        """Return each node's sentence from `format_reasons` or `format_low_reasons`, without `_LOW_SCORE_PREFIX`."""
        formatters = self.format_reasons, self.format_low_reasons or self.format_reasons
        is_low = self.values[node_indices] < self.min_notable_value
        return format_by_group(is_low, node_indices, lambda index, group: formatters[index](group))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The breakdown of one node's score. In each table, the column "part" holds the name of a score component."""

    node: Hashable
    name: str | None
    rank: int
    score: float
    reason: str
    parts: pl.DataFrame  # the columns part, score and reason, by descending score
    columns: pl.DataFrame  # the columns that contribute most to each component
    neighbours: pl.DataFrame  # the neighbours that contribute most to each component
    similar_cases: pl.DataFrame  # the known anomalous nodes that it resembles; empty without known labels

    def __repr__(self) -> str:
        title = f"{self.node} ({self.name})" if self.name else self.node
        lines = [f"Node {title}: rank {self.rank:,}, score {self.score:.3g}", self.reason]
        tables = {"Parts of the score": self.parts}
        for component in self.parts["part"]:
            for heading, table in (("Columns", self.columns), ("Neighbours", self.neighbours)):
                if table.height and (rows := table.filter(part=component).drop("part")).height:
                    tables[f"{heading} behind {component}"] = rows.select(column for column in rows if column.count())
        if self.similar_cases.height:
            tables["Known anomalous cases that it resembles"] = self.similar_cases
        for heading, table in tables.items():
            lines += ["", heading, *(f"  {line}" for line in format_table(table))]
        return "\n".join(map(escape_control_characters, lines))


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The anomaly score of every node."""

    graph: Graph
    detector: str
    scores: np.ndarray  # (node count,) float, in node order; higher is more anomalous
    components: tuple[ScoreComponent, ...] = ()
    notes: tuple[str, ...] = ()
    known: np.ndarray | None = None  # (node count,) int8: the known labels, 1 anomalous, 0 normal and -1 unknown
    fitted_detector: Any = None  # a copy of the detector behind the scores; None if that is not a `BaseDetector`
    shared_learner: Any = None  # the `Learner` that produced this ranking, which holds the graph's features

    @cached_property
    def _learner(self) -> Any:
        return self.shared_learner or resolve_name("oddgraph.detectors.known.learner:Learner")(self)

    @property
    def held_out_labels(self) -> np.ndarray | None:
        """The graph's `labels` with -1 for the known nodes, which metrics must leave out."""
        labels = self.graph.labels
        return labels if labels is None or self.known is None else np.where(self.known >= 0, np.int8(-1), labels)

    def rerank(self, known: Any) -> "Ranking":
        """Return the ranking with the labels `known` (see `rank`) in place of this one's. The features are reused."""
        return self._learner.rank_nodes(known)

    def select_for_review(self, count: int, among: Iterable[Hashable] | None = None) -> list[Hashable]:
        """Return the IDs of the `count` nodes that are most worth reviewing next, and never a known one.

        The choice balances high scores with clusters of nodes that have had few reviews. `among` restricts it to these
        IDs. The result is shorter if fewer nodes remain, and is a prefix of the result for any larger `count`.
        """
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"count must be a whole number of at least 0, not {count!r}.")
        is_candidate = np.ones(len(self), bool) if self.known is None else self.known < 0
        if among is not None:
            ids = [among] if isinstance(among, str) else list(among)
            is_candidate &= np.isin(np.arange(len(self)), locate_ids(self.graph, ids, "among"))
        return self.graph.ids_of(self._learner.order_for_review(self, is_candidate)[:count])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model behind this ranking, with what it learned from known labels, for `load_detector`."""
        if self.fitted_detector is None:
            raise InputError(f"The {self.detector} detector has no model file format, so it cannot be saved.")
        self.fitted_detector.save(path)

    @cached_property
    def order(self) -> np.ndarray:
        """The node indices by descending score. Equal scores stay in node order."""
        return np.argsort(-self.scores, kind="stable")

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each node's rank, from 1."""
        ranks = np.empty(len(self), np.int64)
        ranks[self.order] = np.arange(1, len(self) + 1)
        return ranks

    def add_notes(self, notes: tuple[str, ...]) -> "Ranking":
        """Return a copy with `notes` before its own."""
        return replace(self, notes=notes + self.notes)

    def to_frame(self, top: int | None = None) -> pl.DataFrame:
        """Return node, name (if the graph has names), rank, score and reason of the `top` nodes, or of all."""
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        return self.describe_nodes(self.order[:top])

    def describe_nodes(self, node_indices: np.ndarray) -> pl.DataFrame:
        """Return the rows of `to_frame` for `node_indices`, in their order."""
        return build_node_frame(self.graph, node_indices).with_columns(
            rank=self.ranks[node_indices],
            score=self.scores[node_indices].astype(np.float64),
            reason=self.format_reasons(node_indices),
        )

    def format_reasons(self, nodes: Iterable[int]) -> pl.Series:
        """Return the reason of the largest component for each of the node indices `nodes`."""
        node_indices = nodes if isinstance(nodes, np.ndarray) else np.fromiter(nodes, np.int64)
        if not self.components:
            return pl.repeat("nothing stands out", len(node_indices), eager=True).alias("reason")
        largest_components = np.argmax([component.values[node_indices] for component in self.components], axis=0)
        reasons = format_by_group(
            largest_components, node_indices, lambda index, group: _format_reasons(self.components[index], group)
        )
        if self.known is not None:
            labels = self.known[node_indices].astype(np.int32)
            # The label sets a known node's rank, so `_LOW_SCORE_PREFIX` does not describe it.
            reasons = reasons.zip_with(pl.Series(labels < 0), reasons.str.strip_prefix(_LOW_SCORE_PREFIX))
            reasons = _KNOWN_PREFIXES.gather(labels + 1) + reasons
        return reasons.alias("reason")

    def explain(self, node: Hashable) -> Explanation:
        """Return the score components of the node with the ID `node`, and the contributing columns and neighbours."""
        node_indices = self.graph.locate([node])
        index = int(node_indices[0])
        if index < 0:
            example_id = self.graph.ids[int(self.order[0])]
            raise InputError(f"There is no node {node!r}. Give its ID as the tables have it, such as {example_id!r}.")
        components = sorted(self.components, key=lambda component: -component.values[index])
        neighbours = _concatenate_tables(
            {term.name: term.explain_neighbours(index) for term in components if term.explain_neighbours}
        )
        if neighbours.height:
            ids_and_names = build_node_frame(self.graph, neighbours["node"].to_numpy())
            neighbours = pl.DataFrame([neighbours["part"], *ids_and_names, *neighbours.drop("part", "node")])
        return Explanation(
            node=self.graph.ids_of(node_indices)[0],
            name=build_node_frame(self.graph, node_indices).row(0, named=True).get("name"),
            rank=int(self.ranks[index]),
            score=float(self.scores[index]),
            reason=self.format_reasons(node_indices)[0],
            parts=pl.DataFrame(
                [(term.name, float(term.values[index]), _format_reasons(term, node_indices)[0]) for term in components],
                schema={"part": pl.String, "score": pl.Float64, "reason": pl.String},
                orient="row",
            ),
            columns=_concatenate_tables(
                {term.name: term.explain_columns(index) for term in components if term.explain_columns}
            ),
            neighbours=neighbours,
            similar_cases=next(
                (term.list_similar_cases(index) for term in components if term.list_similar_cases), pl.DataFrame()
            ),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        lines = [f"Ranking of {len(self):,} nodes by {self.detector}", *format_table(self.to_frame(5))]
        return "\n".join(map(escape_control_characters, lines))

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.html:render_ranking")(self)


def build_node_frame(graph: Graph, node_indices: np.ndarray) -> pl.DataFrame:
    """Return the IDs of `node_indices` in the column "node" and, if `graph` has names, these in the column "name"."""
    require_unforked_process()
    frame = graph.ids.gather(node_indices).to_frame("node")
    if graph.roles.name is None:
        return frame
    return frame.with_columns(name=graph.node_table[graph.roles.name].gather(node_indices).cast(pl.String))


def format_by_group(
    groups: np.ndarray, node_indices: np.ndarray, format_group: Callable[[int, np.ndarray], pl.Series]
) -> pl.Series:
    """Return a sentence for each of `node_indices`, from one call ``format_group(group, its node indices)`` per group.

    `groups` holds an integer for each of `node_indices`.
    """
    sentences = [format_group(int(group), node_indices[groups == group]) for group in np.unique(groups)]
    inverse_order = np.argsort(np.argsort(groups, kind="stable"))
    return pl.concat(sentences).gather(inverse_order) if sentences else pl.Series(dtype=pl.String)


def _format_reasons(component: ScoreComponent, node_indices: np.ndarray) -> pl.Series:
    is_below_minimum = component.values[node_indices] < component.min_notable_value
    prefixes = pl.Series(["", _LOW_SCORE_PREFIX]).gather(is_below_minimum.astype(np.uint32))
    return prefixes + component.format_evidence(node_indices)


def _concatenate_tables(tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `tables` over the union of their columns, with each key in a first column "part"."""
    labelled = [table.select(pl.lit(name).alias("part"), pl.all()) for name, table in tables.items() if table.height]
    return pl.concat(labelled, how="diagonal_relaxed") if labelled else pl.DataFrame()
