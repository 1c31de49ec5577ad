"""`shared-identifier`: accounts that share a device, an address or another value of a `link_on` column.

Households share such values innocently, so a group is compared with the other groups of its column. A *link* of a
group is a counterparty that several members pay, one that pays several members, or payments between members.

    evidence = size term + ln((1 + link ratio + burst ratio) / 3) - ln(groups)

The size term compares a log-uniform prior with a Lomax distribution that is fitted to the column. The two ratios are
those of the group's best link. The burst ratio is the Bayes factor of `bursts.windows` for the first rows of the link's
pairs. With m of n members in the link,

    link ratio = (p + r) ** (1 - m) / C(n - 1, m - 1) / (n - 1)

where p is the share of all accounts that deal with the counterparty, and r is the rate at which members of the other
groups share a link. Both ratios are divided by the mean number of links of a member.
"""

import math

import numpy as np
import polars as pl
from scipy.special import gammaln

from oddgraph._core import format_count, format_option
from oddgraph.cases.ledger import MIN_RESOLUTION, Ledger
from oddgraph.cases.scheme import ANY, Scheme, Scope
from oddgraph.cases.typologies.base import Candidates, TypologySearch
from oddgraph.cases.typologies.bursts.partners import find_leads
from oddgraph.cases.typologies.bursts.routines import compute_popularity_log_ratios, rescale_overdispersed
from oddgraph.cases.typologies.bursts.windows import Items, find_bursts
from oddgraph.graph import Graph, LinkGroup
from oddgraph.options.scan import ScanOptions

_MAX_GROUP_SIZE = 200  # a more common value is a placeholder or a public address
_SIZE_TAIL_EXPONENT = 5
_ALLOWED_SCHEME_COUNT, _MAX_ALLOWED_SHARE = 15, 0.1  # the most extreme groups, which are left out of the estimates
_PRIOR_GROUP_COUNT = 10  # ordinary groups that are added to each estimate
_PRIOR_EXCESS_SIZE, _PRIOR_SHARING_RATE = 0.7, 0.1  # of those groups: the mean of size - 2, and r
_PAYER_RESOLUTION = 0.02  # on the clock: one payer's rows are simultaneous in any payment run
_SENT, _RECEIVED, _INTERNAL = range(3)  # the types of link
_LEG_NAMES = ("sent", "received", "internal")
_LEG_TEMPLATES = (
    " Of these, {sent.sources} sent {sum} to {sent.targets} {sent.period}.",
    " Of these, {received.targets} received {sum} from {received.sources} {received.period}.",
    " Of these, {internal.nodes} exchanged {sum} with each other {internal.period}.",
)


def find_shared_identifier_candidates(ledger: Ledger, options: ScanOptions) -> Candidates:
    """Return a candidate for each group in which at least two members have rows."""
    groups = [group for group in ledger.graph.link_groups if len(group.nodes) <= _MAX_GROUP_SIZE]
    sizes = np.array([len(group.nodes) for group in groups], np.int64)
    columns = np.unique([group.column for group in groups], return_inverse=True)[1]
    nodes = np.concatenate([np.empty(0, np.int32), *(group.nodes for group in groups)]).astype(np.int32)
    node_groups = np.arange(len(groups)).repeat(sizes)
    links = _score_links(ledger, _list_member_rows(ledger, nodes, node_groups), sizes, columns)
    best_terms = np.full(len(groups), -np.inf)
    np.maximum.at(best_terms, links["group"].to_numpy(), links["term"].to_numpy())
    evidence = np.logaddexp(best_terms, 0) - math.log(3 * (len(groups) + _PRIOR_GROUP_COUNT))
    for column in np.unique(columns):
        evidence[columns == column] += _compute_size_terms(sizes[columns == column])
    is_active = np.diff(ledger.outgoing.offsets) + np.diff(ledger.incoming.offsets) > 0
    indices = np.flatnonzero(np.bincount(node_groups[is_active[nodes]]) > 1)
    return Candidates(
        rescale_overdispersed(ledger, evidence[indices]),
        lambda index: _build_scheme(ledger, groups[indices[index]], links.filter(group=indices[index])),
    )


def _estimate_trimmed_mean(values: np.ndarray, prior: float) -> float:
    """Return the mean of `values` without the largest, which may be schemes, and with pseudo-counts of `prior`."""
    count = len(values) - min(_ALLOWED_SCHEME_COUNT, math.ceil(_MAX_ALLOWED_SHARE * len(values)))
    return float(np.sort(values)[:count].sum() + _PRIOR_GROUP_COUNT * prior) / (count + _PRIOR_GROUP_COUNT)


def _compute_size_terms(sizes: np.ndarray) -> np.ndarray:
    """Return ln(prior in a scheme / probability in the column) for each of one column's group `sizes`."""
    # Rounding a Lomax variable down lowers its mean by about 1/2.
    scale = (_SIZE_TAIL_EXPONENT - 1) * (_estimate_trimmed_mean(sizes - 2, _PRIOR_EXCESS_SIZE) + 0.5)
    tail, next_tail = ((1 + (sizes - offset) / scale) ** -_SIZE_TAIL_EXPONENT for offset in (2, 1))
    return np.log(np.log1p(1 / sizes) / math.log(_MAX_GROUP_SIZE / 2) / (tail - next_tail))


