"""Parses a pattern to a `Shape`, and a filter to an `Expression`."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from lark import Token, Tree
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive, v_args

from oddgraph._core import InputError, make_unknown_name_error
from oddgraph.query.cypher.expression import Expression, QueryElement
from oddgraph.query.cypher.grammar import make_syntax_error, parse_source
from oddgraph.query.shape import QueryEdge, Shape

_FUNCTIONS = ["abs", "date", "datetime", "duration", "id", "size", "toFloat", "toLower", "toUpper", "type"]
_UNSUPPORTED_FUNCTION_HINTS = {
    **dict.fromkeys(["count", "sum", "avg", "collect"], "Each match is listed, and none are counted or summed."),
    **{name: f"Write it after the date, as in time.{name}." for name in ("year", "month", "day", "hour", "minute")},
    "exists": "Write IS NOT NULL.",
    "round": "To test for a round sum, write amount % 100 = 0.",
}
_VARIABLE_OPERATIONS = ("id", "type", "has_type")  # their operand is a variable
_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_ESCAPE_SEQUENCE = re.compile(r"\\(?:U(?=000|0010)([0-9a-fA-F]{8})|[uU]([0-9a-fA-F]{4})|(.))")


def parse_pattern(text: str) -> Shape:
    """Return the shape of the pattern `text`, with its conditions."""
    builder = _ShapeBuilder(text)
    for clause in _parse_expressions(text, "pattern").children:
        if isinstance(clause, Expression):
            builder.conditions.append(clause)
        elif clause.data == "path":
            builder.add_path([subtree for subtree in clause.children if subtree.data != "path_name"])
    return builder.build_shape()


def parse_filter(text: str, element_type: str) -> Expression:
    """Return the condition `text` on one "node" or "edge". Every name in it is a column."""

    def resolve_names(expression: Expression) -> Expression:
        if expression.operation == "name":
            return _build_column_access(QueryElement(element_type, 0), expression.value, expression.source_text)
        if expression.operation in _VARIABLE_OPERATIONS:
            raise InputError("A filter has no variables. Name the column itself, as in type = 'wire' or id <> 'A7'.")
        return replace(expression, operands=tuple(map(resolve_names, expression.operands)))

    return resolve_names(_parse_expressions(text, "condition"))


def _parse_expressions(text: str, start_rule: str) -> Any:
    """Return the parse tree of `text`, with each condition in it replaced by an `Expression`."""
    try:
        return _ExpressionTransformer(text).transform(parse_source(text, start_rule))
    except VisitError as error:
        raise error.orig_exc from None


@dataclass
class _ShapeBuilder:
    """Collects the query nodes, query edges and conditions of a pattern in source order."""

    text: str
    variables: dict[str, QueryElement] = field(default_factory=dict)
    roles: list[str] = field(default_factory=list)
    query_edges: list[QueryEdge] = field(default_factory=list)
    conditions: list[Expression] = field(default_factory=list)

    def add_path(self, subtrees: list[Tree]) -> None:
        """Add a path, whose `subtrees` alternate between nodes and edges."""
        query_nodes = [self._add_node(node) for node in subtrees[::2]]
        for edge, (left, right) in zip(subtrees[1::2], pairwise(query_nodes), strict=True):
            tokens = _get_tokens(edge)
            if left == right:
                raise self._make_error(
                    tokens["DASH"], "An edge of a shape joins two different nodes. Rename one of them."
                )
            element = QueryElement("edge", len(self.query_edges))
            if "NAME" in tokens and self.variables.setdefault(_unquote_token(tokens["NAME"]), element) != element:
                raise self._make_error(tokens["NAME"], "This name is taken. Give each edge a name of its own.")
            is_directed = ("LEFT_ARROWHEAD" in tokens) != ("RIGHT_ARROWHEAD" in tokens)
            tail, head = (right, left) if is_directed and "LEFT_ARROWHEAD" in tokens else (left, right)
            self.query_edges.append(QueryEdge(tail, head, is_directed))
            self._add_inline_conditions(edge, element)

    def build_shape(self) -> Shape:
        conditions = map(self._resolve_variables, self.conditions)
        conjuncts = tuple(conjunct for condition in conditions for conjunct in condition.split_conjuncts())
        return Shape(" ".join(self.text.split()), "pattern", tuple(self.roles), tuple(self.query_edges), conjuncts)

    def _add_node(self, node: Tree) -> int:
        """Return the query node of `node`, which is new unless its variable is already bound."""
        element = new_element = QueryElement("node", len(self.roles))
        if name := _get_tokens(node).get("NAME"):
            element = self.variables.setdefault(_unquote_token(name), new_element)
            if element.element_type != "node":
                raise self._make_error(name, "This name belongs to an edge. Give the node another.")
        if element == new_element:
            self.roles.append(_unquote_token(name) if name else f"node {len(self.roles) + 1}")
        self._add_inline_conditions(node, element)
        return element.query_index

    def _add_inline_conditions(self, subtree: Tree, element: QueryElement) -> None:
        """Add the WHERE condition, the types (a tuple) and the properties (a list) of a node or edge `subtree`."""
        for child in subtree.children:
            match child:
                case Expression():
                    self.conditions.append(child)
                case tuple():
                    self.conditions.append(Expression("has_type", value=child, element=element))
                case list():
                    self.conditions += [
                        Expression("=", (Expression("column", value=name, element=element, source_text=name), value))
                        for name, value in child
                    ]

    def _resolve_variables(self, expression: Expression) -> Expression:
        """Return `expression` with each variable replaced by its query element."""
        if expression.operation == "name":
            variable, *names = expression.value
            return _build_column_access(self._get_element(variable), names, expression.source_text)
        if expression.operation in _VARIABLE_OPERATIONS and expression.element is None:
            variable = expression.operands[0].value[0]
            return replace(expression, operands=(), element=self._get_element(variable), source_text=str(variable))
        return replace(expression, operands=tuple(map(self._resolve_variables, expression.operands)))

    def _get_element(self, variable: Token) -> QueryElement:
        if (name := _unquote_token(variable)) in self.variables:
            return self.variables[name]
        element_type, example = ("edge", "x") if name.lower() in ("amount", "time", "currency") else ("node", "a")
        example = next(
            (key for key, element in self.variables.items() if element.element_type == element_type), example
        )
        hint = f"Write a column after its node or edge, as in {example}.{variable}, and text in quotes, as in '{name}'."
        raise self._make_error(variable, f"{make_unknown_name_error('variable', name, self.variables)} {hint}")

    def _make_error(self, token: Token, message: str) -> InputError:
        return make_syntax_error(self.text, token.start_pos or 0, message)


def _get_tokens(subtree: Tree) -> dict[str, Token]:
    """Return the last child token of each terminal type."""
    return {child.type: child for child in subtree.children if isinstance(child, Token)}


def _build_column_access(element: QueryElement, names: list[Token], source_text: str) -> Expression:
    """Return the expression for a column of `element` and its fields, as in ``time.hour``. No `names` gives its ID."""
    if not names:
        return Expression("id", element=element, source_text=source_text)
    expression = Expression("column", value=_unquote_token(names[0]), element=element, source_text=source_text)
    for name in names[1:]:
        expression = Expression("field", (expression,), _unquote_token(name), source_text=source_text)
    return expression


def _unquote_token(token: str) -> str:
    """Return a name or a string literal without its quotes and escapes."""
    if token[0] == "`":
        return token[1:-1].replace("``", "`")
    return _decode_string(token) if token[0] in "'\"" else str(token)


def _decode_string(literal: str, *, is_regex: bool = False) -> str:
    r"""Return the quoted `literal` with openCypher's escapes decoded. Any other, such as ``\d``, is kept as written.

    With `is_regex`, the word boundaries ``\b`` and ``\B`` are kept too.
    """
    error = InputError(
        rf"In the condition, {literal} has an invalid Unicode escape. Write \u and 4 hexadecimal digits, "
        r"\U and 8, or \\ for a backslash."
    )

    def decode_escape(escape: re.Match[str]) -> str:
        if digits := escape[1] or escape[2]:
            return chr(int(digits, 16))
        if (character := escape[3].lower()) == "u":
            raise error
        return escape[0] if is_regex and character == "b" else _ESCAPES.get(character, escape[0])

    try:  # The round trip through UTF-16 joins each surrogate pair into one character.
        return _ESCAPE_SEQUENCE.sub(decode_escape, literal[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise error from None


@v_args(inline=True)
class _ExpressionTransformer(Transformer_NonRecursive):
    """Lark calls the method that a rule's alias names, with the rule's transformed children as arguments."""

    def __init__(self, text: str) -> None:
        super().__init__(visit_tokens=False)
        self.text = text

    def __default__(self, rule: str, children: list[Any], meta: Any) -> Expression | Tree:
        is_operation = rule in ("or", "and", "not", "in", "is_null")
        return Expression(str(rule), tuple(children)) if is_operation else Tree(rule, children)

    def build_types(self, *names: Token) -> tuple[str, ...]:
        return tuple(map(_unquote_token, names))

    def build_properties(self, *pairs: Tree) -> list[tuple[str, Any]]:
        return [(_unquote_token(str(pair.children[0])), pair.children[1]) for pair in pairs]

    def build_comparison(self, *children: Any) -> Expression:
        """Convert a chain such as ``a < b <= c`` to ``a < b AND b <= c``."""
        comparisons = []
        for symbol, operands in zip(children[1::2], pairwise(children[::2]), strict=True):
            if any(operand.operation == "literal" and operand.value is None for operand in operands):
                raise make_syntax_error(
                    self.text, symbol.start_pos, "This is never true. Write IS NULL or IS NOT NULL."
                )
            comparisons.append(Expression("<>" if symbol == "!=" else str(symbol), operands))
        return comparisons[0] if len(comparisons) == 1 else Expression("and", tuple(comparisons))

    def build_binary_operation(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        if symbol == "=~" and right.operation == "literal" and isinstance(right.value, str):
            right = replace(right, value=_decode_string(right.source_text, is_regex=True))
        return Expression(" ".join(symbol.lower().split()), (left, right))

    def build_unary_minus(self, _: Token, operand: Expression) -> Expression:
        if operand.operation == "literal" and operand.source_text[:1].isdigit():
            return Expression("literal", value=-operand.value, source_text=f"-{operand.source_text}")
        return Expression("negative", (operand,))

    def build_literal(self, token: Token) -> Expression:
        if token.type == "BOOLEAN":
            return Expression("literal", value=token.lower() == "true", source_text=token.lower())
        if token.type == "TEXT":
            return Expression("literal", value=_unquote_token(token), source_text=str(token))
        is_int64 = token.isdigit() and len(token) < 20 and int(token) < 2**63
        return Expression("literal", value=int(token) if is_int64 else float(token), source_text=str(token))

    def build_null(self) -> Expression:
        return Expression("literal", source_text="null")

    def build_name(self, *tokens: Token) -> Expression:
        return Expression("name", value=tokens, source_text=".".join(tokens))

    def build_type_test(self, variable: Token, types: tuple[str, ...]) -> Expression:
        return Expression("has_type", (self.build_name(variable),), types)

    def build_call(self, name: Token, argument: Any) -> Expression:
        function, offset = name.lower(), name.start_pos or 0
        if hint := _UNSUPPORTED_FUNCTION_HINTS.get(function):
            raise make_syntax_error(self.text, offset, f"There is no function {str(name)!r}. {hint}")
        if function not in map(str.lower, _FUNCTIONS):
            raise make_syntax_error(self.text, offset, str(make_unknown_name_error("function", str(name), _FUNCTIONS)))
        if isinstance(argument, list):  # properties, as in duration({days: 7})
            if function != "duration" or any(value.operation != "literal" for _, value in argument):
                raise make_syntax_error(self.text, offset, "Only a duration takes units, as in duration({days: 7}).")
            duration_text = " ".join(f"{value.source_text} {unit}" for unit, value in argument)
            argument = Expression("literal", value=duration_text, source_text=repr(duration_text))
        if function in _VARIABLE_OPERATIONS and (argument.operation != "name" or len(argument.value) > 1):
            raise make_syntax_error(self.text, offset, f"This function takes a variable, as in {function}(a).")
        return Expression(function, (argument,))
