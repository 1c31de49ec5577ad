"""Renders the result of `find_hotspots`, as a page without scripts and as notebook fragments."""

import secrets
from dataclasses import replace
from typing import Any

from oddgraph._core.version import __version__
from oddgraph.report.charts import build_evaluation_curves, build_null_histogram, compute_node_scores
from oddgraph.report.environment import environment
from oddgraph.report.hotspot_tables import build_cluster_frame, build_member_table, count_borders
from oddgraph.report.maps import (
    VIEW_PIXELS,
    BaseMap,
    build_base_map,
    build_cluster_view,
    build_graph_layout,
    build_overview,
    build_series_chart,
)
from oddgraph.report.tables import build_table_view
from oddgraph.results.hotspots import Hotspot, Hotspots

_MAX_ROWS = 1000
_MAX_DETAILED_CLUSTERS = 30


def render_hotspot_page(result: Hotspots, command: str | None) -> str:
    """Return the report of `result`, which shows `command` as how to reproduce it."""
    base = build_base_map(result.graph)
    return environment.get_template("hotspots.html").render(
        result=result,
        clusters=[_build_cluster_context(hotspot, base) for hotspot in result[:_MAX_DETAILED_CLUSTERS]],
        curves=build_evaluation_curves(result.graph.labels, compute_node_scores(result)),
        notes=list(dict.fromkeys([*result.graph.notes, *result.notes])),
        command=command,
        version=__version__,
        **_build_overview_context(result, base, "map"),
    )


def render_hotspots(result: Hotspots) -> str:
    context = _build_overview_context(result, build_base_map(result.graph), _make_element_id())
    return environment.get_template("hotspots_notebook.html").render(title=result.verdict, cluster=None, **context)


def render_hotspot(hotspot: Hotspot) -> str:
    base = build_base_map(hotspot.graph)
    return environment.get_template("hotspots_notebook.html").render(
        cluster=_build_cluster_context(hotspot, base), base=base, map_id=_make_element_id(), view_pixels=VIEW_PIXELS
    )


def _make_element_id() -> str:
    """Return a unique ID, since all outputs of a notebook share one document."""
    return f"oddgraph-{secrets.token_hex(4)}"


def _build_overview_context(result: Hotspots, base: BaseMap | None, map_id: str) -> dict[str, Any]:
    return {
        "base": base,
        "map_id": map_id,
        "view_pixels": VIEW_PIXELS,
        "overview": base and build_overview(base, result[:_MAX_DETAILED_CLUSTERS]),
        "table": build_table_view(build_cluster_frame(result, _MAX_ROWS), max_rows=_MAX_ROWS) if result else None,
    }


def _build_cluster_context(hotspot: Hotspot, base: BaseMap | None) -> dict[str, Any]:
    return {
        "hotspot": hotspot,
        "view": build_cluster_view(base or build_graph_layout(hotspot), hotspot),
        "chart": hotspot.series and build_series_chart(hotspot.series),
        "histogram": build_null_histogram(replace(hotspot, score=hotspot.test_score)),
        "table": build_member_table(hotspot),
        "border_count": count_borders(hotspot),
    }
