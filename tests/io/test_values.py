from datetime import datetime

import polars as pl
import pytest


def make_csv(name, cells, separator=","):
    return "".join(
        separator.join(row) + "\n" for row in [("source", "target", name), *(("a", "b", f'"{cell}"') for cell in cells)]
    )


@pytest.mark.parametrize("name", ["amount", "size"])
@pytest.mark.parametrize(
    ("cells", "expected_values"),
    [
        (["1,234.50", "12"], [1234.5, 12]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "2.345,60"], [1234, 2345.6]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1\xa0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["$1,234.50", "-$3", "$-4", "($5.00)", "$(6)", "$ 7"], [1234.5, -3, -4, -5, -6, 7]),
        (["12,5 €", "3,00- €", "−4 €"], [12.5, -3, -4]),
        (["１２.５", " 1e3 ", "+.5"], [12.5, 1000, 0.5]),
        (["5%", "0.5"], [0.05, 0.5]),
        (["1", "", "NA", "n/a", "NULL", "-", "NaN", "#N/A", "None", r"\N"], [1, *[None] * 9]),
        (["1,234"] * 999 + ["2,5"], [1.234] * 999 + [2.5]),
    ],
)
def test_number_formats(read_tables, name, cells, expected_values):
    assert read_tables(make_csv(name, cells)).edge_table[name].to_list() == expected_values


@pytest.mark.parametrize(
    ("cell", "separator", "point_value", "comma_value"),
    [
        ("1,234", ",", 1234, 1.234),
        ("1.234", ";", 1.234, 1234),
        ("1.234", "\t", 1.234, 1234),
        ("€1.234", ",", 1.234, 1234),
    ],
)
def test_ambiguous_decimal_separator_requires_the_option(
    read_tables, get_error_message, cell, separator, point_value, comma_value
):
    content = make_csv("amount", ["5", cell], separator)
    assert all(
        expected_message in get_error_message(content) for expected_message in ("line 3", repr(cell), "--decimal")
    )
    assert [read_tables(content, decimal=decimal).amounts[1] for decimal in ".,"] == [point_value, comma_value]


@pytest.mark.parametrize("name", ["amount", "p"])
@pytest.mark.parametrize("invalid_cell", ["abc", "about 5", "#DIV/0!", "1.2.3", "4,5", "5²", "1-2", "12 kg"])
def test_text_in_a_numeric_column_is_reported_with_its_line(get_error_message, name, invalid_cell):
    message = get_error_message(make_csv(name, ["0.5"] * 700 + [invalid_cell, "0.25"]))
    assert f"edges.csv, line 702, column {name!r}: {invalid_cell!r} is not a number" in message


def test_infinite_amount_is_rejected(get_error_message):
    assert "line 3" in get_error_message(make_csv("amount", ["1", "inf"]))


def test_codes_stay_text(read_tables):
    assert read_tables(make_csv("area", ["01234", "12345"])).edge_table["area"].to_list() == ["01234", "12345"]
    assert read_tables(make_csv("sort", ["20-12-34", "10-11-12"])).edge_table["sort"].dtype == pl.String
    assert read_tables(make_csv("country", ["NA", "N/A", "DE"])).edge_table["country"].to_list() == ["NA", None, "DE"]
    assert (
        read_tables(make_csv("rooms", ["1", "2", "4+"]), categories="rooms").edge_table["rooms"].dtype == pl.Categorical
    )
    assert read_tables(make_csv("active", ["True", "false", ""])).edge_table["active"].to_list() == [True, False, None]


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14 15:04:00",
        "2026-03-14T15:04",
        "2026-03-14T15:04:00.000Z",
        "2026-03-14T16:04:00+01:00",
        "2026-03-14 10:04:00 -0500",
        "2026-03-14 17:04:00+02",
        "2026-03-14 15:04:00 UTC",
        "2026/3/14 15:04",
        "20260314T150400Z",
        "14/03/2026 15:04",
        "14.03.26 15:04",
        "3/14/2026 3:04 PM",
        "3/14/26 3:04:00 pm",
        "14 Mar 2026 15:04",
        "14-MAR-26 15:04",
        "March 14, 2026 15:04",
        "Sat, 14 Mar 2026 15:04:00 GMT",
        "14/Mar/2026:16:04:00 +0100",
        " 2026-03-14  15:04 ",
        "1773500640",
        "1773500640.000",
        "1773500640000",
        "1773500640000000000",
        "20260314150400",
    ],
)
def test_datetime_formats(read_tables, cell):
    assert read_tables(make_csv("time", [cell, "", "n/a"])).edge_table["time"].to_list() == [
        datetime(2026, 3, 14, 15, 4),
        None,
        None,
    ]


@pytest.mark.parametrize("cell", ["2026-03-14", "20260314", "46095", "14 March 2026"])
def test_date_formats(read_tables, cell):
    assert read_tables(make_csv("date", [cell])).edge_table["date"].to_list() == [datetime(2026, 3, 14)]


def test_steps_stay_numeric(read_tables):
    graph = read_tables(make_csv("time", ["1", "46095"]))
    assert not graph.has_datetimes
    assert graph.times.tolist() == [1, 46095]


@pytest.mark.parametrize(("last_cell", "month"), [("13/04/2026", 4), ("04/13/2026", 3)])
def test_last_row_determines_the_date_order(read_tables, last_cell, month):
    times = read_tables(make_csv("date", ["2026-01-01"] + ["03/04/2026"] * 1500 + [last_cell])).edge_table["date"]
    assert (times[1].month, times[-1]) == (month, datetime(2026, 4, 13))


def test_ambiguous_date_order_requires_the_option(read_tables, get_error_message):
    content = make_csv("date", ["01/01/2026", "03/04/2026"])
    assert all(
        expected_message in get_error_message(content)
        for expected_message in ("line 3", "'03/04/2026'", "--date-order")
    )
    assert [read_tables(content, date_order=order).edge_table["date"][1].month for order in ("dmy", "mdy")] == [4, 3]


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-03-04", "soon"],
        ["2026-03-04", "2026-02-30"],
        ["2026-03-04 10:00:00", "2026-03-04 25:00:00"],
        ["13/04/2026", "04/13/2026"],
        ["1773500640", "1773500640000", "1773500641"],
        ["2026-03-04T10:00+01:00", "2026-03-04T10:00"],
    ],
)
def test_inconsistent_time_is_reported_with_its_line(get_error_message, cells):
    assert "line 3, column 'time'" in get_error_message(make_csv("time", cells))


def test_timezone_applies_to_naive_times(read_tables, get_error_message):
    content = make_csv("time", ["2026-07-01T10:00+01:00", "2026-07-01T10:00", "2026-03-29T02:30"])
    assert [time.hour for time in read_tables(content, timezone="Europe/Berlin").edge_table["time"]] == [9, 8, 1]
    assert "no time zone 'Mars'" in get_error_message(content, timezone="Mars")
