"""A folder under review: its pictures, which tile comes next, and the edits to each."""

import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import Draft, centres_in, covers
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder
from walnut_edge.review.edits import apply_edit
from walnut_edge.review.picture import ReviewedPicture
from walnut_edge.review.schemas import Edit, PageBox, TileBody
from walnut_edge.review.tiles import (
    Tile,
    Window,
    fruit_size_px,
    tile_windows,
    to_region,
    unchecked_tiles,
    with_margin,
)

CANDIDATE_SHARE: Final = 0.4  # Boxes from this share of the threshold are offered as possible fruit.
# A tile that was shown and not checked goes to the back for this long: it was skipped, or another tab has it.
SET_ASIDE_S: Final = 600.0
# Each tile checked in a picture lowers the rank of the rest, because other trees and light teach more.
SAME_PICTURE_PENALTY: Final = 0.1
UNKNOWN_FRUIT_SHARE: Final = 1 / 40  # of the longer side, while no picture has shown any fruit


@dataclass(frozen=True)
class TileId:
    picture: str
    window: Window

    def __str__(self) -> str:
        return "-".join(map(str, (self.picture, *self.window)))


@dataclass(frozen=True)
class _Ranking:
    """A picture's tiles, as worked out for one state of its draft."""

    draft: Draft
    fruit_px: float
    windows: list[Window]
    unchecked: list[Tile]


class NoSuchTileError(WalnutError):
    pass


