"""The whole of `walnut adapt`: label, train, export and judge."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

from walnut_edge import Detector
from walnut_edge.detect.contract import Precision
from walnut_edge.detect.results import printable
from walnut_edge.detect.shipped import is_shipped
from walnut_edge.errors import WalnutError
from walnut_edge.labels.folder import POOL_LOCK
from walnut_training.adapt.adapt_data import adapt_data, checks_digest
from walnut_training.adapt.comparison import Comparison, compare
from walnut_training.adapt.fine_tune import NAME, TrainSettings, fine_tune, recorded_settings
from walnut_training.adapt.labelling import FAST_MODEL, LABELS_FOLDER, TeacherSettings, label
from walnut_training.adapt.model_file import write_model
from walnut_training.adapt.record import Record, read_record
from walnut_training.adapt.sources import Sources, read_sources
from walnut_training.adapt.start_model import open_start_model
from walnut_training.data.dataset import DataSource
from walnut_training.nets.network import Network
from walnut_training.nets.weights import load_for
from walnut_training.train.checkpoint import load_checkpoint
from walnut_training.train.run_folder import StageFolder, locked

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdaptResult:
    start: str
    model: Path
    precision: Precision
    comparisons: list[Comparison]  # The most trustworthy comes first.
    to_review: Path | None  # a folder with labels of the teacher's that nobody has checked


def adapt(
    source: DataSource, model: str | None, run: Path, teacher: TeacherSettings | None, settings: TrainSettings
) -> AdaptResult:
    """Adapts a model in the folder `run`, resuming from whatever is there.

    The default model is the one that the run began with, or else the fast one. With no `teacher`, whatever
    has no labels is left out.
    """
    if run.resolve() == source.root.resolve():
        raise WalnutError(f"{run} holds the data: give --out a folder of its own")
    recorded = recorded_settings(run)
    start = open_start_model(model or (recorded["start"] if recorded else FAST_MODEL))
    own = read_sources(source)
    # Weights that cannot learn these classes fail here, before any slow work.
    network = load_for(start.name, own.classes).network
    labels = run / LABELS_FOLDER
    is_own_labels = source.root.resolve() == labels.resolve()
    if reason := _why_no_teacher(own, teacher, began_without=bool(recorded) and not read_record(run)):
        own = _without_unlabelled(own, reason)

    with locked(run):
        (run / POOL_LOCK).touch()  # With both locks, a run inside the data folder is not taken for data.
        parts = [own]
        if teacher and own.needs_teacher and not is_own_labels:
            label(own, start, teacher, run, settings.device)
            parts += [read_sources(DataSource(labels))] if any(labels.iterdir()) else []
        data = adapt_data(parts, start.threshold, run)
        if recorded and recorded["start"] == start.name and is_shipped(start.name):
            _start_afresh_if_upgraded(run, network)
        if data.teacher_train:
            _start_afresh_if_reviewed(run, checks_digest(parts))
    fine_tune(start, data, settings, run, partial(write_model, data, start.threshold, settings.precision))

    adapted = Detector(StageFolder(run, NAME).model, threads=1)
    unchecked = [part.folder.root for part in parts if not all(d.is_checked for d in part.tiles.values())]
    comparisons = compare(start, adapted, data)
    return AdaptResult(
        start.name, adapted.path, adapted.info.precision, comparisons, next(iter(unchecked), None)
    )


def _why_no_teacher(sources: Sources, teacher: TeacherSettings | None, began_without: bool) -> str | None:
    if teacher is None:
        return "--labelled-only was given"
    if len(sources.classes) > 1:
        return "the teacher cannot tell the labels' classes apart (see --merge-classes)"
    return "this run began without them (choose another --out)" if began_without else None


def _without_unlabelled(sources: Sources, reason: str) -> Sources:
    if not (sources.labelled or sources.tiles):
        raise WalnutError(f"{sources.folder.root}: no labels, and the pictures are left out, as {reason}")
    # A tile that a person has checked whole needs no teacher.
    tiles = {path: d for path, d in sources.tiles.items() if d.is_checked and len(sources.classes) == 1}
    if left_out := len(sources.unlabelled) + len(sources.videos) + len(sources.tiles) - len(tiles):
        log.warning("%d pictures or videos with no labels are left out, as %s", left_out, reason)
    return replace(sources, tiles=tiles, unlabelled={}, videos=[])


def _start_afresh_if_reviewed(run: Path, checks: str) -> None:
    record = read_record(run) or Record()
    if record.checks != checks and StageFolder(run, NAME).started:
        _set_aside(run, "The labels have been reviewed")
    record.checks = checks
    record.save(run)


def _start_afresh_if_upgraded(run: Path, shipped: Network) -> None:
    """Unfinished training cannot go on if an upgrade has given the shipped model other layers."""
    stage = StageFolder(run, NAME)
    is_unfinished = stage.checkpoint.exists() and not stage.finished_history()
    if is_unfinished and load_checkpoint(stage.checkpoint).network.keys() != shipped.state_dict().keys():
        _set_aside(run, "An upgrade has replaced the model that this run began with")


def _set_aside(run: Path, reason: str) -> None:
    """Moves the run's training to a folder of another name, so that it starts afresh."""
    kept = next(path for number in count(1) if not (path := run / f"{NAME}-{number}").exists())
    StageFolder(run, NAME).path.rename(kept)
    print(f"{reason}, so training starts afresh. The earlier work is in {printable(kept)}", flush=True)
