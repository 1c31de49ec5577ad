"""Measures `trace`: its speed against a plain Python loop, and the terminals that it reaches in three thefts.

The part ``heists`` reads ``heists/NAME/{transfers.csv.gz,sources.txt,terminals.txt}`` under ``--data``.
"""

import argparse
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import oddgraph as og
from benchmarks.harness import make_argument_parser, measure_cpu_seconds, print_table, run_selected_parts
from oddgraph.graph import ColumnRoles

Row = tuple[float, int, int, float]  # time, sender, receiver, amount


def generate_graph(transfer_count: int) -> og.Graph:
    """Return a year of transfers, timed to the second, with ten for each account and heavy-tailed activity."""
    rng, node_count = np.random.default_rng(0), transfer_count // 10
    source, target = rng.permutation(node_count)[(node_count * rng.random((2, transfer_count)) ** 2).astype(int)]
    table = pl.DataFrame(
        {
            "time": np.sort(rng.integers(365 * 86_400, size=transfer_count)),
            "amount": np.round(rng.lognormal(4, 1.5, transfer_count) + 0.01, 2),
        }
    )
    ids, roles = ("A" + pl.int_range(node_count, eager=True).cast(pl.String)), ColumnRoles(time="time", amount="amount")
    return og.Graph(ids, source.astype(np.int32), target.astype(np.int32), edge_table=table, roles=roles)


def trace_in_python(rows: list[Row], source: int, policy: str, min_amount: float) -> dict[int, float]:
    """Return each account's traced inflow, by one pass over `rows`, which are already in time order."""
    balance, traced_balance, traced_in = defaultdict(float), defaultdict(float), defaultdict(float)
    lots: dict[int, deque[list[float]]] = defaultdict(deque)
    for _, sender, receiver, amount in rows:
        if sender == receiver:
            continue
        if policy == "fifo":
            traced, unmatched, queue = 0.0, amount, lots[sender]
            while queue and unmatched > 1e-9:
                taken = min(queue[0][0], unmatched)
                traced, unmatched, queue[0][0] = traced + taken * queue[0][1], unmatched - taken, queue[0][0] - taken
                if queue[0][0] <= 1e-9:
                    queue.popleft()
        else:
            traced = traced_balance[sender] * amount / max(balance[sender], amount)
            traced_balance[sender] -= traced
            balance[sender] = max(balance[sender] - amount, 0)
        traced = amount if sender == source else traced
        traced = traced if traced >= min_amount else 0.0
        if policy == "fifo":
            lots[receiver].append([amount, traced / amount])
        else:
            balance[receiver] += amount
            traced_balance[receiver] += traced
        if traced > 0:
            traced_in[receiver] += traced
    return traced_in


def measure_speed(arguments: argparse.Namespace) -> None:
    og.trace(generate_graph(20_000), "A0")  # compiles the kernels
    graph = generate_graph(200_000 if arguments.quick else 10_000_000)
    source = int(graph.source[0])
    index_seconds, _ = measure_cpu_seconds(partial(og.trace, graph, f"A{source}", max_hops=1))
    print(f"{graph.n_edges:,} transfers. The first trace, which builds the index: {index_seconds:.2f} s.\n")
    rows = list(
        zip(*(array.tolist() for array in (graph.times, graph.source, graph.target, graph.amounts)), strict=True)
    )

    def generate_results() -> Iterator[tuple[Any, ...]]:
        for policy, min_amount in (("proportional", 0.0), ("proportional", 0.01), ("fifo", 0.0)):
            call = partial(og.trace, graph, f"A{source}", policy=policy, min_amount=min_amount)
            seconds, trace = measure_cpu_seconds(call, 3)
            python_seconds, traced_in = measure_cpu_seconds(partial(trace_in_python, rows, source, policy, min_amount))
            # The plain loop keeps the file order within a second, which can move a small amount.
            assert math.isclose(trace.to_frame()["traced_in"].sum(), sum(traced_in.values()), rel_tol=1e-3)
            counts = f"{trace.accounts.height:,}", f"{len(trace.edge_rows):,}"
            yield policy, min_amount, *counts, seconds, python_seconds, python_seconds / seconds

    header = ("Policy", "min_amount", "Accounts", "Transfers", "trace (CPU s)", "Python (CPU s)", "Ratio")
    print_table(header, generate_results())


def find_reachable_nodes(graph: og.Graph, sources: list[str]) -> set[str]:
    """Return the IDs that a path with non-decreasing times reaches from `sources`."""
    arrival = dict.fromkeys(graph.locate(sources).tolist(), -math.inf)
    rows, has_changed = sorted(zip(graph.times, graph.source.tolist(), graph.target.tolist(), strict=True)), True
    while has_changed:
        has_changed = False
        for timestamp, sender, receiver in rows:
            if arrival.get(sender, math.inf) <= timestamp < arrival.get(receiver, math.inf):
                arrival[receiver], has_changed = timestamp, True
    return set(graph.ids_of(arrival))


def measure_heists(arguments: argparse.Namespace) -> None:
    results = []
    for directory in sorted((arguments.data / "heists").iterdir()):
        graph = og.read_graph(directory / "transfers.csv.gz", amount="Value_in_USD", time="Timestamp")
        sources, terminals = ((directory / name).read_text().split() for name in ("sources.txt", "terminals.txt"))
        reachable = find_reachable_nodes(graph, sources) & set(terminals)
        traces = (og.trace(graph, sources, **options) for options in ({}, {"policy": "fifo"}, {"trace_unfunded": True}))
        counts = (len(reachable & set(trace.to_frame()["node"])) for trace in traces)
        results.append((directory.name, len(terminals), len(reachable), *counts))
    print_table(("Theft", "Terminals", "On a time-ordered path", "Proportional", "FIFO", "`trace_unfunded`"), results)


if __name__ == "__main__":
    run_selected_parts(make_argument_parser(__doc__), {"speed": measure_speed, "heists": measure_heists})
