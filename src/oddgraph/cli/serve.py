"""``oddgraph serve``: scans the input, records the run in the store, and starts the web application."""

from importlib.util import find_spec

import oddgraph as og
from oddgraph._core import format_flag
from oddgraph.cli import flags
from oddgraph.cli.commands import Options, prepare_scan
from oddgraph.cli.terminal import print_notes, print_result, report_compilation
from oddgraph.io.known import read_known_labels

_MAX_PORT = 65535


def run_serve(edges: list[str], options: Options, command_line: str) -> None:
    if not (find_spec("flask") and find_spec("waitress")):
        raise og.InputError('oddgraph serve needs the extra "web". Install it with: pip install ".[web]"')
    from oddgraph.web.server import create_http_server, open_listener
    from oddgraph.web.workspace import Workspace, compute_file_hashes

    port = options.pop("http_port", None)
    if port is not None and not 0 <= port <= _MAX_PORT:
        raise og.InputError(f"{format_flag('http_port')} must be from 0 to {_MAX_PORT}, not {port}.")
    invocation, detector = prepare_scan(edges, options, command_line)
    # The port is bound first, so that a conflict is reported before the scan is computed and recorded.
    with open_listener(port, flags.DEFAULT_HTTP_PORT) as listener:
        with report_compilation():
            graph, store = invocation.read_graph(), og.CaseStore(options.pop("store"))
            file_hashes = compute_file_hashes(path for path in graph.files if path.resolve() != store.path.resolve())
            known = read_known_labels(graph, options.pop("known")) if "known" in options else None
            cases = og.scan(graph, detector=detector, known=known, store=store, include_dismissed=True, **options)
            workspace = Workspace(cases, store, command=command_line, file_hashes=file_hashes, known=known)
        print_notes(cases.notes)
        server, url = create_http_server(workspace, listener)
        print_result(cases.verdict, "", f"Open {url}", "Anyone with that address can read the data. Ctrl-C stops.")
        server.run()
