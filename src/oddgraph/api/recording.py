"""Applies a case store to the result of `scan`."""

from dataclasses import replace

from oddgraph._core import format_count, format_option
from oddgraph.results.matches import Matches
from oddgraph.store import CaseStore


def count_dismissed_cases(store: CaseStore) -> int:
    return int((store.to_frame()["verdict"] == "dismissed").sum())


def record_cases(cases: Matches, store: CaseStore, top: int, include_dismissed: bool) -> Matches:
    """Record the first `top` of `cases` that are not hidden, and the hidden ones, and return them with their IDs.

    A case is hidden if it was dismissed and has not changed materially. It is returned only if `include_dismissed`.
    """
    selected, visible_count = [], 0
    for case, is_hidden in zip(cases, store.find_hidden_cases(cases), strict=True):
        if visible_count < top:
            selected.append((case, is_hidden))
            visible_count += not is_hidden
    records = store.record_run([case for case, _ in selected]).iter_rows(named=True)
    matches = tuple(
        replace(case, **record)
        for (case, is_hidden), record in zip(selected, records, strict=True)
        if include_dismissed or not is_hidden
    )
    notes = cases.notes
    if hidden_count := len(selected) - len(matches):
        hidden = format_count(hidden_count, "dismissed case")
        notes += (f"Left out {hidden} with no material change. {format_option('include_dismissed')} lists them.",)
    hidden_significant_count = sum(case.is_significant for case, is_hidden in selected if is_hidden and hidden_count)
    return replace(
        cases, matches=matches, notes=notes, significant_count=cases.significant_count - hidden_significant_count
    )
