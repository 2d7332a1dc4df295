"""Reads `tags.csv`: a user's own words for each picture, such as its light, to break errors down by."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import Labels, tags_from
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.names import NameIndex, to_nfc
from walnut_edge.labels.text import read_text

Row = tuple[int, list[str]]  # its line number and its cells


def add_tags(folder: DatasetFolder, labels: Labels) -> None:
    """Tags the labelled pictures. One column names the pictures, and each other is a kind of tag."""
    path = next((path for path in folder.root.iterdir() if path.name.lower() == "tags.csv"), None)
    if not path or not (rows := _read_rows(path)):
        return
    by_name = NameIndex((name, picture) for picture in labels.boxes for name in (picture.name, picture.stem))
    # A spreadsheet may have a title above its header, which fills only one cell.
    first = next((index for index, (_, cells) in enumerate(rows) if len(cells) > 1), 0)
    (number, header), *rows = rows[first:]
    # The pictures are in whichever column names most of them, which is usually the first.
    votes = Counter(n for _, cells in rows for n, cell in enumerate(cells) if by_name.find(_path(cell).name))
    column = max(range(len(header)), key=votes.__getitem__)
    kinds = header[:column] + header[column + 1 :]
    if not kinds or not all(kinds) or by_name.exactly(header[column]):
        raise WalnutError(f"{path}:{number}: the first row must name the columns, such as picture,light")

    for number, cells in rows:
        place = f"{path}:{number}"
        if len(cells) > len(header):
            raise WalnutError(f"{place}: more cells than the first row has columns")
        cells += [""] * (len(header) - len(cells))
        name = cells.pop(column)
        wanted = _path(name)
        found = [picture for picture in by_name.find(wanted.name) if _is_in(picture, wanted.parts[:-1])]
        if len(found) > 1:
            raise WalnutError(f"{place}: {name} could be {found[0]} or {found[1]}: give its folder")
        if found:
            earlier = labels.picture_tags.get(found[0], ())
            labels.picture_tags[found[0]] = tuple(dict.fromkeys((*earlier, *_tags(kinds, cells))))
        elif not (folder.unread.find(wanted.name) or folder.unread.find(wanted.stem)):
            labels.note(place, "no labelled picture has this name")


def _read_rows(path: Path) -> list[Row]:
    """Reads the rows that hold anything, without their trailing empty cells."""
    text = read_text(path)
    delimiter = max(",;\t|", key=lambda mark: sum(mark in line for line in text.splitlines()))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = []
    try:
        for row in reader:
            cells = [to_nfc(cell.strip()) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise WalnutError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None
    return rows


def _tags(kinds: list[str], cells: list[str]) -> Iterator[str]:
    """Yields a row's tags. Case and spacing are evened out, so that `Back ` and `back` are one tag."""
    for pair in zip(kinds, cells, strict=True):
        kind, value = (" ".join(text.lower().split()) for text in pair)
        yield from tags_from({kind: value})


def _path(cell: str) -> PurePath:
    return PurePath(cell.replace("\\", "/"))


def _is_in(picture: Path, folders: tuple[str, ...]) -> bool:
    """Returns whether the picture's path ends with these folders and then its name."""
    own = picture.parts[-1 - len(folders) : -1]
    return [to_nfc(name).casefold() for name in own] == [name.casefold() for name in folders]
