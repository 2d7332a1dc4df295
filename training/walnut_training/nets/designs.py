"""The networks that a recipe can name, and the variants of each."""

from collections.abc import Mapping
from typing import Literal

from walnut_training.nets.plain import Plain
from walnut_training.nets.teacher import Teacher
from walnut_training.nets.yolov5 import Yolov5
from walnut_training.nets.yolov8 import Yolov8

NetworkName = Literal["yolov5s", "gda", "plain", "yolov8s", "w-yolo", "teacher"]
Variant = Mapping[str, str | bool | int]
Design = Plain | Teacher | Yolov5 | Yolov8

_NAMED: dict[NetworkName, Design] = {
    "plain": Plain(),
    "teacher": Teacher(),
    "yolov5s": Yolov5(),
    "gda": Yolov5(backbone="ghostnet", block="de_c3"),
    "yolov8s": Yolov8(),
    "w-yolo": Yolov8(
        backbone="fasternet",
        block="c2f-faster",
        neck="bifpn",
        dyhead_blocks=1,
        finest_stride_px=4,
        coarsest_stride_px=16,
    ),
}


def design(name: NetworkName, variant: Variant | None = None) -> Design:
    """The named network, with the variant's settings in place of its own."""
    named = _NAMED[name]
    return named.model_validate(named.model_dump() | dict(variant or {}))
