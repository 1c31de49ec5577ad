"""`trace`: where an account's money went, or where it came from."""

from collections.abc import Hashable, Iterable
from datetime import date
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option
from oddgraph.api.arguments import resolve_exclusions
from oddgraph.graph import Graph, require_graph
from oddgraph.options.search import FilterOptions
from oddgraph.options.trace import TraceOptions
from oddgraph.results.trace import Trace
from oddgraph.tracing.index import TransferIndex, get_transfer_index
from oddgraph.tracing.notes import generate_notes, generate_unfunded_notes
from oddgraph.tracing.propagation import NO_HOP_LIMIT, SINK, SOURCE, Parameters, propagate_funds
from oddgraph.tracing.selection import locate_accounts, locate_transfers, resolve_period

Accounts = Hashable | Iterable[Hashable] | PathLike[str] | None

_SOURCES_OPTION = "--from / sources="
_AMOUNT_FIELDS = ("traced_in", "traced_out", "injected", "unfunded", "below_min_amount", "beyond_max_hops")


def trace(
    graph: Graph,
    sources: Accounts = None,
    *,
    from_transfers: Hashable | Iterable[Hashable] | None = None,
    from_rows: int | Iterable[int] | None = None,
    direction: str = TraceOptions.direction,
    policy: str = TraceOptions.policy,
    start_time: str | date | float | None = None,
    end_time: str | date | float | None = None,
    max_hops: int | None = None,
    min_amount: float = TraceOptions.min_amount,
    trace_unfunded: bool = False,
    stop_at: Accounts = None,
) -> Trace:
    """Follow money through `graph` in time order, and account for all of it. docs/trace.md defines the policies.

    Args:
        graph: Transfers with a time and an amount. The first trace in each direction indexes them.
        sources: IDs, or a file of them. Their outflows, or inflows in a backward trace, are traced in full.
        from_transfers, from_rows: Single transfers to trace in full, by edge ID or by 0-based data row.
        direction: "forward" for where the money went, or "backward" for where it came from.
        policy: "proportional" or "fifo": which of an account's pooled funds a transfer carries.
        start_time, end_time: The earliest and the latest transfer to follow, inclusive, in either direction.
        max_hops: Accounts this many hops from the sources pass nothing on.
        min_amount: A transfer that carries less traced money, in its own currency, is not followed.
        trace_unfunded: Whether to add to the trace what a reached account pays beyond its balance.
        stop_at: IDs, or a file of them, at which the trace ends.
    """
    options = TraceOptions.from_arguments(locals())
    _validate_graph(graph)
    notes: list[str] = []
    source_nodes, seed_edges = _resolve_sources(graph, sources, notes), locate_transfers(graph, options)
    if not len(source_nodes) and not len(seed_edges):
        raise InputError(
            f"Name what to trace: accounts with {_SOURCES_OPTION}, or transfers with "
            f"{format_option('from_transfers')} or {format_option('from_rows')}."
        )
    stop_nodes, period = _resolve_stop_nodes(graph, stop_at, notes), resolve_period(graph, options)
    index = get_transfer_index(graph, direction == "backward")
    start_row, stop_row = index.find_row_range(*period)
    seed_rows = np.array([_find_seed_row(graph, index, edge, start_row, stop_row) for edge in seed_edges], np.int64)
    node_roles = np.zeros(graph.n_nodes, np.uint8)
    for sinks in (graph.is_external, graph.is_outside, stop_nodes):
        if sinks is not None:
            node_roles[sinks] = SINK
    node_roles[source_nodes] = SOURCE
    hop_limit = int(min(max_hops or NO_HOP_LIMIT, NO_HOP_LIMIT))
    parameters = Parameters(
        start_row, stop_row, policy == "fifo", hop_limit, float(min_amount or 0), bool(trace_unfunded)
    )
    propagation = propagate_funds(index, node_roles, seed_rows, parameters)
    accounts = _build_account_table(index, propagation.accounts)
    notes += generate_notes(graph, index, propagation, np.concatenate([source_nodes, accounts["node_index"]]))
    if trace_unfunded:
        accounts = accounts.with_columns(pl.col("injected") + pl.col("unfunded"))
    else:
        notes += generate_unfunded_notes(index, accounts)
    if graph.is_external is not None and graph.is_external[source_nodes].any():
        notes.append("A source has no statement, so only its transfers with accounts that have one are traced.")
    return Trace(
        graph=graph,
        options=options,
        source_nodes=source_nodes,
        source_edges=seed_edges,
        stop_nodes=stop_nodes,
        accounts=accounts,
        edge_rows=index.edge[propagation.rows],
        traced_amounts=propagation.traced_amounts,
        currency_names=index.currency_names,
        notes=tuple(notes),
    )


