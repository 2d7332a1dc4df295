"""Finds picture files, reads them, and names their marked copies."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final, NoReturn

import numpy as np
from numpy.typing import NDArray

from walnut_edge.errors import WalnutError
from walnut_edge.images.decode import (
    ImageError,
    ImageTooLargeError,
    decode_image,
    open_picture,
    orientation_of,
)

MAX_FILE_BYTES: Final = 512 * 2**20
_HEIC_SUFFIXES: Final = frozenset({".heic", ".heif", ".hif"})
SUFFIXES: Final = _HEIC_SUFFIXES | frozenset(
    {".bmp", ".jfif", ".jif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES: Final = frozenset(
    {
        ".3gp",
        ".avi",
        ".h264",
        ".h265",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpg",
        ".mts",
        ".webm",
        ".wmv",
    }
)
_RAW_SUFFIXES: Final = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw"}
)
# Cameras often save a JPEG of the same shot beside one of these.
ORIGINAL_SUFFIXES: Final = _RAW_SUFFIXES | _HEIC_SUFFIXES
_PICTURE_SUFFIXES: Final = SUFFIXES | ORIGINAL_SUFFIXES | {".avif", ".gif", ".jxl"}
# Folders of thumbnails and trash: hidden ones, macOS's in a zip file, and a Synology's.
HIDDEN_PREFIXES: Final = (".", "__MACOSX", "@eaDir")
MARKED_SUFFIX: Final = ".marked.jpg"


@contextmanager
def _errors_with_path(path: str | Path) -> Iterator[None]:
    """Turns each fault into an `ImageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}") from error
    except ImageError as error:
        raise type(error)(f"{path}: {error}") from error


def read_image(
    path: str | Path, on_start: Callable[[NDArray[np.uint8]], object] | None = None
) -> NDArray[np.uint8]:
    """Reads a file as upright 8-bit BGR, or raises an `ImageError` that names it.

    `on_start` is as for `decode_image`.
    """
    with _errors_with_path(path):
        size_bytes = Path(path).stat().st_size
        if Path(path).suffix.lower() in VIDEO_SUFFIXES:
            raise ImageError("a video, not a picture")
        if size_bytes > MAX_FILE_BYTES:
            raise ImageTooLargeError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        # Most raw files are TIFFs, whose thumbnail would be taken for the picture.
        if Path(path).suffix.lower() in _RAW_SUFFIXES:
            raise ImageError("camera raw files cannot be read; export it as JPEG")
        return decode_image(Path(path).read_bytes(), on_start=on_start)


def read_header(path: Path) -> tuple[int, int, int]:
    """Returns the upright picture's width and height, and its EXIF orientation, without decoding it."""
    with _errors_with_path(path), path.open("rb") as file, open_picture(file) as picture:
        orientation = orientation_of(picture)
        # Pillow has already turned a TIFF's size.
        width, height = picture.size[:: -1 if orientation >= 5 and picture.format != "TIFF" else 1]
        return width, height, orientation


def find_images(paths: Iterable[str | Path], *, videos: bool = False) -> list[Path]:
    """Lists each file as given, and each folder's images at any depth in name order, without repeats.

    In folders, hidden names and marked pictures are passed over, and finding no image is an error.
    A missing file or a picture in another format is left for `read_image` to report, except for a raw or
    HEIC file beside another picture of the same stem. With `videos`, a folder's videos are listed too.
    """
    found: dict[Path, None] = {}
    for path in map(Path, paths):
        images = sorted(_images_under(path, videos)) if path.is_dir() else [path]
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


def without_originals(files: Sequence[Path]) -> list[Path]:
    """Leaves out each raw or HEIC file that has a JPEG, or another plain picture, of the same stem."""
    plain = {file.with_suffix("") for file in files if file.suffix.lower() in SUFFIXES - ORIGINAL_SUFFIXES}
    heic = {file.with_suffix("") for file in files if file.suffix.lower() in _HEIC_SUFFIXES}
    copies = dict.fromkeys(_HEIC_SUFFIXES, plain) | dict.fromkeys(_RAW_SUFFIXES, plain | heic)
    return [file for file in files if file.with_suffix("") not in copies.get(file.suffix.lower(), ())]


def _images_under(folder: Path, videos: bool) -> Iterator[Path]:
    suffixes = _PICTURE_SUFFIXES | VIDEO_SUFFIXES if videos else _PICTURE_SUFFIXES
    try:
        for files in walk_folder(folder):
            for file in without_originals(files):
                if file.suffix.lower() in suffixes and not file.name.endswith(MARKED_SUFFIX):
                    yield file
    except OSError as error:
        raise ImageError(f"{error.filename}: {error.strerror}") from error


def relative_paths(images: Sequence[Path], tops: Iterable[Path] = ()) -> dict[Path, Path]:
    """Maps each image to its path below the deepest folder that holds all the images and `tops`."""
    folders = {parent: parent.resolve() for parent in {image.parent for image in images}}
    root = os.path.commonpath([*folders.values(), *(top.resolve() for top in tops)]) if images else ""
    return {image: folders[image.parent].relative_to(root) / image.name for image in images}


def marked_paths(images: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Maps each image to its marked picture under `out`. Folders and suffixes are kept, so none collide."""
    targets = {image: out / f"{name}{MARKED_SUFFIX}" for image, name in relative_paths(images).items()}
    inputs = {os.path.realpath(image) for image in images}
    for target in targets.values():
        if os.path.realpath(target) in inputs:
            raise WalnutError(f"{target} is an input and would be overwritten; choose another --out")
    return targets
