"""Where a photograph was taken, from its EXIF GPS tags."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import GPS, IFD

from walnut_edge.images import ImageError, open_picture

# The WGS 84 ellipsoid.
_EQUATOR_RADIUS_M: Final = 6_378_137.0
_ECCENTRICITY_SQUARED: Final = 6.69437999014e-3


@dataclass(frozen=True, slots=True)
class GpsPosition:
    latitude_deg: float
    longitude_deg: float


def read_position(path: Path) -> GpsPosition | None:
    """Returns the position, or None if the tags are missing or damaged or the receiver had no fix."""
    try:
        with path.open("rb") as file, open_picture(file) as picture:
            tags = picture.getexif().get_ifd(IFD.GPSInfo)
        latitude = _degrees(tags[GPS.GPSLatitude]) * {"N": 1, "S": -1}[tags[GPS.GPSLatitudeRef]]
        longitude = _degrees(tags[GPS.GPSLongitude]) * {"E": 1, "W": -1}[tags[GPS.GPSLongitudeRef]]
    except (ImageError, KeyError, OSError, TypeError, ValueError, ZeroDivisionError, struct.error):
        return None
    return checked_position(latitude, longitude)


def checked_position(latitude: float, longitude: float) -> GpsPosition | None:
    """Returns the position in these degrees, or None if they are not those of a fix."""
    # With no fix, cameras write zeros. GPSStatus is no guide: some drones write "void" beside a good fix.
    fixed = bool(latitude or longitude)
    on_earth = abs(latitude) <= 90 and abs(longitude) <= 180
    return GpsPosition(round(latitude, 7), round(longitude, 7)) if fixed and on_earth else None


def _degrees(sexagesimal: Any) -> float:
    degrees, minutes, seconds = map(float, sexagesimal)
    return degrees + minutes / 60 + seconds / 3600


def to_metres(positions: Sequence[GpsPosition], origin: GpsPosition) -> NDArray[np.float64]:
    """Returns each position as metres east and north of an origin that is within a few kilometres."""
    degrees = np.array([(at.longitude_deg, at.latitude_deg) for at in positions]).reshape(-1, 2)
    offsets = _wrap(degrees - (origin.longitude_deg, origin.latitude_deg))
    return offsets * _metres_per_degree(origin)


def from_metres(east_north_m: NDArray[np.float64], origin: GpsPosition) -> list[GpsPosition]:
    """Undoes `to_metres`."""
    degrees = _wrap(east_north_m / _metres_per_degree(origin) + (origin.longitude_deg, origin.latitude_deg))
    return [GpsPosition(latitude, longitude) for longitude, latitude in degrees.round(8).tolist()]


def _wrap(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    return (degrees + 180) % 360 - 180


def _metres_per_degree(at: GpsPosition) -> NDArray[np.float64]:
    """Returns the length of a degree of longitude, and of latitude."""
    latitude = math.radians(at.latitude_deg)
    squash = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    radii = (math.cos(latitude) / squash**0.5, (1 - _ECCENTRICITY_SQUARED) / squash**1.5)
    return np.multiply(radii, math.radians(_EQUATOR_RADIUS_M), dtype=np.float64)
