"""`CaseStore`: records runs, and keeps verdicts with their history."""

import os
import re
import sqlite3
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from oddgraph._core import InputError, make_unknown_name_error, quote_value
from oddgraph.graph import Graph
from oddgraph.options.scan import CONNECTION_TYPOLOGIES
from oddgraph.results.matches import Match
from oddgraph.store.database import initialise_database, start_transaction
from oddgraph.store.identity import CaseContent, Recognition, extract_content, recognise_cases

VERDICTS = ("open", "confirmed", "dismissed")
_MIN_PRINCIPAL_SHARE = 0.02  # of a node's edges; a hub with fewer of them in a case takes no label from its verdict
_HISTORY_SCHEMA = dict.fromkeys(("time", "verdict", "note"), pl.String)
_CASES_QUERY = """
SELECT 'C' || number, status, coalesce(verdict, 'open'),
    (SELECT note FROM verdicts WHERE verdicts.number = cases.number AND note != '' ORDER BY sequence DESC LIMIT 1),
    typology, total_amount, currency, start_time, end_time, summary, first.time, last.time, 'C' || merged_into
FROM cases LEFT JOIN current_verdicts USING (number)
    JOIN runs AS first ON first.run = first_run JOIN runs AS last ON last.run = last_run
ORDER BY number
"""
_CASES_SCHEMA = {
    **dict.fromkeys(("case_id", "status", "verdict", "note", "typology"), pl.String),
    "total_amount": pl.Float64,
    **dict.fromkeys(
        ("currency", "start_time", "end_time", "summary", "first_run", "last_run", "merged_into"), pl.String
    ),
}
# Later rows override earlier ones: a confirmed case a dismissed one, and a node's own verdict both.
_KNOWN_QUERY = """
SELECT node_id, is_anomalous FROM (
    SELECT case_nodes.node_id, verdict = 'confirmed' AS is_anomalous, 0 AS is_own
    FROM current_verdicts JOIN case_nodes USING (number)
    WHERE verdict != 'open' AND is_principal AND first_run <= reviewed_run
    UNION ALL SELECT node_id, verdict = 'confirmed', 1 FROM current_verdicts WHERE verdict != 'open' AND number IS NULL
) ORDER BY is_own, is_anomalous
"""


