"""Scan statistics, each together with the arrays that it scores.

All arrays are float64 without NaN, in node order or edge order, unless stated otherwise.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from oddgraph.evidence import scores
from oddgraph.evidence.count_scores import BERNOULLI, TAIL_SIGNS, compute_count_score
from oddgraph.options.search import StatisticOptions
from oddgraph.query import QueryEdge, Shape

PVALUE_STATISTIC_CODES = {
    "berk-jones": scores.BERK_JONES,
    "higher-criticism": scores.HIGHER_CRITICISM,
    "fisher": scores.FISHER,
}
COUNT_STATISTIC_CODES = {"poisson": scores.POISSON, "kulldorff": scores.KULLDORFF}
_CODES = (
    PVALUE_STATISTIC_CODES | COUNT_STATISTIC_CODES | {"bernoulli": BERNOULLI, "flow": scores.FLOW, "none": scores.NONE}
)
MIN_PVALUE = 1e-300


@dataclass(frozen=True, eq=False)
class Statistic:
    """The base class. An instance of it is the statistic "none", under which every match scores 0."""

    name: str = "none"
    # Edge times that a null replicate substitutes for `Graph.times`. May hold NaN.
    edge_times: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def has_edge_evidence(self) -> bool:
        """Whether the score depends on which edges are matched."""
        return False

    def get_code(self, shapes: Sequence[Shape] = (), edits: int = 0) -> int:
        """Return the statistic code for a query of `shapes` with up to `edits` absent edges."""
        return _CODES[self.name]

    def get_node_pvalues(self, nodes: np.ndarray) -> list[float]:
        """Return the p-value of each of `nodes`, or an empty list if the statistic has none."""
        return []

    def compute_score(
        self,
        nodes: Sequence[int],
        edges: Sequence[int] = (),
        query_edges: Sequence[QueryEdge] = (),
        *,
        cycle_origin: int = -1,
        code: int | None = None,
    ) -> float:
        """Return the score of one match.

        Args:
            nodes, edges: The matched node and edge indices, with -1 for each that an edit removed.
            query_edges: The query edge of each of `edges`. Only "flow" reads it.
            cycle_origin: The query node at which a cycle starts, or -1. Only "flow" reads it.
            code: The query's `get_code`. Only "fisher" reads it.
        """
        return 0.0


@dataclass(frozen=True, eq=False)
class PValueStatistic(Statistic):
    """Berk-Jones, Higher Criticism or Fisher's sum, over the p-values of a match's nodes and edges together."""

    pvalues: np.ndarray | None = None
    edge_pvalues: np.ndarray | None = None
    alpha_max: float = StatisticOptions.alpha_max

    @property
    def has_edge_evidence(self) -> bool:
        return self.edge_pvalues is not None

    def get_code(self, shapes: Sequence[Shape] = (), edits: int = 0) -> int:
        """Fisher's sum grows with the number of p-values, so its tail is scored if that number varies in the query."""
        if self.name != "fisher":
            return _CODES[self.name]
        on_nodes, on_edges = self.pvalues is not None, self.has_edge_evidence
        size_varies = len({on_nodes * shape.size + on_edges * len(shape.edges) for shape in shapes}) > 1
        for shape in shapes if edits else ():
            degrees = Counter(endpoint for query_edge in shape.edges for endpoint in query_edge[:2])
            size_varies |= len(shape.edges) > 1 and (on_edges or min(degrees.values()) <= edits)
        return scores.FISHER_TAIL if size_varies else scores.FISHER

    def get_node_pvalues(self, nodes: np.ndarray) -> list[float]:
        return [] if self.pvalues is None else self.pvalues[nodes].tolist()

    def compute_score(
        self,
        nodes: Sequence[int],
        edges: Sequence[int] = (),
        query_edges: Sequence[QueryEdge] = (),
        *,
        cycle_origin: int = -1,
        code: int | None = None,
    ) -> float:
        sources = (self.pvalues, nodes), (self.edge_pvalues, edges)
        selected = [values[_drop_edited(indices)] for values, indices in sources if values is not None]
        pvalues = np.sort(np.concatenate(selected))
        code = self.get_code() if code is None else code
        return scores.compute_pvalue_score(code, pvalues, len(pvalues), float(self.alpha_max))


