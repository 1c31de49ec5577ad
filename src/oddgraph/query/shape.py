"""Shapes: the query graphs that a search matches."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_SHAPE_NODES = 512


class QueryEdge(NamedTuple):
    """An edge of a shape. `tail` and `head` are query nodes: indices into `Shape.roles`."""

    tail: int
    head: int
    directed: bool


@dataclass(frozen=True)
class Shape:
    """A query graph of one size. A range such as ``cycle:3..6`` is a tuple of shapes."""

    name: str  # as a user writes it, such as "cycle:4"
    family: str  # a key of `FAMILIES`, or "pattern" for a user-defined shape
    roles: tuple[str, ...]  # the name of each query node
    edges: tuple[QueryEdge, ...]
    conditions: tuple[Any, ...] = ()  # `Expression` trees, all of which must be true
    notes: tuple[str, ...] = ()  # how the user's shape was interpreted

    @property
    def size(self) -> int:
        return len(self.roles)

    @property
    def directed(self) -> bool:
        return any(query_edge.directed for query_edge in self.edges)


@dataclass(frozen=True)
class ConnectedSet(Shape):
    """The query for any `size` nodes that induce a connected subgraph. It has no query edges.

    The shape of one of its matches is a copy with a query edge for each graph edge among the matched nodes.
    """


def find_reachable_nodes(origin: int, query_edges: Iterable[QueryEdge], *, follow_direction: bool = False) -> set[int]:
    """Return the query nodes that breadth-first search reaches from `origin`, including `origin`.

    With `follow_direction`, only directed edges are traversed, from tail to head.
    """
    successors = defaultdict(list)
    for tail, head, directed in query_edges:
        if directed or not follow_direction:
            successors[tail].append(head)
        if not follow_direction:
            successors[head].append(tail)
    visited, frontier = {origin}, {origin}
    while frontier := {successor for node in frontier for successor in successors[node]} - visited:
        visited |= frontier
    return visited
