"""Numbers distinct IDs by first occurrence.

A position is an index into the sequence: the IDs of the node table, source 0, target 0, source 1, target 1, ...
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from oddgraph._core import InputError
from oddgraph._core.resources import map_blocks, require_memory
from oddgraph.io.base import MAX_ROWS, MEMORY_HINT, evaluate_in_parallel

Encoding = tuple[pl.Series, list[np.ndarray]]  # distinct values, and for each column the index of each of its values

_BYTES_PER_ID = 28  # peak, for each occurrence of an ID
_BLOCK_ROWS = 1 << 19
_CACHED_ROWS = 1 << 16


def factorise_ids(source: pl.Series, target: pl.Series, *listed: pl.Series) -> Encoding:
    """Number the distinct IDs by first occurrence: in the node table, then in each edge's source and target.

    Args:
        source, target: The endpoint IDs, of equal length.
        listed: The IDs of the node table, if there is one. All columns have one dtype, and no nulls.

    Returns:
        The distinct IDs in node order, and for each argument the int32 node index of each of its values.
    """
    columns, listed_count = [source, target, *listed], sum(map(len, listed))
    total_count = listed_count + 2 * len(source)
    require_memory(total_count * _BYTES_PER_ID, "Numbering the nodes", MEMORY_HINT)
    positions = [slice(listed_count, None, 2), slice(listed_count + 1, None, 2), slice(listed_count)][: len(columns)]
    if encoding := _encode_small_integers(columns):
        ids, indices = _order_by_first_position(encoding, positions)
    else:
        ids, indices = _encode_by_hash(columns, positions)
    if len(ids) > MAX_ROWS:
        raise InputError(f"The graph has more than {MAX_ROWS:,} nodes. Split it.")
    ids = ids.cast(source.dtype).alias("node")
    # Appending "" copies the strings. Views into the source columns would keep the text of every row in memory.
    return ids + "" if ids.dtype == pl.String else ids, indices


def _order_by_first_position(encoding: Encoding, positions: Sequence[slice]) -> Encoding:
    """Renumber `encoding` by first occurrence, and remove the values that do not occur."""
    values, codes_by_column = encoding
    total_count = sum(map(len, codes_by_column))
    first_positions = np.full(len(values), total_count, np.uint32)
    for codes, column_positions in zip(codes_by_column, positions, strict=True):
        np.minimum.at(first_positions, codes, np.arange(*column_positions.indices(total_count), dtype=np.uint32))
    node_codes = np.argsort(first_positions)[: np.count_nonzero(first_positions < total_count)]
    indices_by_code = np.empty(len(values), np.int32)
    indices_by_code[node_codes] = np.arange(len(node_codes))
    return values.gather(node_codes), [indices_by_code[codes] for codes in codes_by_column]


def _encode_small_integers(columns: Sequence[pl.Series]) -> Encoding | None:
    """Return the range 0..max and `columns` as indices into it, or None unless all are small, canonical integers."""
    column = pl.concat(columns)
    if column.head(100).cast(pl.UInt32, strict=False).has_nulls():
        return None
    integers = evaluate_in_parallel(column, pl.first().cast(pl.UInt32, strict=False))
    codes = integers.fill_null(0).to_numpy()
    maximum = int(codes.max(initial=0))
    if integers.has_nulls() or maximum > len(column):
        return None
    # Any other spelling of an integer, such as 007 or +7, is longer than its digits.
    digit_count = len(codes) + sum(np.count_nonzero(codes >= 10**power) for power in range(1, len(str(maximum))))
    if column.dtype == pl.String and column.str.len_bytes().sum() != digit_count:
        return None
    return pl.int_range(maximum + 1, eager=True), np.split(codes, np.cumsum([len(part) for part in columns[:-1]]))


def _encode_by_hash(columns: Sequence[pl.Series], positions: Sequence[slice]) -> Encoding:
    """Return the encoding of `columns` in order of first occurrence, by grouping their hashes."""
    first_positions, codes = _group_hashes(columns, positions)
    # The rows of the concatenation of `columns` that have those positions.
    edge_count, edge_positions = len(columns[0]), first_positions - positions[0].start
    edge_rows = (edge_positions >> 1) + (edge_positions & 1) * edge_count
    values = pl.concat(columns).gather(np.where(edge_positions < 0, first_positions + 2 * edge_count, edge_rows))
    codes_by_column = [codes[column_positions].copy() for column_positions in positions]
    masks = [_find_collisions(values, *pair) for pair in zip(columns, codes_by_column, strict=True)]
    if not any(mask.any() for mask in masks):
        return values, [column_codes.view(np.int32) for column_codes in codes_by_column]
    collisions = [column.filter(mask) for column, mask in zip(columns, masks, strict=True)]
    new_values = pl.concat(collisions).unique().sort()
    for column_codes, mask, cells in zip(codes_by_column, masks, collisions, strict=True):
        column_codes[mask.to_numpy()] = len(values) + new_values.search_sorted(cells).to_numpy()
    return _order_by_first_position((pl.concat([values, new_values]), codes_by_column), positions)


def _group_hashes(columns: Sequence[pl.Series], positions: Sequence[slice]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first position of each distinct hash in ascending order, and each position's uint32 index into them.

    Sorting 64-bit keys, with the hash in the high bits and the position in the low bits, groups equal values. For
    millions of IDs this takes a third of the time of a Categorical cast, whose hash table misses the CPU cache.
    """
    total_count = sum(map(len, columns))
    position_mask = np.uint64((1 << total_count.bit_length()) - 1)
    keys = np.arange(total_count, dtype=np.uint64)
    for column, column_positions in zip(columns, positions, strict=True):
        for block in _split_into_blocks(len(column)):
            keys[column_positions][block] |= column[block].hash().to_numpy() & ~position_mask
    keys.sort()
    is_group_start = np.ones(total_count, bool)
    for block in _split_into_blocks(total_count - 1):
        is_group_start[1:][block] = keys[1:][block] ^ keys[:-1][block] > position_mask
    group_starts = np.flatnonzero(is_group_start)
    sorted_positions = np.bitwise_and(keys, position_mask, out=keys).view(np.int64)
    first_positions = sorted_positions[group_starts]
    order, group_codes = np.argsort(first_positions), np.empty(len(group_starts), np.uint32)
    group_codes[order] = np.arange(len(order), dtype=np.uint32)
    codes = np.empty(total_count, np.uint32)
    codes[sorted_positions] = np.repeat(group_codes, np.diff(group_starts, append=total_count))
    return first_positions[order], codes


def _split_into_blocks(count: int) -> list[slice]:
    """Return slices of ``range(count)`` whose temporary arrays fit in the CPU cache, and reuse the same memory."""
    return [slice(start, start + _CACHED_ROWS) for start in range(0, count, _CACHED_ROWS)]


def _find_collisions(values: pl.Series, column: pl.Series, codes: np.ndarray) -> pl.Series:
    """Return whether each value of `column` differs from the first value with its hash, ``values[codes]``."""
    indices = pl.Series(codes)
    return pl.concat(
        map_blocks(
            lambda start, stop: values.gather(indices[start:stop]) != column[start:stop], len(codes), _BLOCK_ROWS
        )
    )
