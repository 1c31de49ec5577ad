"""Finds the least probable dense subgraph around each seed node: a near-clique, or a bipartite block.

Each node keeps a bounded list of *candidate edges*, those of highest surprisal, so the cost per seed is independent of
its degree. The candidate nodes are the seed's candidate neighbours, the seed, and the nodes that are adjacent to
several of those neighbours. In a block, the neighbours are the first side and the others the second. Greedy peeling
(Charikar 2000) removes the candidate of lowest weighted degree in each step, and keeps the set that maximises::

    penalised_log_likelihood = sum(edge surprisal) + m log(m / p) + (p - m) log(1 - m / p) - k log(e n / k)

for ``k`` of the graph's ``n`` nodes, with ``m`` edges among ``p`` possible ones and ``2 m > p``. This is the log
likelihood ratio of a separate density for the subgraph, minus the description length of its members.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph._core.arrays import find_lower_bound
from oddgraph._core.jit import jit, jit_inline
from oddgraph._core.resources import map_blocks
from oddgraph._core.sparse import plan_row_blocks, sum_rows

MAX_CANDIDATES = 64  # nodes per seed, and the width of an adjacency bit mask
MIN_TRUNCATED_SIZE = MAX_CANDIDATES // 2  # a subgraph of this size may be a part of a larger one
_MAX_LINK_SCORE = 1.0  # a subgraph whose mean link score is not below this is explained, and is discarded
_MAX_ATTEMPTS = 3  # peelings per seed
_MIN_MEMBERS = 4
_MIN_SIDE_SIZE = 3
_MEMBERS_PER_MISSED_MEMBER = 5  # bounds the estimate of missed members, unless the subgraph may be truncated


class LinkScoreInputs(NamedTuple):
    """The symmetric adjacency in CSR form, and the terms of the link score, in standard deviations of random pairs."""

    offsets: np.ndarray  # (nodes + 1,) uint32
    neighbours: np.ndarray  # (entries,) uint32, ascending within a node
    attribute_scores: np.ndarray  # (entries,) float32: the term that does not depend on the subgraph
    common_neighbour_counts: np.ndarray  # (entries,) float32
    degree: np.ndarray  # (nodes,) int32
    common_neighbour_weight: float  # of log((1 + common neighbour count) / (1 + its expected value))
    common_neighbour_rate: float  # the expected count, divided by the product of the two degrees


class DenseSubgraphs(NamedTuple):
    """Subgraphs, which may overlap or repeat."""

    penalised_log_likelihoods: np.ndarray  # (subgraphs,) float64, positive
    link_scores: np.ndarray  # (subgraphs,) float64: the mean over the edges, counting only external common neighbours
    edge_counts: np.ndarray  # (subgraphs,) int32
    side_sizes: np.ndarray  # (subgraphs, 2) int32; the second is 0 for a near-clique
    members: np.ndarray  # (side_sizes.sum(),) int32 node indices, by subgraph and then by side

    @property
    def pair_counts(self) -> np.ndarray:
        """(subgraphs,): the number of possible edges."""
        first, second = self.side_sizes.T
        return np.where(second > 0, first * second, first * (first - 1) // 2)


class _CandidateEdges(NamedTuple):
    """Each node's candidate edges in CSR form, by descending surprisal."""

    offsets: np.ndarray  # (nodes + 1,) uint32
    neighbours: np.ndarray  # (candidate edges,) uint32
    entries: np.ndarray  # (candidate edges,) int32 indices into the per-entry arrays of `LinkScoreInputs`
    surprisal: np.ndarray  # (candidate edges,) float32, positive


