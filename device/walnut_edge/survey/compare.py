"""Compares the totals with those of an earlier date."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path, PurePath
from typing import Final

from walnut_edge.common.spreadsheet import Column, read_table, tidy
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.survey.census import Total
from walnut_edge.survey.records import CountInputs, PhotoFiles
from walnut_edge.survey.totals import ALL, TotalRow

_COLUMNS: Final = (
    Column("group", "text"),
    Column("kind", "text", required=False),
    *(Column(name, "whole number", required=False) for name in ("count", "at_most", "covered_percent")),
)
_PATH_KINDS: Final = ("folder", "video")
_COVER_TOLERANCE_PERCENT: Final = 5
_OTHER_MODEL: Final = "the dates differ in model or threshold"
_OTHER_GROUND: Final = "the dates do not cover the same ground"


@dataclass(frozen=True)
class EarlierRow:
    kind: str
    total: Total | None
    covered_percent: float | None


@dataclass(frozen=True)
class EarlierTotals:
    """The totals.csv of another date."""

    name: str
    rows: Mapping[str, EarlierRow]
    inputs: CountInputs | None  # of one of its photographs, if its folder has any

    def row(self, group: str) -> EarlierRow | None:
        return self.rows.get(tidy(group).removeprefix("'"))


def read_earlier(path: Path) -> EarlierTotals:
    """Reads a count's folder, or its totals.csv."""
    table = path / "totals.csv" if path.is_dir() else path
    if path.is_dir() and not table.is_file():
        raise WalnutError(f"{path} has no totals.csv: run that date's `walnut count` again to make one")
    rows = {}
    for row in read_table(table, _COLUMNS):
        count = row.numbers.get("count")
        total = None if count is None else Total(int(count), int(row.numbers.get("at_most", count)))
        group = row.texts["group"].removeprefix("'")
        rows[group] = EarlierRow(row.texts.get("kind", ""), total, row.numbers.get("covered_percent"))
    if ALL not in rows or not any(row.total for row in rows.values()):
        raise WalnutError(f"{table}: not a count's totals: it needs a row `all`, and a column `count`")
    boxes = table.parent / "boxes"
    saved = (
        PhotoFiles(table.parent, each.relative_to(boxes).with_suffix("")) for each in boxes.rglob("*.json")
    )
    inputs = next((record.origin for files in saved if (record := files.load_record())), None)
    return EarlierTotals(printable(path), rows, inputs)


def add_changes(
    rows: Sequence[TotalRow], earlier: EarlierTotals, model_sha256: str, threshold: float
) -> list[TotalRow]:
    """Gives each row its earlier count, and its change if both dates saw the same ground in the same way."""
    old = earlier.inputs
    same_model = old is None or (old.model_sha256, old.threshold) == (model_sha256, threshold)
    paths = [PurePath(tidy(row.group)) for row in rows if row.kind in _PATH_KINDS]
    old_rows = {PurePath(group): row for group, row in earlier.rows.items() if row.kind in _PATH_KINDS}
    old_path = _match_paths(paths, list(old_rows))
    unpaired = [path for path in paths if path not in old_path] + list(old_rows.keys() - old_path.values())
    # If no name recurs, as with a drone's own folders, the names say nothing of what was photographed.
    if not any(new.name == old.name for new, old in old_path.items()):
        unpaired = []
    above_unpaired = {folder for path in unpaired for folder in path.parents}
    areas_differ = any(_cover_differs(row, earlier.row(row.group)) for row in rows if row.kind == "area")

    def compare(row: TotalRow) -> TotalRow:
        if row.kind in _PATH_KINDS:
            path = PurePath(tidy(row.group))
            before = old_rows[old_path[path]] if path in old_path else None
            differs = areas_differ or not above_unpaired.isdisjoint((path, old_path.get(path)))
        else:
            before = earlier.row(row.group)
            differs = _cover_differs(row, before) if row.kind == "area" else areas_differ or bool(unpaired)
        obstacle = _OTHER_MODEL if not same_model else _OTHER_GROUND if differs else None
        return _with_change(row, before, obstacle)

    # A camera reuses its file names, so two photographs of one name need not show the same tree.
    return [row if row.kind == "photograph" else compare(row) for row in rows]


def _match_paths(now: Sequence[PurePath], then: Sequence[PurePath]) -> dict[PurePath, PurePath]:
    """Pairs paths that are the same below each date's own folder, as june/row1 and july/row1 are."""
    earlier = set(then)
    pairings = (
        {path: old for path in now if (old := old_top / path.relative_to(top)) in earlier}
        for top, old_top in product(_tops(now), _tops(then))
    )
    return max(
        pairings,
        key=lambda pairs: (sum(new.name == old.name for new, old in pairs.items()), len(pairs)),
        default={},
    )


def _tops(paths: Sequence[PurePath]) -> list[PurePath]:
    """Lists the folders that hold all these paths."""
    if len({path.is_absolute() for path in paths}) != 1:
        return []
    common = PurePath(os.path.commonpath(paths))
    return [*reversed(common.parents), common]


def _cover_differs(row: TotalRow, before: EarlierRow | None) -> bool:
    if before is None:
        return False
    if row.covered_percent is None or before.covered_percent is None:
        return (row.total is None) != (before.total is None)
    return abs(row.covered_percent - before.covered_percent) > _COVER_TOLERANCE_PERCENT


def _with_change(row: TotalRow, before: EarlierRow | None, obstacle: str | None) -> TotalRow:
    if before is None or before.total is None:
        return row.with_note("no earlier count") if row.total else row
    now, then = row.total, before.total
    row = replace(row, earlier_count=then.at_least)
    if now is None:
        return row
    if obstacle:
        return row.with_note(obstacle)
    least, most = now.at_least - then.at_most, now.at_most - then.at_least
    if least < most:
        row = row.with_note(f"the change is from {least:+,} to {most:+,}")
    # Two lower bounds can differ in either direction, whatever the nuts did.
    return row if least < 0 < most else replace(row, change=now.at_least - then.at_least)
