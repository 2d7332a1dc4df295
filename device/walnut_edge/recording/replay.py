"""Replays a recording as a source, with its poses and reports in their first order and on their own clock."""

import json
import logging
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.pace import ticks
from walnut_edge.common.validation import first_fault
from walnut_edge.detect.detector import Detector
from walnut_edge.geometry.calibration import CalibrationError
from walnut_edge.geometry.mapper import Mapper
from walnut_edge.pipeline.analysis import FrameAnalyser
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.settings import AnalysisSettings
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult, Snapshot
from walnut_edge.recording import topics
from walnut_edge.recording.mcap_file import DamagedRecordingError, read_messages
from walnut_edge.recording.pictures import blank_image
from walnut_edge.recording.steps import FORMAT_VERSION, Session, Step, StoredFrame
from walnut_edge.ros_messages.standard import NS_PER_S, read_compressed_image, read_string

log = logging.getLogger(__name__)

# A longer time with no frame is skipped, or the daemon would take the source for stuck.
MAX_PAUSE_S = 2.0


class Boxes(StrEnum):
    """Where a replay's boxes and ids come from."""

    REPEATED = "detecting again"  # until the first picture that is not exact, and stored from then on
    STORED = "stored boxes"
    NEW = "detecting anew"  # in whatever pictures there are


@dataclass(frozen=True, kw_only=True)
class ReplayFrame(Frame):
    """A recorded frame, whose `captured_s` is when it was played."""

    stored: StoredFrame
    boxes: Boxes


def read_session(path: Path) -> Session:
    """Reads the first message of a recording. Raises `SourceError` if the file is not one of ours."""
    try:
        topic, _, message = next(read_messages(path), ("", 0, b""))
        if topic != topics.SESSION.name:
            raise SourceError(f"{path.name} was not recorded by `walnut serve --record`")
        text = read_string(message)
        if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
            raise SourceError(f"{path.name} is in format {version}, which is too new: upgrade walnut-edge")
        return Session.model_validate_json(text)
    except ValidationError as error:
        raise SourceError(f"{path.name} has a session that cannot be read: {first_fault(error)}") from error
    except (DamagedRecordingError, ValueError, LookupError, TypeError) as error:
        raise SourceError(f"{path.name} is not an MCAP file, or its start is damaged") from error


class ReplaySource(FrameSource):
    """Gives the recorded frames, and between them gives the recorded poses and reports to `mapper`."""

    kind = "replay"
    live = drops_frames = False
    mapper: Mapper
    gives_reports = True

    def __init__(self, path: Path, session: Session, boxes: Boxes, fps: float | None) -> None:
        self.name = f"{path.name} ({boxes})"
        self.frozen_after_s = session.frozen_after_s
        self._path, self._boxes, self._fps = path, boxes, fps
        self._recorded_s, self._played_s = 0.0, time.monotonic()  # of the last frame
        self._started = False

    def clock(self) -> float:
        """Returns the time on the recording's monotonic clock."""
        return self._recorded_s + time.monotonic() - self._played_s

    def frames(self) -> Generator[Frame, None, None]:
        # Playing again after a failure would give the map the same steps twice.
        if self._started:
            return
        self._started, self.ending = True, "could not be played to its end"
        clock, played = ticks(self._fps) if self._fps else None, 0
        last_s: tuple[float, float] | None = None  # the last frame's time in the file, and when it was due
        try:
            for logged_s, step, picture in self._steps():
                # The pipeline finishes with one frame before it asks for the next, so the order holds.
                if given := step.poses or step.clear or (step.report if self.gives_reports else None):
                    self.mapper.apply(given)
                elif step.frame and (frame := self._frame(step.frame, picture)):
                    due_s = next(clock) if clock else _wait_for_turn(logged_s, last_s)
                    last_s, played = (logged_s, due_s), played + 1
                    self._recorded_s, self._played_s = step.frame.captured_s, time.monotonic()
                    yield replace(frame, captured_s=self._played_s)
        except (DamagedRecordingError, ValidationError):
            self.ending = f"is cut short or damaged: only its first {played} frames were played"
        else:
            self.ending = FrameSource.ending if played else "has no frames to play"

    def _steps(self) -> Iterator[tuple[float, Step, bytes | None]]:
        """Yields each step with its time in the file, and with the picture that came just before it."""
        picture = None
        for topic, time_ns, message in read_messages(self._path):
            if topic == topics.IMAGE.name:
                picture = read_compressed_image(message)
            elif topic == topics.STEPS.name:
                yield time_ns / NS_PER_S, Step.model_validate_json(read_string(message)), picture
                picture = None

    def _frame(self, stored: StoredFrame, picture: bytes | None) -> ReplayFrame | None:
        """Returns the frame to play, or None if it has no picture and its stored boxes are not wanted."""
        image = cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_COLOR) if picture else None
        if self._boxes is Boxes.REPEATED and (image is None or stored.picture != "exact"):
            log.info("frame %d has no exact picture, so the stored boxes are served from here", stored.seq)
            self._boxes, self.name = Boxes.STORED, f"{self._path.name} ({Boxes.STORED})"
        if image is None:
            if self._boxes is Boxes.NEW:
                return None
            image = blank_image((stored.height_px, stored.width_px, 3)).copy()
        pixels = cast(NDArray[np.uint8], image)
        return ReplayFrame(pixels, 0, sensor=stored.sensor, stored=stored, boxes=self._boxes)


def _wait_for_turn(logged_s: float, last_s: tuple[float, float] | None) -> float:
    """Sleeps until a frame is due, and returns that time. Lateness is not made up."""
    now_s = time.monotonic()
    due_s = max(now_s, last_s[1] + min(logged_s - last_s[0], MAX_PAUSE_S)) if last_s else now_s
    time.sleep(due_s - now_s)
    return due_s


class ReplayAnalyser(FrameAnalyser):
    """Analyses each frame at its recorded time, and then dates the snapshot to when it was played."""

    def __init__(
        self, source: ReplaySource, detector: Detector, settings: AnalysisSettings, follow_threshold: bool
    ) -> None:
        super().__init__(source, detector, settings)
        self._follow_threshold = follow_threshold
        source.mapper, self.mapper.clock = self.mapper, source.clock

    def analyse(self, frame: Frame) -> Snapshot:
        assert isinstance(frame, ReplayFrame)
        stored = frame.stored
        if self._follow_threshold:
            self.threshold = stored.threshold
        recorded = Frame(frame.image, stored.captured_s, stored.exposure_began_s, frame.sensor)
        if frame.boxes is Boxes.STORED:
            info = FrameInfo(stored.seq, recorded, datetime.now(UTC), stored.quality, stored.threshold)
            seen = Snapshot(info.repeated(stored.repeat_s), self._stored_outcome(frame))
        else:
            seen = self.detect_and_track(recorded, stored.plan)
        located = self.locate_and_map(seen)
        assert located.info
        played = replace(located.info, seq=stored.seq, frame=frame, captured_at=datetime.now(UTC))
        return replace(located, info=played)

    def _stored_outcome(self, frame: ReplayFrame) -> FrameResult | Fault:
        stored = frame.stored
        try:
            if self.calibration:  # The config may give another calibration than the recording's.
                self.calibration.check_view((stored.width_px, stored.height_px), frame.crop_px)
        except CalibrationError as error:
            return Fault(FaultCode.WRONG_CALIBRATION, str(error))
        return stored.outcome if isinstance(stored.outcome, Fault) else stored.outcome.restored()
