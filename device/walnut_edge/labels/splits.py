"""Works out which split a picture is in."""

import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.images import SUFFIXES
from walnut_edge.labels.names import NameIndex
from walnut_edge.labels.text import read_lines

_SPLIT = re.compile(
    r"(?:obj_|instances_)?(train|val|test)(?:ing|id|idation)?(?:\d{4}|[-_]?(?:data|set|images|labels))?",
    re.IGNORECASE,
)


def split_named(name: str) -> str | None:
    """Returns the split that a name stands for: `val` for `valid`, `val2017`, `instances_val` and so on."""
    return match[1].lower() if (match := _SPLIT.fullmatch(name)) else None


class Splits:
    """Finds a picture's split from lists of pictures, or else `data.yaml`, or else folder and file names."""

    def __init__(self, root: Path, declared: dict[str, list[Path]]) -> None:
        self._root = root
        self._declared = {place: split for split, places in declared.items() for place in places}
        self._listed: NameIndex[tuple[tuple[str, ...], str]] = NameIndex()  # an entry's folders and split
        self.lists: set[Path] = set()

    def of_path(self, path: Path) -> str | None:
        """Returns the split of a folder, a list or a COCO file, from its own name or a parent's."""
        places = list(takewhile(lambda place: place != self._root, (path, *path.parents)))
        if declared := next(filter(None, map(self._declared.get, places)), None):
            return declared
        named = next(filter(None, (split_named(place.stem) for place in places)), None)
        return None if named in self._declared.values() else named

    def read_lists(self, text_files: Iterable[Path]) -> None:
        """Reads the lists of pictures: files named like `train.txt`, or declared in `data.yaml`."""
        self.lists = {path for path in text_files if path in self._declared or split_named(path.stem)}
        for path in sorted(self.lists):
            if split := self.of_path(path):
                for line in filter(None, map(str.strip, read_lines(path))):
                    name = PurePath(line.replace("\\", "/"))
                    stem = name.stem if name.suffix.lower() in SUFFIXES else name.name
                    self._listed.add(stem, (name.parts[:-1], split))

    def listed(self, picture: Path) -> set[str]:
        """Returns the splits that list the picture. Of namesakes, the entries most like its path count."""

        def shared(folders: tuple[str, ...]) -> int:
            pairs = zip(reversed(folders), reversed(picture.parts[:-1]), strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        entries = self._listed.find(picture.stem)
        most = max((shared(folders) for folders, _ in entries), default=0)
        return {split for folders, split in entries if shared(folders) == most}

    def of_picture(self, picture: Path, label_file: Path | None) -> str | None:
        """Returns the split that a list gives, or else the picture's folder, or else its label file."""
        if len(listed := self.listed(picture)) == 1:
            return min(listed)
        split = self.of_path(picture.parent)
        if label_file and not split:
            split = self.of_path(label_file.parent if label_file.stem == picture.stem else label_file)
        if listed and not split:
            raise WalnutError(f"{picture} is listed in both {' and '.join(sorted(listed))}")
        return split
