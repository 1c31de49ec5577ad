"""The command ``hotspots``."""

import sys
from decimal import Decimal
from pathlib import Path

import polars as pl

import oddgraph as og
from oddgraph._core import format_names
from oddgraph._core.formatting import format_table
from oddgraph._core.output import validate_output_path
from oddgraph.cli.commands import Invocation, Options
from oddgraph.cli.hotspot_flags import READING_OPTION_NAMES
from oddgraph.cli.terminal import get_terminal_width, print_notes, print_result, report_compilation
from oddgraph.hotspots.rows import is_table
from oddgraph.report.hotspot_tables import build_cluster_frame
from oddgraph.results.hotspots import Hotspots
from oddgraph.results.subgraph import format_nodes

_MAX_PRINTED_NODES = 30  # of one cluster
_TIME_UNITS = ("minute", "hour", "day", "week", "month", "quarter", "year")


@report_compilation()
def run_hotspots(nodes: str, options: Options, command_line: str) -> None:
    read_options = {"nodes": nodes} | {name: options.pop(name) for name in READING_OPTION_NAMES if name in options}
    if "period" in options and not options["period"][:1].isdigit():
        read_options["period"] = options["period"]
    if "strata" in options and not is_table(options["strata"]):
        read_options["strata"] = options["strata"]
    geojson_path = options.pop("out") if options.get("out", "").lower().endswith(".geojson") else None
    invocation = Invocation(options.pop("edges", None), read_options, options, command_line)
    if is_table(options.get("strata")):
        invocation.input_paths.append(Path(options["strata"]).expanduser())
    for path in filter(None, [geojson_path, *invocation.output_paths.values()]):
        validate_output_path(path, invocation.input_paths)

    hotspots = og.find_hotspots(_read_graph(invocation), **options)
    print_notes(hotspots.notes)
    if geojson_path is not None:
        hotspots.write_geojson(geojson_path)
        print_notes([f"Wrote {geojson_path}."])
    invocation.write_outputs(hotspots)
    null_text = f" Null: {hotspots.null}." if hotspots.null else ""
    print_result(hotspots.verdict, f"Evidence: {hotspots.evidence}. Statistic: {hotspots.statistic}.{null_text}")
    if hotspots:
        print_result("", *format_table(_build_printed_frame(hotspots), width=get_terminal_width(sys.stdout)))


def _read_graph(invocation: Invocation) -> "og.Graph":
    """Read the graph. A ``--period`` such as "week" is a length of time unless the table has such a column."""
    try:
        return invocation.read_graph()
    except og.InputError:
        if invocation.read_options.pop("period", "").lower() not in _TIME_UNITS:
            raise
        return invocation.read_graph()


def _build_printed_frame(hotspots: Hotspots) -> pl.DataFrame:
    return build_cluster_frame(hotspots).with_columns(
        score=pl.Series([Decimal(f"{hotspot.score:.4f}") for hotspot in hotspots]),
        nodes=pl.Series([format_names(format_nodes(hotspot), _MAX_PRINTED_NODES) for hotspot in hotspots]),
    )
