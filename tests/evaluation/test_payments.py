import numpy as np
import polars as pl
import pytest

from oddgraph._core.errors import InputError
from oddgraph.evaluation.payments import simulate_payments


@pytest.fixture(scope="module")
def payments():
    return simulate_payments(3_000, cases=30, seed=1)


@pytest.mark.parametrize("sizes", [(100, 100, 0), (500, 20_000, 3), (2_000, 2_500, 12)])
def test_account_transfer_and_case_counts_are_as_requested(sizes):
    payments = simulate_payments(*sizes)
    assert (payments.accounts.height, payments.transfers.height, len(payments.cases)) == sizes
    assert payments.transfers["time"].is_sorted()
    assert payments.accounts["account"].is_unique().all()


def test_seed_determines_transfers(payments):
    assert simulate_payments(3_000, cases=30, seed=1).transfers.equals(payments.transfers)
    assert not simulate_payments(3_000, cases=30, seed=2).transfers.equals(payments.transfers)


def test_case_rows_match_accounts_and_half_have_background_traffic(payments):
    for case in payments.cases:
        case_transfers = payments.transfers[list(case.rows)]
        assert set(case_transfers["from"]) | set(case_transfers["to"]) == set(case.accounts) | (
            {"CASH"} if case.typology == "structuring" else set()
        )
        is_incident = pl.col("from").is_in(case.accounts) | pl.col("to").is_in(case.accounts)
        assert (payments.transfers.filter(is_incident).height > case_transfers.height) == case.has_background_traffic
    assert sum(case.has_background_traffic for case in payments.cases) == 15


def test_one_to_one_cycles_are_chronological():
    typologies = ("cycle", "fan-in", "scatter-gather")
    payments = simulate_payments(3_000, cases=30, seed=1, typologies=typologies, one_to_one=True)
    cycles = [payments.transfers[list(case.rows)] for case in payments.cases if case.typology == "cycle"]
    assert len(cycles) == 10
    for cycle in cycles:
        assert cycle["to"].to_list() == np.roll(cycle["from"], -1).tolist()


def test_no_amount_range_leaks_planted_cases(payments):
    is_planted = np.zeros(payments.transfers.height, bool)
    is_planted[[row_index for case in payments.cases for row_index in case.rows]] = True
    planted_fractions = is_planted[payments.transfers["amount"].arg_sort()].reshape(-1, 300).mean(axis=1)
    assert 0 < planted_fractions.max() < 0.15


def test_exchange_has_requested_customer_count():
    payments = simulate_payments(2_000, cases=0, exchange=700)
    exchange_id = payments.accounts.filter(type="exchange")["account"].item()
    assert payments.transfers.filter(to=exchange_id)["from"].n_unique() == 700


def test_too_few_accounts_are_rejected():
    with pytest.raises(InputError, match="at least 480 accounts"):
        simulate_payments(200, cases=20)


def test_planted_groups_and_households_share_identifiers(payments):
    groups = [case.accounts for case in payments.cases if case.typology == "shared-identifier"]
    assert len({case.typology for case in payments.cases}) == 11
    for group in groups:
        assert payments.accounts.filter(pl.col("account").is_in(group))["device_id"].n_unique() == 1
    assert payments.accounts["device_id"].is_duplicated().sum() > 5 * sum(map(len, groups))


def test_look_alikes_include_cash_deposits_on_both_sides_of_threshold():
    deposits = simulate_payments(3_000, cases=0).transfers.filter(pl.col("from") == "CASH")["amount"]
    assert deposits.is_between(4_000, 4_999).any()
    assert deposits.is_between(5_000, 6_000).any()
    accounts = simulate_payments(200, cases=0, look_alikes=False).accounts
    assert accounts.columns == ["account", "type", "name"]
    assert set(accounts["type"]) == {"customer", "merchant", "business"}
