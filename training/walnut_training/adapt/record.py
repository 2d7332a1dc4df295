"""What a run remembers of its teacher's work, so that it can resume. A run on labels alone has no record."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from walnut_edge.common.files import write_whole
from walnut_edge.labels.text import read_json

RECORD_NAME = "adapt.json"


class TileEntry(BaseModel):
    name: str  # of its file in the run's labels folder
    picture: int | None  # its place among the unlabelled pictures, or None if it is from a video
    window: tuple[int, int, int, int]
    fruit_px: float


class Record(BaseModel):
    format_version: Literal[1] = 1
    pictures: str = ""  # the digest of what was to be labelled
    teacher: str = ""  # a shipped name, or the hash of a file
    tiles: list[TileEntry] | None = None  # once they are cut
    labelled: bool = False
    checks: str = ""  # the digest of the checks that the run's model is trained on

    def save(self, run: Path) -> None:
        write_whole(run / RECORD_NAME, self.model_dump_json(indent=1).encode())


def read_record(run: Path) -> Record | None:
    return read_json(run / RECORD_NAME, Record) if (run / RECORD_NAME).exists() else None
