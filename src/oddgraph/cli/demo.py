"""``oddgraph demo``: simulates payments, and runs the commands that find the injected laundering cases."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl

from oddgraph._core import InputError
from oddgraph._core.output import write_atomically
from oddgraph.cli.terminal import print_result
from oddgraph.evaluation.payments import simulate_payments


def run_demo(directory: str, run_command: Callable[[list[str]], None]) -> None:
    """Write the simulated tables to `directory`, and pass the arguments of each command to `run_command`."""
    output_directory = Path(os.path.expanduser(directory))
    payments = simulate_payments(
        seed=0, typologies=("cycle", "fan-in", "scatter-gather"), one_to_one=True, look_alikes=False
    )
    ground_truth = pl.DataFrame(
        [
            (number, case.typology, account)
            for number, case in enumerate(payments.cases, 1)
            for account in case.accounts
        ],
        schema=["case", "kind", "account"],
        orient="row",
    )
    transfers_path, accounts_path, ground_truth_path, report_path = (
        output_directory / name for name in ("transfers.csv", "accounts.csv", "planted.csv", "cases.html")
    )
    tables = {transfers_path: payments.transfers, accounts_path: payments.accounts, ground_truth_path: ground_truth}
    _write_tables(output_directory, tables, report_path)
    print_result(
        f"Simulated {payments.transfers.height:,} transfers among {payments.accounts.height:,} accounts in "
        f"{output_directory}, with {len(payments.cases)} laundering cases hidden in them."
    )
    input_arguments = [str(transfers_path), "--nodes", str(accounts_path)]
    for arguments in (
        ["rank", *input_arguments, "--top", "5"],
        ["find", *input_arguments, "--shape", "cycle:3..6", "--chronological", "--within", "7d", "--top", "3"],
        ["scan", *input_arguments, "--top", "10", "--report", str(report_path)],
    ):
        print_result("", f"$ {shlex.join(['oddgraph', *arguments])}")
        try:
            run_command(arguments)
        except SystemExit as system_exit:
            if system_exit.code:
                raise
    serve_command = [_get_program(), "serve", *input_arguments, "--store", str(output_directory / "cases.db")]
    print_result(
        "",
        f"Open {report_path} in a browser. The cases that were planted are in {ground_truth_path}.",
        "To review the cases and record verdicts, start the web application:",
        "",
        shlex.join(serve_command),
    )


def _get_program() -> str:
    """Return "oddgraph" or, if that is not on PATH, as under ``make demo``, the path by which it was started."""
    return sys.argv[0] if shutil.which("oddgraph") is None and Path(sys.argv[0]).stem == "oddgraph" else "oddgraph"


def _write_tables(directory: Path, tables: dict[Path, pl.DataFrame], report_path: Path) -> None:
    """Write `tables` as CSV. Raises InputError if a table or the report would replace a file that no demo wrote."""
    contents = {path: table.write_csv(datetime_format="%Y-%m-%d %H:%M:%S").encode() for path, table in tables.items()}
    try:
        directory.mkdir(parents=True, exist_ok=True)
        conflicts = [path for path, content in contents.items() if path.exists() and path.read_bytes() != content]
    except OSError as error:
        raise InputError(f"Cannot use the directory {directory}: {error.strerror}. Name another.") from error
    if report_path.exists() and not all(path.exists() for path in contents):
        conflicts.append(report_path)
    if conflicts:
        raise InputError(
            f"The demo would replace {conflicts[0]}. Name another directory, as in: oddgraph demo new-directory"
        )
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
