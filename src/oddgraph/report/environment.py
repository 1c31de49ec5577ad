"""The Jinja environment of all templates, which escapes every value for HTML."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from oddgraph._core import escape_control_characters, format_count
from oddgraph._core.formatting import format_value

environment = Environment(
    loader=PackageLoader("oddgraph.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
environment.filters.update(
    format_value=format_value,
    format_count=format_count,
    format_pixels="{:.1f}".format,
    escape_control_characters=escape_control_characters,
)
environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
