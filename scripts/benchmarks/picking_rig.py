"""A simulated arm whose camera reaches a private daemon as a late, jittery MJPEG stream.

The daemon is told nothing of the scene or of when a frame was exposed. The rig keeps the truth, for scoring.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np

from walnut_edge.capture.pace import ticks
from walnut_edge.client import Client
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.transform import Transform
from walnut_edge.pipeline.simulator import Grip, Simulator
from walnut_edge.synthetic.canopy import Canopy, CanopyView
from walnut_edge.synthetic.patches import PinholeCamera

SIZE_PX, FOCAL_PX = (640, 360), 600.0
MOUNT = Transform.from_rotation_vector((0, -0.03, -0.04), (-0.1, 0.02, 0))
GRIPPER_M, GRIP_TOLERANCE_M = np.array([0, 0, 0.12]), 0.01
TURN_RAD_S = math.radians(90)
JITTER_S = 0.008  # the mean of a frame's further, exponential delay
POSTS_PER_S = 25


@dataclass(frozen=True)
class RigSettings:
    model: str
    fps: float
    latency_s: float
    pose_hz: float
    stamped: bool  # Otherwise each pose goes alone, with no time.


class Rig:
    """It is an `Arm` for pick_loop.py."""

    url: str
    client: Client

    def __init__(self, canopy: Canopy, seed: int, settings: RigSettings) -> None:
        self.simulator = Simulator(canopy, PinholeCamera(*SIZE_PX, FOCAL_PX), MOUNT, time.monotonic(), seed)
        self.sent: deque[tuple[float, CanopyView]] = deque(maxlen=30)  # each frame's truth, and when it went
        self.most_visible = np.zeros(len(canopy.nuts().ids))  # by nut
        self.grips: list[Grip] = []
        self.closed = threading.Event()
        self._settings, self._rng = settings, np.random.default_rng(seed)

    def move(self, flange: Transform, speed_m_s: float) -> None:
        self.simulator.move(flange, time.monotonic(), speed_m_s, TURN_RAD_S)
        time.sleep(max(self.simulator.arrival_s - time.monotonic(), 0))

    def grip(self) -> bool:
        self.grips.append(self.simulator.grip(time.monotonic(), GRIPPER_M, GRIP_TOLERANCE_M))
        return self.grips[-1].picked

    def jpegs(self) -> Iterator[bytes]:
        for now_s in ticks(self._settings.fps):
            if self.closed.is_set():
                return
            view = self.simulator.view(now_s - self._settings.latency_s - self._rng.exponential(JITTER_S))
            self.most_visible[view.ids] = np.maximum(self.most_visible[view.ids], view.visible)
            jpeg = cv2.imencode(".jpg", view.image, (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()
            self.sent.append(
                (time.monotonic(), replace(view, image=view.image[:0], depth_m=view.depth_m[:0]))
            )
            yield jpeg

    def stream_poses(self) -> None:
        rate_hz, since_s = self._settings.pose_hz, time.monotonic()
        for now_s in ticks(min(rate_hz, POSTS_PER_S) if self._settings.stamped else rate_hz):
            if self.closed.is_set():
                return
            if self._settings.stamped:
                due = range(math.floor(since_s * rate_hz) + 1, math.floor(now_s * rate_hz) + 1)
                self.client.send_poses(
                    vars(self.simulator.read_pose(tick / rate_hz, noise=1)) for tick in due
                )
            else:
                pose = vars(self.simulator.read_pose(now_s, noise=1)) | {"time_s": None}
                self.client.request("POST", "/v1/poses", {"poses": [pose]})
            since_s = now_s


@contextmanager
def start_rig(canopy: Canopy, seed: int, settings: RigSettings) -> Iterator[Rig]:
    """Serves the rig's camera on loopback, starts a daemon on it, and streams poses to that."""
    cv2.setNumThreads(1)
    rig = Rig(canopy, seed, settings)

    class Camera(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            with suppress(OSError):
                self.wfile.write(
                    b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n"
                )
                for jpeg in rig.jpegs():
                    head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")

    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Camera))
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        rig.url = stack.enter_context(_daemon(f"http://127.0.0.1:{server.server_port}/", settings.model))
        rig.client = Client(rig.url)
        poses = threading.Thread(target=rig.stream_poses)
        poses.start()
        stack.callback(poses.join)
        stack.callback(rig.closed.set)
        rig.client.detections(timeout_s=30)
        yield rig


@contextmanager
def _daemon(source: str, model: str) -> Iterator[str]:
    """Runs `walnut serve` with the rig's calibration and mount, and gives its URL."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "camera.yaml").write_text(Calibration.pinhole(*SIZE_PX, FOCAL_PX).to_yaml())
        config, log = Path(folder, "walnut.toml"), Path(folder, "log")
        config.write_text(
            'threads = 1\n[locate]\ncalibration = "camera.yaml"\n[locate.mount]\n'
            f"translation_m = {MOUNT.translation_m.tolist()}\n"
            f"rotation_xyzw = {MOUNT.rotation_xyzw.tolist()}\n"
        )
        command = [sys.executable, "-m", "walnut_edge", "serve", f"--config={config}", "--port=0"]
        command += [f"--source={source}", f"--model={model}"]
        env = {name: value for name, value in os.environ.items() if name != "WALNUT_TOKEN"}
        with log.open("w") as output, subprocess.Popen(command, env=env, stderr=output) as process:
            try:
                while not (announced := re.search(r" on (http://127\.0\.0\.1:\d+)\n", log.read_text())):
                    if process.poll() is not None:
                        raise RuntimeError(f"the daemon did not start: {log.read_text()}")
                    time.sleep(0.1)
                yield announced[1]
            finally:
                process.terminate()
