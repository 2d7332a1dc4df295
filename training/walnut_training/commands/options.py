"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_training.data.dataset import Source


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="pictures with YOLO, VOC or COCO labels"
    )
    parser.add_argument("--format", choices=("yolo", "voc", "coco"), help="needed only if DIR holds several")
    parser.add_argument("--merge-classes", action="store_true", help="treat every class as walnut")


def source(args: argparse.Namespace) -> "Source":
    from walnut_training.data.dataset import Source

    return Source(args.data, args.format, args.merge_classes)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    parser.add_argument(
        "--memory-gb",
        type=float,
        metavar="GB",
        help="for decoded pictures; the rest are read from disk (default: half of the device's)",
    )


def device_type(args: argparse.Namespace) -> str:
    import torch

    if args.device == "cuda" and not torch.cuda.is_available():
        raise WalnutError("--device cuda: torch sees no GPU")
    torch.backends.cudnn.benchmark = True
    return args.device or ("cuda" if torch.cuda.is_available() else "cpu")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number
