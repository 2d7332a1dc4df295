"""Gives each frame the pose at its exposure, and keeps the map of targets from them.

One lock guards it all, and nothing here reads a clock, so the order of the inputs decides the map.
Poses and polls come through an event loop, so they do not wait for that lock while a frame holds it.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.latency import Latency, LatencyEstimator
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.map_inputs import Clear, FrameBoxes, MapInput, PoseBatch, Report
from walnut_edge.geometry.poses import SMOOTHING_S, FittedPose, NoPose, Pose, PoseBuffer
from walnut_edge.geometry.settings import LocateSettings, Reach
from walnut_edge.geometry.sightings import CameraState, Mask, Sightings, lengths
from walnut_edge.geometry.target_map import TargetMap
from walnut_edge.geometry.targets import TARGET, State, TargetTable, states, sway_m
from walnut_edge.geometry.transform import Floats, Transform

FrameOutcome = Literal["mapped", "no_pose", "pose_jumped", "disagreed"]

# A frame waits this long for its poses, which may come in batches.
MAX_WAIT_S, MAX_WAITING = 5.0, 600
# A backlog is worked off this many frames at a time, so that no frame's result is held up for long.
MAX_FRAMES_AT_ONCE = 8
MAX_MOTION_WINDOW_S = 0.25
# After a snapshot has been asked for, this many frames each leave one ready.
READY_FRAMES = 30
# A fruit should have been found only if it spans this many pixels, and is this many radii inside the frame.
MIN_EXPECTED_PX, EDGE_RADII = 16, 1.3


@dataclass(frozen=True)
class MapSnapshot:
    """The map at one moment. Nothing in it is modified, and its properties have one row for each target."""

    targets: TargetTable
    time_s: float | None  # the exposure of the last frame that was mapped
    camera: Transform | None  # at that exposure
    disagreed_for_s: float  # how long the frames since then have disagreed with the map
    moves: int  # how often the map has been begun again because the platform moved
    reach: Reach | None

    @cached_property
    def states(self) -> NDArray[np.int64]:
        return states(self.targets)

    @cached_property
    def sds_m(self) -> Floats:
        """The standard deviation of each position, in its least sure direction."""
        return np.sqrt(_largest_eigenvalues(self.targets["covariance_m2"][:, :3, :3]))

    @cached_property
    def sways_m(self) -> Floats:
        return sway_m(self.targets["swing_variance_m2"])

    @cached_property
    def reachable(self) -> Mask | None:
        return self.reach.contains(self.targets["sphere_m"][:, :3]) if self.reach else None


@dataclass(frozen=True)
class PoseStatus:
    newest: Pose | None
    latency: Latency
    frames: dict[FrameOutcome, int]
    last_outcome: FrameOutcome | None


class Mapper:
    """Takes poses, frames and reports from any thread. With no lens it keeps poses, but no map."""

    def __init__(self, lens: Lens | None, settings: LocateSettings) -> None:
        self.settings = settings
        self.calibrated = lens is not None
        self.journal: Callable[[MapInput], None] | None = None  # is given each input, with the lock held
        self.clock: Callable[[], float] = time.monotonic  # for callers, so that a replay can set the time
        self._lens = lens
        self._lock = threading.Lock()
        self._mount = settings.mount.transform if settings.mount else Transform()
        self._poses = PoseBuffer()
        self._timing = LatencyEstimator(False, self._mount)
        self._map = TargetMap(settings, _half_field_rad(lens) if lens else 0)
        self._waiting: deque[FrameBoxes] = deque(maxlen=MAX_WAITING)
        self._newest_frame_s = self._cleared_s = -math.inf
        self._camera: CameraState | None = None
        self._disagreed_for_s = 0.0
        self._outcomes: Counter[FrameOutcome] = Counter()
        self._last_outcome: FrameOutcome | None = None
        self._snapshot: MapSnapshot | None = None
        self._frames_unread = READY_FRAMES
        self._arrived: deque[PoseBatch] = deque()  # Whoever next holds the lock adds these to the poses.
        self.posed_until_s = -math.inf  # how far the poses reached when the last frame came

    def apply(self, given: MapInput) -> TargetTable:
        """Takes one input. Returns the targets that a `Report` or `Clear` concerned, and otherwise none."""
        concerned = np.empty(0, TARGET)
        if isinstance(given, PoseBatch):
            self._arrived.append(given)
            if self._lock.acquire(blocking=False):
                try:
                    self._add_arrived_poses()
                finally:
                    self._lock.release()
            return concerned
        with self._locked():
            if self.journal:
                self.journal(given)
            match given:
                case FrameBoxes():
                    self._add_frame(given)
                    self._frames_unread += 1
                case Report():
                    concerned = self._map.store.report(
                        given.target_id, State[given.state.upper()], given.time_s
                    )
                case Clear():
                    concerned = self._map.listed()
                    self._map.clear()
                    self._cleared_s, self._disagreed_for_s = given.time_s, 0.0
            self._snapshot = self._take_snapshot() if self._frames_unread < READY_FRAMES else None
            return concerned

    def snapshot(self) -> MapSnapshot:
        """Returns the map as the last finished input left it."""
        self._frames_unread = 0
        if ready := self._snapshot:
            return ready
        with self._locked():
            self._snapshot = self._take_snapshot()
            return self._snapshot

    def pose_status(self) -> PoseStatus:
        with self._locked():
            return PoseStatus(
                self._poses.newest, self._timing.latency, dict(self._outcomes), self._last_outcome
            )

    def flange_at(self, time_s: float) -> FittedPose | NoPose:
        with self._locked():
            return self._poses.at(time_s)

    def flange_known_at(self, time_s: float) -> Transform | None:
        """Returns the flange's pose if it was known when the last frame came, as it is in a replay too."""
        fitted = self.flange_at(time_s) if time_s <= self.posed_until_s else None
        return fitted.flange if isinstance(fitted, FittedPose) else None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            self._add_arrived_poses()
            yield

    def _add_arrived_poses(self) -> None:
        while self._arrived:
            batch = self._arrived.popleft()
            if self.journal:
                self.journal(batch)
            self._poses.add(batch.poses)

    def _take_snapshot(self) -> MapSnapshot:
        time_s, pose = (self._camera.time_s, self._camera.pose) if self._camera else (None, None)
        return MapSnapshot(
            self._map.listed(), time_s, pose, self._disagreed_for_s, self._map.moves, self.settings.reach
        )

    def _add_frame(self, frame: FrameBoxes) -> None:
        newest = self._poses.newest
        self.posed_until_s = newest.time_s - SMOOTHING_S if newest else -math.inf
        # A picture that the source repeats has its first time, and shows nothing new.
        if not self._lens or frame.time_s <= self._newest_frame_s:
            return
        self._newest_frame_s = frame.time_s
        if frame.exposure_timed != self._timing.exposure_timed:
            self._timing = LatencyEstimator(frame.exposure_timed, self._mount)
        self._waiting.append(frame)
        tried = 0
        while self._waiting and tried < MAX_FRAMES_AT_ONCE:
            exposure_s = self._waiting[0].time_s - self._timing.latency.mean_s
            if exposure_s > self.posed_until_s and frame.time_s - exposure_s < MAX_WAIT_S:
                break
            waited = self._waiting.popleft()
            if exposure_s > self._cleared_s:
                self._last_outcome = self._map_frame(waited, exposure_s, self._lens)
                self._outcomes[self._last_outcome] += 1
                tried += self._last_outcome != "no_pose"

    def _map_frame(self, frame: FrameBoxes, exposure_s: float, lens: Lens) -> FrameOutcome:
        fitted = self._poses.at(exposure_s)
        if fitted in (NoPose.MISSING, NoPose.NOT_YET):
            return "no_pose"
        cones, latency = frame.cones, self._timing.latency
        whole = np.flatnonzero(cones.trusted & ~cones.cut)
        ranges_m = self.settings.fruit_diameter_mm / 2000 / np.maximum(*cones.sines)[whole]
        self._timing.add_frame(
            frame.time_s, frame.track_ids[whole], cones.axes[whole] * ranges_m[:, None], self._poses
        )
        camera = self._camera_at(exposure_s, fitted, latency)
        if not camera:
            return "pose_jumped"
        if self._camera and exposure_s < self._camera.time_s + 1e-3:
            # A new estimate of the latency must not make time run backwards.
            camera = replace(camera, time_s=self._camera.time_s + 1e-3)
        sightings, in_view = (
            Sightings.in_base_frame(frame, camera.pose),
            partial(_in_view, frame, lens, camera.pose),
        )
        verdict = self._map.update(sightings, camera, in_view, partial(self._pose_again, frame))
        self._timing.add_slip(verdict.slip_m, verdict.sweep_m_s)
        if not verdict.agrees:
            self._disagreed_for_s = camera.time_s - self._camera.time_s if self._camera else 0.0
            return "disagreed"
        self._camera, self._disagreed_for_s = camera, 0.0
        return "mapped"

    def _camera_at(
        self, exposure_s: float, fitted: FittedPose | NoPose, latency: Latency
    ) -> CameraState | None:
        # If the frame may have been exposed much earlier or later, the motion of all that time counts.
        window_s = min(3 * math.sqrt(latency.frame_variance_s2), MAX_MOTION_WINDOW_S)
        motion = self._poses.at(exposure_s, window_s) if window_s > SMOOTHING_S else fitted
        if isinstance(fitted, NoPose) or isinstance(motion, NoPose):
            return None
        return CameraState.on_flange(exposure_s, fitted, motion, self._mount, latency, self.settings)

    def _pose_again(self, frame: FrameBoxes) -> tuple[Sightings, CameraState] | None:
        latency = self._timing.latency
        exposure_s = frame.time_s - latency.mean_s
        camera = self._camera_at(exposure_s, self._poses.at(exposure_s), latency)
        return (Sightings.in_base_frame(frame, camera.pose), camera) if camera else None


