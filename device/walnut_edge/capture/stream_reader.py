"""Reads one connection to a network camera, and gives its intact frames with their capture times."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from walnut_edge.capture.ffmpeg import Decoder, LossLog, read_packets
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.stream_clock import StreamClock

MAX_BACKLOG_S = 2.0
KEY_FRAME_WAIT_S = 25.0
# The opening backlog has been read once the least delay has fallen by under JITTER_S for SETTLED_S.
JITTER_S, SETTLED_S, MAX_SETTLING_S = 0.02, 0.2, 2.0


class Arrival(NamedTuple):
    packet: "av.Packet[av.VideoStream]"
    time_s: float
    damaged: bool


class StreamReader:
    """`timestamps` says whether the stream's own can be trusted. If not, a frame dates from its arrival."""

    def __init__(self, name: str, container: InputContainer, log: LossLog, *, timestamps: bool) -> None:
        stream = container.streams.video[0]
        self._name, self._container, self._log = name, container, log
        self._tick_s = float(stream.time_base or 0)
        self._clock = StreamClock() if timestamps else None
        # FFmpeg's parsers for these codecs see that a frame has ended only when the next begins.
        self._frames_held = int(stream.codec_context.name in ("h264", "hevc"))
        self._decoder = Decoder(stream, threads=1, log=log)  # Each further thread holds a frame back.
        self._decoder.skip_to_key_frame()

    def images(self) -> Iterator[tuple[NDArray[np.uint8], float]]:
        """Yields each image with its capture time, until the connection ends or falls silent."""
        arrivals, intact_s = self._arrivals(), time.monotonic()
        batch = self._opening_backlog(arrivals)
        while batch:
            newest = None
            for arrival in batch:
                if arrival.damaged:
                    self._decoder.skip_to_key_frame()
                elif frames := self._decoder.decode(arrival.packet):
                    newest, intact_s = frames[-1], arrival.time_s
            if newest and (captured_s := self._captured_s(newest, intact_s)) is not None:
                yield self._decoder.to_bgr(newest), captured_s
            elif batch[-1].time_s - intact_s > KEY_FRAME_WAIT_S:
                raise SourceError(
                    f"{self._name} sent no whole key frame for {KEY_FRAME_WAIT_S:g} s: "
                    "check the network, and shorten the camera's key frame interval"
                )
            batch = [following] if (following := next(arrivals, None)) else []

    def _arrivals(self) -> Iterator[Arrival]:
        lost_before, asked_s = False, time.monotonic()
        for packet in read_packets(self._container):
            now_s, lost = time.monotonic(), self._log.found_loss()
            if now_s - asked_s >= float(self._container.read_timeout or math.inf):
                return  # The read timed out, and gave what the parser held. Another would wait as long again.
            if self._clock and packet.pts is not None:
                backlog_s = self._clock.backlog_s(packet.pts * self._tick_s, now_s)
                if backlog_s > MAX_BACKLOG_S or self._clock.stays_behind:
                    raise SourceError(f"{self._name} fell {backlog_s:.1f} s behind: lower its size or rate")
            # The parser reads into the next frame, so a loss may belong to this packet or to the next.
            yield Arrival(packet, now_s, lost or lost_before)
            lost_before, asked_s = lost, time.monotonic()

    def _opening_backlog(self, arrivals: Iterator[Arrival]) -> list[Arrival]:
        """Reads up to the present without decoding, and returns the packets since the last key frame.

        A camera may begin with a burst of old frames, whose age shows only once a new one has come.
        """
        backlog: list[Arrival] = []
        began_s = fell_s = time.monotonic()
        delay_s = math.inf
        for arrival in arrivals:
            if arrival.packet.is_keyframe:
                backlog.clear()
            backlog.append(arrival)
            if self._clock and self._clock.min_delay_s < delay_s - JITTER_S:
                delay_s, fell_s = self._clock.min_delay_s, arrival.time_s
            if arrival.time_s > min(fell_s + SETTLED_S, began_s + MAX_SETTLING_S):
                break
        return backlog

    def _captured_s(self, frame: av.VideoFrame, arrived_s: float) -> float | None:
        """Returns when the frame would have arrived had nothing held it up, or None if that is unknown."""
        if not self._clock:
            return arrived_s
        if frame.pts is None:
            return None
        held_s = self._frames_held * self._clock.frame_period_s
        return frame.pts * self._tick_s + self._clock.min_delay_s - held_s
