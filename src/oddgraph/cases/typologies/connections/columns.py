"""What the optional columns of a connection log say about each edge: its service, its outcome and its size."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core.caching import cache_weakly
from oddgraph.graph import Graph


class Outcome(IntEnum):
    """The result of a connection. One that was established may still have carried a failed login."""

    UNKNOWN = 0
    REFUSED = 1
    ESTABLISHED = 2
    LOGIN_FAILED = 3
    LOGIN_SUCCEEDED = 4


# Zeek's connection states, firewalls' actions, and the results and Windows event IDs of logins, in lower case.
_OUTCOME_VALUES = {
    Outcome.REFUSED: "rej s0 rstos0 sh reject rejected refused deny drop dropped block blocked timeout",
    Outcome.ESTABLISHED: "sf s1 s2 s3 rsto rstr established accept allow allowed permit permitted pass",
    Outcome.LOGIN_FAILED: "fail failed failure denied invalid 401 4625 4771",
    Outcome.LOGIN_SUCCEEDED: "success succeeded successful accepted 4624",
}
_OUTCOMES = {value: int(outcome) for outcome, values in _OUTCOME_VALUES.items() for value in values.split()}
_OUTCOME_COLUMN = re.compile(r"state|status|action|outcome|result|disposition|event.?(id|code)", re.IGNORECASE)
_SIZE_COLUMN = re.compile(r"byte|size", re.IGNORECASE)
_PROTOCOL_COLUMN = re.compile(r"proto", re.IGNORECASE)
_ICMP_PROTOCOLS = ("icmp", "icmp6", "icmpv6", "ipv6-icmp", "1", "58")
_PING_PORTS = "0 8 128 129 2048"  # as Zeek and NetFlow write an echo request or reply
# Services that run commands on their host, and all those that ask for a password.
_REMOTE_ACCESS_PORTS = "22 23 135 139 445 2222 3389 5900 5985 5986 ssh telnet smb rdp vnc winrm"
_LOGIN_PORTS = f"{_REMOTE_ACCESS_PORTS} 21 25 88 110 143 389 465 587 636 993 995 1433 1521 3306 5432 6379 27017 ftp"
# NTP, DHCP, SNMP, syslog and local discovery, which are periodic by design.
_SCHEDULED_PORTS = "67 68 123 137 138 161 162 514 546 547 1900 5353 5355 ntp dhcp snmp syslog"


class LogColumns(NamedTuple):
    """Arrays with an entry for each edge of the graph. An edge without a port may belong to any service."""

    outcome: np.ndarray  # int8 values of `Outcome`
    size: np.ndarray  # float64 bytes; NaN if unknown
    is_remote_access: np.ndarray
    is_login: np.ndarray
    is_scheduled: np.ndarray  # false without a port


@cache_weakly
def read_log_columns(graph: Graph) -> LogColumns:
    """Return the `LogColumns` of `graph`. They are kept for as long as `graph`."""
    is_control = _find_control_messages(graph)
    return LogColumns(
        outcome=_read_outcomes(graph),
        size=_read_sizes(graph),
        is_remote_access=_match_ports(graph, _REMOTE_ACCESS_PORTS, default=True) & ~is_control,
        is_login=_match_ports(graph, _LOGIN_PORTS, default=True) & ~is_control,
        is_scheduled=_match_ports(graph, _SCHEDULED_PORTS, default=False) | is_control,
    )


def _normalise_values(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().str.to_lowercase().str.strip_suffix(".0")


def _match_ports(graph: Graph, ports: str, *, default: bool) -> np.ndarray:
    """Return whether each edge has one of `ports`, or `default` if it has no port."""
    if graph.roles.port is None:
        return np.full(graph.n_edges, default)
    return _normalise_values(graph.edge_table[graph.roles.port]).is_in(ports.split()).fill_null(default).to_numpy()


def _find_control_messages(graph: Graph) -> np.ndarray:
    """Return whether each edge is ICMP other than a ping. Its port then holds a type or code, and not a service."""
    is_icmp = np.zeros(graph.n_edges, bool)
    for name in filter(_PROTOCOL_COLUMN.match, graph.edge_table.columns):
        is_icmp |= _normalise_values(graph.edge_table[name]).is_in(_ICMP_PROTOCOLS).fill_null(False).to_numpy()
    return is_icmp & ~_match_ports(graph, _PING_PORTS, default=True)


def _read_outcomes(graph: Graph) -> np.ndarray:
    """Return each edge's outcome from the columns that are named like one. That of a login overrides the others."""
    outcomes = np.zeros(graph.n_edges, np.int8)
    for name in filter(_OUTCOME_COLUMN.search, graph.edge_table.columns):
        codes = _normalise_values(graph.edge_table[name]).replace_strict(_OUTCOMES, default=0, return_dtype=pl.Int8)
        outcomes = np.maximum(outcomes, codes.fill_null(0).to_numpy())
    return outcomes


def _read_sizes(graph: Graph) -> np.ndarray:
    """Return each edge's largest value in the numeric columns that are named like a size."""
    sizes = np.full(graph.n_edges, np.nan)
    for name in filter(_SIZE_COLUMN.search, graph.edge_table.columns):
        if graph.edge_table[name].dtype.is_numeric():
            sizes = np.fmax(sizes, graph.get_edge_values(name))
    return sizes
