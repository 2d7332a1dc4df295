"""Photographs and videos whose distinct nuts are known: cuts and pans of a picture, a flight and a walk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Final

import av
import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import IFD, Base
from scipy.spatial.transform import Rotation

from walnut_edge.survey.gps import GpsPosition, from_metres
from walnut_edge.synthetic.canopy import Canopy, look_at
from walnut_edge.synthetic.patches import PinholeCamera

Picture = NDArray[np.uint8]
Pose = NDArray[np.float64]

ORIGIN: Final = GpsPosition(39.1, -121.6)  # of a rendered orchard, whose x is east and y north


def save_photograph(
    path: Path,
    bgr: Picture,
    east_north_m: NDArray[np.float64] | None = None,
    focal_px: float = 0,
    **xmp: float,
) -> None:
    """Saves a JPEG with the tags that a DJI drone writes."""
    exif = Image.Exif()
    if east_north_m is not None:
        [at] = from_metres(east_north_m[None], ORIGIN)
        latitude, longitude = (
            (int(degrees), int(degrees * 60 % 60), degrees * 3600 % 60)
            for degrees in (at.latitude_deg, -at.longitude_deg)
        )
        exif[IFD.GPSInfo] = {1: "N", 2: latitude, 3: "W", 4: longitude}
    if focal_px:
        exif[IFD.Exif] = {Base.FocalLengthIn35mmFilm: round(43.27 * focal_px / np.hypot(*bgr.shape[:2]))}
    fields = " ".join(f'drone-dji:{name}="{value:+.2f}"' for name, value in xmp.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(bgr[..., ::-1]).save(
        path, quality=95, exif=exif, xmp=f"<rdf:Description {fields}/>".encode()
    )


def save_video(path: Path, frames: Iterable[Picture], fps: int = 30) -> None:
    """Saves H.264 at no more than the 17 Mbit/s at which phones record 1080p."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = iter(frames)
    first = next(frames)
    with av.open(str(path), "w") as container:
        options = {"crf": "18", "preset": "superfast", "maxrate": "17M", "bufsize": "34M"}
        stream = container.add_stream("libx264", Fraction(fps), options)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = first.shape[:2]
        for bgr in chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(bgr), "bgr24")))
        container.mux(stream.encode())


def save_cuts(folder: Path, bgr: Picture, seed: int, turned: bool = False) -> None:
    """Saves nine overlapping cuts in no order. `turned` also turns and rescales each."""
    rng = np.random.default_rng(seed)
    height, width = (int(side * rng.uniform(0.42, 0.58)) for side in bgr.shape[:2])
    tops, lefts = (
        np.linspace(0, side, 3).astype(int) for side in np.subtract(bgr.shape[:2], (height, width))
    )
    for number, cell in enumerate(rng.permutation(9)):
        cut = bgr[tops[cell // 3] :, lefts[cell % 3] :][:height, :width]
        if turned:
            zoom = rng.uniform(0.85, 1.15)
            cut = np.rot90(
                cv2.resize(cut, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC), int(rng.integers(4))
            )
        save_photograph(folder / f"{number}.jpg", cut)


def pan(bgr: Picture, step_px: int = 24) -> Iterator[Picture]:
    """Yields a window that crosses the top of a picture, stops, and comes back along the bottom."""
    height, width = (int(0.3 * side) * 2 for side in bgr.shape[:2])
    bottom, right = bgr.shape[0] - height, bgr.shape[1] - width
    for start, end in (
        (0, right),
        (right, right),
        (right, right + 1j * bottom),
        (right + 1j * bottom, 1j * bottom),
    ):
        for corner in np.linspace(start, end, 6 + int(abs(end - start)) // step_px):
            yield bgr[int(corner.imag) :, int(corner.real) :][:height, :width]


@dataclass(frozen=True)
class Trip:
    """A camera's poses in a rendered canopy."""

    canopy: Canopy
    camera: PinholeCamera
    poses: list[Pose]
    interval_s: float

    def frames(self) -> Iterator[Picture]:
        for number, pose in enumerate(self.poses):
            yield self.canopy.render(pose, number * self.interval_s, self.camera)


def _tilted(pose: Pose, angles_deg: NDArray[np.float64]) -> Pose:
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec(angles_deg, degrees=True).as_matrix()
    return pose


def flight(seed: int, height_m: float = 9, sway_m: float = 0, strips: int = 3, in_strip: int = 9) -> Trip:
    """Strips, back and forth, over trees that are 4 m tall. The default covers six trees."""
    rng = np.random.default_rng(seed)
    poses = []
    for strip, y in enumerate(1.3 + 2.7 * np.arange(strips)):
        heading = (-1) ** strip
        for x in (0.7 + 1.325 * np.arange(in_strip))[::heading]:
            eye = np.array([x, y, height_m]) + rng.normal(0, 0.1, 3)
            poses.append(_tilted(look_at(eye, eye - (0, 0, 1), (heading, 0, 0)), rng.normal(0, (1, 1, 3))))
    camera = PinholeCamera(2000, 1500, 1900 * (height_m - 3.5) / 5.5)
    return Trip(
        Canopy.orchard(seed, round(4 / 3 * in_strip), round(8 / 3 * strips), sway_m=sway_m), camera, poses, 2
    )


def save_flight(folder: Path, trip: Trip, seed: int) -> NDArray[np.float64]:
    """Saves photographs with errors in their tags like a drone's. Returns the error that all fixes share."""
    rng = np.random.default_rng(seed)
    bias_m = rng.normal(0, 1, 2)
    for number, (pose, bgr) in enumerate(zip(trip.poses, trip.frames(), strict=True)):
        save_photograph(
            folder / f"{number:04}.jpg",
            bgr,
            pose[:2, 3] + bias_m + rng.normal(0, 0.4, 2),
            trip.camera.focal_px,
            RelativeAltitude=pose[2, 3] + rng.normal(0, 0.2),
            GimbalYawDegree=np.degrees(np.arctan2(*-pose[:2, 1])) + rng.normal(0, 3),
            GimbalPitchDegree=-90,
        )
    return bias_m


def walk(seed: int, width_px: int = 1280, fps: int = 15, sway_m: float = 0, leaf_cover: float = 1.5) -> Trip:
    """A hand-held walk along a row, with another behind it. It stops, turns back, and goes on."""
    rng = np.random.default_rng(seed)
    times_s = np.arange(13 * fps) / fps
    ys_m = np.interp(times_s, (0, 4.5, 5.5, 8, 13), (2.5, -0.7, -0.7, 1.1, -2.5))
    waves = np.sin(2 * np.pi * (times_s[:, None] * rng.uniform(0.3, 1.8, 5) + rng.random(5)))
    poses = []
    for y_m, wave in zip(ys_m, waves, strict=True):
        eye = np.array([-1.2 + 0.05 * wave[0], y_m, 0.025 * wave[1]])
        poses.append(_tilted(look_at(eye, eye + np.array([1, 0, 0])), 1.5 * wave[2:]))
    canopy = Canopy.row(seed, 6, 2, rows=2, nuts_per_m2=20, leaf_cover=leaf_cover, sway_m=sway_m)
    return Trip(canopy, PinholeCamera(width_px, width_px * 9 // 16, 0.85 * width_px), poses, 1 / fps)
