"""Encodes ground-truth labels, which are used only for metrics, as int8: 1 anomalous, 0 ordinary and -1 unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, make_unknown_name_error, quote_value
from oddgraph._core.identifiers import is_identifier_name
from oddgraph.graph import ColumnRoles, ExcludedColumns, Graph, find_column
from oddgraph.io.base import ParseContext, ReadOptions, Table
from oddgraph.io.parsing import aliases
from oddgraph.io.parsing.numbers import normalise_nulls, parse_numbers
from oddgraph.io.schema.dtypes import is_datetime_column, normalise_dtype
from oddgraph.io.schema.lists import extract_list_ids, load_list, locate_listed_ids
from oddgraph.options.reading import ColumnOptions

_POSITIVE_LABELS = [
    "1",
    "true",
    "t",
    "yes",
    "y",
    "fraud",
    "fraudulent",
    "illicit",
    "anomaly",
    "anomalous",
    "malicious",
    "attack",
]
_NEGATIVE_LABELS = [
    "0",
    "false",
    "f",
    "no",
    "n",
    "legit",
    "legitimate",
    "licit",
    "normal",
    "benign",
    "genuine",
    "clean",
    "ok",
]


def encode_labels(column: pl.Series, positive: Any, source_name: str) -> np.ndarray:
    """Encode each cell of `column`. If `positive` is None, every value must be a recognised spelling of a label."""
    values = _normalise_labels(column)
    distinct_values = values.drop_nulls().unique(maintain_order=True)
    location, option = f"{source_name}, column {quote_value(column.name)}", format_option("positive")
    if positive is None and not distinct_values.is_in(_POSITIVE_LABELS + _NEGATIVE_LABELS).all():
        raise InputError(
            f"{location}: the labels are {format_names(distinct_values)}. Name the anomalous one with {option}."
        )
    if positive is not None and not _is_positive(distinct_values, positive).any():
        raise InputError(
            f"{location}: no label is {quote_value(positive)}. Give {option} one of {format_names(distinct_values)}."
        )
    return _is_positive(values, positive).cast(pl.Int8).fill_null(-1).to_numpy()


def _is_positive(values: pl.Series, positive: Any) -> pl.Series:
    """Return whether each of the normalised `values` is `positive` or, if that is None, a spelling of anomalous."""
    if positive is None:
        return values.is_in(_POSITIVE_LABELS)
    requested = positive if isinstance(positive, list | tuple | set) else [positive]
    return values.is_in(_normalise_labels(pl.Series(list(map(str, requested)), dtype=pl.String)).implode())


def _normalise_labels(column: pl.Series) -> pl.Series:
    """Return `column` as lower-case text, in which +1 and 1.0 are "1"."""
    text = normalise_dtype(column).cast(pl.String)
    spellings = text.drop_nulls().unique()
    cells = normalise_nulls(spellings)
    numbers = parse_numbers(cells.str.replace(",", "."), ".").cast(pl.String).str.strip_suffix(".0")
    return text.replace(spellings, numbers.zip_with(numbers.is_not_null(), cells.str.to_lowercase()))


def aggregate_labels(row_labels: np.ndarray, node_indices: Sequence[np.ndarray], node_count: int) -> np.ndarray:
    """Return each node's maximum of `row_labels`. Each array of `node_indices` has a node for each row."""
    labels = np.full(node_count, -1, np.int8)
    for indices in node_indices:
        np.maximum.at(labels, indices, row_labels)
    return labels


