"""The words with which feature names and reasons describe the direction of edges."""

from typing import NamedTuple

from oddgraph.graph import Graph


class Wording(NamedTuple):
    """The words for one direction. The families are keys of model files, so an undirected graph has them too."""

    past_verb: str
    verb: str
    preposition: str
    suffix: str  # of a feature's name
    actions: tuple[str, str]  # what a node did to its neighbours, and what its peers do
    family: str
    neighbour_family: str


_OUTGOING = Wording("sent", "send", "to", " sent", ("sent to", "send to"), "sent", "sent to")
_INCOMING = Wording(
    "received", "receive", "from", " received", ("received from", "receive from"), "received", "received from"
)


def get_wording(graph: Graph, is_outgoing: bool) -> Wording:
    """Return the words for the outgoing or the incoming edges of `graph`, which imply no direction if it has none."""
    wording = _OUTGOING if is_outgoing else _INCOMING
    if not graph.undirected:
        return wording
    return Wording("had", "have", "with", "", ("linked to", "link to"), wording.family, wording.neighbour_family)


def get_display_nouns(graph: Graph) -> tuple[str, str]:
    """Return the plural nouns that reasons use for the edges and for the nodes."""
    return ("edges", "nodes") if graph.roles.amount is None else ("transfers", "accounts")
