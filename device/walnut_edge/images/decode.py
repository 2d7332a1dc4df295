"""Decodes a picture's bytes to upright 8-bit BGR, in as little memory as each decoder allows."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Final, cast

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from walnut_edge.errors import WalnutError
from walnut_edge.images.jpeg_seam import find_seam
from walnut_edge.images.memory import PILLOW_BYTES_PER_PX, peak_bytes

MAX_PIXELS: Final = 80_000_000
# Transparent pixels are given this colour, as a GIS gives them a no-data value. It is next to the
# letterbox's grey, which models ignore, but is not a pure grey, which a blank frame could be.
NO_DATA_BGR: Final = (115, 113, 114)
_FORMATS: Final = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_BAND_PIXELS: Final = 2**20
_JPEG_END: Final = b"\xff\xd9"
# libjpeg's warnings about the pixel data. Its others are about headers, and harmless.
_JPEG_DAMAGE: Final = re.compile(r"premature end|bad (Huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_JPEG_SPARE_BYTES: Final = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
# Many webcams leave up to this many spare bytes in every frame.
_HARMLESS_SPARE_BYTES: Final = 4
# libjpeg reads this far ahead, and does not count those bytes as spare.
_JPEG_READ_AHEAD_BYTES: Final = 16
# For each EXIF orientation: whether rows and columns swap, and then the steps along the rows and columns.
_ORIENTATIONS: Final = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class ImageError(WalnutError):
    """A file, an upload or an array is not a usable image."""


class ImageTooLargeError(ImageError):
    """An image is over a limit on its pixels, its bytes, or the memory to decode it."""


def as_bgr(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Converts a BGR, BGRA or grey array of 8 or 16 bits to 8-bit BGR. Plain BGR is not copied."""
    if not isinstance(image, np.ndarray):
        raise ImageError(f"an image must be a NumPy array, not {type(image).__name__}")
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise ImageError(f"an image must be uint8 or uint16, not {image.dtype}")
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or image.size == 0:
        raise ImageError(
            f"an image must have shape (H, W) or (H, W, 1, 3 or 4) and some pixels, not {image.shape}"
        )
    if image.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    if image.shape[2:] != (3,):
        image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)
    return cast(NDArray[np.uint8], image)


def decode_image(
    data: bytes,
    max_pixels: int = MAX_PIXELS,
    max_memory_mb: float = math.inf,
    on_start: Callable[[NDArray[np.uint8]], object] | None = None,
) -> NDArray[np.uint8]:
    """Decodes a whole picture, or raises `ImageError`. Both limits are checked before anything is decoded.

    For an upright colour JPEG, `on_start` is first given the zeroed array that will be filled.
    """
    stream = io.BytesIO(data)
    with open_picture(stream, max_pixels) as picture:
        scan_start, orientation = stream.tell(), orientation_of(picture)
        needed_bytes = peak_bytes(picture, data, turned=orientation != 1)
        _check_memory(picture, needed_bytes, max_memory_mb)
        if picture.format == "WEBP":
            return _turn_upright(_decode_webp(data, has_alpha=picture.mode == "RGBA"), orientation)
        if isinstance(picture, JpegImageFile):
            target = None
            if on_start and orientation == 1 and picture.mode == "RGB":
                on_start(target := np.zeros((picture.height, picture.width, 3), np.uint8))
            if (bgr := _decode_jpeg(data, scan_start, target)) is not None:
                if row := find_seam(bgr, block_px=8 * max(down for _, _, down, _ in picture.layer)):
                    raise ImageError(f"damaged JPEG: its colours are wrong from row {row} on")
                return _turn_upright(bgr, orientation)
            pillow_bytes = PILLOW_BYTES_PER_PX * picture.width * picture.height
            _check_memory(picture, max(needed_bytes, pillow_bytes), max_memory_mb)
        return _decode_with_pillow(picture)


def _check_memory(picture: Image.Image, needed_bytes: float, max_memory_mb: float) -> None:
    if needed_bytes > max_memory_mb * 1e6:
        raise ImageTooLargeError(
            f"decoding this {picture.width}x{picture.height} {picture.format} would take "
            f"{needed_bytes / 1e6:.0f} MB of memory, which is over the limit of {max_memory_mb:g}"
        )


