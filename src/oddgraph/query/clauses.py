"""Clauses: conditions on several query nodes or edges, as programs for a stack machine that search kernels can run.

Every value is a float64. Text is its rank among all compared strings, a date is microseconds since 1970, and a Boolean
is 0 or 1. NaN is null, and propagates by the three-valued logic of Cypher and SQL: a clause holds only if it is true.
"""

from typing import NamedTuple

import numpy as np

from oddgraph._core.jit import jit

# The opcodes, in ranges that `evaluate_clause` relies on: loads, unary operators, binary operators and text tests.
LOAD_CONSTANT, LOAD_NODE_VALUE, LOAD_EDGE_VALUE, NOT, NEGATE, ABSOLUTE, IS_NULL = range(7)
AND, OR, ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, EQUAL, LESS, LESS_EQUAL, NULL_UNLESS = range(7, 18)
STARTS_WITH, ENDS_WITH, CONTAINS = range(18, 21)


class Clauses(NamedTuple):
    """Programs in postfix order, and the values that they load."""

    offsets: np.ndarray  # (clause count + 1,) int32: clause c is instructions[offsets[c]:offsets[c + 1]]
    instructions: np.ndarray  # (instruction count, 3) int64: opcode, offset into `values`, and query node or edge
    values: np.ndarray  # float64: the concatenated constants and columns
    text_offsets: np.ndarray  # int64: the string of rank r is text[text_offsets[r]:text_offsets[r + 1]]
    text: np.ndarray  # uint8: concatenated UTF-8 strings; empty unless a clause has a text test


@jit
def evaluate_clause(clauses: Clauses, clause: int, nodes: np.ndarray, edges: np.ndarray, stack: np.ndarray) -> bool:
    """Return whether clause number `clause` is true. One that loads from a node or edge index of -1 counts as true.

    Args:
        nodes, edges: Integer arrays with the node index of each query node and the edge index of each query edge.
            An index is -1 where an edit removed it.
        stack: (`CompiledConditions.stack_size`,) float64 scratch memory.
    """
    instructions, top = clauses.instructions, -1
    for counter in range(clauses.offsets[clause], clauses.offsets[clause + 1]):
        opcode, offset, query_index = instructions[counter, 0], instructions[counter, 1], instructions[counter, 2]
        if opcode <= LOAD_EDGE_VALUE:
            index = 0
            if opcode != LOAD_CONSTANT:
                index = nodes[query_index] if opcode == LOAD_NODE_VALUE else edges[query_index]
            if index < 0:
                return True
            top += 1
            stack[top] = clauses.values[offset + index]
        elif opcode <= IS_NULL:
            stack[top] = _apply_unary_operator(opcode, stack[top])
        else:
            top -= 1
            if opcode < STARTS_WITH:
                stack[top] = _apply_binary_operator(opcode, stack[top], stack[top + 1])
            else:
                stack[top] = _apply_text_test(opcode, stack[top], stack[top + 1], clauses.text_offsets, clauses.text)
    return stack[0] == 1.0


@jit
def _apply_unary_operator(opcode: int, value: float) -> float:
    """Return the result of NOT, NEGATE, ABSOLUTE or IS_NULL."""
    if opcode == NOT:
        return 1.0 - value
    if opcode == IS_NULL:
        return 1.0 if np.isnan(value) else 0.0
    return -value if opcode == NEGATE else abs(value)


@jit
def _apply_binary_operator(opcode: int, left: float, right: float) -> float:
    """Return the result of an opcode from AND to NULL_UNLESS. Division by zero gives null."""
    if (opcode == AND and right == 0.0) or (opcode == OR and right == 1.0):
        return right
    if (opcode == AND and left == 0.0) or (opcode == OR and left == 1.0):
        return left
    if np.isnan(left) or np.isnan(right) or (opcode in (DIVIDE, REMAINDER, NULL_UNLESS) and right == 0.0):
        return np.nan
    if opcode == ADD:
        return left + right
    if opcode == SUBTRACT:
        return left - right
    if opcode == MULTIPLY:
        return left * right
    if opcode == DIVIDE:
        return left / right
    if opcode == REMAINDER:
        return left % right
    if opcode in (EQUAL, LESS, LESS_EQUAL):
        return 1.0 if (left == right and opcode != LESS) or (left < right and opcode != EQUAL) else 0.0
    return left  # true AND true, false OR false, or NULL_UNLESS with a true `right`


@jit
def _apply_text_test(
    opcode: int, string_rank: float, substring_rank: float, offsets: np.ndarray, text: np.ndarray
) -> float:
    """Return the result of STARTS_WITH, ENDS_WITH or CONTAINS. `offsets` and `text` are those of `Clauses`."""
    if np.isnan(string_rank) or np.isnan(substring_rank):
        return np.nan
    substring = text[offsets[int(substring_rank)] : offsets[int(substring_rank) + 1]]
    first_start, last_start = offsets[int(string_rank)], offsets[int(string_rank) + 1] - len(substring)
    for start in range(first_start, last_start + 1):
        if (opcode == STARTS_WITH and start > first_start) or (opcode == ENDS_WITH and start < last_start):
            continue
        matched_length = 0
        while matched_length < len(substring) and text[start + matched_length] == substring[matched_length]:
            matched_length += 1
        if matched_length == len(substring):
            return 1.0
    return 0.0
