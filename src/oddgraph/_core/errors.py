"""The errors that callers can handle. The command line prints their messages and exits with status 2."""

from collections.abc import Iterable
from difflib import get_close_matches

from oddgraph._core.text import format_names

_MAX_LISTED_CHOICES = 20


class InputError(ValueError):
    """Input or options that oddgraph cannot use. The message names the cause and how to correct it."""


class InsufficientMemoryError(InputError):
    """A step needs more memory than is available."""


class ClusterError(InputError):
    """The Dask cluster is unreachable, has no usable worker, or failed during the call."""


def make_unknown_name_error(category: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not among `choices`. It suggests the closest choice."""
    choices = list(choices)
    by_lowercase = {choice.lower(): choice for choice in choices}
    closest = get_close_matches(str(name).lower(), by_lowercase, n=1)
    hint = f" Did you mean {by_lowercase[closest[0]]!r}?" if closest else ""
    listing = f" Choose from: {format_names(choices, _MAX_LISTED_CHOICES)}." if choices else ""
    return InputError(f"There is no {category} {name!r}.{hint}{listing}")
