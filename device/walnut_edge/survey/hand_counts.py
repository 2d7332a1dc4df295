"""Reads the user's table of trees counted by hand, and matches its names to what was photographed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Final

from walnut_edge.common.spreadsheet import Column, TableRow, read_table, tidy
from walnut_edge.errors import WalnutError

MIN_TREES: Final = 2
NUT_MASS_RANGE_G: Final = (1, 200)
_COLUMNS: Final = (
    Column("tree", "text", ("group", "name", "tree id", "tree name", "tree no", "area", "folder", "video")),
    Column(
        "nuts", "whole number", ("count", "hand count", "nut count", "nuts counted"), unit="nuts", sparse=True
    ),
    Column("nut_mass_g", aliases=("mass g", "nut weight g", "grams per nut"), unit="g", required=False),
    Column("kg", aliases=("yield kg", "harvest kg", "mass kg", "weight kg"), unit="kg", required=False),
)


@dataclass(frozen=True)
class HandCount:
    """All the nuts on one tree, seen or hidden."""

    place: str  # FILE:LINE
    group: str  # the name of its row of totals, or the path of its photograph
    nuts: int
    nut_mass_g: float | None = None


def read_hand_counts(path: Path, groups: Collection[str], paths: Collection[str]) -> list[HandCount]:
    """Reads the table. Each tree must be one of `groups`, or one of `paths` or the end of one."""
    names, by_group = _NameIndex(groups, paths), dict[str, HandCount]()
    for row in read_table(path, _COLUMNS):
        if "nuts" not in row.numbers:  # A list of the whole orchard has counts for only a few trees.
            continue
        if (nuts := int(row.numbers["nuts"])) < 0:
            raise WalnutError(f"{row.place}: nuts cannot be negative")
        group = names.find(row.texts["tree"], row.place)
        if group in by_group:
            raise WalnutError(f"{row.place}: {group} is also at {by_group[group].place}: keep one count")
        by_group[group] = HandCount(row.place, group, nuts, _nut_mass_g(row, nuts))
    if len(by_group) < MIN_TREES:
        raise WalnutError(
            f"{path}: an interval needs the nuts of at least two trees, and better five or more"
        )
    return list(by_group.values())


def check_nut_mass(mass_g: float, place: str) -> float:
    low, high = NUT_MASS_RANGE_G
    if not low <= mass_g <= high:
        raise WalnutError(f"{place}: one nut would weigh {mass_g:.4g} g, which is not from {low} to {high} g")
    return mass_g


def _nut_mass_g(row: TableRow, nuts: int) -> float | None:
    if "kg" in row.numbers and nuts:
        return check_nut_mass(1000 * row.numbers["kg"] / nuts, row.place)
    return check_nut_mass(row.numbers["nut_mass_g"], row.place) if "nut_mass_g" in row.numbers else None


class _NameIndex:
    """Finds what a typed name means: "Tree 3" can be the area 3, or the folder orchard/tree_03."""

    def __init__(self, groups: Collection[str], paths: Collection[str]) -> None:
        self._by_key: dict[tuple[object, ...], set[str]] = defaultdict(set)
        spellings = [(name, name) for name in groups]
        spellings += [(ending, path) for path in paths for ending in _endings(path)]
        self._spellings = dict(spellings)
        for spelling, name in spellings:
            for key in _keys(spelling):
                self._by_key[key].add(name)
        self._areas = set(groups)

    def find(self, typed: str, place: str) -> str:
        found = next((self._by_key[key] for key in _keys(typed) if key in self._by_key), set())
        found = found & self._areas or found
        if len(found) > 1:
            raise WalnutError(f"{place}: '{typed}' could be {' or '.join(sorted(found)[:3])}: write it whole")
        if not found:
            close = get_close_matches(typed, self._spellings, 1)
            raise WalnutError(
                f"{place}: no area, folder, video or photograph is named '{typed}'"
                + (f": is it '{close[0]}'?" if close else "")
            )
        return next(iter(found))


def _endings(path: str) -> Iterator[str]:
    """Yields a/b/c.jpg, b/c.jpg and c.jpg, and each without its suffix."""
    parts = PurePath(path).parts or (path,)
    for start in range(len(parts)):
        ending = str(PurePath(*parts[start:]))
        yield from (ending, re.sub(r"(?<=.)\.[A-Za-z]\w{1,3}$", "", ending))


def _keys(name: str) -> list[tuple[object, ...]]:
    """Returns a name's forms, from the exact to the loosest."""
    words = [
        word.lstrip("0") if word.isdigit() else word
        for word in re.findall(r"\d+|[^\W\d_]+", tidy(name).casefold())
    ]
    loose = [("words", *words), ("number", *words[words[0] == "tree" :])] if words else []
    return [("exact", tidy(name)), *loose]
