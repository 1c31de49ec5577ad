"""The text tables of reprs and the command line."""

import polars as pl

from oddgraph._core.formatting import format_table

TABLE = pl.DataFrame({"rank": [1, 10], "node": ["東京", "[b]:smile:\n"], "reason": ["word " * 7 + "end", None]})


def test_columns_align_by_display_width_and_text_stays_literal():
    assert format_table(TABLE) == [
        "rank  node          reason",
        "   1  東京          word word word word word word word end",
        "  10  [b]:smile:\\n",
    ]


def test_only_the_last_column_wraps():
    assert format_table(TABLE, width=44)[1:3] == [
        "   1  東京          word word word word word",
        "                    word word end",
    ]
    assert format_table(TABLE, width=43) == format_table(TABLE)
