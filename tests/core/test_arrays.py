import numpy as np
import pytest

from oddgraph._core.arrays import argsort_stable, find_lower_bound, group_edges_by_node
from oddgraph._core.durations import detect_epoch_unit
from oddgraph._core.jit import jit


@pytest.mark.parametrize("edge_count", [0, 1, 200])
def test_edges_are_grouped_by_node_in_their_order(edge_count):
    rng = np.random.default_rng(edge_count)
    endpoints, edges = rng.integers(12, size=300), rng.permutation(300)[:edge_count]
    offsets, grouped = group_edges_by_node(endpoints, edges, 15)
    expected = [[edge for edge in edges if endpoints[edge] == node] for node in range(15)]
    assert [grouped[offsets[node] : offsets[node + 1]].tolist() for node in range(15)] == expected
    assert (len(offsets), offsets[-1]) == (16, edge_count)


@jit
def call_find_lower_bound(sorted_values, start, stop, value):
    return find_lower_bound(sorted_values, start, stop, value)


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 40), (7, 8), (5, 31)])
def test_the_lower_bound_equals_searchsorted(start, stop):
    values = np.sort(np.random.default_rng(0).integers(20, size=40))
    actual = [call_find_lower_bound(values, start, stop, value) for value in range(-1, 22)]
    assert actual == (start + np.searchsorted(values[start:stop], range(-1, 22))).tolist()


@pytest.mark.parametrize("distinct_count", [5, 10**9])
def test_the_argsort_is_stable(distinct_count):
    values = np.random.default_rng(0).integers(distinct_count, size=500).astype(float)
    assert argsort_stable(values).tolist() == sorted(range(500), key=values.__getitem__)


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected"),
    [(1.7e9, 4.1e9, "seconds"), (1.7e12, 1.8e12, "milliseconds"), (1.7e9, 1.7e12, None), (0, 90, None)],
)
def test_the_epoch_unit_must_fit_both_timestamps(minimum, maximum, expected):
    assert detect_epoch_unit(minimum, maximum) == expected
