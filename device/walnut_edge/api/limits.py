"""Limits how many requests of one kind are served at once."""

from collections.abc import Iterator
from contextlib import contextmanager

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
