"""The return types of `find` and `scan`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import escape_control_characters, format_count, format_flag
from oddgraph.graph import Graph
from oddgraph.options.search import SIGNIFICANCE_LEVEL
from oddgraph.results.ranking import Ranking, build_node_frame
from oddgraph.results.subgraph import ScoredSubgraph
from oddgraph.results.summary import MatchSummariser

if TYPE_CHECKING:
    import networkx as nx

_MAX_REPR_MATCHES = 10
_MAX_REPR_NODES = 12


class NullSample(NamedTuple):
    """The best score of each decided replicate of one p-value, censored at both ends."""

    scores: tuple[float, ...]
    floor: float  # a score below this is stored as -inf
    ceiling: float  # a replicate's search stops at this score, so a higher one is stored as this


@dataclass(frozen=True, repr=False)
class Match(ScoredSubgraph):
    """One subgraph, with its nodes in the shape's order. `ScoredSubgraph` declares the other fields."""

    null_sample: NullSample | None = None
    # The remaining fields are set for a case of `scan`, where the data has them.
    typology: str | None = None
    q_value: float | None = None  # the false discovery rate among the cases that are at least as significant
    total_amount: float | None = None  # the money that enters the scheme; None unless it is known, in one currency
    currency: str | None = None
    start_time: datetime | float | None = None  # of the first row, as the edge table has it
    end_time: datetime | float | None = None
    sentence: str | None = None  # the verified `summary`
    case_id: str | None = None  # with `store`, as `CaseStore.record_run` returns it, and likewise the next two
    status: str | None = None
    verdict: str | None = None

    @property
    def is_significant(self) -> bool:
        """Whether `q_value`, or `p_value` if there is none, is at most 0.05."""
        value = self.p_value if self.q_value is None else self.q_value
        return value is not None and value <= SIGNIFICANCE_LEVEL

    @property
    def replicate_count(self) -> int:
        """The number of decided replicates that this match was compared with."""
        return 0 if self.null_sample is None else len(self.null_sample.scores)

    def format_p_values(self) -> dict[str, str]:
        """Return each p-value of a tested match as text, by its label. One with too few replicates is "undecided"."""
        p_values = {"p-value": self.p_value} if self.p_value is not None or self.null_sample is not None else {}
        if p_values and self.observed is not None:
            p_values["p overdispersed"] = self.p_value_overdispersed
        if self.q_value is not None:
            p_values["q-value"] = self.q_value
        return {label: "undecided" if value is None else f"{value:.3g}" for label, value in p_values.items()}

    @cached_property
    def summary(self) -> str:
        """A description of the matched edges, in one to three sentences."""
        return self.sentence or MatchSummariser(self).build_summary()

    def edges_frame(self) -> pl.DataFrame:
        """Return the rows of the matched edges, with the user's columns."""
        return self.graph.edges_frame(self.edge_rows)

    def to_networkx(self) -> "nx.MultiDiGraph":
        """Return the matched nodes and edges, with their columns as attributes. An edge's key is its row index."""
        return _export_to_networkx(self.graph, [self])

    def __repr__(self) -> str:
        return f"Match({_format_match(self)})"

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.html:render_match")(self)


