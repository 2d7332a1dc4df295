"""The result of a count: the distinct nuts, and which photographs and videos are known to show them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from walnut_edge.survey.gps import GpsPosition, to_metres


@dataclass(frozen=True, slots=True)
class Sighting:
    """One detection of a nut."""

    path: str  # of the photograph or video, as in `PhotoCount.path`
    x_px: float  # the box's centre
    y_px: float
    score: float
    time_s: float | None = None  # in a video


@dataclass(frozen=True, slots=True)
class GroundCircle:
    """A circle on the ground."""

    centre: GpsPosition
    radius_m: float


@dataclass(frozen=True, slots=True)
class Nut:
    """One distinct nut."""

    sightings: tuple[Sighting, ...]
    position: GpsPosition | None = None  # of the ground below it
    uncertainty_m: float | None = None  # the radius about `position` that holds it 95 times in 100


@dataclass(frozen=True)
class Group:
    """Photographs or videos that are related to each other. Each nut in them is listed once."""

    paths: tuple[str, ...]
    nuts: tuple[Nut, ...]
    # Circles that hold all that the group can show. Without them it could be anywhere.
    footprints: tuple[GroundCircle, ...] = ()


@dataclass(frozen=True)
class Unrelated:
    """A photograph or video that may share nuts with others, to which it could not be related."""

    path: str
    reason: str


@dataclass(frozen=True)
class VideoCount:
    """The summary of one video."""

    path: str
    count: int  # distinct nuts in the nearest row
    left_out: int  # distinct nuts in the rows behind
    duration_s: float
    key_frames: int
    position: GpsPosition | None
    warning: str | None  # why the count may be wrong, such as a damaged file or a break in the walk
    reused: bool
    marked: Path  # the key frame with most nuts
    preview: Path


@dataclass(frozen=True)
class Total:
    """Bounds on a number of distinct nuts. They are equal if every relation that matters is known."""

    at_least: int  # adds only groups that are known to be apart
    at_most: int  # adds all the groups


@dataclass(frozen=True)
class Census:
    """Every counted photograph is in one group, perhaps alone. A video with breaks is in several."""

    groups: tuple[Group, ...] = ()
    unrelated: tuple[Unrelated, ...] = ()
    videos: tuple[VideoCount, ...] = ()
    # Where each related photograph's camera was, by its content and all the group's GPS fixes together.
    cameras: dict[str, GpsPosition] = field(default_factory=dict)
    # The four corners of what each photograph shows at the height of the nuts, if it looks down.
    outlines: dict[str, tuple[GpsPosition, ...]] = field(default_factory=dict)

    @property
    def nuts(self) -> list[Nut]:
        return [nut for group in self.groups for nut in group.nuts]

    def total(self, keep: Callable[[Nut], bool] = lambda _: True) -> Total:
        """Bounds the number of distinct nuts for which `keep` is true."""
        return self.total_of([sum(map(keep, group.nuts)) for group in self.groups])

    def total_in(self, paths: Collection[str]) -> Total:
        """Bounds the number of distinct nuts that these photographs and videos show."""
        wanted = set(paths)
        return self.total_of(
            [
                sum(any(seen.path in wanted for seen in nut.sightings) for nut in group.nuts)
                if not wanted.isdisjoint(group.paths)
                else 0
                for group in self.groups
            ]
        )

    def total_of(self, counts: Sequence[int]) -> Total:
        """Bounds the sum of a count for each group, by taking the largest groups that are apart."""
        clashes, taken = self._clashes, set[int]()
        for index in sorted(range(len(counts)), key=lambda index: -counts[index]):
            if counts[index] and self.groups[index].footprints and taken.isdisjoint(clashes[index]):
                taken.add(index)
        return Total(max(sum(counts[index] for index in taken), max(counts, default=0)), sum(counts))

    @cached_property
    def _clashes(self) -> list[set[int]]:
        return _clashes(self.groups)


def apart_from_the_rest(groups: Sequence[Group]) -> list[bool]:
    """Returns which groups are known to share nothing with any other."""
    if not all(group.footprints for group in groups):
        return [len(groups) == 1] * len(groups)
    return [not others for others in _clashes(groups)]


def _clashes(groups: Sequence[Group]) -> list[set[int]]:
    """Returns for each group the others that have a footprint that meets one of its own."""
    clashes: list[set[int]] = [set() for _ in groups]
    circles = [circle for group in groups for circle in group.footprints]
    if len(groups) > 1 and circles:
        owners = np.repeat(np.arange(len(groups)), [len(group.footprints) for group in groups])
        centres = to_metres([circle.centre for circle in circles], circles[0].centre) @ (1, 1j)
        radii_m = np.array([circle.radius_m for circle in circles])
        for owner, centre, radius_m in zip(owners.tolist(), centres, radii_m, strict=True):
            clashes[owner].update(
                owners[(np.abs(centres - centre) <= radii_m + radius_m) & (owners != owner)].tolist()
            )
    return clashes
