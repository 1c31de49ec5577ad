"""The false positive rate and power of the default null model, for each evidence source.

A trial samples new evidence and runs `find` with ``top=1`` and 99 replicates. It rejects the null hypothesis if the
best match has p <= 0.05. With nothing planted, about 5% of trials should reject. For power, a path of four nodes is
planted along a random walk.

The power-law graph has 2,000 nodes and 6,000 edges, and the map is a 17 x 17 grid with diagonals.

A second table measures `Match.p_value_overdispersed` on grids. A trial rejects if any of the top three matches has
p <= 0.05, with 19 replicates, or 39 for power. For power, one random node has three times the mean risk, and such a
match must contain it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.stats import rankdata

import oddgraph as og
from benchmarks import graphs
from benchmarks.datasets import read_enron
from benchmarks.harness import make_argument_parser, print_table
from oddgraph.graph import ColumnRoles

PERIOD_COUNT = 26
FindArguments = dict[str, Any]


class Scenario(NamedTuple):
    graph_name: str
    # Takes the graph, the node indices of the planted path (empty under the null hypothesis) and a generator.
    sample_evidence: Callable[[og.Graph, list[int], Generator], FindArguments]
    find_options: FindArguments | None = None


def sample_uniform_evidence(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    pvalues = rng.random(graph.n_nodes)
    pvalues[planted_nodes] = 1e-6
    return {"pvalues": pvalues}


def sample_degree_evidence(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    """Sample p-values that decrease with node degree."""
    pvalues = rankdata(-(1 + graph.degree) * rng.lognormal(0, 0.5, graph.n_nodes)) / graph.n_nodes
    pvalues[planted_nodes] = 1e-6
    return {"pvalues": pvalues}


def sample_counts(graph: og.Graph, planted_nodes: list[int], rng: Generator, variance: float) -> FindArguments:
    """Sample about five cases per node, with gamma-distributed relative risks of mean 1 and this `variance`."""
    population = rng.lognormal(8, 0.6, graph.n_nodes)
    relative_risk = rng.gamma(1 / variance, variance, graph.n_nodes) if variance else np.ones(graph.n_nodes)
    relative_risk[planted_nodes] = 4 + 4 * variance
    return {"counts": rng.poisson(5 * relative_risk * population / population.mean()), "population": population}


def sample_history(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    """Sample a (node count, `PERIOD_COUNT`) history of log-normal amounts whose medians grow with node degree."""
    medians = (1 + graph.degree) * rng.lognormal(5, 1, graph.n_nodes)
    history = medians[:, None] * rng.lognormal(0, 1, (graph.n_nodes, PERIOD_COUNT))
    history[planted_nodes, -1] = 30 * np.quantile(medians, 0.99) * np.e**2
    return {"history": history}


def sample_transfers(graph: og.Graph, planted_nodes: list[int], rng: Generator, growth_rate: float) -> FindArguments:
    """Sample ten transfers on each edge, at a rate that grows by the fraction `growth_rate` in each period."""
    rates = (1 + growth_rate) ** np.arange(PERIOD_COUNT)
    transfer_count, hop_count = 10 * graph.n_edges, len(planted_nodes[1:])
    weeks = np.r_[rng.choice(PERIOD_COUNT, transfer_count, p=rates / rates.sum()), [PERIOD_COUNT - 1] * hop_count]
    amounts = np.r_[rng.lognormal(5, 1.5, transfer_count), [1e6] * hop_count]
    temporal_graph = replace(
        graph,
        source=np.r_[graph.source.repeat(10), planted_nodes[:-1]].astype(np.int32),
        target=np.r_[graph.target.repeat(10), planted_nodes[1:]].astype(np.int32),
        edge_table=pl.DataFrame({"week": weeks, "amount": amounts}),
        roles=ColumnRoles(time="week", amount="amount"),
    )
    return {"graph": temporal_graph, "history": "amount", "period": 1}


def get_induced_edge_mask(graph: og.Graph, nodes: list[int]) -> np.ndarray:
    return np.isin(graph.source, nodes) & np.isin(graph.target, nodes)


def sample_edge_values(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    """Sample edge values that grow with the degree of the source node."""
    values = graph.degree[graph.source] * rng.lognormal(0, 1, graph.n_edges)
    values[get_induced_edge_mask(graph, planted_nodes)] = 2 * values.max()
    return {"edge_values": values}


def sample_region_evidence(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    """Sample p-values below 0.15 for a tenth of the nodes, and for a walk of 40 nodes from the planted path."""
    is_significant = rng.random(graph.n_nodes) < 0.1
    if planted_nodes:
        is_significant[graphs.sample_self_avoiding_walk(graph, rng, 40, planted_nodes[0])] = True
    return {"pvalues": rng.uniform(np.where(is_significant, 0, 0.15), np.where(is_significant, 0.15, 1))}


def sample_edge_amounts(graph: og.Graph, planted_nodes: list[int], rng: Generator) -> FindArguments:
    """Sample log-normal amounts for the default detector to rank, multiplied by 1,000 along the planted path."""
    amounts = rng.lognormal(5, 1, graph.n_edges)
    amounts[get_induced_edge_mask(graph, planted_nodes)] *= 1000
    return {"graph": replace(graph, edge_table=pl.DataFrame({"amount": amounts}), roles=ColumnRoles(amount="amount"))}


POISSON = {"statistic": "poisson"}
SCENARIOS = {
    "uniform p-values": Scenario("power-law", sample_uniform_evidence),
    "uniform p-values, Enron": Scenario("Enron", sample_uniform_evidence),
    "uniform p-values, Higher Criticism": Scenario(
        "power-law", sample_uniform_evidence, {"statistic": "higher-criticism"}
    ),
    "p-values that follow degree": Scenario("power-law", sample_degree_evidence),
    "p-values that follow degree, star:5": Scenario("power-law", sample_degree_evidence, {"shape": "star:5"}),
    "p-values that follow degree, Enron": Scenario("Enron", sample_degree_evidence),
    "p-values that follow degree, null=permutation": Scenario(
        "power-law", sample_degree_evidence, {"null": "permutation"}
    ),
    "Poisson counts": Scenario("map", partial(sample_counts, variance=0)),
    "counts with 1.2 times the variance, poisson": Scenario("map", partial(sample_counts, variance=0.04), POISSON),
    "overdispersed counts, poisson": Scenario("map", partial(sample_counts, variance=0.5), POISSON),
    "overdispersed counts, hubs, poisson": Scenario("power-law", partial(sample_counts, variance=0.5), POISSON),
    "heavy-tailed history": Scenario("map", sample_history),
    "heavy-tailed history, poisson": Scenario("power-law", sample_history, POISSON),
    "history from transfers, poisson": Scenario("map", partial(sample_transfers, growth_rate=0), POISSON),
    "history from growing transfers, poisson": Scenario("map", partial(sample_transfers, growth_rate=0.05), POISSON),
    "edge values that follow degree": Scenario("power-law", sample_edge_values),
    "denoised evidence": Scenario("power-law", sample_region_evidence, {"denoise": True}),
    "ranking evidence": Scenario("power-law", sample_edge_amounts),
    "ranking evidence, null=degree": Scenario("power-law", sample_edge_amounts, {"null": "degree"}),
}


class DispersionScenario(NamedTuple):
    side_length: int  # of the grid
    distribution: str  # of the relative risks: "gamma" or "lognormal", or "linear" for gamma with variance / size
    variance: float  # of the relative risks, whose mean is 1
    mean_count: float = 25
    population_sigma: float = 0.6  # the standard deviation of the log population
    statistic: str = "kulldorff"


DISPERSION_SCENARIOS = {
    "Poisson": DispersionScenario(10, "gamma", 0),
    "Poisson, small map": DispersionScenario(4, "gamma", 0),
    "weak gamma": DispersionScenario(10, "gamma", 0.04),
    "strong gamma": DispersionScenario(10, "gamma", 0.5),
    "weak lognormal, uneven": DispersionScenario(10, "lognormal", 0.02, 200, 1.5),
    "lognormal, small map": DispersionScenario(4, "lognormal", 0.1),
    "lognormal, large map": DispersionScenario(20, "lognormal", 0.1),
    "strong lognormal, poisson": DispersionScenario(10, "lognormal", 1, statistic="poisson"),
    "lognormal, sparse": DispersionScenario(10, "lognormal", 0.5, 1),
    "linear variance, uneven": DispersionScenario(10, "linear", 0.08, population_sigma=1),
}


def sample_relative_risks(scenario: DispersionScenario, sizes: np.ndarray, rng: Generator) -> np.ndarray:
    if scenario.distribution == "lognormal":
        log_variance = np.log1p(scenario.variance)
        return rng.lognormal(-log_variance / 2, np.sqrt(log_variance), len(sizes))
    variances = scenario.variance / (sizes if scenario.distribution == "linear" else np.ones(len(sizes)))
    return rng.gamma(1 / variances, variances) if scenario.variance else np.ones(len(sizes))


def count_overdispersed_rejections(scenario: DispersionScenario, trial_count: int, is_planted: bool) -> np.ndarray:
    """Return the numbers of trials that reject the null hypothesis by `p_value` and by `p_value_overdispersed`."""
    graph = graphs.build_graph(graphs.make_grid_edges(scenario.side_length))
    rejection_counts, replicates = np.zeros(2, int), 39 if is_planted else 19
    for trial in range(trial_count):
        rng = np.random.default_rng([is_planted, trial])
        population = rng.lognormal(0, scenario.population_sigma, graph.n_nodes)
        sizes, planted_node = population / population.mean(), rng.integers(graph.n_nodes)
        risks, baselines = sample_relative_risks(scenario, sizes, rng), scenario.mean_count * sizes
        if is_planted:
            risks[planted_node] = 3
        evidence = {"counts": rng.poisson(risks * baselines), "baselines": baselines, "statistic": scenario.statistic}
        matches = og.find(graph, "connected:1..3", **evidence, top=3, replicates=replicates, seed=trial, threads=1)
        candidates = [match for match in matches if not is_planted or planted_node in match.node_numbers]
        p_values = np.array([(match.p_value, match.p_value_overdispersed) for match in candidates]).reshape(-1, 2)
        rejection_counts += (p_values <= 0.05).any(axis=0)
    return rejection_counts


def measure_dispersion_scenario(null_trial_count: int, power_trial_count: int, name: str) -> list[Any]:
    scenario = DISPERSION_SCENARIOS[name]
    false_positives = count_overdispersed_rejections(scenario, null_trial_count, is_planted=False)
    powers = count_overdispersed_rejections(scenario, power_trial_count, is_planted=True) / power_trial_count
    parameters = scenario.side_length**2, f"{scenario.variance:g}", f"{scenario.mean_count:g}"
    return [name, *parameters, *false_positives.tolist(), *(f"{power:.0%}" for power in powers)]


def count_rejections(graph: og.Graph, scenario: Scenario, trial_count: int, has_planted_path: bool) -> tuple[int, str]:
    """Return the number of trials that reject the null hypothesis, and the most frequently used null model."""
    rejection_count, null_counts = 0, Counter()
    for trial in range(trial_count):
        rng = np.random.default_rng([has_planted_path, trial])
        planted_nodes = graphs.sample_self_avoiding_walk(graph, rng, 4) if has_planted_path else []
        evidence = scenario.sample_evidence(graph, planted_nodes, rng)
        find_arguments = {"graph": graph, "shape": "path:4"} | evidence | (scenario.find_options or {})
        matches = og.find(**find_arguments, top=1, seed=trial, threads=1, time_limit=None)
        rejection_count += any(match.p_value is not None and match.p_value <= 0.05 for match in matches)
        null_counts[matches.null or "no p-value"] += 1
    null_name, count = null_counts.most_common(1)[0]
    return rejection_count, null_name if count == trial_count else f"{null_name} in {count / trial_count:.0%}"


def main() -> None:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--trials", type=int, default=400, help="the number of trials with nothing planted")
    parser.add_argument("--planted", type=int, default=50, help="the number of trials for power")
    parser.add_argument("--only", nargs="+", default=[""], help="run the scenarios whose names contain any of these")
    arguments = parser.parse_args()
    null_trial_count, power_trial_count = (10, 3) if arguments.quick else (arguments.trials, arguments.planted)
    graph_builders = {
        "power-law": lambda: graphs.build_graph(graphs.make_power_law_edges(2000, 6000), 2000),
        "map": lambda: graphs.build_graph(graphs.make_grid_edges(17, diagonals=True)),
        "Enron": lambda: read_enron(arguments.data),
    }

    def measure_scenario(name: str) -> list[Any]:
        scenario = SCENARIOS[name]
        graph = graph_builders[scenario.graph_name]()
        false_positives, null_name = count_rejections(graph, scenario, null_trial_count, has_planted_path=False)
        true_positives, _ = count_rejections(graph, scenario, power_trial_count, has_planted_path=True)
        return [name, scenario.graph_name, null_name, false_positives, f"{true_positives / power_trial_count:.0%}"]

    names = [name for name in SCENARIOS if any(substring in name for substring in arguments.only)]
    header = ["Evidence", "Graph", "Null", f"False alarms in {null_trial_count}", f"Power in {power_trial_count}"]
    if names:
        print_table(header, map(measure_scenario, names))

    names = [name for name in DISPERSION_SCENARIOS if any(part in f"dispersion: {name}" for part in arguments.only)]
    measures = (f"{measure}, {field}" for measure in header[-2:] for field in ("p-value", "p overdispersed"))
    if names:
        measure_row = partial(measure_dispersion_scenario, null_trial_count, power_trial_count)
        print_table(["Counts", "Nodes", "Variance of the risk", "Mean count", *measures], map(measure_row, names))


if __name__ == "__main__":
    main()
