"""Keeps the frames that were mapped before the camera's latency was known, to pool them again once it is.

A fruit that was passed at speed in that time is placed only to several centimetres, too vaguely to be
picked, or to be recognised when it comes back into view.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from walnut_edge.geometry import viewpoints
from walnut_edge.geometry.poses import HISTORY_S
from walnut_edge.geometry.sightings import CameraState, Indices, Sightings, squared_lengths
from walnut_edge.geometry.target_store import TargetStore
from walnut_edge.geometry.targets import FREE

# Gives one frame's sightings and camera by the latency as it is now known, or None if they have no pose.
PoseAgain = Callable[[], tuple[Sightings, CameraState] | None]

KNOWN_SD_S = 0.015
# Until the latency is that well known, the frames are pooled again whenever its deviation halves.
SURER_RATIO = 2.0
# These bound the work, and keep each frame within the poses' history.
STEP_S, KEPT_S = 0.05, HISTORY_S - 1


@dataclass(frozen=True)
class _EarlyFrame:
    time_s: float
    duration_s: float
    rows: Indices  # of the store
    boxes: Indices
    pose_again: PoseAgain


class EarlyFrames:
    def __init__(self) -> None:
        self._frames: deque[_EarlyFrame] = deque()
        self._pooled_sd_s = 0.0  # the latency's largest deviation in the frames, as they were last pooled

    def add(
        self, rows: Indices, boxes: Indices, camera: CameraState, duration_s: float, pose_again: PoseAgain
    ) -> None:
        """Notes which box measured which row, if the latency is in doubt."""
        frames, time_s = self._frames, camera.time_s
        while frames and time_s - frames[0].time_s > KEPT_S:
            frames.popleft()
        due = not frames or time_s - frames[-1].time_s >= STEP_S
        if due and len(rows) and camera.latency.sd_s > KNOWN_SD_S:
            frames.append(_EarlyFrame(time_s, max(duration_s, STEP_S), rows.copy(), boxes, pose_again))
            self._pooled_sd_s = max(self._pooled_sd_s, camera.latency.sd_s)

    def join(self, old_row: int, young_row: int, young_since_s: float) -> None:
        """Gives an old target the boxes of a young one."""
        for frame in self._frames:
            if frame.time_s >= young_since_s:
                frame.rows[frame.rows == young_row] = old_row

    def pool_again(self, store: TargetStore, latency_sd_s: float) -> Indices:
        """Replaces the viewpoints of targets that were seen in these frames alone, if more is now known.

        Returns their rows, which are still to be fitted.
        """
        known = latency_sd_s <= KNOWN_SD_S
        if not self._frames or not (known or SURER_RATIO * latency_sd_s < self._pooled_sd_s):
            return np.empty(0, np.intp)
        first_seen_s, centres_m = store.table["first_seen_s"], store.table["sphere_m"][:, :3]
        early = (store.table["id"] != FREE) & (first_seen_s >= self._frames[0].time_s)
        pooled, slips_m2 = np.zeros_like(store.viewpoints), np.zeros(len(early))
        for frame in self._frames:
            # A row whose target is younger than the frame has been freed and used again.
            kept = early[frame.rows] & (first_seen_s[frame.rows] <= frame.time_s)
            if kept.any() and (posed := frame.pose_again()):
                sightings, camera = posed
                rows, boxes = frame.rows[kept], frame.boxes[kept]
                viewpoints.add_boxes(
                    pooled, rows, centres_m[rows], sightings, boxes, camera, frame.duration_s
                )
                sweeps_m2_s2 = squared_lengths(camera.sweep_m_s(centres_m[rows] - camera.pose.translation_m))
                slips_m2[rows] = np.maximum(
                    slips_m2[rows], sweeps_m2_s2 * (camera.time_s - frame.time_s) ** 2
                )
        # As much sway as the wrong latency explains may have been none.
        swings_m2 = store.table["swing_variance_m2"]
        swings_m2 -= np.clip(swings_m2, 0, slips_m2)
        rows = np.flatnonzero(pooled[:, viewpoints.WEIGHT].any(axis=1))
        store.viewpoints[rows], self._pooled_sd_s = pooled[rows], latency_sd_s
        if known:
            self._frames.clear()
        return rows
