"""Declares options as dataclass fields, validates them, and describes them as command-line flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from oddgraph._core import InputError, format_option, make_unknown_name_error

Validator = Callable[[str, Any], None]  # takes an option's name and value, and raises InputError


class Flag(NamedTuple):
    """The command-line form of the option `name`."""

    name: str
    metavar: str | None  # None for a Boolean flag
    help: str
    type: Any = str  # list[str] makes the flag repeatable
    required: bool = False
    negatable: bool = False  # whether a Boolean flag also has a --no- form


def declare_option(
    default: Any,
    metavar: str | None = None,
    help: str = "",
    flag_type: Any = str,
    *,
    validate: Validator | None = None,
    nullable: bool = False,
    negatable: bool = False,
) -> Any:
    """Return the dataclass field of an option.

    Args:
        default: The value if the option is not given. ``{default}`` in `help` is replaced by it.
        metavar, help, flag_type, negatable: See `Flag`. An option without `help` has no flag.
        validate: Checks the value, unless it is None and the option is nullable.
        nullable: Whether None is valid although `default` is not None.
    """
    flag = Flag("", metavar, help.format(default=default), flag_type, negatable=negatable)
    return field(
        default=default, metadata={"flag": flag, "validate": validate, "nullable": nullable or default is None}
    )


def get_flags(options_class: Any) -> dict[str, Flag]:
    """Return the flags of a dataclass of options, by option name, in declaration order."""
    options = (option for option in fields(options_class) if option.metadata and option.metadata["flag"].help)
    return {option.name: option.metadata["flag"]._replace(name=option.name) for option in options}


def validate_options(options: Any) -> None:
    """Run the validator of each field of a dataclass of options."""
    for option in fields(options):
        value, validate = getattr(options, option.name), option.metadata.get("validate")
        if validate and not (value is None and option.metadata["nullable"]):
            validate(option.name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class OptionGroup:
    """Related options, validated on construction. A field's default is also a class attribute."""

    def __post_init__(self) -> None:
        validate_options(self)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build the group from those entries of `arguments`, such as a function's ``locals()``, that are its fields."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls) if option.name in arguments})


def make_validator(is_valid: Callable[[Any], bool], requirement: str) -> Validator:
    """Return a validator whose error says that the option "must be `requirement`"."""

    def validate_value(name: str, value: Any) -> None:
        if not is_valid(value):
            raise InputError(f"{format_option(name)} must be {requirement}, not {value!r}.")

    return validate_value


def make_integer_validator(minimum: int) -> Validator:
    """Return a validator for integers of at least `minimum`."""
    requirement = f"a whole number of at least {minimum}"
    return make_validator(lambda value: isinstance(value, Integral) and int(value) >= minimum, requirement)


def make_number_validator(is_in_range: Callable[[float], bool], requirement: str) -> Validator:
    """Return a validator for real numbers that satisfy `is_in_range`."""
    return make_validator(lambda value: isinstance(value, Real) and is_in_range(float(value)), requirement)


def make_choice_validator(*choices: str) -> Validator:
    """Return a validator for one of `choices`. Its error suggests the closest choice."""

    def validate_choice(name: str, value: Any) -> None:
        if value not in choices:
            raise make_unknown_name_error(name, value, choices)

    return validate_choice


def declare_seed() -> Any:
    """Return the field of the option `seed`, which searches and detectors share."""
    help = "The same seed gives the same result. Default {default}."
    return declare_option(0, "N", help, int, validate=make_integer_validator(0))
