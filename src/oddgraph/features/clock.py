"""The wall clock on which the time of day of an edge is read."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddgraph._core import SECONDS_PER_HOUR, model_record
from oddgraph.graph import Graph


@model_record("timezone", "utc_offset")
@dataclass(frozen=True)
class WallClock:
    """The zone of the fitted graph's times. Both fields are None if the times named no zone."""

    timezone: str | None
    utc_offset: int | None  # without `timezone`: the median offset, in seconds east of UTC

    @classmethod
    def fit(cls, graph: Graph) -> Self:
        if _is_utc(graph):
            return cls("UTC", None)
        if graph.timezone is not None or graph.utc_offsets is None:
            return cls(graph.timezone, None)
        return cls(None, int(np.median(graph.utc_offsets)))

    def localise_graph(self, graph: Graph) -> Graph:
        """Return `graph` with the zone in which the fitted hours apply.

        That is its own zone, unless one of the two graphs is in UTC. UTC says nothing about the local time of day, so
        the hours then apply in the fitted zone. Times that name no zone are never converted.
        """
        has_zones = self != WallClock(None, None) and (graph.timezone is not None or graph.utc_offsets is not None)
        if not has_zones or (self.timezone == "UTC") == _is_utc(graph):
            return graph
        utc_offsets = None if self.utc_offset is None else np.full(graph.n_edges, self.utc_offset, np.int32)
        return replace(graph, timezone=self.timezone, utc_offsets=utc_offsets)


def format_zone_suffix(graph: Graph) -> str:
    """Return the zone of `Graph.local_times` after a space, such as " UTC+01:00", or "" if the times name none."""
    if graph.timezone is not None:
        return f" {graph.timezone}"
    if graph.utc_offsets is None or not graph.n_edges:
        return ""
    if np.ptp(graph.utc_offsets):
        return " local time"
    offset = int(graph.utc_offsets[0])
    hours, seconds = divmod(abs(offset), int(SECONDS_PER_HOUR))
    return f" UTC{'-' if offset < 0 else '+'}{hours:02}:{seconds // 60:02}" if offset else " UTC"


def _is_utc(graph: Graph) -> bool:
    if graph.timezone is not None:
        return graph.timezone in ("UTC", "Etc/UTC")
    return graph.utc_offsets is not None and not graph.utc_offsets.any()
