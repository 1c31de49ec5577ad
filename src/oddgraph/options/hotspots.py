"""The options of `find_hotspots`, and the options of `read_graph` that describe a map."""

from dataclasses import dataclass
from typing import Any

from oddgraph.options.base import (
    OptionGroup,
    declare_option,
    make_choice_validator,
    make_integer_validator,
    make_number_validator,
)

DEFAULT_REPLICATES = 999  # as in SaTScan
DEFAULT_TIME_LIMIT_SECONDS = 600
DEFAULT_NEIGHBOUR_COUNT = 15  # as in FleXScan


@dataclass(frozen=True, kw_only=True, eq=False)
class MapOptions(OptionGroup):
    """Where the nodes are, and which rows belong to each."""

    geometry: Any = declare_option(None, "FILE", "The nodes' polygons or points: GeoJSON, a shapefile or a GeoPackage.")
    geometry_id: str | None = declare_option(None, "PROPERTY", "The property of --geometry that holds the node IDs.")
    coordinates: Any = declare_option(None, "X,Y", "Two node columns of planar coordinates.", list[str])
    lonlat: Any = declare_option(
        None, "LON,LAT", "Two node columns of longitude and latitude, for great-circle distances.", list[str]
    )
    events: Any = declare_option(None, "FILE", "A table with a row for each case: its node and its time.")
    strata: Any = declare_option(None)  # `HotspotDataOptions` declares the flag


@dataclass(frozen=True, kw_only=True, eq=False)
class HotspotDataOptions(OptionGroup):
    """The data of a hotspot scan, in addition to `EvidenceOptions`."""

    controls: Any = declare_option(None, "COLUMN", "Non-cases at each node, for the Bernoulli model.")
    strata: Any = declare_option(
        None,
        "COLUMN|FILE",
        "Adjust for covariates: their columns, or a table with a row for each node and stratum.",
        list[str],
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class WindowOptions(OptionGroup):
    """The sets of nodes that a hotspot scan compares."""

    window: str | None = declare_option(
        None,
        "NAME",
        "circle, ellipse, flexible or connected. Default: connected if there are edges, else circle.",
        validate=make_choice_validator("circle", "ellipse", "flexible", "connected"),
    )
    max_population: float | None = declare_option(
        0.5,
        "SHARE",
        "The largest share of the population in a cluster. Default {default}.",
        float,
        validate=make_number_validator(lambda value: 0 < value <= 1, "above 0 and at most 1, such as 0.1 for 10%"),
        nullable=True,
    )
    max_size: int | None = declare_option(
        None, "N", "The most nodes in a cluster.", int, validate=make_integer_validator(1)
    )
    neighbour_count: int | None = declare_option(
        None,
        "N",
        f"A cluster is among this many nodes nearest its centre, the centre included. Default {DEFAULT_NEIGHBOUR_COUNT}"
        " for flexible.",
        int,
        validate=make_integer_validator(1),
    )
    penalty: bool | None = declare_option(
        None,
        None,
        "Whether to penalise sprawl. Default: for ellipse, and for connected without --max-size.",
        bool,
        negatable=True,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeWindowOptions(OptionGroup):
    """The time intervals that a hotspot scan compares."""

    space_time: str | None = declare_option(
        None,
        "NAME",
        "prospective for clusters that last to the latest period, or retrospective for any.",
        validate=make_choice_validator("prospective", "retrospective"),
    )
    max_duration: int | None = declare_option(
        None, "N", "The most periods in a cluster. Default: half of them.", int, validate=make_integer_validator(1)
    )
    period: Any = declare_option(
        None, "PERIOD", "The node table's period column, or the length of a period, such as 7d or month."
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class HotspotTestOptions(OptionGroup):
    """What counts as a cluster, and which tests run."""

    tail: str = declare_option(
        "high",
        "high|low|both",
        "Which rates to look for. Default {default}.",
        validate=make_choice_validator("high", "low", "both"),
    )
    overdispersion: bool = declare_option(
        True, None, "Whether to run the second test, which allows for overdispersion.", bool, negatable=True
    )
