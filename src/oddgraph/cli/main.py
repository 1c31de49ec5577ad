"""The ``oddgraph`` entry point. Commands are imported when they run, so ``--help`` loads no numerical library."""

import atexit
import gc
import inspect
import shlex
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from types import GenericAlias
from typing import Annotated, Any

import typer

from oddgraph._core import InputError, format_flag, format_names
from oddgraph._core.version import __version__
from oddgraph.cli import flags
from oddgraph.cli.hotspot_flags import HOTSPOT_PANELS
from oddgraph.cli.terminal import print_error
from oddgraph.options.base import Flag

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_EdgesArgument = Annotated[
    list[str],
    typer.Argument(metavar="EDGES", help="A table with a row for each edge: files, a directory or a glob pattern."),
]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `arguments`, by default those of the process. Exit with status 0, or with one message and 2 on InputError."""
    if arguments is None:
        # The libraries allocate many objects that live until exit, so garbage collection would free nothing.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        run_command_line(sys.argv[1:] if arguments is None else arguments)
    except InputError as error:
        print_error(str(error))
        sys.exit(2)


def run_command_line(arguments: Sequence[str]) -> None:
    """Parse and run the command line `arguments`. Raises SystemExit, also on success, or InputError."""
    app(list(arguments), prog_name="oddgraph", obj=shlex.join(["oddgraph", *arguments]), windows_expand_args=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"oddgraph {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", metavar=" ", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find what is anomalous in a network, without labels."""


def _register_command(
    name: str, summary: str, panels: flags.Panels, argument: Any = _EdgesArgument, module: str = "commands"
) -> None:
    """Register the command `name`, with `argument` and the flags in `panels`. It calls ``run_<name>`` of `module`."""

    flags_by_name = {flag.name: flag for panel_flags in panels.values() for flag in panel_flags}

    def run_handler(context: typer.Context, path: Any, **flag_values: Any) -> None:
        values = {option: value for option, value in flag_values.items() if value is not None}
        options = {option: _merge_values(flags_by_name[option], value, context.obj) for option, value in values.items()}
        resolve_name(f"oddgraph.cli.{module}:run_{name}")(path, options, context.obj)

    parameters = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
        inspect.Parameter("path", inspect.Parameter.KEYWORD_ONLY, annotation=argument),
        *(_build_parameter(flag, panel) for panel, panel_flags in panels.items() for flag in panel_flags),
    ]
    # Typer reads a command's flags from the signature of its function.
    vars(run_handler)["__signature__"] = inspect.Signature(parameters)
    run_handler.__annotations__ = {}
    app.command(name, help=summary, no_args_is_help=True)(run_handler)


def _merge_values(flag: Flag, values: Any, command_line: str) -> Any:
    """Return the value of `flag` from all its occurrences: a scalar, or a list if it is repeatable and was repeated."""
    if flag.type is bool:
        forms = [form for form in _format_declaration(flag).split("/") if form in shlex.split(command_line)]
        if len(forms) < 2:
            return values
        values = forms
    if flag.type == list[str] and len(values) > 1:
        return values
    if len(set(values)) > 1:
        hint = "Join the conditions with AND or OR." if flag.metavar == "CONDITION" else "Give only one."
        raise InputError(f"{format_flag(flag.name)} takes one value, and has {format_names(values)}. {hint}")
    return values[0]


def _format_declaration(flag: Flag) -> str:
    return format_flag(flag.name) + ("/" + format_flag(f"no_{flag.name}") if flag.negatable else "")


def _build_parameter(flag: Flag, panel: str) -> inspect.Parameter:
    """Return the Typer parameter of `flag`, which ``--help`` lists under the heading `panel`.

    Every flag with a value collects a list, since a scalar parameter would silently keep only its last occurrence.
    """
    option = typer.Option(_format_declaration(flag), metavar=flag.metavar or " ", help=flag.help, rich_help_panel=panel)
    return inspect.Parameter(
        flag.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if flag.required else None,
        annotation=Annotated[flag.type if flag.type in (bool, list[str]) else GenericAlias(list, flag.type), option],
    )


_register_command("scan", "Go from an export to a list of cases, with no shape in mind.", flags.SCAN_PANELS)
_register_command("trace", "Follow an account's money to where it ended, or back.", flags.TRACE_PANELS, module="trace")
_register_command("serve", "Review cases, accounts and verdicts in a browser.", flags.SERVE_PANELS, module="serve")
_register_command("rank", "Rank the nodes, most anomalous first, each with a reason.", flags.RANK_PANELS)
_register_command(
    "find", "Find the most anomalous subgraphs of a shape, and test them against chance.", flags.FIND_PANELS
)
_register_command(
    "hotspots",
    "Find the regions with an excess of cases, in space or in space and time.",
    HOTSPOT_PANELS,
    Annotated[str, typer.Argument(metavar="NODES", help="A row for each district, or for each district and period.")],
    module="hotspots",
)


_StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The file that scan --store wrote.")]


@app.command("cases", no_args_is_help=True)
def _list_cases(
    store: _StoreArgument,
    history: Annotated[bool, typer.Option("--history", metavar=" ", help="List every verdict and note.")] = False,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write the table as .csv, .parquet or .json.")] = None,
) -> None:
    """List or export the stored cases, with their verdicts."""
    resolve_name("oddgraph.cli.store:run_cases")(store, history=history, out=out)


@app.command("verdict", no_args_is_help=True)
def _set_verdict(
    store: _StoreArgument,
    item_id: Annotated[str, typer.Argument(metavar="ID", help="A case's ID, such as C12.")],
    verdict: Annotated[str, typer.Argument(metavar="VERDICT", help="open, confirmed or dismissed.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="The reason, which is kept with the verdict.")] = "",
    node: Annotated[bool, typer.Option("--node", metavar=" ", help="ID is a node's, not a case's.")] = False,
) -> None:
    """Record a verdict on a stored case, or on a node."""
    resolve_name("oddgraph.cli.store:run_verdict")(store, item_id, verdict, note=note, is_node=node)


@app.command("demo")
def _start_demo(
    directory: Annotated[
        str, typer.Argument(metavar="DIRECTORY", help="Where to write its tables and report.")
    ] = "oddgraph-demo",
) -> None:
    """Simulate payments with laundering hidden in them, and find it."""
    from oddgraph.cli.demo import run_demo

    run_demo(directory, run_command_line)
