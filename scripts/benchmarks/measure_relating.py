"""Measures how well `walnut count` counts each nut once, and how fast.

cuts     overlapping cuts of real photographs, and a pan across each, against the photograph's own count
flight   rendered flights, against the distinct nuts detected in them, for all and for each tree
walk     rendered walks, likewise, leaving out the second row
real     a real flight's photographs (--photographs): which are related, and how near to their GPS
many     what relating adds to counting, for a quarter of --count photographs and for all.
         Run it alone, so that the peak memory is its own.
video    the speed of the whole command on a 1080p walk
"""

import argparse
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Final

import numpy as np
import survey_scenes as scenes
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.common import parallel
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import find_images, read_image
from walnut_edge.survey.census import Census
from walnut_edge.survey.counter import PhotoCounter
from walnut_edge.survey.gps import read_position, to_metres
from walnut_edge.survey.relate import take_census
from walnut_edge.survey.run import count_all
from walnut_edge.survey.views import View, describe

PARTS: Final = ("cuts", "flight", "walk", "real", "many", "video")
TREE_M: Final = 4
SECOND_ROW_M: Final = 2.5


class Bench:
    """Counts folders into a scratch folder."""

    def __init__(self, model: str, scratch: Path) -> None:
        self.detector, self.scratch = Detector(model, threads=1), scratch
        self.scanner = Scanner(self.detector)

    def counter(self, folder: Path) -> PhotoCounter:
        paths = find_images([folder], videos=True)
        return PhotoCounter(self.scanner, self.detector.path, paths, self.scratch / f"{folder.name}-out")

    def census(self, folder: Path) -> Census:
        with redirect_stderr(io.StringIO()):
            return count_all(self.counter(folder), parallel.usable_cores())[1]

    def views(self, folder: Path) -> list[View]:
        counter = self.counter(folder)
        futures = parallel.in_order(counter.count, counter.paths, parallel.usable_cores())
        return [view for future in futures for view in future.result()[1]]


def error(count: float, truth: float) -> str:
    return f"{count:.0f} ({100 * (count / truth - 1):+.1f}%)"


def cuts(bench: Bench, data: Path) -> None:
    """The photograph's count once moved a few pixels shows how far the detector agrees with itself."""
    paths = [*find_images([data / "green-fruit/images/frames"]), data / "walnut-drone/images/crop_001.png"]
    table = []
    for seed, path in enumerate(paths):
        bgr, folders = read_image(path), [bench.scratch / f"{kind}{seed}" for kind in ("cut", "turn", "pan")]
        own, moved = (len(bench.scanner.scan(picture).found) for picture in (bgr, bgr[5:, 11:].copy()))
        scenes.save_cuts(folders[0], bgr, seed)
        scenes.save_cuts(folders[1], bgr, seed, turned=True)
        scenes.save_video(folders[2] / "pan.mp4", scenes.pan(bgr, 48), 15)
        counts = [moved, *(bench.census(folder).total().at_least for folder in folders)]
        table.append(100 * (np.array(counts) / own - 1))
        cells = zip(("moved", "cuts", "turned cuts", "pan"), counts, strict=True)
        print(f"{path.name}: own {own};", ", ".join(f"{name} {error(count, own)}" for name, count in cells))
    print(
        "In that order: mean error", np.abs(table).mean(axis=0).round(1), "bias", np.mean(table, 0).round(1)
    )


def detected_nuts(trip: scenes.Trip, views: Sequence[View]) -> NDArray[np.float64]:
    """Returns the true position of each distinct nut that has a box on it in any view."""
    ids: set[int] = set()
    for index, view in enumerate(views):
        number = index if view.time_s is None else round(view.time_s / trip.interval_s)
        truth = trip.canopy.view(trip.poses[number], number * trip.interval_s, trip.camera)
        centres = (truth.boxes[:, :2] + truth.boxes[:, 2:]) @ (0.5, 0.5j) - complex(
            view.width, view.height
        ) / 2
        if len(centres):
            gaps = np.abs(view.nuts["point"][:, None] - centres) / view.nuts["size_px"][:, None]
            ids.update(truth.ids[gaps.argmin(axis=1)[gaps.min(axis=1) < 0.5]].tolist())
    return trip.canopy.nuts().rest_positions_m[sorted(ids)]


