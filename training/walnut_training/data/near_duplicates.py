"""Finds pictures that show the same thing: copies, re-encodings, bursts, and tiles that overlap by half."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.images import read_image
from walnut_edge.imaging.draw import shrink

ROWS, COLUMNS = 16, 16  # A hash has 240 bits: one for each pair of neighbours in a row.
MAX_DIFFERENT_BITS = 36
# Only hashes that agree in a whole band are compared, which keeps the time linear.
BAND_BITS = 20
BANDS = ROWS * (COLUMNS - 1) // BAND_BITS
BUCKET_DEPTH = 8  # A hash is compared with this many of the latest that share its band.
# A part must have this many grey levels between neighbours, because all blank skies look alike.
MIN_STEP = 1.5


def near_duplicates(paths: Sequence[Path]) -> Iterator[tuple[int, int]]:
    """Yields pairs of indices, the earlier first. It decodes every picture, so a damaged one raises."""
    buckets: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    with closing(in_order(_hashes, paths, share_cores(len(paths))[0])) as futures:
        for index, future in enumerate(futures):
            alike = set()
            for bits in future.result():
                for band in range(BANDS):
                    bucket = buckets[band, bits >> band * BAND_BITS & (1 << BAND_BITS) - 1]
                    alike |= {
                        other
                        for other, theirs in bucket[-BUCKET_DEPTH:]
                        if (bits ^ theirs).bit_count() <= MAX_DIFFERENT_BITS
                    }
                    bucket.append((index, bits))
            yield from ((other, index) for other in sorted(alike - {index}))


def _hashes(path: Path) -> list[int]:
    """Returns the difference hashes (dHash) of the picture and of its quarters, except featureless ones."""
    grey = cv2.cvtColor(shrink(read_image(path), 512), cv2.COLOR_BGR2GRAY).astype(np.float32)
    fine = cv2.resize(grey, (2 * COLUMNS, 2 * ROWS), interpolation=cv2.INTER_AREA)
    parts = [cv2.resize(fine, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)]
    parts += [quarter for half in np.vsplit(fine, 2) for quarter in np.hsplit(half, 2)]
    steps = [np.diff(part) for part in parts]
    return [
        int.from_bytes(np.packbits(step > 0).tobytes())
        for step in steps
        if np.median(abs(step)) >= MIN_STEP and 0.2 < (step > 0).mean() < 0.8
    ]