def find_dense_subgraphs(
    adjacency: sp.csr_array, surprisal: np.ndarray, inputs: LinkScoreInputs, ranks: np.ndarray, *, is_bipartite: bool
) -> DenseSubgraphs:
    """Return at most one subgraph for each seed node.

    Args:
        adjacency: The matrix that `inputs` describes.
        surprisal: (entries,) float32, -log of each edge's probability. An edge with 0 is no candidate.
        inputs: Determine the link scores.
        ranks: (nodes,) int32. Of two edges with equal surprisal, that to the node of lower rank is preferred.
        is_bipartite: Whether to find blocks instead of near-cliques.
    """
    max_length = MAX_CANDIDATES // 2 if is_bipartite else MAX_CANDIDATES - 1
    lengths = np.minimum(sum_rows(adjacency, (surprisal > 0).astype(np.int32)), max_length)
    arrays = (np.empty(lengths.sum(), dtype) for dtype in (np.uint32, np.int32, np.float32))
    candidates = _CandidateEdges(np.r_[0, lengths.cumsum()].astype(np.uint32), *arrays)
    blocks = plan_row_blocks(adjacency)
    map_blocks(lambda start, stop: _select_candidate_edges(inputs, surprisal, ranks, candidates, start, stop), *blocks)

    def search_block(start: int, stop: int) -> DenseSubgraphs:
        capacity = stop - start
        output = DenseSubgraphs(
            np.empty(capacity),
            np.empty(capacity),
            np.zeros(capacity, np.int32),
            np.zeros((capacity, 2), np.int32),
            np.empty(capacity * MAX_CANDIDATES, np.int32),
        )
        count = _search_seeds(candidates, inputs, is_bipartite, np.zeros(len(ranks), np.uint8), output, start, stop)
        return DenseSubgraphs._make(
            [*(array[:count] for array in output[:-1]), output.members[: output.side_sizes.sum()].copy()]
        )

    return DenseSubgraphs(*map(np.concatenate, zip(*map_blocks(search_block, *blocks), strict=True)))


@jit
def _select_candidate_edges(
    inputs: LinkScoreInputs,
    surprisal: np.ndarray,
    ranks: np.ndarray,
    candidates: _CandidateEdges,
    start: int,
    stop: int,
) -> None:
    """Fill `candidates`, whose offsets are set, for the nodes in [start, stop) by a bounded insertion sort."""
    offsets, neighbours, entries, values = candidates
    for node in range(start, stop):
        list_start, list_stop = np.int64(offsets[node]), np.int64(offsets[node + 1])
        filled_stop = list_start
        for entry in range(inputs.offsets[node], inputs.offsets[node + 1]):
            value, neighbour, index = surprisal[entry], inputs.neighbours[entry], filled_stop
            if value <= 0:
                continue
            while index > list_start and (
                values[index - 1] < value
                or (values[index - 1] == value and ranks[neighbours[index - 1]] > ranks[neighbour])
            ):
                if index < list_stop:
                    values[index], entries[index] = values[index - 1], entries[index - 1]
                    neighbours[index] = neighbours[index - 1]
                index -= 1
            if index < list_stop:
                values[index], entries[index], neighbours[index] = value, entry, neighbour
            filled_stop = min(filled_stop + 1, list_stop)


@jit
def _search_seeds(
    candidates: _CandidateEdges,
    inputs: LinkScoreInputs,
    is_bipartite: bool,
    scratch: np.ndarray,
    output: DenseSubgraphs,
    start: int,
    stop: int,
) -> int:
    """Append to `output` the subgraph of each seed in [start, stop) that has one, and return their number.

    `scratch` is (nodes,) uint8, and all zero between the calls of the kernels below. Those share these arguments, which
    are indexed by candidate:

    - `nodes`: (MAX_CANDIDATES,) int64 node indices, of which the first `count` are valid.
    - `split`: The candidates below this index are the first side. It equals `count` for a near-clique.
    - `weights`: (MAX_CANDIDATES, MAX_CANDIDATES) float32, symmetric: each edge's surprisal, and 0 without an edge.
    - `entries`: Same shape, int32: each edge's index in `inputs`. Undefined without an edge.
    - `masks`: (MAX_CANDIDATES,) uint64. Bit ``j`` of ``masks[i]`` is set if both are members and adjacent.
    """
    size = MAX_CANDIDATES
    nodes, removal_steps, visited = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size**2, np.uint32)
    weights, entries = np.empty((size, size), np.float32), np.empty((size, size), np.int32)
    weighted_degrees, masks = np.empty(size, np.float32), np.empty(size, np.uint64)
    subgraph_count = member_count = 0
    for seed in range(start, stop):
        neighbours = candidates.neighbours[candidates.offsets[seed] : candidates.offsets[seed + 1]]
        if len(neighbours) < _MIN_SIDE_SIZE:
            continue
        for i, neighbour in enumerate(neighbours):
            nodes[i] = neighbour
        nodes[len(neighbours)] = seed
        count = _add_two_hop_candidates(candidates, nodes, len(neighbours), scratch, visited)
        split = len(neighbours) if is_bipartite else count
        if is_bipartite and count - split < _MIN_SIDE_SIZE:
            continue

        _build_weight_matrix(candidates, nodes, count, split, scratch, weights, entries)
        for _ in range(_MAX_ATTEMPTS):
            best_step, log_likelihood = _peel_candidates(
                weights, count, split, len(scratch), weighted_degrees, removal_steps
            )
            if log_likelihood <= 0:
                break
            for i in range(count):
                masks[i] = 0
                for j in range(count if removal_steps[i] >= best_step else 0):
                    masks[i] |= np.uint64((removal_steps[j] >= best_step) & (weights[i, j] > 0)) << j
            _add_non_candidate_edges(inputs, nodes, count, split, masks, entries)
            link_score, edge_count = _compute_mean_link_score(inputs, nodes, count, masks, entries)
            if link_score < _MAX_LINK_SCORE:
                output.penalised_log_likelihoods[subgraph_count] = log_likelihood
                output.link_scores[subgraph_count], output.edge_counts[subgraph_count] = link_score, edge_count
                for i in range(count):
                    if masks[i]:
                        output.members[member_count] = nodes[i]
                        output.side_sizes[subgraph_count, int(i >= split)] += 1
                        member_count += 1
                subgraph_count += 1
                break
            for i in range(count):  # An explained subgraph can mask an anomalous one: remove its edges and peel again.
                for j in range(count if masks[i] else 0):
                    weights[i, j] *= masks[j] == 0
    return subgraph_count


