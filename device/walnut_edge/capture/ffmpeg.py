"""What streams and video files share: decoding through PyAV, with damaged frames left out.

Import this only when a source is opened, because PyAV is slow to load.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.rotation import rotate

DIRECT_WIDTH_STEP_PX = 16  # PyAV converts into our own array only at multiples of this width.
# FFmpeg hides these losses, and reports them only in its log.
LOSS_MESSAGES = (
    "RTP: missed",  # packets that never came
    "Failed reading RTSP data",  # the end of a connection, perhaps in the middle of a frame
    "Frame num gap",  # H.264 frames that are missing from the count; logged at the debug level
)


@contextmanager
def open_video(
    target: str,
    failure: str,
    options: dict[str, str] | None = None,
    timeouts_s: tuple[float, float] | None = None,
) -> Iterator[InputContainer]:
    """Opens a file or URL that holds a video. `timeouts_s` limits the opening, and then each read."""
    try:
        container = av.open(target, "r", options=options, timeout=timeouts_s)
    except av.FFmpegError as error:
        reason = "no answer" if isinstance(error, av.ExitError) else error.strerror
        # The error itself quotes the URL, with its password.
        raise SourceError(f"{failure} ({reason})") from None
    with container:
        if not (container.streams.video and container.streams.video[0].codec_context):
            raise SourceError(f"{failure} (it has no video in a known codec)")
        yield container


def read_packets(container: InputContainer) -> Iterator["av.Packet[av.VideoStream]"]:
    """Yields the video's packets until it ends, or a read fails or times out."""
    try:
        yield from (packet for packet in container.demux(container.streams.video[0]) if packet.size)
    except av.FFmpegError:
        return


class LossLog:
    """Watches FFmpeg's log on this thread for lost data. Nothing is printed, since the log quotes URLs."""

    def __enter__(self) -> "LossLog":
        logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
        av.logging.set_skip_repeated(False)
        av.logging.set_level(av.logging.WARNING)
        self._capture = av.logging.Capture()
        self._records = self._capture.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        av.logging.set_level(None)
        self._capture.__exit__(None, None, None)

    def watch_frame_numbers(self) -> None:
        av.logging.set_level(av.logging.DEBUG)

    def found_loss(self) -> bool:
        """Returns whether a loss was logged since the last call."""
        found = any(message.startswith(LOSS_MESSAGES) for _, _, message in self._records)
        self._records.clear()
        return found


class Decoder:
    """Decodes only intact frames. Damage spreads to the frames after it, so it skips to a key frame."""

    def __init__(self, stream: av.VideoStream, threads: int, log: LossLog | None = None) -> None:
        self._context, self._log = stream.codec_context, log
        self._context.thread_type, self._context.thread_count = "FRAME", threads
        if self._context.name == "mjpeg":
            # Only this decoder has no other way to report damage. In the others it also rejects good frames.
            self._context.options = {"err_detect": "explode"}
        if log and self._context.name == "h264":
            log.watch_frame_numbers()
        self._reformatter = VideoReformatter()
        self._needs_key_frame = False
        self.met_damage = False

    def skip_to_key_frame(self) -> None:
        self._needs_key_frame = True
        if self._context.is_open:
            self._context.flush_buffers()

    def decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        """Returns the intact frames that this packet completes. None asks for those still held."""
        is_key = packet is not None and packet.is_keyframe
        if self._needs_key_frame and not is_key:
            return []
        self._needs_key_frame = False
        try:
            frames = self._context.decode(packet)
            damaged = any(frame.is_corrupt or frame.decode_error_flags for frame in frames)
        except av.FFmpegError:
            damaged = True
        # A key frame needs no earlier frame, so a gap before it does no harm.
        follows_gap = self._log is not None and self._log.found_loss() and not is_key
        if damaged or follows_gap or (packet is not None and packet.is_corrupt):
            self.met_damage = True
            self.skip_to_key_frame()
            return []
        return frames

    def to_bgr(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """Returns the frame's pixels at its own size, turned as the video says that they should be shown."""
        if frame.width % DIRECT_WIDTH_STEP_PX:
            converted = self._reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
            return rotate(np.ascontiguousarray(cast(NDArray[np.uint8], converted)), frame.rotation)
        # FFmpeg's own aligned buffers fragment the heap, by some 70 MB at 4K. NumPy's are reused.
        image = np.empty((frame.height, frame.width, 3), np.uint8)
        self._reformatter.reformat_to(frame, av.VideoFrame.from_numpy_buffer(image, "bgr24"), threads=1)
        return rotate(image, frame.rotation)
