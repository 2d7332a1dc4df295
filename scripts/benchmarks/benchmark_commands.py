#!/usr/bin/env python3
"""Times each command and endpoint with its default settings, on a small input and a large one.

A command's time is one whole process, start-up included. It needs the `train` extra and a quiet machine.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from walnut_edge.bench.daemon import start_daemon
from walnut_edge.detect.runtime import default_threads
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.images import find_images, read_image
from walnut_edge.imaging.draw import save_jpeg

LARGE_PX = (5472, 3648)
LARGE = ("POST full.jpg", "POST close-up.jpg")
GETS = ("/v1/detections", "/v1/frame.jpg", "/v1/status", "/health/ready", "/metrics", "/")
RECIPE = '[[stages]]\nname = "a"\nstart = "gdad-fast"\nepochs = 1\ncrop_px = 192\naugment.rendered = 0\n'


def save_boards(folder: Path, width_px: int) -> None:
    """Twelve tilted checkerboards, all over a 16:9 frame."""
    squares = (np.indices((7, 10)).sum(axis=0) % 2 * 255).astype(np.uint8).repeat(240, 0).repeat(240, 1)
    size_px = width_px, width_px * 9 // 16
    lens = np.array([[width_px, 0, size_px[0] / 2], [0, width_px, size_px[1] / 2], [0, 0, 1]])
    centred = np.array([[1, 0, -1200], [0, 1, -840], [0, 0, 1]])
    for number, tilt in enumerate(np.random.default_rng(0).uniform(-0.5, 0.5, (12, 3))):
        place = (1200 * (number % 4 - 1.5), 700 * (number % 3 - 1), 7000)
        pose = np.column_stack([cv2.Rodrigues(tilt * (1, 1, 0.2))[0][:, :2], place])
        grey = cv2.warpPerspective(squares, lens @ pose @ centred, size_px, borderValue=(255,))
        save_jpeg(folder / f"{number}.jpg", np.dstack([grey] * 3).astype(np.uint8))


def make_inputs(data: Path, folder: Path) -> None:
    tiles = [read_image(path) for path in find_images([data / "images/val"])[:54]]
    mosaic = np.vstack([np.hstack(tiles[row * 9 : row * 9 + 9]) for row in range(6)])
    save_jpeg(folder / "tile.jpg", tiles[0])
    save_jpeg(folder / "full.jpg", mosaic[: LARGE_PX[1], : LARGE_PX[0]])
    save_jpeg(folder / "close-up.jpg", np.asarray(cv2.resize(tiles[0][:427], LARGE_PX), np.uint8))
    save_boards(folder / "small-boards", 640)
    save_boards(folder / "large-boards", 4608)
    (folder / "data").symlink_to(data.resolve())
    (folder / "walnut.toml").write_text('source = "demo"\nport = 0\n')
    (folder / "recipe.toml").write_text(RECIPE)


COMMANDS = (
    "--help",
    "detect tile.jpg",
    "detect full.jpg",
    "detect close-up.jpg",
    "count tile.jpg --out one",
    "count full.jpg --out one",
    "count data/images/val --out many",
    "count data/images/val --out many",  # resumed
    "calibrate small-boards --force",
    "calibrate large-boards --force",
    "listen --config walnut.toml",
    "model gdad-fast --config walnut.toml",
    "doctor --config walnut.toml --only model camera",
    "bench --frames 10",
    "eval --data data",
    "eval --data data --split frames --out eval",
    "export gdad-fast --int8 --data data --out a.onnx",
    "train recipe.toml --data data",
    "adapt --data data --steps 85",
    "study backbones --data data --untrained",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="green-fruit")
    parser.add_argument("--only", default="", metavar="WORD", help="only the rows that hold it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(args.data, folder := Path(scratch))
        for words in (words for words in COMMANDS if args.only in words):
            command = [sys.executable, "-m", "walnut_edge", *words.split()]
            run = partial(subprocess.run, command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            print(f"walnut {words}: {timeit.timeit(run, number=1):.2f} s", flush=True)
        asks: dict[str, tuple[str, bytes | None]] = {f"GET {path}": (path, None) for path in GETS}
        for name in ("tile.jpg", "full.jpg", "close-up.jpg"):
            asks[f"POST {name}"] = "/v1/detect", (folder / name).read_bytes()
        with start_daemon("demo", DEFAULT_MODEL, default_threads(), fps=5) as daemon:
            daemon.first_result_s()
            for name, ask in asks.items():
                if args.only in name:
                    times_s = timeit.repeat(
                        partial(daemon.ask, *ask), number=1, repeat=3 if name in LARGE else 31
                    )
                    print(f"{name}: {1e3 * median(times_s):.1f} ms", flush=True)


if __name__ == "__main__":
    main()
