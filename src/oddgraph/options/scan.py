"""The options of `scan`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oddgraph._core import InputError, format_option, make_unknown_name_error
from oddgraph.options.base import OptionGroup, declare_option, make_integer_validator, make_number_validator

MONEY_TYPOLOGIES = (
    "chain",
    "cycle",
    "fan-in",
    "fan-out",
    "scatter-gather",
    "gather-scatter",
    "layered",
    "pass-through",
    "round-trip",
    "structuring",
    "shared-identifier",
)
CONNECTION_TYPOLOGIES = ("beacon", "port-scan", "host-sweep", "password-guessing", "lateral-movement")
TYPOLOGIES = (*MONEY_TYPOLOGIES, *CONNECTION_TYPOLOGIES)


def _split_names(value: str | Sequence[str]) -> list[str]:
    """Return the names in a text or a list of texts, which may be separated by commas, in their standard spelling."""
    names = (name for text in ([value] if isinstance(value, str) else value) for name in str(text).split(","))
    return ["-".join(name.lower().replace("_", " ").split()) for name in names]


def _validate_typologies(option_name: str, value: object) -> None:
    if not isinstance(value, str | list | tuple | set | frozenset) or not value:
        raise InputError(f"{format_option(option_name)} must list at least one of: {', '.join(TYPOLOGIES)}.")
    for name in _split_names(value if isinstance(value, str) else list(value)):
        if name not in TYPOLOGIES:
            raise make_unknown_name_error("typology", name, TYPOLOGIES)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScanOptions(OptionGroup):
    """Which cases `scan` looks for and returns, and how many null samples test them."""

    top: int = declare_option(20, "N", "How many cases. Default {default}.", validate=make_integer_validator(1))
    typologies: str | Sequence[str] | None = declare_option(
        None,
        "NAME",
        f"Look only for this one of {', '.join(TYPOLOGIES)}. Repeat it for several. Default: all that suit the data.",
        list[str],
        validate=_validate_typologies,
    )
    threshold: float | None = declare_option(
        None,
        "AMOUNT",
        "The reporting threshold that structuring avoids. Default: any round number.",
        float,
        validate=make_number_validator(lambda value: 0 < value < float("inf"), "an amount above 0"),
    )
    store: Any = declare_option(None, "FILE", "Record the cases in this store, mark what is new, and use its verdicts.")
    include_dismissed: bool = declare_option(False, None, "With --store, also list the dismissed cases.", bool)
    replicates: int | None = declare_option(
        None,
        "N",
        "Null replicates for the p-values and q-values; 0 for none. Default: 2 to 9, as needed.",
        int,
        validate=make_integer_validator(0),
    )

    def get_typologies(self) -> tuple[str, ...]:
        """Return the requested typologies, or all of them."""
        return TYPOLOGIES if self.typologies is None else tuple(dict.fromkeys(_split_names(self.typologies)))