def attach_labels(
    graph: Graph, labels: np.ndarray, origin: str, options: ReadOptions, list_column_name: str | None = None
) -> Graph:
    """Return `graph` with `labels`, (node count,) int8, and without the attributes that hold them.

    Args:
        origin: Where the labels came from, for the note.
        list_column_name: The heading of the labels in their list, which may be one of the graph's own tables.
    """
    positive = options.labels.positive
    node_names, edge_names = (
        _find_label_column(table, list_column_name, positive) for table in (graph.node_table, graph.edge_table)
    )
    included_names = ColumnOptions(include=options.columns.include).get_lowercase_names()
    copy_names = [
        name for name in _find_label_copies(graph.node_table, labels, positive) if name.lower() not in included_names
    ]
    graph = _withhold_columns(graph, list(dict.fromkeys(node_names + copy_names)), edge_names)
    unknown_count, negative_count, positive_count = np.bincount(labels + 1, minlength=3)
    unknown = f", {unknown_count:,} unknown" if unknown_count else ""
    note = f"Labels, for metrics only: {positive_count:,} anomalous, {negative_count:,} ordinary{unknown} ({origin})."
    return replace(graph, labels=labels, notes=(*graph.notes, note))


def _try_encode_labels(column: pl.Series, positive: Any) -> np.ndarray | None:
    """As `encode_labels`, but return None if `column` does not hold labels."""
    try:
        return encode_labels(column, positive, "")
    except InputError:
        return None


def _find_label_column(table: pl.DataFrame, name: str | None, positive: Any) -> list[str]:
    """Return the column `name` of `table` in a list, if it exists and holds labels."""
    match = name and find_column(name, table.columns)
    return [match] if match and _try_encode_labels(table[match], positive) is not None else []


def _find_label_copies(node_table: pl.DataFrame, labels: np.ndarray, positive: Any) -> list[str]:
    """Return the columns of `node_table` that, read as labels, mark the same nodes as anomalous as `labels`."""
    is_anomalous, is_known = labels == 1, labels >= 0
    if not (node_table.width and is_anomalous.any() and (labels == 0).any()):
        return []
    # One anomalous node's cells rule out most columns without a pass over their rows.
    cells = node_table[int(is_anomalous.argmax())].select(pl.all().cast(pl.String)).row(0)
    is_candidate = _is_positive(_normalise_labels(pl.Series(cells, dtype=pl.String)), positive)
    return [
        name
        for name in pl.Series(node_table.columns).filter(is_candidate)
        if (encoded := _try_encode_labels(node_table[name], positive)) is not None
        and np.array_equal((encoded == 1) & is_known, is_anomalous)
    ]


def _withhold_columns(graph: Graph, node_names: list[str], edge_names: list[str]) -> Graph:
    """Return `graph` with the columns `node_names` and `edge_names` kept only for output, and without their roles."""
    if not node_names + edge_names:
        return graph

    def exclude_columns(excluded: ExcludedColumns, table: pl.DataFrame, names: list[str]) -> ExcludedColumns:
        columns = [table[name] for name in names if name not in excluded.output_only.columns]
        output_only = pl.DataFrame([*excluded.output_only, *columns])
        return replace(excluded, output_only=output_only, suspected_labels=(*excluded.suspected_labels, *names))

    names_by_role = dict.fromkeys(("node_type", "name"), node_names)
    names_by_role |= dict.fromkeys(("time", "amount", "currency", "edge_type", "edge_id", "port"), edge_names)
    roles = {role: name for role, name in asdict(graph.roles).items() if name not in names_by_role.get(role, ())}
    note = f"Withheld from detectors, as the labels: {format_names(dict.fromkeys(node_names + edge_names))}."
    return replace(
        graph,
        node_table=pl.DataFrame([column for column in graph.node_table if column.name not in node_names]),
        period_table=pl.DataFrame([column for column in graph.period_table if column.name not in node_names]),
        edge_table=pl.DataFrame([column for column in graph.edge_table if column.name not in edge_names]),
        excluded_node_columns=exclude_columns(graph.excluded_node_columns, graph.node_table, node_names),
        excluded_edge_columns=exclude_columns(graph.excluded_edge_columns, graph.edge_table, edge_names),
        roles=ColumnRoles(**roles),
        notes=(*graph.notes, note),
    )


