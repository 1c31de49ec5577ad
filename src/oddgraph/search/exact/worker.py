"""One thread's workspace, and its calls to the kernels."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from oddgraph.search.exact.bounds import round_score
from oddgraph.search.exact.plans import QueryPlan
from oddgraph.search.exact.prepared_evidence import PreparedEvidence
from oddgraph.search.exact.solutions import Solution
from oddgraph.search.exact.state import (
    ALL_MATCHES,
    INCUMBENT,
    QUERY_NODE_STATE,
    REGISTERS,
    STACK_FRAME,
    UNLIMITED,
    RootBatch,
    SearchState,
    Workspace,
)

# In mode ALL_MATCHES, the capacity of the output buffer grows with the number of roots and with the step budget.
_MIN_MATCHES_PER_ROOT = 17
_STEPS_PER_MATCH = 32


class RootJob(NamedTuple):
    """Some roots of one plan."""

    plan_index: int
    plan: QueryPlan
    ranks: np.ndarray  # (root count,) int64, ascending: positions in the plan's root order
    roots: np.ndarray  # (root count,) int32
    top_nodes: np.ndarray  # int32: a prefix of the nodes in priority order that extends past the last root
    step_budget: int  # for each root


class JobResult(NamedTuple):
    solutions: Iterator[Solution]  # in descending score; lazy, since a job can have millions
    unfinished_ranks: np.ndarray  # int64: the roots that exhausted their step budget or a buffer, or were stopped
    step_count: int


def make_job(evidence: PreparedEvidence, plan_index: int, ranks: np.ndarray, step_budget: int) -> RootJob:
    """Return the job for the roots at `ranks`. It extends the lazily sorted orders, so it is not thread-safe."""
    plan, rank_stop = evidence.get_plan(plan_index), int(ranks.max(initial=0)) + 1
    if (through := evidence.problem.constraints.through) is None:
        roots = evidence.get_root_order(plan).get_prefix(rank_stop)[ranks]
    else:
        roots = np.array([through[rank] for rank in ranks], np.int32)
    top_nodes = evidence.node_order.get_prefix(rank_stop * evidence.is_root_first + 2 * evidence.problem.max_shape_size)
    return RootJob(plan_index, plan, ranks, roots, top_nodes, step_budget)


def allocate_workspace(
    evidence: PreparedEvidence, stop_flags: tuple[np.ndarray, np.ndarray], pooled_workspace: Workspace | None = None
) -> Workspace:
    """Return an empty workspace. Most pages of its large arrays are never touched, and so use no physical memory.

    Page faults are slow, especially on several threads at once, so the large arrays of `pooled_workspace` are reused.
    """
    problem, edge_data = evidence.problem, evidence.edge_data
    query_node_count, query_edge_count = problem.max_shape_size, max(len(shape.edges) for shape in problem.shapes)
    direction_count = 3 if any(shape.directed for shape in problem.shapes) else 1
    frame_lists_start = 1 + direction_count * (len(problem.adjacency.neighbours) + problem.node_count)
    max_list_length = problem.max_degree if edge_data is None else 2 * edge_data.temporal.max_group_size
    capacity = frame_lists_start + 4 * max_list_length + 1024

    registers, node_states = np.zeros(1, REGISTERS), np.zeros(query_node_count, QUERY_NODE_STATE)
    registers["depth"] = node_states["frame_depth"] = -1
    registers["neighbour_lists_top"], registers["frame_lists_start"] = 1, frame_lists_start
    registers["max_list_length"] = max_list_length
    pooled = pooled_workspace if pooled_workspace and len(pooled_workspace.candidates) >= capacity else None
    if pooled:
        pooled.neighbour_list_offsets.fill(0)
    return Workspace(
        registers=registers,
        frames=np.zeros(query_node_count + query_edge_count + 1, STACK_FRAME),
        node_states=node_states,
        assigned_nodes=np.full(query_node_count, -1, np.int64),
        assigned_edges=np.full(query_edge_count, -1, np.int64),
        is_blocked=~problem.is_usable_node,
        candidates=pooled.candidates if pooled else np.empty(capacity, np.int32),
        candidate_priorities=pooled.candidate_priorities if pooled else np.empty(capacity),
        neighbour_list_offsets=pooled.neighbour_list_offsets if pooled else np.zeros((3, problem.node_count), np.int64),
        candidate_offsets=pooled.candidate_offsets if pooled else np.zeros(problem.node_count, np.int64),
        top_nodes=np.zeros(0, np.int32),
        bound_nodes=np.empty(query_node_count + query_edge_count, np.int32),
        bound_priorities=np.empty(query_node_count + query_edge_count),
        edge_bounds=np.empty(query_edge_count),
        clause_stack=np.empty(max((query.stack_size for query in problem.queries), default=1)),
        incumbents=np.zeros(2, INCUMBENT),
        incumbent_nodes=np.empty((2, query_node_count), np.int32),
        stop_flags=stop_flags,
    )


def grow_buffers(workspace: Workspace) -> Workspace:
    """Return `workspace` with twice the capacity for the frames' lists. The cached neighbour lists are kept."""
    registers = workspace.registers[0]
    registers.is_buffer_full = False
    capacity, used = 2 * len(workspace.candidates) - registers.frame_lists_start, slice(registers.neighbour_lists_top)
    candidates, priorities = np.empty(capacity, np.int32), np.empty(capacity)
    candidates[used], priorities[used] = workspace.candidates[used], workspace.candidate_priorities[used]
    return workspace._replace(candidates=candidates, candidate_priorities=priorities)


