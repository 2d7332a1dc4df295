"""Score a model on labelled images: precision, recall, F1, mAP50 and mAP50-95."""

import argparse
from pathlib import Path

from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="a data set in YOLO layout")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a shipped name or an ONNX file (%(default)s)")
    parser.add_argument("--split", default="val", help="the folder under DIR/images (%(default)s)")
    parser.add_argument(
        "--match", default="*", metavar="GLOB", help="only images named like this: 'cherry_*'"
    )
    parser.add_argument("--threshold", type=float, help="for precision, recall and F1 (default: the model's)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from walnut_edge import Detector
    from walnut_training.data.labels import read_split
    from walnut_training.evaluate import LOWEST_SCORE, evaluate

    detector = Detector(args.model)
    threshold = detector.info.threshold if args.threshold is None else args.threshold
    if not 0 < threshold < 1:
        raise WalnutError(f"--threshold must be between 0 and 1, not {threshold:g}")
    examples = [example for example in read_split(args.data, args.split) if example.path.match(args.match)]
    if not examples:
        raise WalnutError(f"no image of {args.split} is named like {args.match}")
    result = evaluate(detector, examples, min(threshold, LOWEST_SCORE))
    score = result.accuracy(f"{args.data.resolve().name}/{args.split}", threshold)
    if args.json:
        print(score.model_dump_json())
    else:
        print(f"{detector.info.name} on {score.data}: {score.images} images, {result.fruit} fruit")
        print(f"P {score.precision:.1f}  R {score.recall:.1f}  F1 {score.f1:.1f}  at threshold {threshold:g}")
        print(f"mAP50 {score.map50:.1f}  mAP50-95 {score.map50_95:.1f}")
    return 0
