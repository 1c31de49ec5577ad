"""Relates the nodes that share a value of a `link_on` column, such as a device, an address or an owner."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core import format_count, format_names
from oddgraph.graph import Graph, LinkGroup
from oddgraph.io.base import make_unique_names
from oddgraph.io.parsing import aliases
from oddgraph.io.schema.dtypes import cast_to_text
from oddgraph.io.schema.resolver import ColumnResolver
from oddgraph.io.schema.roles import find_requested_columns
from oddgraph.io.statements.columns import describes_counterparty
from oddgraph.io.statements.rows import Statement

MAX_GROUP_SIZE = 50  # nodes; a more common value is a default, a proxy or a branch's address
_MAX_MAJORITY_SIZE = 10  # the same limit, for a value that most nodes with a value have
_PLACEHOLDER_PATTERN = r"^(?:[0.: -]*|\?|na|none|unknown|missing|undefined|not available|127\.0\.0\.1)$"

LinkColumn = tuple[pl.Series, np.ndarray]  # values, and the index of the node that each describes


def find_link_columns(
    resolvers: list[ColumnResolver], indices: list[np.ndarray], statement: Statement | None
) -> list[LinkColumn]:
    """Return the `link_on` columns. `indices` are those of the sources, the targets and the rows of any node table.

    The node table takes precedence. Edge columns such as ``sender_phone`` and ``receiver_phone`` become one, ``phone``.
    """
    (edge_table, *node_tables), options = (resolver.table for resolver in resolvers), resolvers[0].column_options
    columns = [
        (table.columns[name].alias(name), indices[2])
        for table in node_tables
        for name in find_requested_columns("link_on", options, table, edge_table)
    ]
    names_by_stem: dict[str, list[str]] = {}
    for name in find_requested_columns("link_on", options, edge_table, *node_tables):
        if not any(name in table.columns for table in node_tables):
            names_by_stem.setdefault(aliases.split_side(name)[1], []).append(name)
    for stem, names in names_by_stem.items():
        values = pl.concat(cast_to_text(edge_table.columns[name]) for name in names)
        nodes = np.concatenate([_find_described_nodes(name, indices, statement) for name in names])
        columns.append((values.alias(stem if len(names) > 1 else names[0]), nodes))
    return columns


def _find_described_nodes(name: str, indices: list[np.ndarray], statement: Statement | None) -> np.ndarray:
    """Return the endpoint of each edge that the column `name` describes. The default is the source or the account."""
    side = aliases.split_side(name)[0]
    if statement is None or side is not None:
        return indices[side or aliases.SOURCE]
    return np.where(
        statement.is_inflow ^ describes_counterparty(name), indices[aliases.TARGET], indices[aliases.SOURCE]
    )


def attach_links(graph: Graph, columns: Iterable[LinkColumn]) -> Graph:
    """Return `graph` with the link groups of `columns`, and with node columns that count each node's links."""
    for column, node_indices in columns:
        groups, common_values = find_link_groups(column, node_indices)
        membership = _build_membership_matrix(groups, graph.n_nodes)
        is_linked = membership @ membership.T
        is_linked.setdiag(False)
        counts = {
            f"number of nodes sharing its {column.name}": is_linked.sum(axis=1),
            f"number of partners sharing its {column.name}": is_linked.multiply(graph.adjacency).sum(axis=1),
        }
        names = make_unique_names([*graph.node_table.columns, *counts])[-len(counts) :]
        count_columns = [
            pl.Series(name, values, pl.Float64) for name, values in zip(names, counts.values(), strict=True)
        ]
        linked_count = int(np.count_nonzero(np.diff(membership.indptr)))
        note = f"{column.name} links {format_count(linked_count, 'node')} in {format_count(len(groups), 'group')}."
        if common_values:
            note += f" Too many share these values, which link nobody: {format_names(common_values, 4)}."
        graph = replace(
            graph,
            node_table=pl.DataFrame([*graph.node_table, *count_columns]),
            link_groups=(*graph.link_groups, *groups),
            notes=(*graph.notes, note),
        )
    return graph


def find_link_groups(column: pl.Series, node_indices: np.ndarray) -> tuple[list[LinkGroup], list[str]]:
    """Return the groups of nodes with one value, apart from case and spacing, and the values that are too common."""
    rows = pl.DataFrame({"node": node_indices, "value": cast_to_text(column)}).drop_nulls()
    rows = rows.with_columns(key=pl.col("value").str.to_lowercase().str.replace_all(r"\s+", " "))
    rows = rows.filter(~pl.col("key").str.contains(_PLACEHOLDER_PATTERN))
    groups = rows.group_by("key").agg(pl.first("value"), pl.col("node").unique().sort())
    size = pl.col("node").list.len()
    groups = groups.filter(size > 1).sort("key")
    is_common = (size > MAX_GROUP_SIZE) | (size > max(_MAX_MAJORITY_SIZE, rows["node"].n_unique() / 2))
    link_groups = [
        LinkGroup(column.name, value, np.array(nodes, np.int32))
        for _, value, nodes in groups.filter(~is_common).iter_rows()
    ]
    return link_groups, groups.filter(is_common)["value"].to_list()


def _build_membership_matrix(groups: list[LinkGroup], node_count: int) -> sp.csr_array:
    """Return the (node count, group count) Boolean matrix of the nodes of `groups`."""
    nodes = np.concatenate([np.empty(0, np.int32), *(group.nodes for group in groups)])
    offsets = np.cumsum([0, *(len(group.nodes) for group in groups)])
    return sp.csc_array((np.ones(len(nodes), bool), nodes, offsets), shape=(node_count, len(groups))).tocsr()
