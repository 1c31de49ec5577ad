"""Completes the graph of a statement: adds the outside nodes, marks the external ones, and merges mirrored rows."""

from collections import deque
from dataclasses import replace

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_DAY, format_count
from oddgraph.graph import Graph, find_isolated_nodes, pad_with_nulls
from oddgraph.io.statements.rows import Statement

_MAX_SETTLEMENT_SECONDS = 5 * SECONDS_PER_DAY  # between the two bookings of a transfer, as over a long weekend


def complete_statement_graph(graph: Graph, statement: Statement) -> Graph:
    """Return the transfers of `graph`, which has an edge for each row of `statement`, with notes that count them."""
    accounts = np.where(statement.is_inflow, graph.target, graph.source)
    is_external = ~find_isolated_nodes(graph.source, graph.target, graph.n_nodes)
    is_external[accounts] = False
    is_internal = statement.has_counterparty & ~is_external[graph.source] & ~is_external[graph.target]
    mirrored_rows = find_mirrored_rows(graph, np.flatnonzero(is_internal), statement.is_inflow)
    mirrored_count, outside_count = len(mirrored_rows), int((~statement.has_counterparty).sum())
    graph = _add_outside_nodes(replace(graph, is_external=is_external), statement, accounts)
    counted_notes = [
        (mirrored_count, "row", "repeated the payer's row in the payee's statement. Each such transfer counts once."),
        (int(is_internal.sum()) - 2 * mirrored_count, "row", "between two listed accounts had no second booking."),
        (outside_count, "row", "had no counterparty. Each account has an outside node of its own for them."),
        (int(is_external.sum()), "account", "had no statement. Such external accounts are compared with each other."),
    ]
    notes = [f"{format_count(count, noun)} {text}" for count, noun, text in counted_notes if count]
    graph = replace(
        graph,
        excluded_edge_columns=replace(graph.excluded_edge_columns, derived=statement.derived_names),
        notes=(*graph.notes, *notes),
    )
    return _select_edges(graph, np.delete(np.arange(graph.n_edges), mirrored_rows)) if mirrored_count else graph


def find_mirrored_rows(graph: Graph, edges: np.ndarray, is_inflow: np.ndarray) -> np.ndarray:
    """Return the inflows among `edges` that repeat one of its outflows. Each outflow is paired at most once.

    Rows with the same endpoints are paired by edge ID, then by amount and time, then by amount and a similar time.
    """
    zeros = np.zeros(graph.n_edges)
    values = {"amount": graph.amounts, "currency": graph.currencies, "time": graph.times}
    rows = pl.DataFrame(
        {"edge": edges, "source": graph.source[edges], "target": graph.target[edges], "is_inflow": is_inflow[edges]}
        | {name: (zeros if array is None else array)[edges] for name, array in values.items()}
    )
    amount_keys = ["source", "target", "amount", "currency"]
    key_sets = [[*amount_keys, "time"]]
    if graph.roles.edge_id is not None:
        rows = rows.with_columns(id=graph.edge_table[graph.roles.edge_id].gather(edges))
        rows = rows.with_columns(transfer_id=_find_transfer_ids(graph).gather(edges))
        key_sets[:0] = [[*amount_keys, "id"], ["source", "target", "transfer_id"]]
    mirrored = []
    for keys in key_sets:
        is_paired = _find_paired_rows(rows, keys)
        mirrored.append(rows.filter(is_paired, "is_inflow")["edge"].to_numpy())
        rows = rows.filter(~is_paired)
    if graph.has_datetimes:
        rows = rows.filter(pl.col("time").is_not_nan(), pl.col("is_inflow").n_unique().over(amount_keys) == 2)
        rows = rows.sort(*amount_keys, "time").with_columns(group=pl.struct(amount_keys).rle_id())
        mirrored.append(_pair_delayed_rows(rows))
    return np.concatenate(mirrored)