@dataclass(frozen=True)
class SearchRecord:
    """The status and duration of one of the searches of a result."""

    shape: str
    complete: bool
    upper_bound: float
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Matches(Sequence[Match]):
    """A sequence of matches, best first."""

    graph: Graph
    matches: tuple[Match, ...]
    complete: bool
    upper_bound: float
    statistic: str
    evidence: str
    null: str | None = None
    occurs: bool | None = True
    searches: tuple[SearchRecord, ...] = ()
    notes: tuple[str, ...] = ()
    ranking: Ranking | None = None  # the source of the evidence, if that is a ranking
    item_noun: str = "match"  # "case" in the result of `scan`
    is_filtered: bool = False  # whether constraints or filters excluded part of the graph
    significant_count: int = 0  # of the cases that `scan` found, including those beyond `top`

    def __len__(self) -> int:
        return len(self.matches)

    def __getitem__(self, index: Any) -> Any:
        return self.matches[index]

    @property
    def verdict(self) -> str:
        """What was searched and found, whether the search is complete, and any doubt about the p-values."""
        return self._describe_search() + self._describe_significance()

    def _describe_search(self) -> str:
        noun, is_scored = self.item_noun, self.statistic != "none"
        count_text = format_count(len(self), noun, "matches" if noun == "match" else "cases")
        if not self.complete:
            has_bound = is_scored and np.isfinite(self.upper_bound)
            bound_text = f" No {noun} scores more than {self.upper_bound:.6g}." if has_bound else ""
            if not self.matches:
                return f"No {noun} was found, but the search is incomplete: there may be one.{bound_text}"
            remainder = "better ones" if is_scored else "more"
            return f"{count_text}. The search is incomplete: there may be {remainder}.{bound_text}"
        if noun == "case":
            if any(case.q_value is not None for case in self.matches):
                significant_count = sum(case.is_significant for case in self.matches)
                leads = format_count(len(self) - significant_count, "lead")
                count_text += f": {significant_count or 'none'} significant (q <= {SIGNIFICANCE_LEVEL}), and {leads}"
            shapes = ", ".join(search.shape for search in self.searches)
            caveat = "." if self.matches else ", so this does not show that nothing is wrong."
            return f"{count_text}. The search is complete for {shapes}. Nothing else was searched{caveat}"
        if self.matches:
            return (
                f"{count_text}. The search is complete{': no match scores more than the first' if is_scored else ''}."
            )
        hint = f" To list the matches without scoring them, use {format_flag('statistic')} none / statistic='none'."
        if self.occurs is None:
            return f"No match: nothing of this shape is anomalous by this evidence.{hint}"
        if self.occurs:
            return f"No match: the shape occurs in the graph, but is nowhere anomalous by this evidence.{hint}"
        return f"No match: the shape does not occur {'within the constraints' if self.is_filtered else 'in the graph'}."

    def _describe_significance(self) -> str:
        """Return a sentence on the first match whose p-value is undecided or whose two p-values disagree, or ""."""
        for number, match in enumerate(self.matches, 1):
            p_value, overdispersed = match.p_value, match.p_value_overdispersed
            if p_value is None and match.null_sample is not None:
                replicates = format_count(match.replicate_count, "replicate")
                return f" Significance is undecided: the time limit allowed only {replicates}."
            if p_value is None or overdispersed is None:
                continue
            if p_value <= SIGNIFICANCE_LEVEL < overdispersed:
                return (
                    f" Match {number} is significant under the null {self.null} (p = {p_value:.3g}), but not after "
                    f"allowing for overdispersion (p = {overdispersed:.3g}): its excess could come from "
                    "the variation in risk that is seen across the whole graph, and need not have a local cause."
                )
            if overdispersed <= SIGNIFICANCE_LEVEL < p_value:
                return (
                    f" Match {number} is not significant under the null {self.null} (p = {p_value:.3g}), but its count "
                    f"is higher than an overdispersed count model explains (p = {overdispersed:.3g})."
                )
        return ""

    def to_frame(self) -> pl.DataFrame:
        """Return a row for each matched node. Matches are numbered from 1, best first.

        Each row of a case of `scan` also has the case's typology, q-value, total, currency, times and sentence.
        """
        node_indices, match_indices = _flatten_indices([match.node_numbers for match in self.matches])

        def gather_field(name: str, dtype: pl.DataType | type[pl.DataType] = pl.Float64) -> pl.Series:
            return pl.Series(name, [getattr(match, name) for match in self.matches], dtype).gather(match_indices)

        has_counts = self.statistic in ("poisson", "kulldorff")
        columns = [
            pl.Series("match", match_indices + 1),
            *build_node_frame(self.graph, node_indices),
            pl.Series("role", [role for match in self.matches for role in match.roles], pl.String),
            gather_field("score"),
            *map(gather_field, ("p_value", "p_value_overdispersed") if has_counts else ("p_value",)),
            gather_field("shape", pl.String),
        ]
        if has_counts:
            columns += map(gather_field, ("observed", "expected", "relative_risk"))
        if self.item_noun == "case":
            time_name = self.graph.roles.time
            time_dtype = pl.Float64 if time_name is None else self.graph.edges_frame([])[time_name].dtype
            columns += [gather_field("typology", pl.String), gather_field("q_value"), gather_field("total_amount")]
            columns += [gather_field("currency", pl.String), gather_field("start_time", time_dtype)]
            columns += [gather_field("end_time", time_dtype), gather_field("summary", pl.String)]
        if any(match.case_id for match in self.matches):
            columns += (gather_field(name, pl.String) for name in ("case_id", "status", "verdict"))
        if any(match.missing for match in self.matches):
            missing_edges = ["; ".join(f"{tail} - {head}" for tail, head in match.missing) for match in self.matches]
            columns.append(pl.Series("missing", missing_edges).gather(match_indices))
        return pl.DataFrame(columns)

    def edges_frame(self) -> pl.DataFrame:
        """Return the rows of the matched edges: ``match``, ``row`` (counted from 0), and the user's columns.

        The user's columns keep their names. If one is named ``match`` or ``row``, the added column is named
        ``oddgraph_match`` or ``oddgraph_row``.
        """
        edge_indices, match_indices = _flatten_indices([match.edge_rows for match in self.matches])
        frame = self.graph.edges_frame(edge_indices)
        reserved_names = {name.lower() for name in frame.columns}
        for name, values in (("row", self.graph.get_input_rows(edge_indices)), ("match", match_indices + 1)):
            while name in reserved_names:
                name = f"oddgraph_{name}"
            frame.insert_column(0, pl.Series(name, values))
        return frame

    def to_networkx(self) -> "nx.MultiDiGraph":
        """Return all matched nodes and edges, with their columns as attributes. An edge's key is its row index.

        Each node also has the ``match`` number and the ``role`` of the best match that contains it.
        """
        return _export_to_networkx(self.graph, self.matches)

    def __repr__(self) -> str:
        lines = [self.verdict, f"Statistic: {self.statistic}. Evidence: {self.evidence}."]
        if self.null is not None:
            lines.append(f"Null: {self.null}.")
        lines += [f"{number:>3}. {_format_match(match)}" for number, match in enumerate(self[:_MAX_REPR_MATCHES], 1)]
        if len(self) > _MAX_REPR_MATCHES:
            lines.append(f"     and {len(self) - _MAX_REPR_MATCHES:,} more")
        return "\n".join(map(escape_control_characters, [*lines, *self.notes]))

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.html:render_matches")(self)


