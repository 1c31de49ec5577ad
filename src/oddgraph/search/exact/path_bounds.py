"""Upper bounds on the flow score of directed paths, by dynamic programming over pass-through pairs.

The best walk of k + 1 edges that starts with edge e consists of e, a pass-through pair (e, f), and the best walk of k
edges that starts with f, over all f that the time and amount constraints allow after e. A walk may repeat nodes, so
its score bounds that of every path of a match. `AdditiveScoreTerms` defines the terms.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import as_contiguous_array, find_lower_bound
from oddgraph._core.jit import jit_internal, jit_no_refcount
from oddgraph.evidence.statistics import AdditiveScoreTerms
from oddgraph.search.exact.state import SearchState, to_int64
from oddgraph.search.exact.temporal_index import BY_SOURCE, BY_TARGET, TemporalEdgeIndex, is_feasible_amount

_MAX_TABLE_COUNT = 12  # each further edge of a path is bounded by `PathBoundTables.max_step_score`
_MAX_AMOUNT_COMPARISONS = 64  # if more edges can follow an edge, its bound ignores the amount constraint
EMPTY_TERMS = AdditiveScoreTerms(
    np.zeros(0), np.zeros(0), 0.0, np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0)
)


class PathBoundTables(NamedTuple):
    """The edge evidence, and K tables of upper bounds: table k is for walks of k + 1 edges.

    An entry is -inf if there is no such walk. K is 0 without edge evidence, and 1 for edge p-values, whose table holds
    -p. The tables are float64.
    """

    by_edge: np.ndarray  # (K, edge count): the best walk that starts with the edge
    by_node: np.ndarray  # (K + 1, node count): the best walk that leaves the node; in row K, the best edge into it
    maxima: np.ndarray  # (K,): the best walk of the graph
    max_step_score: float  # the maximum that one more edge adds to a walk
    # The remaining fields are the flow statistic's, and are empty or 0 for other statistics.
    terms: AdditiveScoreTerms  # with `edge` empty, because ``by_edge[0]`` holds it
    max_node_score: float
    max_gain_into: np.ndarray  # (edge count,): the maximum gain of a pair with this outgoing edge, or 0
    max_gain: float


def build_path_bounds(temporal: TemporalEdgeIndex, terms: AdditiveScoreTerms, max_path_length: int) -> PathBoundTables:
    """Return tables for paths of up to `max_path_length` edges. For edge p-values, only `terms.edge` is set."""
    table_count = min(max_path_length, _MAX_TABLE_COUNT) if len(terms.edge) else 0
    max_gain_into = np.zeros(len(terms.edge))
    np.maximum.at(max_gain_into, terms.pair_edges, terms.pair_gains)
    max_node = float(terms.node.max()) if len(terms.node) else 0.0
    tables = PathBoundTables(
        by_edge=np.full((table_count, len(terms.edge)), -np.inf),
        by_node=np.full((table_count + 1, temporal.offsets.shape[1] - 1 if table_count else 0), -np.inf),
        maxima=np.empty(table_count),
        max_step_score=float((terms.edge + max_gain_into).max(initial=-np.inf)) + max_node + terms.default_pair_score,
        terms=AdditiveScoreTerms(
            node=as_contiguous_array(terms.node, np.float64),
            edge=EMPTY_TERMS.edge,
            default_pair_score=float(terms.default_pair_score),
            pair_offsets=as_contiguous_array(terms.pair_offsets, np.int64),
            pair_edges=as_contiguous_array(terms.pair_edges, np.int32),
            pair_gains=as_contiguous_array(terms.pair_gains, np.float64),
            score_offset=float(terms.score_offset),
        ),
        max_node_score=max_node,
        max_gain_into=max_gain_into,
        max_gain=float(terms.pair_gains.max(initial=0.0)),
    )
    if table_count:
        np.copyto(tables.by_edge[0], terms.edge, where=temporal.columns.is_usable)
        _fill_tables(temporal, tables, np.empty(temporal.max_group_size, np.int64))
        tables.by_node[:-1].max(axis=1, out=tables.maxima)
    return tables


@jit_no_refcount
def _fill_tables(temporal: TemporalEdgeIndex, tables: PathBoundTables, queue: np.ndarray) -> None:
    """Fill `tables.by_edge[1:]` and `tables.by_node`, which hold -inf. `queue` is (max group size,) int64 scratch."""
    by_edge, by_node = tables.by_edge, tables.by_node
    for table in range(len(by_edge)):
        for node in range(by_node.shape[1] if table else 0):
            if by_node[table - 1, node] > -np.inf:
                _find_best_continuations(temporal, by_edge[table - 1], by_edge[table], node, queue)
        for edge in range(by_edge.shape[1]):
            source, target = temporal.columns.source[edge], temporal.columns.target[edge]
            if table == 0:
                by_node[-1, target] = max(by_node[-1, target], by_edge[0, edge])
            elif by_edge[table, edge] > -np.inf:
                for pair in range(tables.terms.pair_offsets[edge], tables.terms.pair_offsets[edge + 1]):
                    outgoing = tables.terms.pair_edges[pair]
                    if _is_feasible_pair(temporal, edge, outgoing):
                        continuation = tables.terms.pair_gains[pair] + by_edge[table - 1, outgoing]
                        by_edge[table, edge] = max(by_edge[table, edge], continuation)
                by_edge[table, edge] += by_edge[0, edge] + tables.terms.node[target] + tables.terms.default_pair_score
            else:
                continue
            by_node[table, source] = max(by_node[table, source], by_edge[table, edge])


@jit_internal
def _find_best_continuations(
    temporal: TemporalEdgeIndex, shorter: np.ndarray, longer: np.ndarray, node: int, queue: np.ndarray
) -> None:
    """For each edge e into `node`, set ``longer[e]`` to the maximum of `shorter` over the edges that can follow e.

    `shorter` and `longer` are consecutive rows of `PathBoundTables.by_edge`. The edges that can follow in time form a
    sliding window [start, stop) of `temporal.edges`, whose maximum is kept in the monotonic ``queue[front:back]``.
    """
    edges, times, max_duration = temporal.edges, temporal.sorted_times, temporal.max_duration
    start = stop = temporal.offsets[BY_SOURCE, node]
    front = back = 0
    for index in range(temporal.offsets[BY_TARGET, node], temporal.offsets[BY_TARGET, node + 1]):
        incoming = to_int64(edges[index])
        if shorter[incoming] == -np.inf:
            continue
        while stop < temporal.offsets[BY_SOURCE, node + 1] and times[stop] - times[index] <= max_duration:
            while back > front and shorter[edges[queue[back - 1]]] <= shorter[edges[stop]]:
                back -= 1
            queue[back], back, stop = stop, back + 1, stop + 1
        while start < stop and times[index] - times[start] > (0.0 if temporal.is_chronological else max_duration):
            start += 1
        while front < back and queue[front] < start:
            front += 1
        if temporal.min_amount_ratio >= 0 and stop - start <= _MAX_AMOUNT_COMPARISONS:
            for outgoing in edges[start:stop]:
                if _is_feasible_pair(temporal, incoming, outgoing):
                    longer[incoming] = max(longer[incoming], shorter[outgoing])
        elif front < back:
            longer[incoming] = shorter[edges[queue[front]]]


@jit_internal
def _is_feasible_pair(temporal: TemporalEdgeIndex, incoming: int, outgoing: int) -> bool:
    """Return whether the time and amount constraints allow edge `outgoing` directly after edge `incoming`."""
    delay = temporal.columns.times[outgoing] - temporal.columns.times[incoming]
    is_time_feasible = abs(delay) <= temporal.max_duration and (delay >= 0 or not temporal.is_chronological)
    return is_time_feasible and (
        temporal.min_amount_ratio < 0
        or is_feasible_amount(temporal, temporal.columns.amounts[incoming], temporal.columns.amounts[outgoing])
    )


@jit_internal
def get_bound_table(tables: PathBoundTables, successor_count: int) -> tuple[int, float]:
    """Return the table for an edge followed by `successor_count` edges, and the bound on those that it omits."""
    table = min(successor_count, len(tables.maxima) - 1)
    return table, (successor_count - table) * tables.max_step_score if successor_count > table else 0.0


@jit_internal
def get_pair_gain(tables: PathBoundTables, incoming: int, outgoing: int) -> float:
    """Return the gain of the pass-through pair of edges (`incoming`, `outgoing`), or 0 if it is not listed."""
    stop = tables.terms.pair_offsets[incoming + 1]
    pair = find_lower_bound(tables.terms.pair_edges, tables.terms.pair_offsets[incoming], stop, outgoing)
    return tables.terms.pair_gains[pair] if pair < stop and tables.terms.pair_edges[pair] == outgoing else 0.0


@jit_internal
def count_unassigned_successors(search: SearchState, query_edge: int) -> int:
    """Return the number of consecutive unassigned query edges directly after `query_edge` on its path."""
    count, successor = 0, search.plan.query_edges[query_edge].next_edge
    while successor >= 0 and search.workspace.assigned_edges[successor] < 0:
        count, successor = count + 1, search.plan.query_edges[successor].next_edge
    return count


@jit_internal
def compute_edge_upper_bound(
    search: SearchState, tables: PathBoundTables, query_edge: int, successor_count: int, edge: int, tail: int, head: int
) -> float:
    """Bound the score that `edge` contributes as `query_edge`, whose endpoints have the nodes `tail` and `head`.

    It includes the pass-through pair with the previous edge of the path, and the next `successor_count` edges.
    """
    spec = search.plan.query_edges[query_edge]
    table, remainder = get_bound_table(tables, successor_count)
    bound = tables.by_edge[table, edge] + remainder
    if spec.leaf >= 0:
        bound += tables.terms.node[tail if spec.leaf == spec.tail else head]
    if spec.previous_edge >= 0:
        incoming = search.workspace.assigned_edges[spec.previous_edge]
        bound += tables.terms.node[tail] + tables.terms.default_pair_score
        bound += get_pair_gain(tables, incoming, edge) if incoming >= 0 else tables.max_gain_into[edge]
    return bound
