"""A cache for results that are derived from one large object, such as a graph."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

Key = TypeVar("Key")
Result = TypeVar("Result")


def cache_weakly(function: Callable[[Key], Result]) -> Callable[[Key], Result]:
    """Keep each result of `function` until its argument is garbage collected. It must not refer to the argument."""
    results: WeakKeyDictionary[Key, Result] = WeakKeyDictionary()

    @wraps(function)
    def get_result(key: Key) -> Result:
        if key not in results:
            results[key] = function(key)
        return results[key]

    return get_result
