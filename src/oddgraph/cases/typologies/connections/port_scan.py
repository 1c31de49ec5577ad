"""A port scan: one host tries many ports of another. Its peers are the other sources of the same target."""

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme, Scope
from oddgraph.cases.typologies.base import Candidates, TypologySearch
from oddgraph.cases.typologies.connections.attempts import Attempts, BurstScores, format_burst_clause
from oddgraph.cases.typologies.connections.channels import find_missing_log, index_channels, shuffle_times
from oddgraph.cases.typologies.connections.columns import Outcome, read_log_columns
from oddgraph.graph import Graph
from oddgraph.options.scan import ScanOptions

_MIN_LEVEL = 3.0  # ports
_OPEN_PORT_WEIGHT = 0.25  # a scan finds most ports closed, and passive FTP or RPC finds them open


def find_port_scans(ledger: Ledger, options: ScanOptions) -> Candidates:
    is_open = read_log_columns(ledger.graph).outcome[ledger.edge] == Outcome.ESTABLISHED
    weights = np.where(is_open, _OPEN_PORT_WEIGHT, 1.0) * (ledger.port >= 0)
    items, is_cumulative = index_channels(ledger).of_row, np.ones(len(ledger), bool)
    scores = BurstScores(ledger, Attempts(ledger.pair, items, weights, is_cumulative, ledger.pairs.target, _MIN_LEVEL))
    # A pair with one or two ports is no scan, however many rows it has.
    port_counts = np.bincount(ledger.pair[index_channels(ledger).first_row])
    indices = np.flatnonzero(port_counts[scores.groups] > _MIN_LEVEL)
    return scores.get_candidates(indices, _build_scheme)


def _build_scheme(ledger: Ledger, bursts: list[np.ndarray]) -> Scheme:
    source, target = int(ledger.source[bursts[0][0]]), int(ledger.target[bursts[0][0]])
    scopes = tuple(Scope(source, target, *ledger.time[rows[[0, -1]]].tolist()) for rows in bursts)
    template = "{nodes[0]} tried {all.ports} of {nodes[1]} with {all.rows} {all.period}."
    template += format_burst_clause(len(bursts), "ports")
    return Scheme(
        "port-scan", {source: "scanner", target: "target"}, {"probes": scopes, "largest": scopes[:1]}, template
    )


def _find_missing_ports(graph: Graph) -> str | None:
    return find_missing_log(graph) or ("destination ports" if graph.roles.port is None else None)


PORT_SCAN_SEARCH = TypologySearch(("port-scan",), find_port_scans, _find_missing_ports, shuffle_times)
