"""What every reader gives, and the checks that every box goes through."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from walnut_edge.errors import WalnutError
from walnut_edge.images import read_header

log = logging.getLogger(__name__)

# Labelling tools round, and let a box overhang the edge a little. Wrong units overshoot by far more.
OVERHANG = 0.05

Corners = tuple[float, float, float, float]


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
    _notes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def begin(self, picture: Path, source: Path) -> None:
        if (first := self.sources.get(picture)) is not None:
            raise WalnutError(f"{picture} is labelled twice, in {first} and in {source}: remove one")
        self.boxes[picture], self.sources[picture] = [], source

    def frame(
        self, picture: Path, width_px: float, height_px: float, place: str, upright: bool = False
    ) -> "PixelFrame":
        frame = PixelFrame(picture, width_px, height_px, place, upright)
        if frame.turned:
            self.note(place, "labelled without the picture's EXIF rotation, so its boxes were turned")
        return frame

    def add(self, picture: Path, box: LabelBox, place: str) -> None:
        x1, y1, x2, y2 = (min(max(value, 0), 1) for value in box.corners)
        if x2 <= x1 or y2 <= y1:
            self.note(place, "left out a box with no area")
            return
        if max(abs(a - b) for a, b in zip((x1, y1, x2, y2), box.corners, strict=True)) > 1e-4:
            self.note(place, "clipped a box to the image")
        self.boxes[picture].append(box._replace(corners=(x1, y1, x2, y2)))

    def note(self, place: object, what: str) -> None:
        self._notes[what].append(str(place))

    def warn(self) -> None:
        """One line for each kind of note, however many there were."""
        for what, (first, *others) in self._notes.items():
            log.warning("%s: %s%s", first, what, f" (and {len(others)} more like it)" if others else "")


class PixelFrame:
    """Converts pixel boxes to fractions of the upright picture, given the size that a label file states."""

    def __init__(
        self, picture: Path, width_px: float, height_px: float, place: str, upright: bool = False
    ) -> None:
        """With `upright`, boxes are on the upright picture even if the size given is the stored one."""
        width, height, orientation = read_header(picture)
        # Some tools write zeros. A picture that was resized since keeps its boxes.
        self._size = (width_px, height_px) if width_px > 0 and height_px > 0 else (width, height)
        shape, self._orientation = self._size[0] / self._size[1], 1
        if abs(shape * height / width - 1) > 0.02:
            if orientation < 5 or abs(shape * width / height - 1) > 0.02:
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


def tag(name: str, value: object) -> tuple[str, ...]:
    """A flag that is set gives its name, and any other value `name=value`."""
    text = "" if value is None else str(value).strip()
    if text.lower() in ("", "0", "0.0", "false", "no"):
        return ()
    return (name,) if text.lower() in ("1", "true", "yes") else (f"{name}={text}",)


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise WalnutError(f"{path}: not UTF-8 text") from None
