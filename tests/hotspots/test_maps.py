"""Map files in, and GeoJSON and the report out."""

import inspect
import json
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import polars as pl
import pyogrio
import pytest
import shapely

import oddgraph as og
from oddgraph.cli.hotspot_flags import HOTSPOT_PANELS
from oddgraph.cli.main import main
from oddgraph.options.hotspots import MapOptions

COMMAND = "hotspots counts.csv --geometry map.geojson --counts cases --population population --window flexible"
GAL = "0 4 layer code\n01 2\n02 03\n02 1\n01\n04 0\n\n03 1\n01\n"


def get_borders(graph):
    return {frozenset(map(str, graph.ids_of(pair))) for pair in zip(graph.source, graph.target, strict=True)}


def test_polygons_that_share_a_point_have_a_border(map_directory):
    graph = og.read_graph(nodes="counts.csv", geometry="map.geojson")
    assert graph.n_edges == 20 and graph.degree.tolist() == [3, 5, 3, 5, 8, 5, 3, 5, 3]
    assert graph.geography.is_spherical and graph.geography.points[4].tolist() == [1.5, 41.5]
    assert graph.get_names([0]) == ["<i>Área 1</i>"]
    assert get_borders(og.read_graph(nodes="map.geojson", node_id="code")) == get_borders(graph)


def test_ids_that_lost_their_leading_zeros_still_match(map_directory):
    nodes = pl.DataFrame({"code": range(1, 9), "cases": 1})
    graph = og.read_graph(nodes=nodes, geometry="map.geojson")
    assert graph.geography.points[0].tolist() == [0.5, 40.5] and "Left out 1 feature without a node: 09." in graph.notes
    with pytest.raises(og.InputError, match=r"OBJECTID, code.*geometry_id"):
        og.read_graph(nodes=pl.DataFrame({"id": range(1, 10)}), geometry="map.geojson")
    with pytest.raises(og.InputError, match=r"No property of map\.geojson holds the node IDs"):
        og.read_graph(nodes=pl.DataFrame({"id": ["u", "v"]}), geometry="map.geojson")


@pytest.mark.parametrize("suffix", [".shp", ".gpkg"])
def test_a_projected_file_is_planar_and_keeps_its_reference_system(map_directory, suffix):
    graph = og.read_graph(nodes="counts.csv", geometry="map.geojson")
    geometries, codes = shapely.to_wkb(graph.geography.shapes), graph.node_ids.astype(object)
    pyogrio.raw.write(f"map{suffix}", geometries, [codes], ["code"], geometry_type="Polygon", crs="EPSG:32633")
    projected = og.read_graph(nodes="counts.csv", geometry=f"map{suffix}")
    assert get_borders(projected) == get_borders(graph) and not projected.geography.is_spherical
    found = og.find_hotspots(projected, window="circle", counts="cases", population="population", replicates=0)
    assert found.to_geojson()["crs"]["properties"]["name"] == "EPSG:32633"


@pytest.mark.parametrize("name", ["map.geojson", "map.shp"])
@pytest.mark.parametrize("content", ["", "[1]", '{"type": "FeatureCollection", "features": [{"geometry": 3}]}'])
def test_a_corrupt_map_is_an_input_error(map_directory, name, content):
    Path(name).write_text(content)
    with pytest.raises(og.InputError, match=name):
        og.read_graph(nodes="counts.csv", geometry=name)


