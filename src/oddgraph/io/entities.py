"""Decides whether the source and the target are two kinds of entity, and whether their order has a meaning."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, quote_value
from oddgraph._core.identifiers import is_category_name, normalise_name
from oddgraph.graph import Graph
from oddgraph.io.base import Table, find_first_row, make_unique_names
from oddgraph.io.formats.neo4j import get_id_space
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import roles
from oddgraph.io.schema.dtypes import cast_to_text
from oddgraph.io.schema.ids import IdColumn, encode_ids
from oddgraph.io.schema.resolver import ColumnResolver

_ID_SUFFIX = re.compile(r"(?<=\w) ?id$| (?:no|nr|num|number|key|code)$")
_ENTITY_NOUN = re.compile(
    "client|customer|user|member|patient|author|account|card|device|merchant|store|item|product|movie|book|page|paper"
    "|provider|company|business|doctor|physician|hospital|pharmacy|prescriber|drug|student|course|actor|film|song"
    "|track|artist|shop|vendor|terminal|policy|claim|order"
)
# Words for the role of a node in a relation among nodes of one kind.
_RELATION_WORD = re.compile(
    r"friend|follow|parent|child|manager|supervisor|mentor|neighbou?r|peer|partner|counterpart|contact|other|related"
    r"|boss|spouse|sibling|opponent|sponsor|invit|asker|answerer|voter|guarantor|reports to"
    r"|linked|refer|cit(?:ed|ing)|buyer|seller|lender|borrower|winner|loser|reply|mention|\b(?:start|end|head|tail"
    r"|left|right|first|second|next|prev|previous|in|out|input|output|home|away|node|vertex)\b|\d"
)
_SYMMETRIC_HEADING = re.compile(
    r"(node|vertex|protein|gene|region|area|person|user|id)(?:id)?(?:1 \1(?:id)?2|a \1(?:id)?b)"
)
_MIN_SHARED_PREFIX = 4  # characters, as in rater and ratee
_MIN_SIDE_SIZE = 10  # fewer nodes can be on one side by chance
_SAMPLE_EDGES = 10_000


def get_entity_name(column_name: str) -> str:
    """Return ``client`` for ``Client_ID``, and for Neo4j's ``:START_ID(Client)``."""
    return _ID_SUFFIX.sub("", normalise_name(get_id_space(column_name) or column_name)) or column_name


def names_two_entities(source_name: str, target_name: str) -> bool:
    """Return whether the headings name two kinds of entity, such as ``client_id`` and ``account_id``."""
    names = source_name, target_name
    first, second = map(get_entity_name, names)
    is_related = (
        aliases.find_endpoint_pairs(names)
        or _RELATION_WORD.search(f"{first} {second}")
        or set(first.split()) & set(second.split())
        or first[:_MIN_SHARED_PREFIX] == second[:_MIN_SHARED_PREFIX]
    )
    return not is_related and all(map(_is_entity_heading, names))


def _is_entity_heading(name: str) -> bool:
    entity = get_entity_name(name)
    is_id = entity != normalise_name(name) and re.search(r"(?:\b|[a-z]{4})id$| ", normalise_name(name))
    return bool(_ENTITY_NOUN.fullmatch(entity) or is_id) and not aliases.find_role_columns("edge_id", [name])


def find_entity_columns(resolver: ColumnResolver) -> roles.EndpointColumns | None:
    """Return the only two columns that name entities, unless an option or an alias gives the endpoints."""
    options, candidates = resolver.column_options, resolver.candidates
    if options.source or options.target or aliases.find_endpoint_pairs(candidates):
        return None
    # A sort code or a postcode is a property of a party, and not a party.
    names = [name for name in candidates if _is_entity_heading(name) and not is_category_name(name)]
    return ([names[0]], [names[1]]) if len(names) == 2 and names_two_entities(*names) else None


def is_undirected(graph: Graph, table: Table, option: bool | None) -> bool:
    """Return the `option`, or else what `table` declares, or else whether its headings are like ``node1,node2``."""
    if (declared := table.undirected if option is None else option) is not None:
        return declared
    keys = (normalise_name(name).replace(" ", "") for name in (graph.roles.source, graph.roles.target))
    return graph.roles.amount is None and bool(_SYMMETRIC_HEADING.fullmatch(" ".join(keys)))


def _get_side_names(source_name: str, target_name: str) -> list[str]:
    names = [get_entity_name(source_name), get_entity_name(target_name)]
    return ["source", "target"] if names[0] == names[1] or names[0].startswith("column ") else names


