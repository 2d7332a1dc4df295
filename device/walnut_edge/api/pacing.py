"""Paces requests, so that a client that never pauses cannot take the processor from the camera."""

import asyncio
import math
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from walnut_edge.api.access import PROBES

POSE_REQUESTS_PER_S = 1100


class TokenBucket:
    """Allows `per_s` events a second, after a burst of one second's worth."""

    def __init__(self, per_s: float) -> None:
        self._period_s = 1 / per_s
        self._due_s = -math.inf

    def take(self, now_s: float) -> float:
        """Takes a token, and returns how long to wait before using it."""
        self._due_s = max(self._due_s, now_s - 1) + self._period_s
        return max(self._due_s - now_s, 0)


class PacingMiddleware:
    """Delays requests beyond a rate, in order of arrival. Probes and poses have queues of their own."""

    def __init__(self, app: ASGIApp, requests_per_s: float) -> None:
        self._app = app
        self._others = TokenBucket(requests_per_s)
        self._own = dict.fromkeys(PROBES, TokenBucket(requests_per_s))
        # A pose with no time is dated by its arrival, so an arm that reports at 1 kHz must not be held up.
        self._own["/v1/poses"] = TokenBucket(max(requests_per_s, POSE_REQUESTS_PER_S))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        bucket = self._own.get(scope["path"], self._others)
        if wait_s := bucket.take(time.monotonic()):
            await asyncio.sleep(wait_s)
        await self._app(scope, receive, send)