@pytest.mark.parametrize("text", [GAL, GAL.replace("\n", "\r\n"), GAL.replace("\n\n", "\n"), "4" + GAL[14:]])
def test_gal_lists_each_border_once_and_keeps_islands(tmp_path, text):
    (tmp_path / "map.gal").write_bytes(text.encode())
    graph = og.read_graph(tmp_path / "map.gal")
    assert graph.n_nodes == 4 and get_borders(graph) == {frozenset(["01", "02"]), frozenset(["01", "03"])}
    joined = og.read_graph(tmp_path / "map.gal", pl.DataFrame({"id": [4, 3, 2, 1], "cases": 1}))
    assert joined.degree.tolist() == [0, 1, 1, 2]
    with pytest.raises(og.InputError, match="1 ID that the node table lacks: 04"):
        og.read_graph(tmp_path / "map.gal", pl.DataFrame({"id": [0, 1, 2, 3]}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GAL.replace("01 2", "01 3"), "line 3: expected 3 neighbours"),
        (GAL.replace("0 4", "0 5"), "declares 5 nodes"),
        (GAL.replace("02 03", "02 07"), "'07'.*no entry"),
        (GAL.replace("04 0", "02 0"), "'02' is repeated"),
        ("from,to\n", "line 1: the header"),
    ],
)
def test_a_corrupt_gal_file_names_its_line(tmp_path, text, message):
    (tmp_path / "map.gal").write_text(text)
    with pytest.raises(og.InputError, match=message):
        og.read_graph(tmp_path / "map.gal")


def run_command(arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(f"{COMMAND} {arguments}".split())
    return exit_info.value.code


def test_the_command_writes_geojson_and_a_report_with_every_border(map_directory, capsys):
    assert run_command("--space-time prospective --out out.geojson --out-edges borders.csv --report out.html") == 0
    assert "1 cluster, 1 significant" in capsys.readouterr().out
    features = json.loads(Path("out.geojson").read_text("utf-8"))["features"]
    assert {feature["properties"]["node"] for feature in features} == {"01", "02", "04", "05"}
    assert shapely.union_all([shapely.geometry.shape(feature["geometry"]) for feature in features]).bounds == (
        0,
        40,
        2,
        42,
    )
    properties = features[0]["properties"]
    assert [properties[name] for name in ("start_period", "observed", "node_observed", "population")] == [
        2026,
        160,
        40,
        4000,
    ]
    assert pl.read_csv("borders.csv").height == 6

    page = Path("out.html").read_text("utf-8")
    assert "4 nodes, with 6 borders between them" in page and "<i>Área" not in page and "<script" not in page
    figures = [ElementTree.fromstring(f"<svg{text.partition('</svg>')[0]}</svg>") for text in page.split("<svg")[1:]]
    _, overview, cluster, series, _ = figures
    assert len(overview.findall("g/path")) == len(cluster.findall("g/path")) == 4
    labels = {text.text: np.array([float(text.get("x")), float(text.get("y"))]) for text in cluster.findall("text")}
    assert np.sign(labels["<i>Área 5</i>"] - labels["<i>Área 1</i>"]).tolist() == [1, -1]  # north-east is up and right
    assert [bar.get("class") for bar in series.findall("rect")] == [None, None, "inside"]


def test_the_period_flag_is_a_column_or_else_a_length(map_directory, capsys):
    table = pl.read_csv("counts.csv", infer_schema=False).with_columns(date=pl.col("year") + "-06-01")
    for frame, periods in ((table, " 2026 "), (table.drop("year"), " 2026-01-01 to 2026-12-31 ")):
        frame.write_csv("counts.csv")
        assert run_command("--space-time prospective --period year") == 0 and periods in capsys.readouterr().out


def test_the_command_does_not_replace_its_map(map_directory, capsys):
    assert run_command("--out map.geojson") == 2 and "one of the input files" in capsys.readouterr().err


def test_notebook_views_and_empty_results_render(map_directory):
    graph = og.read_graph(nodes="counts.csv", geometry="map.geojson")
    found = og.find_hotspots(graph, window="circle", counts="cases", population="population", replicates=19)
    assert "Map of the clusters" in found._repr_html_() and "Map of the cluster" in found[0]._repr_html_()
    empty = og.find_hotspots(graph, window="circle", counts="population", population="population")
    og.write_report(empty, "out.html")
    assert "No cluster" in Path("out.html").read_text("utf-8") and empty.to_geojson()["features"] == []


def test_each_option_of_find_hotspots_is_a_flag():
    names = {flag.name for flags in HOTSPOT_PANELS.values() for flag in flags}
    assert set(inspect.signature(og.find_hotspots).parameters) - names == {"graph"}
    assert set(vars(MapOptions())) <= names
