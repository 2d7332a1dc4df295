"""Finds and reads pictures, as upright 8-bit BGR."""

from walnut_edge.images.decode import (
    MAX_PIXELS,
    NO_DATA_BGR,
    ImageError,
    ImageTooLargeError,
    as_bgr,
    decode_image,
    open_picture,
)
from walnut_edge.images.files import (
    HIDDEN_PREFIXES,
    MARKED_SUFFIX,
    ORIGINAL_SUFFIXES,
    SUFFIXES,
    VIDEO_SUFFIXES,
    find_images,
    marked_paths,
    read_header,
    read_image,
    relative_paths,
    walk_folder,
    without_originals,
)

__all__ = [
    "HIDDEN_PREFIXES",
    "MARKED_SUFFIX",
    "MAX_PIXELS",
    "NO_DATA_BGR",
    "ORIGINAL_SUFFIXES",
    "SUFFIXES",
    "VIDEO_SUFFIXES",
    "ImageError",
    "ImageTooLargeError",
    "as_bgr",
    "decode_image",
    "find_images",
    "marked_paths",
    "open_picture",
    "read_header",
    "read_image",
    "relative_paths",
    "walk_folder",
    "without_originals",
]
