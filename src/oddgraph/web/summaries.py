"""The totals, counterparties, timeline and neighbourhood diagram of one node."""

from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import format_count
from oddgraph.graph import Graph
from oddgraph.report.diagram import Diagram, assemble_diagram
from oddgraph.report.tables import TableView, build_table_view, list_node_names
from oddgraph.report.timeline import Timeline, build_timeline
from oddgraph.report.totals import build_amount_frame, convert_time, format_pair_total, format_total, round_totals
from oddgraph.web.index import NodeIndex, get_neighbours

_MAX_ON_DEMAND_EDGES = 2000  # a node with more is summarised at start-up
_MAX_NEIGHBOURS_PER_SIDE = 7
_SIDES = ("in", "out")


class NodeSummary(NamedTuple):
    totals: dict[str, str]  # text by heading
    amounts: dict[str, float]  # the total on each of `_SIDES`, or empty if the node has several currencies
    neighbour_count: int
    # A row for each neighbour and currency, largest first: neighbour, currency, rows_in, amount_in, rows_out,
    # amount_out, first_time, last_time. An amount is null unless every one of its rows has one.
    counterparties: pl.DataFrame
    largest_counterparties: dict[str, pl.DataFrame]  # the rows of `counterparties` to draw on each of `_SIDES`
    timeline: Timeline | None


class NodeSummaries:
    """Summarises a node from at most `_MAX_ON_DEMAND_EDGES` edges, or returns the stored summary of a hub."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        hubs = np.flatnonzero(index.edge_counts > _MAX_ON_DEMAND_EDGES).tolist()
        self._hub_summaries = {hub: _summarise_node(index, hub) for hub in hubs}

    def get_summary(self, node: int) -> NodeSummary:
        return self._hub_summaries.get(node) or _summarise_node(self._index, node)


def build_counterparty_table(graph: Graph, counterparties: pl.DataFrame) -> TableView:
    """Format rows of `NodeSummary.counterparties`. Columns without any value are omitted."""
    nodes = counterparties["neighbour"].to_numpy()
    columns = [graph.id_text.gather(nodes).alias("node"), pl.Series("name", list_node_names(graph, nodes), pl.String)]
    for side in _SIDES:
        columns.append(
            counterparties.select(round_totals(pl.col(f"amount_{side}"))).to_series().alias(f"amount {side}")
        )
        columns.append(counterparties[f"rows_{side}"].replace(0, None).alias(f"rows {side}"))
    columns.append(counterparties["currency"].replace("", None))
    for name in ("first", "last"):
        times = [convert_time(graph, time) for time in counterparties[f"{name}_time"]]
        columns.append(pl.Series(name, times, strict=False))
    frame = pl.DataFrame([column for column in columns if column.count()])
    if graph.undirected:
        frame = frame.rename({"amount out": "amount", "rows out": "rows"}, strict=False)
    return build_table_view(frame, exact=True)


def build_neighbourhood_diagram(graph: Graph, node: int, summary: NodeSummary, ranks: np.ndarray) -> Diagram:
    """Draw `node` between its largest senders and its largest receivers, shaded by their `ranks`."""
    nodes, labels_by_pair = [node], {}
    for side, rows in summary.largest_counterparties.items():
        for neighbour, *total in rows.select("neighbour", f"amount_{side}", "currency", f"rows_{side}").iter_rows():
            labels_by_pair[(len(nodes), 0) if side == "in" else (0, len(nodes))] = format_pair_total(*total)
            nodes.append(neighbour)
    roles = [f"rank {rank:,}" for rank in ranks[nodes].tolist()]
    diagram = assemble_diagram(
        graph, nodes, labels_by_pair, (ranks[nodes] / len(ranks)).tolist(), roles, is_directed=True
    )
    omitted_count = summary.neighbour_count - len(set(nodes) - {node})
    return diagram._replace(omitted_text=format_count(omitted_count, "more neighbour") if omitted_count else "")


def _summarise_node(index: NodeIndex, node: int) -> NodeSummary:
    graph, edges = index.graph, index.get_edges(node)
    is_outgoing = (graph.source[edges] == node) | graph.undirected
    edges_by_heading = (
        {"Total": edges}
        if graph.undirected
        else {"Incoming": edges[graph.target[edges] == node], "Outgoing": edges[is_outgoing]}
    )
    counterparties = _aggregate_counterparties(graph, node, edges, is_outgoing)
    others = counterparties.filter(pl.col("neighbour") != node)
    has_one_currency = counterparties["currency"].n_unique() == 1
    return NodeSummary(
        totals={heading: format_total(graph, side_edges) for heading, side_edges in edges_by_heading.items()},
        amounts={side: float(counterparties[f"amount_{side}"].sum()) for side in _SIDES if has_one_currency},
        neighbour_count=others["neighbour"].n_unique(),
        counterparties=counterparties,
        largest_counterparties={
            side: _sort_by_size(others.filter(pl.col(f"rows_{side}") > 0), (side,)).head(_MAX_NEIGHBOURS_PER_SIDE)
            for side in _SIDES
        },
        timeline=build_timeline(graph, edges, None if graph.undirected else is_outgoing),
    )


def _aggregate_counterparties(graph: Graph, node: int, edges: np.ndarray, is_outgoing: np.ndarray) -> pl.DataFrame:
    times = np.full(len(edges), np.nan) if graph.local_times is None else graph.local_times[edges]
    rows = build_amount_frame(graph, edges).with_columns(
        neighbour=get_neighbours(graph, node, edges),
        time=pl.Series(times, nan_to_null=True),
        is_in=(graph.target[edges] == node) & (not graph.undirected),
        is_out=is_outgoing,
    )
    aggregates = [pl.col("time").min().alias("first_time"), pl.col("time").max().alias("last_time")]
    for side in _SIDES:
        is_on_side, amount = pl.col(f"is_{side}"), pl.col("amount")
        has_total = is_on_side.any() & ~(is_on_side & amount.is_null()).any()
        aggregates.append(is_on_side.sum().alias(f"rows_{side}"))
        aggregates.append(pl.when(has_total).then(pl.when(is_on_side).then(amount).sum()).alias(f"amount_{side}"))
    return _sort_by_size(rows.group_by("neighbour", "currency", maintain_order=True).agg(aggregates), _SIDES)


def _sort_by_size(counterparties: pl.DataFrame, sides: tuple[str, ...]) -> pl.DataFrame:
    """Sort by the amounts on `sides` and then by their rows, or by rows alone if there are several currencies."""
    quantities = ("rows",) if counterparties["currency"].n_unique() > 1 else ("amount", "rows")
    keys = [pl.sum_horizontal(f"{quantity}_{side}" for side in sides).alias(quantity) for quantity in quantities]
    return counterparties.sort(keys, descending=True, maintain_order=True)
