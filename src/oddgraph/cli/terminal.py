"""Prints results to standard output and notes to standard error, as plain text with control characters escaped."""

import errno
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from oddgraph._core import InputError, escape_control_characters

_COMPILATION_NOTE = "Compiling the parts that this run needs. If a directory is writable, later runs skip this."


def print_result(*lines: str) -> None:
    try:
        _write_lines(sys.stdout, lines)
    except OSError as error:
        # Python flushes standard output again at exit, and would report the same failure as a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno != errno.EPIPE:  # A reader such as `head` may close the pipe early, which is not an error.
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def print_notes(notes: Iterable[str]) -> None:
    width = get_terminal_width(sys.stderr)
    for note in map(escape_control_characters, notes):
        _write_lines(sys.stderr, textwrap.wrap(note, width, subsequent_indent="  ") if width else [note])


def print_error(message: str) -> None:
    _write_lines(sys.stderr, f"Error: {message}".split("\n"))


def get_terminal_width(stream: TextIO) -> int | None:
    """Return the width to wrap lines to, or None if `stream` is not a terminal: a pipe gets one line for each row."""
    return shutil.get_terminal_size().columns if stream.isatty() else None


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print a note when numba first compiles a kernel, so that a run with an empty cache does not appear to hang."""
    from numba.core import event

    class CompilationListener(event.RecordingListener):
        def on_start(self, start_event: event.Event) -> None:
            if not self.buffer:
                print_notes([_COMPILATION_NOTE])
            super().on_start(start_event)

    with event.install_listener("numba:compile", CompilationListener()):
        yield


def _write_lines(stream: TextIO, lines: Iterable[str]) -> None:
    """Write and flush `lines`. A character that the encoding of `stream` lacks becomes a backslash escape."""
    text = "".join(escape_control_characters(line) + "\n" for line in lines)
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()
