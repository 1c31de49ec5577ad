"""Symmetry breaking, so that the search visits a subgraph once instead of once for each automorphism of the shape.

*Twins*, such as the leaves of a star, are query nodes whose transposition is an automorphism. Other automorphisms are
found by individualisation and colour refinement. An automorphism that is missed costs time, and never changes a result.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

_MAX_REFINED_NODES = 64  # in a larger shape, only twins are detected


@dataclass(frozen=True)
class ColouredGraph:
    """A query reduced to the properties that an automorphism must preserve."""

    colours: dict[int, int]  # by query node
    adjacency: dict[int, dict[int, tuple[int, ...]]]  # by query node and neighbour: the sorted half-edge labels

    def individualise_nodes(self, *nodes: int) -> "ColouredGraph":
        """Return a copy in which each of `nodes` has a unique colour, so that every automorphism fixes it."""
        colour_count = max(self.colours.values()) + 1
        unique_colours = {node: self.colours[node] + colour_count * index for index, node in enumerate(nodes, 1)}
        return ColouredGraph(self.colours | unique_colours, self.adjacency)

    @cached_property
    def twins(self) -> dict[int, list[int]]:
        """For each query node, its twin class, which includes the node itself."""
        classes: dict[Hashable, list[int]] = defaultdict(list)
        for node, neighbours in self.adjacency.items():
            neighbourhood = frozenset(neighbours.items())
            classes[self.colours[node], neighbourhood, ()].append(node)
            for labels in set(neighbours.values()):  # adjacent twins, as in a clique, share a closed neighbourhood
                classes[self.colours[node], neighbourhood | {(node, labels)}, labels].append(node)
        return {node: twin_class for twin_class in sorted(classes.values(), key=len) for node in twin_class}

    @property
    def twin_classes(self) -> list[list[int]]:
        """The partition of the query nodes into twin classes."""
        return [twin_class for node, twin_class in self.twins.items() if node == twin_class[0]]

    @cached_property
    def certificate(self) -> Hashable:
        """A value that is equal only for isomorphic graphs, and for nearly all of those."""
        order = list(self.colours)
        if len(order) <= _MAX_REFINED_NODES:
            colours = self._refine_colours(
                {node: hash((self.colours[node], self.twins[node].index(node))) for node in order}
            )
            while cell := _find_nontrivial_cell(colours):
                colours = self._refine_colours(colours | {cell[0]: hash((colours[cell[0]], len(cell)))})
            order.sort(key=colours.__getitem__)
        positions = {node: position for position, node in enumerate(order)}
        return tuple(
            (
                self.colours[node],
                frozenset((positions[other], labels) for other, labels in self.adjacency[node].items()),
            )
            for node in order
        )

    def find_orbit_representatives(self) -> Iterator[int]:
        """Yield one query node of each orbit of the automorphism group, in descending order of degree."""
        nodes = [twin_class[0] for twin_class in self.twin_classes]
        nodes.sort(key=lambda node: (-len(self.adjacency[node]), node))
        return (nodes[index] for index in find_distinct_graphs(map(self.individualise_nodes, nodes)))

    def compute_predecessors(self) -> dict[int, int]:
        """Map query nodes without a twin to a query node that can be required to be before them in priority order.

        Each query node in turn precedes the rest of its orbit, and is then individualised (Grochow and Kellis,
        "Network motif discovery using subgraph enumeration and symmetry-breaking", 2007).
        """
        predecessors: dict[int, int] = {}
        singletons = [node for node in self.colours if len(self.twins[node]) == 1]
        graph = self
        while len(self.colours) <= _MAX_REFINED_NODES:
            colours = graph._refine_colours(graph.colours)
            cell = _find_nontrivial_cell({node: colours[node] for node in singletons})
            if not cell:
                break
            individualised = graph.individualise_nodes(cell[0])
            orbit = [
                node for node in cell[1:] if graph.individualise_nodes(node).certificate == individualised.certificate
            ]
            predecessors |= dict.fromkeys(orbit, cell[0])
            graph = individualised
        return predecessors

    def _refine_colours(self, colours: dict[int, int]) -> dict[int, int]:
        """Split the cells of `colours` by the colours of their neighbours, until the number of cells is stable."""
        while True:
            refined = {
                node: hash((colours[node], *sorted((colours[other], labels) for other, labels in neighbours.items())))
                for node, neighbours in self.adjacency.items()
            }
            if len(set(refined.values())) <= len(set(colours.values())):
                return colours
            colours = refined


def find_distinct_graphs(graphs: Iterable[ColouredGraph]) -> Iterator[int]:
    """Yield the index of the first of `graphs` with each certificate."""
    first_indices: dict[Hashable, int] = {}
    for index, graph in enumerate(graphs):
        if first_indices.setdefault(graph.certificate, index) == index:
            yield index


def _find_nontrivial_cell(colours: dict[int, int]) -> list[int]:
    """Return the query nodes of the smallest colour that more than one has, or an empty list."""
    min_colour = min((colour for colour, size in Counter(colours.values()).items() if size > 1), default=None)
    return [node for node, colour in colours.items() if colour == min_colour]
