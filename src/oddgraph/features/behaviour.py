"""Derives behaviour features from the edge table: neighbours, amounts, timing, and the other edge columns.

Features of outgoing edges are compared among nodes with a similar outgoing edge count, and those of incoming edges
likewise. Features of both directions, such as the pass-through amount, are compared by the total edge count.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from oddgraph._core.resources import map_blocks, require_memory
from oddgraph._core.sparse import compute_sparse_dots, filter_entries, repeat_per_entry, sum_rows
from oddgraph.features.columns import Column, factorise_values
from oddgraph.features.directions import EdgeDirection, NormalisedAmounts, format_window, make_count_feature
from oddgraph.features.edge_schema import (
    MAX_ABS_EDGE_VALUE,
    EdgeSchema,
)
from oddgraph.features.feature import Feature
from oddgraph.features.history import find_recent_start, generate_history_features
from oddgraph.features.incidence import sum_pass_through_amount
from oddgraph.features.relations import RelationTable
from oddgraph.features.visibility import mask_external_nodes, mask_unobserved_values
from oddgraph.features.wording import get_display_nouns
from oddgraph.graph import Graph

_MAX_RARE_FREQUENCY = 0.005  # a category value is rare if a smaller fraction of the edges has it
_HUB_DEGREE = 200  # a hub has more neighbours than this


class BehaviourFeatures(NamedTuple):
    """Features that are compared among nodes of similar `activity`."""

    activity: np.ndarray  # (node count,) int64 edge counts
    features: list[Feature]


def compute_behaviour_features(
    graph: Graph, schema: EdgeSchema, common_neighbour_counts: sp.csr_array
) -> list[BehaviourFeatures]:
    """Return the features of both directions together, of the outgoing edges, and of the incoming edges."""
    graph = schema.clock.localise_graph(add_reverse_edges(graph) if graph.undirected else graph)
    column_count = len(schema.columns) + len(schema.relations)
    required_bytes = 12.0 * graph.n_edges * (10 + column_count) + 150.0 * graph.n_nodes * (6 + column_count)
    require_memory(required_bytes, "Measuring behaviour", "Rank a part of the edges.")
    edges = np.flatnonzero(graph.source != graph.target).astype(np.int32)
    if graph.times is not None:
        edges = edges[np.argsort(graph.times[edges])]
    amounts = None if graph.amounts is None else NormalisedAmounts(graph, graph.amounts, schema)
    columns = [(column, *_read_edge_column(graph, column)) for column in schema.columns]

    def aggregate_direction(index: int, _: int) -> tuple[EdgeDirection, BehaviourFeatures]:
        direction = EdgeDirection(graph, edges, amounts, is_outgoing=index == 0)
        features = [
            *direction.generate_neighbour_features(),
            *(direction.generate_amount_features() if amounts else ()),
            *direction.generate_time_features(schema),
            *(feature for column in columns for feature in direction.generate_column_features(*column)),
        ]
        if schema.relations:
            table = RelationTable(graph, schema.relations, direction.edge_noun, is_outgoing=index == 0)
            features += table.generate_extreme_features()
        if (window := schema.recent_window) and graph.times is not None:
            start = find_recent_start(graph.times[edges], window)
            features += generate_history_features(direction, start, window, format_window(graph, window))
        edge_counts = direction.incidence.edge_counts
        return direction, BehaviourFeatures(edge_counts, mask_external_nodes(graph, features, edge_counts))

    (outgoing, sent), (incoming, received) = map_blocks(aggregate_direction, 2, 1)
    generators = (
        _generate_structure_features(graph, outgoing, incoming, common_neighbour_counts),
        _generate_flow_features(graph, outgoing, incoming, schema.windows),
    )
    structure_features, flow_features = map_blocks(lambda index, _: list(generators[index]), 2, 1)
    features = [mask_unobserved_values(graph, feature) for feature in structure_features + flow_features]
    return [BehaviourFeatures(sent.activity + received.activity, features), sent, received]


def count_common_neighbours(graph: Graph) -> sp.csr_array:
    """Return a symmetric float32 matrix of the non-zero common neighbour counts of adjacent nodes.

    Edges between two hubs are excluded. They are weak evidence, and without them the cost per edge is bounded.
    """
    adjacency, is_non_hub = graph.adjacency, graph.degree <= _HUB_DEGREE
    edges = filter_entries(adjacency, repeat_per_entry(adjacency, is_non_hub) | is_non_hub[adjacency.indices])
    counts = compute_sparse_dots(edges, edges)
    return filter_entries(sp.csr_array((counts, edges.indices, edges.indptr), edges.shape), counts > 0)


def add_reverse_edges(graph: Graph) -> Graph:
    is_non_loop = graph.source != graph.target
    source, target = np.r_[graph.source, graph.target[is_non_loop]], np.r_[graph.target, graph.source[is_non_loop]]
    table = pl.concat([graph.edge_table, graph.edge_table.filter(is_non_loop)]) if graph.edge_table.width else None
    utc_offsets = None if graph.utc_offsets is None else np.r_[graph.utc_offsets, graph.utc_offsets[is_non_loop]]
    return replace(graph, source=source, target=target, edge_table=pl.DataFrame(table), utc_offsets=utc_offsets)


def _read_edge_column(graph: Graph, column: Column) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each edge's value and None, or for a category whether the value is rare, and its int32 code."""
    values = column.to_numeric(graph.edge_table)
    if column.data_type == "category":
        return values > -np.log(_MAX_RARE_FREQUENCY), factorise_values(graph.edge_table[column.name])[1]
    return values.clip(-MAX_ABS_EDGE_VALUE, MAX_ABS_EDGE_VALUE), None


