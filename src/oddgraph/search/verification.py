"""Checks each match against the query before it is returned. The checks do no search, so they are easy to audit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import (
    CompiledConditions,
    ConnectedSet,
    Constraints,
    Shape,
    compile_conditions,
    evaluate_clause,
    find_reachable_nodes,
)
from oddgraph.query.families import make_connected_set
from oddgraph.search.base import QueryMapping

_AMOUNT_RELATIVE_TOLERANCE = 2e-9  # twice that of the exact search


def verify_mappings(
    graph: Graph,
    shapes: Sequence[Shape],
    mappings: Sequence[QueryMapping],
    constraints: Constraints,
    statistic: Statistic,
    *,
    overlap: bool = False,
    nearest: bool = False,
    should_stop: Callable[[int], bool] = lambda verified_count: False,
) -> int:
    """Raise RuntimeError unless each of `mappings` is a match of the query and has its stated score.

    `nearest` accepts any edit count if `constraints.edits` is 0, since AnomalyMaxQ then returns the nearest matches.
    Empty `shapes` stand for connected sets of any size.
    Returns the number of verified mappings: all, or the first count for which `should_stop` is true.
    """
    if nearest and not constraints.edits:
        constraints = replace(constraints, edits=max((mapping.edit_count for mapping in mappings), default=0))
    code = statistic.get_code(shapes or (make_connected_set(1), make_connected_set(2)), constraints.edits)
    compile_shape = cache(lambda shape: (compile_conditions(graph, shape), _find_cycle_origins(shape)))
    required_nodes = frozenset(constraints.through or ())
    used_nodes: set[int] = set()
    for verified_count, mapping in enumerate(mappings):
        if should_stop(verified_count):
            return verified_count
        conditions, origins = compile_shape(mapping.shape)
        # The generators are lazy and only the first violation is read, so each check may assume the earlier ones.
        violations = chain(
            _find_structure_violations(graph, shapes, mapping, constraints.edits),
            ["lacks a required node"] if required_nodes and required_nodes.isdisjoint(mapping.nodes) else [],
            _find_filter_violations(mapping, constraints, conditions),
            _find_score_violations(graph, mapping, constraints, statistic, origins, code),
            [] if overlap or used_nodes.isdisjoint(mapping.nodes) else ["shares a node with a better match"],
        )
        if violation := next(violations, None):
            raise RuntimeError(
                f"oddgraph has a bug: a match of {mapping.shape.name}, on nodes {mapping.nodes} and edges "
                f"{mapping.edges}, {violation}."
            )
        used_nodes |= set(mapping.nodes) - {-1}
    return len(mappings)


def _find_structure_violations(
    graph: Graph, shapes: Sequence[Shape], mapping: QueryMapping, max_edits: int
) -> Iterator[str]:
    """Yield the reasons why `mapping` is not a connected embedding of one of `shapes` with up to `max_edits` edits."""
    shape, nodes, edges = mapping.shape, mapping.nodes, mapping.edges
    is_connected_set = isinstance(shape, ConnectedSet)
    if (shapes or not is_connected_set) and (replace(shape, edges=()) if is_connected_set else shape) not in shapes:
        yield "is not of a requested shape"
    if len(nodes) != shape.size or len(edges) != len(shape.edges):
        yield "has the wrong number of nodes or edges"
    for element_type, indices, count in (("node", nodes, graph.n_nodes), ("edge", edges, graph.n_edges)):
        if len({index for index in indices if 0 <= index < count}) != len(indices) - indices.count(-1):
            yield f"has a duplicate or out-of-range {element_type} index"
    matched_edges = {edge: query_edge for query_edge, edge in zip(shape.edges, edges, strict=True) if edge >= 0}
    for edge, (tail, head, directed) in matched_edges.items():
        endpoints, expected = (graph.source[edge], graph.target[edge]), (nodes[tail], nodes[head])
        if endpoints != expected and (directed or endpoints != expected[::-1]):
            yield f"uses edge {edge} between nodes that are not its endpoints"
    if mapping.edit_count > max_edits or (edges and not matched_edges):
        yield "lacks too many edges"
    assigned = {query_node for query_node, node in enumerate(nodes) if node >= 0}
    if not assigned or find_reachable_nodes(min(assigned), matched_edges.values()) != assigned:
        yield "is not connected"


def _find_filter_violations(
    mapping: QueryMapping, constraints: Constraints, conditions: CompiledConditions
) -> Iterator[str]:
    """Yield the violations of the filters and the shape's conditions."""
    for element_type, indices, filter_mask, condition_masks in (
        ("node", mapping.nodes, constraints.usable_nodes, conditions.node_masks),
        ("edge", mapping.edges, constraints.usable_edges, conditions.edge_masks),
    ):
        for index, condition_mask in zip(indices, condition_masks, strict=True):
            if index >= 0 and not all(mask is None or mask[index] for mask in (filter_mask, condition_mask)):
                yield f"has {element_type} {index}, which a filter or condition excludes"
    for clause in range(len(conditions.clause_nodes)):
        nodes, edges = np.array(mapping.nodes, np.int64), np.array(mapping.edges, np.int64)
        if not evaluate_clause(conditions.clauses, clause, nodes, edges, np.empty(conditions.stack_size)):
            yield "violates a condition"


