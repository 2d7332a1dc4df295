"""Score a model on labelled pictures, and break its errors down by size, class and tag."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.errors import WalnutError
from walnut_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a shipped name or an ONNX file (%(default)s)")
    parser.add_argument("--split", default="val", help="a split's name, or all (%(default)s)")
    parser.add_argument(
        "--match", default="*", metavar="GLOB", help="only images named like this: 'cherry_*'"
    )
    parser.add_argument("--threshold", type=float, help="for all but mAP (default: the model's)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="write eval.html here, to choose a threshold and see each error",
    )


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from walnut_edge import Detector
    from walnut_edge.common.files import write_whole
    from walnut_edge.common.text_table import table
    from walnut_edge.detect.results import encode, printable
    from walnut_training.data.dataset import read_split
    from walnut_training.scoring.breakdown import COLUMNS, break_down
    from walnut_training.scoring.evaluate import evaluate
    from walnut_training.scoring.page import page

    detector = Detector(args.model, threads=1)
    threshold = detector.info.threshold if args.threshold is None else args.threshold
    if not 0 < threshold < 1:
        raise WalnutError(f"--threshold must be between 0 and 1, not {threshold:g}")
    split = read_split(options.source(args), args.split)
    examples = [example for example in split.examples if example.path.match(args.match)]
    if not examples:
        raise WalnutError(f"no image of {args.split} is named like {args.match}")
    if args.match != "*":
        part = f"{printable(args.match)}, {len(examples)} of its {len(split.examples)} pictures"
        split = replace(split, name=f"{split.name} ({part})", examples=examples)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    result = evaluate(detector, split, threshold)
    score, [groups] = result.accuracy(threshold), break_down(result, np.array([threshold]))
    if args.json:
        rows = [{key: value for key, value in asdict(group).items() if key != "curve"} for group in groups]
        errors = {"missed": groups[0].missed, "wrong": groups[0].wrong, "groups": rows[1:]}
        print(encode(score.model_dump() | errors).decode())
    else:
        print(f"{detector.info.name} on {score.data}: {score.images} images, {len(result.truth)} fruit")
        print(f"P {score.precision:.1f}  R {score.recall:.1f}  F1 {score.f1:.1f}  at threshold {threshold:g}")
        print(f"mAP50 {score.map50:.1f}  mAP50-95 {score.map50_95:.1f}\n")
        print(table([COLUMNS, *(group.cells() for group in groups)]), end="")
    if args.out:
        write_whole(args.out / "eval.html", page(detector.info.name, result, threshold))
    return 0
