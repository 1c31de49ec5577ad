"""The return types of `find_hotspots`."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddgraph._core import InputError, escape_control_characters, format_count, format_names, format_option
from oddgraph._core.formatting import format_value
from oddgraph._core.output import StrPath, write_atomically
from oddgraph.options.search import SIGNIFICANCE_LEVEL
from oddgraph.results.matches import Match, Matches
from oddgraph.results.subgraph import format_nodes

_MAX_REPR_CLUSTERS = 10
_MAX_SUMMARY_NODES = 4


class PeriodSeries(NamedTuple):
    """The counts of a cluster's nodes in every period of the data."""

    periods: list[Any]  # the start of each period
    observed: np.ndarray
    expected: np.ndarray
    window: slice | None  # the cluster's periods, in a space-time scan


@dataclass(frozen=True, repr=False)
class Hotspot(Match):
    """One cluster. `edge_rows` holds every edge between its nodes. The ``node_*`` fields are parallel to `nodes`."""

    penalty: float = 0.0  # for sprawl. Clusters are ranked and tested by ``score - penalty``.
    start_period: Any = None
    end_period: Any = None  # inclusive
    population: float | None = None  # the mean over the cluster's periods
    radius: float | None = None  # of a circle around the first node: kilometres, or the unit of planar coordinates
    node_observed: tuple[float, ...] = ()
    node_expected: tuple[float, ...] = ()
    node_populations: tuple[float, ...] = ()
    test_score: float = field(default=0.0, compare=False)  # the value that the replicates were compared with
    series: PeriodSeries | None = field(default=None, compare=False)

    def format_p_values(self) -> dict[str, str]:
        """As `Match.format_p_values`, without the second p-value if there is none."""
        texts = super().format_p_values()
        if self.p_value_overdispersed is None:
            texts.pop("p overdispersed", None)
        return texts

    def format_periods(self) -> str:
        """Return text such as "1986 to 1989", or "" for a purely spatial cluster."""
        labels = dict.fromkeys((self.start_period, self.end_period))
        return " to ".join(str(label) if isinstance(label, int) else format_value(label) for label in labels)

    @cached_property
    def summary(self) -> str:
        """The cluster's nodes, most anomalous first, and its periods and counts, in one sentence."""
        excesses = np.subtract(self.node_observed, self.node_expected)
        sort_keys = -excesses * excesses.sum() if self.node_observed else np.array(self.node_evidence)
        all_labels = format_nodes(self)
        labels = [all_labels[index] for index in sort_keys.argsort(kind="stable")]
        subject = " and ".join(labels) if len(labels) == 2 else format_names(labels, _MAX_SUMMARY_NODES)
        if self.observed is None or self.expected is None:
            verb = "has a" if len(labels) == 1 else "have a median"
            return f"{subject} {verb} p-value of {np.median(self.node_evidence):.3g}."
        periods = self.format_periods()
        interval = periods and f" {'in' if self.start_period == self.end_period else 'from'} {periods}"
        return (
            f"{subject} had {self.observed:,.10g} case{'' if self.observed == 1 else 's'}{interval}, where "
            f"{format_expected(self.expected)} would be expected."
        )

    def __repr__(self) -> str:
        return f"Hotspot({_format_hotspot(self)})"

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.hotspots:render_hotspot")(self)


