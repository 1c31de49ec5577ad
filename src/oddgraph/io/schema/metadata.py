"""Recognises the columns that describe the recording or the drawing of a graph, and so are not evidence.

They would otherwise rank a node by when it appears in the file, or by where a layout algorithm put it.
"""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from oddgraph.graph import find_column
from oddgraph.io.base import Table
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import dtypes, times

_SAMPLE_ROWS = 1000
_MAX_PORT = 65_535
_BLOCK_NUMBER = re.compile("block(?:no|nr|num|number|height|index)?")
_SEQUENCE_NUMBER = re.compile("nonce|(?:transaction|txn?|log)index")
_HASH = re.compile("(?:transaction|txn?|block|parent)?hash")
_COLOUR_KEYS = ({"r", "g", "b"}, {"color"}, {"colour"})
_LAYOUT_KEYS = ("x", "y", "z", "size", "r", "g", "b", "color", "colour")


def find_port_column(table: Table, candidates: Sequence[str]) -> str | None:
    """Return the destination port. Of several, such as one for TCP and one for UDP, the fullest is chosen."""
    if _is_w3c_table(table):  # The "s" of s-port is the server.
        names = [name for name in candidates if name == "s-port"]
    else:
        names = aliases.find_role_columns("port", candidates)
    names = [name for name in names if _has_port_numbers(table.columns[name])]
    if len(names) > 1:
        return max(names, key=lambda name: dtypes.cast_to_text(table.columns[name]).count())
    return names[0] if names else None


def _is_w3c_table(table: Table) -> bool:
    return "c-ip" in table.columns and "s-port" in table.columns


def _has_port_numbers(column: pl.Series) -> bool:
    """Return whether `column` holds port numbers, and not the harbours of a table of shipments."""
    cells = dtypes.cast_to_text(column.gather_every(len(column) // _SAMPLE_ROWS + 1)).drop_nulls()
    return bool(2 * cells.cast(pl.Float64, strict=False).is_between(0, _MAX_PORT).sum() >= max(len(cells), 1))


def is_block_number_name(name: str) -> bool:
    return bool(_BLOCK_NUMBER.fullmatch(aliases.make_key(name)))


def find_metadata_columns(table: Table, names: Sequence[str], roles: Mapping[str, str]) -> dict[str, str]:
    """Map each of `names` that is not evidence to what it holds. `roles` has the column of each assigned role."""
    keys = {name: aliases.make_key(name) for name in names}
    has_hash = any(_HASH.fullmatch(aliases.make_key(name)) for name in table.columns)
    has_layout = {"x", "y"} <= set(keys.values()) and (
        any(colour_keys <= set(keys.values()) for colour_keys in _COLOUR_KEYS)
        or roles.get("name", "").lower() == "label"
    )
    reasons = {}
    for name, key in keys.items():
        column = table.columns[name]
        if has_layout and key in _LAYOUT_KEYS:
            reasons[name] = "layout"
        elif is_block_number_name(name) and (has_hash or key != "block"):
            reasons[name] = "block number"
        elif _SEQUENCE_NUMBER.fullmatch(key):
            reasons[name] = "sequence number"
        elif _HASH.fullmatch(key) and key != "hash":
            reasons[name] = "hash"
        elif aliases.is_source_port_name(name) and _has_port_numbers(column):
            reasons[name] = "source port"
        elif "time" in roles and table.has_header and times.is_time_copy(column, table.columns[roles["time"]]):
            reasons[name] = "second time"
    return reasons


def find_display_label_column(table: Table, names: Sequence[str]) -> str | None:
    """Return the column ``Label`` of `names` if it holds display names, as in Gephi: text that is mostly distinct."""
    if (name := find_column("label", names)) is None:
        return None
    cells = dtypes.cast_to_text(table.columns[name]).drop_nulls()
    is_distinct = cells.n_unique() > max(2, 0.8 * len(cells))
    is_id_copy = any(
        key != name and dtypes.cast_to_text(column).equals(cells) for key, column in list(table.columns.items())[:1]
    )
    return name if is_distinct and (is_id_copy or not dtypes.has_only_numbers(cells)) else None
