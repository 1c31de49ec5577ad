"""Reads the W3C Extended Log File Format, as written by IIS, Windows Firewall, Exchange and CloudFront.

Fields are separated by white space, ``-`` is a missing value, and times are UTC. Exchange separates them by commas.
"""

import re
from collections.abc import Iterable

from oddgraph.io.base import ParseContext, Table
from oddgraph.io.formats.declarations import declare_categories
from oddgraph.io.formats.logs import LogSchema, parse_log
from oddgraph.io.formats.records import CsvDialect

SIGNATURE = re.compile(rb"\s*(?:#.*\n\n*)*?#Fields:")
_STATUS_FIELD = re.compile(r"sc-(?:sub|win32-)?status")


def parse_w3c_log(blocks: Iterable[bytes], source_name: str, context: ParseContext) -> Table:
    """Parse the blocks of `read_text_blocks`."""
    table, applied_directives = parse_log(blocks, source_name, _make_schema)
    declare_categories(table, filter(_STATUS_FIELD.fullmatch, list(table.columns)))
    is_local = "local" in applied_directives[0].get("time", "").lower()  # Windows Firewall's "#Time Format: Local"
    if context.options.timezone is not None and not is_local and {"date", "time"} <= table.columns.keys():
        table.columns["time"] = table.columns["time"].str.replace(r"^[0-9:.]+$", "${0}Z")
    return table


def _make_schema(directives: dict[str, str], first_row: bytes) -> LogSchema:
    fields = directives["fields"].strip()
    if "," in fields:
        return LogSchema(fields.split(","), CsvDialect(","), [])
    names = fields.split()
    # IIS replaces each space in a value by "+", and writes a client's quotes as they are.
    has_quoting = "Internet Information" not in directives.get("software", "")
    separator = "\t" if first_row.count(b"\t") == len(names) - 1 else " "
    return LogSchema(names, CsvDialect(separator, has_quoting), [])
