"""Estimates from a picture's header how much memory decoding it will take.

The figures are peaks that were measured on 20 megapixel files, rounded up. They leave out the file's bytes.
"""

from typing import Final

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, ROWSPERSTRIP, TILELENGTH, TiffImageFile

# Pillow keeps 4 bytes a pixel, beside the 3 of the result.
PILLOW_BYTES_PER_PX: Final = 8.5


def peak_bytes(picture: Image.Image, data: bytes, turned: bool) -> float:
    """Returns the peak of `decode_image`. `turned` says that the picture is not stored upright."""
    if isinstance(picture, JpegImageFile):
        per_px = _jpeg_bytes_per_px(picture, turned)
    elif isinstance(picture, TiffImageFile):
        per_px = PILLOW_BYTES_PER_PX + _tiff_strip_bytes_per_px(picture) + 3 * turned
    elif picture.format == "WEBP":
        plain_lossy = data[12:16] == b"VP8 "
        per_px = 13 if getattr(picture, "is_animated", False) else 6.5 if plain_lossy else 8.5
    else:
        per_px = {"BMP": 11, "HEIF": 9 if picture.info.get("bit_depth") == 8 else 16}.get(
            picture.format or "", PILLOW_BYTES_PER_PX
        )
    return per_px * picture.width * picture.height


def _jpeg_bytes_per_px(picture: JpegImageFile, turned: bool) -> float:
    pixels = 7.5 if picture.mode == "CMYK" else 3.2
    # A progressive JPEG's coefficients are all kept until its last scan, at 2 bytes each.
    samples = [across * down for _, across, down, _ in picture.layer]
    coefficients = 2 * sum(samples) / max(*samples, 1) if picture.info.get("progressive") else 0
    return pixels + max(coefficients, 3.3 * turned)


def _tiff_strip_bytes_per_px(picture: TiffImageFile) -> float:
    """libtiff unpacks a strip at a time, and one strip may be the whole picture."""
    tags = picture.tag_v2
    rows = tags.get(TILELENGTH, tags.get(ROWSPERSTRIP, max(picture.size)))
    return float(min(rows / min(picture.size), 1) * sum(tags.get(BITSPERSAMPLE, (1,))) / 8)
