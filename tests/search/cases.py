"""Generates small seeded search cases, each with all matches that the brute-force reference finds.

The graphs have hubs, self-loops, and parallel and reciprocal edges, and the evidence has ties. Most graphs contain one
or two planted copies of the shape, so that few cases have no match.
"""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import numpy as np
import polars as pl

from oddgraph.evidence.statistics import AdditiveScoreTerms, CountStatistic, FlowStatistic, PValueStatistic, Statistic
from oddgraph.graph import ColumnRoles, Graph
from oddgraph.query.constraints import Constraints
from oddgraph.query.parsing import parse_shape
from tests.search import naive
from tests.search.random_conditions import CHANNELS, COUNTRIES, NODE_TYPES, ConditionGenerator

PAPER_SHAPES = ["ring:3", "path:4", "star:5", "bipartite:3x3", "tree:7", "double-star:8"]  # AnomalyMaxQ, Figure 2
_UNDIRECTED_SHAPES = [
    *PAPER_SHAPES,
    *["ring:4", "ring:5", "ring:6", "ring:3..5", "path:2", "path:3", "path:5", "path:6", "path:2..4"],
    *["star:3", "star:4", "star:2..5", "clique:3", "clique:4", "clique:2..4", "tree:5", "tree:6", "tree:3..5"],
    *["bipartite:2x2", "bipartite:2x3", "bipartite:1..2x2..3", "double-star:5", "double-star:6", "double-star:4..6"],
]
_DIRECTED_SHAPES = [
    *["cycle:2", "cycle:3", "cycle:4", "cycle:5", "cycle:2..5", "cycle:3..6"],
    *["chain:2", "chain:3", "chain:4", "chain:5", "chain:2..4", "fan-in:3", "fan-in:5", "fan-in:2..4"],
    *["fan-out:4", "fan-out:3..5", "scatter-gather:3", "scatter-gather:4", "scatter-gather:5", "scatter-gather:3..5"],
]
_CONNECTED_SETS = [
    "connected:1",
    "connected:2",
    "connected:3",
    "connected:4",
    "connected:6",
    "connected:1..5",
    "connected:3..7",
]
_LARGE_CASE_SHAPES = {  # by feature, the undirected and directed shapes that brute force can enumerate on larger graphs
    "hubs": (
        ["ring:3", "ring:4", "ring:3..5", "clique:4", "path:2", "path:3", "bipartite:2x2"],
        ["cycle:2..4", "cycle:3..6", "chain:3", "chain:4", "fan-in:3", "scatter-gather:4"],
    ),
    "long": (["ring:9", "ring:14", "path:10", "path:15", "tree:9"], ["cycle:9", "cycle:12..15", "chain:9", "chain:15"]),
}
NODE_STATISTICS = ["berk-jones", "higher-criticism", "fisher", "poisson", "kulldorff", "none"]

_MAX_MAPPINGS = 1500


@dataclass(frozen=True)
class Case:
    graph: Graph
    text: str  # the shape expression
    shapes: tuple
    constraints: Constraints
    statistic: Statistic
    top: int | None
    overlap: bool
    conditions: tuple = ()  # a `naive.Condition` for each condition in `text`
    reference_matches: tuple = ()  # every `naive.ReferenceMatch`, whatever its score

    def __repr__(self):
        edges = list(zip(self.graph.source.tolist(), self.graph.target.tolist(), strict=True))
        return (
            f"{self.text} top={self.top} overlap={self.overlap}\n{edges=}\n"
            f"{self.graph.node_table.to_dict(as_series=False)}\n{self.graph.edge_table.to_dict(as_series=False)}\n"
            f"{self.constraints}\n{self.statistic}"
        )


@cache
def generate_case(scenario, seed):
    """Return the case for `scenario` and `seed`. A case with too many mappings is resampled with a sparser graph."""
    rng = random.Random(f"{scenario} {seed}")
    features = SCENARIOS[scenario](rng)
    max_mappings = _MAX_MAPPINGS * (4 if "hubs" in features else 1)
    for retry_count in count():
        case = _sample_case(rng, features, retry_count)
        try:
            matches = naive.enumerate_matches(
                case.graph, case.shapes, case.constraints, case.statistic, case.conditions, max_mappings
            )
        except naive.MappingLimitError:
            continue
        return replace(case, reference_matches=tuple(matches))


def _sample_features(rng, probability, *features):
    return {feature for feature in features if rng.random() < probability}


