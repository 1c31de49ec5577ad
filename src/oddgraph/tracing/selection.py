"""Resolves the accounts, transfers and times that the user named to indices and numbers of a graph."""

import math
import os
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, format_option, quote_value
from oddgraph.graph import Graph, convert_local_to_utc
from oddgraph.options.trace import TraceOptions
from oddgraph.results.trace_names import get_account_names

_EPOCH = datetime(1970, 1, 1)
_DATE_PATTERN = re.compile(r"\d{4}-?\d\d-?\d\d")


def locate_accounts(graph: Graph, ids: list[Any], notes: list[str]) -> tuple[np.ndarray, list[Any]]:
    """Return the distinct node indices of `ids`, and those of `ids` that match no node.

    An ID that the graph lacks as written is looked up without case, first among the IDs and then among the names.
    """
    indices = graph.locate(ids)
    nodes, unknown_ids = [indices[indices >= 0]], [ids[index] for index in np.flatnonzero(indices < 0)]
    for noun in ("ID", "name"):
        if not unknown_ids or (column := graph.id_text if noun == "ID" else get_account_names(graph)) is None:
            break
        matches = _match_without_case(column, unknown_ids)
        for value, matched_nodes in matches.items():
            if len(matched_nodes) > 1 and noun == "ID":
                raise InputError(
                    f"{quote_value(value)} could be any of {format_names(graph.ids_of(matched_nodes))}, which differ "
                    "only in case. Write it as the table does."
                )
            nodes.append(np.array(matched_nodes))
        if matches:
            matched_ids = graph.ids_of(node for found in matches.values() for node in found)
            notes.append(
                f"Matched {format_names(matches, 3)} by {noun}, ignoring case, to {format_names(matched_ids, 3)}."
            )
        unknown_ids = [value for value in unknown_ids if str(value) not in matches]
    return np.array(list(dict.fromkeys(np.concatenate(nodes).tolist())), np.int64), unknown_ids


def _match_without_case(column: pl.Series, values: list[Any]) -> dict[str, list[int]]:
    """Return the indices in `column` of each of `values` that occurs in it, ignoring case and surrounding space."""
    keys = pl.DataFrame({"value": list(map(str, values))}).unique(maintain_order=True)
    cells = column.cast(pl.String).str.to_lowercase().to_frame("key").with_row_index()
    keys = keys.with_columns(key=pl.col("value").str.strip_chars().str.to_lowercase())
    joined = keys.join(cells, on="key", maintain_order="left_right")
    return dict(joined.group_by("value", maintain_order=True).agg("index").iter_rows())


def locate_transfers(graph: Graph, options: TraceOptions) -> np.ndarray:
    """Return the distinct edge indices that `from_rows` and `from_transfers` name, ascending."""
    edges = [_locate_row(graph, value) for value in convert_to_list(options.from_rows)]
    if transfer_ids := convert_to_list(options.from_transfers):
        name = graph.roles.edge_id
        if name is None:
            raise InputError(
                f"{format_option('from_transfers')} needs a column of transfer IDs. Name it with "
                f"{format_option('edge_id')}, or use {format_option('from_rows')}."
            )
        column = graph.edge_table[name] if name in graph.edge_table else graph.excluded_edge_columns.output_only[name]
        matches = _match_without_case(column, transfer_ids)
        if unknown_ids := [value for value in transfer_ids if str(value) not in matches]:
            raise InputError(f"The column {name!r} has no transfer {format_names(unknown_ids)}.")
        for value, found in matches.items():
            edges += [edge for edge in found if str(column[edge]) == value.strip()] or found
    return np.unique(np.array(edges, np.int64))


def _locate_row(graph: Graph, value: Any) -> int:
    """Return the edge index of the data row `value` of the input."""
    if str(value).strip().isdecimal():
        if graph.input_rows is None and int(value) < graph.n_edges:
            return int(value)
        if graph.input_rows is not None and len(edges := np.flatnonzero(graph.input_rows == int(value))):
            return int(edges[0])
    raise InputError(
        f"{format_option('from_rows')} takes the data row of a transfer, counted from 0, and {value!r} is none, or "
        f"repeats a transfer of another statement. For a transfer's ID, use {format_option('from_transfers')}."
    )


def convert_to_list(value: Any) -> list[Any]:
    """Return the items of a collection, a scalar as one item, and no item for None."""
    if isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    return list(value)


def resolve_period(graph: Graph, options: TraceOptions) -> tuple[float, float]:
    """Return the closed interval from `start_time` to `end_time`, in the unit of `Graph.times`."""
    start = -math.inf if options.start_time is None else _convert_time(graph, "start_time", options.start_time)
    end = math.inf if options.end_time is None else _convert_time(graph, "end_time", options.end_time)
    if start > end:
        raise InputError(
            f"{format_option('start_time')} is after {format_option('end_time')}. It is the earlier of the two, also "
            "in a backward trace."
        )
    return start, end


def _convert_time(graph: Graph, option_name: str, value: Any) -> float:
    try:
        if not graph.has_datetimes:
            if math.isnan(number := float(value)):
                raise ValueError(value)
            return number
        instant = _parse_datetime(value, time.max if option_name == "end_time" else time.min)
    except (TypeError, ValueError):
        expected = "a date or time such as 2025-03-01 or '2025-03-01 14:30'"
        if not graph.has_datetimes:
            expected = f"a number, as the column {graph.roles.time!r} has"
        raise InputError(f"{format_option(option_name)} must be {expected}, not {value!r}.") from None
    return _convert_datetime(graph, instant)


def _parse_datetime(value: Any, default_time: time) -> datetime:
    """Return `value`, which is ISO 8601 text, a date or a datetime. A date takes `default_time`."""
    if isinstance(value, Real):
        raise TypeError(value)
    if not isinstance(value, date):
        text = str(value).strip()
        value = date.fromisoformat(text) if _DATE_PATTERN.fullmatch(text) else datetime.fromisoformat(text)
    return value if isinstance(value, datetime) else datetime.combine(value, default_time)


def _convert_datetime(graph: Graph, instant: datetime) -> float:
    """Return `instant` in the unit of `Graph.times`. Without a zone, it is on the wall clock of the table."""
    times, local_times = graph.times, graph.local_times
    assert times is not None and local_times is not None
    if instant.tzinfo is not None:
        return (instant.astimezone(UTC).replace(tzinfo=None) - _EPOCH).total_seconds()
    seconds = (instant - _EPOCH).total_seconds()
    if times is local_times or np.array_equal(times, local_times, equal_nan=True):
        return seconds
    if graph.timezone is not None:
        return (convert_local_to_utc(pl.Series([instant]), graph.timezone)[0] - _EPOCH).total_seconds()
    nearest_edge = np.nanargmin(np.abs(local_times - seconds))  # Its UTC offset applies.
    return seconds - round(local_times[nearest_edge] - times[nearest_edge])
