"""Counts the mappings of a shape, by the same backtracking search without bounds.

Twins are assigned in one order only, and the count is multiplied by the number of their permutations. One twin class of
leaves is not assigned at all: with n candidates for k leaves, it contributes the binomial coefficient C(n, k).
"""

import math

import numpy as np

from oddgraph._core import InputError
from oddgraph._core.cancellation import run_cancellable
from oddgraph._core.jit import jit_no_refcount
from oddgraph._core.resources import get_thread_count, map_blocks
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import Clauses, ConnectedSet, Constraints, Shape
from oddgraph.search.exact.adjacency import is_adjacent, reverse_direction
from oddgraph.search.exact.backtracking import find_next_match, pop_frame, start_subtree, undo_assignment
from oddgraph.search.exact.candidates import find_neighbours_after
from oddgraph.search.exact.feasibility import EdgeSearchData
from oddgraph.search.exact.plans import compile_plan
from oddgraph.search.exact.prepared_evidence import PreparedEvidence
from oddgraph.search.exact.problem import SearchProblem
from oddgraph.search.exact.state import RootBatch, SearchState
from oddgraph.search.exact.variants import CompiledQuery, QueryVariant
from oddgraph.search.exact.worker import allocate_workspace, grow_buffers


def count_shape_mappings(graph: Graph, shapes: tuple[Shape, ...], threads: int | None) -> int:
    """Return the number of injective node mappings that have a feasible assignment of edges, summed over `shapes`."""
    if isinstance(shapes[0], ConnectedSet):
        raise InputError("count_mappings needs a shape with edges of its own, such as path:4, and connected has none.")
    problem, thread_count = SearchProblem(graph, shapes, Constraints()), get_thread_count(threads)
    evidence = PreparedEvidence(problem, Statistic())
    return run_cancellable(
        lambda stop_flag: sum(_count_mappings(evidence, query, stop_flag, thread_count) for query in problem.queries),
        "Counting",
    )


def _count_mappings(evidence: PreparedEvidence, query: CompiledQuery, stop_flag: np.ndarray, thread_count: int) -> int:
    """Count the mappings of `query`, rooted at the query node with the fewest candidates relative to its degree."""
    problem, variant, mask_indices = evidence.problem, QueryVariant(query), query.node_mask_indices
    degrees = [len(incident) for incident in variant.half_edges.values()]
    mask_sizes = [*query.node_masks.sum(axis=1), problem.node_count]  # mask index -1 allows every node
    root = min(variant.half_edges, key=lambda node: mask_sizes[mask_indices[node]] / (degrees[node] + 1))
    twin_classes = variant.coloured_graph.individualise_nodes(root).twin_classes
    leaf_classes = [
        twins for twins in twin_classes if degrees[twins[0]] == 1 and mask_indices[twins[0]] < 0 and twins != [root]
    ]
    leaves = max(leaf_classes, key=len) if leaf_classes and evidence.edge_data is None else []
    arrays = compile_plan(variant, root, breaks_twins_only=True).arrays
    arrays = arrays._replace(active_nodes=np.setdiff1d(arrays.active_nodes, np.array(leaves, np.int64)))
    roots = np.flatnonzero(problem.is_usable_node).astype(np.int32)

    def compute_histogram(thread_index: int, _stop: int) -> np.ndarray:
        thread_roots = roots[thread_index::thread_count].copy()
        batch = RootBatch(thread_roots, np.zeros(len(thread_roots), np.int64))
        workspace = allocate_workspace(evidence, (stop_flag, stop_flag))
        workspace.registers["is_counting"] = True
        while True:
            histogram = np.zeros(problem.max_degree + 1, np.int64)
            search = SearchState(problem.adjacency, evidence.priorities, arrays, workspace)
            _fill_histogram(search, evidence.edge_data, query.clauses, batch, leaves[0] if leaves else -1, histogram)
            if not workspace.registers[0].is_buffer_full:
                return histogram
            workspace = grow_buffers(workspace)

    frequencies = np.sum(map_blocks(compute_histogram, thread_count, 1, thread_count), axis=0).tolist()
    return math.prod(math.factorial(len(twins)) for twins in twin_classes) * sum(
        frequency * math.comb(candidate_count, len(leaves))
        for candidate_count, frequency in enumerate(frequencies)
        if frequency
    )


@jit_no_refcount
def _fill_histogram(
    search: SearchState,
    edge_data: EdgeSearchData | None,
    clauses: Clauses | None,
    batch: RootBatch,
    leaf: int,
    histogram: np.ndarray,
) -> None:
    """Add 1 to ``histogram[n]`` for each mapping of the active query nodes that leaves n candidates for `leaf`.

    `histogram` is (max degree + 1,) int64. `leaf` is an inactive query node of degree 1, or -1, for which n is 0.
    """
    plan, workspace, registers = search.plan, search.workspace, search.workspace.registers[0]
    for root_index in range(len(batch.roots)):
        start_subtree(search, edge_data, batch, root_index)
        while find_next_match(search, edge_data, clauses):
            candidate_count = 0
            if leaf >= 0:
                half_edge = plan.half_edges[plan.query_nodes[leaf].half_edge_start]
                parent = workspace.assigned_nodes[half_edge.neighbour]
                start, stop = find_neighbours_after(search, parent, reverse_direction(half_edge.direction), -1)
                candidate_count = stop - start
                for query_node in plan.active_nodes:
                    node = workspace.assigned_nodes[query_node]
                    candidate_count -= is_adjacent(search.adjacency, node, parent, half_edge.direction)
            histogram[candidate_count] += 1
            while workspace.frames[registers.depth].query_node < 0:  # other edges would give the same node mapping
                undo_assignment(search, workspace.frames[registers.depth])
                pop_frame(search, workspace.frames[registers.depth])
        if registers.is_unfinished:
            return
