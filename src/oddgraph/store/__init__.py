"""The case store: the identity of cases across runs, and the analyst's verdicts, in one SQLite file."""

from oddgraph.store.case_store import CaseStore

__all__ = ["CaseStore"]
