"""Long polling and server-sent events (SSE) on top of the pipeline's snapshots."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.api.schemas import ResultBody, image_size, search_body, tracked_detections
from walnut_edge.detect.results import encode
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult, Snapshot

FINAL_CODES = (FaultCode.SOURCE_ENDED, FaultCode.STOPPING)
PROBLEM_EVERY_S = 0.25


@dataclass(frozen=True)
class ResultQuery:
    """Which frames a client will accept."""

    max_age_ms: float
    after_seq: int = 0
    exposed_after_s: float | None = None

    def is_met_by(self, info: FrameInfo) -> bool:
        """Returns whether the frame came late enough. Its age is checked separately, at the last moment."""
        began_s = info.frame.exposure_began_s or -math.inf
        return info.seq > self.after_seq and (self.exposed_after_s is None or began_s > self.exposed_after_s)


class ResultFeed:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._encoded = 0, b""  # The last seq and its JSON, shared by all clients.

    async def wait_for_result(self, query: ResultQuery, timeout_s: float) -> tuple[int, bytes]:
        """Waits for a result that meets the query, and returns its seq and its `LiveResult` as JSON.

        The wait goes on through passing faults. When time runs out, it raises the current fault or `timeout`.
        """
        deadline_s = time.monotonic() + timeout_s
        while True:
            snapshot = self._pipeline.snapshot
            info, outcome = snapshot.info, snapshot.outcome
            met = info is not None and query.is_met_by(info)
            if met and info and isinstance(outcome, FrameResult):
                body = self.encode_body(info, outcome)
                if (age_ms := info.frame_age_ms()) <= query.max_age_ms:
                    return info.seq, _with_age(body, age_ms)
            left_s = deadline_s - time.monotonic()
            if left_s <= 0 or (isinstance(outcome, Fault) and outcome.code in FINAL_CODES):
                if fault := snapshot.fault(query.max_age_ms if met else math.inf):
                    raise Problem.from_fault(fault)
                raise Problem(RequestCode.TIMEOUT, f"no such frame came within {timeout_s:g} s")
            await self._wait_for_change(snapshot, left_s)

    async def events(self, max_age_ms: float) -> AsyncIterator[bytes]:
        """Yields server-sent events. A slow reader gets the newest result, and misses those in between."""
        seq = 0
        while True:
            try:
                seq, reply = await self.wait_for_result(ResultQuery(max_age_ms, seq), PROBLEM_EVERY_S)
            except Problem as raised:
                fault = self._pipeline.snapshot.fault(max_age_ms)
                problem = Problem.from_fault(fault) if fault else raised
                if problem.code is not RequestCode.TIMEOUT:
                    yield b"event: problem\ndata: %b\n\n" % problem.details().model_dump_json().encode()
                if problem.code in FINAL_CODES:
                    return
            else:
                yield b"id: %d\ndata: %b\n\n" % (seq, reply)
                # Sending this comment line waits until the event has been written. Without it, the next
                # result would be chosen early, and grow old while a slow reader catches up.
                yield b":\n"

    async def _wait_for_change(self, seen: Snapshot, timeout_s: float) -> None:
        """Returns when the pipeline has a newer snapshot than `seen`, or after `timeout_s`."""
        event, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._pipeline.subscribed(lambda _: loop.call_soon_threadsafe(event.set)):
            if self._pipeline.snapshot is seen:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        await event.wait()

    def encode_body(self, info: FrameInfo, result: FrameResult) -> bytes:
        """Returns the JSON of the frame's `ResultBody`, which is encoded only once."""
        if self._encoded[0] != info.seq:
            pipeline = self._pipeline
            body: ResultBody = {
                "seq": info.seq,
                "session_id": pipeline.session_id,
                "source": pipeline.source.kind,
                "live": pipeline.source.live,
                "captured_at": info.captured_at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
                "captured_monotonic_s": round(info.frame.captured_s, 6),
                "image": image_size(info),
                "threshold": info.threshold,
                "exposure_us": info.frame.sensor.exposure_us if info.frame.sensor else None,
                "fitness": info.quality,
                "search": search_body(result),
                "detections": tracked_detections(info, result, pipeline.detector.info.classes),
                "truncated": result.found.truncated,
            }
            self._encoded = info.seq, encode(body)
        return self._encoded[1]


def _with_age(body: bytes, age_ms: float) -> bytes:
    """Adds `age_ms` to an encoded `ResultBody`. Only the age differs between replies for one frame."""
    return b'{"age_ms":%.1f,%b' % (age_ms, body.removeprefix(b"{"))
