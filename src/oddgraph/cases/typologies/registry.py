"""Every search of `scan` on timed edges."""

from oddgraph.cases.typologies.base import TypologySearch
from oddgraph.cases.typologies.connections import CONNECTION_SEARCHES
from oddgraph.cases.typologies.fans import EVENT_FAN_SEARCH, FAN_SEARCH
from oddgraph.cases.typologies.flows import FLOW_SEARCH
from oddgraph.cases.typologies.round_trip import ROUND_TRIP_SEARCH
from oddgraph.cases.typologies.shared_identifier import SHARED_IDENTIFIER_SEARCH
from oddgraph.cases.typologies.structuring import STRUCTURING_SEARCH

SEARCHES: tuple[TypologySearch, ...] = (
    FLOW_SEARCH,
    FAN_SEARCH,
    EVENT_FAN_SEARCH,
    STRUCTURING_SEARCH,
    ROUND_TRIP_SEARCH,
    SHARED_IDENTIFIER_SEARCH,
    *CONNECTION_SEARCHES,
)
