"""Collects pictures and poses for hand-eye calibration from a running daemon, whenever the arm rests."""

import base64
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from walnut_edge.client import Client, NoResult
from walnut_edge.common.files import write_whole
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.transform import Transform

POLL_S = 0.02
# The arm must rest for this long before a picture, which outlasts a camera's latency, and then after it.
BEFORE_S, AFTER_S = 1.0, 0.3
MIN_POSES = 4
SILENT_S = 10.0
# These are (metres, radians). At rest, no pose strays far, and the mean does not drift from half to half.
MAX_STRAY, MAX_DRIFT = (0.006, math.radians(1.2)), (0.0015, math.radians(0.3))
NEW_POSE = (0.03, math.radians(5))
HEADER = "image,x_m,y_m,z_m,qx,qy,qz,qw\n"

TimedPose = tuple[float, Transform]


def collect_pairs(client: Client, table: Path) -> Iterator[Path]:
    """Saves a picture beside `table` each time that the arm rests in a new pose, and yields its path."""
    if table.exists() or any(table.parent.glob("board-*.jpg")):
        raise WalnutError(f"{table.parent} already holds a collection: give a new folder")
    table.parent.mkdir(parents=True, exist_ok=True)
    lines = [HEADER]
    for jpeg, rest in _watch_rests(client):
        picture = table.with_name(f"board-{len(lines):03}.jpg")
        write_whole(picture, jpeg)
        numbers = (f"{value:.6f}" for value in (*rest.translation_m, *rest.rotation_xyzw))
        lines.append(f"{picture.name},{','.join(numbers)}\n")
        write_whole(table, "".join(lines).encode())
        yield picture


def resting_pose(window: Sequence[TimedPose]) -> Transform | None:
    """Returns the mean of the poses, or None if they show the arm moving."""
    poses = [pose for _, pose in window]
    mean, half = _mean(poses), len(poses) // 2
    steady = _within(_mean(poses[:half]), _mean(poses[half:]), MAX_DRIFT)
    return mean if steady and all(_within(pose, mean, MAX_STRAY) for pose in poses) else None


def _watch_rests(client: Client) -> Iterator[tuple[bytes, Transform]]:
    """Yields a JPEG and the flange's pose, each time that the arm has rested in a new pose."""
    window: list[TimedPose] = []
    last, jpeg, taken_s = None, None, 0.0
    for time_s, pose in _watch_poses(client):
        window.append((time_s, pose))
        if len(window) < MIN_POSES or time_s - window[0][0] < BEFORE_S:
            continue
        rest = resting_pose(window)
        if rest is None or (last and _within(rest, last, NEW_POSE)):
            window, jpeg = [each for each in window if time_s - each[0] < 0.9 * BEFORE_S], None
        elif jpeg is None:
            try:
                preview = client.request("GET", f"/v1/preview?max_age_ms={500 * BEFORE_S}")
            except NoResult:
                if time_s - window[0][0] > SILENT_S:
                    raise
                continue  # A late frame should not end a collection.
            jpeg, taken_s = base64.b64decode(preview["jpeg_base64"]), time_s
        elif time_s - taken_s >= AFTER_S:
            yield jpeg, rest
            last, window, jpeg = rest, [], None


def _watch_poses(client: Client) -> Iterator[TimedPose]:
    """Yields the daemon's newest pose whenever it changes."""
    newest_s, heard_s = -math.inf, time.monotonic()
    while time.monotonic() - heard_s < SILENT_S:
        pose = client.request("GET", "/v1/poses")["newest"]
        if pose and pose["time_s"] > newest_s:
            yield pose["time_s"], Transform.from_xyzw(pose["translation_m"], pose["rotation_xyzw"])
            newest_s, heard_s = pose["time_s"], time.monotonic()
        time.sleep(POLL_S)
    raise WalnutError(f"no pose has come for {SILENT_S:g} s: the arm must keep posting to /v1/poses")


def _mean(poses: Sequence[Transform]) -> Transform:
    """Averages poses that are close together."""
    steps = [poses[0].inverse() @ pose for pose in poses]
    step = np.mean([(each.translation_m, each.rotation_vector_rad) for each in steps], axis=0)
    return poses[0] @ Transform.from_rotation_vector(*step)


def _within(a: Transform, b: Transform, limits: tuple[float, float]) -> bool:
    step = a.inverse() @ b
    return math.hypot(*step.translation_m) <= limits[0] and math.hypot(*step.rotation_vector_rad) <= limits[1]
