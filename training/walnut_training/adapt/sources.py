"""Sorts what is in a data folder by who has labelled it: a person, the teacher, or nobody."""

import hashlib
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_edge.images import SUFFIXES, VIDEO_SUFFIXES, walk_folder
from walnut_edge.labels.draft import Draft
from walnut_edge.labels.draft_file import read_draft
from walnut_edge.labels.folder import POOL_LOCK, RUN_LOCK
from walnut_edge.labels.read import read_folder
from walnut_training.data.dataset import LONE_CLASS, DataSource, open_folder, split_examples
from walnut_training.data.example import Example

TEACHER = "teacher"  # the `model` of the drafts that adapting writes


@dataclass(frozen=True)
class Sources:
    folder: DataSource
    classes: tuple[str, ...] = LONE_CLASS
    labelled: dict[str, list[Example]] = field(default_factory=dict)  # by a person; for each split
    tiles: dict[Path, Draft] = field(default_factory=dict)  # by the teacher; a person may have checked some
    # Each picture has its draft if a person has begun on it. Other models' boxes are of no use.
    unlabelled: dict[Path, Draft | None] = field(default_factory=dict)
    videos: list[Path] = field(default_factory=list)

    @property
    def needs_teacher(self) -> bool:
        return bool(self.unlabelled or self.videos)

    def unlabelled_digest(self) -> str:
        """Returns a hash of what the teacher is to label. It does not depend on where the folder is."""
        files = [
            (path.name, path.stat().st_size, self.unlabelled.get(path))
            for path in (*self.unlabelled, *self.videos)
        ]
        return hashlib.sha256(ascii(files).encode()).hexdigest()[:16]


def read_sources(source: DataSource) -> Sources:
    """Reads a folder, or takes a single video."""
    root = source.root
    if root.suffix.lower() in VIDEO_SUFFIXES and root.is_file():
        return Sources(source, videos=[root])
    if _is_run(root):
        raise WalnutError(f"{root} is a run's folder: its teacher's labels, if any, are in {root / 'labels'}")
    listing = walk_folder(root, follow_links=True, skip=lambda folder, _: _is_run(folder))
    files = sorted(chain.from_iterable(listing)) if root.is_dir() else []
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    if videos and not any(file.suffix.lower() in SUFFIXES for file in files):
        return Sources(source, videos=videos)

    folder = open_folder(source, "val")
    found = read_folder(folder, source.format)
    labels = found.checked
    labels.warn()
    checked_whole = {path: read_draft(path) for path in labels.boxes} if folder.draft_files else {}
    tiles = {path: d for path, d in (found.drafts | checked_whole).items() if d and d.model == TEACHER}
    labels.boxes = {path: boxes for path, boxes in labels.boxes.items() if path not in tiles}
    classes, labelled = split_examples(source, folder, labels)

    begun = {path: draft for path, draft in found.drafts.items() if draft.is_touched}
    pictures = sorted(path for path in (*found.unlabelled, *found.drafts) if path not in tiles)
    # What the user has set apart for scoring is not trained on, unless there is nothing else.
    for_training = [path for path in pictures if folder.split(path, labels) == "train"]
    pictures = for_training if for_training or labelled or tiles or videos else pictures
    return Sources(source, classes, labelled, tiles, {path: begun.get(path) for path in pictures}, videos)


def _is_run(folder: Path) -> bool:
    return (folder / RUN_LOCK).exists() and (folder / POOL_LOCK).exists()
