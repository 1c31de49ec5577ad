"""What a match must satisfy in addition to its shape, as masks and numbers over the graph's indices."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddgraph._core import (
    EPOCH_TICKS_PER_SECOND,
    InputError,
    convert_to_seconds,
    detect_epoch_unit,
    format_count,
    format_option,
    normalise_duration,
)
from oddgraph.graph import Graph
from oddgraph.options.search import ConstraintOptions, FilterOptions
from oddgraph.query.conditions import compile_conditions
from oddgraph.query.cypher.evaluation import Evaluator
from oddgraph.query.reversals import find_unreversed_edges
from oddgraph.query.shape import ConnectedSet, Shape

_REQUIRED_ROLES = {"chronological": "time", "within": "time", "keep": "amount"}  # the column role of each option
_DIRECTED_OPTIONS = ("chronological", "keep")  # these compare a node's incoming edges with its outgoing edges


@dataclass(frozen=True, eq=False)
class Constraints:
    """The values of `ConstraintOptions` and `FilterOptions`, resolved for one graph."""

    chronological: bool = False
    within: float | None = None  # in the unit of `Graph.times`
    keep: float | None = None
    usable_nodes: np.ndarray | None = None  # (node count,) bool, from `node_where`, `exclude` and `max_degree`
    usable_edges: np.ndarray | None = None  # (edge count,) bool, from `where`
    through: tuple[int, ...] | None = None  # ascending node indices, of which a match contains at least one
    edits: int = 0
    notes: tuple[str, ...] = ()  # such as the number of nodes and edges that each filter removed

    @property
    def is_restrictive(self) -> bool:
        """Whether the constraints can reject a subgraph that has the shape."""
        limits = self.within, self.keep, self.usable_nodes, self.usable_edges, self.through
        return self.chronological or any(limit is not None for limit in limits)

    def get_edge_mask(self, graph: Graph) -> np.ndarray:
        """Return a new (edge count,) bool mask of the non-loop edges that pass `usable_edges` and `usable_nodes`."""
        mask = graph.source != graph.target
        if self.usable_edges is not None:
            mask &= self.usable_edges
        if self.usable_nodes is not None:
            mask &= self.usable_nodes[graph.source] & self.usable_nodes[graph.target]
        return mask


def build_constraints(
    graph: Graph,
    shapes: Sequence[Shape],
    filter_options: FilterOptions,
    options: ConstraintOptions,
    uses_flow: bool = False,
) -> Constraints:
    """Validate the options against `graph` and `shapes`, and resolve them. `exclude` is a list of IDs or None.

    Under `keep`, or if the search `uses_flow` evidence, negative rows and the payments that they reverse are excluded.
    """
    is_set = {
        "chronological": options.chronological,
        "within": options.within is not None,
        "keep": options.keep is not None,
        "edits": options.edits > 0,
    }
    set_options = [name for name in is_set if is_set[name]]
    for name in set_options:
        _validate_applicability(name, graph, shapes)
    notes = [note for shape in shapes for note in shape.notes]
    # Compiling here reports an invalid condition before the evidence is computed, which may be slow.
    notes += [note for shape in shapes if shape.conditions for note in compile_conditions(graph, shape).notes]

    edge_mask = None
    if filter_options.where is not None:
        edge_mask = _evaluate_filter(graph, filter_options.where, "edge", notes)
        notes.append(f"where removed {np.count_nonzero(~edge_mask):,} of {format_count(graph.n_edges, 'row')}.")
    node_masks = {}
    for name, mask in _evaluate_node_filters(graph, filter_options, notes):
        node_masks[name] = mask
        removed_edge_count = int(np.count_nonzero(~(mask[graph.source] & mask[graph.target])))
        notes.append(
            f"{name} removed {np.count_nonzero(~mask):,} of {format_count(graph.n_nodes, 'node')}, "
            f"and with them {format_count(removed_edge_count, 'row')}."
        )
    notes += _generate_constraint_notes(graph, shapes, set_options)
    constraints = Constraints(
        chronological=bool(options.chronological),
        within=None if options.within is None else _convert_time_window(graph, options.within, notes),
        keep=None if options.keep is None else float(options.keep),
        usable_nodes=np.all(list(node_masks.values()), axis=0) if node_masks else None,
        usable_edges=edge_mask,
        through=None if options.through is None else _locate_required_nodes(graph, options.through, node_masks),
        edits=int(options.edits),
        notes=tuple(dict.fromkeys(notes)),
    )
    return exclude_reversals(graph, constraints) if uses_flow or options.keep is not None else constraints


def exclude_reversals(graph: Graph, constraints: Constraints) -> Constraints:
    """Return `constraints` without the negative rows and the reversed payments, and with a note that counts both.

    Raises InputError if the sign is a direction and `constraints` admits a negative row.
    """
    if graph.amounts is None or not (graph.amounts < 0).any():
        return constraints
    is_usable, note = find_unreversed_edges(graph, graph.amounts, constraints.get_edge_mask(graph))
    masks = [mask for mask in (is_usable, constraints.usable_edges) if mask is not None]
    return replace(constraints, usable_edges=np.all(masks, axis=0) if masks else None, notes=(*constraints.notes, note))


def _validate_applicability(name: str, graph: Graph, shapes: Sequence[Shape]) -> None:
    """Reject the option `name` if it is undefined for one of `shapes`, or needs a column that `graph` lacks."""
    for shape in shapes:
        if isinstance(shape, ConnectedSet):
            raise InputError(
                f"{format_option(name)} applies to a shape's edges, and {shape.name} names none. "
                f"Use a shape such as path or tree, or filter rows with {format_option('where')}."
            )
        if name in _DIRECTED_OPTIONS and graph.undirected:
            raise InputError(
                f"{format_option(name)} needs the direction of each edge, and the graph is undirected. Read a directed "
                "graph, or compare the edges in a pattern, as in (a)-[x]-(b)-[y]-(c) WHERE x.time <= y.time."
            )
        if name in _DIRECTED_OPTIONS and not shape.directed:
            raise InputError(
                f"{format_option(name)} needs a shape that follows direction, and {shape.name} does not. "
                "Use cycle, chain, scatter-gather or a pattern with arrows."
            )
    if (role := _REQUIRED_ROLES.get(name)) and getattr(graph.roles, role) is None:
        raise InputError(f"{format_option(name)} needs each edge's {role}. Name its column with {format_option(role)}.")


def _evaluate_filter(graph: Graph, condition: str, element_type: str, notes: list[str]) -> np.ndarray:
    """Return the mask of the nodes or edges that satisfy `condition`, and append the evaluator's notes to `notes`."""
    from oddgraph.query.cypher.parser import parse_filter

    if not isinstance(condition, str):
        raise InputError(f'A filter is text such as "amount > 1000", not {type(condition).__name__}.')
    evaluator = Evaluator(graph)
    predicate = evaluator.evaluate_predicate(parse_filter(condition, element_type))
    notes += evaluator.notes
    return evaluator.get_mask(predicate, element_type)


