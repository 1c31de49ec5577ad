"""The upper bound on the key of a partial match, and its comparison with the incumbent.

Each unassigned query node and query edge is credited with its best remaining candidate, regardless of the others. A
query node with an assigned neighbour takes the head of its candidate list, and a set of k twins the first k entries.
Any other query node takes the best unblocked node of the graph, which is the bound of Zhang et al. The bound of a
complete match is its own key.

`Workspace.bound_nodes` and `Workspace.bound_priorities` hold the `unassigned_count` credited nodes, followed by the
assigned nodes, `node_count` in all.
"""

import numpy as np

from oddgraph._core.jit import jit_internal
from oddgraph.evidence.count_bounds import compute_count_upper_bound
from oddgraph.evidence.scores import FISHER, FLOW, KULLDORFF, NONE, POISSON, compute_pvalue_score
from oddgraph.search.exact.adjacency import IN, OUT
from oddgraph.search.exact.candidates import find_shortest_list, get_list_depth, is_before, sort_by_priority
from oddgraph.search.exact.feasibility import EdgeSearchData, is_feasible_assignment
from oddgraph.search.exact.path_bounds import (
    PathBoundTables,
    compute_edge_upper_bound,
    count_unassigned_successors,
    get_bound_table,
    get_pair_gain,
)
from oddgraph.search.exact.state import SearchState, to_int64

_MAX_REJECTED_CANDIDATES = 24  # after this many, the remaining candidates of a list are assumed to be feasible
_VELTKAMP_FACTOR = 2.0**23 + 1  # splits 23 of the 53 significand bits off a float64


@jit_internal
def round_score(score: float) -> float:
    """Round `score` to 30 significant bits, so that ties within about one part in 10^9 are transitive."""
    scaled = score * _VELTKAMP_FACTOR
    return scaled - (scaled - score) if abs(scaled) < np.inf else score


@jit_internal
def sort_descending(values: np.ndarray, count: int) -> None:
    """Sort ``values[:count]`` in place, by insertion sort."""
    for index in range(1, count):
        value = values[index]
        while index and values[index - 1] < value:
            values[index] = values[index - 1]
            index -= 1
        values[index] = value


@jit_internal
def can_beat_incumbent(search: SearchState, edge_data: EdgeSearchData | None) -> bool:
    """Return whether the upper bound beats the incumbent, and store it in the registers `score` and `fisher_score`."""
    priorities, plan, workspace = search.priorities, search.plan, search.workspace
    registers, values, code = workspace.registers[0], workspace.bound_priorities, priorities.statistic_code
    registers.step_count += len(plan.active_nodes)
    if edge_data is not None and priorities.has_edge_evidence:
        _bound_query_edges(search, edge_data.tables)
    unassigned_count = _bound_unassigned_nodes(search, edge_data)
    if unassigned_count < 0:
        return False
    _limit_to_top_nodes(search, unassigned_count)

    node_count = unassigned_count
    for query_node in plan.active_nodes:
        node = workspace.assigned_nodes[query_node]
        if node >= 0:
            workspace.bound_nodes[node_count], values[node_count] = node, priorities.values[node]
            node_count += 1
    registers.score = registers.fisher_score = 0.0
    if code in (POISSON, KULLDORFF):
        registers.score = _compute_count_bound(search, unassigned_count, node_count)
    elif code == FLOW:
        if edge_data is not None:
            registers.score = _compute_flow_bound(search, edge_data.tables)
    elif code != NONE:
        pvalue_count = node_count if priorities.has_node_pvalues else 0
        if edge_data is not None and priorities.has_edge_evidence:
            for query_edge in plan.active_edges:
                values[pvalue_count] = workspace.edge_bounds[query_edge]
                pvalue_count += 1
        sort_descending(values, pvalue_count)
        for index in range(pvalue_count):  # from descending priorities to ascending p-values
            values[index] = -values[index]
        registers.score = compute_pvalue_score(code, values, pvalue_count, priorities.alpha_max)
        incumbent_score = workspace.incumbents[registers.incumbent_index].score
        if round_score(registers.score) == incumbent_score or unassigned_count == 0:
            registers.fisher_score = round_score(compute_pvalue_score(to_int64(FISHER), values, pvalue_count, 1.0))
    return _is_key_better(search, node_count)


