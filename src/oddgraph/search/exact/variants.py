"""The variants of a query: the query edges that edits remove, and the query node at which a cycle starts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddgraph.graph import Graph
from oddgraph.query import Clauses, QueryEdge, Shape, compile_conditions, find_reachable_nodes
from oddgraph.search.exact.adjacency import EITHER, IN, OUT
from oddgraph.search.exact.symmetry import ColouredGraph


class HalfEdge(NamedTuple):
    """A query edge relative to one of its endpoints."""

    query_edge: int
    neighbour: int  # the other endpoint
    direction: int  # OUT, IN or EITHER
    label: int  # 4 * colour + direction: equal for half-edges with the same conditions and direction


class CompiledQuery:
    """A shape with its conditions compiled for one graph.

    Attributes:
        node_masks, edge_masks: The distinct masks, (mask count, node count) and (mask count, edge count) bool.
        node_mask_indices, edge_mask_indices: The mask of each query node and of each query edge, or -1.
        clauses: The conditions that read several query nodes or query edges, or None.
        clause_nodes, clause_edges: The query nodes and query edges that any clause reads.
        stack_size: The length of the scratch array that `evaluate_clause` needs.
        needs_edge_assignment: Whether a match depends on individual edges, and not only on adjacency and direction.
    """

    def __init__(self, graph: Graph, shape: Shape) -> None:
        conditions = compile_conditions(graph, shape)
        self.shape, self.stack_size = shape, conditions.stack_size
        self.node_masks, self.node_mask_indices = _stack_masks(conditions.node_masks, graph.n_nodes)
        self.edge_masks, self.edge_mask_indices = _stack_masks(conditions.edge_masks, graph.n_edges)
        self.clauses: Clauses | None = conditions.clauses if conditions.clause_nodes else None
        self.clause_nodes = frozenset[int]().union(*conditions.clause_nodes)
        self.clause_edges = frozenset[int]().union(*conditions.clause_edges)
        arcs = [(tail, head) for tail, head, _ in shape.edges]
        arcs += [(head, tail) for tail, head, is_directed in shape.edges if not is_directed]
        self.needs_edge_assignment = self.clauses is not None or len(self.edge_masks) > 0 or len(set(arcs)) < len(arcs)

    @property
    def cycle_origins(self) -> list[int]:
        """The query nodes at which a directed cycle can start, or [-1] if the shape has no directed cycle."""
        if self.shape.family != "pattern":
            return [0 if self.shape.family == "cycle" else -1]
        arcs = [query_edge for query_edge in self.shape.edges if query_edge.directed]
        heads = {arc.head for arc in arcs}
        reachable = {head: find_reachable_nodes(head, arcs, follow_direction=True) for head in heads}
        return sorted({arc.tail for arc in arcs if arc.tail in reachable[arc.head]}) or [-1]


@dataclass(frozen=True, eq=False)
class QueryVariant:
    """A query without `removed_edges`. Query nodes and query edges keep their indices in the whole shape."""

    query: CompiledQuery
    cycle_origin: int = -1
    removed_edges: frozenset[int] = frozenset()

    @cached_property
    def edges(self) -> dict[int, QueryEdge]:
        """The remaining query edges, by index."""
        return {index: edge for index, edge in enumerate(self.query.shape.edges) if index not in self.removed_edges}

    @cached_property
    def half_edges(self) -> dict[int, list[HalfEdge]]:
        """The half-edges of each remaining query node. A query node that the edits isolate is removed."""
        query = self.query
        half_edges: dict[int, list[HalfEdge]] = {node: [] for node in range(query.shape.size)}
        for index, (tail, head, is_directed) in self.edges.items():
            # A query edge that a clause reads has a unique colour, so that every automorphism fixes it.
            colour = 1 + (
                len(query.edge_masks) + index if index in query.clause_edges else query.edge_mask_indices[index]
            )
            for node, neighbour, direction in ((tail, head, OUT), (head, tail, IN)):
                direction = direction if is_directed else EITHER
                half_edges[node].append(HalfEdge(index, neighbour, direction, 4 * colour + direction))
        return {node: incident for node, incident in half_edges.items() if incident or not self.removed_edges}

    @cached_property
    def pass_through_nodes(self) -> frozenset[int]:
        """The query nodes, other than `cycle_origin`, that have both an incoming and an outgoing directed edge."""
        return frozenset(
            node
            for node, incident in self.half_edges.items()
            if node != self.cycle_origin and {IN, OUT} <= {half_edge.direction for half_edge in incident}
        )

    @cached_property
    def coloured_graph(self) -> ColouredGraph:
        """The variant with its conditions and pass-through nodes encoded as colours and labels."""
        query, colours, adjacency = self.query, {}, {}
        for node, incident in self.half_edges.items():
            colour = 1 + (len(query.node_masks) + node if node in query.clause_nodes else query.node_mask_indices[node])
            colours[node] = 2 * colour + (node in self.pass_through_nodes)
            labels = defaultdict(list)
            for half_edge in incident:
                labels[half_edge.neighbour].append(half_edge.label)
            adjacency[node] = {neighbour: tuple(sorted(labels[neighbour])) for neighbour in labels}
        return ColouredGraph(colours, adjacency)

    @cached_property
    def time_order(self) -> np.ndarray:
        """(size, size) bool: entry [u, v] is whether `chronological` puts every edge into u no later than any out of v.

        It is the reflexive transitive closure of the directed edges among `pass_through_nodes`.
        """
        nodes, closure = self.pass_through_nodes, np.zeros((self.query.shape.size,) * 2, bool)
        edges = [edge for edge in self.edges.values() if edge.tail in nodes and edge.head in nodes]
        for node in nodes:
            closure[node, list(find_reachable_nodes(node, edges, follow_direction=True))] = True
        return closure

    def find_distinct_edges(self) -> list[int]:
        """Return one query edge of each class that transpositions of twins map to each other, in ascending order."""
        twins = self.coloured_graph.twins
        representatives = {  # in reverse, so that the first query edge of a class overwrites the others
            (twins[node][0], twins[neighbour][0], label): query_edge
            for node, incident in reversed(self.half_edges.items())
            for query_edge, neighbour, _, label in reversed(incident)
            if self.edges[query_edge].tail == node
        }
        return sorted(representatives.values())

    def generate_edits(self) -> Iterator["QueryVariant"]:
        """Yield the connected variants that have one more query edge removed, and at least one remaining."""
        for index in self.find_distinct_edges() if len(self.edges) > 1 else ():
            edited = replace(self, removed_edges=self.removed_edges | {index})
            component = find_reachable_nodes(next(iter(edited.half_edges)), list(edited.edges.values()))
            if len(component) == len(edited.half_edges):
                yield edited


def generate_variants(queries: list[CompiledQuery], max_edits: int, needs_origin: bool) -> Iterator[QueryVariant]:
    """Yield each variant once up to isomorphism, in ascending edit count. `needs_origin` varies a cycle's origin."""
    level = (
        QueryVariant(query, origin) for query in queries for origin in (query.cycle_origins if needs_origin else [-1])
    )
    for _ in range(max_edits + 1):
        distinct: dict[object, QueryVariant] = {}
        for variant in level:
            key = variant.query, (max_edits or variant.cycle_origin >= 0) and variant.coloured_graph.certificate
            if distinct.setdefault(key, variant) is variant:
                yield variant
        if not distinct:
            return
        level = (edited for variant in distinct.values() for edited in variant.generate_edits())


def _stack_masks(masks: tuple[np.ndarray | None, ...], length: int) -> tuple[np.ndarray, list[int]]:
    """Return the distinct mask objects as one (mask count, length) array, and each mask's index in it, -1 for None."""
    distinct = {id(mask): mask for mask in masks if mask is not None}
    indices = {identity: index for index, identity in enumerate(distinct)}
    stacked = np.array(list(distinct.values()), bool).reshape(len(distinct), length)
    return stacked, [indices.get(id(mask), -1) for mask in masks]
