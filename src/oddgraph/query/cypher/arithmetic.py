"""Arithmetic on values. As in openCypher, an integer quotient is truncated, and a remainder has the dividend's sign."""

from dataclasses import replace

import polars as pl

from oddgraph._core import InputError
from oddgraph.query.cypher import values
from oddgraph.query.cypher.values import DATE, DURATION, MAX_LABEL_LENGTH, NULL, NUMBER, TEXT, Value

_MAX_INT64 = 2**63
_MAX_REMAINDER_INSTRUCTIONS = 5000  # a remainder repeats its dividend, so nesting grows a program exponentially

# The result type of each valid arithmetic operation.
_RESULT_TYPES = {
    **{(NUMBER, symbol, NUMBER): NUMBER for symbol in "+-*/%"},
    (DATE, "-", DATE): DURATION,
    (DATE, "+", DURATION): DATE,
    (DATE, "-", DURATION): DATE,
    (DURATION, "+", DATE): DATE,
    (DURATION, "+", DURATION): DURATION,
    (DURATION, "-", DURATION): DURATION,
    (DURATION, "*", NUMBER): DURATION,
    (NUMBER, "*", DURATION): DURATION,
    (DURATION, "/", NUMBER): DURATION,
    (DURATION, "/", DURATION): NUMBER,
}


def apply_arithmetic(symbol: str, left: Value, right: Value) -> Value:
    """Apply +, -, *, / or % to numbers, dates or durations. Division by zero gives null."""
    label = f"{left.label} {symbol} {right.label}"[:MAX_LABEL_LENGTH]
    if NULL in (left.data_type, right.data_type):
        return values.make_constant(None, label)
    if left.data_type in (DATE, DURATION) and right.data_type == TEXT:
        right = values.convert_value(right, DURATION)
    if not {left.data_type, right.data_type} & {DATE, DURATION}:
        left, right = values.convert_value(left, NUMBER), values.convert_value(right, NUMBER)
    if (data_type := _RESULT_TYPES.get((left.data_type, symbol, right.data_type))) is None:
        raise InputError(
            f"In the condition, {label} has {left.data_type} and {right.data_type}. Write time as in x.time + '7d'."
        )
    if left.is_integer and right.is_integer:
        return _apply_integer_arithmetic(symbol, label, left, right)
    if symbol == "%":
        return _compute_remainder(label, left, right, pl.Float64)
    result = values.apply_operator(symbol, data_type, label, left, right, dtype=pl.Float64)
    if data_type != DATE:
        return result
    date = left if left.data_type == DATE else right
    return replace(result, is_local=date.is_local, date_column_name=date.date_column_name)


def convert_to_float(value: Value) -> Value:
    number = values.convert_value(value, NUMBER)
    return replace(number, column=None if number.column is None else number.column.cast(pl.Float64), is_decimal=True)


def _apply_integer_arithmetic(symbol: str, label: str, left: Value, right: Value) -> Value:
    """Return the integer result of `symbol`, or the float64 result if a cell of it overflows int64."""
    if len(left.elements | right.elements) > 1 and any(map(values.has_inexact_integers, (left, right))):
        raise InputError(
            f"In the condition, {label} has integers above 2^53 from several nodes or edges, so it cannot be exact. "
            "Compare the integers directly, or accept rounding with toFloat()."
        )
    if symbol == "%":
        return _compute_remainder(label, left, right, pl.Int64)
    if symbol == "/":
        multiple = values.apply_operator("-", NUMBER, label, left, _compute_remainder(label, left, right, pl.Int64))
        return values.apply_operator("exact /", NUMBER, label, multiple, right)
    result = values.apply_operator(symbol, NUMBER, label, left, right, dtype=pl.Float64)
    if result.column is None or (result.column.abs() >= _MAX_INT64).any():
        return result
    return values.apply_operator(symbol, NUMBER, label, left, right, dtype=pl.Int64)


def _compute_remainder(label: str, dividend: Value, divisor: Value, dtype: type[pl.DataType]) -> Value:
    """Return (|dividend| mod |divisor|) * sign(dividend). Columns are computed in `dtype`."""
    if len(dividend.program) + len(divisor.program) > _MAX_REMAINDER_INSTRUCTIONS:
        raise InputError("In the condition, / and % are nested too deeply. Simplify it.")

    def apply_symbol(symbol: str, *operands: Value) -> Value:
        return values.apply_operator(symbol, NUMBER, label, *operands, dtype=dtype)

    zero, one, two = (values.make_constant(number, str(number)) for number in range(3))
    is_negative = values.convert_value(values.apply_operator("<", values.BOOLEAN, label, dividend, zero), NUMBER)
    sign = apply_symbol("-", one, apply_symbol("*", two, is_negative))
    magnitude = apply_symbol("floored %", apply_symbol("abs", dividend), apply_symbol("abs", divisor))
    return apply_symbol("*", magnitude, sign)
