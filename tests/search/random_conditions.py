"""Generates seeded conditions, each as pattern text and as an equivalent Python function. None represents null."""

import math
import operator
from fractions import Fraction

from tests.search.naive import Condition

COUNTRIES = ["UK", "UKR", "FR", "RU", "é"]
NODE_TYPES = ["Company", "Person"]
CHANNELS = ["wire", "cash"]

_COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _divide_numbers(left, right):
    if not right:
        return None
    return math.trunc(Fraction(left, right)) if isinstance(left, int) and isinstance(right, int) else left / right


def _compute_remainder(left, right):
    return math.fmod(left, right) if right else None


_ARITHMETIC_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide_numbers,
    "%": _compute_remainder,
}
_TEXT_TESTS = {"STARTS WITH": str.startswith, "ENDS WITH": str.endswith, "CONTAINS": str.__contains__}


def _compose_nullable(function, *operands):
    """Return a function of (nodes, edges) that applies `function` to `operands`, and is None if any of them is."""

    def evaluate_operation(nodes, edges):
        values = [operand(nodes, edges) for operand in operands]
        return None if None in values else function(*values)

    return evaluate_operation


class ConditionGenerator:
    """Generates conditions on the query nodes n0, n1, ... and the query edges e0, e1, ... of a pattern.

    Each private method returns the text of an expression, and a function of (nodes, edges) that evaluates it.
    """

    def __init__(self, rng, graph, node_count, edge_count):
        self.rng, self.graph, self.node_count, self.edge_count = rng, graph, node_count, edge_count

    def generate_condition(self, depth=2):
        """Return the text of a condition with no top-level AND, and its `Condition`."""
        self.query_nodes, self.query_edges = set(), set()
        text, predicate = self._generate_predicate(depth, is_root=True)
        return text, Condition(frozenset(self.query_nodes), frozenset(self.query_edges), predicate)

    def _generate_predicate(self, depth, is_root=False):
        rule = self.rng.choice(["comparison"] * 3 + ["text", "in", "null"] + ["OR", "AND", "NOT"] * (depth > 0))
        if rule == "NOT":
            text, operand = self._generate_predicate(depth - 1)
            return f"NOT ({text})", _compose_nullable(operator.not_, operand)
        if rule in ("OR", "AND"):
            return self._generate_connective("OR" if is_root else rule, depth)
        if rule == "text":
            left_text, left = self._generate_string(needs_variable=True)
            right_text, right = self._generate_string()
            symbol, function = self.rng.choice([*_COMPARISONS.items(), *_TEXT_TESTS.items()])
            return f"{left_text} {symbol} {right_text}", _compose_nullable(function, left, right)
        if rule == "in":
            text, operand = self._generate_string(needs_variable=True)
            items = self.rng.sample(COUNTRIES + CHANNELS, 4)
            return f"{text} IN {items}", _compose_nullable(lambda value: value in items, operand)
        self.amount_edges = amount_edges = set()
        left_text, left = self._generate_number(1, needs_variable=True)
        if rule == "null":
            expects_null = self.rng.random() < 0.3
            text = f"{left_text} IS {'' if expects_null else 'NOT '}NULL"
            return text, lambda nodes, edges: (left(nodes, edges) is None) == expects_null
        right_text, right = self._generate_number(1)
        symbol, function = self.rng.choice(list(_COMPARISONS.items()))
        comparison, currencies = _compose_nullable(function, left, right), self.graph.currencies

        def compare_within_currency(nodes, edges):
            is_mixed = currencies is not None and len({currencies[edges[index]] for index in amount_edges}) > 1
            return None if is_mixed else comparison(nodes, edges)

        return f"{left_text} {symbol} {right_text}", compare_within_currency

    def _generate_connective(self, keyword, depth):
        left_text, left = self._generate_predicate(depth - 1)
        right_text, right = self._generate_predicate(depth - 1)
        dominant_value = keyword == "OR"

        def evaluate_connective(nodes, edges):
            results = left(nodes, edges), right(nodes, edges)
            return dominant_value if dominant_value in results else None if None in results else not dominant_value

        return f"(({left_text}) {keyword} ({right_text}))", evaluate_connective

    def _generate_number(self, depth, needs_variable=False):
        rule = self.rng.choice(["column"] * 2 + ["constant"] * (not needs_variable) + ["binary", "abs"] * (depth > 0))
        if rule == "constant":
            value = self.rng.choice([0, 1, 2, 4, 0.5, -2, 90])
            return str(value), lambda *_: value
        if rule == "abs":
            text, operand = self._generate_number(depth - 1, needs_variable)
            return f"abs(-{text})", _compose_nullable(abs, operand)
        if rule == "binary":
            left_text, left = self._generate_number(depth - 1, needs_variable)
            right_text, right = self._generate_number(depth - 1)
            symbol, function = self.rng.choice(list(_ARITHMETIC_OPERATORS.items()))
            return f"({left_text} {symbol} {right_text})", _compose_nullable(function, left, right)
        columns = ["age", "amount", "amount", "time"] if self.edge_count else ["age"]
        return self._generate_column_access(self.rng.choice(columns))

    def _generate_string(self, needs_variable=False):
        if needs_variable or self.rng.random() < 0.6:
            columns = ["country", "country", "channel"] if self.edge_count else ["country"]
            return self._generate_column_access(self.rng.choice(columns))
        value = self.rng.choice(["UK", "U", "R", "", "wire"])
        return repr(value), lambda *_: value

    def _generate_column_access(self, column):
        if column in self.graph.node_table.columns:
            query_node, values = self.rng.randrange(self.node_count), self.graph.node_table[column].to_list()
            self.query_nodes.add(query_node)
            return f"n{query_node}.{column}", lambda nodes, _: values[nodes[query_node]]
        query_edge, values = self.rng.randrange(self.edge_count), self.graph.edge_table[column].to_list()
        self.query_edges.add(query_edge)
        if column == "amount":
            self.amount_edges.add(query_edge)
        return f"e{query_edge}.{column}", lambda _, edges: values[edges[query_edge]]
