"""The view of a trace from one account."""

import math

import polars as pl
from flask import Blueprint, request

from oddgraph.report.tables import build_rows_table, build_table_view
from oddgraph.report.totals import round_totals
from oddgraph.report.trace import render_trace
from oddgraph.web.parameters import find_node, parse_number, select_page
from oddgraph.web.rendering import get_workspace, render_page

blueprint = Blueprint("traces", __name__)

_ACCOUNT_PAGE_SIZE = 25
_MAX_EXIT_ROWS = 15
_MIN_AMOUNT_DIGITS = 4  # the default minimum is this many orders of magnitude below the traced total
_OPTION_NAMES = ("direction", "policy", "start_time", "end_time", "max_hops", "min_amount")


@blueprint.get("/node/trace")
def show_trace() -> str:
    """Trace the node ``id``. The other parameters are options of `trace`, and ``stop_at`` may be repeated."""
    workspace, node = get_workspace(), find_node(request.args.get("id", ""))
    graph = workspace.graph
    texts = {name: text for name in _OPTION_NAMES if (text := request.args.get(name, "").strip())}
    if "min_amount" not in request.args:
        texts["min_amount"] = _format_default_min_amount(node, texts.get("direction") == "backward")
    options: dict[str, object] = dict(texts)
    for name, number_type in (("max_hops", int), ("min_amount", float)):
        if name in texts:
            options[name] = parse_number(name, texts[name], number_type)
    # Only IDs of the graph are passed on, since `trace` would read any other text as the name of a file.
    stop_ids = list(dict.fromkeys(filter(None, request.args.getlist("stop_at"))))
    if stop_ids:
        options["stop_at"] = tuple(graph.ids_of(map(find_node, stop_ids)))
    result, accounts = workspace.trace_node(node, **options)
    account_page = select_page("accounts", accounts.height, _ACCOUNT_PAGE_SIZE)
    row_page = select_page("rows", len(result.edge_rows))
    traced_amounts = pl.select(round_totals(pl.lit(pl.Series("traced amount", result.traced_amounts[row_page.rows]))))
    return render_page(
        "node_trace.html",
        node_id=graph.id_text[node],
        options=texts,
        stop_ids=stop_ids,
        trace_html=render_trace(result, _MAX_EXIT_ROWS),
        account_page=account_page,
        account_table=build_table_view(
            accounts[account_page.rows].with_columns(round_totals(pl.selectors.float()).name.keep()), exact=True
        ),
        row_page=row_page,
        row_table=build_rows_table(
            graph, result.edge_rows[row_page.rows], is_complete=True, added_column=traced_amounts.to_series()
        ),
    )


def _format_default_min_amount(node: int, is_backward: bool) -> str:
    """Return a power of ten. Without a minimum, fractions of a cent spread to most accounts of a large graph."""
    total = get_workspace().summaries.get_summary(node).amounts.get("in" if is_backward else "out", 0.0)
    if not 0 < total < math.inf:
        return "0"
    exponent = math.floor(math.log10(total)) - _MIN_AMOUNT_DIGITS
    return f"{10.0**exponent:.{max(-exponent, 0)}f}"
