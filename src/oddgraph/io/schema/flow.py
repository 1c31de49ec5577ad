"""Checks that a graph's edges do not lack a time or an amount merely because its column was not recognised."""

import re

import polars as pl

from oddgraph._core import InputError, format_names, format_option
from oddgraph.graph import Graph
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import dtypes, metadata, times


def require_flow_columns(graph: Graph) -> None:
    """Raise `InputError` if the edges of `graph` have no time or no amount, while a column could hold it."""
    excluded, role_names = graph.excluded_edge_columns, set(vars(graph.roles).values())
    columns = [*graph.edge_table, *(excluded.output_only[name] for name in excluded.suspected_labels)]
    columns = [column for column in columns if column.name not in role_names and not aliases.is_label_name(column.name)]
    names_by_role = {}
    if graph.roles.time is None:
        names_by_role["time"] = [column.name for column in columns if _could_be_time(column)]
    if graph.roles.amount is None and graph.roles.port is None:
        names_by_role["amount"] = [column.name for column in columns if _could_be_amount(column, graph)]
    problems = [
        f"The edges have no {role}, but {format_names(names, 20)} could hold it: name the column, as in "
        f"{format_option(role, names[0])}."
        for role, names in names_by_role.items()
        if names
    ]
    if problems:
        names = list(dict.fromkeys(name for names in names_by_role.values() for name in names))
        raise InputError(
            f"{' '.join(problems)} To scan without {'them' if names[1:] else 'it'}, pass "
            f"{format_option('ignore', ','.join(names))}."
        )


def _could_be_time(column: pl.Series) -> bool:
    if aliases.has_keyword(column.name, "past") or dtypes.is_constant(column):
        return False
    if column.dtype == pl.Datetime or times.is_timestamp_column(column):
        return True
    return column.dtype.is_numeric() and (
        aliases.has_keyword(column.name, "counter") or metadata.is_block_number_name(column.name)
    )


def _could_be_amount(column: pl.Series, graph: Graph) -> bool:
    if aliases.has_keyword(column.name, "other_amount") or dtypes.is_constant(column):
        return False
    if not column.dtype.is_numeric():  # Amounts with stray text, or integers too long for Int64.
        is_text = column.dtype in (pl.String, pl.Categorical)
        return is_text and aliases.is_amount_name(column.name) and dtypes.is_mostly_numeric(column)
    if aliases.is_amount_name(column.name) or aliases.has_keyword(column.name, "payment"):
        return True
    if re.fullmatch(r"column_\d+", column.name):
        return _has_cents(column) and not times.is_timestamp_column(column)
    return graph.roles.currency is not None and not _could_be_time(column)


def _has_cents(column: pl.Series) -> bool:
    """Return whether `column` looks like money, unlike weights or ratings: two decimals, and a median of 10 or more."""
    values = column.drop_nulls().cast(pl.Float64)
    is_in_cents = (values == values.round(2)).all() and (values != values.round(1)).any()
    return is_in_cents and bool(2 * (values >= 10).sum() > len(values))
