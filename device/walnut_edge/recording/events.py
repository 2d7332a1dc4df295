"""Turns what happens in the daemon into a recording's messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from walnut_edge.capture.exposure import Exposure
from walnut_edge.detect.results import encode
from walnut_edge.geometry.calibration import Calibration, CalibrationError
from walnut_edge.geometry.map_inputs import Clear, PoseBatch, Report
from walnut_edge.geometry.mapper import MapSnapshot
from walnut_edge.geometry.poses import HISTORY_S
from walnut_edge.geometry.transform import Transform
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult
from walnut_edge.recording import topics
from walnut_edge.recording.mcap_file import Topic
from walnut_edge.recording.pictures import Picture
from walnut_edge.recording.steps import Session, Step, StoredFrame
from walnut_edge.ros_messages import markers, standard
from walnut_edge.ros_messages.standard import NS_PER_S, Header

Messages = list[tuple[Topic, bytes]]

MARKER_LIFETIME_S = 2.0


@dataclass(frozen=True)
class JsonForms:
    """Gives results and targets the form in which the API serves them."""

    result: Callable[[FrameInfo, FrameResult], bytes]
    targets: Callable[[MapSnapshot, int | None], tuple[Sequence[Mapping[str, Any]], int]]  # with the total


class EventEncoder:
    """Give it the events in order. `epoch_ns` is the wall clock's reading at the monotonic clock's zero."""

    def __init__(self, session: Session, forms: JsonForms, epoch_ns: int) -> None:
        self._session, self._forms, self._epoch_ns = session, forms, epoch_ns
        mount = session.locate.mount.transform if session.locate.mount else Transform()
        self._mount = (*mount.translation_m.tolist(), *mount.rotation_xyzw.tolist())
        self._settings: dict[str, float | None] = {}
        self._fault: Fault | None = None

    def time_ns(self, monotonic_s: float) -> int:
        return self._epoch_ns + round(monotonic_s * NS_PER_S)

    def session(self) -> Messages:
        return [(topics.SESSION, standard.string(self._session.to_json()))]

    def frame(
        self,
        info: FrameInfo,
        outcome: FrameResult | Fault,
        picture: Picture | None,
        exposure: Exposure | None,
    ) -> Messages:
        header = self._header(info.frame.captured_s, topics.CAMERA_FRAME)
        # The mount is repeated, since /tf_static is lost on a viewer that starts in the middle.
        mount = (replace(header, frame_id=topics.FLANGE_FRAME), topics.CAMERA_FRAME, self._mount)
        messages = [
            *self._changed_settings(info.threshold, exposure),
            (topics.TF, standard.transforms(mount)),
        ]
        if calibration := self._session.calibration:
            messages += _camera_info(header, calibration, info)
        if picture:
            messages.append((topics.IMAGE, standard.compressed_image(header, picture.format, picture.data)))
        messages += _step(Step(frame=StoredFrame.of(info, outcome, picture.kind if picture else "none")))
        if isinstance(outcome, Fault):
            no_boxes = markers.box_marker(header, np.empty((0, 4), np.float32))
            return [*messages, (topics.BOXES, no_boxes), *self.fault(outcome)]
        self._fault = None
        return [
            *messages,
            (topics.BOXES, markers.box_marker(header, outcome.found.boxes)),
            (topics.DETECTIONS, standard.string(self._forms.result(info, outcome).decode())),
        ]

    def fault(self, fault: Fault) -> Messages:
        """Returns a message only for the first of a run of faults of one kind."""
        before, self._fault = self._fault, fault
        return [] if before and before.code == fault.code else [(topics.PROBLEMS, _json(asdict(fault)))]

    def map_input(self, given: PoseBatch | Report | Clear) -> Messages:
        if isinstance(given, Report):
            return [*_step(Step(report=given)), (topics.REPORTS, _json(asdict(given)))]
        if isinstance(given, Clear):
            return [*_step(Step(clear=given)), (topics.REPORTS, _json({**asdict(given), "cleared": True}))]
        links = [
            (self._header(pose.time_s, topics.BASE_FRAME), (*pose.translation_m, *pose.rotation_xyzw))
            for pose in given.poses
            if pose.time_s >= given.arrived_s - HISTORY_S  # An older one may be beyond any ROS stamp.
        ]
        return [
            *_step(Step(poses=given)),
            *((topics.FLANGE_POSE, standard.pose_stamped(header, pose)) for header, pose in links),
            (
                topics.TF,
                standard.transforms(*((header, topics.FLANGE_FRAME, pose) for header, pose in links)),
            ),
        ]

    def targets(self, snapshot: MapSnapshot, limit: int | None) -> Messages:
        """Returns the first `limit` targets in the API's order, or with None all of them."""
        if snapshot.time_s is None:
            return []
        targets, total = self._forms.targets(snapshot, limit)
        header = self._header(snapshot.time_s, topics.BASE_FRAME)
        return [
            (topics.TARGETS, _json({"total": total, "targets": targets})),
            (topics.MARKERS, markers.target_markers(header, targets, MARKER_LIFETIME_S)),
        ]

    def _changed_settings(self, threshold: float, exposure: Exposure | None) -> Messages:
        exposure, before = exposure or Exposure(), self._settings
        self._settings = {
            "threshold": threshold,
            "exposure_us": exposure.fixed_us,
            "max_exposure_us": exposure.ceiling_us,
        }
        return [] if self._settings == before else [(topics.SETTINGS, _json(self._settings))]

    def _header(self, monotonic_s: float, frame_id: str) -> Header:
        return Header(self.time_ns(monotonic_s), frame_id)


def _camera_info(header: Header, calibration: Calibration, info: FrameInfo) -> Messages:
    """Returns the calibration at the frame's size, or nothing if it is for another view."""
    height_px, width_px = info.frame.image.shape[:2]
    try:
        calibration.check_view((width_px, height_px), info.frame.crop_px)
    except CalibrationError:
        return []
    scale = width_px / calibration.image_width
    shift_px = (scale - 1) / 2  # (0, 0) is the middle of the first pixel, at either size.
    resize = np.array([[scale, 0, shift_px], [0, scale, shift_px], [0, 0, 1]])
    matrix = resize @ np.reshape(calibration.camera_matrix.data, (3, 3))
    model, coefficients = calibration.distortion_model, calibration.distortion_coefficients.data
    if model == "plumb_bob":
        coefficients = (*coefficients, 0)[:5]  # ROS expects all five.
    return [
        (topics.CAMERA_INFO, standard.camera_info(header, (width_px, height_px), matrix, model, coefficients))
    ]


def _step(step: Step) -> Messages:
    return [(topics.STEPS, standard.string(step.to_json()))]


def _json(body: Mapping[str, object]) -> bytes:
    return standard.string(encode(body).decode())
