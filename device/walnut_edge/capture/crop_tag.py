"""Stores the sensor crop in a JPEG's comment, so that a calibration made from saved frames can record it."""

import re

from walnut_edge.capture.frame import Crop

_COMMENT = b"\xff\xfe"


def add_crop_tag(jpeg: bytes, crop_px: Crop | None) -> bytes:
    if crop_px is None:
        return jpeg
    text = b"sensor_crop_px=%d,%d,%d,%d;" % crop_px
    # The JFIF segment has to stay first.
    end = 4 + int.from_bytes(jpeg[4:6])
    return jpeg[:end] + _COMMENT + (len(text) + 2).to_bytes(2) + text + jpeg[end:]


def read_crop_tag(data: bytes) -> Crop | None:
    match = re.search(rb"sensor_crop_px=(\d+),(\d+),(\d+),(\d+);", data[:1024])
    return (int(match[1]), int(match[2]), int(match[3]), int(match[4])) if match else None
