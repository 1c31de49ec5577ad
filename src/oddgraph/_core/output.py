"""Writes result files atomically, and escapes text that a spreadsheet would evaluate.

A file is written under a temporary name in its destination's directory and renamed once it is complete, so a full disk
or a signal leaves the previous file unchanged.
"""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path

import polars as pl

from oddgraph._core.errors import InputError

StrPath = str | os.PathLike[str]

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_DATETIME_FORMAT = "%Y-%m-%d %H:%M:%S%.f"
# Both patterns also match after apostrophes, so that escaping can be reversed for a value that already has one.
_FORMULA = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r\n])"
_INNER_FORMULA = r"'*(?:[=@]|[+\-](?:\B|[^\W0-9]))"
_INNER_CELL_START = r'[;,\t\r\n][\s"]*'
_SIGNED_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def validate_output_path(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Reject a `path` that cannot be written, or that is the same file as one of `inputs`."""
    destination = Path(os.path.realpath(Path(path).expanduser()))
    if os.path.isdir(destination):
        raise InputError(f"Cannot write {path}: it is a directory. Name a file in it.")
    if not os.path.isdir(destination.parent):
        raise InputError(f"Cannot write {path}: there is no directory {destination.parent}. Create it first.")
    if not os.access(destination.parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: the directory {destination.parent} is read-only. Choose another.")
    if not os.path.exists(destination):
        return
    if any(os.path.exists(input_path) and destination.samefile(input_path) for input_path in inputs):
        raise InputError(f"Will not write {path}: it is one of the input files. Choose another name.")
    if not destination.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    if not os.access(destination, os.W_OK):
        raise InputError(f"Cannot write {path}: the file is read-only. Choose another name.")


def validate_table_path(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Run `validate_output_path`, and reject an extension that `write_frame` does not support."""
    validate_output_path(path, inputs)
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot tell which format to write {path} in. End its name with {', '.join(_WRITERS)}.")


@contextmanager
def write_atomically(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block exits without an exception."""
    validate_output_path(path, inputs)
    destination = Path(os.path.realpath(Path(path).expanduser()))
    temporary_path = destination.with_name(f".oddgraph-{secrets.token_hex(6)}{destination.suffix}")
    try:
        with _delete_on_termination(temporary_path):
            temporary_path.touch(exist_ok=False)
            if destination.exists():
                shutil.copymode(destination, temporary_path)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(destination)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Free space or choose another.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def _delete_on_termination(path: Path) -> Iterator[None]:
    """Delete `path` before SIGTERM or SIGHUP ends the process, since their default action runs no ``finally`` block.

    A signal that the program handles itself is left alone. Only the main thread can install a handler.
    """

    def delete_and_terminate(signal_number: int, frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [
        number for number in _TERMINATION_SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, delete_and_terminate)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def write_frame(frame: pl.DataFrame, path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Write a table as CSV, TSV, Parquet, JSON or JSON Lines, by the path's extension."""
    inputs = tuple(inputs)
    validate_table_path(path, inputs)
    with write_atomically(path, inputs) as temporary_path, temporary_path.open("wb") as file:
        try:
            _WRITERS[Path(path).suffix.lower()](frame, file)
        except pl.exceptions.ComputeError as error:  # How the Parquet and JSON writers report a full disk.
            raise OSError(str(error)) from error


def _write_delimited(frame: pl.DataFrame, file: BufferedWriter, separator: str) -> None:
    """Write CSV with formulas escaped, and with the byte order mark by which Excel recognises UTF-8."""
    frame = frame.with_columns(pl.selectors.datetime(time_zone="*").dt.to_string(f"{_DATETIME_FORMAT}%:z"))
    names = escape_formulas(pl.Series(frame.columns, dtype=pl.String))
    columns = [
        (escape_formulas(column.cast(pl.String)) if column.dtype in (pl.String, pl.Categorical, pl.Enum) else column)
        for column in frame
    ]
    pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)]).write_csv(
        file, separator=separator, include_bom=True, datetime_format=_DATETIME_FORMAT
    )


def escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each value of `text` that a spreadsheet would evaluate as a formula."""
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_SIGNED_NUMBER)
    text = pl.select(pl.when(is_formula).then("'" + text).otherwise(text)).to_series()
    # A spreadsheet set to another separator can start a new cell inside a value.
    return text.str.replace_all(f"({_INNER_CELL_START})({_INNER_FORMULA})", "${1}'${2}")


def unescape_formulas(text: pl.Series) -> pl.Series:
    """Reverse `escape_formulas`."""
    text = text.str.replace_all(f"({_INNER_CELL_START})'({_INNER_FORMULA})", "${1}${2}")
    return text.str.replace(f"^'({_FORMULA})", "${1}")


_WRITERS: dict[str, Callable[[pl.DataFrame, BufferedWriter], object]] = {
    ".csv": lambda frame, file: _write_delimited(frame, file, ","),
    ".tsv": lambda frame, file: _write_delimited(frame, file, "\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".json": lambda frame, file: frame.write_json(file),
    ".jsonl": pl.DataFrame.write_ndjson,
}
