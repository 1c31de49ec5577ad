"""The data of a match, without its views. `summary` reads this class, and `matches.Match` adds the views."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from oddgraph.graph import Graph
from oddgraph.query import QueryEdge


@dataclass(frozen=True, repr=False)
class ScoredSubgraph:
    """A subgraph of `graph` and its score. `nodes`, `roles` and `node_numbers` are parallel, in the shape's order."""

    shape: str
    family: str
    nodes: tuple[Hashable, ...]  # the user's IDs
    roles: tuple[str, ...]
    edge_rows: tuple[int, ...]  # edge indices: the 0-based data rows of the edge table
    score: float
    p_value: float | None
    graph: Graph = field(compare=False)
    node_numbers: tuple[int, ...]  # node indices in `graph`
    links: tuple[QueryEdge, ...]  # parallel to `edge_rows`; the endpoints are indices into `nodes`
    node_evidence: tuple[float, ...] = ()  # a p-value for each node, or empty; smaller is more anomalous
    missing: tuple[tuple[str, str], ...] = ()  # the endpoint roles of each query edge that an edit removed
    observed: float | None = None
    expected: float | None = None
    relative_risk: float | None = None
    p_value_overdispersed: float | None = None  # for counts: the p-value under a null with estimated dispersion


def format_node_labels(graph: Graph, nodes: Sequence[int]) -> list[str]:
    """Return "ID (name)" for each of the node indices `nodes`, or only the ID if the node has no name."""
    names = graph.get_names(nodes) or [None] * len(nodes)
    return [f"{node} ({name})" if name else str(node) for node, name in zip(graph.ids_of(nodes), names, strict=True)]


def format_nodes(subgraph: ScoredSubgraph) -> list[str]:
    return format_node_labels(subgraph.graph, subgraph.node_numbers)
