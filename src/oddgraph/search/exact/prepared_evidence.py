"""One statistic prepared for the search: priorities, the order of each plan's roots, and the bound at each rank."""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import argsort_stable, as_contiguous_array
from oddgraph.evidence.count_bounds import compute_count_upper_bound, compute_top_sums
from oddgraph.evidence.scores import FISHER, FLOW, KULLDORFF, NONE, POISSON, compute_pvalue_score
from oddgraph.evidence.statistics import CountStatistic, FlowStatistic, PValueStatistic, Statistic
from oddgraph.search.exact.adjacency import IN, OUT
from oddgraph.search.exact.bounds import round_score
from oddgraph.search.exact.feasibility import EdgeSearchData
from oddgraph.search.exact.path_bounds import EMPTY_TERMS, PathBoundTables, build_path_bounds
from oddgraph.search.exact.plans import EvidenceLevel, QueryPlan, compute_max_path_length
from oddgraph.search.exact.problem import SearchProblem
from oddgraph.search.exact.state import NodePriorities

_SAMPLE_SIZE = 4096  # of the priorities, to estimate their quantiles
_INITIAL_PREFIX_LENGTH = 512


class PriorityOrder:
    """The eligible nodes or edges in priority order. Most searches read only a short prefix, so it is sorted lazily."""

    def __init__(self, priorities: np.ndarray, is_eligible: np.ndarray) -> None:
        self.priorities, self._is_eligible = priorities, is_eligible
        self._stride = max(len(priorities) // _SAMPLE_SIZE, 1)
        self._sample = np.sort(priorities[:: self._stride][is_eligible[:: self._stride]])[::-1]
        # `_prefix` holds exactly the eligible indices whose priority is at least `_threshold`.
        self._prefix, self._threshold, self._next_length = np.zeros(0, np.int32), np.inf, _INITIAL_PREFIX_LENGTH

    def get_prefix(self, min_length: int) -> np.ndarray:
        """Return the first `min_length` indices or more (int32), or all if there are fewer."""
        while len(self._prefix) < min_length and self._threshold > -np.inf:
            length = max(self._next_length, min_length)
            sample_index = length // self._stride + 1
            threshold = self._sample[sample_index] if sample_index < len(self._sample) else -np.inf
            added = np.flatnonzero(self.priorities >= threshold).astype(np.int32)
            added = added[self._is_eligible[added] & (self.priorities[added] < self._threshold)]
            self._prefix = np.concatenate([self._prefix, added[argsort_stable(-self.priorities[added])]])
            self._threshold, self._next_length = threshold, 4 * length
        return self._prefix


class KeyBound(NamedTuple):
    """An upper bound on the two scores in the key of a match. A `score` of -inf means that there is no match."""

    score: float
    fisher_score: float = 0.0


class PreparedEvidence:
    """A `SearchProblem` with one statistic.

    Attributes:
        edge_data: None if the search assigns only nodes. `force_edge_data` builds it in any case.
        is_root_first: Whether a root is a node, and the first of its matches in priority order.
    """

    def __init__(self, problem: SearchProblem, statistic: Statistic, *, force_edge_data: bool = False) -> None:
        self.problem, self.priorities = problem, _compute_node_priorities(problem, statistic)
        self.node_order = PriorityOrder(self.priorities.values, problem.is_usable_node)
        self.is_root_first = problem.constraints.through is None and not statistic.has_edge_evidence
        self._edge_orders: dict[tuple[object, ...], PriorityOrder] = {}

        self.level, terms, max_path_length = EvidenceLevel.NODES, EMPTY_TERMS, 1
        if isinstance(statistic, FlowStatistic):
            self.level, terms = EvidenceLevel.FLOW, statistic.terms
            max_path_length = compute_max_path_length(problem.queries, problem.constraints.edits)
        elif isinstance(statistic, PValueStatistic) and statistic.edge_pvalues is not None:
            self.level, terms = EvidenceLevel.EDGES, EMPTY_TERMS._replace(edge=-statistic.edge_pvalues)
        self.edge_data = None
        if force_edge_data or problem.needs_edge_assignment or statistic.has_edge_evidence:
            temporal = problem.get_temporal_index(statistic)
            self.edge_data = EdgeSearchData(temporal, build_path_bounds(temporal, terms, max_path_length))

    def get_plan(self, plan_index: int) -> QueryPlan:
        """Return the plan at `plan_index`, which must exist."""
        return self.problem.get_plans(self.level, plan_index + 1)[plan_index]

    def get_root_order(self, plan: QueryPlan) -> PriorityOrder:
        """Return the nodes or edges that can be the root of `plan`."""
        arrays = plan.arrays
        if self.edge_data is None or arrays.root_query_edge < 0:
            return self.node_order
        (temporal, tables), root = self.edge_data, arrays.query_edges[arrays.root_query_edge]
        table, endpoint = min(root["successor_count"], len(tables.maxima) - 1), self._get_scored_endpoint(plan)
        is_source = None if endpoint is None else endpoint == arrays.root_query_node
        key = table, is_source, root["mask_index"] >= 0 and (plan.variant.query, root["mask_index"])
        if key not in self._edge_orders:
            priorities = tables.by_edge[table]
            if endpoint is not None:
                priorities = (
                    priorities + tables.terms.node[temporal.columns.source if is_source else temporal.columns.target]
                )
            passes_mask = root["mask_index"] < 0 or arrays.edge_masks[root["mask_index"]]
            self._edge_orders[key] = PriorityOrder(priorities, (priorities > -np.inf) & passes_mask)
        return self._edge_orders[key]

    def compute_root_bound(self, plan: QueryPlan, rank: int) -> KeyBound:
        """Bound the matches of `plan` whose root has `rank` or a higher rank."""
        node_count, edge_count = len(plan.variant.half_edges), len(plan.variant.edges)
        if plan.arrays.root_query_edge < 0:
            return self._compute_size_bound(node_count, edge_count, rank if self.is_root_first else 0)
        order = self.get_root_order(plan)
        root_priority = float(order.priorities[order.get_prefix(rank + 1)[rank]])
        if self.edge_data is None or self.level is EvidenceLevel.EDGES:
            return self._compute_size_bound(node_count, edge_count, 0, root_priority)
        return KeyBound(self._compute_flow_bound(plan, self.edge_data.tables, root_priority))

    def compute_global_bound(self) -> float:
        """Bound the score of every match, of any shape and with any edits."""
        sizes = {
            (shape.size - removed_node_count, len(shape.edges) - edit_count)
            for shape in self.problem.shapes
            for edit_count in range(min(self.problem.constraints.edits, max(len(shape.edges) - 1, 0)) + 1)
            for removed_node_count in range(min(edit_count + 1, shape.size))
        }
        return max(self._compute_size_bound(*size).score for size in sizes)

    def _compute_size_bound(
        self, node_count: int, edge_count: int, min_rank: int = 0, edge_priority: float | None = None
    ) -> KeyBound:
        """Return the bound of Zhang et al.: the score of the best nodes from `min_rank` on, regardless of adjacency.

        Every edge is credited with `edge_priority`, by default the maximum of the graph.
        """
        priorities, code = self.priorities, self.priorities.statistic_code
        best_nodes = self.node_order.get_prefix(min_rank + node_count)[min_rank : min_rank + node_count]
        if len(best_nodes) < node_count:
            return KeyBound(-np.inf)
        if code == NONE:
            return KeyBound(0.0)
        if code in (POISSON, KULLDORFF):
            added_score = float(np.maximum(priorities.values[best_nodes], 0).sum())
            added_sums = priorities.max_sums[:, node_count]
            return KeyBound(compute_count_upper_bound(code, priorities.total_count, 0.0, 0.0, added_score, *added_sums))
        pvalues = -priorities.values[best_nodes] if priorities.has_node_pvalues else np.zeros(0)
        if self.edge_data is not None and priorities.has_edge_evidence:
            tables = self.edge_data.tables
            edge_priority = float(tables.maxima[0]) if edge_priority is None else edge_priority
            if edge_count and edge_priority == -np.inf:
                return KeyBound(-np.inf)
            if code == FLOW:
                pair_bound = edge_count**2 // 2 * max(tables.terms.default_pair_score + tables.max_gain, 0.0)
                edge_bound = edge_count * edge_priority if edge_count else 0.0
                return KeyBound(
                    tables.terms.score_offset + node_count * tables.max_node_score + edge_bound + pair_bound + 1e-9
                )
            pvalues = np.sort(np.append(pvalues, np.full(edge_count, -edge_priority)))
        return KeyBound(
            compute_pvalue_score(code, pvalues, len(pvalues), priorities.alpha_max),
            round_score(compute_pvalue_score(FISHER, pvalues, len(pvalues), priorities.alpha_max)),
        )

    def _compute_flow_bound(self, plan: QueryPlan, tables: PathBoundTables, root_priority: float) -> float:
        """Sum the bounds of the paths of `plan` and of the query nodes between them, with a margin for rounding."""
        arrays, last_table = plan.arrays, len(tables.maxima) - 1
        edges = arrays.query_edges[arrays.active_edges]
        paths = edges[edges["previous_edge"] < 0]  # the first query edge of each
        path_bounds = tables.maxima[np.minimum(paths["successor_count"], last_table)]
        path_bounds += (paths["leaf"] >= 0) * tables.max_node_score
        np.minimum(path_bounds, root_priority, out=path_bounds, where=paths["is_after_root"])
        if not np.isfinite(path_bounds).all():
            return -np.inf
        root_bound = tables.maxima[min(arrays.query_edges["successor_count"][arrays.root_query_edge], last_table)]
        root_bound += (self._get_scored_endpoint(plan) is not None) * tables.max_node_score
        total = (
            tables.terms.score_offset + path_bounds.sum() + root_priority - root_bound + _bound_junctions(plan, tables)
        )
        if untabulated_count := np.maximum(paths["successor_count"] - last_table, 0).sum():
            total += untabulated_count * tables.max_step_score
        return total + 1e-9 * (1 + abs(total))

    def _get_scored_endpoint(self, plan: QueryPlan) -> int | None:
        """Return the endpoint of the root query edge whose flow term is part of a root's priority, or None."""
        edges, root_index = plan.arrays.query_edges, plan.arrays.root_query_edge
        if edges["leaf"][root_index] >= 0:
            return edges["leaf"][root_index]
        return (
            edges["tail"][root_index] if self.level is EvidenceLevel.FLOW and not edges["is_after_root"].any() else None
        )


def _bound_junctions(plan: QueryPlan, tables: PathBoundTables) -> float:
    """Bound the flow terms of the query nodes that are on no path, and of their pass-through pairs."""
    total, is_on_path = 0.0, plan.arrays.query_nodes["is_on_path"]
    for node, incident in plan.variant.half_edges.items():
        if not is_on_path[node]:
            directions = [half_edge.direction for half_edge in incident]
            pair_count = directions.count(IN) * directions.count(OUT) * (node in plan.variant.pass_through_nodes)
            total += tables.max_node_score + pair_count * (tables.terms.default_pair_score + tables.max_gain)
    return total


def _compute_node_priorities(problem: SearchProblem, statistic: Statistic) -> NodePriorities:
    code = statistic.get_code(problem.shapes, problem.constraints.edits)
    priorities = NodePriorities(code, statistic.has_edge_evidence, np.zeros(problem.node_count))
    if isinstance(statistic, PValueStatistic):
        values = priorities.values if statistic.pvalues is None else -as_contiguous_array(statistic.pvalues, np.float64)
        return priorities._replace(
            values=values, has_node_pvalues=statistic.pvalues is not None, alpha_max=float(statistic.alpha_max)
        )
    if not isinstance(statistic, CountStatistic):
        return priorities
    counts = np.array([statistic.counts, statistic.baselines], np.float64)
    values = counts[0] - counts[1]
    elevated = np.flatnonzero(values > 0)
    count, excess = counts[0, elevated], values[elevated]
    values[elevated] = np.maximum(count * np.log(count / counts[1, elevated]) - excess, np.finfo(float).tiny)
    max_sums = np.zeros((2, problem.max_shape_size + 1))
    if code == KULLDORFF:
        max_sums[:] = [compute_top_sums(terms, problem.max_shape_size) for terms in (counts[0], excess)]
    return priorities._replace(values=values, counts=counts, max_sums=max_sums, total_count=statistic.total_count)
