"""Fuzz tests: every input either raises InputError or compiles to conditions that pass the checks here."""

import math
import random
import re
from itertools import product

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddgraph._core.errors import InputError
from oddgraph.query import clauses
from oddgraph.query.conditions import compile_conditions
from oddgraph.query.parsing import parse_shape
from oddgraph.query.shape import ConnectedSet
from tests.builders import make_constraints
from tests.query.sample_graph import GRAPH, compile_pattern, is_satisfied

pytestmark = pytest.mark.slow

VALID_PATTERNS = [
    "MATCH ( a : Company { closed : true } ) - [ x : wire ] - > ( b ) < - [ y ] - ( c ) RETURN a , b",
    "( a ) - [ x ] - > ( b ) - [ y ] - ( c ) WHERE y.amount >= 0.8 * x.amount "
    "AND NOT a.country IN [ 'UK' , b.category ]",
    "( a ) - [ x ] - ( b ) - [ y ] - ( c ) WHERE y.time - x.time < '7d' OR abs ( x.port - 1 ) = a.card OR b.id IS NULL",
    "( a ) - [ x ] - ( b ) WHERE toUpper ( a.country ) CONTAINS b.country AND date ( x.time ) > '2024-01-01'",
]
OPERANDS = ["a", "b", "x", "a.card", "b.all_null", "a.closed", "b.category", "x.time", "x.amount", "x.time.hour"]
OPERANDS += ["null", "true", "''", "'7d'", "'('", "0", "1e999", "-1", "2.5"]
OPERANDS += ["'2024-01-01'", "9" * 30, "duration('9999999999999w')", "(x.time - x.time)", "(a.closed = b.closed)"]
OPERATORS = [*"+-*/%=<", "<>", ">=", "=~", "AND", "OR", "CONTAINS", "STARTS WITH"]
TOKENS = sorted({*" ".join(VALID_PATTERNS).split(), *OPERANDS, *OPERATORS, *"`'\"\\.;|\n\0\ud800"})


def call_or_return_none(function, *arguments, **options):
    """Return the result of `function`, or None if it raises InputError."""
    try:
        return function(*arguments, **options)
    except InputError:
        return None


def assert_valid_programs(shape, conditions):
    """Assert that each clause leaves one value, stays within its stack, and loads only from valid indices."""
    offsets, instructions, values = conditions.clauses[:3]
    load_ranges = {  # the number of query indices, and the column length
        clauses.LOAD_CONSTANT: (1, 1),
        clauses.LOAD_NODE_VALUE: (shape.size, GRAPH.n_nodes),
        clauses.LOAD_EDGE_VALUE: (len(shape.edges), GRAPH.n_edges),
    }
    for clause in range(len(conditions.clause_nodes)):
        depth = 0
        for opcode, offset, query_index in instructions[offsets[clause] : offsets[clause + 1]].tolist():
            if opcode in load_ranges:
                index_count, column_length = load_ranges[opcode]
                assert query_index < index_count and offset + column_length <= len(values)
                depth += 1
            elif opcode > clauses.IS_NULL:
                depth -= 1
            assert 1 <= depth <= conditions.stack_size
        assert depth == 1


def check_pattern(text):
    """Return False if `text` raises InputError. Otherwise assert the invariants of its shape and its conditions."""
    shapes = call_or_return_none(parse_shape, text)
    conditions = shapes and call_or_return_none(compile_conditions, GRAPH, shapes[0])
    if conditions is None:
        return False
    shape, query_graph = shapes[0], nx.empty_graph(shapes[0].size)
    query_graph.add_edges_from(query_edge[:2] for query_edge in shape.edges)
    assert len(query_graph) == shape.size and nx.number_of_selfloops(query_graph) == 0
    assert isinstance(shape, ConnectedSet) or nx.is_connected(query_graph)
    assert (len(conditions.node_masks), len(conditions.edge_masks)) == (shape.size, len(shape.edges))
    for mask in (*conditions.node_masks, *conditions.edge_masks):
        assert mask is None or (mask.dtype, mask.shape) == (bool, (4,))
    assert_valid_programs(shape, conditions)
    return True


@pytest.mark.parametrize("pattern", VALID_PATTERNS)
def test_unmutated_pattern_is_accepted(pattern):
    assert check_pattern(pattern)


@settings(max_examples=400)
@given(
    st.sampled_from(VALID_PATTERNS),
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2), st.sampled_from(TOKENS)), max_size=3),
)
def test_mutated_pattern_compiles_or_raises_input_error(pattern, mutations):
    tokens = pattern.split()
    for index, removed_count, inserted_token in mutations:
        tokens[index : index + removed_count] = [inserted_token] * (removed_count < 2)
    check_pattern(" ".join(tokens))


def generate_untyped_expression(rng, depth):
    if depth == 0:
        return rng.choice(OPERANDS)
    left, right = generate_untyped_expression(rng, depth - 1), generate_untyped_expression(rng, rng.randrange(depth))
    function = rng.choice(["abs", "date", "datetime", "duration", "size", "toFloat", "toLower", "NOT", "-"])
    binary_operations = [f"({left} {rng.choice(OPERATORS)} {right})"] * 4
    return rng.choice([*binary_operations, f"({function}({left}))", f"({left} IN [{right}, {rng.choice(OPERANDS)}])"])


def test_stack_machine_agrees_with_polars_on_any_mix_of_types():
    """With b replaced by a, a clause on a and b becomes a polars mask. They must agree where a and b are one node."""
    accepted_count = compared_count = 0
    for seed in range(1500):
        rng = random.Random(seed)
        expression = generate_untyped_expression(rng, rng.choice([1, 1, 2]))
        if not check_pattern(f"(a)-[x]->(b) WHERE {expression} IS NULL"):
            continue
        accepted_count += 1
        null_test = compile_pattern(f"(a)-[x]->(b) WHERE {expression} IS NULL")
        negated_test = compile_pattern(f"(a)-[x]->(b) WHERE {expression} IS NOT NULL")
        for tail, head, edge in product(range(4), repeat=3):
            mapping = [tail, head], [edge]
            assert is_satisfied(null_test, *mapping) != is_satisfied(negated_test, *mapping), expression
        for condition in (expression, f"NOT {expression}", f"{expression} IS NULL"):
            with_clause = call_or_return_none(compile_pattern, f"(a)-[x]->(b) WHERE {condition}")
            if with_clause is None or with_clause.clause_nodes != ((0, 1),) or with_clause.clause_edges != ((),):
                continue
            with_mask = compile_pattern("(a)-[x]->(b) WHERE " + re.sub(r"\bb\b", "a", condition))
            assert not with_mask.clause_nodes
            for node in range(4):
                mapping = [node, node], [0]
                assert is_satisfied(with_clause, *mapping) == is_satisfied(with_mask, *mapping), condition
            compared_count += 1
    assert accepted_count > 300 and compared_count > 50


@given(st.text(max_size=30))
def test_arbitrary_text_compiles_or_raises_input_error(text):
    for pattern in (text, f"(a{text})", f"(a) WHERE {text}", f"ring:{text}"):
        check_pattern(pattern)
    shapes = parse_shape("chain:2")
    if constraints := call_or_return_none(make_constraints, GRAPH, shapes, where=text):
        assert f"where removed {(~constraints.usable_edges).sum()} of 4 rows." in constraints.notes
    if constraints := call_or_return_none(make_constraints, GRAPH, shapes, within=text):
        assert constraints.notes and 0 <= constraints.within < math.inf
