"""One function for each command. Each reads the graph, calls the library, writes the output files and prints.

The arguments are the paths `edges`, the `options` on the command line, and the `command_line` itself.
"""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import oddgraph as og
from oddgraph._core import format_count
from oddgraph._core.formatting import format_table
from oddgraph._core.output import validate_output_path, validate_table_path, write_frame
from oddgraph.cli import flags
from oddgraph.cli.terminal import get_terminal_width, print_notes, print_result, report_compilation
from oddgraph.detectors.registry import DEFAULT_DETECTOR, create_detector
from oddgraph.io.sources import list_files
from oddgraph.query import ConnectedSet, is_shape_expression, parse_shape
from oddgraph.report.tables import SIGNIFICANCE_HEADINGS, build_overview_frame
from oddgraph.results.subgraph import format_nodes

Options = dict[str, Any]  # the values of the flags on the command line, by option name

_OUTPUT_VALIDATORS = {
    "out": validate_table_path,
    "out_edges": validate_table_path,
    "out_exits": validate_table_path,
    "report": validate_output_path,
    "save": validate_output_path,
}
# In addition to the options of `read_graph`.
_INPUT_FILE_OPTION_NAMES = ("model", "shape", "exclude", "known", "store", "from_", "stop_at")
# find's --period is a column name or a duration. `read_graph` recognises a column named after a unit without a flag.
_DURATION_PATTERN = re.compile(r"[\d.].*|minute|hour|day|week|month|quarter|year", re.IGNORECASE)


class Invocation:
    """Reads a command's graph and writes its outputs. No output may replace an input."""

    def __init__(self, edges: list[str] | None, read_options: Options, options: Options, command_line: str) -> None:
        """Parse ``--top`` in `options`, and pop and validate the output paths, before any computation starts.

        `edges` and `read_options` are the arguments of `read_graph`. The report quotes `command_line`.
        """
        if "top" in options:
            options["top"] = _parse_top_option(options["top"])
        self.edges, self.read_options, self.command_line = edges, read_options, command_line
        self.output_paths = _pop_options(options, _OUTPUT_VALIDATORS)
        self.input_paths = _find_files([*read_options.values(), *map(options.get, _INPUT_FILE_OPTION_NAMES)])
        self.input_paths += [*list_files(edges), *list_files(read_options.get("nodes"))]
        for name, path in self.output_paths.items():
            _OUTPUT_VALIDATORS[name](path, self.input_paths)
        report_path = self.output_paths.get("report")
        if report_path is not None and Path(report_path).suffix.lower() not in (".html", ".htm"):
            raise og.InputError(f"The report is a web page. End its name with .html, in place of {report_path}.")
        for first, second in combinations(self.output_paths.values(), 2):
            if os.path.realpath(os.path.expanduser(first)) == os.path.realpath(os.path.expanduser(second)):
                raise og.InputError(f"Two results would both be written to {first}. Give each its own name.")

    def read_graph(self) -> "og.Graph":
        """Read the graph and print its notes. Its `files` include every input of the command."""
        graph = og.read_graph(self.edges, **self.read_options)
        print_notes(graph.notes)
        return replace(graph, files=(*graph.files, *self.input_paths))

    def write_outputs(self, result: Any) -> None:
        """Write the requested tables and report of `result`, a `Ranking` or `Matches`, and list every output path."""
        if "out" in self.output_paths:
            write_frame(result.to_frame(), self.output_paths["out"], result.graph.files)
        if "out_edges" in self.output_paths:
            write_frame(result.edges_frame(), self.output_paths["out_edges"], result.graph.files)
        if "report" in self.output_paths:
            og.write_report(result, self.output_paths["report"], command=self.command_line)
        print_notes(f"Wrote {path}." for path in self.output_paths.values())


