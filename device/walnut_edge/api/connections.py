"""The daemon's sockets: how many stay open, for how long, and how much each may buffer."""

import asyncio
import resource
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from walnut_edge.api.settings import RequestLimits

IDLE_S = 10.0
# A client that takes none of its reply for this long has gone, even if it never said so.
UNREAD_MS = 30_000
MAX_HEAD_BYTES = 64 * 1024
# Sockets beyond those of the counted requests, for probes and polls that do not wait.
SPARE_CONNECTIONS = 160
# asyncio accepts a whole batch before any of it can be closed, so a batch must fit in the spare descriptors.
ACCEPT_BATCH = 16


class ConnectionPool:
    """Closes idle connections: after `IDLE_S`, or at once, oldest first, when there are too many.

    A connection is idle while it has no request in progress, even if part of one has arrived.
    """

    def __init__(self, limits: RequestLimits) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = limits.uploads + limits.waiting_polls + limits.streams + limits.pictures
        self._limit += SPARE_CONNECTIONS
        if descriptors != resource.RLIM_INFINITY:
            self._limit = min(self._limit, descriptors // 2)
        self._open: set[asyncio.Transport] = set()
        self._idle_since_s: dict[asyncio.Transport, float] = {}  # oldest first

    def add(self, transport: asyncio.Transport) -> None:
        self._open.add(transport)
        self.mark_idle(transport)
        if len(self._open) > self._limit:
            self._close(next(iter(self._idle_since_s)))

    def remove(self, transport: asyncio.Transport) -> None:
        self._open.discard(transport)
        self.mark_busy(transport)

    def mark_idle(self, transport: asyncio.Transport) -> None:
        if transport in self._open:
            self._idle_since_s.setdefault(transport, asyncio.get_running_loop().time())

    def mark_busy(self, transport: asyncio.Transport) -> None:
        self._idle_since_s.pop(transport, None)

    def close_expired(self) -> None:
        now_s = asyncio.get_running_loop().time()
        for transport, since_s in list(self._idle_since_s.items()):
            if now_s - since_s > IDLE_S:
                self._close(transport)

    def _close(self, transport: asyncio.Transport) -> None:
        self.remove(transport)
        transport.abort()


class PooledProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with its connection in a pool, and with bounded buffers."""

    def __init__(self, pool: ConnectionPool, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._pool = pool
        self._in_head = True
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # A writer waits for a slow reader, so that a stream skips frames instead of queueing them.
        transport.set_write_buffer_limits(0)
        connection = transport.get_extra_info("socket")
        for name, value in (("TCP_NODELAY", 1), ("TCP_NOTSENT_LOWAT", 4096), ("TCP_USER_TIMEOUT", UNREAD_MS)):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._pool.add(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.remove(self.transport)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._in_head:
            self._head_bytes += len(data)
        super().data_received(bytes(data))
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._in_head, self._head_bytes = False, 0
        super().on_headers_complete()
        self._pool.mark_busy(self.transport)

    def on_message_complete(self) -> None:
        self._in_head = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # Otherwise a pipelined request has just begun.
            self._pool.mark_idle(self.transport)