def _list_member_rows(ledger: Ledger, nodes: np.ndarray, node_groups: np.ndarray) -> pl.DataFrame:
    """Return the lead rows of the members `nodes` of `node_groups`, by row, each with its link.

    The columns are row, weight, group, member, type, counterparty and degree. An internal link has the counterparty
    `ANY`, and lists each of its rows once for each endpoint.
    """
    leads, members = find_leads(ledger), pl.DataFrame({"group": node_groups, "member": nodes})
    source, target = ledger.source[leads.rows], ledger.target[leads.rows]
    sides = (_SENT, source, target, ledger.pairs.in_degree), (_RECEIVED, target, source, ledger.pairs.out_degree)
    table = pl.concat(
        pl.DataFrame(
            {
                "row": leads.rows,
                "weight": leads.weight,
                "member": member,
                "counterparty": other,
                "degree": degree[other],
            }
        ).with_columns(type=link_type)
        for link_type, member, other, degree in sides
    )
    co_members = members.select("group", counterparty="member", is_internal=True)
    table = table.join(members, on="member").join(co_members, on=["group", "counterparty"], how="left")
    replacements = {"type": _INTERNAL, "counterparty": ANY, "degree": 0}
    return table.with_columns(
        pl.when("is_internal").then(value).otherwise(name).alias(name) for name, value in replacements.items()
    ).sort("row")


def _score_links(ledger: Ledger, member_rows: pl.DataFrame, sizes: np.ndarray, columns: np.ndarray) -> pl.DataFrame:
    """Return the group, type, counterparty and term, which is ln(link ratio + burst ratio), of each link."""
    keys = "group", "type", "counterparty"
    links = member_rows.group_by(keys).agg(pl.n_unique("member"), pl.first("degree")).sort(keys).with_row_index("link")
    group, counts = links["group"].to_numpy(), links["member"].to_numpy().astype(np.int64)
    size, strata = sizes[group], 2 * columns[group] + (links["type"].to_numpy() == _INTERNAL)
    popularity = np.maximum(links["degree"].to_numpy() - counts, 0) / ledger.pairs.active_node_count
    # The share of a member's co-members that have the same link, beyond what popularity explains.
    shares, rates = (counts - 1) / (size - 1) - popularity, np.zeros(len(links))
    for stratum in np.unique(strata):
        weights = counts * (strata == stratum)
        means = np.bincount(group, weights * shares, len(sizes)) / np.maximum(
            np.bincount(group, weights, len(sizes)), 1
        )
        rates[strata == stratum] = _estimate_trimmed_mean(means[columns == stratum // 2], _PRIOR_SHARING_RATE)
    probability = np.clip(popularity + np.maximum(rates, 0), 1 / ledger.pairs.active_node_count, 1)
    log_choices = gammaln(size) - gammaln(counts) - gammaln(size - counts + 1)
    link_terms = (1 - counts) * np.log(probability) - log_choices - np.log(size - 1)

    item_table = member_rows.join(links, on=keys).unique(["link", "row"]).sort("row")
    rows, link = item_table["row"].to_numpy(), item_table["link"].to_numpy()
    weights = item_table["weight"].to_numpy() + compute_popularity_log_ratios(ledger, item_table["degree"].to_numpy())
    resolution = ledger.resolution[rows] + _PAYER_RESOLUTION * (item_table["type"] == _RECEIVED).to_numpy()
    items = Items(link, ledger.clock[rows], resolution, weights)
    burst_terms = find_bursts(items, np.bincount(link), strata, 0, MIN_RESOLUTION).log_ratio
    link_counts = np.where(strata % 2, 1, np.maximum(np.bincount(group, counts)[group] / size, 1))
    return links.with_columns(term=np.logaddexp(link_terms, burst_terms) - np.log(link_counts)).filter(counts > 1)


def _build_scheme(ledger: Ledger, group: LinkGroup, links: pl.DataFrame) -> Scheme:
    """Return a scheme with the rows of the strong `links` of `group`, or with all of its rows if none is strong."""
    members = group.nodes.tolist()
    indexes = ledger.outgoing, ledger.incoming
    rows = np.unique(np.concatenate([index.get_rows(node) for index in indexes for node in members]))
    source, target = ledger.source[rows], ledger.target[rows]
    is_sent, is_received = np.isin(source, members), np.isin(target, members)
    types = np.where(is_sent & is_received, _INTERNAL, np.where(is_sent, _SENT, _RECEIVED))
    strong_links = links.filter(pl.col("term") > (pl.max("term") / 2).clip(0))
    counterparties = np.choose(types, [target, source, ANY])
    legs, template = {}, f"{{nodes[0]}} and {format_count(len(members) - 1, 'other account')} share the "
    template += "{labels[column]} {labels[value]}."
    for link_type, name in enumerate(_LEG_NAMES):
        is_selected = types == link_type
        if len(strong_links):
            is_selected &= np.isin(counterparties, strong_links.filter(type=link_type)["counterparty"].to_numpy())
        if pairs := dict.fromkeys(zip(source[is_selected].tolist(), target[is_selected].tolist(), strict=True)):
            legs[name] = tuple(Scope(*pair, -math.inf, math.inf) for pair in pairs)
            total = "" if ledger.graph.amounts is None else f"{{{name}.total}} in "
            template += _LEG_TEMPLATES[link_type].replace("{sum}", f"{total}{{{name}.rows}}")
    # The members are numbered by their first row, and those without a row come last.
    endpoints = np.column_stack([source, target]).ravel()
    ordered_members = dict.fromkeys([*endpoints[np.isin(endpoints, members)].tolist(), *members])
    roles = {node: f"member {number}" for number, node in enumerate(ordered_members, 1)}
    return Scheme("shared-identifier", roles, legs, template, labels={"column": group.column, "value": group.value})


def _find_missing_links(graph: Graph) -> str | None:
    return None if graph.link_groups else f"accounts that share a value of {format_option('link_on')}"


SHARED_IDENTIFIER_SEARCH = TypologySearch(
    ("shared-identifier",), find_shared_identifier_candidates, _find_missing_links
)
