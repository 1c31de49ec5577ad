"""A graph and a statistic as arrays for the kernels, in a node order that is independent of IDs and input order."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from oddgraph._core.arrays import as_contiguous_array
from oddgraph._core.jit import jit, jit_internal
from oddgraph.evidence.count_scores import compute_count_score
from oddgraph.evidence.scores import BERK_JONES, FISHER_TAIL, HIGHER_CRITICISM, compute_pvalue_score
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic

_BOUNDARY_WEIGHT, _LOG_INFLOW_WEIGHT = 2.0, 0.75  # of the two terms of the penalty against sprawl
MIN_INFLOW = 1e-9  # a lower sum of step probabilities is rounding error
_HASH_ROUNDS = 4  # of Weisfeiler-Lehman refinement
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

StopFlags = tuple[np.ndarray, np.ndarray]  # a search ends early if either is set


class Limits(NamedTuple):
    """The limits on a set, and whether its score is penalised."""

    min_size: int
    max_size: int
    max_weight: float  # of the sum of `Problem.node_weights`
    is_penalised: bool


class Topology(NamedTuple):
    """The part of a problem that all replicates share, in the graph's node order."""

    adjacency: sp.csr_array  # symmetric, without self-loops or unusable edges
    is_usable: np.ndarray  # bool
    is_root: np.ndarray  # bool: a set contains at least one such node
    node_weights: np.ndarray  # float64, non-negative
    limits: Limits


class Problem(NamedTuple):
    """One search. Node 0 is the most anomalous node, and each neighbour list is ascending."""

    offsets: np.ndarray  # (node count + 1,) int64: CSR offsets into `neighbours`
    neighbours: np.ndarray  # int32
    graph_nodes: np.ndarray  # int64: each node's index in the graph
    values: np.ndarray  # float64: counts or p-values
    baselines: np.ndarray  # float64; ones for p-values
    node_weights: np.ndarray
    is_usable: np.ndarray  # cleared for the nodes of each accepted set
    is_root: np.ndarray
    limits: Limits
    score_parameters: tuple[int, int, float, float]  # as `CountStatistic.score_parameters`; p-values set only the code
    alpha_max: float


class Candidate(NamedTuple):
    """A connected set within the limits, or the empty set with the score that a reported set must exceed."""

    score: float  # after the penalty
    nodes: np.ndarray  # int64, ascending


def sort_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.score)


def build_problem(topology: Topology, statistic: Statistic, code: int) -> Problem:
    """Renumber the nodes by their own evidence, and break ties by a hash of their neighbourhood's evidence."""
    if isinstance(statistic, CountStatistic):
        values, baselines, alpha_max = statistic.counts, statistic.baselines, 0.0
        parameters = statistic.score_parameters
        residuals = (values - baselines) / np.sqrt(np.maximum(baselines, 1e-300))
        sort_keys = -np.abs(residuals) if statistic.tail == "both" else -parameters[1] * residuals
        sort_keys = sort_keys.astype(np.float32)  # discards the rounding error of baselines that were scaled by a sum
    else:
        assert isinstance(statistic, PValueStatistic) and statistic.pvalues is not None
        values, baselines, alpha_max = statistic.pvalues, np.ones(len(statistic.pvalues)), float(statistic.alpha_max)
        parameters, sort_keys = (code, 1, 0.0, 0.0), values
    offsets = as_contiguous_array(topology.adjacency.indptr, np.int64)
    neighbours = as_contiguous_array(topology.adjacency.indices, np.int32)
    order = np.argsort(sort_keys)
    if not np.diff(sort_keys[order]).all():
        hashes = _hash_neighbourhoods(offsets, neighbours, (sort_keys.astype(np.float64) + 0.0).view(np.uint64))
        order = _sort_ties(order, sort_keys, hashes)
    return Problem(
        *_renumber_nodes(offsets, neighbours, order),
        order,
        as_contiguous_array(values[order], np.float64),
        as_contiguous_array(baselines[order], np.float64),
        topology.node_weights[order],
        topology.is_usable[order],
        topology.is_root[order],
        topology.limits,
        parameters,
        alpha_max,
    )


