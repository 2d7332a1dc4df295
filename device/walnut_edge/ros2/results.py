"""Fetches detections and targets from the daemon, and publishes those that are fresh.

While the daemon is blind, stale or away, nothing is published. An empty message would say "saw none".
"""

import json
import math
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from walnut_edge.client import Client, NoResult
from walnut_edge.ros2.clock import RosClock
from walnut_edge.ros2.health import Health, Level
from walnut_edge.ros_messages import standard
from walnut_edge.ros_messages.markers import target_markers, xyz
from walnut_edge.ros_messages.standard import NS_PER_S, Header, PoseValues

if TYPE_CHECKING:
    from walnut_edge.api.schemas import LiveResult

Publish = Callable[[str, bytes], None]  # takes a topic and a message in CDR

DETECTIONS, DETECTION_POINTS = "walnut/detections", "walnut/detection_points"
TARGETS, TARGET_POSES, MARKERS = "walnut/targets", "walnut/target_poses", "walnut/markers"
WAIT_S, SYNC_PERIOD_S = 0.25, 10.0
MAX_TARGETS = 200
MARKER_LIFETIME_S = 1.0
POINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("score", "<f4"), ("track_id", "<u4")])
NO_ANSWER = Health(Level.STALE, "no-answer", "no-answer: the daemon has not answered")


class DetectionRelay:
    """Publishes each frame's result once, stamped with the time of its capture."""

    def __init__(
        self, client: Client, clock: RosClock, publish: Publish, camera_frame: str, max_age_ms: float
    ) -> None:
        self._client, self._clock, self._publish = client, clock, publish
        self._camera_frame, self._max_age_ms = camera_frame, max_age_ms
        self._last: LiveResult | None = None
        self._offset_s = self._synced_s = 0.0
        self.health = NO_ANSWER

    def relay(self) -> None:
        """Waits briefly for the next result, and publishes it."""
        try:
            result = self._client.detections(after=self._last, max_age_ms=self._max_age_ms, timeout_s=WAIT_S)
            captured_s = self._captured_s(result)
            self._last, age_ms = result, round(1000 * (time.monotonic() - captured_s), 1)
            _check_fresh(age_ms, self._max_age_ms)
        except NoResult as error:
            self._note_failure(error)
            return
        header = Header(self._clock.to_stamp_ns(captured_s), self._camera_frame)
        self._publish(DETECTIONS, _json_message(header, {**result, "age_ms": age_ms}))
        # Without a calibration no fruit has a position, and an empty cloud would say that there is none.
        if all(nut["no_position_reason"] != "no-calibration" for nut in result["detections"]):
            points = [
                (*xyz(position), nut["score"], nut["track_id"])  # type: ignore[arg-type]
                for nut in result["detections"]
                if (position := nut["position_m"])
            ]
            self._publish(DETECTION_POINTS, standard.point_cloud(header, np.array(points, POINT)))
        values = {"session_id": result["session_id"], "age_ms": age_ms, "count": len(result["detections"])}
        self.health = Health.of_success(result["live"], values)

    def _captured_s(self, result: "LiveResult") -> float:
        """Returns when a frame was captured, on this machine's clock. `age_ms` leaves out the journey."""
        latest_s = time.monotonic() - result["age_ms"] / 1000
        if result["source"] == "replay":  # Its clock is the recording's.
            return latest_s
        # Clocks drift apart, and after a reboot the daemon's starts again.
        restarted = not self._last or self._last["session_id"] != result["session_id"]
        if restarted or time.monotonic() - self._synced_s > SYNC_PERIOD_S:
            self._offset_s, self._synced_s = self._client.sync_clock(), time.monotonic()
        return min(result["captured_monotonic_s"] - self._offset_s, latest_s)

    def _note_failure(self, error: NoResult) -> None:
        """Records why there is no result. A wait that ran out is no fault while the last result is fresh."""
        if error.code == "timeout":
            try:
                self._client.detections(max_age_ms=self._max_age_ms, timeout_s=0)
            except NoResult as cause:
                error = cause
            else:
                return
        self.health = Health.of_failure(error)


class TargetRelay:
    """Publishes the head of the map's list: open targets first, and near before far."""

    def __init__(
        self,
        client: Client,
        clock: RosClock,
        publish: Publish,
        base_frame: Callable[[], str],
        max_age_ms: float,
    ) -> None:
        self._client, self._clock, self._publish = client, clock, publish
        self._base_frame, self._max_age_ms = base_frame, max_age_ms
        self.health = NO_ANSWER

    def relay(self) -> None:
        asked_s = time.monotonic()
        try:
            reply = self._client.targets(limit=MAX_TARGETS)
            # The daemon judges the map's age, which includes a wait for poses. The journey is judged here.
            journey_ms = 1000 * (time.monotonic() - asked_s)
            _check_fresh(journey_ms, self._max_age_ms)
        except NoResult as error:
            if self.health.level <= Level.WARN:
                header = Header(self._clock.now_ns(), self._base_frame())
                self._publish(MARKERS, target_markers(header, [], MARKER_LIFETIME_S))
            self.health = Health.of_failure(error)
            return
        targets, age_ms = reply["targets"], round((reply["age_ms"] or 0) + journey_ms, 1)
        header = Header(self._clock.to_stamp_ns(time.monotonic() - age_ms / 1000), self._base_frame())
        pickable = [each for each in targets if each["state"] == "open" and each["reachable"] is not False]
        self._publish(TARGETS, _json_message(header, {**reply, "age_ms": age_ms}))
        self._publish(TARGET_POSES, standard.pose_array(header, [approach_pose(each) for each in pickable]))
        self._publish(MARKERS, target_markers(header, targets, MARKER_LIFETIME_S))
        self.health = Health.of_success(reply["live"], {"total": reply["total"], "pickable": len(pickable)})


def approach_pose(target: Mapping[str, Any]) -> PoseValues:
    """Returns a pose at the nut's centre, whose z axis points into it from its clearest side."""
    x, y, z = (-part for part in xyz(target["clearest_direction"]))
    # The shortest turn from the z axis to a direction. To the opposite direction, any half turn will do.
    turn = (-y, x, 0, math.hypot(x, y, z) + z) if (x or y or z > 0) else (1, 0, 0, 0)
    return (*xyz(target["position_m"]), *(part / math.hypot(*turn) for part in turn))


def _check_fresh(age_ms: float, max_age_ms: float) -> None:
    """Refuses a result that has grown too old on its way."""
    if age_ms > max_age_ms:
        raise NoResult("stale", f"the result was {age_ms:.0f} ms old on arrival; the limit is {max_age_ms:g}")


def _json_message(header: Header, body: Mapping[str, object]) -> bytes:
    """Encodes JSON as a `std_msgs/String`. That type has no header, so the JSON is given one."""
    sec, nanosec = divmod(header.stamp_ns, NS_PER_S)
    stamped = {"header": {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": header.frame_id}, **body}
    return standard.string(json.dumps(stamped))
