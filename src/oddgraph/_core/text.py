"""Formats text for messages. Imports no numerical library, so that ``--help`` can use it."""

import re
from collections.abc import Iterable

# Control codes, line separators, bidirectional formatting characters, and lone surrogates.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_QUOTED_LENGTH = 60


def escape_control_characters(value: object) -> str:
    """Return `value` as text with control characters as backslash escapes, so that it cannot control a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def quote_value(value: object) -> str:
    """Return `value` escaped, truncated to `_MAX_QUOTED_LENGTH` characters, and in single quotes."""
    text = str(value)
    truncated = text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "..."
    return f"'{escape_control_characters(truncated)}'"


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, and count the rest."""
    escaped = [quote_value(name)[1:-1] for name in names]
    omitted_count = len(escaped) - max_count
    return ", ".join(escaped[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as "1 row" or "1,200 rows". `plural` defaults to `noun` + "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`, such as ``--max-degree``, or ``--from`` for ``from_``."""
    return "--" + name.removesuffix("_").replace("_", "-")


def format_option(name: str, value: str | None = None) -> str:
    """Return an option as the command line and Python spell it, such as ``--max-degree / max_degree=``."""
    if value is None:
        return f"{format_flag(name)} / {name}="
    return f"{format_flag(name)} {quote_value(value)} / {name}={quote_value(value)}"
