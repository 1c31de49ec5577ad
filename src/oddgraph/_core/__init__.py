"""Infrastructure that every other package may import.

The package exports what needs only the standard library: errors, message text, durations, model records and progress.
Modules that load a third-party library, such as `jit` and `sparse`, are imported by name, so ``--help`` stays fast.
"""

from oddgraph._core.durations import (
    EPOCH_SECONDS_RANGE,
    EPOCH_TICKS_PER_SECOND,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    SECONDS_PER_UNIT,
    convert_to_seconds,
    detect_epoch_unit,
    normalise_duration,
    parse_duration,
)
from oddgraph._core.errors import ClusterError, InputError, InsufficientMemoryError, make_unknown_name_error
from oddgraph._core.fork import require_unforked_process
from oddgraph._core.progress import show_progress
from oddgraph._core.records import decode_value, encode_record, model_record
from oddgraph._core.text import (
    escape_control_characters,
    format_count,
    format_flag,
    format_names,
    format_option,
    quote_value,
)

__all__ = [
    "EPOCH_SECONDS_RANGE",
    "EPOCH_TICKS_PER_SECOND",
    "SECONDS_PER_DAY",
    "SECONDS_PER_HOUR",
    "SECONDS_PER_UNIT",
    "ClusterError",
    "InputError",
    "InsufficientMemoryError",
    "convert_to_seconds",
    "decode_value",
    "detect_epoch_unit",
    "encode_record",
    "escape_control_characters",
    "format_count",
    "format_flag",
    "format_names",
    "format_option",
    "make_unknown_name_error",
    "model_record",
    "normalise_duration",
    "parse_duration",
    "quote_value",
    "require_unforked_process",
    "show_progress",
]
