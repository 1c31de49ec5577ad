"""The histogram of a set of edges over time."""

from typing import NamedTuple

import numpy as np

from oddgraph._core import format_count
from oddgraph._core.formatting import format_value
from oddgraph.graph import Graph
from oddgraph.report.totals import build_amount_frame, convert_time, format_money, format_pair_total

_BIN_COUNT = 96


class TimelineBar(NamedTuple):
    bin_index: int
    height: float  # as a fraction of the highest bar
    is_outgoing: bool  # drawn below the axis
    tooltip: str


class Timeline(NamedTuple):
    bars: list[TimelineBar]
    bin_count: int
    tick_labels: list[str]  # evenly spaced, from the first time to the last
    scale_text: str  # the value of the highest bar
    has_directions: bool


def build_timeline(graph: Graph, edges: np.ndarray, is_outgoing: np.ndarray | None = None) -> Timeline | None:
    """Return the timeline of `edges`, or None if none has a time. `is_outgoing` is parallel to `edges`.

    A bar is a total amount if all amounts are known, non-negative and in one currency, and otherwise a row count.
    """
    if graph.local_times is None or not (has_time := ~np.isnan(graph.local_times[edges])).any():
        return None
    edges = edges[has_time]
    times, money = graph.local_times[edges], build_amount_frame(graph, edges)
    start, end = float(times.min()), float(times.max())
    fractions = (times - start) / (end - start) if end > start else np.full(len(times), 0.5)
    keys = np.minimum((fractions * _BIN_COUNT).astype(np.int64), _BIN_COUNT - 1)
    if is_outgoing is not None:
        keys += _BIN_COUNT * is_outgoing[has_time]
    amounts, currency = money["amount"].to_numpy(), money["currency"][0]
    has_amounts = money["currency"].n_unique() == 1 and bool((amounts >= 0).all() and amounts.any())
    counts, first_times = np.bincount(keys), np.full(2 * _BIN_COUNT, np.inf)
    values = np.bincount(keys, amounts) if has_amounts else counts
    np.minimum.at(first_times, keys, times)
    max_value = values.max()

    def build_bar(key: int) -> TimelineBar:
        total_text = format_pair_total(float(values[key]) if has_amounts else None, currency, int(counts[key]))
        tooltip = f"{format_value(convert_time(graph, first_times[key]))}: {total_text}"
        return TimelineBar(key % _BIN_COUNT, float(values[key] / max_value), key >= _BIN_COUNT, tooltip)

    return Timeline(
        bars=[build_bar(key) for key in np.flatnonzero(counts).tolist()],
        bin_count=_BIN_COUNT,
        tick_labels=[format_value(convert_time(graph, time)) for time in dict.fromkeys((start, end))],
        scale_text=format_money(float(max_value), currency) if has_amounts else format_count(int(max_value), "row"),
        has_directions=is_outgoing is not None,
    )
