"""A video file, played at its own rate with no intact frame left out."""

from collections.abc import Generator
from itertools import chain
from pathlib import Path

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.pace import ticks
from walnut_edge.capture.settings import CaptureSettings

# Some containers declare only a duration, which includes a sound track that may outlast the video.
SLACK_S = 0.25
ALL_CORES = 0  # as a number of FFmpeg's threads
MAX_THREADED_PIXELS = 4_000_000  # Each thread holds frames of its own, which at 4K take over 20 MB.


class VideoFile(FrameSource):
    kind = "video"
    live = drops_frames = False

    def __init__(self, path: Path, settings: CaptureSettings) -> None:
        self.name = path.name
        self._path = path.absolute()
        self._fps = settings.fps

    def frames(self) -> Generator[Frame, None, None]:
        from walnut_edge.capture.ffmpeg import Decoder, open_video, read_packets

        failure = f"{self.name} is not a video that can be read"
        with open_video(str(self._path), failure) as container:
            stream = container.streams.video[0]
            own_fps = float(stream.average_rate or stream.guessed_rate or 30)
            declared = stream.frames or round((container.duration or 0) / 1e6 * own_fps)
            pixels = stream.codec_context.width * stream.codec_context.height
            threads = ALL_CORES if pixels <= MAX_THREADED_PIXELS else 1
            decoder, clock = Decoder(stream, threads), ticks(self._fps or own_fps)
            played, reached_s = 0, 0.0
            for packet in chain(read_packets(container), [None]):
                for frame in decoder.decode(packet):
                    played += 1
                    reached_s = ((frame.pts or 0) - (stream.start_time or 0)) * float(stream.time_base or 0)
                    yield Frame(decoder.to_bgr(frame), next(clock))
            if not played:
                raise SourceError(failure)
            # At a variable rate, a whole video can have fewer frames than its duration implies.
            if declared / own_fps - max(played / own_fps, reached_s + 1 / own_fps) > SLACK_S:
                self.ending = f"ended early, after {played} of {declared} frames: it may be cut or damaged"
            elif decoder.met_damage:
                self.ending = f"is damaged: only its {played} intact frames were played"
