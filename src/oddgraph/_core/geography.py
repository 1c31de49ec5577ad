"""The positions and shapes of a graph's nodes, and the rows that belong to them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

EARTH_RADIUS_KM = 6371.0


@dataclass(frozen=True, eq=False)
class Geography:
    """Where each node is."""

    points: np.ndarray  # (node count, 2) float64, NaN if unknown
    is_spherical: bool  # whether `points` are degrees of longitude and latitude, with great-circle distances
    shapes: np.ndarray | None = None  # (node count,) shapely geometries, None where unknown
    has_spherical_shapes: bool = False
    crs: str | None = None  # the coordinate reference system of `shapes`, if their file names a projected one

    def get_euclidean_points(self) -> np.ndarray:
        """Return points whose Euclidean distances have the order of the nodes' distances."""
        return convert_to_unit_vectors(self.points) if self.is_spherical else self.points

    def get_planar_points(self) -> np.ndarray:
        """Return (node count, 2) points in a plane. Spherical ones are projected, in kilometres."""
        return project_stereographic(self.points, self.points) if self.is_spherical else self.points

    def compute_distances(self, centre: int, nodes: np.ndarray) -> np.ndarray:
        """Return the distance from the node `centre` to each of `nodes`: kilometres, or the unit of planar points."""
        points = self.points[[centre, *nodes]]
        points = convert_to_unit_vectors(points) if self.is_spherical else points
        lengths = np.linalg.norm(points[1:] - points[0], axis=1)
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(lengths / 2, 1)) if self.is_spherical else lengths


@dataclass(frozen=True, eq=False)
class NodeRecords:
    """A table with any number of rows for each node: one for each case, or for each stratum and period."""

    frame: pl.DataFrame  # typed as `Graph.node_table` is
    nodes: np.ndarray  # (row count,) integers: the node index of each row
    time_column: str | None
    is_events: bool = False  # whether rows are cases, so that a period without a row has none


def convert_to_unit_vectors(degrees: np.ndarray) -> np.ndarray:
    """Convert (count, 2) longitudes and latitudes to (count, 3) points on the unit sphere."""
    longitudes, latitudes = np.radians(degrees).T
    cosines = np.cos(latitudes)
    return np.column_stack([cosines * np.cos(longitudes), cosines * np.sin(longitudes), np.sin(latitudes)])


def project_stereographic(degrees: np.ndarray, reference_degrees: np.ndarray) -> np.ndarray:
    """Project (count, 2) `degrees` to kilometres east and north of the centre of `reference_degrees`.

    The projection is conformal, and has no discontinuity at the antimeridian.
    """
    x, y, z = np.nanmean(convert_to_unit_vectors(reference_degrees), axis=0)
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    axes = convert_to_unit_vectors(np.array([[longitude + 90, 0], [longitude, latitude + 90], [longitude, latitude]]))
    rotated = convert_to_unit_vectors(degrees) @ axes.T
    return 2 * EARTH_RADIUS_KM * rotated[:, :2] / np.maximum(1 + rotated[:, 2:], 1e-9)
