"""The neighbourhoods that the report embeds, and that ``report.js`` draws."""

from typing import Any

import numpy as np
import polars as pl

from oddgraph.report.diagram import compute_shade
from oddgraph.report.identifiers import abbreviate_ids
from oddgraph.report.tables import escape_and_truncate, list_node_names
from oddgraph.report.totals import build_amount_frame, format_pair_total
from oddgraph.results.ranking import Ranking

_MAX_NEIGHBOURS = 12
_MAX_NAME_LENGTH = 30


def build_neighbourhood_data(ranking: Ranking, listed: np.ndarray, max_centres: int) -> dict[str, Any]:
    """Return the neighbourhoods of the first `max_centres` of the node indices `listed`. A node's key is its rank.

    ``centres[rank]`` lists the `_MAX_NEIGHBOURS` most anomalous neighbours, each as [rank, total to it, total from it].
    ``nodes[rank]`` is [abbreviated ID, name, shade, degree] for each listed node and each of those neighbours.
    """
    graph, ranks = ranking.graph, ranking.ranks
    centre_ranks = ranks[listed[:max_centres]]
    pairs = _aggregate_pairs(ranking, listed[:max_centres])
    centres: dict[int, dict[int, list[Any]]] = {rank: {} for rank in centre_ranks.tolist()}
    for centre, neighbour, is_incoming, *total in pairs.iter_rows():
        centres[centre].setdefault(neighbour, [neighbour, "", ""])[1 + is_incoming] = format_pair_total(*total)

    node_ranks = np.union1d(ranks[listed], pairs["neighbour"].to_numpy())
    nodes = ranking.order[node_ranks - 1]
    labels = abbreviate_ids(map(escape_and_truncate, graph.id_text.gather(nodes)))
    names = list_node_names(graph, nodes)
    return {
        "centres": {rank: list(neighbours.values()) for rank, neighbours in centres.items()},
        "nodes": {
            rank: [
                label,
                escape_and_truncate(name or "", _MAX_NAME_LENGTH),
                compute_shade(rank / graph.n_nodes),
                degree,
            ]
            for rank, label, name, degree in zip(
                node_ranks.tolist(), labels, names, graph.degree[nodes].tolist(), strict=True
            )
        },
    }


def _aggregate_pairs(ranking: Ranking, centres: np.ndarray) -> pl.DataFrame:
    """Return centre, neighbour, is_incoming, amount, currency and row count, for the neighbours that are shown.

    The amount is null if one is missing, or if the rows have several currencies.
    """
    graph, ranks, sides = ranking.graph, ranking.ranks, []
    is_centre = np.zeros(graph.n_nodes, bool)
    is_centre[centres] = True
    for is_incoming, (near, far) in enumerate(((graph.source, graph.target), (graph.target, graph.source))):
        edges = np.flatnonzero(is_centre[near] & (near != far))
        rows = build_amount_frame(graph, edges).with_columns(centre=ranks[near[edges]], neighbour=ranks[far[edges]])
        sides.append(rows.with_columns(is_incoming=pl.lit(is_incoming)))
    amount, currency = pl.col("amount"), pl.col("currency")
    has_total = (amount.null_count() == 0) & (currency.n_unique() == 1)
    return (
        pl.concat(sides)
        .filter(pl.col("neighbour").rank("dense").over("centre") <= _MAX_NEIGHBOURS)
        .group_by("centre", "neighbour", "is_incoming")
        .agg(pl.when(has_total).then(amount.sum()), currency.first(), pl.len())
        .sort("centre", "neighbour")
    )
