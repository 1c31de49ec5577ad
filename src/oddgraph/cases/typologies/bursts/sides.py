"""`Side`: the incoming or the outgoing rows of every account, so that one search serves both directions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger, RowIndex
from oddgraph.cases.scheme import ANY, Scope


@dataclass(frozen=True, eq=False)
class Side:
    """A row's *account* is its target if `is_incoming`, and otherwise its source. Its *partner* is the other node."""

    ledger: Ledger
    is_incoming: bool

    @property
    def account(self) -> np.ndarray:
        return self.ledger.target if self.is_incoming else self.ledger.source

    @property
    def partner(self) -> np.ndarray:
        return self.ledger.source if self.is_incoming else self.ledger.target

    @property
    def partner_degrees(self) -> np.ndarray:
        """For each node, the number of accounts that have it as a partner."""
        return self.ledger.pairs.out_degree if self.is_incoming else self.ledger.pairs.in_degree

    @property
    def index(self) -> RowIndex:
        return self.ledger.incoming if self.is_incoming else self.ledger.outgoing

    @property
    def opposite(self) -> "Side":
        return Side(self.ledger, not self.is_incoming)

    def build_scope(self, rows: np.ndarray, *, is_amount_bounded: bool, partner: int = ANY) -> Scope:
        """Return the scope of one account over the period of its ascending `rows`, and optionally their amounts."""
        account, (start_time, end_time) = int(self.account[rows[0]]), self.ledger.time[rows[[0, -1]]].tolist()
        scope = Scope(*((partner, account) if self.is_incoming else (account, partner)), start_time, end_time)
        amounts = self.ledger.amount[rows]
        if is_amount_bounded and len(amounts := amounts[~np.isnan(amounts)]):
            return scope._replace(min_amount=float(amounts.min()), max_amount=float(amounts.max()))
        return scope


class Window(NamedTuple):
    """An interval on the ledger's clock."""

    start: float
    end: float

    @property
    def width(self) -> float:
        return self.end - self.start


def get_window(ledger: Ledger, rows: np.ndarray) -> Window:
    """Return the interval that the timestamps of the ascending `rows` cover."""
    first, last, clock, resolution = rows[0], rows[-1], ledger.clock, ledger.resolution
    return Window(float(clock[first] - resolution[first] / 2), float(clock[last] + resolution[last] / 2))