@jit_internal
def _bound_unassigned_nodes(search: SearchState, edge_data: EdgeSearchData | None) -> int:
    """Credit each unassigned query node with a node and a priority, or with -1 and inf if it has no candidate list.

    Returns the number of unassigned query nodes, or -1 if one of them has no feasible candidate.
    """
    plan, workspace, has_edge_evidence = search.plan, search.workspace, search.priorities.has_edge_evidence
    candidates, priorities = workspace.candidates, workspace.candidate_priorities
    unassigned_count = 0
    for query_node in plan.active_nodes:
        twin = plan.query_nodes[query_node].previous_twin
        if workspace.assigned_nodes[query_node] >= 0 or (twin >= 0 and workspace.assigned_nodes[twin] < 0):
            continue
        list_depth, state = get_list_depth(search, query_node), workspace.node_states[query_node]
        has_list = list_depth >= 0 or (state.assigned_degree > 0 and not has_edge_evidence)
        cursor, stop, neighbour, checked_depth = find_shortest_list(search, query_node) if has_list else (0, 0, -1, 0)
        if edge_data is not None and not (has_edge_evidence and list_depth == state.frame_depth):
            neighbour = -1  # the edges assigned since the list was built can make a candidate's edges infeasible
        twin, rejected_count = query_node, 0
        while twin >= 0:
            priority, node = np.inf, -1
            if has_list:
                while cursor < stop and rejected_count < _MAX_REJECTED_CANDIDATES:
                    if is_feasible_assignment(
                        search, edge_data, query_node, to_int64(candidates[cursor]), neighbour, checked_depth
                    ):
                        break
                    rejected_count += not workspace.is_blocked[candidates[cursor]]
                    cursor += 1
                if cursor == stop:
                    return -1
                if not has_edge_evidence:
                    priority, node = priorities[cursor], candidates[cursor]
                elif (
                    _tighten_edge_bound(search, twin, list_depth, priorities[cursor])
                    and not search.priorities.has_node_pvalues
                ):
                    priority, node = 0.0, candidates[cursor]
                cursor += 1
            workspace.bound_priorities[unassigned_count], workspace.bound_nodes[unassigned_count] = priority, node
            unassigned_count, twin = unassigned_count + 1, plan.query_nodes[twin].next_twin
    return unassigned_count


@jit_internal
def _tighten_edge_bound(search: SearchState, query_node: int, list_depth: int, priority: float) -> bool:
    """Limit to `priority` the bound of the query edge from `query_node` that the frame at `list_depth` was built from.

    Returns whether that query edge's bound is now `priority`.
    """
    spec, edge_bounds = search.plan.query_nodes[query_node], search.workspace.edge_bounds
    frame = search.workspace.frames[list_depth]
    for half_edge in search.plan.half_edges[spec.half_edge_start : spec.half_edge_stop]:
        if frame.is_bounding and half_edge.neighbour == frame.assigned_neighbour and half_edge.label == frame.label:
            edge_bounds[half_edge.query_edge] = min(priority, edge_bounds[half_edge.query_edge])
            return edge_bounds[half_edge.query_edge] == priority
    return False


@jit_internal
def _limit_to_top_nodes(search: SearchState, unassigned_count: int) -> None:
    """Limit the k-th best credited node to the k-th best unblocked node, since the nodes of a match are distinct."""
    workspace = search.workspace
    nodes, priorities, top_nodes = workspace.bound_nodes, workspace.bound_priorities, workspace.top_nodes
    sort_by_priority(priorities, nodes, 0, unassigned_count)
    rank, max_rank = workspace.registers[0].min_rank, len(top_nodes) - 1
    for index in range(unassigned_count):
        rank_limit = min(max_rank, rank + _MAX_REJECTED_CANDIDATES)
        while rank < rank_limit and workspace.is_blocked[top_nodes[rank]]:
            rank += 1
        node = top_nodes[min(rank, max_rank)]
        if is_before(priorities[index], nodes[index], search.priorities.values[node], node):
            priorities[index], nodes[index] = search.priorities.values[node], node
        rank += 1


@jit_internal
def _compute_count_bound(search: SearchState, unassigned_count: int, node_count: int) -> float:
    """Bound a count statistic. A credited node of negative priority -d adds at least d to baseline - count."""
    priorities, workspace = search.priorities, search.workspace
    count, baseline, added_score = 0.0, 0.0, 0.0
    for index in range(unassigned_count):
        added_score += max(workspace.bound_priorities[index], 0.0)
        baseline -= min(workspace.bound_priorities[index], 0.0)
    for index in range(unassigned_count, node_count):
        count += priorities.counts[0, workspace.bound_nodes[index]]
        baseline += priorities.counts[1, workspace.bound_nodes[index]]
    added_count, added_excess = priorities.max_sums[0, unassigned_count], priorities.max_sums[1, unassigned_count]
    return compute_count_upper_bound(
        priorities.statistic_code, priorities.total_count, count, baseline, added_score, added_count, added_excess
    )


