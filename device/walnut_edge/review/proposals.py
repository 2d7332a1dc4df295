"""Lets a model propose boxes, on a background thread, for the pictures that no model has scanned."""

import threading
import time
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Final

import numpy as np

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.overlap import areas, shared_areas
from walnut_edge.detect.results import printable
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError, complain
from walnut_edge.images import read_image
from walnut_edge.labels.boxes import Corners
from walnut_edge.labels.draft import WHOLE_PICTURE, Draft, centres_in, proposed_boxes
from walnut_edge.review.picture import ReviewedPicture
from walnut_edge.review.session import CANDIDATE_SHARE, ReviewSession
from walnut_edge.review.tiles import to_region

# Scanning rests while this many of its tiles wait. That is plenty to choose from, and it bounds the memory.
LOOK_AHEAD_TILES: Final = 2000
# If there is nothing to show yet, a large photograph's middle is scanned first, with a rim for context.
QUICK_SIDE_PX, QUICK_RIM_PX = 1024, 128
LARGE_PIXELS: Final = 4e6
# The first tile is held back this long, so that it is the most doubtful of several pictures.
HEAD_START_S: Final = 1.5
LABELLED_SHARE: Final = 0.5  # A box and a label are one fruit if they share this much of the smaller's area.


class Proposer:
    def __init__(self, session: ReviewSession, detector: Detector, workers: int = 1) -> None:
        self._session, self._info = session, detector.info
        self._stopping = threading.Event()
        least_score = CANDIDATE_SHARE * detector.info.threshold
        self._scanner = Scanner(detector, least_score, workers=workers, cancelled=self._stopping)
        self._unscanned = [picture for picture in session.shuffled_pictures() if self._needs_scan(picture)]
        self._began_s = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="proposer")
        self.unreadable: list[str] = []  # the causes

    @property
    def unscanned_pictures(self) -> int:
        return len(self._unscanned)

    @property
    def has_head_start(self) -> bool:
        return bool(self._unscanned) and time.monotonic() - self._began_s < HEAD_START_S

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def pass_over(self, error: Exception) -> None:
        """Reports a picture that cannot be used, in the terminal and on the page."""
        if (cause := printable(str(error))) not in self.unreadable:
            self.unreadable.append(cause)
            complain(cause)

    def _needs_scan(self, picture: ReviewedPicture) -> bool:
        """Another model's draft is left as it is, since the scores of two models cannot be mixed."""
        draft = picture.draft
        if draft is None or not draft.scanned:
            return True
        return draft.model == self._info.name and WHOLE_PICTURE not in draft.scanned

    def _run(self) -> None:
        most_waiting = self._session.tile_counts()[1] + LOOK_AHEAD_TILES
        while self._unscanned and not self._stopping.is_set():
            if self._session.tile_counts()[1] >= most_waiting:
                self._stopping.wait(0.5)
                continue
            try:
                self._scan(self._unscanned[0])
            except CancelledError:
                return
            except (OSError, WalnutError) as error:
                self.pass_over(error)
            del self._unscanned[0]

    def _scan(self, picture: ReviewedPicture) -> None:
        bgr = read_image(picture.path)
        height, width = bgr.shape[:2]

        def propose(found: Detections, region: Corners) -> None:
            add = partial(self._with_proposals, found=found, size_px=(width, height), region=region)
            self._session.change(picture, add, must_save=False)

        is_large = width * height > LARGE_PIXELS and min(width, height) >= QUICK_SIDE_PX + 2 * QUICK_RIM_PX
        if is_large and not self._session.tile_counts()[1]:
            x, y = (width - QUICK_SIDE_PX) // 2, (height - QUICK_SIDE_PX) // 2
            left, top, side = x - QUICK_RIM_PX, y - QUICK_RIM_PX, QUICK_SIDE_PX + 2 * QUICK_RIM_PX
            found = self._scanner.scan(bgr[top : top + side, left : left + side]).found
            found = replace(found, boxes=found.boxes + np.array((left, top) * 2, np.float32))
            propose(found, to_region((x, y, x + QUICK_SIDE_PX, y + QUICK_SIDE_PX), (width, height)))
        propose(self._scanner.scan(bgr).found, WHOLE_PICTURE)

    def _with_proposals(
        self, draft: Draft, found: Detections, size_px: tuple[int, int], region: Corners
    ) -> Draft:
        """Adds the boxes in a newly scanned region, except on fruit that already has one."""
        corners = (found.boxes / np.tile(size_px, 2)).astype(np.float32)
        is_new = centres_in(corners, [region]) & ~centres_in(corners, draft.scanned + draft.checked)
        for known in draft.corners().astype(np.float32):
            is_new &= shared_areas(corners, known) <= LABELLED_SHARE * np.minimum(
                areas(corners), areas(known)
            )
        # The folder's own classes come first, because a new one would change what `adapt` trains.
        classes = self._session.classes
        names = [name if name in classes else classes[0] for name in self._info.classes]
        return replace(
            draft,
            boxes=draft.boxes + proposed_boxes(found.select(is_new), size_px, names),
            model=self._info.name,
            threshold=self._info.threshold,
            scanned=(region,),
        )
