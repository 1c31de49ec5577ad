"""Reproduces the EGAE rows of Tables 3-5, and Figures 2-4, of Zhang and Jung (2025).

It uses whichever of cora, citeseer, pubmed, blogcatalog, flickr and acm are .mat files in the directory --data or in
its subdirectory nodes. Each finished run is appended to the file --results and is not repeated, so the command can be
stopped and resumed. The whole grid takes many hours on a CPU.
"""

import json
import multiprocessing
import statistics
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import oddgraph as og
from benchmarks.harness import make_argument_parser, print_table
from oddgraph.detectors.egae.settings import PAPER_EPOCHS, PAPER_OPTIONS, POOLINGS
from oddgraph.detectors.neural.detector import select_device
from oddgraph.evaluation.metrics import evaluate

PARTS = ("accuracy", "ablation", "sensitivity")
ABLATIONS: dict[str, dict[str, Any]] = {
    "w/o e.e.": {"enhancement": "none"},
    "w/o e.e. and e.v.": {"enhancement": "none", "similarity_view": False},
    "w/o gsl": {"structure_learning": False},
    "w/o n.s.": {"neighbourhood_selection": False},
    "whole model": {},
}
SWEEPS: dict[str, list[Any]] = {
    "alpha": [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1],
    "pooling": list(POOLINGS),
    "dimension": [8, 16, 32, 64, 128, 256],
}
PUBLISHED_AUROC = {  # Table 5, in the order of PAPER_OPTIONS; its last row is also Table 3's
    "w/o e.e.": (0.933, 0.954, 0.943, 0.806, 0.797, 0.818),
    "w/o e.e. and e.v.": (0.931, 0.950, 0.943, 0.807, 0.798, 0.797),
    "w/o gsl": (0.937, 0.977, 0.947, 0.826, 0.805, 0.923),
    "w/o n.s.": (0.934, 0.961, 0.941, 0.827, 0.802, 0.923),
    "whole model": (0.942, 0.979, 0.950, 0.828, 0.806, 0.924),
}
PUBLISHED_F1 = (0.831, 0.833, 0.693, 0.644, 0.726, 0.747)  # Table 4


class Job(NamedTuple):
    path: Path
    detector: og.EGAE

    @property
    def key(self) -> str:
        settings = {name: value for name, value in vars(self.detector).items() if name != "device"}
        return json.dumps([self.path.name, self.path.stat().st_size, settings], sort_keys=True)


@cache
def load_graph(path: Path) -> og.Graph:
    return og.read_graph(path, label="Label")


def run_job(job: Job) -> dict[str, Any]:
    key, graph = job.key, load_graph(job.path)
    metrics = evaluate(graph.labels, job.detector.fit(graph).decision_scores_)
    device = select_device(job.detector.device).type
    return {"key": key, "AUROC": metrics.auroc, "macro-F1": metrics.macro_f1, "device": device}


def iterate_variants(parts: list[str]) -> Iterator[dict[str, Any]]:
    if "accuracy" in parts:
        yield {}
    if "ablation" in parts:
        yield from ABLATIONS.values()
    if "sensitivity" in parts:
        yield from ({option: value} for option, values in SWEEPS.items() for value in values)


def plot_sensitivity(option: str, curves: dict[str, dict[str, list[float]]], output_directory: Path) -> None:
    """Write the figure for `option` to `output_directory`, with a panel per metric and a line per data set."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.7), layout="constrained")
    for axes, (metric, lines) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        for name, values in lines.items():
            axes.plot(list(map(str, SWEEPS[option])), values, "o" if option == "pooling" else "o-", label=name)
        axes.set(xlabel=option, ylabel=metric)
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / f"egae-{option}.png", dpi=90)


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--files", nargs="+", choices=list(PAPER_OPTIONS), default=list(PAPER_OPTIONS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--results", type=Path, default=Path("build/egae-paper.jsonl"), help="finished runs")
    parser.add_argument("--images", type=Path, default=Path("build"), help="the directory for the three figures")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time")
    args = parser.parse_args()

    available_paths = {
        path.stem.lower(): path for pattern in ("nodes/*.mat", "*.mat") for path in args.data.glob(pattern)
    }
    paths = {name: available_paths[name] for name in args.files if name in available_paths}
    if not paths:
        parser.error(f"{args.data} contains none of {', '.join(name + '.mat' for name in args.files)}")
    if args.quick:
        paths, args.seeds = dict([next(iter(paths.items()))]), args.seeds[:1]

    def make_jobs(name: str, variant: dict[str, Any]) -> list[Job]:
        common_options = {"epochs": 2 if args.quick else PAPER_EPOCHS, "device": args.device}
        return [Job(paths[name], og.EGAE.paper(name, seed=seed, **common_options, **variant)) for seed in args.seeds]

    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    results_by_key = {result["key"]: result for result in map(json.loads, args.results.read_text().splitlines())}
    requested_jobs = {
        job.key: job for name in paths for variant in iterate_variants(args.parts) for job in make_jobs(name, variant)
    }
    pending_jobs = [job for key, job in requested_jobs.items() if key not in results_by_key]
    with multiprocessing.get_context("spawn").Pool(args.workers) as pool, args.results.open("a") as results_file:
        for result in pool.imap_unordered(run_job, pending_jobs):
            results_by_key[result["key"]] = result
            print(json.dumps(result), file=results_file, flush=True)

    def get_metric_values(name: str, variant: dict[str, Any], metric: str = "AUROC") -> list[float]:
        return [results_by_key[job.key][metric] for job in make_jobs(name, variant)]

    def format_comparison(values: list[float], published: tuple[float, ...], name: str) -> str:
        deviation_text = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.3f}{deviation_text} ({published[list(PAPER_OPTIONS).index(name)]:.3f})"

    devices = " and ".join(sorted({results_by_key[key]["device"] for key in requested_jobs}))
    print(f"Seeds {args.seeds}, on {devices}. The paper's figures are in brackets.\n")
    if "accuracy" in args.parts:
        published_metrics = {"AUROC": PUBLISHED_AUROC["whole model"], "macro-F1": PUBLISHED_F1}
        rows = [
            [
                name,
                *(
                    format_comparison(get_metric_values(name, {}, metric), published_metrics[metric], name)
                    for metric in published_metrics
                ),
            ]
            for name in paths
        ]
        print_table(["File", *published_metrics], rows)
    if "ablation" in args.parts:
        rows = [
            [
                title,
                *(format_comparison(get_metric_values(name, variant), PUBLISHED_AUROC[title], name) for name in paths),
            ]
            for title, variant in ABLATIONS.items()
        ]
        print_table(["AUROC", *paths], rows)
    for option, values in SWEEPS.items() if "sensitivity" in args.parts else ():
        curves = {
            metric: {
                name: [statistics.mean(get_metric_values(name, {option: value}, metric)) for value in values]
                for name in paths
            }
            for metric in ("AUROC", "macro-F1")
        }
        print_table(
            [f"AUROC by {option}", *map(str, values)], ([name, *line] for name, line in curves["AUROC"].items())
        )
        plot_sensitivity(option, curves, args.images)


if __name__ == "__main__":
    main()
