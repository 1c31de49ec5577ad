"""The views of one node and its neighbours, of the ranked nodes, and of the search."""

from typing import Any

import numpy as np
import polars as pl
from flask import Blueprint, redirect, request, url_for
from werkzeug import Response

from oddgraph._core import make_unknown_name_error
from oddgraph.report.tables import build_rows_table, build_table_view, list_node_names
from oddgraph.results.trace_names import get_account_names
from oddgraph.web import case_queue
from oddgraph.web.parameters import find_node, select_page
from oddgraph.web.rendering import get_workspace, render_page
from oddgraph.web.reranking import RankingSnapshot
from oddgraph.web.summaries import build_counterparty_table, build_neighbourhood_diagram

blueprint = Blueprint("nodes", __name__)

_COUNTERPARTY_PAGE_SIZE = 15
_MAX_SEARCH_RESULTS = 50
_POLL_TIMEOUT_SECONDS = 5


@blueprint.get("/node")
def show_node() -> str:
    """Show the node ``id``. With ``with``, the ledger has only its rows with that node."""
    workspace, node = get_workspace(), _get_requested_node("id")
    graph, variables = workspace.graph, _describe_node(node)
    edges = workspace.index.get_edges(node)
    if "with" in request.args:
        edges = workspace.index.find_edges_between(node, _get_requested_node("with"))
    counterparties = variables["summary"].counterparties
    row_page = select_page("rows", len(edges))
    counterparty_page = select_page("counterparties", counterparties.height, _COUNTERPARTY_PAGE_SIZE)
    case_ids = workspace.case_ids_by_node.get(node, ())
    attributes = graph.node_table.row(node, named=True) if graph.node_table.width else {}
    history = workspace.store.get_node_history(variables["node_id"])
    return render_page(
        "node.html",
        **variables,
        attributes={
            name: value for name, value in attributes.items() if value is not None and name != graph.roles.name
        },
        history=history,
        verdict=history["verdict"][-1] if history.height else "open",
        entries=[entry for entry in case_queue.list_entries(workspace) if entry.case_id in case_ids]
        if case_ids
        else [],
        row_page=row_page,
        row_table=build_rows_table(graph, edges[row_page.rows], is_complete=True),
        counterparty_page=counterparty_page,
        counterparty_table=build_counterparty_table(graph, counterparties[counterparty_page.rows]),
    )


@blueprint.get("/node/neighbours")
def show_neighbours() -> str:
    """Return the HTML fragment into which a node of a diagram expands."""
    return render_page("neighbours.html", **_describe_node(_get_requested_node("id")))


@blueprint.post("/node/verdict")
def set_verdict() -> str:
    """Store the form's verdict and note, and return the new history. Without a verdict, the current one is kept."""
    workspace = get_workspace()
    node_id = workspace.graph.id_text[_get_requested_node("id")]
    previous_verdicts = workspace.store.get_node_history(node_id)["verdict"]
    verdict = request.form.get("verdict") or previous_verdicts.last() or "open"
    workspace.store.set_node_verdict(node_id, str(verdict), note=request.form.get("note", "").strip())
    workspace.update_ranking()
    return render_page("history.html", history=workspace.store.get_node_history(node_id))


@blueprint.get("/ranking")
def show_ranking() -> str:
    """Show the latest ranking at once. If a newer one is being computed, the page polls `get_ranking_status`."""
    workspace = get_workspace()
    workspace.update_ranking()
    is_current, snapshot = workspace.reranker.wait_until_current(0), workspace.reranker.snapshot
    list_name = request.args.get("list", "undecided")
    if list_name not in snapshot.node_lists:
        raise make_unknown_name_error("list", list_name, snapshot.node_lists)
    nodes = snapshot.node_lists[list_name]
    page = select_page("page", len(nodes))
    return render_page(
        "ranking.html",
        **_describe_ranked_nodes(snapshot, nodes[page.rows]),
        page=page,
        snapshot=snapshot,
        is_current=is_current,
        list_name=list_name,
    )


@blueprint.get("/ranking/status")
def get_ranking_status() -> dict[str, bool]:
    return {"is_current": get_workspace().reranker.wait_until_current(_POLL_TIMEOUT_SECONDS)}


@blueprint.get("/search")
def search_nodes() -> str | Response:
    """List the nodes that match ``q``. The ID of a case, or the only matching node, opens its page."""
    workspace, query = get_workspace(), request.args.get("q", "")
    nodes = workspace.index.search_nodes(query, _MAX_SEARCH_RESULTS + 1) if query.strip() else []
    case_id = query.strip().upper()
    if workspace.index.find_node(query.strip()) is None and case_id in workspace.store.to_frame()["case_id"]:
        return redirect(url_for("cases.show_case", case_id=case_id))
    if len(nodes) == 1:
        return redirect(url_for("nodes.show_node", id=workspace.graph.id_text[nodes[0]]))
    listed_nodes = np.array(nodes[:_MAX_SEARCH_RESULTS], np.int64)
    variables = _describe_ranked_nodes(workspace.reranker.snapshot, listed_nodes)
    return render_page("search.html", **variables, query=query, is_truncated=len(nodes) > _MAX_SEARCH_RESULTS)


def _get_requested_node(parameter: str) -> int:
    return find_node(request.args.get(parameter, ""))


def _describe_node(node: int) -> dict[str, Any]:
    workspace = get_workspace()
    graph, snapshot, summary = workspace.graph, workspace.reranker.snapshot, workspace.summaries.get_summary(node)
    return {
        "node_id": graph.id_text[node],
        "name": list_node_names(graph, [node])[0],
        "rank": int(snapshot.ranks[node]),
        "reason": snapshot.ranking.format_reasons([node])[0],
        "summary": summary,
        "is_external": graph.is_external is not None and bool(graph.is_external[node]),
        "diagram": build_neighbourhood_diagram(graph, node, summary, snapshot.ranks),
    }


def _describe_ranked_nodes(snapshot: RankingSnapshot, nodes: np.ndarray) -> dict[str, Any]:
    """Return the variables of ``ranked_nodes.html``."""
    workspace = get_workspace()
    frame = snapshot.ranking.describe_nodes(nodes)
    names = pl.Series(list_node_names(workspace.graph, nodes), dtype=pl.String)
    frame = frame.select("rank", "node", names.alias("name"), "score", "reason")
    if get_account_names(workspace.graph) is None:  # not by page, since a row can outlive a refresh of its list
        frame = frame.drop("name")
    history = workspace.store.get_history()
    return {
        "table": build_table_view(frame),
        "node_ids": frame["node"].cast(pl.String).to_list(),
        "case_ids": [workspace.case_ids_by_node.get(node, ()) for node in nodes.tolist()],
        "node_verdicts": dict(history.select("node", "verdict").iter_rows()),
        "case_verdicts": dict(history.select("case_id", "verdict").iter_rows()),
    }
