"""Queries: shapes, Cypher patterns, constraints and filters."""

from oddgraph.query.clauses import Clauses, evaluate_clause
from oddgraph.query.conditions import CompiledConditions, compile_conditions
from oddgraph.query.constraints import Constraints, build_constraints, is_single_id
from oddgraph.query.families import FAMILIES, remove_direction
from oddgraph.query.parsing import is_shape_expression, parse_shape
from oddgraph.query.shape import MAX_SHAPE_NODES, ConnectedSet, QueryEdge, Shape, find_reachable_nodes

__all__ = [
    "FAMILIES",
    "MAX_SHAPE_NODES",
    "Clauses",
    "CompiledConditions",
    "ConnectedSet",
    "Constraints",
    "QueryEdge",
    "Shape",
    "build_constraints",
    "compile_conditions",
    "evaluate_clause",
    "find_reachable_nodes",
    "is_shape_expression",
    "is_single_id",
    "parse_shape",
    "remove_direction",
]
