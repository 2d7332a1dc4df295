#!/usr/bin/env python3
"""Measures what the daemon and `walnut detect` add to detection. Needs Linux. Prints JSON."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from walnut_edge import Detector
from walnut_edge.bench.daemon import start_daemon
from walnut_edge.common.parallel import usable_cores
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.errors import WalnutError
from walnut_edge.images import find_images

Figures = dict[str, float | None]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decode_and_detect(detector: Detector, data: bytes) -> None:
    """Does the least that any interface must: OpenCV's decoder with no checks, then the detector."""
    Scanner(detector).scan(np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)))


def live_daemon(model: str, threads: int) -> Figures:
    """Measures start-up, memory and CPU load on the demo at 5 fps.

    Most 10 ms windows hold no frame, so their median is the load between frames.
    """
    with start_daemon("demo", model, threads, fps=5) as daemon:
        first_result_s = daemon.first_result_s()
        time.sleep(1)
        samples = []
        for _ in range(500):
            tasks = Path(f"/proc/{daemon.pid}/task").glob("*/schedstat")
            samples.append((time.perf_counter_ns(), sum(int(task.read_text().split()[0]) for task in tasks)))
            time.sleep(0.01)
        wall_ns, cpu_ns = np.diff(samples, axis=0).T
        return {
            "first_result_s": first_result_s,
            "peak_memory_mb": daemon.memory_mb(),
            "cpu_at_5_fps_percent": 100 * cpu_ns.sum() / wall_ns.sum(),
            "cpu_between_frames_percent": 100 * median(cpu_ns / wall_ns),
        }


def upload(tiles: list[Path], model: str, threads: int, count: int) -> Figures:
    """Times each tile in this process, and then posted to an idle daemon on a kept-alive connection."""
    detector = Detector(model, threads)
    with start_daemon(str(tiles[0]), model, threads, fps=0.1) as daemon:
        daemon.first_result_s()
        pairs_s = [
            (
                seconds(partial(decode_and_detect, detector, data)),
                seconds(partial(daemon.ask, "/v1/detect", data)),
            )
            for data in map(Path.read_bytes, islice(cycle(tiles), count))
        ]
    direct_ms, posted_ms = 1e3 * np.transpose(pairs_s)
    return {
        "decode_and_detect_ms": median(direct_ms),
        "post_ms": median(posted_ms),
        "post_overhead_ms": median(posted_ms - direct_ms),
    }


def bare_rate(model: str, tiles: list[Path]) -> float:
    cv2.setNumThreads(1)
    detector = Detector(model, threads=1)
    start = time.perf_counter()
    for tile in tiles:
        decode_and_detect(detector, tile.read_bytes())
    return len(tiles) / (time.perf_counter() - start)


def batch(tiles: list[Path], model: str, count: int) -> Figures:
    """Compares `walnut detect` with a ceiling: one bare process per core, not counting their start-up."""
    cores = usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        links = [Path(folder, f"{number:06}.jpg") for number in range(count)]
        for link, tile in zip(links, cycle(tiles)):
            link.symlink_to(tile.resolve())
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            ceiling = sum(pool.map(partial(bare_rate, model), (links[core::cores] for core in range(cores))))

        command = [sys.executable, "-m", "walnut_edge", "detect", folder, "--json", f"--model={model}"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            arrivals_s = [time.perf_counter() for _ in process.stdout or ()]
        whole_s = time.perf_counter() - start
    if process.returncode:
        raise WalnutError("walnut detect failed")
    steady = (count - 1) / (arrivals_s[-1] - arrivals_s[0])
    return {
        "ceiling_tiles_per_s": ceiling,
        "detect_tiles_per_s": steady,
        "detect_percent_of_ceiling": 100 * steady / ceiling,
        "detect_percent_of_ceiling_with_start_up": 100 * count / whole_s / ceiling,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="640x640 JPEG tiles, or folders")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=default_threads(), help="the daemon's")
    parser.add_argument("--tiles", type=int, default=1000, help="how many to process, repeating those given")
    args = parser.parse_args()
    if args.tiles < 2:
        parser.error("--tiles must be at least 2")
    cv2.setNumThreads(1)
    tiles = find_images(args.paths)
    figures = batch(tiles, args.model, args.tiles)
    figures |= upload(tiles, args.model, args.threads, args.tiles)
    figures |= live_daemon(args.model, args.threads)
    print(json.dumps({name: value and round(value, 2) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    try:
        main()
    except WalnutError as error:
        sys.exit(str(error))
