"""The beacon typology."""

import numpy as np
import pytest

from oddgraph.cases.typologies.connections.beacon import BEACON_SEARCH
from tests.cases.connection_logs import DAY, SIGNIFICANT_EVIDENCE, find_cases, make_background


def make_beacon(source="w1", target="c2", *, port=443, period=300, count=200, jitter=0.0, miss_share=0.0):
    rng = np.random.default_rng(count)
    times = (period * (1 + jitter * rng.uniform(-1, 1, count))).cumsum()
    return [(time, source, target, port, "SF") for time in times[rng.random(count) >= miss_share]]


def find_beacons(rows, **options):
    return find_cases(BEACON_SEARCH, make_background() + rows, **options)


def test_sentence_states_the_interval_and_every_row():
    assert find_beacons(make_beacon())[0].summary == (
        "w1 reached c2 on port 443 about every 5 minutes, with 200 connections on 2025-03-03 between 00:05 and 16:40."
    )


@pytest.mark.parametrize(("jitter", "miss_share"), [(0.5, 0), (0.01, 0.4), (0.25, 0.2)])
@pytest.mark.parametrize("options", [{}, {"columns": (), "has_datetimes": False}])
def test_beacon_with_jitter_and_missed_beats_is_significant(jitter, miss_share, options):
    rows = make_beacon(jitter=jitter, miss_share=miss_share)
    case = find_beacons(rows, **options)[0]
    assert (case.nodes, len(case.edge_rows)) == (("w1", "c2"), len(rows))
    assert case.score > SIGNIFICANT_EVIDENCE


def test_retries_belong_to_their_beat():
    rows = [(time + delay, *rest) for time, *rest in make_beacon() for delay in (0, 0.1, 0.2)]
    assert "in regular bursts, with 600 connections" in find_beacons(rows)[0].summary


def test_more_beats_raise_the_score_logarithmically():
    scores = [find_beacons(make_beacon(period=60, count=count))[0].score for count in (40, 80, 300, 1_400)]
    assert np.all(np.diff(scores) > 0)
    assert scores[-1] < 13


@pytest.mark.parametrize("columns", [("port",), ()])
def test_shared_routines_are_not_beacons(columns):
    updates = [row for host in range(20) for row in make_beacon(f"w{host}", "mirror", period=300 + 5 * host)]
    upstream = make_beacon("mirror", "vendor", period=200)
    monitoring = [row for server in range(8) for row in make_beacon("monitor", f"s{server}", port=server, period=100)]
    assert not find_beacons(updates + upstream + monitoring, columns=columns)


def test_lone_time_client_and_nightly_job_are_not_significant():
    assert find_beacons(make_beacon(port=123))[0].score < 1
    assert not find_cases(BEACON_SEARCH, make_background(30) + make_beacon(period=DAY, count=29))


def test_ten_beacons_do_not_hide_each_other():
    cases = find_beacons([row for host in range(10) for row in make_beacon(f"w{host}", f"c{host}")])
    assert sum(case.score > SIGNIFICANT_EVIDENCE for case in cases) == 10


def test_a_row_at_every_time_step_is_no_rhythm():
    rows = [(step, f"w{host}", f"s{host}", 443, "SF") for step in range(100) for host in range(3)]
    assert not find_cases(BEACON_SEARCH, rows, has_datetimes=False)


def test_rapid_loop_is_not_a_beacon():
    assert not find_beacons(make_beacon(period=0.1, count=1_000))
