"""Times a model's variants and thread counts on this device, to find the fastest with the same answers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.parallel import usable_cores
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.letterbox import letterbox
from walnut_edge.detect.runtime import OnnxRuntime, Runtime
from walnut_edge.diagnostics.signed import with_signed_activations
from walnut_edge.diagnostics.tuned import Variant
from walnut_edge.errors import WalnutError
from walnut_edge.synthetic import DemoCanopy

MAX_THREADS = 4
MAX_OUTPUT_GAP = 0.02  # in any output, after its sigmoid
# The trials take turns, so that heat and other programs slow them all alike.
ROUNDS, FRAMES_PER_TURN = 5, 3
# A trial with more threads, or a changed graph, must be this much faster. Spare cores serve the camera.
MIN_SPEED_UP = 1.03


@dataclass(frozen=True)
class Trial:
    variant: Variant
    threads: int
    frame_ms: float
    same_answers: bool


def model_variants(detector: Detector) -> dict[Variant, bytes]:
    original = detector.path.read_bytes()
    if detector.info.precision == "int8":
        return {"original": original, "signed": with_signed_activations(original)}
    return {"original": original}


def run_trials(detector: Detector, variants: dict[Variant, bytes]) -> list[Trial]:
    """Times the network on a rendered frame."""
    info = detector.info
    image = letterbox(DemoCanopy().view(0).image, info.input_px, info.stride_px)[0][None]
    counts = range(1, min(usable_cores(), MAX_THREADS) + 1)
    runtimes: dict[tuple[Variant, int], Runtime] = {}
    for variant, model in variants.items():
        try:
            runtimes |= {(variant, count): OnnxRuntime(model, count) for count in counts}
        except WalnutError:  # Another exporter's graph, or an older runtime, may not allow the change.
            if variant == "original":
                raise
    outputs = {key: _squashed(runtime.run(image)) for key, runtime in runtimes.items()}
    times_ms: dict[tuple[Variant, int], list[float]] = {key: [] for key in runtimes}
    for _ in range(ROUNDS):
        for key, runtime in runtimes.items():
            times_ms[key] += [_time_ms(runtime, image) for _ in range(FRAMES_PER_TURN)]
    expected = outputs["original", counts[0]]
    return [
        Trial(*key, median(times_ms[key]), bool(np.abs(outputs[key] - expected).max() <= MAX_OUTPUT_GAP))
        for key in runtimes
    ]


def fastest(trials: Sequence[Trial]) -> Trial:
    """Of the trials that are about as fast as the best, returns the one with the fewest threads."""
    sound = [trial for trial in trials if trial.same_answers]
    limit_ms = MIN_SPEED_UP * min(trial.frame_ms for trial in sound)
    return min((trial for trial in sound if trial.frame_ms <= limit_ms), key=lambda trial: trial.threads)


def _squashed(outputs: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Applies the sigmoid, written with tanh so that it cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(np.concatenate(outputs, axis=-1) / 2), np.float32)


def _time_ms(runtime: Runtime, image: NDArray[np.uint8]) -> float:
    began_s = time.perf_counter()
    runtime.run(image)
    return (time.perf_counter() - began_s) * 1000
