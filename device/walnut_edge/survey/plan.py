"""A map of where the photographs were taken, as SVG that needs no map server."""

import math
from collections.abc import Sequence
from html import escape
from typing import Final

import numpy as np

from walnut_edge.detect.results import caveat
from walnut_edge.survey.counter import Counted

_M_PER_DEG: Final = 111_195
_WIDTH, _HEIGHT, _MARGIN = 900, 500, 50
_LEAST_SPAN_M: Final = 20  # Any closer, and the map would show only the receiver's noise.


def draw_map(rows: Sequence[Counted]) -> str:
    """Each circle links to `#photo-N`, where N is its index in `rows`."""
    placed = [(number, row, row.position) for number, row in enumerate(rows) if row.position]
    if not placed:
        return "<p>No photograph has a GPS position.</p>"
    latitudes, longitudes = np.array([(at.latitude_deg, at.longitude_deg) for *_, at in placed]).T
    east_deg = (longitudes - longitudes[0] + 180) % 360 - 180
    points_m = _M_PER_DEG * np.column_stack((east_deg * math.cos(math.radians(latitudes.mean())), -latitudes))
    low, high, size = points_m.min(axis=0), points_m.max(axis=0), np.array((_WIDTH, _HEIGHT))
    px_per_m = float(((size - 2 * _MARGIN) / np.maximum(high - low, _LEAST_SPAN_M)).min())
    points = (points_m - (low + high) / 2) * px_per_m + size / 2
    most = max(1, *(row.count for _, row, _ in placed))
    circles = "".join(
        f'<a href="#photo-{number}"><circle cx="{x:.1f}" cy="{y:.1f}" '
        f'r="{max(3, 16 * math.sqrt(row.count / most)):.1f}" class="{"blind" if row.blind else "seen"}">'
        f"<title>{escape(row.path)}: {row.count}{caveat(row.truncated, row.blind)}</title></circle></a>"
        for (number, row, _), (x, y) in zip(placed, points.tolist(), strict=True)
    )
    bar_m = 10 ** math.floor(math.log10(_WIDTH / 3 / px_per_m))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" aria-label="Where the photographs were taken">{circles}'
        f'<path d="M16 {_HEIGHT - 10}h{bar_m * px_per_m:.1f}"/>'
        f'<text x="16" y="{_HEIGHT - 16}">{bar_m:,} m</text><text x="16" y="24">↑ North</text></svg>'
        f"<p>{len(placed)} of {len(rows)} photographs have a GPS position, the first at {latitudes[0]:.5f}, "
        f"{longitudes[0]:.5f}. A circle is where the camera was, and its area shows the count. "
        "A hollow red one is a picture too poor to judge.</p>"
    )
