"""Finds the columns of each role: those that the user's options name, or else those with an alias of the role.

The parameter `candidates` is always the names of the columns that are eligible for a role by inference.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, format_option, make_unknown_name_error, quote_value
from oddgraph.graph import find_column
from oddgraph.io.base import Table
from oddgraph.io.formats.neo4j import is_node_id_heading
from oddgraph.io.parsing import aliases, timezones
from oddgraph.io.schema.dtypes import cast_to_text, find_varying_role_columns, is_datetime_column
from oddgraph.options.reading import ColumnOptions

EndpointColumns = tuple[list[str], list[str]]  # the columns of the source ID, and those of the target ID

_SAMPLE_ROWS = 1000
_MATRIX_SAMPLE_SIZE = 50  # rows and columns
_ENDPOINT_OPTIONS = f"{format_option('source')} and {format_option('target')}"


def find_requested_columns(option: str, options: ColumnOptions, table: Table, *other_tables: Table) -> list[str]:
    """Return the columns of `table` that `option` names. Each name must be in some table, and ``a,b`` is two names."""
    tables = (table, *other_tables)

    def is_column(name: str) -> bool:
        return any(find_column(name, table.columns) for table in tables)

    names = [
        name for value in options.get_names(option) for name in ([value] if is_column(value) else value.split(","))
    ]
    for name in names:
        if not is_column(name):
            choices = dict.fromkeys(column_name for table in tables for column_name in table.columns)
            raise InputError(
                f"{format_option(option)} names a column that is not in "
                f"{' or '.join(table.source_name for table in tables)}. "
                f"{make_unknown_name_error('column', name.strip(), choices)}"
            )
    return list(dict.fromkeys(filter(None, (find_column(name, table.columns) for name in names))))


def find_role_column(role: str, options: ColumnOptions, table: Table, candidates: Iterable[str]) -> str | None:
    """Return the one column of `role`, or None."""
    names = find_requested_columns(role, options, table)
    if len(names) > 1:
        raise InputError(f"{format_option(role)} takes one column, not {format_names(names)}.")
    if not names:
        candidates = list(candidates)
        names = aliases.find_role_columns(role, candidates)
        if names and role.endswith("type"):  # One currency or one period is still informative.
            names = find_varying_role_columns(role, table, candidates) or names
    if len(names) > 1 and role not in ("edge_id", "name"):  # These two roles only affect the display.
        raise make_ambiguity_error(table, f"the {role.replace('_', ' ')}", names, format_option(role))
    return names[0] if names else None


def find_frame_timezone(options: ColumnOptions, tables: Sequence[Table]) -> str | None:
    """Return the zone in the dtype of the time column of `tables[0]`, or else of any other column. None means UTC."""
    zones = [zone for table in tables for zone in map(timezones.get_timezone, table.columns.values()) if zone]
    if zones:
        table, ignored_names = tables[0], find_requested_columns("ignore", options, *tables)
        candidates = [name for name in table.columns if name not in ignored_names]
        names = find_requested_columns("time", options, table) or aliases.find_role_columns("time", candidates)
        zones[:0] = filter(None, (timezones.get_timezone(table.columns[name]) for name in names))
    return zones[0] if zones and zones[0] not in ("UTC", "Etc/UTC") else None


def find_endpoint_columns(options: ColumnOptions, table: Table, candidates: Sequence[str]) -> EndpointColumns:
    """Return the ID columns of the source and of the target: by option, else by alias, else by position."""
    source, target = (find_requested_columns(option, options, table) for option in ("source", "target"))
    if source and source == target:
        raise InputError(f"{_ENDPOINT_OPTIONS} both name {format_names(source)}. Name two columns.")
    if source and target:
        return source, target
    pairs = [
        ([source_name], [target_name])
        for source_name, target_name in aliases.find_endpoint_pairs(candidates)
        or _find_accounts_after_banks(candidates)
        if source_name not in target and target_name not in source
        if source in ([], [source_name]) and target in ([], [target_name])
        if not all(is_datetime_column(table.columns[name].head(_SAMPLE_ROWS)) for name in (source_name, target_name))
    ]
    if len(pairs) > 1:
        choices = [f"{source[0]} -> {target[0]}" for source, target in pairs]
        raise make_ambiguity_error(table, "the two endpoints of an edge", choices, _ENDPOINT_OPTIONS)
    if pairs:
        return pairs[0]
    if not source + target and _is_adjacency_matrix(table):
        raise InputError(
            f"{table.source_name} looks like an adjacency matrix. Write one edge in each row, or use Graph.from_scipy. "
            f"If it does list edges, name their endpoints with {_ENDPOINT_OPTIONS}."
        )
    candidates = [name for name in candidates if name not in source + target]
    opposite_names = list(aliases.find_endpoint_columns(aliases.TARGET if source else aliases.SOURCE, candidates))
    if (source or target) and len(opposite_names) == 1:
        return source or opposite_names, target or opposite_names
    missing_count = 2 - bool(source) - bool(target)
    names = candidates[:missing_count]
    is_positional = not table.has_header or (names == candidates and not any(map(_has_role_alias, names)))
    if (
        is_positional
        and len(names) == missing_count
        and not any(has_non_id_values(table.columns[name]) for name in names)
    ):
        return source or names[:1], target or names[-1:]
    has_amounts = any(map(aliases.is_amount_name, candidates))
    statement_hint = f", or the other party of a statement with {format_option('counterparty')}" if has_amounts else ""
    raise InputError(
        f"Cannot tell which columns of {table.source_name} hold the source and target of an edge. "
        f"Name them with {_ENDPOINT_OPTIONS}{statement_hint}. Its columns: {format_names(table.columns, 20)}."
    )


def _is_adjacency_matrix(table: Table) -> bool:
    """Return whether `table`, apart from any labels, is a square that is binary or has a zero diagonal."""
    size = min(table.height, len(table.columns))
    label_column_count, label_row_count = len(table.columns) - size, table.height - size
    if size < 3 or max(label_column_count, label_row_count) > 1:
        return False
    columns = [column.head(_MATRIX_SAMPLE_SIZE) for column in list(table.columns.values())[:_MATRIX_SAMPLE_SIZE]]
    cells = np.column_stack([column.cast(pl.String).cast(pl.Float64, strict=False).to_numpy() for column in columns])
    matrices = [cells[label_row_count:, label_column_count:]] + ([cells[1:, 1:]] if size > 3 else [])
    return any(
        not np.isnan(matrix).any() and (np.isin(matrix, (0, 1)).all() or not matrix.diagonal().any())
        for matrix in matrices
        if size > 3 or np.array_equal(matrix, matrix.T)
    )


def _find_accounts_after_banks(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (source, target) pairs in the layout ``From Bank, Account, To Bank, Account``."""
    next_names = dict(pairwise(names))
    sources, targets = (
        [next_names.get(bank, "") for bank in aliases.find_bank_columns(side, names)] for side in aliases.SIDES
    )
    pairs = [(source, target) for source in sources for target in targets]
    return [pair for pair in pairs if len(aliases.find_role_columns("node_id", pair)) == 2]


