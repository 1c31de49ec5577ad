"""Converts the mappings of a search, which hold indices, to `Match` objects, which hold the user's IDs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from oddgraph.evidence.statistics import CountStatistic, Statistic
from oddgraph.graph import Graph
from oddgraph.query import QueryEdge
from oddgraph.results.matches import Match
from oddgraph.search.base import QueryMapping


def build_matches(graph: Graph, mappings: Sequence[QueryMapping], statistic: Statistic) -> tuple[Match, ...]:
    """Return a match without a p-value for each of `mappings`."""
    all_nodes = np.array([node for mapping in mappings for node in mapping.nodes if node >= 0], np.int64)
    ids, node_pvalues = iter(graph.ids_of(all_nodes)), iter(statistic.get_node_pvalues(all_nodes))
    matches = []
    for mapping in mappings:
        present, missing = _split_edits(mapping)
        match = Match(
            shape=present.shape.name,
            family=present.shape.family,
            nodes=tuple(islice(ids, len(present.nodes))),
            roles=present.shape.roles,
            edge_rows=present.edges,
            score=present.score,
            p_value=None,
            graph=graph,
            node_numbers=present.nodes,
            links=present.shape.edges,
            node_evidence=tuple(islice(node_pvalues, len(present.nodes))),
            missing=missing,
        )
        if isinstance(statistic, CountStatistic):
            observed, expected = statistic.sum_counts(present.nodes)
            relative_risk = statistic.compute_relative_risk(observed, expected)
            match = replace(match, observed=observed, expected=expected, relative_risk=relative_risk)
        matches.append(match)
    return tuple(matches)


def _split_edits(mapping: QueryMapping) -> tuple[QueryMapping, tuple[tuple[str, str], ...]]:
    """Return `mapping` without the nodes and edges that edits removed, and the endpoint roles of each removed edge."""
    if not mapping.edit_count:
        return mapping, ()
    shape = mapping.shape
    kept = [query_node for query_node, node in enumerate(mapping.nodes) if node >= 0]
    assignments = list(zip(shape.edges, mapping.edges, strict=True))
    query_edges = tuple(
        QueryEdge(kept.index(tail), kept.index(head), directed)
        for (tail, head, directed), edge in assignments
        if edge >= 0
    )
    present = QueryMapping(
        replace(shape, roles=tuple(shape.roles[query_node] for query_node in kept), edges=query_edges),
        tuple(mapping.nodes[query_node] for query_node in kept),
        tuple(edge for edge in mapping.edges if edge >= 0),
        mapping.score,
    )
    return present, tuple((shape.roles[tail], shape.roles[head]) for (tail, head, _), edge in assignments if edge < 0)
