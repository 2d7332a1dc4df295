"""The evaluation as one HTML file that loads nothing: the table, curves and the worst errors."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from html import escape
from itertools import cycle, groupby

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.offline_page import page_head
from walnut_edge.detect.results import printable
from walnut_edge.images import read_image
from walnut_edge.imaging.draw import encode_jpeg, outline
from walnut_training.scoring.breakdown import COLUMNS, RECALLS, Group
from walnut_training.scoring.evaluate import Boxes, Evaluation

SHOWN = 24  # of each kind of error
SHOWN_A_PICTURE = 3
THUMBNAIL_PX = 160
CURVES_A_CHART = 8
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#888")
STYLE = """
td, th { padding: 0 .6rem; text-align: right; } td:nth-child(-n+2), th:nth-child(-n+2) { text-align: left; }
svg { width: 34rem; max-width: 100%; font-size: 12px; } polyline, path { fill: none; stroke-width: 2; }
figure { display: inline-block; vertical-align: top; width: 160px; margin: .3rem; font-size: 12px; }
"""


def page(model: str, result: Evaluation, groups: Sequence[Group], threshold: float) -> bytes:
    title = escape(printable(f"{model} on {result.split.name}"))
    rows = (f"<tr>{''.join(f'<td>{escape(cell)}' for cell in group.cells())}\n" for group in groups)
    truth, found = result.truth, result.found
    wrong = np.flatnonzero((result.matches < 0) & (found.scores >= threshold))
    missed = np.flatnonzero(truth.scores < threshold)
    pieces = [
        page_head(title, STYLE),
        f"<p>{len(result.split.examples)} pictures, at a threshold of {threshold:g}. A box is right if it "
        "has its fruit's class and an IoU of 0.5 with it. Figures are percentages.</p>\n",
        f"<table><tr>{''.join(f'<th>{name}' for name in COLUMNS)}\n{''.join(rows)}</table>\n",
        "<h2>Precision against recall</h2>\n",
        *_charts(groups),
        "<h2>The surest wrong boxes</h2><p>Some may be fruit that the labels lack.</p>\n",
        *_gallery(result, found, wrong[(-found.scores[wrong]).argsort(kind="stable")]),
        "<h2>The worst misses</h2><p>The lowest scores first, and of those the largest fruit.</p>\n",
        *_gallery(result, truth, missed[np.lexsort((-truth.sizes_px[missed], truth.scores[missed]))]),
    ]
    return "".join(pieces).encode()


def _charts(groups: Sequence[Group]) -> Iterator[str]:
    for kind, members in groupby((group for group in groups if group.curve), lambda group: group.kind):
        curves = list(members)
        for first in range(0, len(curves), CURVES_A_CHART):
            yield f'<svg viewBox="-40 -10 560 350" aria-label="Precision against recall, by {kind}">'
            yield '<path d="M0 0V300H300" stroke="#555"/><text x="130" y="330">recall</text>'
            yield '<text transform="rotate(-90)" x="-175" y="-28">precision</text>'
            for tick in (0, 50, 100):
                yield f'<text x="{3 * tick - 6}" y="315">{tick}</text>'
                yield f'<text x="-24" y="{304 - 3 * tick}">{tick}</text>'
            for line, (group, colour) in enumerate(zip(curves[first:][:CURVES_A_CHART], cycle(COLOURS)), 1):
                points = (
                    f"{300 * x:.0f},{300 * (1 - y):.1f}" for x, y in zip(RECALLS, group.curve, strict=True)
                )
                yield f'<polyline stroke="{colour}" points="{" ".join(points)}"/>'
                yield f'<text x="315" y="{18 * line}" fill="{colour}">{escape(group.name or kind)}</text>'
            yield "</svg>\n"


def _gallery(result: Evaluation, boxes: Boxes, worst_first: NDArray[np.intp]) -> Iterator[str]:
    rows: list[int] = []
    taken: Counter[int] = Counter()
    for row in worst_first.tolist():
        taken[boxes.images[row]] += 1
        if taken[boxes.images[row]] <= SHOWN_A_PICTURE and len(rows) < SHOWN:
            rows.append(row)
    read, examples = lru_cache(1)(read_image), result.split.examples
    thumbnails = {
        row: _thumbnail(read(examples[boxes.images[row]].path), boxes.corners[row]) for row in sorted(rows)
    }
    for row in rows:
        name = escape(printable(examples[boxes.images[row]].path.name))
        x, y = boxes.corners[row, :2]
        yield (
            f'<figure><img alt="The error, boxed" src="data:image/jpeg;base64,{thumbnails[row]}">'
            f"<figcaption>Score {boxes.scores[row]:.2f}, at {x:.0f}, {y:.0f} in {name}"
            "</figcaption></figure>\n"
        )
    if not rows:
        yield "<p>None.</p>\n"


def _thumbnail(image: NDArray[np.uint8], box: NDArray[np.float64]) -> str:
    """The box in the middle third of a square."""
    zoom = THUMBNAIL_PX / (3 * max(*(box[2:] - box[:2]), 8))
    shift = THUMBNAIL_PX / 2 - zoom * (box[:2] + box[2:]) / 2
    matrix = np.column_stack([zoom * np.eye(2), shift + (zoom - 1) / 2])
    square = np.asarray(cv2.warpAffine(image, matrix, (THUMBNAIL_PX, THUMBNAIL_PX)), np.uint8)
    return b64encode(encode_jpeg(outline(square, (zoom * box + np.tile(shift, 2))[None]))).decode()