@report_compilation()
def run_rank(edges: list[str], options: Options, command_line: str) -> None:
    invocation = Invocation(edges, _pop_options(options, flags.READING_OPTION_NAMES), options, command_line)
    detector = _build_detector(options)
    if options.get("review", 1) < 1:
        raise og.InputError(f"--review must be a whole number, 1 or more, not {options['review']}.")
    graph = invocation.read_graph()
    if "explain" in options and graph.locate([options["explain"]])[0] < 0:
        raise og.InputError(f"There is no node {options['explain']!r} to explain. Give its ID as the tables have it.")
    ranking = og.rank(graph, detector, known=options.get("known"))
    print_notes(ranking.notes)
    if "save" in invocation.output_paths:
        ranking.save(invocation.output_paths["save"])
    invocation.write_outputs(ranking)
    if "explain" in options:
        print_result(*str(ranking.explain(options["explain"])).split("\n"))
    else:
        _print_table(_select_printed_nodes(ranking, options).select("rank", pl.exclude("rank")))
    if (labels := ranking.held_out_labels) is not None:
        _print_metrics(labels, ranking.scores)


def _select_printed_nodes(ranking: "og.Ranking", options: Options) -> pl.DataFrame:
    """Return the rows of ``--review``, or else of the ``--top`` nodes that are not known."""
    if "review" in options:
        return ranking.describe_nodes(ranking.graph.locate(ranking.select_for_review(options["review"])))
    order = ranking.order if ranking.known is None else ranking.order[ranking.known[ranking.order] < 0]
    return ranking.describe_nodes(order[: options.get("top", flags.PRINTED_NODE_COUNT)])


def prepare_scan(edges: list[str], options: Options, command_line: str) -> tuple[Invocation, Any]:
    """Remove the reading, output and detector options from `options`, and return the invocation and the detector."""
    invocation = Invocation(edges, _pop_options(options, flags.READING_OPTION_NAMES), options, command_line)
    return invocation, _build_detector(options)


@report_compilation()
def run_scan(edges: list[str], options: Options, command_line: str) -> None:
    invocation, detector = prepare_scan(edges, options, command_line)
    if any(
        os.path.realpath(path) == os.path.realpath(options.get("store", ""))
        for path in invocation.output_paths.values()
    ):
        raise og.InputError(f"A result would replace the case store {options['store']}. Give it another name.")
    cases = og.scan(invocation.read_graph(), detector=detector, **options)
    _write_and_print_verdict(cases, invocation)
    if cases:
        _print_matches(cases, build_overview_frame(cases))


@report_compilation()
def run_find(edges: list[str], options: Options, command_line: str) -> None:
    read_options = _pop_options(options, (name for name in flags.READING_OPTION_NAMES if name != "period"))
    has_node_evidence = not options.keys().isdisjoint(("history", "counts", "pvalues", "values"))
    has_period_table = "nodes" in read_options and "period" in options and has_node_evidence
    if has_period_table and not _DURATION_PATTERN.fullmatch(options["period"]):
        read_options["period"] = options["period"]
    invocation = Invocation(edges, read_options, options, command_line)
    matches = og.find(invocation.read_graph(), **options)
    _write_and_print_verdict(matches, invocation)
    if matches:
        table = build_overview_frame(matches, has_summary=False)
        if matches[0].family == "pattern":  # The text of a pattern is too long to repeat in each row.
            table = table.drop("shape")
        _print_matches(matches, table.with_columns(nodes=pl.Series(list(map(_format_match_nodes, matches)))))
    elif matches.occurs is False and not _is_connected_set(options["shape"]):
        print_result(f"For near matches, allow missing edges with --edits {options.get('edits', 0) + 1}.")


def _pop_options(options: Options, names: Iterable[str]) -> Options:
    """Remove those of `names` that `options` contains, and return them with their values."""
    return {name: options.pop(name) for name in names if name in options}


