"""The typed values of expressions, their conversions, and the operators on them.

A value that depends on at most one query element is computed for all nodes or edges at once, as a polars column. A
value that depends on several is a program for `evaluate_clause`, which loads from such columns. Null propagates
identically in both.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, parse_duration
from oddgraph.query import clauses
from oddgraph.query.cypher.expression import QueryElement

# The data types, each as error messages name it.
NUMBER, TEXT, BOOLEAN, DATE, DURATION, NULL = "a number", "text", "true or false", "a date", "a duration", "null"
MAX_LABEL_LENGTH = 80
_MAX_EXACT_FLOAT_INTEGER = 2**53  # above this, float64 does not distinguish consecutive integers


def _divide_columns(ufunc: np.ufunc, dividend: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    """Apply NumPy's `ufunc`, since polars multiplies by a constant's reciprocal, so that its 49.0 % 49 is 49."""
    with np.errstate(all="ignore"):
        result = ufunc(*(pl.select(column.fill_null(0)).to_series().to_numpy() for column in (dividend, divisor)))
    return pl.when(dividend.is_not_null() & (divisor != 0)).then(pl.Series(result))


# The opcode and the polars function of each operator.
_OPERATORS: dict[str, tuple[int, Callable[..., pl.Expr]]] = {
    "not": (clauses.NOT, operator.invert),
    "is_null": (clauses.IS_NULL, pl.Expr.is_null),
    "negative": (clauses.NEGATE, operator.neg),
    "abs": (clauses.ABSOLUTE, pl.Expr.abs),
    "and": (clauses.AND, operator.and_),
    "or": (clauses.OR, operator.or_),
    "+": (clauses.ADD, operator.add),
    "-": (clauses.SUBTRACT, operator.sub),
    "*": (clauses.MULTIPLY, operator.mul),
    "/": (clauses.DIVIDE, partial(_divide_columns, np.divide)),
    "exact /": (clauses.DIVIDE, operator.floordiv),  # of an integer by one of its divisors
    "floored %": (clauses.REMAINDER, partial(_divide_columns, np.remainder)),
    "=": (clauses.EQUAL, operator.eq),
    "<": (clauses.LESS, operator.lt),
    "<=": (clauses.LESS_EQUAL, operator.le),
    "starts with": (clauses.STARTS_WITH, lambda string, prefix: string.str.starts_with(prefix)),
    "ends with": (clauses.ENDS_WITH, lambda string, suffix: string.str.ends_with(suffix)),
    "contains": (clauses.CONTAINS, lambda string, substring: string.str.contains(substring, literal=True)),
}


class Instruction(NamedTuple):
    """An instruction of a program. Only a load has a `column`."""

    opcode: int
    column: pl.Series | None = None
    query_index: int = 0  # the query node or edge whose assignment indexes `column`
    strings: pl.Series | None = None  # for the operand of a text test, the string of each rank in `column`


@dataclass(frozen=True, eq=False)
class Value:
    """The value of an expression. Dates and durations are in microseconds."""

    data_type: str
    label: str  # for error messages
    column: pl.Series | None  # a cell for each node or edge; one cell for a constant; None for a program
    elements: frozenset[QueryElement] = frozenset()  # those that the value depends on
    program: tuple[Instruction, ...] = ()
    amount_edges: frozenset[QueryElement] = frozenset()  # the query edges whose amounts this number was computed from
    is_decimal: bool = False  # whether a number is no integer, whatever the dtype of `column`
    is_date_only: bool = False  # whether it is a date without a time of day
    is_local: bool = False  # whether a date is a wall-clock time, rather than an instant in UTC
    date_column_name: str = ""  # the table column that an instant was computed from

    @property
    def is_integer(self) -> bool:
        is_integer_column = self.column is None or self.column.dtype.is_integer()
        return self.data_type == NUMBER and is_integer_column and not self.is_decimal

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        """The program that pushes this value on the stack."""
        if self.program or not self.elements:
            return self.program or (Instruction(clauses.LOAD_CONSTANT, self.column),)
        ((element_type, query_index),) = self.elements
        opcode = clauses.LOAD_NODE_VALUE if element_type == "node" else clauses.LOAD_EDGE_VALUE
        return (Instruction(opcode, self.column, query_index),)

    @property
    def polars_expression(self) -> pl.Expr:
        return pl.lit(self.column) if self.elements else pl.lit(self.column).first()

    def require_column(self) -> pl.Series:
        """Return `column`, for a function that has no opcode, such as toLower. It is an error for a program."""
        if self.column is None:
            raise InputError(f"Here {self.label} may use only one node or edge. Compare the results instead.")
        return self.column

    def map_column(self, data_type: str, function: Callable[[pl.Expr], pl.Expr]) -> "Value":
        column = pl.select(function(pl.lit(self.require_column()))).to_series()
        return replace(self, data_type=data_type, column=column)


def make_constant(literal: Any, label: str) -> Value:
    data_type = {str: TEXT, bool: BOOLEAN, int: NUMBER, float: NUMBER}.get(type(literal), NULL)
    return Value(data_type, label, pl.Series([literal]))


def make_column_value(column: pl.Series, label: str, element: QueryElement) -> Value:
    """Return the value of a table `column` at `element`. An all-null column has the type NULL."""
    if column.dtype == pl.Datetime:
        data_type, column = DATE, column.dt.epoch("us")
    elif column.dtype.is_numeric():
        data_type, column = NUMBER, column.fill_nan(None) if column.dtype.is_float() else column
    elif column.dtype == pl.Boolean:
        data_type = BOOLEAN
    else:
        data_type, column = TEXT, column.cast(pl.String)
    return Value(
        data_type if column.count() else NULL, label, column, frozenset([element]), date_column_name=column.name
    )


def apply_operator(
    symbol: str, data_type: str, label: str, *operands: Value, dtype: type[pl.DataType] | None = None
) -> Value:
    """Apply the operator `symbol`: to columns if `operands` depend on at most one element, or else as a program.

    Columns are first cast to `dtype`, if it is given. Programs are always computed in float64. NaN becomes null.
    """
    opcode, function = _OPERATORS[symbol]
    elements = frozenset().union(*(operand.elements for operand in operands))
    amount_edges = frozenset().union(*(operand.amount_edges for operand in operands if data_type == NUMBER))
    is_decimal = data_type == NUMBER and not all(operand.is_integer for operand in operands)
    if len(elements) > 1:
        program = (*(instruction for operand in operands for instruction in operand.instructions), Instruction(opcode))
        return Value(data_type, label, None, elements, program, amount_edges, is_decimal)
    inputs = [operand.polars_expression.cast(dtype) if dtype else operand.polars_expression for operand in operands]
    column = pl.select(function(*inputs)).to_series()
    column = column.fill_nan(None) if column.dtype.is_float() else column
    return Value(data_type, label, column, elements, (), amount_edges, is_decimal)


def convert_value(value: Value, data_type: str) -> Value:
    """Return `value` as `data_type` if that is unambiguous, such as '2024-01-31' as a date or '443' as a number."""
    if value.data_type == data_type:
        return value
    if value.data_type == NULL:
        dtype = {TEXT: pl.String, BOOLEAN: pl.Boolean}.get(data_type, pl.Float64)
        return value.map_column(data_type, lambda column: column.cast(dtype))
    if (value.data_type, data_type) == (BOOLEAN, NUMBER):
        return replace(value, data_type=NUMBER, column=None if value.column is None else value.column.cast(pl.Int64))
    if value.data_type == TEXT and value.column is not None:
        if data_type == NUMBER:
            for numeric_dtype in (pl.Int64, pl.Float64):
                numbers = value.column.cast(numeric_dtype, strict=False)
                if numbers.null_count() == value.column.null_count() and numbers.is_finite().all():
                    return replace(value, data_type=NUMBER, column=numbers)
        elif data_type == DATE and not value.elements:
            return _parse_date(value.column[0], value.label)
        elif data_type == DURATION and not value.elements:
            return Value(DURATION, value.label, pl.Series([round(parse_duration(value.column[0]) * 1e6, 0)]))
    hints = {DATE: " Write a date as '2024-01-31'.", DURATION: " Write a duration as '7d'.", BOOLEAN: " Compare it."}
    raise InputError(
        f"In the condition, {value.label} is {value.data_type} where {data_type} is needed.{hints.get(data_type, '')}"
    )


def _parse_date(text: str, label: str) -> Value:
    """Return the ISO 8601 `text` as a constant: an instant if it has a UTC offset, and otherwise a wall-clock time."""
    try:
        timestamp = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"Cannot read {text!r} as a date. Write '2024-01-31' or '2024-01-31 18:30'.") from None
    since_epoch = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    column, is_date_only = pl.Series([since_epoch // timedelta(microseconds=1)]), len(text.strip()) <= len("2024-01-31")
    return Value(DATE, label, column, is_date_only=is_date_only, is_local=timestamp.tzinfo is None)


def convert_to_text(value: Value) -> Value:
    """Return `value` as text. An integer, such as a postcode, gives its digits."""
    if value.data_type == NUMBER and value.column is not None and value.column.dtype.is_integer():
        return value.map_column(TEXT, lambda column: column.cast(pl.String))
    return convert_value(value, TEXT)


def coerce_operands(left: Value, right: Value, *, is_equality: bool) -> tuple[Value, Value]:
    """Return `left` and `right` converted to a common type for a comparison."""
    if is_equality:  # Text is compared with a number's source text, as in port = 443 and id = 007.
        if (left.data_type, right.data_type) == (TEXT, NUMBER) and not right.elements and " " not in right.label:
            return left, make_constant(right.label, right.label)
        if (left.data_type, right.data_type) == (NUMBER, TEXT) and not left.elements:
            return coerce_operands(right, left, is_equality=True)[::-1]
    data_type = min(left.data_type, right.data_type, TEXT, key=(DATE, DURATION, NUMBER, BOOLEAN, TEXT, NULL).index)
    return convert_value(left, data_type), convert_value(right, data_type)


def apply_comparison(symbol: str, left: Value, right: Value) -> Value:
    """Apply =, <>, <, <=, > or >=. Dates must have passed through `WallClock.align_dates`."""
    if symbol == "<>":
        return apply_not(apply_comparison("=", left, right))
    if symbol in (">", ">="):
        return apply_comparison(symbol.replace(">", "<"), right, left)
    label = f"{left.label} {symbol} {right.label}"[:MAX_LABEL_LENGTH]
    left, right = coerce_operands(left, right, is_equality=symbol == "=")
    if len(left.elements | right.elements) > 1 and _needs_rank_encoding(left, right):
        left, right = _encode_as_ranks(left, right, keep_strings=False)
    return apply_operator(symbol, BOOLEAN, label, left, right)


def apply_text_test(symbol: str, string: Value, substring: Value) -> Value:
    """Apply "starts with", "ends with" or "contains"."""
    string, substring = convert_to_text(string), convert_to_text(substring)
    if len(string.elements | substring.elements) > 1:
        string, substring = _encode_as_ranks(string, substring, keep_strings=True)
    label = f"{string.label} {symbol.upper()} {substring.label}"[:MAX_LABEL_LENGTH]
    return apply_operator(symbol, BOOLEAN, label, string, substring)


def apply_not(value: Value) -> Value:
    return apply_operator("not", BOOLEAN, value.label, convert_value(value, BOOLEAN))


def apply_connective(symbol: str, operands: list[Value]) -> Value:
    """Apply "and" or "or" as a balanced tree, so that the recursion is shallow and programs are copied few times."""
    if len(operands) == 1:
        return convert_value(operands[0], BOOLEAN)
    middle = len(operands) // 2
    left, right = apply_connective(symbol, operands[:middle]), apply_connective(symbol, operands[middle:])
    return apply_operator(symbol, BOOLEAN, left.label, left, right)


def concatenate_columns(values: list[Value]) -> pl.Series:
    """Return the columns of `values` as one column of their common supertype."""
    return pl.concat([pl.DataFrame({"cell": value.column}) for value in values], how="vertical_relaxed")["cell"]


def has_inexact_integers(value: Value) -> bool:
    """Return whether `value` is a column with integers that float64 cannot represent exactly."""
    if value.column is None or not value.column.dtype.is_integer():
        return False
    return (value.column.cast(pl.Float64).abs() >= _MAX_EXACT_FLOAT_INTEGER).any()


def _needs_rank_encoding(left: Value, right: Value) -> bool:
    """Return whether the two values are columns of text, or of integers that float64 cannot represent exactly."""
    if left.column is None or right.column is None:
        return False
    are_integers = left.column.dtype.is_integer() and right.column.dtype.is_integer()
    return left.data_type == TEXT or (are_integers and (has_inexact_integers(left) or has_inexact_integers(right)))


def _encode_as_ranks(left: Value, right: Value, *, keep_strings: bool) -> tuple[Value, Value]:
    """Replace two columns by programs that load their dense ranks among the cells of both, which compare as floats."""
    assert left.column is not None
    cells = concatenate_columns([left, right])
    ranks = cells.rank("dense") - 1
    strings = cells.drop_nulls().unique().sort() if keep_strings else None
    left_load = left.instructions[0]._replace(column=ranks[: len(left.column)], strings=strings)
    right_load = right.instructions[0]._replace(column=ranks[len(left.column) :], strings=strings)
    return replace(left, program=(left_load,)), replace(right, program=(right_load,))
