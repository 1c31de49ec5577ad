"""Declares which dataclasses a model file may hold, and under which keys.

The keys are the file's schema, and are independent of attribute names: after renaming an attribute, map its key to the
new name in `model_record`, and existing files still load. Adding, removing or renaming a *key* needs a new format
version and a migration in `oddgraph.detectors.migrations`.
"""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
_ATTRIBUTES_BY_KEY: dict[type, dict[str, str]] = {}


def model_record(*keys: str, **renamed_attributes: str) -> Callable[[type[T]], type[T]]:
    """Declare the keys of a dataclass in model files: `keys` that equal an attribute name, and ``key="attribute"``."""

    def register_class(record_class: type[T]) -> type[T]:
        _ATTRIBUTES_BY_KEY[record_class] = {key: key for key in keys} | renamed_attributes
        return record_class

    return register_class


def encode_record(record: Any) -> dict[str, Any]:
    """Return the values of a `model_record` by key. Nested records are not converted."""
    return {key: getattr(record, attribute) for key, attribute in _ATTRIBUTES_BY_KEY[type(record)].items()}


def decode_value(annotation: Any, value: Any) -> Any:
    """Convert a `value` read from a model file to the type `annotation`.

    Handles records, ``X | None``, ``list[X]``, ``tuple[X, ...]`` and ``dict[str, X]``, and returns other values as they
    are. Raises KeyError or TypeError if `value` lacks a key or has the wrong structure.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _ATTRIBUTES_BY_KEY:
        hints, attributes = get_type_hints(annotation), _ATTRIBUTES_BY_KEY[annotation]
        return annotation(**{name: decode_value(hints[name], value[key]) for key, name in attributes.items()})
    if origin is UnionType and arguments[1:] == (NoneType,) and value is not None:
        return decode_value(arguments[0], value)
    if origin in (list, tuple):
        return origin(decode_value(arguments[0], item) for item in value)
    if origin is dict:
        return {key: decode_value(arguments[1], item) for key, item in dict(value).items()}
    return value
