"""The JSON form of a result, shared by the command line and the HTTP API.

These are plain dictionaries, which are quick to build and which FastAPI can describe in OpenAPI.
"""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic_core import to_json
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12.

from walnut_edge.detect.detections import Detections


class ImageSize(TypedDict):
    """In pixels, after any EXIF rotation."""

    width: int
    height: int


class Box(TypedDict):
    """Corners in the image's pixels, from its top left."""

    x1: float
    y1: float
    x2: float
    y2: float


class Detection(TypedDict):
    label: str
    score: float
    box: Box


class Result(TypedDict):
    """Detections are best first. `truncated` says that there were too many candidates to consider all."""

    image: ImageSize
    detections: list[Detection]
    truncated: bool


def result(found: Detections, shape: Sequence[int], classes: Sequence[str]) -> Result:
    """Builds the JSON form of detections. `shape` is the image array's, and `classes` are the model's."""
    boxes = found.boxes.astype(np.float64).round(2).tolist()
    scores = found.scores.astype(np.float64).round(4).tolist()
    return {
        "image": {"width": shape[1], "height": shape[0]},
        "detections": [
            {"label": classes[class_id], "score": score, "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2}}
            for (x1, y1, x2, y2), score, class_id in zip(boxes, scores, found.class_ids.tolist(), strict=True)
        ],
        "truncated": found.truncated,
    }


def caveat(truncated: bool, blind: str | None) -> str:
    """Returns the warning to print after a count that may be too low, or an empty string."""
    return " (truncated: raise --threshold)" * truncated + f" (blind: {blind})" * bool(blind)


def printable(name: str | os.PathLike[str]) -> str:
    """A file's name, or text that holds one, with any bytes that are not UTF-8 escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def encode(reply: Mapping[str, object]) -> bytes:
    """One line of UTF-8 JSON."""
    return to_json(reply)
