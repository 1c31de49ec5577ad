"""Password guessing: one host connects to a login service of another many times in quick succession.

Its peers are the other clients of that service or, without ports, all other pairs.
"""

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

_MIN_LEVEL = 5.0  # attempts
_OUTCOME_WEIGHTS = {
    Outcome.UNKNOWN: 1.0,
    Outcome.REFUSED: 0.5,  # it carried no password, but may follow a lockout
    Outcome.ESTABLISHED: 1.0,
    Outcome.LOGIN_FAILED: 2.0,
    Outcome.LOGIN_SUCCEEDED: 0.1,
}
_MAX_ATTEMPT_BYTES = 50_000  # a larger connection transferred data, so its login succeeded


def find_password_guessing(ledger: Ledger, options: ScanOptions) -> Candidates:
    channels, columns = index_channels(ledger), read_log_columns(ledger.graph)
    outcomes = np.where(
        columns.size[ledger.edge] > _MAX_ATTEMPT_BYTES, Outcome.LOGIN_SUCCEEDED, columns.outcome[ledger.edge]
    )
    is_failed = outcomes == Outcome.LOGIN_FAILED
    weights = np.array([_OUTCOME_WEIGHTS[outcome] for outcome in Outcome])[outcomes]
    weights *= columns.is_login[ledger.edge] | is_failed
    peer_keys = encode_keys(np.where(channels.port == ANY, ANY, channels.target), channels.port)
    is_cumulative = channels.select_prevailing(is_failed)
    attempts = Attempts(channels.of_row, np.arange(len(ledger)), weights, is_cumulative, peer_keys, _MIN_LEVEL)
    scores = BurstScores(ledger, attempts)
    return scores.get_candidates(np.arange(len(scores.groups)), _build_scheme)


def _build_scheme(ledger: Ledger, bursts: list[np.ndarray]) -> Scheme:
    source, target, port = (int(column[bursts[0][0]]) for column in (ledger.source, ledger.target, ledger.port))
    scopes = tuple(Scope(source, target, ledger.time[rows[0]], ledger.time[rows[-1]], port=port) for rows in bursts)
    template = "{nodes[0]} reached {nodes[1]}" + format_port_clause(port) + " with {all.rows} {all.period}"
    template += ", typically {all.interval} apart." if len(bursts[0]) > 2 else "."
    template += format_burst_clause(len(bursts), "rows")
    legs = {"attempts": scopes, "largest": scopes[:1]}
    return Scheme("password-guessing", {source: "client", target: "server"}, legs, template)


PASSWORD_GUESSING_SEARCH = TypologySearch(
    ("password-guessing",), find_password_guessing, find_missing_log, shuffle_times
)
