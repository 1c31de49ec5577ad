"""Renders results with the Jinja templates, which escape every value for HTML.

`write_report` writes one self-contained file, which makes no network request. The ``render_*`` functions return the
fragments that `_repr_html_` of a result passes to a notebook.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core.output import write_atomically
from oddgraph._core.version import __version__
from oddgraph.graph import require_graph
from oddgraph.report.charts import build_evaluation_curves, build_null_histogram, compute_node_scores
from oddgraph.report.diagram import build_diagram
from oddgraph.report.environment import environment
from oddgraph.report.hotspots import render_hotspot_page
from oddgraph.report.neighbourhoods import build_neighbourhood_data
from oddgraph.report.tables import (
    build_edge_table,
    build_node_table,
    build_overview_frame,
    build_table_view,
)
from oddgraph.report.timeline import build_timeline
from oddgraph.report.totals import sort_edges_by_time
from oddgraph.report.trace import write_trace_report
from oddgraph.results.hotspots import Hotspots
from oddgraph.results.matches import Match, Matches
from oddgraph.results.ranking import Ranking
from oddgraph.results.trace import Trace

_MAX_ROWS = 1000  # of the list of cases, and of the ranked nodes
_MAX_CASE_NODES = 2000  # listed after the ranked nodes
_MAX_NEIGHBOURHOODS = 1200
_MAX_DETAILED_CASES = 100
_MAX_DETAILED_CASE_BYTES = 1_500_000  # in total, so that the file is small enough to send
_MAX_NOTEBOOK_ROWS = 20
_MAX_NOTEBOOK_DIAGRAMS = 3
_SCRIPT_NAMES = ("rows.js", "report.js")


def write_report(result: Ranking | Matches | Trace, path: str | PathLike[str], *, command: str | None = None) -> None:
    """Write the `result` of `rank`, `find`, `find_hotspots`, `scan` or `trace` to `path`. It quotes `command`."""
    if isinstance(result, Trace):
        return write_trace_report(result, path, command)
    require_graph(result.graph, "write_report")
    page = render_hotspot_page(result, command) if isinstance(result, Hotspots) else _render_page(result, command)
    with write_atomically(path, result.graph.files) as temporary_path:
        temporary_path.write_bytes(page.encode())


def _render_page(result: Ranking | Matches, command: str | None) -> str:
    matches, ranking = (result, result.ranking) if isinstance(result, Matches) else (None, result)
    graph = result.graph
    node_scores = result.scores if isinstance(result, Ranking) else compute_node_scores(result)
    script = "".join((files("oddgraph.report") / "templates" / name).read_text("utf-8") for name in _SCRIPT_NAMES)
    return environment.get_template("page.html").render(
        graph=graph,
        matches=matches,
        overview_table=build_table_view(build_overview_frame(matches, _MAX_ROWS), max_rows=_MAX_ROWS)
        if matches
        else None,
        case_articles=_render_cases(matches) if matches else [],
        ranking=ranking,
        node_list=_build_node_list(ranking, (matches or ())[:_MAX_ROWS]) if ranking else None,
        curves=build_evaluation_curves(graph.labels if ranking is None else ranking.held_out_labels, node_scores),
        notes=list(dict.fromkeys([*graph.notes, *(() if ranking is None else ranking.notes), *result.notes])),
        command=command,
        version=__version__,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_match(match: Match) -> str:
    return environment.get_template("notebook.html").render(
        title=match.shape, diagrams=[(match, build_diagram(match))], edge_table=build_edge_table(match)
    )


def render_matches(matches: Matches) -> str:
    table = build_table_view(build_overview_frame(matches, _MAX_NOTEBOOK_ROWS))
    diagrams = [(match, build_diagram(match)) for match in matches[:_MAX_NOTEBOOK_DIAGRAMS]]
    return environment.get_template("notebook.html").render(title=matches.verdict, table=table, diagrams=diagrams)


def render_ranking(ranking: Ranking) -> str:
    title = f"The most anomalous of {len(ranking):,} nodes, by {ranking.detector}"
    return environment.get_template("notebook.html").render(
        title=title, table=build_table_view(ranking.to_frame(_MAX_NOTEBOOK_ROWS))
    )


def _build_node_list(ranking: Ranking, cases: Sequence[Match]) -> dict[str, Any]:
    """Return the table and the neighbourhoods of the most anomalous nodes, and of the other nodes of `cases`."""
    case_numbers, ranks = defaultdict(list), ranking.ranks
    for number, case in enumerate(cases, 1):
        for node in case.node_numbers:
            case_numbers[node].append(str(number))
    case_nodes = np.array([node for node in case_numbers if ranks[node] > _MAX_ROWS], np.int64)
    listed = np.r_[ranking.order[:_MAX_ROWS], case_nodes[:_MAX_CASE_NODES]]
    nodes = listed[np.argsort(ranks[listed])]
    frame = ranking.describe_nodes(nodes)
    if cases:
        frame = frame.with_columns(case=pl.Series([", ".join(case_numbers.get(node, ())) for node in nodes.tolist()]))
    return {
        "table": build_table_view(frame, max_rows=len(nodes)),
        "ranks": ranks[nodes].tolist(),
        "top_count": min(len(ranking), _MAX_ROWS),
        "omitted_case_node_count": max(len(case_nodes) - _MAX_CASE_NODES, 0),
        "neighbourhoods": build_neighbourhood_data(ranking, listed, _MAX_NEIGHBOURHOODS),
    }


def _render_cases(matches: Matches) -> list[str]:
    """Return the HTML of the best matches, up to and including the one that exceeds `_MAX_DETAILED_CASE_BYTES`."""
    articles, total_bytes = [], 0
    for number, match in enumerate(matches[:_MAX_DETAILED_CASES], 1):
        article = environment.get_template("case.html").render(
            number=number,
            match=match,
            diagram=build_diagram(match),
            histogram=build_null_histogram(match),
            timeline=build_timeline(match.graph, sort_edges_by_time(match.graph, match.edge_rows)),
            edge_table=build_edge_table(match),
            node_table=build_node_table(match, matches.ranking),
            has_times=match.graph.times is not None,
        )
        articles.append(article)
        total_bytes += len(article.encode())
        if total_bytes > _MAX_DETAILED_CASE_BYTES:
            break
    return articles
