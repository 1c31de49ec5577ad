"""The figures that a case's sentence states about a set of its rows."""

import math
from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger


class Figures(NamedTuple):
    row_count: int
    source_count: int
    target_count: int
    node_count: int
    port_count: int
    start_time: float
    end_time: float
    median_gap: float  # between consecutive rows; 0 for a single row
    totals: tuple[tuple[int, float], ...]  # (currency code, sum of the known amounts), by code
    unknown_amount_count: int
    amount_range: tuple[float, ...]  # the minimum and maximum of the known amounts, or empty


def compute_figures(ledger: Ledger, rows: np.ndarray) -> Figures:
    """Return the figures of `rows`, which are ascending and not empty."""
    sources, targets, ports, times = ledger.source[rows], ledger.target[rows], ledger.port[rows], ledger.time[rows]
    known_rows = rows[np.isfinite(ledger.amount[rows])]
    amounts, currencies = ledger.amount[known_rows], ledger.currency[known_rows]
    return Figures(
        row_count=len(rows),
        source_count=len(np.unique(sources)),
        target_count=len(np.unique(targets)),
        node_count=len(np.union1d(sources, targets)),
        port_count=len(np.unique(ports[ports >= 0])),
        start_time=float(times[0]),
        end_time=float(times[-1]),
        median_gap=float(np.median(np.diff(times))) if len(rows) > 1 else 0.0,
        totals=tuple((int(code), math.fsum(amounts[currencies == code])) for code in np.unique(currencies)),
        unknown_amount_count=len(rows) - len(known_rows),
        amount_range=(float(amounts.min()), float(amounts.max())) if len(amounts) else (),
    )
