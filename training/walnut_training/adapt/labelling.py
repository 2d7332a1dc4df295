"""The teacher labels what has no labels, as drafts in RUN/labels. Each step resumes where it stopped."""

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.common.files import sha256, write_whole
from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.common.progress import progress_bar
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.shipped import MODELS_DIR, PI_MODELS
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_edge.labels.draft_file import read_draft, write_draft
from walnut_training.adapt.consensus import consensus
from walnut_training.adapt.cutting import cut_tiles
from walnut_training.adapt.drafts import teacher_draft, work_in
from walnut_training.adapt.record import Record, TileEntry, read_record
from walnut_training.adapt.sources import Sources
from walnut_training.adapt.start_model import StartModel
from walnut_training.adapt.votes import Voters
from walnut_training.nets.weights import find_weights, load_weights
from walnut_training.train.teacher_labels import torch_detector

LABELS_FOLDER = "labels"
TILES_A_LINE = 10  # A log file gets lines in place of the progress bar.
ACCURATE_MODEL, FAST_MODEL = PI_MODELS


@dataclass(frozen=True)
class TeacherSettings:
    weights: str  # a shipped name, or a file
    backbone: str | None  # a folder, in place of a download
    tiles: int  # about how many it labels


def label(
    sources: Sources, start: StartModel, settings: TeacherSettings, run: Path, device: torch.device
) -> None:
    """Writes tiles and their drafts. If the pictures show no fruit, it writes no drafts."""
    weights = find_weights(settings.weights)
    record = _resumable_record(sources, weights, run)
    if record.labelled:
        return
    # The teacher is loaded first, so that a missing backbone is reported before any slow work.
    teacher = open_teacher(weights, settings.backbone, device)
    fast = Detector(FAST_MODEL, threads=1)
    record.save(run)
    if record.tiles is None:
        record.tiles = cut_tiles(sources, fast, teacher, settings.tiles, run / LABELS_FOLDER)
        record.save(run)
    # The starting model has a vote, since it may know this orchard better than the shipped ones do.
    small_models = (
        Detector(ACCURATE_MODEL, threads=1),
        fast if start.name == ACCURATE_MODEL else start.detector,
    )
    if record.tiles:
        _write_drafts(sources, record.tiles, _votes(Voters(teacher, small_models), record.tiles, run), run)
    record.labelled = True
    record.save(run)


def open_teacher(weights: Path, backbone: str | None, device: torch.device) -> RuntimeDetector:
    return torch_detector(load_weights(weights, backbone), weights.stem, device)


def _resumable_record(sources: Sources, weights: Path, run: Path) -> Record:
    # Shipped weights go by name, so that a run can resume after an upgrade replaces them.
    teacher = weights.stem if weights.parent == MODELS_DIR else sha256(weights)
    pictures, record = sources.unlabelled_digest(), read_record(run)
    if record and record.pictures:
        if record.pictures != pictures:
            raise WalnutError(
                f"{run} was begun on other pictures, or other checks of them: choose another --out"
            )
        if record.teacher != teacher:
            raise WalnutError(f"{run} was begun with another teacher: choose another --out")
        return record
    if any((run / LABELS_FOLDER).glob("*")):
        raise WalnutError(f"{run / LABELS_FOLDER} holds files that are not this run's: choose another --out")
    return Record(pictures=pictures, teacher=teacher)


def _votes(voters: Voters, tiles: Sequence[TileEntry], run: Path) -> list[NDArray[np.float32]]:
    """Returns each tile's votes, which are kept in RUN/votes as they come."""
    (run / "votes").mkdir(exist_ok=True)
    files = {tile.name: run / "votes" / f"{tile.name}.npy" for tile in tiles}
    waiting = [tile for tile in tiles if not files[tile.name].exists()]

    def vote(tile: TileEntry) -> None:
        np.save(
            saved := io.BytesIO(), voters.vote(read_image(run / LABELS_FOLDER / tile.name), tile.fruit_px)
        )
        write_whole(files[tile.name], saved.getvalue())

    print(f"The teacher is labelling {len(waiting)} tiles", flush=True)
    tiles_at_once, threads = share_cores(len(waiting) or 1)[0], torch.get_num_threads()
    torch.set_num_threads(max(threads // tiles_at_once, 1))
    try:
        # The first pass moves the backbone to its device, which two threads must not do at once.
        voters.teacher.detect_once(np.zeros((64, 64, 3), np.uint8), 64, threshold=1)
        with (
            progress_bar(len(tiles), "labelling", "tile", initial=len(tiles) - len(waiting)) as bar,
            closing(in_order(vote, waiting, tiles_at_once)) as futures,
        ):
            for done, future in enumerate(futures, 1):
                future.result()
                bar.update()
                if bar.disable and done % TILES_A_LINE == 0:
                    print(f"labelled {done}/{len(waiting)}", flush=True)
    finally:
        torch.set_num_threads(threads)
    return [np.load(file) for file in files.values()]


def _write_drafts(
    sources: Sources, tiles: Sequence[TileEntry], votes: Sequence[NDArray[np.float32]], run: Path
) -> None:
    agreed, begun = consensus(votes), list(sources.unlabelled.values())
    paths, works = [run / LABELS_FOLDER / tile.name for tile in tiles], []
    for tile, path in zip(tiles, paths, strict=True):
        # A person may have reviewed the tile itself while the run was stopped.
        if (draft := read_draft(path)) is None or not draft.is_touched:
            draft = work_in(None if tile.picture is None else begun[tile.picture], tile.window)
        works.append(draft)
    if not agreed.shows_fruit and not any(work.accepted_boxes() for work in works):
        print(f"The teacher is sure of only {agreed.sure_fruit} fruit, which is too little to learn from")
        return
    for path, found, work in zip(paths, agreed.found, works, strict=True):
        write_draft(path, teacher_draft(found, agreed.threshold, work))
    fruit = sum(int((found.scores >= agreed.threshold).sum()) for found in agreed.found)
    print(f"The teacher found {fruit} fruit", flush=True)
