"""Reads the user's trees, rows and blocks from GeoJSON."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from walnut_edge.common.spreadsheet import tidy
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError, complain
from walnut_edge.survey.gps import GpsPosition, to_metres

MAX_AREAS_MB: Final = 100
MAX_RADIUS_M: Final = 100
# WGS 84, and the datums within 2 m of it: NAD83, ETRS89, GDA94, GDA2020, NZGD2000, CGCS2000 and SIRGAS.
_DEGREE_CRS: Final = re.compile(
    r"CRS:?84h?$|\b(4326|4979|4269|4258|4283|7844|4167|4490|4674)$", re.IGNORECASE
)
_RESAVE: Final = "save it as GeoJSON in EPSG:4326 (in QGIS: Export, Save Features As)"
_NAME_KEYS: Final = ("name", "label", "title", "tree_id", "tree_name", "row_id", "block_id")
_PLACE_KEYS: Final = ("block", "row", "tree")
# What converters of KML add to every feature.
_STYLE_KEY: Final = re.compile(r"style|stroke|fill|icon|marker|altitude|descr|visibility|tessellate|extrude")
_NEAR_M: Final = 20_000


@dataclass(frozen=True)
class Area:
    """A tree, a row or a block."""

    name: str
    file: Path
    geometry: BaseGeometry  # in degrees of longitude and latitude
    radius_m: float  # how far from a point or a line its nuts can hang

    @property
    def dimensions(self) -> int:
        """0 for points, 1 for lines and 2 for polygons."""
        return int(shapely.get_dimensions(self.geometry))


def read_areas(files: Sequence[Path], radius_m: float, taken: Collection[str] = ()) -> list[Area]:
    """Reads every file's areas, and gives each a name that no other has and that is not `taken`."""
    if not 0 < radius_m <= MAX_RADIUS_M:
        raise WalnutError(f"--radius-m must be above 0 and at most {MAX_RADIUS_M}")
    areas = [area for file in dict.fromkeys(files) for area in _read_file(file, radius_m)]
    _check_no_twins(areas)
    files_with = Counter(name for name, _ in {(area.name, area.file) for area in areas})
    named, used, repeats = [], set(taken), Counter[str]()
    for area in areas:
        name = base = f"{printable(area.file.stem)} {area.name}" if files_with[area.name] > 1 else area.name
        while name in used:
            repeats[base] += 1
            name = f"{base} ({repeats[base] + 1})"
        used.add(name)
        named.append(replace(area, name=name))
    return named


def check_near(areas: Sequence[Area], pictures_at: GpsPosition) -> None:
    """Refuses a file that would be near the pictures only with its axes swapped."""
    for file in dict.fromkeys(area.file for area in areas):
        corners = shapely.get_coordinates([area.geometry for area in areas if area.file == file])
        as_given, swapped = (
            min(map(math.hypot, *to_metres([GpsPosition(*pair) for pair in pairs.tolist()], pictures_at).T))
            for pairs in (corners[:, ::-1], corners)
        )
        if swapped < _NEAR_M < as_given:
            raise _swapped(file)


def _swapped(file: Path) -> WalnutError:
    return WalnutError(
        f"{file}: latitude and longitude are swapped: GeoJSON puts longitude first "
        "(in QGIS: Swap X and Y coordinates)"
    )


def _read_file(file: Path, radius_m: float) -> list[Area]:
    features = _read_features(file)
    properties = [_properties(feature) for feature in features]
    areas = []
    for feature, own, name in zip(features, properties, _names(properties, file), strict=True):
        if (geometry := _geometry(feature, f"{file}: {name}")) is None:
            complain(f"{file}: {name} has no geometry, and is left out")
        else:
            areas.append(Area(name, file, geometry, _radius_m(own, radius_m, f"{file}: {name}")))
    if not areas:
        raise WalnutError(f"{file}: it has no points, lines or polygons")
    west, south, east, north = abs(shapely.total_bounds([area.geometry for area in areas]))
    if not max(west, south, east, north) <= 180 or min(max(west, east), max(south, north)) > 90:
        raise WalnutError(f"{file}: its coordinates are in a projected CRS, not in degrees: {_RESAVE}")
    if max(south, north) > 90:
        raise _swapped(file)
    return areas


