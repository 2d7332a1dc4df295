"""Lays out the report's map, which needs no map server. Its units are centimetres east and south."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from walnut_edge.detect.results import printable
from walnut_edge.survey.gps import GpsPosition, to_metres
from walnut_edge.survey.picture_finder import PictureFinder
from walnut_edge.survey.summary import count_in_words
from walnut_edge.survey.totals import Counts, TotalRow, plural

SHADES: Final = 5
_MIN_SPAN_M: Final = 10
_MARGIN: Final = 1.16
_CELL_SIZES_M: Final = (0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 1_000, 10_000, 1_000_000)
_MAX_CELLS: Final = 20_000
_MAX_VERTICES: Final = 100_000
_MAX_NAME: Final = 10
_GOLDEN_ANGLE: Final = math.pi * (3 - math.sqrt(5))


@dataclass(frozen=True)
class Mark:
    """Something on the map that leads to a picture: a point, or a shape if it has a `path`."""

    title: str
    shade: int | None  # None if its count is unknown
    picture: int | None  # the number of the picture to open
    label: str = ""
    x: int = 0
    y: int = 0
    path: str = ""
    label_size: int = 0
    name: str = ""  # to write above the label


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str  # "areas", "pictures" or "nuts"
    legend: str
    shades: Sequence[str]  # the counts that each shade stands for
    marks: Sequence[Mark]


@dataclass(frozen=True)
class GroundMap:
    origin: GpsPosition
    view_box: tuple[int, int, int, int]
    covered_path: str
    spacing: int  # the usual distance between two pictures' points
    layers: Sequence[Layer]


class _Shades:
    """Divides a range of counts into equal steps."""

    def __init__(self, counts: Sequence[int]) -> None:
        # The top few counts share the last step, so that one outlier cannot leave the rest a single shade.
        self._low, self._high = min(counts, default=0), max(counts, default=0)
        top = int(np.percentile(counts, 97, method="higher")) if counts else 0
        self._step = math.ceil((top - self._low + 1) / SHADES)

    def of(self, count: int | None) -> int | None:
        return None if count is None else min(SHADES - 1, (count - self._low) // self._step)

    def labels(self) -> list[str]:
        starts = range(self._low, self._high + 1, self._step)[:SHADES]
        ends = [*(start - 1 for start in starts[1:]), self._high]
        return [f"{a:,}" + f"\N{EN DASH}{b:,}" * (a < b) for a, b in zip(starts, ends, strict=True)]


def lay_out_map(counts: Counts, rows: Sequence[TotalRow], finder: PictureFinder) -> GroundMap | None:
    """Returns the map, or None without GPS."""
    if (origin := counts.origin) is None:
        return None
    pictures, cameras_m = _picture_layer(counts, finder.numbers, origin)
    views = [shapely.MultiPoint(to_metres(outline, origin)).convex_hull for outline in counts.outlines]
    covered = shapely.union_all(views)
    shown = shapely.GeometryCollection([covered, shapely.MultiPoint(cameras_m), shapely.Point(0, 0)])
    # Areas that were missed are shown if they are close, but a distant block must not shrink the rest.
    near = shown.envelope.buffer(max(_MIN_SPAN_M, shown.envelope.length / 8))
    areas = [row.place.ground for row in rows if row.place and near.intersects(row.place.ground.centroid)]
    layers = [*_area_layers(rows, finder), pictures, _nut_layer(counts, finder, origin)]
    return GroundMap(
        origin,
        _view_box(shapely.total_bounds([shown, *areas])),
        _svg_path(covered.simplify(0.2)),
        round(100 * _usual_spacing_m(cameras_m)),
        [layer for layer in layers if layer.marks],
    )


def _picture_layer(
    counts: Counts, numbers: Mapping[str, int], origin: GpsPosition
) -> tuple[Layer, NDArray[np.float64]]:
    placed = [
        (file, position)
        for file in counts.files
        if file.path in numbers and (position := counts.census.cameras.get(file.path, file.position))
    ]
    points_m = _fan_out(to_metres([position for _, position in placed], origin))
    shades = _Shades([file.count for file, _ in placed if file.path not in counts.blind])
    marks = [
        Mark(
            f"{file.path}: {plural(file.count, 'nut')}" + ", too poor to trust" * (file.path in counts.blind),
            None if file.path in counts.blind else shades.of(file.count),
            numbers[file.path],
            "?" if file.path in counts.blind else str(file.count),
            round(100 * east),
            round(-100 * north),
        )
        for (file, _), (east, north) in zip(placed, points_m.tolist(), strict=True)
    ]
    name = "Pictures" if counts.census.videos else "Photographs"
    return Layer(name, "pictures", "Nuts in each, at the camera's place", shades.labels(), marks), points_m


def _fan_out(points_m: NDArray[np.float64]) -> NDArray[np.float64]:
    """Moves points that share a place onto a spiral, so that each can be chosen."""
    spread, taken, turns = points_m.copy(), set(), Counter[tuple[int, int]]()
    for index, point in enumerate(points_m):
        home = cell = tuple((point / 0.25).round().astype(int))
        while cell in taken:
            turns[home] += 1
            angle = turns[home] * _GOLDEN_ANGLE
            spread[index] = point + 0.6 * math.sqrt(turns[home]) * np.array(
                (math.cos(angle), math.sin(angle))
            )
            cell = tuple((spread[index] / 0.25).round().astype(int))
        taken.add(cell)
    return spread


def _usual_spacing_m(points_m: NDArray[np.float64]) -> float:
    if len(points_m) < 2:
        return _MIN_SPAN_M
    points = np.asarray(shapely.points(points_m))
    distances_m = shapely.STRtree(points).query_nearest(points, exclusive=True, return_distance=True)[1]
    return float(np.median(distances_m))


def _area_layers(rows: Sequence[TotalRow], finder: PictureFinder) -> list[Layer]:
    """Makes a layer for each kind of shape in each file, since a tree and a block need different shades."""
    by_layer = defaultdict(list)
    for row in rows:
        if row.place:
            by_layer[row.place.area.file, row.place.area.dimensions].append((row, row.place))
    vertices = sum(shapely.get_num_coordinates(row.place.ground) for row in rows if row.place)
    layers = []
    for (file, dimensions), members in by_layer.items():
        whole = {
            row.group: row.count for row, _ in members if row.count is not None and not row.is_poorly_covered
        }
        shades = _Shades(list(whole.values()))
        marks = []
        # Large shapes are drawn first, so that none hides a small one inside it.
        for row, place in sorted(members, key=lambda member: -member[1].ground.area):
            ground = place.ground.simplify(place.width_m / (20 if vertices > _MAX_VERTICES else 500))
            middle = ground.centroid if ground.contains(ground.centroid) else ground.point_on_surface()
            label = (
                "" if row.count is None else str(row.count) + "+" * (row.is_bounded or row.is_partly_covered)
            )
            marks.append(
                Mark(
                    "; ".join((f"{row.group}: {count_in_words(row)}", *row.notes)),
                    shades.of(whole.get(row.group)),
                    finder.of_row(row),
                    label,
                    round(100 * middle.x),
                    round(-100 * middle.y),
                    _svg_path(ground),
                    round(100 * _label_room_m(ground, middle) / max(4, len(label))),
                    row.group
                    if len(row.group) <= _MAX_NAME
                    else row.group[: _MAX_NAME - 1] + "\N{HORIZONTAL ELLIPSIS}",
                )
            )
        is_mixed = sum(other == file for other, _ in by_layer) > 1
        name = printable(file.stem) + f" ({('points', 'lines', 'polygons')[dimensions]})" * is_mixed
        layers.append(Layer(name, "areas", "Visible nuts in each", shades.labels(), marks))
    return layers


def _label_room_m(ground: BaseGeometry, middle: shapely.Point) -> float:
    return 2 * ground.boundary.distance(middle)


def _nut_layer(counts: Counts, finder: PictureFinder, origin: GpsPosition) -> Layer:
    """Counts nuts in square cells. Those of a photograph from the ground have no place of their own."""
    placed = {
        index: nut.position
        for index, nut in enumerate(counts.nuts)
        if nut.position and nut.sightings[0].path in counts.census.outlines
    }
    points_m = to_metres(list(placed.values()), origin)
    for size_m in _CELL_SIZES_M:
        cells = np.floor(points_m / size_m).astype(np.int64)
        occupied = len(np.unique(cells[:, 0] + 1j * cells[:, 1]))
        if occupied <= _MAX_CELLS and (occupied * 3 <= len(cells) or size_m >= 1):
            break
    nuts_in = defaultdict(list)
    for index, (column, row) in zip(placed, cells.tolist(), strict=True):
        nuts_in[column, row].append(index)
    shades, size = _Shades([len(indices) for indices in nuts_in.values()]), round(100 * size_m)
    # Cells with one shade and one picture share a path, which keeps the page light.
    squares = defaultdict(list)
    for (column, row), indices in nuts_in.items():
        square = f"M{column * size} {-row * size}h{size}v-{size}h-{size}z"
        squares[shades.of(len(indices)), finder.of_nuts(indices)].append(square)
    marks = [Mark("", shade, picture, path="".join(parts)) for (shade, picture), parts in squares.items()]
    return Layer("Nuts", "nuts", f"Nuts in each {size_m:g} m square", shades.labels(), marks)


def _view_box(bounds_m: NDArray[np.float64]) -> tuple[int, int, int, int]:
    west, south, east, north = (100 * bounds_m).tolist()
    width, height = (_MARGIN * max(span, 100 * _MIN_SPAN_M) for span in (east - west, north - south))
    return round((west + east - width) / 2), round((-south - north - height) / 2), round(width), round(height)


def _svg_path(polygons: BaseGeometry) -> str:
    path = ""
    for ring in shapely.get_rings(shapely.get_parts(polygons)):
        corners = (shapely.get_coordinates(ring)[:-1] * (100, -100)).round().astype(np.int64)
        steps = np.diff(corners, axis=0).ravel().tolist()
        path += f"M{corners[0, 0]} {corners[0, 1]}l{' '.join(map(str, steps))}z"
    return path
