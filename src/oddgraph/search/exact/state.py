"""The arrays and records that the kernels read and write.

Query nodes and query edges keep their indices in the whole shape, also after edits. An index of -1 means "none".
`Q` and `R` are the largest numbers of query nodes and of query edges among the shapes of a search.
"""

from typing import Any, NamedTuple

import numpy as np

from oddgraph.search.exact.adjacency import CsrAdjacency

# The modes of a `RootBatch`: which of the matches that beat the incumbent are recorded.
BEST_PER_ROOT, ALL_MATCHES, BEST_SCORE = range(3)
UNLIMITED = 1 << 60  # exceeds every count of steps, candidates or edits, and can be added to one without overflow
# numba compiles a function again for each integer width, so kernels widen an int32 node or edge before passing it on.
to_int64: Any = np.int64


def _make_record_dtype(**field_types: type) -> np.dtype:
    """Return a structured dtype whose scalars are `np.record`, so that fields are attributes in plain Python too."""
    return np.dtype((np.record, np.dtype(list(field_types.items()), align=True)))


QUERY_NODE = _make_record_dtype(
    half_edge_start=int,  # its range in `PlanArrays.half_edges`
    half_edge_stop=int,
    degree=int,  # the number of distinct neighbours
    mask_index=int,  # into `PlanArrays.node_masks`
    previous_twin=int,  # twins are assigned in this order, to nodes in priority order
    next_twin=int,
    predecessor=int,  # symmetry breaking: the query node whose node must be before its own in priority order
    is_predecessor=bool,  # whether it is the `predecessor` of any query node
    is_pass_through=bool,  # see `QueryVariant.pass_through_nodes`
    is_on_path=bool,  # whether its flow term is included in the bound of a query edge
)
HALF_EDGE = _make_record_dtype(query_edge=int, neighbour=int, direction=int, label=int)  # see `variants.HalfEdge`
QUERY_EDGE = _make_record_dtype(
    tail=int,
    head=int,
    mask_index=int,  # into `PlanArrays.edge_masks`
    previous_edge=int,  # the adjacent query edges on its path; see `plans`
    next_edge=int,
    successor_count=int,  # the number of query edges after it on its path
    leaf=int,  # the endpoint of degree 1 whose flow term is included in its bound
    is_directed=bool,
    shares_endpoints=bool,  # whether another query edge joins the same two query nodes
    is_coupled=bool,  # whether a clause or a parallel query edge depends on its edge
    is_after_root=bool,  # whether its edge must be after the root edge in priority order
)

# One branching decision: the node of a query node, or the edge of a query edge.
STACK_FRAME = _make_record_dtype(
    query_node=int,  # exactly one of these two is -1
    query_edge=int,
    cursor=int,  # the remaining candidates are ``Workspace.candidates[cursor:stop]``
    stop=int,
    buffer_top=int,  # the offset in `Workspace.candidates` at which the next frame may write
    tried_count=int,
    next_bound_check=int,  # the `tried_count` at which the remaining candidates are bounded together
    assigned_neighbour=int,  # the query node to whose node all candidates are adjacent
    label=int,  # of the half-edge to `assigned_neighbour`
    checked_depth=int,  # the candidates are adjacent, as required, to all nodes assigned at smaller depths
    is_assigned=bool,
    is_edge_checked=bool,  # whether the list was built for this frame from the feasible edges to `assigned_neighbour`
    is_bounding=bool,  # whether a candidate's priority bounds its contribution to the score
)
QUERY_NODE_STATE = _make_record_dtype(
    frame_depth=int,  # of the frame that lists its candidates
    assigned_degree=int,  # the number of its half-edges to assigned query nodes
)
# The scalar variables of one thread's search.
REGISTERS = _make_record_dtype(
    depth=int,  # of the top frame; -1 for an empty stack
    assigned_count=int,  # query nodes and query edges together
    root=int,  # a node or an edge
    min_rank=int,  # the first index in `Workspace.top_nodes` that can join the root
    first_node=int,  # the node that must be before all others in priority order
    neighbour_lists_top=int,  # the end of the cached neighbour lists in `Workspace.candidates`
    frame_lists_start=int,  # the offset in `Workspace.candidates` of the frames' lists
    max_list_length=int,
    step_count=int,
    step_limit=int,
    edit_count=int,  # of the plan
    incumbent_index=int,  # into `Workspace.incumbents`
    root_priority=float,  # of the root edge
    score=float,  # of the last upper bound
    fisher_score=float,  # of the last upper bound, rounded
    is_counting=bool,  # enumerate all matches, without bounds
    is_unfinished=bool,  # the current subtree was abandoned
    is_buffer_full=bool,  # `Workspace.candidates` is too small
)
# The key that a match must beat. Both scores are rounded. A match with an equal key beats it if `is_inclusive`.
INCUMBENT = _make_record_dtype(edit_count=int, node_count=int, score=float, fisher_score=float, is_inclusive=bool)


