"""Recognises the cases of a run among the stored ones, by their content and not by row numbers or rank.

Two cases are *related* if they share half of the smaller one's rows or, with the same typology, half of their pairs on
average, as a scheme does that recurs in a later export. Each stored case gives its ID to at most one related case.
"""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from oddgraph.results.matches import Match

_MIN_OVERLAP = 0.5
_MATERIAL_GROWTH = 0.25  # of the size, or of the number of accounts
_MERGE_PRIORITIES = {"confirmed": 2, "open": 1, "dismissed": 0}  # so that a merge never hides a case


@dataclass(frozen=True)
class CaseContent:
    """What identifies a case, in a run or in the store. A stored case has everything that it ever held."""

    typology: str | None
    pair_by_row: dict[int, int]  # hashes
    node_ids: frozenset[str]
    size: float  # the total amount or, without one, the number of rows


@dataclass(frozen=True)
class StoredCase:
    number: int
    content: CaseContent
    verdict: str
    is_merged: bool
    reviewed_node_ids: frozenset[str]  # its nodes and its size at the latest verdict
    reviewed_size: float


class Recognition(NamedTuple):
    """The relation of one case of a run to the store."""

    stored: StoredCase | None  # the case whose ID it takes
    parent: StoredCase | None  # without `stored`, the case that it was split from, whose verdict it inherits
    absorbed: tuple[StoredCase, ...]  # related cases whose ID no case of the run takes
    status: str
    verdict: str

    @property
    def is_hidden(self) -> bool:
        return self.verdict == "dismissed" and self.status != "changed"


def extract_content(case: Match) -> CaseContent:
    graph, edges = case.graph, np.array(case.edge_rows, np.int64)
    endpoints = zip(*(graph.id_text.gather(nodes[edges]) for nodes in (graph.source, graph.target)), strict=True)
    pairs = [pair if link.directed else tuple(sorted(pair)) for pair, link in zip(endpoints, case.links, strict=True)]
    values = (
        [None] * len(edges) if column is None else column[edges].tolist() for column in (graph.times, graph.amounts)
    )
    counts = Counter(map(json.dumps, zip(pairs, *values, strict=True)))  # identical rows are numbered
    pair_by_row = {
        _hash_text(f"{row}{index}"): _hash_text(json.dumps(json.loads(row)[0]))
        for row, count in counts.items()
        for index in range(count)
    }
    node_ids = frozenset(graph.id_text.gather(list(case.node_numbers)))
    return CaseContent(
        case.typology, pair_by_row, node_ids, len(edges) if case.total_amount is None else case.total_amount
    )


def recognise_cases(connection: sqlite3.Connection, contents: Sequence[CaseContent]) -> list[Recognition]:
    pair_hashes = json.dumps(list({pair for content in contents for pair in content.pair_by_row.values()}))
    query = "SELECT DISTINCT number FROM case_rows WHERE pair_hash IN (SELECT value FROM json_each(?)) ORDER BY number"
    stored = [_load_case(connection, number) for (number,) in connection.execute(query, [pair_hashes]).fetchall()]
    weights = np.array([[_weigh_relation(content, case) for case in stored] for content in contents])
    weights = weights.reshape(len(contents), len(stored))
    assignment = {
        row: column for row, column in zip(*linear_sum_assignment(-weights), strict=True) if weights[row, column]
    }
    recognitions = []
    for row, content in enumerate(contents):
        related = [column for column in np.argsort(-weights[row], kind="stable") if weights[row, column]]
        absorbed = tuple(stored[column] for column in related if column not in assignment.values())
        if row in assignment:
            case = stored[assignment[row]]
            recognitions.append(Recognition(case, None, absorbed, _compare_with_stored(content, case), case.verdict))
            continue
        parents = (stored[column] for column in related if _is_part(content, stored[column].content))
        parent = next((case for case in parents if not _has_changed_materially(content, case)), None)
        recognitions.append(Recognition(None, parent, absorbed, "new", "open" if parent is None else parent.verdict))
    return recognitions


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _load_case(connection: sqlite3.Connection, number: int) -> StoredCase:
    case = connection.execute(
        "SELECT * FROM cases LEFT JOIN current_verdicts USING (number) WHERE number = ?", [number]
    ).fetchone()
    pair_by_row = dict(connection.execute("SELECT row_hash, pair_hash FROM case_rows WHERE number = ?", [number]))
    first_runs = dict(connection.execute("SELECT node_id, first_run FROM case_nodes WHERE number = ?", [number]))
    reviewed_run = case["reviewed_run"] or case["last_run"]
    return StoredCase(
        number,
        CaseContent(case["typology"], pair_by_row, frozenset(first_runs), case["size"]),
        case["verdict"] or "open",
        case["merged_into"] is not None,
        frozenset(node_id for node_id, run in first_runs.items() if run <= reviewed_run),
        case["reviewed_size"] or case["size"],
    )


def _is_part(content: CaseContent, stored: CaseContent) -> bool:
    return content.pair_by_row.keys() <= stored.pair_by_row.keys()


def _weigh_relation(content: CaseContent, stored: StoredCase) -> float:
    """Return 0 unless the cases are related, and otherwise how strongly `content` should take the stored ID."""
    rows, stored_rows = content.pair_by_row.keys(), stored.content.pair_by_row.keys()
    pairs, stored_pairs = set(content.pair_by_row.values()), set(stored.content.pair_by_row.values())
    row_overlap = len(rows & stored_rows) / max(min(len(rows), len(stored_rows)), 1)
    pair_overlap = 2 * len(pairs & stored_pairs) / (len(pairs) + len(stored_pairs))
    if row_overlap < _MIN_OVERLAP and (pair_overlap < _MIN_OVERLAP or content.typology != stored.content.typology):
        return 0.0
    priority = 0 if stored.is_merged else _MERGE_PRIORITIES[stored.verdict]
    # Any relation outweighs all preferences, so that as many cases as possible keep an ID. Older cases win ties.
    return 100 + 4 * _is_part(content, stored.content) + priority + pair_overlap + 1e-6 / stored.number


def _compare_with_stored(content: CaseContent, stored: StoredCase) -> str:
    """Return the status. Rows that have left the export are no change, and a dismissed case needs a material one."""
    if stored.verdict == "dismissed":
        return "changed" if _has_changed_materially(content, stored) else "unchanged"
    return "unchanged" if _is_part(content, stored.content) else "changed"


def _has_changed_materially(content: CaseContent, stored: StoredCase) -> bool:
    new_node_count = len(content.node_ids - stored.reviewed_node_ids)
    has_new_nodes = new_node_count >= _MATERIAL_GROWTH * min(len(stored.reviewed_node_ids), len(content.node_ids))
    return has_new_nodes or content.size >= (1 + _MATERIAL_GROWTH) * stored.reviewed_size > 0