def _find_transfer_ids(graph: Graph) -> pl.Series:
    """Return the edge IDs, with null for one that does not identify a transfer, such as a statement's line number.

    The rows of one transfer have the same endpoints and similar times. A fee or a conversion may change the amount.
    """
    times = graph.times if graph.has_datetimes else np.zeros(graph.n_edges)
    ids = graph.edge_table[str(graph.roles.edge_id)]
    rows = pl.DataFrame({"id": ids, "source": graph.source, "target": graph.target, "time": times})
    spans = pl.exclude("id").max() - pl.exclude("id").min()
    spans_by_id = rows.group_by("id").agg(spans).filter(pl.col("time") <= _MAX_SETTLEMENT_SECONDS, source=0, target=0)
    return ids.set(~ids.is_in(spans_by_id["id"].implode()).fill_null(False), None)


def _find_paired_rows(rows: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Return whether each of `rows` has an opposite one with equal `keys`, the last of which must not be null."""
    is_inflow = pl.col("is_inflow")
    inflow_count = is_inflow.sum().over(keys)
    pair_count = pl.min_horizontal(inflow_count, pl.len().over(keys) - inflow_count)
    rank = pl.when(is_inflow).then(is_inflow.cum_sum().over(keys)).otherwise((~is_inflow).cum_sum().over(keys))
    return rows.select((rank <= pair_count) & pl.col(keys[-1]).is_not_null()).to_series()


def _pair_delayed_rows(rows: pl.DataFrame) -> np.ndarray:
    """Pair opposite `rows` of a group first in, first out, and return the inflows. Needs group and time order."""
    mirrored = []
    pending: deque[tuple[int, float, bool, int]] = deque()  # unpaired rows, all of one direction
    for group, time, is_inflow, edge in rows.select("group", "time", "is_inflow", "edge").iter_rows():
        while pending and (pending[0][0] != group or time - pending[0][1] > _MAX_SETTLEMENT_SECONDS):
            pending.popleft()
        if pending and pending[0][2] != is_inflow:
            earlier_edge = pending.popleft()[3]
            mirrored.append(edge if is_inflow else earlier_edge)
        else:
            pending.append((group, time, is_inflow, edge))
    return np.array(mirrored, np.int64)


def _add_outside_nodes(graph: Graph, statement: Statement, accounts: np.ndarray) -> Graph:
    """Append a node for each of `accounts` that has rows without a counterparty, and connect those rows to it."""
    rows = np.flatnonzero(~statement.has_counterparty)
    owners, owner_indices = np.unique(accounts[rows], return_inverse=True)
    outside_ids = "(outside " + graph.id_text.gather(owners) + ")"
    while outside_ids.is_in(graph.id_text.implode()).any():
        outside_ids = "(" + outside_ids + ")"
    counterparties = np.where(statement.is_inflow, graph.source, graph.target)
    counterparties[rows] = graph.n_nodes + owner_indices
    node_count, excluded = graph.n_nodes + len(owners), graph.excluded_node_columns
    is_outside = np.arange(node_count) >= graph.n_nodes
    return replace(
        graph,
        ids=pl.concat([graph.id_text, outside_ids], rechunk=True) if len(owners) else graph.ids,
        source=np.where(statement.is_inflow, counterparties, accounts),
        target=np.where(statement.is_inflow, accounts, counterparties),
        node_table=pad_with_nulls(graph.node_table, node_count),
        excluded_node_columns=replace(excluded, output_only=pad_with_nulls(excluded.output_only, node_count)),
        labels=None if graph.labels is None else np.pad(graph.labels, (0, len(owners)), constant_values=-1),
        is_external=np.pad(np.asarray(graph.is_external), (0, len(owners))) | is_outside,
        is_outside=is_outside,
    )


def _select_edges(graph: Graph, edges: np.ndarray) -> Graph:
    excluded = graph.excluded_edge_columns
    return replace(
        graph,
        source=graph.source[edges],
        target=graph.target[edges],
        edge_table=graph.edge_table[edges] if graph.edge_table.width else graph.edge_table,
        excluded_edge_columns=replace(excluded, output_only=excluded.output_only[edges]),
        utc_offsets=None if graph.utc_offsets is None else graph.utc_offsets[edges],
        input_rows=edges if graph.input_rows is None else graph.input_rows[edges],
    )
