"""Parallel speed-up of a search with 999 replicates, from one thread to two and from one Dask worker to two.

A path is planted among uniform p-values on a grid with diagonals. Its score is high enough that the test does not stop
early, and close enough to the null scores that every replicate needs a non-trivial search. Times are for the whole
`find` call, with the kernels already loaded. For workers, that includes serialising and sending the graph. The
scheduler and the single-threaded workers run on this machine, so the benchmark needs two idle cores.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from distributed import Client, LocalCluster

import oddgraph as og
from benchmarks import graphs
from benchmarks.harness import make_argument_parser, print_table, time_call
from oddgraph._core.resources import map_blocks

MIN_SPEED_UPS = {"threads": 1.8, "workers": 1.7}
PLANTED_PVALUE = 0.01
PATH_NODE_COUNT = 7


@numba.njit(nogil=True)
def run_arithmetic_loop(step_count: int) -> int:
    """Update three independent int64 accumulators `step_count` times. They wrap around on overflow."""
    first, second, third = np.int64(1), np.int64(2), np.int64(3)
    for step in range(step_count):
        first = (first ^ step) * 3 + 1
        second = (second + step) ^ (second >> 3)
        third = (third + (third << 2)) ^ step
    return first + second + third


def measure_control(step_count: int) -> list[Any]:
    """Return the row for arithmetic with no shared state or memory access: this machine's maximum speed-up."""
    run_arithmetic_loop(1)  # compiles the kernel
    run_two_tasks = partial(map_blocks, lambda *_: run_arithmetic_loop(step_count), 2, 1)
    serial_seconds, parallel_seconds = (time_call(partial(run_two_tasks, threads), 3)[0] for threads in (1, 2))
    return ["plain arithmetic, as a control", serial_seconds, parallel_seconds, serial_seconds / parallel_seconds, ""]


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--side", type=int, default=500, help="of the grid; one thread should take about a minute")
    arguments = parser.parse_args()
    side_length, replicates = (100, 99) if arguments.quick else (arguments.side, 999)
    graph = graphs.build_graph(graphs.make_grid_edges(side_length, diagonals=True))
    rng = np.random.default_rng(1)
    pvalues = rng.random(graph.n_nodes)
    pvalues[graphs.sample_self_avoiding_walk(graph, rng, PATH_NODE_COUNT)] = PLANTED_PVALUE
    find_path = partial(og.find, graph, f"path:{PATH_NODE_COUNT}", pvalues=pvalues, top=1, time_limit=None)
    all_matches = []

    def time_search(**execution_options: Any) -> float:
        find_path(replicates=19, **execution_options)  # loads the kernels
        seconds, matches = time_call(partial(find_path, replicates=replicates, **execution_options))
        assert len(matches[0].null_sample.scores) == replicates, "the test stopped early"
        all_matches.append(list(matches))
        assert all_matches[-1] == all_matches[0], "the matches differ from those of one thread"
        return seconds

    def time_on_cluster(worker_count: int) -> float:
        local_options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
        with (
            LocalCluster(n_workers=worker_count, threads_per_worker=1, **local_options) as cluster,
            Client(cluster) as client,
        ):
            return time_search(cluster=client)

    def generate_rows() -> Iterator[list[Any]]:
        for name, time_backend in (("threads", lambda count: time_search(threads=count)), ("workers", time_on_cluster)):
            serial_seconds, parallel_seconds = time_backend(1), time_backend(2)
            yield [name, serial_seconds, parallel_seconds, serial_seconds / parallel_seconds, MIN_SPEED_UPS[name]]
        yield measure_control(10**7 if arguments.quick else 10**9)

    print(f"path:{PATH_NODE_COUNT} on a {side_length} x {side_length} grid with diagonals, {replicates} replicates\n")
    print_table(["Run on", "One (s)", "Two (s)", "Speed-up", "Floor"], generate_rows())


if __name__ == "__main__":
    main()
