"""Runs one benchmark, from frames to a report."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.bench.daemon import Served, measure_daemon
from walnut_edge.bench.frames import Frames
from walnut_edge.bench.report import Machine, Report, Row
from walnut_edge.bench.sensor import Scene, SensorRow, measure_sensor
from walnut_edge.bench.timing import Spread, Subject, interleave
from walnut_edge.common import board
from walnut_edge.common.progress import progress_bar
from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError


def benchmark(
    subjects: Sequence[Subject],
    frames: Frames,
    count: int,
    with_daemon: bool,
    sensors_px: Sequence[tuple[int, int]] = (),
) -> Report:
    """Times each subject on `count` frames and then, if `with_daemon`, measures it in a daemon.

    Each model, with the most threads, is also measured on whole sensors of these widths and heights.
    """
    started_at = datetime.now(UTC).isoformat(timespec="seconds")
    temperatures_c = []

    with progress_bar(count, "timing", "frame") as bar:

        def after_round(done: int) -> None:
            if (temperature_c := board.temperature_c()) is not None:
                temperatures_c.append(temperature_c)
            bar.update(done - bar.n)

        interleave(subjects, frames.images, count, after_round)
    whole_sensor = _sensor_rows(subjects, frames, sensors_px, count if with_daemon else 0)
    throttling = board.throttling()  # Read now, while the board is still hot.
    rows = []
    with progress_bar(len(subjects), "serving", "daemon") as bar:
        for subject in subjects:
            rows.append(_row(subject, subjects, _serve(subject, frames, count) if with_daemon else None))
            bar.update()

    used = frames.images[:count]
    sizes = sorted({f"{image.shape[1]}x{image.shape[0]}" for image in used})
    images = f"{len(used)} images of {sizes[0] if len(sizes) == 1 else 'mixed sizes'} from {frames.origin}"
    return Report(started_at, Machine.this(), images, rows, whole_sensor, temperatures_c, throttling)


def _sensor_rows(
    subjects: Sequence[Subject], frames: Frames, sensors_px: Sequence[tuple[int, int]], replies: int
) -> list[SensorRow]:
    """Measures each model on each sensor, and in a daemon too unless `replies` is 0."""
    threads, rows = max(subject.threads for subject in subjects), []
    models = {subject.name: subject.model for subject in subjects if subject.model}
    with progress_bar(len(sensors_px) * len(models), "whole sensor", "model") as bar:
        for size_px in sensors_px:
            scene = Scene(frames.images, size_px)
            for name, model in models.items():
                row = measure_sensor(name, Detector(model, threads), threads, scene)
                if replies:
                    served = _serve_picture(scene.view(0), model, threads, max(row.fps, 0.1), replies)
                    if isinstance(served, Served):
                        row = replace(row, daemon=served)
                    else:
                        row = replace(row, daemon_fault=str(served))
                rows.append(row)
                bar.update()
    return rows


def _row(subject: Subject, subjects: Sequence[Subject], daemon: Served | WalnutError | None) -> Row:
    stages_ms = {stage: Spread.of(samples) for stage, samples in subject.stages_ms.items()}
    frame = stages_ms["frame"]
    outside = 1 - np.divide(subject.stages_ms["network"], subject.stages_ms["frame"])
    return Row(
        name=subject.name,
        threads=subject.threads,
        stages_ms=stages_ms,
        fps=round(1e3 / frame.mean, 2),
        boxes_per_frame=round(float(np.mean(subject.boxes)), 1),
        outside_network_percent=round(100 * float(np.median(outside)), 2),
        times_faster_than={
            other.name: round(Spread.of(other.stages_ms["frame"]).p50 / frame.p50, 5)
            for other in subjects
            if other.threads == subject.threads
        },
        daemon=daemon if isinstance(daemon, Served) else None,
        daemon_fault=str(daemon) if isinstance(daemon, WalnutError) else None,
    )


def _serve(subject: Subject, frames: Frames, count: int) -> Served | WalnutError | None:
    """Measures a daemon on the frame with the most fruit, at half its top rate and at most 30 fps."""
    if subject.model is None:
        return None
    busiest = frames.images[int(np.argmax(subject.boxes)) % len(frames.images)]
    fps = round(float(np.clip(500 / np.median(subject.stages_ms["frame"]), 0.1, 30)), 1)
    return _serve_picture(busiest, subject.model, subject.threads, fps, count)


def _serve_picture(
    image: NDArray[np.uint8], model: str, threads: int, fps: float, count: int
) -> Served | WalnutError:
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder, "frame.bmp")
        cv2.imwrite(str(picture), image)
        try:
            return measure_daemon(picture, model, threads, fps, count)
        except WalnutError as error:  # The timings so far are still good.
            return error
