"""Evaluates an `Expression` on a graph: resolves its columns, checks its types and computes its `Value`."""

import re
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_option, make_unknown_name_error
from oddgraph._core.identifiers import MONEY_NAME, normalise_name
from oddgraph.graph import Graph, find_column
from oddgraph.query.clauses import NULL_UNLESS
from oddgraph.query.cypher import values
from oddgraph.query.cypher.arithmetic import apply_arithmetic, convert_to_float
from oddgraph.query.cypher.expression import Expression, QueryElement
from oddgraph.query.cypher.values import BOOLEAN, DATE, DURATION, MAX_LABEL_LENGTH, NUMBER, TEXT, Value
from oddgraph.query.cypher.wall_clock import WallClock

_DATE_FIELD_FORMATS = {"year": "%Y", "month": "%m", "day": "%d", "dayOfWeek": "%u", "hour": "%H", "minute": "%M"}
# NetworkX's generators and layouts set these attributes, and the reader so names the columns of a file with no header.
_GENERATED_ATTRIBUTE_NAME = re.compile(r"bipartite|subset|pos|column_[0-9]+")
_MAX_NOTE_COUNT = 5  # no note on an absent string is added after this many notes
_SUGGESTION_SAMPLE_ROWS = 5000  # searched for the string that is closest to a misspelt one


