"""Partitions a table's columns into the typed columns that detectors may read, and those kept only for output."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from oddgraph._core import InputError, format_count, format_names, format_option, quote_value
from oddgraph._core.identifiers import is_row_number_name, is_strictly_increasing
from oddgraph.graph import ExcludedColumns, find_column
from oddgraph.io.base import ReadOptions, Table, make_unique_names
from oddgraph.io.formats.gephi import find_direction_column
from oddgraph.io.parsing import aliases
from oddgraph.io.schema import amounts as amount_columns
from oddgraph.io.schema import dtypes, metadata, roles, times
from oddgraph.io.schema.currencies import convert_amounts, parse_amounts

_MAX_REVERSAL_RATIO = 0.01  # below this many positive amounts for each negative one, the positive ones are reversals


class ColumnResolver:
    """Assigns roles to the columns of `table` one at a time, and types them. Call `assign_attributes` last.

    Args:
        other_table: The graph's other table, whose columns an option such as `ignore` may also name.

    Attributes:
        column_order: The names of all columns, including derived ones.
        unassigned: The columns that have no role yet, and are neither labels nor ignored.
        roles: The column of each assigned role.
        typed_columns: The columns that detectors may read. `attribute_names` are those without a role.
        output_columns: The columns that are kept only for output. `withheld_names` are those excluded by inference.
        metadata_reasons: What each of `withheld_names` that is not evidence holds, such as "source port".
        assigned_names: The columns of each role that was resolved, including the roles of IDs. A list may be empty.
        notes: Sentences for `Graph.notes`.
    """

    def __init__(self, table: Table, options: ReadOptions, other_table: Table | None = None) -> None:
        self.table = table
        self.column_options = options.columns
        self.context = options.context
        self.label_names, self.ignored_names, self.included_names, self.category_names = (
            roles.find_requested_columns(option, options.columns, table, *([other_table] if other_table else []))
            for option in ("label", "ignore", "include", "categories")
        )
        self.column_order = list(table.columns)
        self.unassigned = [name for name in table.columns if name not in self.label_names + self.ignored_names]
        self.roles: dict[str, str] = {}
        self.typed_columns: dict[str, pl.Series] = {}
        self.attribute_names: list[str] = []
        self.output_columns: dict[str, pl.Series] = {}
        self.withheld_names: list[str] = []
        self.metadata_reasons: dict[str, str] = {}
        self.assigned_names: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self._has_plus_sign = False

    @property
    def candidates(self) -> list[str]:
        """The unassigned columns that may get a role by alias: not suspected labels, nor reserved by an option."""
        reserved = self.column_options.get_lowercase_names() - {name.lower() for name in self.included_names}
        return [name for name in self.unassigned if not aliases.is_label_name(name) and name.lower() not in reserved]

    def assign_role(self, role: str, names: list[str]) -> None:
        """Remove `names` from `unassigned`. Only the roles "target" and "name" may share a column with another."""
        for name in names:
            if name in self.label_names + self.ignored_names:
                raise InputError(
                    f"{quote_value(name)} cannot be both the {role.replace('_', ' ')} and a label or ignored."
                )
            if name not in self.unassigned and role not in ("target", "name"):
                raise InputError(
                    f"{format_option(role)} names {quote_value(name)}, which has another role. Name another column."
                )
        self.unassigned = [name for name in self.unassigned if name not in names]
        self.assigned_names[role] = names

    def resolve_role(self, role: str) -> str | None:
        """Find and assign the column of `role`. Return its name, or None if there is none."""
        candidates = self.candidates
        if role == "edge_type" and self.table.undirected is not None:
            direction_name = find_direction_column(self.table)
            candidates = [name for name in candidates if name != direction_name]
        name = roles.find_role_column(role, self.column_options, self.table, candidates)
        if name is None and role == "name":
            candidates = [name for name in self.unassigned if name not in self.included_names + self.category_names]
            name = metadata.find_display_label_column(self.table, candidates)
        if name is not None:
            self.assign_role(role, [name])
            self.roles[role] = name
        return name

    def assign_text_role(self, role: str) -> None:
        if name := self.resolve_role(role):
            text = self.typed_columns[name] = dtypes.cast_to_text(self.table.columns[name])
            if role.endswith("type") and (
                confusable := dtypes.find_confusable_values(text.unique(maintain_order=True))
            ):
                self.table.notes.append(f"{confusable} look alike, and are two types")

    def assign_time_role(self) -> None:
        names = times.find_time_columns(self.column_options, self.table, self.candidates)
        self.assign_role("time", names)
        if names:
            self.roles["time"] = names[0]
            self._store_role_values(
                "time", dtypes.parse_time_column(self.table, names[0], self.context.options, *names[1:])
            )
            for name in names[1:]:
                column = self.table.columns[name]
                self.output_columns[name] = self._normalise_dtype(name) if column.dtype == pl.Datetime else column

    def assign_amount_roles(self) -> None:
        """Assign the roles "amount" and "currency", and apply the option `rates`."""
        has_rates = self.context.options.rates is not None
        if not has_rates and self.context.options.invert_rates is not None:
            raise InputError(f"{format_option('invert_rates')} needs {format_option('rates')}.")
        amount_name = self.resolve_role("amount") if self.column_options.amount else self._infer_amount_role()
        # Beside a column such as amount_usd, a currency column holds the currency before conversion.
        declared_currency = (
            aliases.find_currency_in_name(amount_name) if amount_name and not self.column_options.currency else None
        )
        currency_name = None if declared_currency else self.resolve_role("currency")
        if amount_name is not None:
            self._has_plus_sign = amount_columns.has_plus_sign(self.table.columns[amount_name])
            amounts, currencies = parse_amounts(self.table, amount_name, currency_name, self.context.options)
            self._store_role_values("amount", amounts)
            if currencies is not None:
                self._assign_currencies(amount_name, currency_name, currencies)
                return
        elif currency_name is not None:
            self.typed_columns[currency_name] = dtypes.cast_to_text(self.table.columns[currency_name])
        if has_rates and declared_currency:
            raise InputError(
                f"{quote_value(amount_name)} is all in {declared_currency} by its name. Leave out "
                f"{format_option('rates')} or, if it is not, name the column of currencies with "
                f"{format_option('currency')}."
            )
        if has_rates:
            role = "amount" if amount_name is None else "currency"
            raise InputError(
                f"{format_option('rates')} needs the {role} of each edge. Name its column with {format_option(role)}."
            )
        if declared_currency and aliases.find_role_columns("currency", self.candidates):
            self.table.notes.append(f"took all of {quote_value(amount_name)} to be in {declared_currency}")

    def _infer_amount_role(self) -> str | None:
        """Assign and return the amount column. A pair such as ``Value_IN`` and ``Value_OUT`` becomes a new column."""
        names = amount_columns.infer_amount_columns(self.table, self.candidates)
        if len(names) == 2:
            total = amount_columns.sum_direction_pair(self.table, names, self.context.options)
            if total is None:
                return None
            self.output_columns |= {
                name: dtypes.infer_column_type(self.table, name, self.context.options) for name in names
            }
            name = self._insert_column_name(amount_columns.get_direction_stem(names[0]), after=names[1])
            self.table.columns[name] = total.alias(name)
            self.table.notes.append(f"{quote_value(name)} is {' plus '.join(map(quote_value, names))}")
        elif names:
            name = names[0]
        else:
            return None
        self.assign_role("amount", names)
        self.roles["amount"] = name
        return name

    def normalise_amount_sign(self) -> None:
        """Remove a sign that only repeats the direction of each edge. The original amounts are kept for output."""
        if (name := self.roles.get("amount")) is None:
            return
        amounts = self.typed_columns[name]
        positive_count, negative_count = int((amounts > 0).sum()), int((amounts < 0).sum())
        if positive_count < _MAX_REVERSAL_RATIO * negative_count:
            self.output_columns.setdefault(name, amounts)
            self.typed_columns[name] = (0 - amounts).alias(name)
            exceptions = f" but {positive_count:,}" if positive_count else ""
            self.notes.append(
                f"Every non-zero amount in {quote_value(name)}{exceptions} is negative, which is read as a sign "
                "convention. "
                "Detectors and conditions see them as positive, each sent from the source to the target."
            )
        elif negative_count and positive_count and (owner := self._find_sign_owner(amounts)) is not None:
            self.output_columns.setdefault(name, amounts)
            self.typed_columns[name] = amounts.abs()
            self.notes.append(
                f"The sign of {quote_value(name)} is that of the account {quote_value(owner)}, which sends every "
                "negative amount and receives every positive one. Detectors and conditions see them as positive."
            )

    def _find_sign_owner(self, amounts: pl.Series) -> str | None:
        names = [name for role in ("source", "target") for name in self.assigned_names.get(role, [])]
        if len(names) != 2:
            return None
        sources, targets = (self.table.columns[name] for name in names)
        return amount_columns.find_sign_owner(amounts, sources, targets, self._has_plus_sign)

    def _assign_port_role(self) -> None:
        name = roles.find_role_column("port", self.column_options, self.table, []) or metadata.find_port_column(
            self.table, self.candidates
        )
        if name is not None:
            self.assign_role("port", [name])
            self.roles["port"] = name
            self.typed_columns[name] = dtypes.cast_to_categorical(self.table.columns[name])

    def _assign_currencies(self, amount_name: str, currency_name: str | None, currencies: pl.Series) -> None:
        """Store `currencies`. With `rates`, convert the amounts, after which the currency column has no role."""
        currency_name = currency_name or self._insert_column_name("currency", after=amount_name)
        self.typed_columns[currency_name] = currencies
        if self.context.options.rates is not None:
            self.roles.pop("currency", None)
            amounts = self.output_columns[amount_name] = self.typed_columns[amount_name]
            converted, note = convert_amounts(self.table, amounts, currencies, self.context)
            self.typed_columns[amount_name] = converted
            self.output_columns[self._insert_column_name(f"{amount_name}_converted", after=amount_name)] = converted
            self.notes.append(note)
            return
        self.roles["currency"] = currency_name
        if len(distinct := currencies.unique(maintain_order=True)) > 1:
            self.notes.append(
                f"Amounts are in {len(distinct)} currencies ({format_names(distinct.fill_null('none'), 4)}) "
                f"and are compared only within each. To convert them, pass {format_option('rates')}."
            )

    def assign_attributes(self) -> None:
        """Type the unassigned columns. Suspected labels, metadata and amounts in mixed currencies are withheld."""
        columns, options = self.table.columns, self.context.options
        if "time" in self.assigned_names:  # Only an edge table resolves that role.
            self._assign_port_role()
        requested_names = self.column_options.get_lowercase_names()
        reasons = metadata.find_metadata_columns(self.table, self.unassigned, self.roles)
        if self.table.undirected is not None and (name := find_direction_column(self.table)) in self.unassigned:
            reasons[str(name)] = "direction"
        self.metadata_reasons = {name: text for name, text in reasons.items() if name.lower() not in requested_names}
        mixed_currency_names = self._find_mixed_currency_columns()
        for name in self.unassigned:
            if name in self.category_names:
                self.typed_columns[name] = dtypes.cast_to_categorical(columns[name])
            elif name not in self.included_names and (
                name in self.metadata_reasons
                or aliases.is_label_name(name)
                or _is_target_variable(name, self.table)
                or name in mixed_currency_names
                or _is_row_number_column(name, columns[name])
            ):
                self.withheld_names.append(name)
            else:
                self.typed_columns[name] = columns[name] = dtypes.infer_column_type(self.table, name, options)
        self.attribute_names = [name for name in self.unassigned if name in self.typed_columns]
        for name in self.label_names + self.ignored_names + self.withheld_names:
            self.output_columns[name] = self._normalise_dtype(name)
        for name in self.withheld_names:
            with suppress(InputError):  # An invalid cell in an unused column is not an error.
                self.output_columns[name] = dtypes.infer_column_type(self.table, name, options)

    def build_frames(self) -> tuple[pl.DataFrame, ExcludedColumns]:
        """Return `typed_columns` and `output_columns`, in `column_order`."""
        typed_frame, output_frame = (
            pl.DataFrame([columns[name].alias(name).rechunk() for name in self.column_order if name in columns])
            for columns in (self.typed_columns, self.output_columns)
        )
        return typed_frame, ExcludedColumns(
            output_frame, tuple(self.withheld_names), tuple(self.column_order), tuple(self.ignored_names)
        )

    def format_summary(self, id_summary: str) -> str:
        """Return a note that lists `id_summary`, the roles, the attributes by dtype, and how the table was parsed."""
        parts = [id_summary] + [
            f"{role.replace('_', ' ')}: {format_names([name])}" for role, name in self.roles.items()
        ]
        if "time" in self.roles and self.typed_columns[self.roles["time"]].dtype != pl.Datetime:
            parts[1] += " (plain numbers)"
        names_by_type: dict[str, list[str]] = {}
        for name in self.attribute_names:
            dtype = self.typed_columns[name].dtype
            type_name = (
                "numbers" if dtype.is_numeric() or dtype == pl.Boolean else "dates" if dtype == pl.Datetime else "text"
            )
            names_by_type.setdefault(type_name, []).append(name)
        parts += [f"{type_name}: {format_names(names)}" for type_name, names in names_by_type.items()]
        notes = self.table.notes
        if not self.table.has_header:
            may_lack_roles = self.attribute_names and "amount" not in self.roles and id_summary.startswith("edges")
            notes = ["no header" + (", so name any roles, as in --amount column_3" if may_lack_roles else ""), *notes]
        return f"{self.table.source_name}: {'; '.join(parts)}" + (f" ({'; '.join(notes)})." if notes else ".")

    def _normalise_dtype(self, name: str) -> pl.Series:
        return dtypes.normalise_dtype(self.table.columns[name], self.context.options.timezone)

    def _find_mixed_currency_columns(self) -> list[str]:
        """Return the unassigned monetary columns, if the table has several currencies."""
        names = [
            name
            for name in self.unassigned
            if aliases.has_keyword(name, "money") and not aliases.find_currency_in_name(name)
        ]
        currency_counts = (
            dtypes.cast_to_text(column).drop_nulls().n_unique()
            for name, column in self.table.columns.items()
            if aliases.find_role_columns("currency", [name])
        )
        return names if names and any(count > 1 for count in currency_counts) else []

    def _insert_column_name(self, name: str, after: str) -> str:
        """Insert a unique form of `name` into `column_order`, and return it."""
        name = make_unique_names([*self.column_order, name])[-1]
        self.column_order.insert(self.column_order.index(after) + 1, name)
        return name

    def _store_role_values(self, role: str, values: pl.Series) -> None:
        """Store `values` as the column of `role`, and note its nulls. An all-null column loses the role."""
        name = self.roles[role]
        self.typed_columns[name] = self.table.columns[name] = values
        if values.has_nulls() and not values.count():
            del self.roles[role]
            self.table.notes.append(f"{quote_value(name)} is empty")
        elif values.has_nulls():
            self.table.notes.append(f"no {role} in {format_count(values.null_count(), 'row')}")


def _is_target_variable(name: str, table: Table) -> bool:
    """Return whether the column `name` is a label by the conventions of machine learning: `y`, or a binary `target`.

    A `y` is a coordinate instead if it has more than two values, and is integral only if the column `x` is.
    """
    if name.lower() not in ("y", "target"):
        return False
    if dtypes.cast_to_text(table.columns[name]).drop_nulls().n_unique() <= 2:
        return True
    if name.lower() == "target" or (x_name := find_column("x", table.columns)) is None:
        return name.lower() == "y"
    return roles.has_non_id_values(table.columns[x_name]) and not roles.has_non_id_values(table.columns[name])


def _is_row_number_column(name: str, column: pl.Series) -> bool:
    if not is_row_number_name(name):
        return False
    numbers = column.cast(pl.String).cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and is_strictly_increasing(numbers.to_numpy())


def format_exclusion_notes(resolvers: Sequence[ColumnResolver]) -> list[str]:
    """Return the notes that list the ignored and the withheld columns of `resolvers`."""
    ignored_names = dict.fromkeys(name for resolver in resolvers for name in resolver.ignored_names)
    notes = [f"Ignored as asked: {format_names(ignored_names)}."] if ignored_names else []
    reasons = {name: reason for resolver in resolvers for name, reason in resolver.metadata_reasons.items()}
    if reasons:
        listing = format_names((f"{name} ({reason})" for name, reason in reasons.items()), 12)
        notes.append(f"Kept only for output: {listing}. To use one, pass {format_option('include')}.")
    names = (
        name for resolver in resolvers for name in resolver.withheld_names if name not in resolver.metadata_reasons
    )
    if withheld_names := dict.fromkeys(names):
        notes.append(
            "Withheld from detectors, as outcomes, row numbers or sums in mixed currencies: "
            f"{format_names(withheld_names)}. To use one, pass {format_option('include')}."
        )
    return notes
