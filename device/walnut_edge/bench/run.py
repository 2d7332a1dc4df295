"""Runs one benchmark, from frames to a report."""

import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np

from walnut_edge.bench.daemon import Served, measure_daemon
from walnut_edge.bench.frames import Frames
from walnut_edge.bench.report import Machine, Report, Row
from walnut_edge.bench.timing import Spread, Subject, interleave
from walnut_edge.common import board
from walnut_edge.common.progress import progress_bar
from walnut_edge.errors import WalnutError


def benchmark(subjects: Sequence[Subject], frames: Frames, count: int, with_daemon: bool) -> Report:
    """Times each subject on `count` frames and then, if `with_daemon`, measures it in a daemon."""
    started_at = datetime.now(UTC).isoformat(timespec="seconds")
    temperatures_c = []

    with progress_bar(count, "timing", "frame") as bar:

        def after_round(done: int) -> None:
            if (temperature_c := board.temperature_c()) is not None:
                temperatures_c.append(temperature_c)
            bar.update(done - bar.n)

        interleave(subjects, frames.images, count, after_round)
    throttling = board.throttling()  # Read now, while the board is still hot.
    rows = []
    with progress_bar(len(subjects), "serving", "daemon") as bar:
        for subject in subjects:
            rows.append(_row(subject, subjects, _serve(subject, frames, count) if with_daemon else None))
            bar.update()

    used = frames.images[:count]
    sizes = sorted({f"{image.shape[1]}x{image.shape[0]}" for image in used})
    images = f"{len(used)} images of {sizes[0] if len(sizes) == 1 else 'mixed sizes'} from {frames.origin}"
    return Report(started_at, Machine.this(), images, rows, temperatures_c, throttling)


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
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder, "frame.bmp")
        cv2.imwrite(str(picture), busiest)
        try:
            return measure_daemon(picture, subject.model, subject.threads, fps, count)
        except WalnutError as error:  # The timings so far are still good.
            return error