@dataclass(frozen=True, eq=False, repr=False)
class Hotspots(Matches):
    """A sequence of clusters that share no node, most likely first."""

    window: str = "circle"
    space_time: str | None = None
    limits: str = ""  # the limits on a cluster, as text

    @property
    def verdict(self) -> str:
        """How many clusters are significant, what was searched, and any doubt about the p-values."""
        scope = f"{self.window} window{f', {self.space_time}' if self.space_time else ''}{self.limits}"
        if not self.matches:
            return f"No cluster ({scope})." + ("" if self.complete else " The search is incomplete: there may be one.")
        text = format_count(len(self), "cluster")
        p_values = [match.p_value for match in self.matches if match.p_value is not None]
        if len(p_values) == len(self):
            significant_count = sum(p_value <= SIGNIFICANCE_LEVEL for p_value in p_values)
            text += f", {significant_count or 'none'} significant at {SIGNIFICANCE_LEVEL}"
        completeness = "The search is complete." if self.complete else "Higher scores are not ruled out."
        return f"{text} ({scope}). {completeness}{self._describe_significance()}"

    def _describe_significance(self) -> str:
        """Return a sentence on undecided p-values, or on the clusters that only the first test finds, or ""."""
        if any(match.p_value is None and match.null_sample is not None for match in self.matches):
            return " Significance is undecided: the time limit allowed too few replicates."
        numbers = [
            number
            for number, match in enumerate(self.matches, 1)
            if (match.p_value or 1) <= SIGNIFICANCE_LEVEL < (match.p_value_overdispersed or 0)
        ]
        if not numbers:
            return ""
        subject = f"Cluster {numbers[0]} is" if len(numbers) == 1 else f"Clusters {format_names(numbers)} are"
        return (
            f" {subject} not significant after allowing for overdispersion: the variation in risk that is seen across "
            "the whole map could explain as much, without a local cause."
        )

    def to_frame(self) -> pl.DataFrame:
        """Return a row for each node of each cluster. The ``node_*`` columns are the node's own, in those periods."""
        frame = super().to_frame().drop("role")
        match_indices = frame["match"] - 1
        for name in ("p_value_overdispersed", "observed", "expected", "relative_risk", "population", "penalty"):
            values = [getattr(match, name) for match in self.matches]
            if any(values) and name not in frame.columns:
                frame = frame.with_columns(pl.Series(name, values, pl.Float64).gather(match_indices))
        for name in ("start_period", "end_period") if self.space_time else ():
            frame = frame.with_columns(pl.Series(name, [getattr(match, name) for match in self]).gather(match_indices))
        node_fields = {"node_observed": "node_observed", "node_expected": "node_expected"}
        for name, field_name in (node_fields | {"node_population": "node_populations"}).items():
            if values := [value for match in self.matches for value in getattr(match, field_name)]:
                frame = frame.with_columns(pl.Series(name, values, pl.Float64))
        return frame

    def to_geojson(self) -> dict[str, Any]:
        """Return a FeatureCollection with a feature for each row of `to_frame`: the node's shape, or else its point."""
        if (geography := self.graph.geography) is None:
            raise InputError(f"GeoJSON needs {format_option('geometry')}, or columns of coordinates.")
        nodes = [node for match in self.matches for node in match.node_numbers]
        if geography.shapes is None:
            points = (geography.points[node] for node in nodes)
            geometries = [
                None if np.isnan(xy).any() else {"type": "Point", "coordinates": xy.tolist()} for xy in points
            ]
        else:
            import shapely

            texts = shapely.to_geojson(shapely.orient_polygons(geography.shapes[nodes]))  # RFC 7946's winding order
            geometries = [text and json.loads(text) for text in texts]
        features = [
            {"type": "Feature", "properties": {name: _to_json_value(row[name]) for name in row}, "geometry": geometry}
            for row, geometry in zip(self.to_frame().iter_rows(named=True), geometries, strict=True)
        ]
        crs = {"crs": {"type": "name", "properties": {"name": geography.crs}}} if geography.crs else {}
        return {"type": "FeatureCollection", **crs, "features": features}

    def write_geojson(self, path: StrPath) -> None:
        """Write `to_geojson` to `path`."""
        text = json.dumps(self.to_geojson(), ensure_ascii=False, allow_nan=False)
        with write_atomically(path, self.graph.files) as temporary_path:
            temporary_path.write_text(text + "\n", "utf-8")

    def __repr__(self) -> str:
        null_text = f" Null: {self.null}." if self.null else ""
        lines = [self.verdict, f"Statistic: {self.statistic}. Evidence: {self.evidence}.{null_text}"]
        lines += [f"{number:>3}. {_format_hotspot(match)}" for number, match in enumerate(self[:_MAX_REPR_CLUSTERS], 1)]
        if len(self) > _MAX_REPR_CLUSTERS:
            lines.append(f"     and {len(self) - _MAX_REPR_CLUSTERS:,} more")
        return "\n".join(map(escape_control_characters, [*lines, *self.notes]))

    def _repr_html_(self) -> str:
        return resolve_name("oddgraph.report.hotspots:render_hotspots")(self)


def format_expected(expected: float) -> str:
    """Return an expected count with one decimal place, or with three significant digits if it is below 100."""
    return f"{expected:,.1f}" if expected >= 100 else f"{expected:.3g}"


def _format_hotspot(match: Hotspot) -> str:
    p_values = (f"{label.removesuffix('-value')} = {text}" for label, text in match.format_p_values().items())
    return escape_control_characters(f"{', '.join([f'score {match.score:.4f}', *p_values])}: {match.summary}")


def _to_json_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value
