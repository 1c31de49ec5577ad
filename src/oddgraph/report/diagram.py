"""The geometry of a match's diagram: node boxes, arrows, arrow labels, and context edges to nodes outside the match.

Lengths are in pixels, and y increases downward. Text has a monospace font, so its size is known without rendering.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size

from oddgraph._core import escape_control_characters, format_count
from oddgraph._core.formatting import format_amount
from oddgraph.graph import Graph
from oddgraph.report.identifiers import abbreviate_ids
from oddgraph.report.largest_links import LinkSelection, select_largest_links
from oddgraph.report.layout import Point, compute_layout
from oddgraph.report.tables import escape_and_truncate, list_node_names
from oddgraph.results.matches import Match

_SHADE_THRESHOLDS = (0.15, 0.01, 0.001)  # p-values; the legends in page.html state the same values
_MAX_NODES = 40
_MAX_ARROWS = 160
_MAX_CONTEXT_EDGES_PER_NODE = 4
_CELL_WIDTH_PIXELS = 7.3
_MAX_LABEL_CELLS = 20
_MARGIN_PIXELS = 10


class Rectangle(NamedTuple):
    """An axis-aligned rectangle with its centre at (`x`, `y`)."""

    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "Rectangle") -> bool:
        """Return whether the rectangles intersect or are less than 2 pixels apart."""
        return (
            abs(self.x - other.x) < (self.width + other.width) / 2 + 2
            and abs(self.y - other.y) < (self.height + other.height) / 2 + 2
        )


class NodeBox(NamedTuple):
    rectangle: Rectangle
    text_lines: list[str]
    shade: int  # see `compute_shade`
    tooltip: str
    node_id: str


class Line(NamedTuple):
    start: Point
    end: Point
    tooltip: str  # also the text of an arrow's label
    horizontal_segment: tuple[Point, Point] | None = None  # `start` or `end`, and a bend; the label lies on it


class Diagram(NamedTuple):
    bounds: Rectangle
    boxes: list[NodeBox]
    arrows: list[Line]
    has_arrowheads: bool
    labels: dict[Rectangle, str]  # the text in each rectangle
    context_edges: list[Line]
    omitted_text: str  # counts what is not drawn, such as "3 more nodes"


def build_diagram(match: Match, *, has_context: bool = True) -> Diagram:
    """Draw `match` or, above `_MAX_NODES`, its largest links. Only `has_context` adds nodes outside it."""
    graph, edges_by_pair = match.graph, _group_edges_by_pair(match)
    is_directed = any(query_edge.directed for query_edge in match.links)
    if len(match.nodes) > _MAX_NODES and edges_by_pair:
        selection = select_largest_links(match, edges_by_pair, is_directed=is_directed)
    else:
        selection = LinkSelection(list(range(len(match.nodes)))[:_MAX_NODES], list(edges_by_pair)[:_MAX_ARROWS], "")
    positions, box_pairs, caption = selection
    node_indices = [match.node_numbers[position] for position in positions]
    diagram = assemble_diagram(
        graph,
        node_indices,
        {
            (tail, head): _format_arrow_label(graph, edges_by_pair[positions[tail], positions[head]])
            for tail, head in box_pairs
        },
        [match.node_evidence[position] if match.node_evidence else 1.0 for position in positions],
        [match.roles[position] for position in positions],
        is_directed=is_directed,
    )
    omitted_counts = {
        "more node": len(match.nodes) - len(set(positions)),
        "more link": len(edges_by_pair) - len(box_pairs),
    }
    omitted_text = " and ".join(format_count(count, noun) for noun, count in omitted_counts.items() if count)
    diagram = diagram._replace(omitted_text=f"{omitted_text}. {caption}" if caption else omitted_text)
    if not has_context:
        return diagram
    rectangles = [box.rectangle for box in diagram.boxes]
    occupied = [*rectangles, *diagram.labels]
    context_edges = _build_context_edges(match, node_indices, rectangles, diagram.arrows, occupied)
    bounds = _compute_bounds(occupied + [Rectangle(*line.end, 8, 8) for line in context_edges])
    return diagram._replace(bounds=bounds, context_edges=context_edges)


def assemble_diagram(
    graph: Graph,
    node_indices: Sequence[int],
    labels_by_pair: Mapping[tuple[int, int], str],
    p_values: Sequence[float],
    roles: Sequence[str],
    *,
    is_directed: bool,
) -> Diagram:
    """Draw a box for each of `node_indices`, and an arrow for each (tail box, head box) in `labels_by_pair`.

    `p_values`, which set the shades, and `roles` are parallel to `node_indices`.
    """
    ids = graph.id_text.gather(list(node_indices)).to_list()
    names = list_node_names(graph, node_indices)
    id_labels = abbreviate_ids(map(escape_and_truncate, ids))
    node_texts = [
        [label, _shorten_label(name)] if name else [label] for label, name in zip(id_labels, names, strict=True)
    ]
    width = 18 + _CELL_WIDTH_PIXELS * max(4, *(cell_len(line) for lines in node_texts for line in lines))
    height = 14 + 14 * max(map(len, node_texts))
    label_width = _CELL_WIDTH_PIXELS * max(map(cell_len, labels_by_pair.values()), default=0)
    centres, is_vertical = compute_layout(len(ids), list(labels_by_pair), is_directed, width, label_width)
    rectangles = [Rectangle(x, y, width, height) for x, y in centres]
    boxes = [
        NodeBox(rectangle, lines, compute_shade(p_value), escape_and_truncate(f"{node_id}: {role}"), node_id)
        for rectangle, lines, p_value, node_id, role in zip(rectangles, node_texts, p_values, ids, roles, strict=True)
    ]
    straight_arrows = [
        Line(
            *_compute_endpoints(rectangles[tail], rectangles[head], (head, tail) in labels_by_pair, is_vertical), label
        )
        for (tail, head), label in labels_by_pair.items()
    ]
    arrow_counts = Counter(point for arrow in straight_arrows for point in (arrow.start, arrow.end))
    arrows = straight_arrows if is_vertical else [_bend_arrow(arrow, arrow_counts) for arrow in straight_arrows]
    labels = _position_labels(arrows, rectangles)
    has_arrowheads = not graph.undirected and (is_directed or graph.amounts is not None or graph.times is not None)
    return Diagram(_compute_bounds([*rectangles, *labels]), boxes, arrows, has_arrowheads, labels, [], "")


def compute_shade(p_value: float) -> int:
    """Return the number of `_SHADE_THRESHOLDS` that are at least `p_value`: 0 is the lightest shade, 3 the darkest."""
    return sum(p_value <= threshold for threshold in _SHADE_THRESHOLDS)


def _shorten_label(value: object) -> str:
    """Escape `value`, and elide its middle beyond `_MAX_LABEL_CELLS`, since IDs often differ only in their suffix."""
    text = escape_control_characters(value)
    if cell_len(text) <= _MAX_LABEL_CELLS:
        return text
    return set_cell_size(text, _MAX_LABEL_CELLS - 8).rstrip() + "…" + set_cell_size(text[::-1], 7)[::-1].lstrip()


def _group_edges_by_pair(match: Match) -> dict[tuple[int, int], list[int]]:
    """Group the matched edge indices by the positions of their source and target in `match.nodes`, without loops."""
    positions = {node_index: position for position, node_index in enumerate(match.node_numbers)}
    edges = list(match.edge_rows)
    edges_by_pair = defaultdict(list)
    for edge, source, target in zip(
        edges, match.graph.source[edges].tolist(), match.graph.target[edges].tolist(), strict=True
    ):
        if source != target and source in positions and target in positions:
            edges_by_pair[positions[source], positions[target]].append(edge)
    return edges_by_pair


def _format_arrow_label(graph: Graph, edge_indices: list[int]) -> str:
    """Return the total amount of `edge_indices`, if it is defined, and their count, if there are several."""
    count_text = format_count(len(edge_indices), "row") if len(edge_indices) > 1 else ""
    if graph.amounts is None or np.isnan(graph.amounts[edge_indices]).any():
        return count_text
    total = format_amount(float(graph.amounts[edge_indices].sum())).removesuffix(".00")
    if graph.currencies is not None and graph.roles.currency is not None:
        if len(set(graph.currencies[edge_indices])) > 1:
            return count_text
        total += " " + _shorten_label(graph.edge_table[graph.roles.currency][int(edge_indices[0])] or "")
    return f"{total} in {len(edge_indices)}" if count_text else total


def _compute_endpoints(tail: Rectangle, head: Rectangle, has_reverse: bool, is_vertical: bool) -> tuple[Point, Point]:
    """Return an arrow's ends on the borders of two boxes. If `has_reverse`, it is offset from the opposite arrow."""
    dx, dy = head.x - tail.x, head.y - tail.y
    offset = 6 / math.hypot(dx, dy) if has_reverse else 0  # as a fraction of the distance between the centres
    if is_vertical and abs(dx) > tail.width and not has_reverse:
        # An arrow between layers attaches to the top and the bottom, so that it crosses no other box of those layers.
        inset_x, side_y = math.copysign(tail.width / 4, dx), math.copysign(tail.height / 2 + 2, dy)
        return (tail.x + inset_x, tail.y + side_y), (head.x - inset_x, head.y - side_y)
    if abs(dx) > tail.width + 90:
        # An arrow between columns attaches to the sides, so that it does not cross other boxes of those columns.
        side_x = math.copysign(tail.width / 2 + 2, dx)
        return (tail.x + side_x, tail.y + dx * offset), (head.x - side_x, head.y + dx * offset)
    inset = min((tail.width / 2 + 3) / max(abs(dx), 1e-9), (tail.height / 2 + 3) / max(abs(dy), 1e-9))
    return (
        (tail.x + dx * inset - dy * offset, tail.y + dy * inset + dx * offset),
        (head.x - dx * inset - dy * offset, head.y - dy * inset + dx * offset),
    )


