"""Summarises a match in one to three sentences, with the user's IDs and amounts."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from oddgraph._core import format_count
from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.caching import cache_weakly
from oddgraph._core.formatting import format_amount, format_duration, format_value
from oddgraph.graph import Graph
from oddgraph.results.subgraph import ScoredSubgraph, format_nodes

_TAIL_PROBABILITY = 0.05
_STRUCTURE_TEMPLATES = {  # by family; "pattern" is also the default
    "single node": "{first_node} stands alone.",
    "star": "{first_node} is linked to {leaves}.",
    "bipartite": "A group of {left_count:,} and a group of {right_nodes} are linked across.",
    "clique": "{nodes} are all linked to each other.",
    "ring": "{nodes} form a ring.",
    "path": "{nodes} form a path.",
    "pattern": "{nodes} are joined by {edges}{time_span}.",
}
_FAN_TEMPLATES = {  # by (family, whether edges have amounts)
    ("fan-in", True): "{nodes} sent {total} to {hub}{time_span}.",
    ("fan-in", False): "{nodes} linked to {hub}{time_span}.",
    ("fan-out", True): "{hub} sent {total} to {nodes}{time_span}.",
    ("fan-out", False): "{hub} linked to {nodes}{time_span}.",
}


@cache_weakly
def _index_edges(graph: Graph) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the CSR offsets and edges by source, and those by target. They are kept for as long as `graph`."""
    edges = np.arange(graph.n_edges)
    return [group_edges_by_node(end, edges, graph.n_nodes) for end in (graph.source, graph.target)]


