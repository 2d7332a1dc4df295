"""What `walnut count` saves for each photograph."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.results import Detection, ImageSize
from walnut_edge.images import MARKED_SUFFIX
from walnut_edge.imaging.quality import Flaw
from walnut_edge.survey.gps import GpsPosition


class CountInputs(BaseModel):
    """Everything that a count depends on. A saved count is reused only if these are unchanged."""

    model_config = ConfigDict(frozen=True)

    photograph_sha256: str
    model_sha256: str
    threshold: float
    pinned_scale: float | None
    version: str


class VideoRecord(BaseModel):
    duration_s: float
    key_frames: int
    marked_time_s: float
    warning: str | None


class CountRecord(BaseModel):
    """The JSON file under boxes/ for one photograph, or for a video and its marked key frame."""

    path: str
    image: ImageSize
    detections: list[Detection]
    truncated: bool
    blind: Flaw | None
    scale: float
    position: GpsPosition | None
    origin: CountInputs
    video: VideoRecord | None = None

    def found(self) -> Detections:
        """Returns the boxes and scores, without their classes."""
        rows = [[*each["box"].values(), each["score"]] for each in self.detections]
        table = np.array(rows, np.float32).reshape(-1, 5)
        return Detections(table[:, :4], table[:, 4], np.zeros(len(table), np.intp))

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


@dataclass(frozen=True)
class PhotoFiles:
    """The files of one photograph or video in a count folder."""

    folder: Path
    name: Path  # the photograph's path below the folder that holds them all

    @property
    def boxes(self) -> Path:
        return self.folder / "boxes" / f"{self.name}.json"

    @property
    def marked(self) -> Path:
        return self.folder / "marked" / f"{self.name}{MARKED_SUFFIX}"

    @property
    def preview(self) -> Path:
        return self.folder / "previews" / f"{self.name}{MARKED_SUFFIX}"

    @property
    def views(self) -> Path:
        return self.folder / "views" / f"{self.name}.npz"

    @property
    def paths(self) -> tuple[Path, ...]:
        """All of them, in the order of writing. The JSON is last, because its presence marks completion."""
        return self.marked, self.preview, self.views, self.boxes

    def exist(self) -> bool:
        """Returns whether the count is whole. Its views can be made again without detecting anything."""
        return all(path.is_file() for path in (self.marked, self.preview, self.boxes))

    def delete(self) -> None:
        """Deletes the JSON first, so that a count is never taken for whole when it is not."""
        for path in reversed(self.paths):
            path.unlink(missing_ok=True)

    def load_record(self) -> CountRecord | None:
        """Returns the saved record, or None if it is missing or is not one."""
        try:
            return CountRecord.model_validate_json(self.boxes.read_bytes())
        except (FileNotFoundError, IsADirectoryError, ValidationError):
            return None


def saved_counts(folder: Path) -> dict[PhotoFiles, CountInputs]:
    """Lists the counts in a folder, with what each was made from."""
    boxes = folder / "boxes"
    every = (PhotoFiles(folder, path.relative_to(boxes).with_suffix("")) for path in boxes.rglob("*.json"))
    return {files: record.origin for files in every if (record := files.load_record())}
