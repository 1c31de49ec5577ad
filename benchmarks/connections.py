"""A seeded simulator of a connection log, with five types of anomalous host."""

import numpy as np
import polars as pl

from oddgraph._core.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR

ANOMALY_TYPES = ("port scan", "sweep", "password guessing", "exfiltration", "night shift")
_SERVICE_PORTS = np.array([443, 80, 53, 445, 22, 3389, 25, 8080, 1433, 123])  # in descending order of frequency
_START_TIME = np.datetime64("2025-03-03", "us")
_DAY_COUNT = 14


def simulate_connection_log(
    host_count: int = 3000, hosts_per_type: int = 6, seed: int = 0
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return two weeks of connections (source, target, time, port, bytes), and each planted host's anomaly type."""
    rng = np.random.default_rng(seed)
    server_count, connection_count, session_count = host_count // 20, 30 * host_count, 10 * host_count
    clients = np.arange(server_count, host_count)
    server_weights, client_weights = rng.pareto(1.1, server_count) + 0.1, rng.lognormal(0, 1, len(clients))
    port_weights = 1 / np.arange(1, len(_SERVICE_PORTS) + 1)
    server_ports = rng.choice(_SERVICE_PORTS, server_count, p=port_weights / port_weights.sum())
    regular_servers = rng.choice(server_count, (host_count, 8), p=server_weights / server_weights.sum())

    def sample_daytime_seconds(size: int) -> np.ndarray:
        midnights = rng.integers(_DAY_COUNT, size=size) * SECONDS_PER_DAY
        return midnights + rng.normal(13, 3, size) * SECONDS_PER_HOUR % SECONDS_PER_DAY

    def sample_regular_servers(hosts: np.ndarray) -> np.ndarray:
        return regular_servers[hosts, rng.integers(8, size=len(hosts))]

    # A client's connections come in sessions of three on average, and 90% go to its regular servers.
    sessions = rng.integers(session_count, size=connection_count)
    source = rng.choice(clients, session_count, p=client_weights / client_weights.sum())[sessions]
    is_regular = rng.random(connection_count) < 0.9
    target = np.where(is_regular, sample_regular_servers(source), rng.choice(server_count, connection_count))
    time = sample_daytime_seconds(session_count)[sessions] + rng.exponential(600, connection_count)
    uses_service_port = rng.random(connection_count) < 0.99
    port = np.where(uses_service_port, server_ports[target], rng.integers(1024, 65536, connection_count))
    batches = [(source, target, time, port, rng.lognormal(8 + np.log(server_ports[target]) / 5, 1.5))]

    planted_hosts = rng.choice(clients, hosts_per_type * len(ANOMALY_TYPES), replace=False)
    type_by_host = dict(zip(planted_hosts.tolist(), ANOMALY_TYPES * hosts_per_type, strict=True))
    for host, anomaly_type in type_by_host.items():
        size = int(rng.integers(2, 5) if anomaly_type == "exfiltration" else rng.integers(10, 40))
        source = np.repeat(host, size)
        is_sweep = anomaly_type == "sweep"
        target = rng.integers(host_count, size=size) if is_sweep else np.repeat(rng.integers(server_count), size)
        time = sample_daytime_seconds(1) + rng.uniform(0, 10 ** rng.uniform(2.5, 5), size)
        port = np.repeat(445, size) if is_sweep else server_ports[target]
        byte_counts = rng.lognormal(17 if anomaly_type == "exfiltration" else 8, 1.5, size)
        if anomaly_type == "port scan":
            port = rng.integers(1, 1024, size)
        elif anomaly_type == "night shift":
            target = sample_regular_servers(source)
            time = rng.integers(_DAY_COUNT, size=size) * SECONDS_PER_DAY + rng.uniform(1, 4, size) * SECONDS_PER_HOUR
            port = server_ports[target]
        batches.append((source, target, time, port, byte_counts))

    source, target, time, port, byte_counts = map(np.concatenate, zip(*batches, strict=True))
    names = pl.Series([f"host-{index}" for index in rng.permutation(host_count)])
    columns = {
        "source": names.gather(source),
        "target": names.gather(target),
        "time": _START_TIME + time.astype("timedelta64[s]"),
        "port": port,
        "bytes": byte_counts.astype(np.int64),
    }
    return pl.DataFrame(columns).sort("time"), {names[host]: name for host, name in type_by_host.items()}