def _format_match(match: Match) -> str:
    """Return `match` as one line of a repr, with control characters escaped."""
    fields = [
        match.shape if match.typology in (None, match.family) else str(match.typology),
        f"score {match.score:.6g}",
    ]
    fields += [f"{label.removesuffix('-value')} = {text}" for label, text in match.format_p_values().items()]
    if match.observed is not None:
        fields.append(f"{match.observed:,.10g} observed and {match.expected:,.2f} expected")
    if match.missing:
        fields.append("missing " + " ".join(f"{tail}-{head}" for tail, head in match.missing))
    omitted_count = len(match.nodes) - _MAX_REPR_NODES
    fields.append("nodes " + ", ".join(map(str, match.nodes[:_MAX_REPR_NODES])))
    return escape_control_characters(", ".join(fields) + (f" and {omitted_count} more" if omitted_count > 0 else ""))


def _flatten_indices(groups: list[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenation of `groups`, and the group index of each element. Both are int64."""
    group_indices = np.arange(len(groups)).repeat([len(group) for group in groups])
    return np.array([index for group in groups for index in group], np.int64), group_indices


def _export_to_networkx(graph: Graph, matches: Sequence[Match]) -> "nx.MultiDiGraph":
    """Export `matches` with the node attributes ``match`` and ``role``. A user's column of either name overrides it."""
    network = graph.to_networkx(
        (node_index for match in matches for node_index in match.node_numbers),
        (edge_index for match in matches for edge_index in match.edge_rows),
    )
    for number, match in enumerate(matches, 1):
        for node, role in zip(match.nodes, match.roles, strict=True):
            network.nodes[node].setdefault("match", number)
            network.nodes[node].setdefault("role", role)
    return network