def _in_view(
    frame: FrameBoxes, lens: Lens, camera: Transform, offsets_m: Floats, radii_m: Floats, doubts_m: Floats
) -> Mask:
    """Returns which fruit, at these offsets from the camera, are where and as large as the frame searched."""
    scale = frame.size_px[0] / lens.calibration.image_width
    centres_px = (lens.pixels(offsets_m @ camera.rotation) + 0.5) * scale
    radii_px = scale * lens.calibration.camera_matrix.data[0] * radii_m / lengths(offsets_m)
    gaps_px = np.minimum(centres_px, frame.size_px - centres_px).min(axis=1)
    inside: Mask = (gaps_px > (EDGE_RADII + doubts_m / radii_m) * radii_px) & (
        2 * radii_px >= MIN_EXPECTED_PX
    )
    if frame.searched and inside.any():
        inside[inside] = frame.searched(centres_px[inside], 2 * radii_px[inside])
    return inside


def _half_field_rad(lens: Lens) -> float:
    """Returns the angle from the axis to the furthest corner, or a wide one if the model stops short."""
    width_px, height_px = lens.calibration.image_width, lens.calibration.image_height
    corners = lens.rays(np.array([(0, 0), (width_px, 0), (0, height_px), (width_px, height_px)], np.float64))
    return float(np.arccos(np.nan_to_num(corners[:, 2], nan=-0.7).min()))


def _largest_eigenvalues(matrices: Floats) -> Floats:
    """Solves (N, 3, 3) symmetric matrices in closed form. `eigvalsh` takes 2 ms for 2,000 of them."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-30
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = np.arccos(np.clip(determinant / (2 * spread**3), -1, 1)) / 3
    return np.asarray(mean + 2 * spread * np.cos(angle))
