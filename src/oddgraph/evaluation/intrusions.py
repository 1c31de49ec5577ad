"""Plants beacons, scans, password guessing and lateral movement in any connection log.

Each planted row copies its other columns, such as byte counts, from a host row with the same connection state and, if
there is one, the same destination port.
"""

from collections.abc import Callable, Sequence
from ipaddress import ip_address
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import SECONDS_PER_HOUR
from oddgraph.evaluation.planting import HostClock, PlantedCase, merge_rows, sample_log_uniform, validate_typologies

_COMPLETED, _REJECTED, _UNANSWERED = "SF", "REJ", "S0"  # Zeek's connection states
_REMOTE_ACCESS_PORTS = (22, 445, 3389, 5985)


class LogColumns(NamedTuple):
    """The column names of a connection log."""

    time: str = "ts"
    source: str = "src_ip"
    source_port: str = "src_port"
    target: str = "dst_ip"
    port: str = "dst_port"
    state: str = "conn_state"


class _Connection(NamedTuple):
    source: str
    target: str
    port: int
    state: str
    offset_seconds: float


class _IntrusionSampler:
    """Samples the connections of each typology from the IPv4 addresses of a host log."""

    def __init__(self, log: pl.DataFrame, columns: LogColumns, span_seconds: float, rng: np.random.Generator) -> None:
        self.rng, self.span_seconds = rng, span_seconds
        sources, self.targets = (
            [address for address in log[name].unique().sort() if ip_address(address).version == 4]
            for name in (columns.source, columns.target)
        )
        self.unused_sources: list[str] = rng.permutation(sources).tolist()
        self.used_addresses = {*sources, *self.targets}
        self.internal_targets = [address for address in self.targets if address.startswith(("10.", "192.168."))]
        self.external_targets = sorted(set(self.targets) - set(self.internal_targets)) or self.targets
        self.internal_targets = self.internal_targets or self.targets

    def sample_new_address(self, neighbours: Sequence[str]) -> str:
        """Return an unused address in the /16 network of one of `neighbours`."""
        while True:
            prefix = str(self.rng.choice(neighbours)).rsplit(".", 2)[0]
            address = f"{prefix}.{self.rng.integers(256)}.{self.rng.integers(1, 255)}"
            if address not in self.used_addresses:
                self.used_addresses.add(address)
                return address

    def sample_offsets(self, count: int, min_interval: float, max_interval: float) -> np.ndarray:
        return self.rng.exponential(sample_log_uniform(self.rng, min_interval, max_interval), count).cumsum()

    def sample_probe_state(self) -> str:
        return str(self.rng.choice([_REJECTED, _UNANSWERED, _COMPLETED], p=[0.5, 0.42, 0.08]))

    def sample_beacon(self, source: str) -> list[_Connection]:
        """Call one server every 30 seconds to one hour, with up to 30% jitter and 5% of the calls missing."""
        rng, target = self.rng, self.sample_new_address(self.external_targets)
        period = sample_log_uniform(rng, 30, max(30, min(SECONDS_PER_HOUR, self.span_seconds / 40)))
        count = int(np.clip(rng.uniform(0.3, 0.85) * self.span_seconds / period, 20, rng.integers(60, 400)))
        offsets = (period * (1 + rng.uniform(0.02, 0.3) * rng.uniform(-1, 1, count))).cumsum()
        port = int(rng.choice([443, 443, 80, 8080, 8443]))
        return [_Connection(source, target, port, _COMPLETED, offset) for offset in offsets[rng.random(count) > 0.05]]

    def sample_port_scan(self, source: str) -> list[_Connection]:
        count, target = int(sample_log_uniform(self.rng, 20, 300)), str(self.rng.choice(self.internal_targets))
        ports = np.arange(count) if self.rng.random() < 0.4 else self.rng.choice(10_000, count, replace=False)
        return [
            _Connection(source, target, port + 1, self.sample_probe_state(), offset)
            for port, offset in zip(ports.tolist(), self.sample_offsets(count, 0.005, 20), strict=True)
        ]

    def sample_host_sweep(self, source: str) -> list[_Connection]:
        """Probe one port on 20 to 200 addresses of a /24 network, once or twice."""
        rng, count = self.rng, int(sample_log_uniform(self.rng, 20, 200))
        prefix, port = str(rng.choice(self.internal_targets)).rsplit(".", 1)[0], int(rng.choice(_REMOTE_ACCESS_PORTS))
        octets = np.arange(count) if rng.random() < 0.5 else rng.choice(254, count, replace=False)
        targets = [target for octet in octets if (target := f"{prefix}.{octet + 1}") != source]
        start_offsets = rng.uniform(0, self.span_seconds / 3, rng.choice([1, 1, 2]))
        return [
            _Connection(source, target, port, self.sample_probe_state(), start + offset)
            for start in start_offsets
            for target, offset in zip(targets, self.sample_offsets(len(targets), 0.005, 20), strict=True)
        ]

    def sample_password_guessing(self, source: str) -> list[_Connection]:
        count, target = int(sample_log_uniform(self.rng, 25, 300)), str(self.rng.choice(self.internal_targets))
        port = int(self.rng.choice([22, 22, 3389, 445, 21]))
        return [_Connection(source, target, port, _COMPLETED, offset) for offset in self.sample_offsets(count, 0.5, 30)]

    def sample_lateral_movement(self, source: str) -> list[_Connection]:
        """Move through four to seven further hosts, with one to three connections for each hop."""
        rng, connections, offset = self.rng, [], 0.0
        path = [source, *(self.unused_sources.pop() for _ in range(rng.integers(4, 8)))]
        time_scale, ports = sample_log_uniform(rng, 180, 3 * SECONDS_PER_HOUR), rng.choice(_REMOTE_ACCESS_PORTS, 2)
        for hop_source, hop_target in pairwise(path):
            port = int(rng.choice(ports))
            for _ in range(rng.integers(1, 4)):
                offset += rng.uniform(1, 40)
                connections.append(_Connection(hop_source, hop_target, port, _COMPLETED, offset))
            offset += rng.uniform(0.3, 2) * time_scale
        return connections


