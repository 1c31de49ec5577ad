"""Times each page of ``oddgraph serve`` with 20,000 and with 1,000,000 transfers loaded.

A tenth of the transfers belong to one hub. Each figure is the median CPU time of the process for one request, without
the network. Each request for an ordinary account or a trace asks for a different account, so no trace is cached.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks.harness import make_argument_parser, print_table
from oddgraph.evaluation.payments import simulate_payments
from oddgraph.web.server import create_app
from oddgraph.web.workspace import Workspace

REQUEST_COUNT = 15
PATHS = {
    "Queue": "/",
    "Case": "/cases/C1",
    "Export": "/cases/C1/export",
    "Account": "/node?id={account}",
    "Hub": "/node?id=HUB",
    "Hub, last page": "/node?id=HUB&rows=999999&counterparties=999999",
    "Hub's neighbours": "/node/neighbours?id=HUB",
    "Trace from a case": "/node/trace?id={case_account}",
    "Ranking": "/ranking",
    "Ranking, last page": "/ranking?page=999999",
    "Review next": "/ranking?list=review",
    "Search": "/search?q=A",
}


def make_graph(transfer_count: int) -> og.Graph:
    transfers = simulate_payments(transfer_count // 10, transfer_count * 9 // 10, seed=0).transfers
    hub_rows = transfers.sample(transfer_count // 10, seed=0).with_row_index()
    is_incoming = pl.col("index") % 2 == 0
    hub_rows = hub_rows.with_columns(
        pl.when(is_incoming).then("from").otherwise(pl.lit("HUB")).alias("from"),
        pl.when(is_incoming).then(pl.lit("HUB")).otherwise("to").alias("to"),
        pl.col("amount").shuffle(0),
    )
    return og.read_graph(pl.concat(rows.select("from", "to", "amount", "time") for rows in (transfers, hub_rows)))


def measure_milliseconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return 1000 * (time.process_time() - start_time)


def measure_pages(transfer_count: int, directory: Path) -> dict[str, float]:
    graph, store = make_graph(transfer_count), og.CaseStore(directory / f"{transfer_count}.db")
    cases = og.scan(graph, store=store, replicates=0, typologies=["scatter-gather", "cycle", "chain"], exclude=["HUB"])
    store.set_verdict("C2", "confirmed")
    start_time = time.process_time()
    workspace = Workspace(cases, store, command="", file_hashes={})
    results = {"Start-up after the scan": 1000 * (time.process_time() - start_time)}
    client = create_app(workspace, "token").test_client()
    client.get("/?token=token")

    def request_page(path: str) -> None:
        if (status := client.get(path).status_code) != 200:
            raise RuntimeError(f"{path} returned status {status}.")

    accounts = graph.ids_of(np.random.default_rng(0).integers(0, graph.n_nodes, REQUEST_COUNT))
    case_accounts = list(dict.fromkeys(account for case in cases for account in case.nodes))
    for name, path in PATHS.items():
        paths = [path.format(account=a, case_account=b) for a, b in zip(accounts, case_accounts, strict=False)]
        results[name] = statistics.median(measure_milliseconds(partial(request_page, path)) for path in paths)

    def wait_for_reranking() -> None:
        client.post("/cases/C1/verdict", data={"verdict": "confirmed"}, headers={"Origin": "http://localhost"})
        workspace.reranker.wait_until_current(None)

    return results | {"A verdict, and re-ranking in the background": measure_milliseconds(wait_for_reranking)}


def main() -> None:
    sizes = (20_000, 60_000) if make_argument_parser(__doc__).parse_args().quick else (20_000, 1_000_000)
    with tempfile.TemporaryDirectory() as directory:
        columns = [measure_pages(size, Path(directory)) for size in sizes]
    header = ["Page", *(f"{size:,} transfers, ms" for size in sizes)]
    print_table(header, ([name, *(column[name] for column in columns)] for name in columns[0]))


if __name__ == "__main__":
    main()
