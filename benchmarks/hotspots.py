"""`find_hotspots`: known answers, false alarms, and speed against a vectorised NumPy scan.

python -m benchmarks.hotspots --data DIRECTORY [--parts known false-alarms power peer prospective connected]

The directory holds maps/. Each size of the last two parts runs in a process of its own, for its peak memory.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
from scipy.spatial import Delaunay
from scipy.special import xlogy

import oddgraph as og
from benchmarks.connected import sample_walk_nodes
from benchmarks.harness import make_argument_parser, print_table, run_command, run_selected_parts, time_call

POISSON = {"counts": "cases", "population": "population"}
NULL_MODELS: dict[str, dict[str, Any]] = {
    "Poisson": POISSON,
    "Poisson, low rates": POISSON | {"tail": "low"},
    "Poisson, both tails": POISSON | {"tail": "both"},
    "expected counts": {"counts": "cases", "baselines": "expected"},
    "Bernoulli": {"counts": "cases", "controls": "controls"},
    "strata": {"counts": "confounded", "population": "population", "strata": "urban"},
    "p-values": {"pvalues": "p"},
    "prospective": POISSON | {"space_time": "prospective"},
    "retrospective": POISSON | {"space_time": "retrospective"},
    "permutation": {"counts": "confounded", "space_time": "retrospective"},
    "overdispersed": {"counts": "overdispersed", "population": "population", "overdispersion": True},
    "overdispersed, prospective": {
        "counts": "overdispersed",
        "population": "population",
        "space_time": "prospective",
        "overdispersion": True,
    },
}


def report_known_answers(arguments: argparse.Namespace) -> None:
    def read_map(name: str, coordinates: tuple[str, str], nodes: Any = None) -> og.Graph:
        directory = arguments.data / "maps" / name
        nodes = directory / "nodes.csv" if nodes is None else nodes
        return og.read_graph(directory / "borders.csv", nodes, coordinates=coordinates)

    degrees, maps = ("longitude", "latitude"), arguments.data / "maps"
    northeast, new_york = read_map("northeast", ("x", "y")), read_map("new-york", degrees)
    new_mexico = read_map(
        "new-mexico", degrees, pl.read_csv(maps / "new-mexico/counts.csv").filter(pl.col("year") < 1990)
    )
    controls = new_york.get_node_values("population") - new_york.get_node_values("cases")
    circle, flexible = POISSON | {"window": "circle"}, {"window": "flexible", "neighbour_count": 10, "counts": "cases"}
    prospective = {"counts": "count", "baselines": "expected", "space_time": "prospective", "max_duration": 4}
    scans = [
        ("northeast, circle", northeast, circle, [45.1307, 42.7493]),
        ("new-york, circle", new_york, circle | {"max_population": 0.1}, [11.5773, 9.0197]),
        ("new-york, flexible", new_york, flexible | POISSON, [11.6713]),
        ("new-york, flexible, Bernoulli", new_york, flexible | {"controls": controls}, [11.6797]),
        (
            "pennsylvania, strata",
            read_map("pennsylvania", ("x", "y")),
            circle | {"strata": maps / "pennsylvania/strata.csv"},
            [17.6629],
        ),
        ("new-mexico, prospective", new_mexico, prospective | {"window": "circle", "max_size": 15}, [9.1806]),
        ("northeast, connected, 20 nodes", northeast, POISSON | {"max_size": 20, "replicates": 99}, [148.8356]),
    ]

    def iterate_rows() -> Iterator[tuple]:
        for name, graph, options, known_scores in scans:
            options = {"replicates": 99 if arguments.quick else 9999, "overdispersion": False} | options
            for found, known in zip(
                og.find_hotspots(graph, top=len(known_scores), **options), known_scores, strict=True
            ):
                yield name, len(found.nodes), f"{found.score:.4f}", f"{known:.4f}", f"{found.p_value:.2g}"

    print_table(["scan", "nodes", "score", "known score", "p-value"], iterate_rows())


def make_map(node_count: int, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the borders and nodes of a Delaunay triangulation of random points, with log-normal populations."""
    points = rng.random((node_count, 2))
    triangles = Delaunay(points).simplices
    pairs = np.sort(np.concatenate([triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]), axis=1)
    nodes = {"id": np.arange(node_count), "x": points[:, 0], "y": points[:, 1]}
    population = rng.lognormal(9, 0.7, node_count).round()
    return pl.DataFrame(pairs, ["from", "to"]).unique(maintain_order=True), pl.DataFrame(
        nodes | {"population": population}
    )


