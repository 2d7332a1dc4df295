"""Gives freed memory back to the system."""

import ctypes
from contextlib import suppress

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGE_BYTES = 12 << 20  # more than a Pi camera's frame, and less than a 4K one


def keep_large_blocks_off_heap() -> None:
    """Has glibc return each large block when it is freed. In a heap, 4K frames leave holes."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BYTES)


def trim_heap() -> None:
    """Calls glibc's `malloc_trim`. Without it, what one large picture freed adds to the next one's peak."""
    with suppress(AttributeError):  # Other C libraries do not have it.
        ctypes.CDLL(None).malloc_trim(0)
