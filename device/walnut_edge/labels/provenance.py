"""Remembers which labels a model wrote, so that they are not taken for a person's.

`walnut detect --labels` keeps two records beside the label files, with a line of JSON for each picture.
The label files cannot hold this themselves: YOLO has no room for it, and labelling tools drop it.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, PositiveInt, ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox
from walnut_edge.labels.draft import Draft, DraftBox, boxes_digest
from walnut_edge.labels.text import read_lines

REQUESTED: Final = "prelabels-requested.jsonl"  # every picture that was to be labelled
UNCHECKED: Final = "prelabels-unchecked.jsonl"  # the model's boxes, until a person deletes the line
_ROUNDING_PX: Final = 0.6  # VOC keeps whole pixels.


class Prelabel(BaseModel):
    """A line of either record."""

    picture: str  # its name, with any folders that the label file gives
    model: str = ""
    size_px: tuple[PositiveInt, PositiveInt] = (1, 1)  # width and height
    boxes_px: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]] = []
    scores: list[FiniteFloat] = []  # of those boxes; 0.4.0 kept none
    threshold: FiniteFloat = 0.0

    def is_unchanged(self, boxes: list[LabelBox]) -> bool:
        """Returns whether these are still the model's boxes, in any order and to within rounding."""
        labelled = np.reshape([box.corners for box in boxes], (-1, 4)) * np.tile(self.size_px, 2)
        written = np.reshape(self.boxes_px, (-1, 4))
        if self._is_in_order(boxes):
            return True
        # Rounding can leave a sliver with no area, which the readers drop.
        surviving = written[(written[:, 2:] - written[:, :2]).min(axis=1) > 2 * _ROUNDING_PX]
        return all(_is_among(box, written) for box in labelled) and all(
            _is_among(box, labelled) for box in surviving
        )

    def as_draft(self, boxes: list[LabelBox]) -> Draft:
        """Returns the unchanged labels as the model's proposals, each with the score of its recorded box."""
        written = np.reshape(self.boxes_px, (-1, 4)) / np.tile(self.size_px, 2)
        rows: Iterable[int] = range(len(boxes))
        if not self._is_in_order(boxes):
            rows = (int(abs(written - box.corners).max(axis=1).argmin()) for box in boxes)
        scores = (self.scores[row] if row < len(self.scores) else 1.0 for row in rows)
        proposed = tuple(
            DraftBox(box.corners, score, "proposed", box.name, box.tags)
            for box, score in zip(boxes, scores, strict=True)
        )
        return Draft(self.size_px, proposed, self.model, self.threshold, replaces=boxes_digest(boxes))

    def _is_in_order(self, boxes: list[LabelBox]) -> bool:
        """Returns whether the boxes are the model's one for one, which spares a search for each."""
        if len(boxes) != len(self.boxes_px):
            return False
        labelled = np.reshape([box.corners for box in boxes], (-1, 4)) * np.tile(self.size_px, 2)
        return bool((abs(labelled - np.reshape(self.boxes_px, (-1, 4))) <= _ROUNDING_PX).all())


def append_records(path: Path, records: Iterable[Prelabel]) -> None:
    """Adds lines to a record. `json` escapes file names that are not UTF-8, which pydantic refuses."""
    lines = "".join(f"{json.dumps(record.model_dump(exclude_unset=True))}\n" for record in records)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        has_open_line = file.read(1) not in (b"", b"\n")  # An editor may have dropped the last newline.
        file.write(b"\n" * has_open_line + lines.encode())


def read_records(path: Path) -> list[Prelabel]:
    records = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            records += [Prelabel.model_validate(json.loads(line))] if line.strip() else []
        except (json.JSONDecodeError, ValidationError) as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else error.msg
            raise WalnutError(f"{path}:{number}: this line is damaged ({cause})") from None
    return records


def _is_among(box: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    return bool((abs(others - box).max(axis=1) <= _ROUNDING_PX).any())
