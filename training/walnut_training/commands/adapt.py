"""Fine-tune a model on your own pictures or videos, with or without labels, and say whether that helped.

A teacher labels whatever has no labels. The new model has its own threshold. Run the command again to resume,
or to learn from what you have checked with `walnut review`.
"""

import argparse
import shlex
from pathlib import Path

from walnut_edge.errors import complain
from walnut_training.commands import options

DEFAULT_TILES = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data_arguments(parser, holding="pictures and videos, with or without labels")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs", "adapt"),
        metavar="RUN",
        help="the run's folder (%(default)s)",
    )
    parser.add_argument("--model", help="a shipped name or a .safetensors file (gdad-fast)")
    parser.add_argument(
        "--steps", type=options.positive, help="of 16 crops each (default: by the number of pictures)"
    )
    parser.add_argument(
        "--precision", choices=("int8", "fp32"), help="default: int8, if that keeps the model's accuracy"
    )
    teacher = parser.add_argument_group("the teacher")
    teacher.add_argument(
        "--tiles", type=options.positive, default=DEFAULT_TILES, help="the most that it labels (%(default)s)"
    )
    teacher.add_argument("--backbone", metavar="DIR", help="its backbone, in place of a download")
    teacher.add_argument(
        "--teacher", default="teacher", metavar="FILE", help="its weights (the shipped ones)"
    )
    teacher.add_argument("--labelled-only", action="store_true", help="leave out whatever has no labels")
    options.add_device_arguments(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from walnut_edge.detect.results import printable
    from walnut_training.adapt.fine_tune import TrainSettings
    from walnut_training.adapt.labelling import TeacherSettings
    from walnut_training.adapt.run import adapt
    from walnut_training.adapt.verdict import is_no_better, report

    teacher = None if args.labelled_only else TeacherSettings(args.teacher, args.backbone, args.tiles)
    settings = TrainSettings(
        torch.device(options.device_type(args)), args.memory_gb, args.steps, args.precision
    )
    result = adapt(options.source(args), args.model, args.out, teacher, settings)
    for comparison in result.comparisons:
        print(f"\n{report(comparison)}")
    model = printable(result.model)
    print(f"\nThe new model is {model} ({result.precision})")
    print(f"To install it on the Pi:  sudo walnut model {shlex.quote(model)}")
    if result.to_review:
        folder = shlex.quote(printable(result.to_review))
        print(f"To improve it, check some tiles and then adapt again:  walnut review {folder}")
    if is_no_better(result.comparisons):
        complain(f"it is no better than {result.start} here: check the labels, or add more photographs")
    return 0
