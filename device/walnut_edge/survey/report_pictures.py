"""Shrinks marked pictures to fit in the report, which must be small enough to mail."""

import io
import math
from base64 import b64encode
from pathlib import Path
from typing import Final

from PIL import Image

_QUALITY: Final = 50
_BYTES_PER_PX: Final = 0.2  # About what foliage takes, as a first guess at the size that fits.


def data_url(marked: Path, preview: Path, max_bytes: int) -> str:
    """Returns the best form of a picture that has at most this many bytes, as a data URL."""
    if marked.stat().st_size <= max_bytes:
        data = marked.read_bytes()
    elif (preview_bytes := preview.stat().st_size) * 2 < max_bytes:
        data = _shrink(marked, max_bytes)
    elif preview_bytes <= max_bytes:
        data = preview.read_bytes()
    else:
        data = _shrink(preview, max_bytes)
    return f"data:image/jpeg;base64,{b64encode(data).decode()}"


def _shrink(path: Path, max_bytes: int) -> bytes:
    with Image.open(path) as picture:
        side_px = max(picture.size) * math.sqrt(max_bytes / _BYTES_PER_PX / math.prod(picture.size))
        while True:
            picture.thumbnail((max(1, side_px), max(1, side_px)), Image.Resampling.HAMMING, reducing_gap=1)
            encoded = io.BytesIO()
            picture.save(encoded, "jpeg", quality=_QUALITY, optimize=True)
            if encoded.tell() <= max_bytes or side_px <= 1:
                return encoded.getvalue()
            side_px = 0.95 * max(picture.size) * math.sqrt(max_bytes / encoded.tell())
