"""A near-linear heuristic for the maximum-weight connected subgraph: the exact optimum on a maximum spanning forest."""

import math

import numpy as np

from oddgraph._core.jit import jit, jit_internal
from oddgraph.search.connected.problem import Problem, compute_node_penalty, get_row, get_step_probability

_BUCKET_COUNT = 1024  # edges are sorted by a key that is quantised to this many values
_POSITIVE_SCORE_WEIGHT = 0.1  # in an edge's key; the main part is the cost of its endpoints with a negative score


@jit
def compute_path_penalties(problem: Problem) -> np.ndarray:
    """Return each node's penalty as an inner node of a path of nodes with the same degree."""
    penalties = np.zeros(len(problem.values), np.float64)
    for node in range(len(penalties)):
        penalties[node] = compute_node_penalty(problem, node, 2 * get_step_probability(problem, node))
    return penalties


@jit
def find_best_subtrees(
    problem: Problem, scores: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Partition a spanning forest into subtrees, of which the best has the highest score of any subtree.

    A subtree scores the `scores` of its nodes, and each of its edges costs the mean of its endpoints' `penalties`.

    Returns:
        The forest's nodes, each after its parent; for each of them, the root of its subtree; and for each of them, the
        score of its subtree if it is that root, or else -inf.
    """
    node_count = len(scores)
    is_relevant = np.zeros(node_count, np.int8)  # a forest bridges gaps of up to two nodes with a negative score
    for node in range(node_count):
        if scores[node] > 0 and problem.is_usable[node]:
            is_relevant[node] = 1
            for neighbour in problem.neighbours[get_row(problem, node)]:
                is_relevant[neighbour] = problem.is_usable[neighbour]
    degrees, parents = _build_forest(problem, scores, penalties, is_relevant)

    # Removing leaves visits each node before its parent, which is then the XOR of its remaining neighbours.
    order, totals, count = np.zeros(node_count, np.int64), scores.copy(), 0
    for leaf in range(node_count):
        node = leaf
        while is_relevant[node] and degrees[node] <= 1:
            is_relevant[node], parent = 0, parents[node] if degrees[node] else node
            order[count], parents[node] = node, node
            count += 1
            if parent != node:
                degrees[parent] -= 1
                parents[parent] ^= node
                gain = totals[node] - (penalties[node] + penalties[parent]) / 2
                if gain > 0:
                    totals[parent] += gain
                    parents[node] = parent
            node = parent

    nodes, roots, root_scores = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, np.float64)
    for index in range(count):
        node = nodes[index] = order[count - 1 - index]
        root_scores[index] = totals[node] if parents[node] == node else -math.inf
        roots[index] = parents[node] = parents[parents[node]]
    return nodes, roots, root_scores


@jit
def _build_forest(
    problem: Problem, scores: np.ndarray, penalties: np.ndarray, is_relevant: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Kruskal's algorithm, and return each node's degree in the forest and the XOR of its neighbours there."""
    node_count, min_cost, max_cost = len(scores), math.inf, -math.inf
    costs, components = np.zeros(node_count, np.float64), np.zeros(node_count, np.int64)
    for node in range(node_count):
        components[node] = node
        if is_relevant[node]:
            cost = penalties[node] / 2 + max(-scores[node], 0.0) / 2 - _POSITIVE_SCORE_WEIGHT * max(scores[node], 0.0)
            costs[node] = math.asinh(cost)  # so that an outlier does not put all other edges in one bucket
            min_cost, max_cost = min(min_cost, costs[node]), max(max_cost, costs[node])

    # A bucket is a linked list of edges. Index 0 ends a list.
    capacity, scale = len(problem.neighbours) // 2 + 1, (_BUCKET_COUNT - 1) / (2 * (max_cost - min_cost) + 1e-9)
    tails, heads, links = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
    buckets, edge = np.zeros(_BUCKET_COUNT, np.int32), 0
    for node in range(node_count - 1, -1, -1):
        if is_relevant[node]:
            for neighbour in problem.neighbours[get_row(problem, node)]:
                if neighbour < node and is_relevant[neighbour]:
                    bucket = int((costs[node] + costs[neighbour] - 2 * min_cost) * scale)
                    edge += 1
                    tails[edge], heads[edge], links[edge], buckets[bucket] = node, neighbour, buckets[bucket], edge

    degrees, neighbour_xors = np.zeros(node_count, np.int64), np.zeros(node_count, np.int64)
    for bucket in range(_BUCKET_COUNT):
        edge = buckets[bucket]
        while edge:
            tail, head, edge = tails[edge], heads[edge], links[edge]
            tail_component, head_component = _find_component(components, tail), _find_component(components, head)
            if tail_component != head_component:
                components[max(tail_component, head_component)] = min(tail_component, head_component)
                degrees[tail] += 1
                degrees[head] += 1
                neighbour_xors[tail] ^= head
                neighbour_xors[head] ^= tail
    return degrees, neighbour_xors


@jit_internal
def _find_component(components: np.ndarray, node: int) -> int:
    """Return the representative of `node` in the union-find array `components`, with path halving."""
    while components[node] != node:
        components[node] = components[components[node]]
        node = components[node]
    return node
