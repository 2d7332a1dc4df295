"""Gives freed memory back to the system."""

import ctypes
from contextlib import suppress


def trim_heap() -> None:
    """Calls glibc's `malloc_trim`. Without it, what one large picture freed adds to the next one's peak."""
    with suppress(AttributeError):  # Other C libraries do not have it.
        ctypes.CDLL(None).malloc_trim(0)
