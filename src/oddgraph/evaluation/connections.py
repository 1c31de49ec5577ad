"""A seeded simulator of an office network's connection log, with planted intrusions.

Workstations work in sessions during office hours: they resolve names, browse external sites and use internal servers.
The look-alikes are NTP and update checks (beacons), monitoring (sweeps), nightly backups (fans), and administrators
who log in through a jump host (lateral movement).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from oddgraph._core import SECONDS_PER_DAY, SECONDS_PER_HOUR, InputError, require_unforked_process
from oddgraph.evaluation.intrusions import CONNECTION_TYPOLOGIES, plant_intrusions
from oddgraph.evaluation.planting import PlantedCase, validate_typologies

_START_TIME = np.datetime64("2025-03-03", "us")  # a Monday
_SERVICE_PORTS = (443, 445, 443, 80, 1433, 25, 389, 8080)


@dataclass(frozen=True, eq=False)
class Connections:
    """A connection log and the planted cases."""

    connections: pl.DataFrame  # ts, src_ip, src_port, dst_ip, dst_port, bytes, conn_state; sorted by ts
    cases: tuple[PlantedCase, ...]


def simulate_connections(
    hosts: int = 200, cases: int = 5, *, seed: int = 0, days: int = 2, typologies: Sequence[str] = CONNECTION_TYPOLOGIES
) -> Connections:
    """Simulate a connection log of about 100 rows for each host and day, with planted intrusions.

    Args:
        hosts: The number of workstations.
        cases: The number of planted cases.
        seed: The same seed gives the same result.
        days: The length of the simulated period.
        typologies: The typologies of the cases, which are assigned in rotation.
    """
    require_unforked_process()
    validate_typologies(typologies, CONNECTION_TYPOLOGIES)
    min_hosts = max(20, 8 * cases)
    if not min_hosts <= hosts <= 50_000 or days < 1 or cases < 0:
        raise InputError(f"This simulation needs {min_hosts:,} to 50,000 `hosts`, `days` >= 1 and `cases` >= 0.")
    rng = np.random.default_rng(seed)
    network = _OfficeNetwork(rng, hosts, days)
    log = pl.concat([*network.sample_sessions(), *network.sample_scheduled_jobs(), *network.sample_remote_logins()])
    return Connections(*plant_intrusions(log, [typologies[index % len(typologies)] for index in range(cases)], rng))


class _OfficeNetwork:
    """The addresses of a network, from which the background traffic is sampled."""

    def __init__(self, rng: np.random.Generator, host_count: int, day_count: int) -> None:
        self.rng, self.day_count = rng, day_count
        self.workstations = np.array([f"10.0.{1 + index // 200}.{10 + index % 200}" for index in range(host_count)])
        servers = rng.permutation([f"10.0.0.{index + 2}" for index in range(min(10 + host_count // 20, 250))])
        self.dns_server, self.ntp_server, self.backup_server, self.monitor, self.jump_host = servers[:5]
        self.servers, self.server_ports = servers[5:], rng.choice(_SERVICE_PORTS, len(servers) - 5)
        site_octets = rng.integers([20, 0, 0, 1], [100, 256, 256, 255], (3 * host_count, 4))
        self.sites = np.array([".".join(map(str, octets)) for octets in site_octets])

    def build_rows(
        self, source: ArrayLike, target: ArrayLike, port: ArrayLike, seconds: ArrayLike, size: float, sigma: float
    ) -> pl.DataFrame:
        """Return the broadcast arguments as rows, with log-normal bytes of median `size`. 2% of them fail."""
        source, target, port, seconds = (array.ravel() for array in np.broadcast_arrays(source, target, port, seconds))
        states = self.rng.choice(["SF", "S0", "REJ", "RSTO"], len(seconds), p=[0.97, 0.012, 0.008, 0.01])
        byte_counts = size * self.rng.lognormal(0, sigma, len(seconds)) * np.isin(states, ["SF", "RSTO"])
        columns = {
            "ts": _START_TIME + (seconds * 1e6).astype("timedelta64[us]"),
            "src_ip": source,
            "src_port": self.rng.integers(32_768, 61_000, len(seconds)),
            "dst_ip": target,
            "dst_port": port.astype(np.int64),
            "bytes": byte_counts.astype(np.int64),
            "conn_state": states,
        }
        return pl.DataFrame(columns).filter((seconds >= 0) & (seconds < self.day_count * SECONDS_PER_DAY))

    def sample_office_times(self, count: int) -> np.ndarray:
        day_weights = np.where(np.arange(self.day_count) % 7 < 5, 1, 0.1)
        days = self.rng.choice(self.day_count, count, p=day_weights / day_weights.sum())
        return days * SECONDS_PER_DAY + self.rng.normal(13, 2.8, count) % 24 * SECONDS_PER_HOUR

    def sample_zipf_indices(self, item_count: int, count: int) -> np.ndarray:
        weights = 1 / np.arange(1, item_count + 1)
        return self.rng.choice(item_count, count, p=weights / weights.sum())

    def sample_sessions(self) -> list[pl.DataFrame]:
        """Return bursts of connections to external sites, each after a DNS query, and to internal servers."""
        rng, count = self.rng, 8 * len(self.workstations) * self.day_count
        activity = rng.lognormal(0, 0.7, len(self.workstations))
        web_users, server_users = rng.choice(self.workstations, (2, count), p=activity / activity.sum())
        web_times, server_times = self.sample_office_times(count), self.sample_office_times(count)
        web, internal = (np.arange(count).repeat(rng.geometric(p, count)) for p in (0.25, 0.4))  # session indices
        sites = self.sites[self.sample_zipf_indices(len(self.sites), count)][web]
        sites = np.where(rng.random(len(web)) < 0.3, self.sites[self.sample_zipf_indices(30, len(web))], sites)
        web_ports = rng.choice([443, 80], count, p=[0.9, 0.1])[web]
        servers = self.sample_zipf_indices(len(self.servers), count)[internal]
        internal_times = server_times[internal] + rng.exponential(120, len(internal))
        return [
            self.build_rows(web_users, self.dns_server, 53, web_times, 120, 0.3),
            self.build_rows(web_users[web], sites, web_ports, web_times[web] + rng.exponential(20, len(web)), 2e4, 1.6),
            self.build_rows(
                server_users[internal], self.servers[servers], self.server_ports[servers], internal_times, 8e3, 1.8
            ),
        ]

    def sample_periodic_times(self, host_count: int, period_seconds: float, jitter_seconds: float) -> np.ndarray:
        """Return a (`host_count`, repetition count) array of times, with a random phase for each host."""
        times = self.rng.uniform(0, period_seconds, (host_count, 1))
        times = times + np.arange(0, self.day_count * SECONDS_PER_DAY, period_seconds)
        return times + self.rng.uniform(0, jitter_seconds, times.shape)

    def sample_scheduled_jobs(self) -> list[pl.DataFrame]:
        """Return NTP, software updates, monitoring and backups."""
        rng, servers = self.rng, self.servers[:, None]
        hosts, update_server = np.r_[self.workstations, self.servers][:, None], self.sites[-1]
        poll_times = self.sample_periodic_times(1, 1_800, 1) + 0.05 * np.arange(len(servers))[:, None]
        backup_times = np.arange(self.day_count) * SECONDS_PER_DAY + rng.uniform(7_200, 9_000, (len(servers), 1))
        ntp_times, update_times = (
            self.sample_periodic_times(len(hosts), period, jitter) for period, jitter in ((4_096, 2), (14_400, 900))
        )
        return [
            self.build_rows(hosts, self.ntp_server, 123, ntp_times, 96, 0),
            self.build_rows(self.ntp_server, self.sites[-2], 123, self.sample_periodic_times(1, 1_024, 2), 96, 0),
            self.build_rows(hosts, update_server, 443, update_times, 5e3, 0.8),
            self.build_rows(self.monitor, servers, 161, poll_times, 400, 0.1),
            self.build_rows(self.monitor, servers, self.server_ports[:, None], poll_times + 2, 300, 0.1),
            self.build_rows(servers, self.backup_server, 873, backup_times, 5e8, 0.5),
        ]

    def sample_remote_logins(self) -> list[pl.DataFrame]:
        """Return administrators' logins to the jump host, each followed by a login from there to a server."""
        rng, count = self.rng, 12 * self.day_count
        administrators, times = rng.choice(rng.choice(self.workstations, 3), count), self.sample_office_times(count)
        ports, onward_times = rng.choice([22, 3389], count), times + rng.exponential(120, count)
        return [
            self.build_rows(administrators, self.jump_host, 22, times, 3e4, 1.5),
            self.build_rows(self.jump_host, rng.choice(self.servers, count), ports, onward_times, 3e4, 1.5),
        ]
