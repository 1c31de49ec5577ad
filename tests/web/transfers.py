"""A small export with two laundering cases, and markup in an ID and a name."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

MARKUP_ID = "<script>alert(1)</script>/?&#\"'"
MARKUP_NOTE = "</textarea><script>alert(2)</script><img src=x onerror=alert(3)>"
START_TIME = datetime(2025, 1, 1)


def make_transfers(mule_count=5):
    """Return background transfers, a scatter-gather from `MARKUP_ID` in January, and a cycle in February."""
    rng = np.random.default_rng(0)
    rows = [
        (f"a{source}", f"a{(source + offset) % 200}", round(float(rng.lognormal(4, 1)), 2), rng.uniform(0, 60 * 24))
        for source, offset in zip(rng.integers(0, 200, 900), rng.integers(1, 4, 900), strict=True)
    ]
    for index in range(mule_count):
        amount = 9000.0 + 37 * index
        rows += [
            (MARKUP_ID, f"mule{index}", amount, 240 + index / 9),
            (f"mule{index}", "sink", amount - 90, 243 + index),
        ]
    rows += [(f"ring{index}", f"ring{(index + 1) % 5}", 5000.0 - 40 * index, 1000 + index) for index in range(5)]
    rows.append(("a1", "mule0", 12.5, 3))
    rows = [(*row, START_TIME + timedelta(seconds=int(3600 * hours))) for *row, hours in rows]
    return pl.DataFrame(rows, ["from", "to", "amount", "time"], orient="row")
