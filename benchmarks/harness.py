"""Shared by all benchmarks: command-line parsing, timing, peak memory and Markdown tables."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ODDGRAPH_COMMAND = [sys.executable, "-m", "oddgraph"]

# A child process inherits its parent's peak resident memory, so a small launcher process starts the measured command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
exit_status = subprocess.call(sys.argv[2:])
with open(sys.argv[1], "w") as usage_file:
    print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=usage_file)
sys.exit(exit_status)
"""
_MAXRSS_UNITS_PER_GIB = 2**30 if sys.platform == "darwin" else 2**20  # ru_maxrss is in bytes on macOS, else in KiB
_POLARS_PARSE_SCRIPT = """
import sys, time, polars
start_time = time.perf_counter()
for path in sys.argv[1:]:
    polars.read_csv(path, infer_schema=False)
print(time.perf_counter() - start_time)
"""


class CommandResult(NamedTuple):
    seconds: float  # wall-clock time
    peak_memory_gib: float  # peak resident memory
    stdout: str
    stderr: str


def make_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser with the flags that all benchmarks take: ``--data`` and ``--quick``."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the directory of public data sets")
    parser.add_argument("--quick", action="store_true", help="use small inputs, as a smoke test")
    return parser


def run_selected_parts(
    parser: argparse.ArgumentParser, parts: Mapping[str, Callable[[argparse.Namespace], None]]
) -> None:
    """Add ``--parts`` to `parser`, parse the command line, and call each selected part with the parsed arguments."""
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


def time_call(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Call `function` `repeats` times, and return the median duration in seconds and the last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def measure_cpu_seconds(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the lowest CPU time of `repeats` calls of `function`, and its last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.process_time()
        result = function()
        durations.append(time.process_time() - start_time)
    return min(durations), result


def run_command(command: Sequence[Any], env: dict[str, str] | None = None) -> CommandResult:
    """Run `command` in a subprocess, with `env` added to the environment. Raises RuntimeError if it fails."""
    with tempfile.TemporaryDirectory() as directory:
        usage_path = Path(directory, "usage")
        launcher_command = [sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, usage_path, *map(str, command)]
        process = subprocess.run(launcher_command, capture_output=True, text=True, env=os.environ | (env or {}))
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{process.stderr}")
        seconds, max_rss = map(float, usage_path.read_text().split())
    return CommandResult(seconds, max_rss / _MAXRSS_UNITS_PER_GIB, process.stdout, process.stderr)


def time_polars_parse(paths: Sequence[Path], repeats: int) -> float:
    """Return the minimum seconds, over `repeats` subprocesses, that polars needs to parse CSV `paths` as text."""
    return min(float(run_command([sys.executable, "-c", _POLARS_PARSE_SCRIPT, *paths]).stdout) for _ in range(repeats))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table. Each row is flushed as soon as `rows` yields it."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(_format_value, row)) + " |", flush=True)
    print()


def _format_value(value: Any) -> str:
    """Format a float with three significant digits, or as an integer from 100 up, and any other value with `str`."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
