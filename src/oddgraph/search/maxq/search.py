"""AnomalyMaxQ as a `SearchMethod`: runs Algorithm 1 for each shape, and repeats it for each of the `top` matches."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oddgraph._core import InputError, format_option
from oddgraph._core.cancellation import run_cancellable
from oddgraph._core.deadline import TIME_LIMIT_HINT
from oddgraph.evidence.count_bounds import compute_count_upper_bound, compute_top_sums
from oddgraph.evidence.scores import KULLDORFF, NONE, POISSON, compute_pvalue_score
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import ConnectedSet, Constraints, Shape, compile_conditions
from oddgraph.search.base import QueryMapping, SearchMethod, SearchResult, ShardRunner
from oddgraph.search.maxq.assembly import FRAME_SIZE, PartialMapping
from oddgraph.search.maxq.iteration import (
    EDITS,
    IS_BOUND,
    NEXT_ROOT,
    RANK_LIMIT,
    ROOT,
    STATE_SIZE,
    UPPER_SIZE,
    Bounds,
    RootBoundCache,
    iterate_bounds,
)
from oddgraph.search.maxq.ranked_graph import RankedGraph, build_adjacency, build_ranked_graph
from oddgraph.search.maxq.stars import Stars, decompose_into_stars
from oddgraph.search.time_reserve import estimate_match_seconds

_EXCLUDED_ROOT_EDITS = np.iinfo(np.int32).max  # in `RootBoundCache.min_edits`; exceeds every allowed edit distance


class _StopCondition:
    """Stops a search on `stop_flag`, or when only `match_seconds` for each match found remain until `deadline`."""

    def __init__(self, stop_flag: np.ndarray, deadline: float = math.inf, match_seconds: float = 0.0) -> None:
        self.stop_flag, self.deadline, self.match_seconds = stop_flag, deadline, match_seconds
        self.has_stopped = False

    def should_stop(self, match_count: int) -> bool:
        reserved_seconds = match_count * self.match_seconds
        self.has_stopped |= bool(self.stop_flag[0]) or time.monotonic() + reserved_seconds >= self.deadline
        return self.has_stopped


class MaxQSearch(SearchMethod):
    """The paper's heuristic. An instance holds the state that is independent of the evidence."""

    is_exact = False
    supports_edge_evidence = False
    incomplete_note = "AnomalyMaxQ is a heuristic: it may miss a match, and never proves one the best."

    def __init__(
        self, graph: Graph, shapes: Sequence[Shape], constraints: Constraints, *, top: int | None, overlap: bool
    ) -> None:
        conditions = [compile_conditions(graph, shape) for shape in shapes]
        # The method scores nodes, and does not search among parallel edges.
        unsupported_features = {
            format_option("chronological"): constraints.chronological,
            format_option("within"): constraints.within is not None,
            format_option("keep"): constraints.keep is not None,
            "connected sets": any(isinstance(shape, ConnectedSet) for shape in shapes),
            "conditions that compare several nodes or edges": any(compiled.clause_nodes for compiled in conditions),
        }
        if requested := [feature for feature, is_requested in unsupported_features.items() if is_requested]:
            raise _make_unsupported_error(requested[0])
        self.shapes, self.constraints, self.top, self.overlap = tuple(shapes), constraints, top, overlap
        self.stars = list(map(decompose_into_stars, shapes, conditions))
        self.adjacency = run_cancellable(
            lambda _: build_adjacency(graph, constraints.get_edge_mask(graph)), "Indexing the graph"
        )
        usable_nodes = np.ones(graph.n_nodes, bool) if constraints.usable_nodes is None else constraints.usable_nodes
        # An isolated node can match only a shape without edges.
        degrees = np.diff(self.adjacency.offsets)
        self.candidate_nodes = np.flatnonzero(degrees if all(shape.edges for shape in shapes) else usable_nodes)

    def compile_kernels(self, statistic: Statistic) -> None:
        """Search a graph without nodes, which has the argument types of the real search."""
        no_nodes = self.candidate_nodes[:0]
        run_cancellable(
            lambda flag: self._search_nodes(statistic, no_nodes, _StopCondition(flag)), "Loading the search"
        )

    def find_best_score(
        self, statistic: Statistic, *, prune_below: float, stop_at: float, deadline: float, stop_flag: np.ndarray
    ) -> float | None:
        """Repeat the whole heuristic, so that a replicate gets the same search effort as the observed data."""
        result = self._search_nodes(statistic, self.candidate_nodes, stop := _StopCondition(stop_flag, deadline))
        best_score = max((mapping.score for mapping in result.mappings), default=-math.inf)
        return None if stop.has_stopped else best_score

    def find_matches(
        self,
        statistic: Statistic,
        *,
        deadline: float = math.inf,
        threads: int | None = None,
        run_shards: ShardRunner | None = None,
    ) -> SearchResult:
        """Approximate the maximum of equations 1 and 3. Matches are sorted by edit count, and then by score.

        If `Constraints.edits` is 0, the first match has the fewest edits that were reached, and no other has more.
        """

        def search_candidates(stop_flag: np.ndarray) -> SearchResult:
            stop = _StopCondition(stop_flag, deadline, estimate_match_seconds(self.shapes))
            return self._search_nodes(statistic, self.candidate_nodes, stop)

        return run_cancellable(search_candidates, "Searching")

    def _search_nodes(self, statistic: Statistic, nodes: np.ndarray, stop: _StopCondition) -> SearchResult:
        """Run the heuristic on the node indices `nodes`, on the calling thread."""
        if statistic.has_edge_evidence:
            raise _make_unsupported_error("evidence on edges")
        code = statistic.get_code(self.shapes, self.constraints.edits)
        graph = build_ranked_graph(self.adjacency, nodes, statistic, code)
        mappings = self._collect_mappings(graph, stop)
        # The statistic code depends on the edit count, which is known only now.
        edits = max([self.constraints.edits, *(mapping.edit_count for mapping in mappings)])
        code = statistic.get_code(self.shapes, edits)
        rescored = [replace(mapping, score=statistic.compute_score(mapping.nodes, code=code)) for mapping in mappings]
        mappings = sorted((mapping for mapping in rescored if mapping.score > 0 or code == NONE), key=_get_sort_key)
        upper_bound = _compute_upper_bound(graph, code, self.shapes, edits)
        notes = (f"The search stopped at its time limit. {TIME_LIMIT_HINT}",) if stop.has_stopped else ()
        return SearchResult(
            tuple(mappings), complete=False, upper_bound=upper_bound, occurs=True if mappings else None, notes=notes
        )

    def _collect_mappings(self, graph: RankedGraph, stop: _StopCondition) -> list[QueryMapping]:
        """Repeatedly take the best S_low of all shapes, until there are `top` distinct subgraphs or none is left."""
        is_used = np.zeros(len(graph.nodes), bool)
        searches = [
            _ShapeSearch(graph, shape, stars, self.constraints.through, is_used)
            for shape, stars in zip(self.shapes, self.stars, strict=True)
        ]
        max_edits = self.constraints.edits or _EXCLUDED_ROOT_EDITS - 1
        mappings: dict[Hashable, QueryMapping] = {}
        while self.top is None or len(mappings) < self.top:
            should_stop = partial(stop.should_stop, len(mappings))
            candidates = [
                (best, search) for search in searches if (best := search.find_mapping(max_edits, should_stop))
            ]
            if not candidates:
                break
            mapping, search = min(candidates, key=lambda candidate: _get_sort_key(candidate[0]))
            mappings.setdefault(_get_subgraph_key(mapping), mapping)
            search.consume_mapping(self.overlap)
            max_edits = self.constraints.edits or min(max_edits, mapping.edit_count)
        return list(mappings.values())


