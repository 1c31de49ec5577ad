"""Builds the graphs of the `scan` benchmark: backgrounds with planted cases, with a real theft, or with neither."""

import gzip
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks.datasets import read_amlsim_tables
from oddgraph.evaluation.connections import simulate_connections
from oddgraph.evaluation.intrusions import CONNECTION_TYPOLOGIES, LogColumns, plant_intrusions
from oddgraph.evaluation.look_alikes import IDENTIFIER_COLUMNS, build_identifier_columns
from oddgraph.evaluation.planting import PlantedCase, merge_rows
from oddgraph.evaluation.schemes import MONEY_TYPOLOGIES, merge_schemes, sample_schemes

MONEY_BACKGROUNDS = ("simulator", "amlsim", "bank-ledger")
CONNECTION_BACKGROUNDS = ("simulated-log", "zeek-day")
HEISTS = ("lifi", "harmony", "xscam")
# The typologies in which one account is a party to every row.
LEDGER_TYPOLOGIES = ("fan-in", "fan-out", "gather-scatter", "pass-through", "round-trip", "structuring")
_ZEEK_COLUMNS = LogColumns("ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "conn_state")
_CASH = "CASH"


def build_planted_graph(
    background_name: str, seed: int, data_directory: Path, case_count: int = 20, typologies=None
) -> tuple[og.Graph, tuple[PlantedCase, ...]]:
    """Return a background with `case_count` cases of `typologies`, by default all that suit it, in random order."""
    build_graph, default_typologies = {
        "simulator": (_plant_in_simulator, MONEY_TYPOLOGIES),
        "amlsim": (_plant_in_amlsim, MONEY_TYPOLOGIES),
        "bank-ledger": (_plant_in_ledger, LEDGER_TYPOLOGIES),
        "simulated-log": (_plant_in_simulated_log, CONNECTION_TYPOLOGIES),
        "zeek-day": (_plant_in_zeek_log, CONNECTION_TYPOLOGIES),
    }[background_name]
    rng = np.random.default_rng(seed)
    names = rng.permutation(np.resize(rng.permutation(typologies or default_typologies), case_count)).tolist()
    return build_graph(names, rng, Path(data_directory))


def build_null_graph(background_name: str, seed: int, data_directory: Path) -> og.Graph:
    """Return a graph of roughly 10,000 rows with nothing planted. Real data is sampled by time window or by account."""
    rng = np.random.default_rng(seed)
    if background_name == "simulator":
        payments = og.simulate_payments(1_000, cases=0, seed=seed, days=int(rng.choice([30, 60, 90])))
        return read_linked_graph(payments.transfers, payments.accounts)
    if background_name == "simulated-log":
        return og.read_graph(simulate_connections(80, cases=0, seed=seed, days=1).connections)
    if background_name == "amlsim":
        transfers = _read_clean_amlsim(Path(data_directory))[0]
        window = transfers.slice(int(rng.integers(transfers.height - 20_000)), 20_000)
        accounts = pl.concat([window["source"], window["target"]]).unique().sort().sample(fraction=0.7, seed=seed)
        return og.read_graph(window.filter(pl.all_horizontal(pl.col("source", "target").is_in(accounts.to_list()))))
    ledger = read_ledger(Path(data_directory))
    accounts = ledger["account_id"].unique().sort().sample(fraction=0.2, seed=seed)
    return read_ledger_graph(ledger.filter(pl.col("account_id").is_in(accounts.to_list())))


def build_heist_graph(heist_name: str, seed: int, data_directory: Path) -> tuple[og.Graph, np.ndarray]:
    """Return a theft in a simulated background with ten times its rows over the same period, and the theft's rows.

    One factor gives the theft's amounts the background's 99th percentile, so sums are preserved.
    """
    rng = np.random.default_rng(seed)
    heist = pl.read_csv(Path(data_directory, "heists", heist_name, "transfers.csv.gz"), infer_schema=False).select(
        source="From",
        target="To",
        amount=pl.col("Value_in_USD").cast(pl.Float64),
        time=pl.col("Timestamp").str.to_datetime(time_unit="us"),
    )
    first_midnight = heist["time"].dt.truncate("1d").min()
    days = max(30, (heist["time"].max() - first_midnight).days + 1)
    payments = og.simulate_payments(max(100, heist.height), 10 * heist.height, cases=0, seed=seed, days=days)
    host = payments.transfers.select(source="from", target="to", amount="amount", time="time")
    factor = host["amount"].quantile(0.99) / heist["amount"].quantile(0.99)
    heist = heist.with_columns(
        (pl.col("amount") * factor).round(2).clip(0.01),
        pl.col("time") + (host["time"].dt.truncate("1d").min() - first_midnight),
    )
    table, (heist_rows,) = merge_rows(host, [heist], "time", rng)
    old_ids = pl.concat([table["source"], table["target"]]).unique().sort()
    new_ids = [f"A{index:06}" for index in rng.permutation(len(old_ids))]
    table = table.with_columns(pl.col("source", "target").replace_strict(old_ids, new_ids))
    return og.read_graph(table), np.array(heist_rows)


def read_linked_graph(transfers: pl.DataFrame, accounts: pl.DataFrame) -> og.Graph:
    return og.read_graph(transfers, accounts, link_on=list(IDENTIFIER_COLUMNS))


def _plant_in_simulator(typologies, rng, _data_directory):
    seed = int(rng.integers(2**31))
    payments = og.simulate_payments(5_000, cases=len(typologies), seed=seed, typologies=typologies or MONEY_TYPOLOGIES)
    return read_linked_graph(payments.transfers, payments.accounts), payments.cases


def _plant_in_simulated_log(typologies, rng, _data_directory):
    seed = int(rng.integers(2**31))
    log = simulate_connections(200, len(typologies), seed=seed, typologies=typologies or CONNECTION_TYPOLOGIES)
    return og.read_graph(log.connections), log.cases


@cache
def _read_clean_amlsim(data_directory: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return the transfers between accounts that are not fraudulent, sorted by time, and the IDs of the others."""
    transfers, accounts = read_amlsim_tables(data_directory)
    fraud_ids = accounts.filter(isFraud=1)["nodeid"].to_list()
    is_clean = ~pl.any_horizontal(pl.col("source", "target").is_in(fraud_ids))
    return transfers.filter(is_clean).sort("time", maintain_order=True), fraud_ids


def _plant_in_amlsim(typologies, rng, data_directory):
    """Plant in the clean accounts. New accounts reuse the IDs of the removed ones, and households are added."""
    host, unused_ids = _read_clean_amlsim(data_directory)
    host_ids = pl.concat([host["source"], host["target"]]).unique().sort().to_list()
    schemes = sample_schemes(host, typologies, rng, host_accounts=host_ids, new_accounts=unused_ids)
    table, cases = merge_schemes(host, schemes, rng)
    ids = pl.concat([table["source"], table["target"]]).unique().sort().alias("account")
    households = np.split(rng.permutation(len(ids)), rng.choice([2, 2, 2, 3, 4], len(ids) // 14).cumsum())[:-1]
    groups = [ids.is_in(case.accounts).arg_true().to_numpy() for case in cases if case.typology == "shared-identifier"]
    accounts = pl.DataFrame([ids, *build_identifier_columns(len(ids), households, groups, rng)])
    return read_linked_graph(table, accounts), cases


@cache
def read_ledger(data_directory: Path) -> pl.DataFrame:
    """Return the ledger without `trans_id` and `balance`, which would identify planted rows."""
    ledger = pl.read_csv(data_directory / "bank-ledger/transactions.csv.gz", separator=";", infer_schema=False)
    return ledger.drop("trans_id", "balance").with_columns(
        ("19" + pl.col("date")).str.to_date("%Y%m%d").alias("date"), pl.col("amount").cast(pl.Float64)
    )


def read_ledger_graph(ledger: pl.DataFrame) -> og.Graph:
    return og.read_graph(
        ledger, account="account_id", counterparty=["bank", "account"], direction="type", inflow="PRIJEM"
    )


def plant_ledger_rows(typologies, rng, data_directory) -> tuple[pl.DataFrame, tuple[PlantedCase, ...]]:
    """Return the ledger with schemes as rows of their hubs' statements, and the cases. Counterparties are external."""
    ledger = read_ledger(data_directory)
    host_ids = ledger["account_id"].unique().sort().to_list()
    unused_ids = sorted({str(number) for number in range(1, max(map(int, host_ids)))} - set(host_ids))
    banks = rng.choice(ledger["bank"].drop_nulls().unique().sort().to_numpy(), 1_000)
    schemes = sample_schemes(
        ledger.select("amount", time="date"),
        typologies,
        rng,
        host_accounts=host_ids,
        new_accounts=unused_ids,
        counterparties=[f"{bank}/{rng.integers(10**6, 10**8)}" for bank in banks],
        cash_account=_CASH,
    )
    statements = [_build_statement_rows(scheme.transfers, scheme.accounts[0]) for scheme in schemes]
    table, case_rows = merge_rows(ledger, statements, "date", rng)
    return table, tuple(
        PlantedCase(scheme.typology, scheme.accounts, rows, scheme.has_background_traffic)
        for scheme, rows in zip(schemes, case_rows, strict=True)
    )


def _build_statement_rows(transfers: pl.DataFrame, account_id: str) -> pl.DataFrame:
    is_inflow, is_cash = pl.col("target") == account_id, pl.col("source") == _CASH
    counterparty = pl.when(~is_cash).then(pl.when(is_inflow).then("source").otherwise("target")).str.split("/")
    operation = pl.when(is_inflow).then(pl.lit("PREVOD Z UCTU")).otherwise(pl.lit("PREVOD NA UCET"))
    return transfers.select(
        "amount",
        account_id=pl.lit(account_id),
        date="time",
        type=pl.when(is_inflow).then(pl.lit("PRIJEM")).otherwise(pl.lit("VYDAJ")),
        operation=pl.when(is_cash).then(pl.lit("VKLAD")).otherwise(operation),
        k_symbol=pl.when(is_inflow).then(pl.lit("")).otherwise(pl.lit(" ")),  # the ledger's values for no purpose
        bank=counterparty.list.first(),
        account=counterparty.list.last(),
    )


def _plant_in_ledger(typologies, rng, data_directory):
    table, cases = plant_ledger_rows(typologies, rng, data_directory)
    return read_ledger_graph(table), cases


def write_planted_zeek_log(typologies, rng, data_directory, path: Path) -> tuple[PlantedCase, ...]:
    """Write the logs of `zeek-day` to `path` as one log with planted cases and new `uid` values."""
    paths = sorted((data_directory / "zeek-day").glob("*.log.gz"))
    texts = [gzip.decompress(log_path.read_bytes()).decode() for log_path in paths]
    header = [line for line in texts[0].splitlines() if line.startswith("#") and not line.startswith("#close")]
    names = next(line for line in header if line.startswith("#fields")).split("\t")[1:]
    rows = [line.split("\t") for text in texts for line in text.splitlines() if not line.startswith("#")]
    log = pl.DataFrame(rows, schema=names, orient="row").cast({"ts": pl.Float64, "id.resp_p": pl.Int64})
    log, cases = plant_intrusions(log, typologies, rng, _ZEEK_COLUMNS)
    log = log.with_columns(uid=pl.Series([f"C{number:x}" for number in rng.integers(2**62, size=log.height)]))
    body = log.write_csv(include_header=False, separator="\t", float_precision=6, quote_style="never")
    path.write_text("\n".join([*header, body]), encoding="utf-8")
    return cases


def _plant_in_zeek_log(typologies, rng, data_directory):
    with tempfile.TemporaryDirectory() as directory:
        cases = write_planted_zeek_log(typologies, rng, data_directory, Path(directory, "conn.log"))
        return og.read_graph(directory), cases
