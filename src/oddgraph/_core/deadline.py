"""The time limit of one call of `find` or `scan`."""

import math
import time

from oddgraph._core.jit import get_compile_seconds
from oddgraph._core.text import format_option

GRACE_PERIOD_SECONDS = 0.5  # after a deadline, for work that is about to return its partial result
TIME_LIMIT_HINT = f"Allow more with {format_option('time_limit')}."


class TimeLimit:
    """A limit of `seconds` (None for no limit) from construction. JIT compilation time is excluded."""

    def __init__(self, seconds: float | None) -> None:
        self._base_deadline = math.inf if seconds is None else time.monotonic() + seconds - get_compile_seconds()

    @property
    def deadline(self) -> float:
        """The `time.monotonic` value at which the limit expires."""
        return self._base_deadline + get_compile_seconds()

    @property
    def is_expired(self) -> bool:
        """Whether the deadline and `GRACE_PERIOD_SECONDS` have passed, so that no further step should start."""
        return time.monotonic() > self.deadline + GRACE_PERIOD_SECONDS