def _validate_graph(graph: Graph) -> None:
    require_graph(graph, "trace")
    if missing_roles := [role for role in ("time", "amount") if getattr(graph.roles, role) is None]:
        raise InputError(
            f"trace needs each transfer's {' and '.join(missing_roles)}, and no such column was recognised. "
            f"Name the column with {' and '.join(map(format_option, missing_roles))}."
        )
    if graph.undirected:
        raise InputError("trace needs the direction of each transfer, and the graph is undirected.")


def _read_ids(graph: Graph, value: Any) -> list[Any]:
    """Return the IDs in `value`: one, several, or files of them."""
    if hasattr(value, "columns"):
        raise InputError("sources= and stop_at= take IDs or a file of them, not a table. Give its column of IDs.")
    return resolve_exclusions(graph, FilterOptions(exclude=value)).exclude or []


def _resolve_sources(graph: Graph, sources: Accounts, notes: list[str]) -> np.ndarray:
    nodes, unknown_ids = locate_accounts(graph, _read_ids(graph, sources), notes)
    if unknown_ids:
        raise InputError(
            f"{_SOURCES_OPTION} names {format_count(len(unknown_ids), 'account')} that the graph lacks: "
            f"{format_names(unknown_ids)}. Give each ID separately, as the table has it. For a transfer's ID, use "
            f"{format_option('from_transfers')}."
        )
    return nodes


def _resolve_stop_nodes(graph: Graph, stop_at: Accounts, notes: list[str]) -> np.ndarray:
    if stop_at is None:
        return np.empty(0, np.int64)
    nodes, unknown_ids = locate_accounts(graph, _read_ids(graph, stop_at), notes)
    if unknown_ids:
        notes.append(
            f"{format_option('stop_at')} names {format_count(len(unknown_ids), 'account')} that the graph lacks: "
            f"{format_names(unknown_ids, 3)}."
        )
    return nodes


def _find_seed_row(graph: Graph, index: TransferIndex, edge: int, start_row: int, stop_row: int) -> int:
    prefix = f"Cannot trace row {graph.get_input_rows(np.array([edge]))[0]} (counting from 0)"
    for cause, edges in index.skipped_edges.items():
        if edge in edges:
            raise InputError(f"{prefix}: it is a transfer {cause}.")
    if not start_row <= (row := index.find_row(edge)) < stop_row:
        raise InputError(
            f"{prefix}: it is outside the period from {format_option('start_time')} to {format_option('end_time')}."
        )
    return row


def _build_account_table(index: TransferIndex, records: np.ndarray) -> pl.DataFrame:
    """Return `Trace.accounts` from the kernel's records."""
    accounts = np.ascontiguousarray(records["account"])
    return pl.DataFrame(
        {
            "node_index": index.account_node[accounts],
            "currency_code": index.account_currency[accounts],
            "hop_count": np.where((records["injected"] > 0) | (records["role"] == SOURCE), 0, records["hop_count"]),
            "retained": records["traced_balance"].copy(),
            **{name: records[name].copy() for name in _AMOUNT_FIELDS},
        }
    )
