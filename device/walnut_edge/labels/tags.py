"""`tags.csv`: a user's own words for each picture, such as its light, by which errors are broken down."""

import csv
from collections import defaultdict
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import Labels, read_lines, tag
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.names import to_nfc


def read_tags(folder: DatasetFolder, labels: Labels) -> dict[Path, tuple[str, ...]]:
    """The first column names a picture, by its path or the end of it. Each other column is a kind of tag."""
    path = next((path for path in folder.root.iterdir() if path.name.lower() == "tags.csv"), None)
    lines = read_lines(path) if path else []
    if not any(map(str.strip, lines)):
        return {}
    reader = csv.reader(lines, delimiter=max(",;\t", key=next(filter(str.strip, lines)).count))
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
    by_name = defaultdict(list)
    for picture in labels.boxes:
        for name in {picture.name, picture.stem}:
            by_name[to_nfc(name)].append(picture)
    number, header = rows[0]
    while not header[-1]:
        header.pop()
    if len(header) < 2 or not all(header[1:]) or header[0] in by_name:
        raise WalnutError(f"{path}:{number}: the first row must name the columns, such as picture,light")

    tags: defaultdict[Path, tuple[str, ...]] = defaultdict(tuple)
    for number, (name, *cells) in rows[1:]:
        if any(cells[len(header) - 1 :]):
            raise WalnutError(f"{path}:{number}: more cells than the first row has columns")
        *folders, name = PurePath(name.replace("\\", "/")).parts or ("",)
        name = to_nfc(name)
        found = [p for p in by_name.get(name, ()) if list(p.parts[-1 - len(folders) : -1]) == folders]
        if len(found) > 1:
            raise WalnutError(f"{path}:{number}: {name} could be {found[0]} or {found[1]}: give its folder")
        if not found and not {name, PurePath(name).stem} & folder.unseen:
            labels.note(f"{path}:{number}", "no labelled picture has this name")
        for picture in found:
            pairs = zip(header[1:], cells, strict=False)
            tags[picture] += tuple(text for kind, cell in pairs for text in tag(kind.lower(), cell.lower()))
    return tags
