#!/usr/bin/env python3
"""Spoils labelled pictures by degrees, to show where a model stops working and where frames are called blind.

"Kept" is the fruit found, as a share of the fruit found in the unspoilt pictures. The last column is the same
for only those pictures that are not called blind.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from box_matching import match
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.common import text_table
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.images import read_image
from walnut_edge.imaging.quality import QualityLimits, check_quality, measure_quality
from walnut_training.data.dataset import DataSource, read_split

Spoil = Callable[[NDArray[np.float32], int], cv2.typing.MatLike]
NOISE_LEVELS = 2.0
SPOILS: dict[str, tuple[Spoil, tuple[int, ...]]] = {
    "unspoilt": (lambda image, _: image, (0,)),
    "darker by": (lambda image, n: image / n, (3, 5, 8, 12, 20)),
    "brighter by %": (lambda image, n: image * (1 + n / 100), (50, 100, 200, 400)),
    "contrast cut by": (lambda image, n: 110 + (image - 110) / n, (2, 4, 6, 10, 20)),
    "defocus px": (lambda image, n: cv2.GaussianBlur(image, (0, 0), n), (1, 2, 3, 4, 6)),
    "smear px": (lambda image, n: cv2.blur(image, (n, 1)), (5, 9, 13, 19, 31)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled data set")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--every", type=int, default=1, help="use every nth picture of 'val'")
    args = parser.parse_args()
    detector, limits, rng = Detector(args.model), QualityLimits(), np.random.default_rng(0)
    examples = read_split(DataSource(args.data), "val").examples[:: args.every]
    images = [read_image(example.path) for example in examples]
    noises = [rng.normal(0, NOISE_LEVELS, (*image.shape[:2], 1)).astype(np.float32) for image in images]

    lines = [
        [
            "Spoil",
            "Brightness",
            "Blown share",
            "Contrast",
            "Sharpness",
            "Kept",
            "Called blind",
            "Kept when fit",
        ]
    ]
    unspoilt = None
    for name, (spoil, degrees) in SPOILS.items():
        for degree in degrees:
            rows = []
            for example, image, noise in zip(examples, images, noises, strict=True):
                spoilt = (
                    np.clip(spoil(image.astype(np.float32), degree) + noise, 0, 255).round().astype(np.uint8)
                )
                boxes = detector.detect(spoilt).boxes
                found = len(match(boxes, example.boxes * (image.shape[1::-1] * 2)))
                quality = measure_quality(spoilt)
                rows.append(
                    (
                        found,
                        check_quality(quality, limits, found_fruit=len(boxes) > 0) is None,
                        *quality.values(),
                    )
                )
            table = np.array(rows, np.float64)
            hits, fit = table[:, 0], table[:, 1] > 0
            unspoilt = hits if unspoilt is None else unspoilt
            figures = [f"{figure:.3g}" for figure in np.median(table[:, 2:], axis=0)]
            when_fit = f"{hits[fit].sum() / unspoilt[fit].sum():.0%}" if unspoilt[fit].any() else ""
            kept = hits.sum() / unspoilt.sum()
            lines.append(
                [f"{name} {degree or ''}", *figures, f"{kept:.0%}", f"{1 - fit.mean():.0%}", when_fit]
            )
    print(text_table.table(lines), end="")


if __name__ == "__main__":
    main()
