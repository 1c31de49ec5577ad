"""Algorithm 2 (MaxQ), lines 6-9: joins stars into an approximate match of the shape, starting from one root.

The edit distance ged(S, Q) is the number of query edges that have no graph edge. A *back edge* of a query node is a
query edge to a query node that is earlier in the assignment order. Graph nodes are identified by rank.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit_internal
from oddgraph.search.maxq.ranked_graph import RankedGraph
from oddgraph.search.maxq.stars import Stars

# The fields of a stack frame, which records the choice for one query node:
#   _CENTRE       the rank whose adjacency list supplies the candidates, or -1
#   _SPOKE        the spoke after which `_select_next_centre` continues
#   _CURSOR       the index of the next candidate in `RankedGraph.neighbours`
#   _MISSING      the number of back edges that must stay unmatched; it never decreases
#   _BACK_EDGES   the number of back edges
#   _PRIOR_EDITS  the edit distance of the earlier frames
FRAME_SIZE = 6
_CENTRE, _SPOKE, _CURSOR, _MISSING, _BACK_EDGES, _PRIOR_EDITS = range(FRAME_SIZE)
_UNASSIGNED = -2


class PartialMapping(NamedTuple):
    """S^j of Algorithm 2, and scratch memory, since the kernels allocate nothing."""

    ranks: np.ndarray  # (shape size,) int64: the rank of each query node, -1 if omitted, or `_UNASSIGNED`
    edges: np.ndarray  # (query edge count,) int64: the edge index of each query edge, or -1 if unmatched
    stack: np.ndarray  # (shape size, FRAME_SIZE) int64
    pvalues: np.ndarray  # (shape size,) float64 buffer for scoring
    evaluation_count: np.ndarray  # (1,) int64: the number of candidates evaluated


@jit_internal
def assemble_mapping(
    graph: RankedGraph,
    stars: Stars,
    order: np.ndarray,
    root: int,
    max_edits: int,
    rank_limit: int,
    is_used: np.ndarray,
    mapping: PartialMapping,
) -> int:
    """Extend the star of `root` to the shape, in `mapping`. Return the edit distance, or -1 if above `max_edits`.

    Each query node is assigned the first neighbour of an assigned node that leaves the fewest back edges unmatched
    (line 8), and is omitted if there is none. The search backtracks within a budget that depends only on the shape.

    Args:
        order: A row of `Stars.orders`. `root` is assigned to its first query node.
        rank_limit: Only lower ranks are assigned.
        is_used: (rank count,) bool: the ranks that may not be assigned. It is modified, and restored on return.
    """
    ranks, edges, stack, _, evaluation_count = mapping
    size, evaluation_limit = len(order), evaluation_count[0] + min(1000 + 50 * len(edges), 50_000)
    if not _is_feasible_node(graph, stars, order[0], root, max_edits):
        return -1
    ranks[:] = _UNASSIGNED
    ranks[order[0]], is_used[root] = root, True
    depth, edits, is_descending = 1, 0, True
    while 0 < depth < size and (is_descending or evaluation_count[0] <= evaluation_limit):
        query_node, frame = order[depth], stack[depth]
        if is_descending:
            _initialise_frame(graph, stars, query_node, ranks, edits, frame)
        elif ranks[query_node] >= 0:
            is_used[ranks[query_node]] = False
        ranks[query_node], is_descending = _UNASSIGNED, False

        while not is_descending and frame[_MISSING] <= min(frame[_BACK_EDGES], max_edits - frame[_PRIOR_EDITS]):
            centre, cursor, rank = frame[_CENTRE], frame[_CURSOR], -1
            if frame[_MISSING] < frame[_BACK_EDGES]:  # otherwise the query node is omitted
                is_exhausted = centre < 0 or cursor == graph.stops[centre] or graph.neighbours[cursor] >= rank_limit
                if is_exhausted or evaluation_count[0] > evaluation_limit:
                    _select_next_centre(graph, stars, query_node, ranks, frame)
                    continue
                rank = graph.neighbours[cursor]
                frame[_CURSOR] = _find_neighbour(graph, cursor + 1, graph.stops[centre], rank + 1)
                evaluation_count[0] += not is_used[rank]
                if is_used[rank] or not _is_feasible_node(graph, stars, query_node, rank, max_edits):
                    continue
            if _match_back_edges(graph, stars, query_node, rank, frame[_MISSING], ranks, edges) == frame[_MISSING]:
                ranks[query_node], is_descending = rank, True
                edits = frame[_PRIOR_EDITS] + frame[_MISSING]
                if rank >= 0:
                    is_used[rank] = True
                else:
                    frame[_MISSING] += 1  # omission is the last choice, so backtracking pops this frame
        evaluation_count[0] += 1
        depth += 1 if is_descending else -1
    for rank in ranks:
        if rank >= 0:
            is_used[rank] = False
    return edits if depth == size and (edits < len(edges) or size == 1) else -1


@jit_internal
def _is_feasible_node(graph: RankedGraph, stars: Stars, query_node: int, rank: int, max_edits: int) -> bool:
    """Return whether `rank` satisfies the conditions of `query_node`, and has its degree less at most `max_edits`."""
    if graph.stops[rank] - graph.starts[rank] + max_edits < stars.offsets[query_node + 1] - stars.offsets[query_node]:
        return False
    mask_index = stars.node_mask_indices[query_node]
    return mask_index < 0 or stars.node_masks[mask_index, graph.nodes[rank]]


@jit_internal
def _initialise_frame(
    graph: RankedGraph, stars: Stars, query_node: int, ranks: np.ndarray, prior_edits: int, frame: np.ndarray
) -> None:
    """Fill the (FRAME_SIZE,) `frame`. The first centre is the assigned neighbour of `query_node` of lowest degree."""
    centre, min_degree, back_edge_count = -1, 0, 0
    for spoke in range(stars.offsets[query_node], stars.offsets[query_node + 1]):
        rank = ranks[stars.leaves[spoke]]
        back_edge_count += rank != _UNASSIGNED
        if rank >= 0 and (centre < 0 or graph.stops[rank] - graph.starts[rank] < min_degree):
            centre, min_degree = rank, graph.stops[rank] - graph.starts[rank]
    frame[_CENTRE], frame[_SPOKE], frame[_CURSOR] = centre, stars.offsets[query_node + 1], graph.starts[max(centre, 0)]
    frame[_MISSING], frame[_BACK_EDGES], frame[_PRIOR_EDITS] = 0, back_edge_count, prior_edits


@jit_internal
def _select_next_centre(
    graph: RankedGraph, stars: Stars, query_node: int, ranks: np.ndarray, frame: np.ndarray
) -> None:
    """Move `frame` to the next assigned neighbour of `query_node`, or after the last, allow one more missing edge.

    Any back edge may be the missing one, so with ``frame[_MISSING] > 0`` every assigned neighbour is a centre in turn.
    """
    for spoke in range(frame[_SPOKE] + 1, stars.offsets[query_node + 1]):
        rank = ranks[stars.leaves[spoke]]
        if rank >= 0:
            frame[_CENTRE], frame[_SPOKE], frame[_CURSOR] = rank, spoke, graph.starts[rank]
            return
    frame[_CENTRE], frame[_SPOKE], frame[_MISSING] = -1, stars.offsets[query_node] - 1, frame[_MISSING] + 1


@jit_internal
def _match_back_edges(
    graph: RankedGraph, stars: Stars, query_node: int, rank: int, max_missing: int, ranks: np.ndarray, edges: np.ndarray
) -> int:
    """Set `edges` for the back edges of `query_node` at `rank`. Return the number unmatched, up to `max_missing` + 1.

    `ranks` and `edges` are those of `PartialMapping`. With a `rank` of -1, no back edge is matched.
    """
    missing_count = 0
    for spoke in range(stars.offsets[query_node], stars.offsets[query_node + 1]):
        leaf_rank, query_edge = ranks[stars.leaves[spoke]], stars.query_edges[spoke]
        if leaf_rank == _UNASSIGNED:
            continue
        edges[query_edge] = -1
        if rank >= 0 and leaf_rank >= 0:
            entry = _find_neighbour(graph, graph.starts[rank], graph.stops[rank], leaf_rank)
            while edges[query_edge] < 0 and entry < graph.stops[rank] and graph.neighbours[entry] == leaf_rank:
                if _is_feasible_edge(stars, query_node, spoke, graph.half_edges[entry], edges):
                    edges[query_edge] = graph.half_edges[entry] >> 1
                entry += 1
        missing_count += edges[query_edge] < 0
        if missing_count > max_missing:
            break
    return missing_count


@jit_internal
def _is_feasible_edge(stars: Stars, query_node: int, spoke: int, half_edge: int, edges: np.ndarray) -> bool:
    """Return whether `half_edge` has the direction and conditions of `spoke`, and no parallel spoke has its edge."""
    edge, mask_index = half_edge >> 1, stars.edge_mask_indices[stars.query_edges[spoke]]
    for earlier in range(stars.offsets[query_node], spoke):
        if stars.leaves[earlier] == stars.leaves[spoke] and edges[stars.query_edges[earlier]] == edge:
            return False
    opposite_direction = 1 if half_edge & 1 else -1
    return stars.directions[spoke] != opposite_direction and (mask_index < 0 or stars.edge_masks[mask_index, edge])


@jit_internal
def _find_neighbour(graph: RankedGraph, start: int, stop: int, rank: int) -> int:
    """Return the lower bound of `rank` in ``graph.neighbours[start:stop]``, with a fast path for `start`."""
    if start < stop and graph.neighbours[start] >= rank:
        return start
    return find_lower_bound(graph.neighbours, start, stop, rank)
