"""What RViz and Foxglove draw: boxes on the picture, and the target map in space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from walnut_edge.ros_messages.cdr import CdrWriter
from walnut_edge.ros_messages.standard import NS_PER_S, Header

Colour = tuple[float, float, float, float]  # red, green, blue and alpha

ADD, DELETE_ALL = 0, 3
SPHERE_LIST, TEXT = 7, 9  # of a Marker
LINE_LIST = 2  # of an ImageMarker
WHITE, MAGENTA, CLEAR = (1, 1, 1, 1), (1, 0, 1, 1), (0, 0, 0, 0)
STATE_COLOURS: dict[str, Colour] = {
    "open": (0.2, 0.8, 0.2, 1),
    "failed": (0.9, 0.2, 0.2, 1),
    "picked": (0.2, 0.4, 0.9, 0.4),
    "missing": (0.6, 0.6, 0.6, 0.4),
}
MAX_LABELS = 20
LABEL_HEIGHT_M, LABEL_OFFSET_M = 0.02, 0.04
BOX_LINE_PX = 2
# Columns of x1, y1, x2, y2 that give both ends of each of a box's sides.
BOX_SIDES = [0, 1, 2, 1, 2, 1, 2, 3, 2, 3, 0, 3, 0, 3, 0, 1]


@dataclass(frozen=True)
class _Marker:
    namespace: str = ""
    id: int = 0
    type: int = 0
    action: int = ADD
    position_m: Sequence[float] = (0, 0, 0)
    size_m: float = 0
    colour: Colour = WHITE
    points_m: Sequence[Sequence[float]] = ()
    text: str = ""

    def write(self, cdr: CdrWriter, header: Header, lifetime_s: float) -> None:
        header.write(cdr).string(self.namespace).numbers("i", self.id, self.type, self.action)
        cdr.numbers("d", *self.position_m, 0, 0, 0, 1, *[self.size_m] * 3).numbers("f", *self.colour)
        cdr.numbers("i", *divmod(round(lifetime_s * NS_PER_S), NS_PER_S)).numbers("?", False)
        cdr.sequence(np.array(self.points_m), "<f8").numbers("I", 0)  # no colour for each point
        Header(0, "").write(cdr.string("")).string("").octets(b"").numbers("I", 0)  # no texture
        cdr.string(self.text).string("").string("").octets(b"").numbers("?", False)  # no mesh


def target_markers(header: Header, targets: Sequence[Mapping[str, Any]], lifetime_s: float) -> bytes:
    """Encodes targets, as `/v1/targets` lists them, as a `visualization_msgs/MarkerArray`.

    It replaces all earlier markers. The first few open targets are labelled with their ids.
    """
    markers = [_Marker(action=DELETE_ALL)]
    for state, colour in STATE_COLOURS.items():
        if group := [target for target in targets if target["state"] == state]:
            size_m = median(target["diameter_mm"] for target in group) / 1000
            points_m = [xyz(target["position_m"]) for target in group]
            markers.append(_Marker(state, type=SPHERE_LIST, size_m=size_m, colour=colour, points_m=points_m))
    for target in [target for target in targets if target["state"] == "open"][:MAX_LABELS]:
        x, y, z = xyz(target["position_m"])
        above_m, label = (x, y, z + LABEL_OFFSET_M), str(target["id"])
        markers.append(_Marker("ids", target["id"], TEXT, ADD, above_m, LABEL_HEIGHT_M, text=label))
    cdr = CdrWriter().numbers("I", len(markers))
    for marker in markers:
        marker.write(cdr, header, lifetime_s)
    return cdr.finish()


def box_marker(header: Header, boxes_px: NDArray[np.float32]) -> bytes:
    """Encodes (N, 4) boxes as a `visualization_msgs/ImageMarker`."""
    points_px = np.zeros((8 * len(boxes_px), 3))
    points_px[:, :2] = boxes_px[:, BOX_SIDES].reshape(-1, 2)
    cdr = header.write(CdrWriter()).string("walnuts").numbers("i", 0, LINE_LIST, ADD).numbers("d", 0, 0, 0)
    cdr.numbers("f", BOX_LINE_PX, *MAGENTA).numbers("B", 0).numbers("f", *CLEAR).numbers("i", 0, 0)
    return cdr.sequence(points_px, "<f8").numbers("I", 0).finish()


def xyz(vector: Mapping[str, float]) -> tuple[float, float, float]:
    """Converts one of the API's vectors to a tuple."""
    return vector["x"], vector["y"], vector["z"]
