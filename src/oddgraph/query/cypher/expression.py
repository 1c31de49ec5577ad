"""The abstract syntax tree of a condition. It is independent of any graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from oddgraph._core import InputError

_MAX_DEPTH = 100  # keeps the recursive evaluation within Python's recursion limit
_MAX_TERM_COUNT = 200_000  # `a < b < c` and IN repeat an operand, so nesting can grow a program exponentially


class QueryElement(NamedTuple):
    """The query node or query edge that a variable refers to."""

    element_type: str  # "node" or "edge"
    query_index: int  # into `Shape.roles` or `Shape.edges`


@dataclass(frozen=True)
class Expression:
    """An `operation` on `operands`. These operations use `value` or `element`:

    - ``literal``: `value` is a number, a string, a Boolean or None. `source_text` keeps a number's digits.
    - ``name``: `value` holds the tokens of a dotted name that the parser has not resolved yet.
    - ``column``: `value` names a column of `element`. ``id`` and ``type`` have only `element`.
    - ``has_type``: `value` holds the types, any of which `element` may have.
    - ``attribute``: `value` is the name and value of an attribute of `element` in a NetworkX graph or a file.
    - ``field``: `value` is the name after a dot, such as "hour" for the hour of its operand.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    value: Any = None
    element: QueryElement | None = None
    source_text: str = ""

    def __post_init__(self) -> None:
        if self.depth > _MAX_DEPTH or self.term_count > _MAX_TERM_COUNT:
            raise InputError(f"The condition is nested too deeply (the limit is {_MAX_DEPTH} levels). Simplify it.")

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @cached_property
    def term_count(self) -> int:
        """The size of the tree, with the left operand of IN counted once for each list item."""
        repeated = self.operands[:1] * len(self.operands[2:]) if self.operation == "in" else ()
        return 1 + sum(operand.term_count for operand in self.operands + repeated)

    def split_conjuncts(self) -> list["Expression"]:
        """Return the operands of the top-level ANDs. Each can be evaluated as soon as its own variables are bound."""
        if self.operation != "and":
            return [self]
        return [conjunct for operand in self.operands for conjunct in operand.split_conjuncts()]
