"""Parses amounts with their currencies, and converts them with the user's exchange rates."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names, format_option, quote_value
from oddgraph._core.formatting import format_value
from oddgraph._core.identifiers import normalise_name
from oddgraph.io.base import ParseContext, Table, find_first_row
from oddgraph.io.parsing import aliases
from oddgraph.io.schema.dtypes import cast_to_text, format_role_hint, parse_finite_numbers
from oddgraph.io.schema.lists import load_list
from oddgraph.options.reading import ParseOptions

_CODES_BY_SYMBOL = {"€": "EUR", "£": "GBP", "₹": "INR", "US$": "USD"}  # $, ¥ and kr each denote several currencies
_CODE_PATTERN = "^[A-Z]{3}$"
_RATE_DEFINITION = "A rate is what one unit of the currency is worth in the common one."
_INVERSION_HINT = (
    f"If a rate is the units of its currency for one of the common currency, pass {format_option('invert_rates')}True."
)
# For decades, a unit of each of the first has been worth at least twice a unit of any of the second.
_HIGH_VALUE_CODE = re.compile("USD|EUR|GBP|CHF")
_LOW_VALUE_CODE = re.compile("JPY|KRW|CNY|HKD|TWD|INR|PKR|IDR|PHP|THB|VND|SEK|NOK|DKK|ISK|PLN|CZK|HUF|RUB|MXN|ZAR")
# Standard deviations of log amounts: the least that is assumed within a currency, and that between currencies' means.
_MIN_WITHIN_DEVIATION = 1.5
_BETWEEN_DEVIATION = 1.0
_MIN_MISFIT_DIFFERENCE = 12  # twice the log likelihood ratio; under the model, at most 0.03% false rejections


def parse_amounts(
    table: Table, amount_name: str, currency_name: str | None, options: ParseOptions
) -> tuple[pl.Series, pl.Series | None]:
    """Return the Float64 amounts, and their currencies: from `currency_name`, or else from symbols in the amounts."""
    amounts, _, symbols = parse_finite_numbers(table, amount_name, options, format_role_hint("amount"), is_amount=True)
    currencies = None if currency_name is None else cast_to_text(table.columns[currency_name])
    if symbols is not None:
        symbols = symbols.replace(_CODES_BY_SYMBOL)
        if currencies is not None:
            _reject_conflicting_codes(table, amount_name, symbols, currencies)
            currencies = currencies.zip_with(currencies.is_not_null(), symbols)
        elif symbols.drop_nulls().n_unique() > 1:
            currencies = symbols
    return amounts.cast(pl.Float64), None if currencies is None else _unify_spellings(currencies)


def _reject_conflicting_codes(table: Table, amount_name: str, symbols: pl.Series, currencies: pl.Series) -> None:
    """Raise an error if the currency code in an amount differs from the code in the currency column."""
    codes = currencies.str.to_uppercase()
    is_conflict = (symbols != codes) & symbols.str.contains(_CODE_PATTERN) & codes.str.contains(_CODE_PATTERN)
    if (row := find_first_row(is_conflict)) is not None:
        raise table.make_cell_error(
            row,
            amount_name,
            f"the amount is in {symbols[row]}, but {quote_value(currencies.name)} says {codes[row]}. "
            f"Correct one, or leave that column out with {format_option('ignore')}.",
        )


def _unify_spellings(currencies: pl.Series) -> pl.Series:
    """Replace the spellings of one currency, such as ``usd`` and ``USD``, by the most frequent."""
    spellings = currencies.drop_nulls().unique(maintain_order=True).to_list()
    if len(set(map(_normalise_currency, spellings))) == len(spellings):
        return currencies
    counts = dict(zip(spellings, currencies.drop_nulls().unique_counts(), strict=True))
    spellings.sort(key=lambda spelling: -counts[spelling])
    preferred = {_normalise_currency(spelling): spelling for spelling in reversed(spellings)}
    return currencies.replace({spelling: preferred[_normalise_currency(spelling)] for spelling in spellings})


def _normalise_currency(spelling: str) -> str:
    code = unicodedata.normalize("NFKC", spelling).upper().rstrip(".")
    return _CODES_BY_SYMBOL.get(code, code)


def convert_amounts(
    table: Table, amounts: pl.Series, currencies: pl.Series, context: ParseContext
) -> tuple[pl.Series, str]:
    """Convert `amounts` with the option `rates`. Also return a note that lists the rates."""
    if (row := find_first_row(currencies.is_null() & amounts.is_not_null())) is not None:
        raise table.make_cell_error(
            row, amounts.name, "the amount has no currency, so it cannot be converted. Fill it in."
        )
    codes = {
        spelling: _normalise_currency(spelling) for spelling in currencies.drop_nulls().unique(maintain_order=True)
    }
    rates_by_code, has_known_direction = _read_rates(set(codes.values()), context)
    if missing := [spelling for spelling, code in codes.items() if code not in rates_by_code]:
        raise InputError(
            f"{format_option('rates')} has no rate for {format_names(missing)}. "
            "Add a row for each, with 1 for the common currency."
        )
    rates = {spelling: rates_by_code[code] for spelling, code in codes.items()}
    if not has_known_direction and _are_rates_inverted(rates_by_code, rates, amounts, currencies):
        raise _make_inversion_error(rates, amounts, currencies)
    row_rates = currencies.replace_strict(rates, default=None, return_dtype=pl.Float64)
    if context.options.invert_rates:
        listing = format_names((f"{rate:.6g} {spelling} = 1" for spelling, rate in rates.items()), 4)
        return amounts / row_rates, f"Amounts were divided by their rates: {listing}."
    listing = format_names((f"1 {spelling} = {rate:.6g}" for spelling, rate in rates.items()), 4)
    return amounts * row_rates, f"Amounts were multiplied by their rates: {listing}."


def _are_rates_inverted(
    rates_by_code: dict[str, float], rates: dict[str, float], amounts: pl.Series, currencies: pl.Series
) -> bool:
    """Return whether the rates order well-known currencies in reverse, or else their inverses fit `amounts` far better.

    The log of a converted amount is modelled as normal, around a mean that is normal between currencies. The misfit is
    the chi-squared statistic of the currencies' means, so a currency with few rows has little weight.

    Args:
        rates_by_code: Every listed rate, including those of currencies that no amount has.
        rates: The rate of each spelling in `currencies`.
    """
    high_rates, low_rates = (
        [rate for code, rate in rates_by_code.items() if pattern.fullmatch(code)]
        for pattern in (_HIGH_VALUE_CODE, _LOW_VALUE_CODE)
    )
    if high_rates and low_rates:
        return bool(np.median(low_rates) > np.median(high_rates))
    rows = pl.DataFrame({"currency": currencies, "value": amounts.abs().log()}).filter(pl.col("value").is_finite())
    groups = rows.group_by("currency").agg(pl.len(), mean=pl.mean("value"), variance=pl.col("value").var(ddof=0))
    if groups.height < 2:
        return False
    counts, means, variances = (groups[name].cast(pl.Float64).to_numpy() for name in ("len", "mean", "variance"))
    variance = max(counts @ variances / max(rows.height - groups.height, 1), _MIN_WITHIN_DEVIATION**2)
    weights = 1 / (_BETWEEN_DEVIATION**2 + variance / counts)
    log_rates = np.log([rates[spelling] for spelling in groups["currency"]])
    misfit, inverse_misfit = (
        weights @ (converted - np.average(converted, weights=weights)) ** 2
        for converted in (means + log_rates, means - log_rates)
    )
    return bool(misfit - inverse_misfit > _MIN_MISFIT_DIFFERENCE)


def _make_inversion_error(rates: dict[str, float], amounts: pl.Series, currencies: pl.Series) -> InputError:
    """Return the error for inverted `rates`. Its example is the currency whose rate is furthest from 1."""
    spelling = max(rates, key=lambda spelling: abs(np.log(rates[spelling])))
    amount, rate = next(filter(None, amounts.filter(currencies == spelling)), 1.0), rates[spelling]
    amount_text, product_text, quotient_text = (
        format_value(float(f"{value:.10g}")) for value in (amount, amount * rate, amount / rate)
    )
    return InputError(
        f"The rates appear to be quoted the other way up: {amount_text} {spelling} would become {product_text}, "
        f"where the inverse gives {quotient_text}. {_INVERSION_HINT} If the rates are right as they are, "
        "pass --no-invert-rates / invert_rates=False."
    )


def _read_rates(used_codes: set[str], context: ParseContext) -> tuple[dict[str, float], bool]:
    """Return the valid rates in the option `rates`, and whether the headings or an option state their direction.

    Only the rates of `used_codes` are required to be valid.
    """
    source = context.options.rates
    if isinstance(source, Mapping):
        source = {"currency": list(map(str, source)), "rate": list(source.values())}
    table = load_list(
        source, "the rates", context, ("currency", "rate"), lambda cell: _normalise_currency(cell) in used_codes
    )
    codes = {
        name: [cell and _normalise_currency(cell) for cell in cast_to_text(column)]
        for name, column in table.columns.items()
    }
    alias_names = aliases.find_role_columns("currency", codes)
    currency_name = max(codes, key=lambda name: (len(used_codes.intersection(codes[name])), name in alias_names))
    other_names = [name for name in codes if name != currency_name and used_codes.isdisjoint(codes[name])]
    rate_names = aliases.find_role_columns("rate", other_names) or other_names
    if len(rate_names) != 1:
        raise InputError(f"{table.source_name} must have two columns, currency and rate. It has {format_names(codes)}.")
    rate_name = rate_names[0]
    is_stated = context.options.invert_rates is not None
    has_known_direction = _check_rate_headings(table.source_name, codes, currency_name, rate_name, is_stated)
    rates = parse_finite_numbers(table, rate_name, context.options, _RATE_DEFINITION).values
    rates_by_code: dict[str, float] = {}
    for row, (code, rate) in enumerate(zip(codes[currency_name], rates, strict=True)):
        if code not in used_codes:
            rates_by_code |= {code: rate} if code and rate and rate > 0 else {}
            continue
        if rate is None or rate <= 0:
            raise table.make_cell_error(row, rate_name, f"{quote_value(code)} needs a rate above 0. {_RATE_DEFINITION}")
        if rates_by_code.setdefault(code, rate) != rate:
            raise table.make_cell_error(row, rate_name, f"{quote_value(code)} has two rates. Keep one.")
    return rates_by_code, has_known_direction


def _check_rate_headings(
    source_name: str, codes: dict[str, list[str | None]], currency_name: str, rate_name: str, is_stated: bool
) -> bool:
    """Return whether the direction of the rates is known. Reject rates that do not all convert into one currency.

    Args:
        codes: The normalised cells of each column.
        is_stated: Whether the option `invert_rates` states the direction, which overrides the headings.
    """
    code_names = [
        name
        for name, cells in codes.items()
        if cells != codes[currency_name] and all(re.match(_CODE_PATTERN, cell or "") for cell in cells)
    ]
    heading, names = normalise_name(rate_name), list(codes)
    if not is_stated and re.search(r"\bper (?!unit\b)", heading):
        raise InputError(
            f"{source_name}: {quote_value(rate_name)} reads as units of each currency for one of another. "
            f"{_RATE_DEFINITION} {_INVERSION_HINT}"
        )
    for name in code_names:
        if len(set(codes[name])) > 1:
            raise InputError(
                f"{source_name} has rates into several currencies ({quote_value(name)}). {_RATE_DEFINITION} "
                "Write them so, under the headings currency and rate."
            )
        if not is_stated and names.index(name) < names.index(currency_name):
            raise InputError(
                f"{source_name} reads as rates from {codes[name][0]} into the other currencies. "
                f"{_RATE_DEFINITION} {_INVERSION_HINT}"
            )
    has_target_column = bool(aliases.find_endpoint_columns(aliases.TARGET, code_names))
    return is_stated or has_target_column or bool(re.search(r"\bper unit$|^(?:rate |value )?(?:to|in) \w{3}$", heading))
