"""Limits what requests hold at once, and takes it back from clients that hang up."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from fastapi import Request, Response
from starlette.types import Message, Receive, Scope, Send

from walnut_edge.api.problems import Problem, RequestCode


class ConcurrencyLimit:
    """Refuses requests beyond a limit, and never queues them. Use it only on the event loop's thread."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what, self._active = limit, what, 0

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Holds one place while the context is open. Raises `busy` if there is none."""
        if self._active >= self._limit:
            raise Problem(RequestCode.BUSY, f"at most {self._limit} {self._what} are served at once")
        self._active += 1
        try:
            yield
        finally:
            self._active -= 1


class LimitedResponse(Response):
    """Takes a place, makes a reply, and keeps the place until the last byte has left the daemon's memory."""

    def __init__(self, limit: ConcurrencyLimit, make_reply: Callable[[], Awaitable[Response]]) -> None:
        super().__init__()
        self._limit, self._make_reply = limit, make_reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_drain(message: Message) -> None:
            if message.get("body") and not message.get("more_body"):
                # The server accepts the empty last part only when the body has been written.
                await send({**message, "more_body": True})
                message = {"type": "http.response.body"}
            await send(message)

        with self._limit.acquire():
            reply = await self._make_reply()
            await reply(scope, receive, send_and_drain)


class ByteBudget:
    """Shares a number of bytes between requests. Those that do not fit wait, in order of arrival."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, size: int) -> AsyncIterator[None]:
        async with self._turn:
            while size > self._free:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancels the block if the client hangs up. Whatever is left of the request's body is discarded."""

    async def expire_on_disconnect(deadline: asyncio.Timeout) -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(expire_on_disconnect(deadline))
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise Problem(RequestCode.BAD_REQUEST, "the client hung up") from None