def _find_cycle_origins(shape: Shape) -> list[int]:
    """Return the query nodes at which a directed cycle may start, or [-1] if `shape` has no directed cycle."""
    if shape.family == "cycle":
        return [0]
    arcs = [query_edge for query_edge in shape.edges if query_edge.directed]
    reachable = {head: find_reachable_nodes(head, arcs, follow_direction=True) for head in {arc.head for arc in arcs}}
    return sorted({arc.head for arc in arcs if arc.tail in reachable[arc.head]}) or [-1]


def _find_score_violations(
    graph: Graph, mapping: QueryMapping, constraints: Constraints, statistic: Statistic, origins: list[int], code: int
) -> Iterator[str]:
    """Yield the violations of `within`, `chronological`, `keep` and the score, maximised over valid `origins`."""
    edges = [edge for edge in mapping.edges if edge >= 0]
    times: Any = graph.times if statistic.edge_times is None else statistic.edge_times
    amounts: Any = graph.amounts
    max_span = math.inf if constraints.within is None else constraints.within
    if (constraints.chronological or constraints.within is not None) and edges and not np.ptp(times[edges]) <= max_span:
        yield "exceeds the time window, or has an edge with no time"
    if constraints.keep is not None and not (amounts[edges] >= 0).all():
        yield "has an edge with a missing or negative amount"
    violating_nodes = set(_find_flow_violations(mapping, constraints, times, amounts, graph.currencies))
    scores = [
        statistic.compute_score(mapping.nodes, mapping.edges, mapping.shape.edges, cycle_origin=origin, code=code)
        for origin in origins
        if violating_nodes <= {origin}
    ]
    if not scores:
        yield "is out of time order, or does not keep the amount"
    elif not math.isclose(mapping.score + mapping.penalty, max(scores), rel_tol=1e-6, abs_tol=1e-6):
        yield f"states a score of {mapping.score} but has {max(scores)}"


def _find_flow_violations(
    mapping: QueryMapping, constraints: Constraints, times: np.ndarray, amounts: np.ndarray, currencies: Any
) -> Iterator[int]:
    """Yield the query nodes whose incoming and outgoing edges violate `chronological` or `keep`."""
    incoming_edges, outgoing_edges = defaultdict(list), defaultdict(list)
    for (tail, head, directed), edge in zip(mapping.shape.edges, mapping.edges, strict=True):
        if directed and edge >= 0:
            incoming_edges[head].append(edge)
            outgoing_edges[tail].append(edge)
    for query_node in incoming_edges.keys() & outgoing_edges.keys():
        incoming, outgoing = incoming_edges[query_node], outgoing_edges[query_node]
        if constraints.chronological and times[outgoing].min() < times[incoming].max():
            yield query_node
        if constraints.keep is not None:
            received, sent = amounts[incoming].sum(), amounts[outgoing].sum()
            tolerance = _AMOUNT_RELATIVE_TOLERANCE * received
            mixes_currencies = currencies is not None and len(set(currencies[incoming + outgoing])) > 1
            if mixes_currencies or not constraints.keep * received - tolerance <= sent <= received + tolerance:
                yield query_node