def simulate_null_map(seed: int, period_count: int) -> og.Graph:
    """Return a map of 20 districts with each column of `NULL_MODELS`, and no cluster in any."""
    rng = np.random.default_rng([seed, period_count])
    borders, nodes = make_map(20, rng)
    rows = nodes.join(pl.DataFrame({"week": range(period_count)}), how="cross") if period_count > 1 else nodes
    population, is_urban = rows["population"].to_numpy(), rows["x"].to_numpy() < 0.4
    expected, cases = population * 0.001, rng.binomial(population.astype(np.int64), 0.001)
    trend = 1 + rows["week"].to_numpy() if period_count > 1 else 1
    rows = rows.with_columns(
        cases=cases,
        controls=population - cases,
        expected=expected,
        urban=is_urban,
        confounded=rng.poisson(expected * np.where(is_urban, 2, 1) * trend),
        overdispersed=rng.poisson(expected * rng.gamma(8, 1 / 8, len(rows))),
        p=rng.random(len(rows)),
    )
    return og.read_graph(borders, rows, coordinates=("x", "y"))


def report_false_alarms(arguments: argparse.Namespace) -> None:
    """Count the maps without a cluster whose best has p <= 0.05. With 19 replicates, that test has the exact level."""
    run_count = 10 if arguments.quick else 400
    maps = {count: [simulate_null_map(seed, count) for seed in range(run_count)] for count in (1, 4)}

    def count_false_alarms(window: str, options: dict[str, Any]) -> int:
        options = {"top": 1, "replicates": 19, "overdispersion": False, "threads": 1, "window": window} | options
        options |= {"neighbour_count": 6} if window == "flexible" else {}
        graphs = maps[4 if "space_time" in options else 1]
        found = [match for seed, graph in enumerate(graphs) for match in og.find_hotspots(graph, seed=seed, **options)]
        return sum((match.p_value_overdispersed or match.p_value) <= 0.05 for match in found)

    rows = (
        [name, *(count_false_alarms(window, options) for window in arguments.windows)]
        for name, options in NULL_MODELS.items()
        if name in arguments.models
    )
    print_table([f"false alarms in {run_count}", *arguments.windows], rows)


def report_power(arguments: argparse.Namespace) -> None:
    """Count the planted clusters with p <= 0.05. Each has an expected excess of 5 standard deviations."""
    run_count = 4 if arguments.quick else 40

    def iterate_rows() -> Iterator[list[Any]]:
        for name, shape in itertools.product(("northeast", "new-york"), ("circle", "walk")):
            graph = og.read_graph(*(arguments.data / "maps" / name / file for file in ("borders.csv", "nodes.csv")))
            cases, population = map(graph.get_node_values, ("cases", "population"))
            axes = ("x", "y") if name == "northeast" else ("longitude", "latitude")
            points, detections = np.column_stack([graph.get_node_values(axis) for axis in axes]), np.zeros(2, int)
            for seed in range(run_count):
                rng, means = np.random.default_rng([1, seed]), population * cases.sum() / population.sum()
                nearest = np.linalg.norm(points - rng.choice(points), axis=1).argsort()[:20]
                planted = nearest if shape == "circle" else sample_walk_nodes(graph, 20, rng)
                means[planted] *= 1 + 5 / means[planted].sum() ** 0.5
                options = {"counts": rng.poisson(means), "population": population, "top": 1, "replicates": 19}
                for index, window in enumerate(("circle", "connected")):
                    found = og.find_hotspots(graph, window=window, overdispersion=False, seed=seed, **options)
                    detections[index] += any(match.p_value <= 0.05 for match in found)
            yield [name, shape, *detections.tolist()]

    print_table([f"detections in {run_count}", "20 planted nodes", "circle", "connected"], iterate_rows())


def scan_with_numpy(
    points: np.ndarray, cases: np.ndarray, population: np.ndarray, replicates: int
) -> tuple[float, float]:
    """Return the best circle's score and p-value. Each replicate scores all circles with whole-array operations."""
    neighbours = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)
    shares, total = population[neighbours].cumsum(axis=1) / population.sum(), cases.sum()
    width = (shares <= 0.5).sum(axis=1).max()
    neighbours, is_zone = neighbours[:, :width], shares[:, :width] <= 0.5
    expected = total * shares[:, :width][is_zone]

    def find_best_score(counts: np.ndarray) -> float:
        inside = counts[neighbours].cumsum(axis=1)[is_zone]
        is_high = inside > expected
        inside, means = inside[is_high], expected[is_high]
        return (inside * np.log(inside / means) + xlogy(total - inside, (total - inside) / (total - means))).max()

    score = find_best_score(cases)
    samples = np.random.default_rng(0).multinomial(int(total), population / population.sum(), replicates)
    return score, (1 + sum(find_best_score(sample) >= score for sample in samples)) / (1 + replicates)