_SAMPLERS: dict[str, Callable[[_IntrusionSampler, str], list[_Connection]]] = {
    "beacon": _IntrusionSampler.sample_beacon,
    "port-scan": _IntrusionSampler.sample_port_scan,
    "host-sweep": _IntrusionSampler.sample_host_sweep,
    "password-guessing": _IntrusionSampler.sample_password_guessing,
    "lateral-movement": _IntrusionSampler.sample_lateral_movement,
}
CONNECTION_TYPOLOGIES = tuple(_SAMPLERS)
_DEFAULT_COLUMNS = LogColumns()


def plant_intrusions(
    log: pl.DataFrame, typologies: Sequence[str], rng: np.random.Generator, columns: LogColumns = _DEFAULT_COLUMNS
) -> tuple[pl.DataFrame, tuple[PlantedCase, ...]]:
    """Add one case for each of `typologies`, and return all rows sorted by time, and the ground truth.

    The time column of `log` holds datetimes or float seconds. Every second case starts at a new address. `log` needs
    up to eight distinct IPv4 source addresses for each case.
    """
    if typologies:
        validate_typologies(typologies, CONNECTION_TYPOLOGIES)
    clock = HostClock(log[columns.time])
    sampler, tables = _IntrusionSampler(log, columns, clock.span_seconds, rng), []
    for index, typology in enumerate(typologies):
        source = sampler.sample_new_address(sampler.unused_sources) if index % 2 else sampler.unused_sources.pop()
        connections = _SAMPLERS[typology](sampler, source)
        sources, targets, ports, states, offsets = zip(*connections, strict=True)
        has_fixed_size = typology in ("beacon", "password-guessing")
        values = {
            columns.source: sources,
            columns.target: targets,
            columns.port: ports,
            columns.state: states,
            columns.source_port: rng.integers(32_768, 61_000, len(ports)),
            columns.time: clock.sample_times(np.array(offsets), rng, follows_profile=False),
        }
        templates = _sample_template_rows(log, columns, connections, rng, has_fixed_size=has_fixed_size)
        tables.append(templates.with_columns(pl.DataFrame(values).get_columns()))
    merged, case_rows = merge_rows(log, tables, columns.time, rng)
    addresses = [tuple(dict.fromkeys([*table[columns.source], *table[columns.target]])) for table in tables]
    return merged, tuple(
        PlantedCase(typology, addresses[index], case_rows[index], index % 2 == 0)
        for index, typology in enumerate(typologies)
    )


def _sample_template_rows(
    log: pl.DataFrame,
    columns: LogColumns,
    connections: list[_Connection],
    rng: np.random.Generator,
    *,
    has_fixed_size: bool,
) -> pl.DataFrame:
    """Return a similar row of `log` for each connection, from at most three distinct rows if `has_fixed_size`."""
    states, row_indices = np.array([connection.state for connection in connections]), np.zeros(len(connections), int)
    has_port = (log[columns.port] == connections[0].port).to_numpy()
    for state in np.unique(states):
        has_state = (log[columns.state] == str(state)).to_numpy()
        masks = (has_state & has_port, has_state, np.ones(log.height, bool))
        candidates = np.flatnonzero(next(mask for mask in masks if mask.any()))
        if has_fixed_size:
            candidates = rng.choice(candidates, rng.integers(1, 4))
        row_indices[states == state] = rng.choice(candidates, np.sum(states == state))
    return log[row_indices]
