"""Run every stage of a training recipe. Run it again to resume."""

import argparse
from pathlib import Path

from walnut_edge.cli import complain
from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="a shipped recipe (gdad, gdad-fast, yolov5s, paper) or a TOML file")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="a data set in YOLO layout")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where the run is kept (default: runs/RECIPE)"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if there is a GPU")


def run(args: argparse.Namespace) -> int:
    import torch

    from walnut_training.data.dataset import read_dataset
    from walnut_training.recipe import read_recipe
    from walnut_training.report import setbacks, stage_table
    from walnut_training.run import Run

    if args.device == "cuda" and not torch.cuda.is_available():
        raise WalnutError("--device cuda: torch sees no GPU")
    device = torch.device(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    torch.backends.cudnn.benchmark = True
    folder = args.out or Path("runs", Path(args.recipe).stem)
    histories = Run(read_recipe(args.recipe), read_dataset(args.data), folder, device).finish()
    print(f"\n{stage_table(histories)}\nModels, weights and curves are in {folder}")
    for warning in setbacks(histories):
        complain(warning)
    return 0
