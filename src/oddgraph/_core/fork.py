"""Detects use of oddgraph in a forked child process."""

import os
from functools import cache

from oddgraph._core.errors import InputError

_get_first_caller_pid = cache(os.getpid)  # a forked child inherits the cached value


def require_unforked_process() -> None:
    """Raise InputError if this process was forked from one that had already called this function.

    A fork copies polars' thread pool without its threads, so the child would wait for them forever.
    """
    if _get_first_caller_pid() != os.getpid():
        raise InputError(
            "This process was forked after oddgraph had run, and would deadlock in polars. Start child processes with "
            'spawn, as in multiprocessing.get_context("spawn").Pool(), or use threads.'
        )
