"""The schema of a case store, and its transactions.

Each operation opens its own connection, so a store can be shared by threads and processes. SQLite's rollback journal
undoes a write that was interrupted. Changing the schema needs a new `SCHEMA_VERSION`, and a migration.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from oddgraph._core import InputError

SCHEMA_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"oddg")
_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA = """
CREATE TABLE runs (run INTEGER PRIMARY KEY, time TEXT NOT NULL);
CREATE TABLE cases (
    number INTEGER PRIMARY KEY,
    status TEXT NOT NULL,
    typology TEXT,
    total_amount REAL,
    currency TEXT,
    start_time TEXT,
    end_time TEXT,
    summary TEXT NOT NULL,
    size REAL NOT NULL,
    first_run INTEGER NOT NULL REFERENCES runs,
    last_run INTEGER NOT NULL REFERENCES runs,
    merged_into INTEGER REFERENCES cases
);
CREATE TABLE case_rows (
    number INTEGER NOT NULL REFERENCES cases,
    row_hash INTEGER NOT NULL,
    pair_hash INTEGER NOT NULL,
    PRIMARY KEY (number, row_hash)
) WITHOUT ROWID;
CREATE INDEX case_rows_by_pair ON case_rows (pair_hash);
CREATE TABLE case_nodes (
    number INTEGER NOT NULL REFERENCES cases,
    node_id TEXT NOT NULL,
    is_principal INTEGER NOT NULL,
    first_run INTEGER NOT NULL REFERENCES runs,
    PRIMARY KEY (number, node_id)
) WITHOUT ROWID;
CREATE TABLE verdicts (
    sequence INTEGER PRIMARY KEY,
    number INTEGER REFERENCES cases,
    node_id TEXT,
    time TEXT NOT NULL,
    verdict TEXT NOT NULL,
    note TEXT NOT NULL,
    reviewed_run INTEGER,
    reviewed_size REAL,
    CHECK ((number IS NULL) != (node_id IS NULL))
);
CREATE INDEX verdicts_by_case ON verdicts (number, sequence);
CREATE VIEW current_verdicts AS
    SELECT * FROM verdicts WHERE sequence IN (SELECT max(sequence) FROM verdicts GROUP BY number, node_id)
"""


def initialise_database(path: Path) -> None:
    """Create the schema if `path` is missing or empty. Raises InputError unless it then is a sound case store."""
    with _open_connection(path, "rwc") as connection:
        if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:  # another process may win
                versions = f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {SCHEMA_VERSION}"
                for statement in (*_SCHEMA.split(";"), *versions):
                    connection.execute(statement)
            connection.execute("COMMIT")
        _validate_version(connection, path)
        if connection.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            raise InputError(f"The case store {path} is damaged. Restore it from a backup.")


@contextmanager
def start_transaction(path: Path, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection whose statements all take effect, or none. Its rows can be indexed by column name."""
    with _open_connection(path, "rw") as connection:
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        _validate_version(connection, path)
        yield connection
        connection.execute("COMMIT")


@contextmanager
def _open_connection(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """Yield a connection, and convert its errors to InputError. Closing it rolls back an open transaction."""
    try:
        uri = f"{path.as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, _LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot use the case store {path}: {error}. This call changed nothing in it.") from error


def _validate_version(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path} is another program's database, not a case store. Name another file.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != SCHEMA_VERSION:
        raise InputError(
            f"The case store {path} has schema version {version}, and this oddgraph reads {SCHEMA_VERSION}. "
            "Upgrade oddgraph."
        )
