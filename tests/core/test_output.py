import csv
import errno
import os
from datetime import datetime

import polars as pl
import pytest

from oddgraph import InputError
from oddgraph._core.output import write_atomically, write_frame
from oddgraph._core.text import escape_control_characters

FRAME = pl.DataFrame({"node": ["007", "Zoë"], "score": [-1.5, None]})


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [(".parquet", pl.read_parquet), (".json", pl.read_json), (".jsonl", pl.read_ndjson), (".CSV", pl.read_csv)],
)
def test_a_table_round_trips(tmp_path, suffix, reader):
    write_frame(FRAME, path := tmp_path / f"out{suffix}")
    assert reader(path).equals(FRAME)
    assert list(tmp_path.iterdir()) == [path]


def test_csv_escapes_formulas_and_has_a_byte_order_mark(tmp_path):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=x", " =x", "a;=x", "-5", "+4912345", "a-b, c", "é"]
    write_frame(pl.DataFrame({"=name": texts, "time": datetime(2026, 3, 4)}), path := tmp_path / "out.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    escaped = ["'=name", "'=1+1", "'+cmd", "'-2+3", "'@SUM(A1)", "'\t'=x", "' =x", "a;'=x"]
    assert [row[0] for row in rows] == escaped + texts[7:]
    assert rows[1][1] == "2026-03-04 00:00:00"


@pytest.mark.parametrize("create_link", [None, os.symlink, os.link])
def test_an_input_is_never_replaced_under_any_name(tmp_path, create_link):
    (input_path := tmp_path / "edges.csv").write_text("original")
    if create_link:
        create_link(input_path, tmp_path / "other.csv")
    with pytest.raises(InputError, match="one of the input files"):
        write_frame(FRAME, tmp_path / ("other.csv" if create_link else "edges.csv"), [input_path])
    assert input_path.read_text() == "original"


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_earlier_file(tmp_path, failure, expected_error):
    (path := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(expected_error), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise failure
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".json", ".jsonl"])
def test_every_format_reports_a_full_disk(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="Cannot write"):
            write_frame(pl.select(pl.int_range(10_000).hash()), tmp_path / f"out{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)
    write_frame(FRAME, path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("absent/out.csv", "no directory"), (".", "is a directory"), ("out.doc", ".parquet")]
)
def test_an_invalid_destination_is_rejected(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_frame(FRAME, tmp_path / name)


def test_a_read_only_directory_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Permissions do not apply to root.
    with pytest.raises(InputError, match="read-only"):
        write_frame(FRAME, tmp_path / "out.csv")


def test_control_codes_are_escaped():
    assert escape_control_characters("é\x1b[31m\n\x9b\u202e東") == r"é\x1b[31m\n\x9b\u202e東"
