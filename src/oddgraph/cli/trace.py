"""The command ``trace``."""

import sys

import oddgraph as og
from oddgraph._core.formatting import format_table
from oddgraph._core.output import write_frame
from oddgraph.cli import flags
from oddgraph.cli.commands import Invocation, Options
from oddgraph.cli.terminal import get_terminal_width, print_notes, print_result, report_compilation


@report_compilation()
def run_trace(edges: list[str], options: Options, command_line: str) -> None:
    directions = options.pop("direction", [])
    read_options = {name: options.pop(name) for name in flags.READING_OPTION_NAMES if name in options}
    for value in [directions] if isinstance(directions, str) else directions:
        # The flag is both the trace's direction and a statement's column. A typo like "backwards" is the former.
        destination = options if value.lower().startswith(("forw", "back")) else read_options
        if destination.setdefault("direction", value) != value:
            raise og.InputError(f"--direction has both {destination['direction']!r} and {value!r}. Give only one.")
    invocation = Invocation(edges, read_options, options, command_line)
    sources, printed_count = options.pop("from_", None), options.pop("top", flags.PRINTED_NODE_COUNT)
    trace = og.trace(invocation.read_graph(), sources, **options)
    print_notes(trace.notes)
    if "out_exits" in invocation.output_paths:
        write_frame(trace.exits_frame(), invocation.output_paths["out_exits"], trace.graph.files)
    invocation.write_outputs(trace)
    print_result(*trace.sentences)
    if trace.exits.height:
        table = trace.format_exits(printed_count or trace.exits.height)
        print_result("", *format_table(table, width=get_terminal_width(sys.stdout)))
