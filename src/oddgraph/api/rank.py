"""`rank` and `load_detector`."""

from os import PathLike
from pkgutil import resolve_name
from typing import Any

from oddgraph._core import InputError
from oddgraph.detectors.base import BaseDetector, Detector
from oddgraph.detectors.registry import DEFAULT_DETECTOR, DETECTORS, create_detector
from oddgraph.detectors.serialisation import make_corrupt_file_error, read_model_file
from oddgraph.graph import Graph, require_graph
from oddgraph.io.known import read_known_labels
from oddgraph.results.ranking import Ranking

_CACHE_ATTRIBUTE = "_ranking_cache"


class _RankingCache:
    """The last ranking of a graph with known labels. It is stored on the graph, and is freed with it."""

    key: tuple[Any, ...] | None = None
    ranking: Ranking

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a pickled graph does not carry its features


def rank(
    graph: Graph, detector: str | Detector = DEFAULT_DETECTOR, *, known: Any = None, seed: int = BaseDetector.seed
) -> Ranking:
    """Score every node, without labels or with any number of `known` ones.

    `detector` is "contrast", "egae", "dominant" or an instance, which keeps its own seed. A new instance is fitted to
    the graph. One that is already fitted, or was loaded from a file, is not changed: it scores the graph on its scale.

    `known` maps IDs to True (anomalous) or False (normal). It may also be a file or a data frame of IDs and labels, or
    a list of anomalous IDs. A further call with `known`, on the same `graph` and `detector`, reuses the features.
    """
    if not isinstance(detector, str) and (isinstance(detector, type) or not isinstance(detector, Detector)):
        raise InputError(f"detector must be one of {', '.join(DETECTORS)}, or an instance such as Contrast().")
    if known is None:
        return _rank_graph(graph, create_detector(detector, seed=seed) if isinstance(detector, str) else detector)
    require_graph(graph, "rank")
    known = read_known_labels(graph, known)  # an invalid file fails before the ranking is computed
    if isinstance(detector, BaseDetector):
        if not detector.is_fitted:
            return detector.fit(graph, known=known).ranking()
        if detector.is_fitted_to(graph):
            return detector.ranking().rerank(known)
        key: tuple[Any, ...] = (detector.encoder_, detector.known_model_)  # both compare by identity
    elif isinstance(detector, str):
        key = (detector, seed)
    else:
        return _rank_graph(graph, detector).rerank(known)
    cache = vars(graph).setdefault(_CACHE_ATTRIBUTE, _RankingCache())
    if cache.key != key:
        cache.ranking, cache.key = rank(graph, detector, seed=seed), key
    return cache.ranking.rerank(known)


def _rank_graph(graph: Graph, detector: Detector) -> Ranking:
    return detector.ranking(graph) if getattr(detector, "is_fitted", False) else detector.fit(graph).ranking()


def load_detector(path: str | PathLike[str]) -> BaseDetector:
    """Return the fitted detector that ``detector.save(path)`` wrote. Loading runs no code from the file."""
    try:
        name, state = read_model_file(path)
        if name not in DETECTORS:
            raise InputError(f"{path} holds a detector, {name!r}, that this oddgraph does not have. Upgrade oddgraph.")
        return resolve_name(DETECTORS[name].factory).from_state(state)
    except (KeyError, TypeError, AttributeError) as error:
        raise make_corrupt_file_error(path) from error
