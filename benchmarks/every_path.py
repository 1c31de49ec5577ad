"""Times every feature through the API and the command line, on 1,000 edges, --large edges and ten times --large.

features  each reader, detector, statistic, type of shape and option, scan, the report and model files, on a
          power-law graph
graphs    the main code paths, through the API, on other graph families and p-value distributions
startup   --help and commands on a small input, relative to the import time of the libraries that they depend on

Growth is the value at the largest size divided by the value at a tenth of it. * marks a search that timed out.

--baseline compares this checkout with another instead. It runs each oddgraph command of the features and startup parts
on --large edges, alternating between the checkouts, and prints the best of three runs after one warm-up run.
"""

import argparse
import gzip
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import polars as pl
import scipy.io

import oddgraph as og
from benchmarks import graphs
from benchmarks.harness import (
    ODDGRAPH_COMMAND,
    CommandResult,
    make_argument_parser,
    print_table,
    run_command,
    time_call,
)
from oddgraph._core.durations import SECONDS_PER_DAY
from oddgraph._core.text import format_flag

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "src"
REPEAT_COUNT = 3
GRAPH_FAMILIES = {
    "power-law": graphs.make_power_law_edges,
    "bipartite": graphs.make_bipartite_edges,
    "dense": lambda node_count, edge_count, seed: graphs.make_dense_edges(edge_count, seed),
    "parallel edges": graphs.make_parallel_edges,
    "giant hub": graphs.make_giant_hub_edges,
}
PVALUE_COLUMNS = ("p", "flat", "tied", "on_hubs")
PVALUES = {"pvalues": "p"}
TEMPORAL = {"chronological": True, "within": "7d"}
QUERIES: dict[str, tuple[str, dict[str, Any]]] = {  # row name: (shape, options of find)
    **{name: ("path:4", {**PVALUES, "statistic": name}) for name in ("berk-jones", "higher-criticism", "fisher")},
    "poisson": ("path:4", {"counts": "cases", "baselines": "expected"}),
    "kulldorff": ("path:4", {"counts": "cases", "population": "population"}),
    "statistic none": ("ring:3", {"statistic": "none"}),
    **{
        shape: (shape, PVALUES)
        for shape in (
            *("ring:3..5", "star:8", "clique:4", "bipartite:2x3", "tree:7", "double-star:8", "connected:1..6"),
            *("cycle:3..6", "chain:5", "fan-in:6", "fan-out:6", "scatter-gather:5"),
        )
    },
    "pattern": ("(a)-[x]->(b)-[y]->(c) WHERE y.amount >= 0.8 * x.amount AND a.type <> c.type", PVALUES),
    "values": ("path:4", {"values": "balance"}),
    "history": ("path:4", {"history": "amount", "period": "7d"}),
    "edge_values": ("path:4", {"edge_values": "amount"}),
    "ranking evidence": ("ring:4", {}),
    "flow evidence": ("cycle:3..6", TEMPORAL),
    "chronological, within": ("chain:4", {**PVALUES, **TEMPORAL}),
    "keep": ("chain:4", {**PVALUES, "keep": 0.8}),
    "where, node_where": ("path:4", {**PVALUES, "where": "amount > 50", "node_where": "type = 'person'"}),
    "through": ("path:4", {**PVALUES, "through": "A1"}),
    "exclude, max_degree": ("path:4", {**PVALUES, "exclude": "A1", "max_degree": 50}),
    "edits": ("ring:4", {**PVALUES, "edits": 1}),
    "top 100, overlap": ("path:4", {**PVALUES, "top": 100, "overlap": True}),
    "denoise": ("path:4", {**PVALUES, "denoise": True}),
    "maxq": ("path:4", {**PVALUES, "method": "maxq"}),
    "99 replicates": ("path:4", {**PVALUES, "replicates": 99}),
    "99 replicates of flow": ("cycle:3..6", {**TEMPORAL, "replicates": 99}),
}