class _ShapeSearch:
    """The runs of Algorithm 1 for one shape. All shapes share `is_used`, the (rank count,) bool mask of used ranks."""

    def __init__(
        self, graph: RankedGraph, shape: Shape, stars: Stars, through: tuple[int, ...] | None, is_used: np.ndarray
    ) -> None:
        self.graph, self.shape, self.stars, self.is_used = graph, shape, stars, is_used
        rank_count = len(is_used)
        self.cache = RootBoundCache(np.zeros(rank_count, np.int32), np.full(rank_count, np.inf), np.zeros(1, np.int64))
        if through is not None:
            self.cache.min_edits[~np.isin(graph.nodes, through)] = _EXCLUDED_ROOT_EDITS
        self.allows_any_root = through is None
        self.bounds: Bounds | None = None  # of the last run

    def find_mapping(self, max_edits: int, should_stop: Callable[[], bool]) -> QueryMapping | None:
        """Return S_low, or None if it is empty. The last run is reused while its result is still valid."""
        bounds = self.bounds
        if bounds is None or bounds.state[EDITS] > max_edits or self.is_used[bounds.ranks[bounds.ranks >= 0]].any():
            self.bounds = bounds = self._run_iteration(min(max_edits, len(self.shape.edges)), should_stop)
        if bounds.state[ROOT] < 0:
            return None
        nodes = np.where(bounds.ranks < 0, -1, self.graph.nodes[bounds.ranks])
        return QueryMapping(self.shape, tuple(nodes.tolist()), tuple(bounds.edges.tolist()), float(bounds.score[0]))

    def consume_mapping(self, overlap: bool) -> None:
        """Exclude the root of the last S_low from later runs, and unless `overlap` is true, all its nodes."""
        assert self.bounds is not None
        self.cache.min_edits[self.bounds.state[ROOT]] = _EXCLUDED_ROOT_EDITS
        self.is_used[self.bounds.ranks[self.bounds.ranks >= 0]] = not overlap
        self.bounds = None

    def _run_iteration(self, max_edits: int, should_stop: Callable[[], bool]) -> Bounds:
        """Run lines 4-18 from the empty S_up and S_low of line 2, until they terminate or `should_stop` is true."""
        size, is_used = self.shape.size, self.is_used
        ranks, edges = np.full(size, -1, np.int64), np.full(len(self.shape.edges), -1, np.int64)
        bounds = Bounds(ranks.copy(), ranks.copy(), edges.copy(), np.zeros(1), np.full(STATE_SIZE, -1, np.int64))
        bounds.state[IS_BOUND] = self.allows_any_root
        mapping = PartialMapping(
            ranks, edges, np.empty((size, FRAME_SIZE), np.int64), np.empty(size), np.zeros(1, np.int64)
        )
        # If the first S_up is a match, the bounds converge immediately, so a first pass uses only its ranks.
        first_ranks = np.flatnonzero(~is_used[: np.count_nonzero(is_used) + size])[:size]
        for rank_limit, edits in ((first_ranks.max(initial=-1) + 1, 0), (len(is_used), max_edits)):
            bounds.state[[NEXT_ROOT, RANK_LIMIT, UPPER_SIZE, EDITS]] = 0, rank_limit, 0, edits
            has_terminated = False
            while not has_terminated and not should_stop():
                has_terminated = iterate_bounds(self.graph, self.stars, bounds, mapping, is_used, self.cache)
            if bounds.state[ROOT] >= 0:
                break
        return bounds


