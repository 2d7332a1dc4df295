"""Fine-tune a model on your own labelled photographs, and score it before and after on held-out ones.

The new model has its own threshold. Run the command again to resume.
"""

import argparse
from pathlib import Path

from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.errors import complain
from walnut_training.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the run is kept (default: runs/adapt)")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a shipped name or a .safetensors file (%(default)s)"
    )
    parser.add_argument(
        "--steps", type=options.positive, help="of 16 crops each (default: by the number of pictures)"
    )
    parser.add_argument(
        "--precision",
        choices=("int8", "fp32"),
        help="default: int8 for gdad-fast, if that keeps its accuracy",
    )
    options.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from walnut_training.data.dataset import read_dataset
    from walnut_training.train.adapt import adapt, comparison

    data, device = read_dataset(options.source(args)), torch.device(options.device_type(args))
    folder = args.out or Path("runs", "adapt")
    outcome = adapt(args.model, data, folder, device, args.memory_gb, args.steps, args.precision)
    print(f"\n{comparison(outcome)}\nThe new model is {outcome.model} ({outcome.precision})")
    if outcome.f1_gain <= 0:
        complain(f"it is no better than {args.model} here: check the labels, or label more photographs")
    return 0