def _find_files(option_values: Iterable[Any]) -> list[Path]:
    """Return the strings in `option_values`, and in its lists, that are paths of existing files."""
    items = [item for value in option_values for item in (value if isinstance(value, list) else [value])]
    paths = [os.path.expanduser(item) for item in items if isinstance(item, str)]
    return [Path(path) for path in paths if os.path.isfile(path)]


def _parse_top_option(text: str) -> int | None:
    """Return the count that the `text` of ``--top`` gives, or None for all."""
    is_count = text.isdecimal() and int(text) >= 1
    if not is_count and text.lower() not in ("all", "none"):
        raise og.InputError(f"--top must be a whole number, 1 or more, or 'all', not {text!r}.")
    return int(text) if is_count else None


def _build_detector(options: Options) -> Any:
    """Remove the detector's options from `options`, and return the detector of ``--model`` or an unfitted one."""
    detector_options = _pop_options(options, flags.DETECTOR_OPTION_NAMES)
    name = options.pop("detector", None)
    if "model" not in options:
        return create_detector(name or DEFAULT_DETECTOR, seed=options.get("seed", 0), **detector_options)
    if name or detector_options.keys() - {"device"}:
        raise og.InputError("--model already says which detector to use, and its settings. Leave out the others.")
    detector = og.load_detector(options.pop("model"))
    vars(detector).update(detector_options)
    return detector


def _is_connected_set(shape: str) -> bool:
    """Return whether the value of ``--shape`` is a connected set, which has no query edge for an edit to remove."""
    return is_shape_expression(shape) and isinstance(parse_shape(shape)[0], ConnectedSet)


def _write_and_print_verdict(matches: "og.Matches", invocation: Invocation) -> None:
    print_notes([*(() if matches.ranking is None else matches.ranking.notes), *matches.notes])
    invocation.write_outputs(matches)
    print_result(matches.verdict)


def _print_matches(matches: "og.Matches", table: pl.DataFrame) -> None:
    """Print `table`, which has a row for each of `matches`, and compare the matches with the graph's labels."""
    null_text = f" Null: {matches.null}." if matches.null else ""
    print_result(f"Evidence: {matches.evidence}. Statistic: {matches.statistic}.{null_text}", "")
    if "score" in table.columns:
        table = table.with_columns(score=pl.Series([f"{match.score:.4f}" for match in matches]).str.to_decimal(scale=4))
    if "significance" in table.columns:
        _print_cases_by_significance(table)
    else:
        _print_table(table)
    if (labels := matches.graph.labels) is not None:
        node_indices = list({node_index for match in matches for node_index in match.node_numbers})
        anomaly_count = (labels[node_indices] == 1).sum()
        print_result(
            "", f"Of {format_count(len(node_indices), 'node')} shown, {anomaly_count:,} are labelled anomalous."
        )
        if matches.ranking is not None and (labels := matches.ranking.held_out_labels) is not None:
            _print_metrics(labels, matches.ranking.scores)


def _print_cases_by_significance(table: pl.DataFrame) -> None:
    for index, (key, cases) in enumerate(table.group_by("significance", maintain_order=True)):
        print_result(*[""] * index, SIGNIFICANCE_HEADINGS[key[0]] + ":")
        _print_table(cases.drop("significance"))


def _format_match_nodes(match: "og.Match") -> str:
    missing_edges = ", ".join(f"{tail} - {head}" for tail, head in match.missing)
    return ", ".join(format_nodes(match)) + (f"; missing {missing_edges}" if missing_edges else "")


def _print_table(table: pl.DataFrame) -> None:
    print_result(*format_table(table, width=get_terminal_width(sys.stdout)))


def _print_metrics(labels: np.ndarray, scores: np.ndarray) -> None:
    try:
        metrics = og.evaluate(labels, scores)
    except og.InputError as error:  # The labels have only one class. The ranking is still valid.
        print_notes([str(error)])
    else:
        print_result("", f"The ranking against the labels: {metrics}")