def flight(bench: Bench, seed: int, sway_m: float) -> None:
    trip, folder = scenes.flight(seed, sway_m=sway_m), bench.scratch / f"flight{seed}"
    bias_m = scenes.save_flight(folder, trip, seed)
    nuts, truth = bench.census(folder).nuts, detected_nuts(trip, bench.views(folder))[:, :2]
    # A shift that all the fixes share cannot be known. A grower's map of trees would be moved to suit it.
    placed = to_metres([nut.position for nut in nuts if nut.position], scenes.ORIGIN) - bias_m
    found, wanted = (
        np.bincount((points // TREE_M).clip(0, (2, 1)).astype(int) @ (2, 1), minlength=6)
        for points in (placed, truth)
    )
    print(
        f"Flight {seed}, sway {sway_m} m: {error(len(nuts), len(truth))} of {len(truth)};",
        f"each tree, in %: {(100 * (found / wanted - 1)).round()}",
    )


def walk(bench: Bench, seed: int, sway_m: float) -> None:
    trip, folder = scenes.walk(seed, sway_m=sway_m), bench.scratch / f"walk{seed}"
    scenes.save_video(folder / "walk.mp4", trip.frames(), round(1 / trip.interval_s))
    [video], truth = bench.census(folder).videos, detected_nuts(trip, bench.views(folder))
    near = int((truth[:, 0] < SECOND_ROW_M).sum())
    print(
        f"Walk {seed}, sway {sway_m} m: {error(video.count, near)} of {near};",
        f"{video.left_out} left out, of {len(truth) - near} in the second row",
    )


def real(bench: Bench, folder: Path) -> None:
    added_cost(bench, folder)
    census = bench.census(folder)
    gaps_m = [
        np.hypot(*to_metres([camera], fix)[0])
        for path, camera in census.cameras.items()
        if (fix := read_position(Path(path)))
    ]
    print(
        f"Groups of {[len(group.paths) for group in census.groups]} photographs;",
        f"{np.mean(gaps_m):.2f} m from their GPS on average, and {np.max(gaps_m):.2f} m at most",
    )


def added_cost(bench: Bench, folder: Path) -> None:
    """Prints the processor time of relating, with that of finding features, beside that of counting."""
    start_s = time.process_time()
    views = bench.views(folder)
    both_s, bgr = time.process_time() - start_s, read_image(views[0].path)
    nothing = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.intp))
    start_s = time.process_time()
    for _ in range(10):
        describe(bgr, nothing, blind=False)
    features_s = (time.process_time() - start_s) / 10 * len(views)
    start_s = time.process_time()
    census = take_census(views, workers=parallel.usable_cores())
    relating_s, counting_s = time.process_time() - start_s + features_s, both_s - features_s
    print(
        f"{len(views)} photographs of {bgr.shape[1]}x{bgr.shape[0]} in {len(census.groups)} groups,",
        f"{sum(len(view.nuts) for view in views)} boxes of {len(census.nuts)} nuts:",
        f"counting {1e3 * counting_s / len(views):.0f} ms each,",
        f"relating {1e3 * relating_s / len(views):.0f} ms (+{100 * relating_s / counting_s:.0f}%);",
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB",
    )


def render_many(folder: Path, count: int) -> None:
    strips = max(1, round((count / 2) ** 0.5))
    trip = scenes.flight(0, strips=strips, in_strip=-(-count // strips))
    scenes.save_flight(folder, replace(trip, poses=trip.poses[:count]), 0)


def many(bench: Bench, count: int) -> None:
    folder, quarter = bench.scratch / "many", bench.scratch / "quarter"
    # In a process of its own, so that the peak memory is not the renderer's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(render_many, folder, count).result()
    quarter.mkdir()
    for path in sorted(folder.iterdir())[: count // 4]:
        (quarter / path.name).hardlink_to(path)
    added_cost(bench, quarter)
    added_cost(bench, folder)


def video(bench: Bench) -> None:
    trip, path = scenes.walk(0, 1920, 30), bench.scratch / "video/walk.mp4"
    scenes.save_video(path, trip.frames())
    command = [sys.executable, "-m", "walnut_edge", "count", str(path), "--model", "gdad-fast"]
    before, start_s = os.times(), time.perf_counter()
    subprocess.run([*command, "--out", str(bench.scratch / "video-out")], check=True, capture_output=True)
    wall_s, length_s = time.perf_counter() - start_s, len(trip.poses) * trip.interval_s
    processor_s = sum(os.times()[2:4]) - sum(before[2:4])
    print(
        f"{length_s:.0f} s of 1080p30 at {8e-6 * path.stat().st_size / length_s:.0f} Mbit/s,",
        f"with gdad-fast: {wall_s:.1f} s,",
        f"{length_s / wall_s:.1f} times real time; {processor_s:.1f} s of processor time",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--model", default="gdad")
    parser.add_argument("--data", type=Path, default=os.environ.get("WALNUT_DATA"))
    parser.add_argument("--photographs", type=Path, help="the folder of a real flight")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=20)
    args = parser.parse_args()
    for part, option in (("cuts", "data"), ("real", "photographs")):
        if part in args.parts and not getattr(args, option):
            parser.error(f"{part} needs --{option}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.model, Path(scratch))
        if "cuts" in args.parts:
            cuts(bench, args.data)
        for name, measure in (("flight", flight), ("walk", walk)):
            if name in args.parts:
                measure(bench, args.seed, 0)
                measure(bench, args.seed + 1, 0.02)
        if "real" in args.parts:
            real(bench, args.photographs)
        if "many" in args.parts:
            many(bench, args.count)
        if "video" in args.parts:
            video(bench)


if __name__ == "__main__":
    main()
