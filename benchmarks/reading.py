"""The time and peak memory of read_graph, against polars parsing the same files as text.

edges    20,000,000 transfers with text IDs, an amount and a time
nodes    a node table of 7,700,000 rows with 1,900,000 edges
files    CPU time for 2,400,000 transfers in 24 files and in one file, as CSV and as Parquet
baseline CPU time for 20,000 to 5,000,000 transfers, against the checkout whose src directory --baseline names
formats  1,000,000 transfers in each format (100,000 for Excel and GraphML), against polars on the equivalent plain CSV
"""

import gzip
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import networkx as nx
import numpy as np
import polars as pl

from benchmarks import graphs
from benchmarks.harness import make_argument_parser, print_table, run_command, time_polars_parse

READ_GRAPH_SCRIPT = """
import sys, time
from oddgraph import read_graph
start_time = time.perf_counter()
read_graph(*sys.argv[1:])
print(time.perf_counter() - start_time)
"""
CPU_TIME_SCRIPT = """
import sys, time, numpy, polars, scipy.sparse
import_time = time.process_time()
from oddgraph import read_graph
start_time = time.process_time()
read_graph(sys.argv[1])
print(start_time - import_time, time.process_time() - start_time)
"""
SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "src"
CPU_TIME_REPEATS = 5
ROWS_PER_BATCH = 2_000_000


def format_account_ids(indices: np.ndarray) -> pl.Series:
    return "ACC" + pl.Series(indices).cast(pl.String).str.zfill(8)


def make_transfers(row_count: int, node_count: int, seed: int = 0) -> pl.DataFrame:
    """Return random transfers during 2026. Endpoints are uniform, which is the worst case for the CPU cache."""
    rng = np.random.default_rng(seed)
    source, target = map(format_account_ids, rng.integers(0, node_count, (2, row_count)))
    times = pl.Series(rng.integers(1_767_225_600, 1_798_761_600, row_count) * 10**6).cast(pl.Datetime("us"))
    amounts = rng.lognormal(5, 1.5, row_count).round(2)
    return pl.DataFrame(
        {"source": source, "target": target, "amount": amounts, "time": times.dt.strftime("%Y-%m-%d %H:%M:%S")}
    )


def compare_with_polars(name: str, paths: list[Path], polars_paths: list[Path]) -> list:
    """Return the table row for `read_graph` on `paths` against polars on `polars_paths`."""
    result = run_command([sys.executable, "-c", READ_GRAPH_SCRIPT, *paths])
    read_seconds, polars_seconds = float(result.stdout), time_polars_parse(polars_paths, repeats=2)
    return [name, read_seconds, polars_seconds, read_seconds / polars_seconds, result.peak_memory_gib]


