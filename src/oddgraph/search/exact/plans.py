"""Query plans: a variant with its root chosen, as arrays, together with the kernel that searches it.

The flow statistic is bounded path by path. A *path* is a maximal sequence of query edges that are joined by
pass-through nodes of degree 2. Under other statistics, every query edge is a path of its own.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

import numpy as np

from oddgraph.query import ConnectedSet, Constraints
from oddgraph.search.exact.adjacency import IN, OUT
from oddgraph.search.exact.backtracking import search_subtrees
from oddgraph.search.exact.connected import search_connected_sets
from oddgraph.search.exact.state import HALF_EDGE, QUERY_EDGE, QUERY_NODE, PlanArrays
from oddgraph.search.exact.symmetry import find_distinct_graphs
from oddgraph.search.exact.variants import CompiledQuery, QueryVariant


class EvidenceLevel(Enum):
    """The elements that carry the evidence, which determines whether the roots are nodes or edges."""

    NODES = auto()
    EDGES = auto()  # edge p-values, with or without node p-values
    FLOW = auto()


class QueryPlan(NamedTuple):
    variant: QueryVariant
    arrays: PlanArrays
    kernel: Callable[..., int]  # has the signature of `search_subtrees`

    @property
    def edit_count(self) -> int:
        return len(self.variant.removed_edges)


def generate_plans(variant: QueryVariant, level: EvidenceLevel, constraints: Constraints) -> Iterator[QueryPlan]:
    """Yield plans such that every match of `variant` is, up to an automorphism, in a subtree of one of them."""
    graph = variant.coloured_graph
    if constraints.through is not None or level is EvidenceLevel.NODES or not variant.edges:
        for query_node in graph.find_orbit_representatives():
            yield compile_plan(variant, query_node, -1, level, constraints.chronological)
        return
    # Any query edge can have the first edge in priority order. For a flow score, one root query edge suffices.
    is_flow = level is EvidenceLevel.FLOW
    query_edges = [max(_find_paths(variant), key=len)[0]] if is_flow else variant.find_distinct_edges()
    roots = [(index, *variant.edges[index][:2]) for index in query_edges]
    roots += [(index, head, tail) for index, tail, head in roots if not variant.edges[index].directed]
    rooted_graphs = (graph.individualise_nodes(source, target) for _, source, target in roots)
    # Individualising the endpoints does not distinguish parallel query edges, so then every root is kept.
    has_parallel_edges = any(len(graph.adjacency[source][target]) > 1 for _, source, target in roots)
    for index in range(len(roots)) if has_parallel_edges else find_distinct_graphs(rooted_graphs):
        yield compile_plan(variant, roots[index][1], roots[index][0], level, constraints.chronological)


def compile_plan(
    variant: QueryVariant,
    root_query_node: int,
    root_query_edge: int = -1,
    level: EvidenceLevel = EvidenceLevel.NODES,
    is_chronological: bool = False,
    *,
    breaks_twins_only: bool = False,
) -> QueryPlan:
    """Return the plan of `variant` with the given root. `breaks_twins_only` leaves all other symmetries unbroken."""
    query, graph = variant.query, variant.coloured_graph
    nodes = np.zeros(query.shape.size, QUERY_NODE)
    half_edge_counts = [len(variant.half_edges.get(node, ())) for node in range(len(nodes))]
    nodes["half_edge_stop"] = np.cumsum(half_edge_counts)
    nodes["half_edge_start"] = nodes["half_edge_stop"] - half_edge_counts
    nodes["degree"] = [len(graph.adjacency.get(node, ())) for node in range(len(nodes))]
    nodes["mask_index"] = query.node_mask_indices
    nodes["is_pass_through"][list(variant.pass_through_nodes)] = True
    nodes["previous_twin"] = nodes["next_twin"] = nodes["predecessor"] = -1
    if variant.edges:
        root_nodes = variant.edges[root_query_edge][:2] if root_query_edge >= 0 else [root_query_node]
        rooted_graph = graph.individualise_nodes(*root_nodes)
        for twins in (twins for twins in rooted_graph.twin_classes if len(twins) > 1):
            nodes["previous_twin"][twins[1:]], nodes["next_twin"][twins[:-1]] = twins[:-1], twins[1:]
        for node, predecessor in () if breaks_twins_only else rooted_graph.compute_predecessors().items():
            nodes["predecessor"][node], nodes["is_predecessor"][predecessor] = predecessor, True

    edges = np.zeros(len(query.shape.edges), QUERY_EDGE)
    edges["tail"], edges["head"], edges["is_directed"] = np.array(query.shape.edges, np.int64).reshape(-1, 3).T
    edges["mask_index"] = query.edge_mask_indices
    edges["previous_edge"] = edges["next_edge"] = edges["leaf"] = -1
    for index, (tail, head, _) in variant.edges.items():
        directions = sorted(label % 4 for label in graph.adjacency[tail][head])
        edges["shares_endpoints"][index] = len(directions) > 1
        edges["is_coupled"][index] = (len(directions) > 1 and directions != [OUT, IN]) or index in query.clause_edges
    if level is EvidenceLevel.FLOW:
        _mark_paths(variant, nodes, edges)
    if root_query_edge >= 0:
        after_root = _find_twin_edges(variant, root_query_edge) if level is EvidenceLevel.FLOW else slice(None)
        edges["is_after_root"][after_root] = True
        edges["is_after_root"][root_query_edge] = False

    arrays = PlanArrays(
        query_nodes=nodes,
        half_edges=np.array(
            [tuple(half_edge) for half_edge in chain.from_iterable(variant.half_edges.values())], HALF_EDGE
        ),
        query_edges=edges,
        active_nodes=np.array(list(variant.half_edges), np.int64),
        active_edges=np.array(list(variant.edges), np.int64),
        time_order=variant.time_order if is_chronological else np.zeros((0, 0), bool),
        node_masks=query.node_masks,
        edge_masks=query.edge_masks,
        root_query_node=root_query_node,
        root_query_edge=root_query_edge,
    )
    return QueryPlan(
        variant, arrays, search_connected_sets if isinstance(query.shape, ConnectedSet) else search_subtrees
    )


def compute_max_path_length(queries: list[CompiledQuery], max_edits: int) -> int:
    """Return an upper bound, at least 1, on the number of query edges in a path, over all variants of `queries`."""
    if max_edits:  # removing a query edge can join two paths
        return max([1, *(min(len(query.shape.edges), query.shape.size) for query in queries)])
    variants = (QueryVariant(query, origin) for query in queries for origin in query.cycle_origins)
    return max((len(path) for variant in variants for path in _find_paths(variant)), default=1)


def _find_paths(variant: QueryVariant) -> list[list[int]]:
    """Partition the query edges of `variant` into paths."""
    next_edges = {}
    for node in variant.pass_through_nodes:
        if len(variant.half_edges[node]) == 2:
            outgoing, incoming = sorted(variant.half_edges[node], key=lambda half_edge: half_edge.direction)
            next_edges[incoming.query_edge] = outgoing.query_edge
    successors = set(next_edges.values())
    paths = [[index] for index in variant.edges if index not in successors]
    for path in paths:
        while path[-1] in next_edges:
            path.append(next_edges[path[-1]])
    return paths


def _mark_paths(variant: QueryVariant, nodes: np.ndarray, edges: np.ndarray) -> None:
    """Set the path fields of `nodes` (QUERY_NODE) and `edges` (QUERY_EDGE)."""
    for path in _find_paths(variant):
        edges["previous_edge"][path[1:]], edges["next_edge"][path[:-1]] = path[:-1], path[1:]
        edges["successor_count"][path] = np.arange(len(path))[::-1]
        nodes["is_on_path"][edges["tail"][path[1:]]] = True
        if leaves := [node for node in variant.edges[path[0]][:2] if len(variant.half_edges[node]) == 1]:
            edges["leaf"][path[0]], nodes["is_on_path"][leaves[-1]] = leaves[-1], True


def _find_twin_edges(variant: QueryVariant, query_edge: int) -> list[int]:
    """Return the query edges to which `query_edge` is mapped by transposing an endpoint with a non-adjacent twin."""
    tail, head, _ = variant.edges[query_edge]
    for moved_node, fixed_node in ((head, tail), (tail, head)):
        twins, incident = variant.coloured_graph.twins[moved_node], variant.half_edges[fixed_node]
        if len(twins) > 1 and variant.coloured_graph.adjacency[moved_node].keys().isdisjoint(twins):
            label = next(half_edge.label for half_edge in incident if half_edge.query_edge == query_edge)
            return [
                index for index, neighbour, _, other_label in incident if other_label == label and neighbour in twins
            ]
    return []
