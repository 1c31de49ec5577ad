"""Reads evidence from a column name, an array or a mapping. Errors identify the first invalid cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddgraph._core import InputError, format_count, format_option
from oddgraph._core.formatting import format_value
from oddgraph.evidence.base import EvidenceContext, Level
from oddgraph.graph import Graph, find_column


@dataclass(frozen=True, eq=False)
class EvidenceColumn:
    """A value for each node, for each edge, or for each row of `Graph.period_table`."""

    graph: Graph
    values: np.ndarray  # float64, NaN for an empty cell
    label: str  # such as "column 'p'"
    level: Level = "node"
    by_period: bool = False  # whether `values` has an entry for each row of `Graph.period_table`

    @property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)

    def reject_cells(self, is_invalid: np.ndarray, requirement: str) -> None:
        """If `is_invalid` has a true entry, raise an InputError that names the first and states `requirement`."""
        if is_invalid.any():
            index, other_count = int(is_invalid.argmax()), int(is_invalid.sum()) - 1
            others = f", and {format_count(other_count, 'other is', 'others are')} wrong too" if other_count else ""
            raise InputError(
                f"In {self.label}, {self._describe_cell(index)} has {self.values[index]:.12g}{others}. {requirement}"
            )

    def describe_missing(self) -> tuple[str, ...]:
        """Return a note that counts the empty cells, if there are any."""
        indices = np.flatnonzero(self.is_missing)
        if not len(indices):
            return ()
        return (
            f"No value in {self.label} for {format_count(len(indices), self.level)}, such as "
            f"{self._describe_cell(indices[0])}: a match may hold these, but never as anomalous.",
        )

    def _describe_cell(self, index: int) -> str:
        if self.by_period:
            assert self.graph.period_node_indices is not None
            node_id = self.graph.ids_of([self.graph.period_node_indices[index]])[0]
            period = self.graph.period_table[str(self.graph.roles.period)][index]
            return f"node {node_id!r} in period {period if isinstance(period, int) else format_value(period)}"
        if self.level == "node":
            return f"node {self.graph.ids_of([index])[0]!r}"
        source, target = self.graph.ids_of([self.graph.source[index], self.graph.target[index]])
        return f"data row {index + 1:,} ({source!r} to {target!r})"


def validate_exclusive_options(option_names: Sequence[str]) -> None:
    """Raise InputError if `option_names`, the mutually exclusive options that are set, has several elements."""
    if len(option_names) > 1:
        raise InputError(f"Give {format_option(option_names[0])} or {format_option(option_names[1])}, not both.")


def read_column(context: EvidenceContext, option_name: str, *, by_period: bool = False) -> EvidenceColumn:
    """Return the values that an option of `context.inputs` names or holds. The prefix ``edge_`` selects edges.

    A column of a node table with periods keeps its rows if `by_period`. Otherwise it must be constant for each node.
    """
    graph, argument = context.graph, getattr(context.inputs, option_name)
    level: Level = "edge" if option_name.startswith("edge_") else "node"
    if isinstance(argument, str):
        column = _read_named_column(graph, _resolve_column_name(graph, option_name, argument, level), level)
    else:
        column = EvidenceColumn(
            graph, _read_array(graph, option_name, argument, level), f"the array {option_name}=", level
        )
    if column.is_missing.all():
        raise InputError(f"There are no numbers in {column.label}: every cell is empty.")
    column.reject_cells(
        np.isinf(column.values), "Evidence must be finite. Leave the cell empty if the value is unknown."
    )
    return _collapse_periods(column, option_name) if column.by_period and not by_period else column


def read_node_array(graph: Graph, argument: Any, option_name: str) -> np.ndarray:
    """Return `argument` as float64 in node order.

    A mapping, or a pandas object whose index is text or has a name, is aligned by node ID. Absent nodes get NaN.
    """
    index: Any = getattr(argument, "index", None)
    if isinstance(argument, Mapping):
        index, argument = argument.keys(), list(argument.values())
    elif getattr(index, "inferred_type", None) != "string" and not getattr(index, "name", None):
        return _convert_to_floats(argument, option_name)
    ids, values = list(index), _convert_to_floats(argument, option_name)
    nodes, option = graph.locate(ids), format_option(option_name)
    if (nodes < 0).any():
        raise InputError(f"{option} has a value for {ids[int(nodes.argmin())]!r}, which is not a node.")
    if (is_duplicate := np.bincount(nodes)[nodes] > 1).any():
        raise InputError(f"{option} has several entries for node {ids[int(is_duplicate.argmax())]!r}. Keep one.")
    aligned = np.full((graph.n_nodes, *values.shape[1:]), np.nan)
    aligned[nodes] = values
    return aligned


def get_column_names(graph: Graph, level: Level) -> list[str]:
    """Return the names of the node columns or edge columns that can be evidence."""
    if level == "node":
        return [*graph.node_table.columns, *graph.excluded_node_columns.suspected_labels]
    return [*graph.edge_table.columns, *graph.excluded_edge_columns.suspected_labels]


def _read_named_column(graph: Graph, name: str, level: Level) -> EvidenceColumn:
    label = f"column {name!r}"
    if level == "node" and name in graph.period_table.columns:
        return EvidenceColumn(graph, graph.get_period_values(name), label, by_period=True)
    values = graph.get_node_values(name) if level == "node" else graph.get_edge_values(name)
    if level == "node" and graph.roles.period is not None:
        raise InputError(
            f"The name of {label} suggests a known outcome, so only its latest period was read. Rename the column to "
            "use it as evidence."
        )
    return EvidenceColumn(graph, values, label, level)


def _collapse_periods(column: EvidenceColumn, option_name: str) -> EvidenceColumn:
    """Return the one value of each node. Raises InputError if a node's non-empty cells differ between periods."""
    graph, nodes = column.graph, column.graph.period_node_indices
    assert nodes is not None
    values = np.full(graph.n_nodes, np.nan)
    np.fmax.at(values, nodes, column.values)
    if (differs := column.values < values[nodes]).any():
        raise InputError(
            f"{format_option(option_name)} needs one value for each node, but in {column.label}, node "
            f"{graph.ids_of([nodes[differs.argmax()]])[0]!r} has a different one for each {graph.roles.period!r}. "
            f"Use {format_option('history')} to compare the latest period with the earlier ones, "
            f"{format_option('counts')} to total them, or a node table with one row for each node."
        )
    return replace(column, values=values, by_period=False)


