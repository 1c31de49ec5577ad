"""Renders a `Trace` as an HTML fragment, as a notebook view and as a self-contained page.

The fragment has no script and no style attribute. Its style sheet is ``templates/trace.css``.
"""

from os import PathLike

from oddgraph._core.output import write_atomically
from oddgraph._core.version import __version__
from oddgraph.report.environment import environment
from oddgraph.report.trace_diagram import NARROW, WIDE, build_sankey
from oddgraph.results.trace import Trace

_MAX_EXIT_ROWS = 50  # in each currency
_MAX_NOTEBOOK_EXIT_ROWS = 10
_MAX_DIAGRAMS = 6  # one for each currency

# Every float in these templates is a length in pixels.
_environment = environment.overlay(finalize=lambda value: f"{value:.1f}" if isinstance(value, float) else value)


def render_trace(trace: Trace, max_exit_rows: int = _MAX_EXIT_ROWS) -> str:
    """Return the summary, a flow diagram for each currency, the largest exits and the notes of `trace` as HTML."""
    codes = trace.exits["currency_code"].unique(maintain_order=True).to_list()
    figures = [
        (trace.currency_names[code], [build_sankey(trace, code, viewport) for viewport in (WIDE, NARROW)])
        for code in codes[:_MAX_DIAGRAMS]
    ]
    return _environment.get_template("trace.html").render(
        trace=trace,
        figures=figures,
        undrawn_count=len(codes) - len(figures),
        exits=trace.format_exits(max_exit_rows).rows(named=True),
    )


def render_notebook_view(trace: Trace) -> str:
    fragment = render_trace(trace, _MAX_NOTEBOOK_EXIT_ROWS)
    return _environment.get_template("trace_notebook.html").render(fragment=fragment)


def write_trace_report(trace: Trace, path: str | PathLike[str], command: str | None) -> None:
    page = _environment.get_template("trace_page.html").render(
        trace=trace, fragment=render_trace(trace), command=command, version=__version__
    )
    with write_atomically(path, trace.graph.files) as temporary_path:
        temporary_path.write_bytes(page.encode())
