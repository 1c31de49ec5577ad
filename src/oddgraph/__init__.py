"""Find anomalies in a network, without labels.

Each public name is imported on first use, so that a program loads only the packages that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oddgraph._core.version import __version__ as __version__

if TYPE_CHECKING:  # for editors and type checkers, which cannot follow __getattr__
    from oddgraph._core import ClusterError as ClusterError
    from oddgraph._core import InputError as InputError
    from oddgraph._core import InsufficientMemoryError as InsufficientMemoryError
    from oddgraph.api.find import count_mappings as count_mappings
    from oddgraph.api.find import find as find
    from oddgraph.api.hotspots import find_hotspots as find_hotspots
    from oddgraph.api.rank import load_detector as load_detector
    from oddgraph.api.rank import rank as rank
    from oddgraph.api.scan import scan as scan
    from oddgraph.api.trace import trace as trace
    from oddgraph.detectors.contrast.detector import Contrast as Contrast
    from oddgraph.detectors.egae.detector import EGAE as EGAE
    from oddgraph.evaluation.connections import simulate_connections as simulate_connections
    from oddgraph.evaluation.injection import inject_paper as inject_paper
    from oddgraph.evaluation.injection import inject_subtle as inject_subtle
    from oddgraph.evaluation.metrics import evaluate as evaluate
    from oddgraph.evaluation.payments import simulate_payments as simulate_payments
    from oddgraph.graph import Graph as Graph
    from oddgraph.io import read_graph as read_graph
    from oddgraph.report.html import write_report as write_report
    from oddgraph.results.matches import Match as Match
    from oddgraph.results.matches import Matches as Matches
    from oddgraph.results.ranking import Ranking as Ranking
    from oddgraph.results.trace import Trace as Trace
    from oddgraph.store import CaseStore as CaseStore

_EXPORT_MODULES = {
    "Graph": "graph",
    "InputError": "_core.errors",
    "InsufficientMemoryError": "_core.errors",
    "ClusterError": "_core.errors",
    "read_graph": "io",
    "rank": "api.rank",
    "load_detector": "api.rank",
    "Ranking": "results.ranking",
    "Contrast": "detectors.contrast.detector",
    "EGAE": "detectors.egae.detector",
    "find": "api.find",
    "find_hotspots": "api.hotspots",
    "count_mappings": "api.find",
    "Match": "results.matches",
    "Matches": "results.matches",
    "scan": "api.scan",
    "trace": "api.trace",
    "Trace": "results.trace",
    "CaseStore": "store",
    "write_report": "report.html",
    "evaluate": "evaluation.metrics",
    "inject_paper": "evaluation.injection",
    "inject_subtle": "evaluation.injection",
    "simulate_payments": "evaluation.payments",
    "simulate_connections": "evaluation.connections",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'oddgraph' has no attribute {name!r}")
    return getattr(import_module(f"oddgraph.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
