"""The immutable graph that every other package reads.

Nodes have the indices 0..n-1, in node order. Edge ``i`` is data row ``i`` of the edge table, as written, unless
`Graph.input_rows` says otherwise: parallel edges and self-loops are kept, and each query decides whether direction
matters.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import InputError, make_unknown_name_error, quote_value, require_unforked_process
from oddgraph._core.geography import Geography, NodeRecords

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class ColumnRoles:
    """The name of the user's column for each role, or None if no column has it."""

    source: str = "source"
    target: str = "target"
    time: str | None = None
    amount: str | None = None
    currency: str | None = None
    edge_type: str | None = None
    node_type: str | None = None
    name: str | None = None
    period: str | None = None
    edge_id: str | None = None
    port: str | None = None  # the destination port of a connection


@dataclass(frozen=True, eq=False)
class LinkGroup:
    """Nodes that are related because they share a value, such as a device or an address."""

    column: str
    value: str
    nodes: np.ndarray  # int32 node indices, at least two


@dataclass(frozen=True, eq=False)
class ExcludedColumns:
    """Columns of one of the user's tables that no detector may read."""

    # For output only: labels, ignored columns, the parts of an ID, and amounts before they were converted.
    output_only: pl.DataFrame = field(default_factory=pl.DataFrame)
    # The columns of `output_only` that only look like labels. They can be evidence if the user names them.
    suspected_labels: tuple[str, ...] = ()
    column_order: tuple[str, ...] = ()  # the names of all the table's columns, in input order
    ignored: tuple[str, ...] = ()  # the columns of `output_only` that the option `ignore` named
    derived: tuple[str, ...] = ()  # columns that the input lacks and output omits, such as a statement's payer


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network with the user's own IDs and columns. Build one with `read_graph` or a ``from_*`` method.

    Table columns are typed: Float64 or Int64, Boolean, Datetime (UTC, no zone), and String or Categorical, with null
    for an empty cell. Labels and ignored columns are in neither table, so no detector can read them.
    """

    ids: pl.Series  # String, or Int64 where the IDs came as integers
    source: np.ndarray  # (n_edges,) int32 node indices
    target: np.ndarray  # likewise
    node_table: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each node, or no columns
    edge_table: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row for each edge, or no columns
    attributes: np.ndarray | sp.csr_array | None = None  # a matrix of unnamed node attributes
    roles: ColumnRoles = ColumnRoles()
    labels: np.ndarray | None = None  # for metrics only: 1 anomalous, 0 ordinary, -1 unknown
    notes: tuple[str, ...] = ()  # what was read, assumed and left out
    files: tuple[Path, ...] = ()  # the inputs, which no output may replace
    # Where the user's node table has a row for each node and period: all its rows, and the node index of each.
    # `node_table` then holds each node's latest row.
    period_table: pl.DataFrame = field(default_factory=pl.DataFrame)
    period_node_indices: np.ndarray | None = None
    excluded_node_columns: ExcludedColumns = ExcludedColumns()
    excluded_edge_columns: ExcludedColumns = ExcludedColumns()
    undirected: bool = False  # whether the input declared that the order of source and target has no meaning
    node_objects: tuple[Hashable, ...] | None = None  # NetworkX nodes such as tuples, of which `ids` is the text
    # The IANA zone that the user or the data frame named. Every Datetime column then holds UTC, to be shown in it.
    timezone: str | None = None
    # Without `timezone`: (n_edges,) int32 seconds east of UTC, if the time column was written with offsets or zones.
    utc_offsets: np.ndarray | None = None
    offset_columns: tuple[str, ...] = ()  # further edge columns written with offsets; shown at `utc_offsets` too
    encoding: str | None = None  # the option of `read_graph`, which also applies to files of excluded IDs
    # (n_nodes,) bool masks, or None unless the edges came from statements. An external node has no statement, so only
    # its rows with the other nodes are visible. An outside node, which is also external, is the missing counterparty
    # of one account's cash, fees and interest.
    is_external: np.ndarray | None = None
    is_outside: np.ndarray | None = None
    link_groups: tuple[LinkGroup, ...] = ()  # from the option `link_on`. They are not edges
    # (n_edges,) int64: each edge's data row in the input, or None if that is its index. It is -1 for the edges that
    # `query.links` adds for link groups.
    input_rows: np.ndarray | None = None
    geography: Geography | None = None  # the nodes' coordinates and shapes
    records: NodeRecords | None = None  # a list of cases, or a node table with a row for each stratum

    # `oddgraph.io` imports this module, so the three constructors below resolve their readers by name when called.
    @staticmethod
    def from_scipy(adjacency: Any, attributes: Any = None, *, labels: Any = None) -> Graph:
        """A graph with an edge for each non-zero entry of a square matrix, and nodes 0..n-1.

        Entries other than 1 become the edge column ``weight``. ``attributes`` is a matrix or a data frame with a row
        for each node, and ``labels`` marks anomalous nodes with 1.
        """
        return resolve_name("oddgraph.io:from_scipy")(adjacency, attributes, labels)

    @staticmethod
    def from_networkx(graph: nx.Graph, **options: Any) -> Graph:
        """A graph with the nodes, edges and attributes of a NetworkX graph. The options are `read_graph`'s."""
        return resolve_name("oddgraph.io:from_networkx")(graph, **options)

    @staticmethod
    def from_pyg(data: Any, *, label: str | None = None, positive: Any = None) -> Graph:
        """A graph from a PyTorch Geometric ``Data``, ``HeteroData`` or ``TemporalData``.

        ``y`` is never an attribute, but may be the ``label``. If that has more than two values, ``positive`` is the
        anomalous one, or a list of them.
        """
        return resolve_name("oddgraph.io:from_pyg")(data, label, positive)

    def to_networkx(self, nodes: Iterable[int] | None = None, rows: Iterable[int] | None = None) -> nx.MultiDiGraph:
        """Return the graph, or the node indices `nodes` and edge indices `rows`, with the columns as attributes.

        An edge's key is its index. Without `rows`, every edge between the selected nodes is included.
        """
        import networkx as nx

        node_indices = np.arange(self.n_nodes) if nodes is None else np.fromiter(nodes, np.int64)
        if rows is None:
            rows = np.flatnonzero(np.isin(self.source, node_indices) & np.isin(self.target, node_indices))
        edges = np.fromiter(rows, np.int64)
        network = nx.MultiDiGraph()
        network.add_nodes_from(
            zip(self.ids_of(node_indices), self._get_records(self.node_table, node_indices), strict=True)
        )
        endpoints = self.ids_of(self.source[edges]), self.ids_of(self.target[edges])
        network.add_edges_from(zip(*endpoints, edges.tolist(), self._get_records(self.edge_table, edges), strict=True))
        return network

    @property
    def n_nodes(self) -> int:
        return len(self.ids)

    @property
    def n_edges(self) -> int:
        return len(self.source)

    @cached_property
    def node_ids(self) -> np.ndarray:
        """The IDs as the user wrote them, in node order."""
        return self.ids.to_numpy() if self.node_objects is None else np.fromiter(self.node_objects, object)

    @cached_property
    def id_text(self) -> pl.Series:
        return self.ids.cast(pl.String)

    def ids_of(self, nodes: Iterable[int]) -> list[Hashable]:
        """Return the IDs of the node indices `nodes`."""
        if self.node_objects is not None:
            return [self.node_objects[node] for node in nodes]
        return self.ids.gather(np.fromiter(nodes, np.int64)).to_list()

    def get_names(self, nodes: Iterable[int]) -> list[str | None] | None:
        """Return the display names of the node indices `nodes`, or None if the graph has no name column."""
        if self.roles.name is None:
            return None
        return self.node_table[self.roles.name].gather(np.fromiter(nodes, np.int64)).cast(pl.String).to_list()

    def locate(self, ids: Iterable[Hashable]) -> np.ndarray:
        """Return the node index of each of `ids`, or -1 if the graph has no such node.

        An ID is looked up as written, then stripped and without a ".0" suffix, then in the Unicode forms NFC and NFD.
        """
        require_unforked_process()
        ids = list(ids)
        verbatim = pl.Series([str(node_id) for node_id in ids], dtype=pl.String)
        stripped = verbatim.str.strip_chars()
        integral = stripped.str.replace(r"^(-?[0-9]+)\.0$", "${1}")
        spellings = pl.concat([verbatim, integral, stripped.str.normalize("NFC"), stripped.str.normalize("NFD")])
        matched = self.id_text.is_in(spellings.implode()).arg_true()
        lookups = spellings.replace_strict(self.id_text.gather(matched), matched, default=-1, return_dtype=pl.Int64)
        candidates = lookups.to_numpy().reshape(4, len(ids))
        indices = candidates[(candidates >= 0).argmax(axis=0), np.arange(len(ids))]
        if self.node_objects is not None:
            index_by_object = {node_object: index for index, node_object in enumerate(self.node_objects)}
            indices[:] = [index_by_object.get(node_id, index) for node_id, index in zip(ids, indices, strict=True)]
        return indices

    @cached_property
    def adjacency(self) -> sp.csr_array:
        """The simple graph: symmetric, binary (float32), free of self-loops, with sorted int32 indices."""
        is_not_loop = self.source != self.target
        endpoints = self.source[is_not_loop], self.target[is_not_loop]
        directed = sp.csr_array((np.ones(len(endpoints[0]), bool), endpoints), shape=(self.n_nodes, self.n_nodes))
        return (directed + directed.T).astype(np.float32)

    @property
    def degree(self) -> np.ndarray:
        """Each node's number of distinct neighbours, in either direction."""
        return np.diff(self.adjacency.indptr)

    @property
    def has_datetimes(self) -> bool:
        """Whether `times` are seconds since 1970, rather than numbers in the column's own units."""
        return self.roles.time is not None and self.edge_table[self.roles.time].dtype == pl.Datetime

    @cached_property
    def times(self) -> np.ndarray | None:
        """Each edge's time as float64, NaN where it is missing.

        Dates without a time of day are local, so that a day has 24 hours also across a clock change.
        """
        if self.roles.time is None:
            return None
        column = self.edge_table[self.roles.time]
        if self.timezone is not None and self.has_datetimes:
            local = self.to_local_time(column)
            column = local if (local == local.dt.truncate("1d")).all() else column
        return _convert_to_floats(column)

    @cached_property
    def local_times(self) -> np.ndarray | None:
        """As `times`, on the user's wall clock. Use it for the time of day and the calendar, never for durations."""
        if self.roles.time is None or (self.timezone is None and self.utc_offsets is None):
            return self.times
        return _convert_to_floats(self.to_local_time(self.edge_table[self.roles.time]))

    def to_local_time(self, column: pl.Series, edges: np.ndarray | slice = slice(None)) -> pl.Series:
        """Return a Datetime `column` as wall-clock times without a zone, and any other column unchanged.

        If `column` holds only some rows of the edge table, `edges` gives their indices.
        """
        if column.dtype == pl.Datetime and self.timezone is not None:
            return column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone).dt.replace_time_zone(None)
        if column.dtype == pl.Datetime and self.utc_offsets is not None and self.is_converted_to_utc(column.name):
            offsets = pl.Series(self.utc_offsets[edges].astype(np.int64) * 10**6).cast(pl.Duration("us"))
            return column + offsets if len(offsets) == len(column) else column  # a node column may have the same name
        return column

    def is_converted_to_utc(self, name: str | None) -> bool:
        """Return whether the Datetime edge column `name` holds UTC in place of the user's wall-clock times."""
        has_offsets = self.utc_offsets is not None and name in (self.roles.time, *self.offset_columns)
        return self.timezone is not None or has_offsets

    def _attach_zone(self, column: pl.Series) -> pl.Series:
        """Return a `column` that was converted to UTC with the zone `timezone`, or else UTC, and others unchanged."""
        if column.dtype != pl.Datetime or not self.is_converted_to_utc(column.name):
            return column
        return column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.timezone or "UTC")

    def _get_records(self, table: pl.DataFrame, indices: np.ndarray) -> list[dict[str, Any]]:
        """Return the rows `indices` of `table` as dictionaries, without their null values."""
        selected = pl.DataFrame([self._attach_zone(column.gather(indices)) for column in table])
        rows = selected.iter_rows(named=True) if table.width else ({} for _ in indices)
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    @cached_property
    def amounts(self) -> np.ndarray | None:
        """Each edge's amount as float64, NaN where it is missing. Compare them only within one of `currencies`."""
        return None if self.roles.amount is None else _convert_to_floats(self.edge_table[self.roles.amount])

    @cached_property
    def currencies(self) -> np.ndarray | None:
        """An int32 code for each edge's currency, or None where all `amounts` are in the same one."""
        if self.roles.currency is None:
            return None
        codes = _encode_categories(self.edge_table[self.roles.currency])
        return codes if codes.any() else None

    @cached_property
    def node_types(self) -> np.ndarray | None:
        """An int32 code for each node's type, in the order of the types' names."""
        return None if self.roles.node_type is None else _encode_categories(self.node_table[self.roles.node_type])

    def get_node_values(self, column: str) -> np.ndarray:
        """Return a numeric node column as float64, NaN where a cell is empty."""
        return _get_numeric_column(self.node_table, self.excluded_node_columns, column, "node")

    def get_edge_values(self, column: str) -> np.ndarray:
        """Return a numeric edge column as float64, NaN where a cell is empty."""
        return _get_numeric_column(self.edge_table, self.excluded_edge_columns, column, "edge")

    def get_period_values(self, column: str) -> np.ndarray:
        """Return a numeric column of `period_table` as float64, NaN where a cell is empty."""
        return _get_numeric_column(self.period_table, ExcludedColumns(), column, "node")

    def edges_frame(self, rows: Iterable[int]) -> pl.DataFrame:
        """Return the edges with the indices `rows`, with all of the user's own columns in their order.

        Times that were converted to UTC carry their zone: `timezone`, or else UTC.
        """
        require_unforked_process()
        edges = np.fromiter(rows, np.int64)
        endpoints = {self.roles.source: self.source[edges], self.roles.target: self.target[edges]}
        columns = {name: self.ids.gather(nodes).alias(name) for name, nodes in endpoints.items()}
        columns |= {
            column.name: column.gather(edges) for column in (*self.edge_table, *self.excluded_edge_columns.output_only)
        }
        for name in (*self.edge_table.columns, *self.excluded_edge_columns.suspected_labels):
            columns[name] = self._attach_zone(columns[name])
        excluded = self.excluded_edge_columns
        names = dict.fromkeys((*excluded.column_order, *columns))
        return pl.DataFrame([columns[name] for name in names if name in columns and name not in excluded.derived])

    def get_input_rows(self, edges: np.ndarray) -> pl.Series:
        """Return the data row of the input, counted from 0, of each of `edges`. It is null for a link."""
        return pl.Series("row", edges if self.input_rows is None else self.input_rows[edges]).replace(-1, None)

    def __repr__(self) -> str:
        return f"Graph({self.n_nodes:,} nodes, {self.n_edges:,} edges)"


