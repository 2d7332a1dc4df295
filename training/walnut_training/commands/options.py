"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_training.data.dataset import Dataset, DataSource, Split


def add_data_arguments(
    parser: argparse.ArgumentParser,
    several: bool = False,
    holding: str = "pictures with YOLO, VOC, COCO or LabelMe labels",
) -> None:
    more = "; repeat it to mix sets, the first of which is scored on" if several else ""
    parser.add_argument(
        "--data",
        type=Path,
        action="append" if several else "store",
        required=True,
        metavar="DIR",
        help=holding + more,
    )
    parser.add_argument(
        "--format", choices=("yolo", "voc", "coco", "labelme"), help="needed only if DIR holds several"
    )
    parser.add_argument("--merge-classes", action="store_true", help="treat every class as walnut")


def source(args: argparse.Namespace, root: Path | None = None) -> "DataSource":
    from walnut_training.data.dataset import DataSource

    return DataSource(root or args.data, args.format, args.merge_classes)


def read_sets(args: argparse.Namespace) -> tuple["Dataset", tuple["Split", ...]]:
    """The set of the first --data, and the training pictures of any others."""
    from walnut_training.data.dataset import read_dataset, read_extra_set

    first, *others = (source(args, root) for root in args.data)
    main = read_dataset(first)
    return main, tuple(read_extra_set(other, main.classes) for other in others)


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")
    parser.add_argument(
        "--memory-gb",
        type=float,
        metavar="GB",
        help="for decoded pictures; the rest are read from disk (default: half of the host's)",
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