_FLOW_FEATURES = ("chronological", "within", "keep")
_OPTION_FEATURES = ("top", "overlap", "filters", "through", "edge evidence", "flow", "edits", *_FLOW_FEATURES)
# For each scenario, a function that samples the set of features of one case.
SCENARIOS = {
    "hubs": lambda rng: (
        {"hubs"} | _sample_features(rng, 0.5, "directed", "top") | _sample_features(rng, 0.15, *_OPTION_FEATURES)
    ),
    "long": lambda rng: (
        {"long"} | _sample_features(rng, 0.6, "directed") | _sample_features(rng, 0.15, *_OPTION_FEATURES)
    ),
    "named": lambda rng: _sample_features(rng, 0.3, "directed"),
    "top": lambda rng: {"top"} | _sample_features(rng, 0.4, "directed", "overlap"),
    "connected": lambda rng: {"connected"} | _sample_features(rng, 0.3, "top", "overlap", "filters", "through"),
    "patterns": lambda rng: (
        {"pattern"} | _sample_features(rng, 0.7, "conditions") | _sample_features(rng, 0.3, "top", "overlap")
    ),
    "filters": lambda rng: (
        {rng.choice(["filters", "through"])} | _sample_features(rng, 0.3, "directed", "top", "overlap", "filters")
    ),
    "several through": lambda rng: (
        {"through", "several through", "top"} | _sample_features(rng, 0.4, "directed", "overlap", "filters")
    ),
    "several through and options": lambda rng: (
        {"through", "several through", "top"}
        | _sample_features(rng, 0.4, "directed", "overlap")
        | rng.choice([{"connected"}, {"hubs"}, {"edits"}, {"pattern"}, {"edge evidence"}, {"flow", "chronological"}])
    ),
    "negative amounts": lambda rng: (
        {"directed", "keep", "negative amounts"} | _sample_features(rng, 0.4, "pattern", "top", "overlap", "flow")
    ),
    "edits": lambda rng: (
        {"edits"} | _sample_features(rng, 0.25, "directed", "pattern", "conditions", "top", "overlap", "through")
    ),
    "time": lambda rng: (
        {"directed", rng.choice(_FLOW_FEATURES)}
        | _sample_features(rng, 0.3, *_FLOW_FEATURES, "pattern", "top", "overlap", "shuffled")
    ),
    "edge evidence": lambda rng: (
        {"edge evidence"} | _sample_features(rng, 0.25, "directed", "pattern", "top", "filters", *_FLOW_FEATURES)
    ),
    "flow": lambda rng: (
        {"flow", "directed"} | _sample_features(rng, 0.25, "pattern", "top", "overlap", "filters", *_FLOW_FEATURES)
    ),
    "everything": lambda rng: (
        _sample_features(rng, 0.4, "directed", "pattern", "conditions", "top", "overlap", "edits")
        | _sample_features(rng, 0.25, "filters", "through", "edge evidence", "flow", "shuffled", *_FLOW_FEATURES)
    ),
}


def _sample_case(rng, features, retry_count):
    is_directed = "directed" in features
    if "pattern" in features:
        text = _sample_pattern(rng, is_directed)
    elif size_features := features & set(_LARGE_CASE_SHAPES):
        text = rng.choice(_LARGE_CASE_SHAPES[size_features.pop()][is_directed])
    elif "connected" in features:
        text = rng.choice(_CONNECTED_SETS)
    else:
        text = rng.choice(_DIRECTED_SHAPES if is_directed else _UNDIRECTED_SHAPES)
    shapes = parse_shape(text)
    graph = _sample_graph(rng, shapes, features, retry_count)
    conditions = ()
    if "pattern" in features and "conditions" in features:
        text, conditions = _add_conditions(rng, graph, text, shapes[0])
        shapes = parse_shape(text)
    top = rng.choice([2, 3, 10, None]) if features & {"top", "overlap"} else 1
    constraints = _sample_constraints(rng, graph, shapes, features)
    statistic = _sample_statistic(rng, graph, shapes, features)
    return Case(graph, text, shapes, constraints, statistic, top, "overlap" in features, conditions)


def _sample_pattern(rng, is_directed):
    """Return the pattern of a random tree with up to two more edges, which may be parallel to others."""
    size = rng.choice([2, 3, 3, 4, 4, 5] + [1] * (not is_directed))
    endpoints = [(rng.randrange(node), node) for node in range(1, size)]
    endpoints += [rng.sample(range(size), 2) for _ in range(rng.choice([0, 1, 1, 2]) * (size > 1))]
    templates = ["-[{}]->"] * 4 + ["<-[{}]-"] + ["-[{}]-"] * rng.choice([0, 1] if is_directed else [5, 50])
    paths = []
    for index, (tail, head) in enumerate(endpoints):
        template = templates[0] if is_directed and index == 0 else rng.choice(templates)
        paths.append(f"(n{tail}){template.format(f'e{index}')}(n{head})")
    return ", ".join(paths) or "(n0)"


