"""Thread pools, BLAS thread limits and memory checks."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil

from oddgraph._core.errors import InsufficientMemoryError

T = TypeVar("T")

_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
_blas_lock = threading.Lock()


def get_thread_count(threads: int | None = None) -> int:
    """Return `threads`, or the number of cores that this process may use if it is None."""
    return threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def map_blocks(task: Callable[[int, int], T], count: int, block_size: int, threads: int | None = None) -> list[T]:
    """Call ``task(start, stop)`` for each block of ``range(count)`` on a thread pool, and return the results in order.

    The blocks do not depend on `threads`, so neither do the results.
    """
    starts = range(0, count, block_size)
    if len(starts) <= 1:
        return [task(0, count)]
    with ThreadPoolExecutor(get_thread_count(threads)) as pool:
        return list(pool.map(lambda start: task(start, min(start + block_size, count)), starts))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. On small matrix products its threads only contend with our thread pool.

    The limit is process-wide, so only the first of several concurrent callers sets it. A later caller would record one
    thread as the original setting, and restore that.
    """
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _blas_lock.release()


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def require_memory(required_bytes: float, step_name: str, hint: str) -> None:
    """Raise `InsufficientMemoryError` if `required_bytes` exceeds the memory that this process can still allocate."""
    process = psutil.Process()
    available_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container psutil reports the host. The file holds "max" for no limit.
        available_bytes = min(available_bytes, int(_CGROUP_MEMORY_LIMIT.read_text()) - process.memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        available_bytes = min(available_bytes, limit - process.memory_info().vms)
    available_bytes = max(available_bytes, 0)
    if required_bytes > available_bytes:
        raise InsufficientMemoryError(
            f"{step_name} needs about {required_bytes / 2**30:,.1f} GiB, and {available_bytes / 2**30:,.1f} GiB is "
            f"free. {hint}"
        )
