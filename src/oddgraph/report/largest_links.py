"""Selects the part of a large match that its diagram shows: the largest links, in a form that has a layered layout."""

from typing import NamedTuple

import numpy as np

from oddgraph.graph import Graph
from oddgraph.report.tables import escape_and_truncate
from oddgraph.report.totals import build_amount_frame, format_money
from oddgraph.results.matches import Match
from oddgraph.results.trace_names import format_account_labels

Pair = tuple[int, int]  # a tail and a head

_MAX_BOXES = 24
_MAX_LINKS = 36
_MAX_NET_INFLOWS = 3


class LinkSelection(NamedTuple):
    positions: list[int]  # in `Match.nodes`, for each box; a node can have several boxes
    box_pairs: list[Pair]  # indices into `positions`
    caption: str


def select_largest_links(match: Match, edges_by_pair: dict[Pair, list[int]], *, is_directed: bool) -> LinkSelection:
    """Select pairs by descending amount, or by row count if the amounts are missing or in several currencies.

    Every selected link leads from one layer to the next. Where a directed link with an amount cannot, because it skips
    layers or closes a cycle, its head gets another box. Any other such link is omitted.
    """
    amounts = _sum_amounts(match.graph, edges_by_pair)
    weights = amounts or {pair: float(len(edges)) for pair, edges in edges_by_pair.items()}
    candidates = sorted(weights, key=lambda pair: -weights[pair])
    boxes, box_pairs, selected_weight = _LayeredBoxes(), list[Pair](), 0.0
    while candidates and len(box_pairs) < _MAX_LINKS:
        candidates.remove(pair := _find_next_pair(candidates, weights, set(boxes.positions)))
        box_count = len(boxes.positions)
        box_pair = boxes.add_link(*pair, is_directed=is_directed, can_repeat=is_directed and bool(amounts))
        if len(boxes.positions) > _MAX_BOXES:
            del boxes.positions[box_count:]
            break
        if box_pair is not None:
            box_pairs.append(box_pair)
            selected_weight += weights[pair]
    caption = "The picture has the largest links"
    if amounts:
        caption += f", with {int(100 * selected_weight / sum(amounts.values()))}% of the amount of all hops together"
    if len(set(boxes.positions)) < len(boxes.positions):
        caption += ". A node that receives at several steps has a box at each"
    if is_directed and (inflow_text := _format_net_inflows(match, amounts)):
        caption += f". The largest net inflows from all rows of the case are {inflow_text}"
    return LinkSelection(boxes.positions, box_pairs, caption)


def _sum_amounts(graph: Graph, edges_by_pair: dict[Pair, list[int]]) -> dict[Pair, float]:
    """Return the absolute total of each pair, or an empty dictionary if the totals cannot be compared."""
    all_edges = [edge for edges in edges_by_pair.values() for edge in edges]
    if graph.amounts is None or (graph.currencies is not None and len(np.unique(graph.currencies[all_edges])) > 1):
        return {}
    totals = {pair: abs(float(np.nansum(graph.amounts[edges]))) for pair, edges in edges_by_pair.items()}
    return totals if 0 < sum(totals.values()) < np.inf else {}


def _format_net_inflows(match: Match, amounts: dict[Pair, float]) -> str:
    """Return the largest inflows minus outflows, as text such as "70.00 at A17 (Acme), 5.00 at A20"."""
    net_inflows = np.zeros(len(match.nodes))
    for (tail, head), amount in amounts.items():
        net_inflows[[tail, head]] += -amount, amount
    positions = [position for position in np.argsort(-net_inflows)[:_MAX_NET_INFLOWS] if net_inflows[position] > 0]
    labels = format_account_labels(match.graph, (match.node_numbers[position] for position in positions))
    currency = build_amount_frame(match.graph, np.array(match.edge_rows[:1]))["currency"][0]
    return ", ".join(
        escape_and_truncate(f"{format_money(float(net_inflows[position]), currency)} at {label}")
        for position, label in zip(positions, labels, strict=True)
    )


def _find_next_pair(candidates: list[Pair], weights: dict[Pair, float], drawn_positions: set[int]) -> Pair:
    """Return the first of the sorted `candidates` or, among those of equal weight, the first at a drawn node."""
    for pair in candidates:
        if weights[pair] < weights[candidates[0]]:
            break
        if not drawn_positions.isdisjoint(pair):
            return pair
    return candidates[0]


class _LayeredBoxes:
    """Three parallel lists. Layers are comparable only between the boxes of one connected component."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self._layers: list[int] = []
        self._components: list[int] = []

    def add_link(self, tail: int, head: int, *, is_directed: bool, can_repeat: bool) -> Pair | None:
        """Return the boxes that the link from position `tail` to position `head` joins, or None if it is omitted."""
        tail_box, head_box = self._find_or_add_box(tail), self._find_or_add_box(head)
        layer, component = self._layers[tail_box] + 1, self._components[tail_box]
        if (head_component := self._components[head_box]) != component:
            shift = layer - self._layers[head_box]
            for box in np.flatnonzero(np.equal(self._components, head_component)).tolist():
                self._layers[box] += shift
                self._components[box] = component
            return tail_box, head_box
        for box, position in enumerate(self.positions):
            if is_directed and (position, self._layers[box]) == (head, layer):
                return tail_box, box
        return (tail_box, self._add_box(head, layer, component)) if can_repeat else None

    def _find_or_add_box(self, position: int) -> int:
        if position in self.positions:
            return self.positions.index(position)
        return self._add_box(position, 0, len(self.positions))

    def _add_box(self, position: int, layer: int, component: int) -> int:
        self.positions.append(position)
        self._layers.append(layer)
        self._components.append(component)
        return len(self.positions) - 1
