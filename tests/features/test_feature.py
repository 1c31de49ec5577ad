import numpy as np
import pytest

from oddgraph.features.feature import format_feature_values


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (0.1 + 0.2, "number", "0.3"),
        (-1e-9 * 0, "number", "0"),
        (12.345, "number", "12.3"),
        (12.345, "precise", "12.345"),
        (2019, "precise", "2019"),
        (2019, "count", "2,019"),
        (-1234567.8, "number", "-1,234,568"),
        (123456, "count", "123,456"),
        (1.234e-40, "number", "1.23e-40"),
        (np.inf, "number", "inf"),
        (2.6, "count", "3"),
        (0.0123, "fraction", "1.2%"),
        (1, "flag", "true"),
        (86400, "date", "1970-01-02"),
        (3600, "duration", "1 hour"),
        (90, "duration", "1.5 minutes"),
        (400 * 86400, "duration", "400 days"),
    ],
)
def test_values_are_formatted_by_unit(value, unit, expected):
    assert format_feature_values(np.array([value, np.nan]), unit).to_list() == [expected, "empty"]
