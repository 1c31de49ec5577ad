"""Reads the option `known`: the labels that a ranking may learn from."""

from collections.abc import Mapping
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, quote_value
from oddgraph._core.identifiers import is_identifier_name
from oddgraph.graph import Graph
from oddgraph.io.base import ParseContext, Table, make_empty_table_error
from oddgraph.io.parsing import aliases
from oddgraph.io.schema.dtypes import is_datetime_column
from oddgraph.io.schema.labels import encode_labels
from oddgraph.io.schema.lists import extract_list_ids, load_list, locate_listed_ids
from oddgraph.options.reading import ParseOptions

_LABELS_BY_VERDICT = {"confirmed": "1", "dismissed": "0", "ordinary": "0", "open": None, "unknown": None}
_LABEL_COLUMN_NAMES = ("known", "verdict")  # in addition to the aliases of a label column


class KnownLabels(NamedTuple):
    values: np.ndarray  # (node count,) int8: 1 anomalous, 0 normal and -1 unknown
    notes: tuple[str, ...] = ()


def resolve_known_labels(graph: Graph, known: Any) -> np.ndarray:
    """Return `known`, in any form of `read_known_labels`, as (node count,) int8: 1 anomalous, 0 normal, -1 unknown."""
    return read_known_labels(graph, known).values


def read_known_labels(graph: Graph, known: Any) -> KnownLabels:
    """Return the label of each node of `graph`, with notes on what was left out.

    `known` is None, a mapping from IDs to labels, a path or a data frame with IDs and optionally labels, a collection
    of anomalous IDs, or a NumPy array with a label for each node. Each may be empty.
    """
    if isinstance(known, KnownLabels):
        return known
    if _has_label_per_node(graph, known):
        return KnownLabels(known.astype(np.int8))
    ids, row_labels, source_name = _read_rows(graph, known)
    labels, node_indices = np.full(graph.n_nodes, -1, np.int8), locate_ids(graph, ids, source_name)
    is_used = (node_indices >= 0) & (row_labels >= 0)
    labels[node_indices[is_used]] = row_labels[is_used]
    if (conflicts := np.flatnonzero(is_used & (labels[node_indices] != row_labels))).size:
        raise InputError(f"{quote_value(ids[conflicts[0]])} is both anomalous and normal in {source_name}. Keep one.")
    skipped_rows = {"not in the graph": node_indices < 0, "without a label": (node_indices >= 0) & (row_labels < 0)}
    notes = (
        f"Left out of {source_name}: {format_count(len(rows), 'ID')} {reason} "
        f"({format_names(ids[row] for row in rows)})."
        for reason, mask in skipped_rows.items()
        if len(rows := np.flatnonzero(mask))
    )
    return KnownLabels(labels, tuple(notes))


def locate_ids(graph: Graph, ids: list[Any], source_name: str) -> np.ndarray:
    """Return the node index of each of `ids`, or -1. Raises InputError if there are IDs and none is in `graph`."""
    return locate_listed_ids(graph, ids, source_name) if ids else graph.locate(ids)


def _has_label_per_node(graph: Graph, known: Any) -> bool:
    is_numeric_array = isinstance(known, np.ndarray) and known.dtype.kind in "bif"
    return is_numeric_array and known.shape == (graph.n_nodes,) and bool(np.isin(known, (-1, 0, 1)).all())


def _read_rows(graph: Graph, known: Any) -> tuple[list[Any], np.ndarray, str]:
    """Return the IDs in `known`, their int8 labels, and the name of their source for messages."""
    description = "the known labels"
    if isinstance(known, str | PathLike) or hasattr(known, "columns"):
        return _read_table(graph, known, description)
    is_pandas_series = hasattr(known, "to_dict") and hasattr(known, "isin")
    if isinstance(known, Mapping) or (is_pandas_series and known.dropna().isin([0, 1, True, False]).all()):
        pairs = list(known.items())
    elif known is None or hasattr(known, "__iter__"):
        pairs = [(node_id, True) for node_id in (() if known is None else known)]
        if _are_labels([node_id for node_id, _ in pairs]):
            raise InputError(
                f"{format_option('known')} holds labels without IDs. Pass a mapping from IDs to labels, or a NumPy "
                f"array with a label for each of the {graph.n_nodes:,} nodes."
            )
    else:
        raise InputError(f"known must be a mapping from IDs to True or False, a file or a data frame, not {known!r}.")
    values = pl.Series([None if value is None else str(value) for _, value in pairs], dtype=pl.String)
    return [node_id for node_id, _ in pairs], _encode_verdicts(values, description), description


def _are_labels(values: list[Any]) -> bool:
    """Return whether `values` are Booleans, or repeat only -1, 0 and 1, which would otherwise match integer IDs."""
    if any(isinstance(value, bool | np.bool_) for value in values):
        return True
    return all(isinstance(value, Real) and value in (-1, 0, 1) for value in values) and len(set(values)) < len(values)


def _read_table(graph: Graph, source: Any, description: str) -> tuple[list[Any], np.ndarray, str]:
    context = ParseContext(ParseOptions())
    try:
        table = load_list(source, description, context, ("node_id", "label"), lambda cell: graph.locate([cell])[0] >= 0)
    except InputError as error:
        if not str(error).endswith(str(make_empty_table_error(""))):
            raise
        return [], np.empty(0, np.int8), description
    ids, other_names = extract_list_ids(table, [])
    name = _find_label_column(table, other_names)
    labels = np.ones(len(ids), np.int8) if name is None else _encode_verdicts(table.columns[name], table.source_name)
    return ids.to_list(), labels, table.source_name


def _find_label_column(table: Table, names: list[str]) -> str | None:
    """Return the one of `names` that holds the labels, or None if `table` only lists anomalous nodes."""
    candidates = [name for name in names if name.lower() in _LABEL_COLUMN_NAMES or aliases.is_label_name(name)] or [
        name for name in names if not is_identifier_name(name) and not is_datetime_column(table.columns[name])
    ]
    if len(candidates) > 1:
        candidates = [name for name in candidates if _holds_labels(table.columns[name])] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{table.source_name}: the labels could be in {format_names(candidates)}. Give {format_option('known')} a "
            "table with one column of IDs and one of labels."
        )
    return next(iter(candidates), None)


def _holds_labels(column: pl.Series) -> bool:
    try:
        return bool((_encode_verdicts(column, "") >= 0).any())
    except InputError:
        return False


def _encode_verdicts(column: pl.Series, source_name: str) -> np.ndarray:
    """Encode `column` as `encode_labels` does, and also the verdicts of a case store."""
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase().replace(_LABELS_BY_VERDICT)
    try:
        return encode_labels(text, None, source_name)
    except InputError:
        raise InputError(
            f"{source_name}: the labels are {format_names(column.drop_nulls().unique(maintain_order=True))}. "
            f"{format_option('known')} needs 1, true or confirmed for an anomalous node, and 0, false or dismissed for "
            "a normal one."
        ) from None
