"""Restricts the application to the user who started it, and to its own pages."""

import secrets
from urllib.parse import urlencode

from flask import Flask, abort, redirect, request, url_for
from werkzeug import Response

HOST = "127.0.0.1"

_RESPONSE_HEADERS = {
    # Diagrams set their minimum width in a style attribute. Style elements and all inline scripts are blocked.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TOKEN_MESSAGE = "This needs the token. Open the address that oddgraph serve printed. It changes at every start."


def restrict_access(app: Flask, token: str) -> None:
    """Answer 403 to a request for another host, from another origin, or without `token` in its query or cookie."""

    def is_valid_token(candidate: str | None) -> bool:
        return candidate is not None and secrets.compare_digest(candidate.encode(), token.encode())

    @app.before_request
    def check_request() -> Response | None:
        port = request.environ["SERVER_PORT"]
        # With DNS rebinding, a request from another site arrives with that site's name.
        if request.host.removesuffix(f":{port}") not in (HOST, "localhost"):
            abort(403, f"The Host header must be {HOST}:{port} or localhost:{port}.")
        is_read_only = request.method in ("GET", "HEAD")
        if request.origin != f"http://{request.host}" and (request.origin is not None or not is_read_only):
            abort(403, "The Origin header must be that of this application.")
        cookie_name = f"oddgraph-token-{port}"  # a browser shares cookies between the ports of a host
        if is_read_only and is_valid_token(request.args.get("token")):
            query = urlencode({name: value for name, value in request.args.items() if name != "token"})
            path = request.path if request.url_rule else url_for("cases.show_queue")
            response = redirect(f"{path}?{query}" if query else path)
            response.set_cookie(cookie_name, token, httponly=True, samesite="Lax")
            return response
        if not is_valid_token(request.cookies.get(cookie_name)):
            abort(403, _TOKEN_MESSAGE)
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response
