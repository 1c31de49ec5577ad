from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.evaluation.schemes import MONEY_TYPOLOGIES, choose_threshold, merge_schemes, sample_schemes

HOST_IDS = [f"H{index}" for index in range(400)]
NEW_IDS = [f"N{index}" for index in range(200)]
TIME_BUILDERS = {
    "steps": lambda day, _second: day,
    "dates": lambda day, _second: date(2025, 1, 1) + timedelta(day),
    "office hours": lambda day, second: datetime(2025, 1, 1, 9) + timedelta(day, second),
}


def build_host(time_type="office hours"):
    rng, row_count = np.random.default_rng(0), 2_000
    times = map(TIME_BUILDERS[time_type], *rng.integers([90, 8 * 3_600], size=(row_count, 2)).T.tolist())
    source, target = rng.choice(HOST_IDS, (2, row_count))
    amounts = rng.uniform(100, 600, row_count).round(2)
    return pl.DataFrame({"source": source, "target": target, "amount": amounts, "time": list(times)})


def plant_schemes(host, typologies, **options):
    rng = np.random.default_rng(1)
    schemes = sample_schemes(host, typologies, rng, host_accounts=HOST_IDS, new_accounts=NEW_IDS, **options)
    return merge_schemes(host, schemes, rng)


@pytest.mark.parametrize("time_type", TIME_BUILDERS)
def test_planted_rows_have_host_schema_and_ranges(time_type):
    host = build_host(time_type)
    table, cases = plant_schemes(host, MONEY_TYPOLOGIES * 2)
    planted_rows = [row for case in cases for row in case.rows]
    planted, remainder = table[planted_rows], table.filter(~pl.int_range(pl.len()).is_in(planted_rows))
    assert table.schema == host.schema
    assert table["time"].is_sorted()
    assert remainder.sort(host.columns).equals(host.sort(host.columns))
    assert planted["time"].is_between(host["time"].min(), host["time"].max()).all()
    assert planted["amount"].is_between(100, 600).mean() > 0.98
    assert planted["amount"].max() <= 600
    assert all(case.has_background_traffic == (case.accounts[0] in HOST_IDS) for case in cases)


def test_planted_times_follow_daily_profile():
    table, cases = plant_schemes(build_host(), MONEY_TYPOLOGIES * 2)
    times = table["time"].gather([row for case in cases for row in case.rows])
    assert times.dt.hour().is_between(9, 16).all()


@pytest.mark.parametrize("typology", ["chain", "scatter-gather", "gather-scatter", "layered", "pass-through"])
def test_intermediaries_forward_most_of_what_they_have_received(typology):
    table, cases = plant_schemes(build_host(), [typology] * 6)
    for case in cases:
        rows = table[list(case.rows)]
        intermediaries = set(rows["source"]) & set(rows["target"])
        assert intermediaries
        for account in intermediaries:
            inflow, outflow = (rows["amount"] * (rows[column] == account) for column in ("target", "source"))
            assert 0.899 <= outflow.sum() / inflow.sum() <= 1.001
            assert (inflow - outflow).cum_sum().min() > -0.1


def test_structured_deposits_are_just_below_round_threshold():
    host = build_host()
    table, cases = plant_schemes(host, ["structuring"] * 4, cash_account="CASH")
    assert choose_threshold(host["amount"].to_numpy()) == 500
    for case in cases:
        deposits = table[list(case.rows)].filter(source="CASH")["amount"]
        assert len(deposits) >= 6
        assert deposits.is_between(395, 499.99).all()


def test_too_few_accounts_are_rejected():
    with pytest.raises(InputError, match="too few accounts"):
        sample_schemes(build_host(), ["layered"], np.random.default_rng(0), host_accounts=HOST_IDS[:3])