def _add_conditions(rng, graph, text, shape):
    """Return the pattern `text` with random node types and a WHERE clause, and the `naive.Condition` of each."""
    conditions, node_types = [], graph.node_table["category"].to_list()

    def make_type_condition(query_node, node_type):
        return naive.Condition({query_node}, set(), lambda nodes, _: node_types[nodes[query_node]] == node_type)

    for query_node in range(shape.size):
        if rng.random() < 0.15:
            node_type = rng.choice(node_types)
            text = text.replace(f"(n{query_node})", f"(n{query_node}:{node_type})", 1)
            conditions.append(make_type_condition(query_node, node_type))
    generator = ConditionGenerator(rng, graph, shape.size, len(shape.edges))
    generated = [generator.generate_condition() for _ in range(rng.choice([1, 1, 2]))]
    conjuncts, where_conditions = zip(*generated, strict=True)
    return f"{text} WHERE {' AND '.join(conjuncts)}", (*conditions, *where_conditions)


def make_attributed_graph(rng, node_count, endpoints):
    """Return the graph with the edges `endpoints`, and random columns of each type that have ties and nulls."""

    def sample_column(choices, length, null_rate=0.0):
        return [None if index and rng.random() < null_rate else rng.choice(choices) for index in range(length)]

    null_rate, edge_count = rng.choice([0, 0, 0.1]), len(endpoints)
    node_columns = {
        "category": sample_column(NODE_TYPES, node_count),
        "country": sample_column(COUNTRIES, node_count, null_rate),
        "age": sample_column(range(5), node_count, null_rate),
    }
    amount_choices = [[100.0, 90.0, 80.0], [100.0, 100.0, 50.0, 45.0, 0.0]]
    edge_columns = {
        "time": sample_column(range(rng.choice([2, 4, 9])), edge_count, null_rate),
        "amount": sample_column(rng.choice(amount_choices), edge_count, null_rate),
        "currency": sample_column(rng.choice([["EUR"], ["EUR"], ["EUR", "EUR", "EUR", "USD"]]), edge_count),
        "channel": pl.Series(sample_column(CHANNELS, edge_count, null_rate), dtype=pl.Categorical),
    }
    roles = ColumnRoles(time="time", amount="amount", currency="currency", node_type="category", edge_type="channel")
    source, target = np.array(endpoints, np.int32).T.copy()
    ids = pl.Series("node", [f"v{node}" for node in range(node_count)])
    return Graph(ids, source, target, pl.DataFrame(node_columns), pl.DataFrame(edge_columns), roles=roles)


