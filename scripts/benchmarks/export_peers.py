#!/usr/bin/env python3
"""Exports YOLO26n for `benchmark_peers.py`, with one class and random weights: for timing only.

Ultralytics is AGPL and no dependency of this project. docs/benchmarks.md sets up its scratch environment.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import torch

# Height and width: a square tile, and a 16:9 frame padded as this project's models pad it.
SHAPES_PX = ((640, 640), (384, 640))


def export(out: Path) -> None:
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(Path.cwd()))
    from ultralytics import YOLO  # type: ignore[import-not-found]
    from ultralytics.nn.tasks import DetectionModel  # type: ignore[import-not-found]

    torch.manual_seed(0)
    yolo = YOLO("yolo26n.yaml")
    arguments = yolo.model.args
    yolo.model = DetectionModel("yolo26n.yaml", nc=1, verbose=False)
    yolo.model.args, yolo.model.task = arguments, "detect"
    # Untrained activations fade to denormal numbers, which are slow. Batch norms fitted to patterns of more
    # contrast than any photograph keep them from either fading or growing.
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    patterns = [torch.randint(-2, 4, (1, 3, cells, cells)).float() for cells in (2, 5, 20, 80)]
    with torch.no_grad():
        yolo.model.train()(torch.cat([torch.nn.functional.interpolate(each, 320) for each in patterns]))

    for height, width in SHAPES_PX:
        stem = f"yolo26n-{width}x{height}"
        shutil.copy(yolo.export(format="onnx", imgsz=(height, width)), out / f"{stem}.onnx")
        folder = Path(yolo.export(format="ncnn", imgsz=(height, width)))
        for suffix in ("param", "bin"):
            shutil.copy(folder / f"model.ncnn.{suffix}", out / f"{stem}.{suffix}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR")
    destination = parser.parse_args().out.resolve()
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        export(destination)