def _convert_to_floats(argument: Any, option_name: str) -> np.ndarray:
    """Return a float64 copy of `argument`, with NaN for None and for masked entries."""
    try:
        return np.ma.array(argument, np.float64, copy=True).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{format_option(option_name)} takes a column's name or an array of numbers: {error}."
        ) from error


def _resolve_column_name(graph: Graph, option_name: str, name: str, level: Level) -> str:
    """Return `name` as the table of `level` spells it. Raises InputError if it is a column of the other table."""
    column_names = get_column_names(graph, level)
    if (resolved_name := find_column(name, column_names)) is not None:
        return resolved_name
    other_level: Level = "edge" if level == "node" else "node"
    if find_column(name, get_column_names(graph, other_level)):
        other_option = f"edge_{option_name}" if level == "node" else option_name.removeprefix("edge_")
        hint = f" Use {format_option(other_option)} instead." if option_name.endswith("values") else ""
        raise InputError(
            f"{name!r} is a column of the {other_level} table, and {format_option(option_name)} needs "
            f"{'a node' if level == 'node' else 'an edge'} column.{hint}"
        )
    if level == "node" and not column_names and not graph.excluded_node_columns.output_only.width:
        raise InputError(
            f"There is no node column {name!r}, nor any other. Give a node table with {format_option('nodes')}."
        )
    return name


def _read_array(graph: Graph, option_name: str, argument: Any, level: Level) -> np.ndarray:
    values = (
        read_node_array(graph, argument, option_name) if level == "node" else _convert_to_floats(argument, option_name)
    )
    expected_length = graph.n_nodes if level == "node" else graph.n_edges
    if values.shape not in ((expected_length,), (expected_length, 1)):
        raise InputError(
            f"{format_option(option_name)} needs one number for each of the {expected_length:,} {level}s, but has "
            f"shape {values.shape}."
        )
    return values.ravel()
