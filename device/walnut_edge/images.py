"""Finds and reads pictures, as upright 8-bit BGR."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Final, NoReturn, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from walnut_edge.errors import WalnutError

MAX_PIXELS: Final = 80_000_000
MAX_FILE_BYTES: Final = 512 * 2**20
SUFFIXES: Final = frozenset(
    {".bmp", ".jfif", ".jif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)
_RAW_SUFFIXES: Final = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"}
)
# These cannot be read, and cameras often save a JPEG of the same shot beside them.
ORIGINAL_SUFFIXES: Final = _RAW_SUFFIXES | {".heic", ".heif", ".hif"}
_PICTURE_SUFFIXES: Final = SUFFIXES | ORIGINAL_SUFFIXES | {".avif", ".gif", ".jxl"}
# Folders of thumbnails and trash: hidden ones, macOS's in a zip file, and a Synology's.
HIDDEN_PREFIXES: Final = (".", "__MACOSX", "@eaDir")
MARKED_SUFFIX: Final = ".marked.jpg"
_FORMATS: Final = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_JPEG_END: Final = b"\xff\xd9"


class ImageError(WalnutError):
    """A file, an upload or an array is not a usable image."""


class ImageTooLargeError(ImageError):
    """An image is past `MAX_PIXELS` or `MAX_FILE_BYTES`."""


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


def decode_image(data: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[np.uint8]:
    """Decodes a whole picture, or raises `ImageError`. Its size is checked before anything is decoded."""
    stream = io.BytesIO(data)
    with _open_picture(stream, max_pixels) as picture:
        if picture.format in ("JPEG", "MPO"):
            return _decode_jpeg(data, scan_start=stream.tell())
        return _decode_other(picture)


@contextmanager
def _open_picture(stream: BinaryIO, max_pixels: int) -> Iterator[Image.Image]:
    """Opens a picture's header. Faults there, or in the caller's decoding, become `ImageError`s."""
    too_large = f"over the limit of {max_pixels / 1e6:g} megapixels"
    try:
        picture = Image.open(stream, formats=_FORMATS)
        if picture.width * picture.height > max_pixels:
            raise ImageTooLargeError(f"{picture.width}x{picture.height} is {too_large}")
        yield picture
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"the image is {too_large}") from error
    except UnidentifiedImageError as error:
        cause = "not a JPEG, PNG, WebP, TIFF or BMP image, or its header is damaged; save it as JPEG"
        raise ImageError(cause if stream.seek(0, os.SEEK_END) else "empty") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, cv2.error) as error:
        raise ImageError(f"truncated or damaged image ({' '.join(str(error).split())})") from error


def _decode_jpeg(data: bytes, scan_start: int) -> NDArray[np.uint8]:
    """Decodes with OpenCV, and checks for truncation, which OpenCV silently fills with grey."""
    end = data.rfind(_JPEG_END, scan_start)
    if end < 0:
        raise ImageError("truncated JPEG: it has no end marker")
    bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    if bgr is None:
        raise ImageError("damaged JPEG: it cannot be decoded")
    corners = bgr[:: max(bgr.shape[0] - 1, 1), :: max(bgr.shape[1] - 1, 1)]
    if [128, 128, 128] in corners.reshape(-1, 3).tolist() and _scan_is_truncated(
        data, data.find(_JPEG_END, scan_start)
    ):
        raise ImageError("truncated JPEG: its data ends before the picture does")
    return cast(NDArray[np.uint8], bgr)


def _scan_is_truncated(data: bytes, end: int) -> bool:
    """Returns whether the JPEG data ends early: only then do bytes added at its end change the pixels."""
    padded = data[:end] + bytes(range(1, 255)) + data[end:]
    return Image.open(io.BytesIO(data)).tobytes() != Image.open(io.BytesIO(padded)).tobytes()


def _decode_other(picture: Image.Image) -> NDArray[np.uint8]:
    sixteen_bit = picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PNG")
    if picture.mode in ("I", "F") and not sixteen_bit:
        raise ImageError(
            "signed, 32-bit and floating-point images are not supported; save it with 8 or 16 bits"
        )
    ImageOps.exif_transpose(picture, in_place=True)
    if sixteen_bit:
        return as_bgr(np.asarray(picture).astype(np.uint16))
    rgb = picture if picture.mode == "RGB" else picture.convert("RGBA")
    return cast(NDArray[np.uint8], cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR))


@contextmanager
def _errors_with_path(path: str | Path) -> Iterator[None]:
    """Turns each fault into an `ImageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}") from error
    except ImageError as error:
        raise type(error)(f"{path}: {error}") from error


def read_image(path: str | Path) -> NDArray[np.uint8]:
    """Reads a file as upright 8-bit BGR, or raises an `ImageError` that names it."""
    with _errors_with_path(path):
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise ImageTooLargeError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        # Most raw files are TIFFs, whose thumbnail would be taken for the picture.
        if Path(path).suffix.lower() in _RAW_SUFFIXES:
            raise ImageError("camera raw files cannot be read; export it as JPEG")
        return decode_image(Path(path).read_bytes())


def read_header(path: Path) -> tuple[int, int, int]:
    """Returns the upright picture's width and height, and its EXIF orientation, without decoding it."""
    with _errors_with_path(path), path.open("rb") as file, _open_picture(file, MAX_PIXELS) as picture:
        # Call the base method, because PNG's own `getexif` decodes the whole picture.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        # Pillow has already turned a TIFF's size.
        width, height = picture.size[:: -1 if orientation >= 5 and picture.format != "TIFF" else 1]
        return width, height, orientation


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """Lists each file as given, and each folder's images at any depth in name order, without repeats.

    In folders, hidden names and marked pictures are passed over, and finding no image is an error.
    A missing file or a picture in another format is left for `read_image` to report, except for a raw or
    HEIC file beside a readable picture of the same stem.
    """
    found: dict[Path, None] = {}
    for path in map(Path, paths):
        images = sorted(_images_under(path)) if path.is_dir() else [path]
        if not images:
            raise ImageError(f"{path}: no images in this folder (looked for {', '.join(sorted(SUFFIXES))})")
        found.update(dict.fromkeys(images))
    return list(found)


def walk_folder(
    top: Path, *, follow_links: bool = False, skip: Callable[[Path, list[Path]], bool] | None = None
) -> Iterator[list[Path]]:
    """Yields the files of `top` and of each folder below it, one list a folder. Hidden names are left out.

    A folder for which `skip(folder, files)` is true is left out with everything below it. A folder that
    several links lead to is visited once. One that cannot be read raises `OSError`.
    """

    def reraise(error: OSError) -> NoReturn:
        raise error

    visited = set()
    for parent, folders, names in os.walk(top, onerror=reraise, followlinks=follow_links):
        # macOS writes a hidden "._" file beside each real one.
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        real_path = os.path.realpath(parent)
        if real_path in visited or (skip and skip(Path(parent), files)):
            folders.clear()
            continue
        visited.add(real_path)
        folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN_PREFIXES))
        yield files


def _images_under(folder: Path) -> Iterator[Path]:
    try:
        for files in walk_folder(folder):
            unmarked = [file for file in files if not file.name.endswith(MARKED_SUFFIX)]
            readable = {file.stem for file in unmarked if file.suffix.lower() in SUFFIXES}
            for file in unmarked:
                suffix = file.suffix.lower()
                has_readable_copy = suffix in ORIGINAL_SUFFIXES and file.stem in readable
                if suffix in _PICTURE_SUFFIXES and not has_readable_copy:
                    yield file
    except OSError as error:
        raise ImageError(f"{error.filename}: {error.strerror}") from error


def relative_paths(images: Sequence[Path], tops: Iterable[Path] = ()) -> dict[Path, Path]:
    """Maps each image to its path below the deepest folder that holds all the images and `tops`."""
    folders = {parent: parent.resolve() for parent in {image.parent for image in images}}
    root = os.path.commonpath([*folders.values(), *(top.resolve() for top in tops)])
    return {image: folders[image.parent].relative_to(root) / image.name for image in images}


def marked_paths(images: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Maps each image to its marked picture under `out`. Folders and suffixes are kept, so none collide."""
    targets = {image: out / f"{name}{MARKED_SUFFIX}" for image, name in relative_paths(images).items()}
    inputs = {os.path.realpath(image) for image in images}
    for target in targets.values():
        if os.path.realpath(target) in inputs:
            raise WalnutError(f"{target} is an input and would be overwritten; choose another --out")
    return targets