class Evaluator:
    """Evaluates conditions on one graph, and collects `notes` on how they were interpreted."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.notes: dict[str, None] = {}  # an ordered set
        self.clock = WallClock(graph, self.notes)

    def evaluate_predicate(self, condition: Expression) -> Value:
        return values.convert_value(self._evaluate_expression(condition), BOOLEAN)

    def get_mask(self, predicate: Value, element_type: str) -> np.ndarray:
        """Return a bool for each node or edge: whether `predicate`, which is no program, is true and not null."""
        assert predicate.column is not None
        length = self.graph.n_nodes if element_type == "node" else self.graph.n_edges
        return np.full(length, predicate.column.fill_null(False).to_numpy())

    def _evaluate_expression(self, expression: Expression) -> Value:
        operation = expression.operation
        if operation == "literal":
            return values.make_constant(expression.value, expression.source_text)
        if expression.element is not None:
            return self._evaluate_element_access(expression, expression.element)
        if operation == "field":
            return self._evaluate_field(expression)
        operands = [self._evaluate_expression(operand) for operand in expression.operands]
        self._reject_quoted_column_name(expression)
        if operation in ("=", "<>", "in"):
            self._note_absent_string(*operands)
        match operation:
            case "and" | "or":
                return values.apply_connective(operation, operands)
            case "+" | "-" | "*" | "/" | "%":
                return self._apply_arithmetic(operation, *operands)
            case "=" | "<>" | "<" | "<=" | ">" | ">=":
                return self._compare_values(operation, *operands)
            case "starts with" | "ends with" | "contains":
                return values.apply_text_test(operation, *operands)
            case "=~":
                return _match_regex(*operands)
            case "in":
                return self._test_membership(*operands)
            case "date":
                return self.clock.truncate_to_day(values.convert_value(operands[0], DATE))
        return _apply_function(operation, operands[0])

    def _apply_arithmetic(self, symbol: str, left: Value, right: Value) -> Value:
        if left.data_type == right.data_type == DATE:
            left, right = self.clock.align_for_difference(left, right)
        result = apply_arithmetic(symbol, left, right)
        if symbol == "/" and result.is_integer and len(self.notes) < _MAX_NOTE_COUNT:
            self.notes.setdefault(
                f"In the condition, {result.label} divides integers, so it is truncated, as in Cypher. "
                "For the fraction, put the dividend in toFloat()."
            )
        return result

    def _reject_quoted_column_name(self, expression: Expression) -> None:
        """SQL quotes column names. In Cypher that is a string literal, so the test would be constant."""
        is_test = len(expression.operands) > 1 or expression.operation == "is_null"
        if is_test and all(operand.operation == "literal" for operand in expression.operands):
            name, source_text = expression.operands[0].value, expression.operands[0].source_text
            if isinstance(name, str) and (self._has_column("edge", name) or self._has_column("node", name)):
                raise InputError(
                    f"In the condition, {source_text} is text. Put a column's name in back quotes: `{name}`."
                )

    def _note_absent_string(self, value: Value, *items: Value) -> None:
        """Note the first string constant of `items` that no cell of `value` equals: a typo would give no matches."""
        if value.data_type != TEXT or value.column is None or not value.elements or len(self.notes) >= _MAX_NOTE_COUNT:
            return
        strings = [
            item.column[0] for item in items if item.data_type == TEXT and not item.elements and item.column is not None
        ]
        present = set(value.column.filter(value.column.is_in(strings)).unique())
        if absent := [string for string in strings if string is not None and string not in present]:
            sample = value.column.drop_nulls().head(_SUGGESTION_SAMPLE_ROWS).unique().sort()
            by_lowercase = {string.lower(): string for string in sample}
            closest = get_close_matches(absent[0].lower(), by_lowercase, n=1, cutoff=0.8)
            hint = f" Did you mean {by_lowercase[closest[0]]!r}?" if closest else ""
            self.notes.setdefault(f"In the condition, {value.label} is never {absent[0]!r}.{hint}")

    def _evaluate_element_access(self, expression: Expression, element: QueryElement) -> Value:
        label = expression.source_text
        match expression.operation:
            case "column":
                return self._read_column(element, expression.value, label)
            case "id":
                ids = self.graph.ids if element.element_type == "node" else pl.Series(np.arange(self.graph.n_edges))
                return values.make_column_value(ids, label, element)
            case "type":
                return values.make_column_value(self._get_types(element.element_type), f"type({label})", element)
            case "has_type":
                return self._test_type(element, expression.value)
        return self._test_attribute(element, *expression.value)

    def _test_attribute(self, element: QueryElement, name: str, literal: str | bool) -> Value:
        """Return whether `element` has the value `literal` in the column that the shape's attribute `name` names."""
        element_type, label = element.element_type, f"the {element.element_type} attribute {name!r}"
        if name in ("type", self._get_type_column_name(element_type)):
            return self._test_type(element, (str(literal),))
        if (column := self._find_attribute_column(element_type, name)) is None:
            if not _GENERATED_ATTRIBUTE_NAME.fullmatch(name):
                raise InputError(
                    f"The shape has {label}, and the graph has no such column, or it is ignored or for metrics only. "
                    "Remove the attribute from the shape, or rename it to the column that it must match."
                )
            self.notes.setdefault(f"The shape has {label}, which was not matched: the graph has no such column.")
            return values.make_constant(True, name)
        value, expected = values.make_column_value(column, label, element), values.make_constant(literal, repr(literal))
        self._note_absent_string(value, expected)
        return self._compare_values("=", value, expected)

    def _find_attribute_column(self, element_type: str, name: str) -> pl.Series | None:
        """Return the column `name`, even if it is withheld. For "label", the default is the column of types."""
        graph = self.graph
        excluded = graph.excluded_node_columns if element_type == "node" else graph.excluded_edge_columns
        if (column := self._find_column(element_type, name)) is not None:
            return column
        if (excluded_name := find_column(name, excluded.output_only.columns)) is not None:
            return excluded.output_only[excluded_name] if excluded_name in excluded.suspected_labels else None
        return self._find_column(element_type, "type") if name.lower() == "label" else None

    def _read_column(self, element: QueryElement, name: str, label: str) -> Value:
        """Return a column's value. Money is a decimal quantity, even in a column that has only whole numbers."""
        if (column := self._find_column(element.element_type, name)) is None:
            raise self._make_column_error(element.element_type, name)
        value = values.make_column_value(column, label, element)
        if element.element_type == "edge" and column.name == self.graph.roles.amount:
            return replace(value, amount_edges=value.elements, is_decimal=True)
        return replace(value, is_decimal=bool(MONEY_NAME.search(normalise_name(column.name))))

    def _make_column_error(self, element_type: str, name: str) -> InputError:
        """Return the error for a column `name` that `_find_column` does not resolve."""
        if element_type == "node":
            choices, excluded = ["id", *self.graph.node_table.columns], self.graph.excluded_node_columns
        else:
            choices = [self.graph.roles.source, self.graph.roles.target, *self.graph.edge_table.columns]
            excluded = self.graph.excluded_edge_columns
        if find_column(name, excluded.suspected_labels):
            return InputError(f"The column {name!r} is withheld. To test it, name it with {format_option('include')}.")
        if find_column(name, excluded.output_only.columns):
            return InputError(f"The column {name!r} is a label, part of an ID or ignored, so it cannot be tested.")
        other_type, option = ("edge", "where") if element_type == "node" else ("node", "node_where")
        hint = (
            f"It is a column of the {other_type}s: test it on one of those, or with {format_option(option)}."
            if self._has_column(other_type, name)
            else f"Put text in quotes, as in '{name}'."
        )
        return InputError(f"{make_unknown_name_error(f'{element_type} column', name, choices)} {hint}")

    def _has_column(self, element_type: str, name: str) -> bool:
        return self._find_column(element_type, name) is not None

    def _find_column(self, element_type: str, name: str) -> pl.Series | None:
        """Return the column with exactly this `name`, or else with it in another letter case, or else as its role."""
        graph, roles = self.graph, self.graph.roles
        table = graph.node_table if element_type == "node" else graph.edge_table
        if (column_name := find_column(name, table.columns)) is not None:
            return table[column_name]
        name = name.lower()
        if element_type == "node":
            if name in ("id", _get_id_column_name(graph).lower()):
                return graph.ids
            by_role = {"type": roles.node_type, "name": roles.name}
        else:
            for role, header, nodes in (("source", roles.source, graph.source), ("target", roles.target, graph.target)):
                if name in (role, header.lower()):
                    return graph.ids.gather(nodes).alias(header)
            by_role = {"type": roles.edge_type, "time": roles.time, "amount": roles.amount, "currency": roles.currency}
        column_name = by_role.get(name)
        return table[column_name] if column_name in table.columns else None

    def _get_type_column_name(self, element_type: str) -> str | None:
        return self.graph.roles.node_type if element_type == "node" else self.graph.roles.edge_type

    def _get_types(self, element_type: str) -> pl.Series:
        if (column := self._find_column(element_type, self._get_type_column_name(element_type) or "type")) is None:
            raise InputError(
                f"The shape names a type, but the {element_type}s have none. "
                f"Name the column that holds it with {format_option(f'{element_type}_type')}."
            )
        return column.cast(pl.String)

    def _test_type(self, element: QueryElement, type_names: tuple[str, ...]) -> Value:
        """Return whether `element` has one of `type_names`. An absent type is an error, since it is probably a typo."""
        types = self._get_types(element.element_type)
        if absent := [name for name in type_names if not (types == name).any()]:
            choices = types.drop_nulls().unique().sort().head(1000)
            raise make_unknown_name_error(f"{element.element_type} type", absent[0], choices)
        return Value(BOOLEAN, type_names[0], types.is_in(list(type_names)), frozenset([element]))

    def _compare_values(self, symbol: str, left: Value, right: Value) -> Value:
        """Return the comparison, which is null if it involves the amounts of edges in different currencies."""
        if DATE in (left.data_type, right.data_type):
            left, right = self.clock.align_dates(left, right)
        result = values.apply_comparison(symbol, left, right)
        amount_edges, rates = sorted(left.amount_edges | right.amount_edges), format_option("rates")
        if not amount_edges or self.graph.currencies is None:
            return result
        if len(amount_edges) == 1:
            self.notes.setdefault(f"Conditions read each amount in its own currency. To convert first, use {rates}.")
            return result
        self.notes.setdefault(f"Conditions compare amounts only within one currency. To convert them, use {rates}.")
        first, *others = (
            values.make_column_value(pl.Series(self.graph.currencies), "currency", edge) for edge in amount_edges
        )
        guard = values.apply_connective("and", [values.apply_comparison("=", first, other) for other in others])
        return replace(result, program=(*result.instructions, *guard.instructions, values.Instruction(NULL_UNLESS)))

    def _test_membership(self, value: Value, *items: Value) -> Value:
        """Return `value` IN `items`: one hash lookup if the items are constants of one type, or else a disjunction."""
        if not items:
            return values.make_constant(False, "IN []")
        is_uniform = all(not item.elements and item.data_type == items[0].data_type != values.NULL for item in items)
        if (
            value.column is None
            or value.amount_edges
            or DATE in (value.data_type, items[0].data_type)
            or not is_uniform
        ):
            return values.apply_connective("or", [self._compare_values("=", value, item) for item in items])
        pairs = [values.coerce_operands(value, item, is_equality=True) for item in items]
        cells = values.concatenate_columns([pairs[0][0], *(item for _, item in pairs)])
        return Value(BOOLEAN, value.label, cells[: -len(items)].is_in(cells[-len(items) :].implode()), value.elements)

    def _evaluate_field(self, expression: Expression) -> Value:
        """Evaluate a dotted name: a column such as Zeek's ``id.resp_p``, or a date field such as ``time.hour``."""
        element, dotted_name = _join_dotted_name(expression)
        element_type, operand, field = element.element_type, expression.operands[0], expression.value
        if self._has_column(element_type, dotted_name):
            return self._read_column(element, dotted_name, expression.source_text)
        if (
            operand.element
            and not self._has_column(element_type, operand.value)
            and self._has_column(element_type, field)
        ):
            raise InputError(f"There is no column {operand.value!r}. In {expression.source_text}, write {field} alone.")
        date = self.clock.convert_to_local(values.convert_value(self._evaluate_expression(operand), DATE))
        formats = {name.lower(): date_format for name, date_format in _DATE_FIELD_FORMATS.items()}
        if (date_format := formats.get(field.lower())) is None:
            raise make_unknown_name_error("part of a date", field, _DATE_FIELD_FORMATS)
        return date.map_column(
            NUMBER, lambda column: column.cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime(date_format).cast(pl.Int64)
        )


