"""The heuristic for sets of limited size: a beam search that extends the best sets of each size by one node.

Extensions compete first with those that add the same node, and the winners then compete for the beam. So the beam does
not fill with variants of one set, and it can follow a path of ordinary nodes to a second group of anomalous ones.

The sets that it keeps for a size do not depend on `Limits.max_size`, so a larger limit never gives a lower score.
"""

import math
from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.evidence.scores import FISHER
from oddgraph.search.connected.problem import (
    Candidate,
    Problem,
    StopFlags,
    compute_statistic,
    get_row,
    has_pvalues,
    is_stopped,
    mix_bits,
)

_FULL_WIDTH_SIZE = 50  # beyond this size the beam narrows, so that each size takes about the same time
_MIN_WIDTH = 4
_MAX_SLOT_COUNT = 1 << 18  # unless there are more nodes
_MAX_NEIGHBOURS = 16  # of one member, the most anomalous that are tried
_TIE_WEIGHT = 1e-9  # of the sum of the members' evidence, in the key by which sets are kept

_EXTENSION = np.dtype(
    (np.record, [("key", "f8"), ("score", "f8"), ("hash", "i8"), ("size", "i8"), ("parent", "i8"), ("node", "i8")]),
    align=True,
)


class Beam(NamedTuple):
    """The arrays of one beam search. They are int64 unless stated otherwise."""

    members: np.ndarray  # (2, width, max size): by the parity of the size, the ascending nodes of each kept set
    slots: np.ndarray  # (a multiple of the node count,) `_EXTENSION`: the best extensions that add each node
    used_slots: np.ndarray  # the number of slots that the current size has used, and then their indices
    heap: np.ndarray  # (width + 1,) `_EXTENSION`: the best of the slots, as a min-heap by key from index 1
    hashes: np.ndarray  # the sets that entered the heap, as a hash table that overwrites on collision
    marks: np.ndarray  # (node count,): the last set that had each node as a member or an extension
    nodes: np.ndarray  # (max size,) scratch
    pvalues: np.ndarray  # (max size,) float64 scratch
    best_nodes: np.ndarray  # (max size,)


