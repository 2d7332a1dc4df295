"""Estimates how long before its time a frame was really exposed, on the clock of the poses.

A stream's frame is dated by its arrival, and poses may be stamped late too. Each possible latency is scored
by how well the rays to each tracked fruit then meet in a point. Only a change of speed tells them apart.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.poses import MAX_GAP_S, PoseBuffer
from walnut_edge.geometry.transform import Floats, Transform, rotation_matrices

CANDIDATES_S = np.linspace(-0.3, 0.6, 46)
FINE_CANDIDATES_S = np.linspace(-0.3, 0.6, 451)
# The mean and deviation of the latency before it is measured, and the jitter of one frame's time.
TIMED_PRIOR_S, TIMED_JITTER_S = (0.0, 0.006), 0.005
UNTIMED_PRIOR_S, UNTIMED_JITTER_S = (0.05, 0.08), 0.012
# Any latency keeps this share of the likeliest one's prior, because a pose's stamp may be wrong.
PRIOR_FLOOR = 1e-4
MIN_SD_S, CONCLUSIVE_SD_S = 0.004, 0.04
WINDOW_S, UPDATE_S, FRAME_STEP_S = 2.4, 0.4, 0.06
SETTLED_SD_S, SETTLED_UPDATE_S = 0.012, 1.2
# Each frame that sweeps faster than this adds this share of the jitter's estimate.
MIN_SLIP_SPEED_M_S, SLIP_SHARE, MAX_SLIP_S = 0.08, 0.03, 0.15
MIN_FRAMES, MAX_TRACKS = 5, 6
# Each update that sees a change of speed keeps this share of the evidence, so a new latency is followed.
KEPT_SHARE = 0.9
MIN_SPEED_CHANGE_M_S = 0.03
PATH_STEP_S, PATH_SMOOTHING_S = 0.01, 0.025
NOISE_FLOOR_M = 0.0004


@dataclass(frozen=True)
class Latency:
    mean_s: float
    sd_s: float
    jitter_s: float  # the deviation of one frame's own delay

    @property
    def frame_variance_s2(self) -> float:
        return self.sd_s**2 + self.jitter_s**2


@dataclass(frozen=True)
class _TrackedFrame:
    time_s: float
    track_ids: list[int]
    points_m: Floats  # (N, 3) in the camera's frame, ranged by size


class LatencyEstimator:
    def __init__(self, exposure_timed: bool, mount: Transform) -> None:
        self.exposure_timed = exposure_timed
        self._mount = mount
        mean_s, sd_s = TIMED_PRIOR_S if exposure_timed else UNTIMED_PRIOR_S
        self._prior = np.exp(-0.5 * ((FINE_CANDIDATES_S - mean_s) / sd_s) ** 2) + PRIOR_FLOOR
        self._costs = np.zeros(len(CANDIDATES_S))  # negative log-likelihoods
        self._frames: deque[_TrackedFrame] = deque(maxlen=round((WINDOW_S + 0.4) / FRAME_STEP_S))
        self._updated_s = -math.inf
        self._wander_s2 = 0.0  # how much single windows differ from the estimate, beyond their own doubt
        self._least_jitter_s = TIMED_JITTER_S if exposure_timed else UNTIMED_JITTER_S
        self.latency = Latency(mean_s, sd_s, self._least_jitter_s)

    def add_frame(
        self, time_s: float, track_ids: NDArray[np.int64], points_m: Floats, poses: PoseBuffer
    ) -> None:
        """Takes the whole fruit of one frame, best first, and now and then updates `latency`."""
        if not self._frames or time_s - self._frames[-1].time_s >= FRAME_STEP_S:
            self._frames.append(_TrackedFrame(time_s, track_ids[: 4 * MAX_TRACKS].tolist(), points_m))
        step_s = UPDATE_S if self.latency.sd_s > SETTLED_SD_S else SETTLED_UPDATE_S
        if time_s - self._updated_s >= step_s:
            self._updated_s = time_s
            if (costs := self._score_window(time_s, poses)) is not None:
                self._add_evidence(costs, step_s)

    def add_slip(self, slip_m: float, speed_m_s: float) -> None:
        """Learns the jitter from how far the fruit slipped between two frames, while the view swept past."""
        if speed_m_s > MIN_SLIP_SPEED_M_S:
            jitter_s2 = self.latency.jitter_s**2
            seen_s2 = self._least_jitter_s**2 + min(slip_m / speed_m_s, MAX_SLIP_S) ** 2 / 2
            self.latency = replace(
                self.latency, jitter_s=math.sqrt(jitter_s2 + SLIP_SHARE * (seen_s2 - jitter_s2))
            )

    def _add_evidence(self, costs: Floats, step_s: float) -> None:
        # A busy network or host changes the latency, and the deviation must cover that.
        (mean_s, variance_s2), (alone_s, alone_s2) = _moments(self._costs, self._prior), _moments(costs, 1.0)
        if alone_s2 < CONCLUSIVE_SD_S**2:
            excess_s2 = min((alone_s - mean_s) ** 2 - 4 * (alone_s2 + variance_s2), CONCLUSIVE_SD_S**2)
            self._wander_s2 = max(self._wander_s2 + (1 - KEPT_SHARE) * (excess_s2 - self._wander_s2), 0)
        # Windows overlap, so each frame is counted several times.
        self._costs = KEPT_SHARE * self._costs + (costs - costs.min()) * (step_s / WINDOW_S)
        mean_s, variance_s2 = _moments(self._costs, self._prior)
        sd_s = math.sqrt(variance_s2 + self._wander_s2 + MIN_SD_S**2)
        if not CANDIDATES_S[1] < mean_s < CANDIDATES_S[-2]:  # The truth may be beyond the last candidate.
            sd_s = max(sd_s, 2 * UNTIMED_PRIOR_S[1])
        self.latency = Latency(mean_s, sd_s, self.latency.jitter_s)

    def _score_window(self, now_s: float, poses: PoseBuffer) -> Floats | None:
        """Returns each candidate's cost on the recent frames, or None if they cannot tell."""
        start_s = now_s - WINDOW_S + CANDIDATES_S[0] - CANDIDATES_S[-1]
        pose_times_s, values = poses.between(start_s, now_s - CANDIDATES_S[0])
        if len(gaps := np.flatnonzero(np.diff(pose_times_s) > MAX_GAP_S)):
            pose_times_s, values = pose_times_s[gaps[-1] + 1 :], values[gaps[-1] + 1 :]
        if len(pose_times_s) < MIN_FRAMES:
            return None
        path = _smooth_path(pose_times_s, values)
        if not _changes_speed(path):
            return None
        # Every candidate is judged on the same frames. Before its first pose, the arm is taken to be still.
        first_s, last_s = max(pose_times_s[0], now_s - WINDOW_S - 0.3), pose_times_s[-1] + CANDIDATES_S[0]
        frames = [frame for frame in self._frames if first_s <= frame.time_s <= last_s]
        points_m = _longest_tracks(frames)
        if points_m is None:
            return None
        times_s = np.array([frame.time_s for frame in frames])
        # To a track that saw only steady motion, all latencies are alike, and noise would choose among them.
        spans_s = [times_s[seen][[0, -1]] - pose_times_s[0] for seen in points_m[:, :, 2].T != 0]
        telling = [_changes_speed(self._part_of(path, *span_s)) for span_s in spans_s]
        if not any(telling):
            return None
        # Reading the path at its nearest step adds a jitter of 3 ms, which averages out.
        exposures_s = times_s - CANDIDATES_S[:, None]
        steps = np.rint((exposures_s - pose_times_s[0]) / PATH_STEP_S).astype(np.intp).clip(0, len(path) - 1)
        flanges = rotation_matrices(path[:, 3:])
        rotations, origins_m = (
            flanges @ self._mount.rotation,
            path[:, :3] + flanges @ self._mount.translation_m,
        )
        return _ray_costs(rotations[steps], origins_m[steps], points_m[:, telling])

    def _part_of(self, path: Floats, first_s: float, last_s: float) -> Floats:
        """Returns the part of a path that the frames between these times, from its start, probably show."""
        mean_s, sd_s = self.latency.mean_s, self.latency.sd_s
        first, last = (
            max(round(time_s / PATH_STEP_S), 0)
            for time_s in (first_s - mean_s - sd_s, last_s - mean_s + sd_s)
        )
        return path[first:last]


