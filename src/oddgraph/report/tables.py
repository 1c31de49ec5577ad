"""The tables of the report. The command line also prints the overview of matches."""

from collections.abc import Sequence
from datetime import timedelta, timezone
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import escape_control_characters
from oddgraph._core.formatting import format_value
from oddgraph.graph import Graph
from oddgraph.report.identifiers import Segments, split_long_ids
from oddgraph.report.totals import sort_edges_by_time
from oddgraph.results.matches import Match, Matches
from oddgraph.results.ranking import Ranking
from oddgraph.results.trace_names import get_account_names

SIGNIFICANCE_HEADINGS = {"significant": "Significant cases", "lead": "Leads, which could be chance"}
_MAX_ROWS = 100
_MAX_COLUMNS = 16
_MAX_TEXT_LENGTH = 160
_MAX_UNWRAPPED_LENGTH = 28
_MAX_LENGTHS_BY_COLUMN = {"reason": 400, "summary": 600}


class TableView(NamedTuple):
    """A table as text, truncated to bound the size of the page."""

    columns: list[str]
    is_numeric: list[bool]  # for each column
    rows: list[list[str]]
    omitted_row_count: int
    omitted_column_count: int
    is_wrapped: list[bool]  # for each column: whether it holds text that may break into several lines
    segments_by_id: dict[str, Segments]  # of the cells that hold a long ID
    node_ids: dict[int, list[str]]  # the unescaped IDs of each column that holds nodes, by column index


def escape_and_truncate(value: object, max_length: int | None = _MAX_TEXT_LENGTH) -> str:
    """Return `value` as at most `max_length` characters of text, with control characters escaped.

    The middle is elided, since IDs often differ only in their suffix.
    """
    text = escape_control_characters(value)
    if max_length is None or len(text) <= max_length:
        return text
    suffix_length = max_length // 4
    return text[: max_length - suffix_length - 1] + "…" + text[-suffix_length:]


def build_table_view(
    frame: pl.DataFrame,
    *,
    exact: bool = False,
    max_rows: int = _MAX_ROWS,
    is_complete: bool = False,
    node_columns: Sequence[str] = ("node",),
) -> TableView:
    """Format the first `max_rows` rows and `_MAX_COLUMNS` columns of `frame`. `exact` is passed to `format_value`.

    With `is_complete`, no row, column or text is cut. Those of `node_columns` that `frame` has hold node IDs.
    """
    visible = frame if is_complete else frame[:max_rows, :_MAX_COLUMNS]
    columns, long_ids = [], list[str]()
    for column in visible:
        max_length = None if is_complete else _MAX_LENGTHS_BY_COLUMN.get(column.name, _MAX_TEXT_LENGTH)
        columns.append([escape_and_truncate(format_value(value, exact=exact), max_length) for value in column])
        if not column.dtype.is_numeric():
            long_ids += (text for text in columns[-1] if len(text) > _MAX_UNWRAPPED_LENGTH and _is_id_like(text))
    segments_by_id = split_long_ids(long_ids)
    return TableView(
        columns=[escape_and_truncate(name) for name in visible.columns],
        is_numeric=[column.dtype.is_numeric() and column.name not in node_columns for column in visible],
        rows=[list(row) for row in zip(*columns, strict=True)],
        omitted_row_count=frame.height - visible.height,
        omitted_column_count=frame.width - visible.width,
        is_wrapped=[
            name in _MAX_LENGTHS_BY_COLUMN
            or any(len(text) > _MAX_UNWRAPPED_LENGTH and len(segments_by_id.get(text, ())) < 2 for text in texts)
            for name, texts in zip(visible.columns, columns, strict=True)
        ],
        segments_by_id=segments_by_id,
        node_ids={
            index: column.cast(pl.String).to_list()
            for index, column in enumerate(visible)
            if column.name in node_columns
        },
    )


def _is_id_like(text: str) -> bool:
    """Return whether `text` is one ASCII token. Other scripts also write sentences without spaces."""
    return text.isascii() and " " not in text


