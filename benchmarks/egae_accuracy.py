"""The accuracy of EGAE() with its default options, on every .mat file in the subdirectory nodes of --data.

The part "selection" compares neighbourhood selection from sampled candidate columns, which graphs above 30,000 nodes
use, with exact selection. It trains the paper's model for 100 epochs, with alpha 0.5.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

import oddgraph as og
from benchmarks.harness import make_argument_parser, print_table
from oddgraph.detectors.egae.losses import compute_loss
from oddgraph.detectors.egae.selection import count_missed_edges
from oddgraph.evaluation.metrics import evaluate
from oddgraph.features.encoder import FeatureEncoder

PARTS = ("accuracy", "selection")


def measure_accuracy(paths: list[Path], seeds: list[int], device: str) -> Iterator[list[Any]]:
    for path in paths:
        graph = og.read_graph(path, label="Label")
        detectors = [og.EGAE(seed=seed, device=device).fit(graph) for seed in seeds]
        results = [evaluate(graph.labels, detector.decision_scores_) for detector in detectors]
        auroc, auprc, macro_f1 = np.array([(result.auroc, result.auprc, result.macro_f1) for result in results]).T
        mean_epochs = round(np.mean([len(detector.losses_) for detector in detectors]))
        yield [path.stem, auroc.mean(), auroc.min(), auprc.mean(), macro_f1.mean(), mean_epochs]


def compare_selection(paths: list[Path], epochs: int, device: str) -> Iterator[list[Any]]:
    for path in paths:
        graph = og.read_graph(path)
        features = FeatureEncoder.fit_encode(graph, raw=True)[1]
        # An inner product reconstructs far more edges than equation 13 can, so it is the stricter comparison.
        for structure_learning, decoder_name in ((True, "equation 13"), (False, "inner product")):
            detector = og.EGAE.paper(
                "pubmed", alpha=0.5, structure_learning=structure_learning, device=device, epochs=epochs
            )
            network, inputs, _ = detector._prepare_training(graph, features)
            detector._train_network(network, partial(compute_loss, network, inputs, detector, np.random.default_rng(0)))
            with torch.no_grad():
                factors = network.structure_decoder(network.encoder(inputs), inputs)
                exact = count_missed_edges(factors, inputs.adjacency, 0, max_exact_nodes=graph.n_nodes)
                sampled = count_missed_edges(factors, inputs.adjacency, 0, max_exact_nodes=0)
            recalls = [f"{1 - missed_counts.sum() / graph.degree.sum():.2%}" for missed_counts in (exact, sampled)]
            yield [path.stem, decoder_name, *recalls, f"{spearmanr(exact, sampled).statistic:.4f}"]


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--files", nargs="+", help="names without .mat; by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["accuracy"])
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    names, seeds = (["cora"], [0]) if args.quick else (args.files, args.seeds)
    paths = [path for path in sorted(args.data.glob("nodes/*.mat")) if not names or path.stem in names]
    if "accuracy" in args.parts:
        header = ["File", "AUROC", "Worst seed", "AUPRC", "Macro-F1", "Epochs"]
        print_table(header, measure_accuracy(paths, seeds, args.device))
    if "selection" in args.parts:
        header = ["File", "Decoder", "Edges kept, exact", "Edges kept, sampled", "Rank correlation of errors"]
        print_table(header, compare_selection(paths, 5 if args.quick else 100, args.device))


if __name__ == "__main__":
    main()
