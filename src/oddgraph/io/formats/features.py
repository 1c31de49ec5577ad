"""Reads geographic features: GeoJSON with the standard library, and shapefiles and GeoPackages with pyogrio."""

import json
import re
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, format_names
from oddgraph.io.base import ParseContext, Table, translate_parser_errors
from oddgraph.io.formats.blocks import read_byte_blocks, transcode_blocks
from oddgraph.io.formats.frames import convert_records

# The leading bytes of each binary format. GDAL selects a driver by content, and some drivers open other sources.
_SIGNATURES = {".shp": b"\x00\x00\x27\x0a", ".gpkg": b"SQLite format 3"}
FEATURE_SUFFIXES = (".geojson", *_SIGNATURES)
_GEOGRAPHIC_CRS = re.compile(r"CRS:?8[34]$|EPSG:[0-9.:]*4[0-9]{3}$|^GEOG", re.IGNORECASE)


class Features(NamedTuple):
    properties: Table  # a row for each feature
    shapes: np.ndarray  # (feature count,) shapely geometries, None for a feature without one
    is_spherical: bool  # whether the coordinates are degrees of longitude and latitude
    crs: str | None  # the name of a projected coordinate reference system


def import_geo_library(name: str) -> Any:
    """Return the module `name` of the extra ``geo``, or raise InputError if it is not installed."""
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f'Map files need {name}. In a clone of oddgraph, run: pip install ".[geo]"') from error


def read_feature_table(path: Path, context: ParseContext) -> Table:
    """Return the properties of the features in `path`."""
    return read_features(path, context).properties


def read_features(path: Path, context: ParseContext) -> Features:
    """Read `path`. Any suffix other than that of a binary format is read as GeoJSON."""
    shapely = import_geo_library("shapely")
    read = _read_with_pyogrio if path.suffix.lower() in _SIGNATURES else _read_geojson
    table, shapes, crs = read(path, context.options.encoding)
    shapes[shapely.is_empty(shapes)] = None
    coordinates = shapely.get_coordinates(shapes)
    if not len(coordinates) or not np.isfinite(coordinates).all():
        raise InputError(f"{path.name} has no geometry, or coordinates that are not finite. Export it again.")
    is_in_range = bool((np.abs(coordinates) <= (360, 90.001)).all())
    is_spherical = is_in_range and (crs is None or bool(_GEOGRAPHIC_CRS.search(crs)))
    return Features(table, shapes, is_spherical, None if is_spherical else crs)


def _read_geojson(path: Path, encoding: str | None) -> tuple[Table, np.ndarray, str | None]:
    shapely = import_geo_library("shapely")
    notes: list[str] = []
    with translate_parser_errors(path, "GeoJSON"):
        document = json.loads(b"".join(transcode_blocks(read_byte_blocks(path), path.name, encoding, notes)))
        if not isinstance(document, dict) or document.get("type") not in ("FeatureCollection", "Feature"):
            raise InputError(f"{path.name} is not a GeoJSON FeatureCollection. Export it as one.")
        features = document["features"] if document["type"] == "FeatureCollection" else [document]
        records = [
            ({"id": feature["id"]} if "id" in feature else {}) | (feature.get("properties") or {})
            for feature in features
        ]
        shapes = np.empty(len(features), object)
        shapes[:] = [shapely.geometry.shape(item["geometry"]) if item.get("geometry") else None for item in features]
        crs = (document.get("crs") or {}).get("properties", {}).get("name")
    if not any(records):
        raise InputError(f"{path.name} has no feature with properties. Give each feature its node's ID.")
    table = convert_records(path.name, [], records)
    table.notes += notes
    return table, shapes, crs and str(crs)


def _read_with_pyogrio(path: Path, encoding: str | None) -> tuple[Table, np.ndarray, str | None]:
    pyogrio, shapely = import_geo_library("pyogrio"), import_geo_library("shapely")
    with translate_parser_errors(path, "a shapefile or GeoPackage"):
        with path.open("rb") as file:
            if not file.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
                raise ValueError("its first bytes are not those of the format")
        layers = [name for name, geometry_type in pyogrio.list_layers(path.resolve()) if geometry_type]
        if len(layers) != 1:
            raise InputError(f"{path.name} has the layers {format_names(layers)}. Export one to a file of its own.")
        metadata, _, geometries, fields = pyogrio.raw.read(
            path.resolve(), layer=layers[0], encoding=encoding, force_2d=True, datetime_as_string=True
        )
        columns = [
            pl.Series(name, values.tolist(), strict=False) if values.dtype == object else pl.Series(name, values)
            for name, values in zip(metadata["fields"], fields, strict=True)
        ]
    if not columns:
        raise InputError(f"{path.name} has no attributes. Keep a shapefile's .dbf file in the same directory.")
    return Table.from_columns(columns, path.name), shapely.from_wkb(geometries), metadata["crs"]
