"""Where a photograph was taken, from its EXIF GPS tags."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD

from walnut_edge.images import ImageError, open_picture


@dataclass(frozen=True)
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
    # With no fix, cameras write zeros. GPSStatus is no guide: some drones write "void" beside a good fix.
    fixed = bool(latitude or longitude)
    on_earth = abs(latitude) <= 90 and abs(longitude) <= 180
    return GpsPosition(round(latitude, 7), round(longitude, 7)) if fixed and on_earth else None


def _degrees(sexagesimal: Any) -> float:
    degrees, minutes, seconds = map(float, sexagesimal)
    return degrees + minutes / 60 + seconds / 3600