def _join_dotted_name(expression: Expression) -> tuple[QueryElement, str]:
    """Return the element of a "column" or "field" expression, and its column name and fields joined by dots."""
    if expression.element is not None:
        return expression.element, expression.value
    element, name = _join_dotted_name(expression.operands[0])
    return element, f"{name}.{expression.value}"


def _get_id_column_name(graph: Graph) -> str:
    """Return the header of the node table's ID column: its only column that `graph` stores in no table."""
    stored = {*graph.node_table.columns, *graph.excluded_node_columns.output_only.columns, graph.roles.period}
    candidates = [name for name in graph.excluded_node_columns.column_order if name not in stored]
    return candidates[0] if len(candidates) == 1 else graph.ids.name


def _apply_function(function: str, value: Value) -> Value:
    """Apply a unary operator, or a function whose name is in lower case."""
    label = f"{function} of {value.label}"[:MAX_LABEL_LENGTH]
    match function:
        case "not":
            return values.apply_not(value)
        case "is_null":
            return values.apply_operator(function, BOOLEAN, value.label, value)
        case "negative" | "abs":
            value = value if value.data_type == DURATION else values.convert_value(value, NUMBER)
            return values.apply_operator(function, value.data_type, label, value)
        case "tofloat":
            return replace(convert_to_float(value), label=label)
        case "datetime" | "duration":
            return replace(
                values.convert_value(value, DATE if function == "datetime" else DURATION), is_date_only=False
            )
        case "tolower":
            return values.convert_to_text(value).map_column(TEXT, lambda column: column.str.to_lowercase())
        case "toupper":
            return values.convert_to_text(value).map_column(TEXT, lambda column: column.str.to_uppercase())
    size = values.convert_to_text(value).map_column(NUMBER, lambda column: column.str.len_chars().cast(pl.Int64))
    return replace(size, label=label, is_decimal=False)


def _match_regex(text: Value, regex: Value) -> Value:
    """Return whether the constant `regex` matches all of `text`."""
    if regex.elements or regex.data_type != TEXT or regex.column is None:
        raise InputError(f"=~ needs a regular expression in quotes, not {regex.label}.")
    pattern = regex.column[0]
    try:
        pl.Series([""]).str.contains(pattern)  # validates the pattern without the enclosing group
        return values.convert_to_text(text).map_column(BOOLEAN, lambda column: column.str.contains(f"^(?:{pattern})$"))
    except pl.exceptions.ComputeError as error:
        raise InputError(f"{regex.label} is not a regular expression: {str(error).splitlines()[0]}") from None
