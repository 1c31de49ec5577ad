"""Converts a finding to a verified `Match`, with its sentence, total and times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oddgraph._core import format_count
from oddgraph.cases.figures import compute_figures
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.selection import Finding
from oddgraph.cases.sentences import build_sentence, get_currency_name
from oddgraph.cases.verification import CaseVerifier
from oddgraph.graph import Graph
from oddgraph.query import QueryEdge
from oddgraph.results.matches import Match


def build_case_match(
    graph: Graph,
    family: str,
    roles: Mapping[int, str],
    edges: Sequence[int],
    score: float,
    node_pvalues: np.ndarray | None,
    *,
    is_directed: bool,
) -> Match:
    """Return an untested match whose typology is `family`. `roles` has every endpoint of `edges`, in order."""
    nodes = list(roles)
    query_nodes = {node: index for index, node in enumerate(nodes)}
    left_count = sum(role.startswith("left") for role in roles.values())
    size = f"{left_count}x{len(nodes) - left_count}" if left_count else len(nodes)
    endpoints = zip(graph.source[list(edges)].tolist(), graph.target[list(edges)].tolist(), strict=True)
    return Match(
        shape=f"{family}:{size}",
        family=family,
        nodes=tuple(graph.ids_of(nodes)),
        roles=tuple(roles.values()),
        edge_rows=tuple(edges),
        score=score,
        p_value=None,
        graph=graph,
        node_numbers=tuple(nodes),
        links=tuple(QueryEdge(query_nodes[source], query_nodes[target], is_directed) for source, target in endpoints),
        node_evidence=() if node_pvalues is None else tuple(node_pvalues[nodes].tolist()),
        typology=family,
    )


def convert_finding(finding: Finding, ledger: Ledger, verifier: CaseVerifier, node_pvalues: np.ndarray | None) -> Match:
    """Verify `finding`, and return it as a match."""
    graph, scheme, rows = ledger.graph, finding.scheme, finding.rows
    edges = ledger.edge[rows["all"]].tolist()
    figures = {name: compute_figures(ledger, leg_rows) for name, leg_rows in rows.items()}
    sentence = build_sentence(ledger, scheme, rows, figures)
    if excluded_count := verifier.verify_case(scheme, edges, figures):
        sentence += f" This leaves out {format_count(excluded_count, 'filtered or reversed row')} in that scope."
    roles = {int(node): role for node, role in scheme.roles.items()}
    roles |= {node: role for node, role in _infer_roles(ledger, rows["all"]).items() if node not in roles}
    match = build_case_match(
        graph, scheme.family or scheme.typology, roles, edges, finding.score, node_pvalues, is_directed=True
    )
    first_leg = next(iter(scheme.legs))
    totals = figures[first_leg].totals
    has_total = len(totals) == 1 and not figures[first_leg].unknown_amount_count
    start_time, end_time = graph.edges_frame([edges[0], edges[-1]])[str(graph.roles.time)]
    return replace(
        match,
        typology=scheme.typology,
        sentence=sentence,
        total_amount=totals[0][1] if has_total else None,
        currency=get_currency_name(graph, ledger.edge[rows[first_leg][0]]) if has_total else None,
        start_time=start_time,
        end_time=end_time,
        p_value=finding.p_value,
        q_value=finding.q_value,
    )


def _infer_roles(ledger: Ledger, rows: np.ndarray) -> dict[int, str]:
    """Return a role for each endpoint of `rows`, in the order of its first row."""
    endpoints = np.column_stack([ledger.source[rows], ledger.target[rows]])
    sources, targets = set(endpoints[:, 0].tolist()), set(endpoints[:, 1].tolist())
    source_role, target_role = ("source", "target") if ledger.graph.amounts is None else ("payer", "payee")
    return {
        node: target_role if node not in sources else "relay" if node in targets else source_role
        for node in endpoints.ravel().tolist()
    }
