"""Counts one photograph or video at a time into a folder, and reuses the counts that are already there."""

import errno
import stat
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.common import parallel
from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.results import printable
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.images import VIDEO_SUFFIXES, marked_paths, read_image, relative_paths
from walnut_edge.imaging import draw
from walnut_edge.imaging.quality import Flaw
from walnut_edge.pipeline.photo import PhotoResult, analyse_photo, analyse_photo_file
from walnut_edge.survey.camera_tags import CameraTags, read_tags
from walnut_edge.survey.census import VideoCount
from walnut_edge.survey.gps import GpsPosition, read_position
from walnut_edge.survey.key_frames import KeyFrames
from walnut_edge.survey.records import CountInputs, CountRecord, PhotoFiles, VideoRecord
from walnut_edge.survey.views import View, describe, encode_views, load_views

DISK_FULL: Final = (errno.ENOSPC, errno.EDQUOT)
_MARKED_PX: Final = 2736  # Half a 20 MP photograph, which keeps 20 px nuts plain to see.
_PREVIEW_PX: Final = 684
_PREVIEW_QUALITY: Final = 70
_KEY_FRAME_WORKERS: Final = 4  # This bounds memory, since several frames wait for each.
_MAX_BLIND_SHARE: Final = 0.25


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
    """A photograph or video that could not be counted."""

    path: str
    cause: str


class PhotoCounter:
    """Counts photographs and videos, and writes the boxes, pictures and views of each under `out`."""

    def __init__(self, scanner: Scanner, model: Path, paths: Sequence[Path], out: Path) -> None:
        self._scanner = scanner
        self.model_sha256 = sha256(model)
        self._version = metadata.version("walnut-edge")
        self._known_inputs: dict[Path, CountInputs] = {}
        for folder in ("previews", "marked"):
            marked_paths(paths, out / folder)  # It refuses to overwrite an input.
        # Two paths may name the same file, which is counted once.
        by_name = {name: path for path, name in relative_paths(paths).items()}
        self._files = {path: PhotoFiles(out, name) for name, path in by_name.items()}
        self.paths = list(self._files)

    def plan(self) -> dict[PhotoFiles, CountInputs]:
        """Hashes the photographs, and returns where each one's count belongs and what it depends on."""
        for path in self._files:
            with suppress(WalnutError, OSError):  # `count` reports these.
                self._known_inputs[path] = self._inputs(path)
        return {self._files[path]: inputs for path, inputs in self._known_inputs.items()}

    def count(self, path: Path) -> tuple[PhotoCount | VideoCount | PhotoFailure, list[View]]:
        """Counts one file, or reuses its saved count, and returns its views. Several threads may call this.

        A video's nuts are left for `take_census` to count. A full disk raises `OSError`, because no later
        file could be saved either.
        """
        name, files = printable(path), self._files[path]
        try:
            origin = self._known_inputs.get(path) or self._inputs(path)
            reused = self._saved(path, origin)
            record, views = reused or self._detect_and_draw(path, origin)
            if not reused or record.path != name:
                record.path = name
                _save(files.boxes, record.encode())
        except WalnutError as error:
            return PhotoFailure(name, printable(str(error).removeprefix(f"{path}: "))), []
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            other = "" if error.filename in (None, str(path)) else f"{printable(error.filename)}: "
            return PhotoFailure(name, f"{other}{error.strerror}"), []
        tags = CameraTags(record.position) if record.video else read_tags(path)
        views = [replace(view, path=name, tags=tags) for view in views]
        return _summary(record, files, reused is not None), views

    def _inputs(self, path: Path) -> CountInputs:
        if not stat.S_ISREG(path.stat().st_mode):
            raise WalnutError("not a regular file")
        return CountInputs(
            photograph_sha256=sha256(path),
            model_sha256=self.model_sha256,
            threshold=self._scanner.least_score,
            pinned_scale=self._scanner.scale,
            version=self._version,
        )

    def _saved(self, path: Path, origin: CountInputs) -> tuple[CountRecord, list[View]] | None:
        files = self._files[path]
        record = files.load_record() if files.exist() else None
        if not record or record.origin != origin:
            return None
        views = load_views(files.views)
        if not views and not record.video:
            views = [describe(read_image(path), record.found(), record.blind is not None)]
            _save(files.views, encode_views(views))
        return (record, views) if views else None

    def _detect_and_draw(self, path: Path, origin: CountInputs) -> tuple[CountRecord, list[View]]:
        files = self._files[path]
        files.delete()
        if is_video(path):
            frames = KeyFrames(path)
            views, (bgr, photo, time_s) = self._scan_key_frames(frames)
            position = frames.position
            video = VideoRecord(
                duration_s=round(frames.duration_s, 3),
                key_frames=len(views),
                marked_time_s=time_s,
                warning=frames.warning or _blind_warning(views),
            )
        else:
            bgr, photo = analyse_photo_file(self._scanner, path)
            views = [describe(bgr, photo.found, photo.blind is not None)]
            position, video = read_position(path), None
        large = draw.shrink(bgr, _MARKED_PX)
        for target, picture, quality in (
            (files.marked, large, 90),
            (files.preview, draw.shrink(large, _PREVIEW_PX), _PREVIEW_QUALITY),
        ):
            boxes = photo.found.boxes * (max(picture.shape[:2]) / max(bgr.shape[:2]))
            _save(target, draw.encode_jpeg(draw.outline(picture, boxes), quality))
        _save(files.views, encode_views(views))
        record = CountRecord(
            path=printable(path),
            **photo.json_fields(),
            blind=photo.blind,
            scale=round(photo.scale, 6),
            position=position,
            origin=origin,
            video=video,
        )
        return record, views

    def _scan_key_frames(
        self, frames: KeyFrames
    ) -> tuple[list[View], tuple[NDArray[np.uint8], PhotoResult, float]]:
        """Returns the views, and the picture, result and time of the key frame with most nuts."""
        scanner = replace(self._scanner, workers=1)

        def scan(
            frame: tuple[float, NDArray[np.uint8]],
        ) -> tuple[View, tuple[NDArray[np.uint8], PhotoResult, float]]:
            time_s, bgr = frame
            photo = analyse_photo(scanner, bgr)
            return describe(bgr, photo.found, photo.blind is not None, time_s), (bgr, photo, time_s)

        views, most_nuts = [], -1
        with closing(
            parallel.in_order(scan, frames, min(self._scanner.workers, _KEY_FRAME_WORKERS))
        ) as futures:
            for future in futures:
                view, scanned = future.result()
                views.append(view)
                if len(view.nuts) > most_nuts:
                    richest, most_nuts = scanned, len(view.nuts)
        return views, richest


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _blind_warning(views: Sequence[View]) -> str | None:
    blind = sum(view.blind for view in views)
    too_many = blind > _MAX_BLIND_SHARE * len(views)
    return f"{blind} of its {len(views)} key frames are too poor (blind) to be trusted" if too_many else None


def _summary(record: CountRecord, files: PhotoFiles, reused: bool) -> PhotoCount | VideoCount:
    if video := record.video:
        return VideoCount(
            record.path,
            0,
            0,
            video.duration_s,
            video.key_frames,
            record.position,
            video.warning,
            reused,
            files.marked,
            files.preview,
        )
    return PhotoCount(
        record.path,
        len(record.detections),
        record.scale,
        record.truncated,
        record.blind,
        record.position,
        files.marked,
        files.preview,
        reused,
    )


def _save(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, data)
