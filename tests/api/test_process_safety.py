"""Forks, signals, corrupt caches and concurrent calls, through the public API."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import pytest
from threadpoolctl import ThreadpoolController

import oddgraph as og

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")

FORK_SCRIPT = """
import multiprocessing, polars as pl, oddgraph as og
edges = pl.DataFrame({"source": list("abc"), "target": list("bca")})
graph = og.read_graph(edges)
ranking = og.rank(graph)
CALLS = [
    lambda: og.read_graph(edges),
    lambda: og.rank(graph),
    lambda: og.find(graph, "ring:3", statistic="none"),
    lambda: og.scan(graph),
    lambda: og.simulate_payments(200, cases=0),
    ranking.to_frame,
]
def get_error_message(index):
    try:
        CALLS[index]()
    except og.InputError as error:
        return str(error)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(get_error_message, range(len(CALLS))).get(30), sep="\\n")
"""
SIGNAL_SCRIPT = """
import os, signal, sys, polars as pl, oddgraph as og
graph = og.read_graph(pl.DataFrame({"source": list("abc"), "target": list("bca")}))
os.fsync = lambda descriptor: signal.raise_signal(int(sys.argv[1]))
og.write_report(og.find(graph, "ring:3", statistic="none"), "report.html")
"""
CACHE_SCRIPT = """
import polars as pl, oddgraph as og
edges = pl.DataFrame({"source": list("abc"), "target": list("bca")})
nodes = pl.DataFrame({"id": list("abc"), "p": [0.1, 0.1, 0.1]})
print(og.find(og.read_graph(edges, nodes), "path:2", pvalues="p", method="maxq", replicates=0)[0].score)
"""


def run_script(directory, script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)


@posix_only
def test_a_forked_child_raises_an_error_that_names_spawn(tmp_path):
    process = run_script(tmp_path, FORK_SCRIPT)
    assert ["spawn" in line for line in process.stdout.splitlines()] == [True] * 6, process.stderr


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_during_a_write_leaves_no_temporary_file(tmp_path, signal_name):
    signal_number = signal.Signals[signal_name].value
    (tmp_path / "report.html").write_text("previous")
    script = f"import signal; signal.signal({signal_number}, signal.SIG_DFL)\n{SIGNAL_SCRIPT}"
    assert run_script(tmp_path, script, signal_number).returncode == -signal_number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_empty_cache_files_do_not_affect_the_result(tmp_path):
    expected = run_script(tmp_path, CACHE_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).stdout
    index_files = list(tmp_path.rglob("*compute_pvalue_score*.nbi")) or list(tmp_path.rglob("*.nbi"))
    assert expected and index_files
    for path in index_files:
        path.write_bytes(b"")
    assert run_script(tmp_path, CACHE_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).stdout == expected


def test_overlapping_calls_restore_the_blas_thread_count(monkeypatch):
    """The first call to limit BLAS is made to finish first, so the second has seen the limit as the original."""
    graph = og.Graph.from_networkx(nx.karate_club_graph())
    og.rank(graph)
    blas = ThreadpoolController().select(user_api="blas")
    first_entered, second_entered, first_exited = (threading.Event() for _ in range(3))
    local_state, get_degree = threading.local(), og.Graph.degree.fget

    def synchronise_and_get_degree(self):
        if (events := vars(local_state).pop("events", None)) is not None:
            events[0].set()
            assert events[1].wait(60)
        return get_degree(self)

    def rank_graph(entered, resume):
        local_state.events = entered, resume
        og.rank(graph)

    monkeypatch.setattr(og.Graph, "degree", property(synchronise_and_get_degree))
    # threadpoolctl ignores other threads while the one that set a limit is alive, so a short-lived thread sets it.
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(blas.limit, limits=2).result()
    with ThreadPoolExecutor(2) as pool:
        first_call = pool.submit(rank_graph, first_entered, second_entered)
        assert first_entered.wait(60)
        second_call = pool.submit(rank_graph, second_entered, first_exited)
        first_call.result()
        first_exited.set()
        second_call.result()
    thread_counts = {library["num_threads"] for library in blas.info()}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()
    assert thread_counts == {2}
