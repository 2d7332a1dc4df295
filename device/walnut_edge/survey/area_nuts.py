"""Finds the nuts of each area, and how much of it the pictures cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from walnut_edge.survey.areas import Area
from walnut_edge.survey.census import Nut
from walnut_edge.survey.gps import GpsPosition, to_metres

_MIN_CANOPY_RADIUS_M: Final = 0.5


@dataclass(frozen=True)
class PlacedArea:
    """An area, with its ground in metres east and north of the count's origin."""

    area: Area
    ground: BaseGeometry  # a polygon as it is; a point or a line widened half way to the next
    nut_indices: NDArray[np.intp]
    covered_share: float

    @property
    def width_m(self) -> float:
        """The diameter of a circle or the side of a square, and up to twice the width of a strip."""
        return 4 * self.ground.area / self.ground.length


def place_areas(
    areas: Sequence[Area], nuts: Sequence[Nut], outlines: Sequence[Sequence[GpsPosition]], origin: GpsPosition
) -> list[PlacedArea]:
    """Gives each nut to the polygons that hold it, and to the nearest point and nearest line in reach.

    `outlines` are those of the pictures on the ground.
    """
    placed_nuts = np.flatnonzero([nut.position is not None for nut in nuts])
    points = np.asarray(shapely.points(to_metres([nut.position for nut in nuts if nut.position], origin)))
    views = shapely.STRtree([shapely.MultiPoint(to_metres(each, origin)).convex_hull for each in outlines])
    placed = {}
    for dimensions in {area.dimensions for area in areas}:
        members = [area for area in areas if area.dimensions == dimensions]
        shapes = shapely.STRtree([_in_metres(area.geometry, origin) for area in members])
        if dimensions == 2:
            owners, owned = shapely.STRtree(points).query(shapes.geometries, "intersects")
            grounds = list(shapes.geometries)
        else:
            radii_m = np.array([area.radius_m for area in members])
            owners, owned = _nearest(shapes, radii_m, points)
            grounds = _canopies(shapes, radii_m)
        order = owners.argsort(kind="stable")
        by_owner = np.split(placed_nuts[owned[order]], np.bincount(owners, minlength=len(members)).cumsum())
        for area, ground, indices in zip(members, grounds, by_owner[:-1], strict=True):
            placed[area.name] = PlacedArea(area, ground, np.sort(indices), _covered_share(ground, views))
    return [placed[area.name] for area in areas]


def _in_metres(geometry: BaseGeometry, origin: GpsPosition) -> BaseGeometry:
    return shapely.transform(
        geometry, lambda pairs: to_metres([GpsPosition(north, east) for east, north in pairs], origin)
    )


def _nearest(
    shapes: shapely.STRtree, radii_m: NDArray[np.float64], points: NDArray[np.object_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pairs each point with the nearest shape that reaches it. Returns the shapes and the points."""
    owned, owners = shapes.query(points, "dwithin", distance=radii_m.max())
    distances_m = shapely.distance(points[owned], shapes.geometries[owners])
    order = distances_m.argsort(kind="stable")
    order = order[(distances_m <= radii_m[owners])[order]]
    nearest = order[np.unique(owned[order], return_index=True)[1]]
    return owners[nearest], owned[nearest]


def _canopies(shapes: shapely.STRtree, radii_m: NDArray[np.float64]) -> list[BaseGeometry]:
    """Widens each shape by its radius, or half way to its neighbour if that is less."""
    lines = shapely.get_geometry(shapes.geometries, 0)
    is_line = shapely.get_dimensions(lines) == 1
    middles = lines.copy()
    middles[is_line] = shapely.line_interpolate_point(lines[is_line], 0.5, normalized=True)
    own, other = shapes.query(middles, "dwithin", distance=2 * radii_m.max())
    own, other = own[own != other], other[own != other]
    widths_m = radii_m.copy()
    half_gaps_m = shapely.distance(middles[own], shapes.geometries[other]) / 2
    np.minimum.at(widths_m, own, np.maximum(half_gaps_m, _MIN_CANOPY_RADIUS_M))
    return list(shapely.buffer(shapes.geometries, widths_m, quad_segs=8))


def _covered_share(ground: BaseGeometry, views: shapely.STRtree) -> float:
    if len(views.query(ground, "within")):
        return 1.0
    seen = shapely.union_all(views.geometries[views.query(ground, "intersects")])
    return min(1.0, ground.intersection(seen).area / ground.area)