def search_beam(problem: Problem, best: Candidate, stop_flags: StopFlags, width: int, slots_per_node: int) -> Candidate:
    """Return the better of `best` and the best set found with `width` sets of each size. It ignores the penalty."""
    node_count, max_size = len(problem.values), problem.limits.max_size
    slot_count = node_count * max(min(slots_per_node, _MAX_SLOT_COUNT // max(node_count, 1)), 1)
    beam = Beam(
        np.zeros((2, width, max_size), np.int64),
        np.zeros(slot_count, _EXTENSION),
        np.zeros(slot_count + 1, np.int64),
        np.zeros(width + 1, _EXTENSION),
        np.zeros(32 * width, np.int64),
        np.zeros(node_count, np.int64),
        np.zeros(max_size, np.int64),
        np.zeros(max_size),
        np.zeros(max_size, np.int64),
    )
    score, size = _run_beam(problem, beam, stop_flags)
    return Candidate(score, beam.best_nodes[:size]) if score > best.score else best


@jit_no_refcount
def _run_beam(problem: Problem, beam: Beam, stop_flags: StopFlags) -> tuple[float, int]:
    """Return the best score and the size of its set, whose nodes are then in `Beam.best_nodes`."""
    best_score, best_size, set_count, mark = -math.inf, 0, 1, 0
    for size in range(1, problem.limits.max_size + 1):
        parents, children = beam.members[(size - 1) % 2], beam.members[size % 2]
        for parent in range(set_count):
            if not is_stopped(stop_flags):
                mark += 1
                _extend_set(problem, beam, parents[parent, : size - 1], parent, mark)
        heap = beam.heap[: max(len(children) * _FULL_WIDTH_SIZE**2 // size**2, _MIN_WIDTH) + 1]
        _fill_heap(beam, heap)
        set_count = 0
        for index in range(len(heap) - 1, 0, -1):
            entry = heap[index]
            if entry.key > -math.inf:
                _insert_node(parents[entry.parent, : size - 1], entry.node, children[set_count])
                set_count += 1
                if entry.score > best_score and size >= problem.limits.min_size:
                    best_score, best_size = entry.score, size
                    _insert_node(parents[entry.parent, : size - 1], entry.node, beam.best_nodes)
    return best_score, best_size


@jit_internal
def _extend_set(problem: Problem, beam: Beam, members: np.ndarray, parent: int, mark: int) -> None:
    """Offer the slots each set of `members` and one adjacent node, or each root node if `members` is empty."""
    count = baseline = weight = evidence = score = 0.0
    set_hash, size, scored_pvalue = 0, len(members) + 1, -1.0
    for node in members:
        beam.marks[node] = mark
        count, baseline = count + problem.values[node], baseline + problem.baselines[node]
        weight, evidence = weight + problem.node_weights[node], evidence + _get_evidence(problem, node)
        set_hash ^= _hash_node(node)
    for index in range(max(len(members), 1)):
        row = get_row(problem, members[index]) if size > 1 else slice(0, len(problem.values))
        remaining_count = _MAX_NEIGHBOURS if size > 1 else len(problem.values)
        for offset in range(row.start, row.stop):
            node = problem.neighbours[offset] if size > 1 else offset
            if not remaining_count:
                break
            if beam.marks[node] == mark or not problem.is_usable[node] or (size == 1 and not problem.is_root[node]):
                continue
            beam.marks[node], remaining_count, value = mark, remaining_count - 1, problem.values[node]
            if weight + problem.node_weights[node] > problem.limits.max_weight:
                continue
            if not has_pvalues(problem):
                score = compute_count_score(
                    count + value, baseline + problem.baselines[node], *problem.score_parameters
                )
            else:
                if value > problem.alpha_max and problem.score_parameters[0] < FISHER:
                    value = 1.0  # all p-values that are significant at no level give the same score
                if value != scored_pvalue:
                    _insert_node(members, node, beam.nodes)
                    score, scored_pvalue = compute_statistic(problem, beam.nodes[:size], beam.pvalues), value
            key = score + _TIE_WEIGHT * (evidence + _get_evidence(problem, node))
            _update_slot(beam, key, score, set_hash ^ _hash_node(node), size, parent, node)


@jit_internal
def _update_slot(beam: Beam, key: float, score: float, set_hash: int, size: int, parent: int, node: int) -> None:
    """Store the extension in one of the slots of `node`, unless that has a better one of the same size."""
    slots_per_node = len(beam.slots) // len(beam.marks)
    slot = node * slots_per_node + (set_hash % slots_per_node if slots_per_node > 1 else 0)
    entry = beam.slots[slot]
    if entry.size != size:
        beam.used_slots[0] += 1
        beam.used_slots[beam.used_slots[0]] = slot
        entry.size, entry.key = size, -math.inf
    if key > entry.key:
        entry.key, entry.score, entry.hash, entry.parent, entry.node = key, score, set_hash, parent, node


@jit_internal
def _fill_heap(beam: Beam, heap: np.ndarray) -> None:
    """Move the best distinct sets of the used slots to `heap`. Its other entries get the key -inf."""
    for index in range(len(heap)):
        heap[index].key = -math.inf
    for slot in beam.used_slots[1 : beam.used_slots[0] + 1]:
        entry, index = beam.slots[slot], 1
        if entry.key <= heap[1].key or beam.hashes[entry.hash % len(beam.hashes)] == entry.hash:
            continue
        beam.hashes[entry.hash % len(beam.hashes)] = entry.hash
        while 2 * index < len(heap):
            child = 2 * index
            if child + 1 < len(heap) and heap[child + 1].key < heap[child].key:
                child += 1
            if heap[child].key >= entry.key:
                break
            heap[index], index = heap[child], child
        heap[index] = entry
    beam.used_slots[0] = 0


@jit_internal
def _hash_node(node: int) -> int:
    """Return a non-negative hash. That of a set is the XOR over its nodes."""
    return int(np.int64(mix_bits(np.uint64(node + 1)) >> np.uint64(8)))


@jit_internal
def _get_evidence(problem: Problem, node: int) -> float:
    """Return a value that is higher for a more anomalous `node`. It orders sets of equal score."""
    if has_pvalues(problem):
        return -math.log(problem.values[node])
    return (problem.values[node] - problem.baselines[node]) * problem.score_parameters[1]


@jit_internal
def _insert_node(members: np.ndarray, node: int, output: np.ndarray) -> None:
    """Write the ascending `members` and `node` to `output`, in ascending order."""
    node_index = 0
    for index in range(len(members)):
        output[index + (members[index] > node)] = members[index]
        node_index += members[index] < node
    output[node_index] = node
