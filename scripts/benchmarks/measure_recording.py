"""Measures what recording costs a live frame, how fast the file grows, and whether its replay is the same.

It runs the daemon's own pipeline on rendered frames with sensor noise, while poses arrive at 250 Hz.
"""

import argparse
import itertools
import logging
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from pathlib import Path

import cv2
import numpy as np

from walnut_edge import Detector
from walnut_edge.api.config import Config
from walnut_edge.api.recording import recorded, replay_pipeline
from walnut_edge.api.target_schemas import target_bodies
from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.capture.pace import ticks
from walnut_edge.geometry.map_inputs import PoseBatch
from walnut_edge.geometry.poses import Pose
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import FrameResult, Snapshot
from walnut_edge.synthetic import DemoCanopy

FPS, POSES_PER_BATCH, POSE_HZ = 30, 5, 250
PICTURES, NOISE_LEVELS = 8, 2.0


class NoisyCamera(FrameSource):
    kind, name = "camera", "rendered camera"
    live = drops_frames = True
    focal_px = 700.0

    def __init__(self, width_px: int, seconds: float) -> None:
        view, random = DemoCanopy(width_px, width_px * 9 // 16).view(0).image, np.random.default_rng(0)
        noisy = (
            view + NOISE_LEVELS * random.standard_normal(view.shape, np.float32) for _ in range(PICTURES)
        )
        self._images = [image.clip(0, 255).astype(np.uint8) for image in noisy]
        self._count = round(seconds * FPS)

    def frames(self) -> Generator[Frame, None, None]:
        for image, now_s in itertools.islice(zip(itertools.cycle(self._images), ticks(FPS)), self._count):
            yield Frame(image, now_s, now_s)


def run(pipeline: Pipeline) -> tuple[list[float], object]:
    """Runs a pipeline to its end. Returns each frame's latency, and all the boxes, ids and targets."""
    latencies_ms, results, ended = [], [], threading.Event()

    def note(snapshot: Snapshot) -> None:
        if not snapshot.info:
            ended.set()
        elif isinstance(result := snapshot.outcome, FrameResult):
            latencies_ms.append(snapshot.info.frame_age_ms())
            results.append((result.found.boxes.tobytes(), result.tracks.ids.tobytes()))

    with pipeline.subscribed(note):
        pipeline.start()
        while not ended.wait(POSES_PER_BATCH / POSE_HZ):
            if pipeline.source.live:
                now_s = time.monotonic()
                poses = (Pose(now_s - n / POSE_HZ, (0, 0, 0), (0, 0, 0, 1)) for n in range(POSES_PER_BATCH))
                pipeline.analyser.mapper.apply(PoseBatch(tuple(poses)[::-1], now_s))
    pipeline.stop()
    return latencies_ms, (results, target_bodies(pipeline.analyser.mapper.snapshot()))


def measure(model: str, width_px: int, seconds: float, pictures: str | None, folder: Path) -> list[str]:
    """Returns one row of the table. With `pictures` None, nothing is recorded."""
    record = {"folder": folder, "pictures": pictures} if pictures else {}
    config = Config.model_validate({"model": model, "capture": {"width_px": width_px}, "record": record})
    source = NoisyCamera(width_px, seconds)
    pipeline = Pipeline(source, Detector(model, 1), config.pipeline_settings(), FaultLog())
    with recorded(pipeline, config) as recorder:
        began_s = time.process_time()
        latencies_ms, found = run(pipeline)
    cpu_ms = 1000 * (time.process_time() - began_s) / len(latencies_ms)
    figures = (*np.percentile(latencies_ms, (50, 99)), cpu_ms)
    row = [str(width_px), pictures or "off", str(len(latencies_ms)), *(f"{ms:.1f}" for ms in figures)]
    if not recorder:
        return [*row, "", "", ""]
    status = recorder.status()
    played = Config.model_validate(
        {"source": f"{folder}/{status.file}", "threads": 1, "capture": {"fps": 1000}}
    )
    replay = replay_pipeline(played, FaultLog())
    verdict = "same" if run(replay)[1] == found else "DIFFERENT"
    kept = f"{status.exact_pictures} / {status.jpeg_pictures}"
    return [
        *row,
        f"{status.size_mb / seconds:.2f}",
        kept,
        f"{verdict} {replay.source.name.partition(' ')[2]}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gdad-fast")
    parser.add_argument("--widths-px", type=int, nargs="+", default=[640, 1920])
    parser.add_argument("--seconds", type=float, default=8)
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Each source's end would be logged.
    cv2.setNumThreads(1)  # These two are as in the daemon.
    sys.setswitchinterval(0.001)
    print(
        "Width | Pictures | Frames | Latency p50 ms | p99 ms | CPU ms a frame | MB/s | Exact / JPEG | Replay"
    )
    for width_px, pictures in itertools.product(args.widths_px, (None, "exact", "jpeg", "none")):
        with tempfile.TemporaryDirectory() as folder:
            print(" | ".join(measure(args.model, width_px, args.seconds, pictures, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