def require_graph(graph: Any, caller: str) -> None:
    """Raise InputError, naming the function `caller`, unless `graph` is a `Graph` and the process can use it."""
    require_unforked_process()
    if not isinstance(graph, Graph):
        raise InputError(
            f"{caller} needs a Graph, not a {type(graph).__name__}. Make one with read_graph or Graph.from_*."
        )


def find_isolated_nodes(source: np.ndarray, target: np.ndarray, node_count: int) -> np.ndarray:
    """Return a (node count,) bool mask of the nodes without any edge. A self-loop counts as an edge."""
    is_isolated = np.ones(node_count, bool)
    is_isolated[source] = is_isolated[target] = False
    return is_isolated


def pad_with_nulls(frame: pl.DataFrame, height: int) -> pl.DataFrame:
    """Return `frame` with null rows appended up to `height`. A frame without columns is unchanged."""
    missing_count = height - frame.height
    return pl.concat([frame, frame.clear(missing_count)], rechunk=True) if frame.width and missing_count else frame


def convert_local_to_utc(times: pl.Series, timezone: str) -> pl.Series:
    """Convert naive `times` in `timezone` to naive UTC. A time that is skipped or repeated gets the earlier offset."""

    def convert_column(column: pl.Series) -> pl.Series:
        zoned = column.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    converted = convert_column(times)
    if converted.null_count() == times.null_count():
        return converted
    return converted.fill_null(convert_column(times.dt.offset_by("-1d")).dt.offset_by("1d"))


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Return `name` if it is one of `columns`, or else its only case-insensitive match, or else None."""
    columns = list(columns)
    case_insensitive_matches = [column for column in columns if column.lower() == str(name).strip().lower()]
    return name if name in columns else case_insensitive_matches[0] if len(case_insensitive_matches) == 1 else None


def _convert_to_floats(column: pl.Series) -> np.ndarray:
    """Return `column` as float64, with datetimes as seconds since 1970."""
    if column.dtype == pl.Datetime:
        return column.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6
    return column.cast(pl.Float64).to_numpy()


def _encode_categories(column: pl.Series) -> np.ndarray:
    """Return each value's int32 rank among the distinct values as text, with null as the empty string."""
    return (column.cast(pl.String).fill_null("").rank("dense") - 1).cast(pl.Int32).to_numpy()


def _get_numeric_column(table: pl.DataFrame, excluded: ExcludedColumns, name: str, table_name: str) -> np.ndarray:
    available_names = (*table.columns, *excluded.suspected_labels)
    column_name = find_column(name, available_names)
    if column_name is None and find_column(name, excluded.output_only.columns):
        raise InputError(
            f"The {table_name} column {name!r} is a label, an ID or ignored, so it cannot be evidence too."
        )
    if column_name is None:
        raise make_unknown_name_error(f"{table_name} column", name, available_names)
    column = table[column_name] if column_name in table.columns else excluded.output_only[column_name]
    if column.dtype not in (pl.String, pl.Categorical):
        return _convert_to_floats(column)
    numbers = column.cast(pl.String).cast(pl.Float64, strict=False)
    if (invalid_rows := (numbers.is_null() & column.is_not_null()).arg_true()).len():
        raise InputError(
            f"The {table_name} column {column_name!r} holds text where numbers are needed: "
            f"{quote_value(column[invalid_rows[0]])} in row {invalid_rows[0]} (counting from 0). Correct it, or name "
            "another column."
        )
    return numbers.to_numpy()
