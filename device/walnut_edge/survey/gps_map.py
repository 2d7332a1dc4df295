"""A map of where the photographs were taken, as SVG that needs no map server."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from walnut_edge.common.templates import load_template
from walnut_edge.detect.results import caveat
from walnut_edge.survey.counter import PhotoCount

_M_PER_DEG: Final = 111_195
_WIDTH, _HEIGHT, _MARGIN = 900, 500, 50
_MIN_SPAN_M: Final = 20  # Any closer, and the map would show only the receiver's noise.


def draw_map(rows: Sequence[PhotoCount]) -> str:
    """Returns the map as HTML. Each circle links to `#photo-N`, where N is its index in `rows`."""
    placed = [(number, row, row.position) for number, row in enumerate(rows) if row.position]
    if not placed:
        return "<p>No photograph has a GPS position.</p>"
    latitudes, longitudes = np.array([(at.latitude_deg, at.longitude_deg) for *_, at in placed]).T
    east_deg = (longitudes - longitudes[0] + 180) % 360 - 180
    points_m = _M_PER_DEG * np.column_stack((east_deg * math.cos(math.radians(latitudes.mean())), -latitudes))
    low, high, size = points_m.min(axis=0), points_m.max(axis=0), np.array((_WIDTH, _HEIGHT))
    px_per_m = float(((size - 2 * _MARGIN) / np.maximum(high - low, _MIN_SPAN_M)).min())
    points = (points_m - (low + high) / 2) * px_per_m + size / 2
    most = max(1, *(row.count for _, row, _ in placed))
    circles = [
        (number, row, x, y, max(3, 16 * math.sqrt(row.count / most)))
        for (number, row, _), (x, y) in zip(placed, points.tolist(), strict=True)
    ]
    bar_m = 10 ** math.floor(math.log10(_WIDTH / 3 / px_per_m))
    return load_template("walnut_edge.survey", "map.html").render(
        width=_WIDTH,
        height=_HEIGHT,
        circles=circles,
        bar_m=bar_m,
        bar_px=bar_m * px_per_m,
        photographs=len(rows),
        first=placed[0][2],
        caveat=caveat,
    )
