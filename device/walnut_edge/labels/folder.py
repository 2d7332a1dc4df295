"""The files under a data set's folder: which label belongs to which picture, and which split that is in."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX, SUFFIXES, walk_folder, without_originals
from walnut_edge.labels.boxes import Labels
from walnut_edge.labels.data_yaml import read_data_yaml
from walnut_edge.labels.names import UPLOAD_PREFIX, to_nfc
from walnut_edge.labels.splits import Splits, split_named

RUN_LOCK = "lock"  # Every run's folder has this file. Its pictures are not data.
_CONTAINERS = {"images", "labels", "annotations", "jpegimages"}


class DatasetFolder:
    """Lists a data set's pictures and label files.

    The standard YOLO layout has `images/SPLIT` beside `labels/SPLIT`. There, only the splits train, val and
    `wanted` are listed.
    """

    def __init__(self, root: Path, wanted: str, yolo: bool) -> None:
        if not root.is_dir():
            raise WalnutError(f"{root}: not a folder" + "; unpack it first" * (root.suffix == ".zip"))
        self.root = root
        self.data_yaml = read_data_yaml(root) if yolo else None
        self._splits = Splits(root, self.data_yaml.places if self.data_yaml else {})
        tops = {top: self._splits.of_path(top) or top.name for top in root.glob("images/[!.]*/")}
        labelled = {top for top in tops if (root / "labels" / top.name).is_dir()}
        seen = {top for top, split in tops.items() if split in ("train", "val", wanted)}
        self.standard = yolo and bool(seen & labelled)
        self.unseen: set[str] = set()  # the stems of other splits' pictures
        if self.standard:
            lists = list(root.glob("[!.]*.txt"))
            self._splits.read_lists(lists)
            if wanted == "all" or self._splits.lists:
                seen |= labelled
            self.unseen = {to_nfc(file.stem) for top in tops.keys() - seen for file in _walk(top)}
            folders = [*seen, *(root / "labels" / top.name for top in seen & labelled)]
            self._files = sorted(file for top in folders for file in _walk(top))
        else:
            self._files = sorted(_walk(root))
        self.pictures = [
            file
            for file in without_originals(self._files)
            if file.suffix.lower() in SUFFIXES and not file.name.endswith(MARKED_SUFFIX)
        ]
        if not self.pictures:
            raise WalnutError(f"{root}: no pictures here; some tools export labels without them")
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_key: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for picture in self.pictures:
            self._by_stem[to_nfc(picture.stem)].append(picture)
            self._by_key[self._key(picture)].append(picture)
        if not self.standard:
            self._splits.read_lists(path for path in self.files(".txt") if not self.named(path.stem))

    def named(self, stem: str) -> list[Path]:
        """The pictures that a label means by this stem, which may have Label Studio's prefix."""
        stem = to_nfc(stem)
        return self._by_stem.get(stem) or self._by_stem.get(UPLOAD_PREFIX.sub("", stem), [])

    def files(self, suffix: str) -> list[Path]:
        return [
            file for file in self._files if file.suffix.lower() == suffix and file not in self._splits.lists
        ]

    def pair(self, sources: list[Path], labels: Labels) -> Iterator[tuple[Path, Path]]:
        """Each label file with its picture, for the formats that have one file a picture."""
        placed = {picture for source in sources for picture in self._by_key.get(self._key(source), ())}
        picture_folders = {key[:-1] for key in self._by_key}
        for source in sources:
            pictures = self._by_key.get(self._key(source), [])
            if not pictures and not self.standard:
                namesakes = self.named(source.stem)
                # A label in a folder of pictures has lost its picture. One elsewhere may be a duplicate.
                rivals = [] if self._key(source)[:-1] in picture_folders else namesakes
                pictures = self.nearest([p for p in namesakes if p not in placed] or rivals, source)
            if not pictures:
                labels.note(source, "this label file has no picture")
            for picture in pictures:
                labels.begin(picture, source)
                yield source, picture

    def nearest(self, pictures: list[Path], source: Path, named: PurePath = Path()) -> list[Path]:
        """Of pictures with one name, a list of the one whose folders are most like the label's."""
        if len(pictures) < 2:
            return pictures
        words = self._words(*self._parts(source), *named.parts)
        first, second, *_ = ranked = sorted(
            pictures, key=lambda p: -len(words & self._words(*self._parts(p)))
        )
        if len(words & self._words(*self._parts(first))) == len(words & self._words(*self._parts(second))):
            raise WalnutError(f"{source} could label {first} or {second}: put it beside its picture")
        return ranked[:1]

    def split(self, picture: Path, labels: Labels) -> str:
        """The picture's split. In the standard layout, a folder of any name is a split."""
        found = self._splits.of_picture(picture, labels.sources.get(picture))
        return found or (self._parts(picture)[1] if self.standard else "train")

    def implies_no_fruit(self, picture: Path) -> bool:
        """Whether a picture with no label file shows no fruit, and is not just waiting to be labelled."""
        return self.standard or bool(self._splits.listed(picture))

    def _words(self, *names: str) -> set[str]:
        return {split_named(name) or name for name in names}

    def _parts(self, path: Path) -> tuple[str, ...]:
        return (*path.parts[len(self.root.parts) : -1], path.stem)

    def _key(self, path: Path) -> tuple[str, ...]:
        """A key that pairs a label with its picture: `images/a/x.jpg` and `labels/a/x.txt` share one."""
        *folders, stem = map(to_nfc, self._parts(path))
        return (*(folder for folder in folders if folder.lower() not in _CONTAINERS), stem)


def _walk(top: Path) -> Iterator[Path]:
    """Every file under `top`, except those of training runs."""

    def is_run(folder: Path, files: list[Path]) -> bool:
        return folder != top and folder / RUN_LOCK in files

    return chain.from_iterable(walk_folder(top, follow_links=True, skip=is_run))