def measure_edge_table(directory: Path, size_divisor: int) -> Iterator[list]:
    row_count, path = 20_000_000 // size_divisor, directory / "transfers.csv"
    with path.open("wb") as file:
        for offset in range(0, row_count, ROWS_PER_BATCH):
            batch = make_transfers(min(ROWS_PER_BATCH, row_count - offset), row_count // 10, seed=offset)
            batch.write_csv(file, include_header=offset == 0)
    yield compare_with_polars(f"{row_count:,} transfers among {row_count // 10:,} accounts", [path], [path])


def measure_node_table(directory: Path, size_divisor: int) -> Iterator[list]:
    node_count, paths = 7_700_000 // size_divisor, [directory / "edges.csv", directory / "nodes.csv"]
    source, target = graphs.make_power_law_edges(node_count, 1_900_000 // size_divisor)
    pl.DataFrame({"source": source, "target": target}).write_csv(paths[0])
    pl.DataFrame({"node": np.arange(node_count), "p": np.random.default_rng(0).random(node_count)}).write_csv(paths[1])
    yield compare_with_polars(f"{node_count:,} nodes, {len(source):,} edges", paths, paths)


def measure_formats(directory: Path, size_divisor: int) -> Iterator[list]:
    frame = make_transfers(1_000_000 // size_divisor, 100_000 // size_divisor)
    small_frame = frame.head(frame.height // 10)
    reference_path, small_reference_path = directory / "reference.csv", directory / "small-reference.csv"
    frame.write_csv(reference_path)
    small_frame.write_csv(small_reference_path)
    european_frame = frame.with_columns(
        pl.col("amount").cast(pl.String).str.replace(".", ",", literal=True) + " €",
        pl.col("time").str.to_datetime().dt.strftime("%d/%m/%Y %H:%M"),
    )
    network = nx.MultiDiGraph(
        (source, target, {"amount": amount, "time": time}) for source, target, amount, time in small_frame.rows()
    )
    writers: dict[str, Callable[[Path], object]] = {
        "clean.csv": frame.write_csv,
        "quoted.csv": lambda path: frame.write_csv(path, quote_style="always"),
        "european.csv": lambda path: path.write_bytes(european_frame.write_csv(separator=";").encode("cp1252")),
        "utf-16.tsv": lambda path: path.write_bytes(frame.write_csv(separator="\t").encode("utf-16")),
        "line-breaks-in-cells.csv": frame.with_columns(memo=pl.lit("two\nlines")).write_csv,
        "clean.csv.gz": lambda path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)),
        "clean.parquet": frame.write_parquet,
        "clean.jsonl": frame.write_ndjson,
        "small.xlsx": small_frame.write_excel,
        "small.graphml": lambda path: nx.write_graphml(network, path),
    }
    for name, write_file in writers.items():
        write_file(directory / name)
        polars_path = small_reference_path if name.startswith("small") else reference_path
        yield compare_with_polars(name, [directory / name], [polars_path])


def measure_cpu_times(runs: list[tuple[Path, Path]], directory: Path) -> np.ndarray:
    """Return (len(runs), 2): the least CPU seconds to import and to read, for each source directory and input.

    The runs alternate, each in a new process. Bytecode is cached in `directory`, as it is in an installed package.
    """
    env = {"PYTHONPYCACHEPREFIX": str(directory / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    outputs = [
        run_command([sys.executable, "-c", CPU_TIME_SCRIPT, path], env | {"PYTHONPATH": str(source)}).stdout.split()
        for _ in range(CPU_TIME_REPEATS)
        for source, path in runs
    ]
    return np.array(outputs, float).reshape(CPU_TIME_REPEATS, len(runs), 2).min(axis=0)


def compare_file_counts(directory: Path, size_divisor: int) -> Iterator[list]:
    frame = make_transfers(2_400_000 // size_divisor, 240_000 // size_divisor)
    for suffix, write_frame in (("csv", pl.DataFrame.write_csv), ("parquet", pl.DataFrame.write_parquet)):
        paths = [directory / f"hours-{suffix}", directory / f"day.{suffix}"]
        paths[0].mkdir()
        write_frame(frame, paths[1])
        for hour, part in enumerate(frame.iter_slices(frame.height // 24)):
            write_frame(part, paths[0] / f"{hour}.{suffix}")
        many, one = measure_cpu_times([(SOURCE_DIRECTORY, path) for path in paths], directory)[:, 1]
        yield [f"{frame.height:,} transfers as {suffix}", many, one, many / one]


def compare_with_baseline(directory: Path, size_divisor: int, baseline_directory: Path) -> Iterator[list]:
    for row_count in (count // size_divisor for count in (20_000, 500_000, 5_000_000)):
        make_transfers(row_count, row_count // 10).write_csv(path := directory / "compared.csv")
        current, baseline = measure_cpu_times([(SOURCE_DIRECTORY, path), (baseline_directory, path)], directory)
        yield [f"{row_count:,}", current[1], baseline[1], current[1] / baseline[1], current.sum() / baseline.sum()]


def main() -> None:
    polars_parts = {"edges": measure_edge_table, "nodes": measure_node_table, "formats": measure_formats}
    parser = make_argument_parser(__doc__)
    parser.add_argument("--baseline", type=Path, help="the src directory of another checkout")
    parser.add_argument("--parts", nargs="+", choices=[*polars_parts, "files", "baseline"])
    arguments = parser.parse_args()
    parts = arguments.parts or [*polars_parts, "files", *["baseline"] * bool(arguments.baseline)]
    if "baseline" in parts and not (arguments.baseline and (arguments.baseline / "oddgraph").is_dir()):
        parser.error("the part 'baseline' needs --baseline, a directory that contains the package oddgraph")
    size_divisor = 100 if arguments.quick else 1
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if measures := [polars_parts[name] for name in parts if name in polars_parts]:
            rows = (row for measure in measures for row in measure(directory, size_divisor))
            print_table(["Input", "read_graph (s)", "polars as text (s)", "Ratio", "Peak (GiB)"], rows)
        if "files" in parts:
            header = ["Input", "24 files (CPU s)", "One file (CPU s)", "Ratio"]
            print_table(header, compare_file_counts(directory, size_divisor))
        if "baseline" in parts:
            header = ["Rows", "read_graph (CPU s)", "Baseline (CPU s)", "Ratio", "Ratio with imports"]
            print_table(header, compare_with_baseline(directory, size_divisor, arguments.baseline))


if __name__ == "__main__":
    main()
