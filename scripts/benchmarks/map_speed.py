#!/usr/bin/env python3
"""Times the map's update for one frame, with 50 nuts in view of 2,000. Prints JSON."""

import json
import time

import numpy as np

from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.map_inputs import FrameBoxes, PoseBatch
from walnut_edge.geometry.mapper import Mapper
from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.ranging import fit_cones
from walnut_edge.geometry.settings import LocateSettings

SIZE_PX, FOCAL_PX, FPS, POSES_PER_FRAME = (1280, 720), 700.0, 30, 8
ROWS, COLUMNS, SPACING_M, RANGE_M = 5, 400, 0.16, 0.92
SCAN_M_S, LATENCY_S, TIMED_FRAMES = 1.5, 0.05, 600


def time_map_updates() -> dict[str, float]:
    """Maps a wall of nuts in one pass, and then times frames while the camera swings along part of it."""
    rng = np.random.default_rng(0)
    x, y = np.meshgrid(np.arange(COLUMNS) * SPACING_M, (np.arange(ROWS) - (ROWS - 1) / 2) * SPACING_M)
    nuts_m = np.column_stack([x.ravel(), y.ravel(), RANGE_M + rng.uniform(-0.05, 0.05, x.size)])
    radii_m = rng.uniform(0.0175, 0.0275, (x.size, 1))
    lens = Lens(Calibration.pinhole(*SIZE_PX, FOCAL_PX))
    mapper = Mapper(lens, LocateSettings())
    scan_s = COLUMNS * SPACING_M / SCAN_M_S

    def camera_x_m(time_s: float) -> float:
        after_s = max(time_s - scan_s, 0)
        return float(SCAN_M_S * min(time_s, scan_s) - 1.2 * min(after_s, 1) + 0.3 * (np.cos(after_s) - 1))

    updates_ms, counts = [], []
    for time_s in np.arange(round(scan_s * FPS) + 2 * FPS + TIMED_FRAMES) / FPS:
        stamps_s = (time_s + np.arange(POSES_PER_FRAME) / (POSES_PER_FRAME * FPS)).tolist()
        mapper.apply(PoseBatch(tuple(Pose(t, (camera_x_m(t), 0, 0), (0, 0, 0, 1)) for t in stamps_s), time_s))
        offsets_m = nuts_m - (camera_x_m(time_s), 0, 0)
        # These are the tangents to each sphere, in each axis of the picture.
        middles = np.arctan2(offsets_m[:, :2], offsets_m[:, 2:])
        halves = np.arcsin(radii_m / np.hypot(offsets_m[:, :2], offsets_m[:, 2:]))
        boxes = FOCAL_PX * np.tan(np.hstack([middles - halves, middles + halves])) + np.tile(SIZE_PX, 2) / 2
        ids = np.flatnonzero((boxes[:, 0] > 0) & (boxes[:, 2] < SIZE_PX[0]) & (np.abs(middles[:, 0]) < 1))
        # Every frame's boxes are turned into cones for its own result, with or without a map.
        cones = fit_cones(boxes[ids] + rng.normal(0, 0.5, (len(ids), 4)), SIZE_PX, lens)
        frame = FrameBoxes(time_s + LATENCY_S, False, SIZE_PX, cones, np.full(len(ids), 0.9, np.float32), ids)
        began_s = time.thread_time()
        mapper.apply(frame)
        updates_ms.append(1000 * (time.thread_time() - began_s))
        counts.append(len(ids))
    timed_ms = updates_ms[-TIMED_FRAMES:]
    return {
        "targets": len(mapper.snapshot().targets),
        "in_view": round(float(np.mean(counts[-TIMED_FRAMES:]))),
        "mean_ms": round(float(np.mean(timed_ms)), 2),
        **{f"p{rank}_ms": round(float(np.percentile(timed_ms, rank)), 2) for rank in (50, 99)},
    }


if __name__ == "__main__":
    print(json.dumps(time_map_updates()))
