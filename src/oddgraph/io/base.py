"""The records that the layers of `oddgraph.io` exchange, their size limits, and the errors that readers share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from oddgraph._core import InputError, escape_control_characters, format_count, quote_value
from oddgraph.options.reading import ColumnOptions, LabelOptions, ParseOptions

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 100_000
BYTES_PER_CELL = 16  # the size of a polars string view
MEMORY_HINT = "Read fewer rows or columns, or use a machine with more memory."


@dataclass
class Table:
    """Columns of equal length, with the origin of each row for error messages.

    Later steps replace the entries of `columns` one at a time, so that a column's text is freed once it is typed.

    Attributes:
        source_name: The file's name, or a description of a data frame.
        line_numbers: (height,) integers, the 1-based position of each row in the file. None for a data frame.
        line_unit: What `line_numbers` counts: "line", "row" or "record".
        separator: The field separator, if the source is delimited text.
        pandas_index: A pandas frame's unnamed integer index, which may hold IDs.
        notes: How the table was parsed, and what was skipped.
        utc_offsets: For each parsed column that was written with non-zero offsets, (height,) int32 seconds east of UTC.
        undirected, bipartite: What the file declares about its edges, or None. The options of these names override it.
        file_names, file_indices: For a concatenation of files: their names, and (height,) int32 indices into them.
        partial_names: The columns that only some of those files have.
        partition_names: The columns that come from directory names of the form ``key=value``.
        input_rows: (height,) integers, each row's index among the input's data rows. None until a row is omitted.
    """

    columns: dict[str, pl.Series]
    source_name: str
    line_numbers: np.ndarray | None = None
    line_unit: str = "line"
    has_header: bool = True
    separator: str | None = None
    pandas_index: pl.Series | None = None
    notes: list[str] = field(default_factory=list)
    utc_offsets: dict[str, np.ndarray] = field(default_factory=dict)
    undirected: bool | None = None
    bipartite: bool | None = None
    file_names: tuple[str, ...] = ()
    file_indices: np.ndarray | None = None
    partial_names: tuple[str, ...] = ()
    partition_names: tuple[str, ...] = ()
    input_rows: np.ndarray | None = None

    @classmethod
    def from_columns(cls, columns: Iterable[pl.Series], source_name: str) -> Self:
        """Build a table from `columns`, whose names may be empty, padded or repeated."""
        columns = list(columns)
        validate_column_count(len(columns), source_name)
        names = make_unique_names(column.name for column in columns)
        return cls({name: column.alias(name) for name, column in zip(names, columns, strict=True)}, source_name)

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def format_row(self, row: int) -> str:
        """Return the position of the row index `row` in the source, such as "line 7"."""
        if self.line_numbers is None:
            return f"row {row if self.input_rows is None else self.input_rows[row]} (counting from 0)"
        return f"{self.line_unit} {self.line_numbers[row]}"

    def get_source_name(self, row: int) -> str:
        """Return the name of the file or data frame that the row index `row` came from."""
        return self.source_name if self.file_indices is None else self.file_names[self.file_indices[row]]

    def make_cell_error(self, row: int, column_name: str, message: str) -> InputError:
        """Return an error that prefixes `message` with the source, row and column of a cell."""
        location = f"{self.get_source_name(row)}, {self.format_row(row)}, column {quote_value(column_name)}"
        return InputError(f"{location}: {message}")

    def drop_rows(self, rows: np.ndarray) -> None:
        """Remove the row indices `rows`, which must be ascending. Removing only trailing rows copies nothing."""
        new_height = self.height - len(rows)
        is_suffix = not len(rows) or rows[0] == new_height
        selection = slice(new_height) if is_suffix else np.delete(np.arange(self.height), rows)
        for name, column in self.columns.items():
            self.columns[name] = column[selection]
        self.line_numbers, self.file_indices, self.input_rows = (
            None if values is None else values[selection]
            for values in (self.line_numbers, self.file_indices, self.input_rows)
        )

    def omit_rows(self, mask: pl.Series, description: str) -> None:
        """Remove the data rows in `mask`, with a note such as "2 rows `description`". They count in `input_rows`."""
        if mask.all():
            raise InputError(f"{self.source_name} has only rows {description}. Check the export and the columns.")
        if len(rows := mask.arg_true().to_numpy()):
            first_row = self.format_row(int(rows[0]))
            first_row += "" if self.file_indices is None else f" of {self.get_source_name(int(rows[0]))}"
            self.notes.append(f"left out {format_count(len(rows), 'row')} {description}, from {first_row}")
            self.input_rows = np.arange(self.height) if self.input_rows is None else self.input_rows
            self.drop_rows(rows)


class EmptyTableError(InputError):
    """A file has no data rows. Among several files, it is skipped."""


def evaluate_in_parallel(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """Evaluate `expression`, in which ``pl.first()`` is `column`, on all cores. The methods of a Series use one."""
    return column.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def find_first_row(mask: pl.Series) -> int | None:
    """Return the index of the first true value of the Boolean `mask`, or None."""
    return mask.arg_true()[0] if mask.any() else None


def make_unique_names(names: Iterable[str]) -> list[str]:
    """Return single-line, unique column names: ``column_3`` for an empty third name, ``name.1`` for a duplicate."""
    duplicate_counts: dict[str, int] = {}
    for position, raw_name in enumerate(names, 1):
        name = stem = " ".join(raw_name.replace("\ufeff", "").replace("\0", "").split()) or f"column_{position}"
        while name in duplicate_counts:
            duplicate_counts[stem] += 1
            name = f"{stem}.{duplicate_counts[stem]}"
        duplicate_counts[name] = 0
    return list(duplicate_counts)


def make_empty_table_error(source_name: str) -> InputError:
    return EmptyTableError(f"{source_name} is empty: it has no rows of data. Check the export that made it.")


def validate_row_count(row_count: int, source_name: str) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"{source_name} has more than {MAX_ROWS:,} rows. Split it.")


def validate_column_count(column_count: int, source_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has more than {MAX_COLUMNS:,} columns. Pass a matrix of attributes to from_scipy."
        )


@dataclass(frozen=True)
class ParseContext:
    """What a format reader knows about a table besides its path.

    Attributes:
        requested_names: The column names in the user's options, in lower case. They identify a header row.
        allows_space_separator: Whether a space may be inferred as the field separator.
        edge_table: Set while the node table is read. Its cells distinguish a node ID from a column name.
        sheet_option: The field of `options` that selects this table's sheet, or None if no option does.
    """

    options: ParseOptions = field(default_factory=ParseOptions)
    requested_names: frozenset[str] = frozenset()
    allows_space_separator: bool = True
    edge_table: Table | None = None
    sheet_option: str | None = None

    @property
    def sheet(self) -> str | int | None:
        return getattr(self.options, self.sheet_option) if self.sheet_option else None

    def is_in_edge_table(self, cell: str) -> bool:
        """Return whether a text column of `edge_table` contains `cell`."""
        columns = self.edge_table.columns.values() if self.edge_table else ()
        return any((column == cell.strip()).any() for column in columns if column.dtype == pl.String)


@dataclass(frozen=True)
class ReadOptions:
    """All options of `read_graph`. `context` holds the `ParseOptions`."""

    columns: ColumnOptions = field(default_factory=ColumnOptions)
    labels: LabelOptions = field(default_factory=LabelOptions)
    context: ParseContext = field(default_factory=ParseContext)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Pack and validate the keyword `arguments` of `read_graph`."""
        columns = ColumnOptions.from_arguments(arguments)
        context = ParseContext(ParseOptions.from_arguments(arguments), columns.get_lowercase_names())
        return cls(columns, LabelOptions.from_arguments(arguments), context)

    @property
    def has_label_list(self) -> bool:
        """Whether the labels come from a separate list, rather than from a column."""
        return self.labels.labels is not None

    def replace_columns(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied to the fields of `columns`."""
        return replace(self, columns=replace(self.columns, **changes))


class GraphTables(NamedTuple):
    """An edge table with the columns ``source`` and ``target``, and a node table with the column ``node``."""

    edges: Table
    nodes: Table
    is_undirected: bool


class GraphMatrices(NamedTuple):
    """A graph as unvalidated NumPy or SciPy arrays."""

    adjacency: Any  # (node count, node count)
    attributes: Any = None  # (node count, attribute count)
    labels: Any = None  # a value for each node
    notes: tuple[str, ...] = ()
    first_id: int = 0  # the ID of the node in the first row
    is_undirected: bool = False  # whether `adjacency` holds one triangle of a symmetric matrix


@contextmanager
def translate_parser_errors(path: Path, format_name: str) -> Iterator[None]:
    """Raise `InputError` if a library fails to parse `path`. Parsers raise errors of any class for a corrupt file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(
            f"Cannot read {path.name} as {format_name}: {summarise_error(error)}. Export it again."
        ) from error


def summarise_error(error: BaseException) -> str:
    """Return the first line of a library's error message, truncated and escaped."""
    return escape_control_characters((str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip("."))
