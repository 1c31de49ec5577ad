"""Plain reference implementations: every zone as a set, and each likelihood as a contingency table."""

import math
from itertools import combinations

import networkx as nx
import numpy as np
import polars as pl
from scipy.spatial import Delaunay
from scipy.special import xlogy

import oddgraph as og


def make_map(seed, node_count=9, period_count=1):
    """Return a random planar map, and its columns as (period count, node count) arrays."""
    rng = np.random.default_rng(seed)
    points, shape = rng.random((node_count, 2)), (period_count, node_count)
    borders = {tuple(sorted(pair)) for triangle in Delaunay(points).simplices for pair in combinations(triangle, 2)}
    population = rng.integers(20, 200, shape)
    cases = rng.binomial(population, rng.uniform(0.02, 0.3, shape))
    columns = {"cases": cases, "population": population, "controls": population - cases, "expected": population * 0.15}
    columns |= {
        "x": points[:, 0],
        "y": points[:, 1],
        "p": rng.random(node_count) ** 2,
        "urban": rng.random(shape) < 0.5,
    }
    keys = {"id": np.arange(node_count)} | (
        {"year": 2000 + np.arange(period_count)[:, None]} if period_count > 1 else {}
    )
    nodes = pl.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in (keys | columns).items()})
    edges = pl.DataFrame(np.array(sorted(borders)), ["from", "to"], orient="row")
    return og.read_graph(edges, nodes, coordinates=("x", "y")), columns


def list_zones(graph, window, neighbour_count=None):
    """Return the largest penalty factor of each zone."""
    points, nodes = graph.geography.points, range(graph.n_nodes)
    network = nx.from_scipy_sparse_array(graph.adjacency)
    if window in ("connected", "flexible"):
        subsets = (frozenset(subset) for size in nodes for subset in combinations(nodes, size + 1))
        nearest = [set(np.argsort(np.hypot(*(points - point).T))[:neighbour_count]) for point in points]
        return {
            subset: 1.0
            for subset in subsets
            if any(subset <= nearest[centre] for centre in subset) and nx.is_connected(network.subgraph(subset))
        }
    zones = {}
    for ratio, angle_count in [(5, 15), (4, 12), (3, 9), (2, 6), (1.5, 4)] * (window == "ellipse") + [(1, 1)]:
        for angle in np.radians(90 + 180 * np.arange(angle_count) / angle_count):
            for point in points:
                offsets = ((points - point) @ [1, 1j]) * np.exp(-1j * angle)
                distances = np.hypot(offsets.real / ratio, offsets.imag)
                for radius in distances:
                    zones[frozenset(np.flatnonzero(distances <= radius))] = math.sqrt(4 * ratio / (ratio + 1) ** 2)
    return zones


def compute_likelihood_ratio(statistic, count, expected, total, total_population=None):
    if statistic == "poisson":
        return xlogy(count, count / expected) + expected - count
    cells = [(count, expected), (total - count, total - expected)]
    if statistic == "bernoulli":
        inside = expected / total * total_population
        cells += [(inside - count, inside - expected)]
        cells += [(total_population - inside - total + count, total_population - inside - total + expected)]
    return sum(xlogy(round(observed, 9), max(observed, 0) / mean) for observed, mean in cells if mean > 1e-9)


def list_intervals(period_count, space_time, max_duration):
    if space_time is None:
        return [(0, period_count)]
    intervals = [
        (start, stop) for start, stop in combinations(range(period_count + 1), 2) if stop - start <= max_duration
    ]
    return [interval for interval in intervals if space_time == "retrospective" or interval[1] == period_count]


def score_cylinders(zones, intervals, counts, expected, statistic, tail, total_population=None, min_count=2):
    """Return (score after the penalty, zone, interval) for each cylinder in `tail`."""
    scored = []
    for zone, factor in zones.items():
        count_series, expected_series = counts[:, list(zone)].sum(axis=1), expected[:, list(zone)].sum(axis=1)
        for start, stop in intervals:
            count, mean = count_series[start:stop].sum(), expected_series[start:stop].sum()
            if (tail != "low" and count > mean + 1e-9 and count >= min_count) or (
                tail != "high" and count < mean - 1e-9
            ):
                score = compute_likelihood_ratio(statistic, count, mean, counts.sum(), total_population)
                scored.append((factor * score, zone, (start, stop)))
    return scored


def select_disjoint(scored, top):
    selected = []
    for candidate in sorted(scored, key=lambda candidate: -candidate[0]):
        if len(selected) < top and not any(candidate[1] & other[1] for other in selected):
            selected.append(candidate)
    return selected