def _make_unsupported_error(feature: str) -> InputError:
    return InputError(f"AnomalyMaxQ does not support {feature}. Omit {format_option('method')} for the exact search.")


def _get_sort_key(mapping: QueryMapping) -> tuple[int, float]:
    return mapping.edit_count, -mapping.score


def _get_subgraph_key(mapping: QueryMapping) -> Hashable:
    """Return a key that is equal for mappings that differ only by an automorphism or in parallel edges."""
    endpoint_pairs = frozenset(
        (tuple if directed else frozenset)((mapping.nodes[tail], mapping.nodes[head]))
        for (tail, head, directed), edge in zip(mapping.shape.edges, mapping.edges, strict=True)
        if edge >= 0
    )
    return endpoint_pairs or mapping.nodes


def _compute_upper_bound(graph: RankedGraph, code: int, shapes: Sequence[Shape], edits: int) -> float:
    """Return a score that no match with up to `edits` edits exceeds.

    For p-values this is the paper's bound (equation 2): the score of the nodes of highest priority, ignoring edges.
    That bound does not hold for counts at a fixed size, which use `compute_count_upper_bound`.
    """
    sizes = {
        min(size, len(graph.nodes)) for shape in shapes for size in range(max(shape.size - edits, 1), shape.size + 1)
    }
    if code == NONE:
        return 0.0
    if code not in (POISSON, KULLDORFF):
        return max(compute_pvalue_score(code, graph.values, size, graph.alpha_max) for size in sizes)
    has_excess = graph.values > graph.baselines
    if not has_excess.any():
        return 0.0
    counts, baselines = graph.values[has_excess], graph.baselines[has_excess]
    node_scores = counts * np.log(counts / baselines) + baselines - counts
    top_sums = (compute_top_sums(terms, max(sizes))[-1] for terms in (node_scores, graph.values, counts - baselines))
    return float(compute_count_upper_bound(code, graph.total_count, 0.0, 0.0, *top_sums))
