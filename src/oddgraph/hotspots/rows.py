"""Selects the table whose rows a hotspot scan counts, and reads its columns."""

import os
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import (
    InputError,
    escape_control_characters,
    format_count,
    format_option,
    make_unknown_name_error,
    quote_value,
)
from oddgraph._core.formatting import format_value
from oddgraph._core.geography import NodeRecords
from oddgraph.evidence.base import EvidenceContext
from oddgraph.evidence.sources.columns import read_column
from oddgraph.graph import Graph, find_column
from oddgraph.io.maps.geography import split_names
from oddgraph.io.maps.node_tables import read_records
from oddgraph.options.search import StatisticOptions


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of `records`, whose nodes are those of `graph`."""

    graph: Graph
    records: NodeRecords
    stratum_names: list[str]
    notes: tuple[str, ...] = ()

    def has_column(self, argument: Any) -> bool:
        return isinstance(argument, str) and find_column(argument, self.records.frame.columns) is not None

    def read_values(self, option_name: str, argument: Any) -> tuple[np.ndarray, bool]:
        """Return the non-negative float64 values of an option, NaN if empty, and whether there is one for each row.

        Otherwise there is one for each node.
        """
        is_by_row = self.has_column(argument)
        if is_by_row and self.records.is_events and option_name == "population":
            is_by_row = find_column(argument, self.graph.node_table.columns) is None  # Each case may repeat it.
        if is_by_row:
            column = self.records.frame[str(find_column(argument, self.records.frame.columns))]
            numbers = column if column.dtype.is_numeric() or column.dtype == pl.Boolean else column.cast(pl.String)
            values = numbers.cast(pl.Float64, strict=False).to_numpy()
            is_text = np.isnan(values) & column.is_not_null().to_numpy() & (not column.dtype.is_numeric())
            self.reject_rows(is_text, f"column {argument!r} holds text. Correct it, or leave the cell empty.")
        else:
            if isinstance(argument, str) and self.records.frame.width:
                self._find_node_column(argument)
            inputs: Any = SimpleNamespace(**{option_name: argument})  # `EvidenceOptions` has no field "controls"
            values = read_column(EvidenceContext(self.graph, StatisticOptions(), inputs), option_name).values
        is_invalid = (values < 0) | np.isinf(values)
        self.reject_rows(
            is_invalid if is_by_row else is_invalid[self.records.nodes],
            f"{format_label(option_name, argument)} is negative or infinite. Correct it, or leave the cell empty.",
        )
        return values, is_by_row

    def reject_rows(self, is_invalid: np.ndarray, message: str) -> None:
        """If `is_invalid` has a true entry, raise an InputError that names the node and period of the first."""
        if not is_invalid.any():
            return
        row, other_count, records = int(is_invalid.argmax()), int(is_invalid.sum()) - 1, self.records
        period = f" in period {_format_period(records.frame[records.time_column][row])}" if records.time_column else ""
        others = f" (and in {format_count(other_count, 'more row')})" if other_count else ""
        node_id = self.graph.ids_of([records.nodes[row]])[0]
        raise InputError(f"For node {quote_value(node_id)}{period}{others}, {message}")

    def encode_strata(self, times: np.ndarray) -> np.ndarray:
        """Return a stratum index for each row. The time column contributes `times`, its period indices."""
        columns = [pl.Series(np.zeros(len(times), np.int8))]
        for name in self.stratum_names:
            if (row_name := find_column(name, self.records.frame.columns)) is not None:
                column = pl.Series(times) if row_name == self.records.time_column else self.records.frame[row_name]
            else:
                column = self._find_node_column(name).gather(self.records.nodes)
            self.reject_rows(column.is_null().to_numpy(), f"the stratum in column {name!r} is empty. Fill it in.")
            columns.append(column.cast(pl.String))
        frame = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
        if frame.width == 1:
            return np.zeros(len(times), np.int64)
        return frame.to_struct().rank("dense").to_numpy().astype(np.int64) - 1

    def _find_node_column(self, name: str) -> pl.Series:
        withheld = self.graph.excluded_node_columns
        columns = {column.name: column for column in self.graph.node_table}
        columns |= {name: withheld.output_only[name] for name in withheld.suspected_labels}
        if (found := find_column(name, columns)) is None:
            raise make_unknown_name_error("column", name, dict.fromkeys([*self.records.frame.columns, *columns]))
        return columns[found]


def _format_period(period: object) -> str:
    return escape_control_characters(format_value(period, exact=True))


def format_label(option_name: str, argument: Any) -> str:
    return f"column {argument!r}" if isinstance(argument, str) else f"the array {option_name}="


def is_table(strata: Any) -> bool:
    """Return whether the option `strata` is a file or a data frame, rather than column names."""
    if isinstance(strata, str):
        suffix = os.path.splitext(strata.lower())[1]
        return os.path.isfile(os.path.expanduser(strata)) or suffix in (".csv", ".tsv", ".xlsx", ".parquet", ".gz")
    return strata is not None and not isinstance(strata, list | tuple)


def select_rows(graph: Graph, strata: Any, value_arguments: list[Any], counts: Any) -> Rows:
    """Return the rows to count: a table of `strata`, the graph's events or periods, its timed edges, or its nodes.

    `value_arguments` are the options that hold counts or exposures. Every other column of a table of `strata` that
    varies within a node is a covariate.
    """
    if is_table(strata):
        records, notes = read_records(strata, graph, "strata")
        value_names = {argument.lower() for argument in value_arguments if isinstance(argument, str)}
        rows = Rows(graph, records, _find_covariates(records, value_names), notes)
        if not rows.has_column(counts):
            raise InputError(
                f"The table of {format_option('strata')} needs a column of counts, named by {format_option('counts')}. "
                f"Its columns: {', '.join(records.frame.columns)}."
            )
        return rows
    names = [] if strata is None else split_names(strata)
    if graph.records is not None:
        return Rows(graph, graph.records, names)
    if graph.period_node_indices is not None:
        return Rows(graph, NodeRecords(graph.period_table, graph.period_node_indices, graph.roles.period), names)
    is_edge_column = isinstance(counts, str) and not find_column(counts, graph.node_table.columns)
    if graph.roles.time is not None and (counts is None or is_edge_column):
        return _select_edge_rows(graph, graph.roles.time, names)
    date_columns = [column for column in graph.node_table if column.dtype == pl.Datetime]
    if len(date_columns) == 1 and not any(argument is not None for argument in value_arguments[1:]):
        records = NodeRecords(graph.node_table, np.arange(graph.n_nodes), date_columns[0].name, is_events=True)
        rows = Rows(graph, records, names)
        rows.reject_rows(date_columns[0].is_null().to_numpy(), "the time is missing. Fill it in, or remove the row.")
        return rows
    return Rows(graph, NodeRecords(pl.DataFrame(), np.arange(graph.n_nodes), None), names)


def _select_edge_rows(graph: Graph, time_name: str, stratum_names: list[str]) -> Rows:
    """Count each timed edge at its source. Counting it at both endpoints would make neighbours' counts dependent."""
    frame = graph.edge_table
    if graph.timezone is None:  # `Graph.timezone` applies to every table, and is applied later.
        frame = frame.with_columns(graph.to_local_time(frame[time_name]))
    has_time = frame[time_name].is_not_null().to_numpy()
    notes = [f"Each edge is an event at its {graph.roles.source!r} node."]
    if not has_time.all():
        notes.append(f"Left out {format_count(int((~has_time).sum()), 'edge')} without a time.")
    records = NodeRecords(frame.filter(has_time), graph.source[has_time], time_name, is_events=True)
    return Rows(graph, records, stratum_names, tuple(notes))


def _find_covariates(records: NodeRecords, value_names: set[str]) -> list[str]:
    """Return the columns that vary within a node, and take the same values in many nodes. Others are measurements."""
    node_count, names = len(np.unique(records.nodes)), []
    nodes = pl.Series("", records.nodes)
    for column in records.frame:
        if column.name.lower() in value_names or column.name == records.time_column:
            continue
        pair_count = pl.DataFrame([nodes, column]).n_unique()
        if pair_count > node_count and (
            not column.dtype.is_numeric() or 2 * pair_count > node_count * column.n_unique()
        ):
            names.append(column.name)
    if not names:
        raise InputError(
            f"The table of {format_option('strata')} has no column, such as an age group, that distinguishes the rows "
            "of a node. Add one, or give the names of the covariate columns."
        )
    return names
