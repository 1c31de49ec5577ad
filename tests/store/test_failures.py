"""Concurrent writers, interrupted writes and unusable files leave a store whole, or give a clear error."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import oddgraph as og
from tests.store.test_case_store import make_cases, make_chain


@pytest.fixture
def store(tmp_path):
    store = og.CaseStore(tmp_path / "cases.db")
    store.record_run(make_cases(make_chain("abc")))
    store.set_verdict("C1", "confirmed", "first")
    return store


def start_process(code, path):
    return subprocess.Popen([sys.executable, "-c", f"import sys\nimport oddgraph as og\n{code}", path], stdout=-1)


@pytest.mark.slow
def test_two_processes_create_and_write_one_store(tmp_path):
    code = (
        "store = og.CaseStore(sys.argv[1])\nfor i in range(30): store.set_node_verdict(i, 'open'); store.record_run([])"
    )
    processes = [start_process(code, tmp_path / "cases.db") for _ in range(2)]
    assert [(process.communicate()[0], process.returncode) for process in processes] == [(b"", 0)] * 2
    assert og.CaseStore(tmp_path / "cases.db").get_history().height == 60


@pytest.mark.slow
def test_a_kill_during_a_write_changes_nothing(store):
    code = (
        "from oddgraph.store.database import start_transaction\n"
        "with start_transaction(og.CaseStore(sys.argv[1]).path, writes=True) as connection:\n"
        "    connection.execute('UPDATE verdicts SET note = zeroblob(9000000)')\n"  # more than the cache holds
        "    print(flush=True)\n"
        "    __import__('time').sleep(60)"
    )
    size = store.path.stat().st_size
    with start_process(code, store.path) as process:
        process.stdout.readline()
        process.kill()
    assert store.path.stat().st_size > size
    assert og.CaseStore(store.path).get_history("C1")["note"].to_list() == ["first"]


def test_a_full_disk_changes_nothing(store, monkeypatch):
    connect = sqlite3.connect

    def connect_with_size_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises this to the current size
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_size_limit)
    with pytest.raises(og.InputError, match="disk is full"):
        store.record_run(make_cases(make_chain(map(str, range(2_000)))))
    assert store.to_frame().select("case_id", "verdict").rows() == [("C1", "confirmed")]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 2", "Upgrade oddgraph"), ("PRAGMA application_id = 7", "another program's database")],
)
def test_a_newer_or_foreign_database_is_left_as_it_is(store, statement, message):
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute(statement)
    content = store.path.read_bytes()
    for operation in (lambda: og.CaseStore(store.path), lambda: store.set_verdict("C1", "open")):
        with pytest.raises(og.InputError, match=message):
            operation()
    assert store.path.read_bytes() == content


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda data: data[:9_000], lambda data: data[:8_192] + b"\xff" * 64 + data[8_256:], lambda _: b"from,to\na,b\n"],
)
def test_a_corrupt_file_is_rejected_and_left_as_it_is(store, corrupt_bytes):
    store.path.write_bytes(content := corrupt_bytes(store.path.read_bytes()))
    with pytest.raises(og.InputError, match=r"damaged|malformed|not a database"):
        og.CaseStore(store.path)
    assert store.path.read_bytes() == content
