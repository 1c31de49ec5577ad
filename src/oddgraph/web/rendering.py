"""What the views share: the workspace of the current application, and its templates."""

from typing import Any

from flask import current_app, request, url_for

from oddgraph._core.version import __version__
from oddgraph.report.environment import create_environment
from oddgraph.report.totals import format_money
from oddgraph.web.workspace import Workspace

WORKSPACE_KEY = "oddgraph"  # in `Flask.extensions`

_page_environment = create_environment("oddgraph.web")
_page_environment.globals.update(
    url_for=url_for,
    request=request,
    format_money=format_money,
    get_node_url=lambda node_id: url_for("nodes.show_node", id=node_id),
)
_export_environment = create_environment("oddgraph.web")  # has no links into the application
_export_environment.globals.update(format_money=format_money, version=__version__)


def get_workspace() -> Workspace:
    return current_app.extensions[WORKSPACE_KEY]


def render_page(template_name: str, **variables: Any) -> str:
    workspace = get_workspace()
    return _page_environment.get_template(template_name).render(workspace=workspace, graph=workspace.graph, **variables)


def render_export(**variables: Any) -> str:
    return _export_environment.get_template("export.html").render(**variables)
