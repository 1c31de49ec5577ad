"""The options of `trace`."""

from dataclasses import dataclass
from typing import Any

from oddgraph.options.base import (
    OptionGroup,
    declare_option,
    make_choice_validator,
    make_integer_validator,
    make_number_validator,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class TraceOptions(OptionGroup):
    """Which transfers start a trace, how funds are attributed, and where the trace ends."""

    from_transfers: Any = declare_option(
        None, "ID", "Trace the transfer with this value in the edge ID column. Repeat it for several.", list[str]
    )
    from_rows: Any = declare_option(
        None, "N", "Trace this data row, counted from 0 as in --out-edges. Repeat it for several.", list[str]
    )
    direction: str = declare_option(
        "forward",
        "NAME",
        "forward: where the money went. backward: where it came from. Default {default}. Any other value names the "
        "direction column of a statement; repeat the flag to give both.",
        list[str],
        validate=make_choice_validator("forward", "backward"),
    )
    policy: str = declare_option(
        "proportional",
        "NAME",
        "How pooled funds leave an account: proportional, or fifo (first in, first out). Default {default}.",
        validate=make_choice_validator("proportional", "fifo"),
    )
    start_time: Any = declare_option(None, "TIME", "Follow no transfer before this, such as '2025-03-01 14:30'.")
    end_time: Any = declare_option(None, "TIME", "Follow no transfer after this. A date includes its whole day.")
    max_hops: int | None = declare_option(
        None, "N", "Follow the money for at most this many hops.", int, validate=make_integer_validator(1)
    )
    min_amount: float = declare_option(
        0.0,
        "AMOUNT",
        "Follow no transfer that carries less traced money than this.",
        float,
        validate=make_number_validator(lambda value: 0 <= value < float("inf"), "an amount of at least 0"),
        nullable=True,
    )
    trace_unfunded: bool = declare_option(
        False, None, "Also trace what an account that the money reached pays beyond its inflows in the data.", bool
    )
    stop_at: Any = declare_option(
        None, "ID|FILE", "End the trace at these accounts, such as exchanges. Repeat it for several.", list[str]
    )
