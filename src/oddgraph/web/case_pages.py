"""The views of the queue, of one case, and of its export."""

from collections import Counter
from datetime import UTC, datetime
from io import BytesIO

import numpy as np
import polars as pl
from flask import Blueprint, abort, request, send_file
from werkzeug import Response

from oddgraph._core import InputError, quote_value
from oddgraph.report.tables import TableView, build_node_table, build_rows_table, build_table_view
from oddgraph.report.totals import build_amount_frame, round_totals
from oddgraph.results.ranking import build_node_frame
from oddgraph.web import case_queue
from oddgraph.web.case_queue import QueueEntry
from oddgraph.web.parameters import select_page
from oddgraph.web.rendering import get_workspace, render_export, render_page
from oddgraph.web.workspace import CaseView

blueprint = Blueprint("cases", __name__)

_NODE_PAGE_SIZE = 25


@blueprint.get("/")
def show_queue() -> tuple[str, int]:
    entries, filters = case_queue.list_entries(get_workspace()), _get_filters()
    try:
        selected, error_message = case_queue.filter_entries(entries, filters), None
    except InputError as error:
        selected, error_message = [], str(error)
    page = select_page("page", len(selected))
    current_entries = [entry for entry in entries if entry.status != case_queue.EARLIER_STATUS]
    html = render_page(
        "queue.html",
        entries=selected[page.rows],
        page=page,
        filters=filters,
        error_message=error_message,
        typologies=sorted({entry.typology for entry in entries if entry.typology}),
        currencies=case_queue.get_currencies(entries),
        counts=Counter(name for entry in current_entries for name in (entry.verdict, entry.status)),
        earlier_count=len(entries) - len(current_entries),
    )
    return html, 400 if error_message else 200


@blueprint.get("/cases/<case_id>")
def show_case(case_id: str) -> str:
    """Show a case. The query string carries the queue's filters, which select the previous and the next case."""
    workspace, filters = get_workspace(), _get_filters()
    entries = case_queue.list_entries(workspace)
    entry, view = _find_entry(entries, case_id), workspace.case_views.get(case_id)
    listed, position = set(case_queue.filter_entries(entries, filters)), entries.index(entry)
    variables: dict[str, object] = {
        "entry": entry,
        "view": view,
        "filters": filters,
        "history": workspace.store.get_history(case_id),
        "previous_entry": next((other for other in reversed(entries[:position]) if other in listed), None),
        "next_entry": next((other for other in entries[position + 1 :] if other in listed), None),
    }
    if view is not None:
        row_page = select_page("rows", len(view.edges))
        node_page = select_page("nodes", len(view.match.nodes), _NODE_PAGE_SIZE)
        node_table = build_node_table(view.match, workspace.cases.ranking, node_page.rows)
        variables |= {
            "row_page": row_page,
            "row_table": build_rows_table(workspace.graph, view.edges[row_page.rows], is_complete=True),
            "node_page": node_page,
            "node_table": node_table._replace(omitted_row_count=0),
        }
    return render_page("case_page.html", **variables)


@blueprint.post("/cases/<case_id>/verdict")
def set_verdict(case_id: str) -> str:
    """Store the form's verdict and note, and return the new history. Without a verdict, the current one is kept."""
    workspace = get_workspace()
    entry = _find_entry(case_queue.list_entries(workspace), case_id)
    verdict = request.form.get("verdict") or entry.verdict
    workspace.store.set_verdict(case_id, verdict, note=request.form.get("note", "").strip())
    workspace.update_ranking()
    return render_page("history.html", history=workspace.store.get_history(case_id))


@blueprint.get("/cases/<case_id>/export")
def export_case(case_id: str) -> Response:
    """Return a self-contained file. It omits the nodes' reasons and the run's notes, which can quote other rows."""
    workspace = get_workspace()
    entry, view = _find_entry(case_queue.list_entries(workspace), case_id), workspace.case_views.get(case_id)
    if view is None:
        abort(404, f"Case {case_id} is from an earlier run. To export it, start oddgraph serve with that run's input.")
    html = render_export(
        entry=entry,
        view=view,
        history=workspace.store.get_history(case_id),
        row_table=build_rows_table(workspace.graph, view.edges, is_complete=True),
        node_table=_build_node_totals_table(view),
        command=workspace.command,
        file_hashes=workspace.file_hashes,
        export_time=datetime.now(UTC),
    )
    return send_file(BytesIO(html.encode()), "text/html", as_attachment=True, download_name=f"case-{case_id}.html")


@blueprint.get("/run")
def show_run() -> str:
    cases = get_workspace().cases
    notes = [*cases.graph.notes, *(() if cases.ranking is None else cases.ranking.notes), *cases.notes]
    return render_page("run.html", notes=list(dict.fromkeys(notes)))


def _get_filters() -> dict[str, str]:
    return {name: value for name in case_queue.FILTER_NAMES if (value := request.args.get(name, "").strip())}


def _find_entry(entries: list[QueueEntry], case_id: str) -> QueueEntry:
    entry = next((entry for entry in entries if entry.case_id == case_id), None)
    return entry or abort(404, f"The store has no case {quote_value(case_id)}.")


def _build_node_totals_table(view: CaseView) -> TableView:
    """List each node's role, and the case's rows and known amounts into and out of it, for each currency."""
    match, graph = view.match, view.match.graph
    rows = build_amount_frame(graph, view.edges)
    endpoints = {"in": graph.target[view.edges], "out": graph.source[view.edges]}
    sides = pl.concat(rows.with_columns(index=nodes, side=pl.lit(side)) for side, nodes in endpoints.items())
    aggregates = []
    for side in endpoints:
        amounts = pl.col("amount").filter(side=side)
        aggregates.append(pl.when(amounts.count() > 0).then(round_totals(amounts.sum())).alias(f"amount {side}"))
        aggregates.append(amounts.len().alias(f"rows {side}"))
    totals = sides.group_by("index", pl.col("currency").replace("", None), maintain_order=True).agg(aggregates)
    node_indices = np.array(match.node_numbers, graph.source.dtype)
    nodes = build_node_frame(graph, node_indices).with_columns(role=pl.Series(match.roles), index=node_indices)
    frame = nodes.join(totals, "index", "left", maintain_order="left_right").drop("index")
    return build_table_view(frame.select(column for column in frame if column.count()), exact=True, is_complete=True)
