"""Reads GEXF and GML through NetworkX. Edges are therefore grouped by source, and not in file order."""

import io
import re
from pathlib import Path
from typing import Any

import polars as pl

from oddgraph.io.base import GraphTables, ReadOptions, Table, translate_parser_errors
from oddgraph.io.formats.blocks import read_byte_blocks, read_text_blocks
from oddgraph.io.formats.declarations import declare_text
from oddgraph.io.formats.frames import Record, convert_records

_DRAWING_KEYS = ("viz", "graphics", "LabelGraphics")


def read_gexf(path: Path, options: ReadOptions) -> GraphTables:
    import networkx as nx

    with translate_parser_errors(path, "GEXF"):
        network = nx.read_gexf(io.BytesIO(b"".join(read_byte_blocks(path))))
    for key, elements in (("node_default", network.nodes(data=True)), ("edge_default", network.edges(data=True))):
        for *_, record in elements:  # NetworkX keeps the defaults of attributes apart.
            record.update(network.graph.get(key, {}) | record)
    return _convert_network(network, {node: node for node in network}, path)


def read_gml(path: Path, options: ReadOptions) -> GraphTables:
    """Read `path`. A node's ID is its ``label`` if all nodes have distinct ones, and otherwise its ``id``."""
    import networkx as nx

    with translate_parser_errors(path, "GML"):
        text = b"".join(read_text_blocks(path, options.context.options.encoding, [])).decode()
        if not re.search(r"\bmultigraph\s+1", text):  # GML allows parallel edges, but NetworkX needs this key for them.
            text = re.sub(r"(?m)^((?:[^\"#\n]|\"[^\"\n]*\")*?\bgraph\s*\[)", r"\1 multigraph 1 ", text, count=1)
        network = nx.parse_gml(text, label=None)
    labels = dict(network.nodes(data="label"))
    if None in labels.values() or len(set(map(str, labels.values()))) < len(labels):
        return _convert_network(network, {node: node for node in network}, path)
    for _, record in network.nodes(data=True):
        del record["label"]
    return _convert_network(network, labels, path)


def _convert_network(network: Any, ids_by_node: dict[Any, Any], path: Path) -> GraphTables:
    edges = list(network.edges(data=True))
    endpoints = [
        pl.Series(name, [str(ids_by_node[edge[side]]) for edge in edges], pl.String)
        for side, name in enumerate(("source", "target"))
    ]
    node_ids = pl.Series("node", [str(ids_by_node[node]) for node in network], pl.String)
    return GraphTables(
        _build_table(f"the edges of {path.name}", endpoints, [record for _, _, record in edges]),
        _build_table(f"the nodes of {path.name}", [node_ids], [record for _, record in network.nodes(data=True)]),
        is_undirected=not network.is_directed(),
    )


def _build_table(source_name: str, id_columns: list[pl.Series], records: list[Record]) -> Table:
    table = convert_records(source_name, id_columns, records, (*_DRAWING_KEYS, "networkx_key"))
    if any(key in record for record in records for key in _DRAWING_KEYS):
        table.notes.append("left out the positions, sizes and colours of the drawing")
    names = list(table.columns)[len(id_columns) :]
    declare_text(table, [name for name in names if all(isinstance(record.get(name, ""), str) for record in records)])
    return table
