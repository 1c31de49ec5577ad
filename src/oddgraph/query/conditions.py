"""Compiles a shape's conditions for a graph: a mask for each that reads one query element, and otherwise a clause."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from oddgraph.graph import Graph
from oddgraph.query.clauses import Clauses
from oddgraph.query.cypher.evaluation import Evaluator
from oddgraph.query.cypher.expression import QueryElement
from oddgraph.query.cypher.values import Value
from oddgraph.query.shape import Shape


@dataclass(frozen=True, eq=False)
class CompiledConditions:
    """A shape's conditions over node and edge indices. Equal masks are one object, so ``is`` detects symmetry."""

    node_masks: tuple[np.ndarray | None, ...]  # for each query node, (node count,) bool; None allows every node
    edge_masks: tuple[np.ndarray | None, ...]  # for each query edge, (edge count,) bool; None allows every edge
    clauses: Clauses
    clause_nodes: tuple[tuple[int, ...], ...]  # for each clause, the query nodes that it reads
    clause_edges: tuple[tuple[int, ...], ...]  # for each clause, the query edges that it reads
    stack_size: int  # the length of the `stack` that `evaluate_clause` needs
    notes: tuple[str, ...] = ()


def compile_conditions(graph: Graph, shape: Shape) -> CompiledConditions:
    """Evaluate the conditions of `shape` that read at most one query element, and compile the others to clauses."""
    evaluator = Evaluator(graph)
    predicates = [evaluator.evaluate_predicate(condition) for condition in shape.conditions]
    clause_predicates = [predicate for predicate in predicates if predicate.program]
    query_nodes = [QueryElement("node", index) for index in range(shape.size)]
    masks: dict[QueryElement, np.ndarray] = {}
    for predicate in (predicate for predicate in predicates if not predicate.program):
        # A constant condition is true for all nodes or for none.
        for element in predicate.elements or query_nodes:
            masks[element] = evaluator.get_mask(predicate, element.element_type) & masks.get(element, True)
    interned: dict[bytes, np.ndarray] = {}
    masks = {element: interned.setdefault(mask.tobytes(), mask) for element, mask in masks.items() if not mask.all()}
    return CompiledConditions(
        node_masks=tuple(map(masks.get, query_nodes)),
        edge_masks=tuple(masks.get(QueryElement("edge", index)) for index in range(len(shape.edges))),
        clauses=_assemble_clauses(clause_predicates),
        clause_nodes=tuple(_get_query_indices(predicate, "node") for predicate in clause_predicates),
        clause_edges=tuple(_get_query_indices(predicate, "edge") for predicate in clause_predicates),
        stack_size=max((len(predicate.program) for predicate in clause_predicates), default=1),
        notes=tuple(evaluator.notes),
    )


def _get_query_indices(predicate: Value, element_type: str) -> tuple[int, ...]:
    return tuple(sorted(element.query_index for element in predicate.elements if element.element_type == element_type))


def _assemble_clauses(predicates: list[Value]) -> Clauses:
    """Concatenate the programs of `predicates`, and the distinct columns and the strings that they load."""
    encoded_instructions, value_count = [], 0
    column_offsets: dict[bytes, int] = {}  # by the column's float64 bytes
    strings: list[bytes] = []
    for instruction in (instruction for predicate in predicates for instruction in predicate.program):
        if instruction.column is None:
            encoded_instructions.append((instruction.opcode, 0, 0))
            continue
        column = instruction.column.cast(pl.Float64).to_numpy()
        if instruction.strings is not None:
            column = column + len(strings)
            strings += instruction.strings.cast(pl.Binary).to_list()
        if (column_bytes := column.tobytes()) not in column_offsets:
            column_offsets[column_bytes] = value_count
            value_count += len(column)
        encoded_instructions.append((instruction.opcode, column_offsets[column_bytes], instruction.query_index))
    return Clauses(
        offsets=np.cumsum([0, *(len(predicate.program) for predicate in predicates)], dtype=np.int32),
        instructions=np.array(encoded_instructions, np.int64).reshape(-1, 3),
        values=np.frombuffer(bytearray().join(column_offsets), np.float64),
        text_offsets=np.cumsum([0, *map(len, strings)], dtype=np.int64),
        text=np.frombuffer(bytearray().join(strings), np.uint8),
    )
