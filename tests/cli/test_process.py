"""The behaviour that needs a subprocess: imports, pipes, signals and a read-only installation."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oddgraph

ODDGRAPH_COMMAND = [sys.executable, "-m", "oddgraph"]
# Runs the command line, and writes a line to standard output whenever a worker thread starts to search.
SEARCH_LAUNCHER_SCRIPT = """
import os, signal
from oddgraph.cli.main import main
from oddgraph.search.exact.scheduler import RootScheduler

def report_and_run_worker(scheduler, worker, run_worker=RootScheduler.run_worker):
    os.write(1, b"search started\\n")
    return run_worker(scheduler, worker)

RootScheduler.run_worker = report_and_run_worker
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and signals")]


@pytest.fixture
def edges_path(tmp_path):
    path = tmp_path / "edges.csv"
    endpoints = np.random.default_rng(0).integers(300, size=(9000, 2))
    np.savetxt(path, endpoints, "%d", ",", header="source,target", comments="")
    return path


def test_help_imports_no_numerical_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *ODDGRAPH_COMMAND[1:], "find", "--help"], capture_output=True
    )
    assert process.returncode == 0 and b"--chronological" in process.stdout
    assert not any(name in process.stderr for name in (b"numpy", b"scipy", b"polars", b"numba", b"torch"))


def test_closed_pipe_exits_with_0(edges_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(
        [*ODDGRAPH_COMMAND, "rank", edges_path], stdout=write_descriptor, stderr=subprocess.PIPE, text=True
    )
    os.close(write_descriptor)
    assert process.returncode == 0 and "Error" not in process.stderr


def test_full_disk_exits_with_2_and_no_traceback(edges_path):
    with open("/dev/full", "w") as full_device:
        process = subprocess.run(
            [*ODDGRAPH_COMMAND, "rank", edges_path], stdout=full_device, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 2 and "No space left" in process.stderr and "Traceback" not in process.stderr


def test_sigint_stops_an_intractable_search(edges_path):
    """The launcher removes two causes of a lost SIGINT.

    A shell's background job inherits SIG_IGN, so the launcher installs the handler. Python discards a KeyboardInterrupt
    in the ctypes callbacks that run while numba compiles or loads a kernel, so the signal is sent after that phase.
    """
    search_flags = ["--shape", "clique:30", "--edits", "200", "--statistic", "none", "--time-limit", "9999"]
    command = [sys.executable, "-c", SEARCH_LAUNCHER_SCRIPT, "find", edges_path, *search_flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "search started\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=200)[1]
            assert process.returncode == 130
        finally:
            process.kill()


def test_read_only_installation_runs_and_reports_compilation_once(edges_path, tmp_path):
    """Root ignores permissions, so regular files occupy the paths of numba's cache directories."""
    package_directory = tmp_path / "site" / "oddgraph"
    shutil.copytree(Path(oddgraph.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    for init_file in package_directory.rglob("__init__.py"):
        (init_file.parent / "__pycache__").touch()
    environment = {"PYTHONPATH": str(package_directory.parent), "HOME": str(edges_path)}
    process = subprocess.run([*ODDGRAPH_COMMAND, "rank", edges_path], env=environment, capture_output=True, text=True)
    assert process.returncode == 0 and "reason" in process.stdout
    assert process.stderr.count("Compiling") == 1
