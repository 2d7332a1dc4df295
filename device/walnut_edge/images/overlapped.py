"""Starts work on the top of a large JPEG while another thread is still decoding the rest."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from walnut_edge.images.files import read_image

Outcome = TypeVar("Outcome")
WaitForRows = Callable[[int], None]  # returns once so many rows, from the top, hold their final pixels

# libjpeg fills a zeroed array from the top, at most 16 rows at a time. So once a row has any colour, those
# this far above it are done. Black rows only make the wait longer.
SLACK_ROWS: Final = 32
POLL_S: Final = 0.001


def no_wait(_rows: int) -> None:
    """The `WaitForRows` of a picture that is already whole."""


def read_image_while(
    path: str | Path, work: Callable[[NDArray[np.uint8], WaitForRows], Outcome]
) -> tuple[NDArray[np.uint8], Outcome]:
    """Returns `read_image(path)`, and what `work` makes of it. `work` must wait for the rows it reads."""
    started: Future[NDArray[np.uint8]] = Future()
    with ThreadPoolExecutor(1, "decode") as pool:
        decoded = pool.submit(read_image, path, started.set_result)
        wait((started, decoded), return_when=FIRST_COMPLETED)
        if started.done():
            filling = started.result()

            def wait_for_rows(rows: int) -> None:
                while not (decoded.done() or filling[rows + SLACK_ROWS : rows + SLACK_ROWS + 1].any()):
                    time.sleep(POLL_S)
                if decoded.done():
                    decoded.result()  # A damaged file stops the work early.

            outcome = work(filling, wait_for_rows)
            if decoded.result() is filling:  # Otherwise a more lenient decoder had to start again.
                return filling, outcome
    return decoded.result(), work(decoded.result(), no_wait)
