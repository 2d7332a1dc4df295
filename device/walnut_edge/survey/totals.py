"""Totals of distinct nuts: for all, each folder, each video and each area."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import lil_array
from scipy.sparse.csgraph import connected_components

from walnut_edge.survey.area_nuts import PlacedArea
from walnut_edge.survey.census import Census, Nut, Total, VideoCount
from walnut_edge.survey.counter import PhotoCount, PhotoFailure, is_video
from walnut_edge.survey.gps import GpsPosition
from walnut_edge.survey.yield_fit import Estimate

ALL: Final = "all"
OUTSIDE: Final = "outside the areas"
_WELL_COVERED_PERCENT, _POORLY_COVERED_PERCENT = 95, 75

Kind = Literal["all", "folder", "video", "photograph", "area", "outside"]
# What the user knows to show different nuts, though the pictures cannot prove it.
Distinct = Literal["folders", "files"] | None


@dataclass(frozen=True)
class Counts:
    """All that was counted."""

    rows: Sequence[PhotoCount | PhotoFailure]
    census: Census

    @cached_property
    def photographs(self) -> list[PhotoCount]:
        return [row for row in self.rows if isinstance(row, PhotoCount)]

    @cached_property
    def failures(self) -> list[PhotoFailure]:
        return [row for row in self.rows if isinstance(row, PhotoFailure)]

    @cached_property
    def files(self) -> list[PhotoCount | VideoCount]:
        """The photographs and videos that were counted."""
        return [*self.photographs, *self.census.videos]

    @cached_property
    def blind(self) -> set[str]:
        return {row.path for row in self.photographs if row.blind}

    @cached_property
    def nuts(self) -> list[Nut]:
        return self.census.nuts

    @cached_property
    def outlines(self) -> list[tuple[GpsPosition, ...]]:
        """The ground that each photograph shows. A blind one shows none."""
        return [outline for path, outline in self.census.outlines.items() if path not in self.blind]

    @cached_property
    def origin(self) -> GpsPosition | None:
        """A position among the pictures, from which to measure in metres. A stray fix is not chosen."""
        positions = [file.position for file in self.files if file.position]
        positions.sort(key=lambda at: (at.latitude_deg, at.longitude_deg))
        return positions[len(positions) // 2] if positions else None


@dataclass(frozen=True)
class TotalRow:
    """A row of totals.csv."""

    group: str
    kind: Kind
    total: Total | None  # None if no picture is known to show it
    nut_indices: NDArray[np.intp] = field(compare=False, repr=False)  # into `Counts.nuts`
    notes: tuple[str, ...] = ()
    covered_percent: int | None = None
    place: PlacedArea | None = field(default=None, compare=False, repr=False)
    hand_count: int | None = None
    yield_nuts: Estimate | None = None
    yield_kg: Estimate | None = None
    earlier_count: int | None = None
    change: int | None = None

    @property
    def count(self) -> int | None:
        return self.total.at_least if self.total else None

    @property
    def is_bounded(self) -> bool:
        """Whether the count is only a lower bound, because some pictures may or may not share nuts."""
        return self.total is not None and self.total.at_least < self.total.at_most

    @property
    def is_partly_covered(self) -> bool:
        return self.covered_percent is not None and self.covered_percent < _WELL_COVERED_PERCENT

    @property
    def is_poorly_covered(self) -> bool:
        """Whether too much was missed for the count to stand for the area."""
        return self.covered_percent is not None and self.covered_percent < _POORLY_COVERED_PERCENT

    @property
    def change_percent(self) -> float | None:
        return (
            100 * self.change / self.earlier_count if self.change is not None and self.earlier_count else None
        )

    def with_note(self, note: str) -> "TotalRow":
        return replace(self, notes=(*self.notes, note))


def group_name(path: str | PurePath) -> str:
    """Names a folder's or a file's row. A folder called "all" must not pass for the total."""
    return f"./{path}" if str(path) in (ALL, OUTSIDE) else str(path)


def folders_of(paths: Collection[str]) -> dict[str, list[str]]:
    """Maps each folder's name to the paths below it. Those above the one that holds them all are left out."""
    below = defaultdict(list)
    for path in paths:
        for folder in PurePath(path).parents:
            below[folder].append(path)
    parents = {PurePath(path).parent for path in paths}
    return {
        group_name(folder): below[folder]
        for folder in sorted(below)
        if folder in parents or (len(below[folder]) < len(paths) and folder.name)
    }