def _sample_graph(rng, shapes, features, retry_count):
    """Return a graph with random edges, hubs, planted shapes and parallel edges. It is sparser with each retry."""
    node_count = max(shapes[-1].size, 3) + rng.choice([0, 1, 2, 3, 5, 8] if shapes[0].edges else [0, 1, 2, 3])
    if "hubs" in features:
        node_count = rng.choice([40, 60, 600 if retry_count < 2 else 20])
    edge_count = 1 + rng.randint(node_count, 2 * node_count) // (1 + retry_count + 3 * ("long" in features))
    endpoints = [(rng.randrange(node_count), rng.randrange(node_count)) for _ in range(edge_count)]
    for _ in range(rng.choice([1, 2, 3]) if "hubs" in features else rng.random() < 0.4):
        hub, degree = rng.randrange(node_count), min(node_count * 7 // 10, 50 - min(5 * retry_count, 45))
        endpoints += [rng.choice([(hub, node), (node, hub)]) for node in rng.sample(range(node_count), degree)]
    if "hubs" in features and rng.random() < 0.3:
        endpoints += [endpoints[-1]] * 30
    for _ in range(rng.choice([0, 1, 1, 2, 2])):
        shape = rng.choice(shapes)
        planted_nodes = rng.sample(range(node_count), shape.size)
        endpoints += [(planted_nodes[tail], planted_nodes[head]) for tail, head, _ in shape.edges]
    for pair in rng.choices(endpoints, k=rng.choice([0, 1, 3, 6])):
        endpoints.append(rng.choice([pair, pair, pair[::-1]]))
    rng.shuffle(endpoints)
    graph = make_attributed_graph(rng, node_count, endpoints)
    if "negative amounts" in features:
        signs = pl.Series(rng.choices([1, -1], [4, 1], k=graph.n_edges))
        graph = replace(graph, edge_table=graph.edge_table.with_columns(pl.col("amount") * signs))
    return graph


def _sample_constraints(rng, graph, shapes, features):
    def sample_mask(length):
        return np.array([rng.random() < 0.85 for _ in range(length)]) if rng.random() < 0.7 else None

    usable_nodes = sample_mask(graph.n_nodes) if "filters" in features else None
    through = (rng.randrange(graph.n_nodes),) if "through" in features else None
    if "several through" in features:
        through = tuple(sorted({*through, *rng.choices(range(graph.n_nodes), k=rng.choice([1, 2, 4, 30]))}))
    if through is not None and usable_nodes is not None:
        usable_nodes[list(through)] = True
    return Constraints(
        chronological="chronological" in features and shapes[0].directed,
        within=float(rng.choice([0, 1, 2, 3, 5])) if "within" in features else None,
        keep=rng.choice([0.4, 0.8, 0.8, 0.9, 1.0]) if "keep" in features and shapes[0].directed else None,
        usable_nodes=usable_nodes,
        usable_edges=sample_mask(graph.n_edges) if "filters" in features else None,
        through=through,
        edits=rng.choice([1] if features & set(_LARGE_CASE_SHAPES) else [1, 1, 2, 3]) if "edits" in features else 0,
    )


def _sample_statistic(rng, graph, shapes, features):
    numpy_rng = np.random.default_rng(rng.getrandbits(32))
    has_ties, node_count = rng.random() < 0.5, graph.n_nodes

    def sample_pvalues(length):
        if has_ties:
            return numpy_rng.choice([1e-6, 0.01, 0.01, 0.05, 0.15, 0.15, 0.5, 1.0], length)
        return (1 - numpy_rng.random(length)) ** rng.choice([1, 3, 6])

    name = rng.choice(NODE_STATISTICS)
    if "flow" in features and shapes[0].directed:
        statistic = FlowStatistic(terms=_sample_score_terms(numpy_rng, graph, has_ties))
    elif "edge evidence" in features and shapes[0].edges:
        node_pvalues = sample_pvalues(node_count) if rng.random() < 0.6 else None
        statistic = PValueStatistic(rng.choice(NODE_STATISTICS[:3]), node_pvalues, sample_pvalues(graph.n_edges))
    elif name in ("poisson", "kulldorff"):
        baselines = (
            numpy_rng.choice([0.5, 2.0, 50.0], node_count) if has_ties else numpy_rng.lognormal(1, 1.5, node_count)
        )
        counts = np.ceil(baselines * numpy_rng.choice([0, 0.5, 1, 2, 2, 20], node_count))
        counts[0] += not counts.any()
        baselines *= counts.sum() / baselines.sum() if name == "kulldorff" else 1
        statistic = CountStatistic(name, counts=counts, baselines=baselines)
    else:
        statistic = Statistic() if name == "none" else PValueStatistic(name, sample_pvalues(node_count))
    if "shuffled" in features:
        statistic = replace(statistic, edge_times=numpy_rng.permutation(graph.times))
    alpha_max = rng.choice([0.15, 0.15, 0.05, 0.5])
    return replace(statistic, alpha_max=alpha_max) if isinstance(statistic, PValueStatistic) else statistic


def _sample_score_terms(rng, graph, has_ties):
    def sample_terms(low, high, length):
        return rng.integers(low, high + 1, length).astype(float) if has_ties else rng.uniform(low, high, length)

    is_listed_pair = (graph.target[:, None] == graph.source) & (rng.random((graph.n_edges, graph.n_edges)) < 0.4)
    incoming_edges, outgoing_edges = np.nonzero(is_listed_pair)
    offsets = np.searchsorted(incoming_edges, np.arange(graph.n_edges + 1)).astype(np.int64)
    default_pair_score, score_offset = -float(rng.choice([0, 1, 4])), float(rng.choice([0, -3, 6]))
    node_terms, edge_terms = sample_terms(-2, 2, graph.n_nodes), sample_terms(-3, 5, graph.n_edges)
    gains = sample_terms(1, 8, len(incoming_edges))
    return AdditiveScoreTerms(
        node_terms, edge_terms, default_pair_score, offsets, outgoing_edges.astype(np.int32), gains, score_offset
    )
