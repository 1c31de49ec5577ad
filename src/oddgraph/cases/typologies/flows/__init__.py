"""The typologies in which accounts pass money on. One search finds them all, since they share its relays."""

from dataclasses import replace

import numpy as np

from oddgraph._core.arrays import group_edges_by_node
from oddgraph.cases.ledger import Ledger, RowIndex
from oddgraph.cases.scheme import Scheme
from oddgraph.cases.typologies.base import Candidates, TypologySearch, find_missing_amounts
from oddgraph.cases.typologies.flows.networks import build_networks
from oddgraph.cases.typologies.flows.pass_through import describe_pass_through, find_pass_through_accounts
from oddgraph.cases.typologies.flows.relays import find_relays
from oddgraph.cases.typologies.flows.shapes import describe_network
from oddgraph.cases.typologies.flows.trails import link_relays
from oddgraph.options.scan import ScanOptions


def find_flows(ledger: Ledger, options: ScanOptions) -> Candidates:
    """Return the networks of trails, the trails that were merged into them, and the pass-through accounts.

    A merged trail becomes a case if its network does not, as when only `cycle` is requested and two share an account.
    """
    relays = find_relays(ledger)
    if not len(relays.log_ratio):
        return Candidates(np.empty(0), list[Scheme]().__getitem__)
    trails = link_relays(ledger, relays)
    networks, accounts = build_networks(ledger, trails), find_pass_through_accounts(ledger, relays, trails)
    rows_by_network = _index_rows(networks.network_by_row, len(networks.evidence))
    rows_by_trail = _index_rows(trails.trail_by_row, len(trails.evidence))
    evidence = np.r_[networks.evidence, trails.evidence[networks.merged_trails]]

    def build_scheme(index: int) -> Scheme:
        if index < len(networks.evidence):
            return describe_network(ledger, rows_by_network.get_rows(index))
        if index < len(evidence):
            trail = networks.merged_trails[index - len(networks.evidence)]
            return describe_network(ledger, rows_by_trail.get_rows(trail))
        return describe_pass_through(ledger, relays, accounts, index - len(evidence))

    return Candidates(np.r_[evidence, accounts.evidence], build_scheme)


def _index_rows(label_by_row: np.ndarray, label_count: int) -> RowIndex:
    """Return the rows of each label. A row with the label -1 is left out."""
    return RowIndex(*group_edges_by_node(label_by_row, np.flatnonzero(label_by_row >= 0), label_count))


def exchange_histories(ledger: Ledger, rng: np.random.Generator) -> Ledger:
    """Return a null sample in which pairs of similar degrees exchange their rows, which also shift in time."""
    strata = np.round(ledger.pairs.log_ratio)
    permutation = np.empty(len(strata), np.int32)
    permutation[np.argsort(strata, kind="stable")] = np.argsort(strata + rng.random(len(strata)))
    return replace(ledger, pair=permutation[ledger.pair]).shift_pairs(rng)


FLOW_SEARCH = TypologySearch(
    ("chain", "cycle", "scatter-gather", "layered", "pass-through"),
    find_flows,
    find_missing_amounts,
    exchange_histories,
)
