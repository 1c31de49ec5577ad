"""What the connection typologies share. A *channel* is a pair with one destination port, or with none."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddgraph._core.arrays import group_edges_by_node
from oddgraph._core.caching import cache_weakly
from oddgraph.cases.ledger import Ledger, RowIndex
from oddgraph.cases.scheme import ANY, Scope
from oddgraph.graph import Graph

HOUR_SECONDS, DAY_SECONDS = 3_600.0, 86_400.0
# The log is cut into equal periods. What a host does in `HABIT_PERIOD_COUNT` of them may be its habit.
PERIOD_COUNT, HABIT_PERIOD_COUNT = 12, 4
_MIN_SPAN_SECONDS = 2 * HOUR_SECONDS  # a shorter log is treated as the start of one this long
_EXCEPTION_LOG_ODDS = 5.0  # against an ordinary host that acts just like an attacker, such as an authorised scanner


class Channels(NamedTuple):
    """The channels that have a row, ordered by source, target and port."""

    of_row: np.ndarray  # (row count,) int32 channel indices
    by_channel: RowIndex
    source: np.ndarray  # (channel count,) int32
    target: np.ndarray
    port: np.ndarray  # codes of `Ledger.port`
    first_row: np.ndarray
    last_row: np.ndarray

    def select_prevailing(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the (row count,) mask `is_selected` without the channels in which at most half of the rows have it."""
        return is_selected & (2 * np.bincount(self.of_row, is_selected) > np.diff(self.by_channel.offsets))[self.of_row]

    def build_scope(self, ledger: Ledger, channel: int) -> Scope:
        """Return the scope of all rows of `channel`."""
        start_time, end_time = ledger.time[[self.first_row[channel], self.last_row[channel]]].tolist()
        source, target = int(self.source[channel]), int(self.target[channel])
        return Scope(source, target, start_time, end_time, port=int(self.port[channel]))


@cache_weakly
def index_channels(ledger: Ledger) -> Channels:
    """Return the channels of `ledger`, which has at least one row. They are kept for as long as `ledger`."""
    _, rows = group_edges_by_node(ledger.port + 1, np.arange(len(ledger)), int(ledger.port.max()) + 2)
    _, rows = group_edges_by_node(ledger.pair, rows, len(ledger.pairs.source))
    is_first = (np.diff(ledger.pair[rows], prepend=-1) != 0) | (np.diff(ledger.port[rows], prepend=-2) != 0)
    offsets, of_row = np.append(np.flatnonzero(is_first), len(rows)), np.empty(len(rows), np.int32)
    of_row[rows] = np.cumsum(is_first) - 1
    first, last = rows[offsets[:-1]], rows[offsets[1:] - 1]
    columns = ledger.source[first], ledger.target[first], ledger.port[first]
    return Channels(of_row, RowIndex(offsets, rows), *columns, first, last)


def measure_span(ledger: Ledger) -> float:
    """Return the positive length of the log."""
    span = float(ledger.time[-1] - ledger.time[0])
    return max(span, _MIN_SPAN_SECONDS) if ledger.graph.has_datetimes else span or 1.0


def measure_resolution(ledger: Ledger) -> float:
    """Return the shortest positive time between two rows, or the span if there is none."""
    gaps = np.diff(ledger.time)
    return float(gaps.min(where=gaps > 0, initial=measure_span(ledger)))


def limit_evidence(evidence: np.ndarray, log_size: np.ndarray) -> np.ndarray:
    """Return `evidence` against an alternative that includes rare exceptions, whose sizes have a 1 / size tail.

    So the evidence of an obvious attack grows as `log_size`, in every typology.
    """
    return -np.logaddexp(-evidence, -_EXCEPTION_LOG_ODDS - np.maximum(log_size, 0))


def format_port_clause(port: int) -> str:
    """Return the part of a template that names the ports of a case, or "" if the code `port` is missing."""
    return "" if port == ANY else " on {all.ports}"


def shuffle_times(ledger: Ledger, rng: np.random.Generator) -> Ledger:
    """Return a null sample in which the rows exchange times. It has no rhythm, burst or order between rows."""
    return replace(ledger.select_rows(rng.permutation(len(ledger))), time=ledger.time)


def find_missing_log(graph: Graph) -> str | None:
    """The `find_missing_input` of a connection typology."""
    return None if graph.amounts is None else "a connection log (times and no amounts)"
