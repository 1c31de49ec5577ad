"""Recognises columns that identify rows or hold codes, by name and by value.

The reader uses the name tests to choose a column's dtype, and the feature encoder uses them on columns that are already
typed. The two stages have different patterns, and changing one changes which columns the detectors see.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

MONEY_NAME = re.compile(r"\b(?:amount|amt|balance|fee|fees|price|deposit|income|turnover)\b")
_MAX_NAME_LENGTH = 200
_IDENTIFIER_NAME = re.compile(
    r"\b(?:id|uid|uuid|guid|ref|reference|iban|account|acct|phone|invoice|hash|name|memo|note|notes|description"
    r"|comment|narrative|address)(?: number| no| nr)?$"
)
_CATEGORY_NAME = re.compile(
    r"\b(?:(?:src|dst|source|dest)?port|(?:orig|resp) p|zip|zipcode|postcode|code|mcc|fips|bank|branch|type|category"
    r"|proto|protocol)(?: number| no)?$|^(?:sport|dport|spt|dpt)$"
)
_CODE_NAME = re.compile(r"(^|_)(id|uuid|key|no|nr|ref|account|code|zip|postcode|[sd]?port|mcc|phone|ssn)$|._number$")
_ROW_NUMBER_NAME = re.compile("unnamed0|index|row|rownumber|rowid|column1|")


@lru_cache(4096)
def normalise_name(name: str) -> str:
    """Return the words of `name` in lower case, separated by spaces: ``from account id`` for ``fromAccount_ID``."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name[:_MAX_NAME_LENGTH])
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def is_identifier_name(name: str) -> bool:
    """Return whether the reader keeps the column `name` as text even if it holds only digits."""
    return bool(_IDENTIFIER_NAME.search(normalise_name(name)))


def is_category_name(name: str) -> bool:
    """Return whether the reader types the column `name` as categorical, as it does a port or a postcode."""
    return bool(_CATEGORY_NAME.search(normalise_name(name)))


def is_code_name(name: str) -> bool:
    """Return whether the feature encoder treats the integer column `name` as codes rather than quantities."""
    return bool(_CODE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()))


def is_row_number_name(name: str) -> bool:
    """Return whether `name` is one that programs give to an exported row index."""
    return bool(_ROW_NUMBER_NAME.fullmatch(normalise_name(name).replace(" ", "")))


def is_strictly_increasing(values: np.ndarray) -> bool:
    """Return whether `values`, (row count,) integers, could be the row numbers of a filtered table."""
    return bool((np.diff(values) > 0).all())


def is_range_permutation(values: Any) -> bool:
    """Return whether `values`, a non-empty integer array or series without nulls, are consecutive when sorted."""
    return int(values.max()) - int(values.min()) + 1 == len(values) == pl.Series(values).n_unique()
