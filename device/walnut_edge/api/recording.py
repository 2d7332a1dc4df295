"""Joins recording and replay to the daemon. The MCAP library is imported only when one of them is used."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import FastAPI, Query
from pydantic import BaseModel

from walnut_edge.api.config import Config
from walnut_edge.api.feed import ResultFeed
from walnut_edge.api.target_schemas import TargetsQuery, select_targets
from walnut_edge.common.files import sha256
from walnut_edge.common.settings import Table
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.shipped import find_model
from walnut_edge.errors import WalnutError
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.recording.status import RecordingStatus

if TYPE_CHECKING:
    from walnut_edge.recording.recorder import Recorder
    from walnut_edge.recording.steps import Session

Settings = TypeVar("Settings", bound=Table)


def add_recording_route(app: FastAPI, recorder: "Recorder | None") -> None:
    @app.get("/v1/recording")
    async def recording(_: Annotated[Table, Query()]) -> RecordingStatus:
        """Whether this run is being recorded, and how much of it has been."""
        off = RecordingStatus(recording=False, detail="record.folder is not set, or the source is a replay")
        return recorder.status() if recorder else off


@contextmanager
def recorded(pipeline: Pipeline, config: Config) -> Iterator["Recorder | None"]:
    """Records a pipeline that has not started yet, if the config asks for that."""
    if not config.record.folder or pipeline.source.kind == "replay":
        yield None
        return
    from walnut_edge.recording.events import JsonForms
    from walnut_edge.recording.recorder import Recorder
    from walnut_edge.recording.steps import FORMAT_VERSION, Session, describe_environment

    session = Session(
        format_version=FORMAT_VERSION,
        session_id=pipeline.session_id,
        source=pipeline.source.kind,
        environment=describe_environment(pipeline.detector.path),
        model=config.model,
        model_sha256=sha256(find_model(config.model)),
        classes=pipeline.detector.info.classes,
        threshold=pipeline.analyser.threshold,
        frozen_after_s=pipeline.source.frozen_after_s,
        quality=config.fitness,
        locate=config.locate.model_copy(update={"calibration": None}),
        calibration=pipeline.analyser.calibration,
    )
    forms = JsonForms(
        ResultFeed(pipeline).encode_body,
        lambda snapshot, limit: select_targets(snapshot, TargetsQuery(limit=limit)),
    )
    with closing(Recorder(pipeline, config.record, session, forms)) as recorder:
        yield recorder


def replay_pipeline(config: Config, faults: FaultLog) -> Pipeline:
    """Builds a pipeline with the recording's own settings, except for those that the config gives."""
    from walnut_edge.recording.replay import Boxes, ReplayAnalyser, ReplaySource, read_session
    from walnut_edge.recording.steps import describe_environment

    if config.capture.loop:
        raise WalnutError("a replay cannot loop, because its ids would come round again: remove capture.loop")
    path = Path(config.source.get_secret_value())
    session = read_session(path)
    model_is_given = "model" in config.model_fields_set
    use_recorded_model = not model_is_given and _has_model(session)
    detector = Detector(session.model if use_recorded_model else config.model, config.threads)
    same_model = sha256(detector.path) == session.model_sha256
    same_threshold = config.threshold in (None, session.threshold)
    quality, locate = _overridden(session.quality, config.fitness), _overridden(session.locate, config.locate)
    changed = (model_is_given and not same_model) or not same_threshold or _differ(quality, session.quality)
    if changed or locate.track_expiry_s != session.locate.track_expiry_s or config.replay.always_detect:
        boxes = Boxes.NEW
    elif same_model and session.environment == describe_environment(detector.path):
        boxes = Boxes.REPEATED
    elif detector.info.classes == session.classes:
        boxes = Boxes.STORED
    else:
        raise WalnutError(f"{path.name} was recorded with the model '{session.model}': give it with --model")

    settings = config.pipeline_settings()
    calibration = None if config.locate.calibration else session.calibration
    analysis = replace(settings.analysis, quality=quality, locate=locate, calibration=calibration)
    source = ReplaySource(path, session, boxes, config.capture.fps)
    # Another model's scores are on another scale, so it keeps its own threshold.
    follow_threshold = same_threshold and (same_model or boxes is Boxes.STORED)
    analyser = ReplayAnalyser(source, detector, analysis, follow_threshold)
    # With other boxes or geometry the map gives out other ids, and a report would fall on another nut.
    source.gives_reports = not (
        boxes is Boxes.NEW
        or _differ(locate, session.locate)
        or _differ(analyser.calibration, session.calibration)
    )
    return Pipeline(source, detector, settings, faults, analyser)


def _has_model(session: "Session") -> bool:
    try:
        return sha256(find_model(session.model)) == session.model_sha256
    except (WalnutError, OSError):
        return False


def _differ(first: BaseModel | None, second: BaseModel | None) -> bool:
    """Compares values, apart from the name of the calibration's file."""
    values = [each.model_dump(exclude={"calibration"}) if each else None for each in (first, second)]
    return values[0] != values[1]


def _overridden(stored: Settings, given: Settings) -> Settings:
    return stored.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})
