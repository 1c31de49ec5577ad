"""A host sweep: one host reaches many others on one port. Its peers are the other sources on that port."""

import numpy as np

from oddgraph.cases.keys import encode_keys
from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import ANY, Scheme, Scope
from oddgraph.cases.typologies.base import Candidates, TypologySearch
from oddgraph.cases.typologies.connections.attempts import Attempts, BurstScores, format_burst_clause
from oddgraph.cases.typologies.connections.channels import (
    find_missing_log,
    format_port_clause,
    index_channels,
    shuffle_times,
)
from oddgraph.cases.typologies.connections.columns import Outcome, read_log_columns
from oddgraph.options.scan import ScanOptions
from oddgraph.query.families import FAMILIES

_MIN_LEVEL = 3.0  # hosts
_ESTABLISHED_WEIGHT = 0.5  # a sweep finds many hosts closed, and a browser finds them open
_MAX_UNPOPULAR_DEGREE = 8  # a target with more sources on the port weighs less, in proportion to their square root
_MAX_PORT_COUNT = 10  # in one case


def find_host_sweeps(ledger: Ledger, options: ScanOptions) -> Candidates:
    channels, outcomes = index_channels(ledger), read_log_columns(ledger.graph).outcome[ledger.edge]
    groups, services = encode_keys(channels.source, channels.port), encode_keys(channels.target, channels.port)
    peer_keys = np.empty(groups.max() + 1, np.int32)
    peer_keys[groups] = channels.port + 1
    weights = np.sqrt(np.minimum(_MAX_UNPOPULAR_DEGREE / np.bincount(services)[services], 1))[channels.of_row]
    weights[outcomes == Outcome.ESTABLISHED] *= _ESTABLISHED_WEIGHT
    is_failed = channels.select_prevailing((outcomes == Outcome.REFUSED) | (outcomes == Outcome.LOGIN_FAILED))
    attempts = Attempts(groups[channels.of_row], channels.of_row, weights, is_failed, peer_keys, _MIN_LEVEL)
    scores = BurstScores(ledger, attempts)
    indices = np.flatnonzero(np.bincount(groups)[scores.groups] > _MIN_LEVEL)
    return scores.get_candidates(indices, _build_scheme)


def _build_scheme(ledger: Ledger, bursts: list[np.ndarray]) -> Scheme:
    source, port = int(ledger.source[bursts[0][0]]), int(ledger.port[bursts[0][0]])
    rounds = [_build_round_scopes(ledger, rows) for rows in bursts]
    scopes = tuple(scope for round_scopes in rounds for scope in round_scopes)
    rows = np.unique(np.concatenate([scope.find_rows(ledger) for scope in scopes]))
    nodes = [source, *dict.fromkeys(ledger.target[rows].tolist())]
    roles = dict(zip(nodes, FAMILIES["fan-out"].build_layout(len(nodes))[0], strict=True))
    template = "{nodes[0]} reached {all.targets}" + format_port_clause(port) + " with {all.rows} {all.period}."
    template += format_burst_clause(len(bursts), "targets")
    return Scheme("host-sweep", roles, {"probes": scopes, "largest": rounds[0]}, template, family="fan-out")


def _build_round_scopes(ledger: Ledger, rows: np.ndarray) -> tuple[Scope, ...]:
    """Return a scope for the burst `rows`, and one for each other port on which it reached most of its targets."""
    source, port, targets = int(ledger.source[rows[0]]), int(ledger.port[rows[0]]), np.unique(ledger.target[rows])
    start_time, end_time = ledger.time[rows[[0, -1]]].tolist()
    scopes = [Scope(source, ANY, start_time, end_time, port=port)]
    if port != ANY:
        margin = (end_time - start_time) / len(targets)
        nearby = Scope(source, ANY, start_time - margin, end_time + margin).find_rows(ledger)
        nearby = nearby[np.isin(ledger.target[nearby], targets) & ~np.isin(ledger.port[nearby], (port, ANY))]
        channels = index_channels(ledger)
        ports, counts = np.unique(channels.port[np.unique(channels.of_row[nearby])], return_counts=True)
        other_ports = ports[2 * counts > len(targets)].tolist()
        if len(other_ports) >= _MAX_PORT_COUNT:
            other_ports = [ANY]
        scopes += [Scope(source, ANY, start_time - margin, end_time + margin, port=other) for other in other_ports]
    return tuple(scopes)


HOST_SWEEP_SEARCH = TypologySearch(("host-sweep",), find_host_sweeps, find_missing_log, shuffle_times)
