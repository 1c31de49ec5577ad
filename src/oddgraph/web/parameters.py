"""Reads query parameters: nodes, numbers, and the page of a long list."""

from typing import NamedTuple
from urllib.parse import urlencode

from flask import abort, request

from oddgraph._core import InputError, quote_value
from oddgraph.web.rendering import get_workspace

_PAGE_SIZE = 50


class Page(NamedTuple):
    parameter: str  # the name of the query parameter
    number: int  # from 1
    page_count: int
    item_count: int  # of all pages
    rows: slice

    def get_url(self, number: int) -> str:
        """Return the query string of the current request, with this list at page `number`."""
        return "?" + urlencode({**request.args.to_dict(flat=False), self.parameter: number}, doseq=True)


def select_page(parameter: str, item_count: int, page_size: int = _PAGE_SIZE) -> Page:
    """Return the page that the query `parameter` requests, or the nearest one that exists."""
    page_count = max(-(-item_count // page_size), 1)
    number = min(max(request.args.get(parameter, 1, int), 1), page_count)
    rows = slice((number - 1) * page_size, min(number * page_size, item_count))
    return Page(parameter, number, page_count, item_count, rows)


def find_node(node_id: str) -> int:
    """Return the node index of `node_id`, or answer 404."""
    node = get_workspace().index.find_node(node_id)
    return abort(404, f"The input has no node {quote_value(node_id)}.") if node is None else node


def parse_number(name: str, text: str, number_type: type[float] | type[int] = float) -> float:
    try:
        return number_type(text)
    except ValueError:
        noun = "a whole number" if number_type is int else "a number"
        raise InputError(f"The parameter {name} must be {noun}, not {quote_value(text)}.") from None
