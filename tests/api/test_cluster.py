"""A real Dask scheduler and two worker processes on 127.0.0.1 give the same results as local threads."""

import os
import socket
import sys
from itertools import count

import numpy as np
import polars as pl
import psutil
import pytest

import oddgraph as og
from oddgraph._core.executors import TaskExecutor
from oddgraph.cli.main import main
from oddgraph.evaluation.payments import simulate_payments

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

CLUSTER_OPTIONS = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
CLUSTER_OPTIONS["scheduler_kwargs"] = {
    "dashboard_address": "127.0.0.1:0"
}  # Even without a dashboard, it would take port 8787.
NODE_COUNT = 300
RNG = np.random.default_rng(0)
EDGES = pl.DataFrame(
    {"source": np.r_[0:3, RNG.integers(NODE_COUNT, size=600)], "target": np.r_[1:4, RNG.integers(NODE_COUNT, size=600)]}
)
NODES = pl.DataFrame({"id": np.arange(NODE_COUNT), "p": np.r_[[0.002] * 4, RNG.random(NODE_COUNT - 4)]})
HISTORY = RNG.poisson(6, (NODE_COUNT, 8))
QUERIES = {
    "p-values": {"pvalues": "p"},
    "overlapping": {"pvalues": "p", "overlap": True},
    "denoised": {"pvalues": "p", "denoise": True},
    "counts": {"counts": HISTORY[:, 0], "population": np.full(NODE_COUNT, 100)},
    "history": {"history": HISTORY, "statistic": "poisson"},
    "heuristic": {"pvalues": "p", "method": "maxq"},
}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def graph():
    return og.read_graph(EDGES, NODES)


def run_find(graph, query="p-values", **options):
    return og.find(graph, "path:4", **QUERIES[query], **{"top": 4, "seed": 3, "time_limit": None} | options)


@pytest.fixture(scope="module")
def run_scan():
    payments = simulate_payments(
        300, cases=2, seed=0, typologies=("cycle", "fan-in", "scatter-gather"), one_to_one=True, look_alikes=False
    )
    graph = og.read_graph(payments.transfers, payments.accounts)
    return lambda **options: og.scan(graph, top=3, replicates=19, seed=3, time_limit=None, **options)


def kill_workers_after(task_count, kill_count, client, monkeypatch):
    """Kill `kill_count` workers once `task_count` tasks are submitted. Returns the list of killed process IDs."""
    client.wait_for_workers(2, timeout=120)
    processes = [psutil.Process(pid) for pid in client.run(os.getpid).values()][:kill_count]
    submit, submit_counter, killed = TaskExecutor.submit, count(1), []

    def submit_and_kill(self, *arguments):
        future = submit(self, *arguments)
        if next(submit_counter) == task_count:
            for process in processes:
                process.kill()
                killed.append(process.pid)
        return future

    monkeypatch.setattr(TaskExecutor, "submit", submit_and_kill)
    return killed


def assert_same_result(remote, local):
    assert len(local) > 1
    assert all(match.p_value is not None for match in local)
    assert list(remote) == list(local)
    assert (remote.complete, remote.upper_bound, remote.notes) == (local.complete, local.upper_bound, local.notes)


@pytest.mark.parametrize("query", QUERIES)
def test_find_gives_the_local_result(client, graph, query):
    local = run_find(graph, query)
    assert_same_result(run_find(graph, query, cluster=client), local)


def test_both_workers_run_tasks_and_release_the_shared_state(client, graph):
    def count_executed_tasks():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    before = count_executed_tasks()
    run_find(graph, cluster=client)
    assert all(task_count > before[worker] for worker, task_count in count_executed_tasks().items())
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert len(plugins) == 2
    assert not [name for names in plugins.values() for name in names if name.startswith("oddgraph")]


def test_the_command_line_takes_an_address(client, tmp_path, capsys):
    EDGES.write_csv(tmp_path / "edges.csv")
    NODES.write_csv(tmp_path / "nodes.csv")

    def run_command(name, *extra_arguments):
        files = [str(tmp_path / "edges.csv"), "--nodes", str(tmp_path / "nodes.csv"), "--out", str(tmp_path / name)]
        with pytest.raises(SystemExit) as exit_info:
            main(["find", *files, "--shape", "path:4", "--pvalues", "p", "--time-limit", "600", *extra_arguments])
        assert exit_info.value.code == 0
        return capsys.readouterr().out, (tmp_path / name).read_text()

    def count_executed_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    local, before = run_command("local.csv"), count_executed_tasks()
    assert run_command("remote.csv", "--cluster", client.scheduler.address) == local
    assert count_executed_tasks() > before


def test_workers_with_another_version_are_rejected(client, graph, monkeypatch):
    monkeypatch.setattr("oddgraph._core.executors.cluster.__version__", "0.0.0")
    with pytest.raises(og.ClusterError, match=r"every worker need oddgraph 0\.0\.0"):
        run_find(graph, cluster=client)


def test_a_timed_out_search_is_incomplete_with_a_valid_bound(client, graph):
    matches = run_find(graph, cluster=client, time_limit=1e-9)
    assert not matches.complete
    assert matches.upper_bound >= run_find(graph)[0].score


def test_scan_gives_the_local_result_also_when_a_worker_is_killed(client, run_scan, monkeypatch):
    local = run_scan()
    assert_same_result(run_scan(cluster=client), local)
    killed = kill_workers_after(8, 1, client, monkeypatch)
    assert_same_result(run_scan(cluster=client), local)
    assert len(killed) == 1


@pytest.mark.parametrize(
    ("task_count", "kill_count"), [(2, 1), (20, 2)], ids=["one in the search", "both in the replicates"]
)
def test_find_survives_killed_workers(client, graph, monkeypatch, task_count, kill_count):
    """With both workers killed, the restarted workers must receive the shared state."""
    local = run_find(graph)
    killed = kill_workers_after(task_count, kill_count, client, monkeypatch)
    assert_same_result(run_find(graph, cluster=client), local)
    assert len(killed) == kill_count


def test_an_unreachable_scheduler_is_named(graph):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed_socket.getsockname()[1]}"
    with pytest.raises(og.ClusterError, match=f"No Dask scheduler answers at '{address}'"):
        run_find(graph, cluster=address, time_limit=1)


def test_a_scheduler_without_workers_and_a_closed_client_are_named(graph):
    with (
        distributed.LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as empty_client,
        pytest.raises(og.ClusterError, match="has no worker"),
    ):
        run_find(graph, cluster=empty_client, time_limit=1)
    with pytest.raises(og.ClusterError, match="is closed"):
        run_find(graph, cluster=empty_client)


@pytest.mark.parametrize("cluster", [2, " "])
def test_an_invalid_cluster_argument_is_rejected(graph, cluster):
    with pytest.raises(og.InputError, match="takes a Dask Client or an address"):
        run_find(graph, cluster=cluster)


def test_without_dask_the_extra_is_named(graph, monkeypatch):
    monkeypatch.delitem(sys.modules, "oddgraph._core.executors.cluster", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(og.InputError, match=r'pip install "\.\[cluster\]'):
        run_find(graph, cluster=object())