def build_overview_frame(result: Matches, max_rows: int | None = None, *, has_summary: bool = True) -> pl.DataFrame:
    """Return a row for each of the first `max_rows` matches. Columns without any value are omitted."""
    matches = result[:max_rows]
    columns = {
        result.item_noun: range(1, len(matches) + 1),
        "significance": [None if match.q_value is None else _classify_case(match) for match in matches],
        "ID": [match.case_id for match in matches],
        "status": [match.status for match in matches],
        "verdict": [match.verdict for match in matches],
        "typology": [match.typology if match.sentence else None for match in matches],
        "shape": [None if match.sentence else match.shape for match in matches],
        "score": [None if result.statistic == "none" else match.score for match in matches],
        "p-value": _build_p_value_cells(matches, "p-value", [match.p_value for match in matches]),
        "q-value": [match.q_value for match in matches],
        "p overdispersed": _build_p_value_cells(
            matches, "p overdispersed", [match.p_value_overdispersed for match in matches]
        ),
        "observed": [match.observed for match in matches],
        "expected": [match.expected for match in matches],
        "relative risk": [match.relative_risk for match in matches],
        "summary": [match.summary if has_summary else None for match in matches],
    }
    return pl.DataFrame({name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)})


def _classify_case(case: Match) -> str:
    return "significant" if case.is_significant else "lead"


def _build_p_value_cells(matches: Sequence[Match], label: str, p_values: list[float | None]) -> Sequence[object]:
    """Return `p_values`, or their text under `label` if some are None, since those may be undecided."""
    return [match.format_p_values().get(label) for match in matches] if None in p_values else p_values


def list_node_names(graph: Graph, node_indices: Sequence[int] | np.ndarray) -> list[str | None]:
    """Return each node's name, from the node table or from name columns of the edge table, or None."""
    names = get_account_names(graph)
    return [None] * len(node_indices) if names is None else names.gather(np.array(node_indices, np.int64)).to_list()


def build_node_table(
    match: Match, ranking: Ranking | None, rows: slice = slice(_MAX_ROWS), *, is_complete: bool = False
) -> TableView:
    """List the `rows` of the nodes of `match`, each with its reason from `ranking` or, without one, its own p-value."""
    node_indices = match.node_numbers[rows]
    columns: dict[str, Any] = {
        "node": list(map(str, match.nodes[rows])),
        "name": list_node_names(match.graph, node_indices),
        "role": match.roles[rows],
        "reason": () if ranking is None else ranking.format_reasons(node_indices),
        "node's p": match.node_evidence[rows] if ranking is None else (),
    }
    frame = pl.DataFrame({name: list(cells) for name, cells in columns.items() if any(cells)})
    table = build_table_view(frame, is_complete=is_complete)
    return table._replace(omitted_row_count=len(match.nodes) - len(table.rows))


def build_edge_table(match: Match) -> TableView:
    """List the first `_MAX_ROWS` distinct edges of `match` in time order."""
    edge_indices = sort_edges_by_time(match.graph, match.edge_rows)
    table = build_rows_table(match.graph, edge_indices[:_MAX_ROWS])
    return table._replace(omitted_row_count=len(edge_indices) - len(table.rows))


def build_rows_table(
    graph: Graph, edge_indices: np.ndarray, *, is_complete: bool = False, added_column: pl.Series | None = None
) -> TableView:
    """List `edge_indices` with the user's columns other than the ignored ones.

    Time, nodes, amount and `added_column` come first, so that they stay in view.
    """
    roles = graph.roles
    frame = graph.edges_frame(edge_indices).drop(graph.excluded_edge_columns.ignored, strict=False)
    for name, endpoints in ((roles.source, graph.source), (roles.target, graph.target)):
        if name not in frame.columns:  # derived, as in a statement
            frame = frame.with_columns(graph.ids.gather(endpoints[edge_indices]).alias(name))
    first_names = [roles.time, roles.source, roles.target, roles.amount, roles.currency, roles.port]
    if added_column is not None:
        name = added_column.name
        while name in frame.columns:
            name = f"oddgraph_{name}"
        frame = frame.with_columns(added_column.alias(name))
        first_names.append(name)
    frame = frame[[name for name in dict.fromkeys((*first_names, *frame.columns)) if name and name in frame.columns]]
    if graph.timezone is not None:
        zoned_names = frame.select(pl.selectors.datetime(time_zone="*")).columns
        frame = frame.rename({name: f"{name} ({graph.timezone})" for name in zoned_names})
    elif graph.utc_offsets is not None and roles.time is not None:
        zones = (timezone(timedelta(seconds=offset)) for offset in graph.utc_offsets[edge_indices].tolist())
        times = zip(frame[roles.time], zones, strict=True)
        texts = [time and format_value(time.astimezone(zone)) for time, zone in times]
        frame = frame.with_columns(pl.Series(roles.time, texts, pl.String))
    return build_table_view(frame, exact=True, is_complete=is_complete, node_columns=(roles.source, roles.target))
