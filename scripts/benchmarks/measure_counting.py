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
from pathlib import Path
from statistics import mean, median
from time import perf_counter, sleep

from benchmark_peers import save_drone_jpeg
from box_matching import match

from walnut_edge import Detector
from walnut_edge.bench.timing import PAUSE_S
from walnut_edge.common.text_table import table
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import read_image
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


def speed(scanner: Scanner, model: str, folder: Path, runs: int) -> None:
    nuts = save_drone_jpeg(path := folder / "drone.jpg")
    scan = scanner.scan_file(path)[1]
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
        "File to count, with the model loaded": lambda: scanner.scan_file(path),
        "`walnut count`, with start-up, pictures and report": command,
    }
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
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    scanner = Scanner(Detector(args.model, threads=1), workers=CORES)
    accuracy(scanner, args.data)
    if args.runs:
        with tempfile.TemporaryDirectory() as folder:
            speed(scanner, args.model, Path(folder), args.runs)


if __name__ == "__main__":
    main()
