"""Lays out the `FlowGraph` of a trace as a Sankey diagram, in which money moves from left to right.

A flow that skips columns passes through a *lane* in each, so that it crosses no bar. Flows with one head share lanes.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len

from oddgraph._core import escape_control_characters
from oddgraph._core.formatting import format_value
from oddgraph.report.trace_flows import FlowGraph, Group, aggregate_flows
from oddgraph.results.trace import Trace
from oddgraph.results.trace_names import format_account_labels, get_account_names
from oddgraph.results.trace_summary import format_reason, format_share


class Viewport(NamedTuple):
    name: str  # the CSS class
    width: int  # pixels, as are all lengths in this module
    max_hop_columns: int
    exit_label_width: int
    flow_height: int  # of the fullest column, without labels


WIDE = Viewport("trace-wide", 1000, 4, 220, 280)
NARROW = Viewport("trace-narrow", 358, 1, 132, 170)

_BAR_WIDTH = 9
_LINE_HEIGHT = 14
_HEADING_HEIGHT = 26
_GAP = 8
_CHARACTER_WIDTH = 7.25  # of the 12 px monospace font of the labels
_MAX_ID_CELLS = 16  # of an ID that does not fit in full
_MIN_THICKNESS = 1.0
_EXIT_COLOURS = {"balance": "#b4500f", "source": "#2b4a73", "max_hops": "#7b8494", "min_amount": "#7b8494"}
_BOUNDARY_COLOUR = "#7a3b8f"  # stop accounts, and accounts without a statement
_ACCOUNT_COLOUR = "#2b4a73"


class Bar(NamedTuple):
    x: float
    y: float
    height: float
    colour: str
    tooltip: str
    label_x: float
    label_y: float  # the baseline of the first line
    lines: list[str]


class Ribbon(NamedTuple):
    path: str
    colour: str
    tooltip: str


class Sankey(NamedTuple):
    viewport: Viewport
    height: float
    bar_width: int
    line_height: int
    text_anchor: str
    headings: list[tuple[float, str]]  # (x, text)
    bars: list[Bar]
    ribbons: list[Ribbon]
    lateral_amount: str  # empty unless some flows are not drawn


@dataclass(eq=False)
class _Vertex:
    """A group's bar, or a lane towards the group if `column` is not the group's own."""

    group: Group
    column: int
    inflow: float = 0.0
    outflow: float = 0.0
    y: float = 0.0

    @property
    def amount(self) -> float:
        return max(self.inflow, self.outflow)

    @property
    def is_lane(self) -> bool:
        return self.column != self.group.column


_Segments = dict[tuple[_Vertex, _Vertex], float]  # the amounts between adjacent columns


def build_sankey(trace: Trace, currency_code: int, viewport: Viewport) -> Sankey:
    flow_graph = aggregate_flows(trace, currency_code, viewport.max_hop_columns)
    columns, segments = _split_flows(flow_graph)
    scale = viewport.flow_height / max(sum(vertex.amount for vertex in column) for column in columns)
    height = _assign_positions(columns, segments, scale)
    canvas = _Canvas(trace, currency_code, viewport, flow_graph, scale)
    lateral_amount = flow_graph.lateral_amount
    return Sankey(
        viewport=viewport,
        height=height,
        bar_width=_BAR_WIDTH,
        line_height=_LINE_HEIGHT,
        text_anchor="end" if trace.is_backward else "start",
        headings=[(canvas.get_x(column), heading) for column, heading in enumerate(flow_graph.headings)],
        bars=[canvas.build_bar(vertex) for column in columns for vertex in column if not vertex.is_lane],
        ribbons=canvas.build_ribbons(segments),
        lateral_amount=trace.format_money(lateral_amount, currency_code) if lateral_amount else "",
    )


def _split_flows(flow_graph: FlowGraph) -> tuple[list[list[_Vertex]], _Segments]:
    """Return the vertices of each column, and the flows split at every column."""
    columns: list[dict[Group, _Vertex]] = [{} for _ in flow_graph.headings]
    segments: _Segments = defaultdict(float)
    for (tail, head), amount in flow_graph.flows.items():
        steps = [(tail, tail.column), *((head, column) for column in range(tail.column + 1, head.column + 1))]
        path = [columns[column].setdefault(group, _Vertex(group, column)) for group, column in steps]
        for left, right in pairwise(path):
            segments[left, right] += amount
            left.outflow += amount
            right.inflow += amount
    return [list(column.values()) for column in columns], segments


def _assign_positions(columns: list[list[_Vertex]], segments: _Segments, scale: float) -> float:
    """Set each `y`, and return the diagram's height.

    Exits descend by amount, with single accounts first. Each earlier column is in the order of its heads' barycentres.
    """
    barycentres: dict[_Vertex, float] = defaultdict(float)
    heights = []
    for column in reversed(columns):
        is_last = column is columns[-1]
        if is_last:
            column.sort(key=lambda vertex: (vertex.group.node_index < 0, -vertex.amount))
        else:
            column.sort(key=barycentres.__getitem__)
        y = 0.0
        for vertex in column:
            vertex.y = y + (0 if is_last or vertex.is_lane else 2 * _LINE_HEIGHT + _GAP)
            thickness = max(vertex.amount * scale, 3 * _LINE_HEIGHT if is_last else _MIN_THICKNESS)
            y = vertex.y + thickness + (_GAP / 2 if vertex.is_lane else _GAP)
        heights.append(y)
        for (left, right), amount in segments.items():
            if right in column:
                barycentres[left] += (right.y + right.amount * scale / 2) * amount / left.outflow
    for column, height in zip(reversed(columns), heights, strict=True):
        for vertex in column:
            vertex.y += _HEADING_HEIGHT + (max(heights) - height) / 2
    return _HEADING_HEIGHT + max(heights)


@dataclass(frozen=True)
class _Canvas:
    """Converts positioned vertices to shapes and text. A backward trace is mirrored."""

    trace: Trace
    currency_code: int
    viewport: Viewport
    flow_graph: FlowGraph
    scale: float  # pixels per unit of money

    @property
    def column_width(self) -> float:
        return (self.viewport.width - self.viewport.exit_label_width) / (len(self.flow_graph.headings) - 1)

    def get_x(self, column: int, offset: float = 0) -> float:
        x = column * self.column_width + offset
        return self.viewport.width - x if self.trace.is_backward else x

    def build_bar(self, vertex: _Vertex) -> Bar:
        group, label = vertex.group, self._format_label(vertex.group)
        money = self.trace.format_money(vertex.amount, self.currency_code)
        label_offset = _BAR_WIDTH + 5 if group.reason else 0
        width = (self.viewport.exit_label_width if group.reason else self.column_width - _GAP) - label_offset
        max_cells = int(width / _CHARACTER_WIDTH)
        amount_text = money if cell_len(money) <= max_cells else format_value(vertex.amount)
        lines = [self._abbreviate_label(group, max_cells), amount_text]
        if group.reason:
            share = format_share(vertex.amount / self.trace.totals[self.trace.currency_names[self.currency_code]])
            lines[1] += f" ({share})" if len(money) + len(share) + 3 <= max_cells else ""
            lines.append(format_reason(self.trace, group.reason))
        return Bar(
            x=min(self.get_x(vertex.column), self.get_x(vertex.column, _BAR_WIDTH)),
            y=vertex.y,
            height=max(vertex.amount * self.scale, _MIN_THICKNESS),
            colour=_get_colour(group),
            tooltip=f"{label}: {money}",
            label_x=self.get_x(vertex.column, label_offset),
            label_y=vertex.y + (_LINE_HEIGHT - 4 if group.reason else -_LINE_HEIGHT - 4),
            lines=lines,
        )

    def build_ribbons(self, segments: _Segments) -> list[Ribbon]:
        """Return a band for each segment. At both ends, bands are stacked in the order of their other ends."""
        ribbons = []
        sent: dict[_Vertex, float] = defaultdict(float)
        received: dict[_Vertex, float] = defaultdict(float)
        for (left, right), amount in sorted(segments.items(), key=lambda item: (item[0][0].y, item[0][1].y)):
            y0, y1 = left.y + sent[left] * self.scale, right.y + received[right] * self.scale
            sent[left] += amount
            received[right] += amount
            x0, x1 = self.get_x(left.column, 0 if left.is_lane else _BAR_WIDTH), self.get_x(right.column)
            middle, thickness = (x0 + x1) / 2, max(amount * self.scale, _MIN_THICKNESS)
            path = (
                f"M{x0:.1f} {y0:.1f}C{middle:.1f} {y0:.1f} {middle:.1f} {y1:.1f} {x1:.1f} {y1:.1f}v{thickness:.1f}"
                f"C{middle:.1f} {y1 + thickness:.1f} {middle:.1f} {y0 + thickness:.1f} {x0:.1f} {y0 + thickness:.1f}z"
            )
            money = self.trace.format_money(amount, self.currency_code)
            preposition = "from" if self.trace.is_backward else "to"
            tooltip = f"{money} {preposition} {self._format_label(right.group)}"
            ribbons.append(Ribbon(path, _get_colour(right.group), tooltip))
        return ribbons

    def _format_label(self, group: Group) -> str:
        if group.node_index < 0:
            return self.flow_graph.labels[group]
        return escape_control_characters(format_account_labels(self.trace.graph, [group.node_index])[0])

    def _abbreviate_label(self, group: Group, max_cells: int) -> str:
        """Return the label, or else the account's name or ID alone, shortened in the middle if it is too long."""
        label = self._format_label(group)
        if cell_len(label) <= max_cells:
            return label
        if group.node_index < 0:
            return label.replace("other accounts", "others")
        names = get_account_names(self.trace.graph)
        name = None if names is None else names[group.node_index]
        text = label = escape_control_characters(name or self.trace.graph.ids_of([group.node_index])[0])
        length = max_cells = max_cells if name else min(max_cells, _MAX_ID_CELLS)
        while cell_len(text) > max_cells:
            length -= 1
            text = f"{label[: length - length // 3]}…{label[len(label) - length // 3 :]}"
        return text


def _get_colour(group: Group) -> str:
    return _EXIT_COLOURS.get(group.reason, _BOUNDARY_COLOUR) if group.reason else _ACCOUNT_COLOUR