class SearchWorker:
    """Runs jobs on one thread. `mode` and `stop_at` are those of `RootBatch`."""

    def __init__(
        self,
        evidence: PreparedEvidence,
        stop_flags: tuple[np.ndarray, np.ndarray],
        mode: int,
        stop_at: float = np.inf,
        pooled_workspace: Workspace | None = None,
    ) -> None:
        self.evidence, self.mode, self.stop_at = evidence, mode, float(stop_at)
        self.workspace = allocate_workspace(evidence, stop_flags, pooled_workspace)

    @property
    def is_stopped(self) -> bool:
        return any(stop_flag[0] for stop_flag in self.workspace.stop_flags)

    def run_job(self, job: RootJob, incumbent: Solution) -> JobResult:
        """Search the subtrees of `job.roots` for matches that beat `incumbent`."""
        evidence, workspace, plan = self.evidence, self.workspace, job.plan
        registers = workspace.registers  # indexed by field name, which is faster in Python than record attributes
        registers["edit_count"], registers["step_count"] = plan.edit_count, 0
        # Another root of the incumbent's plan can tie with it, as a cycle's rotations do. The pool breaks such ties.
        is_inclusive = self.mode == ALL_MATCHES or job.plan_index <= incumbent.plan_index
        workspace.incumbents[0] = (
            min(incumbent.edit_count, UNLIMITED),
            len(incumbent.sorted_nodes),
            -incumbent.negative_score,
            -incumbent.negative_fisher_score,
            is_inclusive,
        )
        workspace.incumbent_nodes[0, : len(incumbent.sorted_nodes)] = incumbent.sorted_nodes

        capacity = root_count = len(job.roots)
        if self.mode == ALL_MATCHES:
            capacity = _MIN_MATCHES_PER_ROOT * root_count + job.step_budget // _STEPS_PER_MATCH
        batch = RootBatch(
            roots=job.roots,
            min_ranks=job.ranks + 1 if evidence.is_root_first else np.zeros(root_count, np.int64),
            is_root_first=evidence.is_root_first,
            mode=self.mode,
            stop_at=self.stop_at,
            step_budget=job.step_budget,
            is_unfinished=np.empty(root_count, bool),
            matches=np.empty((capacity, 1 + len(workspace.assigned_nodes) + len(workspace.assigned_edges)), np.int32),
            scores=np.empty((capacity, 2)),
        )
        search = SearchState(
            evidence.problem.adjacency, evidence.priorities, plan.arrays, workspace._replace(top_nodes=job.top_nodes)
        )
        match_count = plan.kernel(search, evidence.edge_data, plan.variant.query.clauses, batch)
        if registers["is_buffer_full"][0]:
            self.workspace = grow_buffers(workspace)
        order = np.argsort(-batch.scores[:match_count, 0]) if match_count > 1 else range(match_count)
        solutions = (
            self._make_solution(job, batch.matches[index].tolist(), *batch.scores[index].tolist()) for index in order
        )
        return JobResult(solutions, job.ranks[batch.is_unfinished], int(registers["step_count"][0]))

    def _make_solution(self, job: RootJob, match: list[int], score: float, fisher_score: float) -> Solution:
        """Convert one entry of `RootBatch.matches` and `RootBatch.scores`."""
        shape, edges_start = job.plan.variant.query.shape, 1 + len(self.workspace.assigned_nodes)
        nodes, edges = tuple(match[1 : 1 + shape.size]), tuple(match[edges_start : edges_start + len(shape.edges)])
        sorted_nodes = tuple(sorted((node for node in nodes if node >= 0), reverse=True))
        subgraph_key = (sorted_nodes, _get_node_pairs(job.plan, nodes)) if self.mode == ALL_MATCHES else None
        key = -round_score(score), job.plan.edit_count, -fisher_score, sorted_nodes, job.plan_index
        return Solution(*key, nodes, edges, score, int(job.ranks[match[0]]), subgraph_key)


def _get_node_pairs(plan: QueryPlan, nodes: tuple[int, ...]) -> frozenset[Hashable]:
    """Return the nodes of each query edge: a (tail, head) tuple if it is directed, and otherwise a set."""
    return frozenset(
        (nodes[tail], nodes[head]) if is_directed else frozenset((nodes[tail], nodes[head]))
        for tail, head, is_directed in plan.variant.edges.values()
    )
