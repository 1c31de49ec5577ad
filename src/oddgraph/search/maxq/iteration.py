"""Algorithm 1 (AnomalyMaxQ), lines 4-18: iterates the upper-bound set S_up and the lower-bound match S_low."""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.evidence.scores import (
    FISHER,
    FISHER_TAIL,
    KULLDORFF,
    NONE,
    POISSON,
    compute_kulldorff_score,
    compute_poisson_score,
    compute_pvalue_score,
)
from oddgraph.search.maxq.assembly import PartialMapping, assemble_mapping
from oddgraph.search.maxq.ranked_graph import RankedGraph
from oddgraph.search.maxq.stars import Stars

# The fields of `Bounds.state`:
#   NEXT_ROOT   the next rank to add to S_up
#   RANK_LIMIT  only lower ranks are used
#   UPPER_SIZE  the size of S_up
#   EDITS       ged(S_low, Q), or the maximum allowed while ROOT is -1
#   ROOT        the root of S_low, or -1 while S_low is empty
#   RANK_SUM    the sum of the ranks of S_low, which breaks ties
#   IS_BOUND    1 if S_up bounds the remaining matches, and 0 if it holds only the roots that `through` allows
STATE_SIZE = 7
NEXT_ROOT, RANK_LIMIT, UPPER_SIZE, EDITS, ROOT, RANK_SUM, IS_BOUND = range(STATE_SIZE)
_EPSILON = 1e-6  # of line 18; the value is the example in the paper's Figure 1
_MAX_CANDIDATE_EVALUATIONS = 2_000_000  # after this many, an S_low with edits is accepted
_EVALUATIONS_PER_CALL = 500_000  # between calls, Python checks the deadline and the stop flag


class Bounds(NamedTuple):
    """The state of one run of Algorithm 1."""

    upper_ranks: np.ndarray  # (shape size,) int64: S_up is the first state[UPPER_SIZE] of these
    ranks: np.ndarray  # (shape size,) int64: S_low's rank for each query node, or -1
    edges: np.ndarray  # (query edge count,) int64: S_low's edge index for each query edge, or -1
    score: np.ndarray  # (1,) float64: F(S_low)
    state: np.ndarray  # (STATE_SIZE,) int64


class RootBoundCache(NamedTuple):
    """The results of each root in earlier runs, so that a root that cannot improve S_low is skipped."""

    min_edits: np.ndarray  # (rank count,) int32: a lower bound on the root's edit distance; 0 at first
    max_scores: np.ndarray  # (rank count,) float64: its best score with `min_edits`; infinite at first
    evaluation_count: np.ndarray  # (1,) int64: the candidates evaluated in all runs


@jit_no_refcount
def iterate_bounds(
    graph: RankedGraph,
    stars: Stars,
    bounds: Bounds,
    mapping: PartialMapping,
    is_used: np.ndarray,
    cache: RootBoundCache,
) -> bool:
    """Continue the loop of lines 4-18 for about `_EVALUATIONS_PER_CALL` evaluations. Return whether it terminated.

    `mapping` is scratch memory. The (rank count,) bool `is_used` marks the ranks that no match may contain.
    """
    state, size = bounds.state, len(bounds.ranks)
    mapping.evaluation_count[0] = 0
    while mapping.evaluation_count[0] < _EVALUATIONS_PER_CALL:
        if state[UPPER_SIZE] == size:
            # Line 18: stop if F(S_low) is within epsilon of F(S_up), or if no remaining set is anomalous.
            upper_score = _compute_score(graph, graph.code, bounds.upper_ranks, mapping.pvalues)
            has_converged = state[ROOT] >= 0 and state[EDITS] == 0 and bounds.score[0] >= upper_score - _EPSILON
            if state[IS_BOUND] and (has_converged or (upper_score <= 0 and graph.code != NONE)):
                return True
            # Line 10: keep the intersection of S_up and S_low, but at most size - 1 nodes, so that a new root fits.
            state[UPPER_SIZE] = 0
            for rank in bounds.upper_ranks:
                if state[UPPER_SIZE] < size - 1 and rank in bounds.ranks:
                    bounds.upper_ranks[state[UPPER_SIZE]] = rank
                    state[UPPER_SIZE] += 1

        # Lines 6, 8 and 12: refill S_up with the nodes of highest priority that have not been roots.
        root = state[NEXT_ROOT]
        if root >= state[RANK_LIMIT]:
            return True
        state[NEXT_ROOT] += 1  # line 16
        mapping.evaluation_count[0] += 1
        if is_used[root] or cache.min_edits[root] > state[EDITS]:
            continue
        is_new_root = cache.max_scores[root] == np.inf and cache.min_edits[root] == 0
        if (
            is_new_root
            and state[ROOT] >= 0
            and state[EDITS] > 0
            and cache.evaluation_count[0] > _MAX_CANDIDATE_EVALUATIONS
        ):
            return True
        bounds.upper_ranks[state[UPPER_SIZE]] = root
        state[UPPER_SIZE] += 1
        if state[ROOT] >= 0 and cache.min_edits[root] == state[EDITS] and cache.max_scores[root] < bounds.score[0]:
            continue

        # Line 14. S_low is already the best assembly from the other roots of S_up, so only the new root is tried.
        prior_count = mapping.evaluation_count[0]
        min_edits, max_score = _assemble_from_root(graph, stars, bounds, mapping, is_used, root)
        cache.evaluation_count[0] += mapping.evaluation_count[0] - prior_count
        if state[RANK_LIMIT] == len(is_used):
            cache.min_edits[root], cache.max_scores[root] = min_edits, max_score
        elif state[ROOT] >= 0:
            return True
    return False