def _bend_arrow(arrow: Line, arrow_counts: Counter[Point]) -> Line:
    """Bend a labelled `arrow` that shares an endpoint with two or more others, so that its label covers none of them.

    It gets a horizontal segment at its unshared endpoint, if it is wide enough. `arrow_counts` is keyed by endpoint.
    """
    unshared, shared = sorted((arrow.start, arrow.end), key=arrow_counts.__getitem__)
    length, dx = _CELL_WIDTH_PIXELS * cell_len(arrow.tooltip) + 30, shared[0] - unshared[0]
    if arrow.tooltip and arrow_counts[unshared] == 1 and arrow_counts[shared] > 2 and length + 30 < abs(dx):
        return arrow._replace(horizontal_segment=(unshared, (unshared[0] + math.copysign(length, dx), unshared[1])))
    return arrow


def _interpolate_point(line: Line, fraction: float) -> Point:
    """Return the point at `fraction` of the horizontal segment of `line`, or of the whole line if it has none."""
    (x0, y0), (x1, y1) = line.horizontal_segment or (line.start, line.end)
    return x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)


def _position_labels(arrows: list[Line], boxes: list[Rectangle]) -> dict[Rectangle, str]:
    """Put each label at the first free position along its arrow. Without one, only the arrow's tooltip shows it."""
    labels: dict[Rectangle, str] = {}
    for arrow in (arrow for arrow in arrows if arrow.tooltip):
        width = _CELL_WIDTH_PIXELS * cell_len(arrow.tooltip) + 4
        for fraction in (0.5, 0.62, 0.38, 0.72, 0.28, 0.8, 0.2):
            rectangle = Rectangle(*_interpolate_point(arrow, fraction), width, 15)
            if not any(map(rectangle.overlaps, [*boxes, *labels])):
                labels[rectangle] = arrow.tooltip
                break
    return labels