def _sort_ties(order: np.ndarray, sort_keys: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return `order`, the argsort of `sort_keys`, with equal keys sorted by `hashes`."""
    ranks = np.cumsum(np.append(False, np.diff(sort_keys[order]) != 0), dtype=np.uint64)
    return order[np.argsort(ranks << np.uint64(32) | hashes[order] >> np.uint64(32))]


@jit
def _hash_neighbourhoods(offsets: np.ndarray, neighbours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of the `labels` within `_HASH_ROUNDS` hops of each node."""
    hashes, previous = labels.copy(), labels.copy()
    for _ in range(_HASH_ROUNDS):
        hashes, previous = previous, hashes
        for node in range(len(hashes)):
            total = previous[node] * _HASH_MULTIPLIER + np.uint64(offsets[node + 1] - offsets[node])
            for offset in range(offsets[node], offsets[node + 1]):
                total += previous[neighbours[offset]]
            hashes[node] = mix_bits(total)
    return hashes


@jit_internal
def mix_bits(value: np.uint64) -> np.uint64:
    """Return a multiply-xorshift hash of `value`."""
    value = (value ^ value >> np.uint64(32)) * _HASH_MULTIPLIER
    return (value ^ value >> np.uint64(29)) * _HASH_MULTIPLIER


@jit
def _renumber_nodes(offsets: np.ndarray, neighbours: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR arrays in which node i is ``order[i]``. Transposing a symmetric matrix sorts its rows."""
    new_offsets, cursors = np.zeros(len(offsets), np.int64), np.zeros(len(order), np.int64)
    for node in range(len(order)):
        cursors[order[node]] = new_offsets[node]
        new_offsets[node + 1] = new_offsets[node] + offsets[order[node] + 1] - offsets[order[node]]
    new_neighbours = np.zeros(len(neighbours), np.int32)
    for node in range(len(order)):
        for offset in range(offsets[order[node]], offsets[order[node] + 1]):
            new_neighbours[cursors[neighbours[offset]]] = node
            cursors[neighbours[offset]] += 1
    return new_offsets, new_neighbours


@jit_internal
def is_stopped(stop_flags: StopFlags) -> bool:
    return stop_flags[0][0] != 0 or stop_flags[1][0] != 0


@jit_internal
def get_row(problem: Problem, node: int) -> slice:
    """Return the slice of `Problem.neighbours` that holds the neighbours of `node`."""
    return slice(problem.offsets[node], problem.offsets[node + 1])


@jit_internal
def has_pvalues(problem: Problem) -> bool:
    return problem.score_parameters[0] <= FISHER_TAIL


@jit_internal
def is_graded(problem: Problem) -> bool:
    """Return whether the statistic is Berk-Jones plus `compute_grade_score`, as it is under the penalty."""
    return problem.limits.is_penalised and problem.score_parameters[0] == BERK_JONES


@jit_internal
def compute_grade_score(count: int, log_sum: float, level: float) -> float:
    """Return the log likelihood ratio that `count` p-values below `level` are not uniform there, but nearer to 0.

    `log_sum` is the sum of their logarithms. The alternative is a Beta(k, 1) distribution with the best k <= 1.
    """
    mean = math.log(level) - log_sum / count
    return count * (mean - 1 - math.log(mean)) if mean > 1 else 0.0


@jit_internal
def _compute_graded_score(pvalues: np.ndarray, alpha_max: float) -> float:
    """Return the maximum, over the ascending `pvalues` as levels, of Berk-Jones's term plus `compute_grade_score`."""
    best_score, log_sum, size = 0.0, 0.0, len(pvalues)
    for count in range(1, size + 1):
        level = pvalues[count - 1]
        if level > alpha_max:
            break
        log_sum += math.log(level)
        if count > size * level and (count == size or pvalues[count] > level):
            score = count * math.log(count / (size * level)) + compute_grade_score(count, log_sum, level)
            if count < size:
                score += (size - count) * math.log((size - count) / (size * (1 - level)))
            best_score = max(best_score, score)
    return best_score


@jit_internal
def compute_statistic(problem: Problem, nodes: np.ndarray, pvalue_buffer: np.ndarray) -> float:
    """Return the statistic of the ascending `nodes`. `pvalue_buffer` is float64 scratch of at least their length."""
    count = baseline = 0.0
    for index in range(len(nodes)):
        pvalue_buffer[index] = problem.values[nodes[index]]
        count += problem.values[nodes[index]]
        baseline += problem.baselines[nodes[index]]
    if is_graded(problem):
        return _compute_graded_score(pvalue_buffer[: len(nodes)], problem.alpha_max)
    if has_pvalues(problem):
        return compute_pvalue_score(problem.score_parameters[0], pvalue_buffer, len(nodes), problem.alpha_max)
    return compute_count_score(count, baseline, *problem.score_parameters)


@jit_internal
def get_step_probability(problem: Problem, node: int) -> float:
    """Return the probability that a random walk at `node` moves to a given neighbour."""
    return 1.0 / max(problem.offsets[node + 1] - problem.offsets[node], 1)


@jit_internal
def compute_node_penalty(problem: Problem, node: int, inflow: float) -> float:
    """Return the penalty of the member `node`. `inflow` is the sum of the step probabilities of the adjacent members.

    An `inflow` of 0, up to rounding error, is that of a set's only node, which counts its own step probability.
    """
    if not problem.limits.is_penalised:
        return 0.0
    if inflow < MIN_INFLOW:
        inflow = get_step_probability(problem, node)
    return _BOUNDARY_WEIGHT * (1 - inflow) - (_LOG_INFLOW_WEIGHT * math.log(inflow) if inflow < 1 else 0.0)


@jit_internal
def compute_penalty(problem: Problem, nodes: np.ndarray, is_present: np.ndarray) -> float:
    """Return the penalty of `nodes` if `is_present` is their mask.

    If it is the mask of a superset, the result is a lower bound for every set between the two with several nodes.
    """
    penalty = 0.0
    for node in nodes:
        inflow = outflow = 0.0
        for neighbour in problem.neighbours[get_row(problem, node)]:
            if is_present[neighbour]:
                inflow += get_step_probability(problem, neighbour)
                outflow += get_step_probability(problem, node)
        # Over a set, inflow and outflow have the same sum, and with outflow no term is negative.
        penalty += compute_node_penalty(problem, node, inflow) + _BOUNDARY_WEIGHT * (inflow - outflow)
    return penalty


@jit_internal
def apply_penalty(problem: Problem, statistic: float, penalty: float) -> float:
    """Subtract `penalty` on the scale of a log likelihood ratio, which for Higher Criticism is half its square."""
    if problem.score_parameters[0] == HIGHER_CRITICISM and penalty > 0:
        return math.sqrt(max(statistic * statistic - 2 * penalty, 0.0))
    return statistic - penalty


@jit
def compute_score(problem: Problem, nodes: np.ndarray) -> float:
    """Return the penalised statistic of the ascending int64 `nodes`."""
    statistic = compute_statistic(problem, nodes, np.zeros(len(nodes), np.float64))
    if not problem.limits.is_penalised:
        return statistic
    is_member = np.zeros(len(problem.values), np.int8)
    for node in nodes:
        is_member[node] = 1
    return apply_penalty(problem, statistic, compute_penalty(problem, nodes, is_member))
