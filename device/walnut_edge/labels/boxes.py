"""The labels that every reader returns, and the checks that every box goes through."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from walnut_edge.errors import WalnutError
from walnut_edge.images import read_header
from walnut_edge.labels.names import to_nfc

log = logging.getLogger(__name__)

# Labelling tools round, and let a box overhang the edge a little. Wrong units overshoot by far more.
OVERHANG = 0.05
_SHAPE_TOLERANCE = 0.02  # Resizing rounds a picture's sides, which changes its aspect ratio a little.

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2


class LabelBox(NamedTuple):
    name: str  # its class
    corners: Corners  # as fractions of the upright picture
    tags: tuple[str, ...] = ()


@dataclass
class Labels:
    """The labels of a data set. A picture that is in `boxes` has been labelled, even if its list is empty."""

    names: list[str] = field(default_factory=list)  # the classes in their order, if the files give one
    keep_unused: bool = False  # Most tools list classes that nobody used. data.yaml lists those wanted.
    boxes: dict[Path, list[LabelBox]] = field(default_factory=dict)
    sources: dict[Path, Path] = field(default_factory=dict)  # each picture's label file
    picture_tags: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    verified: set[Path] = field(default_factory=set)  # pictures that a person marked as checked in the tool
    _notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def begin(self, picture: Path, source: Path) -> None:
        """Records that `source` labels the picture, which no other file may do."""
        if (first := self.sources.get(picture)) is not None:
            raise WalnutError(f"{picture} is labelled twice, in {first} and in {source}: remove one")
        self.boxes[picture], self.sources[picture] = [], source

    def frame(
        self, picture: Path, width_px: float, height_px: float, place: str, upright: bool = False
    ) -> "PixelFrame":
        """Returns the picture's `PixelFrame`, and notes it if the boxes have to be turned."""
        frame = PixelFrame(picture, width_px, height_px, place, upright)
        if frame.turned:
            self.note(place, "labelled without the picture's EXIF rotation, so its boxes were turned")
        return frame

    def add(self, picture: Path, box: LabelBox, place: str) -> None:
        """Adds a box, clipped to the picture. `place` is its file and line, for warnings."""
        x1, y1, x2, y2 = (min(max(value, 0), 1) for value in box.corners)
        if x2 <= x1 or y2 <= y1:
            self.note(place, "left out a box with no area")
            return
        if max(abs(a - b) for a, b in zip((x1, y1, x2, y2), box.corners, strict=True)) > 1e-4:
            self.note(place, "clipped a box to the image")
        self.boxes[picture].append(LabelBox(to_nfc(box.name), (x1, y1, x2, y2), box.tags))

    def note(self, place: object, what: str) -> None:
        """Keeps a warning for `warn`."""
        self._notes[what].append(str(place))

    def warn(self) -> None:
        """Logs one line for each kind of note, however many there were."""
        for what, (first, *others) in self._notes.items():
            log.warning("%s: %s%s", first, what, f" (and {len(others)} more like it)" if others else "")


class PixelFrame:
    """Converts pixel boxes to fractions of the upright picture, given the size that a label file states."""

    def __init__(
        self, picture: Path, width_px: float, height_px: float, place: str, upright: bool = False
    ) -> None:
        """With `upright`, boxes are on the upright picture even if the size given is the stored one."""
        width, height, orientation = read_header(picture)
        # The stated size comes first, so that a picture resized since keeps its boxes. Some tools state 0.
        self._size = (width_px, height_px) if width_px > 0 and height_px > 0 else (width, height)
        shape, self._orientation = self._size[0] / self._size[1], 1
        if abs(shape * height / width - 1) > _SHAPE_TOLERANCE:
            # Only a quarter turn, which is EXIF orientations 5 to 8, explains another aspect ratio.
            if orientation < 5 or abs(shape * width / height - 1) > _SHAPE_TOLERANCE:
                raise WalnutError(
                    f"{place}: labelled as {width_px:g}x{height_px:g}, but {picture} is {width}x{height}"
                )
            if upright:
                self._size = self._size[::-1]
            else:
                self._orientation = orientation

    @property
    def turned(self) -> bool:
        """Whether the tool ignored the EXIF rotation, so that the boxes must be turned."""
        return self._orientation != 1

    def fractions(self, corners: Corners, place: str) -> Corners:
        """Converts one box, or raises an error if its units are wrong."""
        (width, height), (x1, y1, x2, y2) = self._size, corners
        if 0 < max(corners) <= 1 and x1 != x2 and y1 != y2:
            raise WalnutError(f"{place}: coordinates must be pixels, not fractions of the image")
        xs, ys = (x1 / width, x2 / width), (y1 / height, y2 / height)
        if not all(-OVERHANG <= (a + b) / 2 <= 1 + OVERHANG for a, b in (xs, ys)):
            raise WalnutError(f"{place}: the box is outside the {width:g}x{height:g} picture")
        if self._orientation >= 5:
            xs, ys = ys, xs
        if self._orientation in (6, 7):
            xs = (1 - xs[0], 1 - xs[1])
        if self._orientation in (7, 8):
            ys = (1 - ys[0], 1 - ys[1])
        return min(xs), min(ys), max(xs), max(ys)


def bounding_box(points: Iterable[tuple[float, float]]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def tags_from(attributes: Mapping[str, object]) -> tuple[str, ...]:
    """Turns attributes into tags: `name` for a flag that is set, and `name=value` for any other value."""
    texts = {name: "" if value is None else str(value).strip() for name, value in attributes.items()}
    return tuple(
        name if text.lower() in ("1", "1.0", "true", "yes") else f"{name}={text}"
        for name, text in texts.items()
        if text.lower() not in ("", "0", "0.0", "false", "no")
    )


def rotated(corners: Corners, degrees: float) -> Corners:
    """Returns the upright box round a box that is turned about its centre, as CVAT stores one."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, half_width, half_height = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    across, down = half_width * cos + half_height * sin, half_width * sin + half_height * cos
    return x - across, y - down, x + across, y + down
