import json

import pytest


def make_square(x, y):
    return {"type": "Polygon", "coordinates": [[[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1], [x, y]]]}


@pytest.fixture
def map_directory(tmp_path, monkeypatch):
    """The working directory, with a 3 x 3 map whose districts 01, 02, 04 and 05 have an excess in the last year."""
    monkeypatch.chdir(tmp_path)
    features = [
        {
            "type": "Feature",
            "properties": {"OBJECTID": 9 - index, "code": f"0{index + 1}", "name": f"<i>Área {index + 1}</i>"},
            "geometry": make_square(index % 3, 40 + index // 3),
        }
        for index in range(9)
    ]
    (tmp_path / "map.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    rows = [
        f"0{code},{year},{40 if code in (1, 2, 4, 5) and year == 2026 else 10},1000\n"
        for code in range(1, 10)
        for year in (2024, 2025, 2026)
    ]
    (tmp_path / "counts.csv").write_text("code,year,cases,population\n" + "".join(rows))
    return tmp_path