def _build_context_edges(
    match: Match, node_indices: list[int], boxes: list[Rectangle], arrows: list[Line], occupied: list[Rectangle]
) -> list[Line]:
    """Return lines from each of `boxes` to a few neighbours outside `match`, which avoid `arrows` and `occupied`."""
    adjacency, matched_nodes = match.graph.adjacency, set(match.node_numbers)
    bounds = _compute_bounds(boxes)
    obstacles = occupied + [
        Rectangle(*_interpolate_point(arrow, step / 8), 10, 10) for arrow in arrows for step in range(9)
    ]
    lines = []
    for node, box in zip(node_indices, boxes, strict=True):
        neighbours = adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]
        candidates = neighbours[: len(matched_nodes) + _MAX_CONTEXT_EDGES_PER_NODE].tolist()
        external_nodes = [neighbour for neighbour in candidates if neighbour not in matched_nodes]
        markers = _find_free_markers(box, math.atan2(box.y - bounds.y, box.x - bounds.x), obstacles)
        for marker, node_id in zip(
            markers, match.graph.ids_of(external_nodes[:_MAX_CONTEXT_EDGES_PER_NODE]), strict=False
        ):
            obstacles.append(marker)
            lines.append(Line((box.x, box.y), (marker.x, marker.y), escape_and_truncate(node_id, 60)))
    return lines


def _find_free_markers(box: Rectangle, outward_angle: float, obstacles: list[Rectangle]) -> list[Rectangle]:
    """Return disjoint squares around `box` that overlap no obstacle, those nearest `outward_angle` (radians) first."""
    nearby = list(filter(Rectangle(box.x, box.y, box.width + 80, box.height + 80).overlaps, obstacles))
    markers: list[Rectangle] = []
    for rotation in (0, 0.4, -0.4, 0.8, -0.8, 1.2, -1.2, 1.6, -1.6):
        cosine, sine = math.cos(outward_angle + rotation), math.sin(outward_angle + rotation)
        radius = 26 + min(box.width / 2 / max(abs(cosine), 1e-9), box.height / 2 / max(abs(sine), 1e-9))
        marker = Rectangle(box.x + radius * cosine, box.y + radius * sine, 10, 10)
        if not any(map(marker.overlaps, nearby + markers)):
            markers.append(marker)
    return markers


def _compute_bounds(rectangles: list[Rectangle]) -> Rectangle:
    """Return the bounding box of `rectangles`, with `_MARGIN_PIXELS` on each side."""
    centres, sizes = np.hsplit(np.array(rectangles), 2)
    low, high = (centres - sizes / 2).min(axis=0), (centres + sizes / 2).max(axis=0)
    return Rectangle(*(low + high) / 2, *(high - low + 2 * _MARGIN_PIXELS))