@dataclass(frozen=True, eq=False, kw_only=True)
class CountStatistic(Statistic):
    """The log likelihood ratio "poisson" (expectation-based), "kulldorff" or "bernoulli", over a match's nodes.

    The searches for a shape support only the first two, with the tail "high".
    """

    counts: np.ndarray
    baselines: np.ndarray  # unless "poisson", scaled to `total_count`; for "bernoulli", from cases plus controls
    tail: str = "high"  # a key of `TAIL_SIGNS`
    total_population: float = 0.0  # for "bernoulli", the cases and controls of all nodes

    @cached_property
    def total_count(self) -> float:
        return float(self.counts.sum())

    @property
    def score_parameters(self) -> tuple[int, int, float, float]:
        """The arguments of `compute_count_score` that follow the count and the baseline."""
        return self.get_code(), TAIL_SIGNS[self.tail], self.total_count, float(self.total_population)

    def get_node_pvalues(self, nodes: np.ndarray) -> list[float]:
        from scipy.special import gammaincc

        counts, baselines = self.counts[nodes], self.baselines[nodes]
        high = compute_poisson_pvalues(counts, baselines)
        if self.tail == "high":
            return high.tolist()
        low = np.maximum(gammaincc(counts + 1, baselines), MIN_PVALUE)
        return (low if self.tail == "low" else np.minimum(2 * np.minimum(low, high), 1)).tolist()

    def sum_counts(self, nodes: Sequence[int]) -> tuple[float, float]:
        """Return the total count and the total baseline of `nodes`."""
        indices = _drop_edited(nodes)
        return float(self.counts[indices].sum()), float(self.baselines[indices].sum())

    def compute_relative_risk(self, count: float, baseline: float) -> float:
        """Return a match's rate over the rate outside it, as in SaTScan, or for "poisson" over its baseline."""
        if self.name == "poisson":
            return count / baseline
        outside_count = self.total_count - count
        return count / baseline * (self.total_count - baseline) / outside_count if outside_count > 0 else math.inf

    def compute_score(
        self,
        nodes: Sequence[int],
        edges: Sequence[int] = (),
        query_edges: Sequence[QueryEdge] = (),
        *,
        cycle_origin: int = -1,
        code: int | None = None,
    ) -> float:
        count, baseline = self.sum_counts(nodes)
        return compute_count_score(count, baseline, *self.score_parameters)


def make_bernoulli_statistic(cases: np.ndarray, populations: np.ndarray, tail: str = "high") -> CountStatistic:
    """Return the statistic "bernoulli". `populations` is each node's cases plus controls."""
    total_population = float(populations.sum())
    baselines = populations * (cases.sum() / total_population)
    return CountStatistic("bernoulli", counts=cases, baselines=baselines, tail=tail, total_population=total_population)


class AdditiveScoreTerms(NamedTuple):
    """The terms of the "flow" statistic.

    A match scores `score_offset`, plus the terms of its nodes and edges, plus a term for each *pass-through pair*: a
    matched edge into a node together with a matched edge out of it, other than at a cycle's origin. A pair scores
    `default_pair_score`, plus its gain if it is listed. About as many pairs are listed as there are edges.
    """

    node: np.ndarray  # (node count,)
    edge: np.ndarray  # (edge count,)
    default_pair_score: float  # at most 0
    pair_offsets: np.ndarray  # (edge count + 1,) int64: CSR offsets of the listed pairs, by incoming edge
    pair_edges: np.ndarray  # int32: each pair's outgoing edge, no earlier in time; ascending within an incoming edge
    pair_gains: np.ndarray  # positive, for each pair
    score_offset: float = 0.0  # sets the level below which a match is not reported

    def get_pair_score(self, incoming_edge: int, outgoing_edge: int) -> float:
        pairs = slice(self.pair_offsets[incoming_edge], self.pair_offsets[incoming_edge + 1])
        return self.default_pair_score + self.pair_gains[pairs][self.pair_edges[pairs] == outgoing_edge].sum()


@dataclass(frozen=True, eq=False, kw_only=True)
class FlowStatistic(Statistic):
    """A sum of log likelihood ratios over a match's nodes, edges and pass-through pairs."""

    name: str = "flow"
    terms: AdditiveScoreTerms
    has_edge_evidence = True

    def compute_score(
        self,
        nodes: Sequence[int],
        edges: Sequence[int] = (),
        query_edges: Sequence[QueryEdge] = (),
        *,
        cycle_origin: int = -1,
        code: int | None = None,
    ) -> float:
        terms = self.terms
        directed = [pair for pair in zip(query_edges, edges, strict=True) if pair[1] >= 0 and pair[0].directed]
        pair_total = sum(
            terms.get_pair_score(incoming_edge, outgoing_edge)
            for (incoming, incoming_edge), (outgoing, outgoing_edge) in product(directed, repeat=2)
            if incoming.head == outgoing.tail != cycle_origin
        )
        node_total, edge_total = terms.node[_drop_edited(nodes)].sum(), terms.edge[_drop_edited(edges)].sum()
        return float(terms.score_offset + node_total + edge_total + pair_total)


def compute_poisson_pvalues(counts: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Return P(X >= count) for each node, where X is Poisson with the node's baseline as its mean."""
    from scipy.special import gammainc

    return np.where(counts > 0, np.maximum(gammainc(counts, baselines), MIN_PVALUE), 1.0)


def _drop_edited(indices: Sequence[int]) -> list[int]:
    return [index for index in indices if index >= 0]
