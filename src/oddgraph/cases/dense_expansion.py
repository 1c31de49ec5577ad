"""Cases without times: sets of anomalous nodes, expanded greedily from rings, stars, cliques and bipartite blocks.

    score = sum over nodes of ln(_PVALUE_SHAPE * p ** (_PVALUE_SHAPE - 1)) - ln(size of the search space)

The size of the search space is estimated along the case itself, as Knuth (1975) estimates the size of a search tree:
each node was selected from the common neighbours of the earlier nodes that it is adjacent to. The penalty is therefore
large for a star at a hub and small for a clique, and all shapes and sizes share one scale.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from math import lgamma, log

import numpy as np

from oddgraph.graph import Graph
from oddgraph.query import FAMILIES, MAX_SHAPE_NODES
from oddgraph.search.base import QueryMapping

_PVALUE_SHAPE = 0.2  # the p-values of case nodes follow Beta(_PVALUE_SHAPE, 1)
_MIN_LOG_ODDS_GAIN = 0.5  # for adding a node


@dataclass(frozen=True)
class Case:
    family: str  # a key of `FAMILIES`
    nodes: tuple[int, ...]  # in the order of the family's roles
    roles: tuple[str, ...]  # for each of `nodes`
    edges: tuple[int, ...]
    score: float


class DenseCaseExpander:
    """Expands seed matches in the subgraph of usable edges. `is_usable` is (edge count,) bool, false for loops."""

    def __init__(self, graph: Graph, node_pvalues: np.ndarray, is_usable: np.ndarray) -> None:
        self.log_ratios = np.log(_PVALUE_SHAPE) + (_PVALUE_SHAPE - 1) * np.log(node_pvalues)
        self.graph, self.is_usable = graph, is_usable
        is_filtered = (~is_usable & (graph.source != graph.target)).any()
        self.subgraph = Graph(graph.ids, graph.source[is_usable], graph.target[is_usable]) if is_filtered else graph

    def build_cases(self, seed_matches: Iterable[QueryMapping], top: int) -> list[Case]:
        """Return the `top` expanded matches with a positive score, unless half of their nodes are in better cases."""
        cases: list[Case] = []
        covered_nodes: set[int] = set()
        for case in sorted(map(self._expand_match, seed_matches), key=lambda case: -case.score):
            if (
                case.score > 0
                and len(cases) < top
                and 2 * len(covered_nodes.intersection(case.nodes)) < len(case.nodes)
            ):
                cases.append(case)
                covered_nodes.update(case.nodes)
        return self._attach_edges(cases)

    def _expand_match(self, seed_match: QueryMapping) -> Case:
        """Return the expansion of `seed_match`, without edges. A ring is scored, but not expanded."""
        family, nodes = seed_match.shape.family, list(seed_match.nodes)
        if family == "ring":
            log_space_size = sum(log(self._count_common_neighbours([node])) for node in nodes[:-2])
            log_space_size += log(self._count_common_neighbours([nodes[-2], nodes[0]])) - log(2 * len(nodes))
        elif family == "clique":
            while self._add_best_node(nodes, nodes):
                pass
            log_space_size = sum(log(self._count_common_neighbours(nodes[:size])) for size in range(1, len(nodes)))
            log_space_size -= lgamma(len(nodes) + 1)
        else:
            left_count = 1 if family == "star" else sum(role.startswith("left") for role in seed_match.shape.roles)
            left, right = nodes[:left_count], nodes[left_count:]
            while self._add_best_node(right, left) or (family == "bipartite" and self._add_best_node(left, right)):
                pass
            nodes = left + right
            log_space_size = _compute_log_binomial(self._count_common_neighbours(left[:1]), len(right))
            log_space_size += _compute_log_binomial(self._count_common_neighbours(right) - 1, len(left) - 1) - log(
                len(left)
            )
        sizes = [len(left), len(right)] if family == "bipartite" else [len(nodes)]
        roles = FAMILIES[family].build_layout(*sizes)[0]
        return Case(family, tuple(nodes), tuple(roles), (), float(self.log_ratios[nodes].sum() - log_space_size))

    def _add_best_node(self, members: list[int], required_neighbours: list[int]) -> bool:
        """Append to `members` the most anomalous node adjacent to all `required_neighbours`, and return True.

        Returns False instead if its log ratio, minus the penalty for the number of candidates, is too low.
        """
        candidates = np.setdiff1d(self._find_common_neighbours(required_neighbours), members)
        if not len(candidates) or len({*members, *required_neighbours}) >= MAX_SHAPE_NODES:
            return False
        best_node = candidates[np.argmax(self.log_ratios[candidates])]
        if self.log_ratios[best_node] - max(log(len(candidates) / (len(members) + 1)), 0) < _MIN_LOG_ODDS_GAIN:
            return False
        members.append(int(best_node))
        return True

    def _find_common_neighbours(self, nodes: list[int]) -> np.ndarray:
        """Intersect the sorted neighbour lists of `nodes`, shortest first, by binary search."""
        offsets, neighbours = self.subgraph.adjacency.indptr, self.subgraph.adjacency.indices
        neighbour_lists = sorted((neighbours[offsets[node] : offsets[node + 1]] for node in nodes), key=len)
        return reduce(
            lambda common, other: common[other[np.searchsorted(other, common) % len(other)] == common], neighbour_lists
        )

    def _count_common_neighbours(self, nodes: list[int]) -> int:
        return len(self._find_common_neighbours(nodes))

    def _attach_edges(self, cases: list[Case]) -> list[Case]:
        """Return `cases` with the first usable edge between each pair of their nodes."""
        source, target = self.graph.source, self.graph.target
        is_member = np.zeros(self.graph.n_nodes, bool)
        is_member[[node for case in cases for node in case.nodes]] = True
        induced = np.flatnonzero(is_member[source] & is_member[target] & self.is_usable)
        pairs, first_indices = np.unique(np.sort([source[induced], target[induced]], axis=0), axis=1, return_index=True)
        edges = induced[first_indices]
        return [
            replace(case, edges=tuple(sorted(edges[np.isin(pairs, case.nodes).all(axis=0)].tolist()))) for case in cases
        ]


def _compute_log_binomial(total: int, selected: int) -> float:
    return lgamma(total + 1) - lgamma(selected + 1) - lgamma(total - selected + 1)