def _generate_structure_features(
    graph: Graph, outgoing: EdgeDirection, incoming: EdgeDirection, common_neighbour_counts: sp.csr_array
) -> Iterator[Feature]:
    """Yield the edge count of each direction, and the counts of self-loops, reciprocal pairs and triangles."""
    edge_noun, node_noun = get_display_nouns(graph)
    for direction in (outgoing, incoming):
        yield make_count_feature(
            edge_noun + direction.suffix,
            direction.incidence.edge_counts,
            (f"{direction.past_verb} ", f" {edge_noun}; {node_noun} that are as active {direction.verb} "),
            family="balance",
            growth="fraction",
        )
    self_loop_counts = np.bincount(graph.source[graph.source == graph.target], minlength=graph.n_nodes)
    yield outgoing.make_edge_count_feature(edge_noun, self_loop_counts, "to itself", "loops")
    yield make_count_feature(
        "two-way partners",
        np.diff(outgoing.pair_counts.indptr) + np.diff(incoming.pair_counts.indptr) - graph.degree,
        ("has ", f" partners with {edge_noun} both ways; similar {node_noun} have "),
        tail=0,
        family="reciprocity",
        growth="fraction",
    )
    yield make_count_feature(
        "links among partners",
        sum_rows(common_neighbour_counts, common_neighbour_counts.data.astype(np.float64)) / 2,
        ("has ", f" links among its partners; similar {node_noun} have "),
        family="triangles",
        growth="quadratic",
    )


def _generate_flow_features(
    graph: Graph, outgoing: EdgeDirection, incoming: EdgeDirection, windows: list[float]
) -> Iterator[Feature]:
    """Yield each node's time from first to last edge, and its pass-through amount within the longest window."""
    if graph.times is None:
        return
    directions, node_noun = (incoming, outgoing), incoming.node_noun
    first_times, last_times = (
        operation(*(direction.incidence.reduce_values(operation, direction.times) for direction in directions))
        for operation in (np.fmin, np.fmax)
    )
    unit, unit_text = ("duration", "") if graph.has_datetimes else ("number", f" {graph.roles.time} units")
    yield Feature(
        "time active",
        last_times - first_times,
        ("was active for only ", f"{unit_text}; similar {node_noun} are active for "),
        unit=unit,
        tail=-1,
        family="lifetime",
    )
    if incoming.amounts is None:
        return

    currencies = incoming.find_extreme_amounts(np.fmax)[1]  # only the currency of the largest receipt is matched
    received, sent = (direction.group_transfers(currencies) for direction in directions)
    amounts = sum_pass_through_amount(received, sent, windows[-1])
    infix = f" within {format_window(graph, windows[-1])} of receiving it; similar {node_noun} pass on "
    yield incoming.amounts.make_feature(
        f"{graph.roles.amount} passed on",
        amounts,
        ("passed on ", infix),
        currencies,
        tail=1,
        family="passing",
        growth="quadratic",
    )
    turnover = np.maximum(incoming.incidence.sum_values(received.amounts), outgoing.incidence.sum_values(sent.amounts))
    yield Feature(
        "share passed on",
        amounts / np.where(turnover > 0, turnover, np.nan),
        ("passed on ", f" of its turnover{infix}"),
        unit="fraction",
        tail=1,
        family="passing",
        growth="extremum",
    )
