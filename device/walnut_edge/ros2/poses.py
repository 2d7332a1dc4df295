"""Forwards the flange's poses from a ROS topic to the daemon."""

import math
import time
from collections import deque
from typing import Any

from walnut_edge.client import Client, NoResult
from walnut_edge.ros2.clock import RosClock
from walnut_edge.ros2.health import Health, Level
from walnut_edge.ros_messages.standard import Header, PoseValues

DEFAULT_BASE_FRAME = "base_link"
MAX_BATCH = 1000
MAX_AGE_S, MAX_AHEAD_S = 2.0, 0.05
QUATERNION_TOLERANCE = 0.01
NO_POSES = Health(Level.WARN, "no-poses", "no-poses: nothing is being forwarded from walnut/flange_pose")


class PoseForwarder:
    """One thread gives it poses with `receive`, and another sends them in batches with `send`."""

    def __init__(self, client: Client, clock: RosClock, base_frame: str | None) -> None:
        self._client, self._clock, self._base_frame = client, clock, base_frame
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_BATCH)
        self._sent = self._refused = NO_POSES
        self._unstamped = False

    @property
    def base_frame(self) -> str:
        """The frame that was asked for, or else that of the first pose."""
        return self._base_frame or DEFAULT_BASE_FRAME

    @property
    def health(self) -> Health:
        sent = self._sent.or_expired(NO_POSES)
        return sent if self._refused is NO_POSES else self._refused.or_expired(sent)

    def receive(self, header: Header, pose: PoseValues) -> None:
        """Queues a pose. A bad one is left out here, since the daemon would refuse its whole batch."""
        self._unstamped = not header.stamp_ns
        time_s = time.monotonic() if self._unstamped else self._clock.to_monotonic_s(header.stamp_ns)
        self._base_frame = self._base_frame or header.frame_id
        try:
            self.check_frame(header)
            _check_pose(pose, time.monotonic() - time_s)
        except NoResult as error:
            self._refused = Health.of_failure(error)
        else:
            self._waiting.append({"time_s": time_s, "translation_m": pose[:3], "rotation_xyzw": pose[3:]})

    def check_frame(self, header: Header) -> None:
        if header.frame_id not in ("", self.base_frame):
            raise NoResult("wrong-frame", f"the frame is '{header.frame_id}', and not '{self.base_frame}'")

    def send(self) -> None:
        """Sends what has arrived. A batch that fails is dropped, because its frames have gone by."""
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not (poses := [pose for pose in waiting if time.monotonic() - pose["time_s"] <= MAX_AGE_S]):
            return
        try:
            self._client.send_poses(poses)
        except NoResult as error:
            self._sent = Health.of_failure(error)
            return
        if self._unstamped:
            self._sent = Health(Level.WARN, "unstamped", "unstamped: poses are timed by their arrival")
        else:
            age_ms = round(1000 * (time.monotonic() - poses[-1]["time_s"]), 1)
            self._sent = Health(Level.OK, "ok", "ok", {"age_ms": age_ms})


def _check_pose(pose: PoseValues, age_s: float) -> None:
    if not -MAX_AHEAD_S <= age_s <= MAX_AGE_S:
        when = f"{abs(age_s):.2f} s {'ago' if age_s > 0 else 'ahead'}"
        raise NoResult("wrong-time", f"a pose is stamped {when}: check the machines' clocks and use_sim_time")
    if not (math.isfinite(sum(pose)) and abs(math.hypot(*pose[3:]) - 1) <= QUATERNION_TOLERANCE):
        raise NoResult("bad-pose", "a pose needs a finite position and a unit quaternion")