class CaseStore:
    """The cases of repeated scans and their verdicts, in the SQLite file `path`, which is created if it is missing.

    Several threads and processes may use one file. Each call takes effect completely or not at all.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        initialise_database(self.path)

    def __repr__(self) -> str:
        return f"CaseStore({str(self.path)!r})"

    def record_run(self, cases: Sequence[Match]) -> pl.DataFrame:
        """Store the result of a scan. Return a row for each case, in order: case_id, status and verdict.

        The status is "new", "changed" if the case has gained rows, or "unchanged". A dismissed case is "changed" only
        if, since its verdict, a quarter of its accounts are new or its total has grown by a quarter.
        """
        contents, rows = list(map(extract_content, cases)), []
        edge_counts = {graph: _count_edges(graph, slice(None)) for graph in {case.graph for case in cases}}
        with start_transaction(self.path, writes=True) as connection:
            run = connection.execute("INSERT INTO runs (time) VALUES (?)", [_format_current_time()]).lastrowid
            for case, content, recognition in zip(cases, contents, recognise_cases(connection, contents), strict=True):
                number = _write_case(connection, case, content, recognition, run)
                _write_nodes(connection, number, case, edge_counts[case.graph], run)
                _write_lineage(connection, number, recognition)
                rows.append((f"C{number}", recognition.status, recognition.verdict))
        return pl.DataFrame(rows, dict.fromkeys(("case_id", "status", "verdict"), pl.String), orient="row")

    def find_hidden_cases(self, cases: Sequence[Match]) -> list[bool]:
        """Return whether each of `cases` was dismissed and has not changed materially since. Stores nothing."""
        contents = list(map(extract_content, cases))
        with start_transaction(self.path) as connection:
            return [recognition.is_hidden for recognition in recognise_cases(connection, contents)]

    def set_verdict(self, case_id: str, verdict: str, note: str = "") -> None:
        """Set the verdict of a case to "open", "confirmed" or "dismissed". Earlier verdicts and notes are kept."""
        with start_transaction(self.path, writes=True) as connection:
            _write_verdict(connection, self._find_case(connection, case_id), None, verdict, note)

    def set_node_verdict(self, node_id: Hashable, verdict: str, note: str = "") -> None:
        """As `set_verdict`, for one node."""
        with start_transaction(self.path, writes=True) as connection:
            _write_verdict(connection, None, str(node_id), verdict, note)

    def get_history(self, case_id: str | None = None) -> pl.DataFrame:
        """Return the time, verdict and note of each of a case's verdicts, oldest first.

        Without `case_id`, return those of all cases and nodes, with the columns case_id and node.
        """
        with start_transaction(self.path) as connection:
            if case_id is None:
                query = "SELECT 'C' || number, node_id, time, verdict, note FROM verdicts ORDER BY sequence"
                return _read_frame(connection, query, {"case_id": pl.String, "node": pl.String, **_HISTORY_SCHEMA})
            query = "SELECT time, verdict, note FROM verdicts WHERE number = ? ORDER BY sequence"
            return _read_frame(connection, query, _HISTORY_SCHEMA, self._find_case(connection, case_id))

    def get_node_history(self, node_id: Hashable) -> pl.DataFrame:
        with start_transaction(self.path) as connection:
            query = "SELECT time, verdict, note FROM verdicts WHERE node_id = ? ORDER BY sequence"
            return _read_frame(connection, query, _HISTORY_SCHEMA, str(node_id))

    def get_known(self, graph: Graph) -> dict[Hashable, bool]:
        """Return the verdicts on the nodes of `graph`, as the option `known` of `rank` and `scan` takes them.

        A node takes its own verdict, or else that of its cases, among which "confirmed" prevails.
        """
        with start_transaction(self.path) as connection:
            labels = dict(connection.execute(_KNOWN_QUERY))
        nodes = graph.locate(labels)
        values = np.array(list(labels.values()), bool)[nodes >= 0]
        return dict(zip(graph.ids_of(nodes[nodes >= 0]), values.tolist(), strict=True))

    def to_frame(self) -> pl.DataFrame:
        """Return a row for each stored case, as of its last run, with its verdict and latest note."""
        with start_transaction(self.path) as connection:
            return _read_frame(connection, _CASES_QUERY, _CASES_SCHEMA)

    def _find_case(self, connection: sqlite3.Connection, case_id: str) -> int:
        match = re.fullmatch("C([0-9]{1,18})", str(case_id).strip(), re.IGNORECASE)
        if not (match and connection.execute("SELECT 1 FROM cases WHERE number = ?", [int(match[1])]).fetchone()):
            raise InputError(f"{self.path} has no case {quote_value(case_id)}. A case's ID has the form C12.")
        return int(match[1])


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(" ", "seconds")


def _read_frame(connection: sqlite3.Connection, query: str, schema: dict, *parameters: object) -> pl.DataFrame:
    return pl.DataFrame(list(map(tuple, connection.execute(query, parameters))), schema, orient="row")


def _count_edges(graph: Graph, edges: slice | list[int]) -> np.ndarray:
    """Return the number of `edges` at each node."""
    return np.bincount(np.r_[graph.source[edges], graph.target[edges]], minlength=graph.n_nodes)


def _write_case(
    connection: sqlite3.Connection, case: Match, content: CaseContent, recognition: Recognition, run: int | None
) -> int:
    """Insert or update `case` and its rows, and return its number. Its stored size is the largest so far."""
    times = (None if time is None else str(time) for time in (case.start_time, case.end_time))
    (number,) = connection.execute(
        """INSERT INTO cases VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?10, NULL)
        ON CONFLICT (number) DO UPDATE SET status = ?2, typology = ?3, total_amount = ?4, currency = ?5,
            start_time = ?6, end_time = ?7, summary = ?8, size = max(size, ?9), last_run = ?10, merged_into = NULL
        RETURNING number""",
        [
            *(recognition.stored and recognition.stored.number, recognition.status, case.typology),
            *(case.total_amount, case.currency, *times, case.summary, content.size, run),
        ],
    ).fetchall()[0]
    rows = ((number, *hashes) for hashes in content.pair_by_row.items())
    connection.executemany("INSERT OR IGNORE INTO case_rows VALUES (?, ?, ?)", rows)
    return number


def _write_nodes(
    connection: sqlite3.Connection, number: int, case: Match, edge_counts: np.ndarray, run: int | None
) -> None:
    graph, nodes = case.graph, list(case.node_numbers)
    is_principal = _count_edges(graph, list(case.edge_rows))[nodes] >= _MIN_PRINCIPAL_SHARE * edge_counts[nodes]
    if case.typology in CONNECTION_TYPOLOGIES:  # A host that is only connected to may be the victim.
        is_principal &= np.isin(nodes, graph.source[list(case.edge_rows)])
    if graph.is_outside is not None:
        is_principal &= ~graph.is_outside[nodes]
    rows = ((number, *node, run) for node in zip(graph.id_text.gather(nodes), is_principal.tolist(), strict=True))
    connection.executemany("INSERT OR IGNORE INTO case_nodes VALUES (?, ?, ?, ?)", rows)


def _write_lineage(connection: sqlite3.Connection, number: int, recognition: Recognition) -> None:
    """Record the cases that merged into the case `number`, and the verdict that it inherits from a split."""
    merges = ((number, case.number) for case in recognition.absorbed)
    connection.executemany("UPDATE cases SET merged_into = ? WHERE number = ?", merges)
    if recognition.parent is not None and recognition.verdict != "open":
        _write_verdict(connection, number, None, recognition.verdict, f"Split from C{recognition.parent.number}.")


def _write_verdict(
    connection: sqlite3.Connection, number: int | None, node_id: str | None, verdict: str, note: str | None
) -> None:
    if verdict not in VERDICTS:
        raise make_unknown_name_error("verdict", str(verdict), VERDICTS)
    reviewed = connection.execute("SELECT last_run, size FROM cases WHERE number = ?", [number]).fetchone()
    connection.execute(
        "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        [number, node_id, _format_current_time(), verdict, str(note or ""), *(reviewed or (None, None))],
    )