@contextmanager
def open_picture(stream: BinaryIO, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Opens a picture's header. Faults there, or in the caller's decoding, become `ImageError`s."""
    too_large = f"over the limit of {max_pixels / 1e6:g} megapixels"
    start = stream.read(16)
    stream.seek(0)
    try:
        picture = _open_heic(stream) if _is_heic(start) else Image.open(stream, formats=_FORMATS)
        if picture.width * picture.height > max_pixels:
            raise ImageTooLargeError(f"{picture.width}x{picture.height} is {too_large}")
        yield picture
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"the image is {too_large}") from error
    except UnidentifiedImageError as error:
        raise ImageError(_why_unidentified(start)) from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, cv2.error) as error:
        raise ImageError(f"truncated or damaged image ({' '.join(str(error).split())})") from error


def orientation_of(picture: Image.Image) -> int:
    """Returns the EXIF orientation, from 1 to 8, without decoding the picture."""
    # Call the base method, because PNG's own `getexif` decodes the whole picture.
    orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in _ORIENTATIONS else 1


def _is_heic(start: bytes) -> bool:
    return re.match(rb"(?s).{4}ftyp(hei.|hev.|mif1|msf1)", start) is not None


def _open_heic(stream: BinaryIO) -> Image.Image:
    from pi_heif import HeifImageFile  # Few pictures need it, so it is kept out of start-up.

    return cast(Image.Image, HeifImageFile(stream))


def _why_unidentified(start: bytes) -> str:
    """Says what a file that cannot be opened is, from its first bytes."""
    for pattern, cause in (
        (rb"\Z", "empty"),
        (rb"\xff\xd8|\x89PNG|RIFF.{4}WEBP", "truncated or damaged image (its header cannot be read)"),
        (rb"II[*+]\0|MM\0[*+]", "a damaged TIFF, or one whose bands are not grey, RGB or CMYK"),
        (rb"GIF8|.{4}ftypavi[fs]|\xff\x0a|.{4}JXL ", "GIF, AVIF and JPEG XL cannot be read; save it as JPEG"),
        (rb".{4}(ftyp(?!crx)|moov|mdat|wide)|RIFF.{4}AVI |\x1a\x45\xdf\xa3", "a video, not a picture"),
    ):
        if re.match(pattern, start, re.DOTALL):
            return cause
    return "not a JPEG, PNG, WebP, HEIC, TIFF or BMP image, or its first bytes are damaged"


def _decode_jpeg(data: bytes, scan_start: int, target: NDArray[np.uint8] | None) -> NDArray[np.uint8] | None:
    """Decodes strictly, since a lenient decoder paints over damage. Returns None for a harmless oddity."""
    end = data.rfind(_JPEG_END, scan_start)
    if end < 0:
        raise ImageError("truncated JPEG: it has no end marker")
    try:
        bgr = simplejpeg.decode_jpeg(data, "BGR", buffer=target, strict=True)
        return target if target is not None and target.shape == bgr.shape else cast(NDArray[np.uint8], bgr)
    except ValueError as error:
        spare = _JPEG_SPARE_BYTES.search(str(error))
        if _JPEG_DAMAGE.search(str(error)) or (spare and not _is_padding(data[:end], int(spare[1]))):
            raise
        return None


def _is_padding(scan: bytes, spare_bytes: int) -> bool:
    """Returns whether the bytes that a JPEG's decoder had left over are only the encoder's padding."""
    zeros = len(scan) - len(scan.rstrip(b"\0"))
    return spare_bytes <= _HARMLESS_SPARE_BYTES or 0 <= zeros - spare_bytes <= _JPEG_READ_AHEAD_BYTES


def _decode_webp(data: bytes, has_alpha: bool) -> NDArray[np.uint8]:
    """Decodes to BGR or BGRA with OpenCV, because Pillow holds four copies of a WebP."""
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ImageError("damaged WebP: it cannot be decoded")
    return cast(NDArray[np.uint8], pixels)


def _decode_with_pillow(picture: Image.Image) -> NDArray[np.uint8]:
    sixteen_bit = picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PNG")
    if picture.mode in ("I", "F") and not sixteen_bit:
        raise ImageError(
            "signed, 32-bit and floating-point images are not supported; save it with 8 or 16 bits"
        )
    picture.load()  # This turns a TIFF upright, and removes its orientation.

    def read_band(top: int, bottom: int) -> NDArray[Any]:
        band = picture.crop((0, top, picture.width, bottom))
        if sixteen_bit:
            return np.asarray(band).astype(np.uint16)
        if band.has_transparency_data:
            return cv2.cvtColor(np.asarray(band.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
        return cv2.cvtColor(np.asarray(band.convert("RGB")), cv2.COLOR_RGB2BGR)

    return _assemble(read_band, picture.height, picture.width, orientation_of(picture))


def _turn_upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    """Returns BGR or BGRA pixels as upright BGR. Those that already are, are not copied."""
    if orientation == 1 and pixels.shape[2] == 3:
        return pixels
    return _assemble(lambda top, bottom: pixels[top:bottom], pixels.shape[0], pixels.shape[1], orientation)


def _assemble(
    read_band: Callable[[int, int], NDArray[Any]], height: int, width: int, orientation: int
) -> NDArray[np.uint8]:
    """Builds the upright picture from bands of stored rows, so that no step copies the whole of it."""
    swapped, row_step, column_step = _ORIENTATIONS[orientation]
    upright = np.empty((width, height, 3) if swapped else (height, width, 3), np.uint8)
    rows = max(_BAND_PIXELS // width, 1)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        band = _fill_transparent(read_band(top, bottom))
        band = cv2.transpose(band) if swapped else band
        band = cv2.flip(band, 1) if column_step < 0 else band
        if (column_step if swapped else row_step) < 0:
            top, bottom = height - bottom, height - top
        upright[np.s_[:, top:bottom] if swapped else np.s_[top:bottom]] = band[::row_step]
    return upright


def _fill_transparent(pixels: NDArray[Any]) -> cv2.typing.MatLike:
    """Converts to BGR, with `NO_DATA_BGR` wherever the picture is fully transparent."""
    bgr = as_bgr(pixels)
    if pixels.shape[2:] == (4,):
        bgr[pixels[..., 3] == 0] = NO_DATA_BGR
    return bgr
