#!/usr/bin/env python3
"""Serves a panning H.264 video at 1080p and at 4K, and measures the daemon from outside. Prints a table."""

import argparse
import json
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av

from walnut_edge.bench.daemon import start_daemon
from walnut_edge.bench.frames import load_frames
from walnut_edge.bench.sensor import FPS, Scene
from walnut_edge.client import NoResult
from walnut_edge.commands.bench import SENSORS_PX
from walnut_edge.common.text_table import table
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.shipped import PI_MODELS

FRAMES = 75


def save_video(scene: Scene, path: Path) -> None:
    """Encodes as cameras do, with a few reference frames and none out of order."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast", "refs": "3", "crf": "20"})
        stream.codec_context.width, stream.codec_context.height = scene.size_px
        for number in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene.view(number / FPS), "bgr24")))
        container.mux(stream.encode())


def watch(video: Path, model: str) -> list[str]:
    with start_daemon(str(video), model, default_threads(), FPS) as daemon:
        results = [daemon.result_after(0)]
        try:
            while True:
                results.append(daemon.result_after(results[-1]["seq"]))
        except NoResult as ending:
            if ending.code != "source-ended":
                raise
        rates, steady = json.loads(daemon.ask("/v1/status"))["rates"], results[len(results) // 2 :]
        figures = (
            rates["fps"],
            rates["analysis_ms"],
            median(result["age_ms"] for result in steady),
            median(len(result["detections"]) for result in steady),
            max(result["search"]["oldest_ms"] for result in steady),
            daemon.memory_mb() or 0,
        )
    return [f"{figure:g}" for figure in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, help="pictures to pan across (default: the demo canopy)"
    )
    parser.add_argument("--model", action="append")
    args = parser.parse_args()
    pictures = load_frames(args.paths, None).images
    rows = [["model", "fps", "analysis ms", "age at reply ms", "nuts", "oldest search ms", "peak MB"]]
    with TemporaryDirectory() as folder:
        for width, height in SENSORS_PX:
            save_video(Scene(pictures, (width, height)), video := Path(folder, f"{width}.mp4"))
            rows += [[f"{model} {width}x{height}", *watch(video, model)] for model in args.model or PI_MODELS]
    print(table(rows), end="")


if __name__ == "__main__":
    main()
