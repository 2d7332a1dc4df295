"""What a detector returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.overlap import lengths


@dataclass(frozen=True)
class Timings:
    letterbox_ms: float = 0.0
    network_ms: float = 0.0
    decode_ms: float = 0.0
    nms_ms: float = 0.0

    @property
    def total_ms(self) -> float:
        return self.letterbox_ms + self.network_ms + self.decode_ms + self.nms_ms


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first."""

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in the pixels of the image given, and inside it
    scores: NDArray[np.float32]  # (N,)
    class_ids: NDArray[np.intp]  # (N,): indices into `ModelInfo.classes`
    truncated: bool = False  # Too many candidates passed the threshold, and the weakest were not considered.
    timings: Timings = Timings()

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def sizes_px(self) -> NDArray[np.float32]:
        """The longer side of each box."""
        return lengths(self.boxes)

    def select(self, rows: NDArray[Any]) -> Self:
        """The detections at these indices, or where this mask is true."""
        return type(self)(self.boxes[rows], self.scores[rows], self.class_ids[rows], self.truncated)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """One part after another, so not best first."""
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
            any(part.truncated for part in parts),
        )