def _moments(costs: Floats, prior: Floats | float) -> tuple[float, float]:
    """Returns the latency's mean and variance, given each candidate's cost and a prior on the fine ones."""
    # Near its least, a cost is a parabola, which a cubic follows between the candidates.
    places = np.linspace(0, len(CANDIDATES_S) - 1, len(FINE_CANDIDATES_S), dtype=np.float32)[None]
    fine = cv2.remap(costs[None], places, 0 * places, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)[0]
    weights = prior * np.exp(fine.min() - fine)
    weights /= weights.sum()
    mean_s = float(weights @ FINE_CANDIDATES_S)
    return mean_s, float(weights @ (FINE_CANDIDATES_S - mean_s) ** 2)


def _smooth_path(times_s: Floats, values: Floats) -> Floats:
    """Resamples (N, 7) poses every `PATH_STEP_S`, and smooths their noise."""
    steps_s = np.arange(times_s[0], times_s[-1] + PATH_STEP_S, PATH_STEP_S)
    path = np.stack([np.interp(steps_s, times_s, column) for column in values.T], axis=1)
    sigma = PATH_SMOOTHING_S / PATH_STEP_S
    return np.asarray(cv2.GaussianBlur(path, (1, 0), 0, sigmaY=sigma, borderType=cv2.BORDER_REPLICATE))


