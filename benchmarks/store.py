"""The case store: whether recurring cases keep their IDs and verdicts over weekly scans of a moving window."""

import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks.harness import make_argument_parser, print_table, run_selected_parts
from benchmarks.plants import match_planted_cases
from oddgraph.evaluation.planting import PlantedCase
from oddgraph.evaluation.schemes import MONEY_TYPOLOGIES, sample_schemes

RUN_COUNT, WINDOW_DAYS, TOTAL_DAYS, RECURRENCE_DAYS = 8, 60, 110, 30


def build_recurring_transfers(seed, account_count):
    """Return transfers in which 20 schemes recur every `RECURRENCE_DAYS`, each time scaled, with a `scheme` column."""
    rng, payments = (
        np.random.default_rng(seed),
        og.simulate_payments(account_count, cases=0, seed=seed, days=TOTAL_DAYS),
    )
    host = payments.transfers.select(source="from", target="to", amount="amount", time="time")
    typologies = [name for name in MONEY_TYPOLOGIES if name != "shared-identifier"] * 2
    customers = payments.accounts.filter(type="customer")["account"].to_list()
    schemes = sample_schemes(host, typologies, rng, host_accounts=customers)
    tables = [host.with_columns(scheme=-1)]
    for index, scheme in enumerate(schemes):
        for cycle in range(-4, 5):
            factor = 1 if scheme.typology == "structuring" else rng.uniform(0.8, 1.2)
            shifted = pl.col("time") + timedelta(days=RECURRENCE_DAYS * cycle)
            tables.append(scheme.transfers.with_columns((pl.col("amount") * factor).round(2), shifted, scheme=index))
    return pl.concat(tables, how="vertical_relaxed"), schemes, host["time"].min()


def run_weekly_scans(seed, arguments):
    """Scan each window in a random row order. A case is confirmed or dismissed when it is first found."""
    transfers, schemes, start_time = build_recurring_transfers(seed, 1_000 if arguments.quick else 3_000)
    first_ids, verdicts, kept_ids, kept_verdicts = {}, {}, [], []
    with tempfile.TemporaryDirectory() as directory:
        store = og.CaseStore(Path(directory, "cases.db"))
        for week in range(2 if arguments.quick else RUN_COUNT):
            start = start_time + timedelta(weeks=week)
            window = transfers.filter(pl.col("time").is_between(start, start + timedelta(days=WINDOW_DAYS)))
            window = window.sample(fraction=1, shuffle=True, seed=week)
            cases = og.scan(og.read_graph(window.drop("scheme")), top=30, store=store, include_dismissed=True)
            planted_cases = [
                PlantedCase(scheme.typology, scheme.accounts, tuple((window["scheme"] == index).arg_true()), True)
                for index, scheme in enumerate(schemes)
            ]
            for index, outcome in enumerate(match_planted_cases(planted_cases, cases)):
                case = cases[outcome.case_index] if outcome.is_found else None
                if case and index in first_ids:
                    kept_ids.append(case.case_id == first_ids[index])
                    kept_verdicts.append(case.verdict == verdicts[case.case_id if kept_ids[-1] else first_ids[index]])
                elif case:
                    first_ids[index] = case.case_id
                    store.set_verdict(
                        case.case_id, verdicts.setdefault(case.case_id, ("confirmed", "dismissed")[index % 2])
                    )
        stored = dict(store.to_frame().select("case_id", "verdict").iter_rows())
    return len(kept_ids), sum(kept_ids), sum(kept_verdicts), sum(stored[key] != verdicts[key] for key in verdicts)


def measure_identity(arguments):
    counts = np.sum([run_weekly_scans(seed, arguments) for seed in arguments.seeds], axis=0)
    header = ["Planted cases found again", "With their first ID", "With their verdict", "Verdicts lost from the store"]
    print_table(header, [counts.tolist()])


if __name__ == "__main__":
    parser = make_argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one series of scans for each")
    run_selected_parts(parser, {"identity": measure_identity})
