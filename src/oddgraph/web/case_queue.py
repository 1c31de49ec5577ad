"""The queue: the stored cases with their current verdicts, and its filters."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from oddgraph._core import InputError, format_names, quote_value
from oddgraph.report.totals import convert_time
from oddgraph.web.parameters import parse_number
from oddgraph.web.workspace import Workspace

EARLIER_STATUS = "earlier"  # of a stored case that this run did not find
FILTER_NAMES = ("verdict", "status", "typology", "min_amount", "max_amount", "currency", "start", "end", "text")
_DEFAULT_VERDICTS = ("open", "confirmed")


class QueueEntry(NamedTuple):
    case_id: str
    status: str
    verdict: str
    note: str
    typology: str
    total_amount: float | None
    currency: str | None
    start_time: datetime | float | None
    end_time: datetime | float | None
    summary: str
    is_lead: bool  # whether the case was tested in this run and is not significant
    is_reopened: bool  # see `Workspace.is_reopened`; `verdict` is then "open"
    merged_into: str | None  # the ID of the case that absorbed an earlier one
    search_text: str  # see `CaseView.search_text`; empty for an earlier case
    member_text: str  # the first IDs of a case whose summary only describes its shape


def list_entries(workspace: Workspace) -> list[QueueEntry]:
    """Return the cases of this run in its order, and then the stored cases that it did not find."""
    records = {record["case_id"]: record for record in workspace.store.to_frame().iter_rows(named=True)}
    case_ids = dict.fromkeys([*workspace.case_views, *records])
    return [_build_entry(workspace, records[case_id]) for case_id in case_ids if case_id in records]


def filter_entries(entries: list[QueueEntry], filters: Mapping[str, str]) -> list[QueueEntry]:
    """Return the `entries` that satisfy `filters`, which maps some of `FILTER_NAMES` to non-empty text.

    Dismissed and earlier cases are left out unless "verdict" or "status" names them, or is "all".
    """
    predicates: list[Callable[[QueueEntry], bool]] = []
    verdict, status = filters.get("verdict"), filters.get("status")
    if verdict != "all":
        predicates.append(lambda entry: entry.verdict == verdict if verdict else entry.verdict in _DEFAULT_VERDICTS)
    if status != "all":
        predicates.append(lambda entry: entry.status == status if status else entry.status != EARLIER_STATUS)
    if "typology" in filters:
        predicates.append(lambda entry: entry.typology == filters["typology"])
    if "currency" in filters:
        predicates.append(lambda entry: entry.currency == filters["currency"])
    if "text" in filters:
        text = filters["text"].casefold()
        predicates.append(
            lambda entry: text in f"{entry.case_id} {entry.summary} {entry.note} {entry.search_text}".casefold()
        )
    if "min_amount" in filters or "max_amount" in filters:
        if "currency" not in filters and len(get_currencies(entries)) > 1:
            raise InputError("The cases are in several currencies. Select a currency to filter by amount.")
        low = parse_number("min_amount", filters.get("min_amount", "-inf"))
        high = parse_number("max_amount", filters.get("max_amount", "inf"))
        predicates.append(lambda entry: entry.total_amount is not None and low <= round(entry.total_amount, 8) <= high)
    if "start" in filters:
        predicates.append(lambda entry: _compare_time(entry.end_time, filters, "start") >= 0)
    if "end" in filters:
        predicates.append(lambda entry: _compare_time(entry.start_time, filters, "end") <= 0)
    return [entry for entry in entries if all(predicate(entry) for predicate in predicates)]


def get_currencies(entries: list[QueueEntry]) -> list[str]:
    return sorted({entry.currency for entry in entries if entry.currency})


def _build_entry(workspace: Workspace, record: dict[str, Any]) -> QueueEntry:
    """Combine a row of `CaseStore.to_frame` with the case of this run, if there is one."""
    fields: dict[str, Any] = {name: record.get(name) for name in QueueEntry._fields}
    fields |= {"note": record["note"] or "", "status": EARLIER_STATUS, "is_lead": False}
    fields |= {"search_text": "", "member_text": ""}
    fields |= {name: _parse_stored_time(record[name]) for name in ("start_time", "end_time")}
    fields["is_reopened"] = workspace.is_reopened(record["case_id"])
    if fields["is_reopened"]:
        fields["verdict"] = "open"
    if view := workspace.case_views.get(record["case_id"]):
        case, graph = view.match, workspace.graph
        fields |= {name: getattr(case, name) for name in ("status", "typology", "total_amount", "currency", "summary")}
        fields["is_lead"] = case.q_value is not None and not case.is_significant
        fields |= {"search_text": view.search_text, "member_text": "" if case.sentence else format_names(case.nodes)}
        if graph.local_times is not None and len(view.edges):
            start_time, end_time = graph.local_times[view.edges[np.array([0, -1])]]
            fields |= {"start_time": convert_time(graph, start_time), "end_time": convert_time(graph, end_time)}
    return QueueEntry(**fields)


def _parse_stored_time(text: str | None) -> datetime | float | None:
    if text is None:
        return None
    return datetime.fromisoformat(text) if ":" in text else int(text) if text.isdecimal() else float(text)


def _compare_time(time: datetime | float | None, filters: Mapping[str, str], name: str) -> float:
    """Return `time` minus the filter `name`, in whole days for a datetime, or NaN if `time` is None."""
    if not isinstance(time, datetime):
        return math.nan if time is None else time - parse_number(name, filters[name])
    try:
        return (time.date() - date.fromisoformat(filters[name])).days
    except ValueError:
        raise InputError(
            f"The parameter {name} must be a date as YYYY-MM-DD, not {quote_value(filters[name])}."
        ) from None
