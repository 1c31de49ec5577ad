"""Expands a burst of lead rows to a whole fan: split payments, repeated rounds, and the rest of each window."""

import math
from dataclasses import dataclass

import numpy as np

from oddgraph.cases.scheme import Scope
from oddgraph.cases.typologies.bursts.schedules import find_scheduled_rows
from oddgraph.cases.typologies.bursts.sides import Side, get_window
from oddgraph.cases.typologies.bursts.windows import MAX_ROUND_COUNT

_MIN_ROUND_GAP = 0.01  # on the clock; a longer burst needs a longer gap to end a round
_MAX_MARGIN_ROW_COUNT = 0.3  # the ordinary rows that the margins of a window are expected to hold
_PRIOR_EXPOSURE = 0.25  # on the clock: the weight of the prior on an account's rate of ordinary rows
_MAX_PART_RATIO = 10  # between a member's amounts and those of the lead rows
_MAX_WHOLE_COVERAGE = 0.25  # on the clock; a longer fan always leaves out the ordinary rows that are expected
_UNEXPECTED_FACTOR = 3  # a window's other rows belong to the fan if they exceed their expected count by this factor


@dataclass(frozen=True, eq=False)
class Fan:
    side: Side
    rounds: list[np.ndarray]  # the ascending rows of each round, in time order
    is_amount_bounded: bool  # whether the account's rows outside the range of these amounts are left out
    repetition_log_ratio: float

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self.rounds)

    def build_scopes(self) -> tuple[Scope, ...]:
        """Return a scope for each round. All have the same bounds on the amounts, which the sentence states."""
        whole = self.side.build_scope(self.rows, is_amount_bounded=self.is_amount_bounded)
        times = self.side.ledger.time
        return tuple(whole._replace(start_time=times[rows[0]], end_time=times[rows[-1]]) for rows in self.rounds)


def expand_burst(side: Side, lead_rounds: list[np.ndarray], repeat_log_ratio: float) -> Fan:
    """Return the fan whose rounds include `lead_rounds`. `repeat_log_ratio` is for each repeated pair.

    The fan holds all of the account's rows in each round's window. If ordinary rows are expected there, it holds only
    those within the range of its own amounts.
    """
    ledger, leads = side.ledger, np.concatenate(lead_rounds)
    account_rows = side.index.get_rows(side.account[leads[0]])
    rounds = _cluster_member_rows(
        side, account_rows, leads, max(get_window(ledger, rows).width for rows in lead_rounds)
    )
    members, windows = np.concatenate(rounds), np.array([get_window(ledger, rows) for rows in rounds])
    widths = windows[:, 1] - windows[:, 0]
    coverage, clock = min(float(widths.sum()), 1.0), ledger.clock[account_rows]

    def select_rows(rows: np.ndarray, row_clock: np.ndarray, margin: float) -> list[np.ndarray]:
        return [rows[start:stop] for start, stop in np.searchsorted(row_clock, np.add(windows, (-margin, margin)))]

    inside_count = sum(map(len, select_rows(account_rows, clock, 0)))
    # The account's rows outside the windows, and the mean of the other accounts as a prior.
    prior_rate = (len(ledger) - len(account_rows)) / ledger.pairs.active_node_count
    ordinary_rate = (len(account_rows) - inside_count + _PRIOR_EXPOSURE * prior_rate) / (1 - coverage + _PRIOR_EXPOSURE)
    other_count = inside_count - len(members)
    is_excess = coverage <= _MAX_WHOLE_COVERAGE and other_count > _UNEXPECTED_FACTOR * ordinary_rate * coverage
    amounts = ledger.amount[members][~np.isnan(ledger.amount[members])]
    is_bounded = other_count > 0 and ordinary_rate * coverage >= 1 and not is_excess and len(amounts) > 0
    if is_bounded:
        is_included = ~((ledger.amount[account_rows] < amounts.min()) | (ledger.amount[account_rows] > amounts.max()))
        full_rounds = select_rows(account_rows[is_included], clock[is_included], 0)
    else:
        min_gap = (windows[1:, 0] - windows[:-1, 1]).min(initial=math.inf)
        expected_count = max(len(rounds) * ordinary_rate * widths.max(), _MAX_MARGIN_ROW_COUNT)
        margin = min(widths.max() * _MAX_MARGIN_ROW_COUNT / expected_count, min_gap) / 2
        full_rounds = select_rows(account_rows, clock, margin)
    row_counts = np.unique(ledger.pair[members], return_counts=True)[1]
    repetition_counts = np.median(row_counts) * np.cumsum([len(rows) for rows in rounds]) / len(members)
    log_ratio = _compute_repetition_log_ratio(np.maximum(repetition_counts, 1), widths.cumsum(), len(leads))
    if 2 * (repeated_count := np.count_nonzero(row_counts > 1)) >= len(leads):
        log_ratio += repeated_count * repeat_log_ratio
    return Fan(side, full_rounds, is_bounded, log_ratio)


def _cluster_member_rows(side: Side, account_rows: np.ndarray, leads: np.ndarray, width: float) -> list[np.ndarray]:
    """Split the rows of the pairs of `leads` at long gaps. Return the clusters with a lead or half of those pairs."""
    ledger = side.ledger
    rows = account_rows[np.isin(ledger.pair[account_rows], ledger.pair[leads])]
    rows = rows[~find_scheduled_rows(ledger)[rows]]
    amounts, lead_amounts = ledger.amount[rows], ledger.amount[leads]
    if (lead_amounts > 0).all():
        rows = rows[
            ~((amounts < lead_amounts.min() / _MAX_PART_RATIO) | (amounts > lead_amounts.max() * _MAX_PART_RATIO))
        ]
    gaps = np.diff(ledger.clock[rows])
    max_gap = max(width, _MIN_ROUND_GAP, np.sort(gaps)[-MAX_ROUND_COUNT] if len(gaps) >= MAX_ROUND_COUNT else 0)
    lead_rows = set(leads.tolist())
    return [
        cluster
        for cluster in np.split(rows, np.flatnonzero(gaps > max_gap) + 1)
        if not lead_rows.isdisjoint(cluster.tolist()) or 2 * len(set(ledger.pair[cluster].tolist())) >= len(leads)
    ]


def _compute_repetition_log_ratio(counts: np.ndarray, coverages: np.ndarray, partner_count: int) -> float:
    """Return the evidence in repeated rows, given the rows per partner and the clock's share up to each round.

    With n rows per partner, which each cover w, a partner adds the maximum of ln(r) * (ln(1 / (r * w)) - 2) for r up to
    n, and the fan adds ln(n). Repetitions are not independent, so they count by their logarithm.
    """
    log_ratios = np.maximum(np.log(counts / coverages) - 2, 0)
    log_counts = np.minimum(np.log(counts), log_ratios / 2)
    return float(
        np.max(
            partner_count * log_counts * (log_ratios - log_counts) + np.log(counts) * (coverages < _MAX_WHOLE_COVERAGE)
        )
    )
