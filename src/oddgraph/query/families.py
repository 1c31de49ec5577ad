"""The named shape families, written as ``ring:4``, ``cycle:3..6`` or ``bipartite:2x3``. A size counts nodes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import combinations, pairwise, product
from typing import NamedTuple

from oddgraph._core import InputError, make_unknown_name_error
from oddgraph.query.shape import MAX_SHAPE_NODES, ConnectedSet, QueryEdge, Shape

Layout = tuple[list[str], Iterable[tuple[int, int]]]  # each query node's role, and each query edge's endpoints

_SIZE_RANGE = re.compile(r"([0-9]{1,9})(?:(?:\.\.|-)([0-9]{1,9}))?")
_MAX_TOTAL_QUERY_EDGES = 200_000  # over all shapes of a range


def _number_roles(role: str, count: int) -> list[str]:
    return [f"{role} {number}" for number in range(1, count + 1)]


def _build_bipartite(left_size: int, right_size: int) -> Layout:
    roles = _number_roles("left", left_size) + _number_roles("right", right_size)
    return roles, product(range(left_size), range(left_size, len(roles)))


def _build_tree(size: int) -> Layout:
    """Return the layout of a complete binary tree in level order."""
    branch_count = max(size // 2 - 1, 0)
    roles = ["root", *_number_roles("branch", branch_count), *_number_roles("leaf", size - 1 - branch_count)]
    return roles, [((child - 1) // 2, child) for child in range(1, size)]


def _build_double_star(size: int) -> Layout:
    """Return the layout of two adjacent centres. The first has half of the leaves, rounded up."""
    leaf_edges = [(int(leaf >= 2 + (size - 1) // 2), leaf) for leaf in range(2, size)]
    return _number_roles("centre", 2) + _number_roles("leaf", size - 2), [(0, 1), *leaf_edges]


def _build_scatter_gather(size: int) -> Layout:
    intermediaries = range(1, size - 1)
    endpoints = [(0, node) for node in intermediaries] + [(node, size - 1) for node in intermediaries]
    return ["source", *_number_roles("intermediary", size - 2), "sink"], endpoints


class Family(NamedTuple):
    """A shape with a size parameter, or with two for "bipartite"."""

    build_layout: Callable[..., Layout]
    min_size: int
    directed: bool
    example_size: str  # for error messages
    shape_class: type[Shape] = Shape


FAMILIES = {
    "ring": Family(lambda size: (_number_roles("node", size), pairwise([*range(size), 0])), 3, False, "4"),
    "path": Family(lambda size: (_number_roles("node", size), pairwise(range(size))), 2, False, "4"),
    "star": Family(
        lambda size: (["centre", *_number_roles("leaf", size - 1)], product([0], range(1, size))), 2, False, "5"
    ),
    "clique": Family(lambda size: (_number_roles("member", size), combinations(range(size), 2)), 2, False, "4"),
    "bipartite": Family(_build_bipartite, 1, False, "3x3"),
    "tree": Family(_build_tree, 2, False, "7"),
    "double-star": Family(_build_double_star, 4, False, "8"),
    "connected": Family(lambda size: (_number_roles("member", size), []), 1, False, "1..7", ConnectedSet),
    "cycle": Family(
        lambda size: (["start", *_number_roles("hop", size - 1)], pairwise([*range(size), 0])), 2, True, "3..6"
    ),
    "chain": Family(
        lambda size: (["start", *_number_roles("hop", size - 2), "end"], pairwise(range(size))), 2, True, "4"
    ),
    "fan-in": Family(
        lambda size: (["collector", *_number_roles("sender", size - 1)], product(range(1, size), [0])), 2, True, "5"
    ),
    "fan-out": Family(
        lambda size: (["distributor", *_number_roles("receiver", size - 1)], product([0], range(1, size))), 2, True, "5"
    ),
    "scatter-gather": Family(_build_scatter_gather, 3, True, "5"),
}
# The family that each directed family becomes without direction.
_UNDIRECTED_FAMILIES = {
    "cycle": "ring",
    "chain": "path",
    "fan-in": "star",
    "fan-out": "star",
    "scatter-gather": "bipartite",
}
# Hints for synonyms, whose closest spelling in `FAMILIES` is a different shape.
_SYNONYM_HINTS = {
    "triangle": "ring:3, or cycle:3 to follow direction",
    **dict.fromkeys(["loop", "circle"], "ring, or cycle to follow direction"),
    "line": "path, or chain to follow direction",
    "smurfing": "fan-in, fan-out or scatter-gather",
    "gather-scatter": "a pattern such as (a)-->(m)<--(b), (c)<--(m)-->(d)",
    "cluster": "connected",
}


def parse_named_shapes(text: str) -> tuple[Shape, ...]:
    """Return a shape for each size in `text`, which has the form ``family:sizes``, in ascending order of size."""
    raw_name, _, size_text = text.partition(":")
    name = _parse_family_name(raw_name.strip())
    size_ranges = [_parse_size_range(name, part) for part in re.split("[x×]", "".join(size_text.lower().split()))]
    if len(size_ranges) != (2 if name == "bipartite" else 1):
        raise _make_size_error(name)
    if (max_size := sum(size_range[-1] for size_range in size_ranges)) > MAX_SHAPE_NODES:
        raise InputError(f"A shape can have at most {MAX_SHAPE_NODES} nodes, and {text!r} has {max_size:,}.")
    # 2x3 and 3x2 are isomorphic, so only the first of them is kept.
    distinct_sizes: dict[frozenset[int], tuple[int, ...]] = {}
    for sizes in product(*size_ranges):
        distinct_sizes.setdefault(frozenset(sizes), sizes)
    family, shapes, edge_count = FAMILIES[name], [], 0
    for sizes in sorted(distinct_sizes.values(), key=sum):
        roles, endpoints = family.build_layout(*sizes)
        query_edges = tuple(QueryEdge(tail, head, family.directed) for tail, head in endpoints)
        if (edge_count := edge_count + len(query_edges)) > _MAX_TOTAL_QUERY_EDGES:
            raise InputError(f"The shapes of {text!r} have over {_MAX_TOTAL_QUERY_EDGES:,} edges in all, so narrow it.")
        shapes.append(family.shape_class(f"{name}:{'x'.join(map(str, sizes))}", name, tuple(roles), query_edges))
    return tuple(shapes)


def make_connected_set(size: int) -> ConnectedSet:
    """Return the shape ``connected:size``. `size` may exceed `MAX_SHAPE_NODES`."""
    return ConnectedSet(f"connected:{size}", "connected", tuple(_number_roles("member", size)), ())


def remove_direction(shape: Shape) -> Shape:
    """Return `shape` for an undirected graph. A named shape takes the family and roles of its undirected equivalent."""
    if not shape.directed:
        return shape
    note = "The graph is undirected, so each edge of the shape matches an edge in either direction"
    if (family := _UNDIRECTED_FAMILIES.get(shape.family)) is None:
        query_edges = tuple(query_edge._replace(directed=False) for query_edge in shape.edges)
        return replace(shape, edges=query_edges, notes=(*shape.notes, f"{note}."))
    roles, endpoints = FAMILIES[family].build_layout(*((2, shape.size - 2) if family == "bipartite" else (shape.size,)))
    query_edges = tuple(QueryEdge(tail, head, False) for tail, head in endpoints)
    note += f", and {shape.family} was searched as {family}."
    return Shape(shape.name, family, tuple(roles), query_edges, notes=(note,))


def _parse_family_name(raw_name: str) -> str:
    """Return the key of `FAMILIES` for `raw_name`, which may differ from it in letter case and separators."""
    name = re.sub(r"[\s_]+", "-", raw_name.lower())
    if name in FAMILIES:
        return name
    if (stem := name.rstrip("-0123456789.x()=")) in FAMILIES:
        raise _make_size_error(stem)
    if hint := _SYNONYM_HINTS.get(name):
        raise InputError(f"There is no shape {raw_name!r}. Use {hint}. Choose from: {', '.join(FAMILIES)}.")
    raise make_unknown_name_error("shape", raw_name, FAMILIES)


def _parse_size_range(name: str, text: str) -> range:
    if not (match := _SIZE_RANGE.fullmatch(text)):
        raise _make_size_error(name)
    low, high = int(match[1]), int(match[2] or match[1])
    if low > high:
        raise InputError(f"The sizes {low}..{high} are in descending order. Write {high}..{low}.")
    if low < (min_size := FAMILIES[name].min_size):
        hint = " Two nodes with an edge in each direction are cycle:2." if (name, low) == ("ring", 2) else ""
        raise InputError(f"The size of {name} counts nodes and starts at {min_size}, not {low}.{hint}")
    return range(low, high + 1)


def _make_size_error(name: str) -> InputError:
    return InputError(f"The shape {name} needs a size or a range of sizes, as in {name}:{FAMILIES[name].example_size}.")