@jit_internal
def _assemble_from_root(
    graph: RankedGraph, stars: Stars, bounds: Bounds, mapping: PartialMapping, is_used: np.ndarray, root: int
) -> tuple[int, float]:
    """Try `root` as the centre of each star (Algorithm 2, lines 3-5), and update S_low (Algorithm 1, line 14).

    Return the root's entries for `RootBoundCache`. The arguments are those of `iterate_bounds`.
    """
    state = bounds.state
    min_edits, max_score = state[EDITS] + 1, np.inf
    for order in stars.orders:
        # An assembly with no edits is the cheapest to try. Then lower the edit distance until that fails (line 9).
        max_edits, is_first_attempt = 0, True
        while is_first_attempt or max_edits > 0:
            edits = assemble_mapping(graph, stars, order, root, max_edits, state[RANK_LIMIT], is_used, mapping)
            score = _update_incumbent(graph, bounds, root, edits, mapping) if edits >= 0 else -1.0
            if score >= 0 and (edits < min_edits or (edits == min_edits and score > max_score)):
                min_edits, max_score = edits, score
            max_edits, is_first_attempt = state[EDITS] if is_first_attempt else edits - 1, False
    return min_edits, max_score


@jit_internal
def _update_incumbent(graph: RankedGraph, bounds: Bounds, root: int, edits: int, mapping: PartialMapping) -> float:
    """Make `mapping` S_low if it has fewer `edits`, or else a higher score, or else a lower sum of ranks.

    Return its score, or -1 if it is not anomalous.
    """
    state, code = bounds.state, FISHER_TAIL if edits and graph.code == FISHER else graph.code
    score = _compute_score(graph, code, mapping.ranks, mapping.pvalues)
    if score <= 0 and code != NONE:
        return -1.0
    rank_sum = 0
    for rank in mapping.ranks:
        rank_sum += rank if rank >= 0 else len(graph.nodes)
    is_better = score > bounds.score[0] or (score == bounds.score[0] and rank_sum < state[RANK_SUM])
    if state[ROOT] < 0 or edits < state[EDITS] or is_better:
        state[ROOT], state[EDITS], state[RANK_SUM], bounds.score[0] = root, edits, rank_sum, score
        # Loops, because numba's array assignment may allocate.
        for query_node, rank in enumerate(mapping.ranks):
            bounds.ranks[query_node] = rank
        for query_edge, edge in enumerate(mapping.edges):
            bounds.edges[query_edge] = edge
    return score


@jit_internal
def _compute_score(graph: RankedGraph, code: int, ranks: np.ndarray, pvalues: np.ndarray) -> float:
    """Return F(S) for the `ranks` that are not -1. `pvalues` is a float64 buffer of the same length."""
    size, count, baseline = 0, 0.0, 0.0
    for rank in ranks:
        if rank >= 0 and code in (POISSON, KULLDORFF):
            count, baseline = count + graph.values[rank], baseline + graph.baselines[rank]
        elif rank >= 0 and code != NONE:
            index = size  # insertion sort
            while index > 0 and pvalues[index - 1] > graph.values[rank]:
                pvalues[index] = pvalues[index - 1]
                index -= 1
            pvalues[index] = graph.values[rank]
            size += 1
    if code == POISSON:
        return compute_poisson_score(count, baseline)
    if code == KULLDORFF:
        return compute_kulldorff_score(count, baseline, graph.total_count)
    return compute_pvalue_score(code, pvalues, size, graph.alpha_max)