class Totaller:
    """Makes the row of any set of files, or of any area."""

    def __init__(self, counts: Counts, distinct: Distinct = None) -> None:
        self._counts = counts
        self._groups = counts.census.groups
        self._group_of_nut = np.repeat(np.arange(len(self._groups)), [len(g.nuts) for g in self._groups])
        self._place_of_group = _places([group.paths for group in self._groups], distinct)
        self._failed = {row.path for row in counts.failures}
        self._truncated = {row.path for row in counts.photographs if row.truncated}
        self._warned = {video.path for video in counts.census.videos if video.warning}
        self._unrelated = {each.path: each.reason for each in counts.census.unrelated}
        self._own_counts = {row.path: row.count for row in counts.photographs if not row.blind}
        self._nuts_in = defaultdict(list)
        for index, nut in enumerate(counts.nuts):
            for seen in nut.sightings:
                self._nuts_in[seen.path].append(index)

    def rows(self, areas: Sequence[PlacedArea] = ()) -> list[TotalRow]:
        """Returns the row for all, and then those of the folders, the videos and the areas."""
        paths = [file.path for file in (*self._counts.files, *self._counts.failures)]
        rows = [self._files_row(ALL, "all", paths)]
        rows += [self._files_row(name, "folder", below) for name, below in folders_of(paths).items()]
        rows += [self._files_row(video.path, "video", [video.path]) for video in self._counts.census.videos]
        rows += map(self._area_row, areas)
        if areas:
            outside = np.array([nut.position is not None for nut in self._counts.nuts], bool)
            for area in areas:
                outside[area.nut_indices] = False
            if len(indices := np.flatnonzero(outside)):
                rows.append(self._row(OUTSIDE, "outside", indices))
        return rows

    def photograph_rows(self, wanted: Collection[str]) -> list[TotalRow]:
        """Returns rows for the photographs that could not be related, and for those that are `wanted`."""
        paths = [row.path for row in self._counts.rows if row.path in self._unrelated or row.path in wanted]
        return [self._files_row(path, "photograph", [path]) for path in paths]

    def _files_row(self, group: str, kind: Kind, paths: Collection[str]) -> TotalRow:
        indices = np.unique(np.array([at for path in paths for at in self._nuts_in[path]], np.intp))
        row = self._row(group, kind, indices)
        if not len(indices) and all(path in self._failed or path in self._counts.blind for path in paths):
            row = replace(row, total=None)
        for flawed, words in (
            (self._failed, "not counted"),
            (self._counts.blind, "too poor to trust"),
            (self._truncated, "with too many boxes to keep"),
            (self._warned, "with a warning"),
        ):
            if number := len(flawed.intersection(paths)):
                row = row.with_note(f"{number} of {plural(len(paths), 'file')} {words}")
        fullest = max((self._own_counts.get(path, 0) for path in paths), default=0)
        if row.total and row.total.at_most < fullest:
            row = row.with_note(f"one photograph has {fullest:,} boxes, but others do not confirm them all")
        return row.with_note(f"not related: {self._unrelated[group]}") if group in self._unrelated else row

    def _area_row(self, place: PlacedArea) -> TotalRow:
        row = replace(self._row(place.area.name, "area", place.nut_indices), place=place)
        percent = round(100 * place.covered_share)
        if percent or not len(place.nut_indices):
            row = replace(row, covered_percent=percent)
        # Seeing no nut in a part of an area says nothing of the rest.
        if not len(place.nut_indices) and row.is_partly_covered:
            row = replace(row, total=None)
        if not percent:
            row = row.with_note("how much the pictures cover is not known" if row.total else "not covered")
        elif row.is_partly_covered:
            row = row.with_note(f"only {percent}% covered")
        radii_m = [self._counts.nuts[at].uncertainty_m or 0 for at in place.nut_indices]
        if radii_m and (radius_m := float(np.median(radii_m))) > place.width_m:
            row = row.with_note(f"its nuts may be up to {radius_m:.0f} m away")
        return row

    def _row(self, group: str, kind: Kind, nut_indices: NDArray[np.intp]) -> TotalRow:
        """Adds the places that are known to be distinct, and bounds the groups within each."""
        by_place = defaultdict(list)
        for index, count in zip(*np.unique(self._group_of_nut[nut_indices], return_counts=True), strict=True):
            by_place[self._place_of_group[index]].append((self._groups[index], int(count)))
        at_least = sum(
            Census(tuple(group for group, _ in pairs)).total_of([count for _, count in pairs]).at_least
            for pairs in by_place.values()
        )
        notes = ("unrelated pictures are not added",) if at_least < len(nut_indices) else ()
        return TotalRow(group, kind, Total(at_least, len(nut_indices)), nut_indices, notes)


def _places(groups: Sequence[Iterable[str]], distinct: Distinct) -> list[int]:
    """Numbers each group's place. Groups in different places share no nuts, by the user's word."""
    if distinct is None or not groups:
        return [0] * len(groups)
    # A group that spans two folders joins them into one place.
    first_group: dict[object, int] = {}
    links = lil_array((len(groups), len(groups)), dtype=bool)
    for index, paths in enumerate(groups):
        for path in map(Path, paths):
            place = path if distinct == "files" or is_video(path) else path.parent
            links[index, first_group.setdefault(place, index)] = True
    return list(connected_components(links, directed=False)[1])


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
