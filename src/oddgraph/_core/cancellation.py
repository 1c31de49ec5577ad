"""Cancels a running kernel at a deadline or on Ctrl-C.

Compiled code sees neither the clock nor signals, so it polls a *stop flag*: a (1,) uint8 array that is set to 1.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from oddgraph._core.progress import show_progress

T = TypeVar("T")
POLL_INTERVAL_SECONDS = 0.1  # on Windows, a waiting thread handles Ctrl-C only between waits


def make_stop_flag() -> np.ndarray:
    """Return a stop flag that is not set."""
    return np.zeros(1, np.uint8)


@contextmanager
def start_deadline_timer(deadline: float) -> Iterator[np.ndarray]:
    """Yield a stop flag that is set at `deadline`, and also on exit, so that no kernel runs on after an exception."""
    stop_flag, remaining_seconds = make_stop_flag(), deadline - time.monotonic()
    timer = threading.Timer(remaining_seconds, stop_flag.fill, [1])
    if remaining_seconds <= 0:
        stop_flag.fill(1)
    elif remaining_seconds < threading.TIMEOUT_MAX:
        timer.start()
    try:
        yield stop_flag
    finally:
        timer.cancel()
        stop_flag.fill(1)


def run_cancellable(
    task: Callable[[np.ndarray], T],
    description: str,
    deadline: float = math.inf,
    get_progress: Callable[[], float] | None = None,
) -> T:
    """Call ``task(stop_flag)`` on another thread, while this thread handles Ctrl-C and updates the progress bar.

    `get_progress` returns the completed fraction, from 0 to 1.
    """
    future: Future[T] = Future()

    def run_task(stop_flag: np.ndarray) -> None:
        try:
            future.set_result(task(stop_flag))
        except BaseException as error:
            future.set_exception(error)

    total = 1 if get_progress else None
    with start_deadline_timer(deadline) as stop_flag, show_progress(description, total) as update_progress:
        threading.Thread(target=run_task, args=[stop_flag], daemon=True).start()
        while not wait([future], POLL_INTERVAL_SECONDS).done:
            update_progress(get_progress() if get_progress else 0)
        return future.result()
