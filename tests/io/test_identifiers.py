import numpy as np
import pytest

from oddgraph._core import identifiers


@pytest.mark.parametrize(
    ("name", "expected"),
    [("customerId", True), ("src port", True), ("order_number", True), ("number", False), ("paid", False)],
)
def test_code_names(name, expected):
    assert identifiers.is_code_name(name) is expected


@pytest.mark.parametrize(
    ("values", "is_increasing", "is_permutation"),
    [([3, 4, 5], True, True), ([5, 3, 4], False, True), ([3, 5, 9], True, False), ([3, 3, 5], False, False)],
)
def test_row_number_values(values, is_increasing, is_permutation):
    assert identifiers.is_strictly_increasing(np.array(values)) is is_increasing
    assert identifiers.is_range_permutation(np.array(values)) is is_permutation
