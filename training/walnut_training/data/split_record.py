"""Remembers on which side each picture of a data set with no `val` of its own was put."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.results import printable
from walnut_edge.labels.text import read_json

RECORD_NAME = "walnut-split.json"

Side = Literal["train", "val"]


class _Entry(BaseModel, frozen=True):
    picture: str  # its path below the data set's folder
    sha256: str
    side: Side


class _File(BaseModel):
    format_version: Literal[1] = 1
    pictures: list[_Entry] = []


class SplitRecord:
    """The record of one folder. It is kept there, or in the user's state folder if that is read-only."""

    def __init__(self, root: Path, pictures: Sequence[Path]) -> None:
        own, spare = root / RECORD_NAME, _in_state_folder(root)
        self.path = own if os.access(root, os.W_OK) else spare
        saved = [read_json(path, _File) for path in (own, spare) if path.exists()]
        self._entries = dict.fromkeys(entry for file in saved for entry in file.pictures)
        self._pictures = [(printable(path.relative_to(root).as_posix()), sha256(path)) for path in pictures]

    def sides(self) -> dict[int, Side]:
        """Returns the recorded sides, by the pictures' indices.

        A picture is known by its content even if it was renamed, and by its name even if it was saved again.
        """
        by_content = {entry.sha256: entry.side for entry in self._entries}
        by_name = {entry.picture: entry.side for entry in self._entries}
        found = (by_content.get(digest) or by_name.get(name) for name, digest in self._pictures)
        return {index: side for index, side in enumerate(found) if side}

    def save(self, sides: Sequence[Side]) -> None:
        """Adds each picture's side. Pictures that have gone stay in the record, as they may come back."""
        entries = self._entries | {
            _Entry(picture=name, sha256=digest, side=side): None
            for (name, digest), side in zip(self._pictures, sides, strict=True)
        }
        # Under torchrun every process comes to the same split, and one on each host writes it.
        if entries != self._entries and os.environ.get("LOCAL_RANK", "0") == "0":
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path, _File(pictures=list(entries)).model_dump_json(indent=1).encode())


def _in_state_folder(root: Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    return state / "walnut-edge" / "splits" / f"{name}.json"
