"""Everything that the pages read, built once at start-up."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError
from oddgraph.api.trace import trace
from oddgraph.io.known import read_known_labels
from oddgraph.report.diagram import Diagram, build_diagram
from oddgraph.report.tables import list_node_names
from oddgraph.report.timeline import Timeline, build_timeline
from oddgraph.report.totals import format_total, sort_edges_by_time
from oddgraph.results.matches import Match, Matches
from oddgraph.results.trace import Trace
from oddgraph.store import CaseStore
from oddgraph.web.index import NodeIndex
from oddgraph.web.reranking import Reranker
from oddgraph.web.summaries import NodeSummaries

_CACHED_TRACE_COUNT = 4  # so that paging through a trace does not repeat it


@dataclass(frozen=True)
class CaseView:
    """A case of this run, and what is derived from its rows on first use."""

    match: Match

    @cached_property
    def edges(self) -> np.ndarray:
        return sort_edges_by_time(self.match.graph, self.match.edge_rows)

    @cached_property
    def diagram(self) -> Diagram:
        return build_diagram(self.match, has_context=False)

    @cached_property
    def timeline(self) -> Timeline | None:
        return build_timeline(self.match.graph, self.edges)

    @cached_property
    def search_text(self) -> str:
        """The IDs and names of the nodes, one on each line."""
        names = list_node_names(self.match.graph, self.match.node_numbers)
        return "\n".join([*map(str, self.match.nodes), *filter(None, names)])

    @cached_property
    def total_text(self) -> str:
        return format_total(self.match.graph, self.edges)


class Workspace:
    """A scanned graph, its case store, and their indexes."""

    def __init__(
        self, cases: Matches, store: CaseStore, *, command: str, file_hashes: dict[Path, str], known: Any = None
    ) -> None:
        """`cases` is the result of `scan` with `store`, `known` and ``include_dismissed``.

        An export quotes `command` and `file_hashes`.
        """
        assert cases.ranking is not None
        self.graph, self.cases, self.store = cases.graph, cases, store
        self.command, self.file_hashes = command, file_hashes
        self.index = NodeIndex(self.graph)
        self.summaries = NodeSummaries(self.index)
        self.case_views = {str(case.case_id): CaseView(case) for case in cases}
        self.case_ids_by_node = defaultdict[int, list[str]](list)
        for case_id, view in self.case_views.items():
            for node in view.match.node_numbers:
                self.case_ids_by_node[node].append(case_id)
        self.reranker = Reranker(cases.ranking, read_known_labels(self.graph, known), store.get_known(self.graph))
        self._history_lengths = {
            case_id: store.get_history(case_id).height
            for case_id, view in self.case_views.items()
            if (view.match.verdict, view.match.status) == ("dismissed", "changed")
        }
        self.trace_node = lru_cache(_CACHED_TRACE_COUNT)(self._trace_node)
        if self.is_traceable:
            with suppress(InputError):  # the trace page shows it
                for direction in ("forward", "backward"):  # the first trace in each direction builds its index
                    self.trace_node(0, direction=direction, max_hops=1)

    @property
    def input_name(self) -> str:
        names = [path.name for path in self.file_hashes]
        return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more files"

    @property
    def node_noun(self) -> str:
        return "host" if self.graph.roles.port else "node" if self.graph.amounts is None else "account"

    @property
    def is_traceable(self) -> bool:
        return self.graph.amounts is not None and self.graph.times is not None and not self.graph.undirected

    def is_reopened(self, case_id: str) -> bool:
        """Return whether the case has changed materially since it was dismissed, and has had no verdict since."""
        length = self._history_lengths.get(case_id)
        return length is not None and self.store.get_history(case_id).height == length

    def update_ranking(self) -> None:
        """Request a ranking with the store's verdicts, which another process may also have changed."""
        self.reranker.request_update(self.store.get_known(self.graph))

    def _trace_node(self, node: int, **options: Any) -> tuple[Trace, pl.DataFrame]:
        """Return the trace from the node index `node`, and its table of accounts."""
        result = trace(self.graph, self.graph.ids_of([node]), **options)
        return result, result.to_frame()


def compute_file_hashes(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the SHA-256 digest of each regular file in `paths`. A pipe cannot be read again, and has none."""
    hashes = {}
    for path in dict.fromkeys(path.resolve() for path in paths if path.is_file()):
        with path.open("rb") as file:
            hashes[path] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes
