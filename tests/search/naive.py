"""The brute-force reference search: it enumerates, scores and sorts all matches, and shares no logic with oddgraph.

`nodes` holds a node index for each query node, and `edges` an edge index for each query edge; -1 where an edit removed
it. A *pass-through node* is given as the list of its incoming edge indices and the list of its outgoing ones.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import networkx as nx
from scipy.special import gammaincc

from oddgraph.evidence.statistics import PValueStatistic

RELATIVE_TOLERANCE = 1e-9


class Condition(NamedTuple):
    """A pattern's condition as a `predicate` of (nodes, edges), with the query nodes and query edges that it reads."""

    query_nodes: frozenset
    query_edges: frozenset
    predicate: Callable


class ReferenceMatch(NamedTuple):
    shape: object
    nodes: tuple
    edges: tuple
    score: float
    fisher_score: float  # breaks ties

    @property
    def members(self):
        return tuple(sorted(node for node in self.nodes if node >= 0))

    @property
    def edit_count(self):
        return self.edges.count(-1)

    @property
    def subgraph_key(self):
        """Two overlapping matches are both reported only if their keys differ."""
        endpoint_pairs = set()
        for (tail, head, directed), edge in zip(self.shape.edges, self.edges, strict=True):
            endpoints = self.nodes[tail], self.nodes[head]
            if edge >= 0:
                endpoint_pairs.add(endpoints if directed else frozenset(endpoints))
        return self.members, frozenset(endpoint_pairs)


class MappingLimitError(Exception):
    """A shape has more mappings than `max_mappings`."""


def compute_berk_jones(pvalues, alpha_max):
    max_score = 0.0
    for alpha in pvalues:
        fraction = sum(pvalue <= alpha for pvalue in pvalues) / len(pvalues)
        if alpha <= alpha_max and fraction > alpha:
            complement_term = (1 - fraction) * math.log((1 - fraction) / (1 - alpha)) if fraction < 1 else 0.0
            max_score = max(max_score, len(pvalues) * (fraction * math.log(fraction / alpha) + complement_term))
    return max_score


def compute_higher_criticism(pvalues, alpha_max):
    max_score, size = 0.0, len(pvalues)
    for alpha in pvalues:
        if alpha <= alpha_max:
            count = sum(pvalue <= alpha for pvalue in pvalues)
            max_score = max(max_score, (count - size * alpha) / math.sqrt(size * alpha * (1 - alpha)))
    return max_score


def compute_fisher_sum(pvalues):
    return -sum(map(math.log, pvalues))


def compute_fisher_tail(pvalues):
    surprisal = -math.log(gammaincc(len(pvalues), compute_fisher_sum(pvalues)))
    return surprisal if surprisal > 1e-6 else 0.0


def compute_poisson(count, baseline):
    return count * math.log(count / baseline) + baseline - count if count > baseline else 0.0


def compute_kulldorff(count, baseline, total):
    if count <= baseline * (1 + RELATIVE_TOLERANCE):
        return 0.0
    outside_term = (total - count) * math.log((total - count) / (total - baseline)) if total > count else 0.0
    return count * math.log(count / baseline) + outside_term


def _get_pvalue_arrays(statistic):
    """Return the node p-values and the edge p-values of `statistic`, each None if it has none."""
    return (statistic.pvalues, statistic.edge_pvalues) if isinstance(statistic, PValueStatistic) else (None, None)


def _get_match_pvalues(statistic, nodes, edges):
    sources = zip(_get_pvalue_arrays(statistic), (nodes, edges), strict=True)
    return [pvalues[index] for pvalues, indices in sources if pvalues is not None for index in indices if index >= 0]


def compute_score(statistic, nodes, edges, pass_through_nodes, use_fisher_tail):
    members = [node for node in nodes if node >= 0]
    if statistic.name == "none":
        return 0.0
    if statistic.name == "flow":
        return _compute_flow_score(statistic.terms, members, [edge for edge in edges if edge >= 0], pass_through_nodes)
    if statistic.name in ("poisson", "kulldorff"):
        count, baseline = (sum(column[node] for node in members) for column in (statistic.counts, statistic.baselines))
        if statistic.name == "poisson":
            return compute_poisson(count, baseline)
        return compute_kulldorff(count, baseline, sum(statistic.counts))
    pvalues = _get_match_pvalues(statistic, nodes, edges)
    if statistic.name == "fisher":
        return compute_fisher_tail(pvalues) if use_fisher_tail else compute_fisher_sum(pvalues)
    formulas = {"berk-jones": compute_berk_jones, "higher-criticism": compute_higher_criticism}
    return formulas[statistic.name](pvalues, statistic.alpha_max)


def _compute_flow_score(terms, nodes, edges, pass_through_nodes):
    total = terms.score_offset + sum(terms.node[node] for node in nodes) + sum(terms.edge[edge] for edge in edges)
    for incoming, outgoing in pass_through_nodes:
        for incoming_edge in incoming:
            entries = range(terms.pair_offsets[incoming_edge], terms.pair_offsets[incoming_edge + 1])
            gains = {terms.pair_edges[entry]: terms.pair_gains[entry] for entry in entries}
            total += sum(terms.default_pair_score + gains.get(outgoing_edge, 0.0) for outgoing_edge in outgoing)
    return total


def enumerate_matches(graph, shapes, constraints, statistic, conditions=(), max_mappings=math.inf):
    """Return a `ReferenceMatch` for every mapping that satisfies `constraints` and `conditions`, whatever its score."""
    results, use_fisher_tail = [], _has_varying_pvalue_count(shapes, constraints, statistic)
    for shape in shapes:
        for mapping_index, (nodes, edges) in enumerate(_enumerate_mappings(graph, shape, constraints)):
            if mapping_index > max_mappings:
                raise MappingLimitError
            if constraints.through is not None and not any(node in nodes for node in constraints.through):
                continue
            if not all(_is_satisfied(condition, nodes, edges) for condition in conditions):
                continue
            scores = [
                compute_score(statistic, nodes, edges, pass_through_nodes, use_fisher_tail)
                for pass_through_nodes in _enumerate_pass_through_nodes(shape, edges)
                if _satisfies_flow_constraints(graph, constraints, statistic, edges, pass_through_nodes)
            ]
            if scores:
                fisher_score = compute_fisher_sum(_get_match_pvalues(statistic, nodes, edges))
                results.append(ReferenceMatch(shape, nodes, edges, max(scores), fisher_score))
    return results


def _has_varying_pvalue_count(shapes, constraints, statistic):
    """Return whether matches can have different numbers of p-values, so that Fisher's sums are not comparable."""
    has_node_pvalues, has_edge_pvalues = (pvalues is not None for pvalues in _get_pvalue_arrays(statistic))
    pvalue_counts = set()
    for shape in shapes:
        for subset in _enumerate_edge_subsets(shape.edges, constraints.edits) or [[]]:
            query_nodes = {endpoint for index in subset for endpoint in shape.edges[index][:2]} or shape.roles
            pvalue_counts.add(len(query_nodes) * has_node_pvalues + len(subset) * has_edge_pvalues)
    return len(pvalue_counts) > 1


def select_reportable(candidates, statistic):
    """Return those of `candidates` whose score is high enough to be reported."""
    return [match for match in candidates if match.score > 1e-12 or statistic.name in ("none", "fisher")]


def is_close(left, right):
    return math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE, abs_tol=1e-12)


def select_best(candidates):
    """Return the `candidates` that sort first: by score, then fewer edits, then Fisher's score, then node order."""
    for get_key in (lambda match: match.score, lambda match: -match.edit_count, lambda match: match.fisher_score):
        max_key = max(map(get_key, candidates))
        candidates = [match for match in candidates if is_close(get_key(match), max_key)]
    min_node_key = min(match.members[::-1] for match in candidates)
    return [match for match in candidates if match.members[::-1] == min_node_key]


def select_remaining(candidates, reported, overlap):
    """Return the `candidates` that may still be reported after the match `reported`."""
    if overlap:
        return [match for match in candidates if match.subgraph_key != reported.subgraph_key]
    return [match for match in candidates if not set(match.members) & set(reported.members)]


def _enumerate_mappings(graph, shape, constraints):
    """Yield each (nodes, edges) that embeds `shape` in the usable part of `graph`."""
    incident_edges = {node: [] for node in range(graph.n_nodes) if _is_usable(constraints.usable_nodes, node)}
    for edge, (source, target) in enumerate(zip(graph.source.tolist(), graph.target.tolist(), strict=True)):
        has_usable_endpoints = source != target and source in incident_edges and target in incident_edges
        if has_usable_endpoints and _is_usable(constraints.usable_edges, edge):
            incident_edges[source].append((edge, source, target))
            incident_edges[target].append((edge, source, target))
    if not shape.edges:
        node_sets = {frozenset([node]) for node in incident_edges}
        for _ in range(shape.size - 1):
            extended_sets = (
                nodes | {source, target}
                for nodes in node_sets
                for node in nodes
                for _, source, target in incident_edges[node]
            )
            node_sets = {nodes for nodes in extended_sets if nodes not in node_sets}
        yield from ((tuple(sorted(nodes)), ()) for nodes in node_sets)
        return
    for subset in _enumerate_edge_subsets(shape.edges, constraints.edits):
        for node_map, edge_map in _extend_mapping(shape, subset, incident_edges, {}, {}):
            nodes = tuple(node_map.get(query_node, -1) for query_node in range(shape.size))
            yield nodes, tuple(edge_map.get(query_edge, -1) for query_edge in range(len(shape.edges)))


def _is_usable(mask, index):
    return mask is None or mask[index]


@cache
def _enumerate_edge_subsets(query_edges, edits):
    """Return each connected subset of indices into `query_edges` that omits at most `edits`, in BFS order."""
    subsets = []
    for size in range(max(len(query_edges) - edits, 1), len(query_edges) + 1):
        for subset in combinations(range(len(query_edges)), size):
            subgraph = nx.MultiGraph([(*query_edges[index][:2], index, {}) for index in subset])
            if nx.is_connected(subgraph):
                subsets.append([index for *_, index in nx.edge_bfs(subgraph, query_edges[subset[0]].tail)])
    return subsets


def _extend_mapping(shape, pending_edges, incident_edges, node_map, edge_map):
    """Yield each extension of `node_map` and `edge_map` to the query edge indices `pending_edges`."""
    if not pending_edges:
        yield node_map, edge_map
        return
    tail, head, directed = shape.edges[pending_edges[0]]
    assigned = [node_map[endpoint] for endpoint in (tail, head) if endpoint in node_map]
    for edge, source, target in incident_edges[assigned[0]] if assigned else set().union(*incident_edges.values()):
        for tail_node, head_node in [(source, target)] if directed else [(source, target), (target, source)]:
            if node_map.get(tail, tail_node) == tail_node and node_map.get(head, head_node) == head_node:
                new_node_map = node_map | {tail: tail_node, head: head_node}
                if len(set(new_node_map.values())) == len(new_node_map) and edge not in edge_map.values():
                    new_edge_map = edge_map | {pending_edges[0]: edge}
                    yield from _extend_mapping(shape, pending_edges[1:], incident_edges, new_node_map, new_edge_map)


def _is_satisfied(condition, nodes, edges):
    """Return whether `condition` is true, or reads a query node or edge that an edit removed."""
    indices = [nodes[index] for index in condition.query_nodes] + [edges[index] for index in condition.query_edges]
    return -1 in indices or condition.predicate(nodes, edges) is True


@cache
def _find_cycle_origins(family, query_edges):
    if family == "cycle":
        return [0]
    digraph = nx.DiGraph([(tail, head) for tail, head, directed in query_edges if directed])
    return sorted({node for cycle in nx.simple_cycles(digraph) for node in cycle}) or [None]


def _enumerate_pass_through_nodes(shape, edges):
    """For each possible cycle origin, yield the list of all other pass-through nodes."""
    arcs = [(arc, edge) for arc, edge in zip(shape.edges, edges, strict=True) if arc.directed and edge >= 0]
    query_nodes = {arc.head for arc, _ in arcs} & {arc.tail for arc, _ in arcs}
    for origin in _find_cycle_origins(shape.family, shape.edges):
        yield [
            ([edge for arc, edge in arcs if arc.head == node], [edge for arc, edge in arcs if arc.tail == node])
            for node in query_nodes - {origin}
        ]


def _satisfies_flow_constraints(graph, constraints, statistic, edges, pass_through_nodes):
    """Return whether the match satisfies `chronological`, `within` and `keep`."""
    times = graph.times if statistic.edge_times is None else statistic.edge_times
    amounts, within, keep = graph.amounts, constraints.within, constraints.keep
    edges = [edge for edge in edges if edge >= 0]
    if (constraints.chronological or within is not None) and any(math.isnan(times[edge]) for edge in edges):
        return False
    if keep is not None and any(math.isnan(amounts[edge]) or amounts[edge] < 0 for edge in edges):
        return False
    if within is not None and any(abs(times[left] - times[right]) > within for left, right in combinations(edges, 2)):
        return False
    for incoming, outgoing in pass_through_nodes:
        pairs = product(incoming, outgoing)
        if constraints.chronological and any(times[out_edge] < times[in_edge] for in_edge, out_edge in pairs):
            return False
        if keep is not None:
            if graph.currencies is not None and len({graph.currencies[edge] for edge in incoming + outgoing}) > 1:
                return False
            received, sent = sum(amounts[edge] for edge in incoming), sum(amounts[edge] for edge in outgoing)
            if not keep * received * (1 - RELATIVE_TOLERANCE) <= sent <= received * (1 + RELATIVE_TOLERANCE):
                return False
    return True
