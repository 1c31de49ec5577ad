"""The search methods by name, as the option `method` takes them."""

from collections.abc import Sequence

from oddgraph._core import make_unknown_name_error
from oddgraph.evidence.statistics import CountStatistic, PValueStatistic, Statistic
from oddgraph.query import ConnectedSet, Shape
from oddgraph.search.base import SearchMethod
from oddgraph.search.connected import ConnectedSearch
from oddgraph.search.exact.method import ExactSearch
from oddgraph.search.maxq.search import MaxQSearch

SEARCH_METHODS: dict[str, type[SearchMethod]] = {"exact": ExactSearch, "maxq": MaxQSearch}

# Up to this size `ExactSearch` enumerates connected sets, which reads only the graph near the most anomalous nodes.
MAX_ENUMERATED_SIZE = 7


def get_search_method(name: str) -> type[SearchMethod]:
    if name not in SEARCH_METHODS:
        raise make_unknown_name_error("method", name, SEARCH_METHODS)
    return SEARCH_METHODS[name]


def select_search_method(name: str, shapes: Sequence[Shape], statistic: Statistic, overlap: bool) -> type[SearchMethod]:
    """Return the class for one query. "exact" is `ConnectedSearch` for the best large, disjoint connected sets."""
    is_large_set = isinstance(shapes[-1], ConnectedSet) and shapes[-1].size > MAX_ENUMERATED_SIZE
    scores_nodes = isinstance(statistic, CountStatistic | PValueStatistic) and not statistic.has_edge_evidence
    return (
        ConnectedSearch
        if name == "exact" and is_large_set and scores_nodes and not overlap
        else get_search_method(name)
    )
