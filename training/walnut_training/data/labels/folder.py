"""The files under a data set's folder: which label belongs to which picture, and which split that is in."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX, SUFFIXES
from walnut_training.data.labels.boxes import Labels, read_lines

RUN_LOCK = "lock"  # Every run's folder has this file. Its pictures are not data.
_SPLIT = re.compile(r"(?:obj_|instances_)?(train|val|test)(?:ing|id|idation)?(?:\d{4}|_data)?", re.IGNORECASE)
_CONTAINERS = {"images", "labels", "annotations", "jpegimages"}


def split_named(name: str) -> str | None:
    """`val` for `valid`, `val2017`, `obj_Validation_data`, `instances_val` and so on."""
    return match[1].lower() if (match := _SPLIT.fullmatch(name)) else None


class Folder:
    """In the standard layout, `images/SPLIT` beside `labels/SPLIT`, only the splits asked for are seen."""

    def __init__(self, root: Path, splits: Collection[str]) -> None:
        if not root.is_dir():
            raise WalnutError(f"{root}: not a folder" + "; unpack it first" * (root.suffix == ".zip"))
        self.root = root
        self.aliases: dict[str, str] = {}  # the splits of folders and lists with other names
        tops = [
            top
            for top in root.glob("labels/*/")
            if (split_named(top.name) or top.name) in splits and (root / "images" / top.name).is_dir()
        ]
        self.standard = bool(tops)
        if self.standard:
            tops += [top for top in root.glob("images/*/") if (split_named(top.name) or top.name) in splits]
        self._files = sorted(file for top in tops or [root] for file in _walk(top))
        self.pictures = [
            file
            for file in self._files
            if file.suffix.lower() in SUFFIXES and not file.name.endswith(MARKED_SUFFIX)
        ]
        if not self.pictures:
            raise WalnutError(f"{root}: no pictures here; some tools export labels without them")
        self.by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_key: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for picture in self.pictures:
            self.by_stem[picture.stem].append(picture)
            self._by_key[self._key(picture)].append(picture)

    def files(self, suffix: str) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() == suffix]

    def pair(self, sources: list[Path], labels: Labels) -> Iterator[tuple[Path, Path]]:
        """Each label file with its picture, for the formats that have one file a picture."""
        placed = {picture for source in sources for picture in self._by_key.get(self._key(source), ())}
        for source in sources:
            pictures = self._by_key.get(self._key(source), [])
            if not pictures and not self.standard:
                others = [picture for picture in self.by_stem.get(source.stem, ()) if picture not in placed]
                pictures = self.nearest(others, source)
            if not pictures:
                labels.note(source, "this label file has no picture")
            for picture in pictures:
                labels.begin(picture, source)
                yield source, picture

    def nearest(self, pictures: list[Path], source: Path, named: PurePath = Path()) -> list[Path]:
        """Of pictures with one name, the one whose folders are most like the label's. None may be left."""
        if len(pictures) < 2:
            return pictures
        words = self._words(*self._parts(source), *named.parts)
        first, second, *_ = ranked = sorted(
            pictures, key=lambda p: -len(words & self._words(*self._parts(p)))
        )
        if len(words & self._words(*self._parts(first))) == len(words & self._words(*self._parts(second))):
            raise WalnutError(f"{source} could label {first} or {second}: put it beside its picture")
        return ranked[:1]

    def splits(self, labels: Labels) -> dict[Path, str]:
        """Each labelled picture's split: by lists of names, by its folders, or by its label file's."""
        if self.standard:
            return {p: split_named(self._parts(p)[1]) or self._parts(p)[1] for p in labels.boxes}
        listed: dict[str, set[str]] = defaultdict(set)
        for path in self.split_lists():
            for line in filter(None, map(str.strip, read_lines(path))):
                name = PurePath(line.replace("\\", "/"))
                stem = name.stem if name.suffix.lower() in SUFFIXES else name.name
                listed[stem].add(str(self._split_of(path.stem)))

        def split(picture: Path) -> str:
            named = listed.get(picture.stem, set())
            if len(named) == 1:
                return min(named)
            source = labels.sources[picture]
            for part in (*self._parts(picture)[-2::-1], *reversed(self._parts(source))):
                if part != picture.stem and (found := self._split_of(part)):
                    return found
            if named:
                raise WalnutError(f"{picture} is listed in both {' and '.join(sorted(named))}")
            return "train"

        return {picture: split(picture) for picture in labels.boxes}

    def split_lists(self) -> list[Path]:
        """Such as `train.txt`."""
        return [p for p in self.files(".txt") if self._split_of(p.stem) and p.stem not in self.by_stem]

    def _split_of(self, name: str) -> str | None:
        return self.aliases.get(name) or split_named(name)

    def _words(self, *names: str) -> set[str]:
        return {self._split_of(name) or name for name in names}

    def _parts(self, path: Path) -> tuple[str, ...]:
        return (*path.parts[len(self.root.parts) : -1], path.stem)

    def _key(self, path: Path) -> tuple[str, ...]:
        """The same for `images/a/x.jpg`, `labels/a/x.txt` and `a/x.txt`."""
        *folders, stem = self._parts(path)
        return (*(folder for folder in folders if folder.lower() not in _CONTAINERS), stem)


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or (RUN_LOCK in names and parent != str(top)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in names if name[0] != ".")