def _has_role_alias(name: str) -> bool:
    return (
        any(aliases.find_endpoint_columns(side, [name]) for side in aliases.SIDES)
        or aliases.is_label_name(name)
        or any(aliases.find_role_columns(role, [name]) for role in ("time", "amount", "measure"))
    )


def has_non_id_values(column: pl.Series) -> bool:
    """Return whether `column` holds dates or decimal fractions."""
    head = column.head(_SAMPLE_ROWS)
    return is_datetime_column(head) or cast_to_text(head).str.contains(r"^-?[0-9]+[.,][0-9]*[1-9]").any()


def find_node_id_columns(
    options: ColumnOptions, table: Table, candidates: Sequence[str], endpoint_ids: pl.Series
) -> list[str]:
    """Return the ID columns of the node table. If aliases are inconclusive, the overlap with `endpoint_ids` decides."""
    if not options.node_id and (declared_names := list(filter(is_node_id_heading, table.columns))):
        return declared_names[:1]
    names = find_requested_columns("node_id", options, table) or aliases.find_role_columns("node_id", candidates)
    if options.node_id or (len(names) == 1 and not aliases.find_role_columns("name", candidates)):
        return names
    sample = cast_to_text(endpoint_ids.gather_every(len(endpoint_ids) // _SAMPLE_ROWS + 1)).implode()

    def count_overlap(column: pl.Series) -> int:
        text = cast_to_text(column).str.strip_suffix(".0")
        return text.filter(text.is_in(sample)).n_unique()

    def filter_by_overlap(names: Iterable[str]) -> list[str]:
        """Return the `names` whose overlap is at least 80% of the largest."""
        counts = {name: count_overlap(table.columns[name]) for name in names}
        return [name for name, count in counts.items() if count and count * 5 >= max(counts.values()) * 4]

    matches = next(filter(None, map(filter_by_overlap, (names, candidates[:1], candidates[1:50]))), None)
    matches = matches or names or list(candidates[:1])
    if len(matches) != 1:
        raise make_ambiguity_error(table, "the node's ID", matches or table.columns, format_option("node_id"))
    index, column = table.pandas_index, table.columns[matches[0]]
    if (
        index is not None
        and not names
        and count_overlap(index) >= max(count_overlap(column), 1)
        and not cast_to_text(column).equals(cast_to_text(index))
    ):
        raise InputError(
            f"{table.source_name}: the IDs could be its index or {quote_value(matches[0])}. "
            f"Name the index, as in nodes.rename_axis('node'), or name a column with {format_option('node_id')}."
        )
    return matches


def reject_adjacency_lists(table: Table, source_name: str, target_name: str) -> None:
    """Raise an error if most cells of the target column are lists of sources, each of which would become one ID."""
    cells = cast_to_text(table.columns[target_name].head(_SAMPLE_ROWS))
    tokens = cells.str.extract_all(r"[^\s,;|\[\]']+")
    if 2 * (tokens.list.len() > 1).sum() < len(cells):
        return
    sources = cast_to_text(table.columns[source_name].head(100 * _SAMPLE_ROWS)).implode()
    is_list = (tokens.list.len() > 1) & tokens.list.eval(pl.element().is_in(sources)).list.all() & ~cells.is_in(sources)
    if 2 * is_list.sum() >= len(cells) > 0:
        row = is_list.arg_true()[0]
        raise table.make_cell_error(
            row, target_name, f"{quote_value(cells[row])} is a list of nodes. Give each edge a row of its own."
        )


def reject_ambiguous_accounts(table: Table, endpoints: EndpointColumns, candidates: Sequence[str]) -> None:
    """Raise an error if the IDs are account numbers without a bank, and one of them occurs with two banks."""
    bank_columns = [aliases.find_bank_columns(side, candidates)[:1] for side in aliases.SIDES]
    frames = [
        pl.DataFrame({"account": cast_to_text(table.columns[ids[0]]), "bank": cast_to_text(table.columns[banks[0]])})
        for ids, banks in zip(endpoints, bank_columns, strict=True)
        if len(ids) == 1 and banks
    ]
    if not frames:
        return
    pairs = pl.concat(frame.unique(maintain_order=True) for frame in frames).drop_nulls().unique(maintain_order=True)
    if (duplicates := pairs.filter(pl.col("account").is_duplicated())).height:
        account = duplicates["account"][0]
        bank_names = " and ".join(map(quote_value, duplicates.filter(account=account)["bank"][:2]))
        source, target = (",".join(banks + ids) for ids, banks in zip(endpoints, bank_columns, strict=True))
        raise InputError(
            f"{table.source_name}: the account {quote_value(account)} appears under the banks {bank_names}. "
            f"If they are two accounts, pass {format_option('source', source)} and {format_option('target', target)}. "
            f"If they are one, leave out the bank columns with {format_option('ignore')}."
        )


def make_ambiguity_error(table: Table, role: str, choices: Iterable[str], option_names: str) -> InputError:
    return InputError(
        f"{table.source_name}: more than one column could be {role}: {format_names(choices)}. "
        f"Choose with {option_names}."
    )
