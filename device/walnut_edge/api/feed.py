"""The pipeline's snapshots as the event loop sees them: waiting for one, and writing it out."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from walnut_edge.api.problems import Code, Fault, Problem
from walnut_edge.api.schemas import Sight, image_size, targets
from walnut_edge.detect.results import encode
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import Findings, Look, Snapshot

FINAL = (Code.SOURCE_ENDED, Code.STOPPING)
PROBLEM_EVERY_S = 0.25


@dataclass(frozen=True)
class Wish:
    max_age_ms: float
    after_seq: int = 0
    exposed_after_s: float | None = None

    def is_met_by(self, look: Look) -> bool:
        began_s = look.frame.exposure_began_s or -math.inf
        return look.seq > self.after_seq and (self.exposed_after_s is None or began_s > self.exposed_after_s)


class Feed:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._encoded = 0, b""  # a seq and its JSON, made once however many ask

    async def result(self, wish: Wish, timeout_s: float) -> tuple[int, bytes]:
        """A seq and its `LiveResult`. Waits out passing faults, and reports one that outlasts the timeout."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            snapshot = self._pipeline.snapshot
            look, outcome = snapshot.look, snapshot.outcome
            met = look is not None and wish.is_met_by(look)
            if met and look and isinstance(outcome, Findings):
                members = self._members(look, outcome)
                if (age_ms := look.age_ms()) <= wish.max_age_ms:
                    return look.seq, b'{"age_ms":%.1f,%b' % (age_ms, members)
            left_s = deadline_s - time.monotonic()
            if left_s <= 0 or (isinstance(outcome, Fault) and outcome.code in FINAL):
                fault = snapshot.fault(wish.max_age_ms if met else math.inf)
                raise Problem(fault or Fault(Code.TIMEOUT, f"no such frame came within {timeout_s:g} s"))
            await self.changed(snapshot, left_s)

    async def events(self, max_age_ms: float) -> AsyncIterator[bytes]:
        """Server-sent events. Each is the newest there is when the reader is ready for it."""
        seq = 0
        while True:
            try:
                seq, reply = await self.result(Wish(max_age_ms, seq), PROBLEM_EVERY_S)
            except Problem as problem:
                fault = self._pipeline.snapshot.fault(max_age_ms) or problem.fault
                if fault.code is not Code.TIMEOUT:
                    yield b"event: problem\ndata: %b\n\n" % fault.details().model_dump_json().encode()
                if fault.code in FINAL:
                    return
            else:
                yield b"id: %d\ndata: %b\n\n" % (seq, reply)
                # Returns once the event has left, so that the next is not chosen while this one waits.
                yield b":\n"

    async def changed(self, seen: Snapshot, timeout_s: float) -> None:
        event = asyncio.Event()
        with self._pipeline.watched(partial(asyncio.get_running_loop().call_soon_threadsafe, event.set)):
            if self._pipeline.snapshot is seen:
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        await event.wait()

    def _members(self, look: Look, findings: Findings) -> bytes:
        """The JSON of a `Sight`, without its opening brace."""
        if self._encoded[0] != look.seq:
            pipeline = self._pipeline
            sight: Sight = {
                "seq": look.seq,
                "session_id": pipeline.session_id,
                "source": pipeline.source.kind,
                "live": pipeline.source.live,
                "captured_at": look.captured_at.isoformat(timespec="microseconds").replace("+00:00", "Z"),
                "image": image_size(look),
                "fitness": look.fitness,
                "detections": targets(look, findings, pipeline.analysis.detector.info.classes),
                "truncated": findings.found.truncated,
            }
            self._encoded = look.seq, encode(sight)[1:]
        return self._encoded[1]
