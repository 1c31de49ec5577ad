"""Runs tasks on local threads or on a Dask cluster, behind the one interface `TaskExecutor`."""

import math
from contextlib import AbstractContextManager
from typing import Any

from oddgraph._core.errors import InputError
from oddgraph._core.executors.base import TaskExecutor
from oddgraph._core.executors.threads import start_thread_executor

__all__ = ["TaskExecutor", "start_executor"]


def start_executor(
    shared_state: Any, *, deadline: float = math.inf, threads: int | None = None, cluster: Any = None
) -> AbstractContextManager[TaskExecutor]:
    """Start an executor whose tasks receive `shared_state`.

    It uses `cluster`, a Dask client or a scheduler address, or else `threads` local threads.
    """
    if cluster is None:
        return start_thread_executor(shared_state, deadline, threads)
    try:
        from oddgraph._core.executors.cluster import start_cluster_executor
    except ImportError as error:
        raise InputError('A cluster needs Dask. In a clone of oddgraph, run: pip install ".[cluster]"') from error
    return start_cluster_executor(shared_state, deadline, cluster)
