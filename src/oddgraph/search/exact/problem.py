"""The inputs of a search that do not depend on the evidence."""

import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from oddgraph._core.arrays import as_contiguous_array
from oddgraph.evidence.statistics import Statistic
from oddgraph.graph import Graph
from oddgraph.query import Constraints, Shape
from oddgraph.search.exact.adjacency import build_adjacency, compute_k_core, has_odd_cycle
from oddgraph.search.exact.plans import EvidenceLevel, QueryPlan, generate_plans
from oddgraph.search.exact.state import Workspace
from oddgraph.search.exact.temporal_index import EdgeColumns, TemporalEdgeIndex, build_temporal_index
from oddgraph.search.exact.variants import CompiledQuery, QueryVariant, generate_variants


class SearchProblem:
    """A graph, shapes and constraints, prepared once for any number of searches. Picklable and thread-safe.

    Attributes:
        queries: The shapes that are not excluded by their size or by an odd cycle.
        is_usable_node: (node count,) bool: the nodes that pass the filters and lie in the k-core that a match needs.
        max_shape_size: The number of query nodes of the largest shape.
        needs_edge_assignment: Whether a constraint or a condition depends on individual edges.
    """

    def __init__(self, graph: Graph, shapes: Sequence[Shape], constraints: Constraints) -> None:
        self.shapes, self.constraints, self.node_count = tuple(shapes), constraints, graph.n_nodes
        self.max_shape_size = max(shape.size for shape in shapes)
        source, target = as_contiguous_array(graph.source, np.int32), as_contiguous_array(graph.target, np.int32)
        is_usable = constraints.get_edge_mask(graph)
        reads_times = constraints.chronological or constraints.within is not None
        reads_amounts = constraints.keep is not None
        amounts = _convert_column(graph.amounts if reads_amounts else None, np.float64)
        if reads_amounts:
            is_usable &= amounts >= 0  # a negative amount is a reversal, which passes no money on
        self.columns = EdgeColumns(
            source,
            target,
            is_usable,
            times=_convert_column(graph.times if reads_times else None, np.float64),
            amounts=amounts,
            currencies=_convert_column(graph.currencies if reads_amounts else None, np.int32),
        )

        shapes = [shape for shape in shapes if shape.size - constraints.edits <= self.node_count]
        # A bipartite graph, such as a grid or customers and merchants, has no match of a shape with an odd cycle.
        bipartite_shapes = shapes if constraints.edits else list(filter(_is_bipartite, shapes))
        if len(bipartite_shapes) < len(shapes) and not has_odd_cycle(source, target, is_usable, self.node_count):
            shapes = bipartite_shapes
        self.queries = [CompiledQuery(graph, shape) for shape in shapes]
        self.adjacency = build_adjacency(source, target, is_usable & bool(shapes), self.node_count)
        self.max_degree = int(np.diff(self.adjacency.offsets).max(initial=0))
        min_degree = min((_compute_min_degree(query, constraints.edits) for query in self.queries), default=1)
        self.is_usable_node = compute_k_core(self.adjacency, min_degree)
        if constraints.usable_nodes is not None:
            self.is_usable_node &= constraints.usable_nodes
        self.needs_edge_assignment = (
            reads_times or reads_amounts or any(query.needs_edge_assignment for query in self.queries)
        )
        self._reset_caches()

    def _reset_caches(self) -> None:
        """Initialise the private attributes, which are not pickled."""
        self._lock = threading.Lock()
        self._plans: dict[EvidenceLevel, tuple[list[QueryPlan], Iterator[QueryPlan]]] = {}
        self._temporal: TemporalEdgeIndex | None = None
        self._workspace_pool: list[Workspace] = []

    def get_plans(self, level: EvidenceLevel, min_count: int) -> list[QueryPlan]:
        """Return at least the first `min_count` plans, or all if there are fewer, in a deterministic order.

        Edits can give very many plans, so they are generated on demand.
        """
        with self._lock:
            plans, generator = self._plans.setdefault(level, ([], self._generate_plans(level)))
            plans += islice(generator, max(min_count - len(plans), 0))
            return plans

    def get_temporal_index(self, statistic: Statistic) -> TemporalEdgeIndex:
        """Return the cached index of the graph's edges, or a new one if `statistic` substitutes their times."""
        if statistic.edge_times is not None and len(self.columns.times):
            columns = self.columns._replace(times=as_contiguous_array(statistic.edge_times, np.float64))
            return build_temporal_index(columns, self.constraints, self.node_count)
        with self._lock:
            self._temporal = self._temporal or build_temporal_index(self.columns, self.constraints, self.node_count)
            return self._temporal

    def acquire_workspace(self) -> Workspace | None:
        """Remove and return a pooled workspace, or None if the pool is empty."""
        with self._lock:
            return self._workspace_pool.pop() if self._workspace_pool else None

    def release_workspace(self, workspace: Workspace) -> None:
        """Add `workspace` to the pool, so that a later null replicate reuses its large arrays."""
        self._workspace_pool.append(workspace)

    def _generate_plans(self, level: EvidenceLevel) -> Iterator[QueryPlan]:
        constraints = self.constraints
        needs_origin = constraints.chronological or constraints.keep is not None or level is EvidenceLevel.FLOW
        for variant in generate_variants(self.queries, constraints.edits, needs_origin):
            yield from generate_plans(variant, level, constraints)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_caches()


def _is_bipartite(shape: Shape) -> bool:
    if len(shape.edges) < shape.size:  # a shape is connected, so this is a tree or a `ConnectedSet`
        return True
    tails, heads, _ = np.array(shape.edges, np.int32).T.copy()
    return not has_odd_cycle(tails, heads, np.ones(len(tails), bool), shape.size)


def _convert_column(column: np.ndarray | None, dtype: type) -> np.ndarray:
    """Return `column` in the layout that the kernels read, or an empty array for None."""
    return np.zeros(0, dtype) if column is None else as_contiguous_array(column, dtype)


def _compute_min_degree(query: CompiledQuery, max_edits: int) -> int:
    """Return a lower bound on the degree of every node within a match of `query`."""
    min_degree = min(map(len, QueryVariant(query).coloured_graph.adjacency.values()))
    return max(min_degree - max_edits, int(query.shape.size > 1))