def _changes_speed(path: Floats) -> bool:
    """Says whether the view's speed changed. A quaternion changes as fast as a point 0.5 m away moves."""
    stride = round(0.3 / PATH_STEP_S)
    rates = (path[stride:] - path[:-stride]) / (stride * PATH_STEP_S)
    return len(rates) > 1 and bool(np.ptp(rates, axis=0).max() > MIN_SPEED_CHANGE_M_S)


def _longest_tracks(frames: list[_TrackedFrame]) -> Floats | None:
    """Returns the (frames, tracks, 3) points of the tracks seen most often, with zeros where unseen."""
    counts = Counter(track_id for frame in frames for track_id in frame.track_ids)
    chosen = [track_id for track_id, count in counts.most_common(MAX_TRACKS) if count >= MIN_FRAMES]
    if not chosen:
        return None
    points_m = np.zeros((len(frames), len(chosen), 3))
    for index, frame in enumerate(frames):
        for column, track_id in enumerate(chosen):
            if track_id in frame.track_ids:
                points_m[index, column] = frame.points_m[frame.track_ids.index(track_id)]
    return points_m


def _ray_costs(rotations: Floats, origins_m: Floats, points_m: Floats) -> Floats:
    """Scores (candidates, frames) camera poses by how still they make (frames, tracks, 3) points."""
    ranges_m = np.linalg.norm(points_m, axis=2)
    seen = (ranges_m > 0).T  # (tracks, frames)
    counts = seen.sum(axis=1)
    bearings = points_m / np.maximum(ranges_m, 1e-9)[..., None]
    rays = np.ascontiguousarray((rotations @ bearings.transpose(0, 2, 1)).transpose(0, 3, 2, 1))
    origins_m = (origins_m - origins_m[0, 0]).transpose(0, 2, 1)[:, None]  # like the rays: (C, T, 3, F)
    # A ray holds its point firmly from the side, and only loosely at the range that the size gives.
    firmness = 0.999
    along_m = np.einsum("ctif,cif->ctf", rays, origins_m[:, 0])
    pulls = origins_m[:, 0] @ seen.T  # (C, 3, T)
    shifts_m = (1 - firmness) * ranges_m.T - firmness * along_m
    normal = counts[:, None, None] * np.eye(3) - firmness * rays @ rays.transpose(0, 1, 3, 2)
    fitted_m = np.linalg.solve(normal, pulls.transpose(0, 2, 1)[..., None] + rays @ shifts_m[..., None])
    offsets_m = (fitted_m - origins_m) * seen[:, None]
    depths_m = np.einsum("ctif,ctif->ctf", offsets_m, rays)
    # Misses are scaled to the range by size, or else a point nearer to the camera would always fit better.
    scales = ranges_m.sum(axis=0) / np.maximum(depths_m.sum(axis=2), 1e-3)
    misses_m = (offsets_m - depths_m[:, :, None] * rays) * scales[..., None, None]
    variances = np.einsum("ctif,ctif->ct", misses_m, misses_m) / counts + NOISE_FLOOR_M**2
    costs = np.log(variances)
    # Sway and hiding leaves change slowly, so a track with smooth misses holds few independent ones.
    best = costs.sum(axis=1).argmin()
    changes_m = np.diff(misses_m[best], axis=2) * (seen[:, 1:] & seen[:, :-1])[:, None]
    roughness = np.einsum("tif,tif->t", changes_m, changes_m) / (2 * counts * variances[best])
    independent = np.maximum(counts * np.minimum(roughness, 1), 1)
    # The poses' noise is the same for every track, so more tracks add less than their number.
    return np.asarray(costs @ independent / math.sqrt(len(counts)))