def report_peer(arguments: argparse.Namespace) -> None:
    graph = og.read_graph(nodes=arguments.data / "maps/northeast/nodes.csv")
    x, y, cases, population = map(graph.get_node_values, ("x", "y", "cases", "population"))
    repeats = 1 if arguments.quick else 9
    peer_seconds, (score, p_value) = time_call(partial(scan_with_numpy, np.c_[x, y], cases, population, 999), repeats)
    rows = [("NumPy", f"{score:.4f}", p_value, peer_seconds, 1.0)]
    for name, options in {
        "the same test, one thread": {"top": 1, "overdispersion": False, "threads": 1},
        "the same test": {"top": 1, "overdispersion": False},
        "defaults: 10 clusters and both tests": {},
    }.items():
        scan = partial(og.find_hotspots, graph, **POISSON, **options)
        scan()
        seconds, found = time_call(scan, 3 * repeats)
        rows.append((name, f"{found[0].score:.4f}", found[0].p_value, seconds, peer_seconds / seconds))
    print_table(["northeast, 999 replicates", "score", "p-value", "seconds", "times faster"], rows)


def run_prospective_scan(node_count: int, day_count: int, max_duration: int) -> None:
    """Scan daily counts with an outbreak in the last 5 days, so that the test needs all 999 replicates."""
    rng = np.random.default_rng(0)
    _, nodes = make_map(node_count, rng)
    rows = nodes.join(pl.DataFrame({"day": range(day_count)}), how="cross")
    is_outbreak = rows.select(
        (pl.col("x") < 0.15) & (pl.col("y") < 0.15) & (pl.col("day") >= day_count - 5)
    ).to_series()
    rows = rows.with_columns(cases=rng.poisson(rows["population"].to_numpy() * 1e-4 * (1 + 2 * is_outbreak.to_numpy())))
    options = {"space_time": "prospective", "max_duration": max_duration or None, "time_limit": None}
    _print_scan(og.read_graph(nodes=rows), **POISSON, **options)


def run_connected_scan(side: int, replicates: int) -> None:
    """Scan the p-values of a square grid, in which a block of 20 x 20 nodes has z = 3."""
    from scipy.special import ndtr

    path = sp.diags_array(np.ones(side - 1), offsets=1, shape=(side, side))
    z_scores = np.random.default_rng(0).standard_normal((side, side))
    z_scores[:20, :20] += 3
    graph = og.Graph.from_scipy(sp.kronsum(path, path))
    _print_scan(graph, pvalues=ndtr(-z_scores.ravel()), top=1, replicates=replicates, time_limit=None)


def _print_scan(graph: og.Graph, **options: Any) -> None:
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    best = og.find_hotspots(graph, **options)[0]
    print(
        f"{time.perf_counter() - start_time:.1f} {time.process_time() - start_cpu_time:.1f}",
        len(best.nodes),
        best.p_value,
    )


def _report_growth(function_name: str, header: list[str], sizes: list[tuple[int, ...]]) -> None:
    def measure_size(size: tuple[int, ...]) -> list[Any]:
        result = run_command([sys.executable, "-c", f"import benchmarks.hotspots as b; b.{function_name}(*{size})"])
        return [*size, *result.stdout.split(), result.peak_memory_gib]

    print_table([*header, "seconds", "CPU seconds", "nodes found", "p-value", "peak GiB"], map(measure_size, sizes))


def report_prospective(arguments: argparse.Namespace) -> None:
    sizes = [(750, 365, 7), (1500, 365, 7), (3000, 365, 7), (3000, 365, 28), (3000, 365, 0)]
    header = ["districts", "days", "max_duration (0: default)"]
    _report_growth("run_prospective_scan", header, [(300, 60, 7)] if arguments.quick else sizes)


def report_connected(arguments: argparse.Namespace) -> None:
    sizes = [(100, 19)] if arguments.quick else [(250, 19), (500, 19), (1000, 19)]
    _report_growth("run_connected_scan", ["side of the grid", "replicates"], sizes)


if __name__ == "__main__":
    parser = make_argument_parser(__doc__)
    windows = ["circle", "ellipse", "flexible", "connected"]
    parser.add_argument("--windows", nargs="+", choices=windows, default=windows, help="for the false alarms")
    parser.add_argument("--models", nargs="+", choices=list(NULL_MODELS), default=list(NULL_MODELS), help="likewise")
    parts = {"known": report_known_answers, "false-alarms": report_false_alarms, "peer": report_peer}
    run_selected_parts(
        parser, parts | {"power": report_power, "prospective": report_prospective, "connected": report_connected}
    )