def attach_label_list(graph: Graph, options: ReadOptions, id_names: list[str]) -> Graph:
    """Return `graph` labelled by the option `labels`, if it is set. `id_names` are the graph's ID columns."""
    if not options.has_label_list:
        if options.labels.positive is not None and graph.labels is None:
            raise InputError(
                f"{format_option('positive')} needs labels: pass {format_option('label')} or {format_option('labels')}."
            )
        if options.labels.unlisted != "ordinary" and graph.labels is None:
            raise InputError(f"{format_option('unlisted')} needs {format_option('labels')}.")
        return graph
    table = _load_label_list(options.labels.labels, graph, options.context)
    _validate_label_names(graph, table, options)
    ids, other_names = extract_list_ids(table, id_names)
    row_labels, column_name = _encode_list_labels(table, other_names, options)
    node_indices = locate_listed_ids(graph, ids, table.source_name)
    is_in_graph = node_indices >= 0
    labels = aggregate_labels(row_labels[is_in_graph], [node_indices[is_in_graph]], graph.n_nodes)
    if (conflicts := np.flatnonzero(is_in_graph & (row_labels == 0) & (labels[node_indices] == 1))).size:
        row = int(conflicts[0])
        raise InputError(
            f"{table.source_name}, {table.format_row(row)}: {quote_value(ids[row])} has two labels. Keep one."
        )
    is_unlisted = ~np.isin(np.arange(graph.n_nodes), node_indices)
    labels[is_unlisted] = 0 if options.labels.unlisted == "ordinary" else -1
    origin = f"from {table.source_name}"
    if is_unlisted.any():
        origin += f", with {format_count(int(is_unlisted.sum()), 'unlisted node')} counted as {options.labels.unlisted}"
    if not is_in_graph.all():
        origin += f"; {format_count(int((~is_in_graph).sum()), 'ID')} there not in the graph"
    return attach_labels(graph, labels, origin, options, column_name if table.has_header else None)


def _validate_label_names(graph: Graph, table: Table, options: ReadOptions) -> None:
    """Raise an error if the option `label` names a column of neither `graph` nor its label list `table`."""
    name_lists = [table.columns, graph.excluded_node_columns.column_order, graph.excluded_edge_columns.column_order]
    for name in options.columns.get_names("label") if graph.labels is None else ():
        if not any(find_column(name, names) for names in name_lists):
            raise make_unknown_name_error("label column", name, dict.fromkeys(chain.from_iterable(name_lists)))


def _encode_list_labels(table: Table, candidates: list[str], options: ReadOptions) -> tuple[np.ndarray, str | None]:
    """Return the encoded label column among `candidates`, and its name. A list without one names anomalous nodes."""
    names = (
        [match for name in options.columns.get_names("label")[:1] if (match := find_column(name, candidates))]
        or [name for name in candidates if aliases.is_label_name(name)]
        or [name for name in candidates if not is_identifier_name(name) and not is_datetime_column(table.columns[name])]
    )
    if len(names) > 1:
        raise InputError(
            f"{table.source_name}: the labels could be in {format_names(names)}. Choose with {format_option('label')}."
        )
    if names:
        return encode_labels(table.columns[names[0]], options.labels.positive, table.source_name), names[0]
    if options.labels.positive is not None:
        raise InputError(
            f"{table.source_name} lists only IDs, which all count as anomalous. Leave out {format_option('positive')}."
        )
    return np.ones(table.height, np.int8), None


def _load_label_list(source: Any, graph: Graph, context: ParseContext) -> Table:
    if isinstance(source, Mapping):
        source = {"node": list(map(str, source)), "label": list(map(str, source.values()))}
    elif isinstance(source, list | tuple | set | np.ndarray | pl.Series):
        values = list(map(str, source))
        has_label_per_node = len(values) == graph.n_nodes > len(set(values))
        source = {"node": graph.id_text, "label": values} if has_label_per_node else {"node": values}
    return load_list(source, "the labels", context, ("node_id", "label"), lambda cell: graph.locate([cell])[0] >= 0)
