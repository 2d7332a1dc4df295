#!/usr/bin/env python3
"""Loads a private daemon on the demo, and watches its memory, frame age and probes. Needs Linux.

Each load gets a new daemon, on loopback and with 1,024 descriptors, and prints one line of JSON.
"""

import argparse
import io
import json
import resource
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from walnut_edge.bench.daemon import Daemon, start_daemon
from walnut_edge.client import Client, NoResult
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.shipped import DEFAULT_MODEL

Figures = dict[str, Any]
Load = Callable[[int], Figures]  # takes the daemon's port
SILENT_CONNECTIONS, SILENT_S, GREEDY_S = 1100, 13, 10
WATCH_PERIOD_S = 0.05


def picture(megapixels: float, kind: str, **options: object) -> bytes:
    """Encodes a seeded picture of green blobs, in which a model finds many faint candidates."""
    side_px = int((megapixels * 1e6) ** 0.5)
    cells = np.random.default_rng(0).integers((0, 60, 0), (150, 220, 90), (side_px // 24,) * 2 + (3,))
    file = io.BytesIO()
    image = Image.fromarray(cells.astype(np.uint8)).resize((side_px, side_px), Image.Resampling.BILINEAR)
    image.save(file, kind, **options)
    return file.getvalue()


def upload(port: int, image: bytes, threshold: float | None = None) -> str:
    try:
        Client(f"http://127.0.0.1:{port}").detect(image, 600, threshold)
    except NoResult as refusal:
        return refusal.code
    return "ok"


def uploads() -> Load:
    """The largest pictures that each decoder is allowed, and one that is refused, among 57 MiB BMPs."""
    bmp = picture(20, "BMP")
    jobs = [
        (picture(80, "JPEG"), 0),
        (picture(80, "WEBP", method=0), None),
        (picture(53, "WEBP", method=0), None),
        (picture(55, "JPEG", progressive=True), None),
        (picture(34, "PNG", compress_level=1), None),
        *[(bmp, None)] * 3,
    ]

    def load(port: int) -> Figures:
        with ThreadPoolExecutor(len(jobs)) as pool:
            return {"replies": list(pool.map(lambda job: upload(port, *job), jobs))}

    return load


def silent() -> Load:
    """Opens more connections than the daemon has descriptors, and sends nothing."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * SILENT_CONNECTIONS,) * 2)

    def load(port: int) -> Figures:
        with ExitStack() as stack:
            address = "127.0.0.1", port
            held = [stack.enter_context(socket.create_connection(address)) for _ in range(SILENT_CONNECTIONS)]
            time.sleep(SILENT_S)
            return {"left_open": sum(map(is_open, held))}

    return load


def is_open(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return True
    except ConnectionError:
        return False


def hang_ups() -> Load:
    """Seven clients post 20 megapixels and hang up. Then an eighth posts a small picture."""
    large, small = picture(20, "JPEG"), picture(0.3, "JPEG")

    def load(port: int) -> Figures:
        with ExitStack() as stack:
            for _ in range(7):
                client = stack.enter_context(closing(HTTPConnection("127.0.0.1", port)))
                client.request("POST", "/v1/detect", large)
            time.sleep(0.5)  # The first scan is now under way.
        began_s = time.monotonic()
        return {"reply": upload(port, small), "next_upload_s": round(time.monotonic() - began_s, 2)}

    return load


def greedy() -> Load:
    """One client polls with no pause."""

    def load(port: int) -> Figures:
        replies, end_s = 0, time.monotonic() + GREEDY_S
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            while time.monotonic() < end_s:
                Daemon(0, 0, connection).ask("/v1/detections")
                replies += 1
        return {"replies_per_s": replies / GREEDY_S}

    return load


def no_load() -> Load:
    """Only waits, for comparison."""

    def load(_: int) -> Figures:
        time.sleep(GREEDY_S)
        return {}

    return load


def watch(port: int, done: threading.Event) -> Figures:
    """Asks for a result and probes, on a new connection each time, until `done` is set."""
    ages_ms, probes_ms, failures = [], [], Counter[str]()
    while not done.wait(WATCH_PERIOD_S):
        began_s = time.monotonic()
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            try:
                Daemon(0, 0, connection).ask("/health/live")
                probes_ms.append(1000 * (time.monotonic() - began_s))
                ages_ms.append(json.loads(Daemon(0, 0, connection).ask("/v1/detections"))["age_ms"])
            except (NoResult, OSError) as error:
                failures[error.code if isinstance(error, NoResult) else type(error).__name__] += 1
    return {
        "age_p50_p99_max_ms": np.percentile(ages_ms or [np.nan], (50, 99, 100)).round().tolist(),
        "probe_max_ms": round(max(probes_ms, default=np.nan), 1),
        "failures": failures,
    }


def measure(load: Load, model: str, threads: int, fps: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        log, done = Path(folder, "log"), threading.Event()
        shell = 'ulimit -n 1024; exec "$@" 2> >(tee "$0" >&2)'
        program = ["bash", "-c", shell, str(log), sys.executable, "-m", "walnut_edge"]
        with start_daemon("demo", model, threads, fps, program) as daemon, ThreadPoolExecutor() as pool:
            daemon.first_result_s()
            idle_mb = daemon.memory_mb()
            watched = pool.submit(watch, daemon.connection.port, done)
            try:
                figures = load(daemon.connection.port)
            finally:
                done.set()
            memory_mb = {
                "idle_mb": idle_mb,
                "peak_mb": daemon.memory_mb(),
                "after_mb": daemon.memory_mb(False),
            }
            return figures | watched.result() | memory_mb | {"log_bytes": log.stat().st_size}


def main() -> None:
    loads = {make.__name__: make for make in (no_load, uploads, silent, hang_ups, greedy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=loads, default=list(loads))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--fps", type=float, default=30)
    args = parser.parse_args()
    for name in args.loads:
        figures = measure(loads[name](), args.model, args.threads, args.fps)
        print(json.dumps({"load": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