class Dataset:
    """A graph with timestamps, amounts and a column for every evidence source, as data frames and as files."""

    def __init__(self, family: str, edge_count: int, parent_directory: Path) -> None:
        rng = np.random.default_rng(edge_count)
        source, target = GRAPH_FAMILIES[family](edge_count // 5, edge_count, 11)
        degree = np.bincount(np.r_[source, target])
        node_count = len(degree)
        ids = "A" + pl.Series(np.arange(node_count)).cast(pl.String)
        population = rng.integers(500, 5000, node_count)
        self.directory = Path(tempfile.mkdtemp(dir=parent_directory))
        self.edges = pl.DataFrame({"from": ids.gather(source), "to": ids.gather(target)}).with_columns(
            amount=rng.lognormal(4, 1.5, edge_count).round(2) + 0.01,
            time=pl.from_epoch(pl.Series(1_767_225_600 + rng.integers(90 * SECONDS_PER_DAY, size=edge_count))),
        )
        self.nodes = pl.DataFrame({"id": ids}).with_columns(
            type=pl.Series(rng.choice(["person", "company"], node_count, p=[0.8, 0.2])),
            balance=rng.lognormal(7, 2, node_count).round(2),
            population=population,
            expected=population / 500,
            cases=rng.poisson(population / 500),
            p=rng.random(node_count),
            flat=0.1,
            tied=rng.choice([0.01, 0.1, 0.5, 1.0], node_count),
            on_hubs=(np.argsort(np.argsort(-degree - rng.random(node_count))) + 1) / (node_count + 1),
        )

    @cached_property
    def input_arguments(self) -> list[Any]:
        """The command-line arguments that name the CSV files, which are written on first access."""
        self.edges.write_csv(self.directory / "edges.csv")
        self.nodes.write_csv(self.directory / "nodes.csv")
        return [self.directory / "edges.csv", "--nodes", self.directory / "nodes.csv"]

    def build_graph(self) -> og.Graph:
        """Return a new `Graph`, so that no task benefits from properties that another task has cached."""
        return og.read_graph(self.edges, self.nodes)

    def build_networkx_graph(self) -> nx.MultiDiGraph:
        network = nx.MultiDiGraph()
        network.add_weighted_edges_from(self.edges.select("from", "to", "amount").iter_rows(), "amount")
        return network


class Task(NamedTuple):
    """One operation, as an API call and as an oddgraph command."""

    call_api: Callable[[], Any] | None = None
    arguments: list[Any] | None = None  # None if the command line has no equivalent
    setup_arguments: list[Any] | None = None  # an untimed command that writes a file which `arguments` reads


TaskFactory = Callable[[Dataset], Task]

FILE_WRITERS: dict[str, Callable[[Dataset, Path], Any]] = {
    "plain.csv": lambda dataset, path: dataset.edges.write_csv(path),
    "european.csv": lambda dataset, path: path.write_text(
        dataset.edges.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M"), "utf-16"
    ),
    "spaces.txt": lambda dataset, path: dataset.edges[:, :2].write_csv(path, separator=" ", include_header=False),
    "edges.csv.gz": lambda dataset, path: path.write_bytes(gzip.compress(dataset.edges.write_csv().encode(), 1)),
    "edges.parquet": lambda dataset, path: dataset.edges.write_parquet(path),
    "edges.jsonl": lambda dataset, path: dataset.edges.write_ndjson(path),
    "tenth.xlsx": lambda dataset, path: dataset.edges[: len(dataset.edges) // 10].write_excel(path),
    "tenth.graphml": lambda dataset, path: nx.write_graphml(
        nx.MultiDiGraph(dataset.edges[: len(dataset.edges) // 10, :2].rows()), path
    ),
    "graph.mat": lambda dataset, path: scipy.io.savemat(
        path, {"Network": dataset.build_graph().adjacency, "Attributes": dataset.nodes[:, 2:].to_numpy()}
    ),
}


def make_read_task(file_name: str, dataset: Dataset) -> Task:
    path = dataset.directory / file_name
    FILE_WRITERS[file_name](dataset, path)
    return Task(partial(og.read_graph, path), ["find", path, "--shape", "path:2", "--statistic", "none", "--top", 1])


def make_find_task(shape: str, find_options: dict[str, Any], time_limit: float, dataset: Dataset) -> Task:
    find_options = {"replicates": 0, "time_limit": time_limit} | find_options
    arguments = ["find", *dataset.input_arguments, "--shape", shape]
    for name, value in find_options.items():
        arguments += [format_flag(name)] if value is True else [format_flag(name), value]
    return Task(partial(og.find, dataset.build_graph(), shape, **find_options), arguments)


def make_rank_task(dataset: Dataset) -> Task:
    graph = dataset.build_graph()
    arguments = ["rank", *dataset.input_arguments, "--out", dataset.directory / "ranked.csv"]
    return Task(lambda: og.rank(graph).to_frame(), arguments)


def make_training_task(detector_name: str, dataset: Dataset) -> Task:
    graph = dataset.build_graph()
    make_detector = og.EGAE if detector_name == "egae" else og.EGAE.dominant
    arguments = ["rank", *dataset.input_arguments, "--detector", detector_name, "--epochs", 2]
    return Task(lambda: og.rank(graph, make_detector(epochs=2)), arguments)


def make_model_file_task(dataset: Dataset) -> Task:
    graph, path = dataset.build_graph(), dataset.directory / "model.safetensors"
    detector = og.Contrast().fit(dataset.build_graph())
    return Task(
        lambda: (detector.save(path), og.rank(graph, og.load_detector(path))),
        ["rank", *dataset.input_arguments, "--model", path],
        setup_arguments=["rank", *dataset.input_arguments, "--save", path],
    )


def make_scan_task(time_limit: float, dataset: Dataset) -> Task:
    arguments = ["scan", *dataset.input_arguments, "--time-limit", time_limit]
    return Task(partial(og.scan, dataset.build_graph(), time_limit=time_limit), arguments)


def make_report_task(dataset: Dataset) -> Task:
    matches, path = og.find(dataset.build_graph(), "star:5", replicates=0), dataset.directory / "report.html"
    return Task(partial(og.write_report, matches, path), ["rank", *dataset.input_arguments, "--report", path])


def get_feature_tasks(time_limit: float) -> dict[str, TaskFactory]:
    return {
        **{f"read {name}": partial(make_read_task, name) for name in FILE_WRITERS},
        "read pandas": lambda dataset: Task(partial(og.read_graph, dataset.edges.to_pandas())),
        "from_networkx": lambda dataset: Task(partial(og.Graph.from_networkx, dataset.build_networkx_graph())),
        "rank, with all reasons": make_rank_task,
        **{f"rank by {name}, 2 epochs": partial(make_training_task, name) for name in ("egae", "dominant")},
        "save, load and score": make_model_file_task,
        **{f"find: {name}": partial(make_find_task, *query, time_limit) for name, query in QUERIES.items()},
        "scan": partial(make_scan_task, 6 * time_limit),
        "report": make_report_task,
    }


def get_stress_tasks(time_limit: float) -> dict[str, TaskFactory]:
    return {
        "rank": make_rank_task,
        "flow cycle:3..6": partial(make_find_task, "cycle:3..6", TEMPORAL, time_limit),
        **{
            f"{shape}, {column}": partial(make_find_task, shape, {"pvalues": column}, time_limit)
            for shape in ("ring:4", "tree:7")
            for column in PVALUE_COLUMNS
        },
    }


def get_startup_tasks(dataset: Dataset) -> dict[str, Task]:
    find_arguments = ["find", *dataset.input_arguments, "--shape"]
    return {
        "oddgraph --help": Task(arguments=["--help"]),
        "oddgraph rank": Task(arguments=["rank", *dataset.input_arguments]),
        "oddgraph find, with p-values": Task(arguments=[*find_arguments, "ring:3", "--pvalues", "p"]),
        "oddgraph find, by the ranking": Task(arguments=[*find_arguments, "ring:3"]),
        "oddgraph find, by flow": Task(arguments=[*find_arguments, "cycle:3..6"]),
    }


def time_api_call(make_task: TaskFactory, dataset: Dataset) -> tuple[float, bool]:
    """Return the minimum seconds of `REPEAT_COUNT` calls, each on a new graph, and whether that call timed out.

    No further call starts once the calls have taken 2 seconds in total.
    """
    timings: list[tuple[float, Any]] = []
    while len(timings) < REPEAT_COUNT and sum(seconds for seconds, _ in timings) < 2:
        timings.append(time_call(make_task(dataset).call_api))
    seconds, result = min(timings, key=lambda timing: timing[0])
    return seconds, getattr(result, "complete", True) is False and seconds > 5


def measure_api(make_task: TaskFactory, datasets: list[Dataset]) -> list[str]:
    """Return two table cells: the seconds on each of the three `datasets`, and their growth."""
    make_task(datasets[0]).call_api()  # compiles the kernels
    timings = [time_api_call(make_task, dataset) for dataset in datasets]
    durations = " / ".join(f"{seconds:.3g}{'*' if timed_out else ''}" for seconds, timed_out in timings)
    return [durations, f"{timings[2][0] / timings[1][0]:.1f}"]


def measure_commands(tasks: list[Task]) -> list[str]:
    """Return four table cells for the three `tasks`: seconds, their growth, peak memory and its growth."""
    if tasks[0].arguments is None:
        return [""] * 4
    small, large, largest = (run_command([*ODDGRAPH_COMMAND, *task.arguments]) for task in tasks)
    return [
        f"{small.seconds:.1f} / {large.seconds:.1f} / {largest.seconds:.1f}",
        f"{largest.seconds / large.seconds:.1f}",
        f"{largest.peak_memory_gib:.2f}",
        f"{largest.peak_memory_gib / large.peak_memory_gib:.1f}",
    ]


def measure_startup(dataset: Dataset, repeats: int) -> list[list[Any]]:
    """Return a row for each command: its median seconds after a warm-up run, and the ratio to the import time."""
    commands = {"the imports": [sys.executable, "-c", "import numba, polars, scipy.sparse, sklearn.utils"]}
    commands |= {name: [*ODDGRAPH_COMMAND, *task.arguments] for name, task in get_startup_tasks(dataset).items()}
    rounds = [[run_command(command).seconds for command in commands.values()] for _ in range(1 + repeats)]
    medians = [statistics.median(durations) for durations in zip(*rounds[1:], strict=True)]
    return [[name, seconds, seconds / medians[0]] for name, seconds in zip(commands, medians, strict=True)]


def run_in_checkout(task: Task, source_directory: Path) -> CommandResult:
    """Run the command of `task` with the package in `source_directory`.

    The same checkout runs the setup command first, since one checkout may not be able to read the other's model files.
    """
    environment = {"PYTHONPATH": str(source_directory)}
    if task.setup_arguments:
        run_command([*ODDGRAPH_COMMAND, *task.setup_arguments], environment)
    return run_command([*ODDGRAPH_COMMAND, *task.arguments], environment)


def compare_checkouts(task: Task, baseline_directory: Path) -> list[Any]:
    """Return four table cells: each checkout's minimum seconds, their ratio, and whether all outputs are identical."""
    directories = baseline_directory, SOURCE_DIRECTORY
    rounds = [[run_in_checkout(task, directory) for directory in directories] for _ in range(1 + REPEAT_COUNT)]
    baseline_results, current_results = zip(*rounds[1:], strict=True)  # round 0 is the warm-up
    baseline_seconds = min(result.seconds for result in baseline_results)
    current_seconds = min(result.seconds for result in current_results)
    if len({result.stdout for result in baseline_results}) > 1:
        comparison = "no, the baseline's own runs differ"
    else:
        comparison = "yes" if all(result.stdout == baseline_results[0].stdout for result in current_results) else "no"
    return [baseline_seconds, current_seconds, current_seconds / baseline_seconds, comparison]


def print_baseline_comparison(arguments: argparse.Namespace, edge_count: int, directory: Path) -> None:
    dataset = Dataset("power-law", edge_count, directory)

    def generate_tasks() -> Iterator[tuple[str, Task]]:
        if "features" in arguments.parts:
            factories = get_feature_tasks(arguments.limit).items()
            yield from ((name, make_task(dataset)) for name, make_task in factories if arguments.only.search(name))
        if "startup" in arguments.parts:
            yield from (
                (name, task) for name, task in get_startup_tasks(dataset).items() if arguments.only.search(name)
            )

    print_table(
        [f"command, on {edge_count:,} edges", "baseline (s)", "this checkout (s)", "ratio", "identical output"],
        ([name, *compare_checkouts(task, arguments.baseline)] for name, task in generate_tasks() if task.arguments),
    )


def print_scaling_tables(arguments: argparse.Namespace, large_edge_count: int, directory: Path) -> None:
    edge_counts = (1_000, large_edge_count, 10 * large_edge_count)
    api_header = ["API seconds at " + " / ".join(f"{count:,}" for count in edge_counts) + " edges", "growth"]

    def generate_feature_rows() -> Iterator[list[str]]:
        datasets = [Dataset("power-law", count, directory) for count in edge_counts]
        for name, make_task in get_feature_tasks(arguments.limit).items():
            if arguments.only.search(name):
                row = [name, *measure_api(make_task, datasets)]
                yield row + ([""] * 4 if arguments.api_only else measure_commands(list(map(make_task, datasets))))

    def generate_graph_rows() -> Iterator[list[str]]:
        for family in GRAPH_FAMILIES:
            datasets = [Dataset(family, count, directory) for count in edge_counts]
            for name, make_task in get_stress_tasks(arguments.limit).items():
                if arguments.only.search(f"{family} {name}"):
                    yield [family, name, *measure_api(make_task, datasets)]

    if "features" in arguments.parts:
        print_table(["path", *api_header, "command seconds", "growth", "peak GiB", "growth"], generate_feature_rows())
    if "graphs" in arguments.parts:
        print_table(["graph", "path", *api_header], generate_graph_rows())
    if "startup" in arguments.parts:
        rows = measure_startup(Dataset("power-law", edge_counts[0], directory), 1 if arguments.quick else 5)
        print_table(["command", "seconds", "over the imports"], rows)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=["features", "graphs", "startup"])
    parser.add_argument("--only", type=re.compile, default="", help="a regular expression that selects rows by name")
    parser.add_argument("--large", type=int, default=100_000, help="the edge count of the large input")
    parser.add_argument("--limit", type=float, default=10, help="each search's time limit; scan has six times this")
    parser.add_argument("--api-only", action="store_true")
    parser.add_argument("--baseline", type=Path, metavar="DIRECTORY", help="the src directory of another checkout")
    arguments = parser.parse_args()
    # Python ignores a wrong PYTHONPATH, and would import the installed package as the baseline.
    if arguments.baseline and not (arguments.baseline / "oddgraph/__init__.py").is_file():
        parser.error(f"--baseline {arguments.baseline} does not contain the package oddgraph")
    print_tables = print_baseline_comparison if arguments.baseline else print_scaling_tables
    with tempfile.TemporaryDirectory() as directory:
        print_tables(arguments, 2_000 if arguments.quick else arguments.large, Path(directory))


if __name__ == "__main__":
    main()
