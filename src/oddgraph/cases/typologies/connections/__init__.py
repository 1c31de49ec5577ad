"""The typologies of attacks in a connection log: a graph with times and no amounts."""

from oddgraph.cases.typologies.connections.beacon import BEACON_SEARCH
from oddgraph.cases.typologies.connections.host_sweep import HOST_SWEEP_SEARCH
from oddgraph.cases.typologies.connections.lateral_movement import LATERAL_MOVEMENT_SEARCH
from oddgraph.cases.typologies.connections.password_guessing import PASSWORD_GUESSING_SEARCH
from oddgraph.cases.typologies.connections.port_scan import PORT_SCAN_SEARCH

CONNECTION_SEARCHES = (
    BEACON_SEARCH,
    PORT_SCAN_SEARCH,
    HOST_SWEEP_SEARCH,
    PASSWORD_GUESSING_SEARCH,
    LATERAL_MOVEMENT_SEARCH,
)
