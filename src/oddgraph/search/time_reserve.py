"""Stops a search before its deadline by the time that its matches still need.

Verifying and building a match takes about ten times as long as finding it. So a search for very many matches that ran
until its deadline would either overrun the time limit or discard nearly all of them.
"""

import threading
import time
from collections.abc import Sequence

import numpy as np

from oddgraph.query import Shape

# Estimates. On a slower machine, `Pipeline.run_search` discards the matches that it cannot verify in time.
_SECONDS_PER_MATCH = 60e-6
_SECONDS_PER_ELEMENT = 6e-6  # for each node and edge of a match
_TIMER_RESOLUTION_SECONDS = 0.1


def estimate_match_seconds(shapes: Sequence[Shape]) -> float:
    """Estimate the time to verify one match of `shapes`, convert it to a `Match` and attach its p-value."""
    element_count = max(shape.size + max(len(shape.edges), shape.size - 1) for shape in shapes)
    return _SECONDS_PER_MATCH + _SECONDS_PER_ELEMENT * element_count


class ReserveTimer:
    """Sets `stop_flag` when only the reserved time remains until `deadline`. It is not thread-safe."""

    def __init__(self, stop_flag: np.ndarray, deadline: float) -> None:
        self._stop_flag, self._deadline, self._stop_time = stop_flag, deadline, deadline
        self._timer: threading.Timer | None = None

    def reserve_seconds(self, seconds: float) -> None:
        """Raise the reserved time to at least `seconds`."""
        stop_time = self._deadline - seconds
        if (delay := stop_time - time.monotonic()) <= 0:
            self._stop_flag.fill(1)
        elif stop_time < self._stop_time - _TIMER_RESOLUTION_SECONDS and delay < threading.TIMEOUT_MAX:
            self.close()
            self._stop_time, self._timer = stop_time, threading.Timer(delay, self._stop_flag.fill, [1])
            self._timer.start()

    def close(self) -> None:
        """Cancel the timer thread."""
        if self._timer is not None:
            self._timer.cancel()