class PlanArrays(NamedTuple):
    """A `QueryPlan` as the kernels read it."""

    query_nodes: np.ndarray  # (shape size,) QUERY_NODE
    half_edges: np.ndarray  # (2 * active edge count,) HALF_EDGE, grouped by query node
    query_edges: np.ndarray  # (shape edge count,) QUERY_EDGE
    active_nodes: np.ndarray  # int64, ascending: the query nodes that no edit removed
    active_edges: np.ndarray  # int64, ascending: the query edges that no edit removed
    time_order: np.ndarray  # (shape size, shape size) bool, `QueryVariant.time_order`; empty unless chronological
    node_masks: np.ndarray  # (mask count, node count) bool
    edge_masks: np.ndarray  # (mask count, edge count) bool
    root_query_node: int  # takes the root node, or the source of the root edge
    root_query_edge: int  # takes the root edge; -1 if the root is a node


class NodePriorities(NamedTuple):
    """The statistic and its node evidence.

    The priority of a p-value p is -p. That of a count is its Poisson score if it exceeds its baseline, and otherwise
    count - baseline. All priorities are 0 without node evidence and under the flow statistic.
    """

    statistic_code: int
    has_edge_evidence: bool
    values: np.ndarray  # (node count,) float64: the priorities
    has_node_pvalues: bool = False
    alpha_max: float = 0.0
    # The remaining fields are set only for count statistics.
    counts: np.ndarray = np.zeros((2, 0))  # (2, node count) float64: the counts and the baselines
    max_sums: np.ndarray = np.zeros((2, 0))  # (2, Q + 1) float64: Kulldorff's maximum count and excess of k nodes
    total_count: float = 0.0


class Workspace(NamedTuple):
    """One thread's mutable memory. Between kernel calls the stack is empty and nothing is assigned."""

    registers: np.ndarray  # (1,) REGISTERS
    frames: np.ndarray  # (Q + R + 1,) STACK_FRAME
    node_states: np.ndarray  # (Q,) QUERY_NODE_STATE
    assigned_nodes: np.ndarray  # (Q,) int64: the node of each query node
    assigned_edges: np.ndarray  # (R,) int64: the edge of each query edge
    is_blocked: np.ndarray  # (node count,) bool: unusable, in an accepted match, or assigned
    # (capacity,) int32: lists of nodes or edges, each in priority order. The cached neighbour lists come first, each
    # preceded by its length. The frames' lists form a stack from `frame_lists_start`.
    candidates: np.ndarray
    candidate_priorities: np.ndarray  # (capacity,) float64, parallel to `candidates`
    neighbour_list_offsets: np.ndarray  # (3, node count) int64, by direction - 1: into `candidates`; 0 if not cached
    candidate_offsets: np.ndarray  # (node count,) int64: a node's last offset in a frame's list; may be stale
    top_nodes: np.ndarray  # int32: a prefix of the usable nodes in priority order
    bound_nodes: np.ndarray  # (Q + R,) int32: scratch, the nodes that the upper bound is computed from
    bound_priorities: np.ndarray  # (Q + R,) float64: scratch, their priorities
    edge_bounds: np.ndarray  # (R,) float64: scratch, the upper bound of each query edge
    clause_stack: np.ndarray  # float64: scratch for `evaluate_clause`
    incumbents: np.ndarray  # (2,) INCUMBENT: the caller's, and the best match recorded by the kernel
    incumbent_nodes: np.ndarray  # (2, Q) int32: their nodes, in descending index order
    stop_flags: tuple[np.ndarray, np.ndarray]  # either ends the search; the kernel sets the first at `stop_at`


class SearchState(NamedTuple):
    """The first argument of every kernel. Only `workspace` is written to."""

    adjacency: CsrAdjacency
    priorities: NodePriorities
    plan: PlanArrays
    workspace: Workspace


class RootBatch(NamedTuple):
    """The roots of one kernel call, and its output buffers."""

    roots: np.ndarray  # (root count,) int32: nodes or edges
    min_ranks: np.ndarray  # (root count,) int64: the register `min_rank` for each root
    is_root_first: bool = False  # whether a root node must be the first of its match in priority order
    mode: int = ALL_MATCHES
    stop_at: float = np.inf  # in mode BEST_SCORE, a score that ends the search
    step_budget: int = UNLIMITED  # for each root
    is_unfinished: np.ndarray = np.zeros(0, bool)  # (root count,) bool: output
    matches: np.ndarray = np.zeros((0, 0), np.int32)  # (capacity, 1 + Q + R) int32: index in `roots`, nodes, edges
    scores: np.ndarray = np.zeros((0, 0))  # (capacity, 2) float64: the score, and the rounded Fisher score
