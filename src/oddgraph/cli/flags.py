"""The flags of each command, grouped into the panels of ``--help``.

A flag has the name of its Python option, and takes its help text from that option's declaration. Only flags without a
Python option are declared here. A flag that is not given keeps the library's default.
"""

from oddgraph.detectors.options import DetectorOptions
from oddgraph.detectors.registry import DEFAULT_DETECTOR, DETECTORS
from oddgraph.options.base import Flag, get_flags
from oddgraph.options.reading import ColumnOptions, LabelOptions, ParseOptions
from oddgraph.options.scan import ScanOptions
from oddgraph.options.search import (
    ConstraintOptions,
    EvidenceOptions,
    ExecutionOptions,
    FilterOptions,
    SearchOptions,
    StatisticOptions,
)
from oddgraph.options.trace import TraceOptions

Panels = dict[str, tuple[Flag, ...]]

PRINTED_NODE_COUNT = 20
DEFAULT_HTTP_PORT = 8642

_NODES = Flag("nodes", "FILE", "A table with a row for each node.")
_KNOWN = Flag("known", "FILE", "Learn from these IDs and labels. A list of IDs alone names anomalous nodes.")
_OUT = Flag("out", "FILE", "Write the result as .csv, .tsv, .parquet, .json or .jsonl.")
_OUT_EDGES = Flag("out_edges", "FILE", "Write the supporting rows, with your own columns.")
_REPORT = Flag("report", "FILE.html", "Write a report that opens in any browser.")
_DETECTOR_CHOICE = (
    Flag("detector", "NAME", f"One of {', '.join(DETECTORS)}. Default {DEFAULT_DETECTOR}."),
    Flag("model", "FILE", "Score with a saved detector, on the scale of the graph that it was fitted to."),
)
# A flag that several detectors share is listed under the first of them.
_DETECTOR_NAMES_BY_FLAG = {flag: name for name, entry in reversed(DETECTORS.items()) for flag in entry.flags}
DETECTOR_OPTION_NAMES = tuple(flag.name for flag in _DETECTOR_NAMES_BY_FLAG)


def _select_flags(options_class: type, *names: str, excluded: tuple[str, ...] = ()) -> tuple[Flag, ...]:
    """Return the flags `names` of `options_class`, or all but the `excluded` ones if no name is given."""
    flags = get_flags(options_class)
    return tuple(flags[name] for name in names or flags if name not in excluded)


def _build_reading_panels(*excluded: str) -> Panels:
    return {
        "Columns (recognised names need no flag)": _select_flags(ColumnOptions, excluded=("label", *excluded)),
        "Labels": (*_select_flags(ColumnOptions, "label"), *_select_flags(LabelOptions)),
        "Files": _select_flags(ParseOptions),
    }


READING_OPTION_NAMES = ("nodes", *(flag.name for flags in _build_reading_panels().values() for flag in flags))

RANK_PANELS: Panels = {
    "Common": (
        _NODES,
        Flag("top", "N|all", f"How many nodes to print. Default {PRINTED_NODE_COUNT}. --out always holds every node."),
        Flag("explain", "ID", "Show the parts of this node's score, and the columns and neighbours behind them."),
        _KNOWN,
        Flag("review", "N", "Print the N nodes that are most worth reviewing next, in place of the top.", int),
        _OUT,
        _REPORT,
    ),
    **_build_reading_panels(),
    "Detector": (
        *_DETECTOR_CHOICE,
        Flag("save", "FILE", "Save the fitted detector, for --model."),
        *_select_flags(DetectorOptions),
    ),
    **{
        f"With --detector {name}": tuple(flag for flag, owner in _DETECTOR_NAMES_BY_FLAG.items() if owner == name)
        for name in DETECTORS
    },
}
FIND_PANELS: Panels = {
    "Common": (
        Flag("shape", "SHAPE", "Such as ring:4, cycle:3..6, a pattern, or an edge list's file.", required=True),
        _NODES,
        *_select_flags(SearchOptions, "top"),
        _OUT,
        _OUT_EDGES,
        _REPORT,
    ),
    "Evidence (with none: the ranking, and the flow of timed edges)": _select_flags(EvidenceOptions),
    "Constraints": (
        *_select_flags(ConstraintOptions),
        Flag("directed_shape", None, "Follow the direction of the edges in a shape's file.", bool),
        *_select_flags(FilterOptions),
    ),
    **_build_reading_panels("period"),  # find's --period is an evidence option
    "Search": (
        *_select_flags(StatisticOptions),
        *_select_flags(SearchOptions, excluded=("top",)),
        *_select_flags(ExecutionOptions),
    ),
}
SCAN_PANELS: Panels = {
    "Common": (_NODES, *_select_flags(ScanOptions, excluded=("replicates",)), _REPORT, _OUT, _OUT_EDGES),
    "Filters": _select_flags(FilterOptions),
    **_build_reading_panels(),
    "Detector": (*_DETECTOR_CHOICE, _KNOWN),
    "Search": (*_select_flags(ScanOptions, "replicates"), *_select_flags(ExecutionOptions, excluded=("replicates",))),
}
TRACE_PANELS: Panels = {
    "Common": (
        Flag("from_", "ID|FILE", "The account whose money to trace. Repeat it for several.", list[str]),
        _NODES,
        Flag("top", "N|all", f"How many exits to print. Default {PRINTED_NODE_COUNT}."),
        _REPORT,
        _OUT,
        _OUT_EDGES,
        Flag("out_exits", "FILE", "Write where the money ended, with the amount for each exit."),
    ),
    "Trace": _select_flags(TraceOptions),
    **_build_reading_panels("direction"),  # trace's --direction also names a statement's column
}
SERVE_PANELS: Panels = {
    **SCAN_PANELS,
    "Common": (
        Flag("store", "FILE", "The case store, which keeps cases and verdicts. Created if missing.", required=True),
        _NODES,
        *_select_flags(ScanOptions, excluded=("replicates", "store", "include_dismissed")),
        Flag("http_port", "N", f"The port to listen on. Default {DEFAULT_HTTP_PORT}, or any free one if taken.", int),
    ),
}
