"""Cuts large photographs of small fruit into tiles to train on."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.files import write_whole
from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.detect.overlap import areas
from walnut_edge.detect.tiling import tile_grid
from walnut_edge.images import read_header, read_image
from walnut_training.data.example import MIN_VISIBLE, Example

Window = tuple[int, int, int, int]
FINE_JPEG = (
    cv2.IMWRITE_JPEG_QUALITY,
    97,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


def tiling_scales(
    examples: Sequence[Example], input_px: int, fruit_px: tuple[float, float]
) -> list[float | None]:
    """Returns the scale to cut each picture's tiles at, or None if it can be trained on whole."""
    sizes = [read_header(example.path)[:2] for example in examples]
    medians = [
        float(np.median(np.sqrt(((e.boxes[:, 2:] - e.boxes[:, :2]) * size).prod(1))))
        if len(e.boxes)
        else None
        for e, size in zip(examples, sizes, strict=True)
    ]
    usual = float(np.median([median for median in medians if median] or [math.inf]))

    def scale(long_px: int, median_px: float) -> float | None:
        if long_px <= 2 * input_px or median_px * input_px / long_px >= 2 * fruit_px[0]:
            return None
        # Halve it for as long as the fruit stays above the middle of the model's range, on a log scale.
        halvings = math.floor(math.log2(median_px / math.sqrt(fruit_px[0] * fruit_px[1])))
        return 0.5 ** max(halvings, 0)

    return [scale(max(size), median or usual) for size, median in zip(sizes, medians, strict=True)]


def windows(example: Example, scale: float, input_px: int) -> Iterator[tuple[Window, Example]]:
    """Yields windows of one size that cover the picture, each with the boxes that show in it."""
    width, height, _ = read_header(example.path)
    side = round(input_px / scale)
    for tile in tile_grid((height, width), side):
        w, h = min(side, width), min(side, height)
        x, y = tile.window[2] - w, tile.window[3] - h  # The last tile of a row or column is made whole.
        window = x, y, x + w, y + h
        yield window, seen_through(example, window, (width, height))


def seen_through(example: Example, window: Window, size_px: tuple[int, int]) -> Example:
    """Returns the boxes that show in a window of a picture of this width and height, as its fractions."""
    x1, y1, x2, y2 = window
    sides = (x2 - x1, y2 - y1) * 2
    boxes = example.boxes * np.array(size_px * 2, np.float32)
    cut = (boxes - (x1, y1, x1, y1)).clip(0, sides)
    kept = areas(cut) > MIN_VISIBLE * areas(boxes)
    return Example(
        example.path,
        (cut[kept] / sides).astype(np.float32),
        example.class_ids[kept],
        confidences=None if example.confidences is None else example.confidences[kept],
        min_scale=example.min_scale,
    )


def write_tile(path: Path, bgr: NDArray[np.uint8]) -> None:
    write_whole(path, cv2.imencode(".jpg", bgr, FINE_JPEG)[1].tobytes())


def cut_out(picture: Path, parts: Iterable[tuple[Window, Example]], folder: Path) -> list[Example]:
    """Keeps each window of the picture as a file in `folder`, and points its example at that file."""
    folder.mkdir(parents=True, exist_ok=True)
    stat, image, tiles = picture.stat(), None, []
    for (x1, y1, x2, y2), tile in parts:
        origin = ascii((picture.resolve(), stat.st_size, stat.st_mtime_ns, x1, y1, x2, y2))
        path = folder / f"{hashlib.sha256(origin.encode()).hexdigest()[:24]}.jpg"
        if not path.exists():
            image = read_image(picture) if image is None else image
            write_tile(path, image[y1:y2, x1:x2])
        tiles.append(replace(tile, path=path))
    return tiles


def tile_count(examples: Sequence[Example], input_px: int, fruit_px: tuple[float, float]) -> int:
    """Counts the examples that `tiled` would return."""
    scales = zip(examples, tiling_scales(examples, input_px, fruit_px), strict=True)
    return sum(len(list(windows(example, scale, input_px))) if scale else 1 for example, scale in scales)


def tiled(
    examples: Sequence[Example], input_px: int, fruit_px: tuple[float, float], folder: Path
) -> list[Example]:
    """Returns the examples, with each large photograph replaced by tiles, which are kept in `folder`."""

    def cut(job: tuple[Example, float | None]) -> list[Example]:
        example, scale = job
        return cut_out(example.path, windows(example, scale, input_px), folder) if scale else [example]

    jobs = zip(examples, tiling_scales(examples, input_px, fruit_px), strict=True)
    with closing(in_order(cut, jobs, share_cores(len(examples))[0])) as futures:
        return [tile for future in futures for tile in future.result()]