class MatchSummariser:
    """Builds the summary of `match`.

    A *query node* is an index into `match.nodes`. `edge_indices`, `tails` and `heads` are (matched edge count,) int64:
    each matched edge's index in the graph, and its two query nodes. `times` and `amounts` are parallel to them, and NaN
    where the graph has no value. A *mask* is a Boolean array of the same shape.
    """

    def __init__(self, match: ScoredSubgraph) -> None:
        self.match, self.graph = match, match.graph
        self.labels = format_nodes(match)
        self.edge_indices = np.array(match.edge_rows, np.int64)
        self.tails, self.heads = np.array([edge[:2] for edge in match.links], np.int64).reshape(-1, 2).T
        self.times, self.amounts = (
            np.full(len(self.edge_indices), np.nan) if values is None else values[self.edge_indices]
            for values in (self.graph.times, self.graph.amounts)
        )
        self.has_amounts = self.graph.amounts is not None
        self.node_noun, self.edge_noun = ("account", "transfer") if self.has_amounts else ("node", "edge")

    def build_summary(self) -> str:
        """Describe the flow if the match is a flow shape with no missing edge, and otherwise structure and evidence."""
        flow_describers = {
            "cycle": self.describe_cycle,
            "chain": self.describe_chain,
            "fan-in": self.describe_fan,
            "fan-out": self.describe_fan,
            "scatter-gather": self.describe_scatter_gather,
        }
        if self.match.family in flow_describers and not self.match.missing:
            return flow_describers[self.match.family]() + self.describe_omitted_edges()
        return self.describe_structure() + self.describe_evidence()

    def describe_cycle(self) -> str:
        size = len(self.labels)
        intermediates = format_count(size - 1, f"other {self.node_noun}")
        return self.describe_walk([*range(size), 0], intermediates, "and back", "came back")

    def describe_chain(self) -> str:
        end = len(self.labels) - 1
        if end == 1:
            verb = f"sent {self.format_total(self.select_edges(0, end))} to" if self.has_amounts else "links to"
            return f"{self.labels[0]} {verb} {self.labels[end]}."
        intermediates, end_label = format_count(end - 1, self.node_noun), self.labels[end]
        return self.describe_walk([*range(end + 1)], intermediates, f"to {end_label}", f"reached {end_label}")

    def describe_walk(self, walk: list[int], intermediates: str, destination: str, arrival: str) -> str:
        """Describe the edges along the query nodes `walk`, which passes through `intermediates`.

        With amounts and chronological hops, the sentence follows the amount and ends with the verb phrase `arrival`.
        Otherwise it claims only that the edges exist, and ends with `destination`.
        """
        hops = [self.select_edges(tail, head) for tail, head in pairwise(walk)]
        first_hop, last_hop = hops[0], hops[-1]
        if self.has_amounts and self.is_chronological(hops) and not (self.amounts < 0).any():
            return (
                f"{self.format_total(first_hop)} left {self.labels[0]}, passed through {intermediates} and {arrival}"
                f"{self.format_time_span(first_hop | last_hop)} as {self.format_total(last_hop)}"
                f"{self.format_ratio(last_hop, first_hop)}."
            )
        return (
            f"{self.edge_noun.capitalize()}s lead from {self.labels[0]} through {intermediates} {destination}"
            f"{self.format_time_span()}."
        )

    def describe_fan(self) -> str:
        leaf_count = len(self.labels) - 1
        return _FAN_TEMPLATES[self.match.family, self.has_amounts].format(
            hub=self.labels[0],
            nodes=self.labels[1] if leaf_count == 1 else format_count(leaf_count, self.node_noun),
            total=self.format_total(np.ones(len(self.edge_indices), bool)),
            time_span=self.format_time_span(),
        )

    def describe_scatter_gather(self) -> str:
        sink = len(self.labels) - 1
        scattered, gathered = self.tails == 0, self.heads == sink
        intermediates = format_count(sink - 1, self.node_noun)
        suffix = f"{self.format_time_span()}."
        if not self.has_amounts:
            return f"{self.labels[0]} reached {self.labels[sink]} by way of {intermediates}{suffix}"
        return (
            f"{self.labels[0]} sent {self.format_total(scattered)} to {intermediates}, which sent "
            f"{self.format_total(gathered)}{self.format_ratio(gathered, scattered)} to {self.labels[sink]}{suffix}"
        )

    def describe_structure(self) -> str:
        size, left_count = len(self.labels), sum(role.startswith("left") for role in self.match.roles)
        family = "single node" if size == 1 else "pattern" if self.match.missing else self.match.family
        return _STRUCTURE_TEMPLATES.get(family, _STRUCTURE_TEMPLATES["pattern"]).format(
            first_node=self.labels[0],
            nodes=format_count(size, self.node_noun),
            leaves=format_count(size - 1, self.node_noun),
            left_count=left_count,
            right_nodes=format_count(size - left_count, self.node_noun),
            edges=self.format_edge_count(),
            time_span=self.format_time_span(),
        )

    def format_edge_count(self) -> str:
        """Count the matched rows, and separately the links between nodes that share a value."""
        link_count = self.graph.get_input_rows(self.edge_indices).null_count()
        counts = {self.edge_noun: len(self.edge_indices) - link_count, "shared value": link_count}
        return " and ".join(format_count(count, noun) for noun, count in counts.items() if count) or "no edge"

    def describe_evidence(self) -> str:
        match = self.match
        if match.observed is not None:
            return f" The count is {match.observed:,.10g} where {format_value(match.expected)} would be expected."
        if not match.node_evidence:
            return ""
        tail_count = sum(p_value <= _TAIL_PROBABILITY for p_value in match.node_evidence)
        subject = "Each" if tail_count == len(match.nodes) else f"{tail_count:,} of them" if tail_count else "None"
        verb = "have" if 1 < tail_count < len(match.nodes) else "has"
        return f" {subject} {verb} evidence in the {_TAIL_PROBABILITY:.0%} tail."

    def describe_omitted_edges(self) -> str:
        """Count the unmatched edges that a reader would assume to be in the totals.

        Those are parallel to a matched edge or, for the centre of a fan, on its side and within its period.
        """
        graph, nodes = self.graph, np.array(self.match.node_numbers)
        is_fan_in, has_centre = self.match.family == "fan-in", self.match.family not in ("chain", "cycle")
        near, far = (graph.target, graph.source) if is_fan_in else (graph.source, graph.target)
        offsets, grouped = _index_edges(graph)[is_fan_in]
        omitted: set[int] = set()
        for node in set(near[self.edge_indices].tolist()):
            edges = grouped[offsets[node] : offsets[node + 1]]
            is_omitted = np.isin(far[edges], far[self.edge_indices][near[self.edge_indices] == node])
            if has_centre and node == nodes[0]:
                times = np.zeros(len(edges)) if graph.times is None else graph.times[edges]
                is_omitted |= ~((times < self.times.min()) | (times > self.times.max()))
            omitted.update(edges[is_omitted].tolist())
        count = len(omitted.difference(self.match.edge_rows))
        others = format_count(count, f"other {self.edge_noun}")
        return f" This covers only the matched rows, and leaves out {others} of these {self.node_noun}s." * (count > 0)

    def select_edges(self, tail: int, head: int) -> np.ndarray:
        """Return the mask of the edges from the query node `tail` to the query node `head`."""
        return (self.tails == tail) & (self.heads == head)

    def is_chronological(self, hops: list[np.ndarray]) -> bool:
        """Return whether the last edge of each mask in `hops` is no earlier than the first edge of the previous one."""
        if self.graph.times is None:
            return False
        return all(self.times[previous].min() <= self.times[current].max() for previous, current in pairwise(hops))

    def sum_by_currency(self, mask: np.ndarray) -> dict[str, float]:
        """Return the total amount of the edges in `mask` by currency name, or {} if an amount is missing."""
        currency_column = None if self.graph.currencies is None else self.graph.roles.currency
        totals: dict[str, float] = defaultdict(float)
        for edge_index, amount in zip(self.edge_indices[mask].tolist(), self.amounts[mask].tolist(), strict=True):
            currency = "" if currency_column is None else self.graph.edge_table[currency_column][edge_index] or ""
            totals[currency] += amount
        return totals if np.isfinite(list(totals.values())).all() else {}

    def format_total(self, mask: np.ndarray) -> str:
        totals = [
            f"{format_amount(amount)} {currency}".rstrip() for currency, amount in self.sum_by_currency(mask).items()
        ]
        return " and ".join(totals) or "an unknown sum"

    def format_ratio(self, numerator_mask: np.ndarray, denominator_mask: np.ndarray) -> str:
        """Return the ratio of two totals, such as " (90%)", or "" unless both are in the same single currency."""
        numerators, denominators = self.sum_by_currency(numerator_mask), self.sum_by_currency(denominator_mask)
        if len(numerators) != 1 or numerators.keys() != denominators.keys() or not sum(denominators.values()):
            return ""
        return f" ({sum(numerators.values()) / sum(denominators.values()):,.0%})"

    def format_time_span(self, mask: np.ndarray | slice = slice(None)) -> str:
        """Return text such as " within 3 days" for the edges in `mask`, or "" if their time span is zero or unknown."""
        times = self.times[mask][self.graph.get_input_rows(self.edge_indices[mask]).is_not_null().to_numpy()]
        span = np.ptp(times) if times.size else 0
        if not span > 0:  # also true for NaN
            return ""
        return f" within {format_duration(float(span), self.graph.has_datetimes)}"
