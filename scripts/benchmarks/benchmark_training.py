#!/usr/bin/env python3
"""Times training beside Ultralytics', on the same pictures, at the same image size and batch size.

DATA is one set in YOLO layout. Ultralytics is installed apart: it is a peer, and not a dependency.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from walnut_edge.common.text_table import table
from walnut_training.data.dataset import DataSource, read_dataset
from walnut_training.data.loader import MAX_WORKERS
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.nets.weights import ModelSpec, build_model, find_weights, load_weights
from walnut_training.recipes.recipe import Augmentation, Stage
from walnut_training.train.fit import Fit

WARM_UP_STEPS = 30


class _TimedEnoughError(Exception):
    pass


def our_rate(name: str, args: argparse.Namespace, scratch: Path) -> float:
    """Images a second in the median epoch, with mosaic on every crop as Ultralytics has it."""
    data = read_dataset(DataSource(args.data))
    spec = ModelSpec(
        network="yolov5s", classes=data.classes, input_px=640, fruit_px=(8, 200), training_data=""
    )
    model = build_model(spec) if name == "yolov5s" else load_weights(find_weights(name))
    pool = Pool([PhotographSet(data.train)], [], args.size, torch.device(args.device))
    steps_per_epoch = -(-pool.photographs // args.batch)
    stage = Stage(
        name=name,
        start=name,
        epochs=-(-(WARM_UP_STEPS + args.steps) // steps_per_epoch),
        batch=args.batch,
        crop_px=args.size,
        augment=Augmentation(mosaic=1, rendered=0),
        checks=1,
    )
    fit = Fit(model.network, None, stage, pool, scratch / name)
    fit.run(lambda _: None)
    timed = fit.history.epochs[WARM_UP_STEPS // steps_per_epoch :]
    return float(steps_per_epoch * args.batch / statistics.median(epoch.seconds for epoch in timed))


def ultralytics_rate(name: str, args: argparse.Namespace, scratch: Path) -> float:
    """Images a second within one long epoch, so that no work between epochs is counted."""
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO  # type: ignore[import-not-found]

    paths = [str(example.path.absolute()) for example in read_dataset(DataSource(args.data)).train]
    steps = WARM_UP_STEPS + args.steps
    for split, count in ("train", (steps + 1) * args.batch), ("val", 2):
        (scratch / f"{split}.txt").write_text("\n".join(paths[i % len(paths)] for i in range(count)))
    (scratch / "data.yaml").write_text(f"path: {scratch}\ntrain: train.txt\nval: val.txt\nnames: [walnut]\n")
    times_s: list[float] = []

    def note_time(_: Any) -> None:
        times_s.append(time.monotonic())  # Its progress bar has just waited for the GPU.
        if len(times_s) == steps:
            raise _TimedEnoughError

    model = YOLO(f"{name}.yaml")
    model.add_callback("on_train_batch_end", note_time)
    with suppress(_TimedEnoughError):
        model.train(
            data=scratch / "data.yaml",
            imgsz=args.size,
            batch=args.batch,
            device=args.device,
            workers=MAX_WORKERS,
            cache="ram",
            deterministic=False,
            plots=False,
            project=scratch,
        )
    return float(args.steps * args.batch / (times_s[-1] - times_s[WARM_UP_STEPS - 1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    rows = [("", "images a second")]
    with tempfile.TemporaryDirectory() as folder:
        for trainer, rate, names in (
            ("walnut train", our_rate, ("yolov5s", "gdad", "gdad-fast")),
            ("Ultralytics", ultralytics_rate, ("yolov5s", "yolo26n")),
        ):
            for name in names:
                rows.append((f"{trainer}, {name}", f"{rate(name, args, Path(folder)):.0f}"))
                print(*rows[-1], flush=True)
    print(table(rows), end="")


if __name__ == "__main__":
    main()
