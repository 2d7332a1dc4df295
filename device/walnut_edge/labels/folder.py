"""Lists a data set's files, and works out each label file's picture and each picture's split."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX, SUFFIXES, walk_folder, without_originals
from walnut_edge.labels.boxes import Labels
from walnut_edge.labels.data_yaml import read_data_yaml
from walnut_edge.labels.draft_file import is_draft_file
from walnut_edge.labels.names import UPLOAD_PREFIX, NameIndex
from walnut_edge.labels.splits import Splits, split_named

# Training makes these two empty files before it writes any picture, and its pictures are not data.
RUN_LOCK, POOL_LOCK = "lock", "supply.lock"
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
        self.unread: NameIndex[Path] = NameIndex()  # the other splits' pictures, by stem
        if self.standard:
            lists = list(root.glob("[!.]*.txt"))
            self._splits.read_lists(lists)
            if wanted == "all" or self._splits.lists:
                seen |= labelled
            self.unread = NameIndex((file.stem, file) for top in tops.keys() - seen for file in _walk(top))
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
        self.draft_files = {file for file in self._files if file.suffix == ".xml" and is_draft_file(file)}
        self._by_stem = NameIndex((picture.stem, picture) for picture in self.pictures)
        self._by_key = NameIndex((self._key(picture), picture) for picture in self.pictures)
        if not self.standard:
            self._splits.read_lists(path for path in self.files(".txt") if not self.named(path.stem))

    def named(self, stem: str) -> list[Path]:
        """Returns the pictures that a label means by this stem, which may have Label Studio's prefix."""
        return self._by_stem.find(stem) or self._by_stem.find(UPLOAD_PREFIX.sub("", stem))

    def files(self, suffix: str) -> list[Path]:
        """Lists the files with this suffix, except drafts and the lists of a split's pictures."""
        others = self._splits.lists | self.draft_files
        return [file for file in self._files if file.suffix.lower() == suffix and file not in others]

    def pair(self, sources: list[Path], labels: Labels) -> Iterator[tuple[Path, Path]]:
        """Yields each label file with its picture, for the formats that have one file a picture."""
        exact = {source: self._by_key.exactly(self._key(source)) for source in sources}
        placed = set(chain.from_iterable(exact.values()))
        picture_folders = {self._key(picture).rpartition("/")[0] for picture in self.pictures}
        for source in sources:
            key = self._key(source)
            pictures = exact[source] or [p for p in self._by_key.find(key) if p not in placed]
            if not pictures and not self.standard:
                namesakes = self.named(source.stem)
                # A label in a folder of pictures has lost its picture. One elsewhere may be a duplicate.
                rivals = [] if key.rpartition("/")[0] in picture_folders else namesakes
                if candidates := [p for p in namesakes if p not in placed] or rivals:
                    pictures = [self.nearest(candidates, source)]
            if not pictures:
                labels.note(source, "this label file has no picture")
            for picture in pictures:
                labels.begin(picture, source)
                yield source, picture

    def likeliest(self, pictures: list[Path], source: Path, named: PurePath = Path()) -> list[Path]:
        """Returns the pictures whose folders are most like a label file's, or like those it names."""
        words = self._words(*self._parts(source), *named.parts)
        shared = {picture: len(words & self._words(*self._parts(picture))) for picture in pictures}
        most = max(shared.values(), default=0)
        return [picture for picture in pictures if shared[picture] == most]

    def nearest(self, pictures: list[Path], source: Path, named: PurePath = Path()) -> Path:
        """Returns the likeliest of the pictures, or raises an error if there is a tie."""
        first, *others = self.likeliest(pictures, source, named)
        if others:
            raise WalnutError(f"{source} could label {first} or {others[0]}: put it beside its picture")
        return first

    def split(self, picture: Path, labels: Labels) -> str:
        """Returns the picture's split. In the standard layout, a folder of any name is a split."""
        found = self._splits.of_picture(picture, labels.sources.get(picture))
        return found or (self._parts(picture)[1] if self.standard else "train")

    def implies_no_fruit(self, picture: Path) -> bool:
        """Returns whether, for this picture, having no label file means having no fruit."""
        return self.standard or bool(self._splits.listed(picture))

    def _words(self, *names: str) -> set[str]:
        return {split_named(name) or name for name in names}

    def _parts(self, path: Path) -> tuple[str, ...]:
        """Returns a file's folders below the root, and then its stem."""
        return (*path.parts[len(self.root.parts) : -1], path.stem)

    def _key(self, path: Path) -> str:
        """Returns what a label shares with its picture: `a/x` for `images/a/x.jpg` and `labels/a/x.txt`."""
        *folders, stem = self._parts(path)
        return "/".join((*(folder for folder in folders if folder.lower() not in _CONTAINERS), stem))


def _walk(top: Path) -> Iterator[Path]:
    """Yields every file under `top`, except those of training runs."""

    def is_run(folder: Path, files: list[Path]) -> bool:
        return folder != top and folder / RUN_LOCK in files and folder / POOL_LOCK in files

    return chain.from_iterable(walk_folder(top, follow_links=True, skip=is_run))
