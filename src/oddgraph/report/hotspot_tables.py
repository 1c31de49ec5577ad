"""The tables of a hotspot report. The command line also prints the overview of clusters."""

from typing import Any

import polars as pl

from oddgraph.report.tables import TableView, build_table_view
from oddgraph.results.hotspots import Hotspot, Hotspots

_MAX_NODE_ROWS = 500


def build_cluster_frame(result: Hotspots, max_rows: int | None = None) -> pl.DataFrame:
    """Return a row for each of the first `max_rows` clusters. Columns without any value are omitted."""
    hotspots = result[:max_rows]
    has_penalty = any(hotspot.penalty for hotspot in hotspots)
    columns = {
        "cluster": range(1, len(hotspots) + 1),
        "size": [len(hotspot.nodes) for hotspot in hotspots],
        "periods": [hotspot.format_periods() or None for hotspot in hotspots],
        "score": [hotspot.score for hotspot in hotspots],
        "penalty": [hotspot.penalty if has_penalty else None for hotspot in hotspots],
        "p-value": [hotspot.p_value for hotspot in hotspots],
        "p overdispersed": [hotspot.p_value_overdispersed for hotspot in hotspots],
        "observed": [hotspot.observed for hotspot in hotspots],
        "expected": [hotspot.expected for hotspot in hotspots],
        "relative risk": [hotspot.relative_risk for hotspot in hotspots],
    }
    return _build_frame(columns)


def build_member_table(hotspot: Hotspot) -> TableView:
    """List the nodes of `hotspot` with their own counts or p-values, and each one's neighbours within the cluster."""
    neighbours: list[set[int]] = [set() for _ in hotspot.nodes]
    for tail, head, _ in hotspot.links:
        neighbours[tail].add(head)
        neighbours[head].add(tail)
    counts = zip(hotspot.node_observed, hotspot.node_expected, strict=True)
    columns = {
        "node": list(map(str, hotspot.nodes)),
        "name": hotspot.graph.get_names(hotspot.node_numbers) or (),
        "cases": hotspot.node_observed,
        "expected": hotspot.node_expected,
        "cases / expected": [observed / expected if expected else None for observed, expected in counts],
        "population": hotspot.node_populations,
        "node's p": () if hotspot.node_observed else hotspot.node_evidence,
        "borders in the cluster": [
            ", ".join(str(hotspot.nodes[other]) for other in sorted(others)) or None for others in neighbours
        ],
    }
    return build_table_view(_build_frame(columns), max_rows=_MAX_NODE_ROWS)


def count_borders(hotspot: Hotspot) -> int:
    """Return the number of adjacent pairs in `hotspot`. A border that is listed in both directions counts once."""
    return len({frozenset(link[:2]) for link in hotspot.links})


def _build_frame(columns: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(
        {name: list(cells) for name, cells in columns.items() if any(cell is not None for cell in cells)}
    )
