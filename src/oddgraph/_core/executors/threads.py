"""A `TaskExecutor` on a local thread pool."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from oddgraph._core.cancellation import make_stop_flag
from oddgraph._core.executors.base import TaskExecutor
from oddgraph._core.resources import get_thread_count


@contextmanager
def start_thread_executor(shared_state: Any, deadline: float, threads: int | None) -> Iterator[TaskExecutor]:
    """Yield an executor with `threads` threads. On exit, running tasks are stopped and queued ones are cancelled."""
    stop_flag, thread_count = make_stop_flag(), get_thread_count(threads)
    pool = ThreadPoolExecutor(thread_count)

    def dispatch_task(deadline: float, function: Callable[..., Any], *arguments: Any) -> Any:
        return pool.submit(function, shared_state, *arguments, deadline=deadline, stop_flag=stop_flag)

    try:
        yield TaskExecutor(dispatch_task, thread_count, target_task_seconds=0.01, deadline=deadline)
    finally:
        stop_flag.fill(1)
        pool.shutdown(wait=False, cancel_futures=True)
