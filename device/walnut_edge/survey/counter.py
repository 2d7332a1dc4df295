"""Counts one photograph at a time into a folder, and reuses the counts that are already there."""

import errno
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Final

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.results import printable
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.images import VIDEO_SUFFIXES, marked_paths, read_image, relative_paths
from walnut_edge.imaging import draw
from walnut_edge.imaging.quality import Flaw
from walnut_edge.pipeline.photo import analyse_photo
from walnut_edge.survey.gps import GpsPosition, read_position
from walnut_edge.survey.records import CountInputs, CountRecord, PhotoFiles

DISK_FULL: Final = (errno.ENOSPC, errno.EDQUOT)
_MARKED_PX: Final = 2736  # Half a 20 MP photograph, which keeps 20 px nuts plain to see.
_PREVIEW_PX: Final = 684
_PREVIEW_QUALITY: Final = 70


@dataclass(frozen=True)
class PhotoCount:
    """The summary of one photograph that is kept in memory. Its boxes and pictures stay on disk."""

    path: str
    count: int
    scale: float
    truncated: bool
    blind: Flaw | None
    position: GpsPosition | None
    marked: Path
    preview: Path
    reused: bool


@dataclass(frozen=True)
class PhotoFailure:
    """A photograph that could not be counted."""

    path: str
    cause: str


class PhotoCounter:
    """Counts photographs, and writes the boxes, marked picture and preview of each under `out`."""

    def __init__(self, scanner: Scanner, model: Path, paths: Sequence[Path], out: Path) -> None:
        self._scanner = scanner
        self._model_sha256 = sha256(model)
        self._version = metadata.version("walnut-edge")
        self._known_inputs: dict[Path, CountInputs] = {}
        videos = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
        photographs = [path for path in paths if path.suffix.lower() not in VIDEO_SUFFIXES]
        for folder in ("previews", "marked"):
            marked_paths(photographs, out / folder)  # It refuses to overwrite an input.
        # Two paths may name the same file, which is counted once.
        by_name = {name: path for path, name in relative_paths(photographs).items()}
        self._files = {path: PhotoFiles(out, name) for name, path in by_name.items()}
        self.paths = [*self._files, *videos]

    def plan(self) -> dict[PhotoFiles, CountInputs]:
        """Hashes the photographs, and returns where each one's count belongs and what it depends on."""
        for path in self._files:
            with suppress(WalnutError, OSError):  # `count` reports these.
                self._known_inputs[path] = self._inputs(path)
        return {self._files[path]: inputs for path, inputs in self._known_inputs.items()}

    def count(self, path: Path) -> PhotoCount | PhotoFailure:
        """Counts one photograph, or reuses its saved count. Several threads may call this.

        A full disk raises `OSError`, because no later photograph could be saved either.
        """
        name = printable(path)
        if path not in self._files:
            return PhotoFailure(name, "not counted: it is a video")
        files = self._files[path]
        try:
            origin = self._known_inputs.get(path) or self._inputs(path)
            saved = files.load_record() if files.exist() else None
            record = saved if saved and saved.origin == origin else self._detect_and_draw(path, origin)
            if record is not saved or record.path != name:
                record.path = name
                _save(files.boxes, record.model_dump_json().encode())
        except WalnutError as error:
            return PhotoFailure(name, printable(str(error).removeprefix(f"{path}: ")))
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            other = "" if error.filename in (None, str(path)) else f"{printable(error.filename)}: "
            return PhotoFailure(name, f"{other}{error.strerror}")
        return PhotoCount(
            name,
            len(record.detections),
            record.scale,
            record.truncated,
            record.blind,
            record.position,
            files.marked,
            files.preview,
            reused=record is saved,
        )

    def _inputs(self, path: Path) -> CountInputs:
        if not stat.S_ISREG(path.stat().st_mode):
            raise WalnutError("not a regular file")
        return CountInputs(
            photograph_sha256=sha256(path),
            model_sha256=self._model_sha256,
            threshold=self._scanner.least_score,
            pinned_scale=self._scanner.scale,
            version=self._version,
        )

    def _detect_and_draw(self, path: Path, origin: CountInputs) -> CountRecord:
        files = self._files[path]
        # Delete the JSON first and write it last: its presence marks completion.
        for stale in reversed(files.paths):
            stale.unlink(missing_ok=True)
        bgr = read_image(path)
        photo = analyse_photo(self._scanner, bgr)
        large = draw.shrink(bgr, _MARKED_PX)
        for target, picture, quality in (
            (files.marked, large, 90),
            (files.preview, draw.shrink(large, _PREVIEW_PX), _PREVIEW_QUALITY),
        ):
            boxes = photo.found.boxes * (max(picture.shape[:2]) / max(bgr.shape[:2]))
            _save(target, draw.encode_jpeg(draw.outline(picture, boxes), quality))
        return CountRecord(
            path=printable(path),
            **photo.json_fields(),
            blind=photo.blind,
            scale=round(photo.scale, 6),
            position=read_position(path),
            origin=origin,
        )


def _save(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, data)