@jit_inline
def _add_two_hop_candidates(
    candidates: _CandidateEdges, nodes: np.ndarray, neighbour_count: int, path_counts: np.ndarray, visited: np.ndarray
) -> int:
    """Append the nodes that are candidate neighbours of the most ``nodes[:neighbour_count]``, and return the new count.

    ``nodes[neighbour_count]`` is the seed. `path_counts` is the zeroed scratch array, and `visited` is a
    (MAX_CANDIDATES**2,) uint32 buffer.
    """
    visited_count = max_path_count = 0
    for i in range(neighbour_count):
        for index in range(candidates.offsets[nodes[i]], candidates.offsets[nodes[i] + 1]):
            visited[visited_count] = node = candidates.neighbours[index]
            visited_count += path_counts[node] == 0
            path_counts[node] += 1
    count = neighbour_count + 1
    for i in range(count):
        path_counts[nodes[i]] = 0
    for index in range(visited_count):
        max_path_count = max(max_path_count, path_counts[visited[index]])
    for path_count in range(max_path_count, max(_MIN_SIDE_SIZE, max_path_count // 2) - 1, -1):
        for index in range(visited_count):
            if path_counts[visited[index]] == path_count and count < MAX_CANDIDATES:
                nodes[count] = visited[index]
                count += 1
    for index in range(visited_count):
        path_counts[visited[index]] = 0
    return count


@jit_inline
def _build_weight_matrix(
    candidates: _CandidateEdges,
    nodes: np.ndarray,
    count: int,
    split: int,
    local_indices: np.ndarray,
    weights: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Fill `weights` and `entries` with the candidate edges among `nodes`; in a block, only those between the sides.

    `local_indices` is the zeroed scratch array. It temporarily holds 1 + each node's index in `nodes`.
    """
    for i in range(count):
        local_indices[nodes[i]] = i + 1
        for j in range(count):
            weights[i, j] = 0
    for i in range(count):
        for index in range(candidates.offsets[nodes[i]], candidates.offsets[nodes[i] + 1]):
            j = int(local_indices[candidates.neighbours[index]]) - 1
            if j >= 0 and (split == count or (i < split) != (j < split)):
                weights[i, j] = weights[j, i] = candidates.surprisal[index]
                entries[i, j] = entries[j, i] = candidates.entries[index]
    for i in range(count):
        local_indices[nodes[i]] = 0


@jit_inline
def _peel_candidates(
    weights: np.ndarray,
    count: int,
    split: int,
    node_count: int,
    weighted_degrees: np.ndarray,
    removal_steps: np.ndarray,
) -> tuple[int, float]:
    """Peel greedily, and return the best step and its penalised log likelihood, which is 0 if none is positive.

    Sets the int64 `removal_steps` so that the best subgraph is the candidates with ``removal_steps >= best step``.
    `weighted_degrees` is a (MAX_CANDIDATES,) float32 buffer, and `node_count` is that of the graph.
    """
    surprisal, edge_count = np.float64(0), 0
    for i in range(count):
        weighted_degrees[i], removal_steps[i] = 0, MAX_CANDIDATES
        for j in range(count):
            weighted_degrees[i] += weights[i, j]
            edge_count += weights[i, j] > 0
        surprisal += weighted_degrees[i] / 2
    edge_count //= 2

    first_size, second_size = split, count - split
    best_step, best_log_likelihood = 0, 0.0
    for step in range(count):
        size = first_size + second_size
        if size < _MIN_MEMBERS or (split < count and min(first_size, second_size) < _MIN_SIDE_SIZE):
            break
        pair_count = first_size * second_size if split < count else size * (size - 1) // 2
        if 2 * edge_count > pair_count:
            density = edge_count / pair_count
            cost = size * math.log(math.e * node_count / size)
            cost -= edge_count * math.log(density) + (pair_count - edge_count) * math.log(1 - density + 1e-12)
            if surprisal - cost > best_log_likelihood:
                best_step, best_log_likelihood = step, surprisal - cost
        removed, min_priority = 0, np.inf
        for i in range(count):
            # Proportional to the weighted degree divided by the size of the opposite side.
            priority = weighted_degrees[i] * (first_size if i < split else second_size)
            if priority < min_priority:
                removed, min_priority = i, priority
        surprisal -= weighted_degrees[removed]
        for j in range(count):
            weighted_degrees[j] -= weights[removed, j]
            edge_count -= (weights[removed, j] > 0) & (removal_steps[j] == MAX_CANDIDATES)
        weighted_degrees[removed], removal_steps[removed] = np.inf, step
        first_size, second_size = (first_size - 1, second_size) if removed < split else (first_size, second_size - 1)
    return best_step, best_log_likelihood


@jit_inline
def _add_non_candidate_edges(
    inputs: LinkScoreInputs, nodes: np.ndarray, count: int, split: int, masks: np.ndarray, entries: np.ndarray
) -> None:
    """Add to `masks`, and to the lower triangle of `entries`, the edges between members that are no candidate edges."""
    for i in range(count):
        for j in range(i if masks[i] else 0):
            if masks[j] and not masks[i] >> j & 1 and (split == count or j < split <= i):
                # A member has at least one edge, so excluding the last entry from the search keeps `entry` in its row.
                last_entry = inputs.offsets[nodes[i] + 1] - 1
                entry = find_lower_bound(
                    inputs.neighbours, int(np.int64(inputs.offsets[nodes[i]])), last_entry, nodes[j]
                )
                if inputs.neighbours[entry] == nodes[j]:
                    masks[i] |= np.uint64(1) << j
                    masks[j] |= np.uint64(1) << i
                    entries[i, j] = entry


@jit_inline
def _compute_mean_link_score(
    inputs: LinkScoreInputs, nodes: np.ndarray, count: int, masks: np.ndarray, entries: np.ndarray
) -> tuple[float, int]:
    """Return the mean link score of the edges in `masks`, counting only external neighbours, and the edge count."""
    # The minimum count of external common neighbours over the edges estimates the members that the search missed.
    member_count, missed_count = 0, np.inf
    for i in range(count):
        member_count += masks[i] != 0
        for j in range(i):
            if masks[i] >> j & 1:
                external_count = inputs.common_neighbour_counts[entries[i, j]] - _count_bits(masks[i] & masks[j])
                missed_count = min(missed_count, external_count)
    if member_count < MIN_TRUNCATED_SIZE:
        missed_count = min(missed_count, member_count // _MEMBERS_PER_MISSED_MEMBER)

    total, edge_count = 0.0, 0
    for i in range(count):
        rate = inputs.common_neighbour_rate * (inputs.degree[nodes[i]] - _count_bits(masks[i]) - missed_count)
        for j in range(i):
            if masks[i] >> j & 1:
                observed = (
                    inputs.common_neighbour_counts[entries[i, j]] - _count_bits(masks[i] & masks[j]) - missed_count
                )
                expected = rate * (inputs.degree[nodes[j]] - _count_bits(masks[j]) - missed_count)
                log_ratio = math.log((1 + observed) / (1 + expected))
                total += inputs.attribute_scores[entries[i, j]] + inputs.common_neighbour_weight * log_ratio
                edge_count += 1
    return total / edge_count, edge_count


@jit
def _count_bits(mask: np.uint64) -> int:
    """Return the population count of `mask`, by Kernighan's method."""
    count = 0
    while mask:
        mask &= mask - np.uint64(1)
        count += 1
    return count
