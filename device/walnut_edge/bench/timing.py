"""Times several detectors in turns, so that heat and other load fall on all alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections

TURN_FRAMES: Final = 10
# Some runtimes' threads keep spinning after a frame. This pause lets them stop before the next turn.
PAUSE_S: Final = 0.05

Detect = Callable[[NDArray[np.uint8]], Detections]


@dataclass(frozen=True)
class Spread:
    """The percentiles and mean of a set of timings."""

    p50: float
    p95: float
    p99: float
    mean: float
    samples: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        figures = (*np.percentile(values, (50, 95, 99)), np.mean(values))
        p50, p95, p99, mean = (round(float(figure), 4) for figure in figures)
        return cls(p50, p95, p99, mean, len(values))


@dataclass(frozen=True)
class Subject:
    """A detector at one thread count, and its samples so far. `model` is None if the daemon cannot run it."""

    name: str
    threads: int
    detect: Detect
    model: str | None = None
    stages_ms: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    boxes: list[int] = field(default_factory=list)

    def take_turn(self, images: Sequence[NDArray[np.uint8]]) -> None:
        """Times detection on each image, after a pause and one untimed frame."""
        time.sleep(PAUSE_S)
        self.detect(images[0])
        for image in images:
            start = time.perf_counter()
            found = self.detect(image)
            frame_ms = 1e3 * (time.perf_counter() - start)
            for stage, spent_ms in (asdict(found.timings) | {"frame_ms": frame_ms}).items():
                self.stages_ms[stage.removesuffix("_ms")].append(spent_ms)
            self.boxes.append(len(found))


def interleave(
    subjects: Sequence[Subject],
    images: Sequence[NDArray[np.uint8]],
    frames: int,
    after_round: Callable[[int], None],
    turn_frames: int = TURN_FRAMES,
) -> None:
    """Gives every subject the same `frames` frames. Each round starts with the next subject."""
    for number, first in enumerate(range(0, frames, turn_frames)):
        last = min(first + turn_frames, frames)
        turn = [images[index % len(images)] for index in range(first, last)]
        for place in range(len(subjects)):
            subjects[(number + place) % len(subjects)].take_turn(turn)
        after_round(last)
