#!/usr/bin/env python3
"""Polls a private daemon on the demo with four clients at 50 Hz each. Needs Linux. Prints JSON."""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from multiprocessing import get_context

import numpy as np

from walnut_edge.bench.daemon import Daemon, start_daemon
from walnut_edge.capture.pace import ticks
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.shipped import DEFAULT_MODEL

CLIENTS, POLL_HZ, FPS = 4, 50, 30
UNLOADED_S = 5


def poll(port: int, duration_s: float) -> list[tuple[float, float, float]]:
    """Polls for `duration_s`. Returns when each request was made, and its reply time and age in ms."""
    replies: list[tuple[float, float, float]] = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        client, end_s = Daemon(0, 0, connection), time.monotonic() + duration_s
        for asked_s in ticks(POLL_HZ):
            if asked_s > end_s:
                break
            body = client.ask("/v1/detections")
            replies.append((asked_s, 1000 * (time.monotonic() - asked_s), json.loads(body)["age_ms"]))
    return replies


def sample(daemon: Daemon, duration_s: float) -> tuple[float, float, float]:
    """Watches the daemon for `duration_s`. Returns frames a second, analysis in ms, and resident MB."""
    first, began_s = daemon.result_after(0)["seq"], time.monotonic()
    while (left_s := began_s + duration_s - time.monotonic()) > 0:
        time.sleep(min(left_s, 2))  # The daemon closes a connection that is idle for long.
        last = daemon.result_after(0)["seq"]
    fps = (last - first) / (time.monotonic() - began_s)
    return (
        fps,
        json.loads(daemon.ask("/v1/status"))["rates"]["analysis_ms"],
        daemon.memory_mb(peak=False) or 0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    duration_s = 60 * args.minutes
    with (
        start_daemon("demo", args.model, args.threads, FPS) as daemon,
        ProcessPoolExecutor(CLIENTS, get_context("spawn")) as pool,
    ):
        first_result_s, port = daemon.first_result_s(), daemon.connection.port
        list(pool.map(poll, [port] * CLIENTS, [0.5] * CLIENTS))  # starts the clients' processes
        unloaded_fps, *_ = sample(daemon, UNLOADED_S)
        polls = [pool.submit(poll, port, duration_s) for _ in range(CLIENTS)]
        fps, analysis_ms, memory_mb = np.transpose([sample(daemon, duration_s / 10) for _ in range(10)])
        _, reply_ms, age_ms = np.transpose(sorted(reply for done in polls for reply in done.result()))
    figures = {
        "first_result_s": first_result_s,
        "replies": len(reply_ms),
        "reply_p50_ms": np.median(reply_ms),
        "reply_p99_ms": np.percentile(reply_ms, 99),
        "fps_unloaded": unloaded_fps,
        "fps_loaded": fps.mean(),
        "age_p99_ms": np.percentile(age_ms, 99),
        "two_frame_periods_and_one_inference_ms": 2000 / FPS + np.median(analysis_ms),
        "age_p99_by_tenth_ms": [np.percentile(part, 99) for part in np.array_split(age_ms, 10)],
        "memory_by_tenth_mb": memory_mb,
    }
    print(json.dumps({name: np.round(value, 1).tolist() for name, value in figures.items()}))


if __name__ == "__main__":
    main()
