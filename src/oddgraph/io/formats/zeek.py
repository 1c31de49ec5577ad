"""Reads Zeek's ASCII logs, whose directives declare the separator, the fields, their types and the null spellings."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from oddgraph._core import InputError, quote_value
from oddgraph.io.base import ParseContext, Table
from oddgraph.io.formats.declarations import declare_categories, declare_text
from oddgraph.io.formats.logs import LogSchema, parse_log
from oddgraph.io.formats.records import CsvDialect

SIGNATURE = re.compile(rb"\s*(?:#.*\n\n*)*?#(?:separator |fields\t)")
_NUMERIC_TYPES = ("count", "int", "double", "interval", "time")
_COMMON_LOG_NAMES = ("dns", "http", "ssl", "ssh", "files", "weird", "notice", "dhcp", "stats", "conn-summary")
_DEFAULT_NULL_SPELLINGS = {"unset_field": "-", "empty_field": "(empty)"}


def parse_zeek_log(blocks: Iterable[bytes], source_name: str, context: ParseContext) -> Table:
    """Parse the blocks of `read_text_blocks`. Zeek escapes a separator inside a value, so there is no quoting."""

    def make_schema(directives: dict[str, str], first_row: bytes) -> LogSchema:
        separator = _get_separator(directives)
        if len(separator.encode()) != 1:
            raise InputError(
                f"{source_name} declares the separator {quote_value(separator)}. Write it with one ASCII character."
            )
        null_spellings = [directives.get(name, default) for name, default in _DEFAULT_NULL_SPELLINGS.items()]
        return LogSchema(directives["fields"].split(separator), CsvDialect(separator, False), null_spellings)

    table, applied_directives = parse_log(blocks, source_name, make_schema)
    types: dict[str, str] = {}
    for directives in applied_directives:
        names, type_names = (directives.get(key, "").split(_get_separator(directives)) for key in ("fields", "types"))
        if len(names) == len(type_names):
            types |= {
                name: type_name for name, type_name in zip(names, type_names, strict=True) if name in table.columns
            }
    for name, type_name in types.items():
        if type_name == "bool" and table.columns[name].is_in(["T", "F"]).all():
            table.columns[name] = table.columns[name] == "T"
    declare_categories(table, [name for name, type_name in types.items() if type_name == "port"])
    declare_text(table, [name for name, type_name in types.items() if type_name not in (*_NUMERIC_TYPES, "addr")])
    return table


def find_protocol_logs(paths: Sequence[Path]) -> set[Path]:
    """Return the logs beside Zeek's ``conn`` logs. They describe the same connections again, or no connections."""
    stems = {path: re.split(r"\.|_[0-9]", path.name)[0] for path in paths if ".log" in path.name}
    is_zeek_directory = "conn" in stems.values() and any(stem in _COMMON_LOG_NAMES for stem in stems.values())
    return {path for path, stem in stems.items() if stem != "conn"} if is_zeek_directory else set()


def _get_separator(directives: dict[str, str]) -> str:
    escaped = directives.get("separator", "\t").strip(" ")
    return re.sub(r"\\x([0-9a-fA-F]{2})", lambda match: chr(int(match[1], 16)), escaped)
