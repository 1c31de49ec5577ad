"""The interface of the executors.

All tasks of an executor read one large, immutable object, `shared_state`, which is sent to each worker once. A task is
called as ``function(shared_state, *arguments, deadline=..., stop_flag=...)``. `deadline` is a `time.monotonic` value of
the machine that runs the task. `stop_flag` is set once the caller no longer waits for the result.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from oddgraph._core.cancellation import POLL_INTERVAL_SECONDS
from oddgraph._core.deadline import GRACE_PERIOD_SECONDS


@dataclass(frozen=True)
class TaskExecutor:
    """Submits tasks that share one `deadline`."""

    dispatch_task: Callable[..., Future[Any]]  # takes (deadline, function, *arguments)
    worker_count: int  # the number of tasks that run concurrently
    target_task_seconds: float  # the task duration at which the dispatch overhead is negligible
    deadline: float

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.dispatch_task(self.deadline, function, *arguments)

    def wait_for_result(self, future: Future[Any]) -> Any:
        """Return the result of `future`, or None if the deadline and its grace period pass first."""
        while not future.done():
            if time.monotonic() > self.deadline + GRACE_PERIOD_SECONDS:
                return None
            wait([future], POLL_INTERVAL_SECONDS)
        return future.result()
