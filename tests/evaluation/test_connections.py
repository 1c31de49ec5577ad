import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.evaluation.connections import simulate_connections


@pytest.fixture(scope="module")
def log():
    return simulate_connections(80, cases=10, seed=1)


def select_case_tables(log, typology):
    tables = [log.connections[list(case.rows)] for case in log.cases if case.typology == typology]
    assert len(tables) == 2
    return tables


def test_seed_determines_sorted_log(log):
    assert log.connections.columns == ["ts", "src_ip", "src_port", "dst_ip", "dst_port", "bytes", "conn_state"]
    assert log.connections["ts"].is_sorted()
    assert simulate_connections(80, cases=10, seed=1).connections.equals(log.connections)


def test_beacons_are_periodic_with_jitter(log):
    for table in select_case_tables(log, "beacon"):
        intervals = table["ts"].dt.epoch("ms").diff().drop_nulls()
        assert table.n_unique(["src_ip", "dst_ip", "dst_port"]) == 1
        assert 1.01 < intervals.quantile(0.75) / intervals.quantile(0.25) < 1.6


@pytest.mark.parametrize(
    ("typology", "varying_columns"),
    [("port-scan", {"dst_port"}), ("host-sweep", {"dst_ip"}), ("password-guessing", set())],
)
def test_only_probed_column_varies(log, typology, varying_columns):
    for table in select_case_tables(log, typology):
        assert {name for name in ("src_ip", "dst_ip", "dst_port") if table[name].n_unique() > 1} == varying_columns


def test_lateral_movement_is_chronological_path(log):
    for table in select_case_tables(log, "lateral-movement"):
        hops = table.unique(["src_ip", "dst_ip"], maintain_order=True)
        assert hops.height >= 4
        assert hops["src_ip"].to_list()[1:] == hops["dst_ip"].to_list()[:-1]


def test_background_has_ntp_from_every_workstation():
    ntp_rows = simulate_connections(20, cases=0).connections.filter(pl.col("dst_port") == 123)
    assert ntp_rows["src_ip"].str.starts_with("10.0.1.").sum() > 20 * 40


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match="160 to 50,000"):
        simulate_connections(100, cases=20)
    with pytest.raises(InputError, match="port-scan"):
        simulate_connections(typologies=["cycle"])
