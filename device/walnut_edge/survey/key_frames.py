"""Picks the frames of a video that are worth counting: a new one whenever the camera has moved on."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.errors import WalnutError
from walnut_edge.survey.gps import GpsPosition, checked_position

if TYPE_CHECKING:
    from av import VideoFrame

_THUMBNAIL_PX: Final = 256
_AMPLE_FPS: Final = 23
_MOTION_INTERVAL_S: Final = 0.06  # Faster video gains nothing from measuring every frame.
# Moves are shares of the picture's mean side. A slow walk gets a key frame after the least, a brisk one as
# often as time allows, and a swing of the camera after the most, so that key frames always overlap.
_LEAST_MOVE: Final = 0.08
_MOST_MOVE: Final = 0.25
_LEAST_INTERVAL_S: Final = 0.25
_LAST_MOVE: Final = 0.002
_MIN_LIKENESS: Final = 0.3  # Frames that correlate less, once their motion is undone, lie across a cut.


class KeyFrames:
    """Iterates over a video's key frames, as their time and upright BGR picture. Then it knows the rest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.duration_s = 0.0
        self.position: GpsPosition | None = None
        self.warning: str | None = None

    def __iter__(self) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        from walnut_edge.capture.ffmpeg import Decoder, open_video, read_packets
        from walnut_edge.capture.video import ALL_CORES, SLACK_S

        failure = "not a video that can be read"
        with open_video(str(self._path.absolute()), failure) as container:
            stream = container.streams.video[0]
            self.position = _position(container.metadata)
            fps = float(stream.average_rate or stream.guessed_rate or 30)
            if fps >= _AMPLE_FPS and container.duration:
                # Decoding is most of the work, and frames that no other depends on can be left out.
                stream.codec_context.skip_frame = "NONREF"
            decoder, odometer = Decoder(stream, threads=ALL_CORES), _Odometer()
            frames = (
                frame for packet in chain(read_packets(container), [None]) for frame in decoder.decode(packet)
            )
            frame, played, key_s, measured_s = None, 0, -np.inf, -np.inf
            for played, frame in enumerate(frames, 1):
                if frame.pts is None:
                    time_s = (played - 1) / fps
                else:
                    time_s = (frame.pts - (stream.start_time or 0)) * float(stream.time_base or 0)
                self.duration_s = max(self.duration_s, time_s + 1 / fps)
                if abs(time_s - measured_s) < _MOTION_INTERVAL_S and not odometer.is_fast:
                    continue
                move, measured_s = odometer.measure(frame), time_s
                if move >= (_LEAST_MOVE if abs(time_s - key_s) >= _LEAST_INTERVAL_S else _MOST_MOVE):
                    odometer.reset()
                    key_s = time_s
                    yield round(time_s, 3), decoder.to_bgr(frame)
            if frame is None:
                raise WalnutError(failure)
            if odometer.measure(frame) >= _LAST_MOVE:
                yield round(time_s, 3), decoder.to_bgr(frame)

            declared = stream.frames or round((container.duration or 0) / 1e6 * fps)
            if declared / fps - max(played / fps, self.duration_s) > SLACK_S:
                self.warning = f"it ended early, after {self.duration_s:.1f} of {declared / fps:.1f} s"
            elif decoder.met_damage:
                self.warning = "it is damaged: only its intact frames were counted"


class _Odometer:
    """Measures how far the picture has moved, by optical flow between thumbnails. Shaking cancels out."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._previous: NDArray[np.uint8] | None = None
        side = np.arange(_THUMBNAIL_PX, dtype=np.float32)
        self._pixels = np.dstack(np.meshgrid(side, side))
        self._travel = np.zeros_like(self._pixels[4::8, 4::8])
        self.is_fast = True

    def reset(self) -> None:
        self._travel[:] = 0

    def measure(self, frame: "VideoFrame") -> float:
        """Returns the move since the last reset. It is infinite for the first frame, and after a cut."""
        small = self._reformatter.reformat(
            frame, _THUMBNAIL_PX, _THUMBNAIL_PX, "gray", interpolation="AREA", threads=1
        )
        before, after = self._previous, np.ascontiguousarray(small.to_ndarray(), np.uint8)
        self._previous = after
        if before is None:
            return np.inf
        flow = self._flow.calc(before, after, None)  # type: ignore[call-overload]
        undone = cv2.remap(after, self._pixels + flow, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        is_blank = after.std() < 3
        if not is_blank and (
            before.std() < 3 or cv2.matchTemplate(before, undone, cv2.TM_CCOEFF_NORMED) < _MIN_LIKENESS
        ):
            return np.inf
        step = flow[4::8, 4::8] / _THUMBNAIL_PX
        self._travel += step
        self.is_fast = _nearer_part(step) > _LEAST_MOVE / 2
        return _nearer_part(self._travel)


def _nearer_part(moves: NDArray[np.float32]) -> float:
    """Returns how far the faster things moved. They are the nearest row, and the sky does not move at all."""
    return float(np.quantile(np.hypot(moves[..., 0], moves[..., 1]), 0.75))


def _position(metadata: dict[str, str]) -> GpsPosition | None:
    """Reads the ISO 6709 position that phones write, such as +47.3769+008.5417+408.000/."""
    text = metadata.get("location") or metadata.get("com.apple.quicktime.location.ISO6709") or ""
    found = re.match(r"([-+]\d{1,2}\.\d+)([-+]\d{1,3}\.\d+)", text)
    return checked_position(float(found[1]), float(found[2])) if found else None
