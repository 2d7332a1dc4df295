"""Writes an evaluation as one HTML file that loads nothing, in which the reader can move the threshold."""

import hashlib
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import groupby

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.templates import load_template
from walnut_edge.detect.results import printable
from walnut_edge.images import read_image
from walnut_edge.imaging.draw import encode_jpeg
from walnut_training.scoring.breakdown import COLUMNS, break_down
from walnut_training.scoring.evaluate import BoxTable, Evaluation
from walnut_training.scoring.mistakes import Mistake, explain_miss, explain_wrong_box
from walnut_training.scoring.tally import THRESHOLDS

MAX_SHOWN = 400  # of each kind of mistake, which keeps the file to about 10 MB
CROP_PX = 320  # A smaller crop keeps its own resolution.
CROP_CONTEXT = 2.2  # A crop's side, in sides of the boxes that it shows.
MIN_CROP_PX = 48
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#888")


@dataclass(frozen=True)
class Card:
    """A mistake with a square crop of its picture."""

    mistake: Mistake
    picture: str
    centre_px: tuple[int, int]
    window_px: tuple[int, int, int]  # the crop's left, top and side in the picture
    jpeg_base64: str


def page(model: str, result: Evaluation, threshold: float) -> bytes:
    """Renders the page, which opens at `threshold`."""
    truth, found = result.truth, result.found
    thresholds = np.union1d(THRESHOLDS, [threshold])
    chosen = int(thresholds.searchsorted(threshold))
    tables = break_down(result, thresholds)
    # The page holds whatever is a mistake at any of the thresholds, and its script shows those that apply.
    misses = np.flatnonzero(truth.scores < thresholds[-1])
    misses = misses[np.lexsort((-truth.sizes_px[misses], truth.scores[misses]))]
    wrong = np.flatnonzero((result.matches < 0) & (found.scores >= thresholds[0]))
    wrong = wrong[(-found.scores[wrong]).argsort(kind="stable")]
    mistakes = [explain_miss(result, row) for row in _shortlist(truth, misses, truth.scores < threshold)]
    missed_count = len(mistakes)
    mistakes += [
        explain_wrong_box(result, row) for row in _shortlist(found, wrong, found.scores >= threshold)
    ]
    cards = _cards(result, mistakes)

    script = (resources.files(__package__) / "templates" / "eval.js").read_text(encoding="utf-8")
    by_kind = groupby((group for group in tables[chosen] if group.curve), lambda group: group.kind)
    html = load_template("walnut_training.scoring", "eval.html").render(
        title=f"{model} on {result.split.name}",
        pictures=len(result.split.examples),
        thresholds=thresholds.tolist(),
        chosen=chosen,
        suggested=result.default_threshold(),
        columns=COLUMNS,
        groups=tables[chosen],
        cells=[[group.cells()[2:] for group in groups] for groups in tables],
        overall=[groups[0] for groups in tables],
        curves=[(kind, list(members)) for kind, members in by_kind],
        colours=COLOURS,
        missed=cards[:missed_count],
        wrong=cards[missed_count:],
        script=script,
        script_sha256=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return html.encode()


def _shortlist(boxes: BoxTable, worst_first: NDArray[np.intp], at_opening: NDArray[np.bool_]) -> list[int]:
    """Keeps `MAX_SHOWN` rows, in their order.

    Those that are mistakes when the page opens are kept first, and are spread over the pictures.
    """
    taken: Counter[int] = Counter()
    turns = []
    for image in boxes.images[worst_first].tolist():
        turns.append(taken[image])
        taken[image] += 1
    kept = np.lexsort((np.array(turns), ~at_opening[worst_first]))[:MAX_SHOWN]
    return list(worst_first[np.sort(kept)].tolist())


def _cards(result: Evaluation, mistakes: Sequence[Mistake]) -> list[Card]:
    """Crops each mistake. Each picture is read only once."""
    cards: dict[int, Card] = {}
    in_picture_order = sorted(enumerate(mistakes), key=lambda entry: entry[1].image)
    for image, entries in groupby(in_picture_order, lambda entry: entry[1].image):
        path = result.split.examples[image].path
        bgr = read_image(path)
        cards |= {number: _card(mistake, printable(path.name), bgr) for number, mistake in entries}
    return [cards[number] for number in range(len(mistakes))]


def _card(mistake: Mistake, name: str, bgr: NDArray[np.uint8]) -> Card:
    corners = np.vstack([mistake.labels, mistake.boxes]).reshape(-1, 2)
    x, y = ((corners.min(axis=0) + corners.max(axis=0)) / 2).round().astype(int).tolist()
    side = min(max(round(CROP_CONTEXT * np.ptp(corners, axis=0).max()), MIN_CROP_PX), max(bgr.shape[:2]))
    # The square moves to stay inside the picture, and is padded with black only where it cannot.
    left, top = (
        max(min(at - side // 2, end - side), 0) for at, end in ((x, bgr.shape[1]), (y, bgr.shape[0]))
    )
    crop = bgr[top : top + side, left : left + side]
    crop = np.pad(crop, ((0, side - crop.shape[0]), (0, side - crop.shape[1]), (0, 0)))
    if side > CROP_PX:
        crop = np.asarray(cv2.resize(crop, (CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA), np.uint8)
    return Card(mistake, name, (x, y), (left, top, side), b64encode(encode_jpeg(crop, 75)).decode())
