"""Reads the formats that list their own nodes and edges: GraphML, and the ``.graph`` of subgraph-matching benchmarks.

GraphML is read with the standard library's streaming XML parser.
`networkx.read_graphml` is not used: it does not apply the ``<default>`` of a key, and it returns the edges grouped by
source, so that an edge's index would no longer be its position in the file.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, XMLPullParser

import polars as pl

from oddgraph._core import InputError
from oddgraph.io.base import GraphTables, ReadOptions, Table, translate_parser_errors
from oddgraph.io.formats import neo4j
from oddgraph.io.formats.blocks import read_byte_blocks, read_text_blocks
from oddgraph.io.formats.declarations import declare_direction, declare_text
from oddgraph.io.formats.frames import Record, convert_frame, convert_records

_CHUNK_BYTES = 1 << 14


def read_graphml(path: Path, options: ReadOptions) -> GraphTables:
    """Read `path`, with nodes and edges in file order. Each ``<key>`` becomes a column of text."""
    keys: dict[str | None, Element] = {}
    defaults: dict[str, dict[str, str | None]] = {"node": {}, "edge": {}, "all": {}}
    attributes: dict[str, list[str | None]] = {"id": [], "source": [], "target": [], "directed": []}
    records: dict[str, list[Record]] = {"node": [], "edge": []}
    is_default_undirected = False
    with translate_parser_errors(path, "GraphML"):
        for element in _iterate_elements(path):
            tag = element.tag.rpartition("}")[2]
            if tag == "key":
                keys[element.get("id")] = element
                if (default := element.find("{*}default")) is not None:
                    defaults.get(element.get("for", "all"), {})[_get_key_name(element)] = default.text
            elif tag in records:
                data_elements = (data for data in element.findall("{*}data") if not len(data))
                cells = {_get_key_name(keys[data.get("key")]): data.text for data in data_elements}
                records[tag].append(defaults["all"] | defaults[tag] | cells)
                for name in ("id",) if tag == "node" else ("source", "target", "directed"):
                    attributes[name].append(element.get(name))
                element.clear()
            elif tag == "graph":
                is_default_undirected = element.get("edgedefault") == "undirected"
            elif tag == "hyperedge":
                raise InputError(f"{path.name} has hyperedges. Replace each by a node with an edge to each member.")
    endpoints = [pl.Series(name, attributes[name], pl.String) for name in ("source", "target")]
    node_ids = pl.Series("node", attributes["id"], pl.String)
    edges = convert_records(f"the edges of {path.name}", endpoints, records["edge"])
    nodes = convert_records(f"the nodes of {path.name}", [node_ids], records["node"])
    for tag, table in (("edge", edges), ("node", nodes)):
        declare_text(table, _find_string_keys(keys.values(), tag) & table.columns.keys())
    if neo4j.convert_labels(nodes, options.context):  # Neo4j writes a relationship's type as its label.
        neo4j.rename_columns(edges, {"label": "edge_type"}, options.context)
    is_undirected = pl.Series(attributes["directed"], dtype=pl.String).is_in(["false", "0"])
    declare_direction(edges, is_undirected.fill_null(is_default_undirected).to_numpy())
    return GraphTables(edges, nodes, bool(edges.undirected) if edges.height else is_default_undirected)


def _get_key_name(key: Element) -> str:
    return key.get("attr.name") or key.get("id", "")


def _find_string_keys(keys: Iterable[Element], tag: str) -> set[str]:
    """Return the attribute names of `tag` ("node" or "edge") that every one of their `keys` declares as a string."""
    types = [(_get_key_name(key), key.get("attr.type")) for key in keys if key.get("for", "all") in (tag, "all")]
    return {name for name, _ in types} - {name for name, type_name in types if type_name != "string"}


def _iterate_elements(path: Path) -> Iterator[Any]:
    """Yield each element of the XML file `path` at its end tag."""
    parser: Any = XMLPullParser()
    for block in read_byte_blocks(path):
        for start in range(0, len(block), _CHUNK_BYTES):
            parser.feed(block[start : start + _CHUNK_BYTES])
            yield from (element for _, element in parser.read_events())
    parser.close()
    yield from (element for _, element in parser.read_events())


def read_labelled_graph(path: Path, options: ReadOptions) -> GraphTables:
    """Read an undirected graph: ``t NODES EDGES``, ``v ID TYPE``, ``e SOURCE TARGET``. Skip later tokens."""
    with translate_parser_errors(path, "lines of 'v id type' and 'e source target'"):
        text = b"".join(read_text_blocks(path, options.context.options.encoding, [])).decode()
        lines = [line.split() for line in text.split("\n")]
        for line_number, tokens in enumerate(lines, 1):
            if tokens and (tokens[0] not in ("t", "v", "e") or len(tokens) < 3):
                raise ValueError(f"line {line_number} is neither")

    def build_table(tag: str, noun: str, names: tuple[str, str]) -> Table:
        rows = [tokens[1:3] for tokens in lines if tokens[:1] == [tag]]
        frame = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
        return convert_frame(frame, f"the {noun} of {path.name}")

    edges, nodes = build_table("e", "edges", ("source", "target")), build_table("v", "nodes", ("node", "type"))
    return GraphTables(edges, nodes, is_undirected=True)