def _read_features(file: Path) -> list[dict[str, Any]]:
    if file.suffix.lower() in (".kml", ".kmz", ".shp", ".gpkg", ".gpx", ".zip"):
        raise WalnutError(f"{file}: {file.suffix} files are not read: {_RESAVE}")
    if file.stat().st_size > MAX_AREAS_MB * 1e6:
        raise WalnutError(f"{file}: too large: the limit is {MAX_AREAS_MB} MB")
    try:
        document = json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        raise WalnutError(f"{file}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (UnicodeDecodeError, RecursionError):
        raise WalnutError(f"{file}: not JSON in UTF-8: {_RESAVE}") from None
    match document:
        case {"crs": {"properties": {"name": str(crs)} | {"code": crs}}} if not _DEGREE_CRS.search(str(crs)):
            raise WalnutError(f"{file}: its CRS, {crs}, is projected or is not WGS 84: {_RESAVE}")
        case {"type": "FeatureCollection", "features": [*features]} if all(
            isinstance(feature, dict) for feature in features
        ):
            return features
        case {"type": "Feature"}:
            return [document]
        case {"type": "GeometryCollection", "geometries": [*geometries]}:
            return [{"geometry": geometry} for geometry in geometries]
        case {"type": str(), "coordinates": list()}:
            return [{"geometry": document}]
    raise WalnutError(f"{file}: not GeoJSON: {_RESAVE}")


def _properties(feature: dict[str, Any]) -> dict[str, str]:
    """Returns the properties that hold text or a number, as text, with their keys in lower case."""
    given = feature.get("properties")
    pairs = [("id", feature.get("id")), *(given.items() if isinstance(given, dict) else ())]
    texts = {
        tidy(key).lower().replace(" ", "_"): " ".join(value.split())
        if isinstance(value, str)
        else f"{value:.15g}"
        for key, value in pairs
        if type(value) in (str, int, float)
    }
    return {key: text.encode(errors="replace").decode() for key, text in texts.items() if text}


def _names(properties: Sequence[dict[str, str]], file: Path) -> list[str]:
    """Names each feature by a name, its block, row and tree, an id, or any property that tells all apart."""

    def tells_apart(key: str) -> bool:
        return len({own[key] for own in properties if key in own}) == len(properties)

    keys = dict.fromkeys(key for own in properties for key in own)
    place_keys = [key for key in _PLACE_KEYS if key in keys]
    if place_keys and tells_apart(place_keys[-1]):
        place_keys = place_keys[-1:]
    others = [key for key in keys if key != "radius_m" and not _STYLE_KEY.match(key) and tells_apart(key)]
    # A property of words is likelier to be a name than a property of numbers is.
    worded = [key for key in others if any(map(str.isalpha, properties[0][key]))]
    last_keys = ["id", *worded, "fid", *(key for key in others if properties[0][key].isdigit())]
    return [
        next((own[key] for key in _NAME_KEYS if key in own), "")
        or "-".join(own[key] for key in place_keys if key in own)
        or next((own[key] for key in last_keys if key in own), f"{printable(file.stem)} {number}")
        for number, own in enumerate(properties, 1)
    ]


def _geometry(feature: dict[str, Any], place: str) -> BaseGeometry | None:
    """Returns a feature's valid, flat geometry. Of a mix, such as a polygon and its pin, the largest kind."""
    if not feature.get("geometry"):
        return None
    try:
        given = shapely.force_2d(shape(feature["geometry"]))
        if not all(map(math.isfinite, shapely.get_coordinates(given).flat)):
            raise ValueError("a coordinate is not a number")
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise WalnutError(f"{place}: not a valid point, line or polygon: {error}") from None
    # A path that is drawn back to its start is an outline.
    parts = [
        shapely.make_valid(shapely.Polygon(part) if part.is_ring else part)
        for part in shapely.get_parts(shapely.get_parts(given))
        if not part.is_empty
    ]
    if not parts:
        return None
    pieces = shapely.get_parts(parts)
    dimensions = shapely.get_dimensions(pieces)
    return shapely.union_all(pieces[dimensions == dimensions.max()])


def _radius_m(properties: dict[str, str], default_m: float, place: str) -> float:
    text = properties.get("radius_m", str(default_m)).removesuffix("m").strip().replace(",", ".")
    if not re.fullmatch(r"\d*\.?\d+", text) or not 0 < float(text) <= MAX_RADIUS_M:
        raise WalnutError(f"{place}: radius_m must be a number above 0 and at most {MAX_RADIUS_M}")
    return float(text)


def _check_no_twins(areas: Sequence[Area]) -> None:
    """Refuses two points or lines in one place, since one would take all the nuts and the other none."""
    first_at: dict[bytes, Area] = {}
    for area in areas:
        if area.dimensions < 2 and (first := first_at.setdefault(area.geometry.wkb, area)) is not area:
            raise WalnutError(
                f"{area.file}: {area.name} is in the same place as {first.name} of {first.file}: delete one"
            )