@jit_internal
def _bound_query_edges(search: SearchState, tables: PathBoundTables) -> None:
    """Fill `Workspace.edge_bounds`. The first query edge of an unassigned path segment bounds the whole segment."""
    workspace, nodes = search.workspace, search.workspace.assigned_nodes
    for query_edge in search.plan.active_edges:
        spec, edge = search.plan.query_edges[query_edge], workspace.assigned_edges[query_edge]
        tail, head = nodes[spec.tail], nodes[spec.head]
        successor_count = count_unassigned_successors(search, query_edge) if edge < 0 else 0
        if edge >= 0:
            bound = compute_edge_upper_bound(search, tables, query_edge, 0, edge, tail, head)
        elif spec.previous_edge >= 0:
            bound, incoming = 0.0, workspace.assigned_edges[spec.previous_edge]
            if incoming >= 0:
                table, remainder = get_bound_table(tables, successor_count + 1)
                bound = tables.by_edge[table, incoming] + remainder - tables.by_edge[0, incoming]
        else:
            table, remainder = get_bound_table(tables, successor_count)
            bound = tables.maxima[table]
            for is_head in range(2):
                node = head if is_head else tail
                if node >= 0 and not (is_head and successor_count):
                    outgoing_bound, incoming_bound = tables.by_node[table, node], tables.by_node[-1, node]
                    directed_bound = incoming_bound if is_head else outgoing_bound
                    bound = min(bound, directed_bound if spec.is_directed else max(outgoing_bound, incoming_bound))
            bound += remainder
            if spec.leaf >= 0:
                bound += _bound_node_score(tables, nodes[spec.leaf])
            if spec.is_after_root and successor_count == spec.successor_count:
                bound = min(bound, workspace.registers[0].root_priority)
        workspace.edge_bounds[query_edge] = bound


@jit_internal
def _bound_node_score(tables: PathBoundTables, node: int) -> float:
    """Return the flow term of `node`, or the maximum over all nodes if it is -1."""
    return tables.terms.node[node] if node >= 0 else tables.max_node_score


@jit_internal
def _compute_flow_bound(search: SearchState, tables: PathBoundTables) -> float:
    """Sum `Workspace.edge_bounds`, and the bounds of the query nodes between paths and of their pass-through pairs."""
    plan, workspace = search.plan, search.workspace
    total = tables.terms.score_offset
    for query_edge in plan.active_edges:
        total += workspace.edge_bounds[query_edge]
    for query_node in plan.active_nodes:
        spec = plan.query_nodes[query_node]
        if spec.is_on_path:
            continue
        total += _bound_node_score(tables, workspace.assigned_nodes[query_node])
        start, stop = spec.half_edge_start, spec.half_edge_stop
        for in_index in range(start, stop if spec.is_pass_through else 0):
            for out_index in range(start, stop if plan.half_edges[in_index].direction == IN else 0):
                if plan.half_edges[out_index].direction == OUT:
                    incoming = workspace.assigned_edges[plan.half_edges[in_index].query_edge]
                    outgoing = workspace.assigned_edges[plan.half_edges[out_index].query_edge]
                    total += tables.terms.default_pair_score
                    if outgoing < 0:
                        total += tables.max_gain
                    else:
                        total += (
                            tables.max_gain_into[outgoing]
                            if incoming < 0
                            else get_pair_gain(tables, incoming, outgoing)
                        )
    return total


@jit_internal
def _is_key_better(search: SearchState, node_count: int) -> bool:
    """Compare the bound with the incumbent by score, edit count, Fisher score, and node indices from the largest."""
    workspace, registers = search.workspace, search.workspace.registers[0]
    score, incumbent = round_score(registers.score), workspace.incumbents[registers.incumbent_index]
    if score != incumbent.score:
        return score > incumbent.score
    if registers.edit_count != incumbent.edit_count:
        return registers.edit_count < incumbent.edit_count
    if registers.fisher_score != incumbent.fisher_score:
        return registers.fisher_score > incumbent.fisher_score
    sort_descending(workspace.bound_nodes, node_count)
    for index in range(min(node_count, incumbent.node_count)):
        if workspace.bound_nodes[index] != workspace.incumbent_nodes[registers.incumbent_index, index]:
            return workspace.bound_nodes[index] < workspace.incumbent_nodes[registers.incumbent_index, index]
    return node_count < incumbent.node_count or (node_count == incumbent.node_count and incumbent.is_inclusive)
