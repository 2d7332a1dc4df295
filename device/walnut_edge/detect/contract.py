"""What a model file promises: its tensors, and the description it carries in its ONNX metadata.

Input ``image``: uint8 (1, H, W, 3), BGR, where H and W are any multiples of ``ModelInfo.stride_px``.
Outputs, both float32 and undecoded, with one row per prior:

- ``logits`` (1, N, classes): a score is the sigmoid of its logit.
- ``offsets`` (1, N, 4): with s = sigmoid(offsets), a box's centre is the prior's centre plus
  (2 s[:2] - 1) strides, and its size is the prior's size times (2 s[2:]) squared.
"""

from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

METADATA_KEY: Final = "walnut_edge"
FORMAT_VERSION: Final = 1
INPUT: Final = "image"
OUTPUTS: Final = ("logits", "offsets")
PAD_VALUE: Final = 114

Precision = Literal["fp32", "int8"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Level(_Frozen):
    """One grid of the detection head."""

    stride_px: PositiveInt
    anchors_px: tuple[tuple[PositiveFloat, PositiveFloat], ...] = Field(min_length=1)


class Accuracy(_Frozen):
    """Percentages, measured on the exported file through the device's detector."""

    data: str
    images: int
    precision: float
    recall: float
    f1: float
    map50: float
    map50_95: float
    count_error: float | None = Field(
        default=None, description="Each image's miscount, over or under, summed, against the labelled fruit."
    )
    count_bias: float | None = Field(default=None, description="The same with signs: above 0 is too many.")


class ModelInfo(_Frozen):
    """Stored as JSON under ``METADATA_KEY``."""

    format_version: Literal[1] = FORMAT_VERSION
    name: str
    input_px: PositiveInt = Field(description="Images are scaled so that their longer side has this length.")
    stride_px: PositiveInt = Field(description="Input sides are padded to a multiple of this.")
    colour_order: Literal["BGR"] = "BGR"
    precision: Precision
    classes: tuple[str, ...] = Field(min_length=1)
    levels: tuple[Level, ...] = Field(min_length=1)
    threshold: float = Field(gt=0, lt=1, description="The default score threshold.")
    nms_iou: float = Field(gt=0, lt=1, description="Of two boxes that overlap more, the weaker is dropped.")
    fruit_px: tuple[float, float] = Field(description="Fruit sizes trained for, in input pixels.")
    parameters: int
    gflops: float = Field(description="For a square input of `input_px`.")
    training_data: str
    accuracy: Accuracy | None = None


def priors(levels: tuple[Level, ...], height_px: int, width_px: int) -> NDArray[np.float32]:
    """(N, 5) centre x and y, width, height and stride of each output row: by level, row, column, anchor."""
    tables = []
    for level in levels:
        stride = level.stride_px
        table = np.empty((height_px // stride, width_px // stride, len(level.anchors_px), 5), np.float32)
        table[..., 0] = (np.arange(table.shape[1])[:, None] + 0.5) * stride
        table[..., 1] = (np.arange(table.shape[0])[:, None, None] + 0.5) * stride
        table[..., 2:4] = level.anchors_px
        table[..., 4] = stride
        tables.append(table.reshape(-1, 5))
    return np.concatenate(tables)
