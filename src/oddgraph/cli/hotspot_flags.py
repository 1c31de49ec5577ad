"""The flags of the command ``hotspots``, grouped into the panels of ``--help``."""

from oddgraph.options.base import Flag, get_flags
from oddgraph.options.hotspots import (
    DEFAULT_REPLICATES,
    DEFAULT_TIME_LIMIT_SECONDS,
    HotspotDataOptions,
    HotspotTestOptions,
    MapOptions,
    TimeWindowOptions,
    WindowOptions,
)
from oddgraph.options.reading import ColumnOptions, ParseOptions
from oddgraph.options.search import EvidenceOptions, ExecutionOptions, StatisticOptions


def _select_flags(options_class: type, *names: str) -> tuple[Flag, ...]:
    flags = get_flags(options_class)
    return tuple(flags[name] for name in names or flags)


_MAP_FLAGS = _select_flags(MapOptions)
_TABLE_FLAGS = (
    *_select_flags(ColumnOptions, "node_id", "name", "source", "target"),
    Flag("time", "COLUMN", "The time of each event.", list[str]),
    *_select_flags(ParseOptions, "sheet", "separator", "header", "decimal", "date_order", "timezone", "encoding"),
)
READING_OPTION_NAMES = tuple(flag.name for flag in (*_MAP_FLAGS, *_TABLE_FLAGS))

HOTSPOT_PANELS = {
    "Common": (
        Flag("edges", "FILE", "The borders: a table with a row for each, or a GAL file."),
        Flag("top", "N|all", "How many clusters. Default 10."),
        Flag("out", "FILE", "Write the clusters' nodes as .geojson, .csv, .tsv, .parquet, .json or .jsonl."),
        Flag("out_edges", "FILE", "Write the borders within each cluster."),
        Flag("report", "FILE.html", "Write a report with a map, which opens in any browser."),
    ),
    "Data": (
        Flag("counts", "COLUMN", "Cases at each node."),
        *_select_flags(EvidenceOptions, "population", "baselines"),
        *_select_flags(HotspotDataOptions),
        *_select_flags(EvidenceOptions, "pvalues", "values"),
    ),
    "Map (recognised coordinates need no flag)": _MAP_FLAGS,
    "Window": (*_select_flags(WindowOptions), *_select_flags(TimeWindowOptions)),
    "Test": (
        *_select_flags(HotspotTestOptions),
        Flag("statistic", "NAME", "kulldorff, poisson or bernoulli; berk-jones, higher-criticism or fisher."),
        *_select_flags(StatisticOptions, "null", "alpha_max"),
        Flag("replicates", "N", f"Null replicates for the p-values; 0 for none. Default {DEFAULT_REPLICATES}.", int),
        Flag("time_limit", "SECONDS", f"Then report what is known. Default {DEFAULT_TIME_LIMIT_SECONDS}.", float),
        *_select_flags(ExecutionOptions, "seed", "threads", "cluster"),
    ),
    "Tables": _TABLE_FLAGS,
}
