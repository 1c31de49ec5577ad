"""Checks a case against the graph's own columns, with no index and no search. A failure is a bug in oddgraph."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from oddgraph.cases.figures import Figures
from oddgraph.cases.ledger import encode_ports
from oddgraph.cases.scheme import ANY, Scheme, Scope
from oddgraph.graph import Graph


class CaseVerifier:
    """Verifies cases of `graph`. `is_usable` is the (edge count,) mask of the edges that a case may hold."""

    def __init__(self, graph: Graph, is_usable: np.ndarray) -> None:
        assert graph.times is not None
        self.graph, self.is_usable, self.times, self.ports = graph, is_usable, graph.times, encode_ports(graph)
        self.amounts = np.full(graph.n_edges, np.nan) if graph.amounts is None else graph.amounts
        self.currencies = np.zeros(graph.n_edges, np.int32) if graph.currencies is None else graph.currencies

    def verify_case(self, scheme: Scheme, edges: Sequence[int], figures: Mapping[str, Figures]) -> int:
        """Raise AssertionError unless `edges` are all usable edges in the scopes, and give the `figures` of each leg.

        Returns the number of edges in the scopes that are not usable.
        """
        is_named = np.zeros(self.graph.n_nodes + 1, bool)  # the last entry absorbs ANY
        is_named[[node for scopes in scheme.legs.values() for scope in scopes for node in scope[:2]]] = True
        nearby = np.flatnonzero(is_named[self.graph.source] | is_named[self.graph.target])
        nearby = nearby[self.graph.source[nearby] != self.graph.target[nearby]]
        masks = {name: self._select_edges(nearby, scopes) for name, scopes in scheme.legs.items()}
        masks["all"] = np.logical_or.reduce(list(masks.values()))
        if sorted(edges) != nearby[masks["all"] & self.is_usable[nearby]].tolist():
            raise AssertionError(f"The rows of a {scheme.typology} case differ from the rows within its scope.")
        for name, mask in masks.items():
            expected = self._recompute_figures(nearby[mask & self.is_usable[nearby]])
            if figures[name] != expected:
                raise AssertionError(f"A {scheme.typology} case states {figures[name]} for {name!r}, not {expected}.")
        return int(np.count_nonzero(masks["all"] & ~self.is_usable[nearby]))

    def _select_edges(self, edges: np.ndarray, scopes: Sequence[Scope]) -> np.ndarray:
        """Return the mask of the `edges` that are in any of `scopes`."""
        columns = self.graph.source, self.graph.target, self.times, self.amounts, self.ports
        sources, targets, times, amounts, ports = (column[edges] for column in columns)
        mask = np.zeros(len(edges), bool)
        for scope in scopes:
            mask |= (
                ((sources == scope.source) | (scope.source == ANY))
                & ((targets == scope.target) | (scope.target == ANY))
                & ((ports == scope.port) | (scope.port == ANY))
                & (times >= scope.start_time)
                & (times <= scope.end_time)
                & (np.isnan(amounts) | ((amounts >= scope.min_amount) & (amounts <= scope.max_amount)))
            )
        return mask

    def _recompute_figures(self, edges: np.ndarray) -> Figures:
        sources, targets = set(self.graph.source[edges].tolist()), set(self.graph.target[edges].tolist())
        times = sorted(self.times[edges].tolist())
        amounts_by_currency = defaultdict(list)
        for currency, amount in zip(self.currencies[edges].tolist(), self.amounts[edges].tolist(), strict=True):
            if math.isfinite(amount):
                amounts_by_currency[currency].append(amount)
        amounts = [amount for group in amounts_by_currency.values() for amount in group]
        return Figures(
            row_count=len(edges),
            source_count=len(sources),
            target_count=len(targets),
            node_count=len(sources | targets),
            port_count=len(set(self.ports[edges].tolist()) - {-1}),
            start_time=times[0],
            end_time=times[-1],
            median_gap=statistics.median([later - earlier for earlier, later in pairwise(times)] or [0.0]),
            totals=tuple(sorted((currency, math.fsum(group)) for currency, group in amounts_by_currency.items())),
            unknown_amount_count=len(edges) - len(amounts),
            amount_range=(min(amounts), max(amounts)) if amounts else (),
        )
