"""Ranking on nine graphs with real labels: without labels, with a few known ones, in a review loop, and its speed.

The two selection parts repeat the choice of the constants with each graph left out, and score that graph.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import oddgraph as og
from benchmarks.datasets import REAL_LABEL_DATASETS, read_labelled_graph
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts, time_call
from benchmarks.ranking_accuracy import generate_injections
from benchmarks.ranking_speed import make_attributed_graph
from oddgraph.detectors.contrast import combination, crowding
from oddgraph.detectors.known import fitting, review

LABEL_COUNTS = ((20, 80), (5, 20), (20, 0), (5, 0))  # known anomalous and known normal nodes
ROUND_COUNT = REVIEWS_PER_ROUND = 10
DRAW_COUNT = 10
MAX_MEAN_INJECTION_LOSS = 0.005  # of AUROC, over new injections into the graphs with dense attributes
SELECTION_HEADER = ("Measure", "Constants", "Mean, as shipped", "Mean, held out", "Each graph, held out")

Grid = dict[tuple[Any, str], tuple[float, ...]]  # (module, constant name) -> candidate values


@cache
def rank_datasets(data_directory: Path, is_quick: bool) -> dict[str, og.Ranking]:
    """Return the label-free ranking of each graph, by name."""
    paths = REAL_LABEL_DATASETS[1::7] if is_quick else REAL_LABEL_DATASETS
    return {Path(path).name: og.rank(read_labelled_graph(data_directory, path)) for path in paths}


def compute_auroc(ranking: og.Ranking) -> float:
    return og.evaluate(ranking.held_out_labels, ranking.scores).auroc


def count_top_positives(ranking: og.Ranking) -> int:
    """Return the number of anomalous nodes among the first 100 labelled ones."""
    labels = ranking.graph.labels[ranking.order]
    return int(labels[labels >= 0][: ROUND_COUNT * REVIEWS_PER_ROUND].sum())


def draw_known_labels(labels: np.ndarray, positive_count: int, negative_count: int, seed: int) -> np.ndarray:
    """Return a random part of `labels`, with at most half of the positives, and -1 for every other node."""
    rng, known = np.random.default_rng(seed), np.full(len(labels), -1, np.int8)
    for label, count in ((1, min(positive_count, (labels == 1).sum() // 2)), (0, negative_count)):
        known[rng.choice(np.flatnonzero(labels == label), count, replace=False)] = label
    return known


def measure_known_auroc(ranking: og.Ranking, counts: tuple[int, int] = LABEL_COUNTS[0]) -> float:
    """Return the mean AUROC on the other nodes, over `DRAW_COUNT` draws of `counts` known labels."""
    draws = (draw_known_labels(ranking.graph.labels, *counts, seed) for seed in range(DRAW_COUNT))
    return float(np.mean([compute_auroc(ranking.rerank(known)) for known in draws]))


def simulate_reviews(ranking: og.Ranking) -> int:
    """Return the number of anomalous nodes that the review loop finds among the labelled nodes."""
    graph, known = ranking.graph, {}
    labelled_ids = graph.ids_of(np.flatnonzero(graph.labels >= 0))
    for _ in range(ROUND_COUNT):
        ids = ranking.select_for_review(REVIEWS_PER_ROUND, among=labelled_ids)
        known |= dict(zip(ids, (graph.labels[graph.locate(ids)] == 1).tolist(), strict=True))
        ranking = ranking.rerank(known)
    return sum(known.values())


def print_accuracy(arguments: Namespace) -> None:
    rankings = rank_datasets(arguments.data, arguments.quick)
    aurocs = np.array(
        [
            [compute_auroc(ranking), *(measure_known_auroc(ranking, counts) for counts in LABEL_COUNTS)]
            for ranking in rankings.values()
        ]
    )
    counts = np.array([[count_top_positives(ranking), simulate_reviews(ranking)] for ranking in rankings.values()])
    rows = zip([*rankings, "Mean, or sum"], [*aurocs, aurocs.mean(axis=0)], [*counts, counts.sum(axis=0)], strict=True)
    header = ["Data", "No labels", *(f"{positive} + {negative}" for positive, negative in LABEL_COUNTS)]
    print_table(
        [*header, "Positives in the top 100", "In 100 reviews"],
        ([name, *(f"{auroc:.3f}" for auroc in row), *found] for name, row, found in rows),
    )


@contextmanager
def patch_constants(grid: Grid, values: tuple[float, ...]) -> Iterator[None]:
    with ExitStack() as stack:
        for (module, name), value in zip(grid, values, strict=True):
            stack.enter_context(patch.object(module, name, value))
        yield


def select_leaving_one_out(
    rankings: dict[str, og.Ranking],
    grid: Grid,
    measure: Callable[[og.Ranking], float],
    measure_losses: Callable[[], dict[str, float]] = dict,
) -> list[str]:
    """Return table cells: the constants, the mean of `measure` with their shipped values, and its held-out mean.

    Each graph is scored with the values in `grid` that are best on the other graphs. Values are ineligible if the mean
    of `measure_losses` over the other graphs exceeds `MAX_MEAN_INJECTION_LOSS`.
    """
    settings, results, losses = list(product(*grid.values())), [], []
    for values in settings:
        with patch_constants(grid, values):
            results.append([measure(ranking) for ranking in rankings.values()])
            losses.append(measure_losses())
    table, held_out = np.array(results, float), []
    for index, name in enumerate(rankings):
        mean_losses = np.array([np.mean([loss[key] for key in loss if key != name] or 0) for loss in losses])
        totals = np.where(mean_losses <= MAX_MEAN_INJECTION_LOSS, table.sum(axis=1) - table[:, index], -np.inf)
        held_out.append(table[totals.argmax(), index])
    shipped = table[settings.index(tuple(getattr(module, name) for module, name in grid))]
    constants = "; ".join(f"{name} in {values}" for (_, name), values in grid.items())
    return [constants, f"{shipped.mean():.3f}", f"{np.mean(held_out):.3f}", " ".join(f"{x:.3g}" for x in held_out)]


def print_label_free_selection(arguments: Namespace) -> None:
    rankings = rank_datasets(arguments.data, arguments.quick)
    injected_graphs = {
        name: [case.graph for case in generate_injections(rankings[name].graph, 7, ("rewired", "distant", "swapped"))]
        for name in ("amazon", "reddit", "books")
        if name in rankings
    }

    def measure_injections() -> dict[str, float]:
        return {
            name: np.mean([compute_auroc(og.rank(graph)) for graph in graphs])
            for name, graphs in injected_graphs.items()
        }

    def measure_losses() -> dict[str, float]:
        return {name: baselines[name] - auroc for name, auroc in measure_injections().items()}

    with patch.object(combination, "_SHARED_INTERCEPT", -np.inf):
        baselines = measure_injections()
    shared_grid: Grid = {
        (combination, "_SHARED_INTERCEPT"): (-6, -4.5, -3),
        (combination, "_SHARED_SLOPE"): (4, 6),
        (combination, "_MAX_SHARED_Z_SCORE"): (1, 3),
    }
    crowding_grid: Grid = {(crowding, "_THRESHOLD"): (3, 5), (crowding, "_CROWD_SCALE"): (50, 200)}
    select = partial(select_leaving_one_out, rankings)
    rows = (
        ["AUROC, no labels", *select(shared_grid, lambda old: compute_auroc(og.rank(old.graph)), measure_losses)],
        ["Positives in the top 100", *select(crowding_grid, lambda old: count_top_positives(og.rank(old.graph)))],
    )
    print_table(SELECTION_HEADER, rows)


def print_known_selection(arguments: Namespace) -> None:
    rankings = rank_datasets(arguments.data, arguments.quick)
    fitting_grid: Grid = {
        (fitting, "_INVERSE_PENALTY"): (0.04, 0.1),
        (fitting, "_NEIGHBOUR_SCALE"): (0.5, 1),
        (fitting, "_DISTANCE_SCALE"): (0, 1),
        (fitting, "_ADAPTIVE_EXPONENT"): (1, 1.5),
        (fitting, "_MAX_KNOWN_NEGATIVE_FRACTION"): (0.5, 0.8),
    }
    review_grid: Grid = {
        (review, "_DIVERSITY_WEIGHT"): (0.5, 1.5),
        (review, "_DIVERSITY_DECAY"): (0, 0.3),
        (fitting, "_PRIOR_WEIGHT"): (0.3, 1),
    }
    experiments = (
        ("AUROC, 20 + 80", fitting_grid, measure_known_auroc),
        ("In 100 reviews", review_grid, simulate_reviews),
    )
    rows = ([name, *select_leaving_one_out(rankings, grid, measure)] for name, grid, measure in experiments)
    print_table(SELECTION_HEADER, rows)


def print_speed(arguments: Namespace) -> None:
    og.rank(make_attributed_graph("power_law", 1000), known=[0]).select_for_review(1)  # loads kernels and libraries

    def measure_size(node_count: int) -> list:
        graph, known = make_attributed_graph("power_law", node_count), {node: node < 20 for node in range(100)}
        label_free_seconds = time_call(lambda: og.rank(replace(graph)))[0]
        first_seconds, ranking = time_call(lambda: og.rank(graph, known=known))
        ranking.select_for_review(1)  # clusters the nodes
        rerank_seconds, ranking = time_call(lambda: og.rank(graph, known=known | {100: True}), 3)
        review_seconds = time_call(lambda: ranking.select_for_review(10))[0]
        return [f"{node_count:,}", label_free_seconds, first_seconds, rerank_seconds, review_seconds]

    header = ["Nodes", "No labels (s)", "First with labels (s)", "After a verdict (s)", "select_for_review (s)"]
    print_table(header, map(measure_size, [20_000] if arguments.quick else [20_000, 1_000_000]))


if __name__ == "__main__":
    parts = {
        "accuracy": print_accuracy,
        "label-free-selection": print_label_free_selection,
        "known-selection": print_known_selection,
        "speed": print_speed,
    }
    run_selected_parts(make_argument_parser(__doc__), parts)
