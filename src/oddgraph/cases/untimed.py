"""A scan of edges without times: undirected shapes of nodes that rank as anomalous. It has no null model."""

from collections.abc import Iterable

import numpy as np

from oddgraph.cases.dense_expansion import DenseCaseExpander
from oddgraph.cases.matches import build_case_match
from oddgraph.evidence.builder import NO_RANKING_NULL_NOTE
from oddgraph.graph import Graph
from oddgraph.query import Constraints
from oddgraph.results.matches import Match
from oddgraph.search.base import QueryMapping

SEED_SHAPES = ("star:4..6", "clique:3..5", "bipartite:2..3x3", "ring:4..5")
_SCOPE_NOTE = (
    "so this scan did not follow money or events. It did not look for cycles, chains, bursts, structuring, round trips "
    "or beacons, only for groups of linked nodes that each rank as anomalous."
)
_CONSTANT_RANKING_NOTE = (
    "The ranking finds all linked nodes alike, so this scan had no evidence and could find no case."
)


def explain_missing_flow(graph: Graph) -> str | None:
    """Return the reason, as the start of a sentence, why `graph` has no flow to follow, or None if it has one."""
    if graph.undirected:
        return "The graph is undirected"
    if graph.times is None or np.isnan(graph.times).all():
        return "The edges have no times"
    return "The edges' times are all the same" if np.nanmin(graph.times) == np.nanmax(graph.times) else None


def describe_scope(graph: Graph, node_pvalues: np.ndarray | None) -> tuple[str, ...]:
    """Return the notes on what the scan does not search or test."""
    evidence_note = _CONSTANT_RANKING_NOTE if node_pvalues is None else NO_RANKING_NULL_NOTE
    return f"{explain_missing_flow(graph)}, {_SCOPE_NOTE}", evidence_note


def build_cases(
    graph: Graph,
    constraints: Constraints,
    node_pvalues: np.ndarray | None,
    seed_matches: Iterable[QueryMapping],
    top: int,
) -> tuple[Match, ...]:
    """Expand the matches of `SEED_SHAPES` into at most `top` cases."""
    pvalues = np.ones(graph.n_nodes) if node_pvalues is None else node_pvalues
    matches = []
    for case in DenseCaseExpander(graph, pvalues, constraints.get_edge_mask(graph)).build_cases(seed_matches, top):
        roles = dict(zip(case.nodes, case.roles, strict=True))
        matches.append(
            build_case_match(graph, case.family, roles, case.edges, case.score, node_pvalues, is_directed=False)
        )
    return tuple(matches)