def encode_nodes(
    id_columns: list[IdColumn], bipartite: bool | None, node_resolver: ColumnResolver | None, notes: list[str]
) -> tuple[pl.Series, list[np.ndarray]]:
    """Return the result of `encode_ids`. If `bipartite` and the two sides share an ID, each side's IDs get a prefix."""
    ids, indices = encode_ids(id_columns, notes)
    if bipartite is None:
        reject_coinciding_ids(id_columns, ids, indices)
    elif bipartite and len(find_shared_nodes(indices[0], indices[1], len(ids))):
        ids, indices = encode_ids(separate_namespaces(id_columns, ids, indices, node_resolver), [])
        notes.append(f"The two sides share IDs, so each ID has its side as a prefix, as in {quote_value(ids[0])}.")
    return ids, indices


def separate_namespaces(
    id_columns: Sequence[IdColumn], ids: pl.Series, indices: Sequence[np.ndarray], node_resolver: ColumnResolver | None
) -> list[IdColumn]:
    """Return `id_columns` with the prefix of each side, as in ``client:1``. The other arguments are their encoding."""
    source, target, *listed = id_columns
    sides = _get_side_names(source.name, target.name)
    columns = [
        replace(column, ids=f"{side}:" + ids.cast(pl.String).gather(node_indices))
        for side, column, node_indices in zip(sides, (source, target), indices, strict=False)
    ]
    if node_resolver is None:
        return columns
    table, text = node_resolver.table, ids.cast(pl.String).gather(indices[2])
    types = pl.repeat(get_entity_name(listed[0].name), table.height, eager=True)
    if name := roles.find_role_column("node_type", node_resolver.column_options, table, node_resolver.candidates):
        types = types if types[0] in sides else cast_to_text(table.columns[name]).str.to_lowercase()
    has_prefix = text.str.starts_with(f"{sides[0]}:") | text.str.starts_with(f"{sides[1]}:")
    if (row := find_first_row(~has_prefix & ~types.is_in(sides).fill_null(False))) is not None:
        raise table.make_cell_error(
            row,
            listed[0].name,
            f"{quote_value(text[row])} could be on either side. Name the ID column after its side, add a column "
            f"'type' with the values {format_names(sides)}, or write the ID as {sides[0]}:{text[row]}.",
        )
    return [*columns, replace(listed[0], ids=text.zip_with(has_prefix, types + ":" + text))]


def find_shared_nodes(source: np.ndarray, target: np.ndarray, node_count: int) -> np.ndarray:
    """Return the indices of the nodes that occur in both `source` and `target`."""
    is_source, is_target = np.zeros((2, node_count), bool)
    is_source[source] = is_target[target] = True
    return np.flatnonzero(is_source & is_target)


def reject_coinciding_ids(id_columns: Sequence[IdColumn], ids: pl.Series, indices: Sequence[np.ndarray]) -> None:
    """Raise an error if the endpoint columns name two kinds of entity, and share IDs that are all numbers."""
    source, target = id_columns[:2]
    if not names_two_entities(source.name, target.name):
        return
    shared_ids = ids.gather(find_shared_nodes(indices[0], indices[1], len(ids))).cast(pl.String)
    if len(shared_ids) and shared_ids.str.contains("^[0-9]+$").all():
        raise InputError(
            f"{source.table.source_name}: {quote_value(source.name)} and {quote_value(target.name)} both have the IDs "
            f"{format_names(shared_ids, 3)}. If they are two kinds of entity, pass --bipartite / bipartite=True. "
            "If a number is the same node in both, pass --no-bipartite / bipartite=False."
        )


def attach_side_types(graph: Graph, is_declared: bool) -> Graph:
    """Return `graph` with a node type for each side, if it has no types and no node is both a source and a target."""
    sample = slice(_SAMPLE_EDGES)
    if graph.roles.node_type is not None or any(
        len(find_shared_nodes(graph.source[edges], graph.target[edges], graph.n_nodes))
        for edges in (sample, slice(None))
    ):
        return graph
    codes = np.full(graph.n_nodes, 2, np.uint32)
    codes[graph.source], codes[graph.target] = 0, 1
    sizes, names = np.bincount(codes, minlength=2)[:2], (graph.roles.source, graph.roles.target)
    if not (is_declared or names_two_entities(*names) or sizes.min() >= _MIN_SIDE_SIZE):
        return graph
    sides = _get_side_names(*names)
    column = pl.Series(make_unique_names([*graph.node_table.columns, "type"])[-1], [*sides, None]).gather(codes)
    note = (
        f"The edges join two sides, which are the node types: {sides[0]} ({sizes[0]:,}) and {sides[1]} ({sizes[1]:,})."
    )
    return replace(
        graph,
        node_table=pl.DataFrame([*graph.node_table, column]),
        roles=replace(graph.roles, node_type=column.name),
        notes=(*graph.notes, note),
    )
