"""`Scheme`: what a typology claims about a case. The claim defines the case's rows, so that none can be left out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger

ANY = -1


class Scope(NamedTuple):
    """Every row from `source` to `target` within the bounds, which are inclusive. At most one endpoint is `ANY`."""

    source: int  # a node index
    target: int
    start_time: float
    end_time: float
    min_amount: float = -math.inf  # a row without an amount is within any bounds
    max_amount: float = math.inf
    port: int = ANY  # a code of `Ledger.port`

    def find_rows(self, ledger: Ledger) -> np.ndarray:
        """Return the rows of the scope, in time order."""
        sides = (self.source, ledger.outgoing), (self.target, ledger.incoming)
        rows = min((index.get_rows(node) for node, index in sides if node != ANY), key=len)
        times, amounts = ledger.time[rows], ledger.amount[rows]
        is_included = (times >= self.start_time) & (times <= self.end_time)
        is_included &= ~((amounts < self.min_amount) | (amounts > self.max_amount))
        for value, column in ((self.source, ledger.source), (self.target, ledger.target), (self.port, ledger.port)):
            if value != ANY:
                is_included &= column[rows] == value
        return rows[is_included]


@dataclass(frozen=True, eq=False)
class Scheme:
    """The typology, nodes, scopes and sentence of a case.

    Attributes:
        typology: The value of `Match.typology`.
        roles: The role of each principal node, by node index, in the order of `Match.nodes`. Any other endpoint of a
            row follows them, as a payer, payee or relay.
        legs: Named groups of scopes, each with at least one row. The case's rows are the rows of all legs. The total
            of the first leg is the case's `total_amount`, so it counts each unit of money once.
        template: The case's sentences, for `str.format`. It never contains users' text. Its fields are
            ``nodes[index]``, the label of a principal node, and the name of a leg, or ``all`` for all rows, with an
            attribute of `LegText`, such as ``{sent.total}``. ``{received.share_of[sent]}`` compares two totals.
        family: The value of `Match.family`, if that is not `typology`.
        labels: Users' text for the template, as the field ``labels[name]``.
        refines: More general typologies. This scheme replaces one of those that has the same rows.
        parts: The typologies that a part of this scheme resembles. It replaces one of those whose rows it extends.
    """

    typology: str
    roles: Mapping[int, str]
    legs: Mapping[str, tuple[Scope, ...]]
    template: str
    family: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    refines: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()

    def find_leg_rows(self, ledger: Ledger) -> dict[str, np.ndarray]:
        """Return the rows of each leg and, under "all", of the case. Each array is ascending."""
        rows = {name: _merge_rows(scope.find_rows(ledger) for scope in scopes) for name, scopes in self.legs.items()}
        return rows | {"all": _merge_rows(rows.values())}


def _merge_rows(groups: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(list(groups)))