class ReviewSession:
    """Any thread may call it."""

    def __init__(self, root: Path, label_format: str | None = None) -> None:
        self.root = root
        folder = DatasetFolder(root, "all", yolo=label_format in (None, "yolo"))
        found = read_folder(folder, label_format)
        labels = found.checked
        labels.warn()
        self._lock = threading.RLock()
        self._pictures: dict[str, ReviewedPicture] = {}
        for path in folder.pictures:
            draft = found.drafts.get(path)
            # Only a VOC file beside the picture can become its draft, and `write_draft` takes no other.
            prelabel_file = labels.sources.get(path) if draft and not draft.is_touched else None
            picture = ReviewedPicture(path, draft, labels.boxes.get(path), prelabel_file)
            self._pictures[picture.id] = picture
        names = Counter(box.name for boxes in labels.boxes.values() for box in boxes)
        names.update(box.name for draft in found.drafts.values() for box in draft.boxes)
        self.classes = tuple(name for name, _ in names.most_common()) or tuple(labels.names) or ("walnut",)
        self._rankings: dict[str, _Ranking] = {}
        self._fruit_sizes_px: list[float] = []
        self._shown_s: dict[TileId, float] = {}
        for picture in self._pictures.values():
            self._rank(picture)

    def shuffled_pictures(self) -> list[ReviewedPicture]:
        """Lists the pictures in a fixed random order, so that the first few are spread over the folder."""
        return random.Random(0).sample(list(self._pictures.values()), len(self._pictures))

    def tile_counts(self) -> tuple[int, int]:
        """Returns how many tiles are checked, and how many are waiting."""
        with self._lock:
            rankings = self._rankings.values()
            return sum(len(each.draft.checked) for each in rankings), sum(
                len(each.unchecked) for each in rankings
            )

    def next_tile(self) -> TileBody | None:
        """Hands out the most doubtful tile that is left."""
        with self._lock:
            while tile_id := self.upcoming():
                self._shown_s[tile_id] = time.monotonic()
                try:
                    if (picture := self._picture(tile_id)).is_only_in_memory:
                        # The page may send its edits to a later run, which must know what it showed.
                        self.change(picture, lambda draft: draft, must_save=True)
                    if not (tile := self.tile(tile_id)).is_checked:  # Another process may have checked it.
                        return tile
                except NoSuchTileError:
                    self.drop(tile_id.picture)
            return None

    def upcoming(self) -> TileId | None:
        """Returns the tile that `next_tile` would hand out now."""
        with self._lock:
            long_ago_s = time.monotonic() - SET_ASIDE_S

            def priority(tile_id: TileId, doubt: float) -> tuple[float, float]:
                checked = len(self._rankings[tile_id.picture].draft.checked)
                shown_s = max(self._shown_s.get(tile_id, long_ago_s), long_ago_s)
                return -shown_s, doubt / (1 + SAME_PICTURE_PENALTY * checked)

            doubts = {
                TileId(picture_id, tile.window): tile.doubt
                for picture_id, ranking in self._rankings.items()
                for tile in ranking.unchecked
            }
            return max(doubts, key=lambda tile_id: priority(tile_id, doubts[tile_id]), default=None)

    def tile(self, tile_id: TileId) -> TileBody:
        with self._lock:
            picture = self._picture(tile_id)
            self._rank(picture)
            draft = picture.start_draft()
            ranking, size_px = self._rankings.get(picture.id), draft.size_px
            fruit_px = ranking.fruit_px if ranking else self._fruit_px(draft)
            shown = with_margin(tile_id.window, fruit_px, size_px)
            in_view = centres_in(draft.corners(), [to_region(shown, size_px)]).nonzero()[0]
            return TileBody(
                id=str(tile_id),
                picture=printable(picture.path.relative_to(self.root)),
                size_px=size_px,
                window_px=tile_id.window,
                shown_px=shown,
                fruit_px=fruit_px,
                threshold=None if draft.began_checked else draft.threshold,
                shown_from=draft.threshold * (1 if draft.began_checked else CANDIDATE_SHARE),
                classes=self.classes,
                is_checked=covers(draft.checked, to_region(tile_id.window, size_px)),
                boxes=tuple(PageBox.from_draft(draft.boxes[row], size_px) for row in in_view),
            )

    def picture_path(self, tile_id: TileId) -> Path:
        return self._pictures[tile_id.picture].path

    def edit(self, tile_id: TileId, edit: Edit) -> Edit:
        """Makes an edit and saves it. Returns the edit that undoes it."""
        undo = Edit()

        def apply(draft: Draft) -> Draft:
            nonlocal undo
            draft, undo = apply_edit(draft, tile_id.window, edit)
            return draft

        with self._lock:
            self.change(self._picture(tile_id), apply, must_save=True)
        return undo

    def change(
        self, picture: ReviewedPicture, function: Callable[[Draft], Draft], *, must_save: bool
    ) -> None:
        with self._lock:
            picture.change(function, must_save=must_save)
            self._rank(picture)

    def drop(self, picture_id: str) -> None:
        """Stops offering a picture's tiles."""
        with self._lock:
            self._rankings.pop(picture_id, None)

    def _picture(self, tile_id: TileId) -> ReviewedPicture:
        """Returns the tile's picture, or raises an error if the picture has gone or has no such tile."""
        picture = self._pictures.get(tile_id.picture)
        if not (picture and picture.path.exists()):
            self.drop(tile_id.picture)
            raise NoSuchTileError("That picture is no longer in the folder.")
        picture.refresh()
        if picture.is_only_in_memory and not picture.draft:
            raise NoSuchTileError("That picture has not been scanned yet.")
        (x1, y1, x2, y2), (width, height) = tile_id.window, picture.start_draft().size_px
        if not (0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height):
            raise NoSuchTileError("That tile is not in its picture.")
        return picture

    def _rank(self, picture: ReviewedPicture) -> None:
        """Brings the picture's tiles up to date. They keep their places unless more of it was scanned."""
        old, draft = self._rankings.get(picture.id), picture.draft
        if draft is None or (old and old.draft is draft):
            return
        if old and old.draft.scanned == draft.scanned:
            fruit_px, windows = old.fruit_px, old.windows
        else:
            fruit_px = self._fruit_px(draft)
            windows = tile_windows(draft, fruit_px)
        self._rankings[picture.id] = _Ranking(draft, fruit_px, windows, unchecked_tiles(draft, windows))

    def _fruit_px(self, draft: Draft) -> float:
        """Returns the size of the picture's fruit, or else that in the latest pictures with any."""
        if fruit_px := fruit_size_px(draft):
            self._fruit_sizes_px.append(fruit_px)
            return fruit_px
        return statistics.median(self._fruit_sizes_px[-50:] or [UNKNOWN_FRUIT_SHARE * max(draft.size_px)])
