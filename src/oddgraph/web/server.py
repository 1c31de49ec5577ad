"""Creates the Flask application, and serves it with waitress on the loopback interface."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files

from flask import Flask, request
from waitress.server import BaseWSGIServer, create_server
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from oddgraph._core import InputError, format_flag
from oddgraph.web import case_pages, node_pages, trace_pages
from oddgraph.web.access import HOST, restrict_access
from oddgraph.web.rendering import WORKSPACE_KEY, render_page
from oddgraph.web.workspace import Workspace

_MAX_REQUEST_BYTES = 1 << 20
_THREAD_COUNT = 8
# Each asset is the concatenation of files, some of which the report and the export also use.
_ASSETS = {
    "application.css": (
        "text/css",
        (
            "report/templates/components.css",
            "report/templates/trace.css",
            "web/templates/case_facts.css",
            "web/static/application.css",
        ),
    ),
    "application.js": ("text/javascript", ("report/templates/rows.js", "web/static/application.js")),
}


def create_app(workspace: Workspace, token: str) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    app.extensions[WORKSPACE_KEY] = workspace
    restrict_access(app, token)
    for module in (case_pages, node_pages, trace_pages):
        app.register_blueprint(module.blueprint)
    for name in _ASSETS:
        app.add_url_rule(f"/{name}", name, _send_asset, defaults={"name": name})
    app.register_error_handler(HTTPException, _render_error)
    app.register_error_handler(InputError, _render_error)
    return app


@contextmanager
def open_listener(port: int | None, default_port: int) -> Iterator[socket.socket]:
    """Listen on `port`. With None, use `default_port` or, if that is in use, any free port."""
    try:
        listener = socket.create_server((HOST, default_port if port is None else port))
    except OSError as error:
        if port is not None:
            reason = os.strerror(error.errno or 0)
            raise InputError(f"Cannot listen on port {port}: {reason}. Change {format_flag('http_port')}.") from error
        listener = socket.create_server((HOST, 0))
    with listener:
        yield listener


def create_http_server(workspace: Workspace, listener: socket.socket) -> tuple[BaseWSGIServer, str]:
    """Return a server, which answers once its ``run`` is called, and its URL with a new token."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request waits for a thread
    server = create_server(create_app(workspace, token), sockets=[listener], threads=_THREAD_COUNT)
    assert isinstance(server, BaseWSGIServer)
    return server, f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"


def _send_asset(name: str) -> Response:
    mimetype, paths = _ASSETS[name]
    return Response("\n".join((files("oddgraph") / path).read_text("utf-8") for path in paths), mimetype=mimetype)


def _render_error(error: HTTPException | InputError) -> Response:
    """Return a page, or plain text for a POST and for a rejected request, which must not see the input's name."""
    status, message = (error.code or 500, error.description) if isinstance(error, HTTPException) else (400, str(error))
    if status == 403 or request.method == "POST":
        return Response(message, status, mimetype="text/plain")
    return Response(render_page("error.html", message=message), status, mimetype="text/html")
