"""The autoencoder's time per epoch against two dense baselines, and its time and memory on large graphs.

epoch: the median of several epochs, against the dense reference implementation on Cora and PyGOD's DOMINANT on Reddit.
scale: three epochs and scoring, each in a separate process, on heavy-tailed graphs with 32 attributes and on a graph
with a hub of 100,000 neighbours.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import oddgraph as og
from benchmarks import graphs
from benchmarks.dominant_peer import run_dominant
from benchmarks.harness import make_argument_parser, print_table, run_command, time_call
from oddgraph.features.encoder import FeatureEncoder
from tests.detectors.egae.dense_reference import DenseEGAE

PARTS = ("epoch", "scale")


class TimedEGAE(og.EGAE):
    """Records the duration of each epoch in `epoch_seconds`."""

    def _train_network(self, network: torch.nn.Module, compute_loss: Callable[[], torch.Tensor]) -> np.ndarray:
        start_times = []

        def compute_timed_loss() -> torch.Tensor:
            start_times.append(time.perf_counter())
            return compute_loss()

        losses = super()._train_network(network, compute_timed_loss)
        self.epoch_seconds = np.diff([*start_times, time.perf_counter()]).tolist()
        return losses


FORMS: dict[str, Callable[..., TimedEGAE]] = {
    "EGAE()": TimedEGAE,
    'EGAE.paper("cora")': lambda **settings: TimedEGAE.paper("cora", **settings),
}


def time_reference_epoch(graph: og.Graph, repeats: int) -> float:
    """Return the median seconds of an epoch of `DenseEGAE`, after one warm-up epoch."""
    detector = og.EGAE.paper("cora", device="cpu")
    network = detector._prepare_training(graph, FeatureEncoder.fit_encode(graph, raw=True)[1])[0]
    reference = DenseEGAE(graph.adjacency.toarray(), graph.attributes.toarray().astype(np.float32), detector, network)
    optimiser = torch.optim.Adam(reference.parameters.values(), detector.learning_rate, fused=True)

    def run_epoch() -> None:
        optimiser.zero_grad()
        reference.compute_loss().backward()
        optimiser.step()

    run_epoch()
    return time_call(run_epoch, repeats)[0]


def time_pygod_epoch(graph: og.Graph, repeats: int) -> float:
    """Return the median seconds of an epoch of PyGOD's DOMINANT, after one warm-up epoch."""
    return statistics.median(run_dominant(graph, repeats + 1).epoch_seconds[1:])


def measure_epochs(data_directory: Path, repeats: int, device: str) -> Iterator[list[Any]]:
    baselines = [("cora", "dense transcription", time_reference_epoch), ("reddit", "PyGOD DOMINANT", time_pygod_epoch)]
    for name, baseline_name, time_baseline_epoch in baselines:
        graph = og.read_graph(data_directory / "nodes" / f"{name}.mat")
        baseline_ms = 1000 * time_baseline_epoch(graph, repeats)
        for form, make_detector in FORMS.items():
            detector = make_detector(device=device, epochs=5 * repeats + 1).fit(graph)
            epoch_ms = 1000 * statistics.median(detector.epoch_seconds[1:])
            yield [name, form, epoch_ms, baseline_name, baseline_ms, f"{baseline_ms / epoch_ms:.1f}x"]


def fit_large_graph(form: str, generator_name: str, node_count: int, device: str) -> dict[str, float]:
    """Fit for three epochs on a graph from `graphs`, and return its maximum degree and the timings."""
    attributes = np.random.default_rng(0).standard_normal((node_count, 32), np.float32)
    graph = graphs.build_graph(getattr(graphs, generator_name)(node_count, 5 * node_count), node_count, attributes)
    total_seconds, detector = time_call(lambda: FORMS[form](epochs=3, device=device).fit(graph))
    assert np.isfinite(detector.decision_scores_).all()
    return {
        "max_degree": int(graph.degree.max()),
        "epoch_seconds": statistics.median(detector.epoch_seconds),
        "total_seconds": total_seconds,
    }


def measure_scaling(max_node_count: int, device: str) -> Iterator[list[Any]]:
    cases = [
        ("make_power_law_edges", max_node_count // 10),
        ("make_power_law_edges", max_node_count),
        ("make_giant_hub_edges", max_node_count // 5),
    ]
    for form in FORMS:
        first_epoch_seconds = None
        for generator_name, node_count in cases:
            arguments = form, generator_name, node_count, device
            program = f"import json, benchmarks.egae_speed as b; print(json.dumps(b.fit_large_graph{arguments}))"
            process = run_command([sys.executable, "-c", program])
            result = json.loads(process.stdout)
            first_epoch_seconds = first_epoch_seconds or result["epoch_seconds"]
            sizes = [f"{count:,}" for count in (node_count, 5 * node_count, result["max_degree"])]
            ratio = f"{result['epoch_seconds'] / first_epoch_seconds:.1f}x"
            yield [form, *sizes, result["epoch_seconds"], ratio, result["total_seconds"], process.peak_memory_gib]


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", default="cpu", help="for the autoencoder; the baselines run on the CPU")
    args = parser.parse_args()
    if "epoch" in args.parts:
        header = ["File", "Model", "ms per epoch", "Peer", "Peer's ms per epoch", "Faster by"]
        print_table(header, measure_epochs(args.data, 2 if args.quick else 7, args.device))
    if "scale" in args.parts:
        size_columns = ["Nodes", "Edges", "Largest degree"]
        header = ["Model", *size_columns, "s per epoch", "Against first row", "s in all", "Peak GiB"]
        print_table(header, measure_scaling(20_000 if args.quick else 1_000_000, args.device))


if __name__ == "__main__":
    main()
