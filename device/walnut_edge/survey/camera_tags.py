"""What a photograph's EXIF and XMP tags say of the camera that took it."""

import math
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Final

from PIL.ExifTags import IFD, Base

from walnut_edge.images import ImageError, open_picture
from walnut_edge.survey.gps import GpsPosition, read_position

_FILM_DIAGONAL_MM: Final = math.hypot(36, 24)


@dataclass(frozen=True)
class CameraTags:
    """Any of them may be missing."""

    position: GpsPosition | None = None
    height_m: float | None = None  # above the place of take-off
    yaw_deg: float | None = None  # clockwise from north
    pitch_deg: float | None = None  # -90 looks straight down
    roll_deg: float | None = None
    focal_diagonals: float | None = None  # the focal length, as a multiple of the picture's diagonal
    day: date | None = None


def read_tags(path: Path) -> CameraTags:
    """Reads the tags that are there and make sense. Height and gimbal are named as DJI and Autel do."""
    xmp, focal_diagonals, day = b"", None, None
    with (
        suppress(ImageError, OSError, TypeError, ValueError, ZeroDivisionError, struct.error),
        path.open("rb") as file,
        open_picture(file) as picture,
    ):
        xmp = bytes(picture.info.get("xmp") or b"")
        exif = picture.getexif().get_ifd(IFD.Exif)
        if 5 <= (focal_mm := float(exif.get(Base.FocalLengthIn35mmFilm, 0))) <= 2000:
            focal_diagonals = focal_mm / _FILM_DIAGONAL_MM
        day = date.fromisoformat(str(exif.get(Base.DateTimeOriginal))[:10].replace(":", "-"))
    height_m = _xmp_number(xmp, b"RelativeAltitude")
    return CameraTags(
        read_position(path),
        height_m if height_m and height_m > 0 else None,
        _xmp_number(xmp, b"GimbalYawDegree"),
        _xmp_number(xmp, b"GimbalPitchDegree"),
        _xmp_number(xmp, b"GimbalRollDegree"),
        focal_diagonals,
        day,
    )


def _xmp_number(xmp: bytes, name: bytes) -> float | None:
    """Finds a number that is written as an attribute, as cameras do, or as an element, as editors do."""
    found = re.search(rb":%b(?:\s*=\s*[\"']|>)\s*([-+]?\d{1,4}(?:\.\d*)?)\s*[\"'<]" % name, xmp)
    return float(found[1]) if found else None
