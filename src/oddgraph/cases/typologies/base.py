"""The interface of a typology's search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddgraph.cases.ledger import Ledger
from oddgraph.cases.scheme import Scheme
from oddgraph.graph import Graph
from oddgraph.options.scan import ScanOptions


class Candidates(NamedTuple):
    """The possible cases of one search. Only the best are built, so `evidence` must be cheap for many.

    Evidence is on one scale for all typologies: the log likelihood ratio of a scheme to ordinary traffic, minus the
    logarithm of the number of opportunities that were searched. So ordinary traffic of any size yields at most about
    exp(-s) candidates with evidence s or more. More of the same behaviour never lowers it, unless the behaviour
    becomes a routine that innocent nodes have too. The evidence then loses `routine_discount`, which the score keeps.
    """

    evidence: np.ndarray  # (candidate count,) float64, finite, in any order
    build_scheme: Callable[[int], Scheme]  # takes an index into `evidence`
    routine_discount: np.ndarray | float = 0.0  # (candidate count,) float64, not negative


@dataclass(frozen=True)
class TypologySearch:
    """A search for related typologies, and its null model. The functions are at module level, so that they pickle."""

    typologies: tuple[str, ...]  # every value of `Scheme.typology` that the search can yield
    find_candidates: Callable[[Ledger, ScanOptions], Candidates]
    # Returns None if the search suits the graph, and otherwise what it needs, such as "amounts".
    find_missing_input: Callable[[Graph], str | None]
    # Breaks what the search scores, and keeps the rest. Searches with the same function share each sample.
    sample_null: Callable[[Ledger, np.random.Generator], Ledger] = Ledger.shift_pairs


def find_missing_amounts(graph: Graph) -> str | None:
    """The `find_missing_input` of a money typology."""
    return "amounts" if graph.amounts is None else None
