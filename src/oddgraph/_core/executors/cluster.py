"""A `TaskExecutor` on a Dask cluster.

The shared state is sent as a worker plugin. The scheduler installs a plugin once on each worker, including workers that
join or restart later, and reschedules the tasks of a worker that dies. Unregistering the plugin stops the running
kernels and frees the shared state.
"""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from oddgraph._core.cancellation import make_stop_flag
from oddgraph._core.errors import ClusterError, InputError
from oddgraph._core.executors.base import TaskExecutor
from oddgraph._core.version import __version__

CONNECT_TIMEOUT_SECONDS = 10.0  # for the scheduler, and again for its first worker


class SharedStatePlugin(WorkerPlugin):
    """Holds the shared state and the stop flag of one executor on a worker."""

    def __init__(self, shared_state: Any) -> None:
        self.shared_state, self.client_version = shared_state, __version__
        self.stop_flag = make_stop_flag()
        self.clock_offset = math.inf  # an upper bound on the worker's clock minus the client's

    def setup(self, worker: Any) -> None:
        if self.client_version != __version__:
            raise ImportError(f"a worker has oddgraph {__version__}")

    def teardown(self, worker: Any) -> None:
        self.stop_flag.fill(1)


@contextmanager
def start_cluster_executor(shared_state: Any, deadline: float, cluster: Any) -> Iterator[TaskExecutor]:
    """Send `shared_state` to every worker of `cluster`, a `Client` or a scheduler address, and yield an executor."""
    plugin_name = f"oddgraph-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        timeout = min(CONNECT_TIMEOUT_SECONDS, max(deadline - time.monotonic(), 1.0))
        client = cluster if isinstance(cluster, Client) else stack.enter_context(_connect_client(cluster, timeout))
        if client.status != "running":
            raise ClusterError(f"The Dask client given as cluster= is {client.status}. Pass one that is connected.")
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError as error:
            address = client.scheduler.address
            raise ClusterError(f"The Dask scheduler has no worker. Start one with: dask worker {address}") from error

        # These futures fetch results in the background. Dask's own futures abort a slow fetch at each poll timeout.
        executor = client.get_executor(pure=False)

        def dispatch_task(deadline: float, function: Callable[..., Any], *arguments: Any) -> Any:
            return executor.submit(_run_task, plugin_name, time.monotonic(), deadline, function, *arguments)

        try:
            client.register_plugin(SharedStatePlugin(shared_state), name=plugin_name)
            worker_count = max(sum(client.nthreads().values()), 1)
            yield TaskExecutor(dispatch_task, worker_count, target_task_seconds=0.5, deadline=deadline)
        except ImportError as error:
            raise ClusterError(
                f"The Dask scheduler and every worker need oddgraph {__version__} installed. ({error})"
            ) from error
        except (CancelledError, KilledWorker, OSError) as error:
            cause = str(error) or "The scheduler disconnected, or cancelled a task."
            raise ClusterError(f"The Dask cluster failed. See its logs, or run without a cluster. ({cause})") from error
        finally:
            with suppress(OSError, ValueError, KeyError):  # The connection is lost, or the plugin was not registered.
                if client.status == "running":
                    client.unregister_worker_plugin(plugin_name)


@contextmanager
def _connect_client(address: Any, timeout: float) -> Iterator[Client]:
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"cluster= takes a Dask Client or an address such as 'tcp://host:8786', not {address!r}.")
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {address!r}. Check the address, or start one with: dask scheduler"
        ) from error
    try:
        yield client
    finally:
        # Closing a client whose scheduler has died logs a traceback, which would obscure the ClusterError.
        logger = logging.getLogger("distributed.client")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            client.close()
        finally:
            logger.disabled = was_disabled


def _run_task(
    plugin_name: str, submit_time: float, deadline: float, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Run one task on a worker. `submit_time` and `deadline` are on the client's clock.

    The smallest observed difference between the start time and `submit_time` estimates the clock offset.
    """
    plugin = get_worker().plugins.get(plugin_name)
    if plugin is None:  # The executor closed while this task was queued.
        return None
    plugin.clock_offset = min(plugin.clock_offset, time.monotonic() - submit_time)
    worker_deadline = deadline + plugin.clock_offset
    return function(plugin.shared_state, *arguments, deadline=worker_deadline, stop_flag=plugin.stop_flag)