def _evaluate_node_filters(graph: Graph, options: FilterOptions, notes: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the option name and the (node count,) bool mask of each node filter that is set. Appends to `notes`."""
    if options.node_where is not None:
        yield "node_where", _evaluate_filter(graph, options.node_where, "node", notes)
    if options.exclude is not None:
        node_indices = graph.locate(options.exclude)
        if unknown_ids := [options.exclude[index] for index in np.flatnonzero(node_indices < 0)]:
            hint = f" For several IDs, repeat {format_option('exclude')} or give a list."
            notes.append(
                f"exclude names {format_count(len(unknown_ids), 'ID')} that the graph lacks, "
                f"such as '{unknown_ids[0]}'.{hint if ',' in str(unknown_ids[0]) else ''}"
            )
        yield "exclude", np.isin(np.arange(graph.n_nodes), node_indices, invert=True)
    if options.max_degree is not None:
        yield "max_degree", graph.degree <= options.max_degree


def _generate_constraint_notes(graph: Graph, shapes: Sequence[Shape], set_options: list[str]) -> Iterator[str]:
    """Yield notes on the edges that `set_options` exclude for their values, and on options without effect."""
    if "chronological" in set_options or "within" in set_options:
        yield from _describe_missing_values(graph.times, "time")
    for name in _DIRECTED_OPTIONS:
        if name in set_options and not any(map(_has_pass_through_node, shapes)):
            yield f"{name} compares nothing here: no node of the shape both receives and sends."
    if "keep" in set_options:
        yield from _describe_missing_values(graph.amounts, "amount")
        if graph.currencies is not None:
            yield (
                "keep compares amounts only within one currency, so money that changes currency is not followed. "
                f"To follow it, use {format_option('rates')}."
            )


def _describe_missing_values(edge_values: Any, role: str) -> list[str]:
    null_count = int(np.isnan(edge_values).sum())
    return [f"{format_count(null_count, 'row')} with no {role} cannot be in a match."] if null_count else []


def _has_pass_through_node(shape: Shape) -> bool:
    """Return whether a query node has both an incoming and an outgoing directed edge."""
    heads = {head for _, head, directed in shape.edges if directed}
    return any(directed and tail in heads for tail, _, directed in shape.edges)


def _locate_required_nodes(graph: Graph, through: Any, node_masks: dict[str, np.ndarray]) -> tuple[int, ...]:
    """Return the node indices of `through`, an ID or several. `node_masks` holds each node filter's mask, by name."""
    ids, option = [through] if is_single_id(graph, through) else list(through), format_option("through")
    if not ids:
        raise InputError(f"{option} is empty. Give at least one ID, or omit it.")
    node_indices = graph.locate(ids).tolist()
    for node_id, node_index in zip(ids, node_indices, strict=True):
        if node_index < 0:
            hint = f" For several IDs, repeat {option} or give a list." if "," in str(node_id) else ""
            raise InputError(f"{option} names the node '{node_id}', which the graph lacks.{hint}")
        if name := next((name for name, mask in node_masks.items() if not mask[node_index]), None):
            raise InputError(f"{option} names the node '{node_id}', which {format_option(name)} removes.")
    return tuple(sorted(set(node_indices)))


def is_single_id(graph: Graph, value: Any) -> bool:
    """Return whether `value` is one ID. An iterable such as a tuple is one only if `graph` has that node."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return True
    return isinstance(value, Hashable) and bool(graph.locate([value])[0] >= 0)


def _convert_time_window(graph: Graph, within: Any, notes: list[str]) -> float:
    """Return `within` in the unit of `Graph.times`. If that unit has to be inferred, append a note to `notes`."""
    within, number = normalise_duration(within)
    length = convert_to_seconds(within) if number is None else number
    if not 0 <= length < math.inf:
        raise InputError(f"{format_option('within')} must be a length of time, 0 or more, not {within!r}.")
    if (number is None) == graph.has_datetimes:
        return length
    if graph.has_datetimes:
        raise InputError(
            f"The column {graph.roles.time!r} holds dates, so {format_option('within')} needs a unit: "
            f"{length:g}d for days, {length:g}h for hours or {length:g}s for seconds."
        )
    times: Any = graph.times
    if unit := detect_epoch_unit(np.nanmin(times, initial=math.inf), np.nanmax(times, initial=-math.inf)):
        notes.append(f"within took the column {graph.roles.time!r} as {unit} since 1970.")
        return length * EPOCH_TICKS_PER_SECOND[unit]
    raise InputError(
        f"The column {graph.roles.time!r} holds plain numbers, not dates. "
        f"Give {format_option('within')} as a plain number in the same units, not {within!r}."
    )
