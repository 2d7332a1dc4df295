"""One picture under review, and its draft, which is saved at each change."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from walnut_edge.images import read_header
from walnut_edge.labels.boxes import LabelBox
from walnut_edge.labels.draft import Draft, DraftBox, boxes_digest
from walnut_edge.labels.draft_file import drafts_locked, find_draft, read_draft, write_draft

Stamp = tuple[int, int, int]


def stamp_of(path: Path | None) -> Stamp | None:
    """Returns something that changes whenever the file is written."""
    if path is None or not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class ReviewedPicture:
    """The file is the truth: it is read again whenever another process has written it."""

    def __init__(
        self, path: Path, draft: Draft | None, labels: list[LabelBox] | None, prelabel_file: Path | None
    ) -> None:
        """`labels` are a person's. `prelabel_file` holds only a model's, so the draft may replace it."""
        self.path = path
        self.id = hashlib.sha256(os.fsencode(path.absolute())).hexdigest()[:16]
        self.draft = draft
        self._labels = labels
        self._prelabel_file, self._prelabel_stamp = prelabel_file, stamp_of(prelabel_file)
        # A draft that was given has just been read from its file, if it has one.
        self._stamp = stamp_of(find_draft(path)) if draft else None
        self._is_saved = self._stamp is not None
        self.refresh()

    def start_draft(self) -> Draft:
        """Returns the draft, or else one that holds any labels and that no model has scanned yet."""
        if self.draft:
            return self.draft
        blank = Draft(read_header(self.path)[:2], scanned=())
        if self._labels is None:
            return blank
        boxes = tuple(DraftBox(box.corners, name=box.name, tags=box.tags) for box in self._labels)
        return replace(blank, boxes=boxes, replaces=boxes_digest(self._labels), began_checked=True)

    def refresh(self) -> None:
        if (stamp := stamp_of(find_draft(self.path))) != self._stamp:
            saved = read_draft(self.path)
            # A person's labels outrank a model's draft.
            self._is_saved = bool(saved and (saved.is_touched or self._labels is None))
            self.draft = saved if self._is_saved else self.draft
            self._stamp = stamp

    @property
    def is_only_in_memory(self) -> bool:
        """Whether no file says what boxes the picture has, so that a restart would forget them."""
        return self._labels is None and not (self._is_saved or self._prelabel_file)

    def change(self, function: Callable[[Draft], Draft], *, must_save: bool) -> None:
        """Changes the draft. It is saved if it must be, or if it has a file already."""
        with drafts_locked(self.path.parent):
            self.path.stat()  # The collector may have deleted the frame.
            self.refresh()
            draft = function(self.start_draft())
            if (self._is_saved and draft != self.draft) or (must_save and not self._is_saved):
                is_unchanged = stamp_of(self._prelabel_file) == self._prelabel_stamp
                file = write_draft(self.path, draft, over=self._prelabel_file if is_unchanged else None)
                self._stamp, self._is_saved = stamp_of(file), True
            self.draft = draft
