#!/usr/bin/env python3
"""Measures counting: its error, how it changes when the tile grid moves, and its time and memory on 2 cores.

The timed photograph is a mosaic of rendered canopies. Timing needs Linux and a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from time import perf_counter, sleep

import numpy as np
from benchmark_peers import on_onnxruntime, open_peer
from box_matching import match
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.bench.timing import PAUSE_S
from walnut_edge.common.text_table import table
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.tiling import OVERLAP
from walnut_edge.images import read_image
from walnut_edge.imaging.draw import save_jpeg
from walnut_edge.synthetic import render_scene
from walnut_training.data.dataset import DataSource, read_split

CORES = 2
# In input pixels. Multiples of 32 move only the seams. Others also move the network's cells.
SHIFTS_PX = {"seams moved": (96, 192, 288, 384), "seams and cells moved": (77, 203, 310, 401)}
# The child reports its own peak, because the one that `wait` gives includes its parent's.
COMMAND = (
    "import sys; from walnut_edge.cli import main; status = main(); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
)


def accuracy(scanner: Scanner, data: Path) -> None:
    rows = [["Photograph", "Scale", "Labelled", "Counted", "Matched", "Error", *SHIFTS_PX]]
    errors: list[float] = []
    changes: dict[str, list[float]] = {kind: [] for kind in SHIFTS_PX}
    for example in read_split(DataSource(data), "frames").examples:
        image = read_image(example.path)
        scan = scanner.scan(image)
        count, labelled = len(scan.found), len(example.boxes)
        matched = len(match(scan.found.boxes, example.boxes * (image.shape[1::-1] * 2)))
        error = count / labelled - 1
        cells = [example.path.stem, f"{scan.scale:g}", labelled, count, matched, f"{error:+.1%}"]
        unshifted = len(scanner.tiled(image, scan.scale, scanner.least_score))
        for kind, shifts_px in SHIFTS_PX.items():
            counts = [
                len(scanner.tiled(image, scan.scale, scanner.least_score, round(shift_px / scan.scale)))
                for shift_px in shifts_px
            ]
            changes[kind] += [abs(other - unshifted) / max(unshifted, 1) for other in counts]
            cells.append(", ".join(map(str, counts)))
        if example.path.name.startswith(("apple", "pear")):
            errors.append(abs(error))
        rows.append(list(map(str, cells)))
    print(table(rows), end="")
    print(f"\nCount error, apples and pears: mean {mean(errors):.1%}, worst {max(errors):.1%}")
    for kind, shares in changes.items():
        print(f"Change with {kind}: mean {mean(shares):.1%}, worst {max(shares):.1%}")


def sahi_counter(peers: Path) -> Callable[[Path], int]:
    """SAHI at its quickest: YOLO26n on bare ONNX Runtime, our tiles, and no extra pass over the whole."""
    from sahi.models.base import DetectionModel  # type: ignore[import-not-found]
    from sahi.predict import get_sliced_prediction  # type: ignore[import-not-found]
    from sahi.prediction import ObjectPrediction  # type: ignore[import-not-found]

    detect = open_peer(peers, on_onnxruntime, CORES)

    class Yolo26n(DetectionModel):  # type: ignore[misc]
        def perform_inference(self, image: NDArray[np.uint8]) -> None:
            self.found = detect(image)

        def _create_object_prediction_list_from_original_predictions(self, **_: object) -> None:
            # Random weights find nothing, so boxes need no moving and SAHI has none to merge.
            boxes = [ObjectPrediction(bbox=box, category_id=0) for box in self.found.boxes.tolist()]
            self._object_prediction_list_per_image = [boxes]

    peer = Yolo26n(device="cpu", load_at_init=False)
    tiles = {"slice_height": 640, "slice_width": 640}
    overlap = {"overlap_height_ratio": OVERLAP, "overlap_width_ratio": OVERLAP}
    predict = partial(get_sliced_prediction, perform_standard_pred=False, verbose=0, **tiles, **overlap)
    return lambda path: len(predict(str(path), peer).object_prediction_list)


def speed(scanner: Scanner, model: str, folder: Path, runs: int, peer: Path | None) -> None:
    rng, path = np.random.default_rng(0), folder / "drone.jpg"
    scenes = [[render_scene(rng, 1368, 912, 20) for _ in range(4)] for _ in range(4)]
    save_jpeg(path, np.vstack([np.hstack([scene.image for scene in row]) for row in scenes]), 95)
    scan = scanner.scan(read_image(path))
    nuts = sum(len(scene.boxes) for row in scenes for scene in row)
    print(
        f"\n5472x3648, {path.stat().st_size / 1e6:.1f} MB: {len(scan.found)} of {nuts}, scale {scan.scale:g}"
    )

    peaks_kib: list[int] = []

    def command() -> None:
        options = ["--model", model, "--out", tempfile.mkdtemp(dir=folder)]
        done = subprocess.run(
            [sys.executable, "-c", COMMAND, "count", str(path), *options], capture_output=True, check=True
        )
        peaks_kib.append(int(done.stdout.split()[-1]))

    jobs: dict[str, Callable[[], object]] = {
        "File to count, with the model loaded": lambda: scanner.scan(read_image(path)),
        "`walnut count`, with start-up, pictures and report": command,
    }
    if peer:
        jobs["SAHI, file to count, with the model loaded"] = partial(sahi_counter(peer), path)
    times_s: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + runs):  # in turns, after one to warm up
        for name, job in jobs.items():
            sleep(PAUSE_S)
            start = perf_counter()
            job()
            times_s[name].append(perf_counter() - start)
    for name, (_, *spent_s) in times_s.items():
        print(f"{name}: median {median(spent_s):.2f} s, from {min(spent_s):.2f} to {max(spent_s):.2f}")
    print(f"Peak memory of `walnut count`: {max(peaks_kib) * 1024 / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled data set with a 'frames' split")
    parser.add_argument("--model", default="gdad-fast")
    parser.add_argument("--runs", type=int, default=7, help="of each timing; 0 skips them")
    parser.add_argument("--peers", type=Path, metavar="DIR", help="what export_peers.py wrote, to time SAHI")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    scanner = Scanner(Detector(args.model, threads=1), workers=CORES)
    accuracy(scanner, args.data)
    if args.runs:
        with tempfile.TemporaryDirectory() as folder:
            speed(scanner, args.model, Path(folder), args.runs, args.peers)


if __name__ == "__main__":
    main()
